//! Finds a block by its id. Hits read it without a lock.
//!
//! It is cut into partitions by hash. Each has a lock for its writers, a table of records, the fills that are
//! under way, and the ghosts of dropped blocks. The epoch guards the tables alone, which are replaced when they grow
//! or shrink. Records and values never wait for it.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use bytemuck::{Pod, Zeroable};
use crossbeam_epoch::{Atomic, Guard, LocalHandle, Owned};

use crate::arena::{Buffer, Shortfall};
use crate::memory::{Budget, Purpose};
use crate::prefetch::{self, CACHE_LINE};
use crate::store::block::{Key, Pin, Record, RecordId, RecordTable, Wanted};
use crate::store::flight::Fills;
use crate::store::policy::{GHOSTS_PER_BLOCK, GhostEntry, GhostKey, GhostList, free_ghosts, ghost_bytes};
use crate::sync::{Lock, MutexGuard, may_switch};

use super::table::{SLOTS_PER_BUCKET, SMALLEST_TABLE, Table};

/// A table grows when it is this full, in percent, and is then `NEW_LOAD` full. That keeps an entry under 9 bytes.
const USUAL_LOAD: usize = 80;
const NEW_LOAD: usize = 60;
/// With no room to grow, it may fill this far before a put must evict for it.
const HIGHEST_LOAD: usize = 92;
const TIGHT_LOAD: usize = 90;
const LOWEST_LOAD: usize = 25;
const REHASH_BATCH: usize = 64;

fn buckets_for(records: usize, load: usize) -> usize {
    (100 * records).div_ceil(load * SLOTS_PER_BUCKET)
}

pub(super) struct Index {
    /// Apart from the locks, so that writers do not take these cache lines from readers.
    published: Box<[Published]>,
    partitions: Box<[Aligned]>,
    records: Arc<RecordTable>,
    budget: Arc<Budget>,
    /// The ghosts that a partition has room for outside the budget.
    free_ghosts: usize,
    retired: Lock<Vec<RetiredTable>>,
    has_retired: AtomicBool,
}

/// A replaced table that a hit may still be reading. The flag is raised once none can be.
type RetiredTable = (Owned<Table>, Option<Arc<AtomicBool>>);

struct Published {
    table: Atomic<Table>,
    /// Counts the records that changed their number, since a search that overlaps that may miss.
    moves: AtomicU64,
    /// Of the table, and of the ghosts.
    lines: [Lines; 2],
}

impl Published {
    #[inline(always)]
    fn table<'g>(&self, guard: &'g Guard) -> &'g Table {
        // SAFETY: the pointer is never null, and a table is freed only after all earlier guards have gone.
        unsafe { self.table.load(Acquire, guard).deref() }
    }
}

/// Where an array of cache lines is, or lately was. It is only for prefetching, which any address will do for.
#[derive(Default)]
struct Lines {
    start: AtomicUsize,
    count: AtomicUsize,
}

impl Lines {
    fn set(&self, bytes: *const [u8]) {
        self.start.store(bytes.addr(), Relaxed);
        self.count.store(bytes.len() / CACHE_LINE, Relaxed);
    }

    #[inline]
    fn prefetch(&self, hash: u32) {
        let line = (hash as usize * self.count.load(Relaxed)) >> 32;
        prefetch::for_writing(std::ptr::without_provenance::<u8>(self.start.load(Relaxed) + line * CACHE_LINE));
    }
}

#[repr(align(128))]
struct Aligned(Lock<Entries>);

#[derive(Default)]
struct Entries {
    len: usize,
    /// The most that this table has held.
    peak_len: usize,
    fills: Fills,
    ghosts: Option<GhostList<GhostBytes>>,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct GhostLine([u8; CACHE_LINE]);

// SAFETY: it is 64 bytes with no padding.
unsafe impl Zeroable for GhostLine {}
// SAFETY: the same.
unsafe impl Pod for GhostLine {}

enum GhostBytes {
    Free(Box<[GhostLine]>),
    Charged(Buffer),
}

/// One partition, locked. A shard's lock may be held when it is taken, but not taken while it is held.
pub(super) struct Partition<'a> {
    index: &'a Index,
    published: &'a Published,
    entries: MutexGuard<'a, Entries>,
}

