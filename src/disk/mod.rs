//! Spill files: private to one store, checksummed, and bounded by a quota.

mod compression;
mod directory;
mod file;
mod frames;
pub(crate) mod io;
mod page_cache;
mod space;

pub use compression::Compression;
pub(crate) use compression::{Packing, packed_bound};
pub(crate) use file::{CHECKED_BLOCK, Mark, SpillFile, SpillReader, SpillWriter, is_damage};
pub(crate) use frames::Frame;
pub(crate) use space::{Disk, DiskError, IoFailure, Quota};
