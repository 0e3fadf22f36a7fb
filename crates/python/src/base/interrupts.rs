//! Letting Ctrl-C through while the GIL is released.

use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::{PyResult, Python};

/// Taking the GIL can cost 5 ms while other Python threads are busy, so it is done no more often than this.
pub(crate) const PERIOD: Duration = Duration::from_millis(50);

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
        let checked = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
        self.last_check = Instant::now();
        checked
    }
}
