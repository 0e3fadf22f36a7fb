//! Steps whose closures read whole partitions of their parents.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};

use crate::{BlockManager, BoxError, Error, Record};

use super::Dataset;
use super::cursor::Cursor;
use super::handle::{cursor_of, infallible};
use super::node::{AnyNode, Node, Step};

/// The items of one partition of a parent.
///
/// If reading them fails, the iterator ends early and the step fails with that error, whatever its closure returns.
/// So a result computed from part of the input is never taken for a whole one.
pub struct Items<T: Record> {
    cursor: Cursor<T>,
    failure: Failure,
}

/// The first failure of any input of one partition's computation.
#[derive(Clone, Default)]
pub struct Failure(Arc<OnceLock<Error>>);

impl Failure {
    fn check(&self) -> Result<(), Error> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs a user's closure. If an input failed, that error replaces the closure's result, and even its panic: the
    /// closure may have unwrapped the first of items that ended early.
    fn guard<T>(&self, run: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let outcome = panic::catch_unwind(AssertUnwindSafe(run));
        self.check().and_then(|()| outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)))
    }
}

impl<T: Record> Items<T> {
    /// Calls `visit` with a view of each remaining item, which copies none of them.
    pub fn for_each_view(mut self, mut visit: impl FnMut(T::View<'_>)) {
        let visited = self.cursor.try_for_each(|item| {
            visit(item);
            Ok(())
        });
        visited.unwrap_or_else(|error| self.fail(error));
    }

    fn fail(&mut self, error: Error) {
        self.failure.0.get_or_init(|| error);
        self.cursor = Cursor::empty();
    }
}

impl<T: Record> Iterator for Items<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.cursor.next_item().map_err(|error| self.fail(error)).ok().flatten()
    }
}

/// A parent dataset, as the closure of [`Dataset::from_parents`] sees it. Use it only in that call and in the
/// iterator that the call returns.
pub struct Parent<T: Record> {
    node: Arc<Node<T>>,
    failure: Failure,
}

impl<T: Record> Parent<T> {
    /// The number of its partitions.
    pub fn partitions(&self) -> u32 {
        self.node.header.partitions
    }

    /// Reads a partition. One that does not exist fails the step.
    pub fn read(&self, partition: u32) -> Items<T> {
        let mut items = Items { cursor: Cursor::empty(), failure: self.failure.clone() };
        let opened = self.failure.check().and_then(|()| {
            if partition >= self.partitions() {
                let (dataset, count) = (self.node.header.describe(), self.partitions());
                return Err(Error::Partitions {
                    reason: format!("{dataset} has {count} partitions, so {partition} is not one of them"),
                });
            }
            self.node.open(partition)
        });
        match opened {
            Ok(cursor) => items.cursor = cursor,
            Err(error) => items.fail(error),
        }
        items
    }
}

/// The parents of [`Dataset::from_parents`]: a `&Dataset`, or a pair, triple or `Vec` of parents.
pub trait Parents {
    /// The same shape, with a [`Parent`] for each dataset.
    type Inputs: Send + Sync + 'static;

    #[doc(hidden)]
    fn link(self, linked: &mut Linked) -> Self::Inputs;

    #[doc(hidden)]
    fn reporting_to(inputs: &Self::Inputs, failure: &Failure) -> Self::Inputs;
}

/// Collects the parents of a step. Other crates cannot name this type, which seals [`Parents`].
pub struct Linked(Vec<Arc<dyn AnyNode>>);

impl<T: Record> Parents for &Dataset<T> {
    type Inputs = Parent<T>;

    fn link(self, linked: &mut Linked) -> Parent<T> {
        linked.0.push(Arc::clone(&self.node) as _);
        Parent { node: Arc::clone(&self.node), failure: Failure::default() }
    }

    fn reporting_to(parent: &Parent<T>, failure: &Failure) -> Parent<T> {
        Parent { node: Arc::clone(&parent.node), failure: failure.clone() }
    }
}

impl<P: Parents> Parents for Vec<P> {
    type Inputs = Vec<P::Inputs>;

    fn link(self, linked: &mut Linked) -> Self::Inputs {
        self.into_iter().map(|parents| parents.link(linked)).collect()
    }

    fn reporting_to(inputs: &Self::Inputs, failure: &Failure) -> Self::Inputs {
        inputs.iter().map(|input| P::reporting_to(input, failure)).collect()
    }
}

macro_rules! tuple {
    ($($name:ident $index:tt)+) => {
        impl<$($name: Parents),+> Parents for ($($name,)+) {
            type Inputs = ($($name::Inputs,)+);

            fn link(self, linked: &mut Linked) -> Self::Inputs {
                ($(self.$index.link(linked),)+)
            }

            fn reporting_to(inputs: &Self::Inputs, failure: &Failure) -> Self::Inputs {
                ($($name::reporting_to(&inputs.$index, failure),)+)
            }
        }
    };
}

tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);

