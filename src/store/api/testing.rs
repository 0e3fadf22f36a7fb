//! Hooks for this project's own tests and fuzz targets, behind feature `testing`. They are hidden
//! from the documentation, and may change in any release.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::disk::{Io, SystemIo};

use super::builder::Builder;
use super::manager::BlockManager;

struct Hooked<F> {
    hook: F,
    boot_id: Option<String>,
}

impl<F: Fn(&str, &Path) -> io::Result<()> + Send + Sync> Io for Hooked<F> {
    fn before(&self, call: &str, path: &Path) -> io::Result<()> {
        (self.hook)(call, path)
    }

    fn write(&self, file: &File, path: &Path, bytes: &[u8], offset: u64) -> io::Result<()> {
        // Half lands before a failure, as on a disk that fills.
        let (first, second) = bytes.split_at(bytes.len() / 2);
        SystemIo.write(file, path, first, offset)?;
        self.before("write", path).and_then(|()| SystemIo.write(file, path, second, offset + first.len() as u64))
    }

    fn boot_id(&self) -> Option<String> {
        self.boot_id.clone()
    }
}

struct Credulous;

impl Io for Credulous {
    fn has_checksums(&self) -> bool {
        false
    }
}

#[doc(hidden)]
impl Builder {
    /// Takes every checksum in a persistent folder to be right.
    pub fn believing_checksums(mut self) -> Self {
        self.io = Arc::new(Credulous);
        self
    }

    /// Calls `hook` with the name of each call on a file that holds blocks. The call fails if the hook does.
    pub fn before_io(self, hook: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let holds_blocks = |path: &Path| path.extension().is_some_and(|found| found == "spill" || found == "region");
        self.on_machine(SystemIo.boot_id(), move |call, path| if holds_blocks(path) { hook(call) } else { Ok(()) })
    }

    /// The same for every call on any file or directory, under a kernel with this boot id.
    pub fn on_machine(
        mut self,
        boot_id: Option<String>,
        hook: impl Fn(&str, &Path) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.io = Arc::new(Hooked { hook, boot_id });
        self
    }

    /// How many removals a second a persistent folder syncs one by one.
    pub fn syncs_a_second(mut self, syncs: u32) -> Self {
        self.syncs_a_second = syncs;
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
