//! Folders that outlive their stores. The model in `machine.rs` has the crashes at every I/O call.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use offheap::checkpoint::Checkpoints;
use offheap::codec::{Bytes, Records, Rkyv, Rows};
use offheap::column::col;
use offheap::{
    BlockId, BlockManager, Broadcast, Builder, Dataset, DatasetId, Error, Eviction, Origin, Placement, Record,
    StorageLevel,
};
use tempfile::TempDir;

use crate::machine::power::{Device, Image};
use crate::machine::restarts::is_index;
use crate::support::*;

const ON_DISK: StorageLevel = StorageLevel::DISK_ONLY;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn builder(&self) -> Builder {
        BlockManager::builder().memory(4 * MIB).persistent_disk(self.0.path(), u64::MAX)
    }

    fn open(&self) -> BlockManager {
        self.builder().build().unwrap()
    }

    /// A closed folder with these many blocks of 20 items. The even ones are irreplaceable.
    fn with_blocks(count: u32) -> Self {
        let folder = Self::new();
        let store = folder.open();
        (0..count).for_each(|number| put(&store, number, ON_DISK));
        store.close().unwrap();
        folder
    }

    fn file(&self, extension: &str) -> PathBuf {
        files_under(self.0.path()).into_iter().find(|path| path.extension().unwrap() == extension).unwrap()
    }

    fn edit(&self, extension: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = std::fs::read(self.file(extension)).unwrap();
        edit(&mut bytes);
        std::fs::write(self.file(extension), bytes).unwrap();
    }

    /// The error of a store that must be refused and change nothing.
    fn refusal(&self, builder: Builder) -> Error {
        let before = Image::of(self.0.path()).0;
        let error = builder.build().unwrap_err();
        assert!(Image::of(self.0.path()).0 == before, "{error}");
        error
    }
}

fn id(number: u32) -> BlockId {
    BlockId::rdd(0, number)
}

fn put(store: &BlockManager, number: u32, level: StorageLevel) {
    let origin = if number.is_multiple_of(2) { Origin::Irreplaceable } else { Origin::Recomputable };
    assert!(store.put(id(number), level, origin, items(20)).unwrap().placement().is_some());
}

/// The numbers of the blocks that read back whole.
fn readable(store: &BlockManager, count: u32) -> Vec<u32> {
    let is_whole =
        |&number: &u32| store.get(&id(number)).is_ok_and(|reader| reader.is_some_and(|reader| numbers(reader).is_ok()));
    (0..count).filter(is_whole).collect()
}

#[test]
fn every_block_at_a_level_with_disk_comes_back_as_it_was() {
    let named = DatasetId::named("sales/é");
    let ids =
        [id(1), BlockId::shuffle(1, u64::MAX, 3), BlockId::broadcast(4), BlockId::task_result(5), BlockId::key("")];
    let ids: Vec<_> =
        ids.into_iter().chain([named.partition(7), named.key("k".repeat(300)), BlockId::key("8 bytes.")]).collect();
    for (shift, key) in [(0, None), (3, Some([9; 32])), (5, None)] {
        let (folder, levels) = (Folder::new(), KEEPING_LEVELS.into_iter().chain([StorageLevel::AUTO]));
        let open = || key.into_iter().fold(folder.builder(), Builder::encryption_key).build().unwrap();
        let store = open();
        for (number, (id, level)) in (shift..).zip(ids.iter().zip(levels.cycle().skip(shift))) {
            let origin =
                if number % 2 == 0 || !level.uses_disk() { Origin::Recomputable } else { Origin::Irreplaceable };
            let mut writer = store.blocks(Records::<Item>::new()).writer(id.clone(), level, origin).unwrap();
            writer.set_cost(Duration::new(number as u64, 7));
            writer.extend(items([0, 1, 300][number % 3])).unwrap();
            assert!(writer.finish().unwrap().placement().is_some());
        }
        let before: Vec<_> = ids.iter().map(|id| store.status(id).filter(|status| status.level.uses_disk())).collect();
        let _pinned = store.get::<Item>(&ids[5]).unwrap();
        store.close().unwrap();
        // The first store reads the blocks, and so closes with some in memory too.
        for _ in 0..2 {
            let store = open();
            assert_eq!(
                store.recovery().unwrap().to_string(),
                "blocks restored: 5; lost: 0 irreplaceable, 0 recomputable"
            );
            for (id, before) in ids.iter().zip(&before) {
                let facts =
                    |status: offheap::BlockStatus| (status.level, status.origin, status.items, status.compute_time);
                assert_eq!(store.status(id).map(facts), before.clone().map(facts));
                before.iter().for_each(|before| assert_items(store.get(id).unwrap().unwrap(), before.items as i64));
            }
            store.check_invariants();
            store.close().unwrap();
        }
    }
}

