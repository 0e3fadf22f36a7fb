//! Counts heap allocations, to show what rows cost and that objects are charged for all of theirs.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

use offheap::codec::{Bytes, Records};
use offheap::{BlockId, BlockManager, Origin, Record, StorageLevel};

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn calls_during(work: impl FnOnce()) -> usize {
    let before = CALLS.get();
    work();
    CALLS.get() - before
}

#[derive(Record)]
struct Event {
    id: i64,
    name: String,
    tags: Vec<Option<String>>,
}

#[test]
fn off_heap_encode_and_scan_allocate_nothing_for_each_row() {
    let events: Vec<Event> =
        (0..100_000).map(|id| Event { id, name: id.to_string(), tags: vec![None, Some("tag".into())] }).collect();
    for layout in [offheap::row::Layout::Compact, offheap::row::Layout::Spark] {
        let store = BlockManager::builder().memory(256 << 20).build().unwrap();
        let (blocks, id) = (store.blocks(Records::<Event>::new()).layout(layout), BlockId::rdd(0, 0));
        let encoding = calls_during(|| {
            _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, &events).unwrap()
        });
        assert!(encoding < events.len() / 1000, "{encoding} allocations");
        let mut bytes = 0;
        let scanning = calls_during(|| {
            blocks
                .get(&id)
                .unwrap()
                .unwrap()
                .for_each(|event| bytes += event.name().len() + event.tags().len())
                .unwrap()
        });
        assert_eq!((scanning, bytes), (0, events.iter().map(|event| event.name.len() + 2).sum()));
    }
}

/// The heap that `fill` leaves behind, and what the store charged outside its arena.
fn heap_and_charge(fill: impl FnOnce(&BlockManager)) -> (usize, usize) {
    let directory = tempfile::tempdir().unwrap();
    let store = BlockManager::builder().memory(256 << 20).disk(directory.path(), u64::MAX).build().unwrap();
    let before = LIVE_BYTES.get();
    fill(&store);
    ((LIVE_BYTES.get() - before) as usize, store.stats().used_bytes - store.stats().arena_bytes)
}

#[test]
fn objects_are_charged_at_least_their_heap() {
    let object = |n: i32| {
        let entries = || (0..n % 40).map(|key| (key, key.to_string()));
        (
            String::with_capacity(n as usize % 100),
            entries().collect::<HashMap<_, _>>(),
            entries().collect::<BTreeMap<_, _>>(),
            vec![n; 3],
        )
    };
    let (heap, charge) = heap_and_charge(|store| {
        _ = store.put(BlockId::rdd(0, 0), StorageLevel::MEMORY_ONLY, Origin::Irreplaceable, (0..5000).map(object))
    });
    assert!(heap <= charge && charge < 2 * heap, "{heap} on the heap, {charge} charged");
}

#[test]
fn bookkeeping_is_charged_at_least_its_heap() {
    for level in [StorageLevel::OFF_HEAP, StorageLevel::DISK_ONLY] {
        let (heap, charge) = heap_and_charge(|store| {
            for number in 0..3000 {
                let id = offheap::DatasetId::named(format!("dataset {number}")).key("a block with a long name");
                store.blocks(Bytes).put(id, level, Origin::Recomputable, [b"x"]).unwrap();
            }
        });
        assert!(heap <= charge && charge < 2 * heap, "{level}: {heap} on the heap, {charge} charged");
    }
}