impl<T: Record> Dataset<T> {
    /// The general step: each partition is computed from its number and any partitions of `parents`.
    ///
    /// ```
    /// # use offheap::{BlockManager, Dataset};
    /// # let store = BlockManager::builder().memory(8 << 20).build()?;
    /// let numbers = Dataset::from_collection(&store, 3, 0..6_u32).cache()?;
    /// let by_parity = Dataset::from_parents(&store, &numbers, 2, |parity, numbers| {
    ///     (0..numbers.partitions()).flat_map(move |partition| numbers.read(partition)).filter(move |n| n % 2 == parity)
    /// });
    /// assert_eq!(by_parity.collect()?, [0, 2, 4, 1, 3, 5]);
    /// # Ok::<(), offheap::Error>(())
    /// ```
    pub fn from_parents<P: Parents, I>(
        store: &BlockManager,
        parents: P,
        partitions: u32,
        compute: impl Fn(u32, P::Inputs) -> I + Send + Sync + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = T, IntoIter: Send + 'static>,
    {
        Self::try_from_parents(store, parents, partitions, move |partition, inputs| {
            infallible(compute(partition, inputs))
        })
    }

    /// Like [`Dataset::from_parents`], for a closure that can fail at its start or at any item.
    pub fn try_from_parents<P: Parents, I, E: Into<BoxError>>(
        store: &BlockManager,
        parents: P,
        partitions: u32,
        compute: impl Fn(u32, P::Inputs) -> Result<I, E> + Send + Sync + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = Result<T, E>, IntoIter: Send + 'static>,
    {
        Self::new(store, partitions, step_over("from_parents", parents, None, compute))
    }

    /// Computes each partition from its number and the items of the same partition of this dataset.
    pub fn map_partitions<U: Record, I>(
        &self,
        compute: impl Fn(u32, Items<T>) -> I + Send + Sync + 'static,
    ) -> Dataset<U>
    where
        I: IntoIterator<Item = U, IntoIter: Send + 'static>,
    {
        self.try_map_partitions(move |partition, items| infallible(compute(partition, items)))
    }

    /// Like [`Dataset::map_partitions`], for a closure that can fail at its start or at any item.
    pub fn try_map_partitions<U: Record, I, E: Into<BoxError>>(
        &self,
        compute: impl Fn(u32, Items<T>) -> Result<I, E> + Send + Sync + 'static,
    ) -> Dataset<U>
    where
        I: IntoIterator<Item = Result<U, E>, IntoIter: Send + 'static>,
    {
        let step = step_over("map_partitions", self, Some(0), move |partition, parent: Parent<T>| {
            compute(partition, parent.read(partition))
        });
        Dataset::new(&self.header().store, self.partitions(), step)
    }

    /// Computes each partition from the partitions of the same number in this dataset and in `other`.
    ///
    /// # Errors
    /// The two have different numbers of partitions.
    pub fn zip_partitions<O: Record, U: Record, I>(
        &self,
        other: &Dataset<O>,
        compute: impl Fn(Items<T>, Items<O>) -> I + Send + Sync + 'static,
    ) -> Result<Dataset<U>, Error>
    where
        I: IntoIterator<Item = U, IntoIter: Send + 'static>,
    {
        self.try_zip_partitions(other, move |left, right| infallible(compute(left, right)))
    }

    /// Like [`Dataset::zip_partitions`], for a closure that can fail at its start or at any item.
    ///
    /// # Errors
    /// The two datasets have different numbers of partitions.
    pub fn try_zip_partitions<O: Record, U: Record, I, E: Into<BoxError>>(
        &self,
        other: &Dataset<O>,
        compute: impl Fn(Items<T>, Items<O>) -> Result<I, E> + Send + Sync + 'static,
    ) -> Result<Dataset<U>, Error>
    where
        I: IntoIterator<Item = Result<U, E>, IntoIter: Send + 'static>,
    {
        if self.partitions() != other.partitions() {
            return Err(Error::Partitions {
                reason: format!("{self:?} and {other:?} cannot be zipped: they need equally many partitions"),
            });
        }
        let deeper = usize::from(other.header().depth > self.header().depth);
        let compute = move |partition, (left, right): (Parent<T>, Parent<O>)| {
            compute(left.read(partition), right.read(partition))
        };
        Ok(Dataset::new(
            &self.header().store,
            self.partitions(),
            step_over("zip_partitions", (self, other), Some(deeper), compute),
        ))
    }
}

/// A step that computes each partition from `parents`. If `aligned` is given, partition `p` is sure to read
/// partition `p` of the parent at that index.
fn step_over<T: Record, P: Parents, I, E: Into<BoxError>>(
    label: &str,
    parents: P,
    aligned: Option<usize>,
    compute: impl Fn(u32, P::Inputs) -> Result<I, E> + Send + Sync + 'static,
) -> Step<T>
where
    I: IntoIterator<Item = Result<T, E>, IntoIter: Send + 'static>,
{
    let mut linked = Linked(Vec::new());
    let inputs = parents.link(&mut linked);
    Step::new(
        label,
        linked.0,
        move |partition| Some((aligned?, partition)),
        move |id, partition| {
            let failure = Failure::default();
            let mut output = failure.guard(|| cursor_of(id, compute(partition, P::reporting_to(&inputs, &failure))))?;
            Ok(Cursor::new(move || failure.guard(|| output.take_batch())))
        },
    )
}

impl<T: Record> Clone for Parent<T> {
    fn clone(&self) -> Self {
        Self { node: Arc::clone(&self.node), failure: self.failure.clone() }
    }
}

impl<T: Record> fmt::Debug for Parent<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Parent({})", self.node.header.describe())
    }
}

impl<T: Record> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").finish_non_exhaustive()
    }
}
