#![allow(unsafe_code)]

use crate::row::sealed::Sealed;
use crate::row::table::{self, ChunkBuilder, Shape, SpaceNeeded};
use crate::row::{Chunk, Layout, Row, RowError, Schema, ToRow, validate};

use super::objects::NoObject;
use super::{Codec, Contents, Encode, ItemError};

/// Blocks of rows whose schema is known only at run time.
#[derive(Debug, Clone)]
pub struct Rows(Schema);

impl Rows {
    /// The codec for rows of `schema`.
    pub fn new(schema: &Schema) -> Self {
        Self(schema.clone())
    }
}

impl Sealed for Rows {}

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

    fn contents(&self) -> Contents {
        Contents::Rows(self.0.clone())
    }

    fn validate(&self, chunk: &mut [u8]) -> Result<Layout, String> {
        let (layout, all_utf8) = validate::chunk(chunk, &self.0).map_err(|error| error.to_string())?;
        // Readers believe this flag, so it must be ours and not the sender's.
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
