//! Strings as their lengths and their bytes, which LZ4 compresses if it can.

use std::ops::Range;

use crate::column::cursor::{Cursor, Decoded, Malformed, Put, require};
use crate::column::ints::{Ints, write_ints};
use crate::column::simd::vectorized;
use crate::column::values::{Strings, vectors};

/// Writes the distance from each offset to the next.
pub(super) fn write_lengths(offsets: &[u32], out: &mut Vec<u8>) {
    let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| i64::from(end - start));
    write_ints(&vectorized!(lengths.collect::<Vec<_>>()), out);
}

/// Reads `len` lengths into `lengths`, and returns their sum.
pub(super) fn read_lengths(input: &mut Cursor<'_>, len: usize, lengths: &mut Vec<u32>) -> Decoded<usize> {
    Ints::read(input, len)?.decode(None, lengths)?;
    Ok(vectorized!(lengths.iter().map(|&length| length as usize).sum()))
}

/// Appends the offsets at which things of these lengths end.
pub(super) fn push_ends(lengths: &[u32], mut end: u32, offsets: &mut Vec<u32>) {
    offsets.extend(lengths.iter().map(move |&length| {
        end = end.wrapping_add(length);
        end
    }));
}

/// Takes `bytes` from the size that a page or table declared. Forged counts run into this before they are allocated.
pub(super) fn spend(room: &mut usize, bytes: usize) -> Decoded<()> {
    *room = room.checked_sub(bytes).ok_or(Malformed("the values are larger than declared"))?;
    Ok(())
}

pub(super) fn write_text(strings: &Strings, rows: Range<usize>, out: &mut Vec<u8>) {
    write_lengths(&strings.offsets[rows.start..=rows.end], out);
    let (text, start) = (strings.joined(rows), out.len());
    if text.len() >= 32 {
        out.resize(start + lz4_flex::block::get_maximum_output_size(text.len()), 0);
        let len = lz4_flex::block::compress_into(text, &mut out[start..]).unwrap_or(text.len());
        if len + text.len() / 16 + 2 < text.len() {
            out.truncate(start + len);
            return out.size_from(start);
        }
    }
    out.truncate(start);
    out.push(0);
    out.extend_from_slice(text);
}

/// Appends the strings of `rows`, or all `len` of them.
pub(super) fn read_text(
    input: &mut Cursor<'_>,
    len: usize,
    rows: Option<&[u16]>,
    out: &mut Strings,
    lengths: &mut Vec<u32>,
    room: &mut usize,
) -> Decoded<()> {
    let (total, start, first) = (read_lengths(input, len, lengths)?, out.bytes.len(), out.len());
    spend(room, total)?;
    match input.sized()? {
        [] => out.bytes.extend_from_slice(input.take(total)?),
        compressed => {
            require(total / 256 <= compressed.len(), "text is longer than LZ4 can make it")?;
            out.bytes.resize(start + total, 0);
            let written = lz4_flex::block::decompress_into(compressed, &mut out.bytes[start..]);
            require(written.is_ok_and(|written| written == total), "text does not decompress")?;
        }
    }
    push_ends(lengths, start as u32, &mut out.offsets);
    rows.inspect(|rows| out.keep(first, rows));
    Ok(())
}

/// Writes any number of strings, after their count.
pub(super) fn write_strings(strings: &Strings, out: &mut Vec<u8>) {
    out.put_count(strings.len());
    vectors(0..strings.len()).for_each(|rows| write_text(strings, rows, out));
}

pub(super) fn read_strings(input: &mut Cursor<'_>, most: usize, room: &mut usize) -> Decoded<Strings> {
    let (count, mut strings, mut lengths) = (input.count(most)?, Strings::default(), Vec::new());
    spend(room, 4 * count)?;
    vectors(0..count).try_for_each(|rows| read_text(input, rows.len(), None, &mut strings, &mut lengths, room))?;
    Ok(strings)
}
