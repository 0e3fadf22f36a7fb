//! An open file, whose calls pass through [`Io`] and whose errors name it.

use std::fs::{File, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::io::{Io, IoFailure};
use super::system;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::disk) enum Access {
    /// Reading and writing a file that exists.
    Existing,
    /// The same, but the file is created if need be.
    Create,
    /// Reading past the page cache.
    Direct,
}

pub(in crate::disk) struct DiskFile {
    file: File,
    path: PathBuf,
    access: Access,
    io: Arc<dyn Io>,
}

impl DiskFile {
    /// A symbolic link is not followed, since it could lead to a file that is not the store's.
    pub(in crate::disk) fn open(io: &Arc<dyn Io>, path: PathBuf, access: Access) -> Result<Self, IoFailure> {
        let file = io.call(if access == Access::Create { "create" } else { "open" }, &path, || {
            let flags = libc::O_NOFOLLOW | if access == Access::Direct { system::direct_flag()? } else { 0 };
            let mut options = File::options();
            options.read(true).write(access != Access::Direct).create(access == Access::Create);
            options.mode(0o600).custom_flags(flags).open(&path)
        })?;
        Ok(Self { file, path, access, io: Arc::clone(io) })
    }

    pub(in crate::disk) fn path(&self) -> &Path {
        &self.path
    }

    pub(in crate::disk) fn len(&self) -> Result<u64, IoFailure> {
        self.call("length", |file| Ok(file.metadata()?.len()))
    }

    pub(in crate::disk) fn read(&self, bytes: &mut [u8], offset: u64) -> Result<(), IoFailure> {
        self.call("read", |file| match self.access {
            Access::Direct => system::read_direct(file, bytes, offset),
            _ => file.read_exact_at(bytes, offset),
        })
    }

    pub(in crate::disk) fn write(&self, bytes: &[u8], offset: u64) -> Result<(), IoFailure> {
        system::check_file_size(offset + bytes.len() as u64)
            .and_then(|()| self.io.write(&self.file, &self.path, bytes, offset))
            .map_err(|error| IoFailure(self.path.clone(), error))
    }

    pub(in crate::disk) fn sync(&self) -> Result<(), IoFailure> {
        self.call("sync", File::sync_data)
    }

    /// It never makes the file longer.
    pub(in crate::disk) fn truncate(&self, len: u64) -> Result<(), IoFailure> {
        self.call("truncate", |file| if len < file.metadata()?.len() { file.set_len(len) } else { Ok(()) })
    }

    /// Gives the room of a range back to the file system.
    pub(in crate::disk) fn punch_hole(&self, range: Range<u64>) -> Result<(), IoFailure> {
        self.call("punch", |file| system::punch_hole(file, range))
    }

    /// Waits for the pages that are on their way to the device, drops all that are clean from the page cache, and
    /// sends the others on their way.
    pub(in crate::disk) fn drop_cached_pages(&self) -> Result<(), IoFailure> {
        self.call("drop pages", system::drop_cached_pages)
    }

    /// Says whether it got the lock. The file is open for writing, as an exclusive lock on NFS needs.
    pub(in crate::disk) fn try_lock(&self) -> Result<bool, IoFailure> {
        self.call("lock", |file| match file.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        })
    }

    /// Closing would not be enough while a child process has a copy of the descriptor.
    pub(in crate::disk) fn unlock(&self) -> Result<(), IoFailure> {
        self.call("unlock", File::unlock)
    }

    pub(in crate::disk) fn rename(&mut self, path: PathBuf) -> Result<(), IoFailure> {
        self.call("rename", |_| std::fs::rename(&self.path, &path))?;
        self.path = path;
        Ok(())
    }

    #[inline]
    fn call<T>(&self, name: &str, call: impl FnOnce(&File) -> io::Result<T>) -> Result<T, IoFailure> {
        self.io.call(name, &self.path, || call(&self.file))
    }
}
