//! Opening a store on a persistent folder, with the blocks that are there.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::arena::{Loan, Shortfall};
use crate::codec::Kind;
use crate::column::cursor::Cursor;
use crate::disk::{BlockEntry, Disk, DiskSettings, Extent, IoFailure, KindEntry, Left, OpenError, Reopening};
use crate::memory::{Budget, Purpose};
use crate::store::block::{Description, NewFile};
use crate::store::catalog::{NewCopy, NewValue, Recorded, Rule};
use crate::store::evict::Storage;
use crate::store::types::{BlockId, Error, Origin};

use super::recovery::Recovery;

/// `with_disk` makes the store, which is empty.
pub(crate) fn open(
    settings: &DiskSettings,
    budget: &Arc<Budget>,
    with_disk: impl FnOnce(Arc<Disk>) -> Storage,
) -> Result<(Storage, Recovery), Error> {
    let open = || {
        let reopening = Reopening::start(settings, budget)?;
        let storage = with_disk(Arc::clone(&reopening.disk));
        restore(&storage, reopening).map(|recovery| (storage, recovery))
    };
    open().map_err(|error| explain(error, &settings.directory))
}

fn explain(error: OpenError, folder: &Path) -> Error {
    let path = folder.to_owned();
    match error {
        OpenError::Io(failure) => Error::of_io(failure),
        OpenError::InUse => Error::FolderInUse { path },
        OpenError::WrongKey(reason) => Error::WrongKey { path, reason },
        OpenError::Unusable(reason) => Error::Folder { path, reason },
    }
}

fn restore(storage: &Storage, mut reopening: Reopening) -> Result<Recovery, OpenError> {
    let mut restorer = Restorer::new(storage);
    let counts = reopening.kinds(|entry, description| {
        restorer.kinds.extend(Kind::restored(description).map(|kind| (entry.serial, (kind, Arc::new(entry)))));
    })?;
    storage.catalog.expect_blocks(counts.blocks);
    restorer.irreplaceable_entries = counts.irreplaceable;
    reopening.blocks(|left| restorer.take(left))?;
    let recovery = restorer.finish(&reopening);
    reopening.finish().map(|()| recovery).map_err(IoFailure::into)
}

/// Borrows from the budget for many descriptions at once while it has room, since each loan takes its lock.
fn pay(storage: &Storage, prepaid: &mut Loan, bytes: usize) -> Result<Loan, Shortfall> {
    if let missing @ 1.. = bytes.saturating_sub(prepaid.bytes()) {
        let lend = |bytes| storage.budget.loan(Purpose::Bookkeeping, bytes);
        prepaid.merge(lend(missing + 4096).or_else(|_| storage.with_room(Rule::ANY, || lend(missing)))?);
    }
    Ok(prepaid.split(bytes))
}

struct Restorer<'a> {
    storage: &'a Storage,
    kinds: foldhash::HashMap<u64, (Kind<'static>, Arc<KindEntry>)>,
    /// The ids that had two entries. Neither is known to be current.
    ambiguous: BTreeSet<BlockId>,
    /// The irreplaceable blocks that are lost, unless they turn out to be stored.
    missed: BTreeSet<BlockId>,
    /// How many entries of each origin there were, irreplaceable ones that were not taken aside.
    recomputable: usize,
    irreplaceable: usize,
    /// How many the index has in all.
    irreplaceable_entries: u64,
    last_serial: u64,
    prepaid: Loan,
    has_unreadable_entry: bool,
}

impl<'a> Restorer<'a> {
    fn new(storage: &'a Storage) -> Self {
        Self {
            storage,
            kinds: Default::default(),
            ambiguous: BTreeSet::new(),
            missed: BTreeSet::new(),
            recomputable: 0,
            irreplaceable: 0,
            irreplaceable_entries: 0,
            last_serial: 0,
            prepaid: Loan::default(),
            has_unreadable_entry: false,
        }
    }

