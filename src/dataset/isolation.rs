//! Running work where it cannot steal its caller's other jobs.
//!
//! A rayon thread that waits runs other jobs on top of its stack. Usually that only delays what lies
//! below. But a job that needs a block which is being filled below it must compute that block again,
//! and an action that is stolen looks nested in the one below it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::store::Heartbeat;

/// Work that is silent this long may be waiting for the caller's pool, so the caller runs a job of
/// that. Doing so sooner would start every queued partition at once.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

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
        while matches!(running.recv_timeout(LONGEST_SILENCE), Err(RecvTimeoutError::Timeout)) {
            if std::mem::replace(&mut last_beat, heartbeat.beats()) == last_beat {
                rayon::yield_now();
            }
        }
    });
    outcome.expect("the scope passes a panic on")
}
