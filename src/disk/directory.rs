//! A store's private directory inside the one it was given.
//!
//! The store holds a lock on a marker file there. The kernel drops the lock however the process
//! ends, so a marker that can be locked shows leftovers, and the next store clears them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::os::{Access, DiskFile, Io, IoFailure, process_id};

const PREFIX: &str = "offheap-";
const MARKER: &str = "owner.lock";
const EXTENSION: &str = "spill";

pub(super) struct Directory {
    path: PathBuf,
    pub(super) marker: DiskFile,
    io: Arc<dyn Io>,
    /// A forked child has a copy of this struct, and must leave the files alone when it drops that.
    process: u32,
}

impl Directory {
    pub(super) fn create(io: &Arc<dyn Io>, parent: &Path) -> Result<Self, IoFailure> {
        io.create_directory(parent)?;
        for entry in io.list(parent)? {
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_directory && entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
                let _ = clear_if_abandoned(io, &entry.path());
            }
        }
        let directory = io.call("create directory", parent, || {
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
        })?;
        // The marker gets its name once it is locked, so that no other store finds it unlocked.
        let mut marker = DiskFile::open(io, directory.path().join("owner.new"), Access::Create)?;
        marker.try_lock()?;
        marker.rename(directory.path().join(MARKER))?;
        Ok(Self { path: directory.keep(), marker, io: Arc::clone(io), process: process_id() })
    }

    pub(super) fn region_path(&self, region: usize) -> PathBuf {
        self.path.join(format!("{region}.{EXTENSION}"))
    }

    /// Files that are open can still be read afterwards.
    pub(super) fn delete(&self) {
        if self.process == process_id() {
            let _ = clear(&self.io, &self.path);
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.delete();
    }
}

fn clear_if_abandoned(io: &Arc<dyn Io>, directory: &Path) -> Result<(), IoFailure> {
    let marker = DiskFile::open(io, directory.join(MARKER), Access::Existing)?;
    if marker.try_lock()? { clear(io, directory) } else { Ok(()) }
}

/// Removes what a store puts in its directory, and the directory if that was all. If a file
/// resists, the marker stays, so that the next store tries again.
fn clear(io: &Arc<dyn Io>, directory: &Path) -> Result<(), IoFailure> {
    let paths = io.list(directory)?.into_iter().map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|found| found == EXTENSION))
        .try_for_each(|path| io.remove(&path))?;
    io.remove(&directory.join(MARKER))?;
    io.call("remove directory", directory, || fs::remove_dir(directory))
}
