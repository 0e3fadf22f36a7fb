//! How often a block is read. Time is counted in budgets read, so a pause changes nothing, and a
//! history gives the same decisions at any speed.

/// In budgets read. After this long, a read counts half towards a block's heat.
const HALF_LIFE: f64 = 16.0;
/// Reads come in bursts, which say little about the long run. One that follows the last sooner than this counts
/// in proportion, down to `LEAST_WEIGHT`.
const BURST: f64 = 0.125;
const LEAST_WEIGHT: f64 = 0.125;

/// What is known of one block's reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct History {
    pub(crate) last_use: f64,
    /// Its heat just after that read.
    pub(crate) last_heat: f64,
    pub(crate) uses: u32,
}

impl History {
    pub(crate) fn after_use(before: Option<Self>, now: f64) -> Self {
        let Some(before) = before else { return Self { last_use: now, last_heat: 1.0, uses: 1 } };
        let weight = ((now - before.last_use) / BURST).clamp(LEAST_WEIGHT, 1.0);
        Self { last_use: now, last_heat: before.heat(now) + weight, uses: before.uses.saturating_add(1) }
    }

    /// The number of its reads, each of which counts for less as it ages.
    pub(crate) fn heat(self, now: f64) -> f64 {
        self.last_heat * ((self.last_use - now).min(0.0) / HALF_LIFE).exp2()
    }

    /// The logarithm of its heat, taken back to time zero. Blocks keep their order by this as time passes.
    pub(crate) fn score(self) -> f64 {
        self.last_heat.log2() + self.last_use / HALF_LIFE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_counts_half_after_a_half_life_and_scores_order_blocks_by_heat() {
        let once = History::after_use(None, 1.0);
        let twice = History::after_use(Some(once), 1.0 + HALF_LIFE);
        assert_eq!((twice.last_heat, twice.uses, twice.heat(1.0 + 2.0 * HALF_LIFE)), (1.5, 2, 0.75));
        let later = History::after_use(None, 1.0 + 2.0 * HALF_LIFE);
        assert!(once.score() < twice.score() && twice.score() < later.score());
    }
}
