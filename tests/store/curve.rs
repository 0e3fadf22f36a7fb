use std::time::Duration;

use offheap::codec::Bytes;
use offheap::{Advice, BlockId, BlockManager, Builder, Costs, CurvePoint, DatasetId, Eviction, Origin, StorageLevel};

use crate::support::*;

const BUDGET: usize = 4 * MIB;
const COST: Duration = Duration::from_millis(5);

fn builder(budget: usize) -> Builder {
    let costs = Costs::measured().recompute(|_| COST).disk_speed(1 << 30, 1 << 30).codec_speed(1 << 30, 1 << 30);
    BlockManager::builder().memory(budget).costs(costs)
}

fn read_all(store: &BlockManager, level: StorageLevel, len: usize, ids: impl IntoIterator<Item = BlockId>) {
    let value = noise(1, len);
    for id in ids {
        store.blocks(Bytes).get_or_compute(id, level, || [&value]).unwrap().for_each(|_| ()).unwrap();
    }
}

fn looping(dataset: u32, blocks: u32, passes: u32) -> impl Iterator<Item = BlockId> {
    (0..passes).flat_map(move |_| 0..blocks).map(move |partition| BlockId::rdd(dataset, partition))
}

/// Low numbers are far more likely than high ones.
fn skewed(blocks: u32, reads: usize) -> impl Iterator<Item = BlockId> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..reads).map(move |_| BlockId::rdd(0, f64::from(blocks).powf(random.f64()) as u32))
}

fn at(curve: &[CurvePoint], budget: usize) -> CurvePoint {
    *curve.iter().find(|point| point.budget_bytes == budget).unwrap()
}

fn hit_rate(store: &BlockManager) -> f64 {
    let stats = store.stats();
    stats.memory_hits as f64 / (stats.memory_hits + stats.disk_hits + stats.misses) as f64
}

#[test]
fn the_curve_agrees_with_reruns_under_each_policy() {
    let policies = [
        (StorageLevel::OFF_HEAP_ONLY, Eviction::LruOfOtherDatasets),
        (StorageLevel::OFF_HEAP_ONLY, Eviction::Lru),
        (StorageLevel::OFF_HEAP, Eviction::Lru),
        (StorageLevel::AUTO, Eviction::LruOfOtherDatasets),
    ];
    for ((level, eviction), is_loop) in policies.into_iter().flat_map(|policy| [(policy, true), (policy, false)]) {
        let run = |budget| {
            let store = builder(budget).eviction(eviction).disk(std::env::temp_dir(), u64::MAX).build().unwrap();
            let reads: Vec<_> = if is_loop { looping(0, 200, 6).collect() } else { skewed(400, 1500).collect() };
            read_all(&store, level, 50_000, reads);
            store
        };
        let curve = run(BUDGET).report().curve;
        assert_eq!((curve.len(), curve[0].budget_bytes, curve[12].budget_bytes), (13, BUDGET / 8, 8 * BUDGET));
        for budget in [BUDGET / 4, 2 * BUDGET, 4 * BUDGET] {
            let (estimate, real) = (at(&curve, budget).hit_rate(), hit_rate(&run(budget)));
            assert!((estimate - real).abs() < 0.03, "{level} {eviction:?} {is_loop} {budget}: {estimate} for {real}");
        }
    }
}

#[test]
fn a_thinned_sample_of_small_blocks_still_agrees() {
    let run = |budget| {
        let store = builder(budget).eviction(Eviction::Lru).build().unwrap();
        read_all(&store, StorageLevel::OFF_HEAP_ONLY, 200, skewed(200_000, 160_000));
        store
    };
    let point = at(&run(BUDGET).report().curve, BUDGET / 4);
    assert!((point.hit_rate() - hit_rate(&run(BUDGET / 4))).abs() < 0.03 && point.reads.abs_diff(160_000) < 3000);
}

