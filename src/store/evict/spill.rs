//! Writing a block's chunks and objects to a file. It never needs to evict from memory.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::arena::{ALIGNMENT, Loan};
use crate::codec::Kind;
use crate::codec::objects::AnySegment;
use crate::codec::packed::{Head, Table};
use crate::disk::{Compression, DiskError, Mark, Packing, SpillFile, SpillWriter, packed_bound};
use crate::row::Layout;
use crate::row::table::{self, ChunkBuilder, ChunkCursor, Shape, SpaceNeeded};
use crate::store::block::{Data, DiskCopy, Extension, Key, Part, SmallChunk};
use crate::store::policy::Speeds;
use crate::store::types::{BlockId, Counter, Error, Origin, StorageLevel};

use super::pack::{Packer, Run};
use super::storage::Storage;

/// The workspace for encoding objects into a chunk and compressing it.
pub(crate) fn workspace_len(chunk: usize) -> usize {
    chunk + packed_bound(chunk)
}

/// Finishes a chunk in as few whole units of alignment as it fits, and returns its length.
pub(crate) fn seal(cursor: ChunkCursor, bytes: &mut [u8], shape: Shape) -> usize {
    // Moving the payloads costs a copy, which a small gap is not worth.
    let shrink = if cursor.gap() <= bytes.len() / 128 { 0 } else { cursor.gap() / ALIGNMENT * ALIGNMENT };
    cursor.seal(bytes, shape, shrink)
}

/// A block's file, while it is being written.
pub(crate) struct Spill {
    writer: SpillWriter,
    id: BlockId,
    origin: Origin,
    compression: Compression,
    time: Duration,
}

/// Cuts a file back to a mark, also when encoding an object panics.
struct Undo<'a> {
    spill: &'a mut Spill,
    mark: Mark,
}

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.spill.writer.truncate(self.mark);
    }
}

/// Takes the stored bytes of a chunk, in any number of slices.
type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Error>;

impl Spill {
    pub(crate) fn create(storage: &Storage, id: &BlockId, level: StorageLevel, origin: Origin) -> Result<Self, Error> {
        let (disk, settings) = (storage.disk.as_ref().expect("the level was checked"), &storage.settings);
        let started = Instant::now();
        let writer = SpillWriter::create(disk).map_err(|error| failure(storage, id, DiskError::Io(error)))?;
        let compression = settings.compression_on_disk(level);
        let time = storage.meters.write.record(Speeds::FILE_BYTES, started);
        Ok(Self { writer, id: id.clone(), origin, compression, time })
    }

