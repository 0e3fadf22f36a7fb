//! foyer's hybrid cache, set up as its documentation advises for large values.

use anyhow::Result;
use bytes::Bytes;
use foyer::{
    BlockEngineConfig, DeviceBuilder, FsDeviceBuilder, HybridCache, HybridCacheBuilder, HybridCachePolicy, LruConfig,
    PsyncIoEngineConfig, RecoverMode,
};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::MIB;

/// foyer drops what its write buffers cannot take, so a writer must wait after this many values of 1 MiB.
pub const PACE: u64 = 64;

pub struct Hybrid {
    pub cache: HybridCache<u64, Bytes>,
    runtime: Runtime,
    _folder: TempDir,
}

impl Hybrid {
    pub fn new(policy: HybridCachePolicy, memory: usize, disk: usize) -> Result<Self> {
        let (runtime, folder) = (Runtime::new()?, tempfile::tempdir()?);
        let device = FsDeviceBuilder::new(folder.path()).with_capacity(disk).build()?;
        let engine = BlockEngineConfig::new(device)
            .with_flushers(2)
            .with_buffer_pool_size(256 * MIB)
            .with_submit_queue_size_threshold(512 * MIB);
        let cache = HybridCacheBuilder::new()
            .with_policy(policy)
            .with_flush_on_close(false)
            .memory(memory)
            // Each shard must still hold several of the values.
            .with_shards(16)
            .with_eviction_config(LruConfig::default())
            .with_weighter(|_, value: &Bytes| value.len())
            .storage()
            .with_io_engine_config(PsyncIoEngineConfig::new())
            .with_engine_config(engine)
            .with_recover_mode(RecoverMode::None)
            .build();
        Ok(Self { cache: runtime.block_on(cache)?, runtime, _folder: folder })
    }

    pub fn wait_for_writes(&self) {
        self.runtime.block_on(self.cache.storage().wait());
    }

    pub fn is_on_disk(&self, key: u64, value: &[u8]) -> Result<bool> {
        let loaded = self.runtime.block_on(self.cache.storage().load(&key))?;
        Ok(loaded.entry().is_some_and(|entry| entry.1 == value))
    }
}

impl Drop for Hybrid {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(self.cache.close());
    }
}
