//! Ordinary uses that must go on working when memory or file descriptors are short.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Condvar, Mutex, mpsc};
use std::time::Duration;

use offheap::codec::{Bytes, Records};
use offheap::{
    BlockId, BlockManager, BoxError, DatasetId, Error, Eviction, Lookup, Origin, Placement, Reservation, StorageLevel,
    Stored,
};

use crate::support::*;

const IN_MEMORY: StorageLevel = StorageLevel::OFF_HEAP_ONLY;
/// Only a test that would otherwise hang waits this long.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Bytes that do not compress.
fn random_bytes(len: usize) -> Vec<u8> {
    noise(len as u64, len)
}

/// Puts a recomputable block of one item, and returns where it went.
#[track_caller]
fn put_value(store: &BlockManager, id: BlockId, level: StorageLevel, value: &[u8]) -> Option<Placement> {
    store.blocks(Bytes).put(id, level, Origin::Recomputable, [value]).unwrap().placement()
}

/// A block's items, joined together.
#[track_caller]
fn read_bytes(store: &BlockManager, id: &BlockId) -> Vec<u8> {
    bytes_of(store, id).expect("the block is stored")
}

/// Takes all the execution memory that one task may have, to the last byte.
fn reserve_everything(store: &BlockManager) -> Reservation {
    let (mut reservation, budget) = (store.task().reservation(), store.stats().budget_bytes);
    for power in (0..=budget.ilog2()).rev() {
        while reservation.try_grow(1 << power).is_ok() {}
    }
    assert!(reservation.bytes() > budget * 9 / 10);
    reservation
}

/// Runs `work` while each of `threads` other threads calls `background` over and over.
fn while_others_repeat(threads: usize, background: impl Fn() + Sync, work: impl FnOnce()) {
    /// Stops the other threads even if `work` panics.
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let (is_done, all_started) = (AtomicBool::new(false), Barrier::new(threads + 1));
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(&is_done);
        for _ in 0..threads {
            scope.spawn(|| {
                all_started.wait();
                while !is_done.load(SeqCst) {
                    background();
                }
            });
        }
        all_started.wait();
        work();
    });
}

/// Writes tiny recomputable blocks to disk until the budget has no room to describe another.
fn fill_with_bookkeeping(store: &Fixture) {
    let is_full = (0..20_000).any(|number| {
        let placement = put_value(store, BlockId::rdd(0, number), StorageLevel::DISK_ONLY, b"tiny");
        placement.is_none() || store.stats().disk_evictions > 0
    });
    let stats = store.stats();
    assert!(is_full && stats.used_bytes > stats.budget_bytes * 3 / 4, "{stats:?}");
}

