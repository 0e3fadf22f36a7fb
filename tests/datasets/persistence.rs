use std::sync::Barrier;

use offheap::{Broadcast, Error, Placement, StorageLevel};

use super::*;

#[test]
fn persisting_is_lazy_repeatable_and_changed_only_by_unpersisting() {
    let (store, _folder) = store(4 * MIB);
    let (dataset, computed) = numbers(&store, 3, 10);
    let dataset = dataset.named("sales").cache().unwrap().cache().unwrap();
    assert_eq!((computed.take(), store.stats().blocks), (vec![], 0));
    let refusal = dataset.persist(StorageLevel::DISK_ONLY).unwrap_err().to_string();
    assert!(refusal.contains("sales") && refusal.contains("unpersist it first"), "{refusal}");
    assert_eq!((dataset.count().unwrap(), dataset.count().unwrap(), computed.take()), (30, 30, vec![0, 1, 2]));
    dataset.unpersist();
    assert_eq!((dataset.level(), store.stats().blocks), (StorageLevel::NONE, 0));
    assert_eq!(dataset.persist(StorageLevel::DISK_ONLY).unwrap().count().unwrap(), 30);
    assert_eq!(store.status(&dataset.id().partition(2)).unwrap().placement, Placement::Disk);
    let diskless = BlockManager::builder().memory(MIB).build().unwrap();
    assert!(matches!(numbers(&diskless, 1, 1).0.persist(StorageLevel::OFF_HEAP), Err(Error::Level { .. })));
}

#[test]
fn only_a_lost_partition_is_recomputed_and_from_the_nearest_stored_ancestor() {
    let (store, _folder) = store(4 * MIB);
    let ((source, sourced), mapped) = (numbers(&store, 4, 10), Computed::default());
    let (source, noted) = (source.cache().unwrap(), mapped.clone());
    let doubled =
        source.map_partitions(move |partition, items| (noted.note(partition), items).1).map(|n| 2 * n).cache().unwrap();
    let whole = doubled.collect().unwrap();
    assert_eq!([sourced.take(), mapped.take()], [[0, 1, 2, 3]; 2]);
    [doubled.id().partition(1), doubled.id().partition(2), source.id().partition(2), source.id().partition(3)]
        .iter()
        .for_each(|id| assert!(store.remove(id)));
    assert_eq!((doubled.collect().unwrap(), mapped.take(), sourced.take()), (whole, vec![1, 2], vec![2]));
}

#[test]
fn blocks_go_when_nothing_reaches_their_dataset() {
    let (store, _folder) = store(4 * MIB);
    let child = numbers(&store, 2, 10).0.persist(StorageLevel::DISK_ONLY).unwrap().map(|n| n).cache().unwrap();
    child.count().unwrap();
    assert_eq!(store.stats().blocks, 4);
    drop(child);
    assert_eq!((store.stats().blocks, store.stats().disk_bytes), (0, 0));
}

#[test]
fn a_waiting_unpersist_outlasts_a_reader() {
    for level in [StorageLevel::OFF_HEAP, StorageLevel::DISK_ONLY] {
        let (store, _folder) = store(4 * MIB);
        let (dataset, gate, empty) =
            (numbers(&store, 1, 50_000).0.persist(level).unwrap(), Barrier::new(2), store.stats().arena_bytes);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let pause = || {
                    gate.wait();
                    std::thread::sleep(std::time::Duration::from_millis(50));
                };
                assert_eq!(
                    dataset.fold(|| 0, |count, n| count + (n == 0).then(pause).map_or(1, |()| 1), |a, _| a).unwrap(),
                    50_000
                );
            });
            gate.wait();
            if level == StorageLevel::DISK_ONLY {
                dataset.unpersist();
            }
            dataset.unpersist_and_wait().unwrap();
            assert_eq!((store.stats().arena_bytes, store.stats().disk_bytes), (empty, 0));
        });
        let inside = dataset.persist(level).unwrap().try_for_each(|_| dataset.unpersist_and_wait());
        assert!(matches!(inside, Err(Error::StillRead { .. })));
    }
}

