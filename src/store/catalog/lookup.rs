//! Finding a block, or else the right to fill it.

use crate::codec::Codec;
use crate::store::block::{Flag, Key, Pin, Wanted};
use crate::store::flight::Waiter;
use crate::store::policy::{GhostEntry, in_budgets};
use crate::store::types::BlockId;

use super::claim::Claim;
use super::index::Partition;
use super::shared::{Catalog, Shared};
use super::threads::Local;

/// What a lookup does about a block that is not stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnMiss {
    Report,
    /// It takes the right to fill the block, or waits for whoever has it.
    ClaimOrWait,
    /// The same, except that it may be told to compute the block for itself, since a fill has just found no room.
    ClaimWaitOrPass,
}

pub(crate) enum Found<'a> {
    /// It has been counted as a hit.
    InMemory(Pin),
    /// The read has not been noted yet. If an earlier process wrote it, its kind may not be the codec's.
    OnDisk(Pin),
    OtherKind(Pin),
    Claimed(Claim<'a>),
    BeingFilled(Waiter),
    Missing(Option<GhostEntry>),
}

impl Catalog {
    /// Pins a block's copy in memory, if `codec` reads it, and counts a hit. It takes no lock.
    #[inline(always)]
    pub(crate) fn hit<C: Codec>(&self, id: &BlockId, codec: &C) -> Option<Pin> {
        // The usual case is kept short enough to inline, and to leave the key in registers.
        if id.is_numbered()
            && let Some(local) = self.0.threads.latest()
            && let Some(pin) = { self.0.index.likely_hit(&self.key(id), &local.epoch.pin()) }
        {
            return self.0.accept_hit(pin, local, codec).ok();
        }
        self.search(id, codec)
    }

    #[inline(never)]
    fn search<C: Codec>(&self, id: &BlockId, codec: &C) -> Option<Pin> {
        let (key, local) = (self.key(id), self.0.threads.local());
        let pin = self.0.index.hit(&key, &local.epoch.pin())?;
        self.0.accept_hit(pin, &local, codec).ok()
    }

    pub(crate) fn find<'a>(&'a self, key: &Key<'a>, on_miss: OnMiss, codec: &impl Codec) -> Found<'a> {
        let (shared, local) = (&*self.0, self.0.threads.local());
        let mut partition = shared.index.lock(key.short_hash());
        if let Some((_, pin)) = partition.pin(key, Wanted::Hit) {
            let kind = &pin.class().kind;
            // A restored block is in memory for one codec, and another with the same contents reads its file.
            if !(kind.is_restored() && pin.record().state().has(Flag::HasTwin)) || kind.is_read_by(codec) {
                drop(partition);
                return shared.accept_hit(pin, &local, codec).map_or_else(Found::OtherKind, Found::InMemory);
            }
            pin.uncount_hit();
        }
        if let Some((_, pin)) = partition.pin(key, Wanted::Disk) {
            let kind = &pin.class().kind;
            return if kind.is_read_by(codec) || kind.is_restored() {
                Found::OnDisk(pin)
            } else {
                Found::OtherKind(pin)
            };
        }
        let fills = partition.fills();
        let is_being_filled = fills.contains(key.hash, key.id);
        let has_pass = is_being_filled && on_miss == OnMiss::ClaimWaitOrPass && fills.take_pass(key.hash);
        if on_miss == OnMiss::Report || has_pass {
            shared.sampler.note_unfilled_miss(key.short_hash());
            return Found::Missing(shared.ghost(&mut partition, key, &local));
        }
        match fills.join(key.hash, key.id) {
            Some(flight) => Found::BeingFilled(Waiter::new(key.id, self.request(key), flight)),
            None => {
                let ghost = shared.ghost(&mut partition, key, &local);
                Found::Claimed(Claim::new(self, &mut partition, key, ghost, true))
            }
        }
    }

    /// Notes a read of a block's file, for the order in which files go and for `AUTO`.
    pub(crate) fn note_file_read(&self, pin: &Pin) {
        self.0.stamp(pin, &self.0.threads.local());
    }

    pub(crate) fn is_stored(&self, id: &BlockId) -> bool {
        let key = self.key(id);
        self.0.index.lock(key.short_hash()).pin_either(&key).is_some()
    }

    pub(crate) fn is_stored_or_claimed(&self, id: &BlockId) -> bool {
        let key = self.key(id);
        let mut partition = self.0.index.lock(key.short_hash());
        partition.pin_either(&key).is_some() || partition.fills().contains(key.hash, id)
    }

    /// `AUTO`'s time.
    #[inline]
    pub(crate) fn now(&self) -> f64 {
        in_budgets(self.0.clock.now(&self.0.threads.local().ticks))
    }
}

impl Shared {
    #[inline]
    pub(super) fn ghost(&self, partition: &mut Partition<'_>, key: &Key<'_>, local: &Local) -> Option<GhostEntry> {
        partition.ghosts()?.get(self.ghost_key(key), in_budgets(self.clock.now(&local.ticks)))
    }

    /// The stamp of a use of an `AUTO` block of this size.
    #[inline]
    pub(super) fn auto_stamp(&self, bytes: usize, local: &Local) -> u64 {
        self.clock.tick_by_share(&local.ticks, bytes as f64 / self.budget.limit() as f64)
    }

    #[inline(always)]
    fn accept_hit(&self, pin: Pin, local: &Local, codec: &impl Codec) -> Result<Pin, Pin> {
        if !pin.class().kind.is_read_by(codec) {
            pin.uncount_hit();
            return Err(pin);
        }
        self.stamp(&pin, local);
        local.count_memory_hit();
        self.telemetry.count_memory_hit();
        Ok(pin)
    }

    #[inline(always)]
    fn stamp(&self, pin: &Pin, local: &Local) {
        let (record, state) = (pin.record(), pin.record().state());
        if state.has(Flag::Auto) {
            return self.stamp_auto(pin, local);
        }
        record.stamp(self.clock.tick(&local.ticks));
        if state.is_marked_sampled() && self.sampler.is_logging(self) {
            self.sample_hit(pin);
        }
    }

    fn stamp_auto(&self, pin: &Pin, local: &Local) {
        let (record, bytes) = (pin.record(), pin.view().facts().memory_bytes);
        record.note_auto_use(self.auto_stamp(bytes, local));
        if self.sampler.samples(record.hash(), bytes) && self.sampler.is_logging(self) {
            self.sample_hit(pin);
        }
    }
}