#[test]
fn the_bookkeeping_of_recomputable_files_gives_way_to_a_read() {
    let (store, id, value) = (Fixture::new(MIB), BlockId::key("only copy"), random_bytes(MIB / 6));
    let stored = store.blocks(Bytes).put(id.clone(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, [&value]);
    assert_eq!(stored.unwrap().placement(), Some(Placement::Disk));
    fill_with_bookkeeping(&store);
    assert!(read_bytes(&store, &id) == value);
    store.check_invariants();
}

#[test]
fn the_bookkeeping_of_recomputable_files_gives_way_to_a_task() {
    let store = Fixture::new(MIB);
    fill_with_bookkeeping(&store);
    store.task().reservation().try_grow(MIB / 3).unwrap();
    store.check_invariants();
}

#[test]
fn the_bookkeeping_of_recomputable_files_gives_way_to_the_cache() {
    let (store, id) = (Fixture::new(MIB), BlockId::rdd(1, 0));
    fill_with_bookkeeping(&store);
    assert_eq!(store.put_items(id.clone(), IN_MEMORY, 250).placement(), Some(Placement::OffHeap));
    assert_items(store.read(id), 250);
    store.check_invariants();
}

#[test]
fn a_task_that_holds_all_it_may_can_still_spill() {
    let (store, id) = (Fixture::new(8 * MIB), |run| BlockId::shuffle(0, 0, run));
    let _reservation = reserve_everything(&store);
    let open =
        |run| store.blocks(Records::<Item>::new()).writer(id(run), StorageLevel::DISK_ONLY, Origin::Irreplaceable);
    let mut runs: Vec<_> = (0..20).map(|run| open(run).unwrap()).collect();
    for item in items(500) {
        runs.iter_mut().for_each(|run| run.push(item.clone()).unwrap());
    }
    for run in runs {
        assert_eq!(run.finish().unwrap().placement(), Some(Placement::Disk));
    }
    (0..20).for_each(|run| assert_items(store.read(id(run)), 500));
    store.check_invariants();
}

#[test]
fn a_block_on_disk_may_have_more_chunks_than_the_budget_could_list() {
    const ITEMS: i64 = 12_000;
    for origin in [Origin::Irreplaceable, Origin::Recomputable] {
        for has_full_task in [false, true] {
            let (store, id) = (Fixture::new(MIB / 4), BlockId::rdd(0, 0));
            let _reservation = has_full_task.then(|| reserve_everything(&store));
            let stored = store.put(id.clone(), StorageLevel::DISK_ONLY, origin, items(ITEMS)).unwrap();
            assert_eq!(stored.placement(), Some(Placement::Disk), "{origin:?}");
            assert_items(store.read(id.clone()), ITEMS);
            let mut reader = store.read(id);
            for number in [ITEMS - 1, 0, 7777, 64, 63] {
                reader.seek(number as u64);
                assert_eq!(reader.next_chunk().unwrap().unwrap().get(0).unwrap().number(), number);
            }
            store.check_invariants();
        }
    }
}

#[test]
fn a_read_of_a_very_long_file_goes_on_after_damage() {
    const ITEMS: i64 = 3000;
    let (store, id) = (Fixture::new(MIB / 4), BlockId::rdd(0, 0));
    let reader = store.get_or_compute(id, StorageLevel::DISK_ONLY, || items(ITEMS)).unwrap();
    let file = std::fs::File::options().write(true).open(&store.files()[0]).unwrap();
    let middle = file.metadata().unwrap().len() / 2;
    std::os::unix::fs::FileExt::write_all_at(&file, &[0xff; 8], middle).unwrap();
    assert_items(reader, ITEMS);
    assert_eq!(store.stats().damaged_reads, 1);
}

#[test]
fn recomputable_blocks_are_evicted_behind_many_that_a_full_disk_cannot_take() {
    let store = Fixture::with(BlockManager::builder().memory(4 * MIB).eviction(Eviction::Lru), 0);
    let (blocks, value) = (store.blocks(Bytes), random_bytes(2000));
    for number in 0..1000 {
        let stored =
            blocks.put(BlockId::shuffle(0, 0, number), StorageLevel::OFF_HEAP, Origin::Irreplaceable, [&value]);
        assert_eq!(stored.unwrap().placement(), Some(Placement::OffHeap));
    }
    for number in 0..2000 {
        assert_eq!(put_value(&store, BlockId::rdd(0, number), IN_MEMORY, &value), Some(Placement::OffHeap));
    }
    assert!(store.stats().evictions > 1000);
    (0..1000).for_each(|number| assert!(read_bytes(&store, &BlockId::shuffle(0, 0, number)) == value));
    store.check_invariants();
}

#[test]
fn an_irreplaceable_put_takes_the_room_of_a_promoted_block_behind_many_that_cannot_spill() {
    let store = Fixture::with(BlockManager::builder().memory(4 * MIB).eviction(Eviction::Lru), MIB as u64);
    let (blocks, id) = (store.blocks(Bytes), |number| BlockId::shuffle(0, 0, number));
    let put = |id, level, len| blocks.put(id, level, Origin::Irreplaceable, [random_bytes(len)]);
    let promoted = BlockId::key("promoted");
    {
        let _reservation = reserve_everything(&store);
        let stored = blocks.put(promoted.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, vec![[1; 1000]; 1020]);
        assert_eq!(stored.unwrap().placement(), Some(Placement::Disk));
    }
    (0..500).for_each(|number| assert!(put(id(number), StorageLevel::OFF_HEAP, 4000).is_ok()));
    read_bytes(&store, &promoted);
    assert_eq!(store.placement(promoted.clone()), Some(Placement::OffHeap));
    (500..850).for_each(|number| assert!(put(id(number), StorageLevel::OFF_HEAP, 4000).is_ok(), "{number}"));
    assert_eq!(store.placement(promoted), Some(Placement::Disk));
}

#[test]
fn thousands_of_open_writers_with_little_data_all_succeed() {
    // A store of this size starts a block with a chunk of 16 KiB, and has no room to give each writer one.
    const WRITERS: u32 = 3000;
    let (store, id) = (Fixture::new(32 * MIB), |number| BlockId::shuffle(0, 0, number));
    let open = |number| store.blocks(Bytes).writer(id(number), StorageLevel::OFF_HEAP, Origin::Irreplaceable).unwrap();
    let mut writers: Vec<_> = (0..WRITERS).map(open).collect();
    for _ in 0..3 {
        (0..WRITERS)
            .zip(&mut writers)
            .for_each(|(number, writer)| writer.push(number.to_le_bytes().repeat(10)).unwrap());
    }
    store.assert_within_budget();
    for writer in writers {
        assert!(matches!(writer.finish().unwrap(), Stored::Kept(_)));
    }
    (0..WRITERS).for_each(|number| assert_eq!(read_bytes(&store, &id(number)), number.to_le_bytes().repeat(30)));
    store.check_invariants();
}

#[test]
fn waiters_for_a_value_that_is_not_kept_load_it_at_the_same_time() {
    const WAITERS: usize = 6;
    let (store, id) = (Fixture::new(8 * MIB), BlockId::key("popular"));
    let _reservation = reserve_everything(&store);

    // Joining from inside the first load makes sure that every waiter has queued before it ends.
    let mut waiters = Vec::new();
    let first_load = || {
        for _ in 0..WAITERS {
            let Ok(Lookup::Wait(waiter)) = store.blocks(Records::<Item>::new()).lookup(&id, IN_MEMORY) else {
                panic!("the block is being filled, so a lookup must wait")
            };
            waiters.push(waiter);
        }
        items(30)
    };
    assert_items(store.get_or_compute(id.clone(), IN_MEMORY, first_load).unwrap(), 30);
    assert_eq!((waiters.len(), store.placement(id.clone())), (WAITERS, None));

    // No load ends until all have begun. Unlike a `Barrier`, this fails if they take turns.
    let (begun, changed) = (Mutex::new(0), Condvar::new());
    let load = || {
        let mut count = begun.lock().unwrap();
        *count += 1;
        changed.notify_all();
        let (count, _) = changed.wait_timeout_while(count, TIMEOUT, |count| *count < WAITERS).unwrap();
        assert_eq!(*count, WAITERS, "the other waiters are queued behind this load");
        items(30)
    };
    std::thread::scope(|scope| {
        for waiter in waiters {
            scope.spawn(|| {
                waiter.wait().unwrap();
                assert_items(store.get_or_compute(id.clone(), IN_MEMORY, load).unwrap(), 30);
            });
        }
    });
}

#[test]
fn a_put_that_can_never_fit_fails_while_other_threads_keep_releasing_memory() {
    let store = BlockManager::builder().memory(16 * MIB).memory_wait(Duration::from_millis(200)).build().unwrap();
    let (blocks, compressed) = (store.blocks(Bytes), BlockId::key("compressed"));
    let stored = blocks.put(BlockId::key("ballast"), IN_MEMORY, Origin::Irreplaceable, vec![[1; 2000]; 6500]);
    assert_eq!(stored.unwrap().placement(), Some(Placement::OffHeap));
    let stored = blocks.put(compressed.clone(), StorageLevel::MEMORY_ONLY_SER, Origin::Irreplaceable, [[2; 30_000]]);
    assert_eq!(stored.unwrap().placement(), Some(Placement::Serialized));

    // Each read takes a buffer to decompress into, and releases it.
    let release_memory = || assert_eq!(read_bytes(&store, &compressed).len(), 30_000);
    while_others_repeat(1, release_memory, || {
        let put = |origin| {
            let (store, (sender, outcome)) = (store.clone(), mpsc::channel());
            std::thread::spawn(move || {
                sender.send(store.blocks(Bytes).put(BlockId::key("large"), IN_MEMORY, origin, [vec![3; 4 * MIB]]))
            });
            outcome.recv_timeout(TIMEOUT).expect("the put gives up")
        };
        let outcomes = [Origin::Irreplaceable, Origin::Recomputable].map(put);
        assert!(
            matches!(outcomes, [Err(Error::OutOfMemory { .. }), Ok(Stored::NotKept(Error::OutOfMemory { .. }))]),
            "{outcomes:?}"
        );
    });
}

#[test]
fn large_items_do_not_make_a_dataset_evict_its_own_blocks() {
    // The dataset is about one and a half budgets, and each item is many chunks long.
    let (store, value) = (Fixture::new(12 * MIB), random_bytes(900_000));
    let hits_in_one_scan = || {
        let before = store.stats().memory_hits;
        for partition in 0..21 {
            let reader = store.blocks(Bytes).get_or_compute(BlockId::rdd(0, partition), IN_MEMORY, || [&value]);
            reader.unwrap().for_each(|item| assert!(item == value)).unwrap();
        }
        store.stats().memory_hits - before
    };
    assert_eq!(hits_in_one_scan(), 0);
    // The first scan may give up a block or two to make room for streaming the rest.
    let (kept, evictions) = (store.stats().blocks as u64, store.stats().evictions);
    assert!(kept >= 10, "{kept} blocks");
    assert_eq!([(); 3].map(|()| hits_in_one_scan()), [kept; 3]);
    assert_eq!(store.stats().evictions, evictions);
}

#[test]
fn a_large_item_is_compressed_in_a_full_store() {
    let (store, filler) = (Fixture::new(16 * MIB), random_bytes(40_000));
    let is_full = (0..1000).any(|number| put_value(&store, BlockId::rdd(0, number), IN_MEMORY, &filler).is_none());
    assert!(is_full);
    let (id, text) = (BlockId::rdd(1, 0), b"0123456789abcdef".repeat(50_000));
    assert_eq!(put_value(&store, id.clone(), StorageLevel::MEMORY_ONLY_SER, &text), Some(Placement::Serialized));
    let status = store.status(&id).unwrap();
    assert!(status.memory_bytes < text.len() / 10, "{status:?}");
    assert!(read_bytes(&store, &id) == text);
}

#[test]
fn an_io_error_that_says_nothing_about_a_file_is_not_damage() {
    for (failing_call, code) in [("read", libc::EAGAIN), ("read", libc::ENOMEM)] {
        for origin in [Origin::Recomputable, Origin::Irreplaceable] {
            let is_failing = Arc::new(AtomicBool::new(true));
            let switch = Arc::clone(&is_failing);
            let builder = BlockManager::builder().memory(MIB).before_io(move |call| {
                if call == failing_call && switch.load(SeqCst) {
                    Err(io::Error::from_raw_os_error(code))
                } else {
                    Ok(())
                }
            });
            let (store, id) = (Fixture::with(builder, u64::MAX), BlockId::rdd(0, 0));
            let stored = store.put(id.clone(), StorageLevel::DISK_ONLY, origin, items(40)).unwrap();
            assert_eq!(stored.placement(), Some(Placement::Disk));
            let files = store.files();

            let outcome = store.get::<Item>(&id).and_then(|reader| numbers(reader.expect("the block is stored")));
            assert!(
                matches!(&outcome, Err(Error::Io { cause, .. }) if cause.raw_os_error() == Some(code)),
                "{failing_call}, {origin:?}: {outcome:?}"
            );
            assert_eq!((store.files(), store.stats().damaged_reads), (files, 0));
            is_failing.store(false, SeqCst);
            assert_items(store.read(id), 40);
        }
    }
}

#[test]
fn asking_for_stats_does_not_repay_an_overdraft() {
    let (store, id) = (Fixture::new(8 * MIB), BlockId::rdd(0, 0));
    assert_eq!(put_value(&store, id.clone(), StorageLevel::DISK_ONLY, &random_bytes(2 * MIB)), Some(Placement::Disk));
    let (mut reader, mut reservation) = (store.blocks(Bytes).get(&id).unwrap().unwrap(), store.task().reservation());
    let chunk = reader.next_chunk().unwrap().unwrap();
    let overdraft = reservation.overdraw(7 * MIB);
    assert!(overdraft > 0);

    // Freeing the chunk's buffer leaves room to repay the overdraft. The next request does that, and `stats` must not.
    drop(chunk);
    let stats = store.stats();
    assert_eq!(stats.overdraft_bytes, overdraft);
    assert_eq!(format!("{:?}", store.stats()), format!("{stats:?}"));
    assert_eq!(reservation.overdraw(0), 0);
}

#[test]
fn a_producer_with_a_weak_handle_does_not_keep_its_store_alive() {
    let (store, dataset) = (Fixture::new(MIB), DatasetId::named("copies"));
    assert_eq!(store.put_items(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, 20).placement(), Some(Placement::Disk));
    let weak = Arc::new(store.downgrade());
    let held_by_producer = Arc::clone(&weak);
    let copy_block = move |_: &BlockId| -> Result<_, BoxError> {
        let store = held_by_producer.upgrade().ok_or("the store is gone")?;
        let original = store.get::<Item>(&BlockId::rdd(0, 0))?.ok_or("the original is gone")?;
        Ok(numbers(original)?.into_iter().map(|number| Ok(item(number))))
    };
    store.blocks(Records::<Item>::new()).register(dataset.clone(), StorageLevel::DISK_ONLY, copy_block).unwrap();
    assert_items(store.read(dataset.partition(0)), 20);
    assert!(store.stats().blocks == 2 && !store.files().is_empty());

    drop(store.store);
    assert!(weak.upgrade().is_none());
    assert_eq!(Arc::strong_count(&weak), 1, "the producer is dropped with the store");
    assert!(files_under(store.directory.path()).is_empty());
}

#[test]
fn thousands_of_pinned_blocks_stay_and_are_evicted_in_lru_order_once_unpinned() {
    const PINS: u32 = 3000;
    let store = Fixture::with(BlockManager::builder().memory(4 * MIB).eviction(Eviction::Lru), 0);
    let put = |id| assert_eq!(put_value(&store, id, IN_MEMORY, &[5; 600]), Some(Placement::OffHeap));
    let is_stored = |id: &&BlockId| store.status(id).is_some();
    let mut ids: Vec<_> = (0..PINS).map(|number| BlockId::rdd(0, number)).collect();
    ids.iter().cloned().for_each(put);

    // The order of the reads differs from that of the puts, and from that in which the pins are dropped.
    let mut random = fastrand::Rng::with_seed(1);
    random.shuffle(&mut ids);
    let mut pins: Vec<_> = ids.iter().map(|id| store.blocks(Bytes).get(id).unwrap().unwrap()).collect();
    random.shuffle(&mut pins);
    let mut newcomers = (0..).map(|number| BlockId::rdd(1, number));
    newcomers.by_ref().take(4 * PINS as usize).for_each(put);
    assert!(store.stats().evictions > u64::from(PINS));
    assert_eq!(ids.iter().filter(is_stored).count(), ids.len());

    drop(pins);
    let mut evicted = 0;
    while evicted < ids.len() {
        newcomers.by_ref().take(250).for_each(put);
        let oldest_left = ids.iter().position(|id| is_stored(&id)).unwrap_or(ids.len());
        assert!(oldest_left > evicted, "newer blocks were evicted before the {oldest_left}th");
        assert_eq!(ids.iter().filter(is_stored).count(), ids.len() - oldest_left, "a block was evicted out of turn");
        evicted = oldest_left;
    }
    store.check_invariants();
}

#[test]
fn a_small_block_costs_at_most_128_bytes_over_its_value() {
    // Pages and tables grow in steps, so the cost is an average over many blocks.
    const BLOCKS: usize = 10_000;
    let costs = [1, 24, 100, 333, 1000, 2049, 4096].map(|len| {
        let (store, value) = (Fixture::new(64 * MIB), random_bytes(len));
        let before = store.stats().used_bytes;
        for number in 0..BLOCKS {
            let id = BlockId::key(format!("{number:08}"));
            assert_eq!(put_value(&store, id, IN_MEMORY, &value), Some(Placement::OffHeap));
        }
        assert_eq!(store.stats().blocks, BLOCKS);
        (len, (store.stats().used_bytes - before).div_ceil(BLOCKS))
    });
    assert!(costs.iter().all(|&(len, cost)| (len..=len + 128).contains(&cost)), "lengths and costs: {costs:?}");
}

#[test]
fn a_removed_blocks_room_is_free_at_once_while_other_threads_read() {
    // A put may not wait, so room that comes back late makes it fail.
    let builder = BlockManager::builder().memory(2 * MIB).memory_wait(Duration::ZERO);
    // Stated costs seed the hash. The index shares pages with the values, so its layout decides the last few places.
    let store = builder.costs(offheap::Costs::measured().recompute(|_| Duration::ZERO)).build().unwrap();
    let (blocks, id) = (store.blocks(Bytes), |number| BlockId::rdd(0, number));
    let put = |number| blocks.put(id(number), IN_MEMORY, Origin::Irreplaceable, [[3; 240]]);
    let capacity = (0..).take_while(|&number| put(number).is_ok()).count() as u32;
    assert!(capacity > 1000 && matches!(put(capacity), Err(Error::OutOfMemory { .. })));

    let read_first_block = || assert!(blocks.get_in_memory(&id(0)).is_some());
    while_others_repeat(2, read_first_block, || {
        for batch in [1, 7, 300].repeat(40) {
            (1..=batch).for_each(|number| assert!(store.remove(&id(number))));
            (1..=batch).for_each(|number| assert_eq!(put(number).unwrap().placement(), Some(Placement::OffHeap)));
        }
    });
    assert_eq!(store.stats().blocks, capacity as usize);
    store.check_invariants();
}
