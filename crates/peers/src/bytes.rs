//! Blocks of 1 MiB, to memory.

use std::hint::black_box;

use anyhow::Result;
use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Eviction, Origin, StorageLevel};

use crate::MIB;
use crate::measure::{race, timed};
use crate::report::{Report, Unit};

pub const BYTES_A_SECOND: Unit = Unit::Rate("GB/s");

pub fn noise(len: usize) -> ::bytes::Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes.into()
}

pub fn rate(blocks: usize, seconds: f64) -> f64 {
    (blocks * MIB) as f64 / seconds / 1e9
}

/// The store is full, so each put evicts.
pub fn put(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["put_memcpy"]) {
        return Ok(());
    }
    let (slots, value) = (report.args.scaled(512 * MIB) / MIB, noise(MIB));
    let store = BlockManager::builder().memory(slots * MIB).eviction(Eviction::Lru).build()?;
    let (blocks, mut ring, mut numbers) = (store.blocks(Bytes), vec![1; slots * MIB], 0..);
    let mut put = |number| {
        let stored =
            blocks.put(BlockId::rdd(0, number), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, [&value])?;
        Ok(u64::from(stored.placement().is_some()))
    };
    let mut copy = |slot: usize| {
        black_box(&mut ring[slot % slots * MIB..][..MIB]).copy_from_slice(black_box(&value));
        1
    };
    let [ours, memcpy] = race(
        report.args.rounds,
        [&mut || timed(|| numbers.by_ref().take(2 * slots).map(&mut put).sum()), &mut || {
            timed(|| Ok((0..2 * slots).map(&mut copy).sum()))
        }],
    )?;
    report.add("put_memcpy", rate(2 * slots, ours), rate(2 * slots, memcpy), BYTES_A_SECOND);
    Ok(())
}