impl Index {
    pub(super) fn new(records: Arc<RecordTable>, budget: Arc<Budget>) -> Self {
        let count = 1 << (budget.limit() >> 20).clamp(4, 64).ilog2();
        let published = |_| Published {
            table: Atomic::new(Table::smallest()),
            moves: AtomicU64::new(0),
            lines: Default::default(),
        };
        Self {
            published: (0..count).map(published).collect(),
            partitions: (0..count).map(|_| Aligned(Lock::default())).collect(),
            records,
            free_ghosts: free_ghosts(budget.limit()) / count,
            budget,
            retired: Lock::default(),
            has_retired: AtomicBool::new(false),
        }
    }

    /// As [`Index::hit`], but it looks at one record only, and so misses a few blocks in a hundred.
    #[inline(always)]
    pub(super) fn likely_hit(&self, key: &Key<'_>, guard: &Guard) -> Option<Pin> {
        self.pin_for_hit(self.published(key.short_hash()).table(guard).likeliest(key.short_hash())?, key)
    }

    /// Pins a block's copy in memory, and counts that as a hit.
    #[inline]
    pub(super) fn hit(&self, key: &Key<'_>, guard: &Guard) -> Option<Pin> {
        let published = self.published(key.short_hash());
        loop {
            let moves = published.moves.load(Acquire);
            let pin = published.table(guard).find(key.short_hash(), |record| self.pin_for_hit(record, key));
            if pin.is_some() || published.moves.load(Acquire) == moves {
                return pin;
            }
        }
    }

    #[inline(always)]
    fn pin_for_hit(&self, record: u32, key: &Key<'_>) -> Option<Pin> {
        may_switch();
        Pin::if_holding(self.records.get(RecordId::new(record)?.get()), key, Wanted::Hit)
    }

    #[inline(always)]
    fn published(&self, hash: u32) -> &Published {
        &self.published[hash as usize & (self.published.len() - 1)]
    }

    #[inline]
    pub(super) fn lock(&self, hash: u32) -> Partition<'_> {
        let number = hash as usize & (self.published.len() - 1);
        Partition { index: self, published: &self.published[number], entries: self.partitions[number].0.lock() }
    }

    /// Asks for the cache lines that adding or removing an entry will change.
    #[inline]
    pub(super) fn prefetch(&self, hash: u32) {
        let number = hash as usize & (self.published.len() - 1);
        prefetch::for_writing(&self.partitions[number]);
        self.published[number].lines.iter().for_each(|lines| lines.prefetch(hash));
    }

    /// Sizes the tables of an empty index for this many records, if there is room.
    pub(super) fn make_room_for(&self, records: usize) {
        let buckets = buckets_for(records / self.partitions.len(), NEW_LOAD);
        self.partitions().for_each(|mut partition| _ = partition.resize_to(buckets, Purpose::Cache));
    }

    /// Locks each partition in turn.
    pub(super) fn partitions(&self) -> impl Iterator<Item = Partition<'_>> {
        (0..self.published.len() as u32).map(|number| self.lock(number))
    }

    #[inline]
    pub(super) fn has_retired_tables(&self) -> bool {
        self.has_retired.load(Relaxed)
    }

    /// Frees the replaced tables that no hit can still be reading. It does not wait for one that can.
    pub(super) fn free_retired_tables(&self, epoch: &LocalHandle) {
        let mut retired = self.retired.lock();
        for (_, is_unread) in retired.iter_mut().filter(|(_, is_unread)| is_unread.is_none()) {
            // The collector is not given the table itself, since deferred work may outlive the store.
            let is_unread = Arc::clone(is_unread.insert(Arc::default()));
            epoch.pin().defer(move || is_unread.store(true, Release));
        }
        // The epoch must advance twice.
        (0..3).for_each(|_| epoch.pin().flush());
        retired.retain(|(_, is_unread)| !is_unread.as_ref().is_some_and(|is_unread| is_unread.load(Acquire)));
        self.has_retired.store(!retired.is_empty(), Relaxed);
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        // SAFETY: nobody else has the index, and each partition owns its table.
        self.published
            .iter_mut()
            .for_each(|published| drop(unsafe { std::mem::take(&mut published.table).into_owned() }));
    }
}

