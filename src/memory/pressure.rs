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
) -> Result<T, Shortfall> {
    loop {
        match attempt() {
            Ok(granted) => return Ok(granted),
            Err(shortfall) if evictor.evict(&shortfall) => {}
            // Another thread's eviction may have ended between the attempt and ours.
            Err(_) => return attempt(),
        }
    }
}

/// Repeats `attempt` while it has hope, and for `patience` after it last had.
///
/// There is hope when the shortfall is smaller than ever before, or when the bytes that are `coming_back` would cover
/// it and memory is being released. Other threads' traffic alone is none, or a request that can never fit would wait for as
/// long as the store is busy. It polls, so that dropping a pin has nobody to wake. It gives up in the end,
/// because the caller itself may hold the pins that it is waiting for.
pub(crate) fn wait_for<T>(
    budget: &Budget,
    patience: Duration,
    coming_back: impl Fn() -> usize,
    mut attempt: impl FnMut() -> Result<T, Shortfall>,
) -> Option<T> {
    let started = Instant::now();
    let (mut last_hope, mut smallest, mut pause) = (started, usize::MAX, Duration::from_micros(50));
    loop {
        let missing = match attempt() {
            Ok(granted) => return Some(granted),
            Err(shortfall) => shortfall.bytes,
        };
        // Taken now, so that what the attempt itself took and freed does not count.
        let (releases, is_in_transit) = (budget.arena.releases(), missing <= coming_back());
        crate::sync::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(5));
        if missing < smallest || is_in_transit && budget.arena.releases() != releases {
            (last_hope, smallest) = (Instant::now(), smallest.min(missing));
        }
        if last_hope.elapsed() >= patience || started.elapsed() > LONGEST_WAIT {
            return None;
        }
    }
}
