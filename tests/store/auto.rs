//! `AUTO`'s choices, with every cost stated.

use std::time::Duration;

use offheap::{
    BlockId, BlockManager, Builder, Costs, DatasetId, Error, Origin, Placement, Reason, StorageLevel, Stored,
};

use crate::support::*;

const AUTO: StorageLevel = StorageLevel::AUTO;
/// Fifteen blocks of this many items fit in the budget.
const COUNT: i64 = 250;
const BUDGET: usize = 4 * MIB;

/// Datasets. Reading a block's file takes 0.3 ms, and writing it twice that.
const CHEAP: u32 = 0;
const MIDDLING: u32 = 1;
const DEAR: u32 = 2;
const ALSO_DEAR: u32 = 3;

const FAST_CODEC: u64 = 100 << 30;
const SLOW_CODEC: u64 = 1 << 10;

fn builder(codec_speed: u64) -> Builder {
    let micros = |id: &BlockId| {
        [10, 450, 50_000, 50_000][(0..4).position(|n| id.dataset() == Some(&DatasetId::rdd(n))).unwrap()]
    };
    let costs = Costs::measured().recompute(move |id| Duration::from_micros(micros(id)));
    BlockManager::builder()
        .memory(BUDGET)
        .costs(costs.disk_speed(500 << 20, 1 << 30).codec_speed(codec_speed, codec_speed))
}

fn with_disk() -> Fixture {
    Fixture::with(builder(SLOW_CODEC), u64::MAX)
}

/// Returns how many were found in memory.
fn scan(store: &BlockManager, dataset: u32, partitions: impl IntoIterator<Item = u32>) -> u64 {
    let before = store.stats().memory_hits;
    for partition in partitions {
        assert_items(store.get_or_compute(BlockId::rdd(dataset, partition), AUTO, || items(COUNT)).unwrap(), COUNT);
    }
    store.check_invariants();
    store.stats().memory_hits - before
}

fn count(store: &BlockManager, dataset: u32, placement: Placement, reason: Reason) -> usize {
    let blocks = store.dataset_status(&DatasetId::rdd(dataset));
    blocks.iter().filter(|(_, status)| (status.placement, status.reason) == (placement, reason)).count()
}

#[test]
fn with_room_every_block_is_off_heap_and_no_file_is_written() {
    let store = with_disk();
    for dataset in [CHEAP, DEAR] {
        assert_eq!((scan(&store, dataset, 0..6), scan(&store, dataset, 0..6)), (0, 6));
        assert_eq!(count(&store, dataset, Placement::OffHeap, Reason::WorthItsRoom), 6);
    }
    let status = store.status(&BlockId::rdd(DEAR, 0)).unwrap();
    assert_eq!((status.level, status.compute_time, store.files().len()), (AUTO, Duration::from_millis(50), 0));
}

#[test]
fn cheap_blocks_are_dropped_for_dear_ones_and_never_written() {
    let store = with_disk();
    for pass in 0..4 {
        scan(&store, CHEAP, 0..12);
        assert_eq!(scan(&store, DEAR, 0..12), if pass == 0 { 0 } else { 12 });
    }
    assert!(store.stats().evictions > 0 && store.stats().spills == 0, "{:?}", store.stats());
    let refused = store.put_items(BlockId::rdd(CHEAP, 99), AUTO, 4 * COUNT);
    assert!(matches!(refused, Stored::NotKept(Error::NotWorthKeeping { .. })), "{refused:?}");
}

#[test]
fn a_loop_over_too_much_keeps_its_hits_and_spills_the_rest_once() {
    let store = with_disk();
    scan(&store, DEAR, 0..40);
    for _ in 0..4 {
        assert!(scan(&store, DEAR, 0..40) >= 14);
    }
    let stats = store.stats();
    assert_eq!((stats.computes, stats.evictions), (40, 0));
    assert_eq!(count(&store, DEAR, Placement::Disk, Reason::CheaperToReload) as u64, stats.spills);
}

