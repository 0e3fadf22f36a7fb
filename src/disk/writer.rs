//! Writing one block's stream of frames to extents that grow with it.

use std::hash::Hasher;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use twox_hash::XxHash3_64;

use crate::arena::Loan;
use crate::column::cursor::Cursor;

use super::compression::Packing;
use super::format::{self, Frame, Layout, Nonces, Segments};
use super::os::{IoFailure, process_id};
use super::space::{Extent, GRANULE};
use super::tier::{Disk, DiskError};

/// A larger chunk is read or written in pieces, so that each is summed while it is in the processor's cache.
pub(super) const PIECE: usize = 256 << 10;
/// Segments are sealed and opened in a buffer of about this length, which lasts for one call.
pub(super) const SEALED_PIECE: usize = 128 << 10;
/// A block that is still growing holds as many bytes again as it has, up to this many, so that it has few extents.
const MOST_HELD_IN_ADVANCE: u64 = 64 << 20;

/// What the seal of a segment depends on. `digest` is a group's, and otherwise 0.
pub(super) fn place_of_segment(serial: u64, frame_offset: u64, digest: u64, segment: usize) -> [u64; 4] {
    [serial, frame_offset, digest, segment as u64]
}

/// A finished block. Its extents are freed when this is dropped, unless they have been handed over.
pub(crate) struct SpillFile {
    disk: Option<Arc<Disk>>,
    layout: Vec<u8>,
}

impl SpillFile {
    pub(crate) fn layout(&self) -> Layout<'_> {
        Layout::read_trusted(&mut Cursor(&self.layout))
    }

    /// Leaves the extents to whoever has copied the layout, and will pass it to [`Disk::free`].
    pub(crate) fn hand_over(mut self) {
        self.disk = None;
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.disk.iter().for_each(|disk| disk.free([self.layout()], Loan::default()));
    }
}

pub(crate) struct SpillWriter {
    disk: Arc<Disk>,
    serial: u64,
    process: u32,
    extents: Vec<Extent>,
    /// The length of the extents together.
    capacity: u64,
    frames: Vec<Frame>,
    len: u64,
    plain_bytes: usize,
}

/// Where a stream ended at some time since it was last folded.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    frames: usize,
    len: u64,
    plain_bytes: usize,
}

/// A chunk that is being written. If it is dropped, the stream ends with the chunk before it.
pub(crate) struct FrameWriter<'a> {
    writer: &'a mut SpillWriter,
    /// A group has its digest in place of a checksum.
    digest: Option<u64>,
    checksum: Checksum,
    stored_len: usize,
    /// How much of the frame is in the stream, seals included.
    written: u64,
    segments: Option<Segments>,
    /// The segments that have not been written yet. The last may be unfinished.
    buffer: Vec<u8>,
    nonces: Nonces,
}

/// Most frames come in one slice, and for a short one setting up a hasher would cost more than hashing.
enum Checksum {
    Whole(u64),
    Running(Option<Box<XxHash3_64>>),
}

