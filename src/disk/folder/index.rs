//! A persistent folder's index, as the store uses it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;

use crate::column::cursor::Put;
use crate::disk::format::Seal;
use crate::disk::os::{DiskFile, Io, IoFailure, PAGE, process_id};
use crate::disk::space::{Allocator, Extent, Reach};
use crate::memory::Budget;

use super::entry::{EntryType, LONGEST_BODY, slot_len};
use super::header::Header;
use super::queue::{Durability, Queue, Removal};
use super::slots::{Slots, write_zeros};
use super::state::State;
use super::update::{Shared, Updater};

pub(crate) struct IndexFile {
    /// Padded, since every writer reads it while another changes the fields below.
    shared: CachePadded<Shared>,
    queue: Mutex<Queue>,
    /// How many changes have been queued, and how many of those have been committed.
    queued: AtomicU64,
    committed: AtomicU64,
    /// What `queued` was after the latest change that left a removal waiting, and after the latest removal of an
    /// irreplaceable block.
    last_removal: AtomicU64,
    last_irreplaceable_removal: AtomicU64,
    has_unsynced_evictions: AtomicBool,
    /// `None` until the folder has been reopened, and once it has been handed on.
    updater: Mutex<Option<Updater>>,
    next_kind: AtomicU64,
    /// It holds the folder's lock.
    header: DiskFile,
    /// A forked child must leave the folder alone.
    process: u32,
}

/// What opening found in the slots that hold no block or kind that the store has taken.
#[derive(Default)]
pub(in crate::disk) struct FoundSlots {
    pub(in crate::disk) free: Vec<Extent>,
    /// They are to be wiped.
    pub(in crate::disk) dead: Vec<Extent>,
    /// By the hashes of their ids.
    pub(in crate::disk) notes: foldhash::HashMap<u64, Extent>,
    /// Where the last slot that is not free ends.
    pub(in crate::disk) end: u64,
}

impl FoundSlots {
    /// Keeps a note, and says whether it did. It keeps one for each id, and none that lies too far in to be named.
    pub(in crate::disk) fn keep_note(&mut self, hash: u64, slot: Extent) -> bool {
        u32::try_from(slot.in_granules().0).is_ok() && *self.notes.entry(hash).or_insert(slot) == slot
    }
}

/// Room for an entry. It is free again if it is dropped.
pub(crate) struct FreshSlot {
    index: Option<Arc<IndexFile>>,
    slot: Extent,
}

impl FreshSlot {
    pub(crate) fn extent(&self) -> Extent {
        self.slot
    }

    /// Queues a block's entry. The slot is then the caller's to pass to [`IndexFile::remove_block`].
    pub(crate) fn fill(mut self, body: Vec<u8>) {
        let index = self.index.take().expect("it is filled once");
        index.enqueue(|queue| {
            queue.batch.writes.push((self.slot, EntryType::Block, body));
            queue.blocks += 1;
        });
    }
}

impl Drop for FreshSlot {
    fn drop(&mut self) {
        self.index.iter().for_each(|index| _ = index.shared.slots().holes.insert(self.slot));
    }
}

/// The entry of a kind of item. It goes when this is dropped.
pub(crate) struct KindEntry {
    pub(crate) serial: u64,
    slot: Extent,
    index: Arc<IndexFile>,
}

impl Drop for KindEntry {
    fn drop(&mut self) {
        self.index.enqueue(|queue| queue.batch.wipes.push(self.slot));
    }
}

impl IndexFile {
    pub(in crate::disk) fn new(
        header: Header,
        file: DiskFile,
        allocator: Arc<Mutex<Allocator>>,
        (io, budget): (Arc<dyn Io>, Arc<Budget>),
    ) -> Self {
        Self {
            shared: Shared { file, seal: header.seal, slots: Mutex::new(Slots::new(allocator)).into(), io, budget }
                .into(),
            queue: Mutex::default(),
            queued: AtomicU64::new(0),
            committed: AtomicU64::new(0),
            last_removal: AtomicU64::new(0),
            last_irreplaceable_removal: AtomicU64::new(0),
            has_unsynced_evictions: AtomicBool::new(false),
            updater: Mutex::default(),
            next_kind: AtomicU64::new(0),
            header: header.file,
            process: process_id(),
        }
    }

