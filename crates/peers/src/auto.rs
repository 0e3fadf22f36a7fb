//! `AUTO` beside every fixed level under either eviction policy, on whole workloads, the first computation of
//! each block included.

use std::fmt;

use anyhow::Result;
use offheap::{BlockManager, Eviction, StorageLevel};

use crate::MIB;
use crate::measure::{Side, race, timed};
use crate::report::{Report, Unit};
use crate::workloads::{BLOCK_BYTES, Read, Workload};

/// The data, in budgets.
const SIZES: [f64; 3] = [0.5, 1.25, 4.0];
/// A fixed level that first takes this many times as long as the fastest is not run again.
const HOPELESS: f64 = 2.0;

/// What a user can set: a level, and the store's eviction policy.
#[derive(Clone, Copy)]
struct Choice {
    level: StorageLevel,
    eviction: Eviction,
}

impl Choice {
    const fn by_default(level: StorageLevel) -> Self {
        Self { level, eviction: Eviction::LruOfOtherDatasets }
    }

    const fn with_lru(level: StorageLevel) -> Self {
        Self { level, eviction: Eviction::Lru }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.level, if self.eviction == Eviction::Lru { "+Lru" } else { "" })
    }
}

/// `AUTO` is first. The default policy suits a looping scan and `Lru` a hot set that shifts, so each level that
/// keeps blocks in memory runs under both. The disk has no quota, so `DISK_ONLY` never evicts.
const CHOICES: [Choice; 15] = [
    Choice::by_default(StorageLevel::AUTO),
    Choice::by_default(StorageLevel::NONE),
    Choice::by_default(StorageLevel::DISK_ONLY),
    Choice::by_default(StorageLevel::MEMORY_ONLY),
    Choice::with_lru(StorageLevel::MEMORY_ONLY),
    Choice::by_default(StorageLevel::MEMORY_ONLY_SER),
    Choice::with_lru(StorageLevel::MEMORY_ONLY_SER),
    Choice::by_default(StorageLevel::MEMORY_AND_DISK),
    Choice::with_lru(StorageLevel::MEMORY_AND_DISK),
    Choice::by_default(StorageLevel::MEMORY_AND_DISK_SER),
    Choice::with_lru(StorageLevel::MEMORY_AND_DISK_SER),
    Choice::by_default(StorageLevel::OFF_HEAP_ONLY),
    Choice::with_lru(StorageLevel::OFF_HEAP_ONLY),
    Choice::by_default(StorageLevel::OFF_HEAP),
    Choice::with_lru(StorageLevel::OFF_HEAP),
];

type Times = [f64; CHOICES.len()];

#[derive(Clone, Copy)]
struct Setup {
    budget: usize,
    has_disk: bool,
    rounds: u32,
}

pub fn against_fixed_levels(report: &mut Report<'_>) -> Result<()> {
    let setup = Setup { budget: report.args.scaled(64 * MIB) / 2, has_disk: true, rounds: report.args.rounds };
    let mut mixed = None;
    if report.wants_any(&["auto_worst"]) {
        let mut worst = (1.0, f64::INFINITY);
        for workload in Workload::all() {
            let cases = at_each_size(report, &format!("auto_worst/{}", workload.name()), setup, workload)?;
            for times in &cases {
                if best_fixed(*times).1 / times[0] < worst.1 / worst.0 {
                    worst = (times[0], best_fixed(*times).1);
                }
            }
            mixed = mixed.or(matches!(workload, Workload::Mixed).then_some(cases));
        }
        report.add("auto_worst", worst.0, worst.1, Unit::Cost("ms"));
    }
    if report.wants_any(&["auto_mixed"]) {
        let mixed = mixed.map_or_else(|| at_each_size(report, "auto_mixed", setup, Workload::Mixed), Ok)?;
        add_total(report, "auto_mixed", &mixed);
        let name = "auto_mixed/no_disk";
        let mixed = at_each_size(report, name, Setup { has_disk: false, ..setup }, Workload::Mixed)?;
        add_total(report, name, &mixed);
    }
    Ok(())
}

fn at_each_size(report: &mut Report<'_>, name: &str, setup: Setup, workload: Workload) -> Result<Vec<Times>> {
    let fitting = (setup.budget / BLOCK_BYTES) as u32;
    let case = |size: f64| {
        let times = measure(setup, &workload.reads((f64::from(fitting) * size) as u32, fitting))?;
        let (choice, best) = best_fixed(times);
        report.add(&format!("{name}/{size}x/{choice}"), times[0], best, Unit::Cost("ms"));
        Ok(times)
    };
    SIZES.into_iter().map(case).collect()
}

/// One fixed level and policy must serve for all the sizes.
fn add_total(report: &mut Report<'_>, name: &str, cases: &[Times]) {
    let total: Times = std::array::from_fn(|choice| cases.iter().map(|times| times[choice]).sum());
    report.add(name, total[0], best_fixed(total).1, Unit::Cost("ms"));
}

fn best_fixed(times: Times) -> (Choice, f64) {
    CHOICES.into_iter().zip(times).skip(1).min_by(|one, other| one.1.total_cmp(&other.1)).expect("there are choices")
}

fn measure(setup: Setup, reads: &[Read]) -> Result<Times> {
    let mut firsts = [run(CHOICES[0], setup, reads)?; CHOICES.len()];
    for (first, choice) in firsts.iter_mut().zip(CHOICES).skip(1) {
        *first = if choice.level.uses_disk() && !setup.has_disk {
            (f64::INFINITY, first.1)
        } else {
            run(choice, setup, reads)?
        };
    }
    let fastest = best_fixed(firsts.map(|first| first.0)).1;
    let mut sides: [_; CHOICES.len()] = std::array::from_fn(|index| {
        let (choice, first) = (CHOICES[index], firsts[index]);
        move || if index > 0 && first.0 > HOPELESS * fastest { Ok(first) } else { run(choice, setup, reads) }
    });
    race(setup.rounds, sides.each_mut().map(|side| side as Side<'_>))
}

/// Fills the store once and empties it, so that no level is timed touching pages for the first time.
fn warm_up(store: &BlockManager, level: StorageLevel, budget: usize) -> Result<()> {
    let reads: Vec<Read> = Read::unrelated((budget / BLOCK_BYTES) as u32).collect();
    read_all(store, level, &reads)?;
    for read in reads {
        store.remove(&read.id());
    }
    Ok(())
}

/// The milliseconds that the reads take in a new store, and the sum of every value read.
fn run(Choice { level, eviction }: Choice, setup: Setup, reads: &[Read]) -> Result<(f64, u64)> {
    let builder = BlockManager::builder().memory(setup.budget).eviction(eviction);
    let store = if setup.has_disk { builder.disk(std::env::temp_dir(), u64::MAX) } else { builder }.build()?;
    warm_up(&store, level, setup.budget)?;
    let (seconds, sum) = timed(|| read_all(&store, level, reads))?;
    Ok((seconds * 1e3, sum))
}

fn read_all(store: &BlockManager, level: StorageLevel, reads: &[Read]) -> Result<u64> {
    let mut sum = 0_i64;
    for read in reads {
        store.get_or_compute(read.id(), level, || read.compute())?.for_each(|row| {
            let values = [row.key(), row.time(), row.sensor(), row.kind(), row.low(), row.high(), row.count()];
            sum = sum.wrapping_add(values.into_iter().fold(row.digest(), i64::wrapping_add));
        })?;
    }
    Ok(sum as u64)
}
