//! The catalog's fields, and the guard through which one shard is changed.
//!
//! Dropping a block may shorten a file or run a host's destructor, and so may waking a waiter or emitting a counter.
//! None of that happens under a lock: it is put in the guard's [`Trash`], which is emptied after unlocking.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, Sender};

use foldhash::quality::SeedableRandomState;

use crate::arena::{Loan, trim_system_heap};
use crate::disk::{Disk, IndexFile};
use crate::memory::Budget;
use crate::store::block::{
    BlockHeap, CellSizes, Class, Description, Extension, Key, NewEntry, RecordId, RecordTable, Schemas, hash_dataset,
};
use crate::store::curve::Sampler;
use crate::store::flight::Ended;
use crate::store::policy::{Averages, Clock, GhostKey, Meters, Tallies, Tally, Window};
use crate::store::types::{BlockEvent, BlockId, Counter, DatasetId, Origin, Settings, Telemetry};
use crate::sync::{Lock, MutexGuard};

use super::index::Index;
use super::queues::Queues;
use super::system_heap::SystemHeap;
use super::tallies::RecentTallies;
use super::threads::{Local, Threads};

/// Every block that is stored or being filled. Clones share one catalog.
#[derive(Clone)]
pub(crate) struct Catalog(pub(super) Arc<Shared>);

/// Aligned, so that its reference count is not on a cache line that hits read.
#[repr(align(128))]
pub(super) struct Shared {
    pub(super) index: Index,
    pub(super) threads: Threads,
    pub(super) clock: Clock,
    pub(super) shards: Box<[ShardCell]>,
    pub(super) records: Arc<RecordTable>,
    pub(super) budget: Arc<Budget>,
    pub(super) meters: Arc<Meters>,
    pub(super) disk: Option<Arc<Disk>>,
    pub(super) index_file: Option<Arc<IndexFile>>,
    pub(super) is_closed: AtomicBool,
    pub(super) sizes: CellSizes,
    pub(super) schemas: Schemas,
    pub(super) tallies: Lock<Tallies>,
    pub(super) sampler: Sampler,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) system_heap: SystemHeap,
    /// Queuing an event runs none of the host's code and never waits, so it is done under the locks of the change
    /// that it reports. That is what gives every subscriber the true order.
    pub(super) subscribers: Lock<Vec<Sender<BlockEvent>>>,
    pub(super) has_subscribers: AtomicBool,
    hasher: SeedableRandomState,
}

#[repr(align(128))]
pub(super) struct ShardCell {
    shard: Lock<Shard>,
    pub(super) hints: Hints,
}

/// What other threads may learn of a shard, or tell it, without its lock.
#[repr(align(128))]
pub(super) struct Hints {
    pub(super) has_blocks: AtomicBool,
    /// The last use of the block that it would evict next, as of a few evictions ago.
    pub(super) oldest: AtomicU64,
    /// For the parked records that have lost their last pin.
    pub(super) unpinned: Sender<RecordId>,
}

/// The blocks that some threads wrote. Both copies of a block are in one shard.
pub(super) struct Shard {
    pub(super) heap: BlockHeap,
    pub(super) queues: Queues,
    pub(super) tallies: RecentTallies,
    pub(super) window: Window,
    pub(super) unpinned: Receiver<RecordId>,
    pub(super) blocks: usize,
    pub(super) parked: usize,
    /// Whether `unpinned` may have something in it. That can be so when no record is parked any more.
    pub(super) expects_unpins: bool,
    /// The size of the copies in memory that were removed while they were pinned.
    pub(super) removed_pinned_bytes: usize,
    /// How many more blocks it may evict before it compares its own with those of other shards again.
    pub(super) local_evictions_left: u32,
    pub(super) stuck: Stuck,
    /// For the descriptions of its copies on disk.
    pub(super) files_charge: Loan,
}

/// The free room that compacting could not give back when it last tried. It tries again once there is more.
#[derive(Default)]
pub(super) struct Stuck {
    pub(super) cell_bytes: usize,
    /// The same after a pass over every span.
    pub(super) cell_bytes_after_full_pass: usize,
    pub(super) record_pages: usize,
}

/// The fields are in the order in which they are dropped.
#[derive(Default)]
pub(super) struct Trash {
    pub(super) flights: Vec<Ended>,
    pub(super) counters: Option<Unemitted>,
    #[expect(clippy::vec_box, reason = "they are boxed in their records")]
    pub(super) extensions: Vec<Box<Extension>>,
    pub(super) files: FreedFiles,
    /// The entry of a block that was replaced while it was being written.
    pub(super) entry: Option<NewEntry>,
    pub(super) classes: Vec<Arc<Class>>,
}

/// Copies on disk whose extents are freed, all at once, when this is dropped.
#[derive(Default)]
pub(super) struct FreedFiles {
    disk: Option<Arc<Disk>>,
    descriptions: Vec<Description>,
    has_irreplaceable: bool,
    charge: Loan,
}

