//! What many blocks have in common, kept once so that their records can be small.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::arena::Loan;
use crate::codec::Kind;
use crate::disk::KindEntry;
use crate::store::types::{DatasetId, Origin, StorageLevel};

use super::key::{Key, Scope};
use super::schemas::SharedSchema;

/// The catalog, as the last pin of a record needs it. Records are named by their address, since a pin has no more.
pub(crate) trait Owner: Send + Sync {
    /// A record that is no longer stored has lost its last pin, and is to be freed.
    fn release(&self, shard: usize, record_address: usize);
    /// A parked record has lost its last pin. This must not wait.
    fn unpark(&self, shard: usize, record_address: usize);
}

/// The blocks in one shard of the catalog that have one dataset, kind of id, codec, level and origin.
pub(crate) struct Class {
    pub(crate) dataset: Option<DatasetId>,
    pub(crate) scope: Scope,
    pub(crate) kind: Kind<'static>,
    pub(crate) level: StorageLevel,
    /// A checkpoint makes the irreplaceable blocks of its dataset recomputable.
    pub(crate) is_recomputable: AtomicBool,
    pub(crate) dataset_hash: u64,
    pub(crate) shard: usize,
    /// Its number in that shard.
    pub(crate) number: u32,
    pub(crate) sums: Sums,
    /// Its kind's entry in the index of a persistent folder, once one of its blocks has an entry there.
    pub(crate) kind_entry: OnceLock<Arc<KindEntry>>,
    /// It keeps the memory of pinned records alive after their store is dropped.
    pub(crate) owner: Arc<dyn Owner>,
    pub(crate) _schema: Option<Arc<SharedSchema>>,
    pub(crate) _charge: Loan,
}

/// On a cache line of its own, since every hit reads the rest of its class.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Sums {
    /// The hits that did not fit in its records' own counts.
    pub(crate) carried_hits: AtomicU64,
    disk_nanos: AtomicU64,
}

impl Sums {
    pub(crate) fn add_disk_time(&self, time: Duration) {
        self.disk_nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// What writing and reading its blocks on disk has taken.
    pub(crate) fn disk_time(&self) -> Duration {
        Duration::from_nanos(self.disk_nanos.load(Relaxed))
    }
}

impl Class {
    /// Whether the key is of its dataset and kind of id.
    #[inline(always)]
    pub(crate) fn covers(&self, key: &Key<'_>) -> bool {
        self.scope == key.scope && (!key.is_long || self.dataset == key.id.dataset)
    }

    #[inline]
    pub(crate) fn origin(&self) -> Origin {
        if self.is_recomputable.load(Relaxed) { Origin::Recomputable } else { Origin::Irreplaceable }
    }
}
