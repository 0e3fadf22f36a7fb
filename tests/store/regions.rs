//! Blocks as extents of a few files: what they take of the disk, of the budget and of the process.

use std::os::unix::fs::MetadataExt;

use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, DatasetId, Error, Eviction, Origin, Placement, StorageLevel};

use crate::support::*;

const ON_DISK: StorageLevel = StorageLevel::DISK_ONLY;

/// What the file system has really given, to files' contents.
fn allocated(store: &Fixture) -> u64 {
    let of_file = |metadata: std::fs::Metadata| (512 * metadata.blocks()).min(metadata.len().next_multiple_of(4096));
    store.files().iter().filter_map(|file| file.metadata().ok()).map(of_file).sum()
}

#[test]
fn churn_stays_within_the_quota_and_loses_no_pinned_or_irreplaceable_block() {
    for (quota, is_persistent) in [(20_000, false), (50_000, true), (2 << 20, false), (2 << 20, true)] {
        let builder = BlockManager::builder().memory(4 * MIB).eviction(Eviction::Lru);
        let store = if is_persistent { Fixture::persistent(builder, quota) } else { Fixture::with(builder, quota) };
        let value = |number: u32| noise(number.into(), (quota as usize / 8) >> (number % 11));
        let put = |number, origin| store.blocks(Bytes).put(BlockId::rdd(0, number), ON_DISK, origin, [value(number)]);
        assert!(put(0, Origin::Irreplaceable).and(put(1, Origin::Recomputable)).is_ok());
        let pinned = store.blocks(Bytes).get(&BlockId::rdd(0, 1)).unwrap().unwrap();
        store.remove(&BlockId::rdd(0, 1));
        let mut random = fastrand::Rng::with_seed(1);
        for number in 2..1500 {
            assert_eq!(put(number, Origin::Recomputable).unwrap().placement(), Some(Placement::Disk));
            let earlier = random.u32(number.saturating_sub(40).max(2)..=number);
            assert!(bytes_of(&store, &BlockId::rdd(0, earlier)).is_none_or(|bytes| bytes == value(earlier)));
            assert!(allocated(&store) <= quota);
        }
        assert!(store.stats().disk_bytes > quota / 2 && store.stats().disk_evictions > 1000, "{:?}", store.stats());
        pinned.for_each(|bytes| assert!(bytes == value(1))).unwrap();
        assert!(bytes_of(&store, &BlockId::rdd(0, 0)) == Some(value(0)));
        store.check_invariants();
    }
}

#[test]
fn closing_deletes_a_private_folder_though_a_block_is_still_being_read() {
    let folder = tempfile::tempdir().unwrap();
    let store = BlockManager::builder().memory(4 * MIB).disk(folder.path(), u64::MAX).build().unwrap();
    let _ = store.put(BlockId::key("numbers"), ON_DISK, Origin::Irreplaceable, 0..100_000_i64).unwrap();
    let (reader, mut sum) = (store.get::<i64>(&BlockId::key("numbers")).unwrap().unwrap(), 0);
    store.close().unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    reader.for_each(|number| sum += number).unwrap();
    assert_eq!(sum, (0..100_000).sum::<i64>());
}

#[test]
fn a_large_block_can_have_the_room_that_scattered_small_ones_left() {
    let store = Fixture::with(BlockManager::builder().memory(8 * MIB), MIB as u64);
    let put = |id, len| store.blocks(Bytes).put(id, ON_DISK, Origin::Irreplaceable, [noise(1, len)]);
    let count = (0..).take_while(|&number| put(BlockId::rdd(0, number), 1000).is_ok()).count() as u32;
    assert_eq!(count, 1024, "each takes its value and a chunk's header, rounded up to 32 bytes");
    (0..count).step_by(2).for_each(|number| _ = store.remove(&BlockId::rdd(0, number)));
    assert!(matches!(put(BlockId::key("large"), MIB / 2), Err(Error::DiskQuota { .. })));
    assert!(put(BlockId::key("large"), MIB / 2 - 32).is_ok());
    assert!(bytes_of(&store, &BlockId::key("large")) == Some(noise(1, MIB / 2 - 32)));
    (1..count)
        .step_by(2)
        .for_each(|number| assert!(bytes_of(&store, &BlockId::rdd(0, number)) == Some(noise(1, 1000))));
}

