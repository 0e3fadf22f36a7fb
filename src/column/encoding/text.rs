//! Strings as their lengths and their bytes, which LZ4 compresses if it can.

use std::ops::Range;

use crate::column::cursor::{Cursor, Decoded, Malformed, Put, require};
use crate::column::ints::{Ints, write_ints};
use crate::column::simd::vectorized;
use crate::column::values::{Mask, Strings, vectors};

/// Writes the distance from each offset to the next.
pub(super) fn write_lengths(offsets: &[u32], out: &mut Vec<u8>) {
    let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| i64::from(end - start));
    write_ints(&vectorized!(lengths.collect::<Vec<_>>()), out);
}

/// Reads `len` lengths into `lengths`, and returns their sum.
pub(super) fn read_lengths(input: &mut Cursor<'_>, len: usize, lengths: &mut Vec<i64>) -> Decoded<usize> {
    Ints::read(input, len)?.decode(None, lengths)?;
    let add = |(sum, bits): (i64, i64), &length: &i64| (sum.wrapping_add(length), bits | length);
    let (sum, bits) = vectorized!(lengths.iter().fold((0, 0), add));
    require(u32::try_from(bits).is_ok(), "a length is out of range").map(|()| sum as usize)
}

/// Appends the offsets at which things of these lengths end.
pub(super) fn push_ends(lengths: &[i64], mut end: u32, offsets: &mut Vec<u32>) {
    offsets.extend(lengths.iter().map(move |&length| {
        end = end.wrapping_add(length as u32);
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
    rows: Option<&Mask>,
    out: &mut Strings,
    lengths: &mut Vec<i64>,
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
    if let Some(rows) = rows {
        let (mut kept, mut end) = (first, start);
        rows.each(|row| {
            // Only the offsets of earlier rows have been overwritten, so the row's end is still the old one.
            let (old_end, length) = (out.offsets[first + row + 1] as usize, lengths[row] as usize);
            out.bytes.copy_within(old_end - length..old_end, end);
            (kept, end) = (kept + 1, end + length);
            out.offsets[kept] = end as u32;
        });
        out.offsets.truncate(kept + 1);
        out.bytes.truncate(end);
    }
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
