//! One block on disk: its stored chunks end to end, and among them any index pages of a long one.
//!
//! Each checksum is in memory, or in an index page whose own checksum is. So no byte of the file is believed
//! before it is checked, and another block's file, however well formed, is damage like any other.
//!
//! A group of packed columns is read in parts, so it is followed by a checksum for each of its blocks. Those are seeded
//! by the frame's entry, the file's number and the block's position, so they too hold only for these bytes in this place.

use std::cell::RefCell;
use std::fs::File;
use std::hash::Hasher;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::directory::Directory;
use super::frames::{self, FANOUT, Frame, Page};
use super::{Disk, DiskError, IoFailure, Packing};

/// File systems allocate in blocks, so the quota does too.
const DISK_BLOCK: u64 = 4096;

/// A larger chunk is read or written in pieces, so that each is summed while it is in the processor's cache.
const PIECE: usize = 256 << 10;

/// How much of a group one checksum covers.
pub(crate) const CHECKED_BLOCK: usize = 1024;

/// A file that is deleted, and its quota refunded, when this is dropped.
pub(crate) struct SpillFile {
    disk: Arc<Disk>,
    directory: Arc<Directory>,
    number: u64,
    len: u64,
    charged: u64,
    entries: Vec<Frame>,
}

impl SpillFile {
    /// The length of its list in memory.
    pub(crate) fn entries(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn chunks(&self) -> usize {
        self.entries.iter().map(Frame::chunks).sum()
    }

    pub(crate) fn items(&self) -> u64 {
        self.entries.last().map_or(0, |frame| frame.end)
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The file's share of the quota.
    pub(crate) fn charged(&self) -> u64 {
        self.charged
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.directory.file_path(self.number)
    }

    /// Whether the bytes that `write` gives to a hasher are the stored bytes of `frame`.
    pub(crate) fn is_checksum_of(&self, frame: &Frame, write: impl FnOnce(&mut dyn Hasher)) -> bool {
        let mut hasher = self.disk.hasher();
        write(&mut hasher);
        hasher.finish() == frame.checksum
    }

    /// The checksums of some blocks of a group, which start at its byte `start`.
    fn block_checksums(&self, group: &Frame, start: usize, bytes: &[u8]) -> impl Iterator<Item = u64> {
        let identity = [self.disk.seed, self.number, group.offset, group.stored_len.into(), group.checksum];
        let seed = XxHash3_64::oneshot(bytemuck::bytes_of(&identity));
        let blocks = bytes.chunks(CHECKED_BLOCK).zip((start / CHECKED_BLOCK) as u64..);
        blocks.map(move |(block, number)| XxHash3_64::oneshot_with_seed(seed.wrapping_add(number), block))
    }

    pub(crate) fn open(&self) -> io::Result<SpillReader> {
        let file = self.disk.io.open(&self.path())?;
        if file.metadata()?.len() < self.len() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file has been cut short"));
        }
        Ok(SpillReader { handle: file, pages: RefCell::default() })
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.disk.delete(self.path(), self.charged);
    }
}

/// An index page's offset, and its entries.
type LoadedPage = (u64, [Frame; FANOUT]);

pub(crate) struct SpillReader {
    handle: File,
    /// For each height, the index page that was read last.
    pages: RefCell<Vec<Option<LoadedPage>>>,
}

impl SpillReader {
    /// The chunk that holds item `position`.
    pub(crate) fn frame_at(&self, file: &SpillFile, position: u64) -> io::Result<Option<Frame>> {
        let (mut found, mut pages) = (frames::entry_at(&file.entries, position), self.pages.borrow_mut());
        while let Some(frame) = found.filter(|frame| frame.height > 0) {
            let height = usize::from(frame.height);
            if pages.len() < height {
                pages.resize(height, None);
            }
            let (_, entries) = match &mut pages[height - 1] {
                Some(page) if page.0 == frame.offset => *page,
                other => {
                    let mut page = Page::default();
                    self.read(file, &frame, bytemuck::bytes_of_mut(&mut page))?;
                    *other.insert((frame.offset, page.map(Frame::from_words)))
                }
            };
            found = frames::entry_at(&entries, position);
        }
        Ok(found)
    }

