//! Encode, scan, put, hit and each storage level, on TPC-H lineitem. Each group has a plain Rust
//! baseline, so that its figures can be read as ratios within one run.

#[path = "../crates/cli/src/tpch.rs"]
mod tpch;

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::{Arc, LazyLock, Mutex};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use offheap::codec::{Bytes, Records};
use offheap::row::{ChunkWriter, Layout};
use offheap::{BlockId, BlockManager, Origin, Record, StorageLevel};

use tpch::LineItem;

const MIB: usize = 1 << 20;
const LAYOUTS: [(&str, Layout); 2] = [("compact", Layout::Compact), ("spark", Layout::Spark)];

/// 600,000 rows: more than the processor's caches hold in any form.
static ITEMS: LazyLock<Vec<LineItem>> = LazyLock::new(|| {
    tpch::prepare();
    tpch::line_items(0.1, 0, 1).collect()
});

fn rows() -> Throughput {
    Throughput::Elements(ITEMS.len() as u64)
}

fn roomy_store() -> BlockManager {
    BlockManager::builder().memory(1024 * MIB).disk(std::env::temp_dir(), u64::MAX).build().expect("a store")
}

fn put_items(store: &BlockManager, level: StorageLevel, layout: Layout) {
    let blocks = store.blocks(Records::<LineItem>::new()).layout(layout);
    let _ = blocks.put(BlockId::rdd(0, 0), level, Origin::Irreplaceable, ITEMS.iter()).expect("room");
}

fn sum_items(store: &BlockManager) -> u64 {
    let mut reader = store.get::<LineItem>(&BlockId::rdd(0, 0)).expect("a whole block").expect("it was put");
    std::iter::from_fn(|| reader.next_chunk().expect("a whole block")).map(|chunk| tpch::sum(&chunk)).sum()
}

fn encode(criterion: &mut Criterion) {
    let (schema, mut buffer) = (LineItem::schema(), vec![0; 256 * ITEMS.len()]);
    let mut group = criterion.benchmark_group("encode");
    group.throughput(rows()).sample_size(10);
    group.bench_function("clone_objects", |bencher| {
        bencher.iter_with_large_drop(|| ITEMS.iter().map(|item| LineItem::from_view(item.view())).collect::<Vec<_>>());
    });
    for (name, layout) in LAYOUTS {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let mut writer = ChunkWriter::new(&mut buffer, &schema, layout).expect("room");
                ITEMS.iter().try_for_each(|item| writer.push_record(item)).expect("room");
                writer.finish().len()
            });
        });
    }
}

fn scan(criterion: &mut Criterion) {
    let (store, mut sums) = (roomy_store(), Vec::new());
    let mut group = criterion.benchmark_group("scan");
    group.throughput(rows());
    let rows = LAYOUTS.map(|(name, layout)| (name, StorageLevel::OFF_HEAP, layout));
    for (name, level, layout) in [("objects", StorageLevel::MEMORY_ONLY, Layout::Compact)].into_iter().chain(rows) {
        put_items(&store, level, layout);
        sums.push(sum_items(&store));
        group.bench_function(name, |bencher| bencher.iter(|| sum_items(&store)));
    }
    assert!(sums.iter().all(|sum| *sum == sums[0]), "the forms disagree: {sums:?}");
}

/// Blocks of 1 MiB through a full store, so that each put evicts.
fn put(criterion: &mut Criterion) {
    const BLOCKS: usize = 256;
    let store = BlockManager::builder().memory(BLOCKS * MIB).build().expect("a store");
    let (block, mut ring) = (vec![7_u8; MIB], vec![1_u8; BLOCKS * MIB]);
    let (mut slots, mut numbers) = ((0..BLOCKS).cycle(), 0..);
    let mut group = criterion.benchmark_group("put");
    group.throughput(Throughput::Bytes(MIB as u64));
    group.bench_function("memcpy", |bencher| {
        bencher.iter(|| black_box(&mut ring[slots.next().unwrap_or(0) * MIB..][..MIB]).copy_from_slice(&block));
    });
    group.bench_function("off_heap", |bencher| {
        bencher.iter(|| {
            let id = BlockId::task_result(numbers.next().unwrap_or(0));
            let stored = store.blocks(Bytes).put(id, StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, [&block]);
            stored.expect("no failure").placement().expect("it was kept")
        });
    });
}

