//! One value of a column, in the form that the row encoders take.

use crate::column::values::{Column, Numbers, Stored, Values, with_numbers};
use crate::row::copy::copy_bytes;
use crate::row::encode::{self, Datum, Elements, Fields, Sink};
use crate::row::layout::{Geometry, Slot, WIDE};
use crate::row::scalar::{wide_len, write_wide};
use crate::row::{DataType, Schema, Variant};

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
pub(super) struct At<'a> {
    pub(super) column: &'a Column,
    pub(super) data_type: &'a DataType,
    pub(super) row: usize,
}

impl<'a> At<'a> {
    /// A null string is empty unless it was forged. Then it keeps its bytes here, as it does when rows are measured.
    pub(super) fn compact_len(self) -> usize {
        if self.is_null() && !matches!(self.column.values, Values::Strings(_)) { 0 } else { self.payload_len() }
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
