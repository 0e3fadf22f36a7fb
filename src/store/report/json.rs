//! The report as JSON.

use serde_json::{Value, json};

use super::{Advice, DatasetReport, Report};

impl Report {
    /// The report as one JSON object, with the same field names. Times are `recompute_seconds` and
    /// `disk_seconds`. Advice has a `kind`, a `text` and a `better_level`.
    pub fn to_json(&self) -> String {
        json!({
            "budget_bytes": self.budget_bytes,
            "storage_bytes": self.storage_bytes,
            "execution_bytes": self.execution_bytes,
            "pinned_bytes": self.pinned_bytes,
            "disk_bytes": self.disk_bytes,
            "datasets": self.datasets.iter().map(dataset).collect::<Value>(),
        })
        .to_string()
    }
}

fn dataset(dataset: &DatasetReport) -> Value {
    json!({
        "id": dataset.id.as_ref().map(ToString::to_string),
        "name": dataset.name,
        "level": dataset.level.to_string(),
        "partitions": dataset.partitions,
        "cached_partitions": dataset.cached_partitions,
        "deserialized_bytes": dataset.deserialized_bytes,
        "serialized_bytes": dataset.serialized_bytes,
        "off_heap_bytes": dataset.off_heap_bytes,
        "disk_bytes": dataset.disk_bytes,
        "memory_hits": dataset.memory_hits,
        "disk_hits": dataset.disk_hits,
        "evictions": dataset.evictions,
        "spills": dataset.spills,
        "recomputes": dataset.recomputes,
        "recompute_seconds": dataset.recompute_time.as_secs_f64(),
        "disk_seconds": dataset.disk_time.as_secs_f64(),
        "advice": dataset.advice.map(advice),
    })
}

fn advice(advice: Advice) -> Value {
    let better_level = if let Advice::Thrashing { better_level } = advice { better_level } else { None };
    json!({ "kind": advice.kind(), "text": advice.to_string(), "better_level": better_level.map(|level| level.to_string()) })
}
