//! Packing chunks into a group, one column at a time.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::column::Column;
use crate::column::convert::payloads_len;
use crate::column::cursor::Put;
use crate::column::encoding::{Allowance, Encoder, TRAINING_MEMORY};
use crate::column::values::Values;

use super::digest::{RUN, share};
use super::head::{Head, Piece, Section};
use super::rows::Rows;
use super::source::{Columns, Declined, Limits};
use super::table::Table;

/// A group ends with the chunk that brings it to this many rows. Dictionaries and tokens gain little from more.
pub(crate) const GROUP_ROWS: usize = 1 << 16;
/// With fewer rows than this, choosing the encodings takes far longer than LZ4 does, for little gain.
const FEWEST_ROWS: usize = 256;

/// A group, in the parts that it was built in.
pub(crate) struct Group(Vec<Vec<u8>>);

impl Group {
    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub(crate) fn copy_to(&self, mut out: &mut [u8]) {
        self.0
            .iter()
            .for_each(|part| out.split_off_mut(..part.len()).expect("it has the length").copy_from_slice(part));
    }
}

/// Packs `chunks`, which start at the block's item `first_item`. Before it takes memory, it asks `cover` whether it may
/// hold that many bytes in all.
///
/// # Safety
/// The chunks are plain, and were written or validated for `table`.
pub(crate) unsafe fn pack(
    table: &Table,
    chunks: &[&[u8]],
    first_item: u64,
    limits: Limits,
    cover: &mut dyn FnMut(usize) -> bool,
) -> Result<Group, Declined> {
    if table.width() == 0 || chunks.iter().map(|chunk| table.rows_in(chunk)).sum::<usize>() < FEWEST_ROWS {
        return Err(Declined::Unsuitable);
    }
    let first_column = if table.has_row_items() { 0 } else { (first_item % table.width() as u64) as usize };
    let mut head = Head::new(table, first_column);
    match table {
        Table::Rows(schema, layout) => {
            let rows = Rows::cut(chunks, schema, *layout, limits, &mut head)?;
            pack_columns(table, &rows, head, limits, cover)
        }
        #[cfg(feature = "arrow")]
        Table::Arrow(schema) => {
            // SAFETY: the caller's promise.
            let batches = unsafe { super::batches::Batches::cut(chunks, schema, limits, &mut head) }?;
            pack_columns(table, &batches, head, limits, cover)
        }
    }
}

fn pack_columns(
    table: &Table,
    source: &dyn Columns,
    mut head: Head,
    limits: Limits,
    cover: &mut dyn FnMut(usize) -> bool,
) -> Result<Group, Declined> {
    let width = table.width();
    // A reader holds this much whatever the encodings are. More than a quarter would crowd out the dictionaries.
    let for_pages = 32 * head.pieces.len() + 4 * width * (head.units.len() + 1);
    if for_pages > limits.table_bytes / 4 {
        return Err(Declined::TooMany);
    }
    let spare =
        (limits.table_bytes - for_pages).checked_sub(Head::COLUMN_MEMORY * width).ok_or(Declined::Unsuitable)?;
    let (mut allowance, mut parts, mut packed) =
        (Allowance { table_memory: spare, tokenizers: 0 }, vec![Vec::new()], 0);
    // A column takes its values, its pages, which are seldom larger, and the search for a dictionary.
    let working_for = |size: usize| limits.table_bytes - spare + 2 * size + (size / 2).min(2 << 20);
    let sizes: Vec<_> = (0..width).map(|column| source.measure(column)).collect();
    if !cover(working_for(sizes.iter().copied().max().unwrap_or(0)) + sizes.iter().sum::<usize>() / 8) {
        return Err(Declined::TooMany);
    }
    for (column, size) in sizes.into_iter().enumerate() {
        let (working, mut values) = (packed + working_for(size), table.shape(column));
        if !cover(working) {
            return Err(Declined::TooMany);
        }
        let has_text = size >= 32 << 10 && has_strings(&values);
        let most_tokenizers = if matches!(values.values, Values::Strings(_)) { 1 } else { 4 };
        let has_room = |count: &usize| has_text && cover(working + count * TRAINING_MEMORY);
        allowance.tokenizers = (1..=most_tokenizers).take_while(has_room).count();
        let pages = source.extract(column, size, &mut values)?;
        let (mut encoding, before) = (Vec::new(), allowance.table_memory);
        let encoder = Encoder::new(&values, &mut allowance, &mut encoding);
        let (mut lengths, mut bytes, mut longest_page) = (Vec::new(), Vec::with_capacity(size / 4), 0);
        for rows in &pages {
            let start = bytes.len();
            encoder.write_page(rows.clone(), &mut bytes);
            lengths.put_count(bytes.len() - start);
            longest_page = longest_page.max(bytes.len() - start);
        }
        head.sections.push(Section {
            table: 0..lengths.len() + encoding.len(),
            pages: 0..bytes.len(),
            table_memory: before - allowance.table_memory,
            longest_page,
            decoded_size: pages.iter().map(|rows| values.size(rows.clone())).max().unwrap_or(0),
            bounds: encoder.bounds(),
        });
        match table {
            Table::Rows(schema, layout) => {
                let data_type = schema.fields()[column].data_type();
                let add = |(piece, rows): (&mut Piece, &Range<usize>)| {
                    piece.chunk_len += payloads_len(&values, data_type, *layout, rows.clone());
                };
                head.pieces.iter_mut().zip(&pages).for_each(add);
            }
            #[cfg(feature = "arrow")]
            Table::Arrow(_) => {}
        }
        if limits.with_digests {
            add_digests(&mut head, table, column, &values, &pages);
        }
        bytes.shrink_to_fit();
        packed += lengths.len() + encoding.len() + bytes.len();
        parts.extend([lengths, encoding, bytes]);
    }
    let longest_chunk = head.pieces.iter().map(|piece| piece.chunk_len).max().unwrap_or(0);
    if table.has_row_items() && head.decoded_size(0..width) + longest_chunk > 4 * limits.unit_bytes {
        return Err(Declined::Unsuitable);
    }
    head.pieces.iter_mut().fold(0, |sum, piece| {
        piece.digest = piece.digest.wrapping_add(sum);
        piece.digest
    });
    parts[0] = head.write(limits.with_digests);
    // Whatever a reader would refuse, such as an array of 2^31 rows, must not replace chunks that can be read.
    Head::read(&parts[0], parts[0].len() + packed, table).map_err(|_| Declined::Unsuitable)?;
    Ok(Group(parts))
}

fn has_strings(column: &Column) -> bool {
    matches!(column.values, Values::Strings(_)) || column.children().iter().any(has_strings)
}

fn add_digests(head: &mut Head, table: &Table, column: usize, values: &Column, pages: &[Range<usize>]) {
    for (unit, rows) in head.units_of(column, table.width()).zip(pages) {
        let (piece, digest) = if table.has_row_items() {
            let runs = rows.clone().step_by(RUN).map(|start| start..rows.end.min(start + RUN));
            (unit, runs.map(|run| share(values, run.clone(), column, run.start / RUN)).fold(0, u64::wrapping_add))
        } else {
            let item = unit * table.width() + column - head.first_column;
            (item, share(values, rows.clone(), column, item))
        };
        head.pieces[piece].digest = head.pieces[piece].digest.wrapping_add(digest);
    }
}
