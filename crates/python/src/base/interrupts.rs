//! Going back to Python while the GIL is released: for Ctrl-C, and for users' code.

use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::{PyResult, Python};

use super::errors::ClosedError;

/// Taking the GIL can cost 5 ms while other Python threads are busy, so it is done no more often than this.
pub(crate) const PERIOD: Duration = Duration::from_millis(50);

pub(crate) fn attached<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> PyResult<T> {
    Python::try_attach(work).unwrap_or_else(|| Err(ClosedError::new_err("the interpreter is exiting")))
}

pub(crate) struct Interrupts {
    thread: Option<ThreadId>,
    last_check: Instant,
}

impl Interrupts {
    pub(crate) fn of_this_thread() -> Self {
        Self { thread: Some(thread::current().id()), last_check: Instant::now() }
    }

    /// For a worker thread.
    pub(crate) fn none() -> Self {
        Self { thread: None, last_check: Instant::now() }
    }

    /// Runs Python's signal handlers now and then. An engine's own threads never have any to run.
    pub(crate) fn check(&mut self) -> PyResult<()> {
        if self.last_check.elapsed() < PERIOD || Some(thread::current().id()) != self.thread {
            return Ok(());
        }
        let checked = attached(|py| py.check_signals());
        self.last_check = Instant::now();
        checked
    }
}
