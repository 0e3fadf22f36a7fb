//! How much memory is enough: the budgets that a report simulates, and the advice that follows from them.

use std::time::Duration;

use crate::memory::cache_room;
use crate::store::curve::{Estimator, Outcome};

use super::advice::Advice;

/// The curve reaches this many doublings below and above the budget, with two points to each.
pub(super) const DOUBLINGS: i32 = 3;
/// A search between two points halves their distance this often, which brings it to within 5%.
const BISECTIONS: u32 = 3;
/// More memory is advised if at least one read in this many was a recompute or a reload.
const READS_PER_COMEBACK: u64 = 100;
/// A smaller budget does as well if it adds no more than one of those in this many reads.
const READS_PER_TOLERATED: u64 = 1000;
/// They may also take no longer than this for each read, which is less than a hit does.
const TOLERATED_NANOS_PER_READ: u64 = 10;
/// Advice adds a sixteenth and this much for the pages that blocks fill in part, which the simulation does not see. A
/// loop that misses its budget by a byte can lose every hit.
const MARGIN_BYTES: usize = 256 << 10;

pub(super) struct Sizing<'a> {
    estimator: &'a Estimator,
    budget: usize,
    /// From the smallest budget to the largest.
    pub(super) outcomes: Vec<Outcome<'a>>,
}

impl<'a> Sizing<'a> {
    pub(super) fn new(estimator: &'a Estimator, budget: usize) -> Self {
        let budgets = (-2 * DOUBLINGS..=2 * DOUBLINGS).map(|step| budget as f64 * (f64::from(step) / 2.0).exp2());
        let outcomes = budgets.filter_map(|bytes| estimator.at(bytes as usize)).collect();
        Self { estimator, budget, outcomes }
    }

    /// `task_bytes` is how much more tasks have held than they do now. `resident_bytes` is what the store has touched
    /// of its budget, and kept. `lowest` is the least that its budget can be set to.
    pub(super) fn advice(&self, task_bytes: usize, resident_bytes: usize, lowest: usize) -> Option<Advice> {
        let today = self.outcomes.iter().find(|outcome| outcome.budget == self.budget)?;
        let (point, fewest) = (today.of_store(), self.outcomes.iter().map(comebacks).min()?);
        let (all, avoidable) = (comebacks(today), comebacks(today) - fewest);
        if all >= 2 && all * READS_PER_COMEBACK >= point.reads {
            let goal = if 10 * fewest <= all { all / 10 } else { fewest + avoidable / 10 };
            let (budget_bytes, left) =
                self.smallest(|outcome| outcome.budget > self.budget && comebacks(outcome) <= goal)?;
            let percent = (100 * (all - left) / all) as u8;
            let (recomputes, reloads) = (point.recomputes > 0, point.reloads > 0);
            return (percent >= 10).then_some(Advice::MoreMemory {
                budget_bytes: with_margin(budget_bytes),
                percent,
                recomputes,
                reloads,
            });
        }
        let tolerated = point.reads / READS_PER_TOLERATED;
        let longest = point.time_lost() + Duration::from_nanos(point.reads * TOLERATED_NANOS_PER_READ);
        let does_as_well = |outcome: &Outcome<'_>| {
            comebacks(outcome) <= all + tolerated
                && outcome.of_store().time_lost() <= longest
                && outcome.compressions() <= today.compressions() + tolerated
        };
        // The reads that the sample has forgotten may have needed all that the store holds.
        let reserve = self.budget - cache_room(self.budget)?;
        let least = if self.estimator.covers_all_reads() { 0 } else { with_margin(resident_bytes + reserve) };
        let budget_bytes =
            with_margin(self.smallest(does_as_well)?.0 + task_bytes + self.estimator.fixed_bytes_since_removed())
                .max(least)
                .max(lowest);
        let percent = (100 * self.budget.saturating_sub(budget_bytes) as u128 / self.budget as u128) as u8;
        (point.memory_hits > 0 && percent >= 25).then_some(Advice::LessMemory { budget_bytes, percent })
    }

    /// The smallest budget that is enough, and the recomputes and reloads there.
    fn smallest(&self, is_enough: impl Fn(&Outcome<'_>) -> bool) -> Option<(usize, u64)> {
        let place = self.outcomes.iter().position(&is_enough)?;
        let (mut enough, mut left) = (self.outcomes[place].budget, comebacks(&self.outcomes[place]));
        let Some(mut too_small) = place.checked_sub(1).map(|below| self.outcomes[below].budget) else {
            return Some((enough, left));
        };
        for _ in 0..BISECTIONS {
            let middle = too_small.midpoint(enough);
            match self.estimator.at(middle).filter(&is_enough) {
                Some(outcome) => (enough, left) = (middle, comebacks(&outcome)),
                None => too_small = middle,
            }
        }
        Some((enough, left))
    }
}

fn with_margin(budget: usize) -> usize {
    budget.saturating_add(budget / 16 + MARGIN_BYTES)
}

/// The reads that had to bring a block back.
fn comebacks(outcome: &Outcome<'_>) -> u64 {
    let point = outcome.of_store();
    point.recomputes + point.reloads
}
