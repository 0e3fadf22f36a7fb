//! What a request does when the budget is short.

use std::time::{Duration, Instant};

use crate::arena::Shortfall;

use super::Budget;

/// How long a request waits when memory is being released, but others keep getting it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Frees memory on behalf of one request.
pub(crate) trait Evict {
    /// Says whether anything changed that makes another attempt worthwhile.
    fn evict(&mut self, shortfall: &Shortfall) -> bool;
}

/// Repeats `attempt`, evicting in between, until it succeeds or nothing more can go.
pub(crate) fn with_eviction<T>(
    mut evictor: impl Evict,
    mut attempt: impl FnMut() -> Result<T, Shortfall>,
) -> Option<T> {
    loop {
        match attempt() {
            Ok(granted) => return Some(granted),
            Err(shortfall) if evictor.evict(&shortfall) => {}
            // Another thread's eviction may have ended between the attempt and ours.
            Err(_) => return attempt().ok(),
        }
    }
}

/// Repeats `attempt` while other threads release memory, and for `patience` after they last did.
///
/// It polls, since dropping a pin must stay one atomic decrement with nobody to wake. It gives
/// up in the end, because the caller itself may hold the pins that it is waiting for.
pub(crate) fn wait_for<T>(budget: &Budget, patience: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    let mut progressed = started;
    let mut pause = Duration::from_micros(50);
    loop {
        if let Some(granted) = attempt() {
            return Some(granted);
        }
        // Taken now, so that what the attempt itself took and freed does not pass for progress.
        let releases = budget.arena.releases();
        crate::sync::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(5));
        if budget.arena.releases() != releases {
            progressed = Instant::now();
        }
        if progressed.elapsed() > patience || started.elapsed() > LONGEST_WAIT {
            return None;
        }
    }
}
