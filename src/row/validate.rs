//! Checks outside bytes once, so that no reader has to.
//!
//! Payloads must come in order and may not overlap, as Spark writes them. That keeps the work
//! linear in the input: shared payloads could otherwise describe an exponentially large value.
//! Padding and the slots of null values may hold anything, because a running Spark leaves stale
//! bytes there. Each check returns whether all the strings that it saw are UTF-8.

use super::layout::{self, MAX_ROW_BYTES, Slot, WIDE, is_null, read_u32, read_u64};
use super::table::{self, Format, HEADER, MAX_CHUNK_BYTES, Shape};
use super::{DataType, Field, Layout, RowError, Schema};

type Reason = &'static str;

fn require(holds: bool, reason: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(reason) }
}

/// What is wrong, and in which column if it is in one.
struct Fault<'a>(Option<&'a Field>, Reason);

impl From<Reason> for Fault<'_> {
    fn from(reason: Reason) -> Self {
        Self(None, reason)
    }
}

impl Fault<'_> {
    fn at(self, place: String) -> RowError {
        let place = match self.0 {
            Some(field) => format!("{place}, column `{}`", field.name()),
            None => place,
        };
        RowError::Malformed { place, reason: self.1 }
    }
}

pub(super) fn unsafe_row(bytes: &[u8], schema: &Schema) -> Result<bool, RowError> {
    if bytes.len() > MAX_ROW_BYTES {
        return Err(RowError::TooLarge { bytes: bytes.len() });
    }
    spark_struct(bytes, schema).map_err(|fault| fault.at("row".to_owned()))
}

pub(crate) fn chunk(bytes: &[u8], schema: &Schema) -> Result<(Layout, bool), RowError> {
    let layout = if table::has_format(bytes, Format::Spark) { Layout::Spark } else { Layout::Compact };
    frame(bytes, schema.geometry().shape(layout)).map_err(|reason| Fault::from(reason).at("chunk".to_owned()))?;
    let mut all_utf8 = true;
    for index in 0..table::item_count(bytes) {
        let checked = match layout {
            Layout::Compact => compact_row(bytes, index, schema),
            Layout::Spark => spark_struct(table::payload(bytes, 4, index), schema),
        };
        all_utf8 &= checked.map_err(|fault| fault.at(format!("row {index}")))?;
    }
    Ok((layout, all_utf8))
}

/// Checks the header, and that the slots lead down from the chunk's end without reaching the entries.
pub(crate) fn frame(bytes: &[u8], shape: Shape) -> Result<(), Reason> {
    require((HEADER..=MAX_CHUNK_BYTES).contains(&bytes.len()), "no chunk has this length")?;
    let rows = table::item_count(bytes);
    let expected = table::header(shape, rows, table::is_all_utf8(bytes), bytes.len());
    require(bytes[..HEADER] == expected, "its header does not match its length and the schema")?;
    let entries_end = table::entry_start(shape.stride, rows);
    require(entries_end <= bytes.len(), "it is too short for its row count")?;
    let mut end = bytes.len();
    for entry in (HEADER..entries_end).step_by(shape.stride) {
        for slot in (1..=shape.slots).rev() {
            let start = entry + read_u32(bytes, entry + shape.stride - 4 * slot);
            require((entries_end..=end).contains(&start), "a value lies out of bounds or overlaps another")?;
            end = start;
        }
    }
    Ok(())
}

fn compact_row<'a>(chunk: &[u8], index: usize, schema: &'a Schema) -> Result<bool, Fault<'a>> {
    let (row, first_end) = table::compact_row(chunk, schema.geometry().stride, index);
    let mut all_utf8 = true;
    for (field, place) in schema.fields().iter().zip(schema.places()) {
        let checked = match is_null(row, place.index) {
            true => null(field.is_nullable()),
            false => payload(&row[layout::compact_range(row, place, first_end)], field.data_type()),
        };
        all_utf8 &= checked.map_err(|reason| Fault(Some(field), reason))?;
    }
    Ok(all_utf8)
}

