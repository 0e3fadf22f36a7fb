//! Making a finished draft into a stored block, or into a stored block's copy in memory.

use std::sync::Arc;
use std::time::Duration;

use crate::arena::Shortfall;
use crate::codec::{Codec, Kind};
use crate::disk::{Packing, SpillWriter};
use crate::memory::Purpose;
use crate::row::table::{self, ChunkBuilder, ChunkCursor, HEADER};
use crate::store::block::{Data, Description, Extension, Facts, Key, MemoryCopy, Pin, SmallChunk, label_for};
use crate::store::catalog::{Claim, Demand, Inserted, NewCopy, NewValue};
use crate::store::evict::Filed;
use crate::store::types::{Error, Placement};

use super::chunker::{UnplacedData, UnplacedPart};
use super::draft::{Draft, File, Role};
use super::file::store_file;
use super::small::{self, SmallBlock};

impl<C: Codec> Draft<C> {
    /// Stores the block. Errors are for lack of room, and leave its items in the draft.
    pub(super) fn commit(&mut self, claim: &Claim<'_>) -> Result<(Inserted, Placement), Error> {
        self.store(claim).inspect(|_| self.storage.record_changes())
    }

    fn store(&mut self, claim: &Claim<'_>) -> Result<(Inserted, Placement), Error> {
        self.role.computation().into_iter().for_each(|computation| computation.end());
        let (key, last) = (claim.key(), self.chunker.take());
        if let Some(stored) = self.commit_small(claim, last.as_ref()) {
            return Ok(stored);
        }
        last.map(|last| self.prepare(last)).map_or(Ok(()), |last| self.keep(last))?;
        self.pack_staged(false)?;
        let (storage, run) = (Arc::clone(&self.storage), self.role.computation().expect("it is being filled").run());
        let finish = |copy: &mut NewCopy<'_>| storage.catalog.finish_fill(claim, copy, run, false);
        if let Some(placement) = self.in_memory
            && let Some(inserted) = self.store_parts(&key, placement, None, finish)
        {
            return Ok((inserted, placement));
        }
        self.move_to_disk()?;
        let File::Open(spill) = &self.file else { unreachable!("it has moved to disk") };
        let facts = self.facts(self.size_in_memory(spill.written()));
        let (copy, kind) =
            (self.take_file().expect("it has moved to disk"), &Kind::of(&self.chunker.codec, self.chunker.layout));
        let block = Filed { key: &key, kind, kind_entry: None, level: self.level, origin: self.origin, facts };
        let stored = store_file(&storage, claim, &block, copy, (run, true));
        stored.map(|inserted| (inserted, Placement::Disk)).map_err(|unstored| {
            self.file = File::Finished(unstored.copy);
            unstored.reason
        })
    }

    /// Gives the block of `file` its copy in memory, and pins that. `None` if there is no room, or it is gone.
    pub(crate) fn commit_promotion(&mut self, file: &Pin) -> Option<Pin> {
        self.keep_open_part().ok()?;
        let (storage, id, facts) = (Arc::clone(&self.storage), self.chunker.id.clone(), file.view().facts());
        let key = storage.catalog.key(&id);
        let finish = |copy: &mut NewCopy<'_>| storage.catalog.finish_promotion(&key, file, copy);
        let Some((chunk, label)) = self.only_small_chunk(&key).zip(label_for(facts.compute_time)) else {
            return self.store_parts(&key, self.in_memory?, Some(facts), finish)?;
        };
        let (copy, demand) = (
            &mut self.new_copy(NewValue::Small(chunk, label)),
            Demand { rule: self.rule(&id), is_for_cell: true, ..Demand::default() },
        );
        storage.with_demand(demand, || finish(copy)).ok()?
    }

    /// Stores the block in a cell if it fits in one. If memory then has no room for it, it is bound for disk.
    fn commit_small(&mut self, claim: &Claim<'_>, last: Option<&UnplacedPart>) -> Option<(Inserted, Placement)> {
        let (label, chunk) = (label_for(self.compute_time())?, self.joined(&claim.key(), last)?);
        let (placement, computation) = (self.in_memory.take()?, self.role.computation()?);
        let (kind, chunk) = (Kind::of(&self.chunker.codec, self.chunker.layout), SmallChunk::plain(&chunk));
        let bytes_before = std::mem::replace(&mut computation.bytes, chunk.stored.len());
        let block = SmallBlock { kind, level: self.level, origin: self.origin, chunk, label, wants_pin: true };
        let inserted = block.store(&self.storage, claim, computation);
        computation.bytes = bytes_before;
        Some((inserted?, placement))
    }

    fn compute_time(&self) -> Duration {
        if let Role::Put(computation) | Role::Read(computation) = &self.role {
            computation.time()
        } else {
            Duration::ZERO
        }
    }

