//! All that is needed to read one block: its serial number, its extents and its frames, in about 24 bytes for a block
//! of one chunk. The same bytes are kept in memory and in a persistent folder's index.

use crate::column::cursor::{Cursor, Decoded, Put, require};
use crate::disk::space::{Extent, GRANULE, REGIONS};

use super::frames::Frame;
use super::list::{Item, List};

/// Serial numbers stay far below this, so sums of them cannot overflow.
const LAST_SERIAL: usize = 1 << 48;

#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    /// No other block of the store has it, and a block that was written later has a greater one.
    pub(crate) serial: u64,
    extents: List<'a, Placed>,
    pub(in crate::disk) frames: List<'a, Frame>,
    bytes: &'a [u8],
}

/// An extent, and where in the stream it starts.
#[derive(Clone, Copy)]
struct Placed {
    start: u64,
    extent: Extent,
}

impl Placed {
    fn end(&self) -> u64 {
        self.start + self.extent.len
    }
}

impl Item for Placed {
    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        out.put_count(self.extent.region() << 1 | usize::from(self.start > 0));
        out.put_varint(self.extent.offset() / GRANULE);
        out.put_varint(self.extent.len / GRANULE);
        if self.start > 0 {
            out.put_varint(self.start / GRANULE);
        }
    }

    #[inline]
    fn read(input: &mut Cursor<'_>) -> Decoded<Self> {
        let (head, longest) = (input.count(2 * REGIONS - 1)?, (Extent::LONGEST_REGION / GRANULE) as usize);
        let offset = input.count(longest)?;
        let len = input.count(longest - offset)?;
        let start = if head & 1 == 0 { 0 } else { input.count(REGIONS * longest)? };
        let [start, offset, len] = [start, offset, len].map(|granules| granules as u64 * GRANULE);
        Ok(Self { start, extent: Extent::new(head >> 1, offset, len) })
    }
}

impl<'a> Layout<'a> {
    pub(in crate::disk) fn write(
        serial: u64,
        extents: &[Extent],
        frames: impl Iterator<Item = Frame>,
        out: &mut Vec<u8>,
    ) {
        let placed = extents.iter().scan(0, |end, &extent| {
            *end += extent.len;
            Some(Placed { start: *end - extent.len, extent })
        });
        out.put_varint(serial);
        List::write(placed, out);
        List::write(frames, out);
    }

    /// Reads one that this process wrote, or that has been checked.
    #[inline]
    pub(crate) fn read_trusted(input: &mut Cursor<'a>) -> Self {
        Self::read_lists(input).expect("the layout was checked")
    }

    #[inline]
    pub(in crate::disk) fn read_checked(input: &mut Cursor<'a>) -> Decoded<Self> {
        let (layout, mut len, mut items) = (Self::read_lists(input)?, 0, 0);
        // Later blocks count on from it.
        require(layout.serial < LAST_SERIAL as u64 / 2, "a serial number is too large")?;
        layout.extents.check(|placed| {
            require(
                std::mem::replace(&mut len, placed.end()) == placed.start && placed.extent.len > 0,
                "extents leave a gap",
            )
        })?;
        layout.frames.check(|frame| {
            require(frame.offset + u64::from(frame.stored_len) <= len, "a frame lies past the extents")?;
            require(std::mem::replace(&mut items, frame.end) < frame.end, "frames are out of order")
        })?;
        Ok(layout)
    }

    #[inline]
    fn read_lists(input: &mut Cursor<'a>) -> Decoded<Self> {
        let all = input.0;
        let (serial, extents, frames) = (input.count(LAST_SERIAL)? as u64, List::read(input)?, List::read(input)?);
        Ok(Self { serial, extents, frames, bytes: &all[..all.len() - input.0.len()] })
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The block's share of the quota.
    pub(crate) fn len(self) -> u64 {
        self.extents.last().map_or(0, |last| last.end())
    }

    pub(crate) fn items(self) -> u64 {
        self.frames.last().map_or(0, |frame| frame.end)
    }

    pub(crate) fn chunks(self) -> usize {
        self.frames.iter().fold(0, |chunks, frame| chunks.saturating_add(frame.chunks()))
    }

    /// The plain length of its first frame.
    #[inline]
    pub(crate) fn first_plain_len(self) -> usize {
        self.frames.iter().next().map_or(0, |frame| frame.packing.plain_len())
    }

    /// Its frame, if it is one chunk that is read whole.
    pub(crate) fn only_chunk(self) -> Option<Frame> {
        let mut frames = self.frames.iter();
        frames.next().filter(|frame| frame.height == 0 && !frame.packing.is_group() && frames.next().is_none())
    }

    /// The chunk or index page that holds item `position`.
    pub(in crate::disk) fn entry_at(self, position: u64) -> Option<Frame> {
        self.frames.starting_after(|frame| frame.end <= position).next()
    }

    pub(in crate::disk) fn extents(self) -> impl Iterator<Item = Extent> + Clone + use<'a> {
        self.extents.iter().map(|placed| placed.extent)
    }

    /// Where the stream lies from `offset` on. Unlike other extents, the first need not start at a granule.
    pub(in crate::disk) fn extents_from(self, offset: u64) -> impl Iterator<Item = Extent> + use<'a> {
        let rest = self.extents.starting_after(move |placed| placed.end() <= offset);
        rest.map(move |placed| placed.extent.split_at(offset.saturating_sub(placed.start)).1)
    }
}
