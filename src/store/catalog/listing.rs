//! Listing blocks while the store goes on working.
//!
//! Records move, and a spill replaces one with another, so a walk over them could not let go of its locks half-way. A
//! block's hash never changes. So a listing first collects hashes, which is quick, and then looks them up a batch at a
//! time. It meets each block that is stored throughout exactly once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::store::block::{Class, CopyView};
use crate::store::types::{BlockId, BlockStatus, DatasetId};
use crate::sync::thread;

use super::shared::{Catalog, Locked};

/// The blocks that are looked at under one hold of the locks.
const BATCH: usize = 1024;
/// Between two batches, so that a waiting writer wakes up and has its turn. The locks are not fair.
const PAUSE: Duration = Duration::from_micros(50);

impl Catalog {
    /// The datasets that have stored blocks, in order.
    pub(crate) fn datasets(&self) -> Vec<DatasetId> {
        let (local, mut datasets) = (self.0.threads.local(), Vec::new());
        for shard in self.0.each_shard(&local).map(Locked::read_only) {
            let has_blocks = |class: &&Arc<Class>| shard.stored_in(class.number).next().is_some();
            datasets.extend(shard.queues.classes().filter(has_blocks).filter_map(|class| class.dataset.clone()));
        }
        BTreeSet::from_iter(datasets).into_iter().collect()
    }

    /// The blocks of a dataset, or those in none, in the order of their ids. With a prefix, only those with such a name.
    pub(crate) fn statuses(&self, dataset: Option<&DatasetId>, prefix: Option<&str>) -> Vec<(BlockId, BlockStatus)> {
        let listed = |copy: CopyView<'_>, status: &dyn Fn() -> BlockStatus| {
            let id = (copy.class.dataset.as_ref() == dataset).then(|| copy.id())?;
            prefix.is_none_or(|prefix| id.has_prefix(prefix)).then(|| (id, status()))
        };
        let mut blocks = Vec::from_iter(self.look_up(&self.hashes_in(dataset), listed));
        blocks.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        blocks
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn footprint(&self) -> crate::store::types::Footprint {
        let (local, mut footprint) = (self.0.threads.local(), crate::store::types::Footprint::default());
        let sizes = |copy: CopyView<'_>, status: &dyn Fn() -> BlockStatus| {
            Some((copy.placement(), copy.memory_bytes(), status().disk_bytes, copy.state.pins() > 0))
        };
        self.look_up(&self.hashes_in_index(|_| true), sizes)
            .for_each(|(placement, memory, disk, is_pinned)| footprint.add(placement, memory, disk, is_pinned));
        footprint.pinned +=
            self.0.each_shard(&local).map(|shard| shard.read_only().removed_pinned_bytes).sum::<usize>();
        footprint
    }

    /// A small dataset is found through its own queues. The index is cut finer than those, and serves for a large one.
    fn hashes_in(&self, dataset: Option<&DatasetId>) -> Vec<u32> {
        // A first large allocation can take long, if malloc then sorts what an earlier listing freed. So it is made
        // before any lock is taken.
        let (local, mut classes, mut hashes) = (self.0.threads.local(), Vec::new(), Vec::with_capacity(4 * BATCH));
        for shard in self.0.each_shard(&local).map(Locked::read_only) {
            for class in shard.classes_in(dataset) {
                classes.push(Arc::as_ptr(shard.queues.class(class)).addr());
                let records = shard.stored_in(class).take((4 * BATCH).saturating_sub(hashes.len()));
                hashes.extend(records.map(|id| shard.heap.record(id).hash()));
            }
        }
        classes.sort_unstable();
        if hashes.len() < 4 * BATCH {
            distinct(hashes)
        } else {
            self.hashes_in_index(|class| classes.binary_search(&class).is_ok())
        }
    }

    /// Of the records whose classes are at the addresses that `includes`.
    fn hashes_in_index(&self, includes: impl Fn(usize) -> bool) -> Vec<u32> {
        let by_partition = self.0.index.partitions().map(|partition| {
            let records = partition.records().filter(|record| includes(record.class_address()));
            records.map(|record| record.hash()).collect::<Vec<_>>()
        });
        distinct(by_partition.flatten().collect())
    }

    /// What `describe` says of each stored block that has one of these hashes. It gets the copy that reads are served
    /// from, and a way to the block's status. No lock is held between two items.
    fn look_up<T>(
        &self,
        hashes: &[u32],
        describe: impl Fn(CopyView<'_>, &dyn Fn() -> BlockStatus) -> Option<T>,
    ) -> impl Iterator<Item = T> {
        hashes.chunks(BATCH).enumerate().flat_map(move |(number, batch)| {
            if number > 0 {
                thread::sleep(PAUSE);
            }
            let (local, mut found) = (self.0.threads.local(), Vec::with_capacity(batch.len()));
            let shards = self.0.lock_all(&local).read_only();
            for &hash in batch {
                let partition = self.0.index.lock(hash);
                partition.find(hash, |id| {
                    let shard = shards.0.iter().find(|shard| shard.heap.is_in_use(id))?;
                    let copy = shard.heap.view(id);
                    if copy.record.hash() == hash && copy.is_first_copy() {
                        found.extend(describe(copy, &|| shard.status(&partition, id)));
                    }
                    None::<()>
                });
            }
            drop(shards);
            found
        })
    }
}

fn distinct(mut hashes: Vec<u32>) -> Vec<u32> {
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}
