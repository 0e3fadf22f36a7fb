//! Work that runs ahead on the store's threads, and whose results are taken in order.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use pyo3::PyResult;
use pyo3::panic::PanicException;

use super::engine::Engine;
use super::interrupts::{Interrupts, PERIOD};

/// Rows that jobs hold are outside the budget, so they are kept to this fraction of it.
const BUDGET_DIVISOR: usize = 4;

pub(crate) struct Jobs<T> {
    /// Each job's result, and the bytes that it may hold.
    queue: VecDeque<(Receiver<PyResult<T>>, usize)>,
    most_jobs: usize,
    most_bytes: usize,
}

impl<T: Send + 'static> Jobs<T> {
    pub(crate) fn new(engine: &Engine) -> PyResult<Self> {
        // Two for each thread, so that none waits while the caller handles a result.
        let most_jobs = 2 * engine.pool()?.current_num_threads();
        Ok(Self { queue: VecDeque::new(), most_jobs, most_bytes: engine.budget / BUDGET_DIVISOR })
    }

    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        let held: usize = self.queue.iter().map(|(_, bytes)| bytes).sum();
        self.queue.is_empty() || self.queue.len() < self.most_jobs && held + bytes <= self.most_bytes
    }

    pub(crate) fn start(
        &mut self,
        engine: &Engine,
        bytes: usize,
        job: impl FnOnce() -> PyResult<T> + Send + 'static,
    ) -> PyResult<()> {
        let (sender, receiver) = mpsc::channel();
        engine.pool()?.spawn_fifo(move || drop(sender.send(job())));
        self.queue.push_back((receiver, bytes));
        Ok(())
    }

    /// The result of the oldest job.
    pub(crate) fn next(&mut self, interrupts: &mut Interrupts) -> PyResult<Option<T>> {
        while let Some((receiver, _)) = self.queue.front() {
            interrupts.check()?;
            let result = match receiver.recv_timeout(PERIOD) {
                Err(RecvTimeoutError::Timeout) => continue,
                result => result.unwrap_or_else(|_| Err(PanicException::new_err("a worker thread panicked"))),
            };
            self.queue.pop_front();
            return result.map(Some);
        }
        Ok(None)
    }

    pub(crate) fn wait_for_all(self) {
        self.queue.into_iter().for_each(|(receiver, _)| drop(receiver.recv()));
    }
}
