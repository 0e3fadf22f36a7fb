//! Items on their way into a block. A source is called once for each chunk, not for each item, so
//! it can be boxed at no cost to the loop that encodes.

use crate::codec::objects::Segment;
use crate::codec::{Codec, Encode, ItemError};
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, SpaceNeeded};
use crate::store::types::{BlockId, BoxError, Error};

/// Why a source gave no item.
pub(crate) enum Fault {
    Item(ItemError),
    Producer(BoxError),
}

impl Fault {
    pub(crate) fn in_block(self, block: &BlockId) -> Error {
        match self {
            Self::Item(ItemError::Row(error)) => Error::Row(error),
            Self::Item(ItemError::Archive(reason)) => Error::Archive { block: block.clone(), reason },
            // A store's error from a nested request stays what it is, so that callers can match on it.
            Self::Producer(cause) => match cause.downcast::<Error>() {
                Ok(nested) => *nested,
                Err(cause) => Error::Producer { block: block.clone(), cause: cause.into() },
            },
        }
    }
}

pub(crate) trait Source<C: Codec> {
    /// Encodes items until one does not fit, which it keeps for the next call, or none is left.
    fn encode(&mut self, codec: &C, layout: Layout, table: &mut ChunkBuilder<'_>)
    -> Result<Option<SpaceNeeded>, Fault>;

    /// Offers the item that did not fit, if it is one payload. It is dropped if `take` says that it took it.
    fn offer_payload(&mut self, _take: &mut dyn FnMut(&[u8]) -> Result<bool, Error>) -> Result<bool, Error> {
        Ok(false)
    }

    /// Adds objects until the segment is full, and says whether there may be more.
    fn gather(&mut self, segment: &mut Segment<C::Object>, target: usize) -> Result<bool, Fault>;
}

pub(crate) type BoxedSource<'p, C> = Box<dyn Source<C> + Send + 'p>;

impl<C: Codec> Source<C> for BoxedSource<'_, C> {
    fn encode(
        &mut self,
        codec: &C,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, Fault> {
        (**self).encode(codec, layout, table)
    }

    fn offer_payload(&mut self, take: &mut dyn FnMut(&[u8]) -> Result<bool, Error>) -> Result<bool, Error> {
        (**self).offer_payload(take)
    }

    fn gather(&mut self, segment: &mut Segment<C::Object>, target: usize) -> Result<bool, Fault> {
        (**self).gather(segment, target)
    }
}

/// Computes a block from its start, as often as it is called.
pub(crate) type Producer<'p, C> = Box<dyn FnMut() -> Result<BoxedSource<'p, C>, Fault> + Send + 'p>;

/// The items of an iterator.
pub(crate) struct Feed<I, T> {
    items: I,
    pending: Option<T>,
}

impl<I: Iterator<Item = Result<T, E>>, T, E: Into<BoxError>> Feed<I, T> {
    #[inline]
    pub(crate) fn new(items: I) -> Self {
        Self { items, pending: None }
    }

    #[inline(always)]
    fn next(&mut self) -> Result<Option<T>, Fault> {
        match self.pending.take() {
            None => self.items.next().transpose().map_err(|error| Fault::Producer(error.into())),
            pending => Ok(pending),
        }
    }
}

impl<C: Codec, I: Iterator<Item = Result<T, E>>, T: Encode<C>, E: Into<BoxError>> Source<C> for Feed<I, T> {
    #[inline]
    fn encode(
        &mut self,
        codec: &C,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, Fault> {
        while let Some(mut item) = self.next()? {
            if let Some(needs) = item.encode(codec, layout, table).map_err(Fault::Item)? {
                self.pending = Some(item);
                return Ok(Some(needs));
            }
        }
        Ok(None)
    }

    fn offer_payload(&mut self, take: &mut dyn FnMut(&[u8]) -> Result<bool, Error>) -> Result<bool, Error> {
        let is_taken = self.pending.as_ref().and_then(T::as_payload).map_or(Ok(false), take)?;
        self.pending.take_if(|_| is_taken);
        Ok(is_taken)
    }

    #[inline]
    fn gather(&mut self, segment: &mut Segment<C::Object>, target: usize) -> Result<bool, Fault> {
        while let Some(item) = self.next()? {
            segment.push(item.into_object());
            if segment.is_full(target) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Items that cannot fail, in the form of those that can.
#[inline]
pub(crate) fn infallible<I: Iterator>(items: I) -> impl Iterator<Item = Result<I::Item, std::convert::Infallible>> {
    items.map(Ok)
}
