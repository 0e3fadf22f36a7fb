//! Writing a block over many calls.

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::codec::{Codec, Input, Kind};
use crate::store::block::Pinned;
use crate::store::catalog::Claim;
use crate::store::evict::Flush;
use crate::store::flight;
use crate::store::types::{BlockId, Error, Origin, StorageLevel, Stored};
use crate::sync::Lock;

use super::computation::Computation;
use super::copier::Copier;
use super::draft::{Draft, Halt, Role};
use super::fill;
use super::import::Importer;
use super::source::{self, Feed, Source};
use super::target::Target;

/// Writes one block, item by item. Nobody sees the block before [`Writer::finish`].
///
/// Dropping the writer abandons the block, and hands the right to fill it to a waiter. So does any
/// error or panic, which every later call repeats: a block is never stored with items missing.
///
/// Any number of writers may be open at once. At a level with disk, the store moves the items of an idle one there
/// when it needs their room.
///
/// ```
/// use offheap::codec::Bytes;
/// use offheap::{BlockId, BlockManager, Origin, Placement, StorageLevel};
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let mut writer = store.blocks(Bytes).writer(BlockId::shuffle(1, 0, 7), StorageLevel::AUTO, Origin::Irreplaceable)?;
/// writer.push(b"first")?;
/// writer.extend(["second", "third"])?;
/// assert_eq!(writer.finish()?.placement(), Some(Placement::OffHeap));
/// # Ok::<(), offheap::Error>(())
/// ```
#[must_use = "the block is stored by `finish`"]
pub struct Writer<C: Codec> {
    id: BlockId,
    origin: Origin,
    state: State<C>,
    /// A panic in the caller's iterator leaves this set, and may have lost items.
    is_draining: bool,
}

enum State<C: Codec> {
    /// The draft comes first, so that its memory is free when a waiter takes over.
    Open(SharedDraft<C>, Claim<'static>),
    NotKept(Error),
    Failed(Error),
}

/// A draft that eviction can reach between the writer's calls. It is `None` once the writer has ended.
struct SharedDraft<C: Codec>(Arc<Lock<Option<Draft<C>>>>);

impl<C: Codec> SharedDraft<C> {
    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut Draft<C>) -> T) -> T {
        work(self.0.lock().as_mut().expect("the writer has not ended"))
    }
}

impl<C: Codec> Drop for SharedDraft<C> {
    /// Its memory must be free now, even if an eviction still has a reference.
    fn drop(&mut self) {
        let _draft = self.0.lock().take();
    }
}

impl<C: Codec> Flush for Lock<Option<Draft<C>>> {
    fn flush_if_idle(&self) -> usize {
        self.try_lock().and_then(|mut draft| draft.as_mut().map(Draft::flush)).unwrap_or(0)
    }
}

impl<C: Codec> Writer<C> {
    pub(crate) fn new(target: &Target<'_, C>, claim: Claim<'_>, level: StorageLevel, origin: Origin) -> Self {
        let id = claim.id().clone();
        let computation = Computation::of_claim(target.storage, &claim, level);
        let draft = Draft::new(target, &id, level, origin, Role::Put(computation));
        let (may_spill, draft) = (draft.may_spill(), Arc::new(Lock::new(Some(draft))));
        if may_spill {
            target.storage.writers.add(Arc::downgrade(&draft) as _);
        }
        let mut writer =
            Self { id, origin, state: State::Open(SharedDraft(draft), claim.into_owned()), is_draining: false };
        fill::keeps_nothing(level).into_iter().for_each(|reason| writer.halt(Halt::NoRoom(reason)));
        writer
    }

    /// One that ignores its items, for a caller who is to compute a block that cannot be kept.
    pub(crate) fn not_keeping(id: &BlockId, reason: Error) -> Self {
        Self { id: id.clone(), origin: Origin::Recomputable, state: State::NotKept(reason), is_draining: false }
    }

    /// States what computing the block takes, for [`StorageLevel::AUTO`] and the report. Call it before
    /// adding items that were computed beforehand: otherwise the writer's own lifetime is measured.
    pub fn set_cost(&mut self, time: Duration) {
        if let State::Open(draft, _) = &self.state {
            draft.with(|draft| {
                draft.role.computation().into_iter().for_each(|computation| computation.stated = Some(time))
            });
        }
    }

    /// Adds an item.
    ///
    /// # Errors
    /// The item cannot be encoded or is too large, or the block is irreplaceable and has no room.
    #[inline]
    pub fn push(&mut self, item: impl Input<C>) -> Result<(), Error> {
        self.drain(&mut Feed::new(source::infallible([item].into_iter())))
    }

    /// Adds items. It stops taking them if the block turns out not to be kept.
    ///
    /// # Errors
    /// The same as [`Writer::push`].
    #[inline]
    pub fn extend(&mut self, items: impl IntoIterator<Item: Input<C>>) -> Result<(), Error> {
        let State::Open(_, claim) = &self.state else { return self.check() };
        flight::putting(claim.request(), || self.drain(&mut Feed::new(source::infallible(items.into_iter()))))
    }

