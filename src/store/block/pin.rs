//! A counted reference to one copy of a block. While it lives the copy is not evicted, and if the block is
//! removed the copy stays readable and charged.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::prefetch;
use crate::store::types::Placement;
use crate::sync::may_switch;

use super::class::Class;
use super::key::Key;
use super::record::Record;
use super::state::{Flag, HITS_PER_CARRY, State};
use super::view::CopyView;

pub(crate) struct Pin(NonNull<Record>);

// SAFETY: a record consists of atomics, and its class and value are `Send + Sync`.
unsafe impl Send for Pin {}
// SAFETY: the same.
unsafe impl Sync for Pin {}

/// Which copy a lookup is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    /// The one in memory. Pinning it counts as a hit.
    Hit,
    Disk,
    Either,
}

impl Pin {
    /// Pins `record` if it is that copy of the block `key`. It may be any record, even one that is being reused.
    #[inline(always)]
    pub(crate) fn if_holding(record: &Record, key: &Key<'_>, wanted: Wanted) -> Option<Self> {
        // A hit changes the line that it reads, which would otherwise cross between cores twice.
        if wanted == Wanted::Hit {
            prefetch::for_writing(record);
        }
        let has_key = || record.head.load(Relaxed) == key.head && record.hash() == key.short_hash();
        let pinned = loop {
            let state = record.state();
            let is_other_copy = wanted != Wanted::Either && state.has(Flag::OnDisk) != (wanted == Wanted::Disk);
            if !state.has(Flag::Stored) || is_other_copy || !has_key() {
                return None;
            }
            if state.has(Flag::Moving) {
                record.wait_for_move();
                continue;
            }
            may_switch();
            let pinned = if wanted == Wanted::Hit { state.pinned().with_hit() } else { state.pinned() };
            if record.state.compare_exchange_weak(state.0, pinned.0, AcqRel, Relaxed).is_ok() {
                break pinned;
            }
        };
        let pin = Self(record.into());
        if wanted == Wanted::Hit && pinned.hits() == 0 {
            pin.class().sums.carried_hits.fetch_add(HITS_PER_CARRY, Relaxed);
        }
        // Until it was pinned, the record could have become another block's with the same state.
        if has_key() && pin.class().covers(key) && (!key.is_long || pin.view().key_tail() == key.tail()) {
            return Some(pin);
        }
        if wanted == Wanted::Hit {
            pin.uncount_hit();
        }
        None
    }

    /// # Safety
    /// The record is in use, and its count of pins includes this one.
    pub(super) unsafe fn counted(record: &Record) -> Self {
        Self(record.into())
    }

    /// Takes back the hit that pinning counted, for a block that turns out not to be read.
    #[cold]
    pub(crate) fn uncount_hit(&self) {
        self.class().sums.carried_hits.fetch_sub(1, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn record(&self) -> &Record {
        // SAFETY: a pinned record keeps its class alive, and the class keeps the table.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn class(&self) -> &Class {
        // SAFETY: a class lives until the last of its records is freed, and a pinned one is not.
        unsafe { &*self.record().class.load(Relaxed) }
    }

    /// Gives access to the value. From then on, and until the record has no pins, a cell cannot be moved.
    #[inline(always)]
    pub(crate) fn view(&self) -> CopyView<'_> {
        let state = self.record().state();
        if state.has(Flag::Small) && !state.has(Flag::Borrowed) {
            while self
                .record()
                .update(|state| (!state.has(Flag::Moving)).then(|| state.with(Flag::Borrowed, true)))
                .is_none()
            {
                self.record().wait_for_move();
            }
        }
        // SAFETY: the pin keeps the record in use, a borrowed cell stays where it is, and a value is changed only
        // through the one pin that it has, by a mutable reference.
        unsafe { CopyView::new(self.record()) }
    }

    /// It does not borrow a cell.
    pub(crate) fn placement(&self) -> Placement {
        match self.record().state() {
            state if !state.has(Flag::Small) => self.view().placement(),
            state if state.has(Flag::Serialized) => Placement::Serialized,
            _ => Placement::OffHeap,
        }
    }

    /// Tells the catalog that the record needs it, if this is still the last pin.
    #[cold]
    fn drop_last(record: NonNull<Record>) {
        let pin = std::mem::ManuallyDrop::new(Self(record));
        // Once the count has fallen, another thread may free the record and its class.
        let (owner, shard, address) = (Arc::clone(&pin.class().owner), pin.class().shard, record.addr().get());
        may_switch();
        match pin.record().update(|state| Some(state.unpinned())).filter(|before| before.pins() == 1) {
            Some(before) if !before.has(Flag::Stored) => owner.release(shard, address),
            Some(before) if before.has(Flag::Parked) => owner.unpark(shard, address),
            _ => {}
        }
    }
}

impl Clone for Pin {
    #[inline]
    fn clone(&self) -> Self {
        self.record().update(|state| Some(state.pinned()));
        Self(self.0)
    }
}

impl Drop for Pin {
    #[inline(always)]
    fn drop(&mut self) {
        let is_routine = |state: &State| state.pins() > 1 || state.has(Flag::Stored) && !state.has(Flag::Parked);
        if self.record().update(|state| Some(state).filter(is_routine).map(State::unpinned)).is_none() {
            Self::drop_last(self.0);
        }
    }
}
