//! Columns as Arrow arrays. Numbers, offsets and text change owner and are not copied.

#![allow(unsafe_code)]

use arrow_array::builder::make_view;
use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{ArrowError, DataType, IntervalUnit};

use crate::column::values::{Column, Numbers, Strings, Values};

/// `column` has the shape of `data_type`, or of the row type that converts to it.
pub(crate) fn to_array(column: Column, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    to_data(column, data_type).map(make_array)
}

fn to_data(column: Column, data_type: &DataType) -> Result<ArrayData, ArrowError> {
    let Column { len, mut nulls, values } = column;
    let mut data = ArrayData::builder(data_type.clone()).len(len);
    if !nulls.is_empty() && *data_type != DataType::Null {
        nulls.resize(len.div_ceil(64), 0);
        nulls.iter_mut().for_each(|word| *word = (!*word).to_le());
        data = data.nulls(Some(NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(nulls), 0, len))));
    }
    let data = match (values, data_type) {
        (Values::Numbers(Numbers::Bool(values)), _) => {
            data.add_buffer(BooleanBuffer::collect_bool(len, |row| values[row]).into_inner())
        }
        (Values::Numbers(Numbers::I64(narrow)), DataType::Decimal128(..)) => {
            data.add_buffer(narrow.into_iter().map(i128::from).collect::<Vec<_>>().into())
        }
        (Values::Numbers(numbers), _) => data.add_buffer(into_buffer(numbers)),
        (Values::Strings(strings), _) => return from_strings(strings, data, data_type),
        (Values::List(offsets, elements), _) => {
            let (data, element) = match data_type {
                DataType::List(element) | DataType::Map(element, _) => (data.add_buffer(offsets.into()), element),
                DataType::LargeList(element) => (data.add_buffer(widened(&offsets)), element),
                DataType::FixedSizeList(element, size) if elements.len == len * *size as usize => (data, element),
                _ => return Err(invalid("a list has another length than its type")),
            };
            data.add_child_data(to_data(*elements, element.data_type())?)
        }
        (Values::Struct(columns), DataType::Struct(fields)) => {
            let children = columns.into_iter().zip(fields).map(|(column, field)| to_data(column, field.data_type()));
            data.child_data(children.collect::<Result<_, _>>()?)
        }
        (Values::Struct(parts), DataType::Interval(IntervalUnit::MonthDayNano)) => data.add_buffer(intervals(&parts)?),
        (Values::Struct(_), _) => data,
    };
    data.align_buffers(true).build()
}

fn into_buffer(numbers: Numbers) -> Buffer {
    match numbers {
        Numbers::Bool(values) => Buffer::from_iter(values),
        Numbers::I8(values) => values.into(),
        Numbers::I16(values) => values.into(),
        Numbers::I32(values) => values.into(),
        Numbers::I64(values) => values.into(),
        Numbers::I128(values) => values.into(),
        Numbers::U8(values) => values.into(),
        Numbers::U16(values) => values.into(),
        Numbers::U32(values) => values.into(),
        Numbers::U64(values) => values.into(),
        Numbers::F32(values) => values.into(),
        Numbers::F64(values) => values.into(),
    }
}

fn widened(offsets: &[u32]) -> Buffer {
    offsets.iter().map(|&offset| i64::from(offset)).collect::<Vec<_>>().into()
}

/// The months, days and microseconds of rows' intervals, as Arrow's months, days and nanoseconds.
fn intervals(parts: &[Column]) -> Result<Buffer, ArrowError> {
    let (Ok(months), Ok(days), Ok(micros)) = (parts[0].values(), parts[1].values(), parts[2].values::<i64>()) else {
        return Err(invalid("an interval has other parts than months, days and microseconds"));
    };
    let interval = |row: usize| {
        let nanos = micros[row].checked_mul(1000).ok_or_else(|| invalid("an interval is too long for nanoseconds"))?;
        Ok(arrow_buffer::IntervalMonthDayNano::new(months[row], days[row], nanos))
    };
    (0..micros.len()).map(interval).collect::<Result<Vec<_>, _>>().map(Buffer::from)
}