    /// Fills `stored`, which has the frame's stored length, and checks it.
    pub(crate) fn read(&self, file: &SpillFile, frame: &Frame, stored: &mut [u8]) -> io::Result<()> {
        if frame.packing.is_group() && frame.height == 0 {
            return self.read_blocks(file, frame, 0, stored);
        }
        let mut hasher = file.disk.hasher();
        for (piece, offset) in stored.chunks_mut(PIECE).zip((frame.offset..).step_by(PIECE)) {
            file.disk.io.read(&self.handle, piece, offset)?;
            hasher.write(piece);
        }
        check(hasher.finish() == frame.checksum, frame)
    }

    /// Appends a range of a group to `out`, and checks the blocks that it lies in. For a moment `out` holds those whole.
    pub(crate) fn read_range(
        &self,
        file: &SpillFile,
        group: &Frame,
        range: Range<usize>,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (start, end) = (range.start / CHECKED_BLOCK * CHECKED_BLOCK, range.end.next_multiple_of(CHECKED_BLOCK));
        let at = out.len();
        out.resize(at + end.min(group.stored_len()) - start, 0);
        self.read_blocks(file, group, start, &mut out[at..])?;
        out.copy_within(at + range.start - start..at + range.end - start, at);
        out.truncate(at + range.len());
        Ok(())
    }

    fn read_blocks(&self, file: &SpillFile, group: &Frame, start: usize, bytes: &mut [u8]) -> io::Result<()> {
        for (piece, start) in bytes.chunks_mut(PIECE).zip((start..).step_by(PIECE)) {
            let checksums = &mut [0_u64; PIECE / CHECKED_BLOCK][..piece.len().div_ceil(CHECKED_BLOCK)];
            let checksums_at = group.offset + (group.stored_len() + start / CHECKED_BLOCK * 8) as u64;
            file.disk.io.read(&self.handle, piece, group.offset + start as u64)?;
            file.disk.io.read(&self.handle, bytemuck::cast_slice_mut(checksums), checksums_at)?;
            check(file.block_checksums(group, start, piece).eq(checksums.iter().copied()), group)?;
        }
        Ok(())
    }
}

fn check(matches: bool, frame: &Frame) -> io::Result<()> {
    let reason = || format!("the chunk at byte {} fails its checksum", frame.offset);
    if matches { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, reason())) }
}

/// Whether a failure to open or read a file shows that its contents are lost. One that does not, such as
/// running out of descriptors, may pass.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, IsADirectory, NotADirectory, NotFound, StaleNetworkFileHandle, UnexpectedEof};
    matches!(
        error.kind(),
        NotFound | NotADirectory | IsADirectory | StaleNetworkFileHandle | UnexpectedEof | InvalidData
    ) || error.raw_os_error() == Some(libc::EIO)
}

pub(crate) struct SpillWriter {
    /// `None` while the descriptor is given up.
    handle: Option<File>,
    file: SpillFile,
    plain_bytes: usize,
}

/// Where a file ended at some time since it was last folded.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    entries: usize,
    len: u64,
    plain_bytes: usize,
}

/// A chunk that is being written. If it is dropped, the file ends with the chunk before it.
pub(crate) struct FrameWriter<'a> {
    writer: &'a mut SpillWriter,
    hasher: XxHash3_64,
    len: usize,
}

