//! The report's estimate of the hit rate at other budgets, against real reruns at those budgets.

use anyhow::{Context, Result};
use offheap::codec::Bytes;
use offheap::{BlockManager, Eviction, StorageLevel};

use crate::MIB;
use crate::report::{Report, Unit};
use crate::small::block_id;
use crate::trace::{Trace, contents, stated_costs};
use crate::workloads::{BLOCK_BYTES, Cost, Read, Workload};

const BUDGET: usize = 32 * MIB;
/// The budgets of the reruns. Today's is left out, since a store knows its own hit rate.
const RERUNS: [usize; 6] = [BUDGET / 8, BUDGET / 4, BUDGET / 2, 2 * BUDGET, 4 * BUDGET, 8 * BUDGET];
/// The mean error that is allowed, in points of hit rate.
const ALLOWED: f64 = 3.0;
/// The workloads' data, in budgets.
const DATA: f64 = 2.5;
const SMALL_BLOCK_BYTES: usize = 2048;

const POLICIES: [(&str, StorageLevel, Eviction); 3] = [
    ("auto", StorageLevel::AUTO, Eviction::LruOfOtherDatasets),
    ("spark", StorageLevel::OFF_HEAP_ONLY, Eviction::LruOfOtherDatasets),
    ("lru", StorageLevel::OFF_HEAP_ONLY, Eviction::Lru),
];

type Replay<'a> = Box<dyn Fn(&BlockManager, StorageLevel) -> Result<()> + Sync + 'a>;

pub fn error(report: &mut Report<'_>, traces: &[Trace]) -> Result<()> {
    if !report.wants_any(&["curve_error"]) {
        return Ok(());
    }
    let mut cases: Vec<(String, Replay<'_>)> = Vec::new();
    for (name, workload) in
        [("loop", Workload::Loop as fn(_) -> _), ("zipf", Workload::Zipf), ("shift", Workload::Shift)]
    {
        let reads = |block_bytes: usize| {
            let fitting = (BUDGET / block_bytes) as u32;
            workload(Cost::Cheap).reads((f64::from(fitting) * DATA) as u32, fitting)
        };
        let (large, small) = (reads(BLOCK_BYTES), reads(SMALL_BLOCK_BYTES));
        cases.push((name.to_owned(), Box::new(move |store, level| read_partitions(store, level, &large))));
        cases.push((format!("{name}_small"), Box::new(move |store, level| read_values(store, level, &small))));
    }
    cases.extend(traces.iter().map(|trace| {
        (trace.name.clone(), Box::new(|store: &BlockManager, level| read_pages(store, level, trace)) as Replay<'_>)
    }));
    let mut errors = Vec::new();
    for (case, replay) in &cases {
        // Nothing here is timed, so the policies run side by side.
        let by_policy = std::thread::scope(|scope| {
            let threads = POLICIES.map(|policy| scope.spawn(move || mean_error(case, replay, policy)));
            threads.map(|thread| thread.join().expect("a replay does not panic"))
        });
        for (error, (policy, ..)) in by_policy.into_iter().zip(POLICIES) {
            errors.push(error?);
            report.add(
                &format!("curve_error/{case}/{policy}"),
                errors[errors.len() - 1],
                ALLOWED,
                Unit::Cost("points"),
            );
        }
    }
    report.add("curve_error", errors.iter().sum::<f64>() / errors.len() as f64, ALLOWED, Unit::Cost("points"));
    report.add("curve_error/worst", errors.into_iter().fold(0.0, f64::max), ALLOWED, Unit::Cost("points"));
    Ok(())
}

fn mean_error(
    case: &str,
    replay: &Replay<'_>,
    (policy, level, eviction): (&str, StorageLevel, Eviction),
) -> Result<f64> {
    let run = |budget| {
        let store = BlockManager::builder().memory(budget).eviction(eviction).costs(stated_costs()).build()?;
        replay(&store, level).map(|()| store)
    };
    let (curve, mut sum) = (run(BUDGET)?.report().curve, 0.0);
    for budget in RERUNS {
        let point = curve.iter().find(|point| point.budget_bytes == budget).context("a point is missing")?;
        let stats = run(budget)?.stats();
        let (estimate, real) =
            (100.0 * point.hit_rate(), 100.0 * stats.memory_hits as f64 / (stats.memory_hits + stats.misses) as f64);
        eprintln!("curve_error/{case}/{policy}: {} MiB: {estimate:.1}% estimated, {real:.1}% real", budget / MIB);
        sum += (estimate - real).abs();
    }
    // An exact estimate would have no finite ratio.
    Ok((sum / RERUNS.len() as f64).max(0.01))
}

fn read_partitions(store: &BlockManager, level: StorageLevel, reads: &[Read]) -> Result<()> {
    reads.iter().try_for_each(|read| Ok(store.get_or_compute(read.id(), level, || read.compute())?.for_each(|_| ())?))
}

fn read_values(store: &BlockManager, level: StorageLevel, reads: &[Read]) -> Result<()> {
    let value = crate::bytes::noise(SMALL_BLOCK_BYTES);
    reads
        .iter()
        .try_for_each(|read| Ok(store.blocks(Bytes).get_or_compute(read.id(), level, || [&value])?.for_each(|_| ())?))
}

fn read_pages(store: &BlockManager, level: StorageLevel, trace: &Trace) -> Result<()> {
    let read = |page| store.blocks(Bytes).get_or_compute(block_id(page), level, || [contents(page)])?.for_each(|_| ());
    Ok(trace.pages().try_for_each(read)?)
}
