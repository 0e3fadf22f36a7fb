//! What this project's own adapters need beyond the API, so that they use the store's packing, filters and bounds and
//! have none of their own. It may change in any release: an adapter depends on one exact version of this crate.

#[cfg(feature = "arrow")]
mod batches;
mod pack;
mod run;

#[cfg(feature = "arrow")]
pub use crate::{codec::scan::Probe, store::AsyncScan};
#[cfg(feature = "arrow")]
pub use batches::{BatchBounds, filter_batch, give_as};
pub use pack::{PackScan, next_pack, pack};
pub use run::{FlatColumn, Run, write_unsafe_rows};

/// Gives the system the pages that hold nothing. [`reclaim`](crate::BlockManager::reclaim) would evict blocks if another
/// thread had just taken those pages.
pub fn release_idle_pages(store: &crate::BlockManager) {
    store.release_idle_pages();
}

/// Gives a block that is in memory a copy on disk too, so that it outlives a process that is killed.
///
/// # Errors
/// The copy could not be written. A recomputable block may then have been dropped.
pub fn write_through(store: &crate::BlockManager, id: &crate::BlockId) -> Result<(), crate::Error> {
    store.write_through(id)
}

/// The time that is this many nanoseconds after 1970, for comparing with dates and timestamps of any unit.
pub fn instant(nanos: i128) -> crate::column::Literal {
    crate::column::Literal::instant(nanos)
}
