//! Columns of numbers and bytes, as they pass between Spark's column vectors and the store, in both directions.
//!
//! ```text
//! rows | for each column, each after its length: nulls as words of 64 bits | where each value ends, if bytes | values
//! ```

use std::ops::Range;

use offheap::column::{Batch, Column, Number};
use offheap::internals::{FlatColumn, Run};
use offheap::row::Schema;

use crate::error::{Error, Result};
use crate::input::Input;

pub(crate) fn read(schema: &Schema, bytes: &[u8]) -> Result<Run> {
    let mut input = Input(bytes);
    let rows = input.count()?;
    let column = |_| Ok(FlatColumn { nulls: input.sized()?, ends: input.sized()?, values: input.sized()? });
    Ok(Run::of_columns(schema, rows, &schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?)?)
}

pub(crate) fn write(batch: &Batch, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    out.extend((rows.len() as u32).to_le_bytes());
    for column in batch.columns() {
        let mut nulls = vec![0_u64; if column.has_nulls() { rows.len().div_ceil(64) } else { 0 }];
        for (index, row) in rows.clone().enumerate().take(64 * nulls.len()) {
            nulls[index / 64] |= u64::from(column.is_null(row)) << (index % 64);
        }
        put(bytemuck::cast_slice(&nulls), out);
        if let Some(values) = numbers(column, rows.clone()) {
            put(&[], out);
            put(values, out);
            continue;
        }
        let (mut ends, mut values) = (Vec::with_capacity(rows.len()), Vec::new());
        for row in rows.clone() {
            values.extend_from_slice(column.bytes(row)?.unwrap_or_default());
            ends.push(u32::try_from(values.len()).map_err(|_| Error::Range("a column's length"))?);
        }
        put(bytemuck::cast_slice(&ends), out);
        put(&values, out);
    }
    Ok(())
}

fn put(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn numbers(column: &Column, rows: Range<usize>) -> Option<&[u8]> {
    fn of_type<T: Number + bytemuck::NoUninit>(column: &Column, rows: Range<usize>) -> Option<&[u8]> {
        column.values::<T>().ok().map(|values| bytemuck::cast_slice(&values[rows]))
    }
    let types = [
        of_type::<i64>,
        of_type::<i32>,
        of_type::<f64>,
        of_type::<f32>,
        of_type::<i16>,
        of_type::<i8>,
        of_type::<bool>,
    ];
    types.into_iter().find_map(|bytes_of| bytes_of(column, rows.clone()))
}