#[test]
#[cfg(target_os = "linux")]
fn the_room_of_removed_blocks_goes_back_to_the_file_system() {
    let (store, value) = (Fixture::new(8 * MIB), noise(1, 100_000));
    for (dataset, count) in [(0, 200), (1, 10), (2, 200)] {
        for number in 0..count {
            let _ = store
                .blocks(Bytes)
                .put(BlockId::rdd(dataset, number), ON_DISK, Origin::Irreplaceable, [&value])
                .unwrap();
        }
    }
    assert!(allocated(&store) > 41_000_000);
    (0..200).for_each(|number| _ = store.remove(&BlockId::rdd(0, number)));
    store.remove_dataset(&DatasetId::rdd(2));
    assert!(allocated(&store) < 8_000_000, "{}", allocated(&store));
    (0..10).for_each(|number| assert!(bytes_of(&store, &BlockId::rdd(1, number)).unwrap() == value));
}

#[test]
fn a_block_on_disk_costs_at_most_128_bytes_and_a_little_for_each_further_chunk() {
    const BLOCKS: usize = 6000;
    let builder = || BlockManager::builder().memory(4 * MIB);
    for (len, chunks) in [(1, 1), (4096, 1), (5000, 3)] {
        for store in
            [Fixture::with(builder(), u64::MAX), Fixture::persistent(builder().encryption_key([1; 32]), u64::MAX)]
        {
            let (before, value) = (store.stats().used_bytes, noise(1, len));
            for number in 0..BLOCKS {
                let id = BlockId::key(format!("{number:08}"));
                let _ = store.blocks(Bytes).put(id, ON_DISK, Origin::Irreplaceable, vec![&value; chunks]).unwrap();
            }
            let cost = (store.stats().used_bytes - before).div_ceil(BLOCKS);
            assert!((100..=128 + 24 * (chunks - 1)).contains(&cost), "{cost} bytes for {chunks} of {len}");
        }
    }
}

#[test]
fn a_merge_of_many_blocks_needs_no_descriptor_for_each() {
    in_own_process(r#"ulimit -n 32 && exec "$@""#, || {
        let store = Fixture::new(32 * MIB);
        let open =
            |run| store.blocks(Bytes).writer(BlockId::shuffle(0, 0, run), ON_DISK, Origin::Irreplaceable).unwrap();
        let mut writers: Vec<_> = (0..200).map(open).collect();
        for round in 0..8 {
            (0..).zip(&mut writers).for_each(|(run, writer)| writer.push(noise(8 * run + round, 20_000)).unwrap());
        }
        assert!(writers.into_iter().all(|writer| writer.finish().is_ok()));
        let mut readers: Vec<_> = (0..200).map(|run| store.blocks(Bytes).get(&BlockId::shuffle(0, 0, run))).collect();
        for round in 0..8 {
            for (run, reader) in (0..).zip(readers.iter_mut().flatten().flatten()) {
                reader.seek(round);
                assert!(reader.next_chunk().unwrap().unwrap().get(0).unwrap() == noise(8 * run + round, 20_000));
            }
        }
        assert!(readers.iter().all(|reader| matches!(reader, Ok(Some(_)))));
    });
}

#[test]
fn a_limit_on_file_sizes_is_worked_around_or_is_an_error() {
    // The shell counts in blocks of 512 or 1,024 bytes.
    in_own_process(r#"ulimit -f 128 && exec "$@""#, || {
        let checkpoints = tempfile::tempdir().unwrap();
        let builder = BlockManager::builder()
            .memory(MIB)
            .checkpoints(offheap::checkpoint::Checkpoints::directory(checkpoints.path()));
        for store in [Fixture::with(builder.clone(), u64::MAX), Fixture::persistent(builder, u64::MAX)] {
            let put = |number, count| store.put(BlockId::rdd(0, number), ON_DISK, Origin::Irreplaceable, items(count));
            assert!(put(0, 2000).is_ok());
            assert!(matches!(put(1, 40_000), Err(Error::DiskQuota { .. })));
            assert_items(store.read(BlockId::rdd(0, 0)), 2000);
            assert!(offheap::Dataset::from_fn(&store, 1, |_| items(2000)).checkpoint("long").is_err());
            // An index that cannot grow is full, and older blocks make way.
            let put = |number| store.put(BlockId::task_result(number), ON_DISK, Origin::Recomputable, [1]).unwrap();
            assert!((0..4000).all(|number| matches!(put(number), offheap::Stored::Kept(_))));
            store.close().unwrap();
        }
    });
}

