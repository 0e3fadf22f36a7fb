//! Getting a chunk's plain bytes from a compressed part or a file.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::arena::Buffer;
use crate::disk::{self, Frame, IoFailure, Packing, SpillReader};
use crate::memory::InTransit;
use crate::store::block::{DiskCopy, Pin};
use crate::store::evict::Storage;
use crate::store::group::{Fault, GroupAt, GroupBytes, GroupReader, Progress};
use crate::store::policy::Speeds;
use crate::store::types::{BlockId, Counter, Error};

/// The plain chunk that holds item `position`, from a compressed part in memory that ends before item `end`, and the
/// number of the item after that chunk.
pub(super) fn unpack(
    storage: &Storage,
    id: &BlockId,
    groups: &mut GroupReader,
    (stored, packing, end): (&[u8], Packing, u64),
    position: u64,
) -> Result<(InTransit<Buffer>, u64), Error> {
    if packing.is_group() {
        let (chunk, progress) =
            groups.chunk_at(GroupAt { storage, id, bytes: GroupBytes::Memory(stored), end }, position)?;
        return Ok((chunk, progress.end));
    }
    groups.close();
    let mut plain = storage.read_buffer(id, packing.plain_len())?;
    let started = Instant::now();
    assert!(packing.unpack(stored, &mut plain), "block {id} was compressed by this process, and does not decompress");
    storage.meters.unpack.record(plain.len(), started);
    Ok((plain, end))
}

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

    /// The plain chunk that holds item `position`.
    pub(super) fn chunk_at(
        &self,
        storage: &Storage,
        id: &BlockId,
        groups: &mut GroupReader,
        position: u64,
    ) -> Result<Option<(InTransit<Buffer>, Progress)>, Fault> {
        let Some(frame) = self.frame_at(storage, id, position).map_err(Fault::File)? else { return Ok(None) };
        if frame.packing.is_group() {
            return self.with_group(storage, id, &frame, |at| groups.chunk_at(at, position)).map(Some);
        }
        groups.close();
        let mut buffer = storage.read_buffer(id, Self::room_for(&frame)).map_err(Fault::Other)?;
        self.read_plain(storage, id, &frame, &mut buffer).map_err(Fault::File)?;
        Ok(Some((buffer, Progress { end: frame.end, digest: frame.digest() })))
    }

    /// Gives `work` the group in `frame`, to read what it needs of it.
    pub(super) fn with_group<T>(
        &self,
        storage: &Storage,
        id: &BlockId,
        frame: &Frame,
        work: impl FnOnce(GroupAt<'_>) -> T,
    ) -> T {
        let read = |range: Range<usize>, out: &mut Vec<u8>| {
            let (len, started) = (range.len(), Instant::now());
            self.reader
                .read_range(&self.copy.file, frame, range, out)
                .map_err(|cause| self.fail(storage, id, cause))?;
            self.copy.add_time(storage.meters.read.record(len, started));
            Ok(())
        };
        work(GroupAt { storage, id, bytes: GroupBytes::File(frame.stored_len(), &read), end: frame.end })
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
