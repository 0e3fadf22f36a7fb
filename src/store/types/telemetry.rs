//! Emitting counters, gauges and latencies to `metrics`, and events to `tracing`. Every call runs the host's recorder or
//! subscriber, so no lock of the store's may be held.
#![cfg_attr(not(all(feature = "metrics", feature = "tracing")), allow(unused_variables))]

use std::sync::Arc;
use std::time::Duration;

use super::counter::Counter;
use super::id::BlockId;
#[cfg(feature = "metrics")]
use super::stats::{Footprint, Stats};

/// Whether a feature is on that counters are emitted to.
pub(crate) const IS_EMITTED: bool = cfg!(any(feature = "metrics", feature = "tracing"));

#[cfg(feature = "metrics")]
static METADATA: metrics::Metadata<'static> = metrics::Metadata::new("offheap", metrics::Level::INFO, None);

/// In the order of [`Counter`].
#[cfg(feature = "metrics")]
const COUNTER_NAMES: [&str; Counter::KINDS] = [
    "offheap_disk_hits",
    "offheap_misses",
    "offheap_computes",
    "offheap_recomputes",
    "offheap_evictions",
    "offheap_compressions",
    "offheap_spills",
    "offheap_promotions",
    "offheap_disk_evictions",
    "offheap_damaged_reads",
    "offheap_disk_failures",
];

/// The keys of one store's metrics, labelled with its name. They are made once, so that emitting allocates nothing.
pub(crate) struct Telemetry {
    #[cfg(feature = "tracing")]
    name: Option<Arc<str>>,
    #[cfg(feature = "metrics")]
    counters: [metrics::Key; Counter::KINDS],
    #[cfg(feature = "metrics")]
    memory_hits: metrics::Key,
    #[cfg(feature = "metrics")]
    disk_reads: metrics::Key,
    #[cfg(feature = "metrics")]
    recomputes: metrics::Key,
}

/// Takes the time of one recompute, once it has ended.
pub(crate) struct RecomputeTimer(#[cfg(feature = "metrics")] metrics::Histogram);

impl Telemetry {
    pub(crate) fn new(name: Option<&Arc<str>>) -> Self {
        #[cfg(feature = "metrics")]
        let key = |metric: &'static str| {
            let labels = name.map(|name| metrics::Label::new("store", Arc::clone(name)));
            metrics::Key::from_parts(metric, Vec::from_iter(labels))
        };
        Self {
            #[cfg(feature = "tracing")]
            name: name.cloned(),
            #[cfg(feature = "metrics")]
            counters: COUNTER_NAMES.map(key),
            #[cfg(feature = "metrics")]
            memory_hits: key("offheap_memory_hits"),
            #[cfg(feature = "metrics")]
            disk_reads: key("offheap_disk_read_seconds"),
            #[cfg(feature = "metrics")]
            recomputes: key("offheap_recompute_seconds"),
        }
    }

    pub(crate) fn count(&self, counter: Counter, block: &BlockId) {
        #[cfg(feature = "metrics")]
        increment(&self.counters[counter as usize]);
        #[cfg(feature = "tracing")]
        {
            macro_rules! emit {
                ($level:ident, $message:literal) => {
                    tracing::$level!(target: "offheap", %block, store = self.name.as_deref(), $message)
                };
            }
            match counter {
                Counter::DiskHit => emit!(trace, "read from disk"),
                Counter::Miss => emit!(trace, "missed"),
                Counter::Compute => emit!(trace, "computing"),
                Counter::Recompute => emit!(debug, "recomputing"),
                Counter::Eviction => emit!(debug, "evicted from memory"),
                Counter::Compression => emit!(debug, "compressed"),
                Counter::Spill => emit!(debug, "spilled"),
                Counter::Promotion => emit!(debug, "promoted"),
                Counter::DiskEviction => emit!(debug, "evicted from disk"),
                Counter::DamagedRead => emit!(warn, "its file is damaged"),
                Counter::DiskFailure => emit!(warn, "its file could not be written"),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn count_memory_hit(&self) {
        #[cfg(feature = "metrics")]
        increment(&self.memory_hits);
    }

    #[inline]
    pub(crate) fn time_disk_read(&self, time: Duration) {
        #[cfg(feature = "metrics")]
        histogram(&self.disk_reads).record(time);
    }

    #[inline]
    pub(crate) fn recompute_timer(&self) -> RecomputeTimer {
        RecomputeTimer(
            #[cfg(feature = "metrics")]
            histogram(&self.recomputes),
        )
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn set_gauges(&self, stats: &Stats, footprint: &Footprint) {
        let set = |key: metrics::Key, value: u64| {
            metrics::with_recorder(|recorder| recorder.register_gauge(&key, &METADATA)).set(value as f64);
        };
        // A counter that has never risen would otherwise be missing from a scrape, and not zero.
        for key in self.counters.iter().chain([&self.memory_hits]) {
            metrics::with_recorder(|recorder| recorder.register_counter(key, &METADATA)).increment(0);
        }
        let key = |metric: &'static str| self.memory_hits.with_name(metric);
        for (placement, bytes) in [
            ("deserialized", footprint.deserialized as u64),
            ("serialized", footprint.serialized as u64),
            ("off_heap", footprint.off_heap as u64),
            ("disk", footprint.disk),
        ] {
            set(key("offheap_block_bytes").with_extra_labels(vec![metrics::Label::new("placement", placement)]), bytes);
        }
        set(key("offheap_budget_bytes"), stats.budget_bytes as u64);
        set(key("offheap_used_bytes"), stats.used_bytes as u64);
        set(key("offheap_pinned_bytes"), footprint.pinned as u64);
        set(key("offheap_execution_bytes"), stats.execution_bytes as u64);
        set(key("offheap_disk_bytes"), stats.disk_bytes);
        set(key("offheap_blocks"), stats.blocks as u64);
    }
}

impl RecomputeTimer {
    #[inline]
    pub(crate) fn record(self, time: Duration) {
        #[cfg(feature = "metrics")]
        self.0.record(time);
    }
}

#[cfg(feature = "metrics")]
#[inline]
fn increment(key: &metrics::Key) {
    metrics::with_recorder(|recorder| recorder.register_counter(key, &METADATA)).increment(1);
}

#[cfg(feature = "metrics")]
fn histogram(key: &metrics::Key) -> metrics::Histogram {
    metrics::with_recorder(|recorder| recorder.register_histogram(key, &METADATA))
}
