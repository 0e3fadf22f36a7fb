//! Columns as rows in a chunk. The columns must have the [shapes](super::row_shape) of the schema's fields.

use std::ops::Range;

use crate::column::values::{Column, Numbers, Stored, Values, with_numbers};
use crate::row::copy::copy_bytes;
use crate::row::encode::{self, Datum, Elements, Fields, Sink};
use crate::row::layout::{Geometry, Place, Slot, WIDE, set_null, write_u32};
use crate::row::scalar::{wide_len, write_wide};
use crate::row::table::ChunkBuilder;
use crate::row::{DataType, Layout, Schema, Variant};

/// Compact rows are filled in one column at a time, in tiles of about this many bytes, which stay in the first cache.
const TILE_BYTES: usize = 24 << 10;

/// The bytes that `rows` take in a chunk.
pub(crate) fn rows_len(columns: &[Column], schema: &Schema, layout: Layout, rows: Range<usize>) -> usize {
    if layout == Layout::Spark {
        return rows.map(|row| 4 + encode::struct_len(&Row { columns, schema, row })).sum();
    }
    let variable = columns.iter().zip(schema.fields()).filter(|(_, field)| field.data_type().slot() == Slot::Variable);
    let payloads = variable.map(|(column, field)| match &column.values {
        Values::Strings(strings) => strings.joined(rows.clone()).len(),
        _ => rows.clone().map(|row| At { column, data_type: field.data_type(), row }.compact_len()).sum(),
    });
    payloads.sum::<usize>() + rows.len() * schema.geometry().stride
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
        for row in rows {
            encode::append_row(chunk, layout, &Row { columns, schema, row }).expect("the rows were measured");
        }
        return;
    }
    let (stride, mut ends) = (schema.geometry().stride, Vec::new());
    let tile = (TILE_BYTES * rows.len() / chunk.fill.gap().max(1)).max(64);
    for start in rows.clone().step_by(tile) {
        let rows = start..rows.end.min(start + tile);
        let fields = || columns.iter().zip(schema.fields()).zip(schema.places());
        // First each row's payload bytes, and then where in the gap its next payload ends.
        ends.clear();
        ends.resize(rows.len(), 0);
        for ((column, field), _) in fields().filter(|(_, place)| place.slot == Slot::Variable) {
            add_lengths(column, field.data_type(), rows.clone(), &mut ends);
        }
        let mut end = chunk.fill.gap() as u32;
        for size in &mut ends {
            (*size, end) = (end, end - *size);
        }
        chunk.append_run(rows.len(), stride, chunk.fill.gap() - end as usize, |gap| {
            gap[..rows.len() * stride].fill(0);
            for ((column, field), place) in fields() {
                write_field(column, field.data_type(), rows.clone(), *place, stride, &mut ends, gap);
            }
        });
    }
}

fn add_lengths(column: &Column, data_type: &DataType, rows: Range<usize>, sizes: &mut [u32]) {
    if let Values::Strings(strings) = &column.values {
        let offsets = strings.offsets[rows.start..].iter().zip(&strings.offsets[rows.start + 1..]);
        return sizes.iter_mut().zip(offsets).for_each(|(size, (start, end))| *size += end - start);
    }
    sizes.iter_mut().zip(rows).for_each(|(size, row)| *size += At { column, data_type, row }.compact_len() as u32);
}

fn write_field(
    column: &Column,
    data_type: &DataType,
    rows: Range<usize>,
    place: Place,
    stride: usize,
    ends: &mut [u32],
    gap: &mut [u8],
) {
    let (entries, payloads) = gap.split_at_mut(rows.len() * stride);
    let first_payload = entries.len();
    if column.has_nulls() {
        let entries = entries.chunks_exact_mut(stride).zip(rows.clone());
        entries.for_each(|(entry, row)| set_null(entry, place.index, column.is_null(row)));
    }
    let entries = entries.chunks_exact_mut(stride);
    let put = |index: usize, entry: &mut [u8], end: &mut u32, len: usize| {
        *end -= len as u32;
        write_u32(entry, place.compact, *end as usize - index * stride);
        *end as usize - first_payload..*end as usize - first_payload + len
    };
    match (&column.values, place.slot) {
        (Values::Numbers(numbers), Slot::Fixed(_)) => with_numbers!(numbers, values => {
            entries.zip(&values[rows]).for_each(|(entry, value)| value.write(&mut entry[place.compact..]));
        }),
        (Values::Strings(strings), _) => {
            let (bytes, offsets) = (strings.bytes.as_slice(), strings.offsets[rows.start..=rows.end].windows(2));
            for (index, ((entry, end), offsets)) in entries.zip(ends).zip(offsets).enumerate() {
                let value = &bytes[offsets[0] as usize..offsets[1] as usize];
                copy_bytes(&mut payloads[put(index, entry, end, value.len())], value);
            }
        }
        (_, slot) => {
            for (index, ((entry, end), row)) in entries.zip(ends).zip(rows).enumerate() {
                let datum = At { column, data_type, row };
                let out = match slot {
                    Slot::Variable => &mut payloads[put(index, entry, end, datum.compact_len())],
                    _ => &mut entry[place.compact..place.compact + slot.compact_width()],
                };
                if !datum.is_null() {
                    datum.write(out);
                }
            }
        }
    }
}

