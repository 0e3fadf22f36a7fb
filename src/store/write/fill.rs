//! Filling a block from a source that is read to its end in one call: a put, or a computation on a miss.

use crate::codec::Codec;
use crate::codec::objects::Object;
use crate::row::table::{ChunkBuilder, ChunkCursor, HEADER};
use crate::store::block::{SmallChunk, label_for};
use crate::store::catalog::{Claim, Inserted};
use crate::store::flight::{self, Cycle};
use crate::store::types::{BlockId, Error, Origin, Placement, StorageLevel, Stored};

use super::chunker::Want;
use super::computation::Computation;
use super::draft::{Draft, Halt, Role};
use super::file::store_chunk;
use super::small::{self, SmallBlock, Stage};
use super::source::Source;
use super::target::Target;

pub(crate) enum Filled<C: Codec, S> {
    Inserted(Inserted, Placement),
    /// The items are those of the draft and then those of the source. A put may be left with neither. Whoever is
    /// left with a draft records that its block was not kept.
    NotKept {
        reason: Error,
        draft: Option<Box<Draft<C>>>,
        unread: Option<S>,
    },
}

/// What a put or a writer says of a block that went into the catalog.
#[inline]
pub(super) fn stored(id: &BlockId, inserted: &Inserted, placement: Placement) -> Stored {
    if inserted.is_stored { Stored::Kept(placement) } else { Stored::NotKept(Error::Superseded { block: id.clone() }) }
}

/// Ends a put whose block found no room. The draft's memory is free before a waiter takes over.
pub(super) fn refuse<C: Codec>(
    claim: &Claim<'_>,
    draft: Option<Draft<C>>,
    origin: Origin,
    reason: Error,
) -> Result<Stored, Error> {
    if origin == Origin::Irreplaceable {
        return Err(reason);
    }
    draft.into_iter().for_each(|mut draft| draft.give_up());
    claim.refuse();
    Ok(Stored::NotKept(reason))
}

pub(super) fn keeps_nothing(level: StorageLevel) -> Option<Error> {
    (!level.uses_memory() && !level.uses_disk()).then_some(Error::Level { level, reason: "keeps nothing" })
}

