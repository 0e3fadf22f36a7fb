//! Writing batches of changes to the index, so that a removed block never comes back.
//!
//! A write survives its process at once, but a power cut only after a sync. The removal of an irreplaceable block is
//! always synced, and so are those of recomputable blocks while they are few. When they are many, the folder is marked,
//! with one sync, as having unsynced removals. If the kernel has been restarted since, a folder with that mark gives
//! up its recomputable blocks.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::arena::Loan;
use crate::disk::format::{Nonces, Seal};
use crate::disk::os::{DiskFile, Io, IoFailure};
use crate::disk::space::{Extent, Holes, Reach};
use crate::memory::{Budget, Purpose};

use super::entry::{EntryType, slot_len, write_entry};
use super::queue::{Batch, Durability};
use super::slots::{Slots, write_zeros};
use super::state::State;

const SECOND: Duration = Duration::from_secs(1);
/// A note's place in a hash table that has just doubled.
const BYTES_PER_NOTE: usize = 40;

/// What the users of an index share with its one updater.
pub(super) struct Shared {
    pub(super) file: DiskFile,
    pub(super) seal: Arc<Seal>,
    pub(super) slots: CachePadded<Mutex<Slots>>,
    pub(super) io: Arc<dyn Io>,
    pub(super) budget: Arc<Budget>,
}

impl Shared {
    pub(super) fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Updater {
    pub(super) state: State,
    /// Whether the file's copy of the state has been synced since the folder was opened.
    is_state_synced: bool,
    /// The folder is invalid, and saying so has failed too.
    pub(super) owes_invalidation: bool,
    /// The start and length of each note's slot in granules, by the hash of its id.
    notes: foldhash::HashMap<u64, (u32, u32)>,
    /// What could not be written, and is tried again with each later batch: entries, the wipes of evicted blocks'
    /// entries, and the hashes of the notes that were to make way for those entries.
    unwritten: BTreeMap<Extent, (EntryType, Vec<u8>)>,
    unwiped: Vec<Extent>,
    outdated_notes: foldhash::HashSet<u64>,
    /// Some blocks that opening found lost have no note, which closing does not mend.
    has_unnamed_losses: bool,
    syncs_a_second: u32,
    /// The start of the current second, and the removals that have been synced in it.
    second: (Instant, u32),
    last_unsynced_removal: Instant,
    nonces: Nonces,
    /// For the notes and the free slots.
    charge: Loan,
}

impl Updater {
    pub(super) fn new(state: State, syncs_a_second: u32) -> Self {
        Self {
            state,
            is_state_synced: false,
            owes_invalidation: false,
            notes: Default::default(),
            unwritten: BTreeMap::new(),
            unwiped: Vec::new(),
            outdated_notes: Default::default(),
            has_unnamed_losses: false,
            syncs_a_second,
            second: (Instant::now(), 0),
            last_unsynced_removal: Instant::now(),
            nonces: Nonces::default(),
            charge: Loan::default(),
        }
    }

    /// Takes over the notes that an earlier process wrote, by their hashes, and makes `changes` to them.
    pub(super) fn restore_notes(
        &mut self,
        shared: &Shared,
        found: impl IntoIterator<Item = (u64, Extent)>,
        changes: Vec<(u64, Option<Vec<u8>>)>,
    ) -> Result<(), IoFailure> {
        let in_granules = |(start, len): (u64, u64)| (start as u32, len as u32);
        self.notes.extend(found.into_iter().map(|(hash, slot)| (hash, in_granules(slot.in_granules()))));
        self.state.is_incomplete = false;
        self.update_notes(shared, changes)?;
        self.has_unnamed_losses = self.state.is_incomplete;
        self.pay(shared, 0);
        Ok(())
    }

