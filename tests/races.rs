//! The store's real code under shuttle's scheduler. `.ci/shuttle` runs it.
//!
//! Shuttle's timed waits never time out, so a lost wake-up shows as a deadlock.
#![cfg(shuttle)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Costs, Error, Lookup, Origin, Reader, StorageLevel};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

const IN_MEMORY: StorageLevel = StorageLevel::OFF_HEAP_ONLY;
/// The budget holds one block of this length, and not two.
const LARGE: usize = 140_000;

fn explore(test: impl Fn(&BlockManager) + Clone + Send + Sync + 'static) {
    explore_fewer(1, test);
}

/// For a slow test: it tries the usual number of schedules divided by `divisor`.
fn explore_fewer(divisor: usize, test: impl Fn(&BlockManager) + Clone + Send + Sync + 'static) {
    let schedules: usize = std::env::var("OFFHEAP_SCHEDULES").map_or(500, |count| count.parse().unwrap());
    let schedules = schedules.div_ceil(divisor);
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    let run = move || {
        let folder = tempfile::tempdir().unwrap();
        let builder = BlockManager::builder().memory(256 << 10).memory_wait(Duration::ZERO);
        let costs = Costs::measured().recompute(|_| Duration::from_secs(1)).disk_speed(1 << 20, 1 << 20);
        let store = builder.costs(costs.codec_speed(1 << 30, 1 << 30)).disk(folder.path(), u64::MAX).build().unwrap();
        let empty_bytes = store.stats().arena_bytes;
        test(&store);
        store.check_invariants();
        (0..3).for_each(|dataset| _ = store.remove(&id(dataset)));
        assert_eq!((store.stats().arena_bytes, store.stats().disk_bytes), (empty_bytes, 0));
    };
    Runner::new(RandomScheduler::new_from_seed(1, schedules), config.clone()).run(run.clone());
    Runner::new(PctScheduler::new_from_seed(1, 3, schedules), config).run(run);
}

fn at_once<const N: usize>(threads: [&(dyn Fn() + Sync); N]) {
    shuttle::thread::scope(|scope| threads.into_iter().for_each(|thread| _ = scope.spawn(thread)));
}

fn id(dataset: u32) -> BlockId {
    BlockId::rdd(dataset, 0)
}

fn put(store: &BlockManager, dataset: u32, level: StorageLevel, origin: Origin, byte: u8, len: usize) {
    let outcome = store.blocks(Bytes).put(id(dataset), level, origin, vec![byte; len].chunks(LARGE / 4));
    assert!(matches!(outcome, Ok(_) | Err(Error::OutOfMemory { .. })), "{outcome:?}");
}

/// The byte that the whole block is made of.
fn byte_of(reader: Reader<'_, Bytes>, len: usize) -> u8 {
    let mut bytes = Vec::new();
    reader.for_each(|item| bytes.extend(item)).unwrap();
    assert!(bytes == vec![bytes[0]; len]);
    bytes[0]
}

fn read(store: &BlockManager, dataset: u32, len: usize) -> Option<u8> {
    store.blocks(Bytes).get(&id(dataset)).unwrap().map(|reader| byte_of(reader, len))
}

#[test]
fn a_pinned_block_is_not_evicted_and_a_removed_one_stays_whole() {
    explore(|store| {
        put(store, 0, IN_MEMORY, Origin::Recomputable, 1, LARGE);
        let is_removed = AtomicUsize::new(0);
        let pin = || {
            if let Some(reader) = store.blocks(Bytes).get(&id(0)).unwrap() {
                assert!(store.status(&id(0)).is_some() || is_removed.load(SeqCst) == 1);
                assert_eq!(byte_of(reader, LARGE), 1);
            }
        };
        let remove = || {
            is_removed.store(1, SeqCst);
            store.remove(&id(0));
            assert_eq!(read(store, 0, LARGE), None);
        };
        at_once([&pin, &|| put(store, 1, IN_MEMORY, Origin::Recomputable, 2, LARGE), &remove]);
    });
}

