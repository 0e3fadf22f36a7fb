//! The start of a group, which says what it holds and where.

use std::ops::Range;

use crate::column::cursor::{Cursor, Decoded, Malformed, Put, require};
use crate::column::filter::{Bounds, Extremes};
use crate::column::values::VECTOR;
use crate::row::Layout;
use crate::row::layout::{read_u32, read_u64};

use super::table::Table;

const ALL_UTF8: u8 = 1;
const HAS_DIGESTS: u8 = 2;
const SPARK_ROWS: u8 = 4;
/// No length, count or size in a head is greater. So every offset in a decoded column fits Arrow's 31 bits.
const MOST: usize = i32::MAX as usize;

pub(crate) struct Head {
    pub(crate) all_utf8: bool,
    /// The column of the first item, which is not 0 if the group starts within an Arrow batch.
    pub(crate) first_column: usize,
    /// The rows of each unit.
    pub(crate) units: Vec<usize>,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) sections: Vec<Section>,
    has_row_items: bool,
    /// Whether the chunk lengths are those of Spark rows.
    has_spark_rows: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// How many of the group's items lie in this piece and those before it.
    pub(crate) end: usize,
    /// Its chunk is no longer than this.
    pub(crate) chunk_len: usize,
    /// The digest of this piece's values and those before it, or 0.
    pub(crate) digest: u64,
}

/// One column of a group: its table, and then its pages.
pub(crate) struct Section {
    pub(crate) table: Range<usize>,
    pub(crate) pages: Range<usize>,
    /// What the dictionaries of its table take in a reader.
    pub(crate) table_memory: usize,
    pub(crate) longest_page: usize,
    /// What the largest page takes when it is decoded.
    pub(crate) decoded_size: usize,
    pub(crate) bounds: Bounds,
}

impl Head {
    /// A group starts with the length of its head, these bytes included.
    pub(crate) const PREFIX: usize = 4;
    pub(super) const COLUMN_MEMORY: usize = 384;
    /// A longer head is refused. It takes a few times its length once it has been read.
    pub(crate) const LONGEST: usize = 256 << 10;

    pub(super) fn new(table: &Table, first_column: usize) -> Self {
        let (units, pieces, sections) = Default::default();
        let has_spark_rows = matches!(table, Table::Rows(_, Layout::Spark));
        Self {
            all_utf8: true,
            has_spark_rows,
            first_column,
            units,
            pieces,
            sections,
            has_row_items: table.has_row_items(),
        }
    }

    pub(crate) fn len_from(prefix: &[u8]) -> usize {
        read_u32(prefix, 0)
    }

    /// The layout that the rows of a group have to be decoded to, for them to fit the lengths that it states.
    pub(crate) fn layout_from(group: &[u8]) -> Layout {
        if group.get(Self::PREFIX).is_some_and(|flags| flags & SPARK_ROWS != 0) {
            Layout::Spark
        } else {
            Layout::Compact
        }
    }

    /// The digest of all the values of a group that this process packed, or 0 if it has none.
    pub(crate) fn digest_from(group: &[u8]) -> u64 {
        if group[Self::PREFIX] & HAS_DIGESTS == 0 { 0 } else { read_u64(group, Self::PREFIX + 1) as u64 }
    }

    /// What it takes in a reader, with the reader's own entry for each column.
    pub(crate) fn memory(&self) -> usize {
        32 * self.pieces.len() + Self::COLUMN_MEMORY * self.sections.len()
    }

    /// The most that a page of each of these columns takes when it is decoded.
    pub(crate) fn decoded_size(&self, columns: impl IntoIterator<Item = usize>) -> usize {
        columns.into_iter().map(|column| self.sections[column].decoded_size).sum()
    }

    pub(crate) fn items(&self) -> usize {
        self.pieces.last().map_or(0, |piece| piece.end)
    }

    /// The piece that holds the group's item `item`.
    pub(crate) fn piece_at(&self, item: usize) -> usize {
        self.pieces.partition_point(|piece| piece.end <= item)
    }

    /// The unit and the columns whose pages make a piece.
    pub(crate) fn pages_of(&self, piece: usize) -> (usize, Range<usize>) {
        let (width, page) = (self.sections.len(), self.first_column + piece);
        if self.has_row_items { (piece, 0..width) } else { (page / width, page % width..page % width + 1) }
    }

    /// The units for which a column of a table of `width` has a page.
    pub(crate) fn units_of(&self, column: usize, width: usize) -> Range<usize> {
        if self.has_row_items {
            return 0..self.units.len();
        }
        let first = usize::from(column < self.first_column);
        first..(self.first_column + self.pieces.len()).saturating_sub(column).div_ceil(width).max(first)
    }

