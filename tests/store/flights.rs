use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};

use offheap::codec::Records;
use offheap::{BlockId, BlockManager, Error, Lookup, Origin, StorageLevel, Stored};
use rayon::prelude::*;

use crate::support::*;

const LEVEL: StorageLevel = StorageLevel::OFF_HEAP;

#[test]
fn many_threads_compute_a_block_once_and_a_failed_filler_hands_over() {
    let (store, calls, start) = (Fixture::new(4 * MIB), Calls::default(), Barrier::new(64));
    let produce = || match calls.next() {
        0 => Err(std::io::Error::other("first")),
        1 => panic!("second"),
        _ => Ok(items(500).map(Ok)),
    };
    let read = || {
        start.wait();
        store.try_get_or_compute(BlockId::rdd(0, 0), LEVEL, produce).map(|reader| assert_items(reader, 500))
    };
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        (0..64).map(|_| scope.spawn(read)).collect::<Vec<_>>().into_iter().map(|thread| thread.join()).collect()
    });
    assert_eq!(calls.total(), 3);
    assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Ok(Ok(())))).count(), 62);
    assert!(
        outcomes
            .iter()
            .any(|outcome| matches!(outcome, Ok(Err(Error::Producer { cause, .. })) if cause.to_string() == "first"))
    );
}

#[test]
fn a_producer_that_fails_half_way_leaves_nothing_and_its_stream_stays_failed() {
    let store = Fixture::new(MIB);
    let produce = || Ok(items(2000).map(|item| if item.number == 1500 { Err("broken") } else { Ok(item) }));
    assert!(matches!(store.try_get_or_compute(BlockId::rdd(0, 0), LEVEL, produce), Err(Error::Producer { .. })));
    let mut stream = store.try_get_or_compute(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP_ONLY, produce).unwrap();
    assert!(std::iter::from_fn(|| stream.next_chunk().transpose()).any(|chunk| chunk.is_err()));
    assert!(stream.next_chunk().is_err());
    drop(stream);
    store.assert_empty();
}

#[test]
fn a_writer_that_a_panic_went_through_stores_nothing() {
    let store = Fixture::new(MIB);
    let mut writer = store.blocks(Records::new()).writer(BlockId::rdd(0, 0), LEVEL, Origin::Irreplaceable).unwrap();
    assert!(
        catch_unwind(AssertUnwindSafe(|| writer.extend(items(10).inspect(|item| assert!(item.number < 5))))).is_err()
    );
    assert!(writer.finish().is_err());
    store.assert_empty();
}

fn needs(
    store: &BlockManager,
    block: u32,
    level: StorageLevel,
    other: u32,
    both_started: Option<&Barrier>,
) -> Result<(), Error> {
    let produce = || {
        both_started.map(Barrier::wait);
        needs(store, other, level, block, None).map(|()| [Ok(1)])
    };
    store.try_get_or_compute(BlockId::rdd(0, block), level, produce)?.for_each(|_: i32| {})
}

#[test]
fn a_cycle_is_an_error_on_one_thread_across_threads_and_in_a_pool() {
    let store = Fixture::new(4 * MIB);
    let is_cycle = |outcome| matches!(outcome, Err(Error::Cycle { .. }));
    assert!(is_cycle(needs(&store, 0, LEVEL, 0, None)) && is_cycle(needs(&store, 0, StorageLevel::NONE, 1, None)));
    assert!(
        rayon::ThreadPoolBuilder::new()
            .num_threads(1)
            .build()
            .unwrap()
            .install(|| is_cycle(needs(&store, 0, LEVEL, 1, None)))
    );
    let both_started = Barrier::new(2);
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(is_cycle(needs(&store, 0, LEVEL, 1, Some(&both_started)))));
        scope.spawn(|| assert!(is_cycle(needs(&store, 1, LEVEL, 0, Some(&both_started)))));
    });
    store.assert_empty();
}

#[test]
fn rayon_tasks_whose_producers_use_the_pool_do_not_deadlock() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    for _ in 0..20 {
        let store = Fixture::new(4 * MIB);
        let produce = || (0..200).into_par_iter().map(item).collect::<Vec<_>>();
        pool.install(|| {
            (0..64).into_par_iter().for_each(|task| {
                assert_items(store.get_or_compute(BlockId::rdd(0, task % 2), LEVEL, produce).unwrap(), 200)
            })
        });
        assert_eq!(store.stats().blocks, 2);
    }
}