impl Partition<'_> {
    #[inline]
    pub(super) fn fills(&mut self) -> &mut Fills {
        &mut self.entries.fills
    }

    /// A pin that is dropped under this lock frees nothing, since the record stays stored meanwhile.
    #[inline]
    pub(super) fn pin(&self, key: &Key<'_>, wanted: Wanted) -> Option<(RecordId, Pin)> {
        self.find(key.short_hash(), |id| Some((id, Pin::if_holding(self.index.records.get(id.get()), key, wanted)?)))
    }

    /// Either copy of the block.
    #[inline]
    pub(super) fn pin_either(&self, key: &Key<'_>) -> Option<(RecordId, Pin)> {
        self.pin(key, Wanted::Either)
    }

    #[inline]
    pub(super) fn find<T>(&self, hash: u32, mut check: impl FnMut(RecordId) -> Option<T>) -> Option<T> {
        self.table().find(hash, |record| check(RecordId::new(record)?))
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.table().records().map(|record| self.index.records.get(record))
    }

    /// Makes sure that one more record can be inserted.
    #[inline]
    pub(super) fn reserve_slot(&mut self) -> Result<(), Shortfall> {
        match () {
            () if !self.is_fuller_than(USUAL_LOAD) => Ok(()),
            // The old table is given back, so most of what the new one takes of the reserve is too.
            () if self.is_fuller_than(HIGHEST_LOAD) => self.resize(Purpose::Bookkeeping),
            // Room that removals have freed is left for the blocks that take their places.
            () if self.entries.len < self.entries.peak_len => Ok(()),
            () => self.resize(Purpose::Cache).or(Ok(())),
        }
    }

    /// It needs a reserved slot, or one that has just been freed.
    #[inline]
    pub(super) fn insert(&mut self, hash: u32, id: RecordId) {
        self.table().insert(hash, id.get());
        self.entries.len += 1;
        self.entries.peak_len = self.entries.peak_len.max(self.entries.len);
    }

    #[inline]
    pub(super) fn remove(&mut self, hash: u32, id: RecordId) {
        self.table().remove(hash, id.get());
        self.entries.len -= 1;
        self.shrink_if_sparse();
    }

    #[inline]
    pub(super) fn shrink_if_sparse(&mut self) {
        if self.table().bucket_count() > SMALLEST_TABLE && !self.is_fuller_than(LOWEST_LOAD) {
            // With no room for the smaller table, the next removal tries again.
            let _ = self.resize(Purpose::Exchange);
            let wanted = self.wanted_ghost_bytes();
            self.entries.ghosts.take_if(|ghosts| ghosts.bytes().is_charged() && ghosts.bytes().len() > 2 * wanted);
        }
    }

    pub(super) fn renumber(&mut self, hash: u32, old: RecordId, new: RecordId) {
        self.table().replace(hash, old.get(), new.get());
        self.published.moves.fetch_add(1, AcqRel);
    }

    #[cfg(feature = "testing")]
    pub(super) fn len(&self) -> usize {
        assert_eq!(self.table().records().count(), self.entries.len);
        self.entries.len
    }

    #[inline]
    pub(super) fn ghosts(&mut self) -> Option<&mut GhostList<impl DerefMut<Target = [u8]> + use<>>> {
        self.entries.ghosts.as_mut()
    }

    #[inline]
    pub(super) fn add_ghost(&mut self, key: GhostKey, entry: GhostEntry) {
        if self.entries.ghosts.is_none() || entry.history.is_some() {
            self.size_ghosts(entry.history.is_some());
        }
        self.entries.ghosts.iter_mut().for_each(|ghosts| ghosts.insert(key, entry));
    }

    /// Makes the list of ghosts if there is none. For `AUTO` it makes a larger one if the partition has outgrown it.
    fn size_ghosts(&mut self, is_for_auto: bool) {
        let (free_bytes, budget, wanted) =
            (ghost_bytes(self.index.free_ghosts), &self.index.budget, self.wanted_ghost_bytes());
        let bytes = self.entries.ghosts.as_ref().map_or(free_bytes, |ghosts| ghosts.bytes().len());
        // The store is full, so the list takes from the reserve, and the next puts evict to make that up.
        let may_grow = is_for_auto && wanted > bytes * 3 / 2 && budget.check_room(Purpose::Bookkeeping, wanted).is_ok();
        let bytes = match may_grow.then(|| budget.buffer(Purpose::Bookkeeping, wanted)) {
            Some(Ok(buffer)) => GhostBytes::Charged(buffer),
            _ if self.entries.ghosts.is_none() => {
                GhostBytes::Free(vec![GhostLine::zeroed(); free_bytes / CACHE_LINE].into())
            }
            _ => return,
        };
        self.published.lines[1].set(&*bytes);
        self.entries.ghosts = Some(GhostList::new(bytes));
    }

    fn wanted_ghost_bytes(&self) -> usize {
        let largest = self.index.budget.transit_share() / 3 / ghost_bytes(1) * ghost_bytes(1);
        ghost_bytes(GHOSTS_PER_BLOCK * self.entries.len).min(largest)
    }

    /// Whether one more record would take the table past this load.
    #[inline]
    fn is_fuller_than(&self, percent: usize) -> bool {
        100 * (self.entries.len + 1) > percent * SLOTS_PER_BUCKET * self.table().bucket_count()
    }

    fn resize(&mut self, purpose: Purpose) -> Result<(), Shortfall> {
        self.resize_to(buckets_for(self.entries.len + 1, NEW_LOAD), purpose)
    }

    /// Makes the table nearly as full as it may be, with room for one more record.
    pub(super) fn tighten(&mut self) {
        let buckets = buckets_for(self.entries.len + 1, TIGHT_LOAD).max(SMALLEST_TABLE);
        if buckets < self.table().bucket_count() || self.is_fuller_than(HIGHEST_LOAD) {
            let _ = self.resize_to(buckets, Purpose::Exchange);
        }
    }

    #[cold]
    fn resize_to(&mut self, buckets: usize, purpose: Purpose) -> Result<(), Shortfall> {
        let new = match buckets {
            ..=SMALLEST_TABLE => Table::smallest(),
            buckets => Table::in_buffer(self.index.budget.buffer(purpose, Table::bytes_for(buckets))?),
        };
        // Each record's hash is a cache miss. Reading some in a row lets those overlap.
        let mut hashed =
            self.table().records().map(|record| (self.index.records.get(record).hash(), record)).peekable();
        let mut batch = Vec::with_capacity(REHASH_BATCH);
        while hashed.peek().is_some() {
            batch.extend(hashed.by_ref().take(REHASH_BATCH));
            batch.drain(..).for_each(|(hash, record)| new.insert(hash, record));
        }
        drop(hashed);
        self.entries.peak_len = self.entries.len;
        self.published.lines[0].set(new.bytes());
        // SAFETY: the old table is unlinked, and is kept until no hit can be reading it.
        let old =
            unsafe { self.published.table.swap(Owned::new(new), AcqRel, crossbeam_epoch::unprotected()).into_owned() };
        // A hit that is still in the old table may find a record that has since been replaced in the new one.
        self.published.moves.fetch_add(1, AcqRel);
        let mut retired = self.index.retired.lock();
        retired.push((old, None));
        self.index.has_retired.store(true, Relaxed);
        Ok(())
    }

    #[inline]
    fn table(&self) -> &Table {
        // SAFETY: only the holder of this lock replaces the table, and that borrows it mutably.
        unsafe { self.published.table.load(Relaxed, crossbeam_epoch::unprotected()).deref() }
    }
}

impl GhostBytes {
    fn is_charged(&self) -> bool {
        matches!(self, Self::Charged(_))
    }
}

impl Deref for GhostBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Free(lines) => bytemuck::cast_slice(lines),
            Self::Charged(buffer) => buffer,
        }
    }
}

impl DerefMut for GhostBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Free(lines) => bytemuck::cast_slice_mut(lines),
            Self::Charged(buffer) => buffer,
        }
    }
}
