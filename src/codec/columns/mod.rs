//! Arrow record batches, as one item for each column of each batch. So a reader that wants three
//! columns of sixteen loads only their chunks.
#![allow(unsafe_code)]

mod compact;
pub(super) mod payload;
mod spans;

use std::borrow::Cow;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::SchemaRef;

use crate::row::sealed::Sealed;
use crate::row::table::{self, ChunkBuilder, Format, Shape, SpaceNeeded};
use crate::row::{DataType, Layout, RowError, Schema, validate};

use super::objects::NoObject;
use super::packed::TableSource;
use super::{Codec, Columnar, Contents, Encode, ItemError};

/// Blocks of Arrow record batches, in Arrow's own layout. Every Arrow type is supported.
///
/// With `n` columns, item `i` is column `i % n` of batch `i / n`. [`ArrowColumns::split`] makes the
/// items, and [`Reader::batches`](crate::Reader::batches) puts them together again.
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
/// use offheap::codec::ArrowColumns;
/// use offheap::{BlockId, BlockManager, Origin, StorageLevel};
///
/// let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
/// let batch = RecordBatch::try_from_iter([("id", ids), ("name", Arc::new(StringArray::from(vec!["a", "b"])))])?;
/// let (store, codec) = (BlockManager::builder().memory(8 << 20).build()?, ArrowColumns::new(batch.schema())?);
/// let (blocks, id) = (store.blocks(codec.clone()), BlockId::key("people"));
/// let _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, codec.split(&batch)?)?;
///
/// let names = blocks.get(&id)?.expect("it is irreplaceable").batches(0.., &[1])?;
/// assert_eq!(names, [batch.project(&[1])?]);
/// # Ok::<(), offheap::BoxError>(())
/// ```
#[derive(Clone)]
pub struct ArrowColumns {
    schema: SchemaRef,
    /// The store tells the types of blocks apart by a row schema. This one has a single column, whose name spells
    /// out the Arrow schema.
    identity: Schema,
}

impl ArrowColumns {
    /// The codec for batches of `schema`. Codecs are equal if their columns' names, types and nullability are.
    ///
    /// # Errors
    /// The schema has no columns.
    pub fn new(schema: SchemaRef) -> Result<Self, RowError> {
        if schema.fields().is_empty() {
            return Err(RowError::Batch { reason: "a block of Arrow batches needs at least one column".to_owned() });
        }
        let describe = |field: &Arc<arrow_schema::Field>| {
            format!("{:?}: {}{}", field.name(), if field.is_nullable() { "" } else { "non-null " }, field.data_type())
        };
        let description = schema.fields().iter().map(describe).collect::<Vec<_>>().join(", ");
        Ok(Self { identity: Schema::builder().nullable(description, DataType::Void).build()?, schema })
    }

    /// Splits a batch into one item for each column, in the order to write them. Of a sliced array, only the slice
    /// is kept.
    ///
    /// # Errors
    /// The batch does not match the schema.
    pub fn split(&self, batch: &RecordBatch) -> Result<Vec<ArrowColumn>, RowError> {
        let checked = RecordBatch::try_new(Arc::clone(&self.schema), batch.columns().to_vec())
            .map_err(|error| RowError::Batch { reason: error.to_string() })?;
        let columns = checked.columns().iter().zip(self.schema.fields()).enumerate();
        columns
            .map(|(index, (array, field))| match compact::compact(array.to_data()) {
                Ok(data) => Ok(ArrowColumn { index, data }),
                Err(error) => Err(RowError::unsupported(field.name(), error.to_string())),
            })
            .collect()
    }

    pub(crate) fn arrow_schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl fmt::Debug for ArrowColumns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.contents())
    }
}

/// One column of one batch, ready to be written.
#[derive(Debug, Clone)]
pub struct ArrowColumn {
    index: usize,
    data: ArrayData,
}

impl ArrowColumn {
    /// The bytes that it takes in a block.
    pub fn encoded_len(&self) -> usize {
        payload::len(&self.data)
    }

    /// Its values. Nothing is copied.
    pub fn to_array(&self) -> ArrayRef {
        make_array(self.data.clone())
    }
}

/// One column of one batch, in a block.
#[derive(Clone, Copy)]
pub struct ArrowColumnView<'a> {
    schema: &'a SchemaRef,
    payload: &'a [u8],
}

impl ArrowColumnView<'_> {
    /// Which of the schema's columns it is.
    pub fn index(self) -> usize {
        payload::column(self.payload)
    }

    /// A copy of its values.
    pub fn to_array(self) -> ArrayRef {
        self.read(&Buffer::from_slice_ref)
    }

    /// Its values, as an array over the block's own bytes.
    ///
    /// # Safety
    /// The bytes of the view stay where they are, unchanged, while `pin` lives.
    pub(crate) unsafe fn in_place(self, pin: impl Send + Sync + 'static) -> ArrayRef {
        let pin = Arc::new(AssertUnwindSafe(pin));
        // Each buffer is an allocation of its own, so that engines charge it by its own length.
        // SAFETY: the caller's promise, and Arrow never writes to a custom allocation.
        self.read(&|bytes| unsafe {
            Buffer::from_custom_allocation(NonNull::from(bytes).cast(), bytes.len(), pin.clone())
        })
    }
}

impl<'a> ArrowColumnView<'a> {
    fn read(self, buffer: &dyn Fn(&'a [u8]) -> Buffer) -> ArrayRef {
        // SAFETY: a view exists only for a payload that was written or validated for this schema.
        make_array(unsafe { payload::read_trusted(self.payload, self.schema, buffer) })
    }
}

impl fmt::Debug for ArrowColumnView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_array().fmt(f)
    }
}

impl Sealed for ArrowColumns {}

impl Columnar for ArrowColumns {}

impl Codec for ArrowColumns {
    type View<'a> = ArrowColumnView<'a>;
    type Object = NoObject;

    fn schema(&self) -> Option<&Schema> {
        Some(&self.identity)
    }

    fn shape(&self, _: Layout) -> Shape {
        Shape::of_payloads(Format::Arrow)
    }

    fn table_source(&self) -> TableSource<'_> {
        TableSource::Arrow(Cow::Borrowed(&self.schema))
    }

    fn contents_with(identity: Option<&Schema>) -> Contents {
        Contents::Arrow(identity.expect("columns have a schema").fields()[0].name().to_owned())
    }

    fn validate(&self, chunk: &mut [u8]) -> Result<Layout, String> {
        validate::frame(chunk, self.shape(Layout::Compact))?;
        for index in 0..table::item_count(chunk) {
            payload::validate(table::payload(chunk, 4, index), &self.schema)
                .map_err(|error| format!("array {index} is not valid: {error}"))?;
        }
        Ok(Layout::Compact)
    }

    unsafe fn view<'a>(&'a self, chunk: &'a [u8], _: Layout, index: usize) -> ArrowColumnView<'a> {
        ArrowColumnView { schema: &self.schema, payload: table::payload(chunk, 4, index) }
    }

    fn view_object(object: &NoObject) -> ArrowColumnView<'_> {
        match *object {}
    }
}

impl Encode<ArrowColumns> for ArrowColumn {
    fn encode(
        &mut self,
        codec: &ArrowColumns,
        _: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError> {
        if codec.schema.fields().get(self.index).is_none_or(|field| field.data_type() != self.data.data_type()) {
            let reason = "it was split from a batch of another schema than the block's";
            return Err(ItemError::Row(RowError::unsupported(&self.index.to_string(), reason)));
        }
        Ok(table.append_payload(self.encoded_len(), |out| payload::write(self.index, &self.data, out)).err())
    }
}
