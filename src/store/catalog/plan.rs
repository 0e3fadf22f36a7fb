//! Taking victims from all shards at once, for a request that one shard's small blocks cannot serve.
//!
//! The victims are first only planned, so that nothing is evicted unless that frees enough.

use std::sync::atomic::Ordering::Relaxed;

use crate::arena::Shortfall;
use crate::store::block::{Flag, Pin, RecordId, smallest_file_charge};
use crate::store::policy::{Nodes, Step};
use crate::store::types::{Counter, DatasetId, Origin};
use crate::sync::thread;

use super::order::queue_for;
use super::queues::{Queue, Spared};
use super::shared::{AllLocked, Catalog, Locked, Shared};
use super::threads::Local;
use super::victims::{self, Pick, Rule};

/// What one request for memory asks of eviction.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand<'a> {
    pub(crate) rule: Rule<'a>,
    /// Memory is being given back: blocks go as their levels say, even if that frees too little.
    pub(crate) takes_any_amount: bool,
    /// It is for a small value, which can have the hole that another leaves.
    pub(crate) is_for_cell: bool,
    /// It is for a task, which can spill instead. Files are not deleted for the last sixteenth of the budget.
    pub(crate) is_for_task: bool,
    pub(crate) failed_spills: u32,
}

/// After this many failed spills, a request stops trying to move irreplaceable blocks.
const MAX_FAILED_SPILLS: u32 = 2;

/// Once a plan has passed over this many irreplaceable blocks that cannot be spilled, it spares them all. A full disk
/// would otherwise make each put walk past every one.
const MAX_PASSED_OVER: usize = 64;

/// Memory is given back in rounds of a quarter of the blocks, or this many. The index shrinks in between, and what
/// that frees spares other blocks.
const SMALLEST_ROUND: usize = 1024;

/// What decides the fate of a plan's next victim.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    failed_spills: u32,
    /// Only the arena's pages are of use, and not memory on the heap.
    pages_only: bool,
    /// Values are spilled even if describing their files takes as much memory as they did.
    spills_tiny: bool,
    spares_irreplaceable: bool,
}

/// What [`Catalog::take_victims`] did.
#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) has_freed_memory: bool,
    /// The blocks that the caller is to spill or compress. They are pinned, so others pass them over.
    pub(crate) to_move: Vec<(Step, Pin)>,
}

/// Records that are out of their queues while the ones behind them are looked at.
struct Plan<'s, 'a> {
    shards: &'s mut [Locked<'a>],
    held: Vec<(Pick, Queue)>,
}

impl Plan<'_, '_> {
    fn hold(&mut self, pick @ (place, id): Pick) {
        let shard = &mut self.shards[place];
        let (records, class) = (&shard.shared.records, shard.class_of(id));
        self.held.push((pick, queue_for(shard.heap.view(id))));
        shard.queues.remove(records, class, id);
    }

    /// Victims that free `needed` bytes together, or none.
    fn for_memory(
        mut self,
        demand: &Demand<'_>,
        needed: usize,
        pages_only: bool,
        own_shard: usize,
    ) -> Vec<(Pick, Step)> {
        let Some(shared) = self.shards.first().map(|shard| shard.shared) else { return Vec::new() };
        let (mut victims, mut freed, mut files) = (Vec::new(), 0, shared.system_heap.file_bytes.load(Relaxed));
        let is_out_of_balance = !shared.is_in_balance();
        let round = (self.shards.iter().map(|shard| shard.blocks).sum::<usize>() / 4).max(SMALLEST_ROUND);
        // A few tiny values keep a whole span, so moving them to files frees memory. For many it would cost memory.
        let few =
            if demand.takes_any_amount { shared.sizes.span.saturating_sub(files) / smallest_file_charge(0) } else { 0 };
        let mut terms =
            Terms { failed_spills: demand.failed_spills, pages_only, spills_tiny: few > 0, ..Terms::default() };
        let (mut wanted, mut passed_over) = (needed, 0);
        while freed < wanted
            && (victims.len() < round || !demand.takes_any_amount)
            && let Some(pick @ (place, id)) = self.next_for_memory(demand, files, terms, freed < needed)
        {
            let (step, bytes) = self.shards[place].step_and_gain(id, terms);
            let (shard, state) = (&self.shards[place], self.shards[place].heap.record(id).state());
            let is_tiny = state.has(Flag::Small) || state.has(Flag::OnDisk);
            if freed >= needed && !is_tiny {
                break;
            }
            // The holes of small values are of use elsewhere only once there is a span's worth of them.
            if is_tiny && (!demand.is_for_cell || shard.number != own_shard || is_out_of_balance) {
                wanted = wanted.max(if state.has(Flag::Small) || demand.is_for_cell { shared.sizes.span } else { 0 });
            }
            files = files.saturating_sub(if state.has(Flag::OnDisk) { bytes } else { 0 });
            victims.extend((bytes > 0).then_some((pick, step)));
            freed += bytes;
            terms.spills_tiny = victims.len() < few;
            if bytes == 0 && terms.failed_spills >= MAX_FAILED_SPILLS {
                passed_over += 1;
                terms.spares_irreplaceable |= passed_over == MAX_PASSED_OVER;
            }
            self.hold(pick);
        }
        if freed >= needed || demand.takes_any_amount { victims } else { Vec::new() }
    }

