//! Getting a chunk's plain bytes from a compressed part or a file.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::arena::Buffer;
use crate::disk::{Frame, IoFailure, Layout, Packing, SpillReader};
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

/// A block's copy on disk, as one reader has it.
pub(super) struct OpenFile {
    source: Source,
    reader: SpillReader,
    /// The plain chunk of a file that has no other, if it has been loaded ahead of the reader's call.
    pub(super) only_chunk: Option<InTransit<Buffer>>,
    /// Set when a read finds damage and the store forgets the file, so that a recompute may take its place. A block
    /// that has meanwhile been removed or replaced must not come back from its old producer.
    pub(super) was_forgotten: Cell<bool>,
}

enum Source {
    Stored(Pin),
    NotKept(DiskCopy),
}

impl OpenFile {
    pub(super) fn of_block(pin: Pin) -> Self {
        Self::new(Source::Stored(pin))
    }

    pub(super) fn not_kept(copy: DiskCopy) -> Self {
        Self::new(Source::NotKept(copy))
    }

    fn new(source: Source) -> Self {
        Self { source, reader: SpillReader::default(), only_chunk: None, was_forgotten: Cell::new(false) }
    }

    pub(super) fn pin(&self) -> Option<&Pin> {
        if let Source::Stored(pin) = &self.source { Some(pin) } else { None }
    }

    #[inline]
    pub(super) fn layout(&self) -> Layout<'_> {
        match &self.source {
            Source::Stored(pin) => pin.view().file().expect("it is the copy on disk").layout(),
            Source::NotKept(copy) => copy.file.layout(),
        }
    }

    /// The frame that holds item `position`.
    pub(super) fn frame_at(&self, storage: &Storage, id: &BlockId, position: u64) -> Result<Option<Frame>, Error> {
        self.reader.frame_at(storage.disk(), self.layout(), position).map_err(|cause| self.fail(storage, id, cause))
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
        Ok(Some((self.load(storage, id, &frame)?, Progress { end: frame.end, digest: frame.digest() })))
    }

    /// Loads a file of one chunk, so that its reader has no more to wait for.
    pub(super) fn load_only_chunk(&mut self, storage: &Storage, id: &BlockId) -> Result<(), Error> {
        if let Some(frame) = self.layout().only_chunk().filter(|_| self.only_chunk.is_none()) {
            self.only_chunk = Some(self.load(storage, id, &frame)?);
        }
        Ok(())
    }

    /// Takes the chunk that was loaded ahead, if it holds item `position`.
    pub(super) fn take_only_chunk(&mut self, position: u64) -> Option<(InTransit<Buffer>, Progress)> {
        let (chunk, frame) = (self.only_chunk.take()?, self.layout().only_chunk()?);
        (position < frame.end).then_some((chunk, Progress { end: frame.end, digest: frame.digest() }))
    }

    fn load(&self, storage: &Storage, id: &BlockId, frame: &Frame) -> Result<InTransit<Buffer>, Fault> {
        let (bytes, limit) = (Self::room_for(frame), storage.budget.largest_buffer());
        // An earlier process may have had a larger budget. No wait would find the room.
        if bytes > limit && self.pin().is_some_and(|pin| pin.class().kind.is_restored()) {
            return Err(Fault::Other(Error::ItemTooLarge { block: id.clone(), bytes, limit }));
        }
        let mut buffer = storage.read_buffer(id, bytes).map_err(Fault::Other)?;
        self.read_plain(storage, id, frame, &mut buffer).map(|()| buffer).map_err(Fault::File)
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
            storage
                .disk()
                .read_range(self.layout(), frame, range, out)
                .map_err(|cause| self.fail(storage, id, cause))?;
            self.note_read(storage, len, started);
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
        storage.disk().read(self.layout(), frame, stored).map_err(|cause| self.fail(storage, id, cause))?;
        self.note_read(storage, stored.len() + start_bytes(frame), started);
        Ok(())
    }

    pub(super) fn read_plain(
        &self,
        storage: &Storage,
        id: &BlockId,
        frame: &Frame,
        buffer: &mut InTransit<Buffer>,
    ) -> Result<(), Error> {
        let (started, plain_len) = (Instant::now(), frame.packing.plain_len());
        let (plain, stored) = buffer.split_at_mut(plain_len);
        let stored = if frame.packing.is_plain() { &mut *plain } else { stored };
        storage.disk().read(self.layout(), frame, stored).map_err(|cause| self.fail(storage, id, cause))?;
        let (plain, stored) = buffer.split_at_mut(plain_len);
        if !frame.packing.is_plain() && !frame.packing.unpack(stored, plain) {
            return Err(self.invalid(storage, id, "a chunk does not decompress"));
        }
        buffer.truncate(plain_len);
        self.note_read(storage, plain_len + start_bytes(frame), started);
        Ok(())
    }

    /// The error for bytes that pass their checksums, and yet are wrong.
    pub(super) fn invalid(&self, storage: &Storage, id: &BlockId, reason: &str) -> Error {
        let cause = io::Error::new(io::ErrorKind::InvalidData, reason);
        self.fail(storage, id, IoFailure(storage.disk().path_of(self.layout()), cause))
    }

    fn note_read(&self, storage: &Storage, bytes: usize, started: Instant) {
        let time = storage.meters.read.record(bytes, started);
        self.pin().into_iter().for_each(|pin| pin.class().sums.add_disk_time(time));
        storage.catalog.telemetry().time_disk_read(time);
    }

    /// The error for a file that could not be read. If its bytes are lost, the store forgets it.
    fn fail(&self, storage: &Storage, id: &BlockId, failure: IoFailure) -> Error {
        if !failure.is_damage() {
            return Error::of_io(failure);
        }
        storage.catalog.count(id, Counter::DamagedRead);
        if self.pin().is_some_and(|pin| storage.catalog.forget_file(pin)) {
            self.was_forgotten.set(true);
            storage.record_changes();
        }
        Error::Damaged { block: id.clone(), path: failure.0, cause: Arc::new(failure.1) }
    }
}

/// What the meter of the disk's speed adds to a frame's bytes, for the work of starting on its block.
fn start_bytes(frame: &Frame) -> usize {
    if frame.is_first() { Speeds::FILE_BYTES } else { 0 }
}
