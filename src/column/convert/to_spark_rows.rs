//! Columns as Spark's UnsafeRows. A tile of rows is written one column at a time, so that each loop has one type.

use std::ops::Range;

use crate::column::values::{Column, Stored, Strings, Values, with_numbers};
use crate::row::copy::copy_bytes;
use crate::row::encode::{self, Datum};
use crate::row::layout::{Place, Slot, WIDE, padded, set_null, spark_header, write_u32, write_u64};
use crate::row::table::ChunkBuilder;
use crate::row::{DataType, Schema};

use super::datum::At;

/// Few enough for the rows to stay in the first cache from one column to the next.
const TILE: usize = 64;

/// What each of the strings between these offsets takes in a row.
#[inline(always)]
pub(super) fn padded_lengths(offsets: &[u32]) -> impl Iterator<Item = usize> {
    offsets.iter().zip(&offsets[1..]).map(|(start, end)| padded((end - start) as usize))
}

/// # Panics
/// The chunk has too little room.
pub(super) fn append_spark_rows(columns: &[Column], schema: &Schema, rows: Range<usize>, chunk: &mut ChunkBuilder<'_>) {
    let header = spark_header(columns.len());
    let fields = || columns.iter().zip(schema.fields().iter().map(|field| field.data_type())).zip(schema.places());
    for first in rows.clone().step_by(TILE) {
        let (rows, mut lengths) = (first..rows.end.min(first + TILE), [header; TILE]);
        let lengths = &mut lengths[..rows.len()];
        for ((column, data_type), _) in fields().filter(|(_, place)| !matches!(place.slot, Slot::Fixed(_))) {
            add_lengths(column, data_type, rows.clone(), lengths);
        }
        let total = lengths.iter().sum();
        chunk.append_run(rows.len(), 4, total, |gap| {
            let mut tile = Tile { starts: [0; TILE], lengths: [header; TILE], rows: rows.clone(), bytes: gap };
            let mut start = tile.bytes.len();
            tile.bytes[start - total..].fill(0);
            for (index, length) in lengths.iter().enumerate() {
                start -= length;
                tile.starts[index] = start;
                write_u32(tile.bytes, 4 * index, start - 4 * index);
            }
            fields().for_each(|((column, data_type), place)| tile.write(column, data_type, place));
        });
    }
}

fn add_lengths(column: &Column, data_type: &DataType, rows: Range<usize>, lengths: &mut [usize]) {
    if let (Values::Strings(strings), false) = (&column.values, column.has_nulls()) {
        let more = padded_lengths(&strings.offsets[rows.start..=rows.end]);
        return lengths.iter_mut().zip(more).for_each(|(length, more)| *length += more);
    }
    lengths
        .iter_mut()
        .zip(rows)
        .for_each(|(length, row)| *length += encode::member_len(&At { column, data_type, row }));
}

/// Rows that are being written. Their bytes start as zeros, which is what padding and nulls are.
struct Tile<'a> {
    bytes: &'a mut [u8],
    rows: Range<usize>,
    starts: [usize; TILE],
    /// How much of each row is taken so far.
    lengths: [usize; TILE],
}

impl Tile<'_> {
    fn write(&mut self, column: &Column, data_type: &DataType, place: &Place) {
        let Self { bytes, rows, starts, lengths } = self;
        if column.has_nulls() {
            column.nulls_among(rows.clone()).each(|row| set_null(&mut bytes[starts[row]..], place.index, true));
        }
        match (&column.values, place.slot) {
            (Values::Numbers(numbers), Slot::Fixed(_)) => {
                with_numbers!(numbers, values => write_numbers(&values[rows.clone()], starts, &mut bytes[place.spark..]));
            }
            (Values::Strings(strings), _) => self.write_strings(column, strings, place.spark),
            (_, slot) => {
                for ((row, &start), length) in rows.clone().zip(&*starts).zip(lengths) {
                    let (datum, out) = (At { column, data_type, row }, &mut bytes[start..]);
                    let present = Some(&datum).filter(|datum| !datum.is_null());
                    if matches!(slot, Slot::WideDecimal | Slot::Interval) {
                        encode::write_reserved(out, place.spark, *length, slot, present);
                        *length += WIDE;
                    } else if let Some(datum) = present {
                        *length = encode::write_value(out, place.spark, *length, datum);
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn write_strings(&mut self, column: &Column, strings: &Strings, slot: usize) {
        let (bytes, has_nulls) = (&mut *self.bytes, column.has_nulls());
        for ((row, &start), length) in self.rows.clone().zip(&self.starts).zip(&mut self.lengths) {
            if has_nulls && column.is_null(row) {
                continue;
            }
            let (text, at) = (strings.get(row), start + *length);
            write_u64(bytes, start + slot, *length << 32 | text.len());
            copy_bytes(&mut bytes[at..at + text.len()], text);
            *length += padded(text.len());
        }
    }
}

#[inline(never)]
fn write_numbers<T: Stored>(values: &[T], starts: &[usize], slots: &mut [u8]) {
    values.iter().zip(starts).for_each(|(value, &start)| value.write(&mut slots[start..]));
}
