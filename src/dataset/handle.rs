//! [`Dataset`], the handle that users hold, with its sources, its settings and persistence.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::store::Fault;
use crate::{BlockId, BlockManager, BoxError, DatasetId, Error, Record, StorageLevel};

use super::batch::Batch;
use super::cursor::Cursor;
use super::header::Header;
use super::nesting;
use super::node::{Node, Step};

const COLLECTION_BATCH: usize = 4096;

/// A lazy, partitioned collection that knows how to compute each of its partitions.
///
/// Nothing runs until an action does. Steps that are not persisted are fused, and stream. A
/// persisted partition that the store has dropped is computed again from its nearest stored or
/// checkpointed ancestor. Clones are the same dataset, and its blocks go when neither a clone nor a
/// descendant is left, unless it is [versioned](Dataset::versioned).
///
/// ```
/// use offheap::{BlockManager, Dataset, StorageLevel};
///
/// let store = BlockManager::builder().memory(64 << 20).build()?;
/// let numbers = Dataset::from_fn(&store, 4, |partition| (0..1000).map(move |n| n * 4 + partition as i64));
/// let labels = numbers.filter(|n| n % 3 == 0).map(|n| n.to_string()).persist(StorageLevel::OFF_HEAP_ONLY)?;
/// assert_eq!(labels.count()?, 1334);
/// assert_eq!(labels.take(2)?, ["0", "12"]);
/// # Ok::<(), offheap::Error>(())
/// ```
///
/// Every closure has a `try_` form. Its error fails the action, as [`Error::Producer`] or, if it is
/// an [`Error`] already, as itself. A panic reaches the action's caller.
#[must_use = "a dataset computes nothing until an action runs"]
pub struct Dataset<T: Record> {
    pub(super) node: Arc<Node<T>>,
}

/// Converts a closure's error into the error of the partition that it was computing.
pub(super) fn failed(id: &BlockId, error: impl Into<BoxError>) -> Error {
    Fault::Producer(error.into()).in_block(id)
}

/// Wraps the items of an infallible closure in `Ok`, so that it can be passed to the `try_` form of a step.
pub(super) fn infallible<I: IntoIterator>(items: I) -> Result<OkItems<I>, Infallible> {
    Ok(items.into_iter().map(Ok))
}

type OkItems<I> = std::iter::Map<
    <I as IntoIterator>::IntoIter,
    fn(<I as IntoIterator>::Item) -> Result<<I as IntoIterator>::Item, Infallible>,
>;

pub(super) fn cursor_of<T: Record, I, E: Into<BoxError>>(id: BlockId, items: Result<I, E>) -> Result<Cursor<T>, Error>
where
    I: IntoIterator<Item = Result<T, E>, IntoIter: Send + 'static>,
{
    let items = items.map_err(|error| failed(&id, error))?.into_iter();
    Ok(Cursor::of_items(items.map(move |item| item.map_err(|error| failed(&id, error)))))
}

impl<T: Record> Dataset<T> {
    pub(super) fn new(store: &BlockManager, partitions: u32, step: Step<T>) -> Self {
        Self { node: Node::new(store, partitions, step) }
    }

    pub(super) fn header(&self) -> &Header {
        &self.node.header
    }

