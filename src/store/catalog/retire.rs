//! Taking a copy out of a shard, and freeing it at once or when its last pin is dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::store::block::{Class, Flag, Held, Owner, Record, RecordId};
use crate::store::policy::{Cost, GhostEntry, GhostKey};
use crate::store::types::{BlockEvent, Counter, IS_EMITTED};

use super::index::Partition;
use super::shared::{Locked, Shared, Unemitted};

impl Locked<'_> {
    /// Evicts one copy of a block, and says whether it did. With `most_pins` of 0, a hit may prevent that.
    #[inline]
    pub(super) fn evict(&mut self, id: RecordId, most_pins: u64, counter: Option<Counter>) -> bool {
        let (shared, hash) = (self.shared, self.heap.record(id).hash());
        let mut partition = shared.index.lock(hash);
        let twin = self.twin_of(&partition, id);
        let Some(is_pinned) = self.unlink(&mut partition, id, most_pins) else { return false };
        self.record_eviction(id);
        counter.into_iter().for_each(|counter| self.count(id, counter));
        let copy = self.heap.view(id);
        if let Some(twin) = twin {
            self.heap.record(twin).inherit_reads(copy.record);
            let is_migrated = !copy.state.has(Flag::OnDisk) || self.heap.record(twin).state().has(Flag::Migrated);
            self.requeue_with(twin, &[(Flag::HasTwin, false), (Flag::Migrated, is_migrated)]);
            shared.announce(|| BlockEvent::Moved(self.heap.view(twin).id(), self.heap.view(twin).status(None)));
        } else {
            let facts = copy.facts();
            let cost = Cost::new(facts.compute_time, facts.memory_bytes);
            let key = GhostKey { block: hash, dataset: copy.class.dataset_hash as u16 };
            partition.add_ghost(key, GhostEntry { cost: Some(cost), history: copy.record.history() });
            shared.announce(|| BlockEvent::Dropped(copy.id()));
            self.blocks -= 1;
        }
        drop(partition);
        self.free_unless(is_pinned, id);
        true
    }

    /// Removes both copies of the block that has this record, pinned or not. It leaves no ghost.
    pub(super) fn remove(&mut self, partition: &mut Partition<'_>, id: RecordId) {
        self.shared.announce(|| BlockEvent::Dropped(self.heap.view(id).id()));
        let twin = self.twin_of(partition, id);
        self.record_removal(id, twin);
        for id in [Some(id), twin].into_iter().flatten() {
            let is_pinned = self.unlink(partition, id, u64::MAX).expect("any number of pins is allowed");
            self.free_unless(is_pinned, id);
        }
        self.blocks -= 1;
    }

    /// Takes a record out of the index and its queue, unless it has more than `most_pins`, and says whether it has any.
    #[inline]
    pub(super) fn unlink(&mut self, partition: &mut Partition<'_>, id: RecordId, most_pins: u64) -> Option<bool> {
        // A hit may pin the block at any moment. Either this wins and the hit misses, or the block stays.
        let state = self.heap.retire(id, most_pins)?;
        let copy = self.heap.view(id);
        let class = copy.class.number;
        partition.remove(copy.record.hash(), id);
        if state.has(Flag::OnDisk) {
            self.shared.system_heap.file_bytes.fetch_sub(copy.charged_bytes(), Relaxed);
        } else if state.hits() > 0 {
            let tally = self.tally(class);
            tally.memory_hits = tally.memory_hits.wrapping_add(state.hits());
        }
        self.dequeue(id);
        Some(state.pins() > 0)
    }

    /// Frees a record that is not stored, or leaves that to its last pin.
    #[inline]
    pub(super) fn free_unless(&mut self, is_pinned: bool, id: RecordId) {
        if is_pinned {
            self.removed_pinned_bytes += self.heap.view(id).memory_bytes();
            return;
        }
        let class = self.class_of(id);
        match self.heap.free(id) {
            Some(Held::Memory(extension)) => self.trash().extensions.push(extension),
            Some(Held::Disk(description)) => self.discard_file(description, class),
            None => {}
        }
        self.leave_class(class);
    }

    /// Undoes one `Queues::add_user`.
    #[inline]
    pub(super) fn leave_class(&mut self, number: u32) {
        if let Some((class, was_open)) = self.queues.remove_user(number) {
            self.drop_class(class, was_open);
        }
    }

    #[cold]
    fn drop_class(&mut self, class: Arc<Class>, was_open: bool) {
        self.heap.settle();
        let (shared, hits, disk_time) = (self.shared, class.sums.carried_hits.load(Relaxed), class.sums.disk_time());
        if was_open && (hits != 0 || !disk_time.is_zero()) {
            let tally = self.tallies.tally(&shared.tallies, &class.dataset, class.dataset_hash);
            tally.memory_hits = tally.memory_hits.wrapping_add(hits);
            tally.disk_time += disk_time;
        }
        self.hints().has_blocks.store(!self.queues.is_empty(), Relaxed);
        self.trash().classes.push(class);
        shared.system_heap.classes.fetch_sub(1, Relaxed);
    }

    /// Counts what happened to a block, for the store and for its dataset.
    #[inline]
    pub(super) fn count(&mut self, id: RecordId, counter: Counter) {
        self.local.count(counter);
        self.tally(self.class_of(id)).counts[counter as usize] += 1;
        if IS_EMITTED {
            let (telemetry, id) = (&self.shared.telemetry, self.heap.view(id).id());
            self.trash()
                .counters
                .get_or_insert_with(|| Unemitted(Arc::clone(telemetry), Vec::new()))
                .1
                .push((counter, id));
        }
    }
}

impl Shared {
    pub(super) fn id_of(&self, record: &Record) -> RecordId {
        self.record_at(std::ptr::from_ref(record).addr())
    }

    fn record_at(&self, address: usize) -> RecordId {
        RecordId::new(self.records.number_at(address)).expect("record 0 is a page's header")
    }
}

impl Owner for Shared {
    fn release(&self, shard: usize, record_address: usize) {
        let (id, local) = (self.record_at(record_address), self.threads.local());
        let mut shard = self.lock(shard, &local);
        shard.removed_pinned_bytes -= shard.heap.view(id).memory_bytes();
        shard.free_unless(false, id);
    }

    fn unpark(&self, shard: usize, record_address: usize) {
        // The receiver is in the shard, and so cannot be gone.
        let _ = self.shards[shard].hints.unpinned.send(self.record_at(record_address));
    }
}