impl<C: Codec> Target<'_, C> {
    #[inline]
    pub(crate) fn put(
        &self,
        claim: &Claim<'_>,
        level: StorageLevel,
        origin: Origin,
        source: impl Source<C>,
    ) -> Result<Stored, Error> {
        let computation = Computation::of_claim(self.storage, claim, level);
        if let Some(reason) = keeps_nothing(level) {
            return refuse(claim, Some(*self.draft(claim, origin, computation, false)), origin, reason);
        }
        match self.fill(claim, origin, computation, false, source)? {
            Filled::Inserted(inserted, placement) => Ok(stored(claim.id(), &inserted, placement)),
            Filled::NotKept { reason, draft, .. } => refuse(claim, draft.map(|draft| *draft), origin, reason),
        }
    }

    /// With `is_read`, the source is a producer, and its items are wanted whether or not the block is kept.
    #[inline]
    pub(crate) fn fill<S: Source<C>>(
        &self,
        claim: &Claim<'_>,
        origin: Origin,
        mut computation: Computation,
        is_read: bool,
        mut source: S,
    ) -> Result<Filled<C, S>, Error> {
        let (storage, key) = (&**self.storage, claim.key());
        let level = computation.level.in_store(storage.disk.is_some());
        let longest = small::longest_chunk(storage, key.tail().len());
        let placement = level.in_memory(C::Object::EXISTS).filter(|&placement| placement != Placement::Deserialized);
        // A put of one short chunk goes from the stage to disk, and takes no buffer. A read may need its items back.
        let goes_to_disk = !level.uses_memory() && !is_read && !storage.settings.may_pack_columns(level);
        let placement = placement.or(goes_to_disk.then_some(Placement::Disk));
        let Some((placement, mut stage)) =
            placement.filter(|_| longest >= HEADER).and_then(|placement| Some((placement, Stage::take()?)))
        else {
            return self.draft(claim, origin, computation, is_read).fill_from(claim, Some(source), None);
        };
        let (bytes, mut cursor) = (&mut stage.bytes()[..longest], ChunkCursor::empty(longest));
        let encode = || source.encode(&self.codec, self.layout, &mut ChunkBuilder { bytes, fill: &mut cursor });
        let needs = within_fill(claim, is_read, encode)?.map_err(|fault| fault.in_block(key.id))?;
        if needs.is_some() {
            computation.pause()
        } else {
            computation.end()
        }
        let chunk = small::seal_tightly(cursor, bytes, self.codec.shape(self.layout));
        // A source may hold pins on other blocks, whose room this one can use.
        let unread = needs.map(|_| source);
        if goes_to_disk && unread.is_none() {
            return self.fill_on_disk(claim, origin, computation, chunk);
        }
        let label = label_for(computation.time()).filter(|_| unread.is_none());
        if let Some(label) = label {
            computation.bytes = chunk.len();
            let block = SmallBlock {
                kind: self.kind(),
                level,
                origin,
                chunk: SmallChunk::plain(chunk),
                label,
                wants_pin: is_read,
            };
            if let Some(inserted) = block.store(storage, claim, &computation) {
                if origin == Origin::Irreplaceable {
                    storage.record_changes();
                }
                return Ok(Filled::Inserted(inserted, placement));
            }
            if !is_read && !level.uses_disk() && origin == Origin::Recomputable {
                computation.give_up(storage, key.id);
                return Ok(Filled::NotKept { reason: storage.out_of_memory(key.id), draft: None, unread: None });
            }
            computation.bytes = 0;
        }
        let mut draft = self.draft(claim, origin, computation, is_read);
        draft.in_memory.take_if(|_| label.is_some());
        let want = needs.map(|needs| draft.chunker.want_for(&storage.budget, needs)).transpose()?;
        let first = match draft.adopt(chunk) {
            Ok(first) => first,
            Err(error) if is_read => return Err(error),
            Err(reason) => return Ok(Filled::NotKept { reason, draft: Some(draft), unread: None }),
        };
        drop(stage);
        match first.map(|first| draft.prepare(first)).map_or(Ok(()), |first| draft.keep(first)) {
            Ok(()) => draft.fill_from(claim, unread, want),
            Err(reason) => Ok(Filled::NotKept { reason, draft: Some(draft), unread }),
        }
    }

    /// For a put whose items are all in `chunk`.
    fn fill_on_disk<S>(
        &self,
        claim: &Claim<'_>,
        origin: Origin,
        mut computation: Computation,
        chunk: &[u8],
    ) -> Result<Filled<C, S>, Error> {
        computation.bytes = chunk.len();
        Ok(match store_chunk(self.storage, claim, (&self.kind(), computation.level, origin), chunk, &computation) {
            Ok(inserted) => Filled::Inserted(inserted, Placement::Disk),
            Err(reason) => {
                Filled::NotKept { reason, draft: Some(self.draft(claim, origin, computation, false)), unread: None }
            }
        })
    }

    fn draft(&self, claim: &Claim<'_>, origin: Origin, computation: Computation, is_read: bool) -> Box<Draft<C>> {
        let level = computation.level;
        Box::new(Draft::new(
            self,
            claim.id(),
            level,
            origin,
            if is_read { Role::Read(computation) } else { Role::Put(computation) },
        ))
    }
}

impl<C: Codec> Draft<C> {
    /// `want` is what the source's next item needs, if that is known.
    fn fill_from<S: Source<C>>(
        mut self: Box<Self>,
        claim: &Claim<'_>,
        unread: Option<S>,
        want: Option<Want>,
    ) -> Result<Filled<C, S>, Error> {
        if let Some(mut source) = unread {
            let is_read = matches!(self.role, Role::Read(_));
            let drain = || {
                want.map_or(Ok(()), |want| self.make_way(&mut source, want)).map_err(Halt::NoRoom)?;
                self.drain(&mut source)
            };
            match within_fill(claim, is_read, drain)? {
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::NoRoom(reason)) => {
                    return Ok(Filled::NotKept { reason, draft: Some(self), unread: Some(source) });
                }
                Ok(()) => {}
            }
        }
        Ok(match self.commit(claim) {
            Ok((inserted, placement)) => Filled::Inserted(inserted, placement),
            Err(reason) => Filled::NotKept { reason, draft: Some(self), unread: None },
        })
    }
}

/// Runs the host's code for a fill, so that a cycle through it can be seen.
#[inline]
fn within_fill<T>(claim: &Claim<'_>, is_producer: bool, run: impl FnOnce() -> T) -> Result<T, Error> {
    if is_producer {
        flight::producing(claim.request(), run).map_err(|Cycle| Error::Cycle { block: claim.id().clone() })
    } else {
        Ok(flight::putting(claim.request(), run))
    }
}
