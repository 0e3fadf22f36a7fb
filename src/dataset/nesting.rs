//! Tracks how deeply actions run inside one another's closures, to detect datasets that depend on each other.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use crate::Error;
use crate::store::inherited_fills;

use super::isolation::isolated;

/// Datasets that need each other do so through actions in their closures, on any threads, and
/// perhaps on new datasets each time round. What they all share is that the actions nest for ever.
///
/// Stolen actions nest too. So at this depth an action moves to a pool where there are none to steal.
const ISOLATING_DEPTH: usize = 32;
/// Only what goes on nesting there, so many times over, is a cycle.
const MAX_NESTED_ACTIONS: usize = 4 * ISOLATING_DEPTH;

#[derive(Clone, Default)]
struct Nesting {
    depth: usize,
    /// Shared by all the actions inside the outermost, so that one finding ends them all.
    is_cyclic: Arc<AtomicBool>,
    /// This thread's pool was made for a fill, and no action has begun inside that.
    is_in_isolated_fill: bool,
}

thread_local! {
    /// That of the action whose task this thread is running.
    static NESTING: RefCell<Option<Nesting>> = const { RefCell::new(None) };
}

pub(super) fn is_running() -> bool {
    NESTING.with_borrow(Option::is_some)
}

/// Runs an action's `task` on each partition in parallel, one level deeper than the caller's action, if any.
/// If actions nest too deep, it fails with `cycle_error`.
pub(super) fn run_action<R: Send>(
    partitions: Range<u32>,
    cycle_error: impl Fn(u32) -> Error + Sync,
    task: impl Fn(u32) -> Result<R, Error> + Sync,
) -> Result<Vec<R>, Error> {
    let mut nesting = NESTING.with_borrow(Clone::clone).unwrap_or_default();
    (nesting.depth, nesting.is_in_isolated_fill) = (nesting.depth + 1, false);
    let run_one = |partition| {
        let is_too_deep = nesting.depth > MAX_NESTED_ACTIONS;
        if nesting.is_cyclic.fetch_or(is_too_deep, Ordering::Relaxed) || is_too_deep {
            return Err(cycle_error(partition));
        }
        let _outer = Restore(NESTING.replace(Some(nesting.clone())));
        task(partition)
    };
    let run_all = || partitions.into_par_iter().with_max_len(1).map(run_one).collect();
    if nesting.depth.is_multiple_of(ISOLATING_DEPTH) {
        isolated(inheriting(nesting.clone()), run_all)
    } else {
        run_all()
    }
}

/// Runs a fill where it steals no job that could need it. The fills of its ancestors share that pool.
pub(super) fn isolate_fill<R: Send>(fill: impl FnOnce() -> R + Send) -> R {
    match NESTING.with_borrow(Clone::clone).unwrap_or_default() {
        Nesting { is_in_isolated_fill: true, .. } => fill(),
        nesting => isolated(inheriting(Nesting { is_in_isolated_fill: true, ..nesting }), fill),
    }
}

/// Makes a new pool's threads count as inside this thread's action and fills.
fn inheriting(nesting: Nesting) -> impl Fn() + Send + Sync + 'static {
    let inherit_fills = inherited_fills();
    move || {
        NESTING.set(Some(nesting.clone()));
        inherit_fills();
    }
}

struct Restore(Option<Nesting>);

impl Drop for Restore {
    fn drop(&mut self) {
        NESTING.set(self.0.take());
    }
}
