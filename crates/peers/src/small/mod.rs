//! Blocks of about a kibibyte or less, where bookkeeping is a large part of the memory and of the time.

mod fill;
mod overhead;
mod puts;

use anyhow::{Result, ensure};
use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Eviction, Origin, StorageLevel};

use crate::MIB;
use crate::report::Report;

pub use overhead::{our_overhead, quick_cache_overhead};

const BUDGET: usize = 64 * MIB;

pub fn measure(report: &mut Report<'_>) -> Result<()> {
    fill::share_of_budget(report)?;
    overhead::against_quick_cache(report)?;
    puts::against_peers(report)?;
    puts::on_two_threads(report)
}

/// Our counterpart of a peer's `u64` key. Keys that fit in 32 bits are partitions of one dataset.
#[inline]
pub fn block_id(key: u64) -> BlockId {
    BlockId::rdd((key >> 32) as u32, key as u32)
}

/// A store in which any block may evict any other, as in the peers.
fn lru_store(budget: usize) -> Result<BlockManager> {
    Ok(BlockManager::builder().memory(budget).eviction(Eviction::Lru).build()?)
}

/// Fails unless the block is kept: refusing a put is much cheaper than making room for it.
#[inline]
fn put(store: &BlockManager, id: BlockId, value: &[u8]) -> Result<()> {
    let stored = store.blocks(Bytes).put(id, StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, [value])?;
    ensure!(stored.placement().is_some(), "a put was not kept: {stored:?}");
    Ok(())
}

/// Whether the block reads back as `value`.
fn holds(store: &BlockManager, id: &BlockId, value: &[u8]) -> Result<bool> {
    let mut is_right = false;
    if let Some(reader) = store.blocks(Bytes).get(id)? {
        reader.for_each(|bytes| is_right = bytes == value)?;
    }
    Ok(is_right)
}
