//! The one cache line that describes a copy of a block. A block that is both in memory and on disk has two.
//!
//! Records lie in a table that is never unmapped, and consist of atomics. So a hit may look at one that is being
//! freed or reused: it pins the record first, and only then believes what it says.
#![allow(unsafe_code)]

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use crate::arena::{Slot, SlotTable};
use crate::store::policy::{History, Node, Nodes, in_budgets};
use crate::sync::thread;

use super::class::Class;
use super::state::{Flag, State};

/// A record's number in its table.
pub(crate) type RecordId = NonZeroU32;

pub(crate) type RecordTable = SlotTable<Record>;

#[repr(C, align(64))]
pub(crate) struct Record {
    pub(super) state: AtomicU64,
    pub(super) last_use: AtomicU64,
    /// The first eight bytes of its key.
    pub(super) head: AtomicU64,
    /// Null in a record that is not in use.
    pub(super) class: AtomicPtr<Class>,
    /// A cell if it is [`Flag::Small`], a description if it is [`Flag::OnDisk`], and otherwise an extension.
    pub(super) value: AtomicPtr<u8>,
    pub(super) hash: AtomicU32,
    pub(super) node: Node,
}

const _: () = assert!(size_of::<Record>() == 64);

// SAFETY: all of its fields are atomics, and it takes 64 bytes.
unsafe impl Slot for Record {}

impl Nodes for RecordTable {
    #[inline(always)]
    fn node(&self, number: u32) -> &Node {
        &self.get(number).node
    }
}

impl Record {
    #[inline(always)]
    pub(crate) fn state(&self) -> State {
        State(self.state.load(Acquire))
    }

    #[inline]
    pub(crate) fn hash(&self) -> u32 {
        self.hash.load(Relaxed)
    }

    /// It tells classes apart without looking at them, and so without a pin.
    #[inline]
    pub(crate) fn class_address(&self) -> usize {
        self.class.load(Relaxed).addr()
    }

    #[inline]
    pub(crate) fn last_use(&self) -> u64 {
        self.last_use.load(Relaxed)
    }

    #[inline]
    pub(crate) fn stamp(&self, stamp: u64) {
        self.last_use.store(stamp, Relaxed);
    }

    /// False while eviction has taken it out of its queue to look at those behind it.
    pub(crate) fn is_queued(&self) -> bool {
        self.node.is_queued()
    }

    /// Only `AUTO` blocks have one.
    #[inline]
    pub(crate) fn history(&self) -> Option<History> {
        let state = self.state();
        state.has(Flag::Auto).then(|| state.history(in_budgets(self.last_use())))
    }

    /// Adds a read to the history of an `AUTO` block.
    #[inline]
    pub(crate) fn note_auto_use(&self, stamp: u64) {
        let (before, now) = (in_budgets(self.last_use()), in_budgets(stamp));
        self.update(|state| Some(state.with_history(History::after_use(Some(state.history(before)), now))));
        self.stamp(stamp);
    }

    /// Takes over what the other copy of the block knows of its reads.
    pub(crate) fn inherit_reads(&self, twin: &Self) {
        if twin.last_use() > self.last_use() {
            self.stamp(twin.last_use());
            self.update(|state| Some(state.with_history(twin.history()?)));
        }
    }

    /// For the flags that say what the record is. Those that guard its memory have calls of their own.
    pub(crate) fn set(&self, flag: Flag, is_set: bool) {
        debug_assert!(!matches!(flag, Flag::Stored | Flag::Moving | Flag::Borrowed | Flag::OnDisk | Flag::Small));
        self.update(|state| Some(state.with(flag, is_set)));
    }

    /// Says whether hits on a block at a named level are to be offered to the budget curve's sample.
    pub(crate) fn mark_sampled(&self, is_sampled: bool) {
        self.update(|state| Some(state.marked_sampled(is_sampled)).filter(|&marked| marked != state));
    }

    /// Takes or gives back the right to promote a pinned copy on disk, and says whether that changed anything.
    pub(crate) fn set_being_promoted(&self, is_set: bool) -> bool {
        let may_change = |state: &State| state.has(Flag::OnDisk) && state.has(Flag::BEING_PROMOTED) != is_set;
        self.update(|state| Some(state).filter(may_change).map(|state| state.with(Flag::BEING_PROMOTED, is_set)))
            .is_some()
    }

    /// Sets [`Flag::Parked`], unless the record is no longer pinned.
    pub(crate) fn park(&self) -> bool {
        self.update(|state| (state.pins() > 0).then(|| state.with(Flag::Parked, true))).is_some()
    }

    /// Changes the state unless `change` declines, and returns what it was before.
    #[inline(always)]
    pub(super) fn update(&self, change: impl Fn(State) -> Option<State>) -> Option<State> {
        self.state.fetch_update(AcqRel, Acquire, |state| change(State(state)).map(|new| new.0)).ok().map(State)
    }

    /// Waits for a move to end. That takes as long as copying one small value, and the mover waits for nothing meanwhile.
    #[cold]
    pub(super) fn wait_for_move(&self) {
        while self.state().has(Flag::Moving) {
            thread::yield_now();
        }
    }
}
