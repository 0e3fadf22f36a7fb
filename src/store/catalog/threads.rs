//! What each thread keeps to itself for each store that it uses, so that hits and puts seldom write to memory that
//! another thread reads.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crossbeam_epoch::{Collector, LocalHandle};

use crate::store::policy::PendingTicks;
use crate::store::types::{Counter, Stats};
use crate::sync::thread_local;

/// The place of memory hits, after the other counters.
const MEMORY_HITS: usize = Counter::KINDS;

/// Only its thread writes to it, and so needs no locked instruction.
#[derive(Default)]
#[repr(align(128))]
struct Counts([AtomicU64; MEMORY_HITS + 1]);

struct Registry {
    counts: Vec<Arc<Counts>>,
    /// The sum for the threads that have ended.
    ended: Counts,
    /// The ticks that those threads had kept to themselves. The next new thread takes them over, or with a thread
    /// for each request the clock would stand still.
    orphaned_ticks: PendingTicks,
    writers_by_shard: Vec<u32>,
}

pub(super) struct Threads {
    /// The store's own, so that a stalled reader of another store, or of another library, holds nothing up here.
    collector: Collector,
    registry: Arc<Mutex<Registry>>,
}

pub(super) struct Local {
    pub(super) epoch: LocalHandle,
    pub(super) ticks: PendingTicks,
    counts: Arc<Counts>,
    shard: Cell<Option<usize>>,
    /// Its address also says which store this is for.
    registry: Weak<Mutex<Registry>>,
}

thread_local! {
    /// One for each store that this thread has used.
    static LOCALS: RefCell<Vec<Rc<Local>>> = const { RefCell::new(Vec::new()) };
    /// The one that was used last, after the address of its store's registry. Dropping any of them clears this.
    static LATEST: Cell<(usize, *const Local)> = const { Cell::new((0, std::ptr::null())) };
}

fn lock(registry: &Mutex<Registry>) -> MutexGuard<'_, Registry> {
    registry.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Threads {
    pub(super) fn new(shards: usize) -> Self {
        let registry = Registry {
            counts: Vec::new(),
            ended: Counts::default(),
            orphaned_ticks: PendingTicks::default(),
            writers_by_shard: vec![0; shards],
        };
        Self { collector: Collector::new(), registry: Arc::new(Mutex::new(registry)) }
    }

    #[inline(always)]
    pub(super) fn local(&self) -> Rc<Local> {
        // SAFETY: the pointer is that of an `Rc` which is alive, and the count is raised for the new one.
        let clone = |local: *const Local| unsafe { (Rc::increment_strong_count(local), Rc::from_raw(local)).1 };
        let latest = LATEST.try_with(Cell::get).ok().filter(|_| self.latest().is_some());
        latest.map_or_else(|| self.find_local(), |(_, local)| clone(local))
    }

    /// The same, if this thread used this store last, for a hit to have it without counting a reference.
    #[inline(always)]
    pub(super) fn latest(&self) -> Option<&Local> {
        let (registry, local) = LATEST.try_with(Cell::get).ok()?;
        // SAFETY: this thread's list keeps the `Local` until the store is gone, which `self` rules out, or until the
        // thread has ended. It is not `Sync`, so the reference cannot leave the thread.
        (registry == Arc::as_ptr(&self.registry).addr()).then(|| unsafe { &*local })
    }

    /// The shard that this thread writes to. It is the one with the fewest writers when the thread first asks.
    #[inline]
    pub(super) fn shard_of(&self, local: &Local) -> usize {
        local.shard.get().unwrap_or_else(|| {
            let writers = &mut lock(&self.registry).writers_by_shard;
            let shard = (0..writers.len()).min_by_key(|&shard| writers[shard]).expect("there are shards");
            writers[shard] += 1;
            local.shard.set(Some(shard));
            shard
        })
    }

    /// The counts of all threads. The sizes are left at zero.
    pub(super) fn stats(&self) -> Stats {
        let registry = lock(&self.registry);
        let all = || registry.counts.iter().map(|counts| &**counts).chain([&registry.ended]);
        let total = |place: usize| all().map(|counts| counts.0[place].load(Relaxed)).sum();
        Stats { memory_hits: total(MEMORY_HITS), ..Counter::stats(|counter| total(counter as usize)) }
    }

    fn owns(&self, local: &Local) -> bool {
        local.registry.as_ptr() == Arc::as_ptr(&self.registry)
    }

    #[cold]
    fn find_local(&self) -> Rc<Local> {
        let found = LOCALS.try_with(|locals| {
            let locals = &mut *locals.borrow_mut();
            let place = locals.iter().position(|local| self.owns(local)).unwrap_or_else(|| {
                locals.retain(|local| local.registry.strong_count() > 0);
                locals.push(self.register());
                locals.len() - 1
            });
            LATEST.with(|latest| latest.set((Arc::as_ptr(&self.registry).addr(), Rc::as_ptr(&locals[place]))));
            Rc::clone(&locals[place])
        });
        // A store may be used by a destructor that runs after this thread's list is gone.
        found.unwrap_or_else(|_| self.register())
    }

    fn register(&self) -> Rc<Local> {
        let (counts, registry) = (Arc::<Counts>::default(), Arc::downgrade(&self.registry));
        let mut all = lock(&self.registry);
        all.counts.push(Arc::clone(&counts));
        Rc::new(Local {
            epoch: self.collector.register(),
            ticks: std::mem::take(&mut all.orphaned_ticks),
            counts,
            shard: None.into(),
            registry,
        })
    }
}

impl Local {
    #[inline]
    pub(super) fn count(&self, counter: Counter) {
        self.add_one(counter as usize);
    }

    #[inline(always)]
    pub(super) fn count_memory_hit(&self) {
        self.add_one(MEMORY_HITS);
    }

    #[inline(always)]
    fn add_one(&self, place: usize) {
        self.counts.0[place].store(self.counts.0[place].load(Relaxed) + 1, Relaxed);
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let _ = LATEST.try_with(|latest| latest.set((0, std::ptr::null())));
        let Some(registry) = self.registry.upgrade() else { return };
        let mut registry = lock(&registry);
        registry.counts.retain(|counts| !Arc::ptr_eq(counts, &self.counts));
        registry
            .ended
            .0
            .iter()
            .zip(&self.counts.0)
            .for_each(|(sum, count)| _ = sum.fetch_add(count.load(Relaxed), Relaxed));
        registry.orphaned_ticks.add(&self.ticks);
        self.shard.get().into_iter().for_each(|shard| registry.writers_by_shard[shard] -= 1);
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn counts_outlive_their_thread_and_stay_with_their_store() {
        let stores = [Threads::new(2), Threads::new(2)];
        let count = || [0, 1, 0].into_iter().for_each(|store: usize| stores[store].local().count_memory_hit());
        std::thread::scope(|scope| scope.spawn(count).join().unwrap());
        count();
        assert_eq!(stores.each_ref().map(|store| store.stats().memory_hits), [4, 2]);
    }

    #[test]
    fn writers_get_different_shards_and_a_stalled_reader_holds_up_no_other_store() {
        let (store, other) = (Threads::new(2), Threads::new(2));
        let shard = || store.shard_of(&store.local());
        assert_eq!((shard(), std::thread::scope(|scope| scope.spawn(shard).join().unwrap())), (0, 1));

        let (_stalled, (sender, receiver)) = (other.local().epoch.pin(), std::sync::mpsc::channel());
        store.local().epoch.pin().defer(move || sender.send(()));
        (0..4).for_each(|_| store.local().epoch.pin().flush());
        assert!(receiver.try_recv().is_ok());
    }
}
