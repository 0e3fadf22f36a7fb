//! A batch of items on its way from one step to the next: owned objects, or a view of a stored chunk or a
//! collection.

use std::ops::Range;
use std::sync::Arc;
use std::vec;

use crate::codec::Records;
use crate::{Pinned, Record};

pub(super) enum Batch<T: Record> {
    Owned(vec::IntoIter<T>),
    Chunk(Pinned<Records<T>>),
    Collection(Arc<Vec<T>>, Range<usize>),
    /// The indices of the items that a filter kept in a chunk or collection. The items are not copied.
    Filtered(Box<Batch<T>>, vec::IntoIter<usize>),
}

impl<T: Record> Batch<T> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Owned(items) => items.len(),
            Self::Chunk(chunk) => chunk.len(),
            Self::Collection(_, range) => range.len(),
            Self::Filtered(_, indices) => indices.len(),
        }
    }

    /// Passes the items to `take` in order until it returns `false`, and returns how many it accepted. The batch is
    /// not advanced.
    #[inline]
    pub(super) fn visit_while<E>(&self, mut take: impl FnMut(T::View<'_>) -> Result<bool, E>) -> Result<usize, E> {
        let mut taken = 0;
        let mut offer = |view: T::View<'_>| match take(view) {
            Ok(true) => {
                taken += 1;
                Ok(())
            }
            Ok(false) => Err(None),
            Err(error) => Err(Some(error)),
        };
        let stopped = match self {
            Self::Owned(items) => items.as_slice().iter().try_for_each(|item| offer(item.view())),
            Self::Chunk(chunk) => chunk.try_for_each(offer),
            Self::Collection(items, range) => items[range.clone()].iter().try_for_each(|item| offer(item.view())),
            Self::Filtered(from, indices) => indices.as_slice().iter().try_for_each(|&index| offer(from.get(index))),
        };
        stopped.err().flatten().map_or(Ok(taken), Err)
    }

    /// Leaves out the first `count` items.
    pub(super) fn advance(&mut self, count: usize) {
        let Some(last) = count.checked_sub(1) else { return };
        match self {
            Self::Owned(items) => drop(items.nth(last)),
            Self::Chunk(chunk) => chunk.advance(count),
            Self::Collection(_, range) => range.start += count,
            Self::Filtered(_, indices) => drop(indices.nth(last)),
        }
    }

    /// The first item, moved out or copied.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        if let Self::Owned(items) = self {
            return items.next();
        }
        let item = (self.len() > 0).then(|| T::from_view(self.get(0)))?;
        self.advance(1);
        Some(item)
    }

    #[inline]
    pub(super) fn filter<E>(self, keeps: impl Fn(T::View<'_>) -> Result<bool, E>) -> Result<Self, E> {
        let mut verdicts = Vec::with_capacity(self.len());
        self.visit_while(|view| keeps(view).map(|verdict| verdicts.push(verdict)).map(|()| true))?;
        Ok(match self {
            Self::Owned(items) => Self::Owned(kept(items, verdicts)),
            Self::Filtered(from, indices) => Self::Filtered(from, kept(indices, verdicts)),
            whole => Self::Filtered(Box::new(whole), kept(0.., verdicts)),
        })
    }

    #[inline]
    fn get(&self, index: usize) -> T::View<'_> {
        match self {
            Self::Owned(items) => items.as_slice()[index].view(),
            Self::Chunk(chunk) => chunk.get(index).expect("the index is within the batch"),
            Self::Collection(items, range) => items[range.start + index].view(),
            Self::Filtered(from, indices) => from.get(indices.as_slice()[index]),
        }
    }
}

fn kept<T>(items: impl Iterator<Item = T>, verdicts: Vec<bool>) -> vec::IntoIter<T> {
    items.zip(verdicts).filter_map(|(item, is_kept)| is_kept.then_some(item)).collect::<Vec<_>>().into_iter()
}