    /// If a removal cannot be recorded, the folder is invalid from then on. What else fails is tried again later.
    pub(super) fn apply(&mut self, shared: &Shared, batch: Batch) -> Result<(), IoFailure> {
        let Batch { mut wipes, mut writes, notes, durability, has_rewrites } = batch;
        wipes.append(&mut self.unwiped);
        let frees_slots = !wipes.is_empty() || !notes.is_empty();
        if !wipes.is_empty() {
            wipes.sort_unstable();
            wipes = wipes.into_iter().fold(Vec::new(), |mut runs, slot| (slot.append_to(&mut runs), runs).1);
            let is_wiped = |slot: &Extent| {
                wipes
                    .get(wipes.partition_point(|run| run.end() <= slot.address))
                    .is_some_and(|run| run.address <= slot.address)
            };
            writes.retain(|(slot, ..)| !is_wiped(slot));
            self.unwritten.retain(|slot, _| !is_wiped(slot));
        }
        // A rewritten entry that is wiped in this batch still says on disk that its block is irreplaceable.
        let durability = if has_rewrites { Durability::Synced } else { durability };
        // A sync that fails may leave earlier removals unwritten for good, though the next sync succeeds.
        let has_removals = durability > Durability::Written || self.state.has_unsynced_removals;
        let wiped = if self.state.is_invalid { Ok(()) } else { self.wipe(shared, &wipes, durability) };
        let mut written = self.write_all(shared, writes);
        if has_rewrites {
            written = written.and_then(|()| self.sync(shared));
        }
        let is_unrecorded = wiped.is_err() && has_removals || has_rewrites && written.is_err();
        if wiped.is_err() && !is_unrecorded {
            self.unwiped = wipes;
        } else {
            wipes.into_iter().for_each(|run| _ = shared.slots().holes.insert(run));
        }
        self.owes_invalidation |= is_unrecorded;
        self.state.is_invalid |= is_unrecorded;
        if self.owes_invalidation {
            self.invalidate(shared)?;
        }
        written = written.and_then(|()| self.retry_unwritten(shared));
        if written.is_err() {
            self.mark_incomplete(shared);
        }
        // Notes go last, so that a block which has reached the disk has its entry before it loses its note.
        let noted = self.update_notes(shared, notes);
        if frees_slots {
            shared.slots().trim(&shared.file);
        }
        if frees_slots || self.charge.bytes() > 0 {
            self.pay(shared, 0);
        }
        wiped.and(written).and(noted)
    }

    /// Marks the folder as closed, once `sync_regions` has made the bytes of its `blocks` durable.
    pub(super) fn close(
        &mut self,
        shared: &Shared,
        blocks: u64,
        sync_regions: impl FnOnce() -> Result<(), IoFailure>,
    ) -> Result<(), IoFailure> {
        let path = shared.file.path();
        if self.state.is_invalid {
            let cause = io::Error::other("a removal could not be recorded, so the folder keeps no blocks");
            return Err(IoFailure(path.to_owned(), cause));
        }
        self.apply(shared, Batch::default())?;
        sync_regions()?;
        shared.io.sync_directory(path.parent().unwrap_or(path))?;
        shared.file.sync()?;
        let (boot, is_incomplete) = (self.state.boot, self.has_unnamed_losses);
        self.write_state(shared, State { is_closed: true, is_incomplete, boot, blocks, ..State::default() })?;
        shared.file.sync()
    }

    /// Syncs the removals that have not been, and then takes the mark off the folder.
    pub(super) fn sync(&mut self, shared: &Shared) -> Result<(), IoFailure> {
        shared.file.sync()?;
        self.is_state_synced = true;
        if self.state.has_unsynced_removals {
            self.write_state(shared, State { has_unsynced_removals: false, ..self.state })?;
        }
        Ok(())
    }

    pub(super) fn write_state(&mut self, shared: &Shared, state: State) -> Result<(), IoFailure> {
        self.state = state;
        shared.file.write(&state.encode(&shared.seal), 0)
    }

    fn wipe(&mut self, shared: &Shared, runs: &[Extent], durability: Durability) -> Result<(), IoFailure> {
        // After a power cut, a folder that has changed must not look as it was closed.
        if !self.is_state_synced {
            // A sync that has failed may have left the state's page looking clean, so it is written anew.
            self.write_state(shared, self.state)?;
            self.sync(shared)?;
        }
        runs.iter().try_for_each(|&run| write_zeros(&shared.file, run))?;
        match (durability, self.state.has_unsynced_removals) {
            (Durability::Written, false) => Ok(()),
            (Durability::Written | Durability::Tidied, true) if self.last_unsynced_removal.elapsed() < SECOND => Ok(()),
            (Durability::Safe, was_marked) if !self.may_sync() => {
                self.last_unsynced_removal = Instant::now();
                if was_marked {
                    return Ok(());
                }
                self.write_state(shared, State { has_unsynced_removals: true, ..self.state })?;
                shared.file.sync()
            }
            _ => self.sync(shared),
        }
    }

    /// Whether this second has room for one more synced removal. Without a boot id there is no other safe way.
    fn may_sync(&mut self) -> bool {
        if self.second.0.elapsed() >= SECOND {
            self.second = (Instant::now(), 0);
        }
        self.second.1 = self.second.1.saturating_add(1);
        self.second.1 <= self.syncs_a_second || self.state.boot == 0
    }

    /// The entries stay if they can, so that the next store can say which blocks were lost.
    fn invalidate(&mut self, shared: &Shared) -> Result<(), IoFailure> {
        let path = shared.file.path();
        self.write_state(shared, self.state).and_then(|()| shared.file.sync()).or_else(|_| {
            shared.io.remove(path)?;
            shared.io.sync_directory(path.parent().unwrap_or(path))
        })?;
        self.owes_invalidation = false;
        Ok(())
    }

