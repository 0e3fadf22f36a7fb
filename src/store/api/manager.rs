//! The handle of a store.

use std::fmt;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, PoisonError, Weak};

use crate::checkpoint::{CheckpointError, Checkpoints};
use crate::codec::{Codec, Records};
use crate::row::Record;
use crate::store::evict::Resized;
use crate::store::read::Reader;
use crate::store::report::{Lineage, Report};
use crate::store::restart::{self, Recovery};
use crate::store::types::{
    BlockEvent, BlockId, BlockStatus, BoxError, DatasetId, Error, Origin, Stats, StorageLevel, Stored,
};

use super::blocks::Blocks;
use super::store::Store;
use super::task::TaskMemory;

/// Keeps blocks in memory and on disk under one hard memory budget. Clones share one store.
///
/// Its own `put`, `get` and `get_or_compute` are for [`Record`](trait@Record)s. [`BlockManager::blocks`]
/// has the rest, and serves every codec.
///
/// ```
/// use offheap::{BlockId, BlockManager, Origin, Placement, StorageLevel};
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let id = BlockId::rdd(5, 3);
/// let stored = store.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, 0..1000_i64)?;
/// assert_eq!(stored.placement(), Some(Placement::OffHeap));
/// assert_eq!(store.get::<i64>(&id)?.and_then(|reader| reader.items()), Some(1000));
/// assert!(store.remove(&id));
/// # Ok::<(), offheap::Error>(())
/// ```
#[derive(Clone)]
pub struct BlockManager {
    pub(super) store: Arc<Store>,
}

/// A handle that does not keep its store alive. It is for a [registered](Blocks::register) producer, which the
/// store owns, to read other blocks through.
///
/// ```
/// use offheap::codec::Records;
/// use offheap::{BlockId, BlockManager, BoxError, DatasetId, StorageLevel};
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let (weak, totals) = (store.downgrade(), DatasetId::named("totals"));
/// store.blocks(Records::<i64>::new()).register(totals.clone(), StorageLevel::AUTO, move |_| {
///     let (store, mut total) = (weak.upgrade().ok_or("the store is gone")?, 0);
///     store.get_or_compute(BlockId::rdd(0, 0), StorageLevel::AUTO, || 0..10_i64)?.for_each(|n| total += n)?;
///     Ok::<_, BoxError>([Ok(total)])
/// })?;
/// store.get::<i64>(&totals.partition(0))?.expect("it has a producer").for_each(|total| assert_eq!(total, 45))?;
///
/// let weak = store.downgrade();
/// drop(store);
/// assert!(weak.upgrade().is_none());
/// # Ok::<(), offheap::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WeakBlockManager(Weak<Store>);

impl WeakBlockManager {
    /// `None` once every [`BlockManager`] of the store has been dropped.
    pub fn upgrade(&self) -> Option<BlockManager> {
        self.0.upgrade().map(|store| BlockManager { store })
    }
}