#[test]
fn the_advised_budget_does_what_the_advice_says() {
    let run = |budget, blocks| {
        let store = builder(budget).eviction(Eviction::Lru).build().unwrap();
        read_all(&store, StorageLevel::OFF_HEAP_ONLY, 50_000, looping(0, blocks, 4));
        store
    };
    let report = run(BUDGET, 200).report();
    let Some(Advice::MoreMemory { budget_bytes, percent: 100, .. }) = report.advice else { panic!("{report}") };
    assert!(report.to_string().ends_with("would end 100% of the recomputes"), "{report}");
    assert_eq!(at(&report.curve, BUDGET).recompute_time, COST * 600);
    assert_eq!([budget_bytes, budget_bytes * 4 / 5].map(|budget| run(budget, 200).stats().recomputes), [0, 600]);

    let report = run(BUDGET, 30).report();
    let Some(Advice::LessMemory { budget_bytes, percent: 40..70, .. }) = report.advice else { panic!("{report}") };
    assert_eq!(run(budget_bytes, 30).stats().recomputes, 0);
    assert_eq!((run(BUDGET, 70).report().advice, run(BUDGET, 2000).report().advice), (None, None));
}

#[test]
fn what_tasks_and_irreplaceable_blocks_take_is_never_called_spare() {
    for is_task in [true, false] {
        let store = builder(BUDGET).build().unwrap();
        if is_task {
            store.task().reservation().try_grow(3 * MIB).unwrap();
        } else {
            let (id, value) = (BlockId::key("kept"), vec![[0; 1024]; 3000]);
            let _ = store.blocks(Bytes).put(id, StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, value).unwrap();
        }
        read_all(&store, StorageLevel::OFF_HEAP_ONLY, 1000, looping(0, 10, 2));
        let report = store.report();
        assert!(report.advice.is_none() && (is_task || report.curve[0].budget_bytes == BUDGET), "{report}");
    }
}

#[test]
fn each_dataset_has_its_own_curve_until_it_is_removed() {
    let store = builder(BUDGET).disk(std::env::temp_dir(), u64::MAX).build().unwrap();
    read_all(&store, StorageLevel::OFF_HEAP_ONLY, 50_000, looping(0, 4, 5));
    read_all(&store, StorageLevel::OFF_HEAP, 50_000, looping(1, 200, 3));
    let report = store.report();
    let [small, large] = [0, 1].map(|dataset| at(&report.datasets[dataset].curve, BUDGET));
    assert_eq!((small.reads, small.memory_hits, large.reads, large.recomputes), (20, 16, 600, 0));
    assert!(large.reloads.abs_diff(store.stats().disk_hits) < 10 && !large.reload_time.is_zero());
    let json: serde_json::Value = serde_json::from_str(&report.to_json()).unwrap();
    assert_eq!(
        (&json["datasets"][0]["curve"][6]["hit_rate"], &json["advice"]["kind"]),
        (&0.8.into(), &"more_memory".into())
    );
    assert!(report.to_string().contains("rdd_1: reloading") && report.to_html().matches("<polyline").count() == 6);

    store.remove_dataset(&DatasetId::rdd(0));
    read_all(&store, StorageLevel::OFF_HEAP_ONLY, 50_000, looping(0, 4, 1));
    let again = at(&store.report().datasets[0].curve, 8 * BUDGET);
    assert_eq!((again.reads, again.memory_hits, again.recomputes), (4, 0, 0));
}

#[test]
fn a_put_is_a_read_only_if_it_follows_a_miss() {
    let (store, id) = (builder(BUDGET).build().unwrap(), BlockId::key("a"));
    let put = || _ = store.put(id.clone(), StorageLevel::AUTO, Origin::Recomputable, [1_i64]).unwrap();
    put();
    put();
    assert_eq!(store.report().curve, []);
    store.remove(&id);
    for _ in 0..4 {
        store.get::<i64>(&id).unwrap().map_or_else(put, drop);
    }
    let point = at(&store.report().curve, BUDGET);
    assert_eq!((point.reads, point.memory_hits, point.recomputes), (4, 3, 0));
}

#[test]
fn a_long_run_is_judged_by_its_latest_reads_and_sampling_can_be_turned_off() {
    for samples in [true, false] {
        let store = builder(BUDGET).sample_reads(samples).build().unwrap();
        read_all(&store, StorageLevel::OFF_HEAP_ONLY, 50_000, looping(0, 200, 2).chain(looping(1, 10, 15_000)));
        let curve = store.report().curve;
        assert_eq!(curve.is_empty(), !samples);
        assert!(!samples || at(&curve, BUDGET).hit_rate() == 1.0 && curve[0].reads < 100_000, "{curve:?}");
    }
}

#[test]
fn a_name_stays_text_in_the_chart() {
    let store = builder(BUDGET).build().unwrap();
    let ids = ["</title><script>", "b"].map(|name| DatasetId::named(name).partition(0));
    read_all(&store, StorageLevel::AUTO, 10, ids.iter().chain(&ids).cloned());
    let html = store.report().to_html();
    assert!(html.contains("<title>&lt;/title&gt;&lt;script&gt;") && !html.contains("<script"), "{html}");
}

