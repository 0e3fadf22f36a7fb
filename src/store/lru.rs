//! The order in which blocks go. It is single-threaded, and knows nothing about blocks but their ids.
//!
//! Hits do not touch it: they leave a stamp on the block. A block that reaches the front with a
//! newer stamp than it was queued under is queued again, which gives exactly the order that moving
//! it at each hit would.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use super::id::Member;
use super::{BlockId, DatasetId};

/// How far a thread's stamps may run ahead of the shared clock. It bounds the error across threads.
const DRIFT: u64 = 64;

/// On a cache line of its own, since every hit reads it.
#[repr(align(128))]
struct Clock(AtomicU64);

static CLOCK: Clock = Clock(AtomicU64::new(0));

thread_local! {
    static LAST_STAMP: Cell<u64> = const { Cell::new(0) };
}

/// A stamp later than all of this thread's. It rarely writes to memory that threads share.
#[inline]
pub(super) fn hit_stamp() -> u64 {
    let clock = CLOCK.0.load(Ordering::Relaxed);
    let stamp = LAST_STAMP.get().max(clock) + 1;
    LAST_STAMP.set(stamp);
    if stamp >= clock + DRIFT {
        CLOCK.0.fetch_max(stamp, Ordering::Relaxed);
    }
    stamp
}

/// A stamp later than every thread's so far.
pub(super) fn fresh_stamp() -> u64 {
    CLOCK.0.fetch_add(DRIFT, Ordering::Relaxed) + DRIFT
}

type Group = Option<DatasetId>;

#[derive(Default)]
pub(super) struct Lru {
    /// Each dataset's blocks, oldest first.
    queues: BTreeSet<(Group, u64, Member)>,
    /// The oldest of each dataset, so that passing over one dataset costs one step.
    heads: BTreeSet<(u64, Group)>,
}

impl Lru {
    /// What one block takes here, with the trees half full.
    pub(super) const BYTES_PER_BLOCK: usize = 2 * (size_of::<(Group, u64, Member)>() + size_of::<(u64, Group)>());

    pub(super) fn insert(&mut self, id: &BlockId, stamp: u64) {
        self.change(id, stamp, BTreeSet::insert);
    }

    pub(super) fn remove(&mut self, id: &BlockId, stamp: u64) {
        self.change(id, stamp, |queues, key| queues.remove(&key));
    }

    /// The block with the oldest stamp that is not in `protected`.
    pub(super) fn oldest(&self, protected: Option<&DatasetId>) -> Option<(BlockId, u64)> {
        let (_, group) = self.heads.iter().find(|(_, group)| protected.is_none() || group.as_ref() != protected)?;
        self.head_of(group).map(|(stamp, member)| (BlockId { dataset: group.clone(), member: member.clone() }, stamp))
    }

    #[cfg(feature = "testing")]
    pub(super) fn check_holds<'a>(&self, blocks: impl Iterator<Item = (&'a BlockId, u64)>) {
        let mut expected = Self::default();
        blocks.for_each(|(id, stamp)| expected.insert(id, stamp));
        assert!(self.queues == expected.queues && self.heads == expected.heads, "a queue and the catalog disagree");
    }

    fn head_of(&self, group: &Group) -> Option<(u64, &Member)> {
        let (found, stamp, member) = self.queues.range((group.clone(), 0, Member::Whole)..).next()?;
        (found == group).then_some((*stamp, member))
    }

    fn change(
        &mut self,
        id: &BlockId,
        stamp: u64,
        edit: impl FnOnce(&mut BTreeSet<(Group, u64, Member)>, (Group, u64, Member)) -> bool,
    ) {
        let head = |lru: &Self| lru.head_of(&id.dataset).map(|(stamp, _)| (stamp, id.dataset.clone()));
        let before = head(self);
        edit(&mut self.queues, (id.dataset.clone(), stamp, id.member.clone()));
        let after = head(self);
        if before != after {
            if let Some(before) = before {
                self.heads.remove(&before);
            }
            self.heads.extend(after);
        }
    }
}
