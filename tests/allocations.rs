//! Counts heap allocations, to show what rows cost and that objects are charged for all of theirs.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

use offheap::codec::{Bytes, Records};
use offheap::row::{DataType, Field, MAX_DEPTH, MAX_FIELDS, Row, RowBuf, RowError, Schema, Value};
use offheap::{BlockId, BlockManager, Error, Origin, Record, StorageLevel};

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static LARGEST: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        LARGEST.set(LARGEST.get().max(layout.size()));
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
                let _ = store.blocks(Bytes).put(id, level, Origin::Recomputable, [b"x"]).unwrap();
            }
        });
        assert!(heap <= charge && charge < 2 * heap, "{level}: {heap} on the heap, {charge} charged");
    }
}

/// The largest single allocation that `work` makes.
fn largest_during(work: impl FnOnce()) -> usize {
    LARGEST.set(0);
    work();
    LARGEST.get()
}

#[test]
fn the_work_of_refusing_a_schema_does_not_grow_with_its_excess() {
    let nested = |depth: usize| format!("a {}int{}", "array<".repeat(depth), ">".repeat(depth));
    let wide = |columns: usize| "a int,".repeat(columns - 1) + "a int";
    assert!(nested(MAX_DEPTH).parse::<Schema>().is_ok() && wide(MAX_FIELDS).parse::<Schema>().is_ok());
    for ddls in [[nested(MAX_DEPTH + 1), nested(1_000_000)], [wide(MAX_FIELDS + 1), wide(10 * MAX_FIELDS)]] {
        let [just_past, far_past] = ddls.map(|ddl| {
            let mut calls = 0;
            (largest_during(|| calls = calls_during(|| assert!(ddl.parse::<Schema>().is_err()))), calls)
        });
        assert!(far_past.0 <= 2 * just_past.0 && far_past.1 <= just_past.1 + 10, "{just_past:?} {far_past:?}");
    }
    assert!(Schema::new(std::iter::repeat(Field::new("a", DataType::Int32, true))).is_err());
}

#[test]
fn a_row_past_the_limit_is_refused_before_room_is_taken_for_it() {
    let (schema, piece): (Schema, _) = ("a array<binary>".parse().unwrap(), vec![0; 1 << 20]);
    let row = [Value::Array(vec![Value::Bytes(&piece); 2048])];
    let store = BlockManager::builder().memory(8 << 30).build().unwrap();
    let largest = largest_during(|| {
        assert!(matches!(RowBuf::new(&schema, Default::default(), &row), Err(RowError::TooLarge { .. })));
        let rows = store.blocks(offheap::codec::Rows::new(&schema));
        let put = rows.put(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, [&row]);
        assert!(matches!(put, Err(Error::Row(RowError::TooLarge { .. }))));
        // One array that claims 2^40 elements.
        let claim = [0, 16 << 32 | 8, 1_u64 << 40].map(u64::to_le_bytes).concat();
        assert!(matches!(Row::from_unsafe_row(&claim, &schema), Err(RowError::Malformed { .. })));
    });
    assert!(largest < 10_000 && store.stats().arena_bytes + store.stats().idle_bytes < 1 << 20);
}

#[test]
fn a_chunk_that_would_decompress_past_the_budget_is_refused_unread() {
    let builder = BlockManager::builder().disk_compression(offheap::Compression::Zstd);
    let [large, small] = [64 << 20, 8 << 20].map(|memory| builder.clone().memory(memory).build().unwrap());
    let (id, level, mut bomb) = (BlockId::rdd(0, 0), StorageLevel::OFF_HEAP_ONLY, Vec::new());
    let _ = large.blocks(Bytes).put(id.clone(), level, Origin::Irreplaceable, [vec![0; 16 << 20]]).unwrap();
    large.blocks(Bytes).export(&id, &mut bomb).unwrap();
    let (before, mut unread) = (small.stats().arena_bytes, &bomb[..]);
    let largest = largest_during(|| {
        let imported = small.blocks(Bytes).import(id, level, Origin::Recomputable, &mut unread);
        assert!(matches!(imported, Err(Error::ItemTooLarge { .. })));
    });
    assert!(bomb.len() < 10_000 && bomb.len() - unread.len() < 100 && largest < 10_000);
    assert_eq!(small.stats().arena_bytes + small.stats().idle_bytes, before);
}

#[test]
fn spilling_block_after_block_leaves_nothing_on_the_heap() {
    let directory = tempfile::tempdir().unwrap();
    let builder = BlockManager::builder().memory(256 << 10).eviction(offheap::Eviction::Lru);
    let store = builder.disk(directory.path(), u64::MAX).build().unwrap();
    let live_bytes_after = |numbers: std::ops::Range<u32>| {
        for number in numbers {
            let id = BlockId::rdd(0, number + 80);
            let stored = store.blocks(Bytes).put(id, StorageLevel::OFF_HEAP, Origin::Recomputable, [[1; 6000]]);
            assert!(stored.unwrap().placement().is_some());
            store.remove(&BlockId::rdd(0, number));
        }
        LIVE_BYTES.get()
    };
    let (early, late) = (live_bytes_after(0..1000), live_bytes_after(1000..4000));
    assert!(store.stats().spills > 3500 && late - early < 3000 * 4, "from {early} to {late}");
}
