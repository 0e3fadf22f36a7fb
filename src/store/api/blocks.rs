//! A store, as seen through one codec.

use std::any::Any;
use std::fmt;
use std::io::{Read, Write};
use std::sync::{Arc, PoisonError};

use crate::codec::{Codec, Input};
use crate::row::Layout;
use crate::store::catalog::OnMiss;
use crate::store::flight::Waiter;
use crate::store::read::{self, Exporter, Finder, Found, Reader, Recipe};
use crate::store::types::{BlockId, BoxError, DatasetId, Error, Origin, StorageLevel, Stored};
use crate::store::write::{BoxedSource, Fault, Feed, Importer, Target, Writer, infallible};

use super::store::Store;

/// Reads and writes the blocks of one [codec](crate::codec). It comes from
/// [`BlockManager::blocks`](crate::BlockManager::blocks), and costs next to nothing to make.
///
/// Reading a block through another codec than wrote it is [`Error::WrongType`]. A level that the
/// store cannot honour is [`Error::Level`].
///
/// ```
/// use offheap::codec::Bytes;
/// use offheap::{BlockId, BlockManager, Origin, StorageLevel};
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let (pages, id) = (store.blocks(Bytes), BlockId::key("page/7"));
/// let stored = pages.put(id.clone(), StorageLevel::AUTO, Origin::Recomputable, [b"some bytes"])?;
/// assert!(stored.placement().is_some());
/// pages.get(&id)?.expect("it was kept").for_each(|bytes| assert_eq!(bytes, b"some bytes"))?;
/// # Ok::<(), offheap::Error>(())
/// ```
#[derive(Clone)]
pub struct Blocks<'s, C: Codec> {
    pub(super) store: &'s Store,
    pub(super) target: Target<'s, C>,
    pub(super) promotes: bool,
}

/// The answer to [`Blocks::lookup`].
#[derive(Debug)]
#[must_use]
pub enum Lookup<C: Codec> {
    /// The block is stored.
    Hit(Reader<'static, C>),
    /// It is not, and the caller is to compute it. Only one caller at a time gets a writer that
    /// [is keeping](Writer::is_keeping) the block. Others get one that is not if a fill has just found no room,
    /// so that they need not take turns, or if the block's file cannot be read just now.
    Fill(Writer<C>),
    /// Someone else is filling it.
    Wait(Waiter),
}

/// A dataset's producer.
struct Registered<C: Codec> {
    level: StorageLevel,
    layout: Layout,
    codec: C,
    #[expect(clippy::type_complexity, reason = "it is named nowhere else")]
    produce: Box<dyn Fn(&BlockId) -> Result<BoxedSource<'static, C>, Fault> + Send + Sync>,
}

impl<'s, C: Codec> Blocks<'s, C> {
    #[inline]
    pub(super) fn new(store: &'s Store, codec: C) -> Self {
        Self { store, target: Target { storage: &store.storage, codec, layout: Layout::default() }, promotes: true }
    }

    /// Writes rows in this layout. A read uses the layout that the block was written in.
    #[must_use]
    pub fn layout(self, layout: Layout) -> Self {
        Self { target: Target { layout, ..self.target }, ..self }
    }

    /// Reads a block that is on disk from its file, and leaves it there. Otherwise a read first brings all
    /// of it back to memory if room can be made, which is a loss for one that wants only a part.
    #[must_use]
    pub fn without_promotion(self) -> Self {
        Self { promotes: false, ..self }
    }

    /// Stores a block, and says where it went. Unless the level itself is refused, any older version
    /// is gone, whatever the outcome.
    ///
    /// # Errors
    /// An item cannot be encoded or is too large, or the block is irreplaceable and has no room.
    #[inline]
    pub fn put(
        &self,
        id: BlockId,
        level: StorageLevel,
        origin: Origin,
        items: impl IntoIterator<Item: Input<C>>,
    ) -> Result<Stored, Error> {
        self.store.check_level(level)?;
        let claim = self.store.storage.claim(&self.store.storage.catalog.key(&id))?;
        self.target.put(&claim, level, origin, Feed::new(infallible(items.into_iter())))
    }

    /// Starts a streaming put. Any older version is gone at once, and those who would compute the
    /// block wait for this writer.
    ///
    /// # Errors
    /// The store cannot honour the level.
    pub fn writer(&self, id: BlockId, level: StorageLevel, origin: Origin) -> Result<Writer<C>, Error> {
        self.store.check_level(level)?;
        let storage = &self.store.storage;
        Ok(Writer::new(&self.target, storage.claim(&storage.catalog.key(&id))?, level, origin))
    }