    /// Adds items of another block. Between chunks of one layout they are copied without being decoded.
    ///
    /// # Errors
    /// Those of [`Writer::push`], or the other block has another schema.
    ///
    /// # Panics
    /// `items` reaches past the end of `chunk`.
    pub fn copy_from(&mut self, chunk: &Pinned<C>, items: Range<usize>) -> Result<(), Error> {
        assert!(
            items.start <= items.end && items.end <= chunk.len(),
            "items {items:?} are not among the chunk's {}",
            chunk.len()
        );
        if let State::Open(draft, _) = &self.state {
            let (codec, layout) = draft.with(|draft| (draft.chunker.codec.clone(), draft.chunker.layout));
            let Some(mut copier) = Copier::new(chunk, &codec, items) else {
                let [stored, requested] = [&codec, chunk.codec()].map(|codec| Kind::of(codec, layout).to_string());
                self.halt(Halt::Failed(Error::WrongType { block: self.id.clone(), stored, requested }));
                return self.check();
            };
            return self.drain(&mut copier);
        }
        self.check()
    }

    /// Adds the items of an exported block, as [`Blocks::import`](crate::Blocks::import) does. This is how
    /// the filler of a [`Lookup`](crate::Lookup) takes its block from another node.
    ///
    /// # Errors
    /// The same as [`Blocks::import`](crate::Blocks::import).
    pub fn import(&mut self, bytes: impl Read) -> Result<(), Error> {
        let State::Open(draft, _) = &self.state else { return self.check() };
        let (storage, codec, layout) =
            draft.with(|draft| (Arc::clone(&draft.storage), draft.chunker.codec.clone(), draft.chunker.layout));
        let opened =
            self.guarded(|writer| Importer::open(&Target { storage: &storage, codec, layout }, &writer.id, bytes, 0));
        let imported = opened.and_then(|mut importer| {
            while self.is_keeping()
                && let Some(chunk) = self.guarded(|_| importer.next_chunk())?
            {
                self.copy_from(&chunk, 0..chunk.len())?;
            }
            Ok(())
        });
        match imported {
            Err(error @ Error::OutOfMemory { .. }) => self.halt(Halt::NoRoom(error)),
            Err(error) => self.halt(Halt::Failed(error)),
            Ok(()) => {}
        }
        self.check()
    }

    /// False once a recomputable block has run out of room. Further items are then ignored.
    pub fn is_keeping(&self) -> bool {
        matches!(self.state, State::Open(..))
    }

    /// Stores the block, and says where.
    ///
    /// # Errors
    /// An earlier call failed, or the block is irreplaceable and has no room.
    pub fn finish(self) -> Result<Stored, Error> {
        let (mut draft, claim) = match self.state {
            State::Open(..) if self.is_draining => return Err(Error::of_panic(&self.id)),
            State::Open(draft, claim) => (draft.0.lock().take().expect("the writer has not ended"), claim),
            State::NotKept(reason) => return Ok(Stored::NotKept(reason)),
            State::Failed(error) => return Err(error),
        };
        match draft.commit(&claim) {
            Ok((inserted, placement)) => Ok(fill::stored(&self.id, &inserted, placement)),
            Err(reason) => fill::refuse(&claim, Some(draft), self.origin, reason),
        }
    }

    #[inline]
    fn drain(&mut self, source: &mut impl Source<C>) -> Result<(), Error> {
        let drained = self.guarded(|writer| match &writer.state {
            State::Open(draft, _) => Ok(draft.with(|draft| {
                let drained = draft.drain(source);
                draft.open.hold(draft.chunker.open_chunk_bytes());
                drained
            })),
            _ => Ok(Ok(())),
        });
        if let Err(halt) = drained.unwrap_or_else(|error| Err(Halt::Failed(error))) {
            self.halt(halt);
        }
        self.check()
    }

    /// Runs code that calls the caller's own, unless a panic has come out of that before.
    #[inline]
    fn guarded<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if std::mem::replace(&mut self.is_draining, true) {
            return Err(Error::of_panic(&self.id));
        }
        let outcome = run(self);
        self.is_draining = false;
        outcome
    }

    fn halt(&mut self, halt: Halt) {
        self.state = match (halt, &self.state) {
            (Halt::NoRoom(reason), State::Open(draft, claim)) if self.origin == Origin::Recomputable => {
                let draft = draft.0.lock().take();
                let _ = fill::refuse(claim, draft, self.origin, reason.clone());
                State::NotKept(reason)
            }
            (Halt::NoRoom(reason), _) if self.origin == Origin::Recomputable => State::NotKept(reason),
            (Halt::NoRoom(error) | Halt::Failed(error), _) => State::Failed(error),
        };
    }

    fn check(&self) -> Result<(), Error> {
        if let State::Failed(error) = &self.state { Err(error.clone()) } else { Ok(()) }
    }
}

impl<C: Codec> fmt::Debug for Writer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("block", &self.id).field("is_keeping", &self.is_keeping()).finish()
    }
}
