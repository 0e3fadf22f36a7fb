use std::sync::OnceLock;
use std::time::Duration;

use offheap::{Error, StorageLevel};
use rayon::prelude::*;

use super::*;

const LEVELS: [StorageLevel; 2] = [StorageLevel::NONE, StorageLevel::OFF_HEAP];

fn in_each_setting(test: impl Fn(&BlockManager, StorageLevel) + Sync) {
    for (threads, level) in [1, 2, 4].into_iter().flat_map(|threads| LEVELS.map(|level| (threads, level))) {
        let (store, _folder) = store(8 * MIB);
        pool(threads).install(|| test(&store, level));
    }
}

#[test]
fn an_action_runs_inside_an_action() {
    in_each_setting(|store, level| {
        let inner = numbers(store, 4, 100).0.persist(level).unwrap();
        let outer = inner.clone().try_map({
            let inner = inner.clone();
            move |n| inner.count().map(|count| n + count as i64)
        });
        assert_eq!(outer.persist(level).unwrap().collect().unwrap(), (400..800).collect::<Vec<_>>());
    });
}

#[test]
fn a_source_may_use_the_pool_while_many_tasks_want_its_blocks() {
    in_each_setting(|store, level| {
        let slow = |n: i64| (std::thread::sleep(Duration::from_micros(50)), n).1;
        let source = Dataset::from_fn(store, 2, move |_| (0..100).into_par_iter().map(slow).collect::<Vec<_>>())
            .persist(level)
            .unwrap();
        (0..16).into_par_iter().for_each(|_| assert_eq!(source.count().unwrap(), 200));
    });
}

#[test]
fn several_actions_at_once_compute_each_persisted_partition_once() {
    let ((store, _folder), pool) = (store(8 * MIB), pool(4));
    let (source, computed) = numbers(&store, 6, 1000);
    // With one computation allowed, a second is an error however the threads are scheduled.
    let slow = source
        .map_partitions(|_, items| (std::thread::sleep(Duration::from_millis(10)), items).1)
        .non_repeatable()
        .cache()
        .unwrap();
    std::thread::scope(|scope| {
        (0..8).for_each(|_| drop(scope.spawn(|| assert_eq!(pool.install(|| slow.count()).unwrap(), 6000))))
    });
    assert_eq!(computed.take(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn actions_stay_right_while_others_persist_unpersist_and_checkpoint() {
    let (store, _folder) = store(MIB);
    let dataset = numbers(&store, 4, 10_000).0.map(|n| n + 1);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (dataset, mut random) = (&dataset, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..25 {
                    match random.u8(..10) {
                        0 => dataset.unpersist_and_wait().unwrap(),
                        1 => dataset.checkpoint("shared").unwrap(),
                        2..5 => {
                            _ = dataset
                                .persist(random.choice([StorageLevel::OFF_HEAP, StorageLevel::MEMORY_ONLY]).unwrap())
                        }
                        _ => {
                            assert_eq!(dataset.fold(|| 0, |sum, n| sum + n, |a, b| a + b).unwrap(), 40_000 * 40_001 / 2)
                        }
                    }
                }
            });
        }
    });
    dataset.unpersist_and_wait().unwrap();
    assert_eq!((store.stats().blocks, store.stats().disk_bytes), (0, 0));
}

#[test]
fn datasets_that_need_each_other_are_an_error() {
    let cycle = |store: &BlockManager, level, partitions| {
        let later: Arc<OnceLock<Dataset<u64>>> = Arc::default();
        let needed = Arc::downgrade(&later);
        let count_the_other =
            move |_| needed.upgrade().unwrap().get().unwrap().map(|n| n).count().map(|count| [Ok(count)]);
        let first = Dataset::try_from_fn(store, partitions, count_the_other).persist(level).unwrap();
        later.set(first.map(|n| n + 1).persist(level).unwrap()).unwrap();
        assert!(matches!(first.count(), Err(Error::Cycle { .. })));
        assert_eq!(numbers(store, 2, 2).0.count().unwrap(), 4);
    };
    in_each_setting(|store, level| [1, 4].into_iter().for_each(|partitions| cycle(store, level, partitions)));
    LEVELS.into_iter().for_each(|level| cycle(&store(MIB).0, level, 1));
}

#[test]
fn a_panic_reaches_the_caller_and_the_next_action_works() {
    in_each_setting(|store, level| {
        let computed = Computed::default();
        let flaky = numbers(store, 3, 10).0.map_partitions(move |partition, items| {
            assert!(partition != 1 || computed.note(partition) > 1);
            items
        });
        let flaky = flaky.persist(level).unwrap();
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| flaky.count())).is_err());
        assert_eq!(flaky.count().unwrap(), 30);
    });
}

#[test]
fn a_slow_fill_that_makes_progress_is_waited_for() {
    let ((store, _folder), computed) = (store(8 * MIB), Computed::default());
    let noted = computed.clone();
    let slowly = |_: &i64| std::thread::sleep(Duration::from_micros(20));
    let source = Dataset::from_fn(&store, 1, move |partition| (noted.note(partition), (0..10_000).inspect(slowly)).1);
    // Each item takes a batch, and the filter finishes no chunk.
    let few = source.map(|n| vec![n as u8; 70_000]).filter(|bytes| bytes.is_empty()).cache().unwrap();
    let wide = Dataset::from_fn(&store, 4, move |_| [few.count().unwrap()]);
    assert_eq!((pool(4).install(|| wide.collect()).unwrap(), computed.take()), (vec![0; 4], vec![0]));
}

#[test]
fn a_fill_that_must_run_once_does_not_steal_an_action_that_needs_it() {
    for through_filter in [false, true] {
        let ((store, _folder), pool) = (store(8 * MIB), pool(2));
        let nap = |millis| std::thread::sleep(Duration::from_millis(millis));
        let source =
            Dataset::from_fn(&store, 1, move |_| (rayon::join(|| nap(20), || nap(200)), [1]).1).non_repeatable();
        let kept = if through_filter { source.filter(|_| true) } else { source }.cache().unwrap();
        std::thread::scope(|scope| {
            for delay in [0, 60] {
                let (pool, kept) = (&pool, &kept);
                scope.spawn(move || (nap(delay), assert_eq!(pool.install(|| kept.count()).unwrap(), 1)));
            }
        });
    }
}

#[test]
fn actions_that_steal_one_another_are_no_cycle() {
    let (store, _folder) = store(8 * MIB);
    // Each action takes up the next while it is still running, as one that waits for the pool does.
    let source = Dataset::from_fn(&store, 1, |_| (rayon::yield_now(), [1]).1);
    pool(1).scope(|scope| (0..500).for_each(|_| scope.spawn(|_| assert_eq!(source.count().unwrap(), 1))));
}

#[test]
fn fills_that_must_run_once_run_no_more_at_a_time_than_the_pool_has_threads() {
    let ((store, _folder), running) = (store(8 * MIB), Arc::new(()));
    let produce = move |_| {
        let _mine = Arc::clone(&running);
        std::thread::sleep(Duration::from_millis(120));
        [Arc::strong_count(&running) as i32 - 1]
    };
    let at_once = Dataset::from_fn(&store, 8, produce).non_repeatable().cache().unwrap();
    assert!(pool(2).install(|| at_once.collect()).unwrap().iter().all(|&count| count <= 2));
}
