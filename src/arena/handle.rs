//! The limit, and the lock around the allocator.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, io};

use crate::sync::{Lock, MutexGuard};

use super::Buffer;
use super::buffer::footprint;
use super::heap::Heap;

/// Pages go back to the kernel in steps of at least this, to spare system calls.
const PURGE_STEP: usize = 64 << 10;
/// No machine has this much, and it keeps sums of sizes from overflowing.
const MAX_LIMIT: usize = usize::MAX / 4;

/// An allocator over anonymous mappings, whose resident pages never pass its limit.
///
/// Freed pages are kept for reuse and count as resident, but they go back to the kernel when a
/// request needs their share. So free room need not be contiguous: a request fails only if the
/// pages under live buffers leave too little. Clones share one arena.
#[derive(Clone)]
pub struct Arena(Arc<Shared>);

struct Shared {
    heap: Lock<Heap>,
    /// The bytes of the pages under live buffers, for those who look without taking the heap's lock.
    held: AtomicUsize,
    /// It changes only under the heap's lock.
    limit: AtomicUsize,
    /// A limit on pages alone.
    page_limit: usize,
    ledger: Arc<Ledger>,
}

/// Apart from the heap, so that a loan that lingers keeps no mapping alive.
#[derive(Default)]
pub(super) struct Ledger {
    /// The part of the limit that is used outside the arena. It rises only under the heap's lock.
    pub(super) lent: AtomicUsize,
    /// Counts frees and repayments, for those who wait for one.
    pub(super) releases: AtomicUsize,
}

/// Why [`Arena::allocate`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields hold")]
pub enum ArenaError {
    /// Live buffers leave too little of the limit.
    #[error("no room for {requested} bytes in an arena of {limit}")]
    Full { requested: usize, limit: usize },
    /// The kernel refused to map or take back memory.
    #[error("cannot manage the arena's memory: {0}")]
    System(#[from] io::Error),
}

/// The sizes of an [`Arena`] at one moment, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaStats {
    /// Live buffers, each rounded up to [`ALIGNMENT`](super::ALIGNMENT).
    pub allocated_bytes: usize,
    /// The pages under live buffers, and the idle ones.
    pub resident_bytes: usize,
    /// Free pages that are kept for reuse.
    pub idle_bytes: usize,
}

/// How much must be freed before a request can succeed.
#[derive(Debug)]
#[cfg_attr(not(feature = "store"), allow(dead_code))]
pub(crate) struct Shortfall {
    pub(crate) bytes: usize,
    /// Repaying loans would not help.
    pub(crate) pages_only: bool,
    system: Option<io::Error>,
}

impl Shortfall {
    fn check(needed: usize, limit: usize, pages_only: bool) -> Result<(), Self> {
        if needed <= limit { Ok(()) } else { Err(Self { bytes: needed - limit, pages_only, system: None }) }
    }

    #[cfg(feature = "store")]
    pub(crate) fn at_most(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.min(bytes), ..self }
    }

    /// The kernel gave an error in place of `bytes` of memory.
    pub(crate) fn refused(bytes: usize) -> impl FnOnce(io::Error) -> Self {
        move |error| Self { bytes, pages_only: true, system: Some(error) }
    }
}

impl Arena {
    /// An arena that keeps at most `limit` bytes resident. Nothing is mapped until it is needed.
    pub fn new(limit: usize) -> Self {
        Self::with_page_limit(limit, limit)
    }

    pub(crate) fn with_page_limit(limit: usize, page_limit: usize) -> Self {
        let limit = limit.min(MAX_LIMIT);
        let heap = Lock::new(Heap::new(page_limit.min(limit)));
        Self(Arc::new(Shared { heap, held: 0.into(), limit: limit.into(), page_limit, ledger: Arc::default() }))
    }

    /// Allocates `len` bytes. They are not cleared, and may hold what an earlier buffer did.
    ///
    /// # Errors
    /// There is no room within the limit, or the kernel refused a mapping.
    pub fn allocate(&self, len: usize) -> Result<Buffer, ArenaError> {
        let full = ArenaError::Full { requested: len, limit: self.limit() };
        self.allocate_leaving(len, 0).map_err(|shortfall| shortfall.system.map_or(full, ArenaError::System))
    }

    /// Returns every idle page to the kernel.
    ///
    /// # Errors
    /// The kernel refused, as it does for locked memory.
    pub fn trim(&self) -> Result<(), ArenaError> {
        Ok(self.heap().purge(usize::MAX)?)
    }

    /// What the arena holds now.
    pub fn stats(&self) -> ArenaStats {
        stats_of(&self.heap())
    }