#[test]
fn a_block_is_written_once_its_recomputes_would_have_paid_for_the_file() {
    let store = with_disk();
    let spills: Vec<u64> = (0..8).map(|_| (scan(&store, MIDDLING, 0..20), store.stats().spills).1).collect();
    assert!(spills[..3] == [0; 3] && spills[7] > 0, "{spills:?}");
}

#[test]
fn a_hot_set_that_shifts_inside_a_dataset_is_followed() {
    for dataset in [CHEAP, DEAR] {
        let store = with_disk();
        for first in [0, 20, 40, 0] {
            let hits: Vec<u64> = (0..5).map(|_| scan(&store, dataset, first..first + 12)).collect();
            assert_eq!(hits[3..], [12, 12], "{hits:?}");
        }
    }
}

#[test]
fn a_one_off_scan_leaves_the_hot_set_where_it_is() {
    let store = with_disk();
    (0..4).for_each(|_| _ = scan(&store, DEAR, 0..10));
    scan(&store, ALSO_DEAR, 0..60);
    assert_eq!(scan(&store, DEAR, 0..10), 10);
}

#[test]
fn blocks_are_compressed_when_that_costs_less_than_leaving() {
    let (on_disk, without_disk) = (Fixture::with(builder(FAST_CODEC), u64::MAX), builder(FAST_CODEC).build().unwrap());
    for store in [&on_disk.store, &without_disk] {
        assert_eq!((scan(store, DEAR, 0..22), scan(store, DEAR, 0..22)), (0, 22));
        let compressed = count(store, DEAR, Placement::Serialized, Reason::CheaperToDecompress);
        assert!((1..22).contains(&compressed) && store.stats().compressions == compressed as u64, "{compressed}");
        assert_eq!(store.status(&BlockId::rdd(DEAR, 0)).unwrap().level, AUTO);
    }
    on_disk.reclaim(usize::MAX);
    scan(&on_disk, DEAR, 0..22);
    assert_eq!((on_disk.stats().computes, on_disk.stats().disk_hits), (22, 22), "compressed blocks spill and return");

    let slow = builder(SLOW_CODEC).build().unwrap();
    scan(&slow, DEAR, 0..22);
    assert_eq!(slow.stats().compressions, 0);
}

#[test]
fn an_irreplaceable_block_is_never_dropped_however_cheap() {
    let put = |store: &BlockManager, n| store.put(BlockId::rdd(CHEAP, n), AUTO, Origin::Irreplaceable, items(COUNT));
    let store = with_disk();
    (0..30).for_each(|n| _ = put(&store, n).unwrap());
    (0..3).for_each(|_| _ = scan(&store, DEAR, 0..14));
    assert!(count(&store, CHEAP, Placement::Disk, Reason::Irreplaceable) >= 28);
    (0..30).for_each(|n| assert_items(store.read(BlockId::rdd(CHEAP, n)), COUNT));

    let store = builder(SLOW_CODEC).build().unwrap();
    let kept = (0..60).take_while(|n| put(&store, *n).is_ok()).count() as u32;
    assert!((22..40).contains(&kept), "with no disk they are compressed, and then a put fails: {kept}");
    scan(&store, DEAR, 0..3);
    (0..kept).for_each(|n| assert_items(store.get(&BlockId::rdd(CHEAP, n)).unwrap().unwrap(), COUNT));
}

#[test]
fn a_named_level_takes_room_from_the_least_worthy_block_and_gives_its_own_by_age() {
    let store = with_disk();
    scan(&store, DEAR, 0..7);
    scan(&store, CHEAP, 0..7);
    let _ = store.put_items(BlockId::rdd(ALSO_DEAR, 0), StorageLevel::OFF_HEAP, 4 * COUNT);
    assert_eq!(store.status(&BlockId::rdd(ALSO_DEAR, 0)).unwrap().reason, Reason::Level);
    assert_eq!(scan(&store, DEAR, 0..7), 7, "they are the oldest, and stay");
    scan(&store, DEAR, 7..14);
    assert_eq!(count(&store, ALSO_DEAR, Placement::Disk, Reason::LeastRecentlyUsed), 1);
}

