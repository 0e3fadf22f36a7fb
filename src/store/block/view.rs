//! One copy of a block, as a pin or the catalog sees it, whichever form its value has.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::Cell;
use crate::store::policy::{Candidate, Cost, Speeds};
use crate::store::types::{BlockId, BlockStatus, Origin, Placement, Reason};

use super::class::Class;
use super::extension::{Extension, Facts};
use super::file::{Description, FileView};
use super::parts::{MemoryCopy, Part};
use super::record::Record;
use super::small::{self, SmallChunk};
use super::state::{Flag, State};

/// A record, and its share of the index when that is as empty as growing leaves it.
pub(crate) const RECORD_BYTES: usize = size_of::<Record>() + 9;

#[derive(Clone, Copy)]
pub(crate) struct CopyView<'a> {
    pub(crate) record: &'a Record,
    pub(crate) class: &'a Class,
    /// As it was when the view was made.
    pub(crate) state: State,
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Small(SmallChunk<'a>),
    Parts(&'a MemoryCopy),
    File(FileView<'a>),
}

enum Holder<'a> {
    Cell { payload: &'a [u8], label: u32, size: usize },
    Extension(&'a Extension),
    File(FileView<'a>),
}

impl<'a> CopyView<'a> {
    /// # Safety
    /// For all of `'a` the record is in use, and its value is not moved, changed or freed.
    #[inline]
    pub(super) unsafe fn new(record: &'a Record) -> Self {
        // SAFETY: a record that is in use keeps its class alive.
        Self { record, class: unsafe { &*record.class.load(Relaxed) }, state: record.state() }
    }

    #[inline]
    fn holder(self) -> Holder<'a> {
        let value = self.record.value.load(Relaxed);
        // SAFETY: the flags say what the pointer leads to, and `new` was promised that it stays as it is.
        unsafe {
            if !self.state.has(Flag::Small) {
                let is_on_disk = self.state.has(Flag::OnDisk);
                return if is_on_disk { Holder::File(FileView::at(value)) } else { Holder::Extension(&*value.cast()) };
            }
            let cell = Cell(NonNull::new_unchecked(value));
            Holder::Cell { payload: cell.payload().as_ref(), label: *cell.label(), size: cell.size() }
        }
    }

    #[inline]
    pub(crate) fn value(self) -> Value<'a> {
        match self.holder() {
            Holder::Cell { payload, .. } => Value::Small(SmallChunk::read(payload).0),
            Holder::Extension(extension) => Value::Parts(&extension.memory),
            Holder::File(file) => Value::File(file),
        }
    }

    #[inline]
    pub(crate) fn facts(self) -> Facts {
        match self.holder() {
            Holder::Extension(extension) => extension.facts,
            Holder::File(file) => file.facts(),
            Holder::Cell { payload, label, .. } => {
                let SmallChunk { stored, packing, .. } = SmallChunk::read(payload).0;
                let memory_bytes = if self.state.has(Flag::Auto) { packing.plain_len() } else { stored.len() };
                Facts { compute_time: small::time_of(label), memory_bytes, largest_chunk: packing.plain_len() }
            }
        }
    }

    #[inline]
    pub(crate) fn key_tail(self) -> &'a [u8] {
        match self.holder() {
            Holder::Cell { payload, .. } => self.class.scope.member_kind.tail_in(SmallChunk::read(payload).1),
            Holder::Extension(extension) => &extension.key_tail,
            Holder::File(file) => file.key_tail(),
        }
    }

    pub(crate) fn id(self) -> BlockId {
        self.class.scope.member_kind.id(self.class.dataset.clone(), self.record.head.load(Relaxed), self.key_tail())
    }

    pub(crate) fn has_key_of(self, other: Self) -> bool {
        std::ptr::eq(self.class, other.class)
            && self.record.head.load(Relaxed) == other.record.head.load(Relaxed)
            && self.key_tail() == other.key_tail()
    }

    /// Whether it is the copy that reads are served from. Each block has one such.
    pub(crate) fn is_first_copy(self) -> bool {
        !(self.state.has(Flag::OnDisk) && self.state.has(Flag::HasTwin))
    }

    pub(crate) fn file(self) -> Option<FileView<'a>> {
        if let Value::File(copy) = self.value() { Some(copy) } else { None }
    }

    /// What it takes of the quota.
    pub(crate) fn disk_bytes(self) -> u64 {
        self.file().map_or(0, |file| file.layout().len())
    }

    #[inline]
    pub(crate) fn items(self) -> u64 {
        match self.value() {
            Value::Small(chunk) => chunk.items as u64,
            Value::Parts(copy) => copy.items(),
            Value::File(file) => file.layout().items(),
        }
    }

    pub(crate) fn placement(self) -> Placement {
        match self.value() {
            Value::Small(_) if self.state.has(Flag::Serialized) => Placement::Serialized,
            Value::Small(_) => Placement::OffHeap,
            Value::Parts(copy) => copy.placement,
            Value::File(_) => Placement::Disk,
        }
    }

    /// The size of its chunks or objects in memory.
    pub(crate) fn memory_bytes(self) -> usize {
        match self.value() {
            Value::Small(SmallChunk { items: 0, .. }) | Value::File(_) => 0,
            Value::Small(chunk) => chunk.stored.len(),
            Value::Parts(copy) => copy.bytes,
        }
    }

    /// All that it takes of the budget.
    #[inline]
    pub(crate) fn charged_bytes(self) -> usize {
        RECORD_BYTES
            + match self.holder() {
                Holder::Cell { size, .. } => size,
                Holder::Extension(Extension { memory: copy, key_tail, .. }) => {
                    Extension::bytes_with(key_tail.len()) + copy.parts.len() * Part::BYTES + copy.bytes
                }
                Holder::File(file) => file.heap_bytes(),
            }
    }

    /// The arena's share of that.
    pub(crate) fn page_bytes(self) -> usize {
        match self.holder() {
            Holder::Cell { size, .. } => size,
            Holder::Extension(extension) => extension.memory.page_bytes,
            Holder::File(_) => 0,
        }
    }

    /// The memory that spilling it frees: what it takes now, less what describing its file would. For a value of
    /// a few bytes that is nothing.
    pub(crate) fn gain_from_spilling(self) -> usize {
        self.charged_bytes().saturating_sub(smallest_file_charge(self.key_tail().len()))
    }

    /// The block as `AUTO` sees it: as it is in memory, or would be.
    #[inline]
    pub(crate) fn candidate(self, packed_share: Option<f64>, speeds: Speeds) -> Candidate {
        let (facts, is_packed) = (self.facts(), self.state.has(Flag::Serialized));
        // A read of a compressed block already costs this much.
        let unpacking = if is_packed { facts.memory_bytes as f64 * speeds.unpack } else { 0.0 };
        let recompute = (Cost::new(facts.compute_time, 0).nanos - unpacking).max(0.0);
        Candidate {
            bytes: if is_packed { self.memory_bytes() } else { facts.memory_bytes } as f64,
            recompute: (self.class.origin() == Origin::Recomputable).then_some(recompute),
            may_spill: self.class.level.uses_disk(),
            has_file: self.state.has(Flag::OnDisk) || self.state.has(Flag::HasTwin),
            packed_share: packed_share.filter(|_| self.state.has(Flag::MayCompress)),
            uses: self.record.history().map_or(1, |history| history.uses),
        }
    }

    /// The status of the whole block. `self` is the copy that reads are served from, and `twin` the other.
    pub(crate) fn status(self, twin: Option<Self>) -> BlockStatus {
        BlockStatus {
            level: self.class.level.as_asked(),
            origin: self.class.origin(),
            placement: self.placement(),
            reason: self.reason(),
            items: self.items(),
            memory_bytes: self.memory_bytes(),
            disk_bytes: twin.unwrap_or(self).disk_bytes(),
            compute_time: self.facts().compute_time,
            is_pinned: self.state.pins() + twin.map_or(0, |twin| twin.state.pins()) > 0,
        }
    }

    fn reason(self) -> Reason {
        let has = |flag| self.state.has(flag);
        match (has(Flag::OnDisk), has(Flag::Auto)) {
            (false, true) if has(Flag::Serialized) => Reason::CheaperToDecompress,
            (false, _) if has(Flag::Migrated) => Reason::ReadAgain,
            (false, true) => Reason::WorthItsRoom,
            (true, true) if self.class.origin() == Origin::Recomputable => Reason::CheaperToReload,
            (true, true) => Reason::Irreplaceable,
            (true, false) if has(Flag::Migrated) => Reason::LeastRecentlyUsed,
            (true, false) if self.class.level.uses_memory() => Reason::NoRoom,
            (_, false) => Reason::Level,
        }
    }
}

/// What the budget is charged for a block of one chunk on disk, whose key has a tail of `tail_len` bytes.
pub(crate) fn smallest_file_charge(tail_len: usize) -> usize {
    RECORD_BYTES + Description::usual_bytes(tail_len)
}
