//! The frame that every chunk has, whatever its items are.
//!
//! ```text
//! | header | entry 0 | entry 1 | ... ->   zeros   <- ... | payloads of 1 | payloads of 0 |
//! ```
//!
//! Entries have one width, and end in 4-byte slots that give the distance from the entry to the
//! start of a payload. A payload ends where the one before it starts. The two sides grow towards
//! each other, so items are encoded straight into place with no size known beforehand.

use super::RowError;
use super::layout::{Geometry, Layout, MAX_ROW_BYTES, read_u32, write_u32};

/// The length of the header: item count (u32), format, flags, two zeros, stride (u32), and the slot before entry 0
/// (u32).
pub(crate) const HEADER: usize = 16;
pub(crate) const MAX_CHUNK_BYTES: usize = 1 << 31;
const FORMAT_AT: usize = 4;
const FLAGS_AT: usize = 5;
const STRIDE_AT: usize = 8;
const ALL_UTF8: u8 = 1;

/// What a chunk's entries are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Compact = 1,
    Spark = 2,
    #[cfg(feature = "store")]
    Bytes = 3,
    #[cfg(feature = "store")]
    Rkyv = 4,
    #[cfg(all(feature = "store", feature = "arrow"))]
    Arrow = 5,
}

/// The form of a chunk's entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub(crate) format: Format,
    pub(crate) stride: usize,
    /// How many slots end each entry.
    pub(crate) slots: usize,
}

impl Shape {
    /// Entries that are one slot each, for items that are one payload each.
    #[inline(always)]
    pub(crate) const fn of_payloads(format: Format) -> Self {
        Self { format, stride: 4, slots: 1 }
    }

    /// Whether its payloads must keep their alignment. Rows and byte strings are read at any address.
    #[cfg(feature = "store")]
    #[inline(always)]
    pub(crate) fn has_aligned_payloads(self) -> bool {
        !matches!(self.format, Format::Compact | Format::Spark | Format::Bytes)
    }
}

impl Geometry {
    #[inline(always)]
    pub(crate) const fn shape(self, layout: Layout) -> Shape {
        match layout {
            Layout::Compact => Shape { format: Format::Compact, stride: self.stride, slots: self.variable },
            Layout::Spark => Shape::of_payloads(Format::Spark),
        }
    }
}

/// How far a buffer has been filled.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ChunkCursor {
    pub(crate) items: usize,
    front: usize,
    back: usize,
    has_non_utf8: bool,
}

impl ChunkCursor {
    pub(crate) fn empty(capacity: usize) -> Self {
        Self { items: 0, front: HEADER, back: capacity, has_non_utf8: false }
    }

    /// The unused bytes between entries and payloads.
    #[inline(always)]
    pub(crate) fn gap(&self) -> usize {
        self.back - self.front
    }

    /// Makes `bytes` a finished chunk, shortened by `shrink` bytes of its gap. Returns its length.
    pub(crate) fn seal(self, bytes: &mut [u8], shape: Shape, shrink: usize) -> usize {
        let len = bytes.len() - shrink;
        if shrink > 0 {
            bytes.copy_within(self.back.., self.back - shrink);
            for entry in bytes[HEADER..self.front].chunks_exact_mut(shape.stride) {
                for slot in entry[shape.stride - 4 * shape.slots..].chunks_exact_mut(4) {
                    write_u32(slot, 0, read_u32(slot, 0) - shrink);
                }
            }
        }
        if self.gap() > shrink {
            bytes[self.front..self.back - shrink].fill(0);
        }
        bytes[..HEADER].copy_from_slice(&header(shape, self.items, !self.has_non_utf8, len));
        len
    }
}

