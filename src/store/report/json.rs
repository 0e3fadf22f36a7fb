//! The report as JSON.

use serde_json::{Value, json};

use crate::store::curve::CurvePoint;

use super::{Advice, DatasetReport, Report};

impl Report {
    /// The report as one JSON object, with the same field names. Times are in `_seconds`, and a point of a curve also has
    /// its `hit_rate`. Advice has a `kind` and a `text`, and then a dataset's has a `better_level` and the store's a
    /// `budget_bytes` and a `percent`.
    pub fn to_json(&self) -> String {
        json!({
            "budget_bytes": self.budget_bytes,
            "storage_bytes": self.storage_bytes,
            "execution_bytes": self.execution_bytes,
            "pinned_bytes": self.pinned_bytes,
            "disk_bytes": self.disk_bytes,
            "datasets": self.datasets.iter().map(dataset).collect::<Value>(),
            "curve": self.curve.iter().map(point).collect::<Value>(),
            "advice": self.advice.map(advice),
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
        "curve": dataset.curve.iter().map(point).collect::<Value>(),
        "advice": dataset.advice.map(advice),
    })
}

fn point(point: &CurvePoint) -> Value {
    json!({
        "budget_bytes": point.budget_bytes,
        "reads": point.reads,
        "memory_hits": point.memory_hits,
        "hit_rate": point.hit_rate(),
        "recomputes": point.recomputes,
        "recompute_seconds": point.recompute_time.as_secs_f64(),
        "reloads": point.reloads,
        "reload_seconds": point.reload_time.as_secs_f64(),
    })
}

fn advice(advice: Advice) -> Value {
    if let Advice::MoreMemory { budget_bytes, percent, .. } | Advice::LessMemory { budget_bytes, percent } = advice {
        return json!({ "kind": advice.kind(), "text": advice.to_string(), "budget_bytes": budget_bytes, "percent": percent });
    }
    let better_level = if let Advice::Thrashing { better_level } = advice { better_level } else { None };
    json!({ "kind": advice.kind(), "text": advice.to_string(), "better_level": better_level.map(|level| level.to_string()) })
}
