//! Hooks for this project's own tests and fuzz targets, behind feature `testing`. They are hidden
//! from the documentation, and may change in any release.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::disk::io::{Io, SystemIo};

use super::builder::Builder;
use super::manager::BlockManager;

struct Hooked<F>(F);

impl<F: Fn(&str) -> io::Result<()> + Send + Sync> Io for Hooked<F> {
    fn create(&self, path: &Path) -> io::Result<File> {
        self.0("create").and_then(|()| SystemIo.create(path))
    }

    fn write(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        // Half lands before a failure, as on a disk that fills.
        let (first, second) = bytes.split_at(bytes.len() / 2);
        SystemIo.write(file, first, offset)?;
        self.0("write").and_then(|()| SystemIo.write(file, second, offset + first.len() as u64))
    }

    fn reopen(&self, path: &Path) -> io::Result<File> {
        self.0("reopen").and_then(|()| SystemIo.reopen(path))
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        self.0("open").and_then(|()| SystemIo.open(path))
    }

    fn read(&self, file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.0("read").and_then(|()| SystemIo.read(file, bytes, offset))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0("remove").and_then(|()| SystemIo.remove(path))
    }
}

#[doc(hidden)]
impl Builder {
    /// Calls `hook` with the name of each call on a spill file. The call fails if the hook does.
    pub fn before_io(mut self, hook: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> Self {
        self.io = Arc::new(Hooked(hook));
        self
    }

    /// How long a request waits for memory when none is being released.
    pub fn memory_wait(mut self, patience: Duration) -> Self {
        self.settings.memory_wait = patience;
        self
    }
}

#[doc(hidden)]
impl BlockManager {
    /// Panics if the store's parts disagree with one another, or it is past its budget or quota.
    pub fn check_invariants(&self) {
        let (stats, storage) = (self.stats(), &self.store.storage);
        let quota = storage.disk.as_ref().map(|disk| &disk.quota);
        assert!(stats.used_bytes + stats.idle_bytes <= stats.budget_bytes, "{stats:?}");
        assert!(stats.arena_bytes + stats.idle_bytes <= storage.budget.arena.page_limit(), "{stats:?}");
        assert!(stats.disk_bytes <= quota.map_or(0, |quota| quota.limit), "{stats:?}");
        let ((in_memory, on_disk), (arena, lent)) =
            (storage.catalog.check_invariants(), storage.budget.arena.stats_and_loans());
        assert!(in_memory <= arena.allocated_bytes + lent, "blocks hold memory that is not charged");
        assert!(on_disk <= quota.map_or(0, |quota| quota.used()), "files hold room that is not charged");
    }
}
