//! Every block that is stored or being filled. It is single-threaded, and lives under the store's lock.
//!
//! Dropping a block may delete a file or run a user's destructor, so nothing is dropped here:
//! what is taken out goes to the [`Trash`], which the lock's guard empties after unlocking.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::arena::Loan;
use crate::codec::Kind;

use super::body::{Body, OnDisk};
use super::events::{BlockEvent, Reported, Subscribers};
use super::flight::Flight;
use super::id::Member;
use super::index::IndexWriter;
use super::lru::{self, Lru};
use super::schemas::SharedSchema;
use super::{BlockId, BlockStatus, DatasetId, Origin, Placement, Stats, StorageLevel};

pub(super) struct Catalog {
    pub(super) entries: BTreeMap<BlockId, Box<Entry>>,
    /// A block has an entry or a flight, never both.
    pub(super) flights: BTreeMap<BlockId, Arc<Flight>>,
    index: IndexWriter,
    lrus: [Lru; 2],
    pub(super) counts: Stats,
    /// Evictions that have chosen their victims and not yet freed them.
    pub(super) evictions_under_way: usize,
    pub(super) subscribers: Subscribers,
    pub(super) trash: Trash,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tier {
    Memory,
    Disk,
}

pub(super) struct Entry {
    pub(super) level: StorageLevel,
    pub(super) origin: Origin,
    pub(super) kind: Kind,
    pub(super) memory: Option<Arc<Body>>,
    pub(super) disk: Option<Arc<OnDisk>>,
    /// What bringing it back from disk would take.
    pub(super) memory_bytes: usize,
    /// The plain length of its largest chunk, or of the one that its largest object would take.
    pub(super) largest_chunk: u32,
    pub(super) is_being_promoted: bool,
    /// When it was last used, unless its copy in memory knows of a later hit.
    pub(super) stamp: u64,
    /// The stamp that each tier's queue has it under, if it may be evicted from that tier.
    pub(super) queued: [Option<u64>; 2],
    pub(super) reported: Reported,
    pub(super) charge: Arc<Loan>,
    pub(super) _schema: Option<Arc<SharedSchema>>,
}

#[derive(Default)]
pub(super) struct Trash {
    pub(super) ended_flights: Vec<Arc<Flight>>,
    pub(super) bodies: Vec<Body>,
    pub(super) files: Vec<Arc<OnDisk>>,
    #[expect(clippy::vec_box, reason = "they are boxed in the catalog")]
    pub(super) entries: Vec<Box<Entry>>,
    pub(super) has_index_nodes: bool,
}

impl Entry {
    /// An entry, its places in a half-full tree and in both queues, and the handle of a file.
    pub(super) const BYTES: usize =
        size_of::<Self>() + 2 * size_of::<(BlockId, usize)>() + 2 * Lru::BYTES_PER_BLOCK + size_of::<OnDisk>() + 96;

    fn last_used(&self) -> u64 {
        self.memory.as_ref().map_or(0, |body| body.stamp.load(Ordering::Relaxed)).max(self.stamp)
    }

    pub(super) fn is_pinned(&self, tier: Tier) -> bool {
        match tier {
            Tier::Memory => self.memory.as_ref().is_some_and(|body| Arc::strong_count(body) > 1),
            Tier::Disk => self.disk.as_ref().is_some_and(|copy| Arc::strong_count(copy) > 1),
        }
    }

    fn may_leave(&self, tier: Tier) -> bool {
        match tier {
            Tier::Memory => self.memory.is_some() && (self.origin == Origin::Recomputable || self.level.uses_disk()),
            Tier::Disk => self.disk.is_some() && self.origin == Origin::Recomputable,
        }
    }

    pub(super) fn placement(&self) -> Placement {
        self.memory.as_ref().map_or(Placement::Disk, |body| body.placement)
    }

    pub(super) fn status(&self) -> BlockStatus {
        let (memory, file) = (self.memory.as_deref(), self.disk.as_ref().map(|copy| &copy.file));
        BlockStatus {
            level: self.level,
            origin: self.origin,
            placement: self.placement(),
            items: memory.map(Body::items).or(file.map(|file| file.items())).unwrap_or(0),
            memory_bytes: memory.map_or(0, |body| body.bytes),
            disk_bytes: file.map_or(0, |file| file.len()),
            is_pinned: self.is_pinned(Tier::Memory) || self.is_pinned(Tier::Disk),
        }
    }
}

impl Catalog {
    pub(super) fn new(index: IndexWriter) -> Self {
        Self {
            entries: BTreeMap::new(),
            flights: BTreeMap::new(),
            index,
            lrus: Default::default(),
            counts: Stats::default(),
            evictions_under_way: 0,
            subscribers: Subscribers::default(),
            trash: Trash::default(),
        }
    }

    /// Ends `flight`, and says whether it was still the block's.
    pub(super) fn land(&mut self, id: &BlockId, flight: &Arc<Flight>) -> bool {
        let is_current = self.flights.get(id).is_some_and(|current| Arc::ptr_eq(current, flight));
        if is_current {
            self.trash.ended_flights.extend(self.flights.remove(id));
        }
        is_current
    }

