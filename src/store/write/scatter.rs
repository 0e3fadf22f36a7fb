//! Putting a chunk into the holes that freed chunks and spans leave among those that stay. No page under
//! such a hole can go back to the kernel, so a large block could not otherwise have that room.

use crate::codec::Codec;
use crate::disk::{Packing, SpillWriter};
use crate::memory::Purpose;
use crate::row::table::{ChunkBuilder, ChunkCursor};
use crate::store::block::{Data, Part};
use crate::store::evict;

use super::chunker::{UnplacedData, UnplacedPart};
use super::draft::Draft;

/// In a shorter hole the bookkeeping would outweigh the items.
const SHORTEST_HOLE: usize = 512;

impl<C: Codec> Draft<C> {
    /// Copies all of a plain chunk's items into smaller chunks that fill holes, or none.
    pub(super) fn scatter(&mut self, unplaced: &UnplacedPart) -> Option<()> {
        let UnplacedData::Chunk { buffer, len, packing } = &unplaced.data else { return None };
        let (budget, shape) = (&self.storage.budget, self.chunker.codec.shape(self.chunker.layout));
        if !packing.is_plain() || *len <= SHORTEST_HOLE || !budget.is_fragmented() {
            return None;
        }
        let frame_bytes = if self.may_spill() { SpillWriter::BYTES_PER_FRAME } else { 0 };
        let (mut parts, mut next) = (Vec::new(), 0);
        while next < unplaced.items {
            let charge = self.with_room(|| budget.loan(Purpose::Cache, Part::BYTES + frame_bytes))?;
            let mut hole = budget.hole_buffer().filter(|hole| hole.len() >= SHORTEST_HOLE)?;
            let mut fill = ChunkCursor::empty(hole.len());
            let mut table = ChunkBuilder { bytes: &mut hole, fill: &mut fill };
            while next < unplaced.items && table.append_copy(shape, &buffer[..*len], next).is_ok() {
                next += 1;
            }
            if fill.items == 0 {
                return None;
            }
            let len = evict::seal(fill, &mut hole, shape);
            hole.truncate(len);
            let end = unplaced.end - (unplaced.items - next) as u64;
            parts.push(Part { data: Data::Chunk(hole, Packing::plain(len)), end, items: fill.items, charge });
        }
        parts.iter_mut().for_each(|part| self.frames_charge.merge(part.charge.split(frame_bytes)));
        self.parts.extend(parts);
        Some(())
    }
}