impl BlockManager {
    /// The store as seen through `codec`.
    #[inline]
    pub fn blocks<C: Codec>(&self, codec: C) -> Blocks<'_, C> {
        Blocks::new(&self.store, codec)
    }

    /// [`Blocks::put`] for records.
    ///
    /// # Errors
    /// The same as [`Blocks::put`].
    pub fn put<T: Record>(
        &self,
        id: BlockId,
        level: StorageLevel,
        origin: Origin,
        items: impl IntoIterator<Item = T>,
    ) -> Result<Stored, Error> {
        self.blocks(Records::<T>::new()).put(id, level, origin, items)
    }

    /// [`Blocks::get`] for records.
    ///
    /// # Errors
    /// The same as [`Blocks::get`].
    #[inline]
    pub fn get<T: Record>(&self, id: &BlockId) -> Result<Option<Reader<'static, Records<T>>>, Error> {
        self.blocks(Records::new()).get(id)
    }

    /// [`Blocks::get_or_compute`] for records.
    ///
    /// # Errors
    /// The same as [`Blocks::get_or_compute`].
    #[inline]
    pub fn get_or_compute<'p, T: Record, I: IntoIterator<Item = T, IntoIter: Send + 'p>>(
        &self,
        id: BlockId,
        level: StorageLevel,
        produce: impl FnMut() -> I + Send + 'p,
    ) -> Result<Reader<'p, Records<T>>, Error> {
        self.blocks(Records::new()).get_or_compute(id, level, produce)
    }

    /// [`Blocks::try_get_or_compute`] for records.
    ///
    /// # Errors
    /// The same as [`Blocks::try_get_or_compute`].
    #[inline]
    pub fn try_get_or_compute<
        'p,
        T: Record,
        I: IntoIterator<Item = Result<T, E>, IntoIter: Send + 'p>,
        E: Into<BoxError>,
    >(
        &self,
        id: BlockId,
        level: StorageLevel,
        produce: impl FnMut() -> Result<I, E> + Send + 'p,
    ) -> Result<Reader<'p, Records<T>>, Error> {
        self.blocks(Records::new()).try_get_or_compute(id, level, produce)
    }

    /// Removes a block, and says whether it was stored. Its room is free as soon as no reader pins
    /// it. If it is being filled, that fill is not kept. In a [persistent folder](crate::Builder::persistent_disk)
    /// the removal is recorded before this returns, which may take a sync.
    pub fn remove(&self, id: &BlockId) -> bool {
        self.store.storage.remove(id)
    }

    /// Removes every block of a dataset, and says how many were stored. It leaves the [report](Self::report)
    /// too. Its producer stays.
    pub fn remove_dataset(&self, dataset: &DatasetId) -> usize {
        self.store.storage.remove_dataset(dataset).blocks
    }

    /// Removes the blocks that [`BlockManager::prefix_status`] would list, and says how many were stored. Fills of such
    /// blocks that are under way are not kept. Other calls go on meanwhile, so a block that is put then may stay.
    pub fn remove_prefix(&self, dataset: Option<&DatasetId>, prefix: &str) -> usize {
        self.store.storage.remove_prefix(dataset, prefix)
    }

    /// Forgets a dataset's [producer](Blocks::register), and says whether it had one.
    pub fn unregister(&self, dataset: &DatasetId) -> bool {
        let producer = self.store.producers.write().unwrap_or_else(PoisonError::into_inner).remove(dataset);
        producer.is_some()
    }

    /// Starts a task that takes execution memory from this store's budget.
    pub fn task(&self) -> TaskMemory {
        TaskMemory::new(&self.store.storage)
    }

    /// Where a block is. Asking does not count as using it.
    pub fn status(&self, id: &BlockId) -> Option<BlockStatus> {
        self.store.storage.catalog.status(id)
    }

    /// The datasets that have stored blocks, in the order of their ids.
    pub fn datasets(&self) -> Vec<DatasetId> {
        self.store.storage.catalog.datasets()
    }

    /// Where each stored block of a dataset is, in the order of their ids. Other calls go on meanwhile. A block that
    /// is stored throughout is listed once, and one that comes or goes may be left out.
    pub fn dataset_status(&self, dataset: &DatasetId) -> Vec<(BlockId, BlockStatus)> {
        self.store.storage.catalog.statuses(Some(dataset), None)
    }

    /// The same for the blocks whose names start with `prefix`: those made by [`DatasetId::key`] of `dataset`, or with
    /// `None`, by [`BlockId::key`]. It takes time for every block of that dataset, or of none.
    ///
    /// ```
    /// use offheap::{BlockId, BlockManager, Origin, StorageLevel};
    ///
    /// let store = BlockManager::builder().memory(8 << 20).build()?;
    /// for name in ["user/1", "user/2", "order/1"] {
    ///     let _ = store.put(BlockId::key(name), StorageLevel::AUTO, Origin::Recomputable, [7_i64])?;
    /// }
    /// assert_eq!(store.prefix_status(None, "user/").len(), 2);
    /// assert_eq!(store.remove_prefix(None, "user/"), 2);
    /// assert_eq!(store.prefix_status(None, "")[0].0, BlockId::key("order/1"));
    /// # Ok::<(), offheap::Error>(())
    /// ```
    pub fn prefix_status(&self, dataset: Option<&DatasetId>, prefix: &str) -> Vec<(BlockId, BlockStatus)> {
        self.store.storage.catalog.statuses(dataset, Some(prefix))
    }

    /// Sets the store's gauges in the `metrics` recorder. Call it before each scrape, or from a timer. It goes through
    /// all the blocks, while other calls go on.
    #[cfg(feature = "metrics")]
    pub fn record_gauges(&self) {
        let catalog = &self.store.storage.catalog;
        catalog.telemetry().set_gauges(&self.stats(), &catalog.footprint());
    }

    /// The store's sizes and counts. Asking changes nothing.
    pub fn stats(&self) -> Stats {
        self.store.storage.stats()
    }

    /// What each dataset holds, what has happened to it, what other budgets would do, and what would help. It goes
    /// through all the blocks while writers wait, but hits in memory go on. Simulating the budgets holds nothing up.
    ///
    /// ```
    /// use offheap::{Advice, BlockManager, Dataset, StorageLevel};
    ///
    /// let store = BlockManager::builder().memory(64 << 20).build()?;
    /// let numbers = Dataset::from_fn(&store, 4, |_| 0..1000_i64).named("numbers").persist(StorageLevel::AUTO)?;
    /// numbers.count()?;
    ///
    /// let report = store.report();
    /// assert_eq!(report.datasets[0].advice, Some(Advice::NeverReused));
    /// println!("{report}");
    /// # Ok::<(), offheap::Error>(())
    /// ```
    pub fn report(&self) -> Report {
        Report::of(&self.store.storage, &self.store.lineages)
    }

    /// Subscribes to every change in where blocks are, starting with a [`BlockEvent::Stored`] for each
    /// block that the store has now.
    ///
    /// Events are in their true order, and each is queued before the call that caused it returns. The
    /// host handles them on a thread of its own choice, outside the store's locks. The queue is not
    /// part of the budget: read it, or drop it.
    pub fn events(&self) -> Receiver<BlockEvent> {
        self.store.storage.catalog.subscribe()
    }

    /// Gives about `bytes` back to the operating system, and returns what was really freed: idle
    /// pages first, and then blocks in LRU order, spilled or dropped as their levels say. Pinned
    /// blocks, execution memory and irreplaceable blocks with no disk stay. The budget is unchanged.
    pub fn reclaim(&self, bytes: usize) -> usize {
        self.store.storage.reclaim(bytes)
    }

    #[cfg(feature = "internals")]
    pub(crate) fn release_idle_pages(&self) {
        self.store.storage.release_idle_pages();
    }

    #[cfg(feature = "internals")]
    pub(crate) fn write_through(&self, id: &BlockId) -> Result<(), Error> {
        let storage = &self.store.storage;
        // A spill leaves a block in memory if anything else has it pinned.
        storage.catalog.pin_if_unwritten(id).map_or(Ok(()), |pin| storage.spill(pin.clone()))
    }

    /// Changes the budget. To lower it, blocks are evicted as by [`BlockManager::reclaim`]. It goes
    /// no lower than what then remains, so call again once pins and reservations have gone. It also
    /// keeps room to read the largest item of an irreplaceable block.
    ///
    /// # Errors
    /// `bytes` is below 256 KiB, or below 16 of the chunks that the store was built with (4 MiB at most).
    pub fn set_memory(&self, bytes: usize) -> Result<Resized, Error> {
        self.store.storage.set_memory(bytes)
    }

    /// Ends the store, for all of its clones. With a [persistent folder](crate::Builder::persistent_disk), it first
    /// writes the blocks in memory whose levels use disk, makes the folder survive a power cut, and lets the next store
    /// open it. At the quota, the recomputable blocks that were used longest ago make way.
    ///
    /// Afterwards the store has no blocks: reads and puts are [`Error::Closed`], and a removal finds nothing and leaves
    /// the folder as it is. Fills that are under way are not kept, nor are the versions that they were to replace.
    /// A store that is dropped without this keeps only the blocks that were already on disk.
    ///
    /// # Errors
    /// A block could not be written, or the folder could not be synced. If the block is irreplaceable, or it is the
    /// folder's index that could not be written, the store stays open, so that the call can be repeated.
    pub fn close(&self) -> Result<(), Error> {
        let _closing = self.store.closing.lock().unwrap_or_else(PoisonError::into_inner);
        restart::close(&self.store.storage)
    }

    /// What the store found in its [persistent folder](crate::Builder::persistent_disk), if it has one.
    pub fn recovery(&self) -> Option<&Recovery> {
        self.store.recovery.as_ref()
    }

    /// A handle that does not keep the store alive.
    pub fn downgrade(&self) -> WeakBlockManager {
        WeakBlockManager(Arc::downgrade(&self.store))
    }

    /// The store's [checkpoint target](crate::Builder::checkpoints).
    ///
    /// # Errors
    /// It has none.
    pub fn checkpoints(&self) -> Result<&Checkpoints, CheckpointError> {
        self.store.checkpoints.as_ref().ok_or(CheckpointError::NoTarget)
    }

    /// Checks beforehand what every put checks.
    ///
    /// # Errors
    /// The level uses disk and the store has none, or it asks for several copies.
    pub fn check_level(&self, level: StorageLevel) -> Result<(), Error> {
        self.store.check_level(level)
    }

    pub(crate) fn is_stored_or_claimed(&self, id: &BlockId) -> bool {
        self.store.storage.catalog.is_stored_or_claimed(id)
    }

    /// Lets a dataset's stored blocks be dropped.
    pub(crate) fn make_recomputable(&self, dataset: &DatasetId) {
        self.store.storage.catalog.make_recomputable(dataset);
        self.store.storage.record_changes();
    }

    /// Removes a dataset's blocks, and returns a test of whether their memory and files are gone.
    pub(crate) fn remove_dataset_watching(&self, dataset: &DatasetId) -> impl Fn() -> bool + Send + Sync + use<> {
        let removed = self.store.storage.remove_dataset(dataset);
        move || removed.is_gone()
    }

    /// Has the report ask `lineage`, for as long as that lives.
    pub(crate) fn enrol(&self, lineage: &Arc<impl Lineage + 'static>) {
        self.store.lineages.add(Arc::downgrade(lineage) as _);
    }

    /// Drops this store's files from the operating system's cache.
    pub(crate) fn forget_cached_files(&self) -> Result<(), Error> {
        let forgotten = self.store.storage.disk.iter().try_for_each(|disk| disk.drop_cached_pages());
        forgotten.map_err(Error::of_io)
    }
}

impl fmt::Debug for BlockManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BlockManager").field(&self.stats()).finish()
    }
}
