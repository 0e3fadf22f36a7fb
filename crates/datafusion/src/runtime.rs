//! Running the store's calls inside DataFusion: keeping their waits off the async runtime, and converting their errors.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinError;

pub(crate) async fn on_blocking_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    SpawnedTask::spawn_blocking(work).join_unwind().await.map_err(join_error)
}

/// Runs work that holds a lock as a task of its own, so that a consumer which stops polling stalls nobody else.
/// It is aborted if the future is dropped.
pub(crate) async fn in_own_task<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    SpawnedTask::spawn(work).join_unwind().await.map_err(join_error)?
}

/// For callers that cannot await. The runtime's other tasks move to another thread meanwhile, if they can.
pub(crate) fn in_place<T>(work: impl FnOnce() -> T) -> T {
    if !Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread) {
        return work();
    }
    // Inside a `LocalSet` tokio panics before it starts the work, and has no way to ask first.
    let mut work = Some(work);
    let run = AssertUnwindSafe(|| tokio::task::block_in_place(|| work.take().expect("it runs once")()));
    catch_unwind(run).unwrap_or_else(|panic| work.map_or_else(|| resume_unwind(panic), |work| work()))
}

pub(crate) fn store_error<E: Into<offheap::Error>>(error: E) -> DataFusionError {
    DataFusionError::External(Box::new(error.into()))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn join_error(error: JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}
