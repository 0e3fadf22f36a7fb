//! Arrow arrays as columns.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::ArrowNativeType;
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{DataType, IntervalUnit, TimeUnit};

use crate::column::filter::Domain;
use crate::column::values::{Column, Numbers, Stored, Strings, Values, with_numbers};

/// An empty column for values of this type. `None` if it is or holds a dictionary, run ends, a union or a list view,
/// whose values do not lie one after the other.
pub(crate) fn arrow_shape(data_type: &DataType) -> Option<Column> {
    use DataType::*;
    Some(Column::numbers(match data_type {
        Dictionary(..) | RunEndEncoded(..) | Union(..) | ListView(_) | LargeListView(_) => return None,
        List(element) | LargeList(element) | FixedSizeList(element, _) | Map(element, _) => {
            return arrow_shape(element.data_type()).map(Column::list);
        }
        Struct(fields) => {
            return fields
                .iter()
                .map(|field| arrow_shape(field.data_type()))
                .collect::<Option<_>>()
                .map(Column::of_fields);
        }
        Null => return Some(Column::of_fields(Vec::new())),
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) | Decimal256(..) => {
            return Some(Column::strings());
        }
        Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano) => return Some(Column::strings()),
        Boolean => Numbers::Bool(Vec::new()),
        Int8 => Numbers::I8(Vec::new()),
        Int16 => Numbers::I16(Vec::new()),
        Int32 | Date32 | Time32(_) | Decimal32(..) | Interval(IntervalUnit::YearMonth) => Numbers::I32(Vec::new()),
        Int64 | Date64 | Time64(_) | Decimal64(..) | Timestamp(..) | Duration(_) => Numbers::I64(Vec::new()),
        Decimal128(..) => Numbers::I128(Vec::new()),
        UInt8 => Numbers::U8(Vec::new()),
        UInt16 | Float16 => Numbers::U16(Vec::new()),
        UInt32 => Numbers::U32(Vec::new()),
        UInt64 => Numbers::U64(Vec::new()),
        Float32 => Numbers::F32(Vec::new()),
        Float64 => Numbers::F64(Vec::new()),
    }))
}

pub(crate) fn arrow_domain(data_type: &DataType) -> Domain {
    use DataType::*;
    match data_type {
        Boolean => Domain::Bool,
        Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => Domain::Scaled(0),
        Time32(_) | Time64(_) | Duration(_) | Interval(IntervalUnit::YearMonth) => Domain::Scaled(0),
        UInt64 => Domain::Unsigned,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => Domain::Scaled(*scale),
        Float32 => Domain::Float32,
        Float64 => Domain::Float64,
        Date32 => Domain::DAYS,
        Timestamp(TimeUnit::Second, _) => Domain::Instants(1_000_000_000),
        Timestamp(TimeUnit::Millisecond, _) | Date64 => Domain::Instants(1_000_000),
        Timestamp(TimeUnit::Microsecond, _) => Domain::Instants(1000),
        Timestamp(TimeUnit::Nanosecond, _) => Domain::Instants(1),
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Domain::Bytes,
        _ => Domain::Unordered,
    }
}

/// Appends `rows` of an array to a column of its [shape](arrow_shape).
pub(crate) fn append_array(array: &dyn Array, rows: Range<usize>, out: &mut Column) {
    let (first, array) = (out.len, array.slice(rows.start, rows.len()));
    out.len += array.len();
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| !nulls.inner());
    let each_null = || nulls.iter().flat_map(|nulls| nulls.set_indices()).map(|row| first + row);
    each_null().for_each(|row| out.set_null(row));
    match &mut out.values {
        Values::Numbers(Numbers::Bool(values)) => {
            values.extend(array.as_boolean().values());
            each_null().for_each(|row| values[row] = false);
        }
        Values::Numbers(numbers) => {
            let (data, width) = (array.to_data(), numbers.width());
            with_numbers!(numbers, values => {
                extend_from_bytes(values, fixed_bytes(&data, width));
                each_null().for_each(|row| values[row] = Default::default());
            });
        }
        Values::Strings(strings) => append_strings(&array, strings),
        Values::List(offsets, elements) => match array.data_type() {
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                append_array(lists.values(), append_offsets(lists.offsets(), offsets), elements);
            }
            DataType::LargeList(_) => {
                let lists = array.as_list::<i64>();
                append_array(lists.values(), append_offsets(lists.offsets(), offsets), elements);
            }
            DataType::Map(..) => {
                let maps = array.as_map();
                append_array(maps.entries(), append_offsets(maps.offsets(), offsets), elements);
            }
            _ => {
                let lists = array.as_fixed_size_list();
                let size = lists.value_length() as usize;
                offsets.extend((1..=lists.len()).map(|count| (elements.len + count * size) as u32));
                append_array(lists.values(), 0..lists.len() * size, elements);
            }
        },
        Values::Struct(columns) => {
            let fields = array.as_struct_opt().map(|array| array.columns()).unwrap_or_default();
            fields.iter().zip(columns).for_each(|(field, column)| append_array(field, 0..array.len(), column));
        }
    }
}

