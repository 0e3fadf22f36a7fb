//! Frees memory for one request, in the order of what that costs.

use std::cell::Cell;
use std::time::Duration;

use crate::arena::Shortfall;
use crate::memory::{Evict, Purpose};
use crate::store::block::{DiskCopy, Key, NewFile, Pin, Value};
use crate::store::catalog::Demand;
use crate::store::policy::Step;
use crate::store::types::Error;
use crate::sync::thread_local;

use super::describe::Filed;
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
    /// Readers may leave new ones for ever, so they count as progress once.
    has_freed_spares: bool,
}

impl Evict for Evictor<'_> {
    fn evict(&mut self, shortfall: &Shortfall) -> bool {
        let Demand { rule, takes_any_amount, .. } = self.demand;
        let is_nested = IS_EVICTING.with(Cell::get);
        self.storage.catalog.free_retired_tables()
            || !std::mem::replace(&mut self.has_freed_spares, true) && self.storage.budget.spare_buffers.free()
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
        Self { storage, demand, waits: 0, has_freed_spares: false }
    }

    fn evict_blocks(&mut self, shortfall: &Shortfall) -> bool {
        let _under_way = UnderWay::start(self.storage);
        let taken = self.storage.catalog.take_victims(&self.demand, shortfall);
        let has_done_something = taken.has_freed_memory || !taken.to_move.is_empty();
        for (step, victim) in taken.to_move {
            match step {
                Step::Compress => self.storage.compress(victim),
                _ => self.demand.failed_spills += u32::from(self.storage.spill(victim).is_err()),
            }
        }
        has_done_something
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

impl Storage {
    /// Moves a block from memory to disk. It stays readable in memory until its file is whole. After a failure it is
    /// still there, unless it can be recomputed.
    pub(crate) fn spill(&self, victim: Pin) -> Result<(), Error> {
        let id = victim.view().id();
        let key = self.catalog.key(&id);
        let (file, written) =
            self.write_file(&key, &victim).map_or_else(|error| (None, Err(error)), |file| (Some(file), Ok(())));
        let has_room = self.catalog.finish_spill(&key, victim, file);
        self.record_changes();
        if has_room { written } else { Err(self.out_of_memory(&id)) }
    }

    fn write_file(&self, key: &Key<'_>, victim: &Pin) -> Result<NewFile, Error> {
        let (copy, class) = (victim.view(), victim.class());
        let (kind, level, origin) = (&class.kind, class.level, class.origin());
        let mut spill = Spill::create(self, key.id, level, origin)?;
        match copy.value() {
            Value::Small(chunk) => spill.write_small(self, chunk)?,
            Value::Parts(memory) => spill.write_parts(self, &memory.parts, kind)?,
            Value::File(_) => unreachable!("only a copy in memory is spilled"),
        }
        let DiskCopy { file, write_time, mut charge } = spill.finish(Default::default());
        let block = Filed { key, kind, kind_entry: class.kind_entry.get(), level, origin, facts: copy.facts() };
        let (description, entry) = self.describe(&block, file.layout())?;
        let bytes = description.view().heap_bytes();
        if let Value::Parts(memory) = copy.value() {
            charge = memory.file_charge.lock().split(bytes);
        }
        if let unpaid @ 1.. = bytes - charge.bytes() {
            charge.merge(self.budget.loan(Purpose::Exchange, unpaid).map_err(|_| self.out_of_memory(key.id))?);
        }
        Ok(NewFile { description, charge, file: Some(file), write_time, entry })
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
