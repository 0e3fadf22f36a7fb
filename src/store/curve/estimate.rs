//! Turns simulations into points of the curve, for the store and for each dataset.

use std::time::Duration;

use super::model::{Conditions, Model};
use super::sample::{Access, Sample};
use super::simulation::{Misses, Simulation};

/// What the reads of a store or a dataset would have met with another budget, as estimated from a sample of them.
/// A [`Report`](crate::Report) has the points.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CurvePoint {
    /// The budget of the whole store.
    pub budget_bytes: usize,
    /// The reads that the estimate covers, which are the same at every budget. In a busy store they are the latest.
    pub reads: u64,
    /// Those that memory would have served. The others are first computations, recomputes and reloads.
    pub memory_hits: u64,
    /// Those that would have computed a block again.
    pub recomputes: u64,
    /// What that would have taken.
    pub recompute_time: Duration,
    /// Those that the disk would have served.
    pub reloads: u64,
    /// What that would have taken, at the disk's latest speed.
    pub reload_time: Duration,
}

impl CurvePoint {
    /// The share of the reads that memory would have served, from 0 to 1.
    pub fn hit_rate(&self) -> f64 {
        self.memory_hits as f64 / self.reads.max(1) as f64
    }

    pub(crate) fn time_lost(&self) -> Duration {
        self.recompute_time + self.reload_time
    }
}

pub(crate) struct Estimator {
    model: Model,
    /// Of each dataset.
    reads: Vec<f64>,
}

/// One budget, simulated.
pub(crate) struct Outcome<'a> {
    estimator: &'a Estimator,
    pub(crate) budget: usize,
    misses: Vec<Misses>,
}

impl Estimator {
    pub(crate) fn new(sample: Sample, conditions: Conditions) -> Self {
        let model = Model::new(sample, conditions);
        Self { reads: reads_of_datasets(&model), model }
    }

    /// The memory that irreplaceable blocks needed earlier, and that the simulations leave out.
    pub(crate) fn fixed_bytes_since_removed(&self) -> usize {
        self.model.fixed_bytes_since_removed()
    }

    /// False once the sample has forgotten the store's first reads.
    pub(crate) fn covers_all_reads(&self) -> bool {
        !self.model.has_lost_its_start
    }

    /// `None` if there were no reads, or the budget cannot hold what the store may not evict.
    pub(crate) fn at(&self, budget: usize) -> Option<Outcome<'_>> {
        let room = self.model.room(budget).filter(|_| self.reads.iter().any(|&reads| reads > 0.0))?;
        Some(Outcome { estimator: self, budget, misses: Simulation::run(&self.model, budget, room)? })
    }
}

/// A few hot blocks make many of the hits, so their number depends on whether the sample happens to have those. Misses
/// are spread far more evenly. The store has counted its hits, and the difference goes to the datasets whose own
/// estimates are least certain.
fn reads_of_datasets(model: &Model) -> Vec<f64> {
    let (mut hits, mut reads) = (vec![0.0; model.blocks.len()], vec![0.0; model.datasets.len()]);
    for event in &model.events[model.counted.clone()] {
        let block = model.blocks[usize::from(event.block)];
        match event.access {
            Access::MemoryHit | Access::DiskHit => hits[usize::from(event.block)] += block.weight,
            Access::Miss => reads[block.dataset] += block.weight,
            Access::Put | Access::Removal => {}
        }
    }
    let (mut sums, mut variances) = (vec![0.0; reads.len()], vec![0.0; reads.len()]);
    for (block, hits) in model.blocks.iter().zip(&hits) {
        sums[block.dataset] += hits;
        // A hit that meets another thread's is not logged, so no estimate is quite certain.
        variances[block.dataset] += hits * hits * (1.0 - 1.0 / block.weight) + hits;
    }
    let excess = (model.true_hits as f64 - sums.iter().sum::<f64>()) / variances.iter().sum::<f64>().max(1.0);
    let corrected = sums.iter().zip(variances).map(|(hits, variance)| (hits + excess * variance).max(0.0));
    reads.iter().zip(corrected).map(|(misses, hits)| misses + hits).collect()
}

impl Outcome<'_> {
    pub(crate) fn of_store(&self) -> CurvePoint {
        self.sum(0..self.misses.len())
    }

    /// `None` if the sample has no read of the dataset with this tag.
    pub(crate) fn of_dataset(&self, tag: u32) -> Option<CurvePoint> {
        let place = self.estimator.model.datasets.binary_search(&tag).ok()?;
        Some(self.sum(place..place + 1)).filter(|point| point.reads > 0)
    }

    /// How many blocks `AUTO` would have compressed for room.
    pub(crate) fn compressions(&self) -> u64 {
        self.misses.iter().map(|misses| misses.compressions).sum::<f64>().round() as u64
    }

    fn sum(&self, datasets: std::ops::Range<usize>) -> CurvePoint {
        let sum = |figure: fn(&Misses) -> f64| self.misses[datasets.clone()].iter().map(figure).sum::<f64>();
        let [first_computes, recomputes, reloads] =
            [sum(|misses| misses.first_computes), sum(|misses| misses.recomputes), sum(|misses| misses.reloads)];
        let reads = self.estimator.reads[datasets.clone()].iter().sum::<f64>();
        // In a small sample the misses may outnumber the store's own count of the reads.
        let scale = (reads / (first_computes + recomputes + reloads)).min(1.0);
        let count = |estimate: f64| (estimate * scale).round() as u64;
        CurvePoint {
            budget_bytes: self.budget,
            reads: reads.round() as u64,
            memory_hits: (reads - first_computes - recomputes - reloads).round() as u64,
            recomputes: count(recomputes),
            recompute_time: Duration::from_nanos(count(sum(|misses| misses.recompute_nanos))),
            reloads: count(reloads),
            reload_time: Duration::from_nanos(count(sum(|misses| misses.reload_nanos))),
        }
    }
}