    /// The descriptions of files go first while they take over half of the budget, and otherwise only in need.
    fn next_for_memory(
        &mut self,
        demand: &Demand<'_>,
        file_bookkeeping: usize,
        Terms { pages_only, spills_tiny, spares_irreplaceable, .. }: Terms,
        is_short: bool,
    ) -> Option<Pick> {
        let (rule, shards) = (&demand.rule, &mut *self.shards);
        let are_files_too_many = file_bookkeeping > shards[0].shared.most_file_bookkeeping();
        let is_worth_files = match demand {
            Demand { takes_any_amount: true, .. } => are_files_too_many,
            Demand { is_for_task: true, .. } => file_bookkeeping > shards[0].shared.budget.limit() / 16,
            _ => true,
        };
        let file = |shards: &mut _, is_allowed: bool| {
            (is_allowed && !pages_only)
                .then(|| victims::first(shards, Queue::Files, Spared::dataset(rule.protected_files)))?
        };
        file(shards, are_files_too_many && !demand.takes_any_amount)
            .or_else(|| {
                victims::choose(
                    shards,
                    rule.bid,
                    Spared { dataset: rule.protected, irreplaceable: spares_irreplaceable },
                )
                .ok()
            })
            .or_else(|| {
                // Some of the spared blocks may have a file already, or compress.
                let needs_them = spares_irreplaceable && is_short && (rule.is_needed || rule.is_for_irreplaceable);
                needs_them.then(|| victims::choose(shards, rule.bid, Spared::dataset(rule.protected)).ok())?
            })
            .or_else(|| spills_tiny.then(|| victims::first(shards, Queue::Tiny, Spared::NONE))?)
            .or_else(|| file(shards, rule.is_needed && is_worth_files))
    }

    /// Files that free `needed` bytes of the quota together, or none.
    fn for_disk(mut self, needed: u64, protected: Option<&DatasetId>) -> Vec<Pick> {
        let mut freed = 0;
        while freed < needed {
            let Some(pick @ (place, id)) = victims::first(self.shards, Queue::Files, Spared::dataset(protected)) else {
                return Vec::new();
            };
            freed += self.shards[place].heap.view(id).disk_bytes().max(1);
            self.hold(pick);
        }
        self.held.iter().map(|&(pick, _)| pick).collect()
    }
}

impl Drop for Plan<'_, '_> {
    fn drop(&mut self) {
        for ((place, id), queue) in self.held.drain(..).rev() {
            let shard = &mut self.shards[place];
            let (records, class) = (&shard.shared.records, shard.class_of(id));
            shard.queues.insert(records, class, queue, id, records.node(id.get()).key());
        }
    }
}

impl Locked<'_> {
    /// What is to be done with a victim, and what that frees. Nothing means that it is to be passed over.
    #[inline]
    pub(super) fn step_and_gain(
        &mut self,
        id: RecordId,
        Terms { failed_spills, pages_only, spills_tiny, .. }: Terms,
    ) -> (Step, usize) {
        let is_on_disk = self.heap.record(id).state().has(Flag::OnDisk);
        // After a failure the disk counts as full, or a block that could be compressed might choose it for ever.
        let step = if is_on_disk { Step::Leave } else { self.next_step(id, failed_spills > 0).0 };
        let copy = self.heap.view(id);
        let all = || if pages_only { copy.page_bytes() } else { copy.charged_bytes() };
        match (step, copy.class.origin()) {
            (Step::Spill, Origin::Irreplaceable) if failed_spills >= MAX_FAILED_SPILLS => (step, 0),
            (Step::Spill, _) if spills_tiny || pages_only => (step, all()),
            (Step::Spill, Origin::Recomputable) if copy.gain_from_spilling() == 0 => (Step::Leave, all()),
            (Step::Spill, _) => (step, copy.gain_from_spilling()),
            _ => (step, all()),
        }
    }
}

impl Shared {
    /// Whether the reserve is whole, and files leave memory its half of the budget.
    pub(super) fn is_in_balance(&self) -> bool {
        self.budget.check_cache_room(0, true).is_ok()
            && self.system_heap.file_bytes.load(Relaxed) <= self.most_file_bookkeeping()
    }

    fn most_file_bookkeeping(&self) -> usize {
        self.budget.limit() / 2
    }