    /// Room for an entry with a body of this length, or `None` if the quota has none.
    pub(crate) fn reserve(self: &Arc<Self>, body_len: usize) -> Result<Option<FreshSlot>, IoFailure> {
        let allocate = || {
            let mut slots = self.shared.slots();
            // Growing the index writes to it, which only the folder's owner may.
            if slots.is_shut || body_len > LONGEST_BODY || self.process != process_id() {
                return Ok(None);
            }
            slots.allocate(&self.shared.file, slot_len(&self.shared.seal, body_len), Reach::FreeRoom)
        };
        // A slot is free only once its wipe has been written.
        let slot = allocate()?.map_or_else(|| self.commit().and_then(|()| allocate()), |slot| Ok(Some(slot)))?;
        Ok(slot.map(|slot| FreshSlot { index: Some(Arc::clone(self)), slot }))
    }

    /// Queues the entry of a kind of item, unless the quota has no room.
    pub(crate) fn add_kind(self: &Arc<Self>, description: &[u8]) -> Result<Option<KindEntry>, IoFailure> {
        let (serial, mut body) = (self.next_kind.fetch_add(1, Relaxed), Vec::new());
        body.put_varint(serial);
        body.extend_from_slice(description);
        Ok(self.reserve(body.len())?.map(|mut fresh| {
            fresh.index = None;
            self.enqueue(|queue| queue.batch.writes.push((fresh.slot, EntryType::Kind, body)));
            KindEntry { serial, slot: fresh.slot, index: Arc::clone(self) }
        }))
    }

    /// Queues a new body of the same length for a block that has become recomputable. It is synced, since the rules
    /// for removing the block change with it.
    pub(crate) fn rewrite_block(&self, slot: Extent, body: Vec<u8>) {
        self.enqueue(|queue| {
            queue.batch.writes.push((slot, EntryType::Block, body));
            queue.batch.has_rewrites = true;
        });
    }

    pub(crate) fn remove_block(&self, slot: Extent, removal: Removal) {
        self.enqueue(|queue| {
            queue.remove(slot, removal);
            self.has_unsynced_evictions.store(queue.may_return(None), Relaxed);
            if matches!(removal, Removal::Irreplaceable) {
                self.last_irreplaceable_removal.store(self.queued.load(Relaxed) + 1, Release);
            }
        });
    }

    /// Queues a note that the block with this encoded id is irreplaceable and only in memory, or the note's removal.
    pub(crate) fn set_note(&self, id: Vec<u8>, is_set: bool) {
        let hash = self.shared.seal.checksum(&id);
        self.enqueue(|queue| queue.batch.notes.push((hash, is_set.then_some(id))));
    }

    /// Has the next commit make sure that no power cut undoes the eviction of the block with this hash or, with `None`,
    /// of any block.
    #[inline]
    pub(crate) fn make_evictions_final(&self, hash: Option<u32>) {
        if self.has_unsynced_evictions.load(Acquire) && self.queue().may_return(hash) {
            self.enqueue(|queue| queue.require(Durability::Safe));
        }
    }

    /// Returns once all that has been queued is in the file.
    #[inline]
    pub(crate) fn commit(&self) -> Result<(), IoFailure> {
        self.commit_up_to(self.queued.load(Acquire))
    }

    /// The same, but it does not wait for the new entries of other threads.
    #[inline]
    pub(crate) fn commit_removals(&self) -> Result<(), IoFailure> {
        self.commit_up_to(self.last_removal.load(Acquire))
    }

    /// Also tries again what earlier commits could not write.
    pub(crate) fn flush(&self) -> Result<(), IoFailure> {
        self.commit_with(&mut self.updater())
    }

    #[inline]
    pub(in crate::disk) fn has_removed_irreplaceable(&self) -> bool {
        self.last_irreplaceable_removal.load(Acquire) > 0
    }

    /// The number of the latest removal of an irreplaceable block, unless that has been committed.
    pub(in crate::disk) fn uncommitted_removal(&self) -> Option<u64> {
        Some(self.last_irreplaceable_removal.load(Acquire)).filter(|&change| !self.has_committed(change))
    }

    #[inline]
    pub(in crate::disk) fn has_committed(&self, change: u64) -> bool {
        self.committed.load(Acquire) >= change
    }

    /// Ignores all later changes.
    pub(in crate::disk) fn stop(&self) {
        self.queue().is_shut = true;
    }

    pub(in crate::disk) fn close(&self, sync_regions: impl FnOnce() -> Result<(), IoFailure>) -> Result<(), IoFailure> {
        self.hand_on(|updater| updater.close(&self.shared, self.queue().blocks, sync_regions))
    }

