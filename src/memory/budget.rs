//! One limit, shared by three kinds of use.
//!
//! - **Cache** is what stays: chunks and objects of stored blocks. It leaves the reserve alone.
//! - **Transit** is what passes: a chunk being filled, read or decompressed. It may use everything,
//!   and the reserve exists so that some is always to be had.
//! - **Bookkeeping** for blocks on disk stays too, but may take a third of the reserve. A dataset that
//!   has filled memory, and may not evict itself, can then still go on to disk.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::arena::{Arena, ArenaError, Buffer, Loan, Shortfall};

use super::{InTransit, Workspace};

/// Below this the reserve would leave no useful room.
pub(crate) const MIN_BUDGET: usize = 256 << 10;
const MAX_CHUNK: usize = 256 << 10;
const MAX_RESERVE: usize = 64 << 20;

pub(crate) struct Budget {
    pub(crate) arena: Arena,
    pub(crate) limit: usize,
    /// The size of a full chunk.
    pub(crate) chunk: usize,
    /// The largest buffer that an otherwise empty store is sure to have room for.
    pub(crate) largest_buffer: usize,
    reserve: usize,
    in_transit: Arc<AtomicUsize>,
    /// A spill frees memory, so it must be able to run when none is free.
    last_workspace: Mutex<Buffer>,
}

impl Budget {
    /// `workspace_for` gives the room that spilling chunks of a given size takes.
    pub(crate) fn new(limit: usize, page_limit: usize, workspace_for: fn(usize) -> usize) -> Result<Self, ArenaError> {
        let arena = Arena::with_page_limit(limit, page_limit);
        let pages = page_limit.min(limit);
        let chunk = (1 << (pages / 128).ilog2()).min(MAX_CHUNK);
        let last_workspace = arena.allocate(workspace_for(chunk))?;
        Ok(Self {
            limit,
            chunk,
            largest_buffer: pages - arena.stats().resident_bytes - chunk,
            reserve: (pages / 128).clamp(6 * chunk, MAX_RESERVE),
            in_transit: Arc::default(),
            last_workspace: Mutex::new(last_workspace),
            arena,
        })
    }

    /// A buffer, and a loan of `overhead` bytes to go with it.
    pub(crate) fn cache_buffer(&self, len: usize, overhead: usize) -> Result<(Buffer, Loan), Shortfall> {
        Ok((self.arena.allocate_leaving(len, overhead + self.unused(self.reserve, 0))?, self.cache_loan(overhead)?))
    }

    pub(crate) fn cache_loan(&self, bytes: usize) -> Result<Loan, Shortfall> {
        self.arena.lend_leaving(bytes, self.unused(self.reserve, 0), false)
    }

    /// A loan of `bytes` that also makes room for a buffer in transit to stay.
    pub(crate) fn cache_loan_keeping(&self, bytes: usize, staying: &InTransit<Buffer>) -> Result<Loan, Shortfall> {
        self.arena.lend_leaving(bytes, self.unused(self.reserve, staying.bytes()), true)
    }

    /// Whether the cache has room for `bytes` more.
    pub(crate) fn check_cache_room(&self, bytes: usize, as_pages: bool) -> Result<(), Shortfall> {
        self.arena.check_room(bytes.saturating_add(self.unused(self.reserve, 0)), as_pages)
    }

    pub(crate) fn bookkeeping(&self, bytes: usize) -> Result<Loan, Shortfall> {
        self.arena.lend_leaving(bytes, self.unused(self.transit_share(), 0), false)
    }

    /// Whether chunks in transit hold room that bookkeeping can have once they are back.
    pub(crate) fn transit_is_past_its_share(&self) -> bool {
        self.in_transit.load(Ordering::Relaxed) > self.transit_share()
    }

    pub(crate) fn transit_buffer(&self, len: usize) -> Result<InTransit<Buffer>, Shortfall> {
        Ok(InTransit::new(self.arena.allocate_leaving(len, self.transit_headroom())?, len, &self.in_transit))
    }

    pub(crate) fn transit_loan(&self, bytes: usize) -> Result<InTransit<Loan>, Shortfall> {
        Ok(InTransit::new(self.arena.lend_leaving(bytes, self.transit_headroom(), false)?, bytes, &self.in_transit))
    }

    pub(crate) fn has_transit(&self) -> bool {
        self.in_transit.load(Ordering::Relaxed) > 0
    }

    /// Scratch room for compressing or spilling. It never fails, but may wait for its turn.
    pub(crate) fn workspace(&self, len: usize) -> Workspace<'_> {
        match self.transit_buffer(len) {
            Ok(buffer) => Workspace::Own(buffer),
            Err(_) => Workspace::Shared(self.last_workspace.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    fn transit_share(&self) -> usize {
        self.reserve / 3 * 2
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