    fn new_copy<'a>(&'a self, value: NewValue<'a>) -> NewCopy<'a> {
        let (kind, joins_window) =
            (Kind::of(&self.chunker.codec, self.chunker.layout), self.joins_window == Some(true));
        NewCopy { kind, level: self.level, origin: self.origin, value, joins_window, wants_pin: true }
    }

    /// All the items in one plain chunk, if they are in plain chunks in memory and would fit in a cell.
    fn joined(&self, key: &Key<'_>, last: Option<&UnplacedPart>) -> Option<Vec<u8>> {
        self.in_memory.filter(|_| !self.takes_objects())?;
        let (longest, mut chunks, mut len) =
            (small::longest_chunk(&self.storage, key.tail().len()), Vec::new(), HEADER);
        let placed = self.parts.iter().map(|part| {
            if let Data::Chunk(stored, packing) = &part.data { Some((&stored[..], *packing)) } else { None }
        });
        let staged = self.staging.chunks().map(|chunk| Some((chunk, Packing::plain(chunk.len()))));
        let last = last.map(|last| {
            if let UnplacedData::Chunk { buffer, len, packing } = &last.data {
                Some((&buffer[..*len], *packing))
            } else {
                None
            }
        });
        for chunk in placed.chain(staged).chain(last) {
            let (chunk, _): (_, Packing) = chunk.filter(|(_, packing)| packing.is_plain())?;
            len += chunk.len() - HEADER;
            // A chunk may have a gap, which joining closes.
            chunks.push(Some(chunk).filter(|_| len <= 2 * longest)?);
        }
        let mut bytes = vec![0; Some(len.next_multiple_of(16).min(longest)).filter(|&len| len >= HEADER)?];
        let (shape, mut cursor) = (self.chunker.codec.shape(self.chunker.layout), ChunkCursor::empty(bytes.len()));
        let mut joined = ChunkBuilder { bytes: &mut bytes, fill: &mut cursor };
        for chunk in chunks {
            (0..table::item_count(chunk)).try_for_each(|item| joined.append_copy(shape, chunk, item)).ok()?;
        }
        let len = small::seal_tightly(cursor, &mut bytes, shape).len();
        bytes.truncate(len);
        Some(bytes)
    }

    /// The block's one chunk, if it has no more and that fits in a cell.
    fn only_small_chunk(&self, key: &Key<'_>) -> Option<SmallChunk<'_>> {
        let part = self.parts.front().filter(|_| self.parts.len() == 1)?;
        let Data::Chunk(stored, packing) = &part.data else { return None };
        let (chunk, longest) = (
            SmallChunk { stored, packing: *packing, items: part.items },
            small::longest_chunk(&self.storage, key.tail().len()),
        );
        (chunk.payload_len(0).max(packing.plain_len()) <= longest && !packing.is_group() && !packing.is_in_pieces())
            .then_some(chunk)
    }

    /// Hands the parts to `finish`, evicting for what that needs. If it fails they are still the draft's.
    fn store_parts<T>(
        &mut self,
        key: &Key<'_>,
        placement: Placement,
        known_facts: Option<Facts>,
        mut finish: impl FnMut(&mut NewCopy<'_>) -> Result<T, Shortfall>,
    ) -> Option<T> {
        let file_bytes = if self.may_spill() { Description::usual_bytes(key.tail().len()) } else { 0 };
        let mut charge = self.with_room(|| {
            self.storage.budget.loan(Purpose::Cache, Extension::bytes_with(key.tail().len()) + file_bytes)
        })?;
        self.frames_charge.merge(charge.split(file_bytes));
        let memory = MemoryCopy::new(
            placement,
            Vec::from(std::mem::take(&mut self.parts)).into(),
            std::mem::take(&mut self.frames_charge),
        );
        let facts = Facts { memory_bytes: memory.bytes, ..known_facts.unwrap_or_else(|| self.facts(0)) };
        let mut copy = self.new_copy(NewValue::Extended(Some(Extension::new(key, memory, facts, charge))));
        let finished = self.with_room(|| finish(&mut copy));
        if let NewValue::Extended(Some(extension)) = copy.value {
            let memory = extension.memory;
            (self.parts, self.frames_charge) =
                (memory.parts.into_vec().into(), std::mem::take(&mut *memory.file_charge.lock()));
        }
        finished
    }

    fn facts(&self, memory_bytes: usize) -> Facts {
        Facts { compute_time: self.compute_time(), memory_bytes, largest_chunk: self.largest_chunk }
    }

    /// What a block that went straight to disk would take in memory. For objects it is an estimate.
    fn size_in_memory(&self, written: &SpillWriter) -> usize {
        match self.objects_seen {
            (bytes, count @ 1..) => bytes.div_ceil(count).saturating_mul(written.items() as usize),
            _ if self.storage.settings.packs_in_memory(self.level) => written.len() as usize,
            _ => written.plain_bytes(),
        }
    }
}
