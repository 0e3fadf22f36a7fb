//! A store's own directory inside the one it was given.
//!
//! The store holds a lock on a marker file there. The kernel drops the lock however the process
//! ends, so a marker that can be locked shows leftovers, and the next store clears them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const PREFIX: &str = "offheap-";
const MARKER: &str = "owner.lock";
const EXTENSION: &str = "spill";

pub(super) struct Directory {
    path: PathBuf,
    _marker: File,
}

impl Directory {
    pub(super) fn create(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
            _ => error,
        })?;
        for entry in fs::read_dir(parent)?.flatten() {
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_directory && entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
                clear_if_abandoned(&entry.path());
            }
        }
        let directory =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        // The marker gets its name once it is locked, so that no other store finds it unlocked.
        let marker = tempfile::NamedTempFile::new_in(directory.path())?;
        marker.as_file().lock()?;
        let marker = marker.persist(directory.path().join(MARKER))?;
        Ok(Self { path: directory.keep(), _marker: marker })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn file_path(&self, number: u64) -> PathBuf {
        self.path.join(format!("{number}.{EXTENSION}"))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        clear(&self.path);
    }
}

fn clear_if_abandoned(directory: &Path) {
    if let Ok(marker) = File::open(directory.join(MARKER))
        && marker.try_lock().is_ok()
    {
        clear(directory);
    }
}

/// Removes what a store puts in its directory, and the directory if that was all. If a file
/// resists, the marker stays, so that the next store tries again.
fn clear(directory: &Path) {
    let _ = spill_files(directory)
        .try_for_each(fs::remove_file)
        .and_then(|()| fs::remove_file(directory.join(MARKER)))
        .and_then(|()| fs::remove_dir(directory));
}

pub(super) fn spill_files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION))
}
