use std::time::Duration;

use offheap::{Advice, BlockId, BlockManager, Costs, Dataset, DatasetId, DatasetReport, StorageLevel};

use crate::support::*;

fn only(store: &BlockManager) -> DatasetReport {
    let [dataset] = store.report().datasets.try_into().unwrap();
    dataset
}

fn scan(store: &BlockManager, level: StorageLevel, partitions: u32) {
    for partition in 0..partitions {
        assert_items(store.get_or_compute(BlockId::rdd(0, partition), level, || items(100)).unwrap(), 100);
    }
}

fn better_level(advice: Option<Advice>) -> Option<StorageLevel> {
    let Some(Advice::Thrashing { better_level, .. }) = advice else { panic!("{advice:?}") };
    better_level
}

#[test]
fn the_datasets_add_up_to_the_store() {
    let store = Fixture::new(2 * MIB);
    for _ in 0..3 {
        for (dataset, level) in KEEPING_LEVELS.into_iter().enumerate() {
            for partition in [0, 1, 2, 0] {
                store.get_or_compute(BlockId::rdd(dataset as u32, partition), level, || items(200)).unwrap();
            }
        }
    }
    let _ = store.put_items(BlockId::key("loose"), StorageLevel::MEMORY_ONLY, 10);
    let (report, stats) = (store.report(), store.stats());
    let sum = |figure: fn(&DatasetReport) -> u64| report.datasets.iter().map(figure).sum::<u64>();
    let sums =
        [sum(|d| d.memory_hits), sum(|d| d.disk_hits), sum(|d| d.evictions), sum(|d| d.spills), sum(|d| d.recomputes)];
    assert_eq!(sums, [stats.memory_hits, stats.disk_hits, stats.evictions, stats.spills, stats.recomputes]);
    assert!(!sums.contains(&0) && stats.recomputes == stats.computes - 3 * KEEPING_LEVELS.len() as u64, "{stats:?}");
    assert_eq!(sum(|d| d.cached_partitions as u64), stats.blocks as u64);
    assert!(report.datasets[0].id.is_none() && report.datasets[0].deserialized_bytes > 10_000);
    for (dataset, level) in report.datasets[1..].iter().zip(KEEPING_LEVELS) {
        let blocks = store.dataset_status(dataset.id.as_ref().unwrap());
        let in_memory = dataset.deserialized_bytes + dataset.serialized_bytes + dataset.off_heap_bytes;
        assert_eq!((dataset.level, in_memory), (level, blocks.iter().map(|block| block.1.memory_bytes).sum()));
        assert_eq!(dataset.disk_bytes, blocks.iter().map(|block| block.1.disk_bytes).sum::<u64>());
        assert_eq!(dataset.disk_time.is_zero(), dataset.disk_bytes == 0);
        assert_eq!(dataset.recompute_time.is_zero(), dataset.recomputes == 0);
    }
}

#[test]
fn pinned_bytes_last_until_the_reader_goes_even_if_the_block_is_removed() {
    let (store, id) = (Fixture::new(4 * MIB), BlockId::rdd(0, 0));
    let _ = store.put_items(id.clone(), StorageLevel::OFF_HEAP, 500);
    let (bytes, mut reservation) = (store.status(&id).unwrap().memory_bytes, store.task().reservation());
    reservation.try_grow(MIB).unwrap();
    let report = store.report();
    assert_eq!((report.pinned_bytes, report.execution_bytes), (0, MIB));
    assert!((bytes..MIB).contains(&report.storage_bytes));
    let reader = store.read(id);
    assert_eq!(store.report().pinned_bytes, bytes);
    store.remove_dataset(&DatasetId::rdd(0));
    assert_eq!((store.report().pinned_bytes, store.report().datasets.len()), (bytes, 0));
    drop(reader);
    assert_eq!(store.report().pinned_bytes, 0);
}

