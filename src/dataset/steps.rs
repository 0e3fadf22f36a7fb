//! Steps that work item by item, or that only regroup partitions.

use std::convert::Infallible;
use std::sync::Arc;

use crate::codec::objects::Segment;
use crate::{BlockId, BoxError, Error, Record};

use super::Dataset;
use super::batch::Batch;
use super::cursor::{BATCH_BYTES, Cursor};
use super::handle::failed;
use super::node::Step;

impl<T: Record> Dataset<T> {
    /// Transforms each item into one new item.
    pub fn map<U: Record>(&self, map: impl Fn(T::View<'_>) -> U + Send + Sync + 'static) -> Dataset<U> {
        self.try_map(move |item| Ok::<_, Infallible>(map(item)))
    }

    /// Like [`Dataset::map`], for a closure that can fail.
    pub fn try_map<U: Record, E: Into<BoxError>>(
        &self,
        map: impl Fn(T::View<'_>) -> Result<U, E> + Send + Sync + 'static,
    ) -> Dataset<U> {
        self.expand("map", move |item, out| map(item).map(|mapped| out.push(mapped)))
    }

    /// Transforms each item into any number of items, which the closure passes to its second argument. All that one
    /// call emits is held in memory together.
    pub fn flat_map<U: Record>(
        &self,
        emit_all: impl Fn(T::View<'_>, &mut dyn FnMut(U)) + Send + Sync + 'static,
    ) -> Dataset<U> {
        self.try_flat_map(move |item, emit| {
            emit_all(item, emit);
            Ok::<_, Infallible>(())
        })
    }

    /// Like [`Dataset::flat_map`], for a closure that can fail.
    pub fn try_flat_map<U: Record, E: Into<BoxError>>(
        &self,
        emit_all: impl Fn(T::View<'_>, &mut dyn FnMut(U)) -> Result<(), E> + Send + Sync + 'static,
    ) -> Dataset<U> {
        self.expand("flat_map", move |item, out| emit_all(item, &mut |emitted| out.push(emitted)))
    }

    /// The items that `keeps` accepts. Stored rows pass through without being decoded.
    pub fn filter(&self, keeps: impl Fn(T::View<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.try_filter(move |item| Ok::<_, Infallible>(keeps(item)))
    }

    /// Like [`Dataset::filter`], for a closure that can fail.
    pub fn try_filter<E: Into<BoxError>>(
        &self,
        keeps: impl Fn(T::View<'_>) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.batch_by_batch("filter", move |id, input| {
            input.take_batch()?.map(|batch| batch.filter(&keeps).map_err(|error| failed(id, error))).transpose()
        })
    }

    /// The same items in the same order, in no more than `partitions` partitions (and one at least). Each new
    /// partition joins consecutive partitions of this dataset.
    pub fn coalesce(&self, partitions: u32) -> Self {
        let (parent, before, after) =
            (Arc::clone(&self.node), self.partitions(), partitions.max(1).min(self.partitions()));
        let start_of = move |partition: u32| (u64::from(before) * u64::from(partition) / u64::from(after)) as u32;
        let open = move |_, partition: u32| {
            let (parent, mut rest) = (Arc::clone(&parent), start_of(partition) + 1..start_of(partition + 1));
            let mut input = parent.open(start_of(partition))?;
            Ok(Cursor::new(move || {
                loop {
                    if let Some(batch) = input.take_batch()? {
                        return Ok(Some(batch));
                    }
                    let Some(next) = rest.next() else { return Ok(None) };
                    input = parent.open(next)?;
                }
            }))
        };
        let step = Step::new(
            "coalesce",
            vec![Arc::clone(&self.node) as _],
            move |partition| Some((0, start_of(partition))),
            open,
        );
        Self::new(&self.header().store, after, step)
    }

    fn expand<U: Record, E: Into<BoxError>>(
        &self,
        label: &str,
        expand: impl Fn(T::View<'_>, &mut Segment<U>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Dataset<U> {
        self.batch_by_batch(label, move |id, input| {
            let (Some(batch), mut out) = (input.batch()?, Segment::new()) else { return Ok(None) };
            let taken = batch.visit_while(|item| {
                if out.is_full(BATCH_BYTES) { Ok(false) } else { expand(item, &mut out).map(|()| true) }
            });
            batch.advance(taken.map_err(|error| failed(id, error))?);
            input.release_finished_batch();
            Ok(Some(Batch::Owned(out.objects.into_iter())))
        })
    }

    fn batch_by_batch<U: Record>(
        &self,
        label: &str,
        next: impl Fn(&BlockId, &mut Cursor<T>) -> Result<Option<Batch<U>>, Error> + Send + Sync + 'static,
    ) -> Dataset<U> {
        let (parent, next) = (Arc::clone(&self.node), Arc::new(next));
        let open = move |id, partition| {
            let (mut input, next) = (parent.open(partition)?, Arc::clone(&next));
            Ok(Cursor::new(move || next(&id, &mut input)))
        };
        let step = Step::new(label, vec![Arc::clone(&self.node) as _], |partition| Some((0, partition)), open);
        Dataset::new(&self.header().store, self.partitions(), step)
    }
}
