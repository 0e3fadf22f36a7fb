//! Taking a draft's items from their source, and finding each part a place in memory.

use std::sync::Arc;

use crate::arena::{ALIGNMENT, Shortfall};
use crate::codec::Codec;
use crate::codec::objects::AnySegment;
use crate::disk::{Packing, SpillWriter};
use crate::memory::Purpose;
use crate::row::table::{self, HEADER};
use crate::store::block::{Data, Part};
use crate::store::catalog::Rule;
use crate::store::evict::Storage;
use crate::store::flight::note_progress;
use crate::store::types::{BlockId, Error, Origin};

use super::chunker::{UnplacedData, UnplacedPart, Want};
use super::draft::{Draft, Halt, Role};
use super::source::Source;

/// However many blocks are being written, each may have a chunk of this size.
const SMALLEST_CHUNK: usize = 256;

impl<C: Codec> Draft<C> {
    /// Takes all the items that `source` has.
    #[inline]
    pub(crate) fn drain(&mut self, source: &mut (impl Source<C> + ?Sized)) -> Result<(), Halt> {
        loop {
            note_progress();
            let as_objects = self.takes_objects();
            match self.chunker.pull(&self.storage.budget, source, as_objects).map_err(Halt::Failed)? {
                Some(want) => self.make_way(source, want).map_err(Halt::NoRoom)?,
                None => return Ok(()),
            }
        }
    }

    /// Places the open part, and makes room for the item that did not fit in it.
    pub(super) fn make_way(&mut self, source: &mut (impl Source<C> + ?Sized), want: Want) -> Result<(), Error> {
        self.role.computation().into_iter().for_each(|computation| computation.pause());
        self.open.hold(0);
        self.keep_open_part()?;
        if !source.offer_payload(&mut |payload| self.write_in_place(want, payload))? {
            self.open_part(want)?;
        }
        self.role.computation().into_iter().for_each(|computation| computation.resume());
        Ok(())
    }

    /// Copies the block's first chunk out of the stage. `None` if it has no items.
    pub(super) fn adopt(&mut self, chunk: &[u8]) -> Result<Option<UnplacedPart>, Error> {
        let (len, items, storage) = (chunk.len(), table::item_count(chunk), &self.storage);
        if items == 0 {
            return Ok(None);
        }
        let mut buffer =
            self.urgency().allocate(storage, (&self.chunker.id, self.rule(&self.chunker.id)), len, || {
                storage.budget.transit_buffer(len)
            })?;
        buffer.copy_from_slice(chunk);
        Ok(Some(self.chunker.adopt(UnplacedData::Chunk { buffer, len, packing: Packing::plain(len) }, items)))
    }

    pub(super) fn keep_open_part(&mut self) -> Result<(), Error> {
        self.take_open_part().map_or(Ok(()), |unplaced| self.keep(unplaced))
    }

    /// Finds a place for a part: in memory, or else on disk after all the parts before it.
    pub(super) fn place(&mut self, unplaced: UnplacedPart) -> Result<(), Error> {
        let (mut frames, mut oversized) = (1, 0);
        if let UnplacedData::Objects(segment, _) = &unplaced.data {
            self.objects_seen = (self.objects_seen.0 + segment.bytes(), self.objects_seen.1 + unplaced.items);
            if self.level.uses_disk() {
                (frames, oversized) = self.spill_needs(segment.as_ref());
            }
        }
        self.largest_chunk = self.largest_chunk.max(oversized);
        // An object may be far larger encoded, and its file could then never be read.
        if let Err(error) = self.chunker.check_size(oversized, self.storage.budget.largest_buffer()) {
            self.parts.push_back(self.chunker.settle(unplaced).0);
            return Err(error);
        }
        if self.in_memory.is_none() {
            return self.overflow(unplaced, oversized);
        }
        if self.joins_window.is_none() {
            self.joins_window = Some(
                self.rule(&self.chunker.id)
                    .bid
                    .is_some_and(|bid| self.may_join_window() && self.storage.catalog.admits(bid)),
            );
        }
        if self.scatter(&unplaced).is_some() {
            return Ok(());
        }
        match self.cache(unplaced, frames, oversized) {
            Ok(part) => {
                self.parts.push_back(part);
                Ok(())
            }
            Err(unplaced) => self.overflow(unplaced, oversized),
        }
    }

    /// A block that is on disk loses little by staying there until it has earned its room.
    fn may_join_window(&self) -> bool {
        !matches!(self.role, Role::Promotion(_))
    }