impl Drop for FreedFiles {
    fn drop(&mut self) {
        if let Some(disk) = &self.disk {
            let layouts = self.descriptions.iter().map(|description| description.view().layout());
            let charge = std::mem::take(&mut self.charge);
            if self.has_irreplaceable { disk.free_once_recorded(layouts, charge) } else { disk.free(layouts, charge) }
        }
    }
}

/// Counters that are emitted when this is dropped.
pub(super) struct Unemitted(pub(super) Arc<Telemetry>, pub(super) Vec<(Counter, BlockId)>);

impl Drop for Unemitted {
    fn drop(&mut self) {
        self.1.iter().for_each(|(counter, id)| self.0.count(*counter, id));
    }
}

/// One shard, locked. The fields are in the order in which they are dropped.
pub(super) struct Locked<'a> {
    shard: MutexGuard<'a, Shard>,
    /// It is boxed because most calls have nothing to put in it.
    trash: Option<Box<Trash>>,
    pub(super) shared: &'a Shared,
    pub(super) local: &'a Local,
    pub(super) number: usize,
    afterwards: Option<Afterwards<'a>>,
}

/// Puts to use what a change has freed.
struct Afterwards<'a> {
    shared: &'a Shared,
    local: &'a Local,
    had_trash: bool,
}

impl Drop for Afterwards<'_> {
    #[inline]
    fn drop(&mut self) {
        let Shared { index, budget, system_heap, .. } = self.shared;
        if index.has_retired_tables() {
            index.free_retired_tables(&self.local.epoch);
        }
        if budget.execution.overdraft() > 0 {
            let _ = budget.cover_overdraft();
        }
        if self.had_trash && system_heap.take_turn_to_trim(budget.limit()) {
            trim_system_heap();
        }
    }
}

/// Several shards, locked in the order of their numbers. All are unlocked before any trash is dropped.
pub(super) struct AllLocked<'a>(pub(super) Vec<Locked<'a>>);

impl AllLocked<'_> {
    /// See [`Locked::read_only`].
    pub(super) fn read_only(mut self) -> Self {
        Self(self.0.drain(..).map(Locked::read_only).collect())
    }
}

impl Drop for AllLocked<'_> {
    fn drop(&mut self) {
        let _deferred: Vec<_> = self.0.drain(..).map(|locked| (locked.trash, locked.afterwards)).collect();
    }
}

impl Catalog {
    /// With `is_repeatable`, ids hash alike in every run, and so the same ghosts are forgotten.
    pub(crate) fn new(
        budget: Arc<Budget>,
        meters: Arc<Meters>,
        disk: Option<Arc<Disk>>,
        settings: &Settings,
        is_repeatable: bool,
    ) -> Self {
        let (records, sizes) = (Arc::new(RecordTable::new()), CellSizes::for_budget(&budget));
        // Each shard in use may hold a span that is nearly empty, and those must stay a small part of the budget.
        let cores = std::thread::available_parallelism().map_or(8, usize::from);
        let shards = (2 * cores).min(budget.limit() / (32 * sizes.span)).clamp(2, 64);
        let shard = |number| {
            let (sender, unpinned) = mpsc::channel();
            let shard = Shard {
                heap: BlockHeap::new(Arc::clone(&records), number, sizes),
                queues: Queues::default(),
                tallies: RecentTallies::default(),
                window: Window::default(),
                unpinned,
                blocks: 0,
                parked: 0,
                expects_unpins: false,
                removed_pinned_bytes: 0,
                local_evictions_left: 0,
                stuck: Stuck::default(),
                files_charge: Loan::default(),
            };
            ShardCell {
                shard: Lock::new(shard),
                hints: Hints { has_blocks: false.into(), oldest: 0.into(), unpinned: sender },
            }
        };
        Self(Arc::new(Shared {
            index: Index::new(Arc::clone(&records), Arc::clone(&budget)),
            threads: Threads::new(shards),
            clock: Clock::default(),
            shards: (0..shards).map(shard).collect(),
            records,
            budget,
            meters,
            index_file: disk.as_ref().and_then(|disk| disk.index.clone()),
            disk,
            is_closed: AtomicBool::new(false),
            sizes,
            schemas: Schemas::default(),
            tallies: Lock::default(),
            sampler: Sampler::new(settings.samples_reads),
            telemetry: Arc::new(Telemetry::new(settings.name.as_ref())),
            system_heap: SystemHeap::default(),
            subscribers: Lock::default(),
            has_subscribers: AtomicBool::new(false),
            hasher: if is_repeatable { SeedableRandomState::fixed() } else { SeedableRandomState::random() },
        }))
    }

    #[inline(always)]
    pub(crate) fn key<'a>(&self, id: &'a BlockId) -> Key<'a> {
        Key::new(id, &self.0.hasher)
    }

    #[inline]
    pub(crate) fn telemetry(&self) -> &Telemetry {
        &self.0.telemetry
    }

    /// The longest payload of a cell: a chunk, and what its block's id has past eight bytes.
    #[inline]
    pub(crate) fn largest_small_value(&self) -> usize {
        self.0.sizes.largest_payload
    }
}

