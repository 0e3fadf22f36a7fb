//! Getting, pinning and releasing a block that is in memory, and how often a looping scan does.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Instant;

use anyhow::{Result, ensure};
use foyer::{EvictionConfig, HybridCachePolicy, LruConfig, S3FifoConfig};
use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Eviction, Origin, StorageLevel};

use crate::MIB;
use crate::bytes::noise;
use crate::hybrid::{PACE, Setup};
use crate::measure::{quantile, race, timed};
use crate::report::{Report, Unit};

const KEYS: u32 = 10_000;
const HOT_KEYS: u32 = 1000;
const SHARDS: usize = 64;
const VALUE_BYTES: usize = 1024;

/// Key `k` is drawn in proportion to `1 / (k + 1)`.
pub fn zipf(count: usize, keys: u32, seed: u64) -> Vec<u32> {
    let running_sum = |sum: &mut f64, rank| {
        *sum += 1.0 / f64::from(rank);
        Some(*sum)
    };
    let (sums, mut random): (Vec<f64>, _) =
        ((1..=keys).scan(0.0, running_sum).collect(), fastrand::Rng::with_seed(seed));
    let mut draw = || {
        let point = random.f64() * sums[sums.len() - 1];
        sums.partition_point(|&sum| sum < point) as u32
    };
    (0..count).map(|_| draw()).collect()
}

fn insert(store: &BlockManager, key: u32) -> Result<()> {
    let _ = store.blocks(Bytes).put(
        BlockId::rdd(0, key),
        StorageLevel::OFF_HEAP_ONLY,
        Origin::Recomputable,
        [[7; VALUE_BYTES]],
    )?;
    Ok(())
}

#[inline(always)]
fn hit(store: &BlockManager, key: u32) -> bool {
    matches!(black_box(&store.blocks(Bytes).get(&BlockId::rdd(0, key))), Ok(Some(_)))
}

/// The seconds that both threads took, and their hits.
fn on_two_threads(keys: &[Vec<u32>; 2], get: impl Fn(u32) -> bool + Sync) -> Result<(f64, u64)> {
    let start = Barrier::new(2);
    let run = |keys: &[u32]| {
        start.wait();
        timed(|| Ok(keys.iter().filter(|&&key| get(key)).count() as u64))
    };
    let (first, second) = std::thread::scope(|scope| {
        let other = scope.spawn(|| run(&keys[1]));
        anyhow::Ok((run(&keys[0])?, other.join().expect("a hit does not panic")?))
    })?;
    ensure!((first.1 + second.1) as usize == 2 * keys[0].len(), "a cache with room for everything missed");
    Ok((first.0.max(second.0), first.1 + second.1))
}

pub fn throughput(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["hit_foyer", "hit_moka", "hit_quick_cache"]) {
        return Ok(());
    }
    let count = report.args.scaled(2048 * MIB) >> 10;
    let (keys, room) = ([1, 2].map(|seed| zipf(count, KEYS, seed)), 4 * KEYS as usize);
    let store = BlockManager::builder().memory(256 * MIB).build()?;
    let [foyer, foyer_s3fifo] =
        [EvictionConfig::from(LruConfig::default()), S3FifoConfig::default().into()].map(|policy| {
            foyer::CacheBuilder::new(room)
                .with_shards(SHARDS)
                .with_eviction_config(policy)
                .build::<foyer::CacheProperties>()
        });
    let moka = moka::sync::Cache::builder()
        .max_capacity(room as u64)
        .build_with_hasher(foldhash::fast::RandomState::default());
    let options = quick_cache::OptionsBuilder::new()
        .shards(SHARDS)
        .estimated_items_capacity(room)
        .weight_capacity(room as u64)
        .build()?;
    let quick = quick_cache::sync::Cache::with_options(
        options,
        quick_cache::UnitWeighter,
        quick_cache::DefaultHashBuilder::default(),
        quick_cache::sync::DefaultLifecycle::default(),
    );
    (0..KEYS).try_for_each(|key| insert(&store, key))?;
    for key in 0..u64::from(KEYS) {
        let value = || Arc::<[u8]>::from([7; VALUE_BYTES]);
        foyer.insert(key, value());
        foyer_s3fifo.insert(key, value());
        moka.insert(key, value());
        quick.insert(key, value());
    }
    let [ours, peers @ ..] = race(
        report.args.rounds,
        [
            &mut || on_two_threads(&keys, |key| hit(&store, key)),
            &mut || on_two_threads(&keys, |key| black_box(&foyer.get(&u64::from(key))).is_some()),
            &mut || on_two_threads(&keys, |key| black_box(&foyer_s3fifo.get(&u64::from(key))).is_some()),
            &mut || on_two_threads(&keys, |key| black_box(&moka.get(&u64::from(key))).is_some()),
            &mut || on_two_threads(&keys, |key| black_box(&quick.get(&u64::from(key))).is_some()),
        ],
    )?
    .map(|seconds| seconds * 1e9 / count as f64);
    for (name, peer) in ["hit_foyer", "hit_foyer/s3fifo", "hit_moka", "hit_quick_cache"].into_iter().zip(peers) {
        report.add(name, ours, peer, Unit::Cost("ns"));
    }
    Ok(())
}

