//! Opening a persistent folder, and finding the blocks in it that are whole and current.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::column::cursor::Cursor;
use crate::memory::Budget;

use super::folder::{
    BlockEntry, EntryType, FIRST_SLOT, FoundSlots, Header, IndexFile, KindEntry, OpenError, Scanned, State, boot_of,
    scan,
};
use super::os::{Access, DiskFile, Io, IoFailure};
use super::regions::Home;
use super::shrink::shrink;
use super::space::{Extent, GRANULE, REGIONS};
use super::tier::{Disk, DiskSettings, absolute, check_direct_io};

/// A folder that is locked, and has not been changed unless the quota is smaller than its files were.
pub(crate) struct Reopening {
    pub(crate) disk: Arc<Disk>,
    index: Arc<IndexFile>,
    io: Arc<dyn Io>,
    /// How it was left.
    state: State,
    boot: u64,
    syncs_a_second: u32,
    /// The recomputable blocks that made way for a smaller quota.
    pub(crate) dropped_blocks: usize,
    /// Some blocks may be lost whose entries could not be read or written.
    pub(crate) is_index_incomplete: bool,
    has_irreplaceable: bool,
    /// The length of each region's file.
    region_lens: Vec<u64>,
    /// The slots of the kinds that were adopted.
    kinds: Vec<Extent>,
    slots: FoundSlots,
}

/// How many blocks have entries.
#[derive(Default)]
pub(crate) struct EntryCounts {
    pub(crate) blocks: u64,
    pub(crate) irreplaceable: u64,
}