    /// Allocates only if `headroom` bytes would still be available.
    #[allow(unsafe_code)]
    pub(crate) fn allocate_leaving(&self, len: usize, headroom: usize) -> Result<Buffer, Shortfall> {
        Shortfall::check(len, self.page_limit(), false)?;
        let mut heap = self.heap();
        let plan = heap.plan(footprint(len));
        let pages = heap.held() + plan.cost + headroom;
        Shortfall::check(pages + self.lent(), self.limit(), false)?;
        Shortfall::check(pages, self.page_limit(), true)?;
        let start = heap.allocate(plan).map_err(Shortfall::refused(len))?;
        self.0.held.store(heap.held(), Ordering::Relaxed);
        let purged = self.purge_for(&mut heap, 0);
        drop(heap);
        // SAFETY: the heap has just handed out this range.
        let buffer = unsafe { Buffer::new(start, len, self.clone()) };
        purged.map(|()| buffer)
    }

    pub(super) fn free(&self, range: Range<usize>) {
        let mut heap = self.heap();
        heap.free(range);
        self.0.held.store(heap.held(), Ordering::Relaxed);
        self.0.ledger.releases.fetch_add(1, Ordering::Relaxed);
    }

    /// Drops idle pages until `more` bytes fit beside the resident ones.
    fn purge_for(&self, heap: &mut Heap, more: usize) -> Result<(), Shortfall> {
        let allowed = self.page_limit().min(self.limit().saturating_sub(self.lent() + more));
        match heap.resident.saturating_sub(allowed) {
            0 => Ok(()),
            excess => heap.purge(excess.max(PURGE_STEP)).map_err(Shortfall::refused(excess)),
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.0.limit.load(Ordering::Relaxed)
    }

    pub(crate) fn page_limit(&self) -> usize {
        self.0.page_limit.min(self.limit())
    }

    fn lent(&self) -> usize {
        self.0.ledger.lent.load(Ordering::Acquire)
    }

    fn heap(&self) -> MutexGuard<'_, Heap> {
        self.0.heap.lock()
    }
}

#[cfg(feature = "store")]
impl Arena {
    /// Sets part of the limit aside for memory that lives elsewhere. With `covers_pages`, the
    /// headroom must be left under the page limit as well.
    pub(crate) fn lend_leaving(
        &self,
        bytes: usize,
        headroom: usize,
        covers_pages: bool,
    ) -> Result<super::Loan, Shortfall> {
        let mut heap = self.heap();
        Shortfall::check((heap.held() + self.lent() + headroom).saturating_add(bytes), self.limit(), false)?;
        if covers_pages {
            Shortfall::check(heap.held() + headroom, self.page_limit(), true)?;
        }
        self.purge_for(&mut heap, bytes)?;
        Ok(super::Loan::take(&self.0.ledger, bytes))
    }

    pub(crate) fn longest_hole(&self, pages: usize) -> Option<usize> {
        self.heap().longest_hole(pages)
    }

    /// Whether `bytes` more, of pages or of loans, would fit. It takes no lock.
    pub(crate) fn check_room(&self, bytes: usize, as_pages: bool) -> Result<(), Shortfall> {
        let needed = self.0.held.load(Ordering::Relaxed).saturating_add(bytes);
        Shortfall::check(needed.saturating_add(self.lent()), self.limit(), false)?;
        if as_pages { Shortfall::check(needed, self.page_limit(), true) } else { Ok(()) }
    }

    /// Sets the limit to `target`, or as near as leaves `headroom` beside what is in use.
    pub(crate) fn move_limit_towards(&self, target: usize, headroom: usize) -> Result<(), Shortfall> {
        let mut heap = self.heap();
        let needed = (heap.held() + self.lent() + headroom).min(self.limit());
        self.0.limit.store(target.clamp(needed, MAX_LIMIT), Ordering::Relaxed);
        heap.size_regions_for(self.page_limit());
        self.purge_for(&mut heap, 0)?;
        Shortfall::check(needed, target, false)
    }

    /// Resident pages and loans.
    pub(crate) fn footprint(&self) -> usize {
        self.heap().resident + self.lent()
    }

    /// Gives idle pages back until the footprint is `goal` at most.
    pub(crate) fn purge_down_to(&self, goal: usize) -> Result<(), Shortfall> {
        let mut heap = self.heap();
        let excess = (heap.resident + self.lent()).saturating_sub(goal);
        heap.purge(excess).map_err(Shortfall::refused(excess))?;
        Shortfall::check(heap.resident + self.lent(), goal, false)
    }

    /// The arena's sizes and the bytes lent, at one moment.
    pub(crate) fn stats_and_loans(&self) -> (ArenaStats, usize) {
        let heap = self.heap();
        (stats_of(&heap), self.lent())
    }

    pub(crate) fn releases(&self) -> usize {
        self.0.ledger.releases.load(Ordering::Relaxed)
    }
}

fn stats_of(heap: &Heap) -> ArenaStats {
    ArenaStats { allocated_bytes: heap.live, resident_bytes: heap.resident, idle_bytes: heap.idle }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena").field("limit", &self.limit()).field("stats", &self.stats()).finish()
    }
}
