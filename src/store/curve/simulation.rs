//! Replays a sample in a store of another budget. Blocks are only numbers here, and `AUTO`'s decisions are made by
//! the same functions as in the real store.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::store::policy::{Bid, Candidate, History, IDLEST_SAMPLE, Resident, Speeds, Step, Window, ghosts_for};
use crate::store::types::Origin;

use super::lru::Lru;
use super::model::Model;
use super::sample::Access;

/// A chunk is kept compressed only if that leaves at most this share of it.
const LARGEST_PACKED_SHARE: f64 = 0.875;

/// The reads of one dataset that memory did not serve, and their times in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Misses {
    pub(super) first_computes: f64,
    pub(super) recomputes: f64,
    pub(super) recompute_nanos: f64,
    pub(super) reloads: f64,
    pub(super) reload_nanos: f64,
    pub(super) compressions: f64,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// Whether it has been computed before.
    is_known: bool,
    /// Its size in memory, if it is there.
    bytes: Option<f64>,
    is_packed: bool,
    may_compress: bool,
    has_file: bool,
    /// It is irreplaceable and the disk had no room for it, so it stays in memory outside every queue.
    is_stuck: bool,
    last_use: usize,
    history: Option<History>,
    /// The value of [`Simulation::dropped`] when the store last let go of it altogether.
    dropped_at: f64,
    /// Its place in [`Simulation::at_auto`], and the rank under which it is queued by worth, if it is.
    place: usize,
    rank: Option<u64>,
}

pub(super) struct Simulation<'a> {
    model: &'a Model,
    budget: usize,
    room: f64,
    states: Vec<State>,
    misses: Vec<Misses>,
    /// The event at hand, and `AUTO`'s time.
    position: usize,
    now: f64,
    memory_bytes: f64,
    /// What the descriptions of files take of the budget, and the files of the quota.
    bookkeeping_bytes: f64,
    disk_bytes: f64,
    /// How many blocks are in memory, and how many have been dropped or not kept.
    resident: f64,
    dropped: f64,
    by_age: Lru,
    by_worth: BinaryHeap<Reverse<(u64, usize)>>,
    newcomers: Lru,
    window: Window,
    files: Lru,
    /// The `AUTO` blocks in memory, and where the search for the idlest goes on.
    at_auto: Vec<usize>,
    hand: usize,
    /// What stuck blocks take of the budget, and whether that was ever more than there is.
    stuck_bytes: f64,
    has_overflowed: bool,
}

impl<'a> Simulation<'a> {
    /// The misses of each dataset. `room` is what the budget leaves for blocks. `None` if the budget is smaller than
    /// the store's, and an irreplaceable block would have had nowhere to go.
    pub(super) fn run(model: &'a Model, budget: usize, room: f64) -> Option<Vec<Misses>> {
        let lru = || Lru::new(model.blocks.len(), model.datasets.len());
        let mut simulation = Self {
            model,
            budget,
            room,
            states: vec![State::default(); model.blocks.len()],
            misses: vec![Misses::default(); model.datasets.len()],
            position: 0,
            now: 0.0,
            memory_bytes: 0.0,
            bookkeeping_bytes: 0.0,
            disk_bytes: 0.0,
            resident: 0.0,
            dropped: 0.0,
            by_age: lru(),
            by_worth: BinaryHeap::new(),
            newcomers: lru(),
            window: Window::default(),
            files: lru(),
            at_auto: Vec::new(),
            hand: 0,
            stuck_bytes: 0.0,
            has_overflowed: false,
        };
        for (position, event) in model.events.iter().enumerate() {
            if position == model.counted.start {
                simulation.misses.fill(Misses::default());
            }
            simulation.position = position;
            simulation.replay(event.block.into(), event.access);
        }
        (!simulation.has_overflowed || budget >= model.conditions.budget).then_some(simulation.misses)
    }

