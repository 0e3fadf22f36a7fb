use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Compression, Error, Origin, Placement, StorageLevel, Stored};

use crate::support::*;

#[test]
fn a_partition_of_ten_budgets_is_computed_once_and_read_whole() {
    for (budget, count) in [(MIB / 4, 2600), (MIB, 10_500)] {
        for level in KEEPING_LEVELS {
            let (store, calls) = (Fixture::new(budget), Calls::default());
            let produce = || (calls.next(), items(count).inspect(|_| store.assert_within_budget())).1;
            let reader = store.get_or_compute(BlockId::rdd(0, 0), level, produce).unwrap();
            assert_eq!(reader.placement(), level.uses_disk().then_some(Placement::Disk), "{level}");
            assert_items(reader, count);
            assert_eq!(calls.total(), 1);
            store.remove(&BlockId::rdd(0, 0));
            store.assert_empty();
        }
    }
}

#[test]
fn a_block_of_nine_tenths_of_the_budget_stays_in_memory() {
    for level in KEEPING_LEVELS.into_iter().filter(|level| level.uses_memory()) {
        let (store, mut random) = (Fixture::new(8 * MIB), fastrand::Rng::with_seed(1));
        let noise = std::iter::repeat_with(|| std::iter::repeat_with(|| random.u8(..)).take(2048).collect::<Vec<_>>());
        let _ =
            store.put(BlockId::rdd(0, 0), level, Origin::Recomputable, noise.take(8 * MIB * 9 / 10 / 2048)).unwrap();
        let status = store.status(&BlockId::rdd(0, 0)).unwrap();
        assert!(status.memory_bytes >= 8 * MIB * 9 / 10 && status.disk_bytes == 0, "{status:?}");
    }
}

#[test]
fn many_large_writers_at_once_neither_overshoot_nor_deadlock() {
    for level in KEEPING_LEVELS {
        let store = Fixture::new(2 * MIB);
        std::thread::scope(|scope| {
            for thread in 0..32 {
                let store = &store;
                let produce = || items(500).inspect(|_| store.assert_within_budget());
                scope.spawn(move || {
                    assert_items(store.get_or_compute(BlockId::rdd(thread % 4, thread), level, produce).unwrap(), 500)
                });
            }
        });
    }
}

#[test]
fn a_removed_block_is_readable_and_charged_until_its_last_pin_drops() {
    for level in KEEPING_LEVELS {
        let store = Fixture::new(4 * MIB);
        let _ = store.put_items(BlockId::rdd(0, 0), level, 1000);
        let reader = store.read(BlockId::rdd(0, 0));
        assert!(store.status(&BlockId::rdd(0, 0)).unwrap().is_pinned);
        store.remove(&BlockId::rdd(0, 0));
        assert!(store.stats().used_bytes as u64 + store.stats().disk_bytes > 500_000);
        assert_items(reader, 1000);
        store.assert_empty();
    }
}

#[test]
fn with_memory_pinned_a_put_spills_or_says_why_not() {
    let store = Fixture::new(2 * MIB);
    let _ = store.put_items(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP, 1700);
    let pin = store.read(BlockId::rdd(0, 0));
    assert_eq!(store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP, 500).placement(), Some(Placement::Disk));
    assert!(matches!(
        store.put_items(BlockId::rdd(1, 1), StorageLevel::MEMORY_ONLY, 500),
        Stored::NotKept(Error::OutOfMemory { .. })
    ));
    assert!(matches!(
        store.put(BlockId::rdd(1, 2), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, items(500)),
        Err(Error::OutOfMemory { .. })
    ));
    assert_eq!(store.placement(BlockId::rdd(0, 0)), Some(Placement::OffHeap));
    drop(pin);
    assert_eq!(
        store.put_items(BlockId::rdd(1, 1), StorageLevel::MEMORY_ONLY, 500).placement(),
        Some(Placement::Deserialized)
    );
}

#[test]
fn an_item_past_the_budget_is_a_typed_error_at_every_level() {
    let store = Fixture::new(MIB);
    let _ = store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, 10);
    for level in KEEPING_LEVELS {
        let outcome = store.put(BlockId::rdd(0, 0), level, Origin::Recomputable, [vec![0_u8; 2 * MIB]]);
        assert!(matches!(outcome, Err(Error::ItemTooLarge { .. })), "{level}: {outcome:?}");
    }
    assert_items(store.read(BlockId::rdd(1, 0)), 10);
}

#[test]
fn an_item_that_was_accepted_can_be_read_back_from_any_level() {
    for level in KEEPING_LEVELS {
        for len in [MIB / 3, MIB * 2 / 3, MIB * 9 / 10] {
            let store = Fixture::with(
                BlockManager::builder().memory(MIB).disk_compression(offheap::Compression::Zstd),
                u64::MAX,
            );
            let mut bytes = vec![0_u8; len];
            fastrand::Rng::with_seed(1).fill(&mut bytes[..len / 2]);
            let _ = store.put(BlockId::rdd(0, 0), level, Origin::Irreplaceable, [bytes.clone()]).unwrap();
            for _ in 0..2 {
                let chunk = store.get::<Vec<u8>>(&BlockId::rdd(0, 0)).unwrap().unwrap().next_chunk();
                assert!(
                    chunk.unwrap_or_else(|error| panic!("{level} {len}: {error}")).unwrap().get(0) == Some(&bytes[..])
                );
                let _ = store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, 800);
            }
        }
    }
}

