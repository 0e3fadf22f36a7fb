use offheap::{BlockId, BlockManager, Error, Eviction, Origin, Placement, StorageLevel, Stored};

use crate::support::*;

/// Three blocks of this many items fit in 2 MiB, and four do not.
const THIRD: i64 = 520;

fn stored(store: &Fixture, datasets: std::ops::Range<u32>) -> Vec<u32> {
    datasets.filter(|&dataset| store.status(&BlockId::rdd(dataset, 0)).is_some()).collect()
}

#[test]
fn the_least_recently_read_block_goes_first() {
    for level in [StorageLevel::MEMORY_ONLY, StorageLevel::OFF_HEAP_ONLY] {
        let store = Fixture::new(2 * MIB);
        (0..3).for_each(|dataset| _ = store.put_items(BlockId::rdd(dataset, 0), level, THIRD));
        drop(store.read(BlockId::rdd(0, 0)));
        let _ = store.put_items(BlockId::rdd(3, 0), level, THIRD);
        assert_eq!(stored(&store, 0..5), [0, 2, 3]);
        let _ = store.put_items(BlockId::rdd(4, 0), level, THIRD);
        assert_eq!(stored(&store, 0..5), [0, 3, 4]);
    }
}

#[test]
fn a_looping_scan_hits_under_sparks_rule_and_a_shifting_hot_set_under_plain_lru() {
    let hits = |eviction, partitions: &[u32]| {
        let store = Fixture::with(BlockManager::builder().memory(2 * MIB).eviction(eviction), 0);
        for &partition in partitions {
            assert_items(
                store.get_or_compute(BlockId::rdd(0, partition), StorageLevel::OFF_HEAP_ONLY, || items(THIRD)).unwrap(),
                THIRD,
            );
        }
        store.stats().memory_hits
    };
    let (looping, shifting) = ([0, 1, 2, 3].repeat(3), [0, 1, 2, 3, 4, 3, 4, 3, 4]);
    assert_eq!((hits(Eviction::LruOfOtherDatasets, &looping), hits(Eviction::Lru, &looping)), (6, 0));
    assert_eq!((hits(Eviction::LruOfOtherDatasets, &shifting), hits(Eviction::Lru, &shifting)), (0, 4));
}

#[test]
fn a_victim_spills_once_and_is_promoted_to_its_own_form() {
    for (level, placement) in [
        (StorageLevel::MEMORY_AND_DISK, Placement::Deserialized),
        (StorageLevel::MEMORY_AND_DISK_SER, Placement::Serialized),
        (StorageLevel::OFF_HEAP, Placement::OffHeap),
    ] {
        let (store, id) = (Fixture::new(2 * MIB), BlockId::rdd(0, 0));
        let _ = store.put_items(id.clone(), level, 1000);
        for _ in 0..2 {
            let _ = store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, 1600);
            assert_eq!(store.placement(id.clone()), Some(Placement::Disk));
            assert_items(store.read(id.clone()), 1000);
            assert_eq!(store.placement(id.clone()), Some(placement));
        }
        let stats = store.stats();
        assert_eq!((stats.spills, stats.promotions, stats.disk_hits), (1, 2, 2));
    }
}

#[test]
fn a_block_that_cannot_be_promoted_whole_evicts_nothing() {
    let store = Fixture::new(2 * MIB);
    let _ = store.put_items(BlockId::rdd(0, 0), StorageLevel::MEMORY_AND_DISK, 3000);
    let _ = store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, 1000);
    assert_items(store.read(BlockId::rdd(0, 0)), 3000);
    assert_eq!(stored(&store, 0..2), [0, 1]);
}

#[test]
fn an_irreplaceable_block_survives_any_pressure() {
    for (level, quota) in [
        (StorageLevel::MEMORY_ONLY, u64::MAX),
        (StorageLevel::OFF_HEAP, u64::MAX),
        (StorageLevel::OFF_HEAP, 0),
        (StorageLevel::DISK_ONLY, 2 << 20),
    ] {
        let store = Fixture::with(BlockManager::builder().memory(2 * MIB).eviction(Eviction::Lru), quota);
        let _ = store.put(BlockId::key("only copy"), level, Origin::Irreplaceable, items(1000)).unwrap();
        for (dataset, level) in KEEPING_LEVELS.into_iter().enumerate() {
            assert_items(store.get_or_compute(BlockId::rdd(dataset as u32, 0), level, || items(1500)).unwrap(), 1500);
        }
        assert_items(store.read(BlockId::key("only copy")), 1000);
    }
}

#[test]
fn at_the_quota_recomputable_files_go_in_lru_order() {
    let store = Fixture::with(BlockManager::builder().memory(2 * MIB), 2_000_000);
    (0..3).for_each(|dataset| _ = store.put_items(BlockId::rdd(dataset, 0), StorageLevel::DISK_ONLY, THIRD));
    drop(store.read(BlockId::rdd(0, 0)));
    let _ = store.put_items(BlockId::rdd(3, 0), StorageLevel::DISK_ONLY, THIRD);
    assert_eq!(stored(&store, 0..4), [0, 2, 3]);
    assert!(matches!(
        store.put_items(BlockId::rdd(4, 0), StorageLevel::DISK_ONLY, 3000),
        Stored::NotKept(Error::DiskQuota { .. })
    ));
    assert_eq!(store.stats().disk_failures, 1);
    assert!(store.files().iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 2_000_000);
}

#[test]
fn an_old_version_never_returns_when_the_new_one_is_not_kept() {
    let store = Fixture::new(MIB);
    let _ = store.put_items(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, 10);
    assert!(store.put_items(BlockId::rdd(0, 0), StorageLevel::MEMORY_ONLY, 5000).placement().is_none());
    assert!(store.get::<Item>(&BlockId::rdd(0, 0)).unwrap().is_none());
    store.assert_empty();
}

#[test]
fn a_looping_scan_still_hits_when_the_bookkeeping_of_its_files_fills_the_budget() {
    let store = Fixture::new(MIB / 4);
    for partition in (0..3000).cycle().take(6000) {
        assert_items(
            store.get_or_compute(BlockId::rdd(0, partition), StorageLevel::DISK_ONLY, || items(1)).unwrap(),
            1,
        );
    }
    let stats = store.stats();
    assert!((1500..3000).contains(&stats.blocks) && stats.disk_hits == stats.blocks as u64, "{stats:?}");
}