impl Shared {
    #[inline]
    pub(super) fn lock<'a>(&'a self, number: usize, local: &'a Local) -> Locked<'a> {
        let (shard, afterwards) =
            (self.shards[number].shard.lock(), Some(Afterwards { shared: self, local, had_trash: false }));
        Locked { shard, trash: None, shared: self, local, number, afterwards }
    }

    /// For a look that changes nothing. `None` if the shard is locked.
    pub(super) fn try_peek(&self, number: usize) -> Option<MutexGuard<'_, Shard>> {
        self.shards[number].shard.try_lock()
    }

    /// The shard that this thread writes to.
    #[inline]
    pub(super) fn lock_own<'a>(&'a self, local: &'a Local) -> Locked<'a> {
        self.lock(self.threads.shard_of(local), local)
    }

    /// Locks each shard in turn.
    pub(super) fn each_shard<'a>(&'a self, local: &'a Local) -> impl Iterator<Item = Locked<'a>> {
        (0..self.shards.len()).map(move |number| self.lock(number, local))
    }

    pub(super) fn lock_all<'a>(&'a self, local: &'a Local) -> AllLocked<'a> {
        AllLocked(self.each_shard(local).collect())
    }

    pub(super) fn shards_with_blocks(&self) -> impl Iterator<Item = usize> {
        (0..self.shards.len()).filter(|&number| self.shards[number].hints.has_blocks.load(Relaxed))
    }

    #[inline]
    pub(super) fn dataset_hash(&self, dataset: Option<&DatasetId>) -> u64 {
        hash_dataset(dataset, &self.hasher)
    }

    #[inline]
    pub(super) fn ghost_key(&self, key: &Key<'_>) -> GhostKey {
        GhostKey { block: key.short_hash(), dataset: self.dataset_hash(key.id.dataset()) as u16 }
    }

    #[inline]
    pub(super) fn announce(&self, event: impl FnOnce() -> BlockEvent) {
        if self.has_subscribers.load(Relaxed) {
            let (event, mut subscribers) = (event(), self.subscribers.lock());
            subscribers.retain(|subscriber| subscriber.send(event.clone()).is_ok());
            self.has_subscribers.store(!subscribers.is_empty(), Relaxed);
        }
    }
}

impl Locked<'_> {
    pub(super) fn trash(&mut self) -> &mut Trash {
        self.trash.get_or_insert_with(|| {
            self.shared.system_heap.note_peak();
            self.afterwards.iter_mut().for_each(|afterwards| afterwards.had_trash = true);
            Box::default()
        })
    }

    /// The trash keeps the class too, so that a class is gone only once the room of its blocks is free.
    pub(super) fn discard_file(&mut self, description: Description, class: u32) {
        let (shared, class) = (self.shared, Arc::clone(self.queues.class(class)));
        let charge = self.files_charge.split(description.view().heap_bytes());
        let Trash { files, classes, .. } = self.trash();
        files.disk.get_or_insert_with(|| Arc::clone(shared.disk.as_ref().expect("it has a copy on disk")));
        files.descriptions.push(description);
        files.charge.merge(charge);
        files.has_irreplaceable |= class.origin() == Origin::Irreplaceable;
        if !classes.last().is_some_and(|last| Arc::ptr_eq(last, &class)) {
            classes.push(class);
        }
    }

    /// Emptying the trash runs the host's code. If that panicked after `result` had become the caller's return
    /// value, Rust would leak it, and with it any pin.
    #[inline]
    pub(super) fn unlock_then<T>(self, result: T) -> T {
        drop(self);
        result
    }

    /// For a guard that changes nothing, so that looking at a store leaves it as it is.
    pub(super) fn read_only(mut self) -> Self {
        std::mem::forget(self.afterwards.take());
        self
    }

    #[inline]
    pub(super) fn tally(&mut self, class: u32) -> &mut Tally {
        let Shard { queues, tallies, .. } = &mut *self.shard;
        tallies.tally(&self.shared.tallies, &queues.class(class).dataset, queues.class(class).dataset_hash)
    }

    #[inline]
    pub(super) fn averages(&mut self, class: u32) -> Averages {
        let Shard { queues, tallies, .. } = &mut *self.shard;
        tallies.averages(&self.shared.tallies, &queues.class(class).dataset, queues.class(class).dataset_hash)
    }

    pub(super) fn tally_of(&mut self, id: &BlockId) -> &mut Tally {
        self.shard.tallies.tally(&self.shared.tallies, &id.dataset, self.shared.dataset_hash(id.dataset()))
    }

    pub(super) fn hints(&self) -> &Hints {
        &self.shared.shards[self.number].hints
    }
}

impl Deref for Locked<'_> {
    type Target = Shard;

    #[inline]
    fn deref(&self) -> &Shard {
        &self.shard
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Shard {
        &mut self.shard
    }
}
