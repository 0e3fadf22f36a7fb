//! One block on disk: its stored chunks end to end, and nothing else.
//!
//! Lengths and checksums stay in memory. So no byte of the file is believed before it is checked,
//! and another block's file, however well formed, is damage like any other.

use std::fs::File;
use std::hash::Hasher;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::directory::Directory;
use super::{Disk, DiskError, IoFailure, Packing};

/// File systems allocate in blocks, so the quota does too.
const DISK_BLOCK: u64 = 4096;

/// A larger chunk is read or written in pieces, so that each is summed while it is in the processor's cache.
const PIECE: usize = 256 << 10;

/// One chunk of a file.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Frame {
    offset: u64,
    checksum: u64,
    /// How many of the block's items lie in this frame and those before it.
    pub(crate) end: u64,
    stored_len: u32,
    pub(crate) packing: Packing,
}

impl Frame {
    pub(crate) fn stored_len(&self) -> usize {
        self.stored_len as usize
    }
}

/// A file that is deleted, and its quota refunded, when this is dropped.
pub(crate) struct SpillFile {
    disk: Arc<Disk>,
    directory: Arc<Directory>,
    number: u64,
    charged: u64,
    frames: Vec<Frame>,
}

impl SpillFile {
    pub(crate) fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub(crate) fn items(&self) -> u64 {
        self.frames.last().map_or(0, |frame| frame.end)
    }

    pub(crate) fn len(&self) -> u64 {
        self.frames.last().map_or(0, |frame| frame.offset + u64::from(frame.stored_len))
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

    pub(crate) fn open(&self) -> io::Result<SpillReader> {
        let file = self.disk.io.open(&self.path())?;
        if file.metadata()?.len() < self.len() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file has been cut short"));
        }
        Ok(SpillReader(file))
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.disk.delete(self.path(), self.charged);
    }
}

pub(crate) struct SpillReader(File);

impl SpillReader {
    /// Fills `stored`, which has the frame's stored length, and checks it.
    pub(crate) fn read(&self, file: &SpillFile, frame: &Frame, stored: &mut [u8]) -> io::Result<()> {
        let mut hasher = file.disk.hasher();
        for (piece, offset) in stored.chunks_mut(PIECE).zip((frame.offset..).step_by(PIECE)) {
            file.disk.io.read(&self.0, piece, offset)?;
            hasher.write(piece);
        }
        if hasher.finish() != frame.checksum {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("the chunk at byte {} fails its checksum", frame.offset),
            ));
        }
        Ok(())
    }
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
}

/// A chunk that is being written. If it is dropped, the file ends with the chunk before it.
pub(crate) struct FrameWriter<'a> {
    writer: &'a mut SpillWriter,
    hasher: twox_hash::XxHash3_64,
    len: usize,
}

impl FrameWriter<'_> {
    /// After [`DiskError::Quota`] nothing has been written, and the call may be repeated.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        let SpillWriter { handle, file } = &mut *self.writer;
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
        file.frames.push(Frame { offset, checksum: self.hasher.finish(), end, stored_len: self.len as u32, packing });
    }
}

impl SpillWriter {
    pub(crate) fn create(disk: &Arc<Disk>) -> Result<Self, IoFailure> {
        let (directory, number, handle) = disk.create_file()?;
        let file = SpillFile { disk: Arc::clone(disk), directory, number, charged: 0, frames: Vec::with_capacity(1) };
        Ok(Self { handle: Some(handle), file })
    }

    pub(crate) fn start_frame(&mut self) -> FrameWriter<'_> {
        FrameWriter { hasher: self.file.disk.hasher(), writer: self, len: 0 }
    }

    /// Makes the file end after its first `frames` chunks.
    pub(crate) fn truncate(&mut self, frames: usize) {
        self.file.frames.truncate(frames);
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
        self.file.frames.shrink_to_fit();
        self.file
    }
}
