//! What a block's bytes on disk look like, and how the store remembers where they are. It does no I/O.
//!
//! A block is a *stream* of frames end to end, and its extents, end to end, hold that stream. `docs/formats.md` has
//! the bytes.

mod frames;
mod layout;
mod list;
mod seal;

pub(crate) use frames::Frame;
pub(super) use frames::{LONGEST_PAGE, fold, read_page};
pub(crate) use layout::Layout;
pub(crate) use seal::{CHECKED_BLOCK, EncryptionKey};
pub(super) use seal::{Nonces, Seal, Segments, random};