#[test]
fn a_waiter_can_be_awaited_and_is_woken_when_the_filler_finishes_or_is_dropped() {
    struct Wakes(Calls);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.next();
        }
    }
    let store = Fixture::new(MIB);
    let lookup = || store.blocks(Records::<Item>::new()).lookup(&BlockId::rdd(0, 0), LEVEL).unwrap();
    for finishes in [false, true] {
        let (Lookup::Fill(mut filler), Lookup::Wait(waiter)) = (lookup(), lookup()) else {
            panic!("not one filler and one waiter")
        };
        let (wakes, mut waiter) = (Arc::new(Wakes(Calls::default())), pin!(waiter));
        let waker = Waker::from(Arc::clone(&wakes));
        assert!(waiter.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        filler.extend(items(3)).unwrap();
        if finishes {
            _ = filler.finish().unwrap()
        } else {
            drop(filler)
        }
        assert!(wakes.0.total() == 1 && waiter.poll(&mut Context::from_waker(&waker)).is_ready());
    }
    assert!(matches!(lookup(), Lookup::Hit(_)));
}

#[test]
fn a_block_removed_or_replaced_while_being_filled_does_not_come_back() {
    let (store, id) = (Fixture::new(MIB), BlockId::rdd(0, 0));
    let reader =
        store.get_or_compute(id.clone(), LEVEL, || (store.remove_dataset(id.dataset().unwrap()), items(5)).1).unwrap();
    assert_items(reader, 5);
    store.assert_empty();
    let mut slow = store.blocks(Records::new()).writer(id.clone(), LEVEL, Origin::Irreplaceable).unwrap();
    slow.extend(items(1)).unwrap();
    let _ = store.put_items(id.clone(), LEVEL, 2);
    assert!(matches!(slow.finish(), Ok(Stored::NotKept(Error::Superseded { .. }))));
    assert_items(store.read(id), 2);
}

#[test]
fn a_victims_destructor_may_use_the_store() {
    static STORE: std::sync::OnceLock<BlockManager> = std::sync::OnceLock::new();
    #[derive(offheap::Record)]
    struct Noisy(i32);
    impl Drop for Noisy {
        fn drop(&mut self) {
            let store = STORE.get().unwrap();
            // Memory is full at this moment, so the put need not be kept, but it must return.
            let _ =
                store.put(BlockId::key("farewell"), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, [1]).unwrap();
            assert!(store.remove(&BlockId::key("companion")));
        }
    }
    let store = STORE.get_or_init(|| BlockManager::builder().memory(MIB).build().unwrap());
    let _ = store.put(BlockId::key("companion"), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, [1]).unwrap();
    let _ = store.put(BlockId::rdd(0, 0), StorageLevel::MEMORY_ONLY, Origin::Recomputable, [Noisy(1)]).unwrap();
    let _ = store.put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, items(500)).unwrap();
    let _ = store.put(BlockId::rdd(2, 0), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, items(500)).unwrap();
    assert!(store.status(&BlockId::key("companion")).is_none());
}

#[test]
fn a_cycle_through_a_put_is_an_error() {
    let (store, both_started) = (Fixture::new(MIB), Barrier::new(2));
    let is_cycle_to = |block| {
        both_started.wait();
        matches!(store.get_or_compute(BlockId::rdd(0, block), LEVEL, || [false]), Err(Error::Cycle { .. }))
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            store.put(BlockId::rdd(0, 0), LEVEL, Origin::Recomputable, std::iter::once_with(|| is_cycle_to(1))).unwrap()
        });
        scope.spawn(|| drop(store.get_or_compute(BlockId::rdd(0, 1), LEVEL, || [is_cycle_to(0)]).unwrap()));
    });
    let saw_cycle =
        |block| store.get::<bool>(&BlockId::rdd(0, block)).unwrap().unwrap().next_chunk().unwrap().unwrap().get(0);
    assert_ne!(saw_cycle(0), saw_cycle(1));
}

#[test]
fn every_hit_is_counted_however_many_threads_there_are() {
    let (store, all_started) = (Fixture::new(MIB), Barrier::new(100));
    let _ = store.put_items(BlockId::rdd(0, 0), LEVEL, 1);
    let hit = |times| (0..times).for_each(|_| drop(store.read(BlockId::rdd(0, 0))));
    for _ in 0..2 {
        std::thread::scope(|scope| (0..100).for_each(|_| _ = scope.spawn(|| (hit(1), all_started.wait(), hit(499)))));
    }
    assert_eq!(store.stats().memory_hits, 100_000);
}