/// What an earlier process left.
pub(crate) enum Left<'a> {
    /// A block, and its slot. If the store takes it, the store frees both its extents and its slot in the end.
    Block(BlockEntry<'a>, Extent),
    /// A block whose bytes are missing, or that may have been removed.
    Lost(BlockEntry<'a>),
    /// The id of an irreplaceable block that was only in memory, or that an earlier opening found lost.
    Note(&'a [u8]),
}

impl Reopening {
    pub(crate) fn start(settings: &DiskSettings, budget: &Arc<Budget>) -> Result<Self, OpenError> {
        let (io, folder) = (&settings.io, absolute(&settings.directory)?);
        let (mut header, paths) = Header::open(io, &folder, settings.key.as_ref())?;
        check_direct_io(settings, &header.file)?;
        let mut disk = Disk::new(settings, Home::Persistent(header.stem.clone()), Arc::clone(&header.seal));
        let mut file = DiskFile::open(io, header.stem.with_added_extension("index"), Access::Create)?;
        if header.is_new() {
            create(&file, &mut header, settings, &folder).inspect_err(|_| _ = io.remove(file.path()))?;
        }
        let found = State::read(&file, &disk.seal)?;
        let state = found.unwrap_or(State { is_invalid: true, ..State::default() });
        let mut regions = disk.regions.open_existing(&paths)?;
        let shrunk = shrink(&disk, settings, (&mut file, state), &mut regions)?;
        let mut region_lens = vec![0; REGIONS];
        for (region, len) in regions {
            disk.allocator().add_region(region, len);
            region_lens[region] = len;
        }
        let index =
            Arc::new(IndexFile::new(header, file, Arc::clone(&disk.allocator), (Arc::clone(io), Arc::clone(budget))));
        disk.index = Some(Arc::clone(&index));
        Ok(Self {
            disk: Arc::new(disk),
            index,
            io: Arc::clone(io),
            state: shrunk.state,
            boot: boot_of(&**io),
            syncs_a_second: settings.syncs_a_second,
            dropped_blocks: shrunk.dropped_blocks,
            is_index_incomplete: found.is_none() || state.is_incomplete || shrunk.is_index_incomplete,
            has_irreplaceable: false,
            region_lens,
            kinds: Vec::new(),
            slots: FoundSlots { end: FIRST_SLOT, ..FoundSlots::default() },
        })
    }

    pub(crate) fn was_closed(&self) -> bool {
        self.state.is_closed
    }

    /// Gives `visit` each kind of item, with its description. It is called before [`Reopening::blocks`].
    pub(crate) fn kinds(&mut self, mut visit: impl FnMut(KindEntry, &[u8])) -> Result<EntryCounts, IoFailure> {
        let mut counts = EntryCounts::default();
        scan::<IoFailure>(self.index.file(), |slot, scanned| {
            match scanned {
                Scanned::Entry(EntryType::Kind, body)
                    if let mut input = Cursor(body)
                        && let Ok(serial) = input.count(1 << 48) =>
                {
                    self.kinds.push(slot);
                    visit(self.index.adopt_kind(serial as u64, slot), input.0);
                }
                Scanned::Entry(EntryType::Block, body) => {
                    counts.blocks += 1;
                    counts.irreplaceable += u64::from(BlockEntry::is_irreplaceable(body));
                }
                _ => {}
            }
            Ok(())
        })?;
        self.is_index_incomplete |= self.state.is_closed && counts.blocks < self.state.blocks;
        self.has_irreplaceable = counts.irreplaceable > 0;
        Ok(counts)
    }

    /// Gives `visit` each block and note. It says whether the store took a [`Left::Block`] or
    /// a [`Left::Note`].
    pub(crate) fn blocks<E: From<IoFailure>>(
        &mut self,
        mut visit: impl FnMut(Left<'_>) -> Result<bool, E>,
    ) -> Result<(), E> {
        let (index, kinds) = (Arc::clone(&self.index), std::mem::take(&mut self.kinds));
        // After a crash, the entry of an evicted block may still name room that an irreplaceable one has since been
        // given. So those go first.
        let (takes_two_passes, mut refused) = (!self.state.is_closed && self.has_irreplaceable, Vec::new());
        let goes_first = |entry: BlockEntry<'_>| takes_two_passes && entry.is_irreplaceable;
        if takes_two_passes {
            scan::<E>(index.file(), |slot, scanned| {
                if let Scanned::Entry(EntryType::Block, body) = scanned
                    && let Ok(entry) = BlockEntry::read(body)
                    && goes_first(entry)
                    && !self.offer(entry, slot, &mut visit)?
                {
                    refused.push(slot);
                }
                Ok(())
            })?;
        }
        scan::<E>(index.file(), |slot, scanned| {
            Extent::between(self.slots.end, slot.address).append_to(&mut self.slots.free);
            self.slots.end = slot.end();
            let is_live = match scanned {
                Scanned::Entry(EntryType::Kind, _) => kinds.binary_search(&slot).is_ok(),
                Scanned::Entry(EntryType::Note, id) => {
                    visit(Left::Note(id))? && self.slots.keep_note(self.disk.seal.checksum(id), slot)
                }
                Scanned::Entry(EntryType::Block, body) if let Ok(entry) = BlockEntry::read(body) => {
                    if goes_first(entry) {
                        refused.binary_search(&slot).is_err()
                    } else {
                        self.offer(entry, slot, &mut visit)?
                    }
                }
                _ => {
                    self.is_index_incomplete = true;
                    false
                }
            };
            if !is_live {
                slot.append_to(&mut self.slots.dead);
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Wipes the entries of all that was not taken, and lets the folder be changed.
    pub(crate) fn finish(self) -> Result<(), IoFailure> {
        self.index.start(self.slots, (self.state, self.boot), self.syncs_a_second)?;
        // A crash while an earlier store was making the folder fit its quota may have left this.
        let _ = self.io.remove(&self.index.file().0.path().with_added_extension("new"));
        self.disk.may_trim.store(true, Relaxed);
        self.disk.trim();
        Ok(())
    }

    fn offer<E: From<IoFailure>>(
        &self,
        entry: BlockEntry<'_>,
        slot: Extent,
        visit: &mut impl FnMut(Left<'_>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let (disk, state, layout) = (&self.disk, self.state, entry.layout);
        disk.next_serial.store(disk.next_serial.load(Relaxed).max(layout.serial + 1), Relaxed);
        let may_have_lost_writes = !state.is_closed && (state.boot != self.boot || self.boot == 0);
        let is_current =
            !(state.is_invalid || may_have_lost_writes && state.has_unsynced_removals && !entry.is_irreplaceable);
        // A recomputable block that proves damaged at its first use is one more miss, but the loss of an
        // irreplaceable one has to be reported now.
        let is_whole = || match (may_have_lost_writes && entry.is_irreplaceable).then(|| disk.verify(layout)) {
            Some(Err(failure)) => {
                if failure.is_damage() {
                    Ok(false)
                } else {
                    Err(failure)
                }
            }
            _ => Ok(true),
        };
        // The padding of a file's last block was never written.
        let is_in_file = |extent: Extent| extent.offset() + extent.len < self.region_lens[extent.region()] + GRANULE;
        if !(is_current && layout.extents().all(is_in_file) && is_whole()? && disk.allocator().claim(layout.extents()))
        {
            return visit(Left::Lost(entry)).map(|_| false);
        }
        self.index.count_block(1);
        let is_taken = visit(Left::Block(entry, slot))?;
        if !is_taken {
            self.index.count_block(-1);
            disk.free([layout], Default::default());
        }
        Ok(is_taken)
    }
}

/// The header is written last, so a folder that has one has an index too.
fn create(index: &DiskFile, header: &mut Header, settings: &DiskSettings, folder: &Path) -> Result<(), IoFailure> {
    index.write(&State { is_closed: true, ..State::default() }.encode(&header.seal), 0)?;
    index.sync()?;
    settings.io.sync_directory(folder)?;
    header.write(&settings.io, folder)
}
