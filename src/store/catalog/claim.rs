//! The right to fill a block.

use std::borrow::Cow;
use std::cell::Cell;

use crate::store::block::Key;
use crate::store::flight::{Request, Ticket};
use crate::store::policy::GhostEntry;
use crate::store::types::BlockId;

use super::index::Partition;
use super::shared::Catalog;

/// Dropping it hands over to a waiter. It borrows, so that a short put touches no shared reference count.
pub(crate) struct Claim<'a> {
    catalog: Cow<'a, Catalog>,
    id: Cow<'a, BlockId>,
    hash: u32,
    request: Request,
    /// `None` once the fill has ended.
    pub(super) ticket: Cell<Option<Ticket>>,
    /// What is remembered of the block, if the store has dropped it or not kept it before.
    pub(crate) ghost: Option<GhostEntry>,
    /// Whether a read that missed took it, and not a put.
    pub(crate) is_for_read: bool,
}

impl<'a> Claim<'a> {
    /// Nobody may be filling the block, and it must not be stored.
    #[inline]
    pub(super) fn new(
        catalog: &'a Catalog,
        partition: &mut Partition<'_>,
        key: &Key<'a>,
        ghost: Option<GhostEntry>,
        is_for_read: bool,
    ) -> Self {
        let ticket = Cell::new(Some(partition.fills().begin(key.hash, key.id)));
        Self {
            catalog: Cow::Borrowed(catalog),
            id: Cow::Borrowed(key.id),
            hash: key.short_hash(),
            request: catalog.request(key),
            ticket,
            ghost,
            is_for_read,
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> &BlockId {
        &self.id
    }

    #[inline]
    pub(crate) fn request(&self) -> Request {
        self.request
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> Key<'_> {
        self.catalog.key(&self.id)
    }

    pub(crate) fn into_owned(self) -> Claim<'static> {
        let (catalog, id) = (Cow::Owned(Catalog::clone(&self.catalog)), Cow::Owned(BlockId::clone(&self.id)));
        Claim {
            catalog,
            id,
            hash: self.hash,
            request: self.request,
            ticket: self.ticket.take().into(),
            ghost: self.ghost,
            is_for_read: self.is_for_read,
        }
    }

    /// Ends a fill whose block found no room, so that those who waited for it need not take turns.
    pub(crate) fn refuse(&self) {
        if let Some(ticket) = self.ticket.take() {
            let _ended = self.catalog.0.index.lock(self.hash).fills().refuse(self.key().hash, ticket);
        }
    }
}

impl Drop for Claim<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            let _ended = self.catalog.0.index.lock(self.hash).fills().abandon(ticket);
        }
    }
}

impl Catalog {
    /// How cycle detection names a block of this store.
    #[inline]
    pub(crate) fn request(&self, key: &Key<'_>) -> Request {
        Request(std::sync::Arc::as_ptr(&self.0).addr(), key.hash)
    }
}
