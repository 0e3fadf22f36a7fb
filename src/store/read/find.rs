//! The read path: memory, then disk, then the producer.

use std::time::Duration;

use crate::codec::Codec;
use crate::codec::objects::Object;
use crate::codec::packed::Table;
use crate::row::Layout;
use crate::store::block::Pin;
use crate::store::catalog::{self, Claim, OnMiss};
use crate::store::flight::{self, Cycle, Waiter};
use crate::store::policy::{Bid, GhostEntry};
use crate::store::types::{BlockId, Counter, Error, Origin, Placement, StorageLevel};
use crate::store::write::{BoxedSource, Chunker, Computation, Filled, Migrator, Producer, Target};

use super::load::OpenFile;
use super::migrated;
use super::promote::promote;
use super::reader::{FileRead, Reader, Recover};
use super::recover::{has_delivered_only_groups, skip_delivered};
use super::stream::Stream;
use super::validate::{needs_validation, validate};

/// How to compute a block.
pub(crate) struct Recipe<'p, C: Codec> {
    pub(crate) level: StorageLevel,
    /// An irreplaceable block is computed once: with no room for it, the read fails.
    pub(crate) origin: Origin,
    /// How long a rayon thread waits for another's fill that shows no progress.
    pub(crate) patience: Duration,
    /// What an async producer took to get the items ready.
    pub(crate) time_so_far: Duration,
    pub(crate) producer: Producer<'p, C>,
}

impl<'p, C: Codec> Recipe<'p, C> {
    pub(crate) fn new(level: StorageLevel, producer: Producer<'p, C>) -> Self {
        Self { level, origin: Origin::Recomputable, patience: Duration::ZERO, time_so_far: Duration::ZERO, producer }
    }
}

pub(crate) struct Finder<'a, C> {
    pub(crate) target: &'a Target<'a, C>,
    /// Whether a block on disk is brought back to memory.
    pub(crate) promotes: bool,
    /// Whether a file of one chunk is loaded at once.
    pub(crate) reads_ahead: bool,
}

