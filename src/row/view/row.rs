//! [`Row`], a view of one encoded row in either layout.

use std::borrow::Cow;
use std::fmt;

use crate::row::encode::{self, Fields, Sink};
use crate::row::layout::{self, Geometry, Place};
use crate::row::{Layout, RowError, Schema, murmur, table, validate};

use super::{Cell, FromCell, Value};

/// A row of a run-time schema, read in place.
///
/// ```
/// use offheap::row::{Layout, RowBuf, Schema, Value};
///
/// let schema: Schema = "id bigint NOT NULL, note string".parse()?;
/// let encoded = RowBuf::new(&schema, Layout::Compact, [Value::I64(7), Value::Null])?;
/// let row = encoded.as_row();
/// assert_eq!(row.get::<i64>(0)?, Some(7));
/// assert_eq!(row.get::<&str>(1)?, None);
/// assert!(row.get::<f64>(0).is_err());
/// # Ok::<(), offheap::row::RowError>(())
/// ```
#[derive(Clone, Copy)]
pub struct Row<'a> {
    schema: &'a Schema,
    /// An UnsafeRow exactly, or a compact row and the rest of its chunk.
    bytes: &'a [u8],
    /// In a compact row, where the first variable-length value ends.
    first_end: u32,
    layout: Layout,
    /// Every string in the row is known to be UTF-8.
    all_utf8: bool,
}

impl<'a> Row<'a> {
    /// Checks that `bytes`, at any alignment, are an UnsafeRow of `schema`, and views them.
    ///
    /// # Errors
    /// [`RowError::Malformed`], naming the column at fault.
    pub fn from_unsafe_row(bytes: &'a [u8], schema: &'a Schema) -> Result<Self, RowError> {
        let all_utf8 = validate::unsafe_row(bytes, schema)?;
        Ok(Self::spark(bytes, schema, all_utf8))
    }

    #[inline]
    pub(super) fn spark(bytes: &'a [u8], schema: &'a Schema, all_utf8: bool) -> Self {
        Self { schema, bytes, first_end: 0, layout: Layout::Spark, all_utf8 }
    }

    #[inline]
    pub(in crate::row) fn in_chunk(
        chunk: &'a [u8],
        index: usize,
        schema: &'a Schema,
        layout: Layout,
        all_utf8: bool,
    ) -> Self {
        match layout {
            Layout::Spark => Self::spark(table::payload(chunk, 4, index), schema, all_utf8),
            Layout::Compact => {
                let (bytes, first_end) = table::compact_row(chunk, schema.geometry().stride, index);
                Self { schema, bytes, first_end, layout, all_utf8 }
            }
        }
    }

    /// The row's columns.
    #[inline]
    pub fn schema(self) -> &'a Schema {
        self.schema
    }

    /// Reads column `index` as `T`, or `None` if it is null. [`FromCell`] lists the types.
    ///
    /// # Errors
    /// There is no such column, or it cannot be read as `T`.
    #[inline(always)]
    pub fn get<T: FromCell<'a>>(self, index: usize) -> Result<Option<T>, RowError> {
        self.cell(index)?.get()
    }

    /// Column `index`, not yet decoded.
    ///
    /// # Errors
    /// There is no such column.
    #[inline(always)]
    pub fn cell(self, index: usize) -> Result<Cell<'a>, RowError> {
        let data_type = self.schema.field(index)?.data_type();
        Ok(Cell::new(data_type, self.bytes_at(&self.schema.places()[index]), self.all_utf8))
    }

    /// Every column in order, not yet decoded.
    #[inline]
    pub fn cells(self) -> impl ExactSizeIterator<Item = Cell<'a>> + Clone {
        let columns = self.schema.fields().iter().zip(self.schema.places());
        columns.map(
            #[inline(always)]
            move |(field, place)| Cell::new(field.data_type(), self.bytes_at(place), self.all_utf8),
        )
    }

    /// Decodes every column.
    pub fn to_values(self) -> Vec<Value<'a>> {
        self.cells().map(Cell::to_value).collect()
    }

    /// The row as Spark's UnsafeRow: borrowed from the Spark layout, encoded from the compact one.
    ///
    /// # Errors
    /// The UnsafeRow would be past [`MAX_ROW_BYTES`](crate::row::MAX_ROW_BYTES).
    pub fn to_unsafe_row(self) -> Result<Cow<'a, [u8]>, RowError> {
        if self.layout == Layout::Spark {
            return Ok(Cow::Borrowed(self.bytes));
        }
        let len = encode::struct_len(&self);
        if len > layout::MAX_ROW_BYTES {
            return Err(RowError::TooLarge { bytes: len });
        }
        let mut bytes = vec![0; len];
        encode::write_struct(&self, &mut bytes);
        Ok(Cow::Owned(bytes))
    }

    /// What `UnsafeRow.hashCode()` gives for this row. It hashes bytes, so `0.0` and `-0.0` differ;
    /// to group or join, use [`KeyColumns`](crate::row::KeyColumns).
    ///
    /// # Errors
    /// The same as [`Row::to_unsafe_row`].
    pub fn spark_hash(self) -> Result<i32, RowError> {
        Ok(murmur::hash(&self.to_unsafe_row()?))
    }

    #[inline(always)]
    pub(in crate::row) fn is_null_at(self, place: &Place) -> bool {
        layout::is_null(self.bytes, place.index)
    }

    /// The slot of a column that is `WIDTH` bytes wide. If the value is null, the slot may hold anything.
    #[cfg(feature = "arrow")]
    #[inline(always)]
    pub(in crate::row) fn fixed_at<const WIDTH: usize>(self, place: &Place) -> [u8; WIDTH] {
        layout::bytes_at(self.bytes, if self.layout == Layout::Compact { place.compact } else { place.spark })
    }

    #[inline(always)]
    pub(in crate::row) fn bytes_at(self, place: &Place) -> Option<&'a [u8]> {
        if self.is_null_at(place) {
            return None;
        }
        let range = match self.layout {
            Layout::Spark => layout::spark_range(self.bytes, place.spark, place.slot),
            Layout::Compact => layout::compact_range(self.bytes, place, self.first_end),
        };
        Some(&self.bytes[range])
    }

    #[inline]
    pub(in crate::row) fn is_all_utf8(self) -> bool {
        self.all_utf8 || self.cells().all(Cell::is_all_utf8)
    }
}

impl Fields for Row<'_> {
    #[inline]
    fn geometry(&self) -> Geometry {
        self.schema.geometry()
    }

    #[inline]
    fn each(&self, sink: &mut impl Sink) {
        self.cells().for_each(|cell| sink.put(cell));
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.schema.fields().iter().map(|field| field.name()).zip(self.cells())).finish()
    }
}
