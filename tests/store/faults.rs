//! Disks that fail, stall and fill.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use offheap::codec::Records;
use offheap::{BlockId, BlockManager, DatasetId, Error, Origin, Placement, Reader, StorageLevel};

use crate::support::{MIB, assert_items, files_under};

fn store(directory: &Path, hook: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> BlockManager {
    BlockManager::builder().memory(256 << 10).disk(directory, u64::MAX).before_io(hook).build().unwrap()
}

/// About ten kilobytes each.
fn items(count: u8) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|number| vec![number; 9900])
}

fn read(reader: Reader<'_, Records<Vec<u8>>>, count: u8) -> Result<(), Error> {
    let mut expected = items(count);
    reader.for_each(|item| assert!(Some(item) == expected.next().as_deref()))?;
    assert!(expected.next().is_none());
    Ok(())
}

#[test]
fn no_single_failing_call_loses_a_block_or_leaks() {
    for level in [StorageLevel::OFF_HEAP, StorageLevel::MEMORY_AND_DISK] {
        for failing in 0.. {
            let (directory, calls) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
            let counted = Arc::clone(&calls);
            let store = store(directory.path(), move |_| {
                if counted.fetch_add(1, SeqCst) == failing { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
            });
            let empty_bytes = store.stats().arena_bytes;
            let _ = store.put(BlockId::rdd(0, 0), level, Origin::Irreplaceable, items(6)).unwrap();
            for _ in 0..2 {
                read(store.get_or_compute(BlockId::rdd(1, 0), level, || items(25)).unwrap(), 25).unwrap();
            }
            let read_only_copy = || read(store.get(&BlockId::rdd(0, 0))?.unwrap(), 6);
            read_only_copy().or_else(|_| read_only_copy()).unwrap();
            (0..2).for_each(|dataset| _ = store.remove_dataset(&DatasetId::rdd(dataset)));
            let has_failed = calls.fetch_add(1 << 20, SeqCst) > failing;
            // A file that could not be deleted goes when the next is made.
            let _ = store.put(BlockId::rdd(2, 0), StorageLevel::DISK_ONLY, Origin::Irreplaceable, items(1)).unwrap();
            store.remove(&BlockId::rdd(2, 0));
            assert_eq!((store.stats().arena_bytes, store.stats().disk_bytes), (empty_bytes, 0));
            assert_eq!(files_under(directory.path()).len(), 1, "only the lock is left");
            if !has_failed {
                assert!(failing > 80);
                break;
            }
        }
    }
}

#[test]
fn a_victim_whose_spill_fails_stays_unless_it_can_be_recomputed() {
    for (origin, placement) in [(Origin::Irreplaceable, Some(Placement::OffHeap)), (Origin::Recomputable, None)] {
        let directory = tempfile::tempdir().unwrap();
        let store = store(directory.path(), |_| Err(io::ErrorKind::StorageFull.into()));
        let _ = store.put(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP, origin, items(12)).unwrap();
        let newcomer = store.put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items(12));
        assert_eq!(store.status(&BlockId::rdd(0, 0)).map(|status| status.placement), placement);
        assert_eq!(matches!(newcomer, Err(Error::Io { .. })), origin == Origin::Irreplaceable);
        assert!(matches!(store.stats().last_disk_failure, Some(Error::Io { .. })));
    }
}

#[test]
fn memory_hits_go_on_while_a_spill_is_stalled() {
    let (directory, gate, writes) = (tempfile::tempdir().unwrap(), Arc::new(Barrier::new(2)), AtomicUsize::new(0));
    let stall = Arc::clone(&gate);
    let store = store(directory.path(), move |call| {
        if call == "write" && writes.fetch_add(1, SeqCst) == 0 {
            stall.wait();
            stall.wait();
        }
        Ok(())
    });
    let _ = store.put(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items(12)).unwrap();
    std::thread::scope(|scope| {
        scope
            .spawn(|| store.put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items(12)).unwrap());
        gate.wait();
        let reader = store.get(&BlockId::rdd(0, 0)).unwrap().unwrap();
        assert_eq!(reader.placement(), Some(Placement::OffHeap));
        read(reader, 12).unwrap();
        gate.wait();
    });
}

#[test]
#[ignore = "needs the right to mount a tmpfs"]
fn mounted_a_disk_that_is_really_full_loses_no_block_and_works_again_afterwards() {
    // The second limit is on the number of files.
    let launch =
        r#"exec unshare -Urm sh -c 'mount -t tmpfs -o size=4m,nr_inodes=12 none "$TMPDIR" && exec "$@"' sh "$@""#;
    crate::support::in_own_process(launch, || {
        for count in [1500, 200] {
            let (store, id) = (crate::support::Fixture::new(2 * MIB), |dataset| BlockId::rdd(dataset, 0));
            let produce = || crate::support::items(count);
            let put = |dataset| store.put(id(dataset), StorageLevel::OFF_HEAP, Origin::Irreplaceable, produce());
            let kept = (0..).take_while(|&dataset| put(dataset).is_ok()).count() as u32;
            assert!(matches!(put(kept), Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::StorageFull));
            assert_items(store.get_or_compute(id(kept), StorageLevel::DISK_ONLY, produce).unwrap(), count);
            store.check_invariants();
            assert!(kept >= 3);
            (0..kept).for_each(|dataset| assert_items(store.read(id(dataset)), count));
            (0..=kept).for_each(|dataset| _ = store.remove(&id(dataset)));
            store.assert_empty();
            assert!((0..kept).all(|dataset| put(dataset).is_ok()));
        }
    });
}

#[test]
fn an_idle_writer_keeps_each_item_once_if_moving_it_to_disk_fails() {
    for (failing, quota) in (0..10).map(|failing| (failing, u64::MAX)).chain([(usize::MAX, 64 << 10)]) {
        for level in [StorageLevel::MEMORY_AND_DISK, StorageLevel::OFF_HEAP] {
            let (directory, writes) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
            let counted = Arc::clone(&writes);
            let builder = BlockManager::builder().memory(MIB).disk(directory.path(), quota).before_io(move |call| {
                let fails = call == "write" && counted.fetch_add(1, SeqCst) == failing;
                if fails { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
            });
            let store = builder.memory_wait(std::time::Duration::ZERO).build().unwrap();
            // In this layout a segment of objects takes several chunks.
            let blocks = store.blocks(Records::<i64>::new()).layout(offheap::row::Layout::Spark);
            let mut writer = blocks.writer(BlockId::rdd(0, 0), level, Origin::Irreplaceable).unwrap();
            writer.extend(0..20_000_i64).unwrap();
            let large = [vec![0_u8; MIB * 4 / 5]];
            drop(store.put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, large));
            assert!(writes.load(SeqCst) > 0, "the large block has made the store move the writer's items");
            store.remove(&BlockId::rdd(1, 0));
            assert!(writer.finish().unwrap().placement().is_some());
            let mut numbers = Vec::new();
            blocks.get(&BlockId::rdd(0, 0)).unwrap().unwrap().for_each(|number| numbers.push(number)).unwrap();
            assert!(numbers.into_iter().eq(0..20_000), "{level}, write {failing}");
        }
    }
}
