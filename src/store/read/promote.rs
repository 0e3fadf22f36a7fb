//! Bringing a block back from disk to memory.
#![allow(unsafe_code)]

use crate::codec::Codec;
use crate::disk::Packing;
use crate::store::block::{Holder, Part, Pin, Pinned, RECORD_BYTES};
use crate::store::group::{Fault, GroupReader};
use crate::store::policy::Bid;
use crate::store::types::{BlockId, Error, Origin};
use crate::store::write::{Copier, Draft, Role, Target, UnplacedData, UnplacedPart};

use super::load::OpenFile;

/// The right to promote a block. Other readers use its file meanwhile.
struct Promotion<'a>(&'a Pin);

impl Drop for Promotion<'_> {
    fn drop(&mut self) {
        self.0.record().set_being_promoted(false);
    }
}

/// The block in memory, or `None` if all of it does not fit. The file stays, so that the block can leave memory
/// again without a write. It must have been written by the target's codec, in its layout. `bid` is what an `AUTO`
/// block offers for its room.
pub(super) fn promote<C: Codec>(
    target: &Target<'_, C>,
    id: &BlockId,
    file: &OpenFile,
    bid: Option<Bid>,
) -> Result<Option<Pin>, Error> {
    let Some(pin) = file.pin().filter(|pin| pin.record().set_being_promoted(true)) else {
        return Ok(None);
    };
    let _promotion = Promotion(pin);
    let (storage, level) = (target.storage, pin.class().level);
    let mut draft = Draft::new(target, id, level, Origin::Recomputable, Role::Promotion(bid));
    let facts = pin.view().facts();
    let spare = if facts.largest_chunk > storage.budget.chunk { storage.streaming_room(id) } else { 0 };
    let bytes = facts.memory_bytes.saturating_add(RECORD_BYTES + spare);
    let bytes = bytes.saturating_add(file.layout().chunks().saturating_mul(Part::BYTES));
    if !storage.could_cache(draft.rule(id), bytes, !draft.takes_objects()) {
        return Ok(None);
    }
    let (as_stored, mut start) = (storage.settings.packs_in_memory(level), 0);
    let mut groups = GroupReader::new(&target.codec, target.layout);
    while let Some(frame) = &file.frame_at(storage, id, start)? {
        let (packing, buffer, end) = if frame.packing.is_group() && !as_stored {
            // Decoding may evict any block for its room, so it is begun only if the draft's own rule finds that room.
            if draft.with_room(|| storage.budget.transit_loan(storage.budget.chunk)).is_none() {
                return Ok(None);
            }
            match file.with_group(storage, id, frame, |at| groups.chunk_at(at, start)) {
                Ok((chunk, progress)) => (Packing::plain(chunk.len()), chunk, progress.end),
                Err(Fault::Other(_)) => return Ok(None),
                Err(Fault::File(error)) => return Err(error),
            }
        } else {
            let room = if as_stored { frame.stored_len() } else { OpenFile::room_for(frame) };
            let Some(mut buffer) = draft.with_room(|| storage.budget.transit_buffer(room)) else { return Ok(None) };
            let packing = if as_stored {
                file.read_stored(storage, id, frame, &mut buffer).map(|()| frame.packing)?
            } else {
                file.read_plain(storage, id, frame, &mut buffer).map(|()| Packing::plain(buffer.len()))?
            };
            (packing, buffer, frame.end)
        };
        let items = (end - std::mem::replace(&mut start, end)) as usize;
        let fits = if draft.takes_objects() {
            // SAFETY: the chunk is plain, passed its checksum, and is of this codec and layout.
            let chunk = unsafe { Pinned::new(target.codec.clone(), target.layout, Holder::Loaded(buffer.into())) };
            Copier::new(&chunk, &target.codec, 0..items).is_some_and(|mut copier| draft.drain(&mut copier).is_ok())
        } else {
            let data = UnplacedData::Chunk { len: buffer.len(), buffer, packing };
            draft.keep(UnplacedPart { data, end, items }).is_ok()
        };
        if !fits {
            return Ok(None);
        }
    }
    Ok(draft.commit_promotion(pin))
}
