//! Keeping a shard's records in the right queues, and finding the front of each.

use crate::store::block::{CopyView, Flag, RecordId};
use crate::store::policy::{Bid, Nodes, Resident, Step};
use crate::store::types::Origin;

use super::index::Partition;
use super::queues::{Queue, Spared};
use super::shared::Locked;

/// The queue that a record belongs in.
#[inline]
pub(super) fn queue_for(copy: CopyView<'_>) -> Queue {
    let (has, is_recomputable) = (|flag| copy.state.has(flag), copy.class.origin() == Origin::Recomputable);
    let needs_a_file = !is_recomputable && !has(Flag::HasTwin) && !has(Flag::MayCompress);
    match () {
        () if has(Flag::Parked) => Queue::Aside,
        () if has(Flag::OnDisk) => {
            if is_recomputable {
                Queue::Files
            } else {
                Queue::Aside
            }
        }
        () if needs_a_file && !copy.class.level.uses_disk() => Queue::Aside,
        () if needs_a_file && copy.gain_from_spilling() == 0 => Queue::Tiny,
        () if has(Flag::InWindow) => Queue::Window,
        () if has(Flag::Auto) => Queue::Worth,
        () => Queue::Age,
    }
}

impl Locked<'_> {
    #[inline]
    pub(super) fn class_of(&self, id: RecordId) -> u32 {
        self.heap.view(id).class.number
    }

    #[inline]
    pub(super) fn enqueue(&mut self, id: RecordId) {
        let (copy, records) = (self.heap.view(id), &self.shared.records);
        let (class, queue) = (copy.class.number, queue_for(copy));
        if copy.state.has(Flag::InWindow) {
            self.window.bytes += self.heap.view(id).facts().memory_bytes;
        }
        let key = self.key_in(queue, id);
        self.queues.insert(records, class, queue, id, key);
    }

    /// Takes a record out of its queue, and so out of the parked ones if it is there.
    #[inline]
    pub(super) fn dequeue(&mut self, id: RecordId) {
        let (copy, records) = (self.heap.view(id), &self.shared.records);
        let (class, state) = (copy.class.number, copy.state);
        if state.has(Flag::InWindow) {
            self.window.bytes -= self.heap.view(id).facts().memory_bytes;
        }
        if state.has(Flag::Parked) {
            self.heap.record(id).set(Flag::Parked, false);
            self.parked -= 1;
        }
        self.queues.remove(records, class, id);
    }

    /// Changes flags that decide a record's queue.
    pub(super) fn requeue_with(&mut self, id: RecordId, flags: &[(Flag, bool)]) {
        self.dequeue(id);
        flags.iter().for_each(|&(flag, is_set)| self.heap.record(id).set(flag, is_set));
        self.enqueue(id);
    }

    /// Sets a pinned record aside until its last pin is dropped, so that eviction never walks past it twice.
    pub(super) fn park(&mut self, id: RecordId) {
        self.dequeue(id);
        self.parked += usize::from(self.heap.record(id).park());
        self.expects_unpins = true;
        self.enqueue(id);
    }

    /// Queues the parked records again that have lost their last pin. Their stamps give them their old places.
    #[inline]
    pub(super) fn unpark(&mut self) {
        while self.expects_unpins
            && let Ok(id) = self.unpinned.try_recv()
        {
            // The record may have been freed or reused since its number was sent.
            if self.heap.is_in_use(id) && self.heap.record(id).state().has(Flag::Parked) {
                self.requeue_with(id, &[]);
            }
        }
        self.expects_unpins = self.parked > 0;
    }

    /// The first record of a queue that is not pinned. One that has been read since it was queued is queued again.
    #[inline]
    pub(super) fn front(&mut self, queue: Queue, spared: Spared<'_>) -> Option<RecordId> {
        // Hits go on meanwhile, and must not keep the search going for ever.
        let (records, mut requeues_left) = (&*self.shared.records, self.blocks);
        loop {
            let id = self.queues.first(records, queue, spared)?;
            let state = records.get(id.get()).state();
            if state.pins() > 0 {
                self.park(id);
                continue;
            }
            if state.has(Flag::OnDisk) && state.has(Flag::HasTwin) {
                let twin = self.twin_of(&self.shared.index.lock(records.get(id.get()).hash()), id);
                twin.into_iter().for_each(|twin| records.get(id.get()).inherit_reads(records.get(twin.get())));
            }
            if self.key_in(queue, id) <= records.node(id.get()).key() || requeues_left == 0 {
                return Some(id);
            }
            requeues_left -= 1;
            self.requeue_with(id, &[]);
        }
    }

    /// The record of the block's other copy. `partition` is the one that the block is in.
    #[inline]
    pub(super) fn twin_of(&self, partition: &Partition<'_>, id: RecordId) -> Option<RecordId> {
        let copy = Some(self.heap.view(id)).filter(|copy| copy.state.has(Flag::HasTwin))?;
        let is_twin =
            |&other: &RecordId| other != id && self.heap.is_in_use(other) && self.heap.view(other).has_key_of(copy);
        partition.find(copy.record.hash(), |other| Some(other).filter(is_twin))
    }

    /// How a copy in memory would give up its room and, if it is `AUTO`, the density of that room.
    #[inline]
    pub(super) fn next_step(&mut self, id: RecordId, has_disk_failed: bool) -> (Step, f64) {
        let copy = self.heap.view(id);
        if !copy.state.has(Flag::Auto) {
            let needs_a_file = copy.class.level.uses_disk() && !copy.state.has(Flag::HasTwin);
            return (if needs_a_file { Step::Spill } else { Step::Leave }, 0.0);
        }
        let (class, may_compress, mut speeds) =
            (copy.class.number, copy.state.has(Flag::MayCompress), self.shared.meters.speeds());
        if has_disk_failed {
            speeds.disk_room = 0.0;
        }
        let packed_share = may_compress.then(|| self.averages(class).packed_share());
        self.heap.view(id).candidate(packed_share, speeds).next_step(speeds)
    }

    /// An `AUTO` copy in memory, as the policy sees it.
    pub(super) fn resident(&mut self, id: RecordId) -> Resident {
        Resident {
            density: self.next_step(id, false).1,
            history: self.heap.record(id).history().expect("it is at AUTO"),
        }
    }

    /// Lets the window adapt to a miss, and notes in the bid whether the new block joins it.
    pub(super) fn admit(&mut self, bid: &mut Bid) {
        let [oldest, least] =
            [Queue::Window, Queue::Worth].map(|queue| self.front(queue, Spared::NONE).map(|id| self.resident(id)));
        let share_of_budget = self.shared.budget.limit() / self.shared.shards_with_blocks().count().max(1);
        bid.joins_window = self.window.admits(*bid, oldest, least, share_of_budget);
        self.trim_window();
    }

    /// Moves the window's oldest blocks out of it until it is within its target.
    #[inline]
    pub(super) fn trim_window(&mut self) {
        while self.window.overflows_with(0.0)
            && let Some(oldest) = self.front(Queue::Window, Spared::NONE)
        {
            self.requeue_with(oldest, &[(Flag::InWindow, false)]);
        }
    }

    #[inline]
    fn key_in(&mut self, queue: Queue, id: RecordId) -> u64 {
        match queue {
            Queue::Aside => 0,
            Queue::Worth => self.resident(id).rank(),
            _ => self.heap.record(id).last_use(),
        }
    }
}
