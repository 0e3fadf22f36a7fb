//! Builds an Arrow array from the cells of one column.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowPrimitiveType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Int64Type, IntervalDayTime,
    IntervalDayTimeType, IntervalMonthDayNano, IntervalMonthDayNanoType, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, LargeBinaryArray, LargeListArray, MapArray, NullArray,
    PrimitiveArray, StructArray, make_array,
};
use arrow_buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer, i256};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType as Arrow, Fields, IntervalUnit};

use crate::row::{Cell, DataType, Interval, Map, Row, Schema, Variant};

use super::types::{cast, inexact, list_element, number_type, retype, time_scale};

/// Builds an array of type `arrow` from `cells`. They are of `data_type`, the column type that the converter paired
/// with `arrow`.
pub(super) fn array(cells: &[Cell<'_>], data_type: &DataType, arrow: &Arrow) -> Result<ArrayRef, ArrowError> {
    match (data_type, arrow) {
        (_, Arrow::Dictionary(key, values)) => dictionary(cells, data_type, arrow, key, values),
        (_, Arrow::RunEndEncoded(end, values)) => runs(cells, data_type, arrow, end.data_type(), values.data_type()),
        (DataType::Void, _) => Ok(Arc::new(NullArray::new(cells.len()))),
        (DataType::Boolean, _) => {
            Ok(Arc::new(cells.iter().map(|cell| cell.bytes().map(|bytes| bytes[0] != 0)).collect::<BooleanArray>()))
        }
        (DataType::Decimal(..), _) => decimals(cells, arrow),
        (DataType::CalendarInterval | DataType::Struct(_), Arrow::Interval(unit)) => intervals(cells, arrow, *unit),
        (DataType::String | DataType::Binary, _) => {
            let bytes: LargeBinaryArray = cells.iter().map(|cell| cell.bytes()).collect();
            if *data_type == DataType::String {
                cast(&cast(&bytes, &Arrow::LargeUtf8)?, arrow)
            } else {
                cast(&bytes, arrow)
            }
        }
        (DataType::Variant, Arrow::Struct(fields)) => {
            let variants = || cells.iter().map(|cell| cell.bytes().map(Variant::decode));
            let values: LargeBinaryArray = variants().map(|variant| Some(variant?.value)).collect();
            let metadata: BinaryArray = variants().map(|variant| Some(variant?.metadata)).collect();
            Ok(Arc::new(StructArray::try_new(
                fields.clone(),
                vec![cast(&values, &Arrow::Binary)?, Arc::new(metadata)],
                nulls(cells),
            )?))
        }
        (DataType::Array { element, .. }, _) => {
            let field = list_element(arrow).expect("arrays are paired with lists");
            let elements: Vec<Cell<'_>> = cells.iter().flat_map(|cell| cell.children()).collect();
            let offsets = OffsetBuffer::from_lengths(cells.iter().map(|cell| cell.children().count()));
            cast(
                &LargeListArray::try_new(
                    Arc::clone(field),
                    offsets,
                    array(&elements, element, field.data_type())?,
                    nulls(cells),
                )?,
                arrow,
            )
        }
        (DataType::Map { key, value, .. }, Arrow::Map(entries, is_sorted)) => {
            let Arrow::Struct(pair) = entries.data_type() else {
                unreachable!("the entries were checked when the types were paired")
            };
            let maps = || cells.iter().map(|cell| cell.get::<Map<'_>>().ok().flatten());
            let (keys, values): (Vec<_>, Vec<_>) = maps().flatten().flat_map(Map::iter).unzip();
            i32::try_from(keys.len()).map_err(|_| ArrowError::OffsetOverflowError(keys.len()))?;
            let offsets = OffsetBuffer::from_lengths(maps().map(|map| map.map_or(0, |map| map.keys().len())));
            let columns = vec![array(&keys, key, pair[0].data_type())?, array(&values, value, pair[1].data_type())?];
            Ok(Arc::new(MapArray::try_new(
                Arc::clone(entries),
                offsets,
                StructArray::try_new(pair.clone(), columns, None)?,
                nulls(cells),
                *is_sorted,
            )?))
        }
        (DataType::Struct(schema), Arrow::Struct(fields)) => structs(cells, schema, fields),
        _ => {
            let width = data_type.slot().compact_width();
            let mut bytes = MutableBuffer::new(cells.len() * width);
            cells.iter().for_each(|cell| bytes.extend_from_slice(cell.bytes().unwrap_or(&[0; 8][..width])));
            numbers(number_type(data_type), cells.len(), bytes.into(), nulls(cells), arrow)
        }
    }
}

fn nulls(cells: &[Cell<'_>]) -> Option<NullBuffer> {
    cells.iter().any(|cell| cell.is_null()).then(|| cells.iter().map(|cell| !cell.is_null()).collect())
}

/// Builds an array from `bytes`, which hold `len` values in their row encoding, that of the type `stored`.
pub(super) fn numbers(
    stored: Arrow,
    len: usize,
    bytes: Buffer,
    nulls: Option<NullBuffer>,
    arrow: &Arrow,
) -> Result<ArrayRef, ArrowError> {
    let width = stored.primitive_width();
    let numbers = make_array(ArrayData::builder(stored).len(len).nulls(nulls).add_buffer(bytes).build()?);
    match time_scale(arrow) {
        Some((integer, scale @ 2..)) => {
            let scaled = |count: i64| if count % scale == 0 { Ok(count / scale) } else { Err(inexact(count, arrow)) };
            retype(&cast(&numbers.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(scaled)?, &integer)?, arrow)
        }
        _ if arrow.primitive_width() == width => retype(&numbers, arrow),
        _ => cast(&numbers, arrow),
    }
}

/// Converts each value, and fails on the first that `convert` has no exact answer for.
fn primitives<'a, T: ArrowPrimitiveType>(
    cells: &[Cell<'a>],
    arrow: &Arrow,
    convert: impl Fn(Cell<'a>) -> Option<T::Native>,
) -> Result<ArrayRef, ArrowError> {
    let value = |&cell: &Cell<'a>| {
        if cell.is_null() { Ok(T::Native::default()) } else { convert(cell).ok_or_else(|| inexact(cell, arrow)) }
    };
    let values: Vec<T::Native> = cells.iter().map(value).collect::<Result<_, _>>()?;
    Ok(Arc::new(PrimitiveArray::<T>::try_new(values.into(), nulls(cells))?.with_data_type(arrow.clone())))
}

fn decimals(cells: &[Cell<'_>], arrow: &Arrow) -> Result<ArrayRef, ArrowError> {
    let unscaled = |cell: Cell<'_>| cell.bytes().map(|bytes| cell.unscaled(bytes));
    match arrow {
        Arrow::UInt64 => primitives::<UInt64Type>(cells, arrow, |cell| unscaled(cell)?.try_into().ok()),
        Arrow::Decimal32(..) => primitives::<Decimal32Type>(cells, arrow, |cell| unscaled(cell)?.try_into().ok()),
        Arrow::Decimal64(..) => primitives::<Decimal64Type>(cells, arrow, |cell| unscaled(cell)?.try_into().ok()),
        Arrow::Decimal256(..) => primitives::<Decimal256Type>(cells, arrow, |cell| unscaled(cell).map(i256::from_i128)),
        _ => primitives::<Decimal128Type>(cells, arrow, unscaled),
    }
}

fn intervals(cells: &[Cell<'_>], arrow: &Arrow, unit: IntervalUnit) -> Result<ArrayRef, ArrowError> {
    if unit == IntervalUnit::DayTime {
        return primitives::<IntervalDayTimeType>(cells, arrow, |cell| {
            let Interval { months, days, micros } = Interval::decode(cell.bytes()?);
            let milliseconds = i32::try_from(micros / 1000).ok().filter(|_| months == 0 && micros % 1000 == 0)?;
            Some(IntervalDayTime::new(days, milliseconds))
        });
    }
    primitives::<IntervalMonthDayNanoType>(cells, arrow, |cell| {
        if *cell.data_type() == DataType::CalendarInterval {
            let Interval { months, days, micros } = Interval::decode(cell.bytes()?);
            return Some(IntervalMonthDayNano::new(months, days, micros.checked_mul(1000)?));
        }
        let parts: Row<'_> = cell.get().ok()??;
        Some(IntervalMonthDayNano::new(parts.get(0).ok()??, parts.get(1).ok()??, parts.get(2).ok()??))
    })
}

fn structs(cells: &[Cell<'_>], schema: &Schema, fields: &Fields) -> Result<ArrayRef, ArrowError> {
    let rows: Vec<Option<Row<'_>>> = cells.iter().map(|cell| cell.get().ok().flatten()).collect();
    let columns = schema.fields().iter().zip(fields).enumerate().map(|(index, (field, arrow))| {
        let null = Cell::new(field.data_type(), None, true);
        let cells: Vec<Cell<'_>> =
            rows.iter().map(|row| row.and_then(|row| row.cell(index).ok()).unwrap_or(null)).collect();
        array(&cells, field.data_type(), arrow.data_type())
    });
    Ok(Arc::new(StructArray::try_new_with_length(
        fields.clone(),
        columns.collect::<Result<_, _>>()?,
        nulls(cells),
        cells.len(),
    )?))
}

fn dictionary(
    cells: &[Cell<'_>],
    data_type: &DataType,
    arrow: &Arrow,
    key: &Arrow,
    values: &Arrow,
) -> Result<ArrayRef, ArrowError> {
    let (mut distinct, mut key_of) = (Vec::new(), HashMap::new());
    let mut key_for = |cell: &_| {
        Some(*key_of.entry(Cell::bytes(*cell)?).or_insert_with(|| {
            distinct.push(*cell);
            distinct.len() as i64 - 1
        }))
    };
    let keys = cells.iter().map(&mut key_for).collect::<Int64Array>();
    let keys = cast(&keys, key).map_err(|_| ArrowError::DictionaryKeyOverflowError)?;
    let values = array(&distinct, data_type, values)?.to_data();
    Ok(make_array(keys.to_data().into_builder().data_type(arrow.clone()).add_child_data(values).build()?))
}

fn runs(
    cells: &[Cell<'_>],
    data_type: &DataType,
    arrow: &Arrow,
    end: &Arrow,
    values: &Arrow,
) -> Result<ArrayRef, ArrowError> {
    let (mut firsts, mut ends) = (Vec::new(), Vec::new());
    for run in cells.chunk_by(|a, b| a.bytes() == b.bytes()) {
        firsts.push(run[0]);
        ends.push(ends.last().unwrap_or(&0) + run.len() as i64);
    }
    let ends = cast(&Int64Array::from(ends), end).map_err(|_| ArrowError::RunEndIndexOverflowError)?;
    let children = vec![ends.to_data(), array(&firsts, data_type, values)?.to_data()];
    Ok(make_array(ArrayData::builder(arrow.clone()).len(cells.len()).child_data(children).build()?))
}
