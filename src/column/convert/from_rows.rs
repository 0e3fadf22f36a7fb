//! One field of many rows, as a column.

use crate::column::filter::Domain;
use crate::column::values::{Column, Numbers, Stored, Values, with_numbers};
use crate::row::layout::{self, Slot, is_null, read_u64};
use crate::row::scalar::read_wide;
use crate::row::{DataType, Layout, Physical, Schema, Variant, table};

/// An empty column for values of this type.
pub(crate) fn row_shape(data_type: &DataType) -> Column {
    let numbers = match (data_type, data_type.physical()) {
        (DataType::Array { element, .. }, _) => return Column::list(row_shape(element)),
        (DataType::Map { key, value, .. }, _) => {
            return Column::list(Column::of_fields(vec![row_shape(key), row_shape(value)]));
        }
        (DataType::Struct(schema), _) => {
            return Column::of_fields(schema.fields().iter().map(|field| row_shape(field.data_type())).collect());
        }
        (_, Physical::Interval) => {
            return Column::of_fields(
                [DataType::Int32, DataType::Int32, DataType::Int64].iter().map(row_shape).collect(),
            );
        }
        (_, Physical::Variant) => return Column::of_fields(vec![Column::strings(), Column::strings()]),
        (_, Physical::Void) => return Column::of_fields(Vec::new()),
        (_, Physical::Bytes) => return Column::strings(),
        (_, Physical::Bool) => Numbers::Bool(Vec::new()),
        (_, Physical::I8) => Numbers::I8(Vec::new()),
        (_, Physical::I16) => Numbers::I16(Vec::new()),
        (_, Physical::I32) => Numbers::I32(Vec::new()),
        (_, Physical::F32) => Numbers::F32(Vec::new()),
        (_, Physical::F64) => Numbers::F64(Vec::new()),
        _ if data_type.slot() == Slot::WideDecimal => Numbers::I128(Vec::new()),
        _ => Numbers::I64(Vec::new()),
    };
    Column::numbers(numbers)
}

pub(crate) fn row_domain(data_type: &DataType) -> Domain {
    match (data_type, data_type.physical()) {
        (DataType::Date, _) => Domain::DAYS,
        (DataType::Timestamp | DataType::TimestampNtz, _) => Domain::Instants(1000),
        (DataType::Decimal(_, scale), _) => Domain::Scaled(scale.cast_signed()),
        (_, Physical::Bool) => Domain::Bool,
        (_, Physical::I8 | Physical::I16 | Physical::I32 | Physical::I64) => Domain::Scaled(0),
        (_, Physical::F32) => Domain::Float32,
        (_, Physical::F64) => Domain::Float64,
        (_, Physical::Bytes) => Domain::Bytes,
        _ => Domain::Unordered,
    }
}

/// Appends field `field` of some `rows` of a chunk.
pub(crate) fn append_field(
    chunk: &[u8],
    layout: Layout,
    schema: &Schema,
    field: usize,
    rows: impl ExactSizeIterator<Item = usize>,
    out: &mut Column,
) {
    let (place, stride) = (schema.places()[field], schema.geometry().stride);
    let data_type = schema.fields()[field].data_type();
    match (layout, place.slot) {
        (Layout::Compact, Slot::Fixed(_)) => {
            // A number reads its own width, so the value's end need not be known.
            let entries = rows.map(|row| &chunk[table::entry_start(stride, row)..]);
            extend(out, data_type, entries.map(|entry| (!is_null(entry, field)).then(|| &entry[place.compact..])));
        }
        (Layout::Compact, _) => {
            let rows = rows.map(|row| table::compact_row(chunk, stride, row));
            let value = |(row, first_end): (_, u32)| {
                (!is_null(row, field)).then(|| &row[layout::compact_range(row, &place, first_end)])
            };
            extend(out, data_type, rows.map(value));
        }
        (Layout::Spark, _) => extend(out, data_type, rows.map(|row| member(table::payload(chunk, 4, row), &place))),
    }
}

#[inline(always)]
fn member<'a>(row: &'a [u8], place: &layout::Place) -> Option<&'a [u8]> {
    (!is_null(row, place.index)).then(|| &row[layout::spark_range(row, place.spark, place.slot)])
}

#[inline(always)]
fn extend<'a>(out: &mut Column, data_type: &DataType, values: impl ExactSizeIterator<Item = Option<&'a [u8]>>) {
    let Column { len, nulls, values: stored } = out;
    let first = *len;
    *len += values.len();
    let values = (first..).zip(values).map(|(row, value)| {
        if value.is_none() {
            Column::set_bit(nulls, row);
        }
        value
    });
    match stored {
        Values::Numbers(Numbers::I128(wide)) => wide.extend(values.map(|value| value.map_or(0, read_wide))),
        Values::Numbers(numbers) => with_numbers!(numbers, numbers => extend_numbers(numbers, values)),
        Values::Strings(strings) => values.for_each(|value| strings.push(value.unwrap_or_default())),
        nested => values.for_each(|value| push_nested(nested, data_type, value)),
    }
}

#[inline(always)]
fn extend_numbers<'a, T: Stored>(out: &mut Vec<T>, values: impl Iterator<Item = Option<&'a [u8]>>) {
    out.extend(values.map(|value| value.map_or_else(T::default, T::read)));
}

#[inline(never)]
fn push(out: &mut Column, data_type: &DataType, value: Option<&[u8]>) {
    extend(out, data_type, std::iter::once(value));
}

#[inline(never)]
fn push_elements(out: &mut Column, element: &DataType, array: &[u8]) {
    let slot = element.slot();
    extend(out, element, (0..read_u64(array, 0)).map(|index| layout::array_element(array, slot, index)));
}

/// A null struct is null in every field.
fn push_nested(out: &mut Values, data_type: &DataType, value: Option<&[u8]>) {
    match (out, data_type) {
        (Values::List(offsets, elements), _) => {
            match (value, data_type, &mut elements.values) {
                (Some(array), DataType::Array { element, .. }, _) => push_elements(elements, element, array),
                (Some(map), DataType::Map { key, value, .. }, Values::Struct(pair)) => {
                    let (keys, values) = layout::map_arrays(map);
                    push_elements(&mut pair[0], key, keys);
                    push_elements(&mut pair[1], value, values);
                    elements.len = pair[0].len;
                }
                _ => {}
            }
            offsets.push(elements.len as u32);
        }
        (Values::Struct(columns), DataType::Struct(schema)) => {
            for ((column, field), place) in columns.iter_mut().zip(schema.fields()).zip(schema.places()) {
                push(column, field.data_type(), value.and_then(|row| member(row, place)));
            }
        }
        (Values::Struct(parts), DataType::CalendarInterval) => {
            for (part, start) in parts.iter_mut().zip([0, 4, 8]) {
                push(part, data_type, value.map(|interval| &interval[start..]));
            }
        }
        (Values::Struct(parts), DataType::Variant) => {
            let variant = value.map(Variant::decode);
            push(&mut parts[0], data_type, variant.map(|variant| variant.value));
            push(&mut parts[1], data_type, variant.map(|variant| variant.metadata));
        }
        _ => {}
    }
}
