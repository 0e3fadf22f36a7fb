//! The storage interface of checkpoints, which `directory` and `remote` implement. A key is `name/file`.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::SystemTime;

use super::CheckpointError;

pub(super) trait Target: Send + Sync {
    /// The path or URL of a key.
    fn locate(&self, key: &str) -> String;

    fn create(&self, key: &str) -> io::Result<Box<dyn Upload>>;

    /// Replaces `key` with `bytes` atomically and durably, and only once the other files of its name are durable
    /// too. `temporary` is an existing key of the same name, which the commit removes.
    fn commit(&self, key: &str, temporary: &str, bytes: &[u8]) -> io::Result<()>;

    fn open(&self, key: &str) -> io::Result<Box<dyn Read + Send>>;

    /// The names that have files.
    fn names(&self) -> io::Result<Vec<String>>;

    /// One name's files, and when each was last written.
    fn files(&self, name: &str) -> io::Result<Vec<(String, SystemTime)>>;

    /// Deletes keys of one name, durably. Those that are missing already are no error.
    fn delete(&self, keys: &[String]) -> io::Result<()>;

    fn failure(&self, key: &str, cause: io::Error) -> CheckpointError {
        CheckpointError::Io { location: self.locate(key), cause: Arc::new(cause) }
    }
}

/// A file being written.
pub(crate) trait Upload: Write + Send {
    /// Makes the bytes durable.
    fn finish(self: Box<Self>) -> io::Result<()>;
}
