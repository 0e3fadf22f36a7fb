//! Getting a chunk's plain bytes from a compressed part or a file.

use std::cell::Cell;
use std::io;
use std::sync::Arc;

use crate::arena::Buffer;
use crate::disk::{Frame, Packing, SpillReader};
use crate::memory::InTransit;

use super::body::OnDisk;
use super::shared::Store;
use super::{BlockId, Error, Origin};

/// Decompresses a chunk that has been in memory all along.
pub(super) fn unpack(store: &Store, id: &BlockId, stored: &[u8], packing: Packing) -> Result<InTransit<Buffer>, Error> {
    let mut plain = store.read_buffer(id, packing.plain_len())?;
    assert!(packing.unpack(stored, &mut plain), "block {id} was compressed by this process, and does not decompress");
    Ok(plain)
}

/// A block's file, open for reading.
pub(super) struct OpenFile {
    pub(super) copy: Arc<OnDisk>,
    reader: SpillReader,
    /// Set when a read fails and the block has meanwhile been removed, replaced or repaired.
    pub(super) is_outdated: Cell<bool>,
}

impl OpenFile {
    pub(super) fn open(store: &Store, id: &BlockId, copy: Arc<OnDisk>) -> Result<Self, Error> {
        match copy.file.open() {
            Ok(reader) => Ok(Self { copy, reader, is_outdated: Cell::new(false) }),
            Err(cause) => Err(damaged(store, id, &copy, cause).0),
        }
    }

    /// The frame that holds item `position`.
    pub(super) fn frame_at(&self, position: u64) -> Option<Frame> {
        let frames = self.copy.file.frames();
        frames.get(frames.partition_point(|frame| frame.end <= position)).copied()
    }

    /// The buffer that [`OpenFile::read_plain`] takes.
    pub(super) fn room_for(frame: &Frame) -> usize {
        frame.packing.read_room(frame.stored_len())
    }

    /// Reads a frame as it is stored, into a buffer of its stored length.
    pub(super) fn read_stored(
        &self,
        store: &Store,
        id: &BlockId,
        frame: &Frame,
        stored: &mut [u8],
    ) -> Result<(), Error> {
        self.reader.read(&self.copy.file, frame, stored).map_err(|cause| self.fail(store, id, cause))
    }

    pub(super) fn read_plain(
        &self,
        store: &Store,
        id: &BlockId,
        frame: &Frame,
        buffer: &mut InTransit<Buffer>,
    ) -> Result<(), Error> {
        let read = frame.packing.read_into(buffer, |stored| self.reader.read(&self.copy.file, frame, stored));
        read.map_err(|cause| self.fail(store, id, cause))?;
        buffer.truncate(frame.packing.plain_len());
        Ok(())
    }

    fn fail(&self, store: &Store, id: &BlockId, cause: io::Error) -> Error {
        let (error, was_current) = damaged(store, id, &self.copy, cause);
        self.is_outdated.set(!was_current);
        error
    }
}

/// Forgets a file that could not be read, unless it is all there is of an irreplaceable block:
/// the fault may pass, and if it does not, every read must say so. Says whether it was the block's.
fn damaged(store: &Store, id: &BlockId, copy: &Arc<OnDisk>, cause: io::Error) -> (Error, bool) {
    let mut catalog = store.lock();
    catalog.counts.damaged_reads += 1;
    let entry =
        catalog.entries.get(id).filter(|entry| entry.disk.as_ref().is_some_and(|current| Arc::ptr_eq(current, copy)));
    let was_current = entry.is_some();
    if entry.is_some_and(|entry| entry.origin == Origin::Recomputable || entry.memory.is_some()) {
        catalog.drop_disk_copy(id);
    }
    (Error::Damaged { block: id.clone(), path: copy.file.path(), cause: Arc::new(cause) }, was_current)
}