    fn replay(&mut self, number: usize, access: Access) {
        let (block, state) = (self.model.blocks[number], self.states[number]);
        if block.is_fixed() {
            self.misses[block.dataset].first_computes += if access == Access::Miss { block.weight } else { 0.0 };
            return;
        }
        if matches!(access, Access::Put | Access::Removal) {
            let was_stored = state.bytes.is_some() || state.has_file;
            self.leave_memory(number);
            self.delete_file(number);
            if std::mem::take(&mut self.states[number].is_stuck) {
                self.stuck_bytes -= block.charge(block.bytes);
            }
            self.states[number].history.take_if(|_| was_stored);
            if access == Access::Put {
                self.fill(number);
            }
            return;
        }
        if state.bytes.is_some() || state.is_stuck {
            return self.note_use(number);
        }
        // A block from before the log began was where this read found it, unless the budget is smaller than it was.
        let was_in_memory = !state.is_known && access == Access::MemoryHit;
        let was_on_disk = !state.is_known && access != Access::Miss && block.level.uses_disk();
        let misses = &mut self.misses[block.dataset];
        if was_in_memory && self.budget >= self.model.conditions.budget {
            self.fill(number);
        } else if state.has_file || was_on_disk {
            let nanos = (block.bytes + Speeds::FILE_BYTES as f64) * self.model.conditions.speeds.read;
            (misses.reloads, misses.reload_nanos) =
                (misses.reloads + block.weight, misses.reload_nanos + block.weight * nanos);
            self.write_file(number);
            self.promote(number);
        } else if state.is_known || access != Access::Miss {
            misses.recomputes += block.weight;
            misses.recompute_nanos += block.weight * block.nanos;
            self.fill(number);
        } else {
            misses.first_computes += block.weight;
            self.fill(number);
        }
    }

    fn note_use(&mut self, number: usize) {
        let (block, state) = (self.model.blocks[number], &mut self.states[number]);
        (state.is_known, state.last_use) = (true, self.position);
        if block.level.is_auto() {
            self.now += (block.weight * block.bytes / self.budget as f64).min(1.0);
            state.history = Some(History::after_use(state.history, self.now));
        }
        for queue in [&mut self.by_age, &mut self.newcomers, &mut self.files] {
            if queue.contains(number) {
                queue.touch(number, block.dataset);
            }
        }
    }

    fn fill(&mut self, number: usize) {
        let block = self.model.blocks[number];
        let is_forgotten = self.dropped - self.states[number].dropped_at > ghosts_for(self.budget, self.resident);
        self.states[number].history.take_if(|_| is_forgotten);
        let mut bid = self.bid(number).filter(|_| block.origin == Origin::Recomputable);
        if let Some(bid) = &mut bid {
            let [oldest, least] = [self.newcomers.oldest(None), self.least_worthy()].map(|found| self.resident(found));
            bid.joins_window = self.window.admits(*bid, oldest, least, self.budget);
            self.trim_window();
        }
        let fits = self.make_room(number, bid);
        self.note_use(number);
        if fits {
            self.enter_memory(number, bid.is_some_and(|bid| bid.joins_window));
        } else if !block.level.is_auto() || self.candidate(number).is_worth_writing_out(self.speeds()) {
            self.write_file(number);
        }
        self.note_if_dropped(number);
    }

    fn promote(&mut self, number: usize) {
        let fits = self.make_room(number, self.bid(number));
        self.note_use(number);
        if fits {
            self.enter_memory(number, false);
        }
    }

    fn bid(&self, number: usize) -> Option<Bid> {
        let block = self.model.blocks[number];
        let bid = || Bid::new(self.candidate(number), self.states[number].history, self.now, self.speeds());
        block.level.is_auto().then(bid).map(|mut bid| (bid.bytes *= block.weight, bid).1)
    }

    /// Evicts until the block fits, and says whether it does.
    fn make_room(&mut self, number: usize, bid: Option<Bid>) -> bool {
        let block = self.model.blocks[number];
        let spared = (block.spares_its_dataset && !block.level.is_auto()).then_some(block.dataset);
        let needed = block.charge(block.bytes);
        if !block.level.uses_memory() || needed > self.room {
            return false;
        }
        while self.memory_bytes + self.stuck_bytes + self.bookkeeping_bytes + needed > self.room {
            let Some(victim) = self.choose_victim(bid, spared) else { return false };
            self.evict(victim);
        }
        true
    }

