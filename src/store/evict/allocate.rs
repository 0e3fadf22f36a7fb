//! The ways to ask for memory. Each takes an `attempt` on the budget, and repeats it while eviction makes room.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::arena::{Buffer, Shortfall};
use crate::memory::{self, InTransit};
use crate::store::catalog::{Demand, Rule};
use crate::store::types::{BlockId, Error, Origin};
use crate::sync::thread_local;

use super::evictor::Evictor;
use super::storage::Storage;

/// How long a request that can do without its memory waits for other threads' chunks in transit.
const BRIEF_WAIT: Duration = Duration::from_millis(100);
/// The same, before a request that cannot do without evicts blocks that its rule protects.
const WAIT_BEFORE_BREAKING_RULE: Duration = Duration::from_millis(5);
const POLL: Duration = Duration::from_micros(200);

thread_local! {
    static TAKES_FREE_MEMORY_ONLY: Cell<bool> = const { Cell::new(false) };
}

/// Runs a read that must not block. Where it would evict or wait for memory, it fails with [`Error::OutOfMemory`].
#[cfg(all(feature = "arrow", feature = "internals"))]
pub(crate) fn with_free_memory_only<T>(read: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            TAKES_FREE_MEMORY_ONLY.with(|flag| flag.set(self.0));
        }
    }

    let _restore = Restore(TAKES_FREE_MEMORY_ONLY.with(|flag| flag.replace(true)));
    read()
}

impl Storage {
    /// What may be evicted for a block at a named level.
    #[inline]
    pub(crate) fn rule_for<'a>(&self, id: &'a BlockId) -> Rule<'a> {
        let protected = self.settings.protected(id);
        Rule { protected, protected_files: protected, ..Rule::default() }
    }

    /// Evicts what `rule` allows. It never waits for readers or writers.
    pub(crate) fn with_room<T>(
        &self,
        rule: Rule<'_>,
        attempt: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Shortfall> {
        self.with_demand(Demand { rule, ..Demand::default() }, attempt)
    }

    pub(crate) fn with_demand<T>(
        &self,
        demand: Demand<'_>,
        attempt: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Shortfall> {
        memory::with_eviction(Evictor::new(self, demand), attempt)
    }

    /// As [`Storage::with_room`], but it also waits a moment if chunks in transit hold what is missing.
    pub(crate) fn allocate_if_possible<T>(
        &self,
        rule: Rule<'_>,
        attempt: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Shortfall> {
        self.waiting_for_transit(BRIEF_WAIT, rule, attempt)
    }

    /// For a thread that holds no part of a block, and cannot go on without `len` bytes in transit. If `rule` frees
    /// too little, any block may go. If that is too little, it waits for others to finish, unless it `may_fail`.
    pub(crate) fn allocate_blocking<T>(
        &self,
        (id, rule): (&BlockId, Rule<'_>),
        (len, may_fail): (usize, bool),
        mut attempt: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Error> {
        if TAKES_FREE_MEMORY_ONLY.with(Cell::get) {
            return attempt().map_err(|_| self.out_of_memory(id));
        }
        // Chunks in transit are back within moments, and cost less to wait for than a block does to lose.
        if let Ok(granted) = self.waiting_for_transit(WAIT_BEFORE_BREAKING_RULE, rule, &mut attempt) {
            return Ok(granted);
        }
        let granted = self.allocate_by(Rule::ANY, may_fail, attempt).ok_or_else(|| self.out_of_memory(id))?;
        if (self.budget.chunk..self.budget.limit() / 3).contains(&len) {
            *self.streaming_room.lock() = Some((id.dataset.clone(), len));
        }
        Ok(granted)
    }

    /// A buffer to load or decompress a chunk into.
    pub(crate) fn read_buffer(&self, id: &BlockId, len: usize) -> Result<InTransit<Buffer>, Error> {
        if let Some(spare) = self.budget.spare_buffers.take(len) {
            return Ok(spare);
        }
        self.allocate_blocking((id, self.rule_for(id)), (len, false), || self.budget.transit_buffer(len))
    }

    /// The room that a large chunk of `id` must leave free in order to be cached. It is what the dataset has had to
    /// evict its own blocks for. Were that filled again, each miss of a looping scan would evict the next hit.
    pub(crate) fn streaming_room(&self, id: &BlockId) -> usize {
        let room = self.streaming_room.lock();
        room.as_ref().filter(|(dataset, _)| *dataset == id.dataset).map_or(0, |(_, bytes)| bytes + self.budget.chunk)
    }

    /// Memory for describing a block on disk. In the end, other blocks on disk give up theirs.
    pub(crate) fn allocate_bookkeeping<T>(
        &self,
        id: &BlockId,
        origin: Origin,
        mut attempt: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Error> {
        let last_resort = Rule { protected_files: self.settings.protected_on_disk(id, origin), ..Rule::ANY };
        let granted = self.with_room(self.rule_for(id), &mut attempt).ok();
        let granted = granted.or_else(|| self.allocate_by(last_resort, origin == Origin::Recomputable, attempt));
        granted.ok_or_else(|| self.out_of_memory(id))
    }

    /// Whether `bytes` more could be cached under `rule`. It evicts nothing.
    pub(crate) fn could_cache(&self, rule: Rule<'_>, bytes: usize, as_pages: bool) -> bool {
        self.budget
            .check_cache_room(bytes, as_pages)
            .err()
            .is_none_or(|shortfall| self.catalog.could_free(rule, &shortfall))
    }

    fn allocate_by<T>(
        &self,
        rule: Rule<'_>,
        may_fail: bool,
        mut attempt: impl FnMut() -> Result<T, Shortfall>,
    ) -> Option<T> {
        if may_fail {
            return self.allocate_if_possible(rule, attempt).ok();
        }
        let coming_back = || self.bytes_coming_back();
        memory::wait_for(&self.budget, self.settings.memory_wait, coming_back, || self.with_room(rule, &mut attempt))
    }

    /// The memory in transit that waiting may free, which leaves out the open chunks of idle writers.
    fn bytes_coming_back(&self) -> usize {
        self.budget.transit_bytes().saturating_sub(self.writers.held_bytes())
    }

    fn waiting_for_transit<T>(
        &self,
        longest: Duration,
        rule: Rule<'_>,
        mut attempt: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Shortfall> {
        let (longest, mut started) = (longest.min(self.settings.memory_wait), None);
        loop {
            match self.with_room(rule, &mut attempt) {
                Err(shortfall)
                    if shortfall.bytes <= self.bytes_coming_back()
                        && started.get_or_insert_with(Instant::now).elapsed() < longest =>
                {
                    crate::sync::thread::sleep(POLL);
                }
                outcome => return outcome,
            }
        }
    }
}