    /// Takes a block out, and disowns whoever is filling it. Says whether it was stored.
    pub(super) fn remove(&mut self, id: &BlockId) -> bool {
        self.trash.ended_flights.extend(self.flights.remove(id));
        let Some(entry) = self.entries.remove(id) else { return false };
        for (lru, stamp) in self.lrus.iter_mut().zip(entry.queued) {
            stamp.into_iter().for_each(|stamp| lru.remove(id, stamp));
        }
        if entry.memory.is_some() {
            self.unindex(id);
        }
        self.subscribers.send(|| BlockEvent::Dropped(id.clone()));
        self.trash.entries.push(entry);
        true
    }

    /// Removes a dataset's blocks, and says how many were stored.
    pub(super) fn remove_dataset(&mut self, dataset: &DatasetId) -> usize {
        let ids: Vec<BlockId> = in_dataset(&self.entries, dataset)
            .map(|(id, _)| id)
            .chain(in_dataset(&self.flights, dataset).map(|(id, _)| id))
            .cloned()
            .collect();
        ids.iter().filter(|id| self.remove(id)).count()
    }

    /// Gives a stored block, which has none, a copy in memory.
    pub(super) fn add_memory_copy(&mut self, id: &BlockId, body: &Arc<Body>, index_charge: Loan) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.memory_bytes = body.bytes;
            entry.memory = Some(Arc::clone(body));
            self.index.insert(id, body, index_charge);
            self.requeue(id);
        }
    }

    /// Takes away a block's copy in memory, unless it is pinned.
    pub(super) fn evict_from_memory(&mut self, id: &BlockId) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        entry.stamp = entry.last_used();
        // A hit may pin the block at any moment. This either wins, and the hit misses, or fails.
        match entry.memory.take().map(Arc::try_unwrap) {
            Some(Ok(body)) => {
                self.trash.bodies.push(body);
                self.counts.evictions += 1;
                self.unindex(id);
                self.requeue(id);
            }
            Some(Err(pinned)) => entry.memory = Some(pinned),
            None => {}
        }
    }

    pub(super) fn drop_disk_copy(&mut self, id: &BlockId) {
        self.trash.files.extend(self.entries.get_mut(id).and_then(|entry| entry.disk.take()));
        self.requeue(id);
    }

    /// Brings the queues and subscribers in line with the copies that a block has, and removes it if it has none.
    pub(super) fn requeue(&mut self, id: &BlockId) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if entry.memory.is_none() && entry.disk.is_none() {
            self.remove(id);
            return;
        }
        self.subscribers.note_copies(id, entry);
        for tier in [Tier::Memory, Tier::Disk] {
            let (lru, stamp) = (&mut self.lrus[tier as usize], entry.may_leave(tier).then(|| entry.last_used()));
            let old = std::mem::replace(&mut entry.queued[tier as usize], stamp);
            if old != stamp {
                old.into_iter().for_each(|old| lru.remove(id, old));
                stamp.into_iter().for_each(|stamp| lru.insert(id, stamp));
            }
        }
    }

    /// The least recently used blocks whose `worth` adds up to the end of `needed`, or none if they all
    /// fall short of its start. Pinned blocks, those of `protected` and those worth nothing are passed over.
    pub(super) fn victims(
        &mut self,
        tier: Tier,
        needed: RangeInclusive<u64>,
        protected: Option<&DatasetId>,
        worth: impl Fn(&Entry) -> u64,
    ) -> Vec<BlockId> {
        let lru = &mut self.lrus[tier as usize];
        let started = lru::fresh_stamp();
        let (mut victims, mut seen, mut total) = (Vec::new(), Vec::new(), 0);
        while total < *needed.end()
            && let Some((id, stamp)) = lru.oldest(protected)
        {
            lru.remove(&id, stamp);
            let entry = self.entries.get_mut(&id).expect("a queued block has an entry");
            let last_used = entry.last_used();
            // Hits go on meanwhile, and must not keep the search going for ever.
            if last_used > stamp && stamp < started {
                entry.queued[tier as usize] = Some(last_used);
                lru.insert(&id, last_used);
                continue;
            }
            if !entry.is_pinned(tier) && worth(entry) > 0 {
                total += worth(entry);
                victims.push(id.clone());
            }
            seen.push((id, stamp));
        }
        seen.iter().for_each(|(id, stamp)| lru.insert(id, *stamp));
        if total < *needed.start() { Vec::new() } else { victims }
    }

    /// Each queue holds the blocks that may leave its tier, and nothing else.
    #[cfg(feature = "testing")]
    pub(super) fn check_queues(&self) {
        for tier in [Tier::Memory, Tier::Disk] {
            let leavers = self.entries.iter().filter(|(_, entry)| entry.may_leave(tier));
            self.lrus[tier as usize]
                .check_holds(leavers.map(|(id, entry)| (id, entry.queued[tier as usize].expect("it is queued"))));
        }
    }

    fn unindex(&mut self, id: &BlockId) {
        self.index.remove(id);
        self.trash.has_index_nodes = true;
    }
}

pub(super) fn in_dataset<'a, T>(
    blocks: &'a BTreeMap<BlockId, T>,
    dataset: &'a DatasetId,
) -> impl Iterator<Item = (&'a BlockId, &'a T)> {
    let first = BlockId { dataset: Some(dataset.clone()), member: Member::Whole };
    blocks.range(first..).take_while(move |(id, _)| id.dataset() == Some(dataset))
}
