//! Storing a block that has been filled.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::{Cell, Shortfall};
use crate::codec::Kind;
use crate::disk::SpillFile;
use crate::memory::Purpose;
use crate::store::block::{
    Class, Extension, Flag, Held, Key, NewEntry, NewFile, Pin, RecordId, Reserved, SmallChunk, State,
};
use crate::store::policy::{Bid, Cost, GhostEntry, History, Step, in_budgets};
use crate::store::types::{BlockEvent, BlockId, Counter, DatasetId, Origin, Placement, StorageLevel};

use super::claim::Claim;
use super::index::Partition;
use super::plan::Terms;
use super::queues::{Queue, Spared};
use super::run::Run;
use super::shared::{Catalog, Locked};
use super::system_heap::CLASS_BYTES;
use super::victims::{self, NoVictim, Rule};

/// A shard compares its oldest block with those of other shards after this many evictions.
const LOCAL_EVICTIONS: u32 = 32;
/// Of the small values of a dataset that has not compressed so far, one in this many is still tried.
const COMPRESSION_SAMPLING: u32 = 64;

/// A copy that is ready to be stored.
pub(crate) struct NewCopy<'a> {
    pub(crate) kind: Kind<'a>,
    pub(crate) level: StorageLevel,
    pub(crate) origin: Origin,
    pub(crate) value: NewValue<'a>,
    pub(crate) joins_window: bool,
    pub(crate) wants_pin: bool,
}

pub(crate) enum NewValue<'a> {
    /// With its compute time as a label. It is copied.
    Small(SmallChunk<'a>, u32),
    /// It is taken once the block is stored, and stays if there is no room.
    Extended(Option<Box<Extension>>),
    /// The same.
    File(&'a mut Option<NewFile>),
}

/// A new record, and its pin and its entry for the index if it has those.
pub(super) struct Created {
    pub(super) id: RecordId,
    pub(super) pin: Option<Pin>,
    pub(super) entry: Option<NewEntry>,
}

pub(crate) struct Inserted {
    /// False if the block was removed or put again while it was being filled. The pin can still be read.
    pub(crate) is_stored: bool,
    pub(crate) pin: Option<Pin>,
}

/// Why a small block was not stored at the expense of its own shard.
pub(crate) enum NotLocally {
    Outbid,
    /// The room must come from larger blocks, from work that takes time, or from another shard.
    NeedsEviction,
}

impl NewCopy<'_> {
    #[inline]
    pub(super) fn small(&self) -> Option<(SmallChunk<'_>, u32)> {
        if let NewValue::Small(chunk, label) = self.value { Some((chunk, label)) } else { None }
    }

    fn purpose(&self) -> Purpose {
        if matches!(self.value, NewValue::File(_)) { Purpose::Bookkeeping } else { Purpose::Cache }
    }
}

impl Catalog {
    /// Stores a small block under one lock of this thread's shard, evicting small blocks of that shard if need be.
    /// It is here that the bid of `rule` learns whether its block joins the window.
    #[inline]
    pub(crate) fn finish_fill_locally(
        &self,
        claim: &Claim<'_>,
        copy: &mut NewCopy<'_>,
        run: Run,
        rule: &mut Rule<'_>,
    ) -> Result<Inserted, NotLocally> {
        let (key, local) = (claim.key(), self.0.threads.local());
        let mut shard = self.0.lock_own(&local);
        if let Some(bid) = &mut rule.bid {
            shard.admit(bid);
            copy.joins_window = bid.joins_window;
        }
        let class = self.join_class(&mut shard, &key, copy).map_err(|_| NotLocally::NeedsEviction)?;
        let inserted = shard
            .make_room_locally(&key, copy, rule)
            .and_then(|()| shard.finish_fill(claim, &key, copy, run, class).map_err(|_| NotLocally::NeedsEviction));
        shard.leave_class(class);
        shard.unlock_then(inserted)
    }

