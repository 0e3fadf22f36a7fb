//! The changes that have to reach a persistent folder's index before they return. The catalog queues them, and this
//! commits the queue.

use crate::disk::IoFailure;
use crate::store::block::Key;
use crate::store::catalog::{Claim, Removed};
use crate::store::types::{BlockId, Counter, DatasetId, Error};

use super::storage::Storage;

impl Storage {
    /// Removes any older version of a block for good, and takes the right to fill it.
    #[inline]
    pub(crate) fn claim<'a>(&'a self, key: &Key<'a>) -> Result<Claim<'a>, Error> {
        let claim = self.claim_unrecorded(key)?;
        self.record_absence(key).map(|()| claim)
    }

    /// The same without I/O. The caller must go on to [`Storage::record_absence`].
    #[inline]
    pub(crate) fn claim_unrecorded<'a>(&'a self, key: &Key<'a>) -> Result<Claim<'a>, Error> {
        // A put that a closing store refuses must not cost it the older version.
        if self.catalog.is_closed() { Err(Error::Closed) } else { Ok(self.catalog.claim(key)) }
    }

    /// Makes sure that no older version of a block that is being filled comes back after a restart.
    #[inline]
    pub(crate) fn record_absence(&self, key: &Key<'_>) -> Result<(), Error> {
        let is_closed = self.catalog.is_closed();
        if !is_closed {
            self.forget_loss(key.id);
        }
        self.record_removals(Some(key.short_hash()));
        if is_closed { Err(Error::Closed) } else { Ok(()) }
    }

    pub(crate) fn remove(&self, id: &BlockId) -> bool {
        let was_stored = self.catalog.remove(id);
        self.forget_loss(id);
        self.record_removals(Some(self.catalog.key(id).short_hash()));
        was_stored
    }

    pub(crate) fn remove_dataset(&self, dataset: &DatasetId) -> Removed {
        self.streaming_room.lock().take_if(|(own, _)| own.as_ref() == Some(dataset));
        let removed = self.catalog.remove_dataset(dataset);
        self.forget_losses_where(|id| id.dataset() == Some(dataset));
        self.record_removals(None);
        removed
    }

    pub(crate) fn remove_prefix(&self, dataset: Option<&DatasetId>, prefix: &str) -> usize {
        let removed = self.catalog.remove_prefix(dataset, prefix);
        self.forget_losses_where(|id| id.dataset() == dataset && id.has_prefix(prefix));
        self.record_removals(None);
        removed
    }

    #[inline]
    pub(crate) fn record_changes(&self) {
        if let Some(index) = self.index_file() {
            self.after_commit(index.commit());
        }
    }

    /// `hash` is that of the one block that the host has removed or replaced, if it was only one.
    #[inline]
    fn record_removals(&self, hash: Option<u32>) {
        if let Some(index) = self.index_file() {
            index.make_evictions_final(hash);
            self.after_commit(index.commit_removals());
        }
    }

    /// A failure leaves this store's blocks as they are, so it is only counted. Closing the store reports it.
    #[inline]
    fn after_commit(&self, outcome: Result<(), IoFailure>) {
        self.disk().free_recorded();
        if let Err(failure) = outcome {
            *self.last_disk_failure.lock() = Some(Error::of_io(failure));
            self.catalog.count_for_store(Counter::DiskFailure);
        }
    }
}
