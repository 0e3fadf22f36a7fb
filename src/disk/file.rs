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

    /// Whether these are the stored bytes of `frame`.
    pub(crate) fn is_checksum_of(&self, frame: &Frame, stored: &[u8]) -> bool {
        let mut hasher = self.disk.hasher();
        hasher.write(stored);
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

pub(crate) struct SpillWriter {
    handle: File,
    file: SpillFile,
}

impl SpillWriter {
    pub(crate) fn create(disk: &Arc<Disk>) -> Result<Self, IoFailure> {
        let (directory, number, handle) = disk.create_file()?;
        Ok(Self {
            handle,
            file: SpillFile { disk: Arc::clone(disk), directory, number, charged: 0, frames: Vec::new() },
        })
    }

    /// Adds a chunk of `items` items, whose bytes are those of the slices. If it fails, the chunks before it are still whole.
    pub(crate) fn append(&mut self, stored: &[&[u8]], packing: Packing, items: usize) -> Result<(), DiskError> {
        let file = &mut self.file;
        let (offset, len) = (file.len(), stored.iter().map(|slice| slice.len()).sum::<usize>());
        let charge = (offset + len as u64).next_multiple_of(DISK_BLOCK).saturating_sub(file.charged);
        file.disk.charge(charge)?;
        file.charged += charge;
        let (mut hasher, mut written) = (file.disk.hasher(), offset);
        for piece in stored.iter().flat_map(|slice| slice.chunks(PIECE)) {
            hasher.write(piece);
            file.disk
                .io
                .write(&self.handle, piece, written)
                .map_err(|error| DiskError::Io(IoFailure(file.path(), error)))?;
            written += piece.len() as u64;
        }
        let end = file.items() + items as u64;
        file.frames.push(Frame { offset, checksum: hasher.finish(), end, stored_len: len as u32, packing });
        Ok(())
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