    /// Stores a block if there is room, and evicts nothing. A small one may go to a hole in any shard, or to a new
    /// span. With `takes_last_room`, that span need only hold this one value.
    pub(crate) fn finish_fill(
        &self,
        claim: &Claim<'_>,
        copy: &mut NewCopy<'_>,
        run: Run,
        takes_last_room: bool,
    ) -> Result<Inserted, Shortfall> {
        let (shared, key, local) = (&*self.0, claim.key(), self.0.threads.local());
        let finish_in = |mut shard: Locked<'_>, copy: &mut NewCopy<'_>| {
            let class = self.join_class(&mut shard, &key, copy)?;
            let inserted = shard
                .ensure_room(&key, copy, takes_last_room)
                .and_then(|()| shard.finish_fill(claim, &key, copy, run, class));
            shard.leave_class(class);
            shard.unlock_then(inserted)
        };
        let shortfall = match finish_in(shared.lock_own(&local), copy) {
            Err(shortfall) => shortfall,
            inserted => return inserted,
        };
        let Some(len) = copy.small().map(|(chunk, _)| chunk.payload_len(key.tail().len())) else {
            return Err(shortfall);
        };
        let others = shared.shards_with_blocks().filter(|&number| number != shared.threads.shard_of(&local));
        let mut with_hole =
            others.map(|number| shared.lock(number, &local)).filter(|shard| shard.heap.cells().has_hole_for(len));
        with_hole.find_map(|shard| finish_in(shard, copy).ok()).ok_or(shortfall)
    }

    /// Lets the window adapt to the miss of a large `AUTO` block, and says whether the block joins it.
    pub(crate) fn admits(&self, mut bid: Bid) -> bool {
        self.0.lock_own(&self.0.threads.local()).admit(&mut bid);
        bid.joins_window
    }

    /// The average cost of the blocks of this one's dataset.
    pub(crate) fn typical_cost(&self, id: &BlockId) -> Option<Cost> {
        let (local, hash) = (self.0.threads.local(), self.0.dataset_hash(id.dataset()));
        self.0.lock_own(&local).tallies.averages(&self.0.tallies, &id.dataset, hash).typical_cost()
    }

    /// Notes a run whose block was not kept, and remembers the block unless it has been stored meanwhile.
    pub(crate) fn note_not_kept(&self, key: &Key<'_>, run: Run, earlier: Option<GhostEntry>, bytes: usize) {
        let (shared, local) = (&*self.0, self.0.threads.local());
        run.add_to(shared.lock_own(&local).tally_of(key.id));
        let now = || in_budgets(shared.auto_stamp(bytes, &local));
        let history = run.level.is_auto().then(|| History::after_use(earlier.and_then(|ghost| ghost.history), now()));
        let mut partition = shared.index.lock(key.short_hash());
        if partition.pin_either(key).is_none() {
            partition.add_ghost(
                shared.ghost_key(key),
                GhostEntry { cost: run.cost.or(earlier.and_then(|ghost| ghost.cost)), history },
            );
        }
    }

    /// Finds or makes the block's class, and counts the caller as one of its users.
    #[inline]
    pub(super) fn join_class(
        &self,
        shard: &mut Locked<'_>,
        key: &Key<'_>,
        copy: &NewCopy<'_>,
    ) -> Result<u32, Shortfall> {
        let is_its_class = |class: &&Arc<Class>| {
            (class.level, class.origin()) == (copy.level, copy.origin)
                && class.covers(key)
                && class.kind.equals(&copy.kind)
        };
        let search = || shard.queues.classes_of(self.0.dataset_hash(key.id.dataset())).find(is_its_class);
        let found = shard.queues.latest().filter(is_its_class).or_else(search).map(|class| class.number);
        let class = found.map_or_else(|| self.add_class(shard, key, copy), Ok)?;
        shard.queues.add_user(class);
        shard.queues.set_latest(class);
        Ok(class)
    }

    #[cold]
    fn add_class(&self, shard: &mut Locked<'_>, key: &Key<'_>, copy: &NewCopy<'_>) -> Result<u32, Shortfall> {
        let pay = |bytes| self.0.budget.loan(copy.purpose(), bytes);
        let charge = pay(CLASS_BYTES + key.id.dataset().map_or(0, DatasetId::name_bytes))?;
        let schema = copy.kind.schema().map(|schema| self.0.schemas.share(schema, pay)).transpose()?;
        let shard_number = shard.number;
        self.0.system_heap.classes.fetch_add(1, Relaxed);
        if !shard.hints().has_blocks.swap(true, Relaxed) {
            shard.hints().oldest.store(self.0.clock.now(&shard.local.ticks), Relaxed);
        }
        Ok(shard.queues.add_class(|number| Class {
            dataset: key.id.dataset.clone(),
            scope: key.scope,
            kind: copy.kind.holding(schema.as_ref().map(|shared| shared.schema.clone())),
            level: copy.level,
            is_recomputable: (copy.origin == Origin::Recomputable).into(),
            dataset_hash: self.0.dataset_hash(key.id.dataset()),
            shard: shard_number,
            number,
            sums: Default::default(),
            kind_entry: Default::default(),
            owner: Arc::clone(&self.0) as _,
            _schema: schema,
            _charge: charge,
        }))
    }
}