    /// Only the lengths of the sections' ranges matter here.
    pub(super) fn write(&self, with_digests: bool) -> Vec<u8> {
        let mut out = vec![0; Self::PREFIX];
        let flags = [(self.all_utf8, ALL_UTF8), (with_digests, HAS_DIGESTS), (self.has_spark_rows, SPARK_ROWS)];
        out.push(flags.into_iter().filter(|&(is_set, _)| is_set).map(|(_, flag)| flag).sum());
        let digest = |piece: &Piece| with_digests.then_some(piece.digest.to_le_bytes()).into_iter().flatten();
        out.extend(self.pieces.last().into_iter().flat_map(digest));
        [self.first_column, self.pieces.len()].into_iter().for_each(|count| out.put_count(count));
        self.units.iter().for_each(|&rows| out.put_count(rows));
        for piece in &self.pieces {
            out.put_count(piece.chunk_len);
            out.extend(digest(piece));
        }
        for section in &self.sections {
            let Section { table, pages, table_memory, longest_page, decoded_size, bounds } = section;
            let counts = [table.len(), pages.len(), *table_memory, *longest_page, *decoded_size];
            counts.into_iter().for_each(|count| out.put_count(count));
            write_bounds(bounds, &mut out);
        }
        let len = out.len() as u32;
        out[..Self::PREFIX].copy_from_slice(&len.to_le_bytes());
        out
    }

    /// `bytes` are the whole head of a group of `group_len` bytes.
    pub(crate) fn read(bytes: &[u8], group_len: usize, table: &Table) -> Decoded<Self> {
        let (input, width) = (&mut Cursor(bytes), table.width());
        let flags = input.take(Self::PREFIX + 1)?[Self::PREFIX];
        require(
            flags & !(ALL_UTF8 | HAS_DIGESTS | SPARK_ROWS) == 0 && width > 0,
            "a group has unknown flags, or no columns",
        )?;
        input.take(if flags & HAS_DIGESTS == 0 { 0 } else { 8 })?;
        let mut head = Self::new(table, input.count(if table.has_row_items() { 0 } else { width - 1 })?);
        head.all_utf8 = flags & ALL_UTF8 != 0;
        let pieces = input.count(bytes.len())?;
        let (units, most_rows) = match head.has_row_items {
            true => (pieces, VECTOR),
            false => ((head.first_column + pieces).div_ceil(width), MOST),
        };
        (head.units, head.pieces) = (Vec::with_capacity(units), Vec::with_capacity(pieces));
        (0..units).try_for_each(|_| input.count(most_rows).map(|rows| head.units.push(rows)))?;
        require(pieces > 0 && !(head.has_row_items && head.units.contains(&0)), "a group or a unit is empty")?;
        for piece in 0..pieces {
            let (end, chunk_len) =
                (head.items() + if head.has_row_items { head.units[piece] } else { 1 }, input.count(MOST)?);
            let digest = if flags & HAS_DIGESTS == 0 { 0 } else { read_u64(input.take(8)?, 0) as u64 };
            head.pieces.push(Piece { end, chunk_len, digest });
        }
        let mut end = bytes.len();
        head.sections.reserve_exact(width);
        for _ in 0..width {
            let mut count = || input.count(MOST);
            let mut range = |len: usize| {
                end += len;
                end - len..end
            };
            let (table, pages) = (range(count()?), range(count()?));
            let (table_memory, longest_page, decoded_size) = (count()?, count()?, count()?);
            let bounds = read_bounds(input)?;
            head.sections.push(Section { table, pages, table_memory, longest_page, decoded_size, bounds });
        }
        require(input.0.is_empty() && end == group_len, "a group's parts do not add up to its length").map(|()| head)
    }
}

fn write_bounds(bounds: &Bounds, out: &mut Vec<u8>) {
    let mut start = |kind: u8| out.push(kind << 1 | u8::from(bounds.has_nulls));
    match &bounds.extremes {
        Extremes::Unknown => start(0),
        Extremes::AllNull => start(1),
        &Extremes::Keys(least, greatest) => {
            start(2);
            [least, greatest].into_iter().for_each(|key| out.put_signed(key));
        }
        Extremes::Bytes(least, greatest) => {
            start(3);
            for bytes in [least, greatest] {
                out.put_count(bytes.len());
                out.extend_from_slice(bytes);
            }
        }
    }
}

fn read_bounds(input: &mut Cursor<'_>) -> Decoded<Bounds> {
    let first = input.byte()?;
    let extremes = match first >> 1 {
        0 => Extremes::Unknown,
        1 => Extremes::AllNull,
        2 => Extremes::Keys(input.signed()?, input.signed()?),
        3 => Extremes::Bytes(input.sized()?.to_vec(), input.sized()?.to_vec()),
        _ => return Err(Malformed("there is no such kind of bounds")),
    };
    Ok(Bounds { has_nulls: first & 1 != 0, extremes })
}
