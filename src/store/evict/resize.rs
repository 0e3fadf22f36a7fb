//! Giving memory back to the host.

use crate::arena::{self, Shortfall};
use crate::store::catalog::{Demand, Rule};
use crate::store::types::{Error, StorageLevel};

use super::storage::Storage;

/// Writers may refill what is reclaimed, so reclaiming stops after this many evictions.
const MAX_ROUNDS: u32 = 64;

/// What [`BlockManager::set_memory`](crate::BlockManager::set_memory) achieved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resized {
    /// The budget now. It is more than was asked for if what cannot go does not fit in that.
    pub budget_bytes: usize,
    /// By how much the store's memory fell.
    pub freed_bytes: usize,
}

impl Storage {
    pub(crate) fn reclaim(&self, bytes: usize) -> usize {
        let (arena, mut rounds) = (&self.budget.arena, 0..MAX_ROUNDS);
        let goal = arena.footprint().saturating_sub(bytes);
        self.give_back(|| {
            arena.purge_down_to(goal).or_else(|shortfall| rounds.next().map_or(Ok(()), |_| Err(shortfall)))
        })
    }

    #[cfg(feature = "internals")]
    pub(crate) fn release_idle_pages(&self) {
        // The goal is out of reach while anything is stored, and only the idle pages go.
        let _ = self.budget.arena.purge_down_to(0);
        arena::trim_system_heap();
    }

    pub(crate) fn set_memory(&self, bytes: usize) -> Result<Resized, Error> {
        let budget = &self.budget;
        if bytes < budget.lowest_limit() {
            let reason = format!("this store's budget must be at least {} bytes, not {bytes}", budget.lowest_limit());
            return Err(Error::Setting { reason });
        }
        let is_loaded_to_be_read = |level: StorageLevel| level.uses_disk() || self.settings.packs_in_memory(level);
        // A compressed chunk is read beside its plain form.
        let read_room = 2 * self.catalog.largest_irreplaceable_chunk(is_loaded_to_be_read);
        let freed_bytes = self.give_back(|| budget.move_limit_towards(bytes, read_room));
        Ok(Resized { budget_bytes: budget.limit(), freed_bytes })
    }

    /// Evicts whatever can go, until loans cover all that tasks have reserved.
    pub(crate) fn repay_overdraft(&self) {
        if self.budget.execution.overdraft() > 0 {
            self.evict_towards(|| self.budget.cover_overdraft());
            self.budget.execution.note_overdraft();
        }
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

    /// Evicts until `attempt` succeeds or no block is left that can go.
    fn evict_towards(&self, attempt: impl FnMut() -> Result<(), Shortfall>) {
        let _ = self.with_demand(Demand { rule: Rule::ANY, takes_any_amount: true, ..Demand::default() }, attempt);
    }
}
