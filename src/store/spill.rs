//! Writing a block's chunks and objects to a file. It never needs to evict from memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::arena::{ALIGNMENT, Loan};
use crate::codec::objects::AnySegment;
use crate::disk::{Compression, DiskError, Packing, SpillFile, SpillWriter, packed_bound};
use crate::row::Layout;
use crate::row::table::{self, ChunkBuilder, ChunkCursor, Shape, SpaceNeeded};

use super::auto::Speeds;
use super::body::{Data, OnDisk, Part};
use super::entry::Entry;
use super::happening::Happening;
use super::shared::Store;
use super::{BlockId, Error, Origin, StorageLevel};

/// The workspace for encoding objects into a chunk and compressing it.
pub(super) fn workspace_len(chunk: usize) -> usize {
    chunk + packed_bound(chunk)
}

/// Finishes a chunk in as few whole units of alignment as it fits, and returns its length.
pub(super) fn seal(fill: ChunkCursor, bytes: &mut [u8], shape: Shape) -> usize {
    // Moving the payloads costs a copy, which a small gap is not worth.
    let shrink = if fill.gap() <= bytes.len() / 128 { 0 } else { fill.gap() / ALIGNMENT * ALIGNMENT };
    fill.seal(bytes, shape, shrink)
}

pub(super) struct Spill {
    writer: SpillWriter,
    id: BlockId,
    origin: Origin,
    compression: Compression,
    /// The level's chunks are compressed in memory, so one that is plain there would not compress.
    parts_are_final: bool,
    time: Duration,
}

impl Spill {
    pub(super) fn create(store: &Store, id: &BlockId, level: StorageLevel, origin: Origin) -> Result<Self, Error> {
        let disk = store.disk.as_ref().expect("the level was checked");
        let started = Instant::now();
        let writer = SpillWriter::create(disk).map_err(|error| failure(store, id, DiskError::Io(error)))?;
        let parts_are_final = store.packs_in_memory(level);
        let compression = if parts_are_final { store.memory_compression } else { store.disk_compression };
        let time = store.meters.write.record(Speeds::FILE_BYTES, started);
        Ok(Self { writer, id: id.clone(), origin, compression, parts_are_final, time })
    }

    pub(super) fn write_part(&mut self, store: &Store, part: &Part, layout: Layout) -> Result<(), Error> {
        let started = Instant::now();
        match &part.data {
            Data::Chunk(stored, packing) if self.parts_are_final || !packing.is_plain() => {
                self.write_stored(store, &[stored], *packing, part.items)
            }
            Data::Chunk(plain, _) => self.write_chunk(store, plain, part.items),
            Data::Objects(segment, shape) => self.write_objects(store, segment.as_ref(), *shape, layout),
        }?;
        self.time += store.meters.write.record(part.data.bytes(), started);
        Ok(())
    }

    pub(super) fn compresses(&self) -> bool {
        self.compression != Compression::None
    }

    /// Writes the chunk of one item that is one payload, from where that lies.
    pub(super) fn write_payload(&mut self, store: &Store, shape: Shape, payload: &[u8]) -> Result<(), Error> {
        let (mut head, started) = ([0; 2 * ALIGNMENT], Instant::now());
        let head = table::head_before(payload.len(), shape, ALIGNMENT, &mut head);
        self.write_stored(store, &[head, payload], Packing::plain(head.len() + payload.len()), 1)?;
        self.time += store.meters.write.record(payload.len(), started);
        Ok(())
    }

    fn write_chunk(&mut self, store: &Store, plain: &[u8], items: usize) -> Result<(), Error> {
        if self.compression == Compression::None {
            return self.write_stored(store, &[plain], Packing::plain(plain.len()), items);
        }
        let mut workspace = store.budget.workspace(packed_bound(plain.len()));
        let (stored, packing) = store.compression_for(self.compression, plain.len()).pack(plain, workspace.bytes());
        self.write_stored(store, &[stored], packing, items)
    }

    fn write_objects(
        &mut self,
        store: &Store,
        segment: &dyn AnySegment,
        shape: Shape,
        layout: Layout,
    ) -> Result<(), Error> {
        let chunk = store.budget.chunk;
        let mut workspace = store.budget.workspace(workspace_len(chunk));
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
                let (stored, packing) = store.compression_for(self.compression, len).pack(&bytes[..len], scratch);
                self.write_stored(store, &[stored], packing, fill.items)?;
            }
            drop(oversized);
            oversized = match needs {
                Some(needs @ SpaceNeeded(len)) if len > chunk => vec![0; needs.checked()?.next_multiple_of(ALIGNMENT)],
                _ => Vec::new(),
            };
        }
        Ok(())
    }

    fn write_stored(&mut self, store: &Store, stored: &[&[u8]], packing: Packing, items: usize) -> Result<(), Error> {
        let protected = store.protected_on_disk(&self.id, self.origin);
        let worth = |entry: &Entry| entry.disk.as_ref().map_or(0, |copy| copy.file.charged());
        loop {
            match self.writer.append(stored, packing, items) {
                Err(DiskError::Quota(needed)) if store.evict_files(needed, protected, worth) => {}
                Err(error) => return Err(failure(store, &self.id, error)),
                Ok(()) => break,
            }
        }
        store.meters.note_disk_health(false);
        Ok(())
    }

    pub(super) fn file(&self) -> &SpillFile {
        self.writer.file()
    }

    pub(super) fn finish(self, charge: Arc<Loan>) -> Arc<OnDisk> {
        OnDisk::new(self.writer.finish(), self.time, charge)
    }
}

/// Records the failure too, because for a recomputable block no caller may ever see it.
fn failure(store: &Store, id: &BlockId, error: DiskError) -> Error {
    let error = match error {
        DiskError::Quota(_) => {
            Error::DiskQuota { block: id.clone(), quota: store.disk.as_ref().map_or(0, |disk| disk.quota) }
        }
        DiskError::Io(failure) => {
            store.meters.note_disk_health(true);
            Error::of_io(failure)
        }
    };
    let mut catalog = store.lock();
    catalog.note(id, Happening::DiskFailure);
    catalog.counts.last_disk_failure = Some(error.clone());
    error
}
