//! The timed work on rows of any schema: sum every number, and the length and last byte of every string.

use offheap::Pinned;
use offheap::codec::Rows;
use offheap::row::{Array, Cell, DataType, FromCell, Interval, Map, Row, Variant};

use crate::tpch::ends;

pub fn rows(chunk: &Pinned<Rows>) -> u64 {
    let mut sum: u64 = 0;
    chunk.for_each(|row| sum = sum.wrapping_add(sum_all(row.cells())));
    sum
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
        DataType::Int8 | DataType::Enum(_) => read(cell, |value: i8| value as u64),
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
