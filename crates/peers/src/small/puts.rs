//! Puts under new keys into a full cache, so that each one evicts. Every side allocates room and copies the value.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Barrier};

use anyhow::{Result, ensure};
use moka::policy::EvictionPolicy;
use offheap::BlockManager;

use super::{BUDGET, block_id, lru_store, put};
use crate::bytes::noise;
use crate::measure::{race, timed};
use crate::report::{Report, Unit};

const VALUE_BYTES: usize = 1024;
/// The peers' capacity: a budget of values, with their bookkeeping on top.
const ENTRIES: u64 = (BUDGET / VALUE_BYTES) as u64;
/// More than any side holds, so the round that warms up leaves each of them full.
const PUTS_A_ROUND: u64 = 4 * ENTRIES;
/// The clock stops after this many puts, to check that all are in the cache. quick_cache keeps new entries in
/// 3% of a shard, so a batch must be smaller than that.
const BATCH: u64 = 128;
const QUICK_CACHE_SHARDS: usize = 8;

pub fn against_peers(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["small_put_moka", "small_put_quick_cache"]) {
        return Ok(());
    }
    let (store, value) = (lru_store(BUDGET)?, noise(VALUE_BYTES));
    let copy = || Arc::<[u8]>::from(black_box(&value[..]));
    // moka's default policy, TinyLFU, would turn new keys away once it is full.
    let moka = moka::sync::Cache::builder()
        .max_capacity(ENTRIES)
        .eviction_policy(EvictionPolicy::lru())
        .build_with_hasher(foldhash::fast::RandomState::default());
    let options = quick_cache::OptionsBuilder::new()
        .shards(QUICK_CACHE_SHARDS)
        .estimated_items_capacity(ENTRIES as usize)
        .weight_capacity(ENTRIES)
        .build()?;
    let quick = quick_cache::sync::Cache::with_options(
        options,
        quick_cache::UnitWeighter,
        foldhash::fast::RandomState::default(),
        quick_cache::sync::DefaultLifecycle::default(),
    );

    let mut ours = in_checked_batches(
        |mut keys| keys.try_for_each(|key| put(&store, block_id(key), black_box(&value))),
        |key| store.status(&block_id(key)).is_some(),
    );
    let mut moka_side = in_checked_batches(
        |keys| {
            keys.for_each(|key| moka.insert(key, copy()));
            // moka defers admission and eviction, which are part of a put's cost.
            moka.run_pending_tasks();
            Ok(())
        },
        |key| moka.contains_key(&key),
    );
    let mut quick_side = in_checked_batches(
        |keys| {
            keys.for_each(|key| quick.insert(key, copy()));
            Ok(())
        },
        |key| quick.contains_key(&key),
    );
    let [ours, moka, quick] = race(report.args.rounds, [&mut ours, &mut moka_side, &mut quick_side])?
        .map(|seconds| seconds * 1e9 / PUTS_A_ROUND as f64);
    report.add("small_put_moka", ours, moka, Unit::Cost("ns"));
    report.add("small_put_quick_cache", ours, quick, Unit::Cost("ns"));
    Ok(())
}

/// One side of the race. `contains` is not timed, and must not count as a use of the entry.
fn in_checked_batches(
    put_all: impl Fn(Range<u64>) -> Result<()>,
    contains: impl Fn(u64) -> bool,
) -> impl FnMut() -> Result<(f64, u64)> {
    let mut batches = (0..).map(|batch| batch * BATCH..(batch + 1) * BATCH);
    move || {
        let mut seconds = 0.0;
        for mut keys in batches.by_ref().take((PUTS_A_ROUND / BATCH) as usize) {
            seconds += timed(|| put_all(keys.clone()))?.0;
            ensure!(keys.all(&contains), "a put was not kept");
        }
        Ok((seconds, PUTS_A_ROUND))
    }
}

pub fn on_two_threads(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["small_put_threads"]) {
        return Ok(());
    }
    // Each side has a store of its own, so that neither evicts what the other's threads allocated.
    let (stores, value, next_key) = ([lru_store(BUDGET)?, lru_store(BUDGET)?], noise(VALUE_BYTES), AtomicU64::new(0));
    let round = |store, threads| {
        let first_key = next_key.fetch_add(PUTS_A_ROUND, Ordering::Relaxed);
        Ok((put_on_threads(store, threads, first_key, &value)?, PUTS_A_ROUND))
    };
    let [two, one] = race(report.args.rounds, [&mut || round(&stores[0], 2), &mut || round(&stores[1], 1)])?
        .map(|seconds| PUTS_A_ROUND as f64 / seconds / 1e6);
    report.add("small_put_threads", two, one, Unit::Rate("M puts/s"));
    Ok(())
}

/// Shares a round's puts between the threads, and gives the seconds of the slowest.
fn put_on_threads(store: &BlockManager, threads: u64, first_key: u64, value: &[u8]) -> Result<f64> {
    let (start, share) = (Barrier::new(threads as usize), PUTS_A_ROUND / threads);
    let put_share = |thread: u64| {
        let mut keys = first_key + thread * share..first_key + (thread + 1) * share;
        start.wait();
        timed(|| keys.try_for_each(|key| put(store, block_id(key), black_box(value))))
    };
    std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || put_share(thread))).collect();
        running
            .into_iter()
            .try_fold(0.0, |slowest, thread| Ok(thread.join().expect("a put does not panic")?.0.max(slowest)))
    })
}