    pub(in crate::disk) fn abandon(&self) {
        let is_marked = |updater: &Updater| updater.state.has_unsynced_removals && !updater.state.is_invalid;
        let _ = self.hand_on(|updater| if is_marked(updater) { updater.sync(&self.shared) } else { Ok(()) });
    }

    pub(in crate::disk) fn file(&self) -> (&DiskFile, &Seal) {
        (&self.shared.file, &self.shared.seal)
    }

    /// Takes over the entry of a kind that an earlier process wrote.
    pub(in crate::disk) fn adopt_kind(self: &Arc<Self>, serial: u64, slot: Extent) -> KindEntry {
        self.next_kind.fetch_max(serial + 1, Relaxed);
        KindEntry { serial, slot, index: Arc::clone(self) }
    }

    /// Counts the entry of a block that an earlier process wrote, or takes that back.
    pub(in crate::disk) fn count_block(&self, change: i64) {
        let blocks = &mut self.queue().blocks;
        *blocks = blocks.wrapping_add_signed(change);
    }

    /// Lets the index be changed.
    pub(in crate::disk) fn start(
        &self,
        FoundSlots { free, dead, notes, end }: FoundSlots,
        (before, boot): (State, u64),
        syncs_a_second: u32,
    ) -> Result<(), IoFailure> {
        let (file, len) = (&self.shared.file, end.next_multiple_of(PAGE));
        let old_len = file.len()?;
        file.truncate(len)?;
        write_zeros(file, Extent::between(old_len.min(len), len))?;
        let mut slots = self.shared.slots();
        free.into_iter().chain([Extent::between(end, len)]).for_each(|slot| _ = slots.holes.insert(slot));
        slots.set_len(len);
        drop(slots);
        let (mut updater, changes) =
            (Updater::new(before, syncs_a_second), std::mem::take(&mut self.queue().batch.notes));
        // A lost block has its note before it loses its entry.
        let has_new_notes = changes.iter().any(|(hash, body)| body.is_some() && !notes.contains_key(hash));
        updater.restore_notes(&self.shared, notes, changes)?;
        if has_new_notes {
            file.sync()?;
        }
        dead.iter().try_for_each(|&slot| write_zeros(file, slot))?;
        // The dead must be gone for good before the state stops saying that they are not to be believed.
        if !before.is_closed || !dead.is_empty() {
            file.sync()?;
        }
        dead.into_iter().for_each(|slot| _ = self.shared.slots().holes.insert(slot));
        let is_incomplete = updater.state.is_incomplete;
        updater.write_state(&self.shared, State { boot, is_incomplete, ..State::default() })?;
        *self.updater() = Some(updater);
        self.commit()
    }

    fn hand_on(&self, finish: impl FnOnce(&mut Updater) -> Result<(), IoFailure>) -> Result<(), IoFailure> {
        self.stop();
        self.shared.slots().is_shut = true;
        let mut updater = self.updater();
        if self.process != process_id() {
            return Ok(());
        }
        // An entry that could not be written is tried again, and a removal that could not makes finishing fail.
        let _ = self.commit_with(&mut updater);
        let finished = updater.take().map_or(Ok(()), |mut updater| finish(&mut updater));
        finished.and(self.header.unlock())
    }

    #[inline]
    fn commit_up_to(&self, change: u64) -> Result<(), IoFailure> {
        if self.has_committed(change) {
            return Ok(());
        }
        let mut updater = self.updater();
        if self.has_committed(change) { Ok(()) } else { self.commit_with(&mut updater) }
    }

    fn commit_with(&self, updater: &mut Option<Updater>) -> Result<(), IoFailure> {
        let Some(updater) = updater else { return Ok(()) };
        let mut queue = self.queue();
        let (batch, queued) = (queue.take_batch(), self.queued.load(Relaxed));
        if !queue.may_return(None) && self.has_unsynced_evictions.load(Relaxed) {
            self.has_unsynced_evictions.store(false, Release);
        }
        drop(queue);
        let applied = if self.process == process_id() { updater.apply(&self.shared, batch) } else { Ok(()) };
        // Until the folder is known to be invalid, each later commit tries again to make it so.
        if !updater.owes_invalidation {
            self.committed.store(queued, Release);
        }
        applied
    }

    fn enqueue(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue();
        if !queue.is_shut {
            change(&mut queue);
            let queued = self.queued.load(Relaxed) + 1;
            self.queued.store(queued, Release);
            if queue.batch.has_removals() {
                self.last_removal.store(queued, Release);
            }
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn updater(&self) -> MutexGuard<'_, Option<Updater>> {
        self.updater.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