#[test]
fn advice_follows_a_dataset_from_persist_to_reuse() {
    let store = Fixture::new(4 * MIB);
    let numbers = Dataset::from_fn(&store, 3, |_| 0..10_i64).named("numbers").cache().unwrap();
    assert_eq!(only(&store).advice, Some(Advice::NeverComputed));
    numbers.count().unwrap();
    assert_eq!(only(&store).advice, Some(Advice::NeverReused));
    numbers.count().unwrap();
    let reused = only(&store);
    assert_eq!((reused.advice, reused.partitions, reused.cached_partitions, reused.memory_hits), (None, Some(3), 3, 3));
    numbers.unpersist();
    assert_eq!(store.report().datasets, []);
}

#[test]
fn the_dataset_to_persist_is_the_one_that_its_children_share() {
    let store = Fixture::new(4 * MIB);
    let shared = Dataset::from_fn(&store, 2, |_| 0..10_i64).map(|n| n + 1).named("shared");
    let children = [0, 1, 2].map(|remainder| shared.filter(move |n| n % 3 == remainder));
    children[0].count().unwrap();
    assert_eq!(store.report().datasets, []);
    children[1..].iter().for_each(|child| _ = child.count().unwrap());
    let report = only(&store);
    assert!(matches!(report.advice, Some(Advice::NotPersisted { recomputes: 4, .. })), "{report:?}");
    assert!(report.name.as_deref() == Some("shared") && !report.recompute_time.is_zero());
}

#[test]
fn thrashing_is_met_with_a_level_that_does_help() {
    let costs = Costs::measured().recompute(|_| Duration::from_millis(9)).disk_speed(1 << 30, 1 << 30);
    let builder = BlockManager::builder().memory(2 * MIB).costs(costs.codec_speed(1 << 30, 1 << 30));
    for has_disk in [true, false] {
        let run = |level, partitions| {
            let builder = if has_disk { builder.clone().disk(std::env::temp_dir(), u64::MAX) } else { builder.clone() };
            let store = builder.build().unwrap();
            (0..3).for_each(|_| scan(&store, level, partitions));
            only(&store)
        };
        let thrashing = run(StorageLevel::OFF_HEAP_ONLY, 28);
        assert_eq!(thrashing.recompute_time, Duration::from_millis(9) * thrashing.recomputes as u32);
        let better = better_level(thrashing.advice).unwrap();
        assert_eq!(better, if has_disk { StorageLevel::OFF_HEAP } else { StorageLevel::MEMORY_ONLY_SER });
        assert!(matches!(run(better, 28), DatasetReport { recomputes: 0, advice: None, .. }));
        assert!(has_disk || better_level(run(StorageLevel::AUTO, 100).advice).is_none());
    }
}

#[test]
fn datasets_that_push_each_other_to_disk_are_thrashing() {
    let store = Fixture::new(2 * MIB);
    for dataset in [0, 1].repeat(4) {
        store.get_or_compute(BlockId::rdd(dataset, 0), StorageLevel::OFF_HEAP, || items(1200)).unwrap();
    }
    assert_eq!(better_level(store.report().datasets[0].advice), Some(StorageLevel::AUTO));
}

#[test]
fn a_name_stays_text_in_every_form() {
    let (store, name) = (Fixture::new(MIB), "<img src=//x>\"&\n\u{1b}[2J");
    let _persisted = Dataset::from_fn(&store, 3, |_| 0..10_i64).named(name).cache().unwrap();
    let _ = store.put_items(DatasetId::named("</td><script>").partition(0), StorageLevel::AUTO, 1);
    let report = store.report();
    let (text, html) = (report.to_string(), report.to_html());
    assert!(text.lines().count() == 6 && !text.contains('\u{1b}') && text.contains("0/3"), "{text}");
    assert!(
        html.contains("&lt;img src=//x&gt;\"&amp;") && !html.contains("<img") && !html.contains("<script"),
        "{html}"
    );
    let json: serde_json::Value = serde_json::from_str(&report.to_json()).unwrap();
    assert_eq!((&json["datasets"][1]["name"], &json["budget_bytes"]), (&name.into(), &MIB.into()));
    assert_eq!(json["datasets"][1]["advice"]["kind"], "never_computed");
}

