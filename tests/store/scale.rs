//! Very many blocks, and a very large one.

use offheap::codec::Bytes;
use offheap::{BlockId, DatasetId, Origin, Placement, StorageLevel};

use crate::support::*;

fn small_blocks_under_32_open_files(count: u32) {
    in_own_process(r#"ulimit -n 32 && exec "$@""#, || {
        for (level, placement) in
            [(StorageLevel::OFF_HEAP, Placement::OffHeap), (StorageLevel::DISK_ONLY, Placement::Disk)]
        {
            let store = Fixture::new(1500 * count as usize);
            let (blocks, id) = (store.blocks(Bytes), |number| BlockId::rdd(number % 10, number));
            for number in 0..count {
                let stored = blocks.put(id(number), level, Origin::Irreplaceable, [number.to_le_bytes()]).unwrap();
                assert_eq!(stored.placement(), Some(placement));
            }
            for number in 0..count {
                let chunk = blocks.get(&id(number)).unwrap().unwrap().next_chunk().unwrap().unwrap();
                assert_eq!(chunk.get(0).unwrap(), number.to_le_bytes());
            }
            assert_eq!(
                (0..10).map(|dataset| store.remove_dataset(&DatasetId::rdd(dataset))).sum::<usize>(),
                count as usize
            );
            store.assert_empty();
        }
    });
}

#[test]
fn ten_thousand_small_blocks_need_few_open_files() {
    small_blocks_under_32_open_files(10_000);
}

#[test]
#[ignore = "large: a minute without optimization"]
fn large_a_million_small_blocks_need_few_open_files() {
    small_blocks_under_32_open_files(1_000_000);
}

#[test]
#[ignore = "large: 4.5 GiB of memory and of disk"]
fn large_one_block_over_4_gib_is_read_in_memory_and_on_disk() {
    const ITEMS: u64 = 4200 << 10;
    let (store, id) = (Fixture::new(4500 * MIB), BlockId::rdd(0, 0));
    let (blocks, item) = (store.blocks(Bytes), |number: u64| number.to_le_bytes().repeat(128));
    let _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, (0..ITEMS).map(item)).unwrap();
    assert!(store.status(&id).unwrap().memory_bytes > 4 << 30);
    for placement in [Placement::OffHeap, Placement::Disk] {
        let (mut reader, mut expected) = (blocks.get(&id).unwrap().unwrap(), (0..ITEMS).map(item));
        assert_eq!(reader.placement(), Some(placement));
        reader.seek(ITEMS - 1);
        assert!(reader.next_chunk().unwrap().unwrap().get(0).unwrap() == item(ITEMS - 1));
        reader.seek(0);
        reader.for_each(|bytes| assert!(bytes == expected.next().unwrap())).unwrap();
        assert!(expected.next().is_none());
        store.set_memory(64 * MIB).unwrap();
    }
}