#[test]
fn the_arena_cap_leaves_the_rest_to_objects() {
    let store = Fixture::with(BlockManager::builder().memory(8 * MIB).arena_limit(MIB), u64::MAX);
    let _ = store.put_items(BlockId::rdd(0, 0), StorageLevel::MEMORY_ONLY, 5000);
    for dataset in 1..10 {
        assert_eq!(
            store.put_items(BlockId::rdd(dataset, 0), StorageLevel::OFF_HEAP_ONLY, 300).placement(),
            Some(Placement::OffHeap)
        );
        assert!(store.stats().arena_bytes + store.stats().idle_bytes <= MIB);
    }
    assert_eq!(
        (store.placement(BlockId::rdd(0, 0)), store.placement(BlockId::rdd(1, 0))),
        (Some(Placement::Deserialized), None)
    );
}

#[test]
fn when_bookkeeping_fills_the_budget_the_oldest_files_go_under_plain_lru() {
    let store = Fixture::with(BlockManager::builder().memory(MIB / 4).eviction(offheap::Eviction::Lru), u64::MAX);
    for number in 0..4000 {
        assert!(
            store
                .blocks(Bytes)
                .put(BlockId::rdd(0, number), StorageLevel::DISK_ONLY, Origin::Recomputable, [b"x"])
                .unwrap()
                .placement()
                .is_some()
        );
        store.assert_within_budget();
    }
    assert_eq!(
        (store.placement(BlockId::rdd(0, 0)), store.placement(BlockId::rdd(0, 3600))),
        (None, Some(Placement::Disk))
    );
}

#[test]
fn an_object_whose_file_could_never_be_read_is_refused() {
    let store = Fixture::new(MIB);
    let put = |level| store.put(BlockId::rdd(0, 0), level, Origin::Irreplaceable, [vec![(1_i8,); 100_000]]);
    assert!(matches!(put(StorageLevel::MEMORY_AND_DISK), Err(Error::ItemTooLarge { .. })));
    assert_eq!(put(StorageLevel::MEMORY_ONLY).unwrap().placement(), Some(Placement::Deserialized));
}

#[test]
fn an_item_of_any_size_that_is_kept_can_be_read_back() {
    for (level, compression) in
        KEEPING_LEVELS.into_iter().flat_map(|level| [(level, Compression::Lz4), (level, Compression::Zstd)])
    {
        let builder =
            BlockManager::builder().memory(MIB / 4).memory_compression(compression).disk_compression(compression);
        let (store, id) = (Fixture::with(builder, u64::MAX), BlockId::rdd(0, 0));
        for len in [30_000, 110_000, 125_000, 200_000, 245_000] {
            let mut item = vec![0; len];
            fastrand::Rng::with_seed(1).fill(&mut item[..3000]);
            if store.blocks(Bytes).put(id.clone(), level, Origin::Irreplaceable, [&item]).is_ok() {
                store.blocks(Bytes).get(&id).unwrap().unwrap().for_each(|read| assert!(read == item)).unwrap();
            } else {
                assert!(len > 200_000, "{level} {len}");
            }
        }
    }
}

#[test]
fn equal_schemas_are_held_and_charged_once() {
    let store = Fixture::new(4 * MIB);
    let put = |partition, prefix: &str| {
        let ddl: Vec<_> = (0..500).map(|column| format!("{prefix}{column} void")).collect();
        let (codec, before) = (offheap::codec::Rows::new(&ddl.join(",").parse().unwrap()), store.stats().used_bytes);
        let row = vec![offheap::row::Value::Null; 500];
        let _ = store
            .blocks(codec)
            .put(BlockId::rdd(0, partition), StorageLevel::OFF_HEAP, Origin::Irreplaceable, [row])
            .unwrap();
        store.stats().used_bytes - before
    };
    assert!(put(0, "a") > 50_000 && put(1, "a") < 10_000 && put(2, "b") > 50_000);
    store.remove_dataset(&offheap::DatasetId::rdd(0));
    store.assert_empty();
}

#[test]
fn with_even_the_reserve_pinned_every_request_ends_with_a_clear_outcome() {
    let builder = BlockManager::builder().memory(MIB).memory_wait(std::time::Duration::from_millis(20));
    let (store, mut pins) = (Fixture::with(builder, u64::MAX), Vec::new());
    let _ = store.put(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, Origin::Irreplaceable, items(2000)).unwrap();
    let mut reader = store.read(BlockId::rdd(0, 0));
    while let Ok(chunk) = reader.next_chunk() {
        pins.push(chunk.unwrap());
    }
    for level in KEEPING_LEVELS {
        let put = |origin| store.put(BlockId::rdd(1, 0), level, origin, items(100));
        assert!(matches!(put(Origin::Irreplaceable), Err(Error::OutOfMemory { .. })), "{level}");
        assert!(matches!(put(Origin::Recomputable), Ok(Stored::NotKept(Error::OutOfMemory { .. }))));
        let read = store.get_or_compute(BlockId::rdd(1, 0), level, || items(100)).and_then(numbers);
        assert!(matches!(read, Err(Error::OutOfMemory { .. })));
    }
    let seen = pins.drain(..).map(|chunk| chunk.len() as i64).sum();
    assert!(numbers(reader).unwrap().into_iter().eq(seen..2000));
}
