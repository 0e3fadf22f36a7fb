//! A run of a block's items, held in memory.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::arena::Buffer;
use crate::codec::objects::Segment;
use crate::codec::{Codec, ItemError, Records};
use crate::memory::{InTransit, TransitMark};
use crate::prefetch;
use crate::row::table::{self, ChunkBuilder, SpaceNeeded};
use crate::row::{Layout, Record};

use super::body::{Body, Data, Part};
use super::source::{Fault, Source};

/// One chunk of a block, with any item at hand in constant time.
///
/// It is `Send + Sync + 'static`. While it lives its memory stays readable and charged, even if
/// the block is removed, and a block that is read in place is not evicted.
pub struct Pinned<C: Codec> {
    codec: C,
    layout: Layout,
    holder: Holder,
    /// The holder's items that this covers.
    range: Range<usize>,
}

pub(super) enum Holder {
    /// A part of a stored block.
    Shared(Arc<Body>, usize),
    /// A part that was never stored.
    Owned(Part, #[expect(dead_code, reason = "held for its drop")] Option<TransitMark>),
    /// A chunk that was decompressed or read from disk.
    Loaded(InTransit<Buffer>),
}

enum Items<'a, C: Codec> {
    Chunk(&'a [u8]),
    Objects(&'a [C::Object]),
}

impl<C: Codec> Pinned<C> {
    /// All of a holder's items.
    ///
    /// # Safety
    /// They were written by a codec equal to `codec`, in `layout`, and are not compressed.
    #[inline]
    pub(super) unsafe fn new(codec: C, layout: Layout, holder: Holder) -> Self {
        let len = match &holder {
            Holder::Shared(body, index) => body.parts[*index].items,
            Holder::Owned(part, _) => part.items,
            Holder::Loaded(chunk) => table::item_count(chunk),
        };
        Self { codec, layout, holder, range: 0..len }
    }

    /// Leaves out the first `count` items.
    #[inline]
    pub(super) fn skip(mut self, count: usize) -> Self {
        self.advance(count);
        self
    }

    #[inline]
    pub(crate) fn advance(&mut self, count: usize) {
        self.range.start += count.min(self.len());
    }

    /// The number of items.
    #[inline]
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether there are no items. A reader never gives such a chunk.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// Item `index`, or `None` past the end.
    #[inline]
    pub fn get(&self, index: usize) -> Option<C::View<'_>> {
        self.range.clone().nth(index).map(|index| self.view(&self.items(), index))
    }

    /// The items in order. [`Pinned::for_each`] is faster.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = C::View<'_>> {
        let (items, stride) = (self.items(), self.codec.shape(self.layout).stride);
        self.range.clone().map(move |index| {
            if let Items::Chunk(chunk) = items {
                prefetch_entry(chunk, stride, index);
            }
            self.view(&items, index)
        })
    }

    /// Calls `visit` with each item, choosing among placements and layouts once for them all.
    #[inline]
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(C::View<'a>)) {
        let Ok(()) = self.try_for_each::<std::convert::Infallible>(
            #[inline(always)]
            |item| {
                visit(item);
                Ok(())
            },
        );
    }

    /// As [`Pinned::for_each`], but stops at the first error.
    ///
    /// # Errors
    /// Those of `visit`.
    #[inline]
    pub fn try_for_each<'a, E>(&'a self, mut visit: impl FnMut(C::View<'a>) -> Result<(), E>) -> Result<(), E> {
        // The loops are alike, but in each the compiler knows the form of the views.
        match (self.items(), self.layout) {
            (Items::Objects(objects), _) => {
                for object in &objects[self.range.clone()] {
                    visit(C::view_object(object))?;
                }
            }
            (Items::Chunk(chunk), Layout::Compact) => {
                let stride = self.codec.shape(Layout::Compact).stride;
                for index in self.range.clone() {
                    prefetch_entry(chunk, stride, index);
                    // SAFETY: as in `view`.
                    visit(unsafe { self.codec.view(chunk, Layout::Compact, index) })?;
                }
            }
            (Items::Chunk(chunk), Layout::Spark) => {
                for index in self.range.clone() {
                    // SAFETY: as in `view`.
                    visit(unsafe { self.codec.view(chunk, Layout::Spark, index) })?;
                }
            }
        }
        Ok(())
    }

