//! The disk tier: blocks as extents of a few large files, checksummed or encrypted, and bounded by a quota.
//!
//! Each part uses only those before it.
//!
//! | part | job |
//! | --- | --- |
//! | `compression` | compressing chunks |
//! | `os` | files and system calls, behind a trait |
//! | `space` | which bytes of the regions are in use |
//! | `format` | a block's frames, extents and seals |
//! | `directory`, `regions` | a private directory, and the region files |
//! | `folder` | a persistent folder's header and index |
//! | `tier` | all of those, as one store has them |
//! | `writer`, `reader` | one block's bytes |
//! | `shrink`, `reopen` | opening a persistent folder again |

mod compression;
mod directory;
mod folder;
mod format;
mod os;
mod reader;
mod regions;
mod reopen;
mod shrink;
mod space;
mod tier;
mod writer;

pub use compression::Compression;
pub(crate) use compression::{Packing, packed_bound};
pub(crate) use folder::{BlockEntry, FreshSlot, IndexFile, KindEntry, OpenError, Removal};
pub(crate) use format::{CHECKED_BLOCK, EncryptionKey, Frame, Layout};
pub(crate) use os::{Io, IoFailure, SystemIo, check_file_size};
pub(crate) use reader::SpillReader;
pub(crate) use reopen::{Left, Reopening};
pub(crate) use space::{Extent, Quota};
pub(crate) use tier::{Disk, DiskError, DiskSettings};
pub(crate) use writer::{FrameWriter, Mark, SpillFile, SpillWriter};