/// The hits of [`throughput`], without the sample that the budget curve is estimated from and with it. The variants
/// have blocks so large that all of them are sampled, and the level that has most to do on a hit.
pub fn cost_of_sampling(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["curve_cost"]) {
        return Ok(());
    }
    let count = report.args.scaled(1024 * MIB) >> 10;
    for (name, level, blocks, value_bytes) in [
        ("curve_cost", StorageLevel::OFF_HEAP_ONLY, KEYS, VALUE_BYTES),
        ("curve_cost/auto", StorageLevel::AUTO, KEYS, VALUE_BYTES),
        ("curve_cost/large", StorageLevel::OFF_HEAP_ONLY, 100, MIB),
    ] {
        let (keys, value) = ([1, 2].map(|seed| zipf(count, blocks, seed)), vec![7; value_bytes]);
        let mut ratios = Vec::new();
        // Where a store's hot records happen to lie moves its hits by more than sampling does, so several are tried.
        for _ in 0..9 {
            let stores = [true, false].map(|samples| BlockManager::builder().memory(256 * MIB).sample_reads(samples));
            let [with, without] = stores.map(|builder| builder.build());
            let (with, without) = (with?, without?);
            for (store, key) in (0..blocks).flat_map(|key| [(&with, key), (&without, key)]) {
                let _ = store.blocks(Bytes).put(BlockId::rdd(0, key), level, Origin::Recomputable, [&value])?;
            }
            let [mut with, mut without] =
                [&with, &without].map(|store| || on_two_threads(&keys, |key| hit(store, key)));
            ratios
                .push(race(report.args.rounds, [&mut with, &mut without])?.map(|seconds| seconds * 1e9 / count as f64));
        }
        ratios.sort_by(|one, other| (one[1] / one[0]).total_cmp(&(other[1] / other[0])));
        let [with, without] = ratios[ratios.len() / 2];
        report.add(name, with, without, Unit::Cost("ns"));
    }
    Ok(())
}

/// Each hit's nanoseconds, the clock's own included, while another thread puts `count` more values.
/// A hot key that was evicted is put back, outside the timing.
fn during_churn(
    count: u64,
    get: impl Fn(u32) -> bool,
    refill: impl Fn(u32) -> Result<()>,
    put: impl Fn(u64) -> Result<()> + Sync,
) -> Result<Vec<f64>> {
    let (keys, is_done, mut times) = (zipf(1 << 20, HOT_KEYS, 1), AtomicBool::new(false), vec![1.0; 1 << 25]);
    let mut misses = 0;
    times.clear();
    (0..HOT_KEYS).try_for_each(&refill)?;
    std::thread::scope(|scope| {
        let churn = scope.spawn(|| ((0..count).try_for_each(&put), is_done.store(true, Ordering::Relaxed)).0);
        for &key in keys.iter().cycle().take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let started = Instant::now();
            let is_hit = get(key);
            let time = started.elapsed();
            times.extend(is_hit.then_some(time.as_nanos() as f64));
            if !is_hit {
                misses += 1;
                refill(key)?;
            }
        }
        churn.join().expect("a put does not panic")
    })?;
    ensure!(100 * misses < times.len(), "the churn evicted the hot set");
    Ok(times)
}

