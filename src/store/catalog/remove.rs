//! Removing blocks and datasets at the host's request.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::store::block::{Class, Key};
use crate::store::flight::Ended;
use crate::store::types::{BlockId, DatasetId};

use super::claim::Claim;
use super::index::Partition;
use super::shared::{Catalog, Locked};
use super::threads::Local;

/// What [`Catalog::remove_dataset`] removed.
#[derive(Default)]
pub(crate) struct Removed {
    pub(crate) blocks: usize,
    classes: Vec<Weak<Class>>,
}

impl Removed {
    /// Whether readers have let go of all of it, so that its memory and files are gone.
    pub(crate) fn is_gone(&self) -> bool {
        self.classes.iter().all(|class| class.strong_count() == 0)
    }
}

impl Catalog {
    /// Removes any older version of a block, and takes the right to fill it from whoever has that.
    #[inline]
    pub(crate) fn claim<'a>(&'a self, key: &Key<'a>) -> Claim<'a> {
        self.0.index.prefetch(key.short_hash());
        let local = self.0.threads.local();
        self.remove_then(key, &local, |partition, _| {
            let ghost = self.0.ghost(partition, key, &local);
            Claim::new(self, partition, key, ghost, false)
        })
    }

    /// Removes a block and what is remembered of it, and says whether it was stored. A fill of it is not kept.
    pub(crate) fn remove(&self, id: &BlockId) -> bool {
        let key = self.key(id);
        self.0.sampler.note_removal(key.short_hash());
        self.remove_then(&key, &self.0.threads.local(), |partition, was_stored| {
            partition.ghosts().into_iter().for_each(|ghosts| ghosts.forget(self.0.ghost_key(&key)));
            was_stored
        })
    }

    /// The same for every block of a dataset, whose tally goes too.
    pub(crate) fn remove_dataset(&self, dataset: &DatasetId) -> Removed {
        let (shared, local, mut removed) = (&*self.0, self.0.threads.local(), Removed::default());
        // Fills go first. One that has ended by now is in a shard, and is found there.
        let _cancelled = self.cancel_fills(|id| id.dataset() == Some(dataset));
        shared.sampler.note_removal_of_dataset(self.dataset_tag(Some(dataset)));
        let mut shards = shared.lock_all(&local);
        for shard in &mut shards.0 {
            for class in shard.classes_in(Some(dataset)) {
                removed.classes.push(Arc::downgrade(shard.queues.class(class)));
                removed.blocks += shard.remove_class(class);
            }
            shard.tallies.flush(&shared.tallies);
        }
        shared.tallies.lock().remove(&Some(dataset.clone()));
        let ghost_hash = shared.dataset_hash(Some(dataset)) as u16;
        for mut partition in shared.index.partitions() {
            partition.ghosts().into_iter().for_each(|ghosts| ghosts.forget_dataset(ghost_hash));
        }
        removed
    }

    /// The same for the blocks of a dataset, or of none, whose names start with `prefix`. It returns their number, and
    /// takes the locks for one block at a time.
    pub(crate) fn remove_prefix(&self, dataset: Option<&DatasetId>, prefix: &str) -> usize {
        drop(self.cancel_fills(|id| id.dataset() == dataset && id.has_prefix(prefix)));
        self.statuses(dataset, Some(prefix)).iter().filter(|(id, _)| self.remove(id)).count()
    }

    /// Their waiters wake when the result is dropped.
    fn cancel_fills(&self, includes: impl Fn(&BlockId) -> bool) -> Vec<Ended> {
        let mut cancelled = Vec::new();
        self.0.index.partitions().for_each(|mut partition| cancelled.extend(partition.fills().cancel_where(&includes)));
        cancelled
    }

    /// Forgets every block, and tells no subscriber. A persistent folder keeps those that it has. Classes keep the
    /// catalog alive, so a store must call this.
    pub(crate) fn clear(&self) {
        self.0.subscribers.lock().clear();
        self.0.has_subscribers.store(false, Relaxed);
        let local = self.0.threads.local();
        let mut shards = self.0.lock_all(&local);
        // Under these locks, so that a removal either is recorded or finds nothing.
        self.0.disk.iter().for_each(|disk| disk.stop_recording());
        for shard in &mut shards.0 {
            let classes: Vec<u32> = shard.queues.classes().map(|class| class.number).collect();
            classes.into_iter().for_each(|class| _ = shard.remove_class(class));
        }
    }

    /// Lets a dataset's stored blocks be dropped.
    pub(crate) fn make_recomputable(&self, dataset: &DatasetId) {
        for mut shard in self.0.each_shard(&self.0.threads.local()) {
            for class in shard.classes_in(Some(dataset)) {
                let is_recomputable = &shard.queues.class(class).is_recomputable;
                if !is_recomputable.load(Relaxed) {
                    let records = shard.records_in(class);
                    shard.record_change_of_origin(&records, || is_recomputable.store(true, Relaxed));
                    records.into_iter().for_each(|id| shard.requeue_with(id, &[]));
                }
            }
        }
    }

    /// `then` runs while the block's partition is still locked, and is told whether the block was stored.
    #[inline]
    fn remove_then<T>(&self, key: &Key<'_>, local: &Local, then: impl FnOnce(&mut Partition<'_>, bool) -> T) -> T {
        let mut shard: Option<Locked<'_>> = None;
        loop {
            let mut partition = self.0.index.lock(key.short_hash());
            let found = partition.pin_either(key).map(|(id, pin)| (id, pin.class().shard));
            match (found, &mut shard) {
                (None, _) => {}
                (Some((id, home)), Some(shard)) if shard.number == home => shard.remove(&mut partition, id),
                (Some((_, home)), _) => {
                    // A shard's lock comes before a partition's, so the block must be looked up again.
                    drop((partition, shard.take()));
                    shard = Some(self.0.lock(home, local));
                    continue;
                }
            }
            let cancelled = partition.fills().cancel(key.hash, key.id);
            let outcome = then(&mut partition, found.is_some());
            drop((partition, shard, cancelled));
            return outcome;
        }
    }
}

impl Locked<'_> {
    /// Returns the number of its blocks.
    fn remove_class(&mut self, class: u32) -> usize {
        let (shared, before) = (self.shared, self.blocks);
        let mut blocks = self.records_in(class);
        blocks.retain(|&id| self.heap.view(id).is_first_copy());
        self.queues.close_class(class);
        blocks.into_iter().for_each(|id| self.remove(&mut shared.index.lock(self.heap.record(id).hash()), id));
        before - self.blocks
    }
}
