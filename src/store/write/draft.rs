//! A block being written, a part at a time. This is its state. `staging` packs a table's chunks by column,
//! `place` finds each part a place in memory, `overflow` moves it to disk, and `commit` stores it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::arena::{Loan, Shortfall};
use crate::codec::Codec;
use crate::codec::objects::Object;
use crate::store::block::{DiskCopy, Part};
use crate::store::catalog::Rule;
use crate::store::evict::{OpenDraft, Spill, Storage};
use crate::store::policy::Bid;
use crate::store::types::{BlockId, Error, Origin, Placement, StorageLevel};

use super::chunker::Chunker;
use super::computation::Computation;
use super::small::rule_for_fill;
use super::staged::Staging;
use super::target::Target;

pub(crate) struct Draft<C: Codec> {
    pub(crate) storage: Arc<Storage>,
    pub(crate) chunker: Chunker<C>,
    /// As the store applies it.
    pub(super) level: StorageLevel,
    pub(super) origin: Origin,
    pub(crate) role: Role,
    /// Whether an `AUTO` block joins the window. It is decided with its first part.
    pub(super) joins_window: Option<bool>,
    /// `None` once the block is going to disk.
    pub(super) in_memory: Option<Placement>,
    /// The items so far are those of the file, then these, and then the staged ones. All are whole after any failure.
    pub(crate) parts: VecDeque<Part>,
    pub(super) staging: Staging,
    pub(super) file: File,
    /// For the frames that the block has, or would have if it were spilled.
    pub(super) frames_charge: Loan,
    /// The deep size of the objects so far, and their number.
    pub(super) objects_seen: (usize, usize),
    pub(super) largest_chunk: usize,
    pub(super) open: OpenDraft,
    pub(super) has_flush_failed: bool,
}

/// Why a block is being written.
pub(crate) enum Role {
    Put(Computation),
    /// Its items are to be read, whether or not it is kept.
    Read(Computation),
    /// It is on disk already. The bid is what an `AUTO` block offers for its room.
    Promotion(Option<Bid>),
}

pub(super) enum File {
    None,
    Open(Spill),
    /// It is whole, but there was no room to store the block.
    Finished(DiskCopy),
}

/// Why a draft cannot go on.
pub(crate) enum Halt {
    /// The items are fine, and can still be read from the draft and then from the source.
    NoRoom(Error),
    Failed(Error),
}

impl Role {
    pub(crate) fn computation(&mut self) -> Option<&mut Computation> {
        match self {
            Self::Put(computation) | Self::Read(computation) => Some(computation),
            Self::Promotion(_) => None,
        }
    }
}

impl<C: Codec> Draft<C> {
    pub(crate) fn new(
        target: &Target<'_, C>,
        id: &BlockId,
        level: StorageLevel,
        origin: Origin,
        mut role: Role,
    ) -> Self {
        let (storage, level) = (target.storage, level.in_store(target.storage.disk.is_some()));
        if let Some(computation) = role.computation().filter(|_| level.is_auto()) {
            computation.typical = storage.catalog.typical_cost(id);
        }
        Self {
            storage: Arc::clone(storage),
            chunker: Chunker::new(id.clone(), target.codec.clone(), target.layout),
            level,
            origin,
            role,
            joins_window: None,
            in_memory: level.in_memory(C::Object::EXISTS),
            parts: VecDeque::new(),
            staging: Staging::default(),
            file: File::None,
            frames_charge: Loan::default(),
            objects_seen: (0, 0),
            largest_chunk: 0,
            open: OpenDraft::new(&storage.writers),
            has_flush_failed: false,
        }
    }

    /// Limits which blocks may be evicted for this one, whose id is `id`.
    pub(crate) fn rule<'a>(&self, id: &'a BlockId) -> Rule<'a> {
        match &self.role {
            Role::Promotion(None) => self.storage.rule_for(id),
            &Role::Promotion(bid) => Rule { protected: None, bid, ..self.storage.rule_for(id) },
            Role::Put(computation) | Role::Read(computation) => {
                let mut rule = rule_for_fill(&self.storage, id, self.level, self.origin, computation);
                rule.bid.iter_mut().for_each(|bid| bid.joins_window = self.joins_window == Some(true));
                rule
            }
        }
    }

    pub(crate) fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T, Shortfall>) -> Option<T> {
        attempt().or_else(|_| self.storage.with_room(self.rule(&self.chunker.id), attempt)).ok()
    }

    pub(crate) fn takes_objects(&self) -> bool {
        self.in_memory == Some(Placement::Deserialized)
    }

    pub(super) fn may_spill(&self) -> bool {
        self.level.uses_disk() && !matches!(self.role, Role::Promotion(_))
    }

    /// Takes the file of the items that have gone to disk, for a block that is not kept after all.
    pub(crate) fn take_file(&mut self) -> Option<DiskCopy> {
        match std::mem::replace(&mut self.file, File::None) {
            File::None => None,
            File::Open(spill) => Some(spill.finish(std::mem::take(&mut self.frames_charge))),
            File::Finished(copy) => Some(copy),
        }
    }

    /// Records that the block is not kept.
    pub(super) fn give_up(&mut self) {
        self.role
            .computation()
            .into_iter()
            .for_each(|computation| computation.give_up(&self.storage, &self.chunker.id));
    }
}