/// Get, pin and release.
fn hit(criterion: &mut Criterion) {
    let (store, ids) = (roomy_store(), (0..1024).map(|partition| BlockId::rdd(0, partition)).collect::<Vec<_>>());
    for id in &ids {
        let _ = store.put(id.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, [1_i64]).expect("room");
    }
    let map: Mutex<HashMap<_, _>> = Mutex::new(ids.iter().map(|id| (id.clone(), Arc::new(1_i64))).collect());
    let mut keys = ids.iter().cycle();
    let mut next = || keys.next().expect("it cycles");
    let mut group = criterion.benchmark_group("hit");
    group.bench_function("locked_hash_map", |bencher| {
        bencher.iter(|| Arc::clone(&map.lock().expect("no panic")[next()]));
    });
    group.bench_function("store", |bencher| {
        bencher.iter(|| store.get::<i64>(next()).expect("no failure").expect("it was put"));
    });
}

/// Putting, reading and removing small blocks. The rate should not fall as their number grows.
fn many_blocks(criterion: &mut Criterion) {
    let store =
        BlockManager::builder().memory(2048 * MIB).disk(std::env::temp_dir(), u64::MAX).build().expect("a store");
    let (blocks, mut group) = (store.blocks(Bytes), criterion.benchmark_group("many_blocks"));
    for level in [StorageLevel::OFF_HEAP, StorageLevel::DISK_ONLY] {
        for count in [100_000_u32, 1_000_000] {
            let ids = || (0..count).map(|partition| BlockId::rdd(0, partition));
            group.throughput(Throughput::Elements(count.into())).sample_size(10);
            group.bench_function(format!("{level}/{count}"), |bencher| {
                bencher.iter(|| {
                    ids().for_each(|id| drop(blocks.put(id, level, Origin::Irreplaceable, [[7; 100]]).expect("room")));
                    let read = |id| blocks.get(&id).ok()??.next_chunk().ok()?;
                    assert!(ids().all(|id| read(id).is_some()) && ids().all(|id| store.remove(&id)));
                });
            });
        }
    }
}

/// With room for everything, so the `_AND_DISK` levels stay in memory. Files are in the page cache.
fn levels(criterion: &mut Criterion) {
    let store = roomy_store();
    let mut group = criterion.benchmark_group("level");
    group.throughput(rows()).sample_size(10);
    for level in [
        StorageLevel::MEMORY_ONLY,
        StorageLevel::MEMORY_ONLY_SER,
        StorageLevel::MEMORY_AND_DISK,
        StorageLevel::MEMORY_AND_DISK_SER,
        StorageLevel::OFF_HEAP,
        StorageLevel::OFF_HEAP_ONLY,
        StorageLevel::DISK_ONLY,
    ] {
        group.bench_function(format!("{level}/put"), |bencher| {
            bencher.iter(|| put_items(&store, level, Layout::Compact));
        });
        group.bench_function(format!("{level}/read"), |bencher| {
            put_items(&store, level, Layout::Compact);
            bencher.iter(|| sum_items(&store));
        });
    }
    group.bench_function("NONE/read", |bencher| {
        bencher.iter(|| {
            let generated =
                store.get_or_compute(BlockId::rdd(1, 0), StorageLevel::NONE, || tpch::line_items(0.1, 0, 1));
            let mut reader = generated.expect("no failure");
            std::iter::from_fn(|| reader.next_chunk().expect("no failure")).map(|chunk| tpch::sum(&chunk)).sum::<u64>()
        });
    });
}

criterion_group!(benches, encode, scan, put, hit, many_blocks, levels);
criterion_main!(benches);
