//! Frees memory for one request, in the order of what that costs.

use std::cell::Cell;
use std::time::Duration;

use crate::arena::Shortfall;
use crate::memory::{Evict, Purpose};
use crate::store::block::{Body, Extension, Pin, Value};
use crate::store::catalog::Demand;
use crate::store::policy::Step;
use crate::store::types::{BlockId, Error};
use crate::sync::thread_local;

use super::spill::Spill;
use super::storage::Storage;

/// How often a request waits for others' evictions, which may never all be over.
const MAX_WAITS: u32 = 8;
/// The other eviction may be running a destructor that waits for this request's block.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

thread_local! {
    /// A victim's destructor may use the store, and must not wait for the eviction that runs it.
    static IS_EVICTING: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Evictor<'a> {
    storage: &'a Storage,
    demand: Demand<'a>,
    waits: u32,
}

impl Evict for Evictor<'_> {
    fn evict(&mut self, shortfall: &Shortfall) -> bool {
        let Demand { rule, takes_any_amount, .. } = self.demand;
        let is_nested = IS_EVICTING.with(Cell::get);
        self.storage.catalog.free_retired_tables()
            || self.evict_blocks(shortfall)
            // A bid that fails is the usual outcome under pressure, and waiting would not change it.
            || !is_nested && rule.bid.is_none() && self.wait_for_others()
            || !is_nested && rule.is_needed && !takes_any_amount && {
                let _under_way = UnderWay::start(self.storage);
                self.storage.writers.flush(shortfall.bytes)
            }
    }
}

impl<'a> Evictor<'a> {
    pub(super) fn new(storage: &'a Storage, demand: Demand<'a>) -> Self {
        Self { storage, demand, waits: 0 }
    }

    fn evict_blocks(&mut self, shortfall: &Shortfall) -> bool {
        let _under_way = UnderWay::start(self.storage);
        let taken = self.storage.catalog.take_victims(&self.demand, shortfall);
        let has_done_something = taken.has_freed_memory || !taken.to_move.is_empty();
        for (step, victim) in taken.to_move {
            match step {
                Step::Compress => self.storage.compress(victim),
                _ => self.spill(victim),
            }
        }
        has_done_something
    }

    /// The block stays readable in memory until its file is whole.
    fn spill(&mut self, victim: Pin) {
        let id = victim.view().id();
        let file = self.write_file(&id, &victim);
        self.demand.failed_spills += u32::from(file.is_err());
        self.storage.catalog.finish_spill(&self.storage.catalog.key(&id), victim, file.ok());
    }

    fn write_file(&self, id: &BlockId, victim: &Pin) -> Result<Box<Extension>, Error> {
        let (storage, copy, key) = (self.storage, victim.view(), self.storage.catalog.key(id));
        let mut spill = Spill::create(storage, id, copy.class.level, copy.class.origin())?;
        let mut charge = match copy.value() {
            Value::Small(chunk) => spill.write_small(storage, chunk).map(|()| Default::default())?,
            Value::Parts(memory) => {
                spill.write_parts(storage, &memory.parts, &copy.class.kind)?;
                std::mem::take(&mut *memory.file_charge.lock())
            }
            Value::File(_) => unreachable!("only a copy in memory is spilled"),
        };
        let bytes = spill.bytes_to_describe(&key);
        if let unpaid @ 1.. = bytes.saturating_sub(charge.bytes()) {
            charge.merge(storage.budget.loan(Purpose::Exchange, unpaid).map_err(|_| storage.out_of_memory(id))?);
        }
        Ok(Extension::new(&key, Body::Disk(spill.finish(charge.split(bytes))), copy.facts(), Default::default()))
    }

    /// With no victim of its own, a request may still gain from evictions that others have begun.
    fn wait_for_others(&mut self) -> bool {
        let under_way = self.storage.evictions_under_way.lock();
        if *under_way == 0 || self.waits == MAX_WAITS {
            return false;
        }
        self.waits += 1;
        drop(self.storage.eviction_ended.wait_timeout(under_way, LONGEST_WAIT));
        true
    }
}

/// Counts an eviction until it ends, even if a victim's destructor panics.
struct UnderWay<'a> {
    storage: &'a Storage,
    was_evicting: bool,
}

impl<'a> UnderWay<'a> {
    fn start(storage: &'a Storage) -> Self {
        *storage.evictions_under_way.lock() += 1;
        Self { storage, was_evicting: IS_EVICTING.with(|is_evicting| is_evicting.replace(true)) }
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        IS_EVICTING.with(|is_evicting| is_evicting.set(self.was_evicting));
        *self.storage.evictions_under_way.lock() -= 1;
        self.storage.eviction_ended.notify_all();
    }
}