#[test]
fn the_same_calls_give_the_same_placements() {
    let run = || {
        let (store, mut random) = (Fixture::with(builder(4 << 30), u64::MAX), fastrand::Rng::with_seed(3));
        (0..200).for_each(|_| _ = scan(&store, random.u32(..4), [random.u32(..12)]));
        assert!(store.stats().evictions > 0);
        (0..4).flat_map(|dataset| store.dataset_status(&DatasetId::rdd(dataset))).collect::<Vec<_>>()
    };
    assert_eq!(run(), run());
}

#[test]
fn a_producers_time_is_measured_unless_its_writer_states_it() {
    let (store, pause) = (Fixture::new(BUDGET), Duration::from_millis(20));
    let slow = || items(2).inspect(|_| std::thread::sleep(pause));
    store.get_or_compute(BlockId::rdd(0, 0), AUTO, slow).unwrap();
    assert!(store.status(&BlockId::rdd(0, 0)).unwrap().compute_time >= 2 * pause);

    let mut writer =
        store.blocks(offheap::codec::Bytes).writer(BlockId::rdd(0, 1), AUTO, Origin::Recomputable).unwrap();
    writer.set_cost(Duration::MAX);
    writer.push(b"x").unwrap();
    let _ = writer.finish().unwrap();
    assert_eq!(store.status(&BlockId::rdd(0, 1)).unwrap().compute_time, Duration::MAX);
    store.reclaim(usize::MAX);
    assert_eq!(store.placement(BlockId::rdd(0, 1)), Some(Placement::Disk));
}

#[test]
fn blocks_stay_whole_while_threads_read_compress_and_spill_them() {
    let store = Fixture::with(builder(FAST_CODEC), 3 << 20);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (store, mut random) = (&store, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..100 {
                    let id = BlockId::rdd(random.u32(..4), random.u32(..12));
                    assert_items(store.get_or_compute(id, AUTO, || items(COUNT)).unwrap(), COUNT);
                    store.assert_within_budget();
                }
            });
        }
    });
    store.check_invariants();
    assert!(store.stats().compressions > 0);
    let counted: u64 = store.report().datasets.iter().map(|dataset| dataset.memory_hits).sum();
    assert_eq!(counted, store.stats().memory_hits);
    (0..4).for_each(|dataset| _ = store.remove_dataset(&DatasetId::rdd(dataset)));
    store.assert_empty();
}

/// A quota that holds less than a block, and a disk that takes nothing.
fn with_useless_disks(codec_speed: u64) -> [Fixture; 2] {
    let failing = builder(codec_speed).before_io(|_| Err(std::io::ErrorKind::StorageFull.into()));
    [Fixture::with(builder(codec_speed), 200_000), Fixture::with(failing, u64::MAX)]
}

#[test]
fn with_a_full_disk_irreplaceable_blocks_are_compressed_before_a_put_fails() {
    for store in with_useless_disks(SLOW_CODEC) {
        let put = |n: &u32| store.put(BlockId::rdd(CHEAP, *n), AUTO, Origin::Irreplaceable, items(COUNT)).is_ok();
        let kept = (0..60).take_while(put).count() as u32;
        assert!((22..40).contains(&kept), "{kept}");
        (0..kept).for_each(|n| assert_items(store.read(BlockId::rdd(CHEAP, n)), COUNT));
    }
}

#[test]
fn with_a_full_disk_the_dearer_dataset_gets_the_memory() {
    for store in with_useless_disks(SLOW_CODEC) {
        let hits: Vec<u64> = (0..4).map(|_| (scan(&store, MIDDLING, 0..15), scan(&store, DEAR, 0..12)).1).collect();
        assert_eq!(hits[2..], [12, 12], "{hits:?}");
    }
}
