use std::fmt;
use std::sync::Mutex;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation, human_readable_size};
use offheap::{BlockManager, Reservation, TaskMemory};

use crate::runtime::{in_place, lock};

const LARGEST_STEP: usize = 1 << 20;
const SMALLEST_SPILL: usize = 16 << 20;

/// A [`MemoryPool`] on a store's budget: sorts, joins and aggregates evict cached blocks to get their memory.
///
/// An operator that can spill evicts only down to the store's storage fraction, and then spills. One that
/// cannot, or that holds too little to be worth it, may evict every block that is not pinned. What DataFusion
/// takes without asking is an overdraft, which shows in the store's statistics.
pub struct OffheapPool {
    store: BlockManager,
    task: TaskMemory,
    /// The budget is taken and given back in multiples of this, so that most calls only change a count.
    step: usize,
    smallest_spill: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    held: usize,
    reservations: Vec<Reservation>,
}

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    CanSpill,
    CannotSpill,
    CannotFail,
}

impl OffheapPool {
    /// A pool on `store`'s budget. All its consumers together are one of the store's tasks.
    pub fn new(store: &BlockManager) -> Self {
        let budget = store.stats().budget_bytes;
        let (step, smallest_spill) = ((budget / 256).min(LARGEST_STEP), (budget / 16).min(SMALLEST_SPILL));
        Self { store: store.clone(), task: store.task(), step, smallest_spill, state: Mutex::default() }
    }

    /// Says whether the bytes were granted. Eviction may write files, so it runs outside the lock.
    fn take(&self, bytes: usize, urgency: Urgency) -> bool {
        let mut state = lock(&self.state);
        while let Some(short @ 1..) = state.used.saturating_add(bytes).checked_sub(state.held) {
            drop(state);
            let Some(more) = self.reserve(short.checked_next_multiple_of(self.step).unwrap_or(short), urgency) else {
                return false;
            };
            state = lock(&self.state);
            state.held += more.bytes();
            state.reservations.push(more);
        }
        state.used += bytes;
        true
    }

    fn reserve(&self, bytes: usize, urgency: Urgency) -> Option<Reservation> {
        let stats = self.store.stats();
        // Evicting is pointless for a request that an empty cache would not satisfy.
        if urgency != Urgency::CannotFail && stats.execution_bytes.saturating_add(bytes) > stats.budget_bytes {
            return None;
        }
        let reserve = || {
            let mut reservation = self.task.reservation();
            let is_granted = reservation.try_grow(bytes).is_ok()
                || urgency != Urgency::CanSpill && (reservation.overdraw(bytes) == 0 || urgency == Urgency::CannotFail);
            is_granted.then_some(reservation)
        };
        let may_evict = stats.used_bytes.saturating_add(bytes) > stats.budget_bytes / 8 * 7;
        if may_evict { in_place(reserve) } else { reserve() }
    }
}

impl MemoryPool for OffheapPool {
    fn name(&self) -> &str {
        "offheap"
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        self.take(additional, Urgency::CannotFail);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        // A sort also asks while it is spilling, for small reservations, and fails if it is refused then.
        let has_enough_to_spill = reservation.size() >= additional.max(self.smallest_spill);
        let can_spill = reservation.consumer().can_spill() && has_enough_to_spill;
        if self.take(additional, if can_spill { Urgency::CanSpill } else { Urgency::CannotSpill }) {
            return Ok(());
        }
        Err(DataFusionError::ResourcesExhausted(format!(
            "{} holds {} and cannot have {} more: {self}, and the rest is blocks that are pinned, irreplaceable or within the storage fraction",
            reservation.consumer().name(),
            human_readable_size(reservation.size()),
            human_readable_size(additional),
        )))
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        let mut state = lock(&self.state);
        state.used = state.used.saturating_sub(bytes);
        let kept = if state.used == 0 { 0 } else { state.used.next_multiple_of(self.step) + self.step };
        while state.held > kept
            && let Some(mut last) = state.reservations.pop()
        {
            let released = last.bytes().min(state.held - kept);
            last.shrink(released);
            state.held -= released;
            state.reservations.extend((last.bytes() > 0).then_some(last));
        }
    }

    fn reserved(&self) -> usize {
        lock(&self.state).used
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.store.stats().budget_bytes)
    }
}

impl fmt::Display for OffheapPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (used, budget) =
            (human_readable_size(self.reserved()), human_readable_size(self.store.stats().budget_bytes));
        write!(f, "queries hold {used} of offheap's budget of {budget}")
    }
}

impl fmt::Debug for OffheapPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OffheapPool").field("reserved", &self.reserved()).finish()
    }
}
