//! The codec for Rust types that implement `Record`. It is the only one whose items can be kept as objects.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use crate::row::layout::Geometry;
use crate::row::sealed::Sealed;
use crate::row::table::{ChunkBuilder, Shape, SpaceNeeded};
use crate::row::{Chunk, Layout, Record, RowError, encode, typed};

use super::objects::Object;
use super::packed::TableSource;
use super::{Codec, Columnar, Contents, Encode, ItemError};

/// Blocks of a Rust type, as rows or as objects.
///
/// ```
/// use offheap::codec::Records;
/// use offheap::{BlockId, BlockManager, Origin, StorageLevel};
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let (blocks, id) = (store.blocks(Records::<(i64, String)>::new()), BlockId::key("names"));
/// let _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, [(7, "Ada".to_owned())])?;
///
/// let chunk = blocks.get(&id)?.expect("it is irreplaceable").next_chunk()?.expect("it has items");
/// assert_eq!(chunk.get(0), Some((7, "Ada")));
/// # Ok::<(), offheap::BoxError>(())
/// ```
pub struct Records<T>(PhantomData<fn(T) -> T>);

impl<T: Record> Records<T> {
    /// Creates the codec, which has no settings.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Record> Default for Records<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Records<T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<T> fmt::Debug for Records<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Records<{}>", std::any::type_name::<T>())
    }
}

impl<T> Sealed for Records<T> {}

impl<T: Record> Columnar for Records<T> {}

impl<T: Record> Codec for Records<T> {
    type View<'a> = T::View<'a>;
    type Object = T;

    #[inline]
    fn shape(&self, layout: Layout) -> Shape {
        const { Geometry::of(T::COLUMNS) }.shape(layout)
    }

    #[inline]
    fn table_source(&self) -> TableSource<'_> {
        TableSource::Record(T::schema)
    }

    fn contents_with(_: Option<&crate::row::Schema>) -> Contents {
        Contents::Rows(T::schema())
    }

    fn migration(&self, stored: &crate::row::Schema) -> Option<typed::Migration> {
        T::migration_of_columns(stored)
    }

    fn validate(&self, chunk: &mut [u8]) -> Result<Layout, String> {
        let schema = T::schema();
        let checked = Chunk::validate(chunk, &schema).and_then(|chunk| chunk.records::<T>().map(|_| chunk.layout()));
        checked.map_err(|error| error.to_string())
    }

    #[inline(always)]
    unsafe fn view<'a>(&'a self, chunk: &'a [u8], layout: Layout, index: usize) -> T::View<'a> {
        // SAFETY: the chunk was encoded from values of `T`, whose strings are UTF-8.
        unsafe { typed::view_in_chunk::<T>(chunk, layout, index) }
    }

    #[inline(always)]
    fn view_object(object: &T) -> T::View<'_> {
        object.view()
    }

    #[inline]
    fn encode_view(
        &self,
        view: T::View<'_>,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, RowError> {
        Ok(encode::append_row(table, layout, &typed::RecordFields::<T>(view)).err())
    }

    #[inline]
    fn to_object(view: T::View<'_>) -> T {
        T::from_view(view)
    }
}

impl<T: Record> Encode<Records<T>> for T {
    #[inline(always)]
    fn encode(
        &mut self,
        _: &Records<T>,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError> {
        Ok(Object::encode(self, layout, table).err())
    }

    #[inline]
    fn into_object(self) -> T {
        // What a skipped field holds could not be charged to the budget, and is not there at the other levels.
        if T::SKIPS { T::from_view(self.view()) } else { self }
    }
}

impl<T: Record> Encode<Records<T>> for &T {
    #[inline(always)]
    fn encode(
        &mut self,
        _: &Records<T>,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError> {
        Ok(Object::encode(*self, layout, table).err())
    }

    #[inline]
    fn into_object(self) -> T {
        T::from_view(self.view())
    }
}