#[test]
fn a_packed_table_comes_back_packed_and_can_be_scanned() {
    let (folder, level) = (Folder::new(), StorageLevel::MEMORY_AND_DISK_SER);
    for builder in [
        folder.builder(),
        Folder::builder(&folder).persistent_disk(folder.0.path().join("secret"), u64::MAX).encryption_key([1; 32]),
    ] {
        let store = builder.clone().build().unwrap();
        let _ = store.put(id(0), level, Origin::Recomputable, (0..50_000_i64).map(|row| (row, row % 7))).unwrap();
        let packed_bytes = store.status(&id(0)).unwrap().memory_bytes;
        store.close().unwrap();
        let store = builder.build().unwrap();
        let blocks = store.blocks(Records::<(i64, i64)>::new());
        for (blocks, placement) in
            [(blocks.clone().without_promotion(), Placement::Disk), (blocks, Placement::Serialized)]
        {
            let reader = blocks.get(&id(0)).unwrap().unwrap();
            assert_eq!(reader.placement(), Some(placement));
            let (mut scan, mut rows) = (reader.scan([0], &col(1).eq(3)).unwrap(), 0);
            while let Some(batch) = scan.next_batch().unwrap() {
                rows += batch.len();
            }
            assert_eq!(rows, 7143);
        }
        assert!(packed_bytes < 80_000 && store.status(&id(0)).unwrap().memory_bytes == packed_bytes);
    }
}

#[test]
fn a_closed_store_refuses_work_and_leaves_the_folder_to_the_next() {
    let folder = Folder::with_blocks(2);
    let store = folder.open();
    assert!(matches!(folder.refusal(folder.builder()), Error::FolderInUse { .. }));
    let mut writer = store.blocks(Records::<Item>::new()).writer(id(2), ON_DISK, Origin::Irreplaceable).unwrap();
    let reader = store.get::<Item>(&id(0)).unwrap().unwrap();
    store.close().and(store.close()).unwrap();
    let next = folder.open();
    put(&next, 3, ON_DISK);
    assert!(writer.extend(items(500)).is_err() && !store.remove(&id(0)));
    assert!(matches!(
        store.put(id(1), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, items(1)),
        Err(Error::Closed)
    ));
    assert!(matches!(store.get::<Item>(&id(1)), Err(Error::Closed)));
    assert_items(reader, 20);
    drop((writer, store));
    assert_eq!(readable(&next, 4), [0, 1, 3]);
    assert!(matches!(folder.refusal(folder.builder()), Error::FolderInUse { .. }));
}

#[test]
fn closing_reports_what_it_cannot_write_and_keeps_an_irreplaceable_block_within_reach() {
    let folder = Folder::new();
    let builder = folder.builder().persistent_disk(folder.0.path(), 64 << 10);
    let store = builder.clone().build().unwrap();
    [0, 2, 4].into_iter().for_each(|number| put(&store, number, StorageLevel::OFF_HEAP));
    assert!(matches!(store.close(), Err(Error::DiskQuota { block, .. }) if block == id(4)));
    assert_eq!(readable(&store, 5), [0, 2, 4]);
    store.remove(&id(0));
    put(&store, 1, StorageLevel::OFF_HEAP);
    assert!(matches!(store.close(), Err(Error::DiskQuota { block, .. }) if block == id(1)));
    assert_eq!(readable(&builder.build().unwrap(), 5), [2, 4]);
}

