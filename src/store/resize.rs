//! Giving memory back to the host.

use crate::arena::{self, Shortfall};

use super::shared::Store;
use super::{BlockManager, Error, Origin};

/// Writers may refill what is reclaimed, so reclaiming stops after this many evictions.
const MAX_ROUNDS: u32 = 16;

/// What [`BlockManager::set_memory`] achieved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resized {
    /// The budget now. It is more than was asked for if what cannot go does not fit in that.
    pub budget_bytes: usize,
    /// By how much the store's memory fell.
    pub freed_bytes: usize,
}

impl BlockManager {
    /// Gives about `bytes` back to the operating system, and returns what was really freed: idle
    /// pages first, and then blocks in LRU order, spilled or dropped as their levels say. Pinned
    /// blocks, execution memory and irreplaceable blocks with no disk stay. The budget is unchanged.
    pub fn reclaim(&self, bytes: usize) -> usize {
        let (arena, mut rounds) = (&self.store.budget.arena, 0..MAX_ROUNDS);
        let goal = arena.footprint().saturating_sub(bytes);
        self.store.give_back(|| arena.purge_down_to(goal).or_else(|short| rounds.next().map_or(Ok(()), |_| Err(short))))
    }

    /// Changes the budget. To lower it, blocks are evicted as by [`BlockManager::reclaim`]. It goes
    /// no lower than what then remains, so call again once pins and reservations have gone. It also
    /// keeps room to read the largest item of an irreplaceable block.
    ///
    /// # Errors
    /// `bytes` is below 256 KiB, or below 16 of the chunks that the store was built with (4 MiB at most).
    pub fn set_memory(&self, bytes: usize) -> Result<Resized, Error> {
        let budget = &self.store.budget;
        if bytes < budget.lowest_limit() {
            let reason = format!("this store's budget must be at least {} bytes, not {bytes}", budget.lowest_limit());
            return Err(Error::Setting { reason });
        }
        let read_room = self.store.room_to_read_irreplaceable_blocks();
        let freed_bytes = self.store.give_back(|| budget.move_limit_towards(bytes, read_room));
        Ok(Resized { budget_bytes: budget.limit(), freed_bytes })
    }
}

impl Store {
    fn room_to_read_irreplaceable_blocks(&self) -> usize {
        let catalog = self.lock();
        let irreplaceable = catalog.entries.values().filter(|entry| entry.origin == Origin::Irreplaceable);
        let loaded = irreplaceable.filter(|entry| entry.level.uses_disk() || self.packs_in_memory(entry.level));
        let largest = loaded.map(|entry| entry.largest_chunk).max();
        // A compressed chunk is read beside its plain form.
        2 * largest.unwrap_or(0) as usize
    }

    fn give_back(&self, attempt: impl FnMut() -> Result<(), Shortfall>) -> usize {
        let before = self.budget.arena.footprint();
        self.evict_towards(attempt);
        let freed = before.saturating_sub(self.budget.arena.footprint());
        self.repay_overdraft();
        if freed > 0 {
            arena::trim_system_heap();
        }
        freed
    }

    /// Evicts whatever can go, until loans cover all that tasks have reserved.
    pub(super) fn repay_overdraft(&self) {
        if self.budget.execution.overdraft() > 0 {
            self.evict_towards(|| self.budget.cover_overdraft());
            self.budget.execution.note_overdraft();
        }
    }
}
