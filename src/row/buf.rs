//! [`RowBuf`], a single row that owns its bytes.

use std::fmt;

use super::encode::{self, Datum};
use super::layout::{self, Slot, read_u32};
use super::sealed::Sealed;
use super::table::{self, ChunkBuilder, ChunkCursor, HEADER, SpaceNeeded};
use super::view::CheckedValue;
use super::{Chunk, Layout, Row, RowError, Schema, ToRow, Value};

/// One row in memory of its own. Its fixed-width fields can be set in place, as the running totals
/// of an aggregate need.
///
/// ```
/// use offheap::row::{Layout, RowBuf, Schema, Value};
///
/// let schema: Schema = "city string, visits bigint".parse()?;
/// let mut total = RowBuf::new(&schema, Layout::Compact, [Value::Str("Oslo"), Value::I64(1)])?;
/// total.set(1, 2_i64)?;
/// assert_eq!(total.as_row().get::<i64>(1)?, Some(2));
/// # Ok::<(), offheap::row::RowError>(())
/// ```
#[derive(Clone)]
pub struct RowBuf {
    /// A chunk of one row.
    chunk: Vec<u8>,
    schema: Schema,
    layout: Layout,
}

impl RowBuf {
    /// Encodes values, or copies another row.
    ///
    /// # Errors
    /// The row does not match the schema, or is past [`MAX_ROW_BYTES`](super::MAX_ROW_BYTES).
    pub fn new(schema: &Schema, layout: Layout, row: impl ToRow) -> Result<Self, RowError> {
        let (mut chunk, mut fill) = (Vec::new(), ChunkCursor::default());
        while let Some(needs) =
            row.append_to(&mut ChunkBuilder { bytes: &mut chunk, fill: &mut fill }, schema, layout)?
        {
            chunk = vec![0; layout::padded(needs.checked()?)];
            fill = ChunkCursor::empty(chunk.len());
        }
        fill.seal(&mut chunk, schema.geometry().shape(layout), 0);
        Ok(Self { chunk, schema: schema.clone(), layout })
    }

    /// Views the row.
    #[inline]
    pub fn as_row(&self) -> Row<'_> {
        Chunk::written(&self.chunk, &self.schema, self.layout).at(0)
    }

    /// Sets column `index`, which may be of any type but a string, binary, variant or nested one.
    ///
    /// # Errors
    /// There is no such column, it is of variable length, or the value does not fit it.
    pub fn set<'v>(&mut self, index: usize, value: impl Into<Value<'v>>) -> Result<(), RowError> {
        let (field, value) = (self.schema.field(index)?, value.into());
        let place = self.schema.places()[index];
        if place.slot == Slot::Variable {
            return Err(RowError::unsupported(field.name(), format!("a {} cannot be set in place", field.data_type())));
        }
        value.check_for(field)?;
        let datum = Some(CheckedValue(&value, field.data_type())).filter(|datum| !datum.is_null());
        let start = match self.layout {
            Layout::Compact => HEADER,
            Layout::Spark => self.chunk.len() - table::payload(&self.chunk, 4, 0).len(),
        };
        let row = &mut self.chunk[start..];
        layout::set_null(row, index, datum.is_none());
        let offset = match (self.layout, place.slot) {
            (Layout::Compact, _) => place.compact,
            (Layout::Spark, Slot::Fixed(_)) => place.spark,
            (Layout::Spark, slot) => {
                encode::write_reserved(row, place.spark, read_u32(row, place.spark + 4), slot, datum.as_ref());
                return Ok(());
            }
        };
        let out = &mut row[offset..offset + place.slot.compact_width()];
        match datum {
            Some(datum) => datum.write(out),
            None => out.fill(0),
        }
        Ok(())
    }
}

impl Sealed for RowBuf {}

impl ToRow for RowBuf {
    #[inline]
    fn append_to(
        &self,
        table: &mut ChunkBuilder<'_>,
        schema: &Schema,
        layout: Layout,
    ) -> Result<Option<SpaceNeeded>, RowError> {
        self.as_row().append_to(table, schema, layout)
    }
}

impl fmt::Debug for RowBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_row().fmt(f)
    }
}
