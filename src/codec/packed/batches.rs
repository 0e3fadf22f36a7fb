//! Chunks of Arrow arrays, as the units and columns of a group.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::codec::columns::payload;
use crate::column::Column;
use crate::row::table;

use super::arrays::Item;
use super::head::{Head, Piece};
use super::source::{Columns, Declined, Limits};

/// Shorter batches take several times as long to pack as LZ4 does, which goes on their bookkeeping.
const FEWEST_BATCH_ROWS: usize = 256;

pub(super) struct Batches<'a> {
    /// For each column, its arrays and the most that each takes when it is extracted.
    columns: Vec<Vec<(&'a [u8], usize)>>,
    schema: &'a arrow_schema::Schema,
}

impl<'a> Batches<'a> {
    /// Enters the batches in `head`, unless the items are not their columns in order.
    ///
    /// # Safety
    /// The chunks were written or validated for `schema`.
    pub(super) unsafe fn cut(
        chunks: &[&'a [u8]],
        schema: &'a arrow_schema::Schema,
        limits: Limits,
        head: &mut Head,
    ) -> Result<Self, Declined> {
        let (width, mut values) = (schema.fields().len(), 0);
        let mut columns = vec![Vec::new(); width];
        let payloads =
            chunks.iter().flat_map(|chunk| (0..table::item_count(chunk)).map(|item| table::payload(chunk, 4, item)));
        for (item, payload) in payloads.enumerate() {
            let (column, rows) = ((head.first_column + item) % width, payload::rows(payload));
            if item == 0 || column == 0 {
                head.units.push(rows);
            }
            // SAFETY: the caller's promise.
            let (size, chunk_len) = unsafe { Item::new(payload, schema) }.measure();
            values += rows;
            let is_in_order = payload::column(payload) == column && head.units.last() == Some(&rows);
            // An array that fits a chunk can be read however full the store is, and packing must not change that.
            let most =
                if payload.len() < 2 * limits.unit_bytes { 4 * limits.unit_bytes } else { 2 * limits.array_bytes };
            if !is_in_order || size + chunk_len > most || values < FEWEST_BATCH_ROWS * item.saturating_sub(4 * width) {
                return Err(Declined::Unsuitable);
            }
            columns[column].push((payload, size));
            head.pieces.push(Piece { end: item + 1, chunk_len, digest: 0 });
        }
        Ok(Self { columns, schema })
    }
}

impl Columns for Batches<'_> {
    fn measure(&self, column: usize) -> usize {
        self.columns[column].iter().map(|(_, size)| size).sum()
    }

    fn extract(&self, column: usize, size: usize, out: &mut Column) -> Result<Vec<Range<usize>>, Declined> {
        let arrays = &self.columns[column];
        out.reserve(
            arrays.iter().map(|(payload, _)| payload::rows(payload)).sum::<usize>().min(size / out.width()),
            size,
        );
        let append = |&(payload, _): &(&[u8], usize)| {
            let start = out.len();
            // SAFETY: `cut` was promised that.
            unsafe { Item::new(payload, self.schema) }.append_to(out);
            start..out.len()
        };
        Ok(arrays.iter().map(append).collect())
    }
}
