//! One limit, shared by four kinds of use.
//!
//! - **Cache** is what stays: the chunks, objects and records of stored blocks. It leaves a *reserve* free.
//! - **Execution** is what tasks reserve. It takes the same room as the cache, and may evict it.
//! - **Transit** is what is held briefly: a chunk being filled, read or decompressed. It may use the reserve,
//!   which exists so that reads and spills can go on in a full store.
//! - **Bookkeeping** of blocks on disk stays too, but may take a third of the reserve. A dataset that
//!   has filled memory, and may not evict itself, can then still go on to disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::arena::{Arena, ArenaError, Buffer, Loan, Shortfall};
use crate::sync::Lock;

use super::{Execution, InTransit, SpareBuffers, TransitMark, Workspace};

/// Below this the reserve would leave no useful room.
pub(crate) const MIN_BUDGET: usize = 256 << 10;
const MAX_CHUNK: usize = 256 << 10;
const MAX_RESERVE: usize = 64 << 20;

fn chunk_for(pages: usize) -> usize {
    (1 << (pages / 128).ilog2()).min(MAX_CHUNK)
}

fn reserve_of(pages: usize, chunk: usize) -> usize {
    (pages / 128).clamp(6 * chunk, MAX_RESERVE)
}

/// About what a new store with this budget has for blocks and tasks, after its reserve and a workspace of two chunks.
/// `None` if no store can be that small.
pub(crate) fn cache_room(limit: usize) -> Option<usize> {
    (limit >= MIN_BUDGET).then(|| chunk_for(limit)).map(|chunk| limit - reserve_of(limit, chunk) - 2 * chunk)
}

/// What memory that stays is wanted for. It decides how much of the reserve must be left free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It leaves all of the reserve.
    Cache,
    /// It leaves the two thirds that are for chunks in transit.
    Bookkeeping,
    /// It may take the last byte, because more is about to be freed in exchange.
    Exchange,
}

pub(crate) struct Budget {
    pub(crate) arena: Arena,
    pub(crate) execution: Execution,
    pub(crate) spare_buffers: SpareBuffers,
    /// The size of a full chunk.
    pub(crate) chunk: usize,
    /// The pages under the workspace.
    set_aside: usize,
    in_transit: Arc<AtomicUsize>,
    /// The bytes in transit that readers keep between their calls.
    kept_by_readers: Arc<AtomicUsize>,
    /// A spill frees memory, so it must be able to run when none is free.
    last_workspace: Lock<Buffer>,
}

impl Budget {
    /// `workspace_for` gives the room that spilling chunks of a given size takes.
    pub(crate) fn new(limit: usize, page_limit: usize, workspace_for: fn(usize) -> usize) -> Result<Self, ArenaError> {
        let arena = Arena::with_page_limit(limit, page_limit);
        let pages = page_limit.min(limit);
        let chunk = chunk_for(pages);
        let last_workspace = arena.allocate(workspace_for(chunk))?;
        Ok(Self {
            execution: Execution::default(),
            spare_buffers: SpareBuffers::new(chunk),
            chunk,
            set_aside: arena.stats().resident_bytes,
            in_transit: Arc::default(),
            kept_by_readers: Arc::default(),
            last_workspace: Lock::new(last_workspace),
            arena,
        })
    }

    pub(crate) fn limit(&self) -> usize {
        self.arena.limit()
    }

    /// The chunk size is fixed, so the limit cannot fall below the room that a few chunks take.
    pub(crate) fn lowest_limit(&self) -> usize {
        MIN_BUDGET.max(16 * self.chunk)
    }

    /// It leaves the reserve free, or `read_room` if that is more.
    pub(crate) fn move_limit_towards(&self, limit: usize, read_room: usize) -> Result<(), Shortfall> {
        let reserve = reserve_of(limit.min(self.arena.page_limit()), self.chunk);
        self.arena.move_limit_towards(limit, self.unused(reserve.max(read_room + self.chunk), 0))
    }

