//! Writing a block's chunks and objects to a file. It never needs to evict from memory.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use crate::arena::{ALIGNMENT, Loan};
use crate::codec::Kind;
use crate::codec::objects::AnySegment;
use crate::codec::packed::{Head, Table};
use crate::disk::{Compression, DiskError, FrameWriter, Mark, Packing, SpillWriter, packed_bound};
use crate::row::Layout;
use crate::row::table::{self, ChunkBuilder, ChunkCursor, Shape, SpaceNeeded};
use crate::store::block::{Data, DiskCopy, Part, SmallChunk};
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
        let writer = SpillWriter::new(storage.disk()).map_err(|error| failure(storage, id, error.into()))?;
        let compression = storage.settings.compression_on_disk(level);
        Ok(Self { writer, id: id.clone(), origin, compression, time: Duration::ZERO })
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
            undo.spill.note_write(storage, written.iter().map(|part| part.data.bytes()).sum(), started);
        }
        undo.mark = undo.spill.writer.mark();
        Ok(())
    }

    pub(crate) fn write_small(&mut self, storage: &Storage, chunk: SmallChunk<'_>) -> Result<(), Error> {
        let started = Instant::now();
        if chunk.items > 0 {
            self.write_chunk(storage, chunk.stored, chunk.packing, chunk.items)?;
        }
        self.note_write(storage, chunk.stored.len(), started);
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
        self.note_write(storage, payload.len(), started);
        Ok(())
    }

    fn write_chunk(&mut self, storage: &Storage, stored: &[u8], packing: Packing, items: usize) -> Result<(), Error> {
        if packing.is_final() || !self.compresses() {
            let mut frame = self.writer.start_frame(packing.is_group().then(|| Head::digest_from(stored)));
            within_quota(storage, (&self.id, self.origin), |may_split| frame.write_whole(stored, may_split))?;
            return finish_frame(storage, &self.id, frame, packing, items);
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
        let mut frame = self.writer.start_frame(None);
        let block = (&self.id, self.origin);
        let packing = write(&mut |bytes| within_quota(storage, block, |may_split| frame.write(bytes, may_split)))?;
        finish_frame(storage, &self.id, frame, packing, items)
    }

    fn note_write(&mut self, storage: &Storage, bytes: usize, started: Instant) {
        let start_bytes = if self.time.is_zero() { Speeds::FILE_BYTES } else { 0 };
        self.time += storage.meters.write.record(start_bytes + bytes, started);
    }

    /// Moves most of the list of frames from memory into the file.
    pub(crate) fn fold(&mut self, storage: &Storage) -> Result<(), Error> {
        within_quota(storage, (&self.id, self.origin), |_| self.writer.fold())
    }

    pub(crate) fn written(&self) -> &SpillWriter {
        &self.writer
    }

    pub(crate) fn finish(self, charge: Loan) -> DiskCopy {
        DiskCopy { file: self.writer.finish(), write_time: self.time, charge }
    }
}

fn finish_frame(
    storage: &Storage,
    id: &BlockId,
    frame: FrameWriter<'_>,
    packing: Packing,
    items: usize,
) -> Result<(), Error> {
    frame.finish(packing, items).map_err(|error| failure(storage, id, error.into()))?;
    storage.meters.note_disk_health(false);
    Ok(())
}

fn packer<'a>(storage: &'a Storage, table: &'a Table) -> Packer<'a> {
    Packer { storage, table, rule: None, with_digests: true, longest_group: usize::MAX }
}

/// Repeats a write for the block `id` while deleting other blocks' files makes room for it in the quota. `write` is told
/// whether it may use short extents, which it may once one more eviction has not given it a long one.
fn within_quota(
    storage: &Storage,
    (id, origin): (&BlockId, Origin),
    mut write: impl FnMut(bool) -> Result<(), DiskError>,
) -> Result<(), Error> {
    // A closing store keeps the blocks that were in memory, which were used last, whatever their datasets.
    let protected = storage.settings.protected_on_disk(id, origin).filter(|_| !storage.catalog.is_closed());
    let mut may_split = false;
    loop {
        match write(may_split) {
            Err(DiskError::Quota(needed)) if storage.catalog.evict_files(needed, protected) => {}
            Err(DiskError::Fragmented(bytes)) => (_, may_split) = (storage.catalog.evict_files(bytes, protected), true),
            written => return written.map_err(|error| failure(storage, id, error)),
        }
    }
}

/// Records the failure too, because for a recomputable block no caller may ever see it.
pub(super) fn failure(storage: &Storage, id: &BlockId, error: DiskError) -> Error {
    let error = match error {
        DiskError::Quota(_) | DiskError::Fragmented(_) => {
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
