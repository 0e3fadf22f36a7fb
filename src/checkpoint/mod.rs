//! Where checkpoints are kept: a directory, or an object store.
//!
//! [`Dataset::checkpoint`](crate::Dataset::checkpoint) writes one and
//! [`Dataset::from_checkpoint`](crate::Dataset::from_checkpoint) reopens it. This module lists,
//! describes and deletes them, which needs no store.

mod checkpoints;
mod directory;
mod error;
mod generation;
mod manifest;
#[cfg(feature = "object-store")]
mod remote;
mod target;

pub use checkpoints::{Checkpoint, Checkpoints};
pub use error::CheckpointError;
pub(crate) use generation::Generation;
pub use manifest::PartitionSize;
