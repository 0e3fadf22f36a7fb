//! Changing the copies of a block that stays stored: spilling, promoting and compressing it, and forgetting a file.
//!
//! The slow part of each is done by the caller, who holds a pin meanwhile. If the block has been removed or replaced
//! by the time that the result is handed in, nothing changes.

use std::ops::Range;

use crate::arena::Shortfall;
use crate::store::block::{Data, Flag, Key, NewFile, Part, Pin, RecordId, SmallChunk, State};
use crate::store::types::{BlockEvent, Counter, Origin};

use super::index::Partition;
use super::insert::{Created, NewCopy, NewValue};
use super::shared::{Catalog, Locked};
use super::threads::Local;

/// A compressed form of a block, or of some of it.
pub(crate) enum Packed<'a> {
    Small(SmallChunk<'a>),
    /// Runs of parts by their numbers, in order. The plain chunks are left in their place and in the list.
    Parts(&'a mut [(Range<usize>, Data)], &'a mut Vec<Part>),
}

impl Catalog {
    /// Gives a victim its file, and takes it out of memory unless it has been pinned meanwhile. With no file, because
    /// writing failed, only a recomputable block leaves. It says whether there was room for what it had to do.
    pub(crate) fn finish_spill(&self, key: &Key<'_>, victim: Pin, mut file: Option<NewFile>) -> bool {
        let (local, class) = (self.0.threads.local(), victim.class());
        let (kind, level, origin) = (class.kind.clone(), class.level, class.origin());
        let (has_file, value) = (file.is_some(), NewValue::File(&mut file));
        let mut copy = NewCopy { kind, level, origin, value, joins_window: false, wants_pin: false };
        let Some((mut shard, id)) = self.lock_if_stored(&victim, &local) else { return true };
        // The record is stored, so this frees nothing.
        drop(victim);
        // Closing the store writes blocks out without regard to the evictions that are under way.
        let needs_file = !shard.heap.record(id).state().has(Flag::HasTwin);
        let has_room = !(has_file && needs_file) || shard.exchange_for_file(key, id, &mut copy).is_ok();
        if !has_file && origin == Origin::Recomputable {
            shard.evict(id, 0, Some(Counter::Eviction));
        }
        // Describing the files of many small values would use up the reserve if their holes stayed meanwhile.
        shard.compact(usize::MAX);
        has_room
    }

    /// Gives a block on disk a copy in memory, and pins it. `None` means that the block is no longer stored.
    pub(crate) fn finish_promotion(
        &self,
        key: &Key<'_>,
        file: &Pin,
        copy: &mut NewCopy<'_>,
    ) -> Result<Option<Pin>, Shortfall> {
        let local = self.0.threads.local();
        let Some((mut shard, id)) = self.lock_if_stored(file, &local) else { return Ok(None) };
        if file.record().state().has(Flag::HasTwin) {
            return Ok(None);
        }
        let (twin, pin) = shard.add_twin(key, id, copy)?;
        shard.count(twin, Counter::Promotion);
        shard.unlock_then(Ok(pin))
    }

    /// Puts compressed bytes in place of a block's plain ones. If the block is being read, it fails, and may be
    /// tried again later.
    pub(crate) fn finish_compression(&self, pin: &mut Pin, packed: Packed<'_>) -> bool {
        let local = self.0.threads.local();
        let Some((mut shard, id)) = self.lock_if_stored(pin, &local) else { return false };
        let was_plain = !pin.record().state().has(Flag::Serialized);
        let is_done = match packed {
            Packed::Small(chunk) => shard.heap.rewrite_small(pin, chunk),
            Packed::Parts(runs, plain) => shard.heap.rewrite_parts(pin, |copy| {
                runs.iter_mut().rev().for_each(|(run, data)| plain.extend(copy.exchange(run.clone(), data)));
            }),
        };
        shard.requeue_with(id, &[(Flag::MayCompress, !is_done)]);
        if is_done && was_plain {
            shard.count(id, Counter::Compression);
            shard.announce_move(&self.0.index.lock(pin.record().hash()), id);
        }
        is_done
    }

