//! The irreplaceable blocks that opening a persistent folder found lost. Their notes stay in the index until the host
//! puts or removes their ids, so that a second restart cannot hide a loss that nobody has dealt with.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::store::types::BlockId;

use super::storage::Storage;

impl Storage {
    /// `stored` are the blocks that have notes, and yet came back.
    pub(crate) fn remember_losses(&self, ids: &[BlockId], stored: &[BlockId]) {
        stored.iter().for_each(|id| self.set_note(id, false));
        ids.iter().for_each(|id| self.set_note(id, true));
        self.lost_ids.lock().extend(ids.iter().cloned());
        self.has_lost_ids.store(!ids.is_empty(), Release);
    }

    #[inline]
    pub(super) fn forget_loss(&self, id: &BlockId) {
        self.forget_losses(|ids| ids.take(id));
    }

    pub(super) fn forget_losses_where(&self, includes: impl Fn(&BlockId) -> bool) {
        self.forget_losses(|ids| Vec::from_iter(ids.extract_if(.., includes)));
    }

    #[inline]
    fn forget_losses<I: IntoIterator<Item = BlockId>>(&self, take: impl FnOnce(&mut BTreeSet<BlockId>) -> I) {
        if self.has_lost_ids.load(Acquire) {
            // The notes go under this lock, and so before any note of a new block with the same id.
            let mut ids = self.lost_ids.lock();
            take(&mut ids).into_iter().for_each(|id| self.set_note(&id, false));
            self.has_lost_ids.store(!ids.is_empty(), Release);
        }
    }

    fn set_note(&self, id: &BlockId, is_set: bool) {
        self.index_file().expect("only a persistent folder has losses").set_note(id.encoded(), is_set);
    }
}
