//! A run of one partition's batches, which is one block of the store. What is known of it stays
//! when the block is evicted, so a scan can skip it, and can tell whether it was recomputed faithfully.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use offheap::codec::{ArrowColumn, ArrowColumns};
use offheap::internals::BatchBounds;
use offheap::{BlockId, Origin, Reader, Stored};

use crate::runtime::{in_place, on_blocking_thread};

use super::cutter::{Computed, Digest};
use super::dataset::Dataset;

/// Bringing a segment back to memory reads all its columns and evicts others, so it waits until scans
/// have read this many times its size from its file.
const LOADS_PER_PROMOTION: usize = 4;

pub(crate) type BlockReader = Reader<'static, ArrowColumns>;

/// Dropping it removes its block.
pub(crate) struct Segment {
    dataset: Arc<Dataset>,
    block: BlockId,
    pub(crate) batch_rows: Vec<usize>,
    pub(crate) bounds: BatchBounds,
    pub(crate) column_nulls: Vec<usize>,
    /// As arrays, whatever they take in the store.
    pub(crate) column_bytes: Vec<usize>,
    pub(crate) digest: Digest,
    /// By scans, since it was last offered a way back to memory.
    loaded_bytes: AtomicUsize,
}

impl Segment {
    pub(crate) fn describe(dataset: &Arc<Dataset>, computed: &Computed) -> Arc<Self> {
        let width = dataset.schema.fields().len();
        let bytes_of = |column| computed.items.iter().skip(column).step_by(width).map(ArrowColumn::encoded_len).sum();
        let nulls_of = |column| computed.batches.iter().map(|batch| batch.column(column).logical_null_count()).sum();
        Arc::new(Self {
            dataset: Arc::clone(dataset),
            block: dataset.new_block(),
            batch_rows: computed.batches.iter().map(RecordBatch::num_rows).collect(),
            bounds: BatchBounds::of(&dataset.schema, &computed.batches),
            column_nulls: (0..width).map(nulls_of).collect(),
            column_bytes: (0..width).map(bytes_of).collect(),
            digest: computed.digest,
            loaded_bytes: AtomicUsize::new(0),
        })
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.dataset.target.store.status(&self.block).is_some()
    }

    /// The inner error says why the block was not kept. This uses a writer and not `put_async`, because only a writer
    /// can be told what the rows took to compute, which `AUTO` and the report go by.
    pub(crate) async fn store(
        self: &Arc<Self>,
        computed: &Computed,
        origin: Origin,
    ) -> Result<Result<(), offheap::Error>> {
        // The put outlives a cancelled query, and must end before the segment's drop removes the block.
        let (segment, items, time) = (Arc::clone(self), computed.items.clone(), computed.time);
        on_blocking_thread(move || {
            let Self { dataset, block, .. } = &*segment;
            let mut writer = dataset.blocks().writer(block.clone(), dataset.target.level, origin)?;
            writer.set_cost(time);
            writer.extend(items)?;
            match writer.finish()? {
                Stored::NotKept(reason) => Err(reason),
                _ => Ok(()),
            }
        })
        .await
    }

    pub(crate) fn pin(&self) -> Option<BlockReader> {
        self.dataset.blocks().get_in_memory(&self.block)
    }

    /// For a scan of these columns. `None` if the block is not stored.
    pub(crate) async fn open(&self, columns: &[usize]) -> Result<Option<BlockReader>, offheap::Error> {
        if let Some(reader) = self.pin() {
            return Ok(Some(reader));
        }
        let (blocks, bytes) = (self.dataset.blocks(), columns.iter().map(|&column| self.column_bytes[column]).sum());
        let loaded = self.loaded_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if loaded < LOADS_PER_PROMOTION * self.column_bytes.iter().sum::<usize>() {
            return blocks.without_promotion().get_async(&self.block).await;
        }
        self.loaded_bytes.store(0, Ordering::Relaxed);
        blocks.get_async(&self.block).await
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let store = &self.dataset.target.store;
        match store.status(&self.block) {
            Some(status) if status.disk_bytes > 0 => in_place(|| store.remove(&self.block)),
            _ => store.remove(&self.block),
        };
    }
}
