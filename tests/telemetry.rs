//! What `metrics` and `tracing` are told.

use std::io;
use std::sync::{Arc, Mutex};

use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Origin, StorageLevel};

/// It calls the store as it writes, which would hang if the store's lock were held.
struct Log(BlockManager, Mutex<Vec<u8>>);

impl io::Write for &Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.stats();
        self.1.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `tracing` remembers for the whole process whether anyone listens to an event, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

/// Each metric's name, labels, and value or number of samples, in order.
fn metrics_of(snapshotter: &Snapshotter) -> Vec<String> {
    let line = |(key, _, _, value): (metrics_util::CompositeKey, _, _, _)| {
        let labels: String = key.key().labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(value) => value.0,
            DebugValue::Histogram(samples) => samples.iter().filter(|sample| sample.0 > 0.0).count() as f64,
        };
        format!("{}{labels} {value}", key.key().name())
    };
    let mut metrics: Vec<String> = snapshotter.snapshot().into_vec().into_iter().map(line).collect();
    metrics.sort();
    metrics
}

#[test]
fn a_named_store_labels_its_counters_gauges_and_histograms() {
    let _turn = TURN.lock();
    let builder = BlockManager::builder().memory(8 << 20).disk(std::env::temp_dir(), u64::MAX);
    let (store, recorder) = (builder.name("orders").build().unwrap(), DebuggingRecorder::new());
    let (snapshotter, id) = (recorder.snapshotter(), |partition| BlockId::rdd(0, partition));
    let _recording = metrics::set_default_local_recorder(&recorder);
    let read = |partition| store.get_or_compute(id(partition), StorageLevel::OFF_HEAP_ONLY, || 0..1000_i64).unwrap();
    drop(read(0));
    store.reclaim(usize::MAX);
    for (partition, level) in
        [(1, StorageLevel::MEMORY_ONLY), (2, StorageLevel::MEMORY_ONLY_SER), (3, StorageLevel::DISK_ONLY)]
    {
        let _ = store.put(id(partition), level, Origin::Recomputable, 0..1000_i64).unwrap();
    }
    read(3).for_each(drop).unwrap();
    let (_pinned, mut reservation) = (read(0), store.task().reservation());
    reservation.try_grow(4096).unwrap();
    store.record_gauges();

    let (metrics, report) = (metrics_of(&snapshotter), store.report());
    let dataset = &report.datasets[0];
    for (name, label, value) in [
        ("block_bytes", " placement=deserialized", dataset.deserialized_bytes),
        ("block_bytes", " placement=serialized", dataset.serialized_bytes),
        ("block_bytes", " placement=off_heap", dataset.off_heap_bytes),
        ("block_bytes", " placement=disk", dataset.disk_bytes as usize),
        ("pinned_bytes", "", report.pinned_bytes),
        ("execution_bytes", "", 4096),
        ("disk_bytes", "", report.disk_bytes as usize),
        ("budget_bytes", "", 8 << 20),
        ("used_bytes", "", store.stats().used_bytes),
        ("blocks", "", 4),
        ("recomputes", "", 1),
        ("evictions", "", 1),
        ("recompute_seconds", "", 1),
        ("disk_read_seconds", "", 1),
    ] {
        let expected = format!("offheap_{name} store=orders{label} {value}");
        assert!(value > 0 && metrics.contains(&expected), "{expected} is not in {metrics:#?}");
    }
    assert!(metrics.contains(&"offheap_damaged_reads store=orders 0".to_owned()));
    assert!(metrics.iter().all(|metric| metric.contains(" store=orders ")));
}

#[test]
fn counters_and_events_agree_with_the_stores_own_counts() {
    let _turn = TURN.lock();
    let store = BlockManager::builder().memory(1 << 20).disk(std::env::temp_dir(), u64::MAX).build().unwrap();
    let (recorder, log) = (DebuggingRecorder::new(), Arc::new(Log(store.clone(), Mutex::default())));
    let snapshotter = recorder.snapshotter();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(Arc::clone(&log));
    let _subscribed = tracing::subscriber::set_default(subscriber.finish());
    metrics::with_local_recorder(&recorder, || {
        for dataset in [0, 0, 1, 0, 1] {
            let level = [StorageLevel::OFF_HEAP, StorageLevel::OFF_HEAP_ONLY][dataset as usize];
            store.blocks(Bytes).get_or_compute(BlockId::rdd(dataset, 7), level, || vec![[1; 1000]; 600]).unwrap();
        }
    });

    let mut counters = metrics_of(&snapshotter);
    counters.retain(|metric| !metric.contains("_seconds"));
    let expected = [
        "computes 3",
        "disk_hits 1",
        "evictions 3",
        "memory_hits 1",
        "misses 3",
        "promotions 1",
        "recomputes 1",
        "spills 1",
    ];
    assert_eq!(counters, expected.map(|counter| format!("offheap_{counter}")));
    let text = String::from_utf8(log.1.lock().unwrap().clone()).unwrap();
    assert_eq!(text.matches("evicted from memory").count() as u64, store.stats().evictions);
    assert!(text.contains("offheap: spilled block=rdd_0_7") && text.contains("recomputing block=rdd_1_7"), "{text}");
}
