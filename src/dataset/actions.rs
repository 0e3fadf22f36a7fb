//! Actions, which compute partitions in parallel on the current rayon pool.

use std::convert::Infallible;
use std::ops::Range;

use crate::codec::Records;
use crate::column::{ColumnRef, Filter};
use crate::store::plan_for;
use crate::{BoxError, Error, Record, Scan};

use super::cursor::Cursor;
use super::handle::failed;
use super::stack::with_stack;
use super::{Dataset, nesting};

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
    /// The same as [`Dataset::count`].
    pub fn collect(&self) -> Result<Vec<T>, Error> {
        self.first_of(0..self.partitions(), usize::MAX)
    }

    /// The first `count` items. It reads the first partition, then the first 4, the first 16 and so on, until it
    /// has enough.
    ///
    /// # Errors
    /// The same as [`Dataset::count`].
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
    /// The same as [`Dataset::count`].
    pub fn fold<A: Send>(
        &self,
        start: impl Fn() -> A + Sync,
        add: impl Fn(A, T::View<'_>) -> A + Sync,
        merge: impl Fn(A, A) -> A,
    ) -> Result<A, Error> {
        self.try_fold(start, |sum, item| Ok::<_, Infallible>(add(sum, item)), |left, right| Ok(merge(left, right)))
    }

    /// Like [`Dataset::fold`], for closures that can fail.
    ///
    /// # Errors
    /// The same as [`Dataset::count`].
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
    /// The same as [`Dataset::count`]. Some items may have been visited before the error.
    pub fn for_each(&self, visit: impl Fn(T::View<'_>) + Sync) -> Result<(), Error> {
        self.fold(|| (), |(), item| visit(item), |(), ()| ())
    }

    /// Like [`Dataset::for_each`], for a closure that can fail.
    ///
    /// # Errors
    /// The same as [`Dataset::count`].
    pub fn try_for_each<E: Into<BoxError>>(
        &self,
        visit: impl Fn(T::View<'_>) -> Result<(), E> + Sync,
    ) -> Result<(), Error> {
        self.try_fold(|| (), |(), item| visit(item), |(), ()| Ok(()))
    }

    /// Runs `task` on a [scan](crate::Reader::scan) of each partition, and returns the results in order. A dataset that
    /// is persisted at a serialized level is scanned as it is packed.
    ///
    /// ```
    /// use offheap::column::col;
    /// use offheap::{BlockManager, Dataset, StorageLevel};
    ///
    /// let store = BlockManager::builder().memory(64 << 20).build()?;
    /// let pairs = Dataset::from_fn(&store, 4, |part| (0..10_000_i64).map(move |number| (i64::from(part), number)));
    /// pairs.persist(StorageLevel::MEMORY_ONLY_SER)?;
    /// let counts = pairs.scan([1], &col(0).ge(2).and(col(1).lt(10)), |scan| {
    ///     let mut count = 0;
    ///     while let Some(batch) = scan.next_batch()? {
    ///         count += batch.len();
    ///     }
    ///     Ok(count)
    /// })?;
    /// assert_eq!(counts, [0, 0, 10, 10]);
    /// # Ok::<(), offheap::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`Reader::scan`](crate::Reader::scan) and of `task`, or a partition cannot be computed.
    pub fn scan<R: Send>(
        &self,
        columns: impl IntoIterator<Item: Into<ColumnRef>>,
        filter: &Filter,
        task: impl Fn(&mut Scan<'_, Records<T>>) -> Result<R, Error> + Sync,
    ) -> Result<Vec<R>, Error> {
        let plan = plan_for(&Records::<T>::new(), columns, filter)?;
        self.run_each(0..self.partitions(), |partition| self.node.scan(partition, plan.clone(), &task))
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
        self.run_each(partitions, |partition| task(partition, self.node.open(partition)?))
    }

    fn run_each<R: Send>(
        &self,
        partitions: Range<u32>,
        task: impl Fn(u32) -> Result<R, Error> + Sync,
    ) -> Result<Vec<R>, Error> {
        nesting::run_action(
            partitions,
            |partition| Error::Cycle { block: self.id().partition(partition) },
            |partition| with_stack(|| task(partition)),
        )
    }
}
