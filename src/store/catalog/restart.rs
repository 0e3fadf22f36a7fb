//! The catalog's part in closing a store, and in taking over the blocks of an earlier one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::Shortfall;
use crate::disk::KindEntry;
use crate::store::block::{Flag, Key, Pin, RecordId};
use crate::store::flight::Ended;
use crate::store::policy::{History, in_budgets};
use crate::store::types::DatasetId;

use super::insert::NewCopy;
use super::shared::{Catalog, Locked};

/// A block that would outlive the process if it were written out. Its record may have been reused by the time it is.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Unwritten {
    last_use: u64,
    shard: u32,
    record: RecordId,
}

impl Catalog {
    /// Spares the index from growing step by step while about this many blocks are restored.
    pub(crate) fn expect_blocks(&self, count: u64) {
        self.0.index.make_room_for((count as usize).min(self.0.budget.limit() / 256));
        self.free_retired_tables();
    }

    /// Takes from the index the room that it keeps for growing.
    pub(crate) fn tighten_index(&self) {
        for mut partition in self.0.index.partitions() {
            partition.tighten();
            drop(partition);
            self.free_retired_tables();
        }
    }

    /// Asks for the cache lines that restoring this block will change.
    #[inline]
    pub(crate) fn prefetch(&self, key: &Key<'_>) {
        self.0.index.prefetch(key.short_hash());
    }

    /// Stores a block on disk that an earlier process wrote, unless one with its id is stored. `serial` says how
    /// late it was written.
    pub(crate) fn restore(
        &self,
        key: &Key<'_>,
        copy: &mut NewCopy<'_>,
        (kind, serial): (&Arc<KindEntry>, u64),
    ) -> Result<bool, Shortfall> {
        let (shared, local) = (&*self.0, self.0.threads.local());
        let mut shard = shared.lock_own(&local);
        let class = self.join_class(&mut shard, key, copy)?;
        shard.queues.class(class).kind_entry.get_or_init(|| Arc::clone(kind));
        let restored = shard.restore(key, copy, class, serial);
        shard.leave_class(class);
        restored
    }

    /// Makes every later use later than those of the restored blocks, and gives back the room that was made for blocks
    /// which did not come.
    pub(crate) fn finish_restoring(&self, last_serial: u64) {
        self.0.clock.skip_to(last_serial + 1);
        self.0.index.partitions().for_each(|mut partition| partition.shrink_if_sparse());
        self.free_retired_tables();
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed.load(Relaxed)
    }

    /// Closing also cancels the fills that are under way. One that begins later sees that the store is closed, since it
    /// takes the same locks.
    pub(crate) fn set_closed(&self, is_closed: bool) {
        self.0.is_closed.store(is_closed, Relaxed);
        let mut cancelled: Vec<Ended> = Vec::new();
        for mut partition in self.0.index.partitions().filter(|_| is_closed) {
            cancelled.extend(partition.fills().cancel_where(|_| true));
        }
    }

    /// The least recently used comes first.
    pub(crate) fn unwritten(&self) -> Vec<Unwritten> {
        let (local, mut all) = (self.0.threads.local(), Vec::new());
        for shard in self.0.each_shard(&local) {
            let records =
                shard.queues.classes().flat_map(|class| shard.queues.records_of(&self.0.records, class.number));
            all.extend(records.filter(|&(record, _)| shard.is_unwritten(record)).map(|(record, _)| Unwritten {
                last_use: shard.heap.record(record).last_use(),
                shard: shard.number as u32,
                record,
            }));
        }
        all.sort_unstable();
        all
    }

    pub(crate) fn pin_unwritten(&self, block: &Unwritten) -> Option<Pin> {
        let local = self.0.threads.local();
        let shard = self.0.lock(block.shard as usize, &local).read_only();
        (shard.heap.is_in_use(block.record) && shard.is_unwritten(block.record)).then(|| shard.heap.pin(block.record))
    }

    /// Pins a block if it is in memory alone, and its level lets it have a file.
    #[cfg(feature = "internals")]
    pub(crate) fn pin_if_unwritten(&self, id: &crate::store::types::BlockId) -> Option<Pin> {
        let key = self.key(id);
        let (_, pin) = self.0.index.lock(key.short_hash()).pin_either(&key)?;
        let state = pin.record().state();
        (!state.has(Flag::OnDisk) && !state.has(Flag::HasTwin) && pin.class().level.uses_disk()).then_some(pin)
    }
}

impl Locked<'_> {
    fn restore(&mut self, key: &Key<'_>, copy: &mut NewCopy<'_>, class: u32, stamp: u64) -> Result<bool, Shortfall> {
        self.ensure_room(key, copy, false)?;
        let mut partition = self.shared.index.lock(key.short_hash());
        if partition.pin_either(key).is_some() {
            return Ok(false);
        }
        partition.reserve_slot()?;
        let mut state = self
            .first_state(key, copy, class)
            .with(Flag::Stored, true)
            .with(Flag::UNVALIDATED, true)
            .marked_sampled(true);
        if copy.level.is_auto() {
            state = state.with_history(History::after_use(None, in_budgets(stamp)));
        }
        let reserved = self.heap.reserve(key, None);
        let created = self.create(reserved, key, copy, class, (state, stamp));
        self.link(&mut partition, created.id);
        self.blocks += 1;
        Ok(true)
    }

    fn is_unwritten(&self, record: RecordId) -> bool {
        let copy = self.heap.view(record);
        let (has, class) = (|flag| copy.state.has(flag), copy.class);
        has(Flag::Stored)
            && !has(Flag::OnDisk)
            && !has(Flag::HasTwin)
            && class.level.uses_disk()
            && class.kind.persists()
            && class.dataset.as_ref().is_none_or(DatasetId::persists)
    }
}
