//! A block being written. It takes memory part by part, and goes on to disk when there is no more.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::arena::Loan;
use crate::codec::objects::{AnySegment, Object};
use crate::codec::{Codec, Kind};
use crate::memory::InTransit;
use crate::row::Layout;
use crate::row::table::HEADER;

use super::body::{Body, Data, OnDisk, Part};
use super::catalog::Entry;
use super::flight::Claim;
use super::heartbeat::note_progress;
use super::index::Index;
use super::packer::{Loose, LooseData, Packer, Want};
use super::schemas::SharedSchema;
use super::shared::Store;
use super::source::Source;
use super::spill::Spill;
use super::{BlockId, Error, Origin, Placement, StorageLevel, lru};

pub(super) struct Draft<C: Codec> {
    pub(super) store: Arc<Store>,
    pub(super) packer: Packer<C>,
    kind: Kind,
    schema: Option<Arc<SharedSchema>>,
    level: StorageLevel,
    origin: Origin,
    /// `None` once the block is going to disk.
    in_memory: Option<Placement>,
    /// False for a promotion, whose block is on disk already.
    pub(super) may_spill: bool,
    /// The items so far are those of the file, and then these. Both are whole after any failure.
    pub(super) parts: VecDeque<Part>,
    pub(super) spill: Option<Spill>,
    /// For the frames that the block has, or would have if it were spilled.
    pub(super) frames_charge: Loan,
    /// The deep size of the objects so far, and their number.
    objects_seen: (usize, usize),
    largest_chunk: usize,
}

/// Why a draft cannot go on.
pub(super) enum Halt {
    /// The items are fine, and can still be read from the draft and then from the source.
    NoRoom(Error),
    Failed(Error),
}

/// A finished block.
pub(super) enum Copy {
    Memory(Arc<Body>),
    Disk(Arc<OnDisk>),
}

impl<C: Codec> Draft<C> {
    pub(super) fn new(
        store: &Arc<Store>,
        id: BlockId,
        codec: C,
        layout: Layout,
        level: StorageLevel,
        origin: Origin,
    ) -> Self {
        Self {
            store: Arc::clone(store),
            kind: Kind::of(&codec, layout),
            schema: None,
            packer: Packer::new(id, codec, layout),
            level,
            origin,
            in_memory: level.in_memory(C::Object::EXISTS),
            may_spill: level.uses_disk(),
            parts: VecDeque::new(),
            spill: None,
            frames_charge: Loan::default(),
            objects_seen: (0, 0),
            largest_chunk: 0,
        }
    }

    /// For a block of this kind that is on disk already.
    pub(super) fn promoting(self, kind: Kind) -> Self {
        Self { may_spill: false, kind, ..self }
    }

    pub(super) fn takes_objects(&self) -> bool {
        self.in_memory == Some(Placement::Deserialized)
    }

    /// Takes all the items that `source` has.
    #[inline]
    pub(super) fn drain(&mut self, source: &mut (impl Source<C> + ?Sized)) -> Result<(), Halt> {
        loop {
            note_progress();
            let as_objects = self.takes_objects();
            match self.packer.pull(&self.store.budget, source, as_objects).map_err(Halt::Failed)? {
                Some(want) => {
                    self.keep_open_part().map_err(Halt::NoRoom)?;
                    if !source.offer_payload(&mut |payload| self.write_in_place(want, payload)).map_err(Halt::NoRoom)? {
                        self.open_part(want).map_err(Halt::NoRoom)?;
                    }
                }
                None => return Ok(()),
            }
        }
    }

    /// Publishes the block, and says whether its claim still stood. Errors are for lack of room.
    pub(super) fn commit(&mut self, claim: &Claim) -> Result<(Copy, bool), Error> {
        self.keep_open_part()?;
        if let Some(schema) = &mut self.kind.schema {
            let shared =
                self.store.schemas.share(schema, |bytes| self.store.bookkeeping(&claim.id, self.origin, bytes))?;
            *schema = self.schema.insert(shared).schema.clone();
        }
        // The catalog and the index each keep the names alive, and are gone at different times.
        let entry_bytes = Entry::BYTES + claim.id.name_bytes();
        let (copy, mut charge, index_charge) = match self.finish_in_memory(entry_bytes) {
            Some((body, mut charge)) => (Copy::Memory(body), charge.split(entry_bytes), charge),
            None => return self.commit_to_disk(claim, entry_bytes),
        };
        charge.merge(std::mem::take(&mut self.frames_charge));
        let is_current = self.publish(claim, &copy, Arc::new(charge), index_charge);
        Ok((copy, is_current))
    }

    /// The block's copy in memory, and a charge for its index node and `extra_bytes`.
    pub(super) fn finish_in_memory(&mut self, extra_bytes: usize) -> Option<(Arc<Body>, Loan)> {
        let (placement, id) = (self.in_memory?, &self.packer.id);
        let charge = self
            .store
            .with_room(id, || self.store.budget.cache_loan(Index::BYTES_PER_BLOCK + id.name_bytes() + extra_bytes))?;
        Some((Arc::new(Body::new(self.kind.clone(), placement, std::mem::take(&mut self.parts).into())), charge))
    }

