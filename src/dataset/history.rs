//! Remembers the row count and hash of each partition's first result, and checks recomputes against them.

use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub(super) struct History {
    pub(super) is_non_repeatable: bool,
    pub(super) checks_contents: bool,
    /// The partitions of a non-repeatable dataset whose one computation has begun.
    started: HashSet<u32>,
    first_outcomes: HashMap<u32, Outcome>,
}

#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub(super) rows: u64,
    pub(super) digest: Option<u64>,
}

impl History {
    /// Whether the partition may be computed now. A non-repeatable one gets one attempt, since even a failed
    /// attempt may have consumed its input.
    pub(super) fn may_start(&mut self, partition: u32) -> bool {
        !self.is_non_repeatable || self.started.insert(partition) && !self.first_outcomes.contains_key(&partition)
    }

    /// Uses up the one attempt of a non-repeatable partition that is found stored.
    pub(super) fn note_started(&mut self, partition: u32) {
        self.started.insert(partition);
    }

    /// Records a first outcome, or says how a later one differs from it.
    pub(super) fn check(&mut self, partition: u32, outcome: Outcome) -> Result<(), String> {
        let first = self.first_outcomes.entry(partition).or_insert(outcome);
        if first.rows != outcome.rows {
            return Err(format!("has {} rows where it first had {}", outcome.rows, first.rows));
        }
        first.digest = first.digest.or(outcome.digest);
        match outcome.digest {
            Some(_) if outcome.digest != first.digest => Err("has other values than it first had".to_owned()),
            _ => Ok(()),
        }
    }

    pub(super) fn forget_outcomes(&mut self) {
        self.first_outcomes = HashMap::new();
    }
}
