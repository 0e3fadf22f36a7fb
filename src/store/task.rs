//! Memory for running work, from the same budget as the blocks.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::arena::{ALIGNMENT, Buffer, Shortfall};

use super::Error;
use super::shared::Store;

const POLL: Duration = Duration::from_millis(2);
/// No machine has this much, and it keeps sums of overdrafts from overflowing.
const LARGEST_OVERDRAFT: usize = 1 << 48;

/// One task's access to execution memory. It comes from [`BlockManager::task`](super::BlockManager::task),
/// and clones are the same task.
///
/// Execution may use whatever storage leaves idle, and evicts blocks until storage is down to its
/// [fraction](super::Builder::storage_fraction). Storage never evicts execution. Of N active tasks,
/// each may hold 1/N of what execution can reach. A task is active from its first request until it
/// has given back all it held.
#[derive(Clone)]
pub struct TaskMemory(Arc<Task>);

struct Task {
    store: Arc<Store>,
    id: u64,
}

struct Request {
    waits: bool,
    as_pages: bool,
}

impl TaskMemory {
    pub(super) fn new(store: &Arc<Store>) -> Self {
        static TASKS: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Task { store: Arc::clone(store), id: TASKS.fetch_add(1, Ordering::Relaxed) }))
    }

    /// An empty reservation, for memory that the caller allocates itself.
    pub fn reservation(&self) -> Reservation {
        Reservation { task: self.clone(), bytes: 0 }
    }

    /// Takes `len` bytes from the arena, 64-byte aligned and zeroed. It waits as [`Reservation::grow`] does.
    ///
    /// # Errors
    /// [`Error::ExecutionMemory`].
    pub fn allocate(&self, len: usize) -> Result<Scratch, Error> {
        let (budget, bytes) = (&self.0.store.budget, len.max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(len));
        let mut buffer =
            self.0.acquire(bytes, Request { waits: true, as_pages: true }, || budget.scratch_buffer(len))?;
        budget.execution.add_scratch(bytes);
        buffer.fill(0);
        Ok(Scratch { buffer, _share: ScratchShare { task: self.clone(), bytes } })
    }

    /// What the task's reservations and scratch pages hold.
    pub fn bytes(&self) -> usize {
        self.0.store.budget.execution.held_by(self.0.id)
    }
}

impl Task {
    fn acquire<T>(
        &self,
        bytes: usize,
        Request { waits, as_pages }: Request,
        mut take: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Error> {
        let (store, execution, started) = (&self.store, &self.store.budget.execution, Instant::now());
        loop {
            store.repay_overdraft();
            let refusal =
                match execution.promise(self.id, bytes, store.budget.execution_reach(store.storage_fraction, as_pages))
                {
                    Ok(refusal) => match store.with_room_from_any(&mut take) {
                        Some(granted) => return Ok(granted),
                        None => {
                            execution.withdraw(self.id, bytes);
                            refusal
                        }
                    },
                    Err(refusal) => refusal,
                };
            if !(waits && refusal.may_wait && started.elapsed() < store.execution_wait) {
                return Err(Error::ExecutionMemory { requested: bytes, held: refusal.held, share: refusal.share });
            }
            std::thread::sleep(POLL);
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.store.budget.execution.end_task(self.id);
    }
}

/// A part of the budget that stands for memory of the caller's own. It is released when dropped.
#[must_use]
pub struct Reservation {
    task: TaskMemory,
    bytes: usize,
}

impl Reservation {
    /// Reserves `bytes` more, all or none. A task that holds less than half its share waits for other
    /// tasks to release what they hold, for [a time](super::Builder::execution_wait).
    ///
    /// # Errors
    /// [`Error::ExecutionMemory`]: the caller should spill, shrink, and ask again.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        self.take(bytes, true)
    }

    /// As [`Reservation::grow`], but never waits for another task.
    ///
    /// # Errors
    /// As that.
    pub fn try_grow(&mut self, bytes: usize) -> Result<(), Error> {
        self.take(bytes, false)
    }

    /// Reserves `bytes` more for a host that cannot be refused, and returns the store's overdraft.
    ///
    /// Any block that can go is evicted for it, whatever the shares and the storage fraction. What
    /// that leaves uncovered is past the budget, and shows in [`Stats`](super::Stats). Nothing more is
    /// cached until releases and evictions have paid it back.
    pub fn overdraw(&mut self, bytes: usize) -> usize {
        let (Task { store, id }, bytes) = (&*self.task.0, bytes.min(LARGEST_OVERDRAFT));
        store.budget.execution.overdraw(*id, bytes);
        self.bytes += bytes;
        store.repay_overdraft();
        store.budget.execution.overdraft()
    }

    /// Releases `bytes`, or all there are.
    pub fn shrink(&mut self, bytes: usize) {
        let (Task { store, id }, bytes) = (&*self.task.0, bytes.min(self.bytes));
        self.bytes -= bytes;
        store.budget.execution.release(*id, bytes);
    }

    /// How many bytes are reserved.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn take(&mut self, bytes: usize, waits: bool) -> Result<(), Error> {
        if bytes > 0 {
            let budget = &self.task.0.store.budget;
            budget
                .execution
                .reserve(self.task.0.acquire(bytes, Request { waits, as_pages: false }, || budget.cache_loan(bytes))?);
            self.bytes += bytes;
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

/// Bytes of the arena that count as a task's execution memory. They are freed when dropped.
pub struct Scratch {
    buffer: Buffer,
    /// Last, so that no other task is promised these bytes before they are free.
    _share: ScratchShare,
}

struct ScratchShare {
    task: TaskMemory,
    bytes: usize,
}

impl Drop for ScratchShare {
    fn drop(&mut self) {
        self.task.0.store.budget.execution.release_scratch(self.task.0.id, self.bytes);
    }
}

impl Deref for Scratch {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer
    }
}

impl fmt::Debug for TaskMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskMemory").field("bytes", &self.bytes()).finish()
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("bytes", &self.bytes).finish()
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").field("len", &self.len()).finish()
    }
}