    /// Blocks go in LRU order, except that when an `AUTO` block's turn comes, its policy says which of them goes.
    fn choose_victim(&mut self, bid: Option<Bid>, spared: Option<usize>) -> Option<usize> {
        let named = self.by_age.oldest(spared);
        if self.at_auto.is_empty() {
            return named;
        }
        let picks @ [least, oldest_new, idlest] = [self.least_worthy(), self.newcomers.oldest(None), self.idlest()];
        let last_use = |number: usize| self.states[number].last_use;
        if named.is_some_and(|named| picks.into_iter().flatten().all(|auto| last_use(named) <= last_use(auto))) {
            return named;
        }
        let [its_least, its_oldest, its_idlest] = picks.map(|pick| self.resident(pick));
        let choice = match bid {
            Some(bid) => bid.choose(its_least, its_oldest, its_idlest, self.window.overflows_with(bid.bytes))?,
            None => Resident::least_worthy(its_least, its_oldest),
        };
        choice.among(least, oldest_new, idlest)
    }

    fn evict(&mut self, number: usize) {
        let block = self.model.blocks[number];
        let step = if block.level.is_auto() { self.candidate(number).next_step(self.speeds()).0 } else { Step::Spill };
        let was_new = self.newcomers.contains(number);
        self.leave_memory(number);
        match (step, block.packed_share) {
            (Step::Compress, Some(share)) => {
                let is_packed = share <= LARGEST_PACKED_SHARE;
                self.misses[block.dataset].compressions += block.weight;
                let bytes = block.bytes * if is_packed { share } else { 1.0 };
                self.states[number] = State { is_packed, may_compress: false, ..self.states[number] };
                self.hold(number, bytes, was_new);
            }
            (Step::Spill, _) => self.write_file(number),
            _ => {}
        }
        self.note_if_dropped(number);
    }

    fn note_if_dropped(&mut self, number: usize) {
        if let state @ State { bytes: None, has_file: false, .. } = &mut self.states[number] {
            self.dropped += self.model.blocks[number].weight;
            state.dropped_at = self.dropped;
        }
    }

    fn enter_memory(&mut self, number: usize, joins_window: bool) {
        self.states[number].may_compress = true;
        self.hold(number, self.model.blocks[number].bytes, joins_window);
        self.trim_window();
    }

    fn hold(&mut self, number: usize, bytes: f64, is_new: bool) {
        let block = self.model.blocks[number];
        self.states[number].bytes = Some(bytes);
        (self.memory_bytes, self.resident) = (self.memory_bytes + block.charge(bytes), self.resident + block.weight);
        if !block.level.is_auto() {
            return self.by_age.touch(number, block.dataset);
        }
        self.states[number].place = self.at_auto.len();
        self.at_auto.push(number);
        if is_new {
            self.window.bytes += (block.weight * block.bytes) as usize;
            self.newcomers.touch(number, block.dataset);
        } else {
            self.queue_by_worth(number);
        }
    }

    fn leave_memory(&mut self, number: usize) {
        let (block, state) = (self.model.blocks[number], &mut self.states[number]);
        let (Some(bytes), place) = (state.bytes.take(), state.place) else { return };
        (state.rank, state.is_packed, state.may_compress) = (None, false, false);
        (self.memory_bytes, self.resident) = (self.memory_bytes - block.charge(bytes), self.resident - block.weight);
        self.leave_window(number);
        if !self.by_age.remove(number) {
            self.at_auto.swap_remove(place);
            self.at_auto.get(place).into_iter().for_each(|&moved| self.states[moved].place = place);
        }
    }

    fn leave_window(&mut self, number: usize) {
        let block = self.model.blocks[number];
        self.window.bytes -= if self.newcomers.remove(number) { (block.weight * block.bytes) as usize } else { 0 };
    }

