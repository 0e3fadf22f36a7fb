//! Choosing the next block to give up its memory, among one shard's or all.

use crate::store::block::{Flag, RecordId};
use crate::store::policy::{Bid, IDLEST_SAMPLE, Nodes, Resident};
use crate::store::types::DatasetId;

use super::order::queue_for;
use super::queues::{Queue, Spared};
use super::shared::Locked;

/// Limits which blocks an allocation may evict.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rule<'a> {
    /// A dataset whose blocks must stay in memory.
    pub(crate) protected: Option<&'a DatasetId>,
    /// A dataset whose files must stay.
    pub(crate) protected_files: Option<&'a DatasetId>,
    /// If set, only `AUTO` blocks that are worth less than this bid may be evicted.
    pub(crate) bid: Option<Bid>,
    /// Failing would be an error for the caller. So in the end files may be deleted for the memory that describes
    /// them, and all small values may be moved to close the holes among them.
    pub(crate) is_needed: bool,
    /// The block may go to disk if this fails, but its put fails if the disk is full.
    pub(crate) is_for_irreplaceable: bool,
}

impl Rule<'_> {
    /// For a request that must succeed if it can, and that protects no dataset.
    pub(crate) const ANY: Self =
        Self { protected: None, protected_files: None, bid: None, is_needed: true, is_for_irreplaceable: false };
}

/// A record, and the place of its shard among those that are locked.
pub(super) type Pick = (usize, RecordId);

pub(super) enum NoVictim {
    /// There are `AUTO` blocks, but they are worth more than the bid.
    Outbid,
    NoneLeft,
}

/// The first record of a kind of queue, over all of `shards`.
#[inline(always)]
pub(super) fn first(shards: &mut [Locked<'_>], queue: Queue, spared: Spared<'_>) -> Option<Pick> {
    if let [only] = shards {
        return only.queues.may_have(queue).then(|| only.front(queue, spared))?.map(|id| (0, id));
    }
    let fronts = shards.iter_mut().enumerate().filter_map(|(place, shard)| {
        let id = shard.front(queue, spared)?;
        Some((shard.heap.table().node(id.get()).key(), (place, id)))
    });
    fronts.min_by_key(|&(key, _)| key).map(|(_, pick)| pick)
}

/// Blocks go in LRU order, except that when an `AUTO` block's turn comes, its policy says which of them goes.
#[inline]
pub(super) fn choose(shards: &mut [Locked<'_>], bid: Option<Bid>, spared: Spared<'_>) -> Result<Pick, NoVictim> {
    let named = first(shards, Queue::Age, spared);
    match [first(shards, Queue::Worth, spared), first(shards, Queue::Window, spared)] {
        [None, None] => named.ok_or(NoVictim::NoneLeft),
        fronts => choose_with_auto(shards, bid, spared, named, fronts),
    }
}

fn choose_with_auto(
    shards: &mut [Locked<'_>],
    bid: Option<Bid>,
    spared: Spared<'_>,
    named: Option<Pick>,
    [least, oldest_new]: [Option<Pick>; 2],
) -> Result<Pick, NoVictim> {
    let wants_idlest = named.is_some() || bid.is_some_and(|bid| bid.gap.is_some());
    let idlest = wants_idlest.then(|| idlest(shards, spared)).flatten();
    let last_use = |(place, id): Pick| shards[place].heap.record(id).last_use();
    let is_oldest =
        |named: &Pick| [least, oldest_new, idlest].into_iter().flatten().all(|auto| last_use(*named) <= last_use(auto));
    if let Some(named) = named.filter(is_oldest) {
        return Ok(named);
    }
    let is_window_full =
        bid.zip(oldest_new).is_some_and(|(bid, (place, _))| shards[place].window.overflows_with(bid.bytes));
    let [its_least, its_oldest, its_idlest] =
        [least, oldest_new, idlest].map(|pick| pick.map(|(place, id)| shards[place].resident(id)));
    let choice = match bid {
        Some(bid) => bid.choose(its_least, its_oldest, its_idlest, is_window_full).ok_or(NoVictim::Outbid)?,
        None => Resident::least_worthy(its_least, its_oldest),
    };
    choice.among(least, oldest_new, idlest).ok_or(NoVictim::NoneLeft)
}

/// Of a sample of the `AUTO` blocks that could be evicted, the one that was read longest ago.
fn idlest(shards: &mut [Locked<'_>], spared: Spared<'_>) -> Option<Pick> {
    let mut idlest: Option<(u64, Pick)> = None;
    for (place, shard) in shards.iter_mut().enumerate() {
        let mut left = IDLEST_SAMPLE;
        shard.heap.sweep(|id, copy| {
            let is_candidate = copy.state.has(Flag::Auto)
                && copy.state.pins() == 0
                && copy.record.is_queued()
                && matches!(queue_for(copy), Queue::Worth | Queue::Window)
                && !spared.includes(copy.class);
            if is_candidate && idlest.is_none_or(|(last_use, _)| copy.record.last_use() < last_use) {
                idlest = Some((copy.record.last_use(), (place, id)));
            }
            left -= usize::from(is_candidate);
            left > 0
        });
    }
    idlest.map(|(_, pick)| pick)
}