#[test]
fn the_counts_of_idle_datasets_are_forgotten_and_their_blocks_still_shown() {
    let store = Fixture::new(4 * MIB);
    let _ = store.put_items(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP, 1);
    for dataset in 1..5000 {
        let _ = store.put_items(BlockId::rdd(dataset, 0), StorageLevel::OFF_HEAP, 0);
        store.remove(&BlockId::rdd(dataset, 0));
    }
    let datasets = store.report().datasets;
    assert!((1024..=2049).contains(&datasets.len()));
    assert_eq!(
        (datasets[0].cached_partitions, datasets[0].level, datasets[0].advice),
        (1, StorageLevel::OFF_HEAP, None)
    );
}

#[test]
fn persisting_as_advised_does_not_pass_the_advice_on_to_the_parent() {
    let store = Fixture::new(4 * MIB);
    let odd = Dataset::from_fn(&store, 3, |_| 0..10_i64).filter(|n| n % 2 == 1).named("odd");
    (0..2).for_each(|_| _ = odd.count().unwrap());
    assert!(matches!(only(&store).advice, Some(Advice::NotPersisted { recomputes: 3, .. })));
    let odd = odd.cache().unwrap();
    (0..2).for_each(|_| _ = odd.count().unwrap());
    assert_eq!((only(&store).name.as_deref(), only(&store).advice), (Some("odd"), None));
}

#[test]
fn trying_a_failed_producer_again_is_not_thrashing() {
    let (store, calls) = (Fixture::new(4 * MIB), std::sync::atomic::AtomicU32::new(0));
    let flaky =
        Dataset::try_from_fn(&store, 1, move |_| match calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
            0 => Err("down"),
            1 => Ok(vec![Ok(1_i64), Err("down")]),
            _ => Ok(vec![Ok(1)]),
        });
    let flaky = flaky.cache().unwrap();
    assert_eq!([(); 4].map(|()| flaky.count().is_ok()), [false, false, true, true]);
    assert_eq!((only(&store).recomputes, only(&store).advice), (0, None));
}

#[test]
fn no_advice_is_given_that_would_change_nothing() {
    let store = |micros| {
        let costs = Costs::measured().recompute(move |_| Duration::from_micros(micros));
        let costs = costs.disk_speed(1 << 30, 1 << 30).codec_speed(1 << 30, 1 << 30);
        Fixture::with(BlockManager::builder().memory(2 * MIB).costs(costs), 4096)
    };
    let advice = |store: Fixture, level| ((0..3).for_each(|_| scan(&store, level, 60)), only(&store).advice).1;
    assert_eq!(better_level(advice(store(9000), StorageLevel::OFF_HEAP)), None, "the quota is what it lacks");
    assert_eq!(advice(store(1), StorageLevel::AUTO), None, "cheap blocks are dropped on purpose");

    let without_objects = store(9000);
    for partition in (0..3).flat_map(|_| 0..40) {
        let (blocks, id) = (without_objects.blocks(offheap::codec::Bytes), BlockId::rdd(0, partition));
        blocks.get_or_compute(id, StorageLevel::MEMORY_ONLY, || vec![vec![0_u8; 1000]; 100]).unwrap();
    }
    assert_eq!(better_level(only(&without_objects).advice), Some(StorageLevel::MEMORY_ONLY_SER));

    let keyed = store(9000);
    for level in [StorageLevel::OFF_HEAP_ONLY, StorageLevel::NONE, StorageLevel::NONE, StorageLevel::NONE] {
        assert_items(keyed.get_or_compute(BlockId::key(level.to_string()), level, || items(1)).unwrap(), 1);
    }
    assert_eq!(only(&keyed).advice, None);
}

#[test]
fn a_dataset_that_came_back_from_a_folder_has_its_counts() {
    let folder = tempfile::tempdir().unwrap();
    let builder = BlockManager::builder().memory(MIB).persistent_disk(folder.path(), 1 << 30);
    scan(&builder.clone().build().unwrap(), StorageLevel::DISK_ONLY, 2);
    let store = builder.build().unwrap();
    scan(&store, StorageLevel::DISK_ONLY, 2);
    assert_eq!((only(&store).disk_hits, store.stats().disk_hits), (2, 2));
}
