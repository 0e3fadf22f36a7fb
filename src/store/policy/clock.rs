//! The clock that stamps each use of a block. It gives both the LRU order and `AUTO`'s time.
//!
//! A use at a named level takes one tick. A use at `AUTO` takes the block's share of the budget, so that time is
//! counted in budgets read: a pause changes nothing, and a history gives the same decisions at any speed.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const TICKS_PER_BUDGET: f64 = (1 << 24) as f64;
/// How many uses at named levels a thread may keep to itself. It bounds the error of the LRU order across threads.
const DRIFT: u64 = 64;
/// The same for `AUTO`, in ticks: a thousandth of a budget.
const AUTO_DRIFT: u64 = 1 << 14;

/// On cache lines of its own, since every hit reads it.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Clock(AtomicU64);

/// The ticks that one thread has not yet added to the [`Clock`], so that a hit seldom writes to shared memory.
#[derive(Default)]
pub(crate) struct PendingTicks(Cell<u64>);

impl PendingTicks {
    pub(crate) fn add(&self, other: &Self) {
        self.0.set(self.0.get() + other.0.get());
    }
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self, pending: &PendingTicks) -> u64 {
        self.0.load(Relaxed).wrapping_add(pending.0.get())
    }

    pub(crate) fn skip_to(&self, stamp: u64) {
        self.0.fetch_max(stamp, Relaxed);
    }

    /// Stamps a use at a named level. The stamp is later than all of this thread's.
    #[inline]
    pub(crate) fn tick(&self, pending: &PendingTicks) -> u64 {
        self.advance(pending, 1, DRIFT)
    }

    /// The same, but later than those of every thread's named levels too.
    pub(crate) fn tick_past_all(&self, pending: &PendingTicks) -> u64 {
        self.advance(pending, DRIFT, 0)
    }

    /// Stamps a use of an `AUTO` block that takes this share of the budget.
    #[inline]
    pub(crate) fn tick_by_share(&self, pending: &PendingTicks, share: f64) -> u64 {
        self.advance(pending, (share.min(1.0) * TICKS_PER_BUDGET) as u64 + 1, AUTO_DRIFT)
    }

    #[inline]
    fn advance(&self, pending: &PendingTicks, ticks: u64, drift: u64) -> u64 {
        pending.0.set(pending.0.get() + ticks);
        if pending.0.get() >= drift {
            self.0.fetch_add(pending.0.take(), Relaxed);
        }
        self.now(pending)
    }
}

/// A stamp as `AUTO`'s time.
#[inline]
pub(crate) fn in_budgets(stamp: u64) -> f64 {
    stamp as f64 / TICKS_PER_BUDGET
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_stamps_rise_and_are_never_far_ahead_of_anothers() {
        let (clock, one, other) = (Clock::default(), PendingTicks::default(), PendingTicks::default());
        let mut last = 0;
        for step in 0..1000 {
            if step % 100 == 0 {
                clock.tick_by_share(&one, 0.0001);
            }
            let stamp = clock.tick(&one);
            assert!(stamp > last && stamp < clock.now(&other) + DRIFT);
            last = stamp;
        }
        assert!(clock.tick_past_all(&other) > last);
    }
}
