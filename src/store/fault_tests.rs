//! Disk faults, injected through the private I/O trait.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use crate::disk::io::{Io, SystemIo};
use crate::{BlockId, BlockManager, DatasetId, Error, Origin, Placement, Reader, StorageLevel, codec::Records};

/// Calls a hook, with the name of the call, before each one that can fail.
struct Hooked<F>(F);

impl<F: Fn(&str) -> io::Result<()> + Send + Sync> Io for Hooked<F> {
    fn create(&self, path: &Path) -> io::Result<File> {
        self.0("create").and_then(|()| SystemIo.create(path))
    }

    fn write(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        // Half lands before a failure, as on a disk that fills.
        SystemIo.write(file, &bytes[..bytes.len() / 2], offset)?;
        self.0("write").and_then(|()| SystemIo.write(file, bytes, offset))
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        self.0("open").and_then(|()| SystemIo.open(path))
    }

    fn read(&self, file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.0("read").and_then(|()| SystemIo.read(file, bytes, offset))
    }
}

fn store(directory: &Path, hook: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> BlockManager {
    BlockManager::builder().memory(256 << 10).disk(directory, u64::MAX).build_with(Arc::new(Hooked(hook))).unwrap()
}

/// About a kilobyte each.
fn items(count: u8) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|number| vec![number; 990])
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
        for failing in (0..).step_by(5) {
            let (directory, calls) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
            let counted = Arc::clone(&calls);
            let store = store(directory.path(), move |_| {
                if counted.fetch_add(1, SeqCst) == failing { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
            });
            let empty_bytes = store.stats().arena_bytes;
            store.put(BlockId::rdd(0, 0), level, Origin::Irreplaceable, items(60)).unwrap();
            for _ in 0..2 {
                read(store.get_or_compute(BlockId::rdd(1, 0), level, || items(255)).unwrap(), 255).unwrap();
            }
            let read_only_copy = || read(store.get(&BlockId::rdd(0, 0))?.unwrap(), 60);
            read_only_copy().or_else(|_| read_only_copy()).unwrap();
            (0..2).for_each(|dataset| _ = store.remove_dataset(&DatasetId::rdd(dataset)));
            assert_eq!((store.stats().arena_bytes, store.stats().disk_bytes), (empty_bytes, 0));
            if calls.load(SeqCst) <= failing {
                assert!(failing > 100);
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
        store.put(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP, origin, items(120)).unwrap();
        let newcomer = store.put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items(120));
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
    store.put(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items(120)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            store.put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items(120)).unwrap()
        });
        gate.wait();
        let reader = store.get(&BlockId::rdd(0, 0)).unwrap().unwrap();
        assert_eq!(reader.placement(), Some(Placement::OffHeap));
        read(reader, 120).unwrap();
        gate.wait();
    });
}
