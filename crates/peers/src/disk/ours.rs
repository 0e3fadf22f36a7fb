//! A store whose blocks are byte strings on disk.

use anyhow::Result;
use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Builder, Eviction, Origin, StorageLevel};

use crate::MIB;

pub struct Ours(pub BlockManager);

impl Ours {
    /// It has the memory that foyer has for values, though foyer's index and buffers come on top of that.
    pub fn builder(is_direct: bool) -> Builder {
        BlockManager::builder().memory(64 * MIB).eviction(Eviction::Lru).direct_io(is_direct)
    }

    pub fn put(&self, key: u64, value: &[u8]) -> Result<()> {
        Ok(self.0.blocks(Bytes).put(id(key), StorageLevel::DISK_ONLY, Origin::Recomputable, [value]).map(drop)?)
    }

    /// Whether the key is stored, with a value that passes the check.
    pub fn get(&self, key: u64, check: impl Fn(&[u8]) -> bool) -> Result<bool> {
        let (reader, mut is_right) = (self.0.blocks(Bytes).get(&id(key))?, false);
        reader.map(|reader| reader.for_each(|bytes| is_right = check(bytes))).transpose()?;
        Ok(is_right)
    }

    pub fn put_all(&self, count: usize, threads: usize, value: &[u8]) -> Result<()> {
        in_threads(count, threads, |key| self.put(key as u64, value).map(|()| true)).map(drop)
    }

    /// Counts the right values.
    pub fn read_all(
        &self,
        keys: &[u64],
        threads: usize,
        is_right: fn(&[u8], &[u8]) -> bool,
        value: &[u8],
    ) -> Result<u64> {
        in_threads(keys.len(), threads, |index| self.get(keys[index], |read| is_right(read, value)))
    }
}

fn id(key: u64) -> BlockId {
    BlockId::task_result(key)
}

/// Counts the numbers below `count` for which `work` says yes. The caller is one of the threads.
fn in_threads(count: usize, threads: usize, work: impl Fn(usize) -> Result<bool> + Sync) -> Result<u64> {
    let share =
        &|thread| (thread..count).step_by(threads).map(|number| work(number).map(u64::from)).sum::<Result<u64>>();
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        std::iter::once(share(0)).chain(others.into_iter().map(|other| other.join().expect("no side panics"))).sum()
    })
}