pub(crate) fn header(shape: Shape, items: usize, all_utf8: bool, len: usize) -> [u8; HEADER] {
    let mut header = [0; HEADER];
    write_u32(&mut header, 0, items);
    header[FORMAT_AT] = shape.format as u8;
    header[FLAGS_AT] = if all_utf8 { ALL_UTF8 } else { 0 };
    write_u32(&mut header, STRIDE_AT, shape.stride);
    write_u32(&mut header, HEADER - 4, len - HEADER + shape.stride);
    header
}

/// Builds the bytes that precede the payload in a chunk of one item: header, entry and padding. The payload has
/// `len` bytes, and the chunk is padded to the next multiple of `unit`. The result is the start of `out`, which
/// must hold zeros.
#[cfg(feature = "store")]
pub(crate) fn head_before(len: usize, shape: Shape, unit: usize, out: &mut [u8]) -> &[u8] {
    let head = (HEADER + shape.stride + len).next_multiple_of(unit) - len;
    out[..HEADER].copy_from_slice(&header(shape, 1, true, head + len));
    write_u32(out, HEADER, head - HEADER);
    &out[..head]
}

/// A chunk being filled.
pub struct ChunkBuilder<'a> {
    pub(crate) bytes: &'a mut [u8],
    pub(crate) fill: &'a mut ChunkCursor,
}

/// An item did not fit, and nothing of it was written. An empty chunk of this size would hold it.
#[derive(Debug, Clone, Copy)]
pub struct SpaceNeeded(pub(crate) usize);

impl SpaceNeeded {
    /// The chunk size to allocate, or an error if the item is larger than [`MAX_ROW_BYTES`].
    pub(crate) fn checked(self) -> Result<usize, RowError> {
        match self.0 - HEADER {
            bytes if bytes > MAX_ROW_BYTES => Err(RowError::TooLarge { bytes }),
            _ => Ok(self.0),
        }
    }
}

/// The room for one item.
pub(crate) struct Room<'a> {
    pub(crate) entry: &'a mut [u8],
    pub(crate) payload: &'a mut [u8],
    /// From the start of `entry` to the start of `payload`.
    pub(crate) distance: usize,
}

impl ChunkBuilder<'_> {
    /// Adds an item, which counts only once `write` has returned.
    #[inline(always)]
    pub(crate) fn append(
        &mut self,
        stride: usize,
        payload: usize,
        write: impl FnOnce(Room<'_>),
    ) -> Result<(), SpaceNeeded> {
        let ChunkCursor { front, back, .. } = *self.fill;
        let size = stride.saturating_add(payload);
        if size > back - front {
            return Err(SpaceNeeded(size.saturating_add(HEADER)));
        }
        let distance = back - payload - front;
        let (entry, payload_room) = self.bytes[front..back].split_at_mut(distance);
        write(Room { entry: &mut entry[..stride], payload: payload_room, distance });
        self.fill.front = front + stride;
        self.fill.back = back - payload;
        self.fill.items += 1;
        Ok(())
    }

    /// Adds `count` items that are known to fit. `write` is given the whole gap.
    #[cfg(any(feature = "arrow", feature = "store"))]
    pub(crate) fn append_run(&mut self, count: usize, stride: usize, payload: usize, write: impl FnOnce(&mut [u8])) {
        assert!(count * stride + payload <= self.fill.gap());
        write(&mut self.bytes[self.fill.front..self.fill.back]);
        self.fill.front += count * stride;
        self.fill.back -= payload;
        self.fill.items += count;
    }

    /// Adds an item to a chunk of [`Shape::of_payloads`].
    #[inline(always)]
    pub(crate) fn append_payload(&mut self, len: usize, write: impl FnOnce(&mut [u8])) -> Result<(), SpaceNeeded> {
        self.append(
            4,
            len,
            #[inline(always)]
            |room| {
                write_u32(room.entry, 0, room.distance);
                write(room.payload);
            },
        )
    }

    /// Adds item `index` of another chunk of the same shape, without looking inside it.
    #[cfg(feature = "store")]
    pub(crate) fn append_copy(&mut self, shape: Shape, chunk: &[u8], index: usize) -> Result<(), SpaceNeeded> {
        let start = entry_start(shape.stride, index);
        let payload = if shape.slots == 0 { &[] } else { payload(chunk, shape.stride, index) };
        let appended = self.append(shape.stride, payload.len(), |room| {
            room.entry.copy_from_slice(&chunk[start..start + shape.stride]);
            room.payload.copy_from_slice(payload);
            for slot in room.entry[shape.stride - 4 * shape.slots..].chunks_exact_mut(4) {
                let within = read_u32(slot, 0) - read_u32(chunk, start + shape.stride - 4);
                write_u32(slot, 0, room.distance + within);
            }
        });
        self.fill.has_non_utf8 |= appended.is_ok() && !is_all_utf8(chunk);
        appended
    }

    /// The unused bytes, for an item whose length is known only once it is written.
    #[cfg(feature = "store")]
    pub(crate) fn gap(&mut self) -> &mut [u8] {
        &mut self.bytes[self.fill.front..self.fill.back]
    }

    /// Adds an item whose payload has already been written to the range `written` of the gap. The payload is moved
    /// next to the earlier ones and padded to a multiple of `align`. The entry is two words: the unpadded length,
    /// and the slot.
    #[cfg(feature = "store")]
    pub(crate) fn append_from_gap(&mut self, written: std::ops::Range<usize>, align: usize) -> Result<(), SpaceNeeded> {
        let (len, padded) = (written.len(), written.len().next_multiple_of(align));
        let gap = self.gap();
        if let Some(start) = gap.len().checked_sub(padded) {
            gap.copy_within(written, start);
        }
        self.append(8, padded, |room| {
            write_u32(room.entry, 0, len);
            write_u32(room.entry, 4, room.distance);
            room.payload[len..].fill(0);
        })
    }

    /// Records that the chunk holds a string that is not UTF-8.
    pub(crate) fn note_non_utf8(&mut self) {
        self.fill.has_non_utf8 = true;
    }
}