#[test]
fn a_block_is_whole_or_gone_while_it_is_compressed() {
    explore(|store| {
        let (len, is_removed) = (LARGE / 2, AtomicUsize::new(0));
        let items = vec![[1; 1000]; len / 1000];
        let stored = store.blocks(Bytes).put(id(0), StorageLevel::AUTO, Origin::Irreplaceable, items).unwrap();
        assert!(stored.placement().is_some());
        let find = || (0..2).for_each(|_| assert!(read(store, 0, len) == Some(1) || is_removed.load(SeqCst) == 1));
        let remove = || {
            find();
            is_removed.store(1, SeqCst);
            store.remove(&id(0));
        };
        at_once([&find, &remove, &|| _ = store.reclaim(len / 2)]);
    });
}

#[test]
fn an_irreplaceable_block_is_found_while_it_spills_and_is_promoted() {
    explore(|store| {
        let len = LARGE / 2;
        put(store, 0, StorageLevel::OFF_HEAP, Origin::Irreplaceable, 1, len);
        let find = || (0..2).for_each(|_| assert_eq!(read(store, 0, len), Some(1)));
        at_once([&find, &find, &|| (0..2).for_each(|_| _ = store.reclaim(usize::MAX))]);
    });
}

#[test]
fn a_replaced_block_does_not_come_back_from_a_spill_or_a_promotion() {
    explore(|store| {
        put(store, 0, StorageLevel::OFF_HEAP, Origin::Irreplaceable, 1, 100);
        let replace = || {
            put(store, 0, StorageLevel::OFF_HEAP, Origin::Irreplaceable, 2, 100);
            assert_eq!(read(store, 0, 100), Some(2));
        };
        at_once([&replace, &|| _ = store.reclaim(usize::MAX), &|| _ = read(store, 0, 100)]);
        store.reclaim(usize::MAX);
        assert_eq!(read(store, 0, 100), Some(2));
    });
}

#[test]
fn writers_that_wait_for_each_others_evictions_all_end() {
    explore(|store| {
        put(store, 0, StorageLevel::OFF_HEAP, Origin::Irreplaceable, 1, LARGE);
        let write = |dataset| put(store, dataset, StorageLevel::OFF_HEAP, Origin::Recomputable, 2, LARGE);
        at_once([&|| write(1), &|| write(2)]);
        assert_eq!(read(store, 0, LARGE), Some(1));
    });
}

