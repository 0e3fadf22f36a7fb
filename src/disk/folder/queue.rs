//! The changes to the index that wait to be written.
//!
//! They are queued under the locks of the catalog's own change, which fixes their order and does no I/O. Whoever made
//! the change then commits the queue before returning.

use crate::disk::space::Extent;

use super::entry::EntryType;

/// After this many evictions their entries are synced, so that the set of them stays small.
const MOST_UNSYNCED_EVICTIONS: usize = 4096;

/// Why a block's entry goes, which says what a power cut may undo.
#[derive(Clone, Copy)]
pub(crate) enum Removal {
    /// The block may come back, until its id is put or removed. This is that id's hash.
    Evicted(u32),
    Recomputable,
    Irreplaceable,
}

/// What must hold once a batch is committed.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    /// It survives the process.
    #[default]
    Written,
    /// Evictions have piled up, and are synced unless the folder says anyway that removals are not.
    Tidied,
    /// No power cut brings back a recomputable block that it removes.
    Safe,
    /// It survives a power cut.
    Synced,
}

#[derive(Default)]
pub(super) struct Batch {
    pub(super) wipes: Vec<Extent>,
    pub(super) writes: Vec<(Extent, EntryType, Vec<u8>)>,
    /// In order, the hash of an id and the body of its note, or `None` if the note is to go.
    pub(super) notes: Vec<(u64, Option<Vec<u8>>)>,
    pub(super) durability: Durability,
    /// Some of the writes replace entries, and must be synced.
    pub(super) has_rewrites: bool,
}

impl Batch {
    /// Whether it does more than add entries.
    pub(super) fn has_removals(&self) -> bool {
        self.durability > Durability::Written || self.has_rewrites || !self.wipes.is_empty() || !self.notes.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) batch: Batch,
    /// The blocks that were evicted since the last batch that was more than written.
    evicted: foldhash::HashSet<u32>,
    /// How many blocks have entries.
    pub(super) blocks: u64,
    pub(super) is_shut: bool,
}

impl Queue {
    pub(super) fn remove(&mut self, slot: Extent, removal: Removal) {
        slot.append_to(&mut self.batch.wipes);
        self.blocks -= 1;
        if let Removal::Evicted(hash) = removal
            && self.evicted.len() < MOST_UNSYNCED_EVICTIONS
        {
            self.evicted.insert(hash);
        }
        self.require(match removal {
            Removal::Evicted(_) if self.evicted.len() < MOST_UNSYNCED_EVICTIONS => Durability::Written,
            Removal::Evicted(_) => Durability::Tidied,
            Removal::Recomputable => Durability::Safe,
            Removal::Irreplaceable => Durability::Synced,
        });
    }

    pub(super) fn require(&mut self, durability: Durability) {
        self.batch.durability = self.batch.durability.max(durability);
    }

    /// Whether a power cut could bring back the block with this hash or, with `None`, any block.
    pub(super) fn may_return(&self, hash: Option<u32>) -> bool {
        hash.map_or(!self.evicted.is_empty(), |hash| self.evicted.contains(&hash))
    }

    pub(super) fn take_batch(&mut self) -> Batch {
        if self.batch.durability > Durability::Written {
            self.evicted = Default::default();
        }
        std::mem::take(&mut self.batch)
    }
}
