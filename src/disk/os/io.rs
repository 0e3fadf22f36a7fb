//! The trait that every call on a file or directory passes through.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

#[derive(Debug)]
pub(crate) struct IoFailure(pub(crate) PathBuf, pub(crate) io::Error);

impl IoFailure {
    /// Whether it shows that stored bytes are lost. One that does not, such as running out of memory, may pass.
    pub(crate) fn is_damage(&self) -> bool {
        use io::ErrorKind::{InvalidData, NotFound, StaleNetworkFileHandle, UnexpectedEof};
        matches!(self.1.kind(), NotFound | StaleNetworkFileHandle | UnexpectedEof | InvalidData)
            || self.1.raw_os_error() == Some(libc::EIO)
    }
}

pub(crate) trait Io: Send + Sync {
    /// It is told the name of each call before that is made. If it fails, so does the call.
    fn before(&self, _call: &str, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    /// A write has a method of its own, so that it can be made to fail part of the way through.
    fn write(&self, file: &File, _path: &Path, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    /// Only a fuzzer says no, so that the bytes that it changes reach the checks that come after the checksums.
    fn has_checksums(&self) -> bool {
        true
    }

    /// What tells this run of the kernel from any other. While it is the same, no write that was made has been lost.
    fn boot_id(&self) -> Option<String> {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
    }
}

impl dyn Io {
    #[inline]
    pub(in crate::disk) fn call<T>(
        &self,
        name: &str,
        path: &Path,
        call: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, IoFailure> {
        self.before(name, path).and_then(|()| call()).map_err(|error| IoFailure(path.to_owned(), error))
    }

    /// Creates a directory and its parents, unless it exists.
    pub(in crate::disk) fn create_directory(&self, path: &Path) -> Result<(), IoFailure> {
        self.call("create directory", path, || {
            fs::create_dir_all(path).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
                _ => error,
            })
        })
    }

    pub(in crate::disk) fn list(&self, directory: &Path) -> Result<Vec<fs::DirEntry>, IoFailure> {
        self.call("list", directory, || fs::read_dir(directory)?.collect())
    }

    /// A file that is already gone is no failure.
    pub(in crate::disk) fn remove(&self, path: &Path) -> Result<(), IoFailure> {
        match self.call("remove", path, || fs::remove_file(path)) {
            Err(IoFailure(_, error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Makes the names of a directory's files survive a power cut.
    pub(in crate::disk) fn sync_directory(&self, path: &Path) -> Result<(), IoFailure> {
        self.call("sync directory", path, || File::open(path)?.sync_all())
    }
}

impl fmt::Debug for dyn Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Io")
    }
}

pub(crate) struct SystemIo;

impl Io for SystemIo {}