fn fixed_bytes(data: &ArrayData, width: usize) -> &[u8] {
    &data.buffers()[0][data.offset() * width..][..data.len() * width]
}

fn extend_from_bytes<T: Stored>(values: &mut Vec<T>, bytes: &[u8]) {
    values.extend(bytes.chunks_exact(size_of::<T>()).map(T::read));
}

/// Appends Arrow's offsets, moved to follow on from `out`, and returns the range that they cover.
fn append_offsets<T: ArrowNativeType>(offsets: &[T], out: &mut Vec<u32>) -> Range<usize> {
    let covered = offsets[0].as_usize()..offsets[offsets.len() - 1].as_usize();
    let shift = out[out.len() - 1].wrapping_sub(covered.start as u32);
    out.extend(offsets[1..].iter().map(|offset| (offset.as_usize() as u32).wrapping_add(shift)));
    covered
}

fn append_strings(array: &dyn Array, out: &mut Strings) {
    fn push_each<'a>(array: &dyn Array, out: &mut Strings, value: impl Fn(usize) -> &'a [u8]) {
        let nulls = array.nulls();
        let is_null = |row| nulls.is_some_and(|nulls| nulls.is_null(row));
        (0..array.len()).for_each(|row| out.push(if is_null(row) { &[] } else { value(row) }));
    }
    fn with_offsets<T: ArrowNativeType>(array: &dyn Array, offsets: &[T], bytes: &[u8], out: &mut Strings) {
        // Arrow lets a null have bytes, which have to be left out.
        if array.null_count() > 0 {
            return push_each(array, out, |row| &bytes[offsets[row].as_usize()..offsets[row + 1].as_usize()]);
        }
        out.bytes.extend_from_slice(&bytes[append_offsets(offsets, &mut out.offsets)]);
    }
    let data = array.to_data();
    match array.data_type() {
        DataType::Utf8 | DataType::Binary => {
            with_offsets(array, &data.buffer::<i32>(0)[..=data.len()], &data.buffers()[1], out);
        }
        DataType::LargeUtf8 | DataType::LargeBinary => {
            with_offsets(array, &data.buffer::<i64>(0)[..=data.len()], &data.buffers()[1], out);
        }
        DataType::Utf8View | DataType::BinaryView => append_views(&data, out),
        fixed => {
            let width = super::to_arrow::fixed_width(fixed);
            let bytes = fixed_bytes(&data, width);
            push_each(array, out, |row| &bytes[row * width..][..width]);
        }
    }
}

/// A view is a length and then either a short string, or a prefix, the number of a buffer and an offset in it.
fn append_views(data: &ArrayData, out: &mut Strings) {
    let (views, buffers) = (&data.buffer::<u128>(0)[..data.len()], &data.buffers()[1..]);
    let len_of = |row: usize| if data.is_null(row) { 0 } else { views[row] as u32 };
    let (first, mut end) = (out.len(), out.bytes.len() as u32);
    out.offsets.extend((0..views.len()).map(|row| {
        end += len_of(row);
        end
    }));
    // Every short string is copied at the greatest length, which needs no call, and the next overwrites the excess.
    const SHORT: usize = MAX_INLINE_VIEW_LEN as usize;
    out.bytes.resize(end as usize + SHORT, 0);
    for (&view, ends) in views.iter().zip(out.offsets[first..].windows(2)) {
        let (start, len) = (ends[0] as usize, (ends[1] - ends[0]) as usize);
        if len <= SHORT {
            out.bytes[start..start + SHORT].copy_from_slice(&view.to_le_bytes()[4..]);
        } else {
            let ByteView { buffer_index, offset, .. } = view.into();
            out.bytes[start..start + len].copy_from_slice(&buffers[buffer_index as usize][offset as usize..][..len]);
        }
    }
    out.bytes.truncate(end as usize);
}