pub(crate) enum Found<'a, 'p, C: Codec> {
    Hit(Reader<'p, C>),
    Claimed(Claim<'a>),
    BeingFilled(Waiter),
    Missing(Option<GhostEntry>),
    /// It is recomputable, and its file could not be read for a reason that may pass. The store keeps the file.
    Unreadable(Error),
}

impl<'a, C: Codec> Finder<'a, C> {
    /// Reads a block if it is in memory, without a lock.
    #[inline(always)]
    pub(crate) fn hit<'p>(&self, id: &BlockId) -> Option<Reader<'p, C>> {
        let Target { storage, codec, .. } = self.target;
        storage.catalog.hit(id, codec).map(|pin| Reader::of_memory(storage, id, codec, pin))
    }

    /// Reads a block if it is stored.
    pub(crate) fn stored<'p>(&self, id: &BlockId) -> Result<Option<Reader<'p, C>>, Error> {
        match self.find(id, OnMiss::Report, &mut None)? {
            Found::Hit(reader) => Ok(Some(reader)),
            Found::Unreadable(error) => Err(error),
            _ => Ok(None),
        }
    }

    /// A reader of a recomputable file takes `recipe` with it.
    pub(crate) fn find<'i, 'p>(
        &self,
        id: &'i BlockId,
        on_miss: OnMiss,
        recipe: &mut Option<Recipe<'p, C>>,
    ) -> Result<Found<'i, 'p, C>, Error>
    where
        'a: 'i,
    {
        let Target { storage, codec, .. } = self.target;
        let (catalog, key) = (&storage.catalog, storage.catalog.key(id));
        let missed = loop {
            match catalog.find(&key, on_miss, codec) {
                catalog::Found::InMemory(pin) => return Ok(Found::Hit(Reader::of_memory(storage, id, codec, pin))),
                catalog::Found::BeingFilled(waiter) => return Ok(Found::BeingFilled(waiter)),
                catalog::Found::Claimed(claim) => break Found::Claimed(claim),
                catalog::Found::Missing(ghost) => break Found::Missing(ghost),
                catalog::Found::OtherKind(pin) => return Err(self.target.wrong_type(id, &pin.class().kind)),
                catalog::Found::OnDisk(pin) => match (pin.class().origin(), self.read_file(id, pin, recipe)) {
                    (_, Ok(reader)) => return Ok(Found::Hit(reader)),
                    // The file has been forgotten, so the next look is a miss.
                    (Origin::Recomputable, Err(Error::Damaged { .. })) => {}
                    (Origin::Irreplaceable, Err(error)) | (_, Err(error @ Error::WrongType { .. })) => {
                        return Err(error);
                    }
                    (Origin::Recomputable, Err(error)) => break Found::Unreadable(error),
                },
            }
        };
        match missed {
            Found::Claimed(_) => storage.record_absence(&key)?,
            _ if catalog.is_closed() => return Err(Error::Closed),
            _ => {}
        }
        catalog.count(id, Counter::Miss);
        Ok(missed)
    }

    /// Reads a block, computing it if it is missing. Without `may_recover`, damage that turns up
    /// later in the read is an error, so that a disk that damages every file cannot cause a loop.
    pub(crate) fn compute_if_missing<'p>(
        &self,
        id: &BlockId,
        recipe: Recipe<'p, C>,
        may_recover: bool,
    ) -> Result<Reader<'p, C>, Error> {
        let on_miss = match recipe.origin {
            _ if !recipe.level.uses_memory() && !recipe.level.uses_disk() => OnMiss::Report,
            Origin::Recomputable => OnMiss::ClaimWaitOrPass,
            Origin::Irreplaceable => OnMiss::ClaimOrWait,
        };
        let (patience, mut recipe) = (recipe.patience, Some(recipe));
        let ghost = loop {
            let for_reader = if may_recover { &mut recipe } else { &mut None };
            match self.find(id, on_miss, for_reader)? {
                Found::Hit(reader) => return Ok(reader),
                Found::Claimed(claim) => return self.fill(&claim, recipe.expect("only a hit takes it"), may_recover),
                Found::Missing(ghost) => break ghost,
                Found::Unreadable(_) => break None,
                Found::BeingFilled(waiter) if !waiter.might_wait_for_itself() => waiter.wait()?,
                Found::BeingFilled(waiter) => {
                    if !waiter.wait_while_it_progresses(patience) {
                        self.target.storage.catalog.count(id, Counter::Miss);
                        break None;
                    }
                }
            }
        };
        self.stream(id, recipe.expect("only a hit takes it"), ghost)
    }

