//! Arrow arrays in groups.
//!
//! Most are packed row by row. One whose values do not lie one after the other is packed *whole*, as a single row: a
//! dictionary array as a list of keys and a list of values, and any other as the bytes that it has in a chunk.

#![allow(unsafe_code)]

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::Buffer;
use arrow_data::{ArrayData, MAX_INLINE_VIEW_LEN};
use arrow_schema::{ArrowError, DataType, Schema};

use crate::codec::columns::payload;
use crate::column::Column;
use crate::column::convert::{append_array, arrow_shape, padded_len, to_array};
use crate::column::cursor::{Malformed, require};
use crate::column::encoding::Decoder;
use crate::column::values::Values;
use crate::row::RowError;
use crate::row::table::{self, ChunkBuilder, ChunkCursor, Format, Shape};

use super::page::Page;

/// A chunk's header, its one entry, and the padding that aligns the array.
pub(super) const BEFORE_PAYLOAD: usize = 32;

pub(crate) fn is_whole(data_type: &DataType) -> bool {
    arrow_shape(data_type).is_none()
}

pub(super) fn shape(data_type: &DataType) -> Column {
    let as_lists = || {
        let DataType::Dictionary(keys, values) = data_type else { return None };
        Some(Column::of_fields(vec![Column::list(arrow_shape(keys)?), Column::list(arrow_shape(values)?)]))
    };
    arrow_shape(data_type).or_else(as_lists).unwrap_or_else(Column::strings)
}

/// The lengths of a chunk's arrays, added up.
pub(super) fn values_in(chunk: &[u8]) -> usize {
    (0..table::item_count(chunk)).map(|item| payload::rows(table::payload(chunk, 4, item))).sum()
}

/// One array of a chunk, read in place.
pub(super) struct Item<'a> {
    payload: &'a [u8],
    /// It borrows from the payload, so it never leaves this struct.
    array: ArrayRef,
}

impl<'a> Item<'a> {
    /// # Safety
    /// `payload` was written or validated for `schema`.
    pub(super) unsafe fn new(payload: &'a [u8], schema: &Schema) -> Self {
        let owner = std::sync::Arc::new(());
        // SAFETY: the buffers are dropped with `self`, which the payload outlives, and Arrow never writes to them.
        let borrow = |bytes: &[u8]| unsafe {
            Buffer::from_custom_allocation(std::ptr::NonNull::from(bytes).cast(), bytes.len(), owner.clone())
        };
        // SAFETY: the caller's promise.
        Self { payload, array: make_array(unsafe { payload::read_trusted(payload, schema, &borrow) }) }
    }

    /// The most that it takes as a column, and the most that its chunk takes when it is written again.
    pub(super) fn measure(&self) -> (usize, usize) {
        /// What a column has that the payload may not: a byte for each boolean and struct, an offset for each string
        /// and list, and text that several views share.
        fn beyond_payload(data: &ArrayData, shared_text: &mut usize) -> usize {
            if matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView) {
                let lengths = data.buffer::<u128>(0).iter().map(|&view| view as u32 as usize);
                let text: usize = lengths.filter(|&len| len > MAX_INLINE_VIEW_LEN as usize).sum();
                let stored: usize = data.buffers()[1..].iter().map(Buffer::len).sum();
                *shared_text += text.saturating_sub(stored).next_multiple_of(16);
            }
            let per_row = match data.data_type() {
                DataType::Boolean | DataType::Null | DataType::Struct(_) => 1,
                DataType::FixedSizeBinary(_) | DataType::FixedSizeList(..) => 4,
                DataType::Decimal256(..) | DataType::Interval(_) => 4,
                _ => 0,
            };
            per_row * data.len()
                + data.child_data().iter().map(|child| beyond_payload(child, shared_text)).sum::<usize>()
        }
        let mut shared_text = 0;
        let beyond = beyond_payload(&self.array.to_data(), &mut shared_text);
        let chunk_len = BEFORE_PAYLOAD + self.payload.len() + shared_text;
        (chunk_len + beyond, chunk_len)
    }

    pub(super) fn append_to(&self, out: &mut Column) {
        append(&self.array, self.payload, out);
    }
}

