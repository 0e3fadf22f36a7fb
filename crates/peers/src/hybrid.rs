//! foyer's hybrid cache, set up as its documentation advises.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use foyer::{
    BlockEngineConfig, DeviceBuilder, FsDeviceBuilder, HybridCache, HybridCacheBuilder, HybridCachePolicy,
    IoEngineConfig, LruConfig, PsyncIoEngineConfig, UringIoEngineConfig,
};
use tokio::runtime::{Builder, Runtime};

use crate::MIB;

/// foyer drops what its write buffers cannot take, so a writer must wait after this many bytes.
pub const PACE: usize = 64 * MIB;

/// Which threads do foyer's work. It cannot do with fewer than two.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Threads {
    /// The caller runs its tasks, and one more thread makes the system calls.
    CallerAndPsync,
    /// The caller runs its tasks, and one more thread drives an io_uring.
    CallerAndUring,
    /// tokio's default: a worker for each core, and a thread for each system call that is under way.
    Workers,
}

impl Threads {
    /// Those that this machine allows. Containers often forbid io_uring.
    pub fn available() -> Result<Vec<Self>> {
        let (folder, all) = (tempfile::tempdir()?, [Self::CallerAndPsync, Self::CallerAndUring, Self::Workers]);
        let uring = Setup { threads: Self::CallerAndUring, ..Setup::with_disk(256 * MIB) }.open(folder.path());
        let has_uring = uring.inspect_err(|error| eprintln!("foyer runs without io_uring: {error}")).is_ok();
        Ok(all.into_iter().filter(|&threads| has_uring || threads != Self::CallerAndUring).collect())
    }
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub policy: HybridCachePolicy,
    pub memory: usize,
    pub disk: usize,
    pub is_direct: bool,
    pub threads: Threads,
}

impl Setup {
    /// Every value goes to disk as it is put.
    pub fn with_disk(disk: usize) -> Self {
        let policy = HybridCachePolicy::WriteOnInsertion;
        Self { policy, memory: 64 * MIB, disk, is_direct: false, threads: Threads::Workers }
    }

    /// It recovers what is in the folder.
    pub fn open(self, folder: &Path) -> Result<Hybrid> {
        let runtime = match self.threads {
            Threads::Workers => Runtime::new()?,
            _ => Builder::new_current_thread().max_blocking_threads(1).build()?,
        };
        let io_engine: Box<dyn IoEngineConfig> = match self.threads {
            Threads::CallerAndUring => UringIoEngineConfig::new().boxed(),
            _ => PsyncIoEngineConfig::new().boxed(),
        };
        let device = FsDeviceBuilder::new(folder).with_capacity(self.disk).with_direct(self.is_direct).build()?;
        let engine = BlockEngineConfig::new(device)
            .with_flushers(2)
            .with_buffer_pool_size(256 * MIB)
            .with_submit_queue_size_threshold(512 * MIB);
        let cache = HybridCacheBuilder::new()
            .with_policy(self.policy)
            .with_flush_on_close(false)
            .memory(self.memory)
            // Each shard must still hold several of the values.
            .with_shards(16)
            .with_eviction_config(LruConfig::default())
            .with_weighter(|_, value: &Bytes| value.len())
            .storage()
            .with_io_engine_config(io_engine)
            .with_engine_config(engine)
            .build();
        Ok(Hybrid { cache: runtime.block_on(cache)?, runtime })
    }
}

pub struct Hybrid {
    pub cache: HybridCache<u64, Bytes>,
    runtime: Runtime,
}

impl Hybrid {
    pub fn wait_for_writes(&self) {
        self.runtime.block_on(self.cache.storage().wait());
    }

    /// Puts each key, as fast as foyer can without dropping any. foyer shares the value, and copies it only to write it.
    pub fn put_all(&self, keys: impl Iterator<Item = u64>, value: &Bytes) {
        // An entry takes whole pages of the buffers, and has a header.
        let pace = PACE / (value.len() + 64).next_multiple_of(4096);
        self.runtime.block_on(async {
            for (number, key) in (1..).zip(keys) {
                self.cache.insert(key, value.clone());
                if number % pace == 0 {
                    self.cache.storage().wait().await;
                } else if number % pace.div_ceil(16) == 0 {
                    // On one thread the flushers run only when this task lets them.
                    tokio::task::yield_now().await;
                }
            }
            self.cache.storage().wait().await;
        });
    }

    /// Reads the keys from disk in some tasks, each of which has one read under way, and counts the right values.
    pub fn read_all(
        &self,
        keys: &Arc<[u64]>,
        tasks: usize,
        is_right: fn(&[u8], &[u8]) -> bool,
        value: &Bytes,
    ) -> Result<u64> {
        let read_share = |task: usize| {
            let (cache, keys, value) = (self.cache.clone(), Arc::clone(keys), value.clone());
            self.runtime.spawn(async move {
                let mut right = 0;
                for index in (task..keys.len()).step_by(tasks) {
                    let entry = cache.storage().load(&keys[index]).await?.entry();
                    right += u64::from(entry.is_some_and(|entry| is_right(&entry.1, &value)));
                }
                anyhow::Ok(right)
            })
        };
        let handles: Vec<_> = (0..tasks).map(read_share).collect();
        handles.into_iter().map(|handle| self.runtime.block_on(handle)?).sum()
    }

    /// Whether the key is in memory or on disk.
    pub fn get(&self, key: u64) -> Result<bool> {
        Ok(self.runtime.block_on(async { self.cache.get(&key).await })?.is_some())
    }
}

impl Drop for Hybrid {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(self.cache.close());
    }
}
