//! The choices that a store was built with, and the rules that follow from them alone.

use std::sync::Arc;
use std::time::Duration;

use crate::disk::Compression;

use super::id::{BlockId, DatasetId};
use super::level::{Eviction, Origin, Placement, StorageLevel};

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) eviction: Eviction,
    pub(crate) storage_fraction: f64,
    pub(crate) execution_wait: Duration,
    /// How long a request waits for memory once it has stopped getting closer to it.
    pub(crate) memory_wait: Duration,
    pub(crate) memory_compression: Compression,
    pub(crate) disk_compression: Compression,
    pub(crate) name: Option<Arc<str>>,
    pub(crate) samples_reads: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            eviction: Eviction::default(),
            storage_fraction: 0.5,
            execution_wait: Duration::from_secs(30),
            memory_wait: Duration::from_secs(2),
            memory_compression: Compression::Columns,
            disk_compression: Compression::None,
            name: None,
            samples_reads: true,
        }
    }
}

impl Settings {
    /// The dataset whose blocks may not be evicted to make room for `id`.
    #[inline]
    pub(crate) fn protected<'a>(&self, id: &'a BlockId) -> Option<&'a DatasetId> {
        id.dataset().filter(|_| self.eviction == Eviction::LruOfOtherDatasets)
    }

    /// The dataset whose files may not be deleted for `id`. An irreplaceable block that is on its way to disk
    /// has nowhere further to go, so it may take the room of any.
    pub(crate) fn protected_on_disk<'a>(&self, id: &'a BlockId, origin: Origin) -> Option<&'a DatasetId> {
        self.protected(id).filter(|_| origin == Origin::Recomputable)
    }

    /// How the chunks in this level's files are compressed.
    pub(crate) fn compression_on_disk(&self, level: StorageLevel) -> Compression {
        if self.packs_in_memory(level) { self.memory_compression } else { self.disk_compression }
    }

    /// Whether a table that is written at this level may be packed by column at once.
    pub(crate) fn may_pack_columns(&self, level: StorageLevel) -> bool {
        self.compression_on_disk(level) == Compression::Columns
    }

    /// Whether memory holds this level's chunks compressed. If so they go to disk and back as they are.
    #[inline]
    pub(crate) fn packs_in_memory(&self, level: StorageLevel) -> bool {
        level.in_memory(false) == Some(Placement::Serialized) && self.memory_compression != Compression::None
    }
}
