//! Many rows at a time, on their way from an engine into a block and from a scan back to the engine.

use std::ops::Range;

use crate::codec::{Codec, Encode, ItemError, Rows};
use crate::column::convert::{append_rows, row_shape, rows_len};
use crate::column::cursor::{Decoded, require};
use crate::column::values::{Stored, Values, with_numbers};
use crate::column::{Batch, Column};
use crate::row::layout::Slot;
use crate::row::table::{self, ChunkBuilder, ChunkCursor, HEADER, MAX_CHUNK_BYTES, SpaceNeeded};
use crate::row::{ChunkWriter, Layout, Physical, Row, RowError, Schema};

/// Some rows of one schema. As an item of a [`Rows`] block, it adds them all.
pub struct Run {
    pub(super) schema: Schema,
    /// A chunk of compact rows that this crate wrote for the schema.
    pub(super) chunk: Vec<u8>,
    /// How many of the rows have been added to a block.
    added: usize,
}

/// The values of a column of numbers or bytes. All numbers are little-endian.
#[derive(Clone, Copy)]
pub struct FlatColumn<'a> {
    /// Words of 64 bits, in which a set bit is a null. Those that are left out have none.
    pub nulls: &'a [u8],
    /// For a column of bytes, where each value ends, in 32 bits.
    pub ends: &'a [u8],
    /// The values, end to end. A null is zero, or empty.
    pub values: &'a [u8],
}

impl Run {
    /// Validates Spark's UnsafeRows, which take `bytes` in all.
    ///
    /// # Errors
    /// A row is malformed or too large.
    pub fn of_unsafe_rows<'a>(
        schema: &Schema,
        rows: impl Iterator<Item = &'a [u8]>,
        bytes: usize,
    ) -> Result<Self, RowError> {
        // A column at most doubles: a null interval may have 8 bytes in an UnsafeRow, and has 16 here.
        let has_wide_values =
            schema.places().iter().any(|place| matches!(place.slot, Slot::WideDecimal | Slot::Interval));
        let mut chunk = vec![0; bytes * (1 + usize::from(has_wide_values)) + 2 * HEADER];
        let mut writer = ChunkWriter::new(&mut chunk, schema, Layout::Compact)?;
        for row in rows {
            writer.push(Row::from_unsafe_row(row, schema)?)?;
        }
        let len = writer.finish().as_bytes().len();
        chunk.truncate(len);
        Ok(Self { schema: schema.clone(), chunk, added: 0 })
    }

    /// Makes rows of one column for each field, each with `len` values.
    ///
    /// # Errors
    /// A field has a nested or wide type, or the parts of a column do not agree.
    pub fn of_columns(schema: &Schema, len: usize, columns: &[FlatColumn<'_>]) -> Result<Self, RowError> {
        require(columns.len() == schema.fields().len(), "there is not one column for each field")?;
        let read = |(flat, field): (&FlatColumn<'_>, &crate::row::Field)| {
            let is_flat =
                matches!(field.data_type().slot(), Slot::Fixed(_)) || field.data_type().physical() == Physical::Bytes;
            require(is_flat, "a column has a nested or wide type")?;
            flat.read(len, row_shape(field.data_type()))
        };
        let columns = columns.iter().zip(schema.fields()).map(read).collect::<Decoded<_>>()?;
        Self::of_batch(schema, &Batch { len, columns })
    }

    /// The batch has the columns of the schema.
    pub(super) fn of_batch(schema: &Schema, batch: &Batch) -> Result<Self, RowError> {
        let mut chunk = Vec::new();
        write_chunk(batch, schema, Layout::Compact, 0..batch.len, &mut chunk)?;
        Ok(Self { schema: schema.clone(), chunk, added: 0 })
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        table::item_count(&self.chunk)
    }

    /// What the rows take, uncompressed.
    pub fn bytes(&self) -> usize {
        self.chunk.len()
    }

    /// Whether a row takes more than this.
    pub fn has_row_longer_than(&self, bytes: usize) -> bool {
        let shape = self.schema.geometry().shape(Layout::Compact);
        let payload = |row| if shape.slots == 0 { 0 } else { table::payload(&self.chunk, shape.stride, row).len() };
        self.bytes() > bytes && (0..self.rows()).any(|row| shape.stride + payload(row) > bytes)
    }
}

impl Encode<Rows> for Run {
    fn encode(
        &mut self,
        codec: &Rows,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError> {
        codec.schema().expect("rows have a schema").require(&self.schema).map_err(ItemError::Row)?;
        assert!(layout == Layout::Compact, "a run is added only to a block of compact rows");
        let (shape, rows) = (codec.shape(layout), self.rows());
        while self.added < rows {
            if let Err(needs) = table.append_copy(shape, &self.chunk, self.added) {
                return Ok(Some(needs));
            }
            self.added += 1;
        }
        Ok(None)
    }
}

impl FlatColumn<'_> {
    /// Fills `column`, which is empty and has the right shape.
    fn read(&self, len: usize, mut column: Column) -> Decoded<Column> {
        column.len = len;
        column.nulls = self.nulls.chunks_exact(8).map(u64::read).collect();
        while column.nulls.pop_if(|word| *word == 0).is_some() {}
        let last_null = column.nulls.last().map(|word| 64 * column.nulls.len() - word.leading_zeros() as usize - 1);
        require(last_null.is_none_or(|row| row < len), "a null lies past the last row")?;
        match &mut column.values {
            Values::Numbers(numbers) => {
                require(Some(self.values.len()) == len.checked_mul(numbers.width()), "a column has another length")?;
                with_numbers!(numbers, values => read_numbers(self.values, values));
            }
            Values::Strings(strings) => {
                read_numbers(self.ends, &mut strings.offsets);
                let ends_with_values = strings.offsets.last().is_some_and(|&end| end as usize == self.values.len());
                require(strings.len() == len && strings.offsets.is_sorted() && ends_with_values, "offsets are wrong")?;
                strings.bytes.extend_from_slice(self.values);
            }
            Values::List(..) | Values::Struct(_) => require(false, "a column has no values")?,
        }
        Ok(column)
    }
}

fn read_numbers<T: Stored>(bytes: &[u8], values: &mut Vec<T>) {
    values.extend(bytes.chunks_exact(size_of::<T>()).map(T::read));
}

/// Makes `out` a chunk of Spark's UnsafeRows.
///
/// # Errors
/// The rows are too large for a chunk.
///
/// # Panics
/// The batch does not have these rows, or is not from a scan of columns that have the types of `schema`.
pub fn write_unsafe_rows(
    batch: &Batch,
    schema: &Schema,
    rows: Range<usize>,
    out: &mut Vec<u8>,
) -> Result<(), RowError> {
    write_chunk(batch, schema, Layout::Spark, rows, out)
}

fn write_chunk(
    batch: &Batch,
    schema: &Schema,
    layout: Layout,
    rows: Range<usize>,
    out: &mut Vec<u8>,
) -> Result<(), RowError> {
    let len = (HEADER + rows_len(&batch.columns, schema, layout, rows.clone())).next_multiple_of(8);
    if len >= MAX_CHUNK_BYTES {
        return Err(RowError::TooLarge { bytes: len });
    }
    out.resize(len, 0);
    let mut fill = ChunkCursor::empty(len);
    append_rows(&batch.columns, schema, layout, rows, &mut ChunkBuilder { bytes: out, fill: &mut fill });
    fill.seal(out, schema.geometry().shape(layout), 0);
    // Readers skip their check of the text if this is set, and nothing has checked it here.
    table::set_all_utf8(out, false);
    Ok(())
}
