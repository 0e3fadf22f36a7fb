//! Reading one block's frames.
//!
//! Each checksum is in the block's layout, or in an index page whose own checksum is. So no byte is believed before it
//! is checked, and another block's bytes, however well formed, are damage like any other. A group of packed columns is
//! read in parts, and so is checked by the seals of its segments alone.

use std::cell::RefCell;
use std::hash::Hasher;
use std::io;
use std::ops::Range;

use super::format::{Frame, LONGEST_PAGE, Layout, Segments, read_page};
use super::os::IoFailure;
use super::tier::Disk;
use super::writer::{PIECE, SEALED_PIECE, place_of_segment};

/// An index page's offset, and its entries.
type LoadedPage = (u64, [Frame; 8]);

/// What a reader keeps between calls, each of which is given the same block.
#[derive(Default)]
pub(crate) struct SpillReader {
    /// For each height, the index page that was read last.
    pages: RefCell<Vec<Option<LoadedPage>>>,
}

impl SpillReader {
    /// The chunk that holds item `position`.
    pub(crate) fn frame_at(&self, disk: &Disk, layout: Layout<'_>, position: u64) -> Result<Option<Frame>, IoFailure> {
        let (mut found, mut pages) = (layout.entry_at(position), self.pages.borrow_mut());
        while let Some(frame) = found.filter(|frame| frame.height > 0) {
            let height = usize::from(frame.height);
            if pages.len() < height {
                pages.resize(height, None);
            }
            let (_, entries) = match &mut pages[height - 1] {
                Some(page) if page.0 == frame.offset && page.1[7].end == frame.end => page,
                other => {
                    let bytes = &mut [0; LONGEST_PAGE][..frame.stored_len()];
                    disk.read(layout, &frame, bytes)?;
                    other.insert((frame.offset, read_page(&frame, bytes).map_err(|_| disk.damage(layout, &frame))?))
                }
            };
            found = entries.iter().find(|entry| entry.end > position).copied();
        }
        Ok(found)
    }
}

impl Disk {
    /// Fills `stored`, which has the frame's stored length, and checks it.
    pub(crate) fn read(&self, layout: Layout<'_>, frame: &Frame, stored: &mut [u8]) -> Result<(), IoFailure> {
        let checksum = match self.seal.segments(frame.packing.is_group()) {
            Some(segments) => {
                let mut rest = &mut *stored;
                self.read_segments(layout, frame, segments, 0..frame.stored_len(), |bytes| {
                    rest.split_off_mut(..bytes.len()).expect("it has the frame's length").copy_from_slice(bytes);
                })?;
                if frame.packing.is_group() { frame.checksum } else { self.seal.checksum(stored) }
            }
            // A direct read has to wait for the device, and so is not cut into pieces.
            None if stored.len() <= PIECE || self.regions.is_direct() => {
                self.regions.read(layout.extents_from(frame.offset), stored)?;
                self.seal.checksum(stored)
            }
            None => {
                let mut hasher = self.seal.hasher();
                for (piece, offset) in stored.chunks_mut(PIECE).zip((frame.offset..).step_by(PIECE)) {
                    self.regions.read(layout.extents_from(offset), piece)?;
                    hasher.write(piece);
                }
                hasher.finish()
            }
        };
        if self.seal.matches(frame.checksum, checksum) { Ok(()) } else { Err(self.damage(layout, frame)) }
    }

    /// Appends a range of a group to `out`, and checks the segments that it lies in.
    pub(crate) fn read_range(
        &self,
        layout: Layout<'_>,
        group: &Frame,
        range: Range<usize>,
        out: &mut Vec<u8>,
    ) -> Result<(), IoFailure> {
        out.reserve_exact(range.len());
        let segments = self.seal.segments(true).expect("a group has segments");
        self.read_segments(layout, group, segments, range, |bytes| out.extend_from_slice(bytes))
    }

    /// Whether the bytes that `write` gives to a hasher are the stored bytes of `frame`.
    pub(crate) fn is_checksum_of(&self, frame: &Frame, write: impl FnOnce(&mut dyn Hasher)) -> bool {
        let mut hasher = self.seal.hasher();
        write(&mut hasher);
        hasher.finish() == frame.checksum
    }

    /// Reads and checks all of a block, a piece at a time.
    pub(super) fn verify(&self, layout: Layout<'_>) -> Result<(), IoFailure> {
        let (reader, mut position) = (SpillReader::default(), 0);
        while let Some(frame) = reader.frame_at(self, layout, position)? {
            let (mut hasher, len) = (self.seal.hasher(), frame.stored_len());
            if let Some(segments) = self.seal.segments(frame.packing.is_group()) {
                self.read_segments(layout, &frame, segments, 0..len, |bytes| hasher.write(bytes))?;
            } else {
                let mut buffer = vec![0; len.min(PIECE)];
                for start in (0..len).step_by(PIECE) {
                    let piece = &mut buffer[..PIECE.min(len - start)];
                    self.regions.read(layout.extents_from(frame.offset + start as u64), piece)?;
                    hasher.write(piece);
                }
            }
            if !frame.packing.is_group() && hasher.finish() != frame.checksum {
                return Err(self.damage(layout, &frame));
            }
            position = frame.end;
        }
        Ok(())
    }

    /// Gives `visit` a range of a frame's stored bytes, a segment at a time.
    fn read_segments(
        &self,
        layout: Layout<'_>,
        frame: &Frame,
        segments: Segments,
        range: Range<usize>,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<(), IoFailure> {
        if range.is_empty() {
            return Ok(());
        }
        let first = range.start / segments.len * segments.len;
        let end = range.end.next_multiple_of(segments.len).min(frame.stored_len());
        let digest = if frame.packing.is_group() { frame.checksum } else { 0 };
        let mut buffer = vec![0; segments.span(SEALED_PIECE.min(end - first))];
        for start in (first..end).step_by(SEALED_PIECE) {
            let sealed = &mut buffer[..segments.span(SEALED_PIECE.min(end - start))];
            self.regions.read(layout.extents_from(frame.offset + segments.span(start) as u64), sealed)?;
            for (sealed, start) in sealed.chunks_mut(segments.sealed_len).zip((start..).step_by(segments.len)) {
                let place = place_of_segment(layout.serial, frame.offset, digest, start / segments.len);
                let bytes = self.seal.open(place, sealed).ok_or_else(|| self.damage(layout, frame))?;
                visit(&bytes[range.start.saturating_sub(start)..bytes.len().min(range.end - start)]);
            }
        }
        Ok(())
    }

    fn damage(&self, layout: Layout<'_>, frame: &Frame) -> IoFailure {
        let start = layout.extents_from(frame.offset).next();
        let reason = format!("the chunk at byte {} fails its checksum", start.map_or(0, |start| start.offset()));
        let path = self.regions.path(start.map_or(0, |start| start.region()));
        IoFailure(path, io::Error::new(io::ErrorKind::InvalidData, reason))
    }
}