    fn trim_window(&mut self) {
        while self.window.overflows_with(0.0)
            && let Some(oldest) = self.newcomers.oldest(None)
        {
            self.leave_window(oldest);
            self.queue_by_worth(oldest);
        }
    }

    fn queue_by_worth(&mut self, number: usize) {
        self.states[number].rank = self.resident(Some(number)).map(Resident::rank);
        self.by_worth.extend(self.states[number].rank.map(|rank| Reverse((rank, number))));
    }

    /// A block that has been read since it was queued is queued again.
    fn least_worthy(&mut self) -> Option<usize> {
        loop {
            let &Reverse((rank, number)) = self.by_worth.peek()?;
            let is_current = self.states[number].rank == Some(rank);
            if is_current && self.resident(Some(number))?.rank() <= rank {
                return Some(number);
            }
            self.by_worth.pop();
            if is_current {
                self.queue_by_worth(number);
            }
        }
    }

    fn idlest(&mut self) -> Option<usize> {
        self.hand = (self.hand + IDLEST_SAMPLE) % self.at_auto.len();
        let (passed, ahead) = self.at_auto.split_at(self.hand);
        ahead.iter().chain(passed).take(IDLEST_SAMPLE).copied().min_by_key(|&number| self.states[number].last_use)
    }

    /// Gives the block a file, if its level has a disk and older files can make way.
    fn write_file(&mut self, number: usize) {
        let (block, quota) = (self.model.blocks[number], self.model.conditions.quota as f64);
        if self.states[number].has_file || !block.level.uses_disk() {
            return;
        }
        let (is_recomputable, bytes) = (block.origin == Origin::Recomputable, block.weight * block.bytes);
        let spared = (block.spares_its_dataset && is_recomputable).then_some(block.dataset);
        while self.disk_bytes + bytes > quota || self.bookkeeping_bytes > self.budget as f64 / 2.0 {
            match self.files.oldest(spared) {
                Some(oldest) => (self.delete_file(oldest), self.note_if_dropped(oldest)),
                None if is_recomputable => return,
                None => {
                    self.states[number].is_stuck = true;
                    self.stuck_bytes += block.charge(block.bytes);
                    self.has_overflowed |= self.stuck_bytes + self.bookkeeping_bytes > self.room;
                    return;
                }
            };
        }
        self.states[number].has_file = true;
        (self.disk_bytes, self.bookkeeping_bytes) =
            (self.disk_bytes + bytes, self.bookkeeping_bytes + block.file_charge());
        if is_recomputable {
            self.files.touch(number, block.dataset);
        }
    }

    fn delete_file(&mut self, number: usize) {
        if std::mem::take(&mut self.states[number].has_file) {
            let block = self.model.blocks[number];
            self.disk_bytes -= block.weight * block.bytes;
            self.bookkeeping_bytes -= block.file_charge();
            self.files.remove(number);
        }
    }

    fn speeds(&self) -> Speeds {
        Speeds { disk_room: self.model.conditions.quota as f64 - self.disk_bytes, ..self.model.conditions.speeds }
    }

    fn candidate(&self, number: usize) -> Candidate {
        let (block, state) = (self.model.blocks[number], self.states[number]);
        let unpacking = if state.is_packed { block.bytes * self.model.conditions.speeds.unpack } else { 0.0 };
        Candidate {
            bytes: state.bytes.unwrap_or(block.bytes),
            recompute: (block.origin == Origin::Recomputable).then_some((block.nanos - unpacking).max(0.0)),
            may_spill: block.level.uses_disk(),
            has_file: state.has_file,
            packed_share: block.packed_share.filter(|_| state.may_compress),
            uses: state.history.map_or(1, |history| history.uses),
        }
    }

    fn resident(&self, number: Option<usize>) -> Option<Resident> {
        let (number, speeds) = (number?, self.speeds());
        Some(Resident { density: self.candidate(number).next_step(speeds).1, history: self.states[number].history? })
    }
}
