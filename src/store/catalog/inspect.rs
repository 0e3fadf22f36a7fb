//! Looking at the catalog without changing it: statuses, counts, events and the sums for the report.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};

use crate::store::block::{CopyView, Flag, RecordId};
use crate::store::policy::Tally;
use crate::store::types::{
    BlockEvent, BlockId, BlockStatus, Counter, DatasetId, Footprint, Origin, Stats, StorageLevel,
};

use super::index::Partition;
use super::shared::{Catalog, Locked};

/// A dataset's tally, with what its stored blocks take.
#[derive(Default)]
pub(crate) struct DatasetSums {
    pub(crate) tally: Tally,
    pub(crate) blocks: usize,
    pub(crate) footprint: Footprint,
    /// What its irreplaceable blocks at levels with no disk take of the budget.
    pub(crate) unevictable_bytes: usize,
}

impl DatasetSums {
    fn add(&mut self, copy: CopyView<'_>) {
        self.tally.memory_hits = self.tally.memory_hits.wrapping_add(copy.state.hits());
        self.tally.level.get_or_insert(copy.class.level.as_asked());
        self.blocks += usize::from(copy.is_first_copy());
        self.footprint.add(copy.placement(), copy.memory_bytes(), copy.disk_bytes(), copy.state.pins() > 0);
        if copy.class.origin() == Origin::Irreplaceable && !copy.class.level.uses_disk() {
            self.unevictable_bytes += copy.charged_bytes();
        }
    }
}

impl Catalog {
    pub(crate) fn status(&self, id: &BlockId) -> Option<BlockStatus> {
        let (key, local) = (self.key(id), self.0.threads.local());
        let find = |partition: &Partition<'_>| partition.pin_either(&key).map(|(id, pin)| (id, pin.class().shard));
        loop {
            let (_, home) = find(&self.0.index.lock(key.short_hash()))?;
            let (shard, partition) = (self.0.lock(home, &local).read_only(), self.0.index.lock(key.short_hash()));
            if let Some((record, _)) = find(&partition).filter(|&(_, shard)| shard == home) {
                return Some(shard.status(&partition, record));
            }
        }
    }

    /// The counts, and the number of blocks. The sizes are left at zero.
    pub(crate) fn stats(&self) -> Stats {
        let local = self.0.threads.local();
        Stats {
            blocks: self.0.each_shard(&local).map(|shard| shard.read_only().blocks).sum(),
            ..self.0.threads.stats()
        }
    }

    /// Counts something that happened to a block outside the catalog. No lock may be held.
    #[inline]
    pub(crate) fn count(&self, id: &BlockId, counter: Counter) {
        let local = self.0.threads.local();
        local.count(counter);
        // The report has no use for misses and computes, and it takes recomputes from their runs.
        if !matches!(counter, Counter::Miss | Counter::Compute | Counter::Recompute) {
            self.0.lock_own(&local).tally_of(id).counts[counter as usize] += 1;
        }
        self.0.telemetry.count(counter, id);
    }

    /// Counts something that happened to no block in particular.
    pub(crate) fn count_for_store(&self, counter: Counter) {
        self.0.threads.local().count(counter);
        self.0.telemetry.count(counter, &BlockId::key(""));
    }

    /// The events start with a [`BlockEvent::Stored`] for each block that is stored now.
    pub(crate) fn subscribe(&self) -> Receiver<BlockEvent> {
        let ((sender, receiver), local) = (mpsc::channel(), self.0.threads.local());
        let shards = self.0.lock_all(&local).read_only();
        let stored =
            shards.0.iter().flat_map(|shard| shard.queues.classes().flat_map(|class| shard.statuses_in(class.number)));
        BTreeMap::from_iter(stored)
            .into_iter()
            .for_each(|(id, status)| _ = sender.send(BlockEvent::Stored(id, status)));
        let mut subscribers = self.0.subscribers.lock();
        subscribers.push(sender);
        self.0.has_subscribers.store(true, Relaxed);
        receiver
    }

