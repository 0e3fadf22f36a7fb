//! Choosing a store's settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::checkpoint::Checkpoints;
use crate::disk::io::{Io, SystemIo};
use crate::disk::{Compression, Disk};
use crate::memory::{Budget, MIN_BUDGET};
use crate::store::evict::{self, Storage};
use crate::store::policy::Costs;
use crate::store::types::{Error, Eviction, Settings};

use super::manager::BlockManager;
use super::store::Store;

/// The settings of a [`BlockManager`].
///
/// ```
/// use offheap::{BlockManager, Eviction};
///
/// let store = BlockManager::builder().memory(64 << 20).disk(std::env::temp_dir(), 1 << 30).eviction(Eviction::Lru).build()?;
/// assert_eq!(store.stats().budget_bytes, 64 << 20);
/// # Ok::<(), offheap::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    memory: usize,
    arena_limit: usize,
    disk: Option<(PathBuf, u64)>,
    checkpoints: Option<Checkpoints>,
    costs: Costs,
    pub(super) settings: Settings,
    pub(super) io: Arc<dyn Io>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            memory: 0,
            arena_limit: usize::MAX,
            disk: None,
            checkpoints: None,
            costs: Costs::measured(),
            settings: Settings::default(),
            io: Arc::new(SystemIo),
        }
    }
}

impl BlockManager {
    /// Starts a store. Only its [`memory`](Builder::memory) must be given.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// The budget in bytes for everything that the store holds in memory: 256 KiB at least.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Caps the arena's share of the budget, leaving the rest to objects and bookkeeping. Without
    /// a cap either side may take it all.
    pub fn arena_limit(self, bytes: usize) -> Self {
        Self { arena_limit: bytes, ..self }
    }

    /// Lets blocks spill to a private folder inside `directory`, up to `quota` bytes. The folder is
    /// deleted with the store. Without this the store creates no files.
    pub fn disk(self, directory: impl Into<PathBuf>, quota: u64) -> Self {
        Self { disk: Some((directory.into(), quota)), ..self }
    }

    /// Where [datasets](crate::Dataset::checkpoint) keep their checkpoints. They outlive the store.
    pub fn checkpoints(self, checkpoints: Checkpoints) -> Self {
        Self { checkpoints: Some(checkpoints), ..self }
    }

    /// Which blocks make room for new ones, in memory and on disk.
    pub fn eviction(self, eviction: Eviction) -> Self {
        Self { settings: Settings { eviction, ..self.settings }, ..self }
    }

    /// Costs for [`StorageLevel::AUTO`](crate::StorageLevel::AUTO) to use in place of those that it measures.
    pub fn costs(self, costs: Costs) -> Self {
        Self { costs, ..self }
    }

    /// The share of the budget within which cached blocks are safe from [execution](crate::TaskMemory).
    /// It is neither set aside for them nor a cap. The default is 0.5.
    pub fn storage_fraction(self, storage_fraction: f64) -> Self {
        Self { settings: Settings { storage_fraction, ..self.settings }, ..self }
    }

    /// How long a task waits for others to release its fair share. The default is 30 seconds.
    pub fn execution_wait(self, execution_wait: Duration) -> Self {
        Self { settings: Settings { execution_wait, ..self.settings }, ..self }
    }

    /// The compression of serialized levels and of `AUTO`, in memory and in their files. The default is
    /// [`Compression::Columns`].
    pub fn memory_compression(self, compression: Compression) -> Self {
        Self { settings: Settings { memory_compression: compression, ..self.settings }, ..self }
    }

    /// The compression of files whose chunks are not compressed in memory, and of exports and checkpoints. The
    /// default is none.
    pub fn disk_compression(self, compression: Compression) -> Self {
        Self { settings: Settings { disk_compression: compression, ..self.settings }, ..self }
    }

    /// Builds the store, and clears what dead stores left in its directory.
    ///
    /// # Errors
    /// A setting is out of range, or the directory cannot be written.
    pub fn build(self) -> Result<BlockManager, Error> {
        for (name, bytes) in [("memory budget", self.memory), ("arena limit", self.arena_limit)] {
            if bytes < MIN_BUDGET {
                return Err(Error::Setting {
                    reason: format!("the {name} is {bytes} bytes, and must be at least {MIN_BUDGET}"),
                });
            }
        }
        if !(0.0..=1.0).contains(&self.settings.storage_fraction) {
            let reason = format!("the storage fraction is {}, and must be from 0 to 1", self.settings.storage_fraction);
            return Err(Error::Setting { reason });
        }
        let budget = Budget::new(self.memory, self.arena_limit, evict::workspace_len)
            .map_err(|error| Error::Setting { reason: error.to_string() })?;
        let disk = self.disk.map(|(directory, quota)| Disk::open(&directory, quota, self.io));
        let disk = disk.transpose().map_err(Error::of_io)?;
        let storage = Arc::new(Storage::new(budget, disk, self.costs, self.settings));
        let store = Store {
            storage,
            producers: Default::default(),
            checkpoints: self.checkpoints,
            lineages: Default::default(),
        };
        Ok(BlockManager { store: Arc::new(store) })
    }
}
