//! The codec for rows of a run-time schema.
#![allow(unsafe_code)]

use std::borrow::Cow;

use crate::row::sealed::Sealed;
use crate::row::table::{self, ChunkBuilder, Shape, SpaceNeeded};
use crate::row::{Chunk, Layout, Row, RowError, Schema, ToRow, validate};

use super::objects::NoObject;
use super::packed::TableSource;
use super::{Codec, Columnar, Contents, Encode, ItemError};

/// Blocks of rows whose schema is known only at run time.
///
/// ```
/// use offheap::codec::Rows;
/// use offheap::row::{Schema, Value};
/// use offheap::{BlockId, BlockManager, Origin, StorageLevel};
///
/// let schema: Schema = "id bigint, name string".parse()?;
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let (blocks, id) = (store.blocks(Rows::new(&schema)), BlockId::key("names"));
/// let _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, [[Value::I64(7), Value::Str("Ada")]])?;
///
/// let chunk = blocks.get(&id)?.expect("it is irreplaceable").next_chunk()?.expect("it has items");
/// assert_eq!(chunk.get(0).expect("it has a row").get::<&str>(1)?, Some("Ada"));
/// # Ok::<(), offheap::BoxError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Rows(Schema);

impl Rows {
    /// The codec for rows of `schema`.
    pub fn new(schema: &Schema) -> Self {
        Self(schema.clone())
    }
}

impl Sealed for Rows {}

impl Columnar for Rows {}

impl Codec for Rows {
    type View<'a> = Row<'a>;
    type Object = NoObject;

    #[inline]
    fn schema(&self) -> Option<&Schema> {
        Some(&self.0)
    }

    fn shape(&self, layout: Layout) -> Shape {
        self.0.geometry().shape(layout)
    }

    #[inline]
    fn table_source(&self) -> TableSource<'_> {
        TableSource::Rows(Cow::Borrowed(&self.0))
    }

    fn contents_with(schema: Option<&Schema>) -> Contents {
        Contents::Rows(schema.expect("rows have a schema").clone())
    }

    fn validate(&self, chunk: &mut [u8]) -> Result<Layout, String> {
        let (layout, all_utf8) = validate::chunk(chunk, &self.0).map_err(|error| error.to_string())?;
        // Readers trust this flag without checking, so replace the sender's with what validation found.
        table::set_all_utf8(chunk, all_utf8);
        Ok(layout)
    }

    #[inline(always)]
    unsafe fn view<'a>(&'a self, chunk: &'a [u8], layout: Layout, index: usize) -> Row<'a> {
        Chunk::written(chunk, &self.0, layout).at(index)
    }

    fn view_object(object: &NoObject) -> Row<'_> {
        match *object {}
    }

    fn encode_view(
        &self,
        row: Row<'_>,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, RowError> {
        row.append_to(table, &self.0, layout)
    }
}

impl<R: ToRow> Encode<Rows> for R {
    #[inline]
    fn encode(
        &mut self,
        codec: &Rows,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError> {
        self.append_to(table, &codec.0, layout).map_err(ItemError::Row)
    }
}

#[cfg(feature = "arrow")]
impl Encode<Rows> for crate::row::ArrowRows {
    fn encode(
        &mut self,
        codec: &Rows,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError> {
        self.append_rest(table, &codec.0, layout).map_err(ItemError::Row)
    }
}
