//! From a block's id to its items: finding it in memory or on disk, bringing it back, or computing it.

#[cfg(feature = "arrow")]
mod batches;
mod describe;
mod errand;
mod export;
mod find;
mod load;
mod migrated;
mod promote;
mod reader;
mod recover;
mod scan;
#[cfg(feature = "arrow")]
mod scan_arrow;
#[cfg(all(feature = "arrow", feature = "internals"))]
mod scan_async;
mod stream;
mod validate;

pub(crate) use describe::ColumnInGroup;
pub(crate) use export::{Exporter, export};
pub(crate) use find::{Finder, Found, Recipe};
pub use reader::Reader;
pub use scan::Scan;
pub(crate) use scan::plan_for;
#[cfg(all(feature = "arrow", feature = "internals"))]
pub use scan_async::AsyncScan;