    fn lock_for_eviction<'a>(&'a self, local: &'a Local) -> AllLocked<'a> {
        let mut all = AllLocked(self.shards_with_blocks().map(|number| self.lock(number, local)).collect());
        all.0.iter_mut().for_each(Locked::unpark);
        all
    }
}

impl Catalog {
    /// Closes holes, or else evicts the blocks that need no work and returns those that do.
    pub(crate) fn take_victims(&self, demand: &Demand<'_>, shortfall: &Shortfall) -> Taken {
        let (shared, local, mut taken) = (&*self.0, self.0.threads.local(), Taken::default());
        let mut all = shared.lock_for_eviction(&local);
        let AllLocked(shards) = &mut all;
        let compact = |shards: &mut [Locked<'_>], how: fn(&mut Locked<'_>, usize) -> usize| {
            shards.iter_mut().fold(0, |released, shard| released + how(shard, shortfall.bytes.saturating_sub(released)))
                > 0
        };
        if compact(shards, |shard, bytes| shard.compact(bytes)) {
            return Taken { has_freed_memory: true, ..taken };
        }
        let own_shard = if demand.is_for_cell { shared.threads.shard_of(&local) } else { usize::MAX };
        let victims =
            Plan { shards, held: Vec::new() }.for_memory(demand, shortfall.bytes, shortfall.pages_only, own_shard);
        for &((place, id), step) in &victims {
            let shard = &mut shards[place];
            if step == Step::Leave {
                let is_file = shard.heap.record(id).state().has(Flag::OnDisk);
                shard.evict(id, 0, Some(if is_file { Counter::DiskEviction } else { Counter::Eviction }));
                taken.has_freed_memory = true;
                continue;
            }
            taken.to_move.push((step, shard.heap.pin(id)));
            if step == Step::Compress {
                shard.requeue_with(id, &[(Flag::MayCompress, false)]);
            }
            shard.park(id);
        }
        // It is done under the same locks, or other writers would fill the holes first.
        taken.has_freed_memory |= compact(shards, |shard, bytes| shard.compact(bytes))
            || victims.is_empty()
                && demand.rule.is_needed
                && compact(shards, |shard, bytes| shard.compact_thoroughly(bytes));
        shards.iter_mut().for_each(Locked::publish_oldest);
        // A victim's destructor may panic, and Rust would leak the pins if they were the return value by then.
        drop(all);
        taken
    }

    /// Whether eviction could make up the shortfall. It evicts nothing.
    pub(crate) fn could_free(&self, rule: Rule<'_>, shortfall: &Shortfall) -> bool {
        let local = self.0.threads.local();
        let AllLocked(shards) = &mut self.0.lock_for_eviction(&local);
        let holes: usize = shards.iter_mut().map(|shard| shard.loose_bytes().saturating_sub(self.0.sizes.span)).sum();
        let (demand, needed) = (Demand { rule, ..Demand::default() }, shortfall.bytes.saturating_sub(holes));
        needed == 0
            || !Plan { shards, held: Vec::new() }
                .for_memory(&demand, needed, shortfall.pages_only, usize::MAX)
                .is_empty()
    }

    /// Deletes files of recomputable blocks that take `needed` bytes of the quota together, or none.
    pub(crate) fn evict_files(&self, needed: u64, protected: Option<&DatasetId>) -> bool {
        let local = self.0.threads.local();
        let AllLocked(shards) = &mut self.0.lock_for_eviction(&local);
        let victims = Plan { shards, held: Vec::new() }.for_disk(needed, protected);
        victims.iter().for_each(|&(place, id)| _ = shards[place].evict(id, 0, Some(Counter::DiskEviction)));
        !victims.is_empty()
    }

    /// Waits until the index tables that were replaced are freed, and says whether there were any. They wait only
    /// for hits that are in the middle of a lookup, which takes long only if their thread is descheduled.
    pub(crate) fn free_retired_tables(&self) -> bool {
        const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(2);
        let (index, local) = (&self.0.index, self.0.threads.local());
        if !index.has_retired_tables() || local.epoch.is_pinned() {
            return false;
        }
        let started = std::time::Instant::now();
        while index.has_retired_tables() && started.elapsed() < LONGEST_WAIT {
            index.free_retired_tables(&local.epoch);
            thread::yield_now();
        }
        !index.has_retired_tables()
    }
}

impl Locked<'_> {
    /// Tells other shards how old the block is that this one would evict next.
    pub(super) fn publish_oldest(&mut self) {
        let fronts = [Queue::Age, Queue::Worth].map(|queue| self.front(queue, Spared::NONE));
        let oldest = fronts.into_iter().flatten().map(|id| self.heap.record(id).last_use()).min();
        self.hints().oldest.store(oldest.unwrap_or(u64::MAX), Relaxed);
    }
}
