//! The one word of a record that hits, pins and eviction all change, so that each race is decided by one
//! compare-and-swap.
//!
//! ```text
//! | pins: 25 bits | flags: 12 | hits: 7 | uses: 6 | heat: 14 |
//! ```
//!
//! Only `AUTO` has uses and heat. At a named level, the lowest bit marks a block that may be in the budget curve's sample.

use crate::store::policy::History;

const SAMPLED: u64 = 1;
const HEAT_MASK: u64 = (1 << 14) - 1;
/// Heat is kept in steps of 1/64, and so is below 256.
const HEAT_STEPS: f64 = 64.0;
const USES_SHIFT: u32 = 14;
const MAX_USES: u64 = 63;
const HITS_SHIFT: u32 = 20;
const FLAGS_SHIFT: u32 = 27;
const PINS_SHIFT: u32 = 39;

/// The count of hits starts again at this many, and the record's class takes them over.
pub(crate) const HITS_PER_CARRY: u64 = 1 << (FLAGS_SHIFT - HITS_SHIFT);

/// All zeros is a record that is not in use.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct State(pub(super) u64);

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    /// It is in the index, and may be pinned. Once this is cleared, the last pin frees it.
    Stored,
    /// Its value or the record itself is being moved. Pinning and borrowing wait for that.
    Moving,
    /// One of its pins may have a reference into its cell, so the cell must not move.
    Borrowed,
    /// Eviction found it pinned and set it aside. The last pin reports that it may be queued again.
    Parked,
    /// It is the block's copy on disk, and not the one in memory.
    OnDisk,
    /// Its value is in a cell, and not in an extension.
    Small,
    Auto,
    /// Its placement is `Serialized`.
    Serialized,
    /// It is `AUTO`, and compressing it has not been tried.
    MayCompress,
    /// The block has both copies, each with a record of its own.
    HasTwin,
    /// The block was evicted to this copy or promoted to it, and not written to it in the first place.
    Migrated,
    /// It is in `AUTO`'s window of newcomers.
    InWindow,
}

/// A copy on disk has no use for these bits under their own names.
impl Flag {
    /// An earlier process wrote it, and it has not been validated yet.
    pub(crate) const UNVALIDATED: Self = Self::MayCompress;
    /// One of its readers is bringing it back to memory.
    pub(super) const BEING_PROMOTED: Self = Self::Borrowed;
}

impl State {
    #[inline(always)]
    pub(crate) fn has(self, flag: Flag) -> bool {
        self.0 >> (FLAGS_SHIFT + flag as u32) & 1 != 0
    }

    #[inline(always)]
    pub(crate) fn with(self, flag: Flag, is_set: bool) -> Self {
        let shift = FLAGS_SHIFT + flag as u32;
        Self(self.0 & !(1 << shift) | u64::from(is_set) << shift)
    }

    /// It has no meaning at `AUTO`.
    #[inline(always)]
    pub(crate) fn is_marked_sampled(self) -> bool {
        self.0 & SAMPLED != 0
    }

    #[inline]
    pub(crate) fn marked_sampled(self, is_sampled: bool) -> Self {
        if self.has(Flag::Auto) { self } else { Self(self.0 & !SAMPLED | u64::from(is_sampled)) }
    }

    #[inline(always)]
    pub(crate) fn pins(self) -> u64 {
        self.0 >> PINS_SHIFT
    }

    /// # Panics
    /// It has 33 million pins already. Wrapping around would free it under them.
    #[inline(always)]
    pub(super) fn pinned(self) -> Self {
        let pinned = Self(self.0.checked_add(1 << PINS_SHIFT).expect("a block has too many readers"));
        // A borrow ends with its pin, so with no pins there is none.
        if self.pins() == 0 { pinned.with(Flag::Borrowed, false) } else { pinned }
    }

    #[inline(always)]
    pub(super) fn unpinned(self) -> Self {
        Self(self.0 - (1 << PINS_SHIFT))
    }

    #[inline(always)]
    pub(crate) fn hits(self) -> u64 {
        (self.0 >> HITS_SHIFT) % HITS_PER_CARRY
    }

    #[inline(always)]
    pub(super) fn with_hit(self) -> Self {
        Self(self.0 & !((HITS_PER_CARRY - 1) << HITS_SHIFT) | ((self.hits() + 1) % HITS_PER_CARRY) << HITS_SHIFT)
    }

    #[inline]
    pub(super) fn history(self, last_use: f64) -> History {
        let last_heat = (self.0 & HEAT_MASK) as f64 / HEAT_STEPS;
        History { last_use, last_heat, uses: (self.0 >> USES_SHIFT & MAX_USES) as u32 }
    }

    /// Takes the heat and uses, up to the most that it can hold.
    #[inline]
    pub(crate) fn with_history(self, history: History) -> Self {
        let heat = ((history.last_heat * HEAT_STEPS + 0.5) as u64).min(HEAT_MASK);
        Self(self.0 >> HITS_SHIFT << HITS_SHIFT | u64::from(history.uses).min(MAX_USES) << USES_SHIFT | heat)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_spills_into_another() {
        let hottest = History { last_use: 0.0, last_heat: 1e9, uses: u32::MAX };
        let mut state = State::default().pinned().with_history(hottest).with(Flag::InWindow, true);
        (0..HITS_PER_CARRY + 2).for_each(|_| state = state.with_hit());
        assert_eq!((state.pins(), state.hits(), state.history(0.0).uses), (1, 2, 63));
        assert!(state.has(Flag::InWindow) && !state.has(Flag::Stored) && state.history(0.0).last_heat > 255.0);
    }
}