    pub(super) fn keep_open_part(&mut self) -> Result<(), Error> {
        let Some(mut loose) = self.packer.take() else { return Ok(()) };
        if self.store.packs_in_memory(self.level) {
            loose.compress(&self.store, self.store.memory_compression);
        }
        self.keep(loose)
    }

    /// Finds a place for a part: in memory, or else on disk after all the parts before it.
    pub(super) fn keep(&mut self, loose: Loose) -> Result<(), Error> {
        let (mut frames, mut oversized) = (1, 0);
        if let LooseData::Objects(segment, _) = &loose.data {
            self.objects_seen = (self.objects_seen.0 + segment.bytes(), self.objects_seen.1 + loose.items);
            if self.level.uses_disk() {
                (frames, oversized) = self.spill_needs(segment.as_ref());
            }
        }
        if let LooseData::Chunk { packing, .. } = &loose.data {
            self.largest_chunk = self.largest_chunk.max(packing.plain_len());
        }
        self.largest_chunk = self.largest_chunk.max(oversized);
        // An object may be far larger encoded, and its file could then never be read.
        if let Err(error) = self.packer.check_size(oversized, self.store.budget.largest_buffer()) {
            self.parts.push_back(self.packer.settle(loose).0);
            return Err(error);
        }
        if self.in_memory.is_some() && self.scatter(&loose).is_some() {
            return Ok(());
        }
        let cached = if self.in_memory.is_some() { self.cache(loose, frames, oversized) } else { Err(loose) };
        match cached {
            Ok(part) => {
                self.parts.push_back(part);
                Ok(())
            }
            Err(loose) => {
                // Still counted as in transit while it is written, so that others do not make up the reserve.
                let (part, in_transit) = self.packer.settle(loose);
                let buffer_charge = self.write_parts().and_then(|()| self.pay_for_buffer(oversized));
                self.parts.push_back(part);
                buffer_charge.and_then(|_charge| self.write_parts())?;
                drop(in_transit);
                self.pay_for_frames()
            }
        }
    }

    fn cache(&mut self, loose: Loose, frames: usize, oversized: usize) -> Result<Part, Loose> {
        let (store, id) = (&self.store, &self.packer.id);
        let budget = &store.budget;
        let frame_bytes = if self.may_spill { frames * OnDisk::BYTES_PER_FRAME } else { 0 };
        let overhead = Part::BYTES + frame_bytes + oversized;
        let mut part = match &loose.data {
            // A copy of the right size can fill a hole, and leaves the large buffer whole for reuse.
            LooseData::Chunk { buffer, len, packing } if *len <= buffer.len() / 4 * 3 => {
                let room = store.with_room(id, || budget.cache_buffer(*len, overhead));
                let Some((mut exact, charge)) = room else { return Err(loose) };
                exact.copy_from_slice(&buffer[..*len]);
                Part { data: Data::Chunk(exact, *packing), end: loose.end, items: loose.items, charge }
            }
            LooseData::Chunk { buffer, .. } => {
                match store.with_room(id, || budget.cache_loan_keeping(overhead, buffer)) {
                    Some(charge) => Part { charge, ..self.packer.settle(loose).0 },
                    None => return Err(loose),
                }
            }
            LooseData::Objects(segment, _) => {
                let bytes = segment.bytes() + overhead;
                let Some(charge) = store.with_room(id, || budget.cache_loan(bytes)) else { return Err(loose) };
                Part { charge, ..self.packer.settle(loose).0 }
            }
        };
        self.frames_charge.merge(part.charge.split(frame_bytes));
        Ok(part)
    }

    /// The most frames that spilling a segment makes, and the buffer that its largest object takes
    /// if no chunk holds it. Eviction cannot ask for memory, so both are paid for beforehand.
    fn spill_needs(&self, segment: &dyn AnySegment) -> (usize, usize) {
        let (chunk, (total, largest)) = (self.store.budget.chunk, segment.needs(self.packer.layout));
        // Any two chunks in a row hold more than one could.
        let frames = 2 * (total - HEADER * segment.len()) / (chunk - HEADER) + 1;
        (frames.min(segment.len()), if largest > chunk { largest } else { 0 })
    }