impl FrameWriter<'_> {
    /// After [`DiskError::Quota`] nothing has been written, and the call may be repeated.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        let SpillWriter { handle, file, .. } = &mut *self.writer;
        let end = file.len() + (self.len + bytes.len()) as u64;
        let charge = end.next_multiple_of(DISK_BLOCK).saturating_sub(file.charged);
        file.disk.quota.charge(charge).map_err(DiskError::Quota)?;
        file.charged += charge;
        let failed = |error| DiskError::Io(IoFailure(file.path(), error));
        let handle = match handle {
            Some(handle) => handle,
            closed => closed.insert(file.disk.io.reopen(&file.path()).map_err(failed)?),
        };
        for piece in bytes.chunks(PIECE) {
            self.hasher.write(piece);
            file.disk.io.write(handle, piece, file.len() + self.len as u64).map_err(failed)?;
            self.len += piece.len();
        }
        Ok(())
    }

    pub(crate) fn finish(self, packing: Packing, items: usize) {
        let file = &mut self.writer.file;
        let (offset, end) = (file.len(), file.items() + items as u64);
        let (checksum, stored_len) = (self.hasher.finish(), self.len as u32);
        file.entries.push(Frame { offset, checksum, end, stored_len, height: 0, packing });
        file.len += self.len as u64;
        self.writer.plain_bytes += packing.plain_len();
    }
}

impl SpillWriter {
    pub(crate) fn create(disk: &Arc<Disk>) -> Result<Self, IoFailure> {
        let (directory, number, handle) = disk.create_file()?;
        let (disk, entries) = (Arc::clone(disk), Vec::with_capacity(1));
        let file = SpillFile { disk, directory, number, len: 0, charged: 0, entries };
        Ok(Self { handle: Some(handle), file, plain_bytes: 0 })
    }

    pub(crate) fn start_frame(&mut self) -> FrameWriter<'_> {
        FrameWriter { hasher: self.file.disk.hasher(), writer: self, len: 0 }
    }

    /// Writes a group whose values have this digest. After a failure the file ends with the chunk before it.
    pub(crate) fn write_group(
        &mut self,
        group: &[u8],
        packing: Packing,
        items: usize,
        digest: u64,
    ) -> Result<(), DiskError> {
        let (offset, end) = (self.file.len(), self.file.items() + items as u64);
        let entry = Frame { offset, checksum: digest, end, stored_len: group.len() as u32, height: 0, packing };
        let checksums: Vec<_> = self.file.block_checksums(&entry, 0, group).collect();
        let mut frame = self.start_frame();
        frame.write(group)?;
        frame.write(bytemuck::cast_slice(&checksums))?;
        self.file.len += frame.len as u64;
        self.file.entries.push(entry);
        self.plain_bytes += packing.plain_len();
        Ok(())
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark { entries: self.file.entries(), len: self.file.len, plain_bytes: self.plain_bytes }
    }

    /// Makes the file end where it did at `mark`.
    pub(crate) fn truncate(&mut self, mark: Mark) {
        self.file.entries.truncate(mark.entries);
        (self.file.len, self.plain_bytes) = (mark.len, mark.plain_bytes);
    }

    /// Moves most of the list of frames into the file. After a failure the file is whole, and the call may be repeated.
    pub(crate) fn fold(&mut self) -> Result<(), DiskError> {
        let mut entries = std::mem::take(&mut self.file.entries);
        let folded = frames::fold(&mut entries, |page| {
            let (offset, mut frame) = (self.file.len, self.start_frame());
            frame.write(page)?;
            let checksum = frame.hasher.finish();
            self.file.len += page.len() as u64;
            Ok((offset, checksum))
        });
        self.file.entries = entries;
        folded
    }

    /// The length of its chunks when none is compressed.
    pub(crate) fn plain_bytes(&self) -> usize {
        self.plain_bytes
    }

    /// Gives up the descriptor until the next write.
    pub(crate) fn close(&mut self) {
        self.handle = None;
    }

    pub(crate) fn file(&self) -> &SpillFile {
        &self.file
    }

    /// Nothing is synced: a spill file does not outlive its process.
    pub(crate) fn finish(mut self) -> SpillFile {
        self.file.entries.shrink_to_fit();
        self.file
    }
}
