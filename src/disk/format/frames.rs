//! Where a block's chunks lie in its stream, and their checksums.
//!
//! The list is in memory. A long one can be *folded*: each run of [`FANOUT`] entries is written to the stream as an
//! index page, and one entry for that page takes their place. Pages are folded in turn, so the memory that a block
//! takes grows with the logarithm of its length. An entry has its page's checksum, so nothing is believed unchecked.

use crate::column::cursor::{Cursor, Decoded, Put, require};
use crate::disk::compression::Packing;
use crate::row::layout::read_u64;
use crate::row::table::MAX_CHUNK_BYTES;

use super::list::Item;

const FANOUT: usize = 8;
/// No index page is longer.
pub(in crate::disk) const LONGEST_PAGE: usize = 48 * FANOUT;
/// A tree of pages this high would list more chunks than any disk holds.
const HIGHEST: u64 = 16;

const HAS_OFFSET: u64 = 1;
const IS_PACKED: u64 = 2;
const HEIGHT_SHIFT: u32 = 2;

/// One chunk of a stream, or one index page.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Frame {
    pub(in crate::disk) offset: u64,
    /// For a group of packed columns, the digest of its values, which the seals of its segments depend on.
    pub(in crate::disk) checksum: u64,
    /// How many of the block's items lie in this frame and those before it.
    pub(crate) end: u64,
    /// It leaves out the seals.
    pub(in crate::disk) stored_len: u32,
    /// 0 for a chunk. An index page is one higher than its entries.
    pub(in crate::disk) height: u8,
    pub(crate) packing: Packing,
}

impl Frame {
    pub(crate) fn stored_len(&self) -> usize {
        self.stored_len as usize
    }

    pub(crate) fn is_first(&self) -> bool {
        self.offset == 0
    }

    /// The digest of a group's values.
    pub(crate) fn digest(&self) -> u64 {
        self.checksum
    }

    pub(super) fn chunks(&self) -> usize {
        FANOUT.pow(self.height.into())
    }
}

impl Item for Frame {
    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        let (has_offset, is_packed) = (self.offset > 0, !self.packing.is_plain());
        let flags = u64::from(has_offset) * HAS_OFFSET + u64::from(is_packed) * IS_PACKED;
        out.put_varint(u64::from(self.height) << HEIGHT_SHIFT | flags);
        out.extend(self.checksum.to_le_bytes());
        out.put_varint(self.end);
        out.put_varint(self.stored_len.into());
        if has_offset {
            out.put_varint(self.offset);
        }
        if is_packed {
            self.packing.write(out);
        }
    }

    #[inline]
    fn read(input: &mut Cursor<'_>) -> Decoded<Self> {
        let (flags, checksum) = (input.varint()?, read_u64(input.take(8)?, 0) as u64);
        let (end, stored_len, height) = (input.varint()?, input.count(MAX_CHUNK_BYTES)?, flags >> HEIGHT_SHIFT);
        let offset = if flags & HAS_OFFSET == 0 { 0 } else { input.count(1 << 56)? as u64 };
        let packing = if flags & IS_PACKED == 0 { Packing::plain(stored_len) } else { Packing::read(input)? };
        require(height <= HIGHEST && stored_len > 0, "a frame is empty or too high")?;
        require(height == 0 || packing.is_plain() && stored_len <= LONGEST_PAGE, "an index page is too long")?;
        Ok(Self { offset, checksum, end, stored_len: stored_len as u32, height: height as u8, packing })
    }
}

/// The entries of the index page `page`, whose stored bytes are `bytes`.
pub(in crate::disk) fn read_page(page: &Frame, bytes: &[u8]) -> Decoded<[Frame; FANOUT]> {
    let (mut input, mut entries) = (Cursor(bytes), [*page; FANOUT]);
    entries.iter_mut().try_for_each(|entry| Frame::read(&mut input).map(|read| *entry = read))?;
    let is_in_order = entries.is_sorted_by(|one, next| one.end < next.end) && entries[FANOUT - 1].end == page.end;
    require(is_in_order && entries.iter().all(|entry| entry.height + 1 == page.height), "an index page is wrong")?;
    Ok(entries)
}

/// Folds every run that is long enough. `write` stores a page, and returns its offset and checksum. If it fails, the
/// list still describes the whole stream.
pub(in crate::disk) fn fold<E>(
    entries: &mut Vec<Frame>,
    mut write: impl FnMut(&[u8]) -> Result<(u64, u64), E>,
) -> Result<(), E> {
    let (mut kept, mut outcome) = (0, Ok(()));
    for next in 0..entries.len() {
        (entries[kept], kept) = (entries[next], kept + 1);
        while outcome.is_ok()
            && let Some(run) = entries[..kept].last_chunk::<FANOUT>()
            && run.iter().all(|entry| entry.height == run[0].height)
        {
            let (mut page, Frame { end, height, .. }) = (Vec::with_capacity(LONGEST_PAGE), run[FANOUT - 1]);
            run.iter().for_each(|entry| entry.write(&mut page));
            outcome = write(&page).map(|(offset, checksum)| {
                let (stored_len, packing) = (page.len() as u32, Packing::plain(page.len()));
                kept -= FANOUT - 1;
                entries[kept - 1] = Frame { offset, checksum, end, stored_len, height: height + 1, packing };
            });
        }
    }
    entries.truncate(kept);
    entries.shrink_to(2 * kept);
    outcome
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn every_chunk_is_found_through_a_short_list_even_if_some_writes_fail() {
        let (mut random, mut entries, mut pages) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
        let mut fold_with = |entries: &mut Vec<Frame>, fails: &mut dyn FnMut() -> bool| {
            fold(entries, |page| {
                (!fails()).then(|| pages.push(page.to_vec())).ok_or(())?;
                Ok::<_, ()>((pages.len() as u64 - 1, 0))
            })
        };
        for number in 0..5000 {
            let packing = Packing::whole(crate::Compression::Lz4, number as usize);
            entries.push(Frame { offset: number, checksum: 0, end: 3 * number + 3, stored_len: 1, height: 0, packing });
            if random.u8(..20) == 0 {
                let _ = fold_with(&mut entries, &mut || random.u8(..4) == 0);
            }
        }
        fold_with(&mut entries, &mut || false).unwrap();
        assert!(entries.len() < 4 * FANOUT && entries.iter().map(Frame::chunks).sum::<usize>() == 5000);
        for position in 0..15_000 {
            let entry_in = |entries: &[Frame]| *entries.iter().find(|entry| entry.end > position).unwrap();
            let mut frame = entry_in(&entries);
            while frame.height > 0 {
                frame = entry_in(&read_page(&frame, &pages[frame.offset as usize]).unwrap());
            }
            assert_eq!((frame.offset, frame.packing.plain_len() as u64), (position / 3, position / 3));
        }
    }
}
