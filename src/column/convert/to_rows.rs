//! Columns as rows in a chunk. The columns must have the [shapes](super::row_shape) of the schema's fields.

use std::ops::Range;

use crate::column::values::{Column, Stored, VECTOR, Values, with_numbers};
use crate::row::encode::{self, Datum};
use crate::row::layout::{Place, Slot, set_null, spark_header, write_u32};
use crate::row::table::ChunkBuilder;
use crate::row::{DataType, Layout, Schema};

use super::datum::At;
use super::to_spark_rows::{append_spark_rows, padded_lengths};

/// Compact rows are filled in tiles of about this many bytes, which stay in the first cache.
const TILE_BYTES: usize = 24 << 10;

/// The bytes that `rows` take in a chunk.
pub(crate) fn rows_len(columns: &[Column], schema: &Schema, layout: Layout, rows: Range<usize>) -> usize {
    let fields = columns.iter().zip(schema.fields());
    let payloads = fields.map(|(column, field)| payloads_len(column, field.data_type(), layout, rows.clone()));
    payloads.sum::<usize>() + rows.len() * fixed_len(schema, layout)
}

/// The bytes that a row takes in a chunk, without its fields' payloads.
pub(crate) fn fixed_len(schema: &Schema, layout: Layout) -> usize {
    if layout == Layout::Spark { 4 + spark_header(schema.fields().len()) } else { schema.geometry().stride }
}

/// The bytes that one field's payloads take in `rows`.
pub(crate) fn payloads_len(column: &Column, data_type: &DataType, layout: Layout, rows: Range<usize>) -> usize {
    let at = |row| At { column, data_type, row };
    match (layout, data_type.slot(), &column.values) {
        (Layout::Compact, _, Values::Strings(strings)) => strings.joined(rows).len(),
        (Layout::Compact, Slot::Variable, _) => rows.map(|row| at(row).compact_len()).sum(),
        (Layout::Compact, ..) | (_, Slot::Fixed(_), _) => 0,
        (Layout::Spark, _, Values::Strings(strings)) if !column.has_nulls() => {
            padded_lengths(&strings.offsets[rows.start..=rows.end]).sum()
        }
        (Layout::Spark, ..) => rows.map(|row| encode::member_len(&at(row))).sum(),
    }
}

/// # Panics
/// The chunk has less room than [`rows_len`].
pub(crate) fn append_rows(
    columns: &[Column],
    schema: &Schema,
    layout: Layout,
    rows: Range<usize>,
    chunk: &mut ChunkBuilder<'_>,
) {
    if layout == Layout::Spark {
        return append_spark_rows(columns, schema, rows, chunk);
    }
    let (stride, fields) = (schema.geometry().stride, columns.iter().zip(schema.fields()).zip(schema.places()));
    let fields = fields.map(|((column, field), &place)| FieldWriter::new(column, field.data_type(), place));
    let fields: Vec<_> = fields.collect();
    let variable: Vec<_> = fields.iter().copied().filter(|field| field.place.slot == Slot::Variable).collect();
    let tile = (TILE_BYTES * rows.len() / chunk.fill.gap().max(1)).clamp(64, VECTOR);
    for start in rows.clone().step_by(tile) {
        let rows = start..rows.end.min(start + tile);
        let payload = rows_len(columns, schema, layout, rows.clone()) - rows.len() * stride;
        chunk.append_run(rows.len(), stride, payload, |gap| {
            let (entries, payloads) = gap.split_at_mut(rows.len() * stride);
            entries.fill(0);
            fields.iter().for_each(|field| field.write_fixed(rows.clone(), stride, entries));
            write_payloads(&variable, rows.clone(), stride, entries, payloads);
        });
    }
}

/// One column, and its place in a compact row.
#[derive(Clone, Copy)]
struct FieldWriter<'a> {
    column: &'a Column,
    data_type: &'a DataType,
    place: Place,
    /// The offsets and bytes of a column of strings. Any other has none.
    offsets: &'a [u32],
    bytes: &'a [u8],
    longest: usize,
}

impl<'a> FieldWriter<'a> {
    fn new(column: &'a Column, data_type: &'a DataType, place: Place) -> Self {
        let (offsets, bytes, longest) = match &column.values {
            Values::Strings(strings) => (&strings.offsets[..], &strings.bytes[..], strings.longest()),
            _ => Default::default(),
        };
        Self { column, data_type, place, offsets, bytes, longest }
    }

    /// Writes the null bits of `rows`, and their values if those lie in the entries.
    fn write_fixed(&self, rows: Range<usize>, stride: usize, entries: &mut [u8]) {
        let Self { column, data_type, place, .. } = *self;
        if column.has_nulls() {
            column.nulls_among(rows.clone()).each(|row| set_null(&mut entries[row * stride..], place.index, true));
        }
        let entries = entries.chunks_exact_mut(stride);
        match (&column.values, place.slot) {
            (_, Slot::Variable) => {}
            (Values::Numbers(numbers), Slot::Fixed(_)) => with_numbers!(numbers, values => {
                entries.zip(&values[rows]).for_each(|(entry, value)| value.write(&mut entry[place.compact..]));
            }),
            (_, slot) => {
                for (entry, row) in entries.zip(rows).filter(|&(_, row)| !column.is_null(row)) {
                    At { column, data_type, row }.write(&mut entry[place.compact..][..slot.compact_width()]);
                }
            }
        }
    }

    /// Writes the payload of `row` so that it ends at `end`, and returns its length.
    #[inline(never)]
    fn write_exactly(&self, row: usize, payloads: &mut [u8], end: usize) -> usize {
        let datum = At { column: self.column, data_type: self.data_type, row };
        let len = datum.compact_len();
        if len > 0 {
            datum.write(&mut payloads[end - len..end]);
        }
        len
    }

    /// The same for a short string, by moves of a fixed size that end where it ends. They need no branch on its length,
    /// and what they spoil before it belongs to payloads that are written later.
    #[inline(always)]
    fn write_blindly(&self, row: usize, payloads: &mut [u8], end: usize) -> Option<usize> {
        let &[from, to] = self.offsets.get(row..row + 2)? else { return None };
        let (source, target, len) = (self.bytes.get(..to as usize)?, payloads.get_mut(..end)?, (to - from) as usize);
        #[inline(always)]
        fn copy_last<const BYTES: usize>(target: &mut [u8], source: &[u8]) -> Option<()> {
            target.last_chunk_mut::<BYTES>().zip(source.last_chunk()).map(|(target, source)| *target = *source)
        }
        match self.longest {
            ..=8 => copy_last::<8>(target, source)?,
            9..=24 => copy_last::<24>(target, source)?,
            _ => copy_last::<48>(target, source).filter(|()| len <= 48)?,
        }
        Some(len)
    }
}

/// Writes the payloads of `rows` from the end of `payloads` down, and their distances in `entries`, which lie before it.
#[inline(never)]
fn write_payloads(
    fields: &[FieldWriter<'_>],
    rows: Range<usize>,
    stride: usize,
    entries: &mut [u8],
    payloads: &mut [u8],
) {
    let (mut end, mut to_payloads) = (payloads.len(), entries.len());
    for (entry, row) in entries.chunks_exact_mut(stride).zip(rows) {
        for field in fields {
            end -= field.write_blindly(row, payloads, end).unwrap_or_else(|| field.write_exactly(row, payloads, end));
            write_u32(entry, field.place.compact, to_payloads + end);
        }
        to_payloads -= stride;
    }
}