    fn read_file<'p>(
        &self,
        id: &BlockId,
        pin: Pin,
        recipe: &mut Option<Recipe<'p, C>>,
    ) -> Result<Reader<'p, C>, Error> {
        let (Target { storage, codec, .. }, class) = (self.target, pin.class());
        let (layout, origin, promotes) =
            (class.kind.layout, class.origin(), self.promotes && class.level.uses_memory());
        let bid = pin.record().history().map(|before| {
            let speeds = storage.meters.speeds();
            Bid::new(pin.view().candidate(None, speeds), Some(before), storage.catalog.now(), speeds)
        });
        let (target, is_suspect) = (&Target { layout, ..self.target.clone() }, needs_validation(self.target, &pin));
        if is_suspect && let Some(migrator) = class.kind.restored_contents().and_then(|old| Migrator::new(codec, old)) {
            let old = Target { storage, codec: migrator.stored.clone(), layout };
            let old = Finder { target: &old, promotes: false, reads_ahead: false }.read_file(id, pin, &mut None)?;
            return Ok(migrated::reader(target, id, migrator, old));
        }
        storage.catalog.note_file_read(&pin);
        let mut file = OpenFile::of_block(pin);
        if is_suspect {
            validate(target, id, &mut file, !promotes)?;
        }
        let promotes = promotes && (!is_suspect || file.pin().is_some_and(|pin| !needs_validation(target, pin)));
        let promoted = if promotes { promote(target, id, &file, bid)? } else { None };
        if promoted.is_none() && self.reads_ahead {
            file.load_only_chunk(storage, id)?;
        }
        storage.catalog.count(id, Counter::DiskHit);
        Ok(match promoted {
            Some(pin) => Reader::of_memory(storage, id, codec, pin),
            None => Reader::of_file(
                storage,
                id,
                codec,
                layout,
                file,
                recipe.take_if(|_| origin == Origin::Recomputable).map(|recipe| Box::new(recipe) as _),
            ),
        })
    }

    fn start<'p>(
        &self,
        id: &BlockId,
        recipe: &mut Recipe<'p, C>,
        ghost: Option<GhostEntry>,
    ) -> Result<(Computation, BoxedSource<'p, C>), Error> {
        let storage = self.target.storage;
        let started = flight::producing(storage.catalog.request(&storage.catalog.key(id)), || {
            storage.catalog.count(id, Counter::Compute);
            (Computation::start(storage, id, recipe.level, ghost).after(recipe.time_so_far), (recipe.producer)())
        });
        let (computation, source) = started.map_err(|Cycle| Error::Cycle { block: id.clone() })?;
        Ok((computation, source.map_err(|fault| fault.in_block(id))?))
    }

    /// Runs the producer for this reader alone.
    pub(crate) fn stream<'p>(
        &self,
        id: &BlockId,
        mut recipe: Recipe<'p, C>,
        ghost: Option<GhostEntry>,
    ) -> Result<Reader<'p, C>, Error> {
        let (Target { storage, codec, layout }, level) = (self.target, recipe.level);
        let (computation, source) = self.start(id, &mut recipe, ghost)?;
        // Where nothing is kept, encoding objects would be work for nothing.
        let as_objects = C::Object::EXISTS
            && (level.in_memory(true) == Some(Placement::Deserialized) || !level.uses_memory() && !level.uses_disk());
        let chunker = Chunker::new(id.clone(), codec.clone(), *layout);
        Ok(Reader::of_stream(codec, *layout, Stream::new(storage, chunker, Some(source), as_objects, computation)))
    }

    /// Runs the producer, and stores what it gives if there is room.
    pub(crate) fn fill<'p>(
        &self,
        claim: &Claim<'_>,
        mut recipe: Recipe<'p, C>,
        may_recover: bool,
    ) -> Result<Reader<'p, C>, Error> {
        let (Target { storage, codec, layout }, id) = (self.target, claim.id());
        let ((computation, source), must_keep) =
            (self.start(id, &mut recipe, claim.ghost)?, recipe.origin == Origin::Irreplaceable);
        let (pin, placement) = match self.target.fill(claim, recipe.origin, computation, true, source)? {
            Filled::Inserted(inserted, placement) => (inserted.pin.expect("a read asks for a pin"), placement),
            Filled::NotKept { reason, .. } if must_keep => return Err(reason),
            Filled::NotKept { draft, unread, .. } => {
                claim.refuse();
                return Ok(Reader::of_stream(
                    codec,
                    *layout,
                    Stream::resuming(*draft.expect("a read keeps its items"), unread),
                ));
            }
        };
        if placement != Placement::Disk {
            return Ok(Reader::of_memory(storage, id, codec, pin));
        }
        let recovery = (may_recover && !must_keep).then(|| Box::new(recipe) as _);
        Ok(Reader::of_file(storage, id, codec, *layout, OpenFile::of_block(pin), recovery))
    }
}

impl<'p, C: Codec> Recover<'p, C> for Recipe<'p, C> {
    fn resume(self: Box<Self>, old: &FileRead<'p, C>, codec: &C, layout: Layout) -> Result<Reader<'p, C>, Error> {
        let finder = Finder {
            target: &Target { storage: &old.storage, codec: codec.clone(), layout },
            promotes: true,
            reads_ahead: false,
        };
        // Packing keeps values, but not what lies under a null or in padding. The checksum of a frame covers that too,
        // so such a frame is compared with items that come straight from the producer.
        let has_loose_bytes = |table: Table| !table.has_row_items() || layout == Layout::Spark;
        let is_comparable = !old.storage.settings.may_pack_columns(self.level)
            || !codec.table_source().table(layout).is_some_and(has_loose_bytes)
            || has_delivered_only_groups(old);
        let mut new = if old.file.was_forgotten.get() && is_comparable {
            finder.compute_if_missing(&old.id, *self, false)
        } else {
            finder.stream(&old.id, *self, None)
        }?;
        skip_delivered(old, &mut new, codec, layout).map(|()| new)
    }
}
