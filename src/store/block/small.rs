//! How a block of one short chunk lies in a cell of the arena.
//!
//! ```text
//! plain       | chunk                                                        | key's tail | padding |
//! compressed  | items: 4 | 0 | compression | stored len: 2 | plain len: 2 | stored bytes | tail | padding |
//! ```
//!
//! A plain chunk's header gives its length, and its fifth byte is never 0. The cell's label is the compute time.

use std::time::Duration;

use crate::disk::{Compression, Packing};
use crate::row::layout::read_u32;
use crate::row::table;

use super::key::PADDING;

const PREFIX: usize = 10;
const COMPRESSIONS: [Compression; 2] = [Compression::Lz4, Compression::Zstd];
/// Set in a label that counts milliseconds, and not nanoseconds.
const IN_MILLISECONDS: u32 = 1 << 31;

/// A chunk as it is stored. It was compressed in one piece, if at all, and is shorter than 64 KiB.
#[derive(Clone, Copy)]
pub(crate) struct SmallChunk<'a> {
    pub(crate) stored: &'a [u8],
    pub(crate) packing: Packing,
    pub(crate) items: usize,
}

impl<'a> SmallChunk<'a> {
    #[inline]
    pub(crate) fn plain(chunk: &'a [u8]) -> Self {
        Self { stored: chunk, packing: Packing::plain(chunk.len()), items: table::item_count(chunk) }
    }

    /// The length of a cell's payload that holds it, and a key's tail of `tail_len` bytes.
    #[inline]
    pub(crate) fn payload_len(self, tail_len: usize) -> usize {
        self.prefix_len() + self.stored.len() + tail_len
    }

    #[inline]
    pub(super) fn write(self, tail: &[u8], payload: &mut [u8]) {
        // The padding is shorter than this, and the rest is overwritten.
        payload.last_chunk_mut::<16>().into_iter().for_each(|end| *end = [PADDING; 16]);
        let (prefix, rest) = payload.split_at_mut(self.prefix_len());
        if let Some(code) = COMPRESSIONS.iter().position(|&known| known == self.packing.compression) {
            prefix[..4].copy_from_slice(&(self.items as u32).to_le_bytes());
            prefix[4..6].copy_from_slice(&[0, code as u8]);
            prefix[6..].copy_from_slice(&((self.packing.plain_len() << 16 | self.stored.len()) as u32).to_le_bytes());
        }
        let (stored, rest) = rest.split_at_mut(self.stored.len());
        stored.copy_from_slice(self.stored);
        if !tail.is_empty() {
            rest[..tail.len()].copy_from_slice(tail);
        }
    }

    /// Undoes [`SmallChunk::write`]. The key's tail comes with its padding.
    #[inline]
    pub(super) fn read(payload: &'a [u8]) -> (Self, &'a [u8]) {
        if payload[4] != 0 {
            let (chunk, tail) = payload.split_at(table::chunk_len(payload));
            return (Self::plain(chunk), tail);
        }
        let (items, lens) = (read_u32(payload, 0), read_u32(payload, 6));
        let (stored, tail) = payload[PREFIX..].split_at(lens & 0xffff);
        (Self { stored, packing: Packing::whole(COMPRESSIONS[usize::from(payload[5])], lens >> 16), items }, tail)
    }

    #[inline]
    fn prefix_len(self) -> usize {
        if self.packing.is_plain() { 0 } else { PREFIX }
    }
}

/// A compute time as a cell's label, if that holds it exactly: up to 2 seconds, or whole milliseconds up to 24 days.
#[inline]
pub(crate) fn label_for(time: Duration) -> Option<u32> {
    let fitting = |number: u128| u32::try_from(number).ok().filter(|&number| number < IN_MILLISECONDS);
    let in_milliseconds = || fitting(time.as_millis()).filter(|_| time.subsec_nanos().is_multiple_of(1_000_000));
    fitting(time.as_nanos()).or_else(|| Some(in_milliseconds()? | IN_MILLISECONDS))
}

#[inline]
pub(super) fn time_of(label: u32) -> Duration {
    match label.checked_sub(IN_MILLISECONDS) {
        Some(milliseconds) => Duration::from_millis(milliseconds.into()),
        None => Duration::from_nanos(label.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_holds_a_time_exactly_or_not_at_all() {
        for time in [Duration::ZERO, Duration::new(2, 1), Duration::from_millis(3001), Duration::from_secs(1 << 20)] {
            assert_eq!(label_for(time).map(time_of), Some(time));
        }
        assert_eq!([Duration::new(3, 1), Duration::from_secs(1 << 22), Duration::MAX].map(label_for), [None; 3]);
    }
}