#[test]
fn one_thread_computes_and_a_failed_filler_hands_over() {
    explore(|store| {
        let (calls, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let produce = || if calls.fetch_add(1, SeqCst) == 0 { Err("first") } else { Ok([Ok([7; 10])]) };
        let ask = || match store.blocks(Bytes).try_get_or_compute(id(0), IN_MEMORY, produce) {
            Ok(reader) => assert_eq!(byte_of(reader, 10), 7),
            Err(_) => _ = failures.fetch_add(1, SeqCst),
        };
        at_once([&ask, &ask, &ask]);
        assert_eq!((calls.load(SeqCst), failures.load(SeqCst)), (2, 1));
    });
}

#[test]
fn an_awaited_fill_ends_whether_it_is_finished_dropped_or_removed() {
    explore(|store| {
        let fills = Arc::new(AtomicUsize::new(0));
        let ask = || loop {
            match store.blocks(Bytes).lookup(&id(0), IN_MEMORY).unwrap() {
                Lookup::Hit(reader) => return assert_eq!(byte_of(reader, 10), 7),
                Lookup::Wait(waiter) => shuttle::future::block_on(waiter),
                Lookup::Fill(_) if fills.fetch_add(1, SeqCst) == 0 => {}
                Lookup::Fill(mut writer) => _ = writer.push([7; 10]).and_then(|()| writer.finish()).unwrap(),
            }
        };
        at_once([&ask, &ask, &|| _ = store.remove(&id(0))]);
        assert!((2..=3).contains(&fills.load(SeqCst)));
    });
}

#[test]
fn a_block_removed_while_it_is_computed_does_not_come_back() {
    explore(|store| {
        let version = AtomicUsize::new(1);
        let compute = || {
            let produce = || [[version.load(SeqCst) as u8; 10]];
            byte_of(store.blocks(Bytes).get_or_compute(id(0), IN_MEMORY, produce).unwrap(), 10);
        };
        let invalidate = || {
            version.store(2, SeqCst);
            store.remove(&id(0));
        };
        at_once([&compute, &compute, &invalidate]);
        assert_ne!(read(store, 0, 10), Some(1));
    });
}

#[test]
fn small_values_stay_whole_while_compaction_moves_them_and_their_records() {
    // Five pages of records, so that removing half of them leaves whole pages to give back.
    const COUNT: u32 = 320;
    const LEN: usize = 330;
    // It leaves a few pages spare, since a pin holds its value's page and its record's in place.
    const NEW_LEN: usize = 120_000;
    explore_fewer(5, |store| {
        let (blocks, is_done) = (store.blocks(Bytes), AtomicUsize::new(0));
        let small = |number| BlockId::rdd(0, number);
        let keep = |id, bytes: &[u8]| {
            let stored = blocks.put(id, IN_MEMORY, Origin::Irreplaceable, bytes.chunks(NEW_LEN / 8)).unwrap();
            assert!(stored.placement().is_some());
        };
        let check = |number: u32| {
            let reader = blocks.get(&small(number)).unwrap().expect("it was not removed");
            let mut items = 0;
            let check_item = |item: &[u8]| {
                // Compaction may run while the value is borrowed.
                shuttle::thread::sleep(Duration::ZERO);
                assert!(item == [(number / 2) as u8; LEN]);
                items += 1;
            };
            reader.for_each(check_item).unwrap();
            assert_eq!(items, 1);
        };
        (0..COUNT).for_each(|number| keep(small(number), &[(number / 2) as u8; LEN]));
        // No small value can be evicted and no page becomes empty, so only compaction can make room.
        assert!(store.stats().used_bytes + NEW_LEN > store.stats().budget_bytes);
        let survivors = (1..COUNT).step_by(2);
        let find = || {
            for number in survivors.clone().cycle().take_while(|_| is_done.load(SeqCst) == 0).take(4000) {
                check(number);
            }
        };
        let replace = || {
            (0..COUNT).step_by(2).for_each(|number| assert!(store.remove(&small(number))));
            keep(id(1), &vec![2; NEW_LEN]);
            is_done.store(1, SeqCst);
        };
        at_once([&find, &replace]);
        store.check_invariants();
        assert_eq!(read(store, 1, NEW_LEN), Some(2));
        survivors.for_each(|number| {
            check(number);
            store.remove(&small(number));
        });
    });
}

#[test]
fn a_block_whose_pin_drops_as_eviction_reaches_it_can_be_evicted_afterwards() {
    for len in [500, LARGE] {
        explore(move |store| {
            put(store, 0, IN_MEMORY, Origin::Recomputable, 1, len);
            let pin = std::sync::Mutex::new(store.blocks(Bytes).get(&id(0)).unwrap());
            let unpin = || {
                let reader = pin.lock().unwrap().take().expect("it was kept");
                shuttle::thread::sleep(Duration::ZERO);
                assert_eq!(byte_of(reader, len), 1);
            };
            let evict = || match len {
                LARGE => put(store, 1, IN_MEMORY, Origin::Recomputable, 2, LARGE),
                _ => _ = store.reclaim(usize::MAX),
            };
            at_once([&unpin, &evict]);
            store.check_invariants();
            store.reclaim(usize::MAX);
            assert_eq!(store.status(&id(0)), None);
        });
    }
}
