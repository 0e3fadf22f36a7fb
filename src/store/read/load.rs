//! Getting a chunk's plain bytes from a compressed part or a file.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use crate::arena::Buffer;
use crate::disk::{self, Frame, IoFailure, Packing, SpillReader};
use crate::memory::InTransit;
use crate::store::block::{DiskCopy, Pin};
use crate::store::evict::Storage;
use crate::store::policy::Speeds;
use crate::store::types::{BlockId, Counter, Error};

/// Decompresses a chunk that has been in memory all along.
pub(super) fn unpack(
    storage: &Storage,
    id: &BlockId,
    stored: &[u8],
    packing: Packing,
) -> Result<InTransit<Buffer>, Error> {
    let mut plain = storage.read_buffer(id, packing.plain_len())?;
    let started = Instant::now();
    assert!(packing.unpack(stored, &mut plain), "block {id} was compressed by this process, and does not decompress");
    storage.meters.unpack.record(plain.len(), started);
    Ok(plain)
}

type LoadedChunk = (InTransit<Buffer>, u64);

/// A block's file, open for reading.
pub(super) struct OpenFile {
    reader: SpillReader,
    pub(super) copy: Arc<DiskCopy>,
    /// `None` for the file of a block that was not kept.
    pub(super) pin: Option<Pin>,
    /// Set when a read finds damage and the store forgets the file, so that a recompute may take its place. A block
    /// that has meanwhile been removed or replaced must not come back from its old producer.
    pub(super) was_forgotten: Cell<bool>,
}

impl OpenFile {
    pub(super) fn of_block(storage: &Storage, id: &BlockId, pin: Pin) -> Result<Self, Error> {
        Self::open(storage, id, Arc::clone(pin.view().file().expect("it is the copy on disk")), Some(pin))
    }

    pub(super) fn open(storage: &Storage, id: &BlockId, copy: Arc<DiskCopy>, pin: Option<Pin>) -> Result<Self, Error> {
        let started = Instant::now();
        let reader = copy.file.open().map_err(|cause| unreadable(storage, id, (&copy, pin.as_ref()), cause).0)?;
        copy.add_time(storage.meters.read.record(Speeds::FILE_BYTES, started));
        Ok(Self { reader, copy, pin, was_forgotten: Cell::new(false) })
    }

    /// The frame that holds item `position`.
    pub(super) fn frame_at(&self, storage: &Storage, id: &BlockId, position: u64) -> Result<Option<Frame>, Error> {
        self.reader.frame_at(&self.copy.file, position).map_err(|cause| self.fail(storage, id, cause))
    }

    /// The plain chunk that holds item `position`, and the number of the item after it. The inner error is the file's,
    /// and the outer one is for lack of room.
    pub(super) fn chunk_at(
        &self,
        storage: &Storage,
        id: &BlockId,
        position: u64,
    ) -> Result<Result<Option<LoadedChunk>, Error>, Error> {
        let frame = match self.frame_at(storage, id, position) {
            Ok(Some(frame)) => frame,
            none => return Ok(none.map(|_| None)),
        };
        let mut buffer = storage.read_buffer(id, Self::room_for(&frame))?;
        Ok(self.read_plain(storage, id, &frame, &mut buffer).map(|()| Some((buffer, frame.end))))
    }

    /// The buffer that [`OpenFile::read_plain`] takes.
    pub(super) fn room_for(frame: &Frame) -> usize {
        frame.packing.read_room(frame.stored_len())
    }

    /// Reads a frame as it is stored, into a buffer of its stored length.
    pub(super) fn read_stored(
        &self,
        storage: &Storage,
        id: &BlockId,
        frame: &Frame,
        stored: &mut [u8],
    ) -> Result<(), Error> {
        let started = Instant::now();
        self.reader.read(&self.copy.file, frame, stored).map_err(|cause| self.fail(storage, id, cause))?;
        self.copy.add_time(storage.meters.read.record(stored.len(), started));
        Ok(())
    }

    pub(super) fn read_plain(
        &self,
        storage: &Storage,
        id: &BlockId,
        frame: &Frame,
        buffer: &mut InTransit<Buffer>,
    ) -> Result<(), Error> {
        let started = Instant::now();
        let read = frame.packing.read_into(buffer, |stored| self.reader.read(&self.copy.file, frame, stored));
        read.map_err(|cause| self.fail(storage, id, cause))?;
        buffer.truncate(frame.packing.plain_len());
        self.copy.add_time(storage.meters.read.record(buffer.len(), started));
        Ok(())
    }

    fn fail(&self, storage: &Storage, id: &BlockId, cause: io::Error) -> Error {
        let (error, was_forgotten) = unreadable(storage, id, (&self.copy, self.pin.as_ref()), cause);
        self.was_forgotten.set(self.was_forgotten.get() || was_forgotten);
        error
    }
}

/// The error for a file that could not be read, and whether the store has forgotten the file because of it.
fn unreadable(
    storage: &Storage,
    id: &BlockId,
    (copy, pin): (&DiskCopy, Option<&Pin>),
    cause: io::Error,
) -> (Error, bool) {
    if !disk::is_damage(&cause) {
        return (Error::of_io(IoFailure(copy.file.path(), cause)), false);
    }
    storage.catalog.count(id, Counter::DamagedRead);
    let was_forgotten = pin.is_some_and(|pin| storage.catalog.forget_file(pin));
    (Error::Damaged { block: id.clone(), path: copy.file.path(), cause: Arc::new(cause) }, was_forgotten)
}