    /// Each dataset's sums, and the bytes in memory that readers hold.
    pub(crate) fn sums(&self) -> (BTreeMap<Option<DatasetId>, DatasetSums>, usize) {
        let local = self.0.threads.local();
        let (mut shards, mut pinned_bytes) = (self.0.lock_all(&local).read_only(), 0);
        shards.0.iter_mut().for_each(|shard| shard.tallies.flush(&self.0.tallies));
        let with_tally = |(dataset, tally): (&Option<_>, &Tally)| {
            (dataset.clone(), DatasetSums { tally: tally.clone(), ..Default::default() })
        };
        let mut all: BTreeMap<_, _> = self.0.tallies.lock().iter().map(with_tally).collect();
        for shard in &shards.0 {
            pinned_bytes += shard.removed_pinned_bytes;
            for class in shard.queues.classes() {
                let mut copies = shard.copies_in(class.number).peekable();
                if copies.peek().is_none() && !all.contains_key(&class.dataset) {
                    continue;
                }
                // A dataset that came back from a persistent folder has counts, but no fills.
                let sums = all.entry(class.dataset.clone()).or_insert_with(|| DatasetSums {
                    tally: self.0.tallies.lock().get(&class.dataset).cloned().unwrap_or_default(),
                    ..Default::default()
                });
                sums.tally.memory_hits = sums.tally.memory_hits.wrapping_add(class.sums.carried_hits.load(Relaxed));
                sums.tally.disk_time += class.sums.disk_time();
                copies.for_each(|copy| sums.add(copy));
            }
        }
        pinned_bytes += all.values().map(|sums| sums.footprint.pinned).sum::<usize>();
        (all, pinned_bytes)
    }

    /// The plain length of the largest chunk among the irreplaceable blocks at the levels that `includes`.
    pub(crate) fn largest_irreplaceable_chunk(&self, includes: impl Fn(StorageLevel) -> bool) -> usize {
        let largest_in = |shard: Locked<'_>| {
            let classes =
                shard.queues.classes().filter(|class| class.origin() == Origin::Irreplaceable && includes(class.level));
            classes.flat_map(|class| shard.copies_in(class.number)).map(|copy| copy.facts().largest_chunk).max()
        };
        self.0.each_shard(&self.0.threads.local()).filter_map(largest_in).max().unwrap_or(0)
    }
}

impl Locked<'_> {
    /// The status of the block that has this record. `partition` is the one that the block is in.
    pub(super) fn status(&self, partition: &Partition<'_>, id: RecordId) -> BlockStatus {
        match (self.heap.view(id), self.twin_of(partition, id).map(|twin| self.heap.view(twin))) {
            (file, Some(in_memory)) if file.state.has(Flag::OnDisk) => in_memory.status(Some(file)),
            (copy, twin) => copy.status(twin),
        }
    }

    pub(super) fn classes_in(&self, dataset: Option<&DatasetId>) -> Vec<u32> {
        let classes = self.queues.classes_of(self.shared.dataset_hash(dataset));
        classes.filter(|class| class.dataset.as_ref() == dataset).map(|class| class.number).collect()
    }

    pub(super) fn stored_in(&self, class: u32) -> impl Iterator<Item = RecordId> {
        self.queues.records_of(self.heap.table(), class).map(|(id, _)| id)
    }

    pub(super) fn records_in(&self, class: u32) -> Vec<RecordId> {
        self.stored_in(class).collect()
    }

    fn copies_in(&self, class: u32) -> impl Iterator<Item = CopyView<'_>> {
        self.stored_in(class).map(|id| self.heap.view(id))
    }

    fn statuses_in(&self, class: u32) -> impl Iterator<Item = (BlockId, BlockStatus)> {
        self.records_in(class).into_iter().filter(|&id| self.heap.view(id).is_first_copy()).map(|id| {
            let copy = self.heap.view(id);
            (copy.id(), self.status(&self.shared.index.lock(copy.record.hash()), id))
        })
    }
}
