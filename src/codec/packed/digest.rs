//! A hash of the values at the start of a group, whatever chunks they came in and however they were packed. A read that
//! has to compute its block again uses it to see that the new items are those that it has already delivered.

use std::ops::Range;

use twox_hash::XxHash3_64;

use crate::column::Column;
use crate::column::convert::append_field;
use crate::column::values::{Values, vectors, with_numbers};
use crate::row::RowError;

use super::table::Table;

/// Rows are hashed in runs of this many, and every unit but a group's last is a whole number of runs.
pub(super) const RUN: usize = 64;

/// The share of a group's digest that comes from some rows of one column. `run` numbers the run of rows or the item.
pub(super) fn share(values: &Column, rows: Range<usize>, column: usize, run: usize) -> u64 {
    hash(values, rows, (column as u64) << 32 | run as u64)
}

fn hash(column: &Column, rows: Range<usize>, seed: u64) -> u64 {
    let chain = XxHash3_64::oneshot_with_seed;
    let lengths = |seed: u64, offsets: &[u32]| {
        offsets[rows.start..rows.end].chunks(RUN).zip(offsets[rows.start + 1..=rows.end].chunks(RUN)).fold(
            seed,
            |seed, (starts, ends)| {
                let mut lengths = [0; RUN];
                lengths
                    .iter_mut()
                    .zip(starts.iter().zip(ends))
                    .for_each(|(length, (start, end))| *length = end - start);
                chain(seed, bytemuck::cast_slice(&lengths))
            },
        )
    };
    let seed =
        vectors(rows.clone()).filter(|_| column.has_nulls()).fold(seed ^ (rows.len() as u64) << 16, |seed, part| {
            let nulls = column.nulls_among(part.clone());
            let position = (part.start - rows.start) as u64;
            if nulls.is_empty() {
                seed
            } else {
                chain(seed ^ position, bytemuck::cast_slice(&nulls.0[..part.len().div_ceil(64)]))
            }
        });
    match &column.values {
        Values::Numbers(numbers) => with_numbers!(numbers, values => chain(seed, bytemuck::cast_slice(&values[rows]))),
        Values::Strings(strings) => chain(lengths(seed, &strings.offsets), strings.joined(rows)),
        Values::List(offsets, elements) => {
            hash(elements, offsets[rows.start] as usize..offsets[rows.end] as usize, lengths(seed, offsets))
        }
        Values::Struct(fields) => fields.iter().fold(chain(seed, &[]), |seed, field| hash(field, rows.clone(), seed)),
    }
}

/// Works out a group's digest from plain items.
pub(crate) struct ValueDigest<'a> {
    table: &'a Table,
    /// The rows of the run that is not yet whole.
    pending: Vec<Column>,
    runs: usize,
    sum: u64,
}

impl<'a> ValueDigest<'a> {
    pub(crate) fn new(table: &'a Table) -> Self {
        let columns = if table.has_row_items() { table.width() } else { 0 };
        Self { table, pending: (0..columns).map(|column| table.shape(column)).collect(), runs: 0, sum: 0 }
    }

    /// Adds the next items, which are `items` of a plain chunk of the table.
    pub(crate) fn add(&mut self, chunk: &[u8], mut items: Range<usize>) -> Result<(), RowError> {
        while !items.is_empty() {
            match self.table {
                Table::Rows(schema, layout) => {
                    let rows = items.start..items.end.min(items.start + RUN - self.pending[0].len());
                    for (field, column) in self.pending.iter_mut().enumerate() {
                        append_field(chunk, *layout, schema, field, rows.clone(), column);
                    }
                    items.start = rows.end;
                    if self.pending[0].len() == RUN {
                        self.end_run();
                    }
                }
                #[cfg(feature = "arrow")]
                Table::Arrow(schema) => {
                    let payload = crate::row::table::payload(chunk, 4, items.start);
                    let (column, values) = super::arrays::checked_column(payload, schema)?;
                    self.sum = self.sum.wrapping_add(share(&values, 0..values.len(), column, self.runs));
                    (self.runs, items.start) = (self.runs + 1, items.start + 1);
                }
            }
        }
        Ok(())
    }

    fn end_run(&mut self) {
        for (column, values) in self.pending.iter_mut().enumerate().filter(|(_, values)| !values.is_empty()) {
            self.sum = self.sum.wrapping_add(share(values, 0..values.len(), column, self.runs));
            values.clear();
        }
        self.runs += 1;
    }

    pub(crate) fn finish(mut self) -> u64 {
        self.end_run();
        self.sum
    }
}
