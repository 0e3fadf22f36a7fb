//! The timed work: sum every number, and the length and last byte of every string.

use offheap::Pinned;
use offheap::codec::{Records, Rows};
use offheap::row::{Array, Cell, DataType, FromCell, Interval, Map, Row, Variant};

use crate::lineitem::LineItem;

/// One sum for fields and for accessors, so that objects and rows do the same work.
macro_rules! sum_line_item {
    ($item:ident $($call:tt)?) => {{
        let integers = $item.l_orderkey$($call)? + $item.l_partkey$($call)? + $item.l_suppkey$($call)? + i64::from($item.l_linenumber$($call)?);
        let decimals = $item.l_quantity$($call)?.unscaled()
            + $item.l_extendedprice$($call)?.unscaled()
            + $item.l_discount$($call)?.unscaled()
            + $item.l_tax$($call)?.unscaled();
        let dates = $item.l_shipdate$($call)?.0 + $item.l_commitdate$($call)?.0 + $item.l_receiptdate$($call)?.0;
        let strings = ends($item.l_returnflag$($call)?.as_bytes())
            + ends($item.l_linestatus$($call)?.as_bytes())
            + ends($item.l_shipinstruct$($call)?.as_bytes())
            + ends($item.l_shipmode$($call)?.as_bytes())
            + ends($item.l_comment$($call)?.as_bytes());
        (integers + decimals + i64::from(dates)) as u64 + strings
    }};
}

pub fn line_items(chunk: &Pinned<Records<LineItem>>) -> u64 {
    let mut sum: u64 = 0;
    match chunk.objects() {
        Some(items) => items.iter().for_each(|item: &LineItem| sum = sum.wrapping_add(sum_line_item!(item))),
        None => chunk.for_each(|item| sum = sum.wrapping_add(sum_line_item!(item()))),
    }
    sum
}

pub fn rows(chunk: &Pinned<Rows>) -> u64 {
    let mut sum: u64 = 0;
    chunk.for_each(|row| sum = sum.wrapping_add(sum_all(row.cells())));
    sum
}

#[inline(always)]
fn ends(bytes: &[u8]) -> u64 {
    bytes.len() as u64 + u64::from(bytes.last().copied().unwrap_or(0))
}

#[inline(always)]
fn sum_all<'a>(cells: impl Iterator<Item = Cell<'a>>) -> u64 {
    cells.map(sum_cell).fold(0, u64::wrapping_add)
}

#[inline(always)]
fn read<'a, T: FromCell<'a>>(cell: Cell<'a>, sum: impl FnOnce(T) -> u64) -> u64 {
    cell.get().expect("the type was matched").map_or(0, sum)
}

#[inline(always)]
fn sum_cell(cell: Cell<'_>) -> u64 {
    match cell.data_type() {
        DataType::Int32 | DataType::Date | DataType::YearMonthInterval => read(cell, |value: i32| value as u64),
        DataType::Int64
        | DataType::Timestamp
        | DataType::TimestampNtz
        | DataType::Time(_)
        | DataType::DayTimeInterval
        | DataType::Decimal(..=18, _) => read(cell, i64::cast_unsigned),
        DataType::Float64 => read(cell, f64::to_bits),
        DataType::String | DataType::Binary => read(cell, ends),
        _ => sum_rare_cell(cell),
    }
}

fn sum_rare_cell(cell: Cell<'_>) -> u64 {
    match cell.data_type() {
        DataType::Boolean => read::<bool>(cell, u64::from),
        DataType::Int8 => read(cell, |value: i8| value as u64),
        DataType::Int16 => read(cell, |value: i16| value as u64),
        DataType::Float32 => read(cell, |value: f32| value.to_bits().into()),
        DataType::Decimal(..) => read(cell, |value: i128| value as u64),
        DataType::CalendarInterval => {
            read(cell, |value: Interval| (i64::from(value.months ^ value.days) ^ value.micros) as u64)
        }
        DataType::Variant => read(cell, |variant: Variant<'_>| ends(variant.value) + ends(variant.metadata)),
        DataType::Array { .. } => read(cell, |array: Array<'_>| sum_all(array.iter())),
        DataType::Map { .. } => read(cell, |map: Map<'_>| sum_all(map.keys().iter().chain(map.values().iter()))),
        DataType::Struct(_) => read(cell, |row: Row<'_>| sum_all(row.cells())),
        _ => 0,
    }
}
