//! Encoding compact rows a column at a time, in tiles that stay in the L1 cache.
//! The bytes are those that encoding each row would give.

use std::ops::Range;

use arrow_buffer::bit_chunk_iterator::BitChunks;

use crate::prefetch::{self, CACHE_LINE};
use crate::row::copy::copy_bytes;
use crate::row::encode::Datum;
use crate::row::layout::{Place, Slot, set_null, write_u32};
use crate::row::table::ChunkBuilder;

use super::from_arrow::{At, Column, Columns, Values};

const TILE_ROWS: usize = 128;

/// Appends rows from the start of `rows`, as many as fit in one tile and in the chunk, and returns how many.
pub(super) fn append(table: &mut ChunkBuilder<'_>, columns: &Columns, places: &[Place], rows: Range<usize>) -> usize {
    let (stride, first, room) = (columns.geometry.stride, rows.start, table.fill.gap());
    let mut sizes = [0; TILE_ROWS];
    let sizes = &mut sizes[..rows.len().min(TILE_ROWS).min(room / stride)];
    columns
        .columns
        .iter()
        .filter(|column| column.slot == Slot::Variable)
        .for_each(|column| add_lengths(column, first, sizes));

    // Each size becomes the place where that row's payloads end.
    let (mut count, mut payload) = (0, 0);
    while let Some(size) = sizes.get_mut(count).filter(|size| (count + 1) * stride + payload + **size <= room) {
        payload += std::mem::replace(size, room - payload);
        count += 1;
    }
    table.append_run(count, stride, payload, |gap| {
        let (entries, payloads) = gap.split_at_mut(count * stride);
        entries.fill(0);
        let ends = &mut sizes[..count];
        ends.iter_mut().for_each(|end| *end -= count * stride);
        // Prefetch the next tile's memory while this one is written, a few cache lines with each column.
        let (front, back) = (payloads.as_ptr(), payloads.as_ptr_range().end.wrapping_sub(payload));
        let entry_lines = (0..count * stride).step_by(CACHE_LINE).map(|offset| front.wrapping_add(offset));
        let mut next_lines = entry_lines
            .chain((0..payload.min(count * stride)).step_by(CACHE_LINE).map(|offset| back.wrapping_sub(offset)));
        let lines_a_column = next_lines.size_hint().0.div_ceil(places.len().max(1));
        let mut tile = Tile { first, stride, entries, payloads, ends };
        for (column, place) in columns.columns.iter().zip(places) {
            next_lines.by_ref().take(lines_a_column).for_each(prefetch::for_writing);
            tile.write(column, place);
        }
    });
    count
}

fn add_lengths(column: &Column, first: usize, sizes: &mut [usize]) {
    if let (Values::Binary(values), None) = (&column.values, &column.nulls) {
        let offsets = &values.value_offsets()[first..];
        let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| (end - start) as usize);
        sizes.iter_mut().zip(lengths).for_each(|(size, len)| *size += len);
    } else {
        let values = (first..).map(|row| At(column, row));
        sizes.iter_mut().zip(values).for_each(|(size, at)| *size += if at.is_null() { 0 } else { at.payload_len() });
    }
}

struct Tile<'a> {
    first: usize,
    stride: usize,
    entries: &'a mut [u8],
    /// The rest of the gap, straight after the entries.
    payloads: &'a mut [u8],
    /// Where in `payloads` each row's next value ends.
    ends: &'a mut [usize],
}

impl Tile<'_> {
    fn write(&mut self, column: &Column, place: &Place) {
        let (first, offset, width) = (self.first, place.compact, place.slot.compact_width());
        let values = (first..).map(|row| At(column, row));
        match (&column.values, place.slot) {
            (Values::Fixed(bytes), Slot::Fixed(8)) => self.write_fixed::<8>(bytes, offset),
            (Values::Fixed(bytes), Slot::Fixed(4)) => self.write_fixed::<4>(bytes, offset),
            (Values::Binary(values), _) if column.nulls.is_none() => {
                let (offsets, bytes) = (&values.value_offsets()[first..], values.value_data());
                let values =
                    offsets.iter().zip(&offsets[1..]).map(|(&start, &end)| &bytes[start as usize..end as usize]);
                self.write_variable(offset, values, |value| value.len(), |value, out| copy_bytes(out, value));
            }
            (_, Slot::Variable) => {
                let values = values.map(|at| (!at.is_null()).then_some(at));
                let len = |value: &Option<At<'_>>| value.as_ref().map_or(0, At::payload_len);
                self.write_variable(offset, values, len, |value, out| value.iter().for_each(|at| at.write(out)));
            }
            _ => {
                let present = self.entries.chunks_exact_mut(self.stride).zip(values).filter(|(_, at)| !at.is_null());
                present.for_each(|(entry, at)| at.write(&mut entry[offset..offset + width]));
            }
        }
        let Some(nulls) = &column.nulls else { return };
        let words = BitChunks::new(nulls.validity(), nulls.offset() + first, self.ends.len()).iter_padded();
        for (entries, valid) in self.entries.chunks_mut(64 * self.stride).zip(words) {
            let mut missing = !valid;
            while let Some(entry) =
                entries.get_mut(missing.trailing_zeros() as usize * self.stride..).filter(|rest| !rest.is_empty())
            {
                set_null(entry, place.index, true);
                entry[offset..offset + width].fill(0);
                missing &= missing - 1;
            }
        }
    }

    fn write_fixed<const WIDTH: usize>(&mut self, bytes: &[u8], offset: usize) {
        let values = &bytes.as_chunks::<WIDTH>().0[self.first..];
        for (entry, value) in self.entries.chunks_exact_mut(self.stride).zip(values) {
            entry[offset..offset + WIDTH].copy_from_slice(value);
        }
    }

    /// Kept out of line, so that the loop has enough registers.
    #[inline(never)]
    fn write_variable<V>(
        &mut self,
        offset: usize,
        values: impl Iterator<Item = V>,
        len: impl Fn(&V) -> usize,
        write: impl Fn(V, &mut [u8]),
    ) {
        let (mut to_payloads, stride, payloads) = (self.entries.len(), self.stride, &mut *self.payloads);
        for ((entry, end), value) in self.entries.chunks_exact_mut(stride).zip(&mut *self.ends).zip(values) {
            let start = *end - len(&value);
            write(value, &mut payloads[start..*end]);
            write_u32(entry, offset, to_payloads + start);
            *end = start;
            to_payloads -= stride;
        }
    }
}
