use std::path::Path;

use offheap::{BlockId, BlockManager, Compression, Error, Origin, StorageLevel};

use crate::support::*;

const COUNT: i64 = 3000;

fn flip(path: &Path, tenths: usize) {
    let mut bytes = std::fs::read(path).unwrap();
    let index = bytes.len() * tenths / 10;
    bytes[index] ^= 1;
    std::fs::write(path, bytes).unwrap();
}

const DAMAGE: [fn(&Path); 4] = [
    |path| flip(path, 0),
    |path| flip(path, 7),
    |path| std::fs::write(path, "short").unwrap(),
    |path| std::fs::write(path, "").unwrap(),
];

#[test]
fn a_damaged_file_costs_one_recompute() {
    let levels = KEEPING_LEVELS.into_iter().filter(|level| level.uses_disk());
    for (level, compression) in levels.zip([Compression::Lz4, Compression::None, Compression::None, Compression::Zstd])
    {
        for damage in DAMAGE {
            let (store, calls) = (
                Fixture::with(BlockManager::builder().memory(MIB).disk_compression(compression), u64::MAX),
                Calls::default(),
            );
            let read = || {
                assert_items(
                    store.get_or_compute(BlockId::rdd(0, 0), level, || (calls.next(), items(COUNT)).1).unwrap(),
                    COUNT,
                )
            };
            read();
            damage(&store.files()[0]);
            read();
            read();
            assert_eq!((calls.total(), store.stats().damaged_reads, store.files().len()), (2, 1, 1), "{level}");
        }
    }
}

#[test]
fn recovery_resumes_from_a_recompute_that_is_not_kept() {
    let store = Fixture::with(BlockManager::builder().memory(MIB), 4_000_000);
    let read = || {
        assert_items(store.get_or_compute(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, || items(COUNT)).unwrap(), COUNT)
    };
    read();
    flip(&store.files()[0], 7);
    // The damaged file still has its share of the quota while it is being read, so the new one overflows.
    read();
    assert_eq!(store.stats().disk_failures, 1);
    store.assert_empty();
}

#[test]
fn without_a_producer_damage_is_a_miss_or_an_error_and_never_wrong_items() {
    for origin in [Origin::Recomputable, Origin::Irreplaceable] {
        for damage in DAMAGE {
            let (store, id) = (Fixture::new(MIB), BlockId::rdd(0, 0));
            let _ = store.put(id.clone(), StorageLevel::DISK_ONLY, origin, items(COUNT)).unwrap();
            damage(&store.files()[0]);
            let read = || store.get(&id).and_then(|reader| reader.map(numbers).transpose());
            assert!(matches!(read(), Err(Error::Damaged { .. }) | Ok(None)));
            assert!(if origin == Origin::Recomputable {
                matches!(read(), Ok(None))
            } else {
                matches!(read(), Err(Error::Damaged { .. }))
            });
        }
    }
}

#[test]
fn another_blocks_bytes_are_damage() {
    let store = Fixture::new(MIB);
    for number in 0..2 {
        let _ = store
            .put(BlockId::rdd(0, number), StorageLevel::DISK_ONLY, Origin::Irreplaceable, [item(number.into())])
            .unwrap();
    }
    let mut bytes = std::fs::read(&store.files()[0]).unwrap();
    bytes.copy_within(store.status(&BlockId::rdd(0, 0)).unwrap().disk_bytes as usize.., 0);
    std::fs::write(&store.files()[0], bytes).unwrap();
    assert!(matches!(numbers(store.read(BlockId::rdd(0, 0))), Err(Error::Damaged { .. })));
}

#[test]
fn a_producer_that_changes_its_order_fails_the_read_rather_than_repeat_items() {
    let (store, calls) = (Fixture::new(MIB), Calls::default());
    let produce = || if calls.next() == 0 { items(COUNT).collect::<Vec<_>>() } else { items(COUNT).rev().collect() };
    let reader = store.get_or_compute(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, produce).unwrap();
    flip(&store.files()[0], 5);
    assert!(matches!(numbers(reader), Err(Error::NotRepeatable { delivered: 1.., .. })));
    assert!(numbers(store.read(BlockId::rdd(0, 0))).unwrap().into_iter().eq((0..COUNT).rev()));
}

#[test]
fn the_store_goes_on_after_its_directory_is_deleted() {
    let store = Fixture::new(MIB);
    let _ = store.put_items(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, 10);
    let _ = store.put(BlockId::rdd(1, 0), StorageLevel::DISK_ONLY, Origin::Irreplaceable, items(10)).unwrap();
    let _ = store.put(BlockId::rdd(2, 0), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items(10)).unwrap();
    std::fs::remove_dir_all(store.directory.path()).unwrap();
    // The store has its files open, so their blocks are still there.
    for dataset in 0..2 {
        assert_items(store.read(BlockId::rdd(dataset, 0)), 10);
        assert!(store.remove(&BlockId::rdd(dataset, 0)));
    }
    store.reclaim(usize::MAX);
    assert_eq!(store.files().len(), 1);
    assert_items(store.read(BlockId::rdd(2, 0)), 10);
    assert!(store.remove(&BlockId::rdd(2, 0)));
    store.assert_empty();
}

#[test]
fn a_reader_that_recomputes_does_not_bring_a_removed_block_back() {
    let (store, id) = (Fixture::new(MIB), BlockId::rdd(0, 0));
    let reader = store.get_or_compute(id.clone(), StorageLevel::DISK_ONLY, || items(3)).unwrap();
    store.remove(&id);
    std::fs::write(&store.files()[0], [9; 10_000]).unwrap();
    assert_items(reader, 3);
    store.assert_empty();
}

#[test]
fn large_byte_strings_that_went_straight_to_disk_are_checked_and_recovered() {
    let mut noise = vec![0; 700_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let strings = || [700_000, 5, 65_516, 65_517, 65_515, 0, 300_001].map(|len| &noise[..len]);
    // The quotas are for both files, for the first alone, and for part of it.
    for (quota, tenths) in
        [u64::MAX, 1_300_000, 800_000].into_iter().flat_map(|quota| [0, 5, 7, 9].map(|tenths| (quota, tenths)))
    {
        let (store, id) = (Fixture::with(BlockManager::builder().memory(4 * MIB), quota), BlockId::rdd(0, 0));
        let reader =
            store.blocks(offheap::codec::Bytes).get_or_compute(id.clone(), StorageLevel::DISK_ONLY, strings).unwrap();
        let (is_kept, mut expected) = (reader.placement().is_some(), strings().into_iter());
        assert_eq!(is_kept, quota > 800_000);
        if is_kept {
            flip(&store.files()[0], tenths);
        }
        reader.for_each(|bytes| assert!(Some(bytes) == expected.next())).unwrap();
        assert!(expected.next().is_none() && store.stats().damaged_reads == u64::from(is_kept));
        store.remove(&id);
        store.assert_empty();
    }
}
