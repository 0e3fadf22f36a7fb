//! One run of a block's producer: what it costs, and what is known from earlier ones.

use std::time::{Duration, Instant};

use crate::store::catalog::{Claim, Run};
use crate::store::evict::Storage;
use crate::store::policy::{Bid, Candidate, Cost, GhostEntry, History};
use crate::store::types::{BlockId, Counter, Origin, RecomputeTimer, StorageLevel};

pub(crate) struct Computation {
    /// As it was asked for.
    pub(crate) level: StorageLevel,
    ghost: Option<GhostEntry>,
    /// The average of its dataset, for `AUTO` to go by while the block is unfinished.
    pub(super) typical: Option<Cost>,
    /// What the host says that the whole block takes.
    pub(super) stated: Option<Duration>,
    /// The store's own work, such as evicting and writing, is left out.
    spent: Duration,
    running_since: Option<Instant>,
    pub(crate) bytes: usize,
    is_whole: bool,
    is_for_read: bool,
    timer: Option<RecomputeTimer>,
}

impl Computation {
    #[inline]
    pub(crate) fn of_claim(storage: &Storage, claim: &Claim<'_>, level: StorageLevel) -> Self {
        Self { is_for_read: claim.is_for_read, ..Self::start(storage, claim.id(), level, claim.ghost) }
    }

    /// For a read that missed.
    #[inline]
    pub(crate) fn start(storage: &Storage, id: &BlockId, level: StorageLevel, ghost: Option<GhostEntry>) -> Self {
        let stated = storage.costs.recompute.as_ref().map(|time| time(id));
        let timer = ghost.map(|_| {
            storage.catalog.count(id, Counter::Recompute);
            storage.catalog.telemetry().recompute_timer()
        });
        let running_since = stated.is_none().then(Instant::now);
        Self {
            level,
            ghost,
            typical: None,
            stated,
            spent: Duration::ZERO,
            running_since,
            bytes: 0,
            is_whole: false,
            is_for_read: true,
            timer,
        }
    }

    /// For a run that began this long ago.
    pub(crate) fn after(self, spent: Duration) -> Self {
        Self { spent, ..self }
    }

    #[inline]
    pub(crate) fn pause(&mut self) {
        self.spent += self.running_since.take().map_or(Duration::ZERO, |since| since.elapsed());
    }

    pub(crate) fn resume(&mut self) {
        self.running_since = Some(Instant::now());
    }

    /// The producer has given its last item.
    #[inline]
    pub(crate) fn end(&mut self) {
        self.pause();
        self.is_whole = true;
        self.timer.take().into_iter().for_each(|timer| timer.record(self.time()));
    }

    #[inline]
    pub(super) fn time(&self) -> Duration {
        self.stated.unwrap_or(self.spent)
    }

    #[inline]
    pub(super) fn run(&self) -> Run {
        Run {
            level: self.level,
            time: self.time(),
            is_for_read: self.is_for_read,
            is_recompute: self.ghost.is_some(),
            cost: self.is_whole.then(|| self.estimate()),
        }
    }

    /// Records a run whose block was not kept.
    pub(crate) fn give_up(&mut self, storage: &Storage, id: &BlockId) {
        self.pause();
        storage.meters.age_disk_speeds(self.bytes as f64);
        let key = storage.catalog.key(id);
        storage.catalog.note_not_kept(&key, self.run(), self.ghost, self.estimate().bytes as usize);
        // With nothing to judge an unfinished block by, the budget curve must not promise that it fits anywhere.
        let unknown = Cost::new(self.time(), storage.budget.limit().saturating_mul(16));
        if !self.is_whole {
            self.typical = storage.catalog.typical_cost(id);
        }
        let is_known = self.is_whole || self.typical.is_some() || self.ghost.is_some_and(|ghost| ghost.cost.is_some());
        storage.catalog.sample_not_kept(&key, self.run(), if is_known { self.estimate() } else { unknown });
    }

    /// What a recomputable `AUTO` block offers for memory.
    pub(super) fn bid(&self, storage: &Storage) -> Bid {
        let candidate = self.candidate(storage.disk.is_some(), Origin::Recomputable);
        Bid::new(candidate, self.history(), storage.catalog.now(), storage.meters.speeds())
    }

    /// Whether a block that has no room in memory is to go to disk. At a named level that has a disk it always does.
    pub(super) fn is_worth_a_file(&self, storage: &Storage, origin: Origin) -> bool {
        !self.level.is_auto() || self.candidate(true, origin).is_worth_writing_out(storage.meters.speeds())
    }

    fn history(&self) -> Option<History> {
        self.ghost?.history
    }

    fn candidate(&self, may_spill: bool, origin: Origin) -> Candidate {
        let Cost { nanos, bytes } = self.estimate();
        Candidate {
            bytes,
            recompute: (origin == Origin::Recomputable).then_some(nanos),
            may_spill,
            has_file: false,
            packed_share: None,
            uses: self.history().map_or(0, |history| history.uses).saturating_add(1),
        }
    }

    /// Of the whole block.
    #[inline]
    fn estimate(&self) -> Cost {
        let so_far = Cost::new(self.time(), self.bytes);
        if self.is_whole {
            return so_far;
        }
        let whole = so_far.extrapolate(self.ghost.and_then(|ghost| ghost.cost), self.typical);
        if self.stated.is_some() { Cost { nanos: so_far.nanos, ..whole } } else { whole }
    }
}
