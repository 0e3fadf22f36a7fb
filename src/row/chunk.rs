//! The public way to write and read chunks of rows in a caller's buffer. `table` has the chunk's frame, and
//! `encode` the rows' bytes.

use std::fmt;
use std::marker::PhantomData;

use super::encode::{self, Fields};
use super::layout::padded;
use super::sealed::Sealed;
use super::table::{self, ChunkBuilder, ChunkCursor, HEADER, MAX_CHUNK_BYTES, SpaceNeeded};
use super::typed::{self, RecordFields};
use super::view::CheckedValues;
use super::{Layout, Record, Row, RowError, Schema, Value, validate};

/// Something that can be written as one row of a run-time schema: a [`Row`], a [`RowBuf`](super::RowBuf),
/// or an array, slice or `Vec` of [`Value`]s.
pub trait ToRow: Sealed {
    /// Checks the row against `schema` and appends it, unless it needs more room.
    #[doc(hidden)]
    fn append_to(
        &self,
        table: &mut ChunkBuilder<'_>,
        schema: &Schema,
        layout: Layout,
    ) -> Result<Option<SpaceNeeded>, RowError>;
}

#[inline]
fn append(table: &mut ChunkBuilder<'_>, layout: Layout, row: &impl Fields, all_utf8: bool) -> Option<SpaceNeeded> {
    let needs = encode::append_row(table, layout, row).err();
    if needs.is_none() && !all_utf8 {
        table.note_non_utf8();
    }
    needs
}

impl Sealed for Row<'_> {}

impl ToRow for Row<'_> {
    #[inline]
    fn append_to(
        &self,
        table: &mut ChunkBuilder<'_>,
        schema: &Schema,
        layout: Layout,
    ) -> Result<Option<SpaceNeeded>, RowError> {
        schema.require(self.schema())?;
        Ok(append(table, layout, self, self.is_all_utf8()))
    }
}

impl Sealed for [Value<'_>] {}

impl ToRow for [Value<'_>] {
    fn append_to(
        &self,
        table: &mut ChunkBuilder<'_>,
        schema: &Schema,
        layout: Layout,
    ) -> Result<Option<SpaceNeeded>, RowError> {
        let (values, all_utf8) = CheckedValues::new(self, schema)?;
        Ok(append(table, layout, &values, all_utf8))
    }
}

macro_rules! to_row_through {
    ($([$($generics:tt)*] $rust:ty => |$row:ident| $inner:expr;)*) => {$(
        impl<$($generics)*> Sealed for $rust {}

        impl<$($generics)*> ToRow for $rust {
            #[inline]
            fn append_to(&self, table: &mut ChunkBuilder<'_>, schema: &Schema, layout: Layout) -> Result<Option<SpaceNeeded>, RowError> {
                let $row = self;
                $inner.append_to(table, schema, layout)
            }
        }
    )*};
}

to_row_through! {
    [] Vec<Value<'_>> => |values| values.as_slice();
    [const N: usize] [Value<'_>; N] => |values| values.as_slice();
    [T: ToRow + ?Sized] &T => |row| (**row);
}

/// Encodes rows into a buffer that the caller owns, at any alignment.
pub struct ChunkWriter<'a> {
    bytes: &'a mut [u8],
    fill: ChunkCursor,
    schema: &'a Schema,
    layout: Layout,
    /// The last record type found to match the schema.
    checked_record: Option<std::any::TypeId>,
}

impl<'a> ChunkWriter<'a> {
    /// Starts an empty chunk in `buffer`, of which at most 2 GiB are used.
    ///
    /// # Errors
    /// The buffer is shorter than a chunk's 16-byte header.
    pub fn new(buffer: &'a mut [u8], schema: &'a Schema, layout: Layout) -> Result<Self, RowError> {
        if buffer.len() < HEADER {
            return Err(RowError::BufferFull { needed: HEADER });
        }
        let len = buffer.len().min(MAX_CHUNK_BYTES) / 8 * 8;
        Ok(Self { bytes: &mut buffer[..len], fill: ChunkCursor::empty(len), schema, layout, checked_record: None })
    }

    /// Appends a row.
    ///
    /// # Errors
    /// The row does not match the schema, or the buffer is full. The chunk is then unchanged.
    pub fn push(&mut self, row: impl ToRow) -> Result<(), RowError> {
        let (schema, layout) = (self.schema, self.layout);
        fail_if_full(row.append_to(&mut self.table(), schema, layout)?)
    }

    /// Appends a record whose [`Record::schema`] equals the chunk's.
    ///
    /// # Errors
    /// The same as [`ChunkWriter::push`].
    #[inline]
    pub fn push_record<T: Record>(&mut self, record: &T) -> Result<(), RowError> {
        let record_type = Some(std::any::TypeId::of::<T>());
        if self.checked_record != record_type {
            self.schema.require(&T::schema())?;
            self.checked_record = record_type;
        }
        let layout = self.layout;
        fail_if_full(encode::append_row(&mut self.table(), layout, &RecordFields::<T>(record.view())).err())
    }

    /// Appends the rows of a batch. If the buffer fills, `rows` keeps those that are left.
    ///
    /// # Errors
    /// The same as [`ChunkWriter::push`], but the rows that fitted stay.
    #[cfg(feature = "arrow")]
    pub fn push_arrow(&mut self, rows: &mut super::ArrowRows) -> Result<(), RowError> {
        let (schema, layout) = (self.schema, self.layout);
        fail_if_full(rows.append_rest(&mut self.table(), schema, layout)?)
    }

    /// Finishes the chunk. It takes the start of the buffer, and no more of it than it needs.
    pub fn finish(self) -> Chunk<'a> {
        let shape = self.schema.geometry().shape(self.layout);
        let len = self.fill.seal(self.bytes, shape, self.fill.gap() / 8 * 8);
        Chunk::written(&self.bytes[..len], self.schema, self.layout)
    }

    #[inline]
    fn table(&mut self) -> ChunkBuilder<'_> {
        ChunkBuilder { bytes: self.bytes, fill: &mut self.fill }
    }
}

