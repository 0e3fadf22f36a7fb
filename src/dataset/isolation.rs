//! Running work where it cannot steal its caller's other jobs.
//!
//! A rayon thread that waits runs other jobs on top of its stack. Usually that only delays what lies
//! below. But a job that needs a block which is being filled below it must compute that block again,
//! and an action that is stolen looks nested in the one below it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// The work may itself need the caller's pool, so the caller serves that this often.
const SERVE_EVERY: Duration = Duration::from_millis(50);

/// Runs `work` in a pool of its own, on each of whose threads `prepare` runs first.
pub(super) fn isolated<R: Send>(prepare: impl Fn() + Send + Sync + 'static, work: impl FnOnce() -> R + Send) -> R {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads());
    let Ok(pool) = pool.start_handler(move |_| prepare()).build() else { return work() };
    let (ending, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let _ending = ending;
            pool.install(work)
        });
        while ended.recv_timeout(SERVE_EVERY) == Err(RecvTimeoutError::Timeout) {
            rayon::yield_now();
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
