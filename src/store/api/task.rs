//! Memory for running work, from the same budget as the blocks.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::arena::{ALIGNMENT, Buffer, Shortfall};
use crate::memory::Purpose;
use crate::store::catalog::{Demand, Rule};
use crate::store::evict::Storage;
use crate::store::types::Error;

const POLL: Duration = Duration::from_millis(2);
/// No machine has this much, and it keeps sums of overdrafts from overflowing.
const LARGEST_OVERDRAFT: usize = 1 << 48;

/// One task's access to execution memory. It comes from [`BlockManager::task`](crate::BlockManager::task),
/// and clones are the same task.
///
/// Execution may use whatever storage leaves idle, and evicts blocks until storage is down to its
/// [fraction](crate::Builder::storage_fraction). Storage never evicts execution. Of N active tasks,
/// each may hold 1/N of what execution can reach. A task is active from its first request until it
/// has given back all it held.
///
/// ```
/// let store = offheap::BlockManager::builder().memory(64 << 20).build()?;
/// let task = store.task();
/// let mut hash_table = task.reservation();
/// hash_table.grow(8 << 20)?;
/// let page = task.allocate(1 << 20)?;
/// assert_eq!(task.bytes(), hash_table.bytes() + page.len());
/// assert!(hash_table.try_grow(1 << 30).is_err()); // time to spill
/// # Ok::<(), offheap::Error>(())
/// ```
#[derive(Clone)]
pub struct TaskMemory(Arc<Task>);

struct Task {
    storage: Arc<Storage>,
    id: u64,
}

struct Request {
    waits: bool,
    as_pages: bool,
}

impl TaskMemory {
    pub(super) fn new(storage: &Arc<Storage>) -> Self {
        static TASKS: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Task { storage: Arc::clone(storage), id: TASKS.fetch_add(1, Ordering::Relaxed) }))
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
        let (budget, bytes) = (&self.0.storage.budget, len.max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(len));
        let mut buffer =
            self.0.acquire(bytes, Request { waits: true, as_pages: true }, || budget.buffer(Purpose::Cache, len))?;
        budget.execution.add_scratch(bytes);
        buffer.fill(0);
        Ok(Scratch { buffer, _share: ScratchShare { task: self.clone(), bytes } })
    }

    /// What the task's reservations and scratch pages hold.
    pub fn bytes(&self) -> usize {
        self.0.storage.budget.execution.held_by(self.0.id)
    }
}

impl Task {
    fn acquire<T>(
        &self,
        bytes: usize,
        Request { waits, as_pages }: Request,
        mut take: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Error> {
        let (storage, execution, started) = (&self.storage, &self.storage.budget.execution, Instant::now());
        let demand = Demand { rule: Rule::ANY, is_for_task: true, ..Demand::default() };
        loop {
            storage.repay_overdraft();
            let refusal = match execution.promise(
                self.id,
                bytes,
                storage.budget.execution_reach(storage.settings.storage_fraction, as_pages),
            ) {
                Ok(refusal) => match storage.with_demand(demand, &mut take).ok() {
                    Some(granted) => return Ok(granted),
                    None => {
                        execution.withdraw(self.id, bytes);
                        refusal
                    }
                },
                Err(refusal) => refusal,
            };
            if !(waits && refusal.may_wait && started.elapsed() < storage.settings.execution_wait) {
                return Err(Error::ExecutionMemory { requested: bytes, held: refusal.held, share: refusal.share });
            }
            std::thread::sleep(POLL);
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.storage.budget.execution.end_task(self.id);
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
    /// tasks to release what they hold, for [a time](crate::Builder::execution_wait).
    ///
    /// # Errors
    /// [`Error::ExecutionMemory`]: the caller should spill, shrink, and ask again.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        self.take(bytes, true)
    }

    /// As [`Reservation::grow`], but never waits for another task.
    ///
    /// # Errors
    /// The same as [`Reservation::grow`].
    pub fn try_grow(&mut self, bytes: usize) -> Result<(), Error> {
        self.take(bytes, false)
    }

    /// Reserves `bytes` more for a host that cannot be refused, and returns the store's overdraft.
    ///
    /// Any block that can go is evicted for it, whatever the shares and the storage fraction. What
    /// that leaves uncovered is past the budget, and shows in [`Stats`](crate::Stats). Nothing more is
    /// cached until releases and evictions have paid it back.
    pub fn overdraw(&mut self, bytes: usize) -> usize {
        let (Task { storage, id }, bytes) = (&*self.task.0, bytes.min(LARGEST_OVERDRAFT));
        storage.budget.execution.overdraw(*id, bytes);
        self.bytes += bytes;
        storage.repay_overdraft();
        storage.budget.execution.overdraft()
    }

    /// Releases `bytes`, or all there are.
    pub fn shrink(&mut self, bytes: usize) {
        let (Task { storage, id }, bytes) = (&*self.task.0, bytes.min(self.bytes));
        self.bytes -= bytes;
        storage.budget.execution.release(*id, bytes);
    }

    /// How many bytes are reserved.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn take(&mut self, bytes: usize, waits: bool) -> Result<(), Error> {
        if bytes > 0 {
            let budget = &self.task.0.storage.budget;
            budget.execution.reserve(
                self.task
                    .0
                    .acquire(bytes, Request { waits, as_pages: false }, || budget.loan(Purpose::Cache, bytes))?,
            );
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
        let budget = &self.task.0.storage.budget;
        budget.execution.release_scratch(self.task.0.id, self.bytes);
        // The pages are free by now, and an overdraft has the first claim on them.
        let _ = budget.cover_overdraft();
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