fn append(array: &ArrayRef, payload: &[u8], out: &mut Column) {
    if !is_whole(array.data_type()) {
        return append_array(array, 0..array.len(), out);
    }
    out.len += 1;
    match &mut out.values {
        Values::Struct(lists) => {
            let dictionary = array.as_any_dictionary();
            for (list, part) in lists.iter_mut().zip([dictionary.keys(), dictionary.values()]) {
                let Values::List(offsets, elements) = &mut list.values else { unreachable!("it is a list") };
                append_array(part, 0..part.len(), elements);
                offsets.push(elements.len as u32);
                list.len += 1;
            }
        }
        Values::Strings(strings) => strings.push(payload),
        _ => unreachable!("a whole array has no other shape"),
    }
}

/// Which column a payload belongs to, and its values.
pub(super) fn checked_column(payload: &[u8], schema: &Schema) -> Result<(usize, Column), RowError> {
    let array = make_array(payload::read_checked(payload, schema).map_err(malformed)?);
    let mut values = shape(array.data_type());
    append(&array, payload, &mut values);
    Ok((payload::column(payload), values))
}

/// `chunk_len` is what the page's piece is said to take.
pub(crate) fn page_to_array(
    schema: &Schema,
    column: usize,
    page: Page<'_>,
    chunk_len: usize,
) -> Result<ArrayRef, RowError> {
    let data_type = schema.field(column).data_type();
    let (mut values, is_whole) = (shape(data_type), is_whole(data_type));
    Page { rows: if is_whole { 1 } else { page.rows }, ..page }.decode(&mut Decoder::default(), &mut values)?;
    require(padded_len(&values, data_type) <= chunk_len, "an array is longer than declared")?;
    let array = if is_whole { whole_array(values, schema, data_type) } else { to_array(values, data_type) };
    let array = array.map_err(malformed)?;
    require(array.len() == page.rows && array.data_type() == data_type, "an array is not the one that its page names")?;
    Ok(array)
}

fn whole_array(row: Column, schema: &Schema, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let data = match (row.values, data_type) {
        (Values::Struct(lists), DataType::Dictionary(key_type, value_type)) => {
            let parts = lists.into_iter().zip([key_type, value_type]).map(|(list, data_type)| {
                let Values::List(_, elements) = list.values else { unreachable!("it is a list") };
                to_array(*elements, data_type).map(|array| array.into_data())
            });
            let [keys, values] = <[_; 2]>::try_from(parts.collect::<Result<Vec<_>, _>>()?).expect("there are two");
            keys.into_builder().data_type(data_type.clone()).add_child_data(values).build()?
        }
        (Values::Strings(strings), _) => payload::read_checked(strings.get(0), schema)?,
        _ => unreachable!("a whole array has no other shape"),
    };
    Ok(make_array(data))
}

/// Writes a page as a chunk of one item at the start of `out`, and returns its length.
pub(super) fn write_chunk(schema: &Schema, column: usize, page: Page<'_>, out: &mut [u8]) -> Result<usize, RowError> {
    let data = page_to_array(schema, column, page, out.len())?.into_data();
    let len = BEFORE_PAYLOAD + payload::len(&data);
    let bytes = out.get_mut(..len).ok_or(Malformed("an array is longer than declared"))?;
    let mut fill = ChunkCursor::empty(len);
    let appended = ChunkBuilder { bytes, fill: &mut fill }
        .append_payload(len - BEFORE_PAYLOAD, |out| payload::write(column, &data, out));
    appended.expect("it was measured");
    Ok(fill.seal(bytes, Shape::of_payloads(Format::Arrow), 0))
}

fn malformed(error: ArrowError) -> RowError {
    RowError::Batch { reason: format!("packed columns do not make a valid array: {error}") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::encoding::Encoding;

    #[test]
    fn empty_values_of_a_wide_type_are_not_padded_past_the_declared_length() {
        let schema = Schema::new(vec![arrow_schema::Field::new("wide", DataType::FixedSizeBinary(1024), true)]);
        // One vector of three bytes: no nulls, lengths of zero, and no text.
        let page = Page { encoding: &Encoding::Text, bytes: &[3, 0, 0, 0], rows: 2000, decoded_size: 8000 };
        assert!(page_to_array(&schema, 0, page, 2000 * 1024).is_ok());
        assert!(page_to_array(&schema, 0, page, 8000).unwrap_err().to_string().contains("longer than declared"));
    }
}
