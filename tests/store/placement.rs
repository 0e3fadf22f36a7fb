use offheap::codec::Records;
use offheap::row::Layout;
use offheap::{BlockId, BlockManager, Compression, DatasetId, Error, Origin, Placement, StorageLevel, Stored};

use crate::support::*;

#[test]
fn each_level_places_a_block_as_it_says_and_reads_it_back() {
    use Placement::*;
    let store = Fixture::new(16 * MIB);
    for (level, placement) in
        KEEPING_LEVELS.into_iter().zip([Deserialized, Serialized, OffHeap, Deserialized, Serialized, OffHeap, Disk])
    {
        for (layout, count) in [(Layout::Compact, 1000), (Layout::Spark, 1000), (Layout::Compact, 0)] {
            let id = BlockId::rdd(1, 0);
            let stored = store
                .blocks(Records::new())
                .layout(layout)
                .put(id.clone(), level, Origin::Irreplaceable, items(count))
                .unwrap();
            let status = store.status(&id).unwrap();
            assert_eq!(
                (stored.placement(), status.placement, status.level, status.items),
                (Some(placement), placement, level, count as u64)
            );
            assert_eq!(
                store.read(id.clone()).next_chunk().unwrap().is_some_and(|chunk| chunk.objects().is_some()),
                placement == Deserialized && count > 0
            );
            assert_items(store.read(id.clone()), count);
            assert!(store.remove(&id) && !store.remove(&id));
            store.assert_empty();
        }
    }
}

#[test]
fn compression_shrinks_serialized_blocks_and_files() {
    for (compression, is_smaller) in [(Compression::None, false), (Compression::Lz4, true), (Compression::Zstd, true)] {
        let store = Fixture::with(
            BlockManager::builder().memory(16 * MIB).memory_compression(compression).disk_compression(compression),
            u64::MAX,
        );
        for level in [StorageLevel::MEMORY_ONLY_SER, StorageLevel::DISK_ONLY] {
            let _ = store.put_items(BlockId::rdd(0, 0), level, 1000);
            let status = store.status(&BlockId::rdd(0, 0)).unwrap();
            assert_eq!(status.memory_bytes as u64 + status.disk_bytes < 600_000, is_smaller, "{compression} {level}");
            assert_items(store.read(BlockId::rdd(0, 0)), 1000);
        }
    }
}

#[test]
fn a_level_that_cannot_be_honoured_is_an_error_even_on_a_hit() {
    let store = BlockManager::builder().memory(MIB).build().unwrap();
    let _ = store.put(BlockId::rdd(0, 0), StorageLevel::MEMORY_ONLY, Origin::Recomputable, items(1)).unwrap();
    for (level, cause) in
        [(StorageLevel::OFF_HEAP, "no directory"), ("memory_only_2".parse().unwrap(), "several copies")]
    {
        assert!(
            store
                .put(BlockId::rdd(0, 0), level, Origin::Recomputable, items(1))
                .unwrap_err()
                .to_string()
                .contains(cause)
        );
        assert!(matches!(store.get_or_compute(BlockId::rdd(0, 0), level, || items(1)), Err(Error::Level { .. })));
    }
    assert!(store.status(&BlockId::rdd(0, 0)).is_some());
    assert!(BlockManager::builder().memory(1000).build().unwrap_err().to_string().contains("at least 262144"));
}

#[test]
fn level_none_keeps_nothing() {
    let (store, calls) = (Fixture::new(MIB), Calls::default());
    for _ in 0..2 {
        let reader =
            store.get_or_compute(BlockId::rdd(0, 0), StorageLevel::NONE, || (calls.next(), items(3000)).1).unwrap();
        assert_items(reader, 3000);
    }
    assert_eq!(calls.total(), 2);
    assert!(matches!(store.put_items(BlockId::rdd(0, 0), StorageLevel::NONE, 1), Stored::NotKept(_)));
    assert!(store.put(BlockId::rdd(0, 0), StorageLevel::NONE, Origin::Irreplaceable, items(1)).is_err());
    store.assert_empty();
}

#[test]
fn a_cursor_seeks_to_any_item_and_moves_between_threads() {
    let store = Fixture::new(4 * MIB);
    for level in KEEPING_LEVELS {
        let _ = store.put_items(BlockId::rdd(0, 0), level, 1000);
        let mut reader = store.read(BlockId::rdd(0, 0));
        let worker = std::thread::spawn(move || {
            for position in [999, 0, 517, 516, 1000] {
                reader.seek(position);
                let first = reader.next_chunk().unwrap().map(|chunk| chunk.get(0).unwrap().number() as u64);
                assert_eq!(first, Some(position).filter(|_| position < 1000));
            }
        });
        worker.join().unwrap();
    }
    let mut stream = store.get_or_compute(BlockId::rdd(1, 0), StorageLevel::NONE, || items(1000)).unwrap();
    stream.seek(700);
    assert_eq!(stream.next_chunk().unwrap().unwrap().get(0).unwrap().number(), 700);
    stream.seek(5);
    assert!(matches!(stream.next_chunk(), Err(Error::AlreadyStreamed { item: 5, .. })));
}

