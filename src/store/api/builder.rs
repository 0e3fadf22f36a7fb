//! Choosing a store's settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::checkpoint::Checkpoints;
use crate::disk::{Compression, Disk, DiskSettings, EncryptionKey, Io, Quota, SystemIo};
use crate::memory::{Budget, MIN_BUDGET};
use crate::store::evict::{self, Storage};
use crate::store::policy::Costs;
use crate::store::restart;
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
    is_persistent: bool,
    is_direct: bool,
    is_encrypted: bool,
    key: Option<EncryptionKey>,
    pub(super) syncs_a_second: u32,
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
            is_persistent: false,
            is_direct: false,
            is_encrypted: false,
            key: None,
            syncs_a_second: 64,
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
        Self { disk: Some((directory.into(), quota)), is_persistent: false, ..self }
    }

    /// In place of [`disk`](Builder::disk), keeps blocks in `directory` itself, where they outlive the process. The
    /// store starts with those that are there, and [`BlockManager::recovery`] says what was lost. One store at a time
    /// can have the folder. The quota is 16 KiB at least.
    ///
    /// ```
    /// use offheap::{BlockId, BlockManager, Origin, StorageLevel};
    ///
    /// let (folder, id) = (tempfile::tempdir()?, BlockId::key("totals"));
    /// let builder = BlockManager::builder().memory(8 << 20).persistent_disk(folder.path(), 1 << 30);
    /// let store = builder.clone().build()?;
    /// let _ = store.put(id.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, 0..1000_i64)?;
    /// store.close()?;
    ///
    /// let store = builder.build()?;
    /// assert_eq!(store.get::<i64>(&id)?.and_then(|reader| reader.items()), Some(1000));
    /// # Ok::<(), offheap::BoxError>(())
    /// ```
    pub fn persistent_disk(self, directory: impl Into<PathBuf>, quota: u64) -> Self {
        Self { is_persistent: true, ..self.disk(directory, quota) }
    }

    /// Keeps blocks on disk out of the page cache, for containers whose memory limit counts it. Reads then go to the
    /// device, and written pages are dropped once about 8 MiB more have been written. It needs Linux.
    pub fn direct_io(self, is_direct: bool) -> Self {
        Self { is_direct, ..self }
    }

    /// Encrypts and authenticates all that goes to the store's folder with AES-256-GCM, under a random key that never
    /// leaves memory. A persistent folder needs an [`encryption_key`](Builder::encryption_key). Exports and checkpoints
    /// are not encrypted.
    pub fn encrypted(self) -> Self {
        Self { is_encrypted: true, ..self }
    }

    /// The same as [`encrypted`](Builder::encrypted), under this key. It should be random bytes, and not a password.
    pub fn encryption_key(self, key: [u8; 32]) -> Self {
        Self { key: Some(EncryptionKey(key)), ..self.encrypted() }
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

    /// A name for the label `store` on its metrics, and the field `store` of its `tracing` events.
    pub fn name(self, name: impl Into<Arc<str>>) -> Self {
        Self { settings: Settings { name: Some(name.into()), ..self.settings }, ..self }
    }

    /// Whether the store keeps a sample of its reads, from which the [report](BlockManager::report) estimates what
    /// other budgets would do. It does by default, in up to 2 MB outside the budget.
    pub fn sample_reads(self, samples_reads: bool) -> Self {
        Self { settings: Settings { samples_reads, ..self.settings }, ..self }
    }

    /// Builds the store, and clears what dead stores left in its directory.
    ///
    /// # Errors
    /// A setting is out of range, or the directory cannot be written. A persistent folder may also be
    /// [in use](Error::FolderInUse), under [another key](Error::WrongKey), or [unusable](Error::Folder).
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
        let (budget, disk) = (Arc::new(budget), self.disk_settings()?);
        let with_disk = |disk| Storage::new(Arc::clone(&budget), disk, self.costs, self.settings);
        let (storage, recovery) = match disk {
            Some(disk) if self.is_persistent => restart::open(&disk, &budget, |disk| with_disk(Some(disk)))
                .map(|(storage, found)| (storage, Some(found)))?,
            disk => (with_disk(disk.as_ref().map(Disk::private).transpose().map_err(Error::of_io)?), None),
        };
        let store = Store {
            storage: Arc::new(storage),
            producers: Default::default(),
            checkpoints: self.checkpoints,
            lineages: Default::default(),
            recovery,
            closing: Default::default(),
        };
        Ok(BlockManager { store: Arc::new(store) })
    }

    fn disk_settings(&self) -> Result<Option<DiskSettings>, Error> {
        let Some((directory, quota)) = self.disk.clone() else { return Ok(None) };
        let reason = match Quota::SMALLEST_PERSISTENT {
            least if self.is_persistent && quota < least => {
                format!("the quota of a persistent folder is {quota} bytes, and must be at least {least}")
            }
            _ if self.is_persistent && self.is_encrypted && self.key.is_none() => {
                "a persistent folder cannot be encrypted under a random key: give the builder an `encryption_key`"
                    .to_owned()
            }
            _ => {
                let key = self.key.clone().or_else(|| self.is_encrypted.then(EncryptionKey::random));
                let (is_direct, io, syncs_a_second) = (self.is_direct, Arc::clone(&self.io), self.syncs_a_second);
                return Ok(Some(DiskSettings { directory, quota, is_direct, key, io, syncs_a_second }));
            }
        };
        Err(Error::Setting { reason })
    }
}
