//! What this project's own adapters need beyond the API, so that they use the store's packing, filters and bounds and
//! have none of their own. It may change in any release: an adapter depends on one exact version of this crate.

#[cfg(feature = "arrow")]
mod batches;
mod pack;
mod run;

#[cfg(feature = "arrow")]
pub use crate::{codec::scan::Probe, store::AsyncScan};
#[cfg(feature = "arrow")]
pub use batches::{BatchBounds, filter_batch};
pub use pack::{PackScan, next_pack, pack};
pub use run::{FlatColumn, Run, write_unsafe_rows};

/// Gives the system the pages that hold nothing. [`reclaim`](crate::BlockManager::reclaim) would evict blocks if another
/// thread had just taken those pages.
pub fn release_idle_pages(store: &crate::BlockManager) {
    store.release_idle_pages();
}
