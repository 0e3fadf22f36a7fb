//! How often a dataset's partitions have been computed, for the store's report.

use std::collections::HashMap;
use std::time::Duration;

/// Counts since the dataset was last persisted or unpersisted.
#[derive(Default)]
pub(super) struct Runs {
    /// A bit for each partition that has been computed, in words of 64.
    computed: HashMap<u32, u64>,
    pub(super) recomputes: u64,
    pub(super) recompute_time: Duration,
    /// The passes over the dataset before these counts were restarted. Its parents' counts still include them.
    earlier_passes: f64,
}

impl Runs {
    /// Counts a computation, and says whether it is a repeat.
    pub(super) fn start(&mut self, partition: u32) -> bool {
        let (word, bit) = (self.computed.entry(partition / 64).or_default(), 1 << (partition % 64));
        let is_repeat = *word & bit != 0;
        *word |= bit;
        self.recomputes += u64::from(is_repeat);
        is_repeat
    }

    /// Undoes [`Runs::start`] for a computation that failed, so that a retry does not count as a recompute.
    pub(super) fn fail(&mut self, partition: u32, was_repeat: bool) {
        if was_repeat {
            self.recomputes = self.recomputes.saturating_sub(1);
        } else if let Some(word) = self.computed.get_mut(&(partition / 64)) {
            *word &= !(1 << (partition % 64));
        }
    }

    pub(super) fn restart(&mut self) {
        *self = Self { earlier_passes: self.passes(), ..Self::default() };
    }

    pub(super) fn computed(&self) -> u64 {
        self.computed.values().map(|word| u64::from(word.count_ones())).sum()
    }

    pub(super) fn passes(&self) -> f64 {
        self.earlier_passes + (self.computed() + self.recomputes) as f64 / self.computed().max(1) as f64
    }
}
