//! What datasets know of themselves, and the store cannot see in its blocks.

use std::collections::HashMap;
use std::sync::Weak;
use std::time::Duration;

use crate::store::types::{DatasetId, StorageLevel};
use crate::sync::Lock;

/// Equal numbers of passes may be sums of different fractions.
const ROUNDING: f64 = 1e-9;

pub(crate) trait Lineage: Send + Sync {
    fn facts(&self) -> LineageFacts;
}

pub(crate) struct LineageFacts {
    pub(crate) id: DatasetId,
    pub(crate) name: Option<String>,
    pub(crate) partitions: u32,
    pub(crate) level: Option<StorageLevel>,
    pub(crate) parents: Vec<DatasetId>,
    /// The partitions that have been computed.
    pub(crate) computed: u64,
    /// How often those were computed on average, counting the times before it was persisted or unpersisted.
    pub(crate) passes: f64,
    pub(crate) recomputes: u64,
    pub(crate) recompute_time: Duration,
}

#[derive(Default)]
pub(crate) struct Lineages(Lock<Vec<Weak<dyn Lineage>>>);

impl Lineages {
    /// Those that are persisted, and those that would gain by it. A dataset that is computed again
    /// only because its child is would not: the child is the one to persist.
    pub(crate) fn worth_reporting(&self) -> HashMap<DatasetId, LineageFacts> {
        let enrolled = self.0.lock().clone();
        let mut all: Vec<LineageFacts> = enrolled.iter().filter_map(Weak::upgrade).map(|node| node.facts()).collect();
        let mut explained: HashMap<DatasetId, f64> = HashMap::new();
        for child in &all {
            for parent in &child.parents {
                let passes = explained.entry(parent.clone()).or_default();
                *passes = passes.max(child.passes + ROUNDING);
            }
        }
        let is_explained =
            |facts: &LineageFacts| explained.get(&facts.id).is_some_and(|passes| facts.passes <= *passes);
        all.retain(|facts| facts.level.is_some() || facts.recomputes > 0 && !is_explained(facts));
        all.into_iter().map(|facts| (facts.id.clone(), facts)).collect()
    }

    /// Has the report ask `lineage`, for as long as that lives.
    pub(crate) fn add(&self, lineage: Weak<dyn Lineage>) {
        let mut enrolled = self.0.lock();
        if enrolled.len() == enrolled.capacity() {
            enrolled.retain(|lineage| lineage.strong_count() > 0);
            let living = enrolled.len();
            enrolled.reserve(living);
        }
        enrolled.push(lineage);
    }
}
