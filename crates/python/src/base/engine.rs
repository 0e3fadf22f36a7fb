//! A block manager with its worker threads, from opening to closing.

use std::sync::Arc;

use offheap::{BlockId, BlockManager, Error};
use parking_lot::Mutex;
use pyo3::PyResult;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::errors::{StorageError, raised};

/// Tables and scans may outlive a closed store, so they hold this and not the manager, whose files go when it is dropped.
pub(crate) struct Engine {
    open: Mutex<Option<(BlockManager, Arc<ThreadPool>)>>,
    pub(crate) budget: usize,
}

impl Engine {
    pub(crate) fn new(manager: BlockManager, threads: usize) -> PyResult<Self> {
        // Without a handler, a panic would abort the interpreter. With one, the job's caller gets an error.
        let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "offheap".to_owned());
        let pool = pool.panic_handler(drop).build().map_err(|error| StorageError::new_err(error.to_string()))?;
        Ok(Self { budget: manager.stats().budget_bytes, open: Mutex::new(Some((manager, Arc::new(pool)))) })
    }

    pub(crate) fn manager(&self) -> PyResult<BlockManager> {
        self.open.lock().as_ref().map(|(manager, _)| manager.clone()).ok_or_else(|| raised(Error::Closed))
    }

    pub(crate) fn pool(&self) -> PyResult<Arc<ThreadPool>> {
        self.open.lock().as_ref().map(|(_, pool)| Arc::clone(pool)).ok_or_else(|| raised(Error::Closed))
    }

    /// If something irreplaceable could not be written, the store stays open.
    pub(crate) fn close(&self) -> PyResult<()> {
        let Ok(manager) = self.manager() else { return Ok(()) };
        let closed = manager.close();
        let has_closed = matches!(manager.get::<bool>(&BlockId::task_result(0)), Err(Error::Closed));
        if has_closed {
            let _open = self.open.lock().take();
        }
        match closed {
            // A cache may drop what can be computed again, so a full quota is no reason to fail.
            Err(Error::DiskQuota { .. }) if has_closed => Ok(()),
            closed => closed.map_err(raised),
        }
    }
}