#[test]
fn after_a_kill_what_reached_the_disk_is_back_and_no_old_version_is() {
    const KEYS: u64 = 50;
    let open = |folder: &Path| BlockManager::builder().memory(MIB).persistent_disk(folder, u64::MAX).build().unwrap();
    let version_of = |store: &BlockManager, key: u64| {
        let mut reader = store.get::<(u64, Vec<u8>)>(&id(key as u32)).unwrap()?;
        let chunk = reader.next_chunk().unwrap().unwrap();
        chunk.get(0).inspect(|&(step, bytes)| assert!(bytes == noise(step, 3000))).map(|(step, _)| step)
    };
    // Each step puts its number under one key, or removes that key.
    let is_removal = |step: u64| step % 7 == 3;
    if is_child() {
        let store = open(&std::env::temp_dir());
        for step in std::env::var("FIRST_STEP").unwrap().parse().unwrap().. {
            let (block, origin) =
                (id((step % KEYS) as u32), [Origin::Recomputable, Origin::Irreplaceable][step as usize % 3 / 2]);
            if is_removal(step) {
                _ = store.remove(&block)
            } else {
                _ = store.put(block, ON_DISK, origin, [(step, noise(step, 3000))]).unwrap()
            }
            println!("did {step}");
        }
    }
    let (folder, mut done) = (Folder::new(), 0);
    for lines_read in [60, 3, 111, 17, 250] {
        let mut victim =
            child(PLAINLY, folder.0.path()).env("FIRST_STEP", done.to_string()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut steps = lines.filter(|line| line.contains("did "));
        done += steps.by_ref().take(lines_read).count() as u64;
        assert!(matches!(
            BlockManager::builder().memory(MIB).persistent_disk(folder.0.path(), u64::MAX).build(),
            Err(Error::FolderInUse { .. })
        ));
        victim.kill().and(victim.wait()).unwrap();
        done += steps.count() as u64;
        let store = open(folder.0.path());
        assert!(
            store.recovery().is_some_and(|recovery| !recovery.was_closed && recovery.lost_irreplaceable.len() <= 1)
        );
        for step in done - KEYS..done {
            let (found, expected) = (version_of(&store, step % KEYS), Some(step).filter(|&step| !is_removal(step)));
            assert!(
                found == expected || step == done - KEYS && found.is_none_or(|found| found == done),
                "{step} of {done}"
            );
        }
    }
}

#[test]
fn irreplaceable_blocks_that_were_only_in_memory_are_named() {
    let folder = Folder::new();
    let store = folder.open();
    (0..4).for_each(|number| put(&store, number, StorageLevel::OFF_HEAP));
    store.reclaim(usize::MAX);
    (4..9).for_each(|number| put(&store, number, StorageLevel::OFF_HEAP));
    put(&store, 2, StorageLevel::OFF_HEAP);
    store.remove(&id(6));
    drop(store);
    let store = folder.open();
    let recovery = store.recovery().unwrap();
    assert_eq!((recovery.was_closed, &recovery.lost_irreplaceable[..]), (false, &[2, 4, 8].map(id)[..]));
    assert_eq!(readable(&store, 9), [0, 1, 3]);
}

#[test]
fn a_power_cut_costs_recomputable_blocks_only_if_removals_were_too_many_to_sync() {
    for (syncs, expected) in [(64, &[0, 1, 4, 5][..]), (0, &[0, 4])] {
        for seed in 0..8 {
            let folder = Folder::with_blocks(6);
            let device = Arc::new(std::sync::Mutex::new(Device::under(folder.0.path())));
            let watcher = Arc::clone(&device);
            let watched = folder.builder().on_machine(Some("first".into()), move |call, path| {
                watcher.lock().unwrap().note(call, path);
                Ok(())
            });
            let store = watched.syncs_a_second(syncs).build().unwrap();
            store.remove(&id(2));
            put(&store, 3, StorageLevel::OFF_HEAP_ONLY);
            let wreck = device.lock().unwrap().after_power_cut(seed);
            drop(store);
            wreck.write_to(folder.0.path());
            let store = folder.builder().on_machine(Some("second".into()), |_, _| Ok(())).build().unwrap();
            assert_eq!(readable(&store, 6), expected);
        }
    }
}

#[test]
fn a_removal_that_cannot_be_recorded_invalidates_the_folder() {
    // Saying so in the index works the first time, and the second time only deleting the index does.
    for failures in [1, usize::MAX] {
        let (folder, is_armed, failed) = (Folder::with_blocks(4), Arc::new(AtomicBool::new(false)), Calls::default());
        let switch = Arc::clone(&is_armed);
        let builder = folder.builder().on_machine(None, move |call, _| {
            let fails = call == "write" && switch.load(SeqCst) && failed.next() < failures;
            if fails { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
        });
        let store = builder.build().unwrap();
        is_armed.store(true, SeqCst);
        assert!(store.remove(&id(1)) && matches!(store.stats().last_disk_failure, Some(Error::Io { .. })));
        assert_eq!(readable(&store, 4), [0, 2, 3]);
        assert!(store.close().unwrap_err().to_string().contains("a removal could not be recorded"));
        let store = folder.open();
        let recovery = store.recovery().unwrap();
        assert!(
            recovery.restored_blocks == 0
                && (recovery.lost_irreplaceable == [id(0), id(2)] || recovery.is_index_incomplete)
        );
        put(&store, 1, ON_DISK);
        store.close().unwrap();
        assert_eq!(readable(&folder.open(), 4), [1]);
    }
}

/// While the switch is on, calls of this name on the index fail.
fn with_failing_index(builder: Builder, name: &'static str) -> (Builder, Arc<AtomicBool>) {
    let is_failing = Arc::new(AtomicBool::new(false));
    let switch = Arc::clone(&is_failing);
    let builder = builder.on_machine(None, move |call, path| {
        let fails = call == name && is_index(path) && is_failing.load(SeqCst);
        if fails { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    });
    (builder, switch)
}

#[test]
fn a_passing_failure_of_the_index_loses_nothing_unless_it_was_to_record_a_removal() {
    for name in ["read", "write", "sync"] {
        let folder = Folder::with_blocks(4);
        let (builder, is_failing) = with_failing_index(folder.builder(), name);
        is_failing.store(name == "read", SeqCst);
        assert_eq!(builder.clone().build().is_err(), name == "read");
        is_failing.store(false, SeqCst);
        let store = builder.build().unwrap();
        is_failing.store(true, SeqCst);
        put(&store, 4, ON_DISK);
        assert!(name == "read" || store.stats().last_disk_failure.is_some() && store.close().is_err());
        is_failing.store(false, SeqCst);
        put(&store, 5, ON_DISK);
        let killed = Image::of(folder.0.path());
        drop(store);
        killed.write_to(folder.0.path());
        assert_eq!(readable(&folder.open(), 6), [0, 1, 2, 3, 4, 5], "{name}");
    }
}

#[test]
fn a_folder_that_had_no_room_to_name_an_irreplaceable_block_says_so() {
    let folder = Folder::new();
    let builder = folder.builder().persistent_disk(folder.0.path(), 16 << 10);
    let store = builder.clone().build().unwrap();
    (0..1000).for_each(|number| _ = store.put(id(number), StorageLevel::OFF_HEAP, Origin::Irreplaceable, [1]).unwrap());
    drop(store);
    let store = builder.build().unwrap();
    let recovery = store.recovery().unwrap();
    assert!((1..1000).contains(&recovery.lost_irreplaceable.len()) && recovery.is_index_incomplete);
}

#[test]
fn a_kill_at_any_call_of_a_removal_leaves_an_irreplaceable_block_whole_or_gone() {
    let (folder, images) = (Folder::new(), Arc::new(std::sync::Mutex::new(Vec::new())));
    let (path, seen) = (folder.0.path().to_owned(), Arc::clone(&images));
    let on_machine = |builder: Builder, hook: Box<dyn Fn() + Send + Sync>| {
        builder
            .on_machine(Some("same".into()), move |_, _| {
                hook();
                Ok(())
            })
            .build()
            .unwrap()
    };
    let store = on_machine(folder.builder(), Box::new(move || seen.lock().unwrap().push(Image::of(&path))));
    put(&store, 0, ON_DISK);
    // A second block keeps the kind's entry, and lies in another region. The first region then goes with its block.
    let elsewhere = |_| std::thread::scope(|scope| scope.spawn(|| put(&store, 1, ON_DISK)).join().unwrap());
    (0..).map(elsewhere).find(|()| files_under(folder.0.path()).len() == 4);
    images.lock().unwrap().clear();
    assert!(store.remove(&id(0)) && files_under(folder.0.path()).len() == 3);
    drop(store);
    for image in images.lock().unwrap().iter() {
        image.write_to(folder.0.path());
        let store = on_machine(folder.builder(), Box::new(|| {}));
        assert_eq!(readable(&store, 2).len(), store.recovery().unwrap().restored_blocks);
        assert!(store.recovery().unwrap().lost_irreplaceable.is_empty(), "{:?}", store.recovery());
    }
}

#[test]
fn an_irreplaceable_block_wins_its_room_from_the_entry_of_the_block_that_it_evicted() {
    let folder = Folder::new();
    let builder = folder.builder().persistent_disk(folder.0.path(), 40 << 10);
    let store = builder.clone().build().unwrap();
    put(&store, 1, ON_DISK);
    let before = std::fs::read(folder.file("index")).unwrap();
    // A longer entry does not fit in the slot that the victim leaves.
    let key = BlockId::key("k".repeat(200));
    assert!(
        store.put(key.clone(), ON_DISK, Origin::Irreplaceable, items(20)).is_ok() && store.status(&id(1)).is_none()
    );
    drop(store);
    // A power cut undoes the wipe.
    let used = before.iter().rposition(|&byte| byte > 0).unwrap() + 1;
    folder.edit("index", |bytes| {
        assert!(bytes[used - 20..used] == [0; 20]);
        bytes[1024..used].copy_from_slice(&before[1024..used]);
    });
    assert_items(builder.build().unwrap().get(&key).unwrap().unwrap(), 20);
}

#[test]
fn a_put_that_a_closing_store_refuses_leaves_the_older_version() {
    let (folder, shared) = (Folder::with_blocks(1), Arc::new(std::sync::Mutex::new(None::<BlockManager>)));
    let putter = Arc::clone(&shared);
    let put_meanwhile = move |_: &str| {
        let store = putter.lock().unwrap().take();
        let put = store.map(|store| store.put(id(0), ON_DISK, Origin::Irreplaceable, items(1)));
        assert!(matches!(put, None | Some(Err(Error::Closed))));
        Ok(())
    };
    let store = folder.builder().before_io(put_meanwhile).build().unwrap();
    put(&store, 1, StorageLevel::OFF_HEAP);
    *shared.lock().unwrap() = Some(store.clone());
    store.close().unwrap();
    assert!(shared.lock().unwrap().is_none());
    assert_eq!(readable(&folder.open(), 2), [0, 1]);
}

#[test]
fn a_lost_partition_of_a_non_repeatable_dataset_is_not_computed_again() {
    let folder = Folder::new();
    let sample = |store: &BlockManager| {
        let sample = Dataset::from_fn(store, 2, |_| 0..5_i64).non_repeatable().versioned("sample", "1").unwrap();
        sample.persist(StorageLevel::OFF_HEAP).unwrap().count()
    };
    assert_eq!(sample(&folder.open()).unwrap(), 10);
    assert!((0..3).all(|_| matches!(sample(&folder.open()), Err(Error::NotRecomputable { .. }))));
}

#[test]
fn a_loss_is_reported_until_its_id_is_put_or_removed() {
    let (folder, other) = (Folder::new(), BlockId::rdd(1, 0));
    let store = folder.open();
    [0, 2, 4].into_iter().for_each(|number| put(&store, number, StorageLevel::OFF_HEAP));
    let _ = store.put(other.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, [1]).unwrap();
    drop(store);
    folder.open().close().unwrap();
    let store = folder.open();
    assert_eq!(store.recovery().unwrap().lost_irreplaceable, [id(0), id(2), id(4), other]);
    let _ = store.put(id(0), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, [1]).unwrap();
    assert!(!store.remove(&id(2)) && store.remove_dataset(&DatasetId::rdd(1)) == 0);
    drop(store);
    assert_eq!(folder.open().recovery().unwrap().lost_irreplaceable, [id(4)]);
}

#[test]
fn a_kill_at_any_call_while_opening_hides_no_loss() {
    let (folder, images) = (Folder::with_blocks(3), Arc::new(std::sync::Mutex::new(Vec::new())));
    put(&folder.open(), 4, StorageLevel::OFF_HEAP);
    folder.edit("region", |bytes| bytes.truncate(45_000));
    let (path, seen) = (folder.0.path().to_owned(), Arc::clone(&images));
    let watched = folder.builder().on_machine(None, move |_, _| {
        seen.lock().unwrap().push(Image::of(&path));
        Ok(())
    });
    drop(watched.build().unwrap());
    for image in images.lock().unwrap().iter() {
        image.write_to(folder.0.path());
        assert_eq!(folder.open().recovery().unwrap().lost_irreplaceable, [id(2), id(4)]);
    }
}

#[test]
fn a_failed_sync_after_a_burst_of_removals_invalidates_the_folder() {
    let (folder, is_failing) = (Folder::with_blocks(4), Arc::new(AtomicBool::new(false)));
    let switch = Arc::clone(&is_failing);
    let builder = folder.builder().syncs_a_second(0).on_machine(Some("boot".into()), move |call, _| {
        if call == "sync" && switch.swap(false, SeqCst) { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    });
    let store = builder.build().unwrap();
    assert!(store.remove(&id(1)) && store.remove(&id(3)));
    is_failing.store(true, SeqCst);
    // The first change a second after the burst syncs it.
    std::thread::sleep(Duration::from_millis(1100));
    put(&store, 5, ON_DISK);
    assert!(store.close().unwrap_err().to_string().contains("a removal could not be recorded"));
}

#[test]
fn a_folder_opens_under_the_budget_that_its_irreplaceable_blocks_filled() {
    for (budget, level) in [(256, StorageLevel::AUTO), (1024, StorageLevel::AUTO), (2048, ON_DISK), (4500, ON_DISK)] {
        let folder = Folder::new();
        let builder = folder.builder().memory(budget << 10).memory_wait(Duration::ZERO);
        let store = builder.clone().build().unwrap();
        let fits =
            |&number: &u32| store.blocks(Bytes).put(id(number), level, Origin::Irreplaceable, [[7; 100]]).is_ok();
        let count = (0..).take_while(fits).count();
        store.close().unwrap();
        let store = builder.build().unwrap();
        assert_eq!((store.stats().blocks, bytes_of(&store, &id(0))), (count, Some(vec![7; 100])));
    }
}

#[test]
fn the_index_leaves_room_for_blocks_and_gives_back_what_it_took() {
    for level in [StorageLevel::OFF_HEAP, ON_DISK] {
        let folder = Folder::new();
        let store = folder.builder().persistent_disk(folder.0.path(), 256 << 10).build().unwrap();
        let empty = store.stats().disk_bytes;
        let count = if level == ON_DISK { 2000 } else { 10_000 };
        (0..count).for_each(|number| _ = store.put(id(number), level, Origin::Irreplaceable, [1]).unwrap());
        assert!(level == ON_DISK || store.stats().disk_bytes < 16 << 10);
        store.remove_dataset(&DatasetId::rdd(0));
        assert_eq!(store.stats().disk_bytes, empty);
        assert!(store.blocks(Bytes).put(id(0), ON_DISK, Origin::Irreplaceable, [vec![1; 230_000]]).is_ok());
    }
}

#[test]
fn a_crash_or_a_failure_at_any_call_while_opening_loses_nothing() {
    for (blocks, quota, expected) in
        [(0, u64::MAX, &[][..]), (6, u64::MAX, &[0, 1, 2, 3, 4, 5]), (6, 100_000, &[0, 2, 4, 5])]
    {
        let folder = if blocks == 0 { Folder::new() } else { Folder::with_blocks(blocks) };
        let (before, builder) = (Image::of(folder.0.path()), folder.builder().persistent_disk(folder.0.path(), quota));
        for last_call in 0.. {
            let (calls, path, wreck) =
                (Calls::default(), folder.0.path().to_owned(), Arc::new(std::sync::OnceLock::new()));
            let seen = Arc::clone(&wreck);
            before.write_to(folder.0.path());
            drop(
                builder
                    .clone()
                    .on_machine(None, move |_, _| match calls.next() == last_call {
                        true => Err((seen.set(Image::of(&path)), io::ErrorKind::StorageFull.into()).1),
                        false => Ok(()),
                    })
                    .build(),
            );
            for image in [Image::of(folder.0.path())].iter().chain(wreck.get()) {
                image.write_to(folder.0.path());
                assert_eq!(readable(&builder.clone().build().unwrap(), 6), expected, "call {last_call}");
            }
            if wreck.get().is_none() {
                assert!(last_call > 12);
                break;
            }
        }
    }
}

#[test]
fn a_smaller_quota_keeps_the_irreplaceable_and_the_newest_or_is_refused() {
    let folder = Folder::with_blocks(40);
    let with_quota = |quota| folder.builder().persistent_disk(folder.0.path(), quota);
    assert!(folder.refusal(with_quota(300_000)).to_string().contains("do not fit a quota of 300000"));
    assert!(matches!(folder.refusal(with_quota(1000)), Error::Setting { .. }));
    let store = with_quota(530_000).build().unwrap();
    assert_eq!(store.recovery().unwrap().to_string(), "blocks restored: 25; lost: 0 irreplaceable, 15 recomputable");
    assert!(readable(&store, 40).into_iter().eq((0..40).filter(|number| number % 2 == 0 || *number > 30)));
    assert!(files_under(folder.0.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 530_000);
}

#[test]
fn blocks_of_any_size_and_region_are_whole_after_moving_for_a_smaller_quota() {
    for seed in 0..20 {
        let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(seed));
        let (store, mut values) = (folder.open(), vec![Vec::new(); 30]);
        for number in (0..90).map(|step| step % 30) {
            values[number] = noise(random.u64(..), random.usize(1..60_000) >> random.u8(..4));
            let (blocks, value) = (store.blocks(Bytes), [&values[number]]);
            let put = || blocks.put(id(number as u32), ON_DISK, Origin::Irreplaceable, value).map(drop).unwrap();
            // Each thread writes to a region of its own.
            if seed % 2 == 0 { put() } else { std::thread::scope(|scope| drop(scope.spawn(put))) }
        }
        (0..30).step_by(2).for_each(|number| assert!(store.remove(&id(number))));
        store.close().unwrap();
        let quota = values.iter().skip(1).step_by(2).map(Vec::len).sum::<usize>() as u64 + 24_000;
        let store = folder.builder().persistent_disk(folder.0.path(), quota).build().unwrap();
        assert_eq!(store.recovery().unwrap().restored_blocks, 15, "seed {seed}");
        for number in (1..30).step_by(2) {
            let chunk = store.blocks(Bytes).get(&id(number)).unwrap().unwrap().next_chunk().unwrap().unwrap();
            assert!(chunk.get(0) == Some(&values[number as usize]), "seed {seed}");
        }
    }
}

#[test]
fn a_smaller_budget_keeps_track_of_the_irreplaceable_or_is_refused() {
    for origin in [Origin::Recomputable, Origin::Irreplaceable] {
        let folder = Folder::new();
        let store = folder.open();
        (0..4000).for_each(|number| _ = store.put(id(number), ON_DISK, origin, [number]).unwrap());
        let _ = store.blocks(Bytes).put(BlockId::key("large"), ON_DISK, Origin::Irreplaceable, [vec![1; MIB]]).unwrap();
        store.close().unwrap();
        if origin == Origin::Irreplaceable {
            assert!(
                folder
                    .refusal(folder.builder().memory(MIB / 4))
                    .to_string()
                    .contains("262144 bytes cannot keep track of its 4001")
            );
            continue;
        }
        let store = folder.builder().memory(MIB / 4).build().unwrap();
        let recovery = store.recovery().unwrap();
        assert!(
            recovery.restored_blocks > 900 && recovery.restored_blocks + recovery.lost_recomputable == 4001,
            "{recovery}"
        );
        assert!(store.status(&id(0)).is_none() && store.get::<u32>(&id(3999)).unwrap().is_some());
        assert!(matches!(store.blocks(Bytes).get(&BlockId::key("large")), Err(Error::ItemTooLarge { .. })));
    }
}

#[test]
fn restored_blocks_go_in_the_order_of_their_last_use_in_memory() {
    let folder = Folder::new();
    let builder = folder.builder().persistent_disk(folder.0.path(), 80 << 10).eviction(Eviction::Lru);
    let store = builder.clone().build().unwrap();
    [1, 3, 5].into_iter().for_each(|number| put(&store, number, StorageLevel::OFF_HEAP));
    drop(store.get::<Item>(&id(1)));
    store.close().unwrap();
    let store = builder.build().unwrap();
    [7, 9].into_iter().for_each(|number| put(&store, number, ON_DISK));
    assert_eq!(readable(&store, 10), [1, 7, 9]);
}

#[test]
fn damage_loses_only_what_it_touches_and_is_reported() {
    let opened = |folder: Folder| {
        let store = folder.open();
        let found = (store.recovery().unwrap().to_string(), readable(&store, 4));
        store.close().unwrap();
        assert!(!folder.open().recovery().unwrap().is_index_incomplete, "it is reported once");
        found
    };
    let edited = |extension, edit: fn(&mut Vec<u8>)| {
        let folder = Folder::with_blocks(4);
        folder.edit(extension, edit);
        opened(folder)
    };
    let report = |restored, irreplaceable, recomputable, more| {
        format!("blocks restored: {restored}; lost: {irreplaceable} irreplaceable, {recomputable} recomputable{more}")
    };
    let more = "; the index is incomplete, so more may be lost";
    let last_used = |bytes: &[u8]| bytes.iter().rposition(|&byte| byte > 0).unwrap();
    assert_eq!(edited("region", |bytes| bytes[30_000] ^= 1), (report(4, 0, 0, ""), vec![0, 2, 3]));
    assert_eq!(edited("region", |bytes| bytes.truncate(45_000)), (report(2, 1, 1, ""), vec![0, 1]));
    assert_eq!(edited("region", |bytes| bytes.truncate(bytes.len() - 40)), (report(3, 0, 1, ""), vec![0, 1, 2]));
    assert_eq!(edited("index", |bytes| bytes[3] ^= 1), (report(4, 0, 0, ""), vec![0, 1, 2, 3]));
    for edit in [|bytes: &mut [u8]| bytes[0] ^= 1, |bytes: &mut [u8]| bytes.fill(0)] {
        let folder = Folder::with_blocks(4);
        folder.edit("index", |bytes| {
            let at = last_used(bytes) - 10;
            edit(&mut bytes[at..]);
        });
        assert_eq!(opened(folder), (report(3, 0, 0, more), vec![0, 1, 2]));
    }
    for (extension, expected) in
        [("region", report(0, 2, 2, "")), ("index", report(0, 0, 0, "; the last store was not closed") + more)]
    {
        let folder = Folder::with_blocks(4);
        std::fs::remove_file(folder.file(extension)).unwrap();
        assert_eq!(opened(folder), (expected, vec![]));
    }
}

#[test]
fn blocks_that_did_not_come_back_take_no_memory() {
    let folder = Folder::new();
    let store = folder.open();
    let empty = store.stats().used_bytes;
    (0..5000).for_each(|number| _ = store.put(id(number), ON_DISK, Origin::Recomputable, [number]).unwrap());
    store.close().unwrap();
    std::fs::remove_file(folder.file("region")).unwrap();
    assert_eq!(folder.open().stats().arena_bytes, empty);
}

#[test]
fn a_later_format_or_a_lost_header_is_refused_and_other_files_are_never_touched() {
    for (edit, reason) in [
        ((|bytes| bytes[8] = 2) as fn(&mut Vec<u8>), "has format version 2, and this release reads 1"),
        (|bytes| bytes[20] ^= 1, "is missing or damaged"),
        (Vec::clear, "is missing or damaged"),
        (|bytes| *bytes = b"my notes".to_vec(), "is not an offheap header"),
    ] {
        let folder = Folder::with_blocks(1);
        folder.edit("folder", edit);
        assert!(
            matches!(folder.refusal(folder.builder()), Error::Folder { reason: found, .. } if found.contains(reason))
        );
        std::fs::remove_file(folder.file("folder")).unwrap();
        assert!(matches!(folder.refusal(folder.builder()), Error::Folder { .. }));
    }
    let folder = Folder::new();
    let names = ["0.region", "offheap.index", "offheap-0.region", "1.spill", "notes.txt"];
    names.iter().for_each(|name| std::fs::write(folder.0.path().join(name), name).unwrap());
    for _ in 0..2 {
        let store = folder.open();
        put(&store, 0, ON_DISK);
        assert!(store.remove(&id(0)) && store.close().is_ok());
    }
    assert!(names.iter().all(|name| std::fs::read_to_string(folder.0.path().join(name)).unwrap() == *name));
}

#[test]
fn types_are_checked_by_their_schemas() {
    #[derive(Record)]
    struct Renamed {
        number: i64,
        filler: Vec<u8>,
    }
    #[derive(Record)]
    struct Changed {
        number: i32,
        filler: Vec<u8>,
    }
    let folder = Folder::new();
    let store = folder.open();
    put(&store, 1, StorageLevel::OFF_HEAP);
    store.close().unwrap();
    let store = folder.open();
    for _ in 0..2 {
        let error = store.get_or_compute(id(1), ON_DISK, Vec::<Changed>::new).unwrap_err().to_string();
        assert!(error.contains("holds rows of (number bigint") && error.contains("number int"), "{error}");
        assert!(matches!(store.blocks(Bytes).get(&id(1)), Err(Error::WrongType { .. })));
        // The first to read it has it in memory.
        assert_eq!(store.get::<Renamed>(&id(1)).unwrap().unwrap().placement(), Some(Placement::OffHeap));
        assert_eq!(store.blocks(Rows::new(&Item::schema())).get(&id(1)).unwrap().unwrap().items(), Some(20));
        assert_eq!(readable(&store, 2), [1]);
    }
}

#[test]
fn rkyv_values_persist_only_under_their_version() {
    let (folder, kept) = (Folder::new(), Origin::Irreplaceable);
    let store = folder.open();
    let _ = store.blocks(Rkyv::<u32>::new()).put(id(0), ON_DISK, kept, [7_u32]).unwrap();
    let _ = store.blocks(Rkyv::<u32>::versioned(1)).put(id(1), StorageLevel::OFF_HEAP, kept, [7_u32]).unwrap();
    store.close().unwrap();
    let store = folder.open();
    assert_eq!(store.recovery().unwrap().lost_irreplaceable, [id(0)]);
    for _ in 0..2 {
        assert!(
            [Rkyv::<u32>::new(), Rkyv::versioned(2)]
                .into_iter()
                .all(|codec| matches!(store.blocks(codec).get(&id(1)), Err(Error::WrongType { .. })))
        );
        let chunk =
            store.blocks(Rkyv::<u32>::versioned(1)).get(&id(1)).unwrap().unwrap().next_chunk().unwrap().unwrap();
        assert_eq!(chunk.get(0).unwrap().to_native(), 7);
    }
}

#[test]
fn only_a_dataset_with_the_same_name_and_version_finds_its_partitions() {
    let (folder, calls) = (Folder::new(), Arc::new(Calls::default()));
    let squares = |store: &BlockManager, partitions| {
        let calls = Arc::clone(&calls);
        Dataset::from_fn(store, partitions, move |partition| (calls.next(), [i64::from(partition).pow(2)]).1)
    };
    let computes = |dataset: Dataset<i64>| {
        let before = calls.total();
        let expected: Vec<_> = (0..i64::from(dataset.partitions())).map(|partition| partition.pow(2)).collect();
        assert_eq!(dataset.persist(StorageLevel::OFF_HEAP).unwrap().collect().unwrap(), expected);
        calls.total() - before
    };
    let versioned =
        |store: &BlockManager, partitions, name, version| squares(store, partitions).versioned(name, version).unwrap();
    let store = folder.open();
    assert_eq!([(); 2].map(|()| computes(versioned(&store, 3, "a@b", "c"))), [3, 0]);
    let (unnamed, broadcast) = (squares(&store, 3).named("a").persist(ON_DISK).unwrap(), Broadcast::new(&store, 1));
    assert!(unnamed.count().and(broadcast.as_ref().map_err(Error::clone)).is_ok());
    let _ = store.put(DatasetId::temporary("a").partition(0), ON_DISK, Origin::Irreplaceable, [1]).unwrap();
    assert!(matches!(unnamed.clone().versioned("a", "1"), Err(Error::Setting { .. })));
    store.close().unwrap();

    let store = folder.open();
    assert_eq!(store.recovery().unwrap().to_string(), "blocks restored: 3; lost: 0 irreplaceable, 0 recomputable");
    let others = [(3, "a@b", "d"), (3, "a", "b@c"), (2, "a@b", "c"), (3, "a@b", "c")];
    assert_eq!(
        others.map(|(partitions, name, version)| computes(versioned(&store, partitions, name, version))),
        [3, 3, 2, 0]
    );
    versioned(&store, 3, "a@b", "c").unpersist();
    store.close().unwrap();
    assert_eq!(computes(versioned(&folder.open(), 3, "a@b", "c")), 3);
}

#[test]
fn a_block_that_a_checkpoint_made_recomputable_comes_back_so() {
    let folder = Folder::new();
    let store = folder.builder().checkpoints(Checkpoints::directory(folder.0.path().join("saved"))).build().unwrap();
    let sample = Dataset::from_fn(&store, 2, |_| 0..5_i64).non_repeatable().versioned("sample", "1").unwrap();
    sample.persist(ON_DISK).unwrap().count().unwrap();
    sample.checkpoint("sample").unwrap();
    let dataset = sample.id().clone();
    drop((sample, store));
    let origins: Vec<_> = folder.open().dataset_status(&dataset).into_iter().map(|(_, status)| status.origin).collect();
    assert_eq!(origins, [Origin::Recomputable; 2]);
}

#[test]
fn an_encrypted_folder_shows_no_value_name_or_schema_and_needs_its_key() {
    let (folder, secret) = (Folder::new(), "attack at dawn");
    let with_key = |key| folder.builder().encryption_key([key; 32]);
    let shows = |builder: Builder| {
        let store = builder.build().unwrap();
        for (number, level) in [ON_DISK, StorageLevel::MEMORY_AND_DISK_SER].into_iter().enumerate() {
            let id = DatasetId::named(secret).partition(number as u32);
            let _ = store
                .put(id.clone(), level, Origin::Irreplaceable, (0..9000).map(|row| (row, secret.to_owned())))
                .unwrap();
            store.reclaim(usize::MAX);
            store.get::<(i32, String)>(&id).unwrap().unwrap().for_each(|(_, text)| assert_eq!(text, secret)).unwrap();
        }
        let bytes: Vec<u8> =
            files_under(folder.0.path()).iter().flat_map(|file| std::fs::read(file).unwrap()).collect();
        [secret, "string"].map(|text| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
    };
    assert_eq!(shows(folder.builder().disk(folder.0.path(), u64::MAX)), [true, false]);
    assert_eq!(shows(folder.builder().disk(folder.0.path(), u64::MAX).encrypted()), [false; 2]);
    assert_eq!(shows(with_key(77)), [false; 2]);
    assert!(
        [with_key(2), folder.builder()]
            .into_iter()
            .all(|builder| matches!(folder.refusal(builder), Error::WrongKey { .. }))
    );
    assert!(matches!(folder.refusal(folder.builder().encrypted()), Error::Setting { .. }));
    assert!(!format!("{:?}", with_key(77)).contains("77, 77"));
    folder.edit("region", |bytes| bytes[100] ^= 1);
    let read = |store: BlockManager| {
        [0, 1].map(|number| store.get::<(i32, String)>(&DatasetId::named(secret).partition(number)))
    };
    assert!(matches!(read(with_key(77).build().unwrap()), [Err(Error::Damaged { .. }), Ok(Some(_))]));
    assert_eq!(shows(folder.builder().persistent_disk(folder.0.path().join("plain"), u64::MAX)), [true; 2]);
    assert!(matches!(
        with_key(77).persistent_disk(folder.0.path().join("plain"), u64::MAX).build(),
        Err(Error::WrongKey { .. })
    ));
}

#[test]
fn a_forged_folder_is_refused_or_read_safely() {
    assert_eq!(crate::forgery::read_forged(&[]), 7);
    let seeds = std::env::var("OFFHEAP_SEEDS").map_or(300, |count| count.parse().unwrap());
    let whole = (0..seeds)
        .inspect(|seed| println!("seed {seed}"))
        .map(|seed| crate::forgery::read_forged(&noise(seed, 4 + seed as usize % 12)));
    assert!((4 * seeds..7 * seeds).contains(&(whole.sum::<usize>() as u64)));
}
