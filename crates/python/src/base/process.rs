//! Keeping a forked child away from its parent's store. The child has none of the threads that may have held the
//! store's locks at the fork, so taking one could block it for ever.

use pyo3::PyResult;

use super::errors::ClosedError;

/// A value that only the process that made it may use or drop.
pub(crate) struct ProcessLocal<T> {
    value: Option<T>,
    process: u32,
}

impl<T> ProcessLocal<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        self.value.as_ref().filter(|_| self.process == std::process::id()).ok_or_else(|| {
            ClosedError::new_err("the store belongs to the process that this one was forked from; open a new one here")
        })
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