#[inline]
fn fail_if_full(needs: Option<SpaceNeeded>) -> Result<(), RowError> {
    match needs {
        None => Ok(()),
        Some(needs) => Err(RowError::BufferFull { needed: padded(needs.checked()?) }),
    }
}

impl fmt::Debug for ChunkWriter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChunkWriter").field("schema", self.schema).field("rows", &self.fill.items).finish()
    }
}

/// A self-contained run of rows, read in place. Any row is found in constant time.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    bytes: &'a [u8],
    schema: &'a Schema,
    layout: Layout,
    all_utf8: bool,
}

impl<'a> Chunk<'a> {
    /// Checks that `bytes`, at any alignment, are a chunk of `schema` in either layout.
    ///
    /// # Errors
    /// [`RowError::Malformed`], naming the row and column at fault.
    pub fn validate(bytes: &'a [u8], schema: &'a Schema) -> Result<Self, RowError> {
        let (layout, all_utf8) = validate::chunk(bytes, schema)?;
        Ok(Self { bytes, schema, layout, all_utf8 })
    }

    /// Views bytes that this crate's encoder wrote for `schema` and `layout`. The unchecked reads
    /// of [`RecordChunk`] and of strings rely on that.
    #[inline]
    pub(crate) fn written(bytes: &'a [u8], schema: &'a Schema, layout: Layout) -> Self {
        Self { bytes, schema, layout, all_utf8: table::is_all_utf8(bytes) }
    }

    /// The chunk's bytes, which [`Chunk::validate`] reads back.
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// How the rows are laid out.
    pub fn layout(self) -> Layout {
        self.layout
    }

    /// The number of rows.
    #[inline]
    pub fn len(self) -> usize {
        table::item_count(self.bytes)
    }

    /// Whether there are no rows.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Row `index`, or `None` past the end.
    #[inline]
    pub fn row(self, index: usize) -> Option<Row<'a>> {
        (index < self.len()).then(|| self.at(index))
    }

    /// The rows in order.
    #[inline]
    pub fn rows(self) -> impl ExactSizeIterator<Item = Row<'a>> + Clone {
        (0..self.len()).map(move |index| self.at(index))
    }

    /// The same rows as views of `T`, whose accessors check nothing further.
    ///
    /// # Errors
    /// The schema is not `T`'s, a string is not UTF-8, or a value is outside a field's range, as a
    /// negative `bigint` is for a `u32`.
    pub fn records<T: Record>(self) -> Result<RecordChunk<'a, T>, RowError> {
        T::schema().require(self.schema)?;
        if !self.all_utf8 {
            return Err(RowError::NotUtf8);
        }
        if let Some(index) = self.rows().position(|row| !T::holds_columns(row.cells())) {
            // A struct's check stops at the first cell that fails.
            let mut checked = 0;
            T::holds_columns(self.at(index).cells().inspect(|_| checked += 1));
            let column = self.schema.fields()[..checked].last().map_or("", |field| field.name());
            let reason = "a value is outside the range of its Rust type";
            return Err(RowError::Malformed { place: format!("row {index}, column `{column}`"), reason });
        }
        Ok(RecordChunk { chunk: self, record: PhantomData })
    }

    #[inline]
    pub(crate) fn at(self, index: usize) -> Row<'a> {
        Row::in_chunk(self.bytes, index, self.schema, self.layout, self.all_utf8)
    }
}

impl fmt::Debug for Chunk<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rows()).finish()
    }
}

/// A [`Chunk`] that is known to hold records of type `T`.
#[derive(Debug)]
pub struct RecordChunk<'a, T> {
    chunk: Chunk<'a>,
    record: PhantomData<fn(T) -> T>,
}

impl<'a, T: Record> RecordChunk<'a, T> {
    /// Record `index`, or `None` past the end.
    #[inline]
    #[allow(unsafe_code)]
    pub fn get(&self, index: usize) -> Option<T::View<'a>> {
        let Chunk { bytes, layout, .. } = self.chunk;
        // SAFETY: the chunk was written or validated for `T`'s schema, its strings are UTF-8, and
        // the index is in range.
        (index < self.chunk.len()).then(|| unsafe { typed::view_in_chunk::<T>(bytes, layout, index) })
    }

    /// The records in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = T::View<'a>> {
        (0..).map_while(|index| self.get(index))
    }
}