#[test]
fn a_streaming_put_is_invisible_until_finished_and_gone_if_dropped() {
    let (store, id) = (Fixture::new(MIB), BlockId::key("log"));
    for finishes in [true, false] {
        let mut writer =
            store.blocks(Records::new()).writer(id.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable).unwrap();
        items(2000).for_each(|item| writer.push(item).unwrap());
        assert!(store.get::<Item>(&id).unwrap().is_none());
        if finishes {
            assert_eq!(writer.finish().unwrap().placement(), Some(Placement::Disk));
            assert_items(store.read(id.clone()), 2000);
        }
    }
    store.assert_empty();
}

#[test]
fn removing_a_dataset_removes_its_blocks_alone() {
    let store = Fixture::new(4 * MIB);
    let ids = [
        BlockId::rdd(1, 0),
        BlockId::rdd(2, 0),
        BlockId::rdd(2, 9),
        BlockId::rdd(3, 0),
        BlockId::shuffle(2, 0, 0),
        BlockId::key("rdd_2"),
    ];
    ids.iter().zip(KEEPING_LEVELS.iter().rev()).for_each(|(id, level)| _ = store.put_items(id.clone(), *level, 5));
    assert_eq!(
        store.dataset_status(&DatasetId::rdd(2)).iter().map(|(id, _)| id.partition()).collect::<Vec<_>>(),
        [Some(0), Some(9)]
    );
    assert_eq!(store.remove_dataset(&DatasetId::rdd(2)), 2);
    assert_eq!(ids.map(|id| store.status(&id).is_some()), [true, false, false, true, true, true]);
}

#[test]
fn a_registered_producer_serves_misses_of_its_dataset() {
    let store = Fixture::new(4 * MIB);
    let produce = |id: &BlockId| Ok::<_, Error>(items(id.partition().unwrap().into()).map(Ok));
    store.blocks(Records::<Item>::new()).register(DatasetId::rdd(4), StorageLevel::OFF_HEAP, produce).unwrap();
    (0..2).for_each(|_| assert_items(store.read(BlockId::rdd(4, 30)), 30));
    assert!(matches!(store.get::<i32>(&BlockId::rdd(4, 1)), Err(Error::WrongType { .. })));
    assert!(store.unregister(&DatasetId::rdd(4)) && store.get::<Item>(&BlockId::rdd(4, 1)).unwrap().is_none());
    let stats = store.stats();
    assert_eq!((stats.computes, stats.memory_hits, stats.misses), (1, 1, 2));
}

#[test]
fn files_are_private_and_go_with_the_last_handle() {
    use std::os::unix::fs::PermissionsExt;
    let store = Fixture::new(MIB);
    let _ = store.put_items(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, 10);
    let (file, reader) = (store.files().remove(0), store.read(BlockId::rdd(0, 0)));
    assert_eq!(
        [&file, file.parent().unwrap()].map(|path| path.metadata().unwrap().permissions().mode() & 0o777),
        [0o600, 0o700]
    );
    let Fixture { store, directory, .. } = store;
    drop(store);
    assert_items(reader, 10);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_new_store_clears_a_dead_stores_files_and_no_others() {
    let live = Fixture::new(MIB);
    let _ = live.put_items(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, 10);
    let path = |name: &str| live.directory.path().join(name);
    for name in ["offheap-dead/owner.lock", "offheap-dead/0.spill", "offheap-notes/0.spill"] {
        std::fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        std::fs::write(path(name), "").unwrap();
    }
    BlockManager::builder().memory(MIB).disk(live.directory.path(), 0).build().unwrap();
    assert!(!path("offheap-dead").exists() && path("offheap-notes/0.spill").exists());
    assert_items(live.read(BlockId::rdd(0, 0)), 10);
}

#[test]
fn a_read_without_promotion_leaves_the_block_on_disk() {
    let (store, id) = (Fixture::new(4 * MIB), BlockId::rdd(0, 0));
    let _ = store.put_items(id.clone(), StorageLevel::OFF_HEAP, 500);
    store.reclaim(usize::MAX);
    assert_items(store.blocks(Records::new()).without_promotion().get(&id).unwrap().unwrap(), 500);
    assert_eq!(store.placement(id.clone()), Some(Placement::Disk));
    assert_items(store.read(id.clone()), 500);
    assert_eq!(store.placement(id), Some(Placement::OffHeap));
}
