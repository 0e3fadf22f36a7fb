//! A dataset's identity and settings: the part of a graph node that does not depend on the item type.

use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};

use crate::{BlockManager, DatasetId, StorageLevel};

use super::history::History;
use super::runs::Runs;
use super::shortcut::Barrier;

pub(super) struct Header {
    pub(super) store: BlockManager,
    own_id: DatasetId,
    /// It takes the place of the other, in a dataset that has been given a version.
    pub(super) versioned_id: OnceLock<DatasetId>,
    pub(super) partitions: u32,
    /// The length of the longest chain of ancestors that the dataset was built on.
    pub(super) depth: usize,
    /// Registers the dataset with the storage report, the first time that it is persisted or recomputed.
    pub(super) enrolled: Once,
    settings: Mutex<Settings>,
}

#[derive(Default)]
pub(super) struct Settings {
    pub(super) name: Option<String>,
    /// The level that it is persisted at. Each reader holds a clone of the `Arc`, so that unpersisting can wait for
    /// them.
    pub(super) level: Option<Arc<StorageLevel>>,
    pub(super) history: History,
    pub(super) runs: Runs,
    pub(super) is_checkpointed: bool,
    /// Held by a union for as long as it [must see every read](Settings::must_see_reads).
    pub(super) barrier: Option<Barrier>,
    /// It descends from a non-repeatable dataset, so computing it twice may be an error too.
    pub(super) has_non_repeatable_input: bool,
    /// A check for each earlier unpersist, which returns `true` once its blocks and their readers are gone.
    pub(super) pending_releases: Vec<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Settings {
    /// Whether a read does more here than run the step that the dataset was built with.
    pub(super) fn must_see_reads(&self) -> bool {
        self.level.is_some() || self.is_checkpointed || self.history.is_non_repeatable || self.history.checks_contents
    }

    pub(super) fn must_compute_once(&self) -> bool {
        self.history.is_non_repeatable || self.has_non_repeatable_input
    }
}

impl Header {
    pub(super) fn new(store: &BlockManager, partitions: u32, depth: usize, has_non_repeatable_input: bool) -> Self {
        let settings = Mutex::new(Settings { has_non_repeatable_input, ..Settings::default() });
        Self {
            store: store.clone(),
            own_id: DatasetId::unique(),
            versioned_id: OnceLock::new(),
            partitions,
            depth,
            enrolled: Once::new(),
            settings,
        }
    }

    pub(super) fn id(&self) -> &DatasetId {
        self.versioned_id.get().unwrap_or(&self.own_id)
    }

    pub(super) fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The dataset as errors name it.
    pub(super) fn describe(&self) -> String {
        self.settings().name.as_ref().map_or_else(|| self.id().to_string(), |name| format!("{} {name:?}", self.id()))
    }
}
