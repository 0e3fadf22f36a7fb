//! Making room: evicting, spilling and compressing blocks for a request, and giving memory back to the host.
//!
//! The catalog chooses the victims. This does the slow work on them, outside the catalog's locks.

mod allocate;
mod compress;
mod describe;
mod evictor;
mod losses;
mod pack;
mod record;
mod resize;
mod spill;
mod storage;
mod writers;

#[cfg(all(feature = "arrow", feature = "internals"))]
pub(crate) use allocate::with_free_memory_only;
pub(crate) use describe::Filed;
pub(crate) use pack::{Packer, Run};
pub use resize::Resized;
pub(crate) use spill::{Spill, seal, workspace_len};
pub(crate) use storage::Storage;
pub(crate) use writers::{Flush, OpenDraft};