    /// Adds to what is known of how well a block's dataset compresses.
    pub(crate) fn note_packing(&self, pin: &Pin, plain_bytes: usize, packed_bytes: usize) {
        if let Some((mut shard, _)) = self.lock_if_stored(pin, &self.0.threads.local()) {
            shard.tally(pin.class().number).averages.add_packing(plain_bytes, packed_bytes);
        }
    }

    /// Forgets a damaged file, unless it is all there is of an irreplaceable block: every read of that must report
    /// the damage. It says whether the file was still the block's.
    pub(crate) fn forget_file(&self, file: &Pin) -> bool {
        let local = self.0.threads.local();
        let Some((mut shard, id)) = self.lock_if_stored(file, &local) else { return false };
        if file.class().origin() == Origin::Recomputable || file.record().state().has(Flag::HasTwin) {
            shard.evict(id, u64::MAX, None);
        }
        true
    }

    fn lock_if_stored<'a>(&'a self, pin: &Pin, local: &'a Local) -> Option<(Locked<'a>, RecordId)> {
        let (shard, record) = (self.0.lock(pin.class().shard, local), pin.record());
        record.state().has(Flag::Stored).then(|| (shard, self.0.id_of(record)))
    }
}

impl Locked<'_> {
    /// The record in memory is freed first, so that the file's is sure of a record and a slot in the index.
    fn exchange_for_file(&mut self, key: &Key<'_>, id: RecordId, file: &mut NewCopy<'_>) -> Result<(), Shortfall> {
        let (shared, class) = (self.shared, self.class_of(id));
        let mut partition = shared.index.lock(key.short_hash());
        if self.unlink(&mut partition, id, 0).is_none() {
            drop(partition);
            // A hit has pinned it, so it stays, with its file if there is room to describe that.
            return self.add_twin(key, id, file).map(|(twin, _)| self.count(twin, Counter::Spill));
        }
        let first = self.state_beside(key, id, file);
        self.queues.add_user(class);
        self.free_unless(false, id);
        let reserved = self.heap.reserve(key, None);
        let Created { id: on_disk, entry, .. } = self.create(reserved, key, file, class, first);
        self.leave_class(class);
        self.link(&mut partition, on_disk);
        self.record_spill(on_disk, entry);
        self.announce_move(&partition, on_disk);
        [Counter::Spill, Counter::Eviction].into_iter().for_each(|counter| self.count(on_disk, counter));
        Ok(())
    }

    fn add_twin(
        &mut self,
        key: &Key<'_>,
        id: RecordId,
        copy: &mut NewCopy<'_>,
    ) -> Result<(RecordId, Option<Pin>), Shortfall> {
        let (shared, class) = (self.shared, self.class_of(id));
        let mut partition = shared.index.lock(key.short_hash());
        partition.reserve_slot()?;
        self.ensure_room(key, copy, false)?;
        let ((state, stamp), reserved) = (self.state_beside(key, id, copy), self.heap.reserve(key, copy.small()));
        let Created { id: twin, pin, entry } =
            self.create(reserved, key, copy, class, (state.with(Flag::HasTwin, true), stamp));
        self.requeue_with(id, &[(Flag::HasTwin, true)]);
        self.link(&mut partition, twin);
        self.record_spill(twin, entry);
        self.announce_move(&partition, twin);
        Ok((twin, pin))
    }

    /// The first state and stamp of a block's other copy, which takes over what `id` knows of its reads.
    fn state_beside(&mut self, key: &Key<'_>, id: RecordId, copy: &NewCopy<'_>) -> (State, u64) {
        let state = self.first_state(key, copy, self.class_of(id)).with(Flag::Stored, true).with(Flag::Migrated, true);
        // The first hit on the new copy finds out whether the block is sampled.
        let (state, record) = (state.marked_sampled(true), self.heap.record(id));
        (record.history().map_or(state, |history| state.with_history(history)), record.last_use())
    }

    fn announce_move(&self, partition: &Partition<'_>, id: RecordId) {
        self.shared.announce(|| BlockEvent::Moved(self.heap.view(id).id(), self.status(partition, id)));
    }
}
