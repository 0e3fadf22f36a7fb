//! Getting a block's finished file ready for the catalog and, in a persistent folder, for the index.

use std::sync::{Arc, Weak};

use crate::codec::Kind;
use crate::disk::{DiskError, IndexFile, IoFailure, KindEntry, Layout};
use crate::store::block::{Description, Facts, Key, NewEntry};
use crate::store::catalog::Recorded;
use crate::store::types::{BlockId, DatasetId, Error, Origin, StorageLevel};

use super::spill::failure;
use super::storage::Storage;

/// An entry needs its slots side by side. If this many evictions have not freed such a run, more would empty the cache.
const MOST_EVICTIONS_FOR_A_SLOT: usize = 256;

/// The block that a file is of.
pub(crate) struct Filed<'a> {
    pub(crate) key: &'a Key<'a>,
    pub(crate) kind: &'a Kind<'a>,
    /// The entry of its kind, if that is at hand.
    pub(crate) kind_entry: Option<&'a Arc<KindEntry>>,
    pub(crate) level: StorageLevel,
    pub(crate) origin: Origin,
    pub(crate) facts: Facts,
}

impl Storage {
    /// It fails if the block is to outlive the process, and the index has no room for its entry.
    pub(crate) fn describe(
        &self,
        block: &Filed<'_>,
        layout: Layout<'_>,
    ) -> Result<(Description, Option<NewEntry>), Error> {
        let persists = |_: &_| block.kind.persists() && block.key.id.dataset().is_none_or(DatasetId::persists);
        let entry = self.index_file().filter(persists).map(|index| self.new_entry(index, block, layout)).transpose()?;
        let slot = entry.as_ref().map(|entry| entry.slot.extent());
        Ok((Description::new(layout, block.facts, slot, block.key.tail()), entry))
    }

    fn new_entry(&self, index: &Arc<IndexFile>, block: &Filed<'_>, layout: Layout<'_>) -> Result<NewEntry, Error> {
        let &Filed { key, level, origin, facts, .. } = block;
        let at_hand = block.kind_entry.cloned().or_else(|| self.catalog.latest_kind_entry(block.kind));
        let kind = at_hand.map_or_else(|| self.kind_entry(index, block), Ok)?;
        let body = Recorded { id: key.id.clone(), level, facts }.write(origin, &kind, layout);
        let slot = self.in_index(key.id, origin, || index.reserve(body.len()))?;
        Ok(NewEntry { slot, body, is_irreplaceable: origin == Origin::Irreplaceable, kind })
    }

    fn kind_entry(&self, index: &Arc<IndexFile>, block: &Filed<'_>) -> Result<Arc<KindEntry>, Error> {
        let id = block.kind.id();
        if let Some(entry) = self.kind_entries.lock().get(&id).and_then(Weak::upgrade) {
            return Ok(entry);
        }
        let description = block.kind.describe().expect("the kind persists");
        let new = Arc::new(self.in_index(block.key.id, block.origin, || index.add_kind(&description))?);
        let mut entries = self.kind_entries.lock();
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| entry.strong_count() > 0);
        }
        // Another thread may have added one meanwhile, and all blocks of a kind must name the same.
        let known = entries.entry(id).or_default();
        Ok(known.upgrade().unwrap_or_else(|| (*known = Arc::downgrade(&new), new).1))
    }

    /// Repeats `reserve` while deleting other blocks' files frees slots of the index.
    fn in_index<T>(
        &self,
        id: &BlockId,
        origin: Origin,
        mut reserve: impl FnMut() -> Result<Option<T>, IoFailure>,
    ) -> Result<T, Error> {
        for _ in 0..MOST_EVICTIONS_FOR_A_SLOT {
            match reserve().map_err(|cause| failure(self, id, cause.into()))? {
                Some(reserved) => return Ok(reserved),
                None if self.catalog.evict_files(1, self.settings.protected_on_disk(id, origin)) => {}
                None => break,
            }
        }
        Err(failure(self, id, DiskError::Quota(1)))
    }
}
