//! Actions, which compute partitions in parallel on the current rayon pool.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use crate::store::inherited_fills;
use crate::{BoxError, Error, Record};

use super::cursor::Cursor;
use super::handle::failed;
use super::isolation::isolated;
use super::{Dataset, with_stack};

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

impl<T: Record> Dataset<T> {
    /// The number of items.
    ///
    /// # Errors
    /// Every action fails if a closure does, if a partition can be neither read nor computed, or if
    /// datasets need each other ([`Error::Cycle`]).
    pub fn count(&self) -> Result<u64, Error> {
        let counts = self.run(0..self.partitions(), |_, mut cursor| {
            std::iter::from_fn(|| cursor.take_batch().transpose())
                .map(|batch| Ok(batch?.len() as u64))
                .sum::<Result<u64, Error>>()
        });
        Ok(counts?.into_iter().sum())
    }

    /// Every item, in order. The `Vec` is outside the store's budget.
    ///
    /// # Errors
    /// As [`Dataset::count`].
    pub fn collect(&self) -> Result<Vec<T>, Error> {
        self.first_of(0..self.partitions(), usize::MAX)
    }

    /// The first `count` items. It reads one partition, and then four times as many each time that
    /// it needs more.
    ///
    /// # Errors
    /// As [`Dataset::count`].
    pub fn take(&self, count: usize) -> Result<Vec<T>, Error> {
        let (mut items, mut next) = (Vec::new(), 0);
        while items.len() < count && next < self.partitions() {
            let end = next.saturating_mul(4).clamp(1, self.partitions());
            items.extend(self.first_of(next..end, count - items.len())?);
            next = end;
        }
        Ok(items)
    }

    /// Folds each partition from its own `start()`, and merges the results in the partitions' order.
    ///
    /// # Errors
    /// As [`Dataset::count`].
    pub fn fold<A: Send>(
        &self,
        start: impl Fn() -> A + Sync,
        add: impl Fn(A, T::View<'_>) -> A + Sync,
        merge: impl Fn(A, A) -> A,
    ) -> Result<A, Error> {
        self.try_fold(start, |sum, item| Ok::<_, Infallible>(add(sum, item)), |left, right| Ok(merge(left, right)))
    }

    /// As [`Dataset::fold`], for closures that can fail.
    ///
    /// # Errors
    /// As [`Dataset::count`].
    pub fn try_fold<A: Send, E: Into<BoxError>>(
        &self,
        start: impl Fn() -> A + Sync,
        add: impl Fn(A, T::View<'_>) -> Result<A, E> + Sync,
        merge: impl Fn(A, A) -> Result<A, E>,
    ) -> Result<A, Error> {
        let sums = self.run(0..self.partitions(), |partition, mut cursor| {
            let mut sum = Some(start());
            cursor.try_for_each(|item| {
                sum = sum
                    .take()
                    .map(|sum| add(sum, item))
                    .transpose()
                    .map_err(|error| failed(&self.id().partition(partition), error))?;
                Ok(())
            })?;
            Ok(sum)
        })?;
        let mut sums = sums.into_iter().flatten();
        let first = sums.next().unwrap_or_else(&start);
        sums.zip(1..).try_fold(first, |left, (right, partition)| {
            merge(left, right).map_err(|error| failed(&self.id().partition(partition), error))
        })
    }

    /// Calls `visit` with each item: in order within a partition, and on many partitions at once.
    ///
    /// # Errors
    /// As [`Dataset::count`]. Some items may have been visited before the error.
    pub fn for_each(&self, visit: impl Fn(T::View<'_>) + Sync) -> Result<(), Error> {
        self.fold(|| (), |(), item| visit(item), |(), ()| ())
    }

    /// As [`Dataset::for_each`], for a closure that can fail.
    ///
    /// # Errors
    /// As that.
    pub fn try_for_each<E: Into<BoxError>>(
        &self,
        visit: impl Fn(T::View<'_>) -> Result<(), E> + Sync,
    ) -> Result<(), Error> {
        self.try_fold(|| (), |(), item| visit(item), |(), ()| Ok(()))
    }

    fn first_of(&self, partitions: Range<u32>, count: usize) -> Result<Vec<T>, Error> {
        let parts = self.run(partitions, |_, mut cursor| {
            std::iter::from_fn(|| cursor.next_item().transpose()).take(count).collect::<Result<Vec<T>, Error>>()
        });
        Ok(parts?.into_iter().flatten().take(count).collect())
    }

    /// Runs `task` on each partition. After a failure no more are started.
    pub(super) fn run<R: Send>(
        &self,
        partitions: Range<u32>,
        task: impl Fn(u32, Cursor<T>) -> Result<R, Error> + Sync,
    ) -> Result<Vec<R>, Error> {
        let mut nesting = NESTING.with_borrow(Clone::clone).unwrap_or_default();
        (nesting.depth, nesting.is_in_isolated_fill) = (nesting.depth + 1, false);
        let run_one = |partition| {
            let is_too_deep = nesting.depth > MAX_NESTED_ACTIONS;
            if nesting.is_cyclic.fetch_or(is_too_deep, Ordering::Relaxed) || is_too_deep {
                return Err(Error::Cycle { block: self.id().partition(partition) });
            }
            let _outer = Restore(NESTING.replace(Some(nesting.clone())));
            with_stack(|| task(partition, self.node.open(partition)?))
        };
        let run_all = || partitions.into_par_iter().with_max_len(1).map(run_one).collect();
        if nesting.depth.is_multiple_of(ISOLATING_DEPTH) {
            isolated(inheriting(nesting.clone()), run_all)
        } else {
            run_all()
        }
    }
}
