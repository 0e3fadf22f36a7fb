//! `AUTO`'s window: a share of memory in which new blocks stay for a while, in LRU order, before they must earn
//! their room.
//!
//! Some workloads read a block again soon after its first read, and then never. Heat cannot see that, so the window
//! grows whenever a slightly larger one would have turned a miss into a hit, and otherwise shrinks slowly. It starts
//! at nothing and stays there in a loop, where admitting every newcomer would lose every hit.

use super::auto::{Bid, Resident};

/// The window's largest share of the budget.
const LARGEST_SHARE: f64 = 0.125;
/// In budgets read. A miss is near if a window that held its blocks this much longer would have made it a hit.
const NEAR: f64 = 0.25;
/// The target moves by this many times the block's size: up on a near miss, and down on any other.
const GROWTH: f64 = 16.0;
const SHRINKAGE: f64 = 0.0625;

#[derive(Default)]
pub(crate) struct Window {
    /// What its blocks take now.
    pub(crate) bytes: usize,
    target: f64,
}

impl Window {
    /// Adapts to a miss, and says whether the new block joins the window. `oldest` is the window's next block to
    /// leave, and `least` the least worthy one outside it.
    pub(crate) fn admits(
        &mut self,
        bid: Bid,
        oldest: Option<Resident>,
        least: Option<Resident>,
        budget: usize,
    ) -> bool {
        // A block that is far cheaper than those it would displace has no claim on the window.
        let is_eligible = least.is_none_or(|least| bid.is_about_as_dense_as(least));
        let reach = oldest.map_or(0.0, |oldest| bid.now - oldest.history.last_use) + NEAR;
        let step = if is_eligible && bid.gap.is_some_and(|gap| gap < reach) { GROWTH } else { -SHRINKAGE };
        self.target = (self.target + step * bid.bytes).clamp(0.0, LARGEST_SHARE * budget as f64);
        is_eligible && bid.bytes <= self.target
    }

    /// Whether `more` bytes would take it past its target.
    #[inline]
    pub(crate) fn overflows_with(&self, more: f64) -> bool {
        self.bytes as f64 + more > self.target
    }
}

#[cfg(test)]
mod tests {
    use super::super::History;
    use super::*;

    const BUDGET: usize = 1 << 20;

    fn bid(gap: Option<f64>) -> Bid {
        Bid { density: 1.0, heat: 1.0, gap, now: 10.0, bytes: 1000.0, joins_window: false }
    }

    #[test]
    fn it_opens_for_blocks_that_come_back_soon_and_not_for_a_loop() {
        let mut window = Window::default();
        assert!((0..1000).all(|_| !window.admits(bid(Some(1.25)), None, None, BUDGET)));
        assert!((0..1000).all(|_| window.admits(bid(Some(0.1)), None, None, BUDGET)));
        assert!(!window.overflows_with(BUDGET as f64 / 8.0) && window.overflows_with(BUDGET as f64 / 7.0));
        assert!((0..3000).any(|_| !window.admits(bid(None), None, None, BUDGET)), "a long scan closes it again");
    }

    #[test]
    fn a_cheap_block_does_not_open_it_against_expensive_ones() {
        let expensive = Resident { density: 100.0, history: History::after_use(None, 0.0) };
        assert!(!Window::default().admits(bid(Some(0.1)), None, Some(expensive), BUDGET));
    }
}
