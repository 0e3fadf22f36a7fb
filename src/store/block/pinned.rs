//! A run of a block's items, held in memory.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ops::Range;

use crate::codec::objects::Segment;
use crate::codec::{Codec, Records};
use crate::memory::{LoadedChunk, TransitMark};
use crate::prefetch;
use crate::row::table;
use crate::row::{Layout, Record};

use super::parts::{Data, Part};
use super::pin::Pin;
use super::view::Value;

/// One chunk of a block, with any item at hand in constant time.
///
/// It is `Send + Sync + 'static`. While it lives its memory stays readable and charged, even if
/// the block is removed, and a block that is read in place is not evicted.
///
/// ```
/// use offheap::{BlockId, BlockManager, StorageLevel};
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let mut reader = store.get_or_compute(BlockId::rdd(0, 0), StorageLevel::AUTO, || [10, 20, 30])?;
/// let chunk = reader.next_chunk()?.expect("the block has items");
/// store.remove(&BlockId::rdd(0, 0));
/// assert_eq!((chunk.len(), chunk.get(1)), (3, Some(20)));
/// # Ok::<(), offheap::Error>(())
/// ```
pub struct Pinned<C: Codec> {
    codec: C,
    layout: Layout,
    holder: Holder,
    /// The holder's items that this covers.
    range: Range<usize>,
}

pub(crate) enum Holder {
    /// A stored block, and the number of one of its parts.
    Shared(Pin, usize),
    /// A part that was never stored.
    Owned(Part, #[expect(dead_code, reason = "held for its drop")] Option<TransitMark>),
    /// A chunk that was decompressed or read from disk.
    Loaded(LoadedChunk),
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
    pub(crate) unsafe fn new(codec: C, layout: Layout, holder: Holder) -> Self {
        let mut pinned = Self { codec, layout, holder, range: 0..0 };
        pinned.range.end = match pinned.items() {
            Items::Chunk(chunk) => table::item_count(chunk),
            Items::Objects(objects) => objects.len(),
        };
        pinned
    }

    /// Leaves out the first `count` items.
    #[inline]
    pub(crate) fn skip(mut self, count: usize) -> Self {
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
        self.iter_within(0..self.len())
    }

    /// # Panics
    /// `range` reaches past the end.
    #[inline]
    pub(crate) fn iter_within(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = C::View<'_>> {
        assert!(range.end <= self.len());
        let (items, stride) = (self.items(), self.codec.shape(self.layout).stride);
        (self.range.start + range.start..self.range.start + range.end).map(move |index| {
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

    pub(crate) fn codec(&self) -> &C {
        &self.codec
    }

    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// The chunk that holds the items, and the number in it of the first. `None` if they are objects.
    pub(crate) fn chunk(&self) -> Option<(&[u8], usize)> {
        if let Items::Chunk(chunk) = self.items() { Some((chunk, self.range.start)) } else { None }
    }

    /// `index` must be in `self.range`, and `items` must be `self.items()`.
    #[inline(always)]
    fn view<'a>(&'a self, items: &Items<'a, C>, index: usize) -> C::View<'a> {
        match *items {
            Items::Objects(objects) => C::view_object(&objects[index]),
            // SAFETY: `new` was promised the codec and layout, the range lies within the chunk's
            // items, and every chunk starts a buffer or a cell of the arena.
            Items::Chunk(chunk) => unsafe { self.codec.view(chunk, self.layout, index) },
        }
    }

    #[inline]
    fn items(&self) -> Items<'_, C> {
        let part = match &self.holder {
            Holder::Shared(pin, index) => match pin.view().value() {
                Value::Small(chunk) => return Items::Chunk(chunk.stored),
                Value::Parts(copy) => &copy.parts[*index],
                Value::File(_) => unreachable!("only a copy in memory is shared"),
            },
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

#[cfg(feature = "bytes")]
impl Pinned<crate::codec::Bytes> {
    /// The byte strings, with no copy. The chunk stays pinned, and charged to the budget, until the last is dropped.
    pub fn into_bytes(self) -> impl ExactSizeIterator<Item = bytes::Bytes> + Send + 'static {
        struct Item(std::sync::Arc<Pinned<crate::codec::Bytes>>, usize);

        impl AsRef<[u8]> for Item {
            fn as_ref(&self) -> &[u8] {
                self.0.get(self.1).expect("the chunk has the item")
            }
        }

        let chunk = std::sync::Arc::new(self);
        (0..chunk.len()).map(move |index| bytes::Bytes::from_owner(Item(std::sync::Arc::clone(&chunk), index)))
    }
}

impl<C: Codec> fmt::Debug for Pinned<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("len", &self.len()).finish()
    }
}