    /// A dataset whose partitions `produce` computes from their numbers.
    pub fn from_fn<I>(store: &BlockManager, partitions: u32, produce: impl Fn(u32) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = T, IntoIter: Send + 'static>,
    {
        Self::try_from_fn(store, partitions, move |partition| infallible(produce(partition)))
    }

    /// Like [`Dataset::from_fn`], for a source that can fail at its start or at any item.
    pub fn try_from_fn<I, E: Into<BoxError>>(
        store: &BlockManager,
        partitions: u32,
        produce: impl Fn(u32) -> Result<I, E> + Send + Sync + 'static,
    ) -> Self
    where
        I: IntoIterator<Item = Result<T, E>, IntoIter: Send + 'static>,
    {
        Self::new(
            store,
            partitions,
            Step::new("from_fn", Vec::new(), |_| None, move |id, partition| cursor_of(id, produce(partition))),
        )
    }

    /// A dataset of these items, cut in order into partitions (one at least) of about equal length.
    /// They stay on the heap, outside the store's budget.
    pub fn from_collection(store: &BlockManager, partitions: u32, items: impl IntoIterator<Item = T>) -> Self {
        let (items, partitions) = (Arc::new(Vec::from_iter(items)), partitions.max(1));
        let open = move |_, partition: u32| {
            let start_of =
                |partition: u32| (items.len() as u128 * u128::from(partition) / u128::from(partitions)) as usize;
            let (items, end) = (Arc::clone(&items), start_of(partition + 1));
            let mut runs = (start_of(partition)..end)
                .step_by(COLLECTION_BATCH)
                .map(move |start| start..end.min(start + COLLECTION_BATCH));
            Ok(Cursor::new(move || Ok(runs.next().map(|run| Batch::Collection(Arc::clone(&items), run)))))
        };
        Self::new(store, partitions, Step::new("from_collection", Vec::new(), |_| None, open))
    }

    /// Names the dataset, for its [lineage](Dataset::lineage), the [report](BlockManager::report) and errors.
    pub fn named(self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        self.header().settings().name = name;
        self
    }

    /// [Names](Dataset::named) the dataset, and gives it an id that is the same in every process. Its blocks then
    /// outlive its handles, until [`unpersist`](Dataset::unpersist), and in a
    /// [persistent folder](crate::Builder::persistent_disk) its process too. Once it is persisted, a dataset with the
    /// same name, version and number of partitions finds them.
    ///
    /// The store cannot see the code or the input, so change `version` whenever either does.
    ///
    /// # Errors
    /// It is persisted, or has a version already.
    pub fn versioned(self, name: &str, version: &str) -> Result<Self, Error> {
        let (header, mut settings) = (self.header(), self.header().settings());
        if settings.level.is_some()
            || header.versioned_id.set(DatasetId::versioned(name, version, header.partitions)).is_err()
        {
            drop(settings);
            let reason = format!("{} can be given a version only once, and before it is persisted", header.describe());
            return Err(Error::Setting { reason });
        }
        settings.name = Some(name.to_owned());
        drop(settings);
        Ok(self)
    }

    /// Declares that computing a partition twice may give other items, as a random sample or a queue
    /// does. Call it before building on the dataset or running an action.
    ///
    /// Each partition is then computed once at most, and a second attempt is
    /// [`Error::NotRecomputable`]. Persisted, its blocks are irreplaceable: they are never dropped, and
    /// an action fails if one has no room. A checkpoint makes the dataset repeatable.
    pub fn non_repeatable(self) -> Self {
        self.header().settings().history.is_non_repeatable = true;
        self.node.update_barrier();
        self
    }

    /// Makes a recompute that gives other values an [`Error::RecomputeDiffers`], at the cost of hashing
    /// them. Their order does not count. A persisted dataset always checks the number of rows.
    pub fn check_contents(self) -> Self {
        self.header().settings().history.checks_contents = true;
        self.node.update_barrier();
        self
    }

    /// Its name, if it was given one.
    pub fn name(&self) -> Option<String> {
        self.header().settings().name.clone()
    }

    /// The id of its blocks, for [`BlockManager::dataset_status`]. No other dataset has it, unless that has the same
    /// [name and version](Dataset::versioned).
    pub fn id(&self) -> &DatasetId {
        self.header().id()
    }

    /// The number of partitions.
    pub fn partitions(&self) -> u32 {
        self.header().partitions
    }

    /// The level that it is persisted at, or [`StorageLevel::NONE`].
    pub fn level(&self) -> StorageLevel {
        self.header().settings().level.as_deref().copied().unwrap_or(StorageLevel::NONE)
    }

    /// Keeps each partition at `level` from the next time that it is computed. It returns this same
    /// dataset, and repeating it is harmless.
    ///
    /// # Errors
    /// It is persisted at another level, or the store cannot honour this one.
    pub fn persist(&self, level: StorageLevel) -> Result<Self, Error> {
        self.header().store.check_level(level)?;
        let mut settings = self.header().settings();
        match settings.level.as_deref().copied() {
            Some(current) if current != level => {
                drop(settings);
                return Err(Error::AlreadyPersisted { dataset: self.header().describe(), current, requested: level });
            }
            None if level.uses_memory() || level.uses_disk() => {
                settings.level = Some(Arc::new(level));
                settings.runs.restart();
                drop(settings);
                self.node.update_barrier();
                self.node.enrol();
            }
            _ => {}
        }
        Ok(self.clone())
    }

    /// Persists at [`StorageLevel::MEMORY_ONLY`], as Spark's `RDD.cache` does.
    ///
    /// # Errors
    /// It is persisted at another level.
    pub fn cache(&self) -> Result<Self, Error> {
        self.persist(StorageLevel::MEMORY_ONLY)
    }

    /// Removes its blocks and keeps its lineage. It returns at once: a block that an action is
    /// reading goes when that read ends. The row counts and hashes of first results are forgotten.
    pub fn unpersist(&self) {
        self.release();
    }

    /// Like [`Dataset::unpersist`], but waits until the memory and files are gone.
    ///
    /// # Errors
    /// [`Error::StillRead`], in place of waiting inside an action or on a rayon thread.
    pub fn unpersist_and_wait(&self) -> Result<(), Error> {
        let pending_releases = self.release();
        while !pending_releases.iter().all(|is_gone| is_gone()) {
            if nesting::is_running() || rayon::current_thread_index().is_some() {
                return Err(Error::StillRead { dataset: self.header().describe() });
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Unpersists, and returns a check for each unpersist still in progress. A check returns `true` once the blocks
    /// that it removed, and their readers, are gone.
    fn release(&self) -> Vec<Arc<dyn Fn() -> bool + Send + Sync>> {
        let mut settings = self.header().settings();
        settings.history.forget_outcomes();
        settings.runs.restart();
        let readers = settings.level.take().as_ref().map(Arc::downgrade).unwrap_or_default();
        drop(settings);
        self.node.update_barrier();
        let blocks_are_gone = self.header().store.remove_dataset_watching(self.id());
        let mut settings = self.header().settings();
        settings.pending_releases.push(Arc::new(move || readers.strong_count() == 0 && blocks_are_gone()));
        settings.pending_releases.retain(|is_gone| !is_gone());
        settings.pending_releases.clone()
    }
}

impl<T: Record> Clone for Dataset<T> {
    fn clone(&self) -> Self {
        Self { node: Arc::clone(&self.node) }
    }
}

impl<T: Record> fmt::Debug for Dataset<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({}, {} partitions, {})", self.header().describe(), self.partitions(), self.level())
    }
}