    fn take(&mut self, left: Left<'_>) -> Result<bool, OpenError> {
        let (entry, slot) = match left {
            Left::Block(entry, slot) => (entry, Some(slot)),
            Left::Lost(entry) => (entry, None),
            Left::Note(id) => {
                // A note is removed by the hash of its id as this release writes it, so no other spelling is kept.
                let read = BlockId::read(&mut Cursor(id)).ok().filter(|read| read.encoded() == id);
                return Ok(read.map(|id| self.missed.insert(id)).is_some());
            }
        };
        let Ok(recorded) = Recorded::read(entry) else {
            self.has_unreadable_entry = true;
            return Ok(false);
        };
        let is_taken = slot.map_or(Ok(false), |slot| self.store(&recorded, entry, slot))?;
        match (entry.is_irreplaceable, is_taken) {
            (false, _) => self.recomputable += 1,
            (true, true) => self.irreplaceable += 1,
            (true, false) => _ = self.missed.insert(recorded.id),
        }
        Ok(is_taken)
    }

    fn store(&mut self, recorded: &Recorded, entry: BlockEntry<'_>, slot: Extent) -> Result<bool, OpenError> {
        let (storage, catalog, id) = (self.storage, &self.storage.catalog, &recorded.id);
        let Some((kind, kind_entry)) = self.kinds.get(&entry.kind).filter(|_| !self.ambiguous.contains(id)) else {
            return Ok(false);
        };
        let (key, layout) = (catalog.key(id), entry.layout);
        catalog.prefetch(&key);
        let origin = if entry.is_irreplaceable { Origin::Irreplaceable } else { Origin::Recomputable };
        let mut restore = || {
            let description = Description::new(layout, recorded.facts, Some(slot), key.tail());
            let charge = pay(storage, &mut self.prepaid, description.view().heap_bytes())?;
            let file = &mut Some(NewFile { description, charge, file: None, write_time: Duration::ZERO, entry: None });
            let (kind, level, value) = (kind.clone(), recorded.level, NewValue::File(file));
            let copy = &mut NewCopy { kind, level, origin, value, joins_window: false, wants_pin: false };
            storage.with_room(Rule::ANY, || catalog.restore(&key, copy, (kind_entry, layout.serial)))
        };
        let mut restored = restore();
        // The last store may have filled a budget like this one to the brim, with a fuller index than ours has grown to.
        if restored.is_err() && entry.is_irreplaceable {
            catalog.tighten_index();
            let _reserve = storage.budget.open_reserve();
            restored = restore();
        }
        self.last_serial = self.last_serial.max(layout.serial);
        match restored {
            Ok(true) => return Ok(true),
            Ok(false) => {
                if catalog.status(id).is_some_and(|other| other.origin == Origin::Irreplaceable) {
                    self.irreplaceable -= 1;
                    self.missed.insert(id.clone());
                }
                catalog.remove(id);
                self.ambiguous.insert(id.clone());
            }
            Err(_) if entry.is_irreplaceable => {
                let (count, budget) = (self.irreplaceable_entries, storage.budget.limit());
                return Err(OpenError::Unusable(format!(
                    "a memory budget of {budget} bytes cannot keep track of its {count} irreplaceable blocks, which take \
                     about 128 bytes each, and more for long keys or many chunks"
                )));
            }
            Err(_) => {}
        }
        Ok(false)
    }

    fn finish(self, reopening: &Reopening) -> Recovery {
        let (catalog, restored_blocks) = (&self.storage.catalog, self.storage.stats().blocks);
        catalog.finish_restoring(self.last_serial);
        let (lost_irreplaceable, stored): (Vec<_>, _) =
            self.missed.into_iter().partition(|id| catalog.status(id).is_none());
        self.storage.remember_losses(&lost_irreplaceable, &stored);
        Recovery {
            was_closed: reopening.was_closed(),
            restored_blocks,
            lost_irreplaceable,
            lost_recomputable: reopening.dropped_blocks + self.recomputable + self.irreplaceable - restored_blocks,
            is_index_incomplete: reopening.is_index_incomplete || self.has_unreadable_entry,
        }
    }
}