struct Row<'a> {
    columns: &'a [Column],
    schema: &'a Schema,
    row: usize,
}

impl Fields for Row<'_> {
    fn geometry(&self) -> Geometry {
        self.schema.geometry()
    }

    fn each(&self, sink: &mut impl Sink) {
        for (column, field) in self.columns.iter().zip(self.schema.fields()) {
            sink.put(At { column, data_type: field.data_type(), row: self.row });
        }
    }
}

/// One value of a column.
#[derive(Clone, Copy)]
struct At<'a> {
    column: &'a Column,
    data_type: &'a DataType,
    row: usize,
}

impl<'a> At<'a> {
    fn compact_len(self) -> usize {
        if self.is_null() { 0 } else { self.payload_len() }
    }

    /// This array's elements, or this map's keys or values, which lie in `column`.
    fn elements(self, column: &'a Column, data_type: &'a DataType) -> Elements<impl ExactSizeIterator<Item = Self>> {
        let rows = self.column.elements(self.row).ok().flatten().unwrap_or_default();
        (data_type.slot(), rows.map(move |row| Self { column, data_type, row }))
    }

    fn variant(self) -> Variant<'a> {
        let part = |index: usize| self.column.children()[index].bytes(self.row).ok().flatten().unwrap_or_default();
        Variant { value: part(0), metadata: part(1) }
    }
}

impl Datum for At<'_> {
    fn slot(&self) -> Slot {
        self.data_type.slot()
    }

    fn is_null(&self) -> bool {
        self.column.is_null(self.row)
    }

    fn payload_len(&self) -> usize {
        match (&self.column.values, self.data_type) {
            (Values::Strings(strings), _) => strings.get(self.row).len(),
            (Values::Numbers(Numbers::I128(values)), _) => wide_len(values[self.row]),
            (Values::List(_, elements), DataType::Array { element, .. }) => {
                encode::array_len(self.elements(elements, element))
            }
            (Values::List(_, pairs), DataType::Map { key, value, .. }) => {
                encode::map_len(self.elements(&pairs.children()[0], key), self.elements(&pairs.children()[1], value))
            }
            (Values::Struct(columns), DataType::Struct(schema)) => {
                encode::struct_len(&Row { columns, schema, row: self.row })
            }
            (_, DataType::Variant) => self.variant().encoded_len(),
            _ => WIDE,
        }
    }

    fn write(&self, out: &mut [u8]) {
        match (&self.column.values, self.data_type) {
            (Values::Strings(strings), _) => copy_bytes(out, strings.get(self.row)),
            (Values::Numbers(Numbers::I128(values)), _) => write_wide(values[self.row], out),
            (Values::Numbers(numbers), _) => with_numbers!(numbers, values => values[self.row].write(out)),
            (Values::List(_, elements), DataType::Array { element, .. }) => {
                encode::write_array(self.elements(elements, element), out);
            }
            (Values::List(_, pairs), DataType::Map { key, value, .. }) => {
                let pair = pairs.children();
                encode::write_map(self.elements(&pair[0], key), self.elements(&pair[1], value), out);
            }
            (Values::Struct(columns), DataType::Struct(schema)) => {
                encode::write_struct(&Row { columns, schema, row: self.row }, out);
            }
            (_, DataType::Variant) => self.variant().encode(out),
            // The months, days and microseconds of an interval. A void has no parts.
            _ => {
                let parts = self.column.children().iter().zip([0, 4, 8]);
                parts.for_each(|(column, start)| Self { column, ..*self }.write(&mut out[start..]));
            }
        }
    }
}