impl Locked<'_> {
    /// Makes sure of a record and, for a small value, a hole. A new span is used by the caller at once.
    #[inline]
    pub(super) fn ensure_room(
        &mut self,
        key: &Key<'_>,
        copy: &NewCopy<'_>,
        takes_last_room: bool,
    ) -> Result<(), Shortfall> {
        let (budget, span) = (&*self.shared.budget, self.shared.sizes.span);
        self.heap.ensure_record(budget, copy.purpose())?;
        let len = copy.small().map(|(chunk, _)| chunk.payload_len(key.tail().len()));
        let Some(len) = len.filter(|&len| !self.heap.cells().has_hole_for(len)) else { return Ok(()) };
        match self.heap.add_span(budget, len, span) {
            Err(shortfall) if takes_last_room => {
                let left = span.saturating_sub(shortfall.bytes + self.shared.records.page_bytes());
                self.heap.add_span(budget, len, left).or_else(|_| self.heap.add_span(budget, len, 0))
            }
            // Evicting one value of this size would do as well as room for a whole span.
            added => added.map_err(|shortfall| shortfall.at_most(Cell::size_for(len))),
        }
    }

    #[inline]
    fn make_room_locally(&mut self, key: &Key<'_>, copy: &NewCopy<'_>, rule: &Rule<'_>) -> Result<(), NotLocally> {
        while self.ensure_room(key, copy, false).is_err() {
            self.unpark();
            // Where sizes are mixed, holes that are too small for this value are closed before more are made.
            let has_many_holes = self.loose_bytes() >= self.shared.sizes.span + self.heap.cells().span_bytes() / 64;
            if has_many_holes || !self.may_evict_locally() {
                return Err(NotLocally::NeedsEviction);
            }
            let (_, id) = victims::choose(std::slice::from_mut(self), rule.bid, Spared::dataset(rule.protected))
                .map_err(|none| match none {
                    NoVictim::Outbid => NotLocally::Outbid,
                    NoVictim::NoneLeft => NotLocally::NeedsEviction,
                })?;
            let is_small = self.heap.record(id).state().has(Flag::Small);
            if !is_small || self.step_and_gain(id, Terms::default()).0 != Step::Leave {
                return Err(NotLocally::NeedsEviction);
            }
            self.evict(id, 0, Some(Counter::Eviction));
            self.prefetch_next_victim(copy.small().map_or(0, |(chunk, _)| chunk.stored.len()));
        }
        Ok(())
    }

    /// The next put will most likely evict the next block by age, whose cache lines can be on their way meanwhile.
    #[inline]
    fn prefetch_next_victim(&mut self, len: usize) {
        let shared = self.shared;
        if let Some(next) = self.queues.first(&shared.records, Queue::Age, Spared::NONE) {
            shared.index.prefetch(self.heap.record(next).hash());
            self.heap.prefetch(next, len);
        }
    }

    /// A shard evicts its own blocks while no other has any that are much older. That spares writers each other's
    /// locks, and is exact while one thread does all the writing.
    #[inline]
    fn may_evict_locally(&mut self) -> bool {
        if self.local_evictions_left > 0 {
            self.local_evictions_left -= 1;
            return true;
        }
        self.publish_oldest();
        let (shared, now) = (self.shared, self.shared.clock.now(&self.local.ticks));
        let age = |number: usize| now.saturating_sub(shared.shards[number].hints.oldest.load(Relaxed));
        let own_age = age(self.number);
        let is_fair =
            shared.is_in_balance() && shared.shards_with_blocks().all(|other| age(other) <= own_age + own_age / 8);
        // Either way it goes on alone for a while: after a refusal, the store as a whole evicts a span's worth.
        self.local_evictions_left = LOCAL_EVICTIONS;
        is_fair
    }

    /// There is room for the copy. It fails only if the index must grow and cannot.
    #[inline]
    fn finish_fill(
        &mut self,
        claim: &Claim<'_>,
        key: &Key<'_>,
        copy: &mut NewCopy<'_>,
        run: Run,
        class: u32,
    ) -> Result<Inserted, Shortfall> {
        let (shared, reserved) = (self.shared, self.heap.reserve(key, copy.small()));
        let mut partition = shared.index.lock(key.short_hash());
        let ticket = claim.ticket.get().filter(|&ticket| partition.fills().is_current(ticket));
        if let Some(Err(shortfall)) = ticket.map(|_| partition.reserve_slot()) {
            self.heap.cancel(reserved);
            return Err(shortfall);
        }
        claim.ticket.set(None);
        let state = self.first_state(key, copy, class).with(Flag::Stored, ticket.is_some());
        let (state, stamp) = match (copy.level.is_auto(), copy.small()) {
            (true, _) => {
                let stamp = shared.auto_stamp(run.cost.map_or(0, |cost| cost.bytes as usize), self.local);
                (
                    state.with_history(History::after_use(
                        claim.ghost.and_then(|ghost| ghost.history),
                        in_budgets(stamp),
                    )),
                    stamp,
                )
            }
            (false, Some(_)) => (state, shared.clock.tick(&self.local.ticks)),
            (false, None) => (state, shared.clock.tick_past_all(&self.local.ticks)),
        };
        let Created { id, pin, entry } = self.create(reserved, key, copy, class, (state, stamp));
        let Some(ticket) = ticket else {
            entry.into_iter().for_each(|entry| self.trash().entry = Some(entry));
            self.free_unless(true, id);
            return Ok(Inserted { is_stored: false, pin });
        };
        self.link(&mut partition, id);
        self.record_new_block(id, entry);
        if claim.ghost.is_some() {
            partition.ghosts().into_iter().for_each(|ghosts| ghosts.forget(shared.ghost_key(key)));
        }
        shared.announce(|| BlockEvent::Stored(key.id.clone(), self.heap.view(id).status(None)));
        let ended = partition.fills().finish(key.hash, ticket);
        drop(partition);
        if ended.has_waiters() {
            self.trash().flights.push(ended);
        }
        self.blocks += 1;
        self.sample_fill(id, run);
        run.add_to(self.tally(class));
        if self.heap.record(id).state().has(Flag::OnDisk) && copy.level.uses_memory() {
            self.count(id, Counter::Spill);
        }
        if copy.joins_window {
            self.trim_window();
        }
        Ok(Inserted { is_stored: true, pin })
    }

    /// The flags of a new record that follow from its copy.
    #[inline]
    pub(super) fn first_state(&mut self, key: &Key<'_>, copy: &NewCopy<'_>, class: u32) -> State {
        let (is_auto, is_in_memory) = (copy.level.is_auto(), copy.purpose() == Purpose::Cache);
        let mut may_compress = is_auto && is_in_memory && self.shared.meters.has_codec;
        // Trying every small value of a dataset that does not compress would double the cost of evicting it.
        if may_compress && copy.small().is_some() && copy.origin == Origin::Recomputable {
            may_compress = !self.averages(class).is_incompressible()
                || (key.short_hash() >> 8).is_multiple_of(COMPRESSION_SAMPLING);
        }
        State::default()
            .with(Flag::Auto, is_auto)
            .with(Flag::Serialized, is_in_memory && copy.level.in_memory(false) == Some(Placement::Serialized))
            .with(Flag::MayCompress, may_compress)
            .with(Flag::InWindow, is_in_memory && copy.joins_window)
    }

    #[inline]
    pub(super) fn create(
        &mut self,
        reserved: Reserved,
        key: &Key<'_>,
        copy: &mut NewCopy<'_>,
        class: u32,
        first: (State, u64),
    ) -> Created {
        let (shard, mut entry) = (&mut **self, None);
        let held = match &mut copy.value {
            NewValue::Small(..) => None,
            NewValue::Extended(extension) => extension.take().map(Held::Memory),
            NewValue::File(file) => file.take().map(|file| {
                file.file.into_iter().for_each(SpillFile::hand_over);
                shard.files_charge.merge(file.charge);
                shard.queues.class(class).sums.add_disk_time(file.write_time);
                entry = file.entry;
                Held::Disk(file.description)
            }),
        };
        shard.queues.add_user(class);
        let is_pinned = copy.wants_pin || !first.0.has(Flag::Stored);
        let (id, pin) = shard.heap.create(reserved, (key, shard.queues.class(class)), held, first, is_pinned);
        Created { id, pin, entry }
    }

    /// Puts a new record in the index and its queue.
    #[inline]
    pub(super) fn link(&mut self, partition: &mut Partition<'_>, id: RecordId) {
        let copy = self.heap.view(id);
        partition.insert(copy.record.hash(), id);
        if copy.state.has(Flag::OnDisk) {
            self.shared.system_heap.file_bytes.fetch_add(copy.charged_bytes(), Relaxed);
        }
        self.enqueue(id);
    }
}
