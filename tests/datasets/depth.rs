use offheap::StorageLevel;

use super::*;

const DEPTH: i64 = 100_000;

/// Builds, computes, prints and drops a chain on a small stack.
fn survives(memory: usize, depth: i64, step: impl Fn(&Dataset<i64>, i64) -> Dataset<i64> + Send) {
    let test = move || {
        let (store, _folder) = store(memory);
        let (source, computed) = numbers(&store, 2, 2);
        let chain = (0..depth).fold(source, |chain, number| step(&chain, number));
        assert_eq!(chain.collect().unwrap(), [depth, depth + 1, depth + 2, depth + 3]);
        assert_eq!(computed.take(), [0, 1]);
        assert_eq!(chain.take(1).unwrap(), [depth]);
        assert!(chain.lineage().lines().count() as i64 > depth);
        drop(chain);
        assert_eq!(store.stats().blocks, 0);
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, test).unwrap().join().unwrap()
    });
}

#[test]
fn a_chain_of_100_000_fused_steps() {
    survives(MIB, DEPTH, |chain, number| match number % 100 {
        0 => chain.filter(|_| true).coalesce(2).map_partitions(|_, items| items.map(|n| n + 1)),
        _ => chain.map(|n| n + 1),
    });
}

#[test]
fn a_chain_of_100_000_persisted_steps_in_a_budget_that_holds_few() {
    let levels = [StorageLevel::MEMORY_ONLY, StorageLevel::OFF_HEAP_ONLY];
    survives(16 * MIB, DEPTH, |chain, number| chain.map(|n| n + 1).persist(levels[number as usize % 2]).unwrap());
}

#[test]
fn a_deep_chain_through_second_parents_and_general_steps() {
    let (store, _folder) = store(16 * MIB);
    let ones = Dataset::from_fn(&store, 2, |_| [1, 1]);
    survives(MIB, 3000, |chain, _| {
        ones.zip_partitions(chain, |ones, items| ones.zip(items).map(|(one, n)| one + n)).unwrap().cache().unwrap()
    });
    survives(MIB, 3000, |chain, _| {
        Dataset::from_parents(&store, chain, 2, |partition, chain| chain.read(partition).map(|n| n + 1))
            .cache()
            .unwrap()
    });
}
