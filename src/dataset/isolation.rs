//! Running work where it cannot steal its caller's other jobs.
//!
//! A rayon thread that waits runs other jobs on top of its own stack. Usually that only delays the job that is
//! waiting. But a stolen job that needs the block which the waiting job is filling must compute that block again,
//! and a stolen action appears to be nested in the waiting one.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::store::Heartbeat;

/// Work that reports no progress for this long may be waiting for the caller's pool, so the caller then runs one of
/// that pool's jobs. Doing so sooner would start every queued partition at once.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs `work` in a pool of its own, on each of whose threads `prepare` runs first.
pub(super) fn isolated<R: Send>(prepare: impl Fn() + Send + Sync + 'static, work: impl FnOnce() -> R + Send) -> R {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads());
    let Ok(pool) = pool.start_handler(move |_| prepare()).build() else { return work() };
    let ((starting, running), mut outcome) = (mpsc::channel(), None);
    pool.in_place_scope(|scope| {
        scope.spawn(|_| {
            let starting = starting;
            let _ = starting.send(Heartbeat::of_this_thread());
            outcome = Some(work());
        });
        let Ok(heartbeat) = running.recv() else { return };
        let mut last_beat = heartbeat.beats();
        while matches!(running.recv_timeout(STALL_TIMEOUT), Err(RecvTimeoutError::Timeout)) {
            if std::mem::replace(&mut last_beat, heartbeat.beats()) == last_beat {
                rayon::yield_now();
            }
        }
    });
    outcome.expect("the scope passes a panic on")
}