#[test]
#[expect(unsafe_code, reason = "there is no other way to fork")]
fn a_forked_child_neither_deletes_nor_overwrites_its_parents_blocks() {
    in_own_process(PLAINLY, || {
        let builder = BlockManager::builder().memory(MIB);
        for store in [Fixture::with(builder.clone(), u64::MAX), Fixture::persistent(builder, u64::MAX)] {
            let put = |number, count| store.put(BlockId::rdd(0, number), ON_DISK, Origin::Irreplaceable, items(count));
            (0..2).for_each(|number| _ = put(number, 50).unwrap());
            let (files, mut status) = (store.files(), 0);
            // SAFETY: the only other thread is the test harness's, which is waiting.
            if unsafe { libc::fork() } == 0 {
                store.remove(&BlockId::rdd(0, 0));
                let is_right = match put(2, 60) {
                    Ok(_) => store.recovery().is_none() && numbers(store.read(BlockId::rdd(0, 2))).is_ok(),
                    Err(_) => store.recovery().is_some(),
                };
                store.remove(&BlockId::rdd(0, 1));
                drop(store.store);
                // SAFETY: it ends the child, before that can run the rest of the harness.
                unsafe { libc::_exit((!is_right).into()) };
            }
            // SAFETY: the pointer is to an integer.
            assert!(unsafe { libc::wait(&mut status) } > 0 && status == 0);
            assert_eq!(store.files(), files);
            (0..2).for_each(|number| assert_items(store.read(BlockId::rdd(0, number)), 50));
            if store.recovery().is_some() {
                let builder = BlockManager::builder().memory(MIB).persistent_disk(store.directory.path(), u64::MAX);
                assert!(matches!(builder.clone().build(), Err(Error::FolderInUse { .. })));
                store.close().unwrap();
                assert_eq!(builder.build().unwrap().stats().blocks, 2);
            }
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn direct_io_leaves_little_in_the_page_cache() {
    // The usual temporary folder may be a tmpfs, which is all page cache.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let cached = |is_direct| {
        let store =
            BlockManager::builder().memory(8 * MIB).disk(folder.path(), u64::MAX).direct_io(is_direct).build().unwrap();
        let (noise, id) = (noise(1, MIB), |number: usize| BlockId::rdd(0, number as u32));
        let value = |number: usize| &noise[number..][..[1, 4096, 70_001, 900_000][number % 4]];
        (0..200).for_each(|number| {
            _ = store.blocks(Bytes).put(id(number), ON_DISK, Origin::Irreplaceable, [value(number)])
        });
        (0..200).for_each(|number| assert!(bytes_of(&store, &id(number)).unwrap() == value(number)));
        files_under(folder.path()).iter().map(|path| cached_bytes(path)).sum::<usize>()
    };
    let (direct, buffered) = (cached(true), cached(false));
    assert!(direct < 12 * MIB && buffered > 40 * MIB, "{direct}, {buffered}");
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only a mapping shows which pages are cached")]
fn cached_bytes(path: &std::path::Path) -> usize {
    // SAFETY: the mapping is never read.
    let map = unsafe { memmap2::Mmap::map(&std::fs::File::open(path).unwrap()) }.unwrap();
    let mut pages = vec![0_u8; map.len().div_ceil(4096)];
    // SAFETY: there is a byte for each page of the mapping.
    assert_eq!(unsafe { libc::mincore(map.as_ptr().cast_mut().cast(), map.len(), pages.as_mut_ptr()) }, 0);
    4096 * pages.iter().filter(|&&page| page & 1 != 0).count()
}

#[test]
fn locks_are_taken_on_descriptors_that_can_write() {
    let store = Fixture::persistent(BlockManager::builder().memory(MIB), u64::MAX);
    let (folder, locked) = (store.directory.path().to_owned(), std::sync::Arc::new(Calls::default()));
    let counted = std::sync::Arc::clone(&locked);
    // NFS refuses an exclusive lock on any other.
    let like_nfs = BlockManager::builder().memory(MIB).on_machine(None, move |call, path| {
        let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().map(|entry| entry.path());
        let mut own =
            descriptors.filter(|link| call == "lock" && std::fs::read_link(link).is_ok_and(|target| target == path));
        let can_write = own.all(|link| (counted.next(), link.symlink_metadata().unwrap().mode() & 0o200 != 0).1);
        if can_write { Ok(()) } else { Err(std::io::Error::from_raw_os_error(libc::EBADF)) }
    });
    std::fs::create_dir(folder.join("offheap-dead")).unwrap();
    std::fs::write(folder.join("offheap-dead/owner.lock"), "").unwrap();
    store.close().unwrap();
    assert!(like_nfs.clone().disk(&folder, 0).build().and(like_nfs.persistent_disk(&folder, u64::MAX).build()).is_ok());
    assert!(!folder.join("offheap-dead").exists() && (locked.total() >= 3 || !cfg!(target_os = "linux")));
}