#[inline(always)]
pub(crate) fn item_count(chunk: &[u8]) -> usize {
    read_u32(chunk, 0)
}

/// The length of the chunk that `bytes` start with.
#[cfg(feature = "store")]
#[inline(always)]
pub(crate) fn chunk_len(bytes: &[u8]) -> usize {
    read_u32(bytes, HEADER - 4) + HEADER - read_u32(bytes, STRIDE_AT)
}

#[inline(always)]
pub(crate) fn is_all_utf8(chunk: &[u8]) -> bool {
    chunk[FLAGS_AT] & ALL_UTF8 != 0
}

#[cfg(feature = "store")]
pub(crate) fn set_all_utf8(chunk: &mut [u8], all_utf8: bool) {
    chunk[FLAGS_AT] = if all_utf8 { ALL_UTF8 } else { 0 };
}

pub(crate) fn has_format(chunk: &[u8], format: Format) -> bool {
    chunk.get(FORMAT_AT) == Some(&(format as u8))
}

#[inline(always)]
pub(crate) fn entry_start(stride: usize, index: usize) -> usize {
    HEADER + index * stride
}

/// The bytes from compact row `index` to the chunk's end, and where in them the row's first variable-length value ends.
/// That number is meaningless, and never used, if the schema has no variable-length field.
#[inline(always)]
pub(crate) fn compact_row(chunk: &[u8], stride: usize, index: usize) -> (&[u8], u32) {
    let start = entry_start(stride, index);
    let first_end = read_u32(chunk, start - 4).wrapping_sub(stride) as u32;
    (&chunk[start..], first_end)
}

/// All the payload bytes of item `index`, whose entry must have a slot.
#[inline(always)]
pub(crate) fn payload(chunk: &[u8], stride: usize, index: usize) -> &[u8] {
    let start = entry_start(stride, index);
    &chunk[start + read_u32(chunk, start + stride - 4)..start + read_u32(chunk, start - 4) - stride]
}