impl FrameWriter<'_> {
    /// Adds some of the stored bytes. After a failure for lack of room nothing has been added, and the call may be repeated.
    pub(crate) fn write(&mut self, bytes: &[u8], accepts_short_extents: bool) -> Result<(), DiskError> {
        let stored_len = self.stored_len + bytes.len();
        let span = self.segments.map_or(stored_len, |segments| segments.span(stored_len));
        self.writer.reserve(span as u64, accepts_short_extents)?;
        // The kernel caches aligned pieces in fewer and larger folios, which saves a tenth of the time.
        let start = (bytes.len() > PIECE && self.segments.is_none())
            .then(|| self.writer.extents_from(self.written).next())
            .flatten();
        let (first, rest) = bytes.split_at(start.map_or(0, |start| start.offset().wrapping_neg() as usize % PIECE));
        for piece in first.chunks(PIECE).chain(rest.chunks(PIECE)) {
            if let (Checksum::Running(hasher), None) = (&mut self.checksum, self.digest) {
                hasher.get_or_insert_with(|| Box::new(self.writer.disk.seal.hasher())).write(piece);
            }
            match self.segments {
                Some(segments) => self.write_segments(segments, piece)?,
                None => {
                    self.writer.write_at(self.written, piece)?;
                    (self.written, self.stored_len) =
                        (self.written + piece.len() as u64, self.stored_len + piece.len());
                }
            }
        }
        Ok(())
    }

    /// The same for all of the stored bytes.
    pub(crate) fn write_whole(&mut self, bytes: &[u8], accepts_short_extents: bool) -> Result<(), DiskError> {
        if bytes.len() <= PIECE && self.digest.is_none() {
            self.checksum = Checksum::Whole(self.writer.disk.seal.checksum(bytes));
        }
        self.write(bytes, accepts_short_extents)
    }

    pub(crate) fn finish(mut self, packing: Packing, items: usize) -> Result<(), IoFailure> {
        let (offset, checksum) = self.end()?;
        let (writer, stored_len) = (self.writer, self.stored_len as u32);
        let end = writer.items() + items as u64;
        writer.frames.push(Frame { offset, checksum, end, stored_len, height: 0, packing });
        writer.plain_bytes += packing.plain_len();
        Ok(())
    }

    /// Makes the stream end after this frame, and returns its offset and checksum.
    fn end(&mut self) -> Result<(u64, u64), IoFailure> {
        if let Some(segments) = self.segments {
            if !self.stored_len.is_multiple_of(segments.len) {
                self.seal_segment(segments, self.stored_len % segments.len);
            }
            self.write_buffer()?;
        }
        let checksum = match &self.checksum {
            &Checksum::Whole(checksum) => checksum,
            Checksum::Running(hasher) => hasher.as_ref().map_or(0, |hasher| hasher.finish()),
        };
        self.writer.len += self.written;
        Ok((self.writer.len - self.written, self.digest.unwrap_or(checksum)))
    }

    fn write_segments(&mut self, segments: Segments, mut bytes: &[u8]) -> Result<(), IoFailure> {
        self.buffer.reserve(segments.span(bytes.len().min(SEALED_PIECE)).saturating_sub(self.buffer.len()));
        while !bytes.is_empty() {
            let room = segments.len - self.stored_len % segments.len;
            let part = bytes.split_off(..room.min(bytes.len())).expect("it is no longer");
            self.buffer.extend_from_slice(part);
            self.stored_len += part.len();
            if part.len() == room {
                self.seal_segment(segments, segments.len);
                if self.stored_len.is_multiple_of(SEALED_PIECE) {
                    self.write_buffer()?;
                }
            }
        }
        Ok(())
    }

    /// Seals the last `len` bytes of the buffer.
    fn seal_segment(&mut self, segments: Segments, len: usize) {
        let (SpillWriter { disk, serial, len: offset, .. }, start) = (&*self.writer, self.buffer.len() - len);
        let place = place_of_segment(*serial, *offset, self.digest.unwrap_or(0), (self.stored_len - 1) / segments.len);
        disk.seal.close(place, &mut self.nonces, &mut self.buffer, start);
    }

    fn write_buffer(&mut self) -> Result<(), IoFailure> {
        self.writer.write_at(self.written, &self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}

impl SpillWriter {
    /// What one frame takes while it is being written, in a list that doubles as it grows.
    pub(crate) const BYTES_PER_FRAME: usize = 2 * size_of::<Frame>();

    pub(crate) fn new(disk: &Arc<Disk>) -> Result<Self, IoFailure> {
        Ok(Self {
            process: disk.enter_process()?,
            serial: disk.next_serial.fetch_add(1, Relaxed),
            disk: Arc::clone(disk),
            extents: Vec::with_capacity(1),
            capacity: 0,
            frames: Vec::with_capacity(1),
            len: 0,
            plain_bytes: 0,
        })
    }

    /// A group of packed columns has a `digest` of its values.
    pub(crate) fn start_frame(&mut self, digest: Option<u64>) -> FrameWriter<'_> {
        FrameWriter {
            segments: self.disk.seal.segments(digest.is_some()),
            writer: self,
            digest,
            checksum: Checksum::Running(None),
            stored_len: 0,
            written: 0,
            buffer: Vec::new(),
            nonces: Nonces::default(),
        }
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark { frames: self.frames.len(), len: self.len, plain_bytes: self.plain_bytes }
    }

    /// Makes the stream end where it did at `mark`.
    pub(crate) fn truncate(&mut self, mark: Mark) {
        self.frames.truncate(mark.frames);
        (self.len, self.plain_bytes) = (mark.len, mark.plain_bytes);
    }

    /// Moves most of the list of frames into the stream. After a failure the stream is whole, and the call may be repeated.
    pub(crate) fn fold(&mut self) -> Result<(), DiskError> {
        let mut frames = std::mem::take(&mut self.frames);
        let folded = format::fold(&mut frames, |page| {
            let mut frame = self.start_frame(None);
            frame.write_whole(page, true)?;
            Ok(frame.end()?)
        });
        self.frames = frames;
        folded
    }

    /// The heap memory of its lists, but for the first extent.
    pub(crate) fn list_bytes(&self) -> usize {
        self.frames.len() * Self::BYTES_PER_FRAME + self.extents.len().saturating_sub(1) * 2 * size_of::<Extent>()
    }

    pub(crate) fn items(&self) -> u64 {
        self.frames.last().map_or(0, |frame| frame.end)
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The length of its chunks when none is compressed.
    pub(crate) fn plain_bytes(&self) -> usize {
        self.plain_bytes
    }

    pub(crate) fn finish(mut self) -> SpillFile {
        let (mut extents, mut unused) =
            (std::mem::take(&mut self.extents), self.capacity - self.len.next_multiple_of(GRANULE));
        while let Some(last) = extents.pop_if(|_| unused > 0) {
            let (kept, rest) = last.split_at(last.len.saturating_sub(unused));
            self.disk.allocator().free_unwritten(rest);
            extents.extend((kept.len > 0).then_some(kept));
            unused -= rest.len;
        }
        let mut layout = Vec::with_capacity(40);
        Layout::write(self.serial, &extents, self.frames.iter().copied(), &mut layout);
        SpillFile { disk: Some(Arc::clone(&self.disk)), layout }
    }

    /// Makes room for `bytes` after the last whole frame.
    fn reserve(&mut self, bytes: u64, accepts_short_extents: bool) -> Result<(), DiskError> {
        if self.process != process_id() {
            let cause = io::Error::other("the block was begun before the process forked");
            return Err(IoFailure(
                self.disk.regions.path(self.extents.first().map_or(0, |first| first.region())),
                cause,
            )
            .into());
        }
        if let missing @ 1.. = (self.len + bytes).saturating_sub(self.capacity) {
            let sizes = (missing, self.len.min(MOST_HELD_IN_ADVANCE));
            self.capacity += self.disk.allocate(sizes, accepts_short_extents, &mut self.extents)?;
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), IoFailure> {
        self.disk.regions.write(self.extents_from(offset), bytes)
    }

    /// `offset` counts from the end of the last whole frame.
    fn extents_from(&self, offset: u64) -> impl Iterator<Item = Extent> {
        // The place is near the end, so the search starts there.
        let (offset, mut start, mut first) = (self.len + offset, self.capacity, self.extents.len());
        while start > offset {
            first -= 1;
            start -= self.extents[first].len;
        }
        let skipped = std::iter::once(offset - start).chain(std::iter::repeat(0));
        self.extents[first..].iter().zip(skipped).map(|(extent, skipped)| extent.split_at(skipped).1)
    }
}

impl Drop for SpillWriter {
    fn drop(&mut self) {
        if !self.extents.is_empty() {
            self.disk.free_extents(self.extents.drain(..), Loan::default());
        }
    }
}
