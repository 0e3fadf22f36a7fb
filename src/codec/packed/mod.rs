//! Groups: runs of a table's chunks, packed by column. `docs/formats.md` has the layout.
//!
//! A group's rows are cut into *units*, and each column has one *page* for each unit. A unit is a run of rows, or an
//! Arrow batch. What comes back as one chunk is a *piece*: a unit of rows, or one column of a batch.

#[cfg(feature = "arrow")]
mod arrays;
#[cfg(feature = "arrow")]
mod batches;
mod digest;
mod head;
mod pack;
mod page;
mod rows;
mod source;
mod table;
mod unpack;

#[cfg(feature = "arrow")]
pub(crate) use arrays::{is_whole, page_to_array};
pub(crate) use digest::ValueDigest;
pub(crate) use head::Head;
pub(crate) use pack::{GROUP_ROWS, Group, pack};
pub(crate) use page::{OpenColumn, Page};
pub(crate) use source::{Declined, Limits};
pub use table::{Table, TableSource};
pub(crate) use unpack::write_piece;