#[test]
fn no_smaller_budget_is_advised_on_too_little_evidence() {
    let hot = |store: &BlockManager, reads| read_all(store, StorageLevel::OFF_HEAP_ONLY, 20_000, looping(9, 1, reads));
    // The blocks that a smaller budget would lose are few among the reads, but expensive.
    let expensive = builder(BUDGET).build().unwrap();
    read_all(&expensive, StorageLevel::OFF_HEAP_ONLY, 330_000, looping(0, 10, 3));
    hot(&expensive, 30_000);
    // The sample has forgotten the reads that needed the room.
    let forgotten = builder(BUDGET).build().unwrap();
    read_all(&forgotten, StorageLevel::OFF_HEAP_ONLY, 50_000, looping(0, 200, 3));
    hot(&forgotten, 140_000);
    // The disk could not take what memory holds.
    let cramped = Fixture::with(builder(BUDGET), 200_000);
    for id in looping(0, 33, 1) {
        let _ =
            cramped.blocks(Bytes).put(id, StorageLevel::OFF_HEAP, Origin::Irreplaceable, [vec![0; 100_000]]).unwrap();
    }
    hot(&cramped, 10);
    assert_eq!([&expensive, &forgotten, &cramped].map(|store| store.report().advice), [None; 3]);
}

#[test]
fn a_put_that_was_refused_half_way_is_not_promised_room() {
    let (store, id) = (builder(BUDGET).build().unwrap(), BlockId::rdd(0, 0));
    for _ in 0..4 {
        assert!(store.get::<Item>(&id).unwrap().is_none());
        let stored = store.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, items(100_000)).unwrap();
        assert_eq!(stored.placement(), None);
    }
    let report = store.report();
    assert_eq!((report.advice, at(&report.curve, 8 * BUDGET).recomputes), (None, 3));
}

#[test]
fn advice_holds_in_small_stores_and_for_objects() {
    let cases = [
        (4 * MIB, StorageLevel::MEMORY_ONLY, 30, 5000),
        (4 * MIB, StorageLevel::MEMORY_ONLY, 1024, 200),
        (8 * MIB, StorageLevel::MEMORY_ONLY, 5000, 10),
        (MIB, StorageLevel::OFF_HEAP_ONLY, 200, 1000),
        (MIB / 4, StorageLevel::OFF_HEAP_ONLY, 50, 1000),
    ];
    for (budget, level, blocks, rows) in cases {
        let run = |budget| {
            let store = builder(budget).eviction(Eviction::Lru).build().unwrap();
            looping(0, blocks, 3).for_each(|id| drop(store.get_or_compute(id, level, || 0..i64::from(rows)).unwrap()));
            store
        };
        let report = run(budget).report();
        let Some(Advice::MoreMemory { budget_bytes, .. } | Advice::LessMemory { budget_bytes, .. }) = report.advice
        else {
            panic!("{report}")
        };
        assert_eq!(run(budget_bytes).stats().memory_hits, 2 * u64::from(blocks), "{report}");
    }
}

#[test]
fn a_smaller_budget_that_is_advised_can_be_set_and_takes_every_irreplaceable_put() {
    for (budget, level, blocks, removes) in [
        (8 * MIB, StorageLevel::OFF_HEAP_ONLY, 300, false),
        (16 * MIB, StorageLevel::OFF_HEAP, 600, false),
        (32 * MIB, StorageLevel::OFF_HEAP_ONLY, 1200, true),
        (32 * MIB, StorageLevel::OFF_HEAP_ONLY, 0, false),
    ] {
        let run = |budget| {
            let store = Fixture::with(builder(budget), 64 << 10);
            looping(9, blocks, 1).for_each(|id| _ = store.put(id, level, Origin::Irreplaceable, 0..1000_i64).unwrap());
            removes.then(|| store.remove_dataset(&DatasetId::rdd(9)));
            read_all(&store, StorageLevel::OFF_HEAP_ONLY, 10, looping(0, 1, 5));
            store
        };
        let store = run(budget);
        let Some(Advice::LessMemory { budget_bytes, .. }) = store.report().advice else { panic!("{}", store.report()) };
        store.set_memory(budget_bytes).unwrap();
        assert_eq!(run(budget_bytes).stats().blocks, store.stats().blocks);
    }
}
