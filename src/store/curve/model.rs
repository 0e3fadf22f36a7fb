//! A sample as a simulation needs it: blocks with their weights, datasets by number, and the store's conditions.

use std::ops::Range;

use crate::store::policy::Speeds;
use crate::store::types::{Eviction, Origin, Placement, StorageLevel};

use super::sample::{Access, Block, Event, OVERHEAD, Sample};

/// What is the same at every budget.
pub(crate) struct Conditions {
    /// The budget that the store has.
    pub(crate) budget: usize,
    /// The share of a budget that the arena may take.
    pub(crate) arena_share: f64,
    /// The memory that cannot be evicted: that of tasks, and of irreplaceable blocks with no disk.
    pub(crate) fixed_bytes: usize,
    pub(crate) quota: u64,
    pub(crate) eviction: Eviction,
    pub(crate) speeds: Speeds,
    pub(crate) has_codec: bool,
    /// The share of a block that compressing leaves, by the tag of its dataset.
    pub(crate) packed_shares: foldhash::HashMap<u32, f64>,
}

#[derive(Clone, Copy)]
pub(super) struct WeightedBlock {
    /// How many of the store's blocks it stands for.
    pub(super) weight: f64,
    pub(super) bytes: f64,
    pub(super) overhead: f64,
    pub(super) nanos: f64,
    pub(super) level: StorageLevel,
    pub(super) origin: Origin,
    /// Its place in [`Model::datasets`].
    pub(super) dataset: usize,
    /// Whether it may not evict blocks of its own dataset, at a named level.
    pub(super) spares_its_dataset: bool,
    /// `None` unless it is at `AUTO` in a store that compresses.
    pub(super) packed_share: Option<f64>,
}

pub(super) struct Model {
    pub(super) conditions: Conditions,
    pub(super) blocks: Vec<WeightedBlock>,
    /// The tags of the datasets.
    pub(super) datasets: Vec<u32>,
    pub(super) events: Vec<Event>,
    pub(super) has_lost_its_start: bool,
    /// The events before these only fill the simulated store.
    pub(super) counted: Range<usize>,
    /// The hits that the whole store had during the counted events.
    pub(super) true_hits: u64,
}

impl Model {
    pub(super) fn new(sample: Sample, conditions: Conditions) -> Self {
        let mut datasets: Vec<u32> = sample.blocks.iter().map(|block| block.dataset).collect();
        datasets.sort_unstable();
        datasets.dedup();
        let place_of = |tag| datasets.partition_point(|&other| other < tag);
        let means = |figure: fn(&Block) -> Option<f32>| {
            let mut sums = vec![(0.0, 0.0); datasets.len()];
            for (block, figure) in sample.blocks.iter().filter_map(|block| Some((block, figure(block)?))) {
                let (count, sum) = &mut sums[place_of(block.dataset)];
                (*count, *sum) = (*count + 1.0, *sum + f64::from(figure));
            }
            Vec::from_iter(sums.into_iter().map(|(count, sum)| (count > 0.0).then(|| sum / count)))
        };
        let (kept_sizes, overheads) =
            (means(|block| block.was_kept.then_some(block.bytes)), means(|block| block.overhead));
        let blocks = sample.blocks.iter().map(|block| {
            let (dataset, measured) = (place_of(block.dataset), f64::from(block.bytes));
            let would_be_packed = !block.was_kept && block.level.in_memory(true) == Some(Placement::Serialized);
            let packed_share = conditions.packed_shares.get(&block.dataset).copied();
            WeightedBlock {
                weight: (sample.spacing as f64 / (measured + OVERHEAD as f64)).max(1.0),
                bytes: kept_sizes[dataset].filter(|_| would_be_packed).map_or(measured, |mean| measured.min(mean)),
                overhead: block.overhead.map(f64::from).or(overheads[dataset]).unwrap_or(OVERHEAD as f64),
                nanos: block.nanos.into(),
                level: block.level,
                origin: block.origin,
                dataset,
                spares_its_dataset: block.dataset != 0 && conditions.eviction == Eviction::LruOfOtherDatasets,
                packed_share: packed_share.filter(|_| block.level.is_auto() && conditions.has_codec),
            }
        });
        let warm_up = if sample.has_lost_its_start { sample.events.len() / 3 } else { 0 };
        let skipped = sample.segments.partition_point(|segment| warm_up > 0 && segment.end <= warm_up);
        let (warming, counted) = sample.segments.split_at(skipped);
        Self {
            blocks: blocks.collect(),
            counted: warming.last().map_or(0, |segment| segment.end)..sample.events.len(),
            true_hits: counted.iter().map(|segment| segment.hits).sum(),
            has_lost_its_start: sample.has_lost_its_start,
            events: sample.events,
            datasets,
            conditions,
        }
    }

    /// How much more the irreplaceable blocks with no disk took at their peak than they do now.
    pub(super) fn fixed_bytes_since_removed(&self) -> usize {
        let (mut is_stored, mut bytes, mut peak) = (vec![false; self.blocks.len()], 0.0, 0.0_f64);
        for event in self.events.iter().filter(|event| self.blocks[usize::from(event.block)].is_fixed()) {
            let (number, stays) = (usize::from(event.block), event.access != Access::Removal);
            let change = f64::from(stays) - f64::from(std::mem::replace(&mut is_stored[number], stays));
            bytes += change * self.blocks[number].charge(self.blocks[number].bytes);
            peak = peak.max(bytes);
        }
        (peak - bytes) as usize
    }

    /// What a budget leaves for blocks that can be evicted. `None` if it is too small for the rest.
    pub(super) fn room(&self, budget: usize) -> Option<f64> {
        let usable = crate::memory::cache_room((budget as f64 * self.conditions.arena_share) as usize)?;
        let room = usable.checked_sub(self.conditions.fixed_bytes);
        room.or((budget >= self.conditions.budget).then_some(0)).map(|room| room as f64)
    }
}

impl WeightedBlock {
    /// It is in memory at every budget, as part of [`Conditions::fixed_bytes`].
    pub(super) fn is_fixed(self) -> bool {
        self.origin == Origin::Irreplaceable && !self.level.uses_disk()
    }

    /// What the blocks that it stands for take of the budget, if each has `bytes` in memory.
    pub(super) fn charge(self, bytes: f64) -> f64 {
        self.weight * (bytes + self.overhead)
    }

    /// What describing their files takes of it.
    pub(super) fn file_charge(self) -> f64 {
        self.weight * OVERHEAD as f64
    }
}