fn null(nullable: bool) -> Result<bool, Reason> {
    require(nullable, "a null stands where the schema allows none").map(|()| true)
}

/// Walks the slots of an UnsafeRow or array.
struct Slots<'a> {
    bytes: &'a [u8],
    /// Where the next payload may start.
    end: usize,
}

impl<'a> Slots<'a> {
    fn after_header(bytes: &'a [u8], header: usize) -> Result<Self, Reason> {
        require(bytes.len() >= header, "it is too short for its bitmap and slots")?;
        require(bytes.len().is_multiple_of(8), "its length is not a multiple of 8")?;
        Ok(Self { bytes, end: header })
    }

    fn check(&mut self, offset: usize, data_type: &DataType) -> Result<bool, Reason> {
        let slot = data_type.slot();
        let range = layout::spark_range(self.bytes, offset, slot);
        if !matches!(slot, Slot::Fixed(_)) {
            require(range.start >= self.end, "a value overlaps the bytes before it")?;
            require(range.end <= self.bytes.len(), "a value runs past the end")?;
            self.end = range.end;
        }
        payload(&self.bytes[range], data_type)
    }
}

fn spark_struct<'a>(bytes: &[u8], schema: &'a Schema) -> Result<bool, Fault<'a>> {
    let mut slots = Slots::after_header(bytes, layout::spark_header(schema.fields().len()))?;
    let mut all_utf8 = true;
    for (field, place) in schema.fields().iter().zip(schema.places()) {
        let checked = match is_null(bytes, place.index) {
            true => null(field.is_nullable()),
            false => slots.check(place.spark, field.data_type()),
        };
        all_utf8 &= checked.map_err(|reason| Fault(Some(field), reason))?;
    }
    Ok(all_utf8)
}

fn leading_size(bytes: &[u8]) -> Result<usize, Reason> {
    require(bytes.len() >= 8, "an array or map is too short")?;
    let size = read_u64(bytes, 0);
    require(size <= bytes.len() - 8, "an array or map claims more than it holds").map(|()| size)
}

fn array(bytes: &[u8], element: &DataType, nullable: bool) -> Result<bool, Reason> {
    let count = leading_size(bytes)?;
    let slot = element.slot();
    let mut slots = Slots::after_header(bytes, layout::array_header(count, slot))?;
    let first_slot = 8 + layout::spark_bitmap(count);
    let mut all_utf8 = true;
    for index in 0..count {
        all_utf8 &= match is_null(&bytes[8..], index) {
            true => null(nullable)?,
            false => slots.check(first_slot + index * slot.element_width(), element)?,
        };
    }
    Ok(all_utf8)
}

/// Checks the bytes of one value that is not null.
pub(super) fn payload(bytes: &[u8], data_type: &DataType) -> Result<bool, Reason> {
    match data_type {
        DataType::String => return Ok(simdutf8::basic::from_utf8(bytes).is_ok()),
        DataType::Array { element, nullable } => return array(bytes, element, *nullable),
        DataType::Struct(schema) => return spark_struct(bytes, schema).map_err(|fault| fault.1),
        DataType::Map { key, value, nullable } => {
            leading_size(bytes)?;
            let (keys, values) = layout::map_arrays(bytes);
            let all_utf8 = array(keys, key, false)? & array(values, value, *nullable)?;
            require(read_u64(keys, 0) == read_u64(values, 0), "a map has unequal numbers of keys and values")?;
            return Ok(all_utf8);
        }
        DataType::Void => Err("a void value is not null"),
        DataType::Boolean => require(bytes[0] <= 1, "a boolean is neither 0 nor 1"),
        DataType::CalendarInterval => require(bytes.len() == WIDE, "an interval is not 16 bytes long"),
        DataType::Decimal(..) => require((1..=WIDE).contains(&bytes.len()), "a decimal is not 1 to 16 bytes long"),
        DataType::Variant => {
            require(bytes.len() >= 4 && read_u32(bytes, 0) <= bytes.len() - 4, "a variant claims more than it holds")
        }
        _ => Ok(()),
    }
    .map(|()| true)
}
