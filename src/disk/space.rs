//! The directory and quota that all of a store's files share.

use std::collections::VecDeque;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::directory::{Directory, spill_files};
use super::io::Io;
use super::page_cache;

#[derive(Debug)]
pub(crate) struct IoFailure(pub(crate) PathBuf, pub(crate) io::Error);

pub(crate) enum DiskError {
    /// This many bytes of the quota must be freed first.
    Quota(u64),
    Io(IoFailure),
}

/// How much the files may take, and how much they do.
pub(crate) struct Quota {
    pub(crate) limit: u64,
    used: AtomicU64,
}

impl Quota {
    pub(crate) fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    /// The error is the number of bytes that must be freed first.
    pub(super) fn charge(&self, bytes: u64) -> Result<(), u64> {
        let within_limit = |used: u64| Some(used + bytes).filter(|&total| total <= self.limit);
        let charged = self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within_limit);
        charged.map(drop).map_err(|used| used + bytes - self.limit)
    }
}

pub(crate) struct Disk {
    pub(super) io: Arc<dyn Io>,
    parent: PathBuf,
    directory: Mutex<Arc<Directory>>,
    pub(crate) quota: Arc<Quota>,
    next_file: AtomicU64,
    undeleted: Mutex<VecDeque<(PathBuf, u64)>>,
    /// Unknown outside the process, so that no other file's bytes can be made to pass for ours.
    pub(super) seed: u64,
}

impl Disk {
    pub(crate) fn open(parent: &Path, quota: u64, io: Arc<dyn Io>) -> Result<Arc<Self>, IoFailure> {
        let failed = |error| IoFailure(parent.to_owned(), error);
        let parent = std::path::absolute(parent).map_err(failed)?;
        let directory = Mutex::new(Arc::new(Directory::create(&parent).map_err(failed)?));
        let seed = RandomState::new().hash_one(());
        Ok(Arc::new(Self {
            io,
            parent,
            directory,
            quota: Arc::new(Quota { limit: quota, used: AtomicU64::new(0) }),
            next_file: AtomicU64::new(0),
            undeleted: Mutex::default(),
            seed,
        }))
    }

    pub(super) fn hasher(&self) -> twox_hash::XxHash3_64 {
        twox_hash::XxHash3_64::with_seed(self.seed)
    }

    pub(crate) fn forget_cached_pages(&self) -> Result<(), IoFailure> {
        let directory = Arc::clone(&self.directory());
        spill_files(directory.path()).try_for_each(|path| {
            File::open(&path).and_then(|file| page_cache::forget(&file)).map_err(|error| IoFailure(path, error))
        })
    }

    /// A file that resists keeps its share of the quota, and is tried again whenever one is created.
    pub(super) fn delete(&self, path: PathBuf, charged: u64) {
        match self.io.remove(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => self.undeleted().push_back((path, charged)),
            _ => _ = self.quota.used.fetch_sub(charged, Ordering::Relaxed),
        }
    }

    /// Stops at the first that still resists, so that a disk that refuses them all costs one call.
    fn delete_leftovers(&self) {
        let mut left = usize::MAX;
        while self.undeleted().len() < left {
            left = self.undeleted().len();
            let Some((path, charged)) = self.undeleted().pop_front() else { return };
            self.delete(path, charged);
        }
    }

    fn undeleted(&self) -> MutexGuard<'_, VecDeque<(PathBuf, u64)>> {
        self.undeleted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Creates an empty file, in a new directory if something has deleted the old one.
    pub(super) fn create_file(&self) -> Result<(Arc<Directory>, u64, File), IoFailure> {
        self.delete_leftovers();
        let number = self.next_file.fetch_add(1, Ordering::Relaxed);
        let mut directory = Arc::clone(&self.directory());
        let mut created = self.io.create(&directory.file_path(number));
        if created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            directory =
                Arc::new(Directory::create(&self.parent).map_err(|error| IoFailure(self.parent.clone(), error))?);
            *self.directory() = Arc::clone(&directory);
            created = self.io.create(&directory.file_path(number));
        }
        match created {
            Ok(file) => Ok((directory, number, file)),
            Err(error) => Err(IoFailure(directory.file_path(number), error)),
        }
    }

    fn directory(&self) -> MutexGuard<'_, Arc<Directory>> {
        self.directory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
