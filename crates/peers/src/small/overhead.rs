//! The resident memory that a block takes beyond its value, a short key included.

use std::sync::Arc;

use anyhow::{Result, ensure};
use offheap::BlockId;

use super::{holds, lru_store, put};
use crate::MIB;
use crate::bytes::noise;
use crate::probe::{Probe, resident_data_bytes};
use crate::report::{Report, Unit};

const BLOCKS: usize = 1_000_000;
const VALUE_BYTES: usize = 100;

pub fn against_quick_cache(report: &mut Report<'_>) -> Result<()> {
    if report.wants_any(&["small_overhead"]) {
        let (ours, theirs) = (Probe::OurOverhead.take()?, Probe::QuickCacheOverhead.take()?);
        report.add("small_overhead", ours, theirs, Unit::Cost("bytes/block"));
    }
    Ok(())
}

pub fn our_overhead() -> Result<f64> {
    overhead(
        || lru_store(4096 * MIB),
        |store, key, value| put(store, BlockId::key(key), value),
        |store, key, value| holds(store, &BlockId::key(key), value),
    )
}

pub fn quick_cache_overhead() -> Result<f64> {
    overhead(
        // The keys do not spread quite evenly over the shards, and no shard may evict.
        || Ok(quick_cache::sync::Cache::<Box<str>, Arc<[u8]>>::new(BLOCKS + BLOCKS / 10)),
        |cache, key, value| {
            cache.insert(key.into(), value.into());
            Ok(())
        },
        |cache, key, value| Ok(cache.peek(key).is_some_and(|found| *found == *value)),
    )
}

/// The cache is built after the first reading, so that what it allocates in advance counts.
fn overhead<C>(
    build: impl FnOnce() -> Result<C>,
    put: impl Fn(&C, &str, &[u8]) -> Result<()>,
    holds: impl Fn(&C, &str, &[u8]) -> Result<bool>,
) -> Result<f64> {
    let (keys, value) = ((0..BLOCKS).map(|number| format!("user/{number}")), noise(VALUE_BYTES));
    let before = resident_data_bytes()?;
    let cache = build()?;
    keys.clone().try_for_each(|key| put(&cache, &key, &value))?;
    let growth = resident_data_bytes()? - before;
    for key in keys {
        ensure!(holds(&cache, &key, &value)?, "{key} was not kept");
    }
    Ok(growth / BLOCKS as f64 - VALUE_BYTES as f64)
}