    /// It stops at the first failure, so that a disk that stays broken costs each batch one call.
    fn retry_unwritten(&mut self, shared: &Shared) -> Result<(), IoFailure> {
        while let Some((slot, (entry_type, body))) = self.unwritten.pop_first() {
            self.write_all(shared, [(slot, entry_type, body)])?;
        }
        Ok(())
    }

    fn write_all(
        &mut self,
        shared: &Shared,
        entries: impl IntoIterator<Item = (Extent, EntryType, Vec<u8>)>,
    ) -> Result<(), IoFailure> {
        let mut outcome = Ok(());
        for (slot, entry_type, body) in entries {
            self.unwritten.remove(&slot);
            if let Err(failure) = self.write(shared, slot, (entry_type, &body)) {
                self.unwritten.insert(slot, (entry_type, body));
                outcome = Err(failure);
            }
        }
        outcome
    }

    /// If this cannot be written either, the next failure tries again.
    fn mark_incomplete(&mut self, shared: &Shared) {
        if !self.state.is_incomplete {
            self.state.is_incomplete = self.write_state(shared, State { is_incomplete: true, ..self.state }).is_ok();
        }
    }

    fn write(&mut self, shared: &Shared, slot: Extent, entry: (EntryType, &[u8])) -> Result<(), IoFailure> {
        let mut bytes = Vec::with_capacity(slot.len as usize);
        write_entry((&shared.seal, &mut self.nonces), slot.address, entry, &mut bytes);
        // An earlier process may have spelled a rewritten entry's numbers at greater length.
        assert!(bytes.len() as u64 <= slot.len, "an entry fits its slot");
        bytes.resize(slot.len as usize, 0);
        shared.file.write(&bytes, slot.address)
    }

    /// A note that finds no room is left out, and the folder then says that it cannot name every loss.
    fn update_notes(&mut self, shared: &Shared, mut notes: Vec<(u64, Option<Vec<u8>>)>) -> Result<(), IoFailure> {
        if self.unwritten.is_empty() && !self.outdated_notes.is_empty() {
            notes.splice(..0, std::mem::take(&mut self.outdated_notes).into_iter().map(|hash| (hash, None)));
        }
        let mut outcome = Ok(());
        for (hash, body) in notes {
            self.outdated_notes.remove(&hash);
            match (body, self.notes.get(&hash)) {
                (Some(body), None) => {
                    let added = self.add_note(shared, hash, &body);
                    if !matches!(added, Ok(true)) {
                        self.mark_incomplete(shared);
                    }
                    outcome = outcome.and(added.map(drop));
                }
                // The entry that is to take the note's place may be among those that could not be written.
                (None, Some(_)) if !self.unwritten.is_empty() => _ = self.outdated_notes.insert(hash),
                (None, Some(&(start, len))) => {
                    let slot = Extent::of_granules(start.into(), len.into());
                    self.notes.remove(&hash);
                    outcome = outcome.and(write_zeros(&shared.file, slot));
                    shared.slots().holes.insert(slot);
                }
                (Some(_), Some(_)) | (None, None) => {}
            }
        }
        if self.notes.capacity() > 4 * self.notes.len() + 64 {
            self.notes.shrink_to_fit();
        }
        outcome
    }

    /// It says whether there was room.
    fn add_note(&mut self, shared: &Shared, hash: u64, body: &[u8]) -> Result<bool, IoFailure> {
        if !self.pay(shared, 1) {
            return Ok(false);
        }
        // Notes must not take the room that their blocks will need.
        let len = slot_len(&shared.seal, body.len());
        let Some(slot) = shared.slots().allocate(&shared.file, len, Reach::IndexShare)? else {
            return Ok(false);
        };
        let (start, len) = slot.in_granules();
        let Ok(start) = start.try_into() else {
            shared.slots().holes.insert(slot);
            return Ok(false);
        };
        self.notes.insert(hash, (start, len as u32));
        self.write(shared, slot, (EntryType::Note, body)).map(|()| true)
    }

    /// Keeps the budget charged for the notes, `more` of them, and the free slots. It says whether it is.
    fn pay(&mut self, shared: &Shared, more: usize) -> bool {
        const STEP: usize = 1024;
        // The first step is part of the store's fixed size.
        let bytes = (self.notes.len() + more) * BYTES_PER_NOTE + shared.slots().holes.count() * Holes::BYTES_PER_HOLE;
        let (owed, paid) = (bytes / STEP * STEP, self.charge.bytes());
        if owed > paid {
            return shared.budget.loan(Purpose::Bookkeeping, owed - paid).map(|loan| self.charge.merge(loan)).is_ok();
        }
        if owed < paid {
            drop(self.charge.split(paid - owed));
        }
        true
    }
}
