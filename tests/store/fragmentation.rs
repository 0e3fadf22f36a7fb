//! Small blocks that are alternately freed and pinned.

use offheap::codec::Bytes;
use offheap::{BlockId, DatasetId, Origin, Placement, Reader, StorageLevel};

use crate::support::*;

const BUDGET: usize = 16 * MIB;
const LEVEL: StorageLevel = StorageLevel::OFF_HEAP_ONLY;

fn riddled(len: usize) -> (Fixture, Vec<Reader<'static, Bytes>>) {
    let store = Fixture::new(BUDGET);
    let (blocks, id) = (store.blocks(Bytes), |number| BlockId::rdd(0, number));
    let put = |number| blocks.put(id(number), LEVEL, Origin::Irreplaceable, [vec![7; len]]);
    let count = (0..).take_while(|&number| put(number).is_ok()).count() as u32;
    let pins = (0..count).step_by(2).map(|number| blocks.get(&id(number)).unwrap().unwrap()).collect();
    store.remove_dataset(&DatasetId::rdd(0));
    (store, pins)
}

#[test]
fn a_large_block_fits_among_pinned_blocks_of_any_small_size() {
    for len in [100, 1000, 2000, 4096, 6000, 20_000, 100_000] {
        let (store, pins) = riddled(len);
        // The pinned blocks' records stay too, which for the smallest values is a sixth of the budget.
        let count = (BUDGET * 35 / 100).min(pins.len() * len) as i64 / 1000;
        let stored = store.put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items(count));
        assert_eq!(stored.unwrap().placement(), Some(Placement::OffHeap), "{len}");
        store.check_invariants();
        assert_items(store.read(BlockId::rdd(1, 0)), count);
        store.reclaim(usize::MAX);
        assert_items(store.read(BlockId::rdd(1, 0)), count);
        pins.into_iter().for_each(|pin| pin.for_each(|bytes| assert!(bytes == vec![7; len])).unwrap());
        store.remove(&BlockId::rdd(1, 0));
        store.assert_empty();
    }
}

#[test]
fn one_large_item_fits_in_the_whole_pages_between_pinned_blocks() {
    let (store, _pins) = riddled(20_000);
    let stored = store.blocks(Bytes).put(BlockId::rdd(1, 0), LEVEL, Origin::Irreplaceable, [vec![1; BUDGET / 3]]);
    assert_eq!(stored.unwrap().placement(), Some(Placement::OffHeap));
}