    /// Writes all of the parts, which are of `kind`, or none. A part may take several chunks, and the caller keeps it after a failure.
    pub(crate) fn write_parts<'a>(
        &mut self,
        storage: &Storage,
        parts: impl IntoIterator<Item = &'a Part>,
        kind: &Kind<'_>,
    ) -> Result<(), Error> {
        let mut undo = Undo { mark: self.writer.mark(), spill: self };
        let parts: Vec<_> = parts.into_iter().collect();
        let packs = undo.spill.compression == Compression::Columns && parts.iter().any(|part| !part.is_final());
        let (table, mut rest) = (packs.then(|| kind.table()).flatten(), parts.as_slice());
        while let Some(first) = rest.first() {
            let started = Instant::now();
            // SAFETY: the parts are of `kind`, which the table is of.
            let pack = |table| unsafe { packer(storage, table).pack_parts(rest.iter().copied(), usize::MAX) };
            let run = table.as_ref().and_then(pack);
            let written = rest.split_off(..run.as_ref().map_or(1, |run| run.chunks)).expect("the run is among them");
            match (run, &first.data) {
                (Some(Run { group: Some((group, packing)), items, .. }), _) => {
                    undo.spill.write_chunk(storage, &group, packing, items)?;
                }
                (_, Data::Objects(segment, shape)) => {
                    undo.spill.write_objects(storage, segment.as_ref(), (*shape, kind.layout), table.as_ref())?;
                }
                _ => {
                    for part in written {
                        let Data::Chunk(stored, packing) = &part.data else { unreachable!("a run is of chunks") };
                        undo.spill.write_chunk(storage, stored, *packing, part.items)?;
                    }
                }
            }
            undo.spill.time += storage.meters.write.record(written.iter().map(|part| part.data.bytes()).sum(), started);
        }
        undo.mark = undo.spill.writer.mark();
        Ok(())
    }

    pub(super) fn write_small(&mut self, storage: &Storage, chunk: SmallChunk<'_>) -> Result<(), Error> {
        let started = Instant::now();
        if chunk.items > 0 {
            self.write_chunk(storage, chunk.stored, chunk.packing, chunk.items)?;
        }
        self.time += storage.meters.write.record(chunk.stored.len(), started);
        Ok(())
    }

    pub(crate) fn compresses(&self) -> bool {
        self.compression != Compression::None
    }

    /// Writes the chunk of one item that is one payload, from where that lies.
    pub(crate) fn write_payload(&mut self, storage: &Storage, shape: Shape, payload: &[u8]) -> Result<(), Error> {
        let (mut head, started) = ([0; 2 * ALIGNMENT], Instant::now());
        let head = table::head_before(payload.len(), shape, ALIGNMENT, &mut head);
        self.write_frame(storage, 1, |sink| {
            sink(head).and_then(|()| sink(payload)).map(|()| Packing::plain(head.len() + payload.len()))
        })?;
        self.time += storage.meters.write.record(payload.len(), started);
        Ok(())
    }

    fn write_chunk(&mut self, storage: &Storage, stored: &[u8], packing: Packing, items: usize) -> Result<(), Error> {
        if packing.is_group() {
            let write = || self.writer.write_group(stored, packing, items, Head::digest_from(stored));
            return within_quota(storage, &self.id, self.origin, write)
                .map(|()| storage.meters.note_disk_health(false));
        }
        if packing.is_final() || !self.compresses() {
            return self.write_frame(storage, items, |sink| sink(stored).map(|()| packing));
        }
        let mut workspace = storage.budget.workspace(packed_bound(stored.len().min(storage.budget.chunk)));
        self.pack_and_write(storage, stored, items, workspace.bytes())
    }

    fn write_objects(
        &mut self,
        storage: &Storage,
        segment: &dyn AnySegment,
        (shape, layout): (Shape, Layout),
        table: Option<&Table>,
    ) -> Result<(), Error> {
        let chunk = storage.budget.chunk;
        let mut workspace = storage.budget.workspace(workspace_len(chunk));
        let (buffer, scratch) = workspace.bytes().split_at_mut(chunk);
        // For an object larger than a chunk. The draft that took its segment paid for this.
        let mut oversized = Vec::new();
        let mut next = 0;
        while next < segment.len() {
            let bytes = if oversized.is_empty() { &mut *buffer } else { &mut oversized[..] };
            let mut fill = ChunkCursor::empty(bytes.len());
            let needs = segment.encode(&mut next, layout, &mut ChunkBuilder { bytes, fill: &mut fill }).err();
            if fill.items > 0 {
                let len = seal(fill, bytes, shape);
                // SAFETY: the segment has just written the chunk, for the codec that the table is of.
                let pack = |table| unsafe { packer(storage, table).pack(&[&bytes[..len]], 0, false) }.group;
                match table.filter(|_| len <= chunk).and_then(pack) {
                    Some((group, packing)) => self.write_chunk(storage, &group, packing, fill.items),
                    None => self.pack_and_write(storage, &bytes[..len], fill.items, scratch),
                }?;
            }
            drop(oversized);
            oversized = match needs {
                Some(needs @ SpaceNeeded(len)) if len > chunk => vec![0; needs.checked()?.next_multiple_of(ALIGNMENT)],
                _ => Vec::new(),
            };
        }
        Ok(())
    }

    fn pack_and_write(
        &mut self,
        storage: &Storage,
        plain: &[u8],
        items: usize,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        let compression = storage.compression_for(self.compression, plain.len());
        self.write_frame(storage, items, |sink| compression.pack_to(plain, storage.budget.chunk, scratch, sink))
    }

    /// If it fails, the chunks before this one are still whole.
    fn write_frame(
        &mut self,
        storage: &Storage,
        items: usize,
        write: impl FnOnce(Sink<'_>) -> Result<Packing, Error>,
    ) -> Result<(), Error> {
        let mut frame = self.writer.start_frame();
        let packing = write(&mut |bytes| within_quota(storage, &self.id, self.origin, || frame.write(bytes)))?;
        frame.finish(packing, items);
        storage.meters.note_disk_health(false);
        Ok(())
    }

    /// Moves most of the list of frames from memory into the file.
    pub(crate) fn fold(&mut self, storage: &Storage) -> Result<(), Error> {
        within_quota(storage, &self.id, self.origin, || self.writer.fold())
    }

    pub(crate) fn plain_bytes(&self) -> usize {
        self.writer.plain_bytes()
    }

    pub(crate) fn file(&self) -> &SpillFile {
        self.writer.file()
    }

    /// Gives up the file's descriptor until the next write.
    pub(crate) fn close(&mut self) {
        self.writer.close();
    }

    /// The heap memory that the finished file of the block `key` takes.
    pub(crate) fn bytes_to_describe(&self, key: &Key<'_>) -> usize {
        Extension::bytes_on_disk(key.tail().len(), self.file().entries())
    }

    pub(crate) fn finish(self, charge: Loan) -> Arc<DiskCopy> {
        DiskCopy::new(self.writer.finish(), self.time, charge)
    }
}

fn packer<'a>(storage: &'a Storage, table: &'a Table) -> Packer<'a> {
    Packer { storage, table, rule: None, with_digests: true, longest_group: usize::MAX }
}

/// Repeats a write for the block `id` while deleting other blocks' files makes room for it in the quota.
fn within_quota(
    storage: &Storage,
    id: &BlockId,
    origin: Origin,
    mut write: impl FnMut() -> Result<(), DiskError>,
) -> Result<(), Error> {
    let protected = storage.settings.protected_on_disk(id, origin);
    loop {
        match write() {
            Err(DiskError::Quota(needed)) if storage.catalog.evict_files(needed, protected) => {}
            written => return written.map_err(|error| failure(storage, id, error)),
        }
    }
}

/// Records the failure too, because for a recomputable block no caller may ever see it.
fn failure(storage: &Storage, id: &BlockId, error: DiskError) -> Error {
    let error = match error {
        DiskError::Quota(_) => {
            Error::DiskQuota { block: id.clone(), quota: storage.disk.as_ref().map_or(0, |disk| disk.quota.limit) }
        }
        DiskError::Io(failure) => {
            storage.meters.note_disk_health(true);
            Error::of_io(failure)
        }
    };
    *storage.last_disk_failure.lock() = Some(error.clone());
    storage.catalog.count(id, Counter::DiskFailure);
    error
}
