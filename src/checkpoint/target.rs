//! The storage interface of checkpoints, which `directory` and `remote` implement. A key is `name/file`.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::SystemTime;

use super::CheckpointError;

pub(super) trait Target: Send + Sync {
    /// The path or URL of a key.
    fn locate(&self, key: &str) -> String;

    /// Tells a checkpoint's name here from the same name in any other place. Unlike its location, it is never shown.
    fn identify(&self, name: &str) -> String {
        self.locate(name)
    }

    fn create(&self, key: &str) -> io::Result<Box<dyn Upload>>;

    /// Whether a commit renames the write's marker, and so cannot happen once a clean-up has deleted that.
    fn commits_by_renaming(&self) -> bool;

    /// Replaces `key` with `bytes` atomically and durably, and only once the other files of its name are durable
    /// too. `markers` are the write's, in the order in which it made them. The commit removes them.
    fn commit(&self, key: &str, markers: &[String], bytes: &[u8]) -> io::Result<()>;

    /// Opens a file that may be replaced meanwhile, for a reader that does not pause.
    fn open(&self, key: &str) -> io::Result<Box<dyn Read + Send>>;

    /// Opens a file that never changes, for a reader that may take any time.
    fn open_immutable(&self, key: &str) -> io::Result<Box<dyn Read + Send>> {
        self.open(key)
    }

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
