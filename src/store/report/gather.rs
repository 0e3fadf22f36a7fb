//! Drawing a report up.

use std::collections::BTreeMap;

use crate::store::catalog::DatasetSums;
use crate::store::curve::{Conditions, Outcome};
use crate::store::evict::Storage;
use crate::store::policy::Meters;
use crate::store::types::{Counter, DatasetId, StorageLevel};

use super::advice::Advice;
use super::lineages::{LineageFacts, Lineages};
use super::sizing::Sizing;
use super::summary::{DatasetReport, Report};

impl Report {
    pub(crate) fn of(storage: &Storage, lineages: &Lineages) -> Self {
        let (stats, mut lineages) = (storage.stats(), lineages.worth_reporting());
        let (mut sums, pinned_bytes) = storage.catalog.sums();
        lineages.keys().for_each(|id| _ = sums.entry(Some(id.clone())).or_default());
        let tasks = storage.budget.execution.sizes();
        let estimator = storage.catalog.estimator(conditions(storage, &sums, (stats.budget_bytes, tasks.bytes)));
        let sizing = Sizing::new(&estimator, stats.budget_bytes);
        let dataset = |(id, sums): (Option<DatasetId>, _)| {
            let lineage = id.as_ref().and_then(|id| lineages.remove(id));
            let tag = storage.catalog.dataset_tag(id.as_ref());
            let curve = sizing.outcomes.iter().filter_map(|outcome| outcome.of_dataset(tag)).collect();
            DatasetReport { curve, ..DatasetReport::of(id, &sums, lineage, &storage.meters) }
        };
        Self {
            budget_bytes: stats.budget_bytes,
            storage_bytes: (stats.used_bytes + stats.overdraft_bytes).saturating_sub(stats.execution_bytes),
            execution_bytes: stats.execution_bytes,
            pinned_bytes,
            disk_bytes: stats.disk_bytes,
            datasets: sums.into_iter().map(dataset).collect(),
            curve: sizing.outcomes.iter().map(Outcome::of_store).collect(),
            advice: sizing.advice(
                tasks.peak - tasks.bytes,
                stats.used_bytes + stats.idle_bytes,
                storage.budget.lowest_limit(),
            ),
        }
    }
}

fn conditions(
    storage: &Storage,
    sums: &BTreeMap<Option<DatasetId>, DatasetSums>,
    (budget, task_bytes): (usize, usize),
) -> Conditions {
    let packed_share = |(id, sums): (&Option<DatasetId>, &DatasetSums)| {
        (storage.catalog.dataset_tag(id.as_ref()), sums.tally.averages.packed_share())
    };
    Conditions {
        budget,
        arena_share: (storage.budget.arena.page_limit() as f64 / budget as f64).min(1.0),
        fixed_bytes: task_bytes + sums.values().map(|sums| sums.unevictable_bytes).sum::<usize>(),
        quota: storage.disk.as_ref().map_or(0, |disk| disk.quota.limit),
        eviction: storage.settings.eviction,
        speeds: storage.meters.speeds(),
        has_codec: storage.meters.has_codec,
        packed_shares: sums.iter().map(packed_share).collect(),
    }
}

impl DatasetReport {
    fn of(id: Option<DatasetId>, sums: &DatasetSums, lineage: Option<LineageFacts>, meters: &Meters) -> Self {
        let (tally, lineage) = (&sums.tally, &lineage);
        let count = |counter: Counter| tally.counts[counter as usize];
        // A dataset counts all its recomputes, while the store remembers only so many blocks.
        let (recomputes, recompute_time) = match lineage {
            Some(facts) => (facts.recomputes, facts.recompute_time),
            None => (count(Counter::Recompute), tally.recompute_time),
        };
        let mut report = Self {
            id,
            name: lineage.as_ref().and_then(|facts| facts.name.clone()),
            level: lineage.as_ref().map_or(tally.level, |facts| facts.level).unwrap_or(StorageLevel::NONE),
            partitions: lineage.as_ref().map(|facts| facts.partitions),
            cached_partitions: sums.blocks,
            deserialized_bytes: sums.footprint.deserialized,
            serialized_bytes: sums.footprint.serialized,
            off_heap_bytes: sums.footprint.off_heap,
            disk_bytes: sums.footprint.disk,
            memory_hits: tally.memory_hits,
            disk_hits: count(Counter::DiskHit),
            evictions: count(Counter::Eviction),
            spills: count(Counter::Spill),
            recomputes,
            recompute_time,
            disk_time: tally.disk_time,
            curve: Vec::new(),
            advice: None,
        };
        report.advice = match lineage {
            Some(LineageFacts { computed: 0, partitions: 1.., .. }) if sums.blocks == 0 => Some(Advice::NeverComputed),
            _ => Advice::of(&report, tally, meters),
        };
        report
    }
}
