//! Going on with a read whose file proved damaged part of the way through.
//!
//! The block is computed again. A producer need not repeat itself, and if it does not, going on
//! from the same item number would repeat some items and miss others. So the new items are cut and
//! compressed exactly as the delivered frames were, and must give those frames' checksums.

use std::time::Duration;

use crate::codec::Codec;
use crate::disk::packed_bound;
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, ChunkCursor};

use super::reader::FileRead;
use super::source::{Producer, Source};
use super::{Blocks, Error, Origin, Reader, StorageLevel};

/// How to compute a block again.
pub(crate) struct Recipe<'p, C: Codec> {
    pub(crate) level: StorageLevel,
    /// An irreplaceable block is computed once: with no room for it, the read fails.
    pub(crate) origin: Origin,
    /// How long a rayon thread waits for another's fill that shows no progress.
    pub(crate) patience: Duration,
    pub(crate) producer: Producer<'p, C>,
}

impl<'p, C: Codec> Recipe<'p, C> {
    pub(super) fn new(level: StorageLevel, producer: Producer<'p, C>) -> Self {
        Self { level, origin: Origin::Recomputable, patience: Duration::ZERO, producer }
    }

    /// A reader of the recomputed block, positioned after the frames that `old` has delivered.
    pub(super) fn resume(self, old: &FileRead<'p, C>, codec: &C, layout: Layout) -> Result<Reader<'p, C>, Error> {
        let FileRead { store, id, file, delivered, .. } = old;
        let blocks = Blocks::new(store, codec.clone()).layout(layout);
        // A block that was removed must not come back from its old producer.
        let mut new = if file.is_outdated.get() {
            blocks.compute(id, None, self, false)
        } else {
            blocks.compute_if_missing(id, self, false)
        }?;
        let not_repeatable = || Error::NotRepeatable { block: id.clone(), delivered: *delivered };
        let mut start = 0;
        for frame in file.copy.file.frames().iter().take_while(|frame| frame.end <= *delivered) {
            let (len, items) = (frame.packing.plain_len(), (frame.end - start) as usize);
            let mut buffer =
                store.read_buffer(id, len + if frame.packing.is_plain() { 0 } else { packed_bound(len) })?;
            let (plain, scratch) = buffer.split_at_mut(len);
            let mut fill = ChunkCursor::empty(len);
            while fill.items < items {
                let chunk = new.next_chunk()?.ok_or_else(not_repeatable)?;
                let count = chunk.len().min(items - fill.items);
                let mut copier = chunk.source_for(codec, 0..count).ok_or_else(not_repeatable)?;
                let needs = copier.encode(codec, layout, &mut ChunkBuilder { bytes: plain, fill: &mut fill });
                if needs.map_err(|fault| fault.in_block(id))?.is_some() {
                    return Err(not_repeatable());
                }
                new.hand_back(chunk.skip(count));
            }
            fill.seal(plain, codec.shape(layout), 0);
            if !file.copy.file.is_checksum_of(frame, frame.packing.compression.pack(plain, scratch).0) {
                return Err(not_repeatable());
            }
            start = frame.end;
        }
        Ok(new)
    }
}