/// The width of a type whose values are held as strings of one length.
pub(super) fn fixed_width(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeBinary(width) => *width as usize,
        _ => data_type.primitive_width().unwrap_or(0),
    }
}

/// The bytes that the column's values of a fixed width take as Arrow, which gives a null its width too.
pub(crate) fn padded_len(column: &Column, data_type: &DataType) -> usize {
    use DataType::*;
    match (data_type, column.children()) {
        (List(field) | LargeList(field) | FixedSizeList(field, _) | Map(field, _), [elements]) => {
            padded_len(elements, field.data_type())
        }
        (Struct(fields), columns) => {
            let lens = columns.iter().zip(fields).map(|(column, field)| padded_len(column, field.data_type()));
            lens.fold(0, usize::saturating_add)
        }
        (Dictionary(_, values), [_, list]) => padded_len(&list.children()[0], values),
        _ => column.len.saturating_mul(fixed_width(data_type)),
    }
}

fn from_strings(strings: Strings, data: ArrayDataBuilder, data_type: &DataType) -> Result<ArrayData, ArrowError> {
    if data_type.is_string() && !is_utf8(&strings) {
        return Err(invalid("a string is not UTF-8"));
    }
    if i32::try_from(strings.bytes.len()).is_err() {
        return Err(invalid("a batch has more than 2 GiB of strings"));
    }
    let buffers = match data_type {
        DataType::Utf8 | DataType::Binary => vec![strings.offsets.into(), strings.bytes.into()],
        DataType::LargeUtf8 | DataType::LargeBinary => vec![widened(&strings.offsets), strings.bytes.into()],
        DataType::Utf8View | DataType::BinaryView => views(strings),
        _ => return data.add_buffer(padded(strings, fixed_width(data_type))?).align_buffers(true).build(),
    };
    // SAFETY: these are the buffers of the type. The offsets of `Strings` start at 0, never fall, and end at the length
    // of its bytes, which fits 31 bits. There is one for each row, and text has just been found to be UTF-8. Arrow's
    // own check would take longer than decoding did.
    let data = unsafe { data.buffers(buffers).build_unchecked() };
    debug_assert!(data.validate_full().is_ok());
    Ok(data)
}

fn is_utf8(strings: &Strings) -> bool {
    let ends_between_characters = |text: &str| strings.offsets.iter().all(|&end| text.is_char_boundary(end as usize));
    strings.bytes.is_ascii() || simdutf8::basic::from_utf8(&strings.bytes).is_ok_and(ends_between_characters)
}

/// The views, and one buffer with the strings that are too long to lie in theirs.
fn views(mut strings: Strings) -> Vec<Buffer> {
    const INLINE: usize = 12;
    let mut kept = 0;
    let view = |ends: &[u32]| {
        let range = ends[0] as usize..ends[1] as usize;
        let view = make_view(&strings.bytes[range.clone()], 0, kept as u32);
        if range.len() > INLINE {
            if kept < range.start {
                strings.bytes.copy_within(range.clone(), kept);
            }
            kept += range.len();
        }
        view
    };
    let views: Vec<u128> = strings.offsets.windows(2).map(view).collect();
    strings.bytes.truncate(kept);
    std::iter::once(views.into()).chain((kept > 0).then(|| strings.bytes.into())).collect()
}

/// The strings, with zeros for the empty ones, which are null.
fn padded(strings: Strings, width: usize) -> Result<Buffer, ArrowError> {
    if (0..strings.len()).any(|row| ![0, width].contains(&strings.get(row).len())) {
        return Err(invalid("a value has another width than its type"));
    }
    if strings.bytes.len() == strings.len() * width {
        return Ok(strings.bytes.into());
    }
    let mut bytes = vec![0; strings.len() * width];
    for (row, value) in bytes.chunks_exact_mut(width).enumerate() {
        value[..strings.get(row).len()].copy_from_slice(strings.get(row));
    }
    Ok(bytes.into())
}

fn invalid(reason: &str) -> ArrowError {
    ArrowError::InvalidArgumentError(reason.to_owned())
}