    /// Writes a large item that is on its way to disk without copying it into a chunk, if it can.
    fn write_in_place(&mut self, want: Want, payload: &[u8]) -> Result<bool, Error> {
        // The item's size was checked as `want`, and its `AsRef` may have given other bytes since.
        let Want::Chunk { at_least } = want else { return Ok(false) };
        if self.in_memory.is_some()
            || payload.len() < self.store.budget.chunk / 2
            || HEADER + 4 + payload.len() > at_least
        {
            return Ok(false);
        }
        self.write_parts()?;
        let Some(spill) = self.spill.as_mut().filter(|spill| !spill.compresses()) else { return Ok(false) };
        // The frame is paid for first, since a failure must leave the item in the source alone.
        self.frames_charge.merge(self.store.bookkeeping(&self.packer.id, self.origin, OnDisk::BYTES_PER_FRAME)?);
        spill.write_payload(&self.store, self.packer.codec.shape(self.packer.layout), payload)?;
        self.packer.items += 1;
        self.largest_chunk = self.largest_chunk.max(at_least);
        Ok(true)
    }

    /// Opens the next part, or does nothing if the block has meanwhile stopped taking objects.
    fn open_part(&mut self, want: Want) -> Result<(), Error> {
        let (store, id) = (Arc::clone(&self.store), self.packer.id.clone());
        if matches!(want, Want::Objects) != self.takes_objects() {
            Ok(())
        } else if self.parts.is_empty() {
            store.insist(&id, || self.packer.open(&store.budget, want))
        } else {
            // Two writers that each waited with half a block in hand would wait for each other.
            store.with_room(&id, || self.packer.open(&store.budget, want)).map_or_else(|| self.move_to_disk(), Ok)
        }
    }

    fn move_to_disk(&mut self) -> Result<(), Error> {
        self.write_parts().and_then(|()| self.pay_for_frames())
    }

    fn write_parts(&mut self) -> Result<(), Error> {
        let (store, id) = (&self.store, &self.packer.id);
        if !self.may_spill {
            return Err(store.out_of_memory(id));
        }
        self.in_memory = None;
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Spill::create(store, id, self.level, self.origin)?),
        };
        while let Some(part) = self.parts.front() {
            spill.write_part(store, part, self.packer.layout)?;
            self.parts.pop_front();
        }
        Ok(())
    }

    fn pay_for_buffer(&self, bytes: usize) -> Result<Option<InTransit<Loan>>, Error> {
        (bytes > 0).then(|| self.store.insist(&self.packer.id, || self.store.budget.transit_loan(bytes))).transpose()
    }

    fn pay_for_frames(&mut self) -> Result<(), Error> {
        let frames = self.spill.as_ref().map_or(0, |spill| spill.file().frames().len());
        let unpaid = (frames * OnDisk::BYTES_PER_FRAME).saturating_sub(self.frames_charge.bytes());
        if unpaid > 0 {
            self.frames_charge.merge(self.store.bookkeeping(&self.packer.id, self.origin, unpaid)?);
        }
        Ok(())
    }

    fn commit_to_disk(&mut self, claim: &Claim, entry_bytes: usize) -> Result<(Copy, bool), Error> {
        self.move_to_disk()?;
        let mut charge = self.store.bookkeeping(&claim.id, self.origin, entry_bytes)?;
        charge.merge(std::mem::take(&mut self.frames_charge));
        let (charge, file) = (Arc::new(charge), self.spill.take().expect("it has moved to disk").finish());
        let copy = Copy::Disk(Arc::new(OnDisk { file, _charge: Arc::clone(&charge) }));
        let is_current = self.publish(claim, &copy, charge, Loan::default());
        Ok((copy, is_current))
    }

    fn publish(&self, claim: &Claim, copy: &Copy, charge: Arc<Loan>, index_charge: Loan) -> bool {
        let mut entry = Box::new(Entry {
            level: self.level,
            origin: self.origin,
            kind: self.kind.clone(),
            memory: None,
            disk: None,
            memory_bytes: 0,
            largest_chunk: self.largest_chunk as u32,
            is_being_promoted: false,
            stamp: lru::fresh_stamp(),
            queued: [None; 2],
            reported: None,
            charge,
            _schema: self.schema.clone(),
        });
        if let Copy::Disk(on_disk) = copy {
            entry.memory_bytes = self.size_in_memory(on_disk);
            entry.disk = Some(Arc::clone(on_disk));
        }
        let mut catalog = self.store.lock();
        if !catalog.land(&claim.id, &claim.flight) {
            return false;
        }
        catalog.entries.insert(claim.id.clone(), entry);
        match copy {
            Copy::Memory(body) => catalog.add_memory_copy(&claim.id, body, index_charge),
            Copy::Disk(_) => {
                catalog.counts.spills += u64::from(self.level.uses_memory());
                catalog.requeue(&claim.id);
            }
        }
        true
    }

    /// What a block that went straight to disk would take in memory. For objects it is an estimate.
    fn size_in_memory(&self, OnDisk { file, .. }: &OnDisk) -> usize {
        match self.objects_seen {
            (bytes, count @ 1..) => bytes.div_ceil(count).saturating_mul(file.items() as usize),
            _ if self.store.packs_in_memory(self.level) => file.len() as usize,
            _ => file.frames().iter().map(|frame| frame.packing.plain_len()).sum(),
        }
    }
}