    /// Some of the items, as a source for another block. `None` if that block's codec differs, or
    /// the range is past the end.
    pub(super) fn source_for(&self, codec: &C, range: Range<usize>) -> Option<Copier<'_, C>> {
        let is_valid = self.codec.schema() == codec.schema() && range.start <= range.end && range.end <= self.len();
        is_valid.then(|| Copier { from: self, rest: self.range.start + range.start..self.range.start + range.end })
    }

    pub(super) fn codec(&self) -> &C {
        &self.codec
    }

    /// `index` must be in `self.range`, and `items` must be `self.items()`.
    #[inline(always)]
    fn view<'a>(&'a self, items: &Items<'a, C>, index: usize) -> C::View<'a> {
        match *items {
            Items::Objects(objects) => C::view_object(&objects[index]),
            // SAFETY: `new` was promised the codec and layout, the range lies within the chunk's
            // items, and every chunk starts a buffer of the arena.
            Items::Chunk(chunk) => unsafe { self.codec.view(chunk, self.layout, index) },
        }
    }

    #[inline]
    fn items(&self) -> Items<'_, C> {
        let part = match &self.holder {
            Holder::Shared(body, index) => &body.parts[*index],
            Holder::Owned(part, _) => part,
            Holder::Loaded(chunk) => return Items::Chunk(chunk),
        };
        match &part.data {
            Data::Chunk(chunk, _) => Items::Chunk(chunk),
            Data::Objects(segment, _) => {
                let segment: &dyn Any = segment.as_ref();
                Items::Objects(&segment.downcast_ref::<Segment<C::Object>>().expect("the codec was checked").objects)
            }
        }
    }
}

/// Asks for an entry that the scan will soon reach. Of a wide one it may need little, so those are left alone.
#[inline(always)]
fn prefetch_entry(chunk: &[u8], stride: usize, index: usize) {
    const AHEAD: usize = 2048;
    if (prefetch::CACHE_LINE / 4..=4 * prefetch::CACHE_LINE).contains(&stride) {
        for line in 0..stride.div_ceil(prefetch::CACHE_LINE) {
            prefetch::for_reading(chunk.as_ptr().wrapping_add(index * stride + AHEAD + line * prefetch::CACHE_LINE));
        }
    }
}

impl<T: Record> Pinned<Records<T>> {
    /// The items as plain objects, if that is how they are held.
    #[inline]
    pub fn objects(&self) -> Option<&[T]> {
        match self.items() {
            Items::Objects(objects) => Some(&objects[self.range.clone()]),
            Items::Chunk(_) => None,
        }
    }
}

impl<C: Codec> fmt::Debug for Pinned<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("len", &self.len()).finish()
    }
}

/// Copies items of a pinned chunk, byte for byte where both sides have one form.
pub(super) struct Copier<'a, C: Codec> {
    from: &'a Pinned<C>,
    rest: Range<usize>,
}

impl<C: Codec> Source<C> for Copier<'_, C> {
    fn encode(
        &mut self,
        codec: &C,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, Fault> {
        let (items, shape) = (self.from.items(), codec.shape(layout));
        let same_form = shape == codec.shape(self.from.layout);
        while !self.rest.is_empty() {
            let needs = match items {
                Items::Chunk(chunk) if same_form => table.append_copy(shape, chunk, self.rest.start).err(),
                _ => codec
                    .encode_view(self.from.view(&items, self.rest.start), layout, table)
                    .map_err(|error| Fault::Item(ItemError::Row(error)))?,
            };
            if needs.is_some() {
                return Ok(needs);
            }
            self.rest.start += 1;
        }
        Ok(None)
    }

    fn gather(&mut self, segment: &mut Segment<C::Object>, target: usize) -> Result<bool, Fault> {
        let items = self.from.items();
        for index in &mut self.rest {
            segment.push(C::to_object(self.from.view(&items, index)));
            if segment.is_full(target) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
