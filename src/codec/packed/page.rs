//! Finding and decoding a column's pages.

use std::ops::Range;

use crate::column::Column;
use crate::column::cursor::{Cursor, Decoded, require};
use crate::column::encoding::{Decoder, Encoding, Vector};
use crate::column::values::vectors;

use super::head::Head;

/// A column of a group whose table has been read.
pub(crate) struct OpenColumn {
    pub(crate) encoding: Encoding,
    first_unit: usize,
    /// Where in the group each page starts, and where the last one ends.
    starts: Vec<u32>,
}

impl OpenColumn {
    /// What an open column takes, without the bytes of its table.
    pub(crate) fn memory(head: &Head, column: usize) -> usize {
        4 * (head.units.len() + 1) + head.sections[column].table_memory
    }

    /// `table` is the bytes of the column's table, which start with the lengths of its pages.
    pub(crate) fn open(head: &Head, column: usize, shape: &Column, table: &[u8]) -> Decoded<Self> {
        let (section, units) = (&head.sections[column], head.units_of(column, head.sections.len()));
        let (input, mut end, mut starts) =
            (&mut Cursor(table), section.pages.start, Vec::with_capacity(units.len() + 1));
        starts.push(end as u32);
        for _ in units.clone() {
            end += input.count(section.longest_page)?;
            starts.push(end as u32);
        }
        let encoding = Encoding::read(input, shape, &mut { section.table_memory })?;
        require(input.0.is_empty() && end == section.pages.end, "a column's pages do not add up to its length")?;
        Ok(Self { encoding, first_unit: units.start, starts })
    }

    /// Where in the group the pages lie that it has for `units`.
    pub(crate) fn span(&self, units: Range<usize>) -> Range<usize> {
        let start_of = |unit: usize| self.starts[unit.saturating_sub(self.first_unit).min(self.starts.len() - 1)];
        start_of(units.start) as usize..start_of(units.end) as usize
    }
}

/// What is left of one page.
#[derive(Clone, Copy)]
pub(crate) struct Page<'a> {
    pub(crate) encoding: &'a Encoding,
    /// They may go on past the page's end, which lets its last values be read with wide loads.
    pub(crate) bytes: &'a [u8],
    pub(crate) rows: usize,
    /// The most that the whole page takes when it is decoded.
    pub(crate) decoded_size: usize,
}

impl<'a> Page<'a> {
    /// Takes the next vector, which has `len` rows.
    #[inline]
    pub(crate) fn next_vector(&mut self, len: usize) -> Decoded<Vector<'a>> {
        let mut input = Cursor(self.bytes);
        let stored = input.varint()?;
        let bytes = input.0;
        input.take(stored as usize)?;
        self.bytes = input.0;
        Ok(Vector { encoding: self.encoding, bytes, len })
    }

    /// Appends all of its rows.
    pub(crate) fn decode(mut self, decoder: &mut Decoder, out: &mut Column) -> Decoded<()> {
        require(self.rows * out.width() <= self.decoded_size, "the values are larger than declared")?;
        out.reserve(self.rows, self.decoded_size);
        decoder.room = self.decoded_size;
        vectors(0..self.rows).try_for_each(|rows| decoder.decode(self.next_vector(rows.len())?, None, out))
    }
}