    /// Reads a block. If it is missing and its dataset has a [producer](Blocks::register), it is
    /// computed; otherwise this does not wait for a fill in progress.
    ///
    /// # Errors
    /// The block is irreplaceable and its file is damaged, or the producer failed. With no producer, also
    /// [`Error::Io`] if its file cannot be read just now.
    #[inline]
    pub fn get(&self, id: &BlockId) -> Result<Option<Reader<'static, C>>, Error> {
        match self.get_in_memory(id) {
            Some(hit) => Ok(Some(hit)),
            None => self.clone().get_from_disk_or_producer(id),
        }
    }

    /// Reads a block if it is in memory. It never waits, so an async host can call it on its runtime.
    /// A block of another codec is `None` too.
    #[inline]
    pub fn get_in_memory<'p>(&self, id: &BlockId) -> Option<Reader<'p, C>> {
        self.finder().hit(id)
    }

    /// Reads a block, computing and storing it if it is missing. Of many threads that miss, one
    /// computes and the rest wait; rayon threads compute for themselves instead of waiting.
    ///
    /// A block that finds no room is streamed from the producer, which still runs only once. The
    /// reader keeps the producer, and calls it again if the block's file proves damaged.
    ///
    /// # Errors
    /// An item cannot be encoded or is too large, or the block is needed to compute itself.
    #[inline]
    pub fn get_or_compute<'p, I>(
        &self,
        id: BlockId,
        level: StorageLevel,
        mut produce: impl FnMut() -> I + Send + 'p,
    ) -> Result<Reader<'p, C>, Error>
    where
        I: IntoIterator<Item: Input<C> + Send + 'p, IntoIter: Send + 'p>,
    {
        self.try_get_or_compute(id, level, move || Ok(infallible(produce().into_iter())))
    }

    /// As [`Blocks::get_or_compute`], for a producer that can fail at its start or at any item.
    ///
    /// # Errors
    /// Also [`Error::Producer`], or the producer's own error if that is an [`Error`].
    #[inline]
    pub fn try_get_or_compute<'p, I, T, E>(
        &self,
        id: BlockId,
        level: StorageLevel,
        mut produce: impl FnMut() -> Result<I, E> + Send + 'p,
    ) -> Result<Reader<'p, C>, Error>
    where
        I: IntoIterator<Item = Result<T, E>, IntoIter: Send + 'p>,
        T: Input<C> + Send + 'p,
        E: Into<BoxError>,
    {
        self.store.check_level(level)?;
        match self.get_in_memory(&id) {
            Some(hit) => Ok(hit),
            None => self.compute_if_missing(&id, Recipe::new(level, Box::new(move || boxed(produce())))),
        }
    }

    /// Asks for a block without ever waiting for another's fill. A block that is filled this way is
    /// recomputable. It may wait for the disk, so on a runtime use [`Blocks::get_or_compute_async`].
    ///
    /// ```
    /// use offheap::codec::Bytes;
    /// use offheap::{BlockId, BlockManager, Lookup, StorageLevel};
    ///
    /// let store = BlockManager::builder().memory(8 << 20).build()?;
    /// let lookup = || store.blocks(Bytes).lookup(&BlockId::key("page/7"), StorageLevel::AUTO);
    /// let (Lookup::Fill(mut writer), Lookup::Wait(waiter)) = (lookup()?, lookup()?) else { unreachable!() };
    /// writer.push(b"some bytes")?;
    /// assert!(writer.finish()?.placement().is_some());
    /// waiter.wait()?; // or `waiter.await`
    /// assert!(matches!(lookup()?, Lookup::Hit(_)));
    /// # Ok::<(), offheap::Error>(())
    /// ```
    ///
    /// # Errors
    /// The block is irreplaceable and its file is damaged.
    pub fn lookup(&self, id: &BlockId, level: StorageLevel) -> Result<Lookup<C>, Error> {
        self.store.check_level(level)?;
        let find = || self.finder().find(id, OnMiss::ClaimWaitOrPass, &mut None);
        Ok(match self.get_in_memory(id).map_or_else(find, |hit| Ok(Found::Hit(hit)))? {
            Found::Hit(reader) => Lookup::Hit(reader),
            Found::BeingFilled(waiter) => Lookup::Wait(waiter),
            Found::Claimed(claim) => Lookup::Fill(Writer::new(&self.target, claim, level, Origin::Recomputable)),
            Found::Missing(_) => Lookup::Fill(Writer::not_keeping(id, self.store.storage.out_of_memory(id))),
            Found::Unreadable(error) => Lookup::Fill(Writer::not_keeping(id, error)),
        })
    }

    /// Gives a whole dataset one producer, which [`Blocks::get`] uses on a miss. It replaces any
    /// earlier one, and lasts until [`BlockManager::unregister`](crate::BlockManager::unregister).
    ///
    /// A producer that needs the store should hold a [`WeakBlockManager`](crate::WeakBlockManager). A clone of the
    /// store would keep the store, and its files, alive until then.
    ///
    /// # Errors
    /// The store cannot honour the level.
    pub fn register<I, T, E>(
        &self,
        dataset: DatasetId,
        level: StorageLevel,
        produce: impl Fn(&BlockId) -> Result<I, E> + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        I: IntoIterator<Item = Result<T, E>, IntoIter: Send + 'static>,
        T: Input<C> + Send + 'static,
        E: Into<BoxError>,
    {
        self.store.check_level(level)?;
        let registered = Registered {
            level,
            layout: self.target.layout,
            codec: self.target.codec.clone(),
            produce: Box::new(move |id| boxed(produce(id))),
        };
        // Bound to a name, so that the old producer is dropped after the lock is released.
        let _replaced =
            self.store.producers.write().unwrap_or_else(PoisonError::into_inner).insert(dataset, Arc::new(registered));
        Ok(())
    }

    /// Writes a stored block as versioned, checksummed bytes, which [`Blocks::import`] reads in any
    /// process. It returns false, having written nothing, if the block is not stored: it computes nothing.
    ///
    /// Chunks are compressed as the store's [files](crate::Builder::disk_compression) are.
    ///
    /// # Errors
    /// The block's file is damaged, or writing failed. What was written then does not import.
    pub fn export(&self, id: &BlockId, out: impl Write) -> Result<bool, Error> {
        self.finder().stored(id)?.map_or(Ok(false), |reader| read::export(&self.target, id, reader, out).map(|()| true))
    }

    /// As [`Blocks::put`], for the bytes that [`Blocks::export`] wrote. It reads no further than the
    /// block's end, so one stream may carry many. If the block is not kept, the rest is not read.
    ///
    /// Every item is validated, so the bytes need not be trusted. Records and run-time rows of one
    /// schema import as each other.
    ///
    /// # Errors
    /// Also [`Error::Import`] for damaged bytes, and [`Error::WrongType`] for items of another type.
    pub fn import(&self, id: BlockId, level: StorageLevel, origin: Origin, bytes: impl Read) -> Result<Stored, Error> {
        let mut writer = self.writer(id, level, origin)?;
        writer.import(bytes)?;
        writer.finish()
    }

    pub(crate) fn compute_if_missing<'p>(&self, id: &BlockId, recipe: Recipe<'p, C>) -> Result<Reader<'p, C>, Error> {
        self.finder().compute_if_missing(id, recipe, true)
    }

    /// Only an importer with the same `seed` accepts what it writes.
    pub(crate) fn exporter<W: Write>(&self, id: &BlockId, out: W, seed: u64) -> Result<Exporter<C, W>, Error> {
        Exporter::new(&self.target, id, out, seed)
    }

    pub(crate) fn importer<R: Read>(&self, id: &BlockId, bytes: R, seed: u64) -> Result<Importer<C, R>, Error> {
        Importer::open(&self.target, id, bytes, seed)
    }

    #[inline(always)]
    fn finder(&self) -> Finder<'_, C> {
        Finder { target: &self.target, promotes: self.promotes, reads_ahead: false }
    }

    /// It takes a copy of `self`, so that a hit need not put one in memory.
    #[inline(never)]
    fn get_from_disk_or_producer(self, id: &BlockId) -> Result<Option<Reader<'static, C>>, Error> {
        match self.registered_recipe(id)? {
            Some((blocks, recipe)) => blocks.compute_if_missing(id, recipe).map(Some),
            None => self.finder().stored(id),
        }
    }

    /// The producer of the block's dataset, if it has one, and this view of the store in that producer's layout.
    pub(super) fn registered_recipe(&self, id: &BlockId) -> Result<Option<(Self, Recipe<'static, C>)>, Error> {
        let producers = self.store.producers.read().unwrap_or_else(PoisonError::into_inner);
        let registered: Option<Arc<dyn Any + Send + Sync>> =
            id.dataset().and_then(|dataset| producers.get(dataset)).cloned();
        drop(producers);
        let Some(registered) = registered else { return Ok(None) };
        let Some(registered) = registered
            .downcast::<Registered<C>>()
            .ok()
            .filter(|found| found.codec.schema() == self.target.codec.schema())
        else {
            let requested = self.target.kind().to_string();
            return Err(Error::WrongType {
                block: id.clone(),
                stored: "what its dataset's producer gives".to_owned(),
                requested,
            });
        };
        let (blocks, level, block) = (self.clone().layout(registered.layout), registered.level, id.clone());
        Ok(Some((blocks, Recipe::new(level, Box::new(move || (registered.produce)(&block))))))
    }
}

fn boxed<'p, C: Codec, I, T, E>(items: Result<I, E>) -> Result<BoxedSource<'p, C>, Fault>
where
    I: IntoIterator<Item = Result<T, E>, IntoIter: Send + 'p>,
    T: Input<C> + Send + 'p,
    E: Into<BoxError>,
{
    Ok(Box::new(Feed::new(items.map_err(|error| Fault::Producer(error.into()))?.into_iter())))
}

impl<C: Codec> fmt::Debug for Blocks<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blocks({})", self.target.kind())
    }
}
