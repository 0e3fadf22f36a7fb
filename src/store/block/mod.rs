//! One block's copies in memory and on disk, its pins and its charge.
//!
//! Each copy has a 64-byte [`Record`]. A small value lies in a cell of the arena, and needs nothing more. Any other
//! in memory has an [`Extension`] on the heap, and one on disk a [`Description`]. The catalog decides which records exist.

mod class;
mod extension;
mod file;
mod heap;
mod key;
mod parts;
mod pin;
mod pinned;
mod pool;
mod record;
mod schemas;
mod small;
mod state;
mod view;

pub(crate) use class::{Class, Owner};
pub(crate) use extension::{Extension, Facts};
pub(crate) use file::{Description, DiskCopy, NewEntry, NewFile};
pub(crate) use heap::{BlockHeap, CellSizes, Held, LARGEST_PAYLOAD, Reserved};
pub(crate) use key::{Key, hash_dataset};
pub(crate) use parts::{Data, MemoryCopy, Part};
pub(crate) use pin::{Pin, Wanted};
pub(crate) use pinned::Holder;
pub use pinned::Pinned;
pub(crate) use record::{Record, RecordId, RecordTable};
pub(crate) use schemas::Schemas;
pub(crate) use small::{SmallChunk, label_for};
pub(crate) use state::{Flag, State};
pub(crate) use view::{CopyView, RECORD_BYTES, Value, smallest_file_charge};
