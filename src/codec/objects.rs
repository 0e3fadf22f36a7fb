//! Items kept as Rust objects, as the deserialized levels keep them: measuring them, grouping them into segments,
//! and encoding them when they spill.

use std::any::Any;

use crate::row::encode;
use crate::row::table::{ChunkBuilder, SpaceNeeded};
use crate::row::typed::{RecordFields, allocation_size};
use crate::row::{Layout, Record};

pub trait Object: Send + Sync + 'static {
    /// False only for [`NoObject`].
    const EXISTS: bool;

    /// The heap memory that the object owns.
    fn owned_bytes(&self) -> usize;
    /// The size of a chunk that holds it alone.
    fn needs(&self, layout: Layout) -> SpaceNeeded;
    fn encode(&self, layout: Layout, table: &mut ChunkBuilder<'_>) -> Result<(), SpaceNeeded>;
}

impl<T: Record> Object for T {
    const EXISTS: bool = true;

    #[inline]
    fn owned_bytes(&self) -> usize {
        self.heap_size()
    }

    #[inline]
    fn needs(&self, layout: Layout) -> SpaceNeeded {
        encode::chunk_len_for(layout, &RecordFields::<T>(self.view()))
    }

    #[inline(always)]
    fn encode(&self, layout: Layout, table: &mut ChunkBuilder<'_>) -> Result<(), SpaceNeeded> {
        encode::append_row(table, layout, &RecordFields::<T>(self.view()))
    }
}

/// The object type of a codec that has none.
pub enum NoObject {}

impl Object for NoObject {
    const EXISTS: bool = false;

    fn owned_bytes(&self) -> usize {
        match *self {}
    }

    fn needs(&self, _: Layout) -> SpaceNeeded {
        match *self {}
    }

    fn encode(&self, _: Layout, _: &mut ChunkBuilder<'_>) -> Result<(), SpaceNeeded> {
        match *self {}
    }
}

/// A list of objects of about a chunk's size. It is to a deserialized block what a chunk is to an encoded one.
pub(crate) struct Segment<T> {
    pub(crate) objects: Vec<T>,
    owned_bytes: usize,
}

impl<T: Object> Segment<T> {
    pub(crate) fn new() -> Self {
        Self { objects: Vec::new(), owned_bytes: 0 }
    }

    #[inline]
    pub(crate) fn push(&mut self, object: T) {
        self.owned_bytes += object.owned_bytes();
        self.objects.push(object);
    }

    /// Whether it has reached `target` bytes, or one more object would double its list past that.
    #[inline]
    pub(crate) fn is_full(&self, target: usize) -> bool {
        let slots = if self.objects.len() == self.objects.capacity() {
            2 * self.objects.len()
        } else {
            self.objects.capacity()
        };
        self.owned_bytes + slots * size_of::<T>().max(1) >= target
    }
}

/// A [`Segment`] of any type, as eviction sees it.
pub(crate) trait AnySegment: Any + Send + Sync {
    fn len(&self) -> usize;
    /// The deep size, allocator overhead included.
    fn bytes(&self) -> usize;
    /// The sum and the largest of its objects' [`Object::needs`].
    fn needs(&self, layout: Layout) -> (usize, usize);
    /// Appends objects from `*next` on, until one does not fit.
    fn encode(&self, next: &mut usize, layout: Layout, table: &mut ChunkBuilder<'_>) -> Result<(), SpaceNeeded>;
}

impl<T: Object> AnySegment for Segment<T> {
    fn len(&self) -> usize {
        self.objects.len()
    }

    fn bytes(&self) -> usize {
        self.owned_bytes
            + allocation_size(self.objects.capacity() * size_of::<T>())
            + allocation_size(size_of::<Self>())
    }

    fn needs(&self, layout: Layout) -> (usize, usize) {
        self.objects
            .iter()
            .map(|object| object.needs(layout).0)
            .fold((0, 0), |(sum, largest), len| (sum + len, largest.max(len)))
    }

    fn encode(&self, next: &mut usize, layout: Layout, table: &mut ChunkBuilder<'_>) -> Result<(), SpaceNeeded> {
        for object in &self.objects[*next..] {
            object.encode(layout, table)?;
            *next += 1;
        }
        Ok(())
    }
}
