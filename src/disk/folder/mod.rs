//! What a persistent folder has besides its regions: a header, which never changes, and an index with an entry for
//! each block.
//!
//! An entry is written in a free slot, and a removal overwrites it with zeros. Unlike a log, the index never has to be
//! compacted, and damage to it can only lose blocks: there is no record of a removal whose loss would bring one back.

mod entry;
mod header;
mod index;
mod queue;
mod slots;
mod state;
mod update;

pub(crate) use entry::BlockEntry;
pub(super) use entry::{EntryType, Scanned, scan, slot_len, write_entry};
pub(super) use header::Header;
pub(crate) use header::OpenError;
pub(super) use index::FoundSlots;
pub(crate) use index::{FreshSlot, IndexFile, KindEntry};
pub(crate) use queue::Removal;
pub(super) use state::{FIRST_SLOT, State, boot_of};
