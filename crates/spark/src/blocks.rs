//! A cached partition is one block of rows.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use offheap::codec::Rows;
use offheap::internals::{Run, release_idle_pages};
use offheap::row::Schema;
use offheap::{BlockEvent, BlockId, BlockManager, Compression, DatasetId, Reader, StorageLevel};

use crate::error::{Error, Result};
use crate::handles::lock;

/// Giving pages back takes a moment, so it waits until there are this many, or the store is empty.
const IDLE_BYTES_WORTH_RELEASING: usize = 1 << 20;

pub(crate) type BlockReader = Reader<'static, Rows>;

pub(crate) struct Store {
    manager: BlockManager,
    /// The workspace that a store always holds.
    empty_bytes: usize,
    is_compressed: bool,
    events: Mutex<Receiver<BlockEvent>>,
}

fn table(rdd: i32) -> DatasetId {
    DatasetId::named(format!("rdd {rdd}"))
}

impl Store {
    pub(crate) fn open(budget: usize, directory: &str, quota: u64, compression: &str, encrypts: bool) -> Result<Self> {
        let mut known = [Compression::Columns, Compression::None, Compression::Lz4, Compression::Zstd].into_iter();
        let chosen = known.find(|known| known.to_string().eq_ignore_ascii_case(compression));
        let chosen = chosen.ok_or_else(|| Error::Compression(compression.to_owned()))?;
        // The metrics are read from a report every few seconds, and have no use for its curve.
        let builder = BlockManager::builder()
            .memory(budget)
            .sample_reads(false)
            .disk(directory, quota)
            .memory_compression(chosen);
        let manager = if encrypts { builder.encrypted() } else { builder }.build()?;
        let (empty_bytes, is_compressed) = (manager.stats().arena_bytes, chosen != Compression::None);
        Ok(Self { events: manager.events().into(), manager, empty_bytes, is_compressed })
    }

    /// `number` is not the partition's own: a retry, a replica and a remote read may each hold a copy of that.
    pub(crate) fn block(&self, rdd: i32, number: i32, uses_disk: bool) -> Result<Block> {
        let level = StorageLevel::new(uses_disk, true, !self.is_compressed, false, 1)?;
        Ok(Block { manager: self.manager.clone(), id: table(rdd).partition(number.cast_unsigned()), level })
    }

    /// The number of the next block that leaves the store, unless it is quiet for a second.
    pub(crate) fn next_dropped(&self) -> Option<u32> {
        let events = lock(&self.events);
        std::iter::from_fn(|| events.recv_timeout(Duration::from_secs(1)).ok())
            .find_map(|event| if let BlockEvent::Dropped(id) = event { id.partition() } else { None })
    }

    pub(crate) fn usage(&self) -> [u64; 6] {
        let stats = self.manager.stats();
        let memory = stats.arena_bytes.saturating_sub(self.empty_bytes) as u64;
        [memory, stats.disk_bytes, stats.blocks as u64, stats.evictions, stats.damaged_reads, stats.spills]
    }

    pub(crate) fn usage_of(&self, rdds: &[i32]) -> Vec<[u64; 4]> {
        let tables = self.manager.report().datasets.into_iter().map(|table| {
            let memory = (table.serialized_bytes + table.off_heap_bytes) as u64;
            (table.id, [table.cached_partitions as u64, memory, table.disk_bytes, table.spills])
        });
        let tables: HashMap<_, _> = tables.collect();
        rdds.iter().map(|&rdd| tables.get(&Some(table(rdd))).copied().unwrap_or_default()).collect()
    }

    pub(crate) fn forget(&self, rdd: i32) {
        self.manager.remove_dataset(&table(rdd));
    }
}

/// Dropping it removes the block. Readers that are open go on to its end.
pub(crate) struct Block {
    manager: BlockManager,
    id: BlockId,
    level: StorageLevel,
}

impl Block {
    /// Stores the runs if there is room. If not, the reader gives those that were taken and then takes the rest.
    pub(crate) fn fill(
        &self,
        schema: &Schema,
        runs: impl Iterator<Item = Result<Run>> + Send + 'static,
    ) -> Result<BlockReader> {
        // The store asks again if it finds the block's file damaged. Only Java can start the partition anew.
        let mut runs = Some(runs);
        let produce = move || runs.take().ok_or(Error::Damaged);
        Ok(self.manager.blocks(Rows::new(schema)).try_get_or_compute(self.id.clone(), self.level, produce)?)
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.manager.status(&self.id).is_some()
    }

    pub(crate) fn reader(&self, schema: &Schema) -> Result<BlockReader> {
        self.manager.blocks(Rows::new(schema)).get(&self.id)?.ok_or(Error::Evicted)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.manager.remove(&self.id) {
            let stats = self.manager.stats();
            if stats.idle_bytes >= IDLE_BYTES_WORTH_RELEASING || stats.blocks == 0 {
                release_idle_pages(&self.manager);
            }
        }
    }
}
