//! The parts of a store that writers, readers and eviction work with. They keep these alive, and not the store's
//! producers or checkpoints.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use crate::codec::KindId;
use crate::disk::{Compression, Disk, IndexFile, KindEntry};
use crate::memory::Budget;
use crate::store::catalog::Catalog;
use crate::store::policy::{Costs, Meters};
use crate::store::types::{BlockId, DatasetId, Error, Settings, Stats};
use crate::sync::{Condvar, Lock};

use super::writers::OpenWriters;

/// Aligned, so that its reference count is not on a cache line that hits read.
#[repr(align(128))]
pub(crate) struct Storage {
    pub(crate) catalog: Catalog,
    pub(crate) budget: Arc<Budget>,
    pub(crate) disk: Option<Arc<Disk>>,
    pub(crate) meters: Arc<Meters>,
    pub(crate) costs: Costs,
    pub(crate) settings: Settings,
    pub(crate) writers: Arc<OpenWriters>,
    /// The kinds of item that have an entry in the index. Each entry lives for as long as a block names it.
    pub(super) kind_entries: Lock<HashMap<KindId, Weak<KindEntry>>>,
    /// The irreplaceable blocks that were lost in a restart, and have not been put or removed since.
    pub(super) lost_ids: Lock<BTreeSet<BlockId>>,
    pub(super) has_lost_ids: AtomicBool,
    pub(crate) last_disk_failure: Lock<Option<Error>>,
    /// The dataset that last had to evict its own blocks to read a large item, and the room that this took.
    pub(super) streaming_room: Lock<Option<(Option<DatasetId>, usize)>>,
    /// The evictions that may have chosen victims and have not yet freed them.
    pub(super) evictions_under_way: Lock<usize>,
    pub(super) eviction_ended: Condvar,
}

impl Storage {
    pub(crate) fn new(budget: Arc<Budget>, disk: Option<Arc<Disk>>, costs: Costs, settings: Settings) -> Self {
        let quota = disk.as_ref().map(|disk| Arc::clone(&disk.quota));
        let meters = Arc::new(Meters::new(&costs, settings.memory_compression != Compression::None, quota));
        Self {
            catalog: Catalog::new(
                Arc::clone(&budget),
                Arc::clone(&meters),
                disk.clone(),
                &settings,
                costs.recompute.is_some(),
            ),
            budget,
            disk,
            meters,
            costs,
            settings,
            writers: Arc::default(),
            kind_entries: Lock::default(),
            lost_ids: Lock::default(),
            has_lost_ids: AtomicBool::new(false),
            last_disk_failure: Lock::default(),
            streaming_room: Lock::default(),
            evictions_under_way: Lock::default(),
            eviction_ended: Condvar::default(),
        }
    }

    /// Reading a compressed chunk takes room for both its forms, so one of over half the budget is left plain.
    pub(crate) fn compression_for(&self, wanted: Compression, len: usize) -> Compression {
        if len <= self.budget.largest_buffer() / 2 { wanted } else { Compression::None }
    }

    /// # Panics
    /// The store has none, and so refuses every level that would need it.
    #[inline]
    pub(crate) fn disk(&self) -> &Arc<Disk> {
        self.disk.as_ref().expect("the level was checked")
    }

    /// Only a persistent folder has one.
    #[inline]
    pub(crate) fn index_file(&self) -> Option<&Arc<IndexFile>> {
        self.disk.as_ref()?.index.as_ref()
    }

    pub(crate) fn stats(&self) -> Stats {
        self.budget.spare_buffers.free();
        let ((arena, lent), execution) = (self.budget.arena.stats_and_loans(), self.budget.execution.sizes());
        let (arena_bytes, last_disk_failure) =
            (arena.resident_bytes - arena.idle_bytes, self.last_disk_failure.lock().clone());
        Stats {
            budget_bytes: self.budget.limit(),
            used_bytes: arena_bytes + lent,
            idle_bytes: arena.idle_bytes,
            arena_bytes,
            execution_bytes: execution.bytes,
            overdraft_bytes: execution.overdraft,
            peak_overdraft_bytes: execution.peak_overdraft,
            disk_bytes: self.disk.as_ref().map_or(0, |disk| disk.quota.used()),
            last_disk_failure,
            ..self.catalog.stats()
        }
    }

    pub(crate) fn out_of_memory(&self, id: &BlockId) -> Error {
        Error::OutOfMemory { block: id.clone(), budget: self.budget.limit() }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.catalog.clear();
        self.disk.iter().for_each(|disk| disk.abandon());
    }
}
