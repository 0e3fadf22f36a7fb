//! Stores of thousands of small blocks, where bookkeeping weighs as much as the values.

use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Eviction, Origin, StorageLevel};

use crate::support::*;

fn put(store: &BlockManager, number: u32, level: StorageLevel, origin: Origin, len: usize) {
    let stored = store.blocks(Bytes).put(BlockId::rdd(0, number), level, origin, [vec![number as u8; len]]);
    assert!(stored.unwrap().placement().is_some());
}

#[test]
fn reclaiming_does_not_trade_tiny_values_for_larger_descriptions_of_files() {
    let store = Fixture::new(2 * MIB);
    (0..8000).for_each(|number| put(&store, number, StorageLevel::OFF_HEAP, Origin::Irreplaceable, 24));
    let before = store.stats().used_bytes;
    store.reclaim(MIB / 2);
    assert!(store.stats().used_bytes <= before + before / 50, "{before}, then {:?}", store.stats());
    put(&store, 8000, StorageLevel::OFF_HEAP, Origin::Irreplaceable, 24);
    assert_eq!(store.stats().blocks, 8001);
}

#[test]
fn a_hot_block_stays_when_each_request_has_a_thread_of_its_own() {
    let store = BlockManager::builder().memory(MIB / 4).eviction(Eviction::Lru).build().unwrap();
    put(&store, 0, StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, 700);
    for number in 1..1500 {
        let request = || {
            assert!(store.blocks(Bytes).get(&BlockId::rdd(0, 0)).unwrap().is_some(), "request {number}");
            put(&store, number, StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, 700);
        };
        std::thread::scope(|scope| scope.spawn(request).join().unwrap());
    }
    assert!(store.stats().evictions > 1000);
}

#[test]
fn a_store_that_shrinks_keeps_about_what_a_store_of_that_size_would() {
    let filled = |memory: usize| {
        let store = BlockManager::builder().memory(memory).eviction(Eviction::Lru).build().unwrap();
        (0..memory as u32 / 100).for_each(|n| put(&store, n, StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, 8));
        store
    };
    let (shrunk, fresh) = (filled(16 * MIB), filled(2 * MIB));
    assert_eq!(shrunk.set_memory(2 * MIB).unwrap().budget_bytes, 2 * MIB);
    // It keeps the larger chunks of its first budget, and so a larger reserve.
    assert!(shrunk.stats().blocks > fresh.stats().blocks / 4, "{:?}, {:?}", shrunk.stats(), fresh.stats());
}
