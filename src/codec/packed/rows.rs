//! Chunks of rows, as the units and columns of a group.

use std::ops::Range;

use crate::column::Column;
use crate::column::convert::{append_field, fixed_len};
use crate::column::values::VECTOR;
use crate::row::layout::{Slot, compact_range, is_null, spark_range};
use crate::row::table::{self, HEADER};
use crate::row::{Layout, Physical, Schema};

use super::digest::RUN;
use super::head::{Head, Piece};
use super::source::{Columns, Declined, Limits};

pub(super) struct Rows<'a> {
    chunks: &'a [&'a [u8]],
    schema: &'a Schema,
    layout: Layout,
    units: Vec<Range<usize>>,
    count: usize,
}

impl<'a> Rows<'a> {
    /// Cuts the rows into units, and enters them in `head`.
    pub(super) fn cut(
        chunks: &'a [&'a [u8]],
        schema: &'a Schema,
        layout: Layout,
        limits: Limits,
        head: &mut Head,
    ) -> Result<Self, Declined> {
        let shape = schema.geometry().shape(layout);
        let mut sizes = chunks.iter().flat_map(|chunk| {
            let payload = move |row| if shape.slots == 0 { 0 } else { table::payload(chunk, shape.stride, row).len() };
            (0..table::item_count(chunk)).map(move |row| shape.stride + payload(row))
        });
        // Spark's writers may leave out the room of a null wide value, and ours does not.
        let is_wide = |slot: Slot| layout == Layout::Spark && matches!(slot, Slot::WideDecimal | Slot::Interval);
        let slack = 16 * schema.places().iter().filter(|place| is_wide(place.slot)).count();
        let (mut units, mut count) = (Vec::<Range<usize>>::new(), 0);
        while let (rows @ 1.., bytes) =
            sizes.by_ref().take(RUN).fold((0, 0), |(rows, sum), size| (rows + 1, sum + size + slack))
        {
            if HEADER + bytes > limits.unit_bytes {
                return Err(Declined::Unsuitable);
            }
            count += rows;
            match units.last_mut().zip(head.pieces.last_mut()) {
                Some((unit, piece)) if unit.len() < VECTOR && piece.chunk_len + bytes <= limits.unit_bytes => {
                    (unit.end, piece.end, piece.chunk_len) = (count, count, piece.chunk_len + bytes);
                }
                _ => {
                    units.push(count - rows..count);
                    head.pieces.push(Piece { end: count, chunk_len: HEADER + bytes, digest: 0 });
                }
            }
        }
        // Rows that another writer made may grow when they are written again, so their payloads are measured later, from
        // the columns.
        for (piece, unit) in head.pieces.iter_mut().zip(&units) {
            piece.chunk_len = HEADER + unit.len() * fixed_len(schema, layout);
        }
        head.units = units.iter().map(Range::len).collect();
        head.all_utf8 = chunks.iter().all(|chunk| table::is_all_utf8(chunk));
        Ok(Self { chunks, schema, layout, units, count })
    }
}

impl Columns for Rows<'_> {
    fn measure(&self, column: usize) -> usize {
        let (place, stride) = (self.schema.places()[column], self.schema.geometry().stride);
        if place.slot != Slot::Variable {
            return self.count * (place.slot.compact_width() + 1);
        }
        let payload_len = |chunk: &[u8], row: usize| match self.layout {
            Layout::Compact => {
                let (row, first_end) = table::compact_row(chunk, stride, row);
                compact_range(row, &place, first_end).len()
            }
            Layout::Spark => {
                let row = table::payload(chunk, 4, row);
                if is_null(row, column) { 0 } else { spark_range(row, place.spark, place.slot).len() }
            }
        };
        let in_chunk = |chunk: &&[u8]| (0..table::item_count(chunk)).map(|row| payload_len(chunk, row)).sum::<usize>();
        // A null struct has a null in each of its fields, so nested values can be larger as columns.
        let is_nested = self.schema.fields()[column].data_type().physical() != Physical::Bytes;
        self.chunks.iter().map(in_chunk).sum::<usize>() * (1 + usize::from(is_nested))
            + self.count * if is_nested { 64 } else { 4 }
    }

    fn extract(&self, column: usize, size: usize, out: &mut Column) -> Result<Vec<Range<usize>>, Declined> {
        let step = if out.children().is_empty() { usize::MAX } else { RUN };
        out.reserve(self.count, size);
        for chunk in self.chunks {
            let count = table::item_count(chunk);
            for start in (0..count).step_by(step) {
                append_field(
                    chunk,
                    self.layout,
                    self.schema,
                    column,
                    start..count.min(start.saturating_add(step)),
                    out,
                );
                if out.size(0..out.len()) > size {
                    return Err(Declined::Unsuitable);
                }
            }
        }
        Ok(self.units.clone())
    }
}
