//! Finding and decoding a column's pages.

use std::ops::Range;

use crate::column::Column;
use crate::column::cursor::{Cursor, Decoded, require};
use crate::column::encoding::{Decoder, Encoding, Vector};
use crate::column::values::vectors;
use crate::prefetch;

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
    #[inline]
    pub(crate) fn span(&self, units: Range<usize>) -> Range<usize> {
        let start_of = |unit: usize| self.starts[unit.saturating_sub(self.first_unit).min(self.starts.len() - 1)];
        start_of(units.start) as usize..start_of(units.end) as usize
    }
}

/// One column's vectors for one unit.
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
    /// The vector that starts at byte `start`, and has `len` rows.
    #[inline(always)]
    pub(crate) fn vector(self, start: usize, len: usize) -> Decoded<Vector<'a>> {
        let mut input = Cursor(&self.bytes[start..]);
        input.varint()?;
        Ok(Vector { encoding: self.encoding, bytes: input.0, len })
    }

    /// Prefetches where some `rows` of that vector lie if its values are all of one width, and the next vector's start.
    #[inline(always)]
    pub(crate) fn prefetch(self, start: usize, len: usize, rows: &[u16]) -> Decoded<()> {
        let stored = Cursor(&self.bytes[start..]).sized()?;
        let (first, bits) =
            (stored.as_ptr(), ((8 * stored.len()) as u32).checked_div(len as u32).unwrap_or(0) as usize);
        let header = stored.len() - bits * len / 8;
        rows.iter().for_each(|&row| prefetch::for_reading(first.wrapping_add(header + usize::from(row) * bits / 8)));
        prefetch::for_reading(stored.as_ptr_range().end);
        Ok(())
    }

    /// Where the vector ends that starts at byte `start`.
    pub(crate) fn end_of_vector(self, start: usize) -> Decoded<usize> {
        let mut input = Cursor(&self.bytes[start..]);
        input.sized().map(|_| self.bytes.len() - input.0.len())
    }

    /// Appends all of its rows.
    pub(crate) fn decode(self, decoder: &mut Decoder, out: &mut Column) -> Decoded<()> {
        require(self.rows * out.width() <= self.decoded_size, "the values are larger than declared")?;
        out.reserve(self.rows, self.decoded_size);
        decoder.room = self.decoded_size;
        let decode = |start, rows: Range<usize>| {
            decoder.decode(self.vector(start, rows.len())?, None, out)?;
            self.end_of_vector(start)
        };
        vectors(0..self.rows).try_fold(0, decode).map(drop)
    }
}
