//! The error type of checkpoint operations.

use std::io;
use std::sync::Arc;

use crate::row::Schema;
use crate::row::typed::describe_changes;

/// Why a checkpoint could not be written, read or deleted.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields hold")]
pub enum CheckpointError {
    /// The store was built with no place for checkpoints.
    #[error("this store has no checkpoint target: give its builder one with `checkpoints`")]
    NoTarget,
    /// The URL or its options are not those of an object store.
    #[error("the checkpoint target cannot be used: {reason}")]
    Target { reason: String },
    /// The name could mean something else in a path or URL.
    #[error(
        "`{name}` is not a checkpoint name: use 1 to 200 ASCII letters, digits, `_`, `-` and `.`, and no `.` first"
    )]
    Name { name: String },
    /// No checkpoint has been committed under this name.
    #[error("there is no checkpoint at {location}")]
    NotFound { location: String },
    /// The checkpoint has other columns than the type that it was opened as, and they cannot be converted.
    #[error(
        "the checkpoint at {location} holds ({stored}), and cannot be read as ({requested}): {}",
        describe_changes(stored, requested)
    )]
    WrongSchema { location: String, stored: Schema, requested: Schema },
    /// A file is missing or changed, or is of a later format.
    #[error("checkpoint file {location} is unreadable: {reason}")]
    Damaged { location: String, reason: String },
    /// The target failed, or refused access.
    #[error("cannot use {location}: {cause}")]
    Io { location: String, cause: Arc<io::Error> },
}
