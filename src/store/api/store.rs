//! What all handles of one store share.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock};

use crate::checkpoint::Checkpoints;
use crate::store::evict::Storage;
use crate::store::report::Lineages;
use crate::store::restart::Recovery;
use crate::store::types::{DatasetId, Error, StorageLevel};

pub(super) struct Store {
    pub(super) storage: Arc<Storage>,
    /// Each is a `Registered` of its dataset's codec.
    pub(super) producers: RwLock<HashMap<DatasetId, Arc<dyn Any + Send + Sync>>>,
    pub(super) checkpoints: Option<Checkpoints>,
    pub(super) lineages: Lineages,
    pub(super) recovery: Option<Recovery>,
    /// A second call of `close` waits for the first.
    pub(super) closing: Mutex<()>,
}

impl Store {
    #[inline]
    pub(super) fn check_level(&self, level: StorageLevel) -> Result<(), Error> {
        let reason = if level.replication() > 1 {
            "asks for several copies, and a store keeps one: replication is the host engine's job"
        } else if self.storage.disk.is_none() && level.in_store(false).uses_disk() {
            "uses disk, and this store has no directory: give the builder one with `disk`, or choose a level such as OFF_HEAP_ONLY"
        } else {
            return Ok(());
        };
        Err(Error::Level { level, reason })
    }
}
