//! What running tasks hold of the budget, and Spark's rules for sharing it.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::arena::Loan;
use crate::sync::{Lock, MutexGuard};

#[derive(Default)]
pub(crate) struct Execution {
    state: Lock<State>,
    /// Reserved bytes that no loan covers. It changes under the lock, and is read without it.
    overdraft: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// Each task's bytes, requests under way included. A task counts from its first request until
    /// it has given back all it held.
    tasks: foldhash::HashMap<u64, usize>,
    promised: usize,
    /// Reservations that were granted, and the loan that stands for them.
    reserved: usize,
    cover: Loan,
    scratch: usize,
    peak: usize,
    peak_overdraft: usize,
}

/// Why a task may not have more.
pub(crate) struct Refusal {
    pub(crate) held: usize,
    pub(crate) share: usize,
    /// The task is below half its share, and other tasks hold what it is owed.
    pub(crate) may_wait: bool,
}

pub(crate) struct ExecutionSizes {
    pub(crate) bytes: usize,
    pub(crate) peak: usize,
    pub(crate) scratch: usize,
    pub(crate) overdraft: usize,
    pub(crate) peak_overdraft: usize,
}

impl Execution {
    /// Counts `bytes` as the task's if its share of `reach` allows. It also gives the refusal for
    /// the case that the memory then cannot be had.
    pub(crate) fn promise(&self, task: u64, bytes: usize, reach: usize) -> Result<Refusal, Refusal> {
        let mut state = self.lock();
        let held = *state.tasks.entry(task).or_default();
        let share = reach / state.tasks.len();
        let is_within_share = held.saturating_add(bytes) <= share;
        let refusal = Refusal { held, share, may_wait: is_within_share && held < share / 2 && state.promised > held };
        if !is_within_share || state.promised + bytes > reach {
            return Err(refusal);
        }
        state.add(task, bytes);
        Ok(refusal)
    }

    /// Takes back a promise that could not be kept. The task still counts.
    pub(crate) fn withdraw(&self, task: u64, bytes: usize) {
        self.lock().subtract(task, bytes);
    }

    /// Keeps a promise with a loan of as many bytes.
    pub(crate) fn reserve(&self, loan: Loan) {
        self.change(|state| {
            state.reserved += loan.bytes();
            state.cover.merge(loan);
        });
    }

    /// Reserves bytes with no promise and no loan.
    pub(crate) fn overdraw(&self, task: u64, bytes: usize) {
        self.change(|state| {
            state.add(task, bytes);
            state.reserved += bytes;
        });
    }

    /// Pays overdraft back.
    pub(crate) fn cover(&self, loan: Loan) {
        self.change(|state| state.cover.merge(loan));
    }

    /// Records the overdraft that eviction could not pay back.
    pub(crate) fn note_overdraft(&self) {
        let mut state = self.lock();
        state.peak_overdraft = state.peak_overdraft.max(self.overdraft());
    }

    pub(crate) fn release(&self, task: u64, bytes: usize) {
        self.change(|state| {
            state.reserved -= bytes;
            state.give_back(task, bytes);
        });
    }

    /// Keeps a promise with pages.
    pub(crate) fn add_scratch(&self, bytes: usize) {
        self.change(|state| state.scratch += bytes);
    }

    pub(crate) fn release_scratch(&self, task: u64, bytes: usize) {
        let mut state = self.lock();
        state.scratch -= bytes;
        state.give_back(task, bytes);
    }

    pub(crate) fn end_task(&self, task: u64) {
        self.lock().tasks.remove(&task);
    }

    pub(crate) fn held_by(&self, task: u64) -> usize {
        self.lock().tasks.get(&task).copied().unwrap_or(0)
    }

    #[inline]
    pub(crate) fn overdraft(&self) -> usize {
        self.overdraft.load(Ordering::Relaxed)
    }

    pub(crate) fn sizes(&self) -> ExecutionSizes {
        let state = self.lock();
        ExecutionSizes {
            bytes: state.reserved + state.scratch,
            peak: state.peak,
            scratch: state.scratch,
            overdraft: self.overdraft(),
            peak_overdraft: state.peak_overdraft,
        }
    }

    fn change(&self, edit: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        edit(&mut state);
        state.peak = state.peak.max(state.reserved + state.scratch);
        let excess = state.cover.bytes().saturating_sub(state.reserved);
        drop(state.cover.split(excess));
        self.overdraft.store(state.reserved - state.cover.bytes(), Ordering::Relaxed);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl State {
    fn add(&mut self, task: u64, bytes: usize) {
        *self.tasks.entry(task).or_default() += bytes;
        self.promised += bytes;
    }

    fn subtract(&mut self, task: u64, bytes: usize) {
        self.tasks.entry(task).and_modify(|held| *held -= bytes);
        self.promised -= bytes;
    }

    fn give_back(&mut self, task: u64, bytes: usize) {
        self.subtract(task, bytes);
        if bytes > 0 && self.tasks.get(&task) == Some(&0) {
            self.tasks.remove(&task);
        }
    }
}
