//! Moving a draft to disk: from the start, when memory has no more room for it, or when others need what it holds.

use crate::codec::{Codec, Kind};
use crate::disk::SpillWriter;
use crate::memory::Purpose;
use crate::row::table::HEADER;
use crate::store::evict::Spill;
use crate::store::types::{Error, Origin};

use super::chunker::{UnplacedPart, Want};
use super::draft::{Draft, File, Role};

impl<C: Codec> Draft<C> {
    pub(super) fn move_to_disk(&mut self) -> Result<(), Error> {
        self.write_parts().and_then(|()| self.pay_for_frames(0))
    }

    /// Writes a part that has no room in memory, after all those before it. `oversized` is the buffer that encoding
    /// its largest object takes, if no chunk holds that.
    pub(super) fn overflow(&mut self, unplaced: UnplacedPart, oversized: usize) -> Result<(), Error> {
        // It still counts as in transit while it is written, so that others do not evict to make up the reserve.
        let (part, in_transit) = self.chunker.settle(unplaced);
        let buffer_charge = self.write_parts().and_then(|()| {
            let (storage, id) = (&self.storage, &self.chunker.id);
            let pay = || {
                storage.allocate_blocking((id, storage.rule_for(id)), (0, false), || {
                    storage.budget.transit_loan(oversized)
                })
            };
            (oversized > 0).then(pay).transpose()
        });
        self.parts.push_back(part);
        buffer_charge.and_then(|_charge| self.write_parts())?;
        drop(in_transit);
        self.pay_for_frames(0)
    }

    /// Writes a large item that is on its way to disk without copying it into a chunk, if it can.
    pub(super) fn write_in_place(&mut self, want: Want, payload: &[u8]) -> Result<bool, Error> {
        // The item's size was checked as `want`, and its `AsRef` may have given other bytes since.
        let Want::Chunk { at_least } = want else { return Ok(false) };
        if self.in_memory.is_some()
            || payload.len() < self.storage.budget.chunk / 2
            || HEADER + 4 + payload.len() > at_least
        {
            return Ok(false);
        }
        self.write_parts()?;
        if !matches!(&self.file, File::Open(spill) if !spill.compresses()) {
            return Ok(false);
        }
        // The frame is paid for first, since a failure must leave the item in the source alone.
        self.pay_for_frames(1)?;
        let File::Open(spill) = &mut self.file else { unreachable!("it was open just now") };
        spill.write_payload(&self.storage, self.chunker.codec.shape(self.chunker.layout), payload)?;
        self.chunker.items += 1;
        self.role.computation().into_iter().for_each(|computation| computation.bytes += at_least);
        self.largest_chunk = self.largest_chunk.max(at_least);
        self.write_parts().map(|()| true)
    }

    /// Moves all that it holds to disk for another request's sake, and returns the memory that this freed. A failure
    /// loses no item, and shows again if the draft itself needs the disk.
    pub(super) fn flush(&mut self) -> usize {
        self.unstage();
        let (was_in_memory, open_bytes) = (self.in_memory, self.chunker.open_chunk_bytes());
        let held = |draft: &Self| draft.parts.iter().map(|part| part.data.bytes()).sum::<usize>();
        let before = held(self) + open_bytes;
        if before == 0 {
            return 0;
        }
        // While the disk fails, the open chunk is left to fill up. Each try would otherwise make one more small part.
        if open_bytes > 0
            && !self.has_flush_failed
            && let Some(unplaced) = self.take_open_part()
        {
            self.parts.push_back(self.chunker.settle(unplaced).0);
        }
        self.has_flush_failed = self.write_parts().is_err();
        self.open.hold(self.chunker.open_chunk_bytes());
        if self.has_flush_failed && matches!(&self.file, File::Open(spill) if spill.written().items() == 0) {
            self.file = File::None;
        }
        if matches!(self.file, File::None) {
            self.in_memory = was_in_memory;
        }
        // It must not wait here. What cannot be paid now is paid with the next part.
        self.storage
            .budget
            .loan(Purpose::Exchange, self.unpaid_frame_bytes(0))
            .into_iter()
            .for_each(|loan| self.frames_charge.merge(loan));
        before - held(self) - self.chunker.open_chunk_bytes()
    }

    /// Takes the open part and counts it, unless it is empty.
    pub(super) fn take_open_part(&mut self) -> Option<UnplacedPart> {
        self.chunker.take().map(|unplaced| self.prepare(unplaced))
    }

    /// Counts a new part.
    pub(super) fn prepare(&mut self, unplaced: UnplacedPart) -> UnplacedPart {
        self.role.computation().into_iter().for_each(|computation| computation.bytes += unplaced.bytes());
        self.largest_chunk = self.largest_chunk.max(unplaced.plain_chunk_len());
        unplaced
    }

    fn write_parts(&mut self) -> Result<(), Error> {
        let (storage, id) = (&self.storage, &self.chunker.id);
        if let File::None = self.file {
            match &self.role {
                Role::Put(computation) | Role::Read(computation) if self.level.uses_disk() => computation
                    .is_worth_a_file(storage, self.origin)
                    .then_some(())
                    .ok_or_else(|| Error::NotWorthKeeping { block: id.clone() })?,
                _ => return Err(storage.out_of_memory(id)),
            }
            self.in_memory = None;
            self.file = File::Open(Spill::create(storage, id, self.level, self.origin)?);
        }
        let File::Open(spill) = &mut self.file else { unreachable!("a draft ends when its file is finished") };
        spill.write_parts(storage, &self.parts, &Kind::of(&self.chunker.codec, self.chunker.layout))?;
        self.parts.clear();
        // A read that meets damage needs the list to go on, so a recomputable block keeps it in memory if it can.
        if self.origin == Origin::Irreplaceable || spill.written().list_bytes() > storage.budget.limit() / 16 {
            self.fold_frames();
        }
        Ok(())
    }

    /// If it fails, the list stays in memory and is paid for like any other.
    fn fold_frames(&mut self) {
        let File::Open(spill) = &mut self.file else { return };
        let _ = spill.fold(&self.storage);
        // Room for twice the list is kept, so that a list which grows and folds by turns seldom has to ask for more.
        let kept = 2 * (spill.written().list_bytes() + 8 * SpillWriter::BYTES_PER_FRAME);
        if self.parts.is_empty() && self.frames_charge.bytes() > kept {
            self.frames_charge = self.frames_charge.split(kept);
        }
    }

    /// For the frames that the file has, and `more`.
    fn pay_for_frames(&mut self, more: usize) -> Result<(), Error> {
        let pay = |draft: &mut Self| {
            if let unpaid @ 1.. = draft.unpaid_frame_bytes(more) {
                let lend = || draft.storage.budget.loan(Purpose::Bookkeeping, unpaid);
                let loan = draft.storage.allocate_bookkeeping(&draft.chunker.id, draft.origin, lend)?;
                draft.frames_charge.merge(loan);
            }
            Ok(())
        };
        pay(self).or_else(|error| {
            let unpaid = self.unpaid_frame_bytes(more);
            self.fold_frames();
            if self.unpaid_frame_bytes(more) < unpaid { pay(self) } else { Err(error) }
        })
    }

    fn unpaid_frame_bytes(&self, more: usize) -> usize {
        let listed = if let File::Open(spill) = &self.file { spill.written().list_bytes() } else { 0 };
        (listed + more * SpillWriter::BYTES_PER_FRAME).saturating_sub(self.frames_charge.bytes())
    }
}
