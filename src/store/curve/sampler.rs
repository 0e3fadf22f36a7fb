//! Lets every thread add to the one [`Sample`], at next to no cost for a block that is not in it.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crate::sync::Lock;

use super::sample::{self, Access, Block, Sample};

/// A log that keeps overflowing pauses, so that it takes one event in this long on average. That holds its cost to about a
/// hundredth of one core.
const TIME_PER_EVENT: Duration = Duration::from_micros(10);
/// During a pause, a thread looks at the clock once in this many sampled accesses.
const ACCESSES_PER_LOOK: u8 = 255;
/// Enough to outlast another thread's logging of one event, which takes well under a microsecond.
const LOCK_ATTEMPTS: u32 = 64;
const RECENT_MISSES: usize = 4096;

/// What the sampler asks of the store, once in thousands of events.
pub(crate) trait Totals {
    /// The reads that memory and the disk have served so far.
    fn hits(&self) -> u64;
    fn budget(&self) -> usize;
}

/// Aligned, so that hits read a cache line that seldom changes.
#[repr(align(128))]
pub(crate) struct Sampler {
    is_on: bool,
    is_paused: AtomicBool,
    spacing: AtomicU64,
    /// Of the blocks that were ever sampled. A removal does not know its block's size, and goes by this.
    largest_bytes: AtomicUsize,
    /// The hashes of blocks that were asked for in vain. A put of one of those completes that read.
    recent_misses: Box<[AtomicU32]>,
    log: Box<Lock<Log>>,
}

struct Log {
    sample: Sample,
    /// The store's hits when the open segment began.
    hits_before: u64,
    /// When the latest pause ended, or will end.
    resumed: Instant,
}

impl Sampler {
    pub(crate) fn new(is_on: bool) -> Self {
        let sample = if is_on { Sample::new() } else { Sample::default() };
        Self {
            is_on,
            is_paused: AtomicBool::new(false),
            spacing: AtomicU64::new(0),
            largest_bytes: AtomicUsize::new(0),
            recent_misses: (0..if is_on { RECENT_MISSES } else { 0 }).map(|_| AtomicU32::new(0)).collect(),
            log: Box::new(Lock::new(Log { sample, hits_before: 0, resumed: Instant::now() })),
        }
    }

    /// Once this is false of a block, it stays so.
    #[inline(always)]
    pub(crate) fn samples(&self, hash: u32, bytes: usize) -> bool {
        sample::is_sampled(hash, bytes, self.spacing.load(Relaxed)) && self.is_on
    }

    /// False during a pause, in which only removals are logged.
    #[inline(always)]
    pub(crate) fn is_logging(&self, totals: &impl Totals) -> bool {
        thread_local! {
            static UNTIL_LOOK: Cell<u8> = const { Cell::new(0) };
        }
        !self.is_paused.load(Relaxed)
            || UNTIL_LOOK.replace(UNTIL_LOOK.get().checked_sub(1).unwrap_or(ACCESSES_PER_LOOK)) == 0
                && self.resume_if_due(totals)
    }

    /// Logs a hit, unless another thread holds the log for more than a moment. `describe` is called for a block that the log does
    /// not have, and gives `None` if it is not sampled.
    pub(crate) fn note_hit(
        &self,
        (hash, access): (u32, Access),
        describe: impl FnOnce() -> Option<Block>,
        totals: &impl Totals,
    ) {
        let try_lock = |_| self.log.try_lock().or_else(|| (std::hint::spin_loop(), None).1);
        let Some(mut log) = (0..LOCK_ATTEMPTS).find_map(try_lock) else { return };
        if !log.sample.repeat(hash, access) {
            describe().into_iter().for_each(|block| self.add(&mut log, block, access));
        }
        self.keep_within_bounds(&mut log, totals);
    }

    /// For a read that found nothing, and left any filling to the host.
    #[inline]
    pub(crate) fn note_unfilled_miss(&self, hash: u32) {
        self.recent_misses.get(hash as usize % RECENT_MISSES).into_iter().for_each(|slot| slot.store(hash, Relaxed));
    }

    /// Logs the fill of a sampled block, whether or not it was kept.
    pub(crate) fn note_fill(&self, block: Block, is_for_read: bool, totals: &impl Totals) {
        let slot = &self.recent_misses[block.hash as usize % RECENT_MISSES];
        let follows_miss = slot.compare_exchange(block.hash, 0, Relaxed, Relaxed).is_ok();
        if self.is_logging(totals) {
            let mut log = self.log.lock();
            self.add(&mut log, block, if is_for_read || follows_miss { Access::Miss } else { Access::Put });
            self.keep_within_bounds(&mut log, totals);
        }
    }

    pub(crate) fn note_removal(&self, hash: u32) {
        if self.samples(hash, self.largest_bytes.load(Relaxed)) {
            self.log.lock().sample.remove(hash);
        }
    }

    pub(crate) fn note_removal_of_dataset(&self, dataset: u32) {
        self.log.lock().sample.remove_dataset(dataset);
    }

    pub(crate) fn snapshot(&self, totals: &impl Totals) -> Sample {
        let log = self.log.lock();
        let mut sample = log.sample.clone();
        sample.end_segment(if self.is_paused.load(Relaxed) { 0 } else { totals.hits() - log.hits_before });
        sample
    }

    fn add(&self, log: &mut Log, block: Block, access: Access) {
        if block.bytes as usize > self.largest_bytes.load(Relaxed) {
            self.largest_bytes.store(block.bytes as usize, Relaxed);
        }
        log.sample.add(block, access);
    }

    #[inline]
    fn keep_within_bounds(&self, log: &mut Log, totals: &impl Totals) {
        if !log.sample.has_full_segment() && !log.sample.is_full() {
            return;
        }
        let hits = totals.hits();
        log.sample.end_segment(hits - std::mem::replace(&mut log.hits_before, hits));
        if log.sample.is_full() {
            let (forgotten, now) = (log.sample.make_room(totals.budget()), Instant::now());
            self.spacing.store(log.sample.spacing, Relaxed);
            if forgotten > 0 {
                log.resumed = now.max(log.resumed + TIME_PER_EVENT * forgotten as u32);
                self.is_paused.store(log.resumed > now, Relaxed);
            }
        }
    }

    #[cold]
    fn resume_if_due(&self, totals: &impl Totals) -> bool {
        let now = Instant::now();
        let Some(mut log) = self.log.try_lock().filter(|log| log.resumed <= now) else { return false };
        if self.is_paused.swap(false, Relaxed) {
            (log.hits_before, log.resumed) = (totals.hits(), now);
        }
        true
    }
}