#[test]
fn a_recompute_that_differs_is_an_error_and_is_not_kept() {
    let (store, _folder) = store(4 * MIB);
    let drifting = |rows: fn(usize) -> Vec<usize>| {
        let computed = Computed::default();
        Dataset::from_fn(&store, 1, move |partition| rows(computed.note(partition))).cache().unwrap()
    };
    let again = |dataset: &Dataset<usize>| {
        dataset.count().unwrap();
        store.remove_dataset(dataset.id());
        dataset.count().map_err(|error| error.to_string())
    };
    let growing = drifting(|attempt| vec![0; attempt]);
    assert!(again(&growing).unwrap_err().contains("2 rows where it first had 1") && store.stats().blocks == 0);
    growing.unpersist();
    assert_eq!(growing.cache().unwrap().count().unwrap(), 3);
    assert_eq!(again(&drifting(|attempt| vec![attempt])), Ok(1));
    assert!(again(&drifting(|attempt| vec![attempt]).check_contents()).unwrap_err().contains("other values"));
    assert_eq!(again(&drifting(|attempt| vec![attempt % 2, (attempt + 1) % 2]).check_contents()), Ok(2));
}

#[test]
fn a_non_repeatable_dataset_is_computed_once_or_fails() {
    let (store, _folder) = store(MIB);
    let (unkept, computed) = numbers(&store, 2, 10);
    let child = unkept.non_repeatable().map(|n| n);
    assert_eq!(child.count().unwrap(), 20);
    assert!(matches!(child.count(), Err(Error::NotRecomputable { .. })) && computed.take() == [0, 1]);

    let (kept, computed) = numbers(&store, 2, 20_000);
    let kept = kept.non_repeatable().persist(StorageLevel::OFF_HEAP_ONLY).unwrap();
    kept.count().unwrap();
    numbers(&store, 20, 20_000).0.persist(StorageLevel::OFF_HEAP_ONLY).unwrap().count().unwrap();
    assert_eq!((kept.count().unwrap(), computed.take()), (40_000, vec![0, 1]));
    kept.checkpoint("kept").unwrap();
    kept.unpersist();
    assert_eq!((kept.count().unwrap(), kept.count().unwrap(), computed.take()), (40_000, 40_000, vec![]));

    let too_large = numbers(&store, 1, 500_000).0.non_repeatable().cache().unwrap();
    assert!(matches!(too_large.count(), Err(Error::OutOfMemory { .. })));
}

#[test]
fn a_broadcast_survives_any_pressure_and_goes_with_its_last_user() {
    let (store, _folder) = store(MIB);
    let table = Broadcast::new(&store, (0..50_000).collect::<Vec<i64>>()).unwrap();
    let id = Broadcast::id(&table).clone();
    let looked_up =
        numbers(&store, 10, 50_000).0.map(move |n| table[n as usize % 50_000]).persist(StorageLevel::OFF_HEAP).unwrap();
    assert_eq!(looked_up.fold(|| 0, i64::max, i64::max).unwrap(), 49_999);
    store.reclaim(usize::MAX);
    assert!(store.status(&id).unwrap().memory_bytes >= 400_000);
    assert!(Broadcast::new(&store, vec![0_i64; 100_000]).is_err());
    drop(looked_up);
    assert_eq!(store.stats().blocks, 0);
}

#[test]
fn lineage_shows_each_steps_level_and_cached_share() {
    let (store, _folder) = store(4 * MIB);
    let source = numbers(&store, 4, 10).0;
    let odd = source.filter(|n| n % 2 == 1).named("odd").persist(StorageLevel::OFF_HEAP).unwrap();
    let both = odd.union(&source);
    odd.take(1).unwrap();
    let (both_id, odd, source) = (both.id(), odd.id(), source.id());
    let expected = [
        format!("union: {both_id}, 8 partitions"),
        format!("+ filter: {odd} \"odd\", 4 partitions, OFF_HEAP, 1 cached (25%): 1 in memory, 0 on disk"),
        format!("  from_fn: {source}, 4 partitions"),
        format!("+ from_fn: {source}, as above"),
    ];
    assert_eq!(both.lineage().lines().collect::<Vec<_>>(), expected);
}