    /// The largest buffer that an otherwise empty store is sure to have room for.
    pub(crate) fn largest_buffer(&self) -> usize {
        self.arena.page_limit() - self.set_aside - self.chunk
    }

    /// What all tasks together may hold: everything but the blocks within the storage fraction. For
    /// a request of pages, that fraction of a capped arena is safe too.
    pub(crate) fn execution_reach(&self, storage_fraction: f64, as_pages: bool) -> usize {
        self.spare_buffers.free();
        let (sizes, (arena, lent)) = (self.execution.sizes(), self.arena.stats_and_loans());
        let within = |limit: usize, used: usize, by_tasks: usize| {
            let (storage, usable) =
                (used.saturating_sub(by_tasks + self.set_aside), limit - self.set_aside - self.reserve());
            usable - storage.min((usable as f64 * storage_fraction) as usize).min(usable)
        };
        let pages = arena.resident_bytes - arena.idle_bytes;
        let reach = within(self.limit(), pages + lent + sizes.overdraft, sizes.bytes);
        let page_reach = within(self.arena.page_limit(), pages, sizes.scratch) + sizes.bytes - sizes.scratch;
        if as_pages { reach.min(page_reach) } else { reach }
    }

    /// Covers as much of the overdraft as there is room for.
    pub(crate) fn cover_overdraft(&self) -> Result<(), Shortfall> {
        let lend = |bytes| {
            self.arena.lend_leaving(bytes, self.unused(self.reserve(), 0), false).map(|loan| self.execution.cover(loan))
        };
        match self.execution.overdraft() {
            0 => Ok(()),
            owed => lend(owed).inspect_err(|shortfall| _ = lend(owed.saturating_sub(shortfall.bytes))),
        }
    }

    /// Whether there are pages for `len` more bytes. It spares the writers of a full store the arena's lock.
    #[inline]
    pub(crate) fn check_room(&self, purpose: Purpose, len: usize) -> Result<(), Shortfall> {
        self.arena.check_room(len.saturating_add(self.headroom(purpose)), true)
    }

    pub(crate) fn buffer(&self, purpose: Purpose, len: usize) -> Result<Buffer, Shortfall> {
        self.arena.allocate_leaving(len, self.headroom(purpose))
    }

    #[inline]
    pub(crate) fn loan(&self, purpose: Purpose, bytes: usize) -> Result<Loan, Shortfall> {
        self.arena.check_room(bytes.saturating_add(self.headroom(purpose)), false)?;
        self.arena.lend_leaving(bytes, self.headroom(purpose), false)
    }

    /// A buffer for the cache, and a loan of `overhead` bytes to go with it.
    pub(crate) fn cache_buffer(&self, len: usize, overhead: usize) -> Result<(Buffer, Loan), Shortfall> {
        let buffer = self.arena.allocate_leaving(len, overhead + self.cache_headroom(0))?;
        Ok((buffer, self.loan(Purpose::Cache, overhead)?))
    }

    /// A loan of `bytes` for the cache that also makes room for a buffer in transit to stay, and leaves at
    /// least `spare` bytes free.
    pub(crate) fn cache_loan_keeping(
        &self,
        bytes: usize,
        staying: &InTransit<Buffer>,
        spare: usize,
    ) -> Result<Loan, Shortfall> {
        self.arena.lend_leaving(bytes, self.cache_headroom(staying.bytes()).max(spare), true)
    }

    /// Whether holes are worth filling: they are a sixteenth of the limit, and other room is short,
    /// though some must be left for their bookkeeping.
    pub(crate) fn is_fragmented(&self) -> bool {
        let arena = self.arena.stats();
        let holes = arena.resident_bytes - arena.idle_bytes - arena.allocated_bytes;
        holes > self.arena.page_limit() / 16 && self.check_cache_room(holes / 2, true).is_err()
    }

    /// A buffer that fills one of the longest holes, which takes a further page at most.
    pub(crate) fn hole_buffer(&self) -> Option<Buffer> {
        let fill = |pages| self.arena.allocate_leaving(self.arena.longest_hole(pages)?, self.cache_headroom(0)).ok();
        fill(2).or_else(|| fill(1))
    }

