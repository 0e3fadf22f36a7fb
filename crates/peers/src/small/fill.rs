//! How much of a full store's budget holds the values themselves.

use anyhow::Result;

use super::{BUDGET, block_id, holds, lru_store, put};
use crate::MIB;
use crate::bytes::noise;
use crate::report::{Report, Unit};

const VALUE_BYTES: usize = 1000;

/// Puts two budgets of values, so that the store has been evicting for a while, and counts those that read back.
pub fn share_of_budget(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["small_fill"]) {
        return Ok(());
    }
    let (store, value, keys) = (lru_store(BUDGET)?, noise(VALUE_BYTES), 0..(2 * BUDGET / VALUE_BYTES) as u64);
    keys.clone().try_for_each(|key| put(&store, block_id(key), &value))?;
    let kept: usize = keys.map(|key| holds(&store, &block_id(key), &value).map(usize::from)).sum::<Result<_>>()?;
    let [ours, budget] = [kept * VALUE_BYTES, BUDGET].map(|bytes| bytes as f64 / MIB as f64);
    report.add("small_fill", ours, budget, Unit::Rate("MiB"));
    Ok(())
}