    fn cache(&mut self, unplaced: UnplacedPart, frames: usize, oversized: usize) -> Result<Part, UnplacedPart> {
        let budget = &self.storage.budget;
        let frame_bytes = if self.may_spill() { frames * SpillWriter::BYTES_PER_FRAME } else { 0 };
        let overhead = Part::BYTES + frame_bytes + oversized;
        let charge = match &unplaced.data {
            // A copy of the right size can fill a hole, and leaves the large buffer whole for reuse.
            UnplacedData::Chunk { buffer, len, packing }
                if *len <= buffer.len() / 4 * 3 && buffer.len() <= budget.chunk =>
            {
                let Some((mut exact, mut charge)) = self.with_room(|| budget.cache_buffer(*len, overhead)) else {
                    return Err(unplaced);
                };
                exact.copy_from_slice(&buffer[..*len]);
                self.frames_charge.merge(charge.split(frame_bytes));
                return Ok(Part {
                    data: Data::Chunk(exact, *packing),
                    end: unplaced.end,
                    items: unplaced.items,
                    charge,
                });
            }
            UnplacedData::Chunk { buffer, packing, .. } => {
                let spare = if packing.plain_len() > budget.chunk && !packing.is_group() {
                    self.storage.streaming_room(&self.chunker.id)
                } else {
                    0
                };
                self.with_room(|| budget.cache_loan_keeping(overhead, buffer, spare))
            }
            UnplacedData::Objects(segment, _) => {
                self.with_room(|| budget.loan(Purpose::Cache, segment.bytes() + overhead))
            }
        };
        let Some(mut charge) = charge else { return Err(unplaced) };
        self.frames_charge.merge(charge.split(frame_bytes));
        Ok(Part { charge, ..self.chunker.settle(unplaced).0 })
    }

    /// The most frames that spilling a segment makes, and the buffer that its largest object takes
    /// if no chunk holds it. Eviction cannot ask for memory, so both are paid for beforehand.
    fn spill_needs(&self, segment: &dyn AnySegment) -> (usize, usize) {
        let (chunk, (total, largest)) = (self.storage.budget.chunk, segment.needs(self.chunker.layout));
        // Any two chunks in a row hold more than one could.
        let frames = 2 * (total - HEADER * segment.len()) / (chunk - HEADER) + 1;
        (frames.min(segment.len()), if largest > chunk { largest } else { 0 })
    }

    /// Opens the next part, or does nothing if the block has meanwhile stopped taking objects.
    ///
    /// The blocks that are being written share the reserve equally. One that wants a larger chunk than its share has
    /// it from the cache's room if it can, up to an equal share of a quarter of the budget, or far less for its first.
    fn open_part(&mut self, want: Want) -> Result<(), Error> {
        if matches!(want, Want::Objects) != self.takes_objects() {
            return Ok(());
        }
        let (storage, id, drafts) = (Arc::clone(&self.storage), self.chunker.id.clone(), self.open.count());
        let (budget, rule, urgency) = (&storage.budget, self.rule(&id), self.urgency());
        let size =
            |limit: usize| self.chunker.size_for(budget, want, limit.max(SMALLEST_CHUNK) / ALIGNMENT * ALIGNMENT);
        let generous = size(budget.limit() / if self.chunker.items == 0 { 32 } else { 4 } / drafts);
        let modest = size(budget.transit_share() / (drafts + 1)).min(generous);
        let chunker = &mut self.chunker;
        let open_in_cache_room =
            || budget.check_cache_room(generous, true).and_then(|()| chunker.open(budget, want, generous));
        if generous > modest && storage.with_room(Rule { is_needed: false, ..rule }, open_in_cache_room).is_ok() {
            return Ok(());
        }
        let mut open = || chunker.open(budget, want, modest);
        if !self.staging.is_empty() {
            let opened = storage.with_room(rule, &mut open);
            return opened.or_else(|_| self.pack_staged(false));
        }
        if self.parts.is_empty() {
            return urgency.allocate(&storage, (&id, rule), modest, open);
        }
        // Two writers that each waited with half a block in hand would wait for each other.
        storage.with_room(rule, open).or_else(|_| self.move_to_disk())
    }

    fn urgency(&self) -> Urgency {
        match self.role {
            Role::Read(_) => Urgency::Needed,
            _ if self.origin == Origin::Irreplaceable => Urgency::Needed,
            _ if self.may_spill() => Urgency::OnTheWayToDisk,
            _ => Urgency::Optional,
        }
    }
}

/// How far a draft that holds no memory goes to get a buffer.
#[derive(Clone, Copy)]
enum Urgency {
    /// Without it a read or a put fails, so any block may go, and it waits.
    Needed,
    /// Any block may go, but if that is too little this one is not kept.
    OnTheWayToDisk,
    /// A buffer that its rule does not allow would be of no use, since the block could not stay in it.
    Optional,
}

impl Urgency {
    fn allocate<T>(
        self,
        storage: &Storage,
        block: (&BlockId, Rule<'_>),
        len: usize,
        attempt: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Error> {
        match self {
            Self::Needed => storage.allocate_blocking(block, (len, false), attempt),
            Self::OnTheWayToDisk => storage.allocate_blocking(block, (len, true), attempt),
            Self::Optional => {
                storage.allocate_if_possible(block.1, attempt).map_err(|_| storage.out_of_memory(block.0))
            }
        }
    }
}