pub fn tail(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["hit_tail_foyer"]) {
        return Ok(());
    }
    let (memory, value, mut maxima) = (report.args.scaled(128 * MIB), noise(MIB), [Vec::new(), Vec::new()]);
    let (count, [our_maxima, their_maxima]) = (4 * (memory / MIB) as u64, &mut maxima);
    let summarise = |mut times: Vec<f64>, maxima: &mut Vec<f64>| {
        maxima.push(quantile(&mut times, 1.0));
        Ok((quantile(&mut times, 0.999), 0))
    };
    let mut ours = || {
        let folder = tempfile::tempdir()?;
        let store =
            BlockManager::builder().memory(memory).eviction(Eviction::Lru).disk(folder.path(), u64::MAX).build()?;
        let put = |number| {
            let _ = store.blocks(Bytes).put(
                BlockId::task_result(number),
                StorageLevel::OFF_HEAP,
                Origin::Irreplaceable,
                [&value],
            )?;
            Ok(())
        };
        summarise(during_churn(count, |key| hit(&store, key), |key| insert(&store, key), put)?, our_maxima)
    };
    let mut theirs = || {
        let (folder, policy) = (tempfile::tempdir()?, HybridCachePolicy::WriteOnEviction);
        let hybrid = Setup { policy, memory, ..Setup::with_disk(8 * memory) }.open(folder.path())?;
        let refill = |key: u32| {
            hybrid.cache.insert(key.into(), vec![7; VALUE_BYTES].into());
            Ok(())
        };
        let put = |number| {
            hybrid.cache.insert(number + u64::from(HOT_KEYS), value.clone());
            if (number + 1) % (PACE / MIB) as u64 == 0 {
                hybrid.wait_for_writes();
            }
            Ok(())
        };
        let get = |key| black_box(&hybrid.cache.memory().get(&u64::from(key))).is_some();
        summarise(during_churn(count, get, refill, put)?, their_maxima)
    };
    let [ours, theirs] = race(report.args.rounds, [&mut ours, &mut theirs])?;
    report.add("hit_tail_foyer", ours, theirs, Unit::Cost("ns"));
    let [ours, theirs] = maxima.map(|mut maxima| quantile(&mut maxima[1..], 1.0) / 1e3);
    report.add("hit_tail_foyer/maximum", ours, theirs, Unit::Cost("µs"));
    Ok(())
}

/// The best that any policy can do is to keep a whole budget of the blocks, and hit those on each pass.
pub fn looping(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["loop_hits"]) {
        return Ok(());
    }
    const PASSES: usize = 5;
    let (fitting, value) = (report.args.scaled(512 * MIB) / MIB, noise(MIB));
    let (store, count) = (BlockManager::builder().memory(fitting * MIB).build()?, fitting * 5 / 4);
    for number in (0..count as u32).cycle().take((1 + PASSES) * count) {
        let (id, mut len) = (BlockId::rdd(0, number), 0);
        let reader = store.blocks(Bytes).get_or_compute(id, StorageLevel::OFF_HEAP_ONLY, || [&value])?;
        reader.for_each(|bytes| len += bytes.len())?;
        ensure!(len == MIB, "a block changed");
    }
    let ours = store.stats().memory_hits as f64 / (PASSES * count) as f64;
    report.add("loop_hits", 100.0 * ours, 100.0 * fitting as f64 / count as f64, Unit::Rate("% hits"));
    Ok(())
}