    /// Whether the cache has room for `bytes` more. It takes no lock.
    pub(crate) fn check_cache_room(&self, bytes: usize, as_pages: bool) -> Result<(), Shortfall> {
        self.arena.check_room(bytes.saturating_add(self.cache_headroom(0)), as_pages)
    }

    pub(crate) fn transit_bytes(&self) -> usize {
        self.in_transit.load(Ordering::Relaxed)
    }

    /// The part of the reserve that only chunks in transit may have.
    pub(crate) fn transit_share(&self) -> usize {
        self.reserve() / 3 * 2
    }

    pub(crate) fn transit_buffer(&self, len: usize) -> Result<InTransit<Buffer>, Shortfall> {
        Ok(InTransit::new(self.arena.allocate_leaving(len, self.transit_headroom())?, len, &self.in_transit))
    }

    pub(crate) fn transit_loan(&self, bytes: usize) -> Result<InTransit<Loan>, Shortfall> {
        Ok(InTransit::new(self.arena.lend_leaving(bytes, self.transit_headroom(), false)?, bytes, &self.in_transit))
    }

    /// Counts a buffer of the cache as in transit from now on.
    pub(crate) fn put_in_transit(&self, buffer: Buffer) -> InTransit<Buffer> {
        let len = buffer.len();
        InTransit::new(buffer, len, &self.in_transit)
    }

    /// A loan that leaves the whole reserve free, whatever is in transit now.
    pub(crate) fn loan_of_free_room(&self, bytes: usize) -> Option<Loan> {
        self.arena.lend_leaving(bytes, self.cache_headroom(usize::MAX), false).ok()
    }

    /// Until the mark is dropped, bookkeeping may also take half of the room for chunks in transit.
    pub(crate) fn open_reserve(&self) -> TransitMark {
        TransitMark::new(self.transit_share() / 2, &self.in_transit)
    }

    /// Lets a reader keep `bytes` in transit between its calls, unless idle readers would then hold so much of the
    /// reserve that a busy one might find no room.
    pub(crate) fn share_for_idle_reader(&self, bytes: usize) -> Option<TransitMark> {
        let share = TransitMark::new(bytes, &self.kept_by_readers);
        (self.kept_by_readers.load(Ordering::Relaxed) <= self.transit_share() / 3).then_some(share)
    }

    /// Scratch room for compressing or spilling a full chunk. It never fails, but may wait for its turn.
    pub(crate) fn workspace(&self, len: usize) -> Workspace<'_> {
        self.transit_buffer(len).map_or_else(|_| self.shared_workspace(), Workspace::Own)
    }

    /// The workspace that is set aside, for a caller that needs the free room for something else.
    pub(crate) fn shared_workspace(&self) -> Workspace<'_> {
        Workspace::Shared(self.last_workspace.lock())
    }

    fn headroom(&self, purpose: Purpose) -> usize {
        match purpose {
            Purpose::Cache => self.cache_headroom(0),
            Purpose::Bookkeeping => self.unused(self.transit_share(), 0),
            Purpose::Exchange => 0,
        }
    }

    fn reserve(&self) -> usize {
        reserve_of(self.arena.page_limit(), self.chunk)
    }

    /// An overdraft stops the cache from growing, but not reads and spills, which help to end it.
    fn cache_headroom(&self, leaving_transit: usize) -> usize {
        self.unused(self.reserve(), leaving_transit) + self.execution.overdraft()
    }

    /// What buffers in transit leave of `reserve`, not counting `leaving` bytes of them.
    fn unused(&self, reserve: usize, leaving: usize) -> usize {
        reserve.saturating_sub(self.in_transit.load(Ordering::Relaxed).saturating_sub(leaving))
    }

    /// A writer that holds a chunk must be able to note where on disk it went.
    fn transit_headroom(&self) -> usize {
        self.chunk / 2
    }
}
