//! Tracks how deeply actions run inside one another's closures, to detect datasets that depend on each other.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use crate::Error;
use crate::store::inherited_fills;

use super::isolation::isolated;

/// A dependency cycle runs through actions in closures, on any threads, and perhaps on new datasets each time
/// round. So it cannot be found in the graph. Its one reliable sign is that actions nest without end.
///
/// An action that a waiting rayon thread steals also appears nested. So at each multiple of this depth, an action
/// moves to a new pool, which has no other actions to steal.
const ISOLATING_DEPTH: usize = 32;
/// Actions nested deeper than this, through several such pools, are reported as a cycle.
const MAX_NESTED_ACTIONS: usize = 4 * ISOLATING_DEPTH;

#[derive(Clone, Default)]
struct Nesting {
    depth: usize,
    /// Shared by the outermost action and all those inside it, so that they all fail once one finds a cycle.
    is_cyclic: Arc<AtomicBool>,
    /// This thread belongs to a pool that [`isolate_fill`] made, and no action has begun inside that fill.
    is_in_isolated_fill: bool,
}

thread_local! {
    /// The nesting of the action whose task this thread is running, if any.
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

/// Runs a fill in a pool of its own, so that it cannot steal a job that needs the block being filled. The fills of
/// its ancestors share that pool.
pub(super) fn isolate_fill<R: Send>(fill: impl FnOnce() -> R + Send) -> R {
    match NESTING.with_borrow(Clone::clone).unwrap_or_default() {
        Nesting { is_in_isolated_fill: true, .. } => fill(),
        nesting => isolated(inheriting(Nesting { is_in_isolated_fill: true, ..nesting }), fill),
    }
}

/// Returns a start handler that makes a new pool's threads count as inside this thread's action and fills.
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
