//! One dataset in the lineage graph. A node opens a partition by reading it from the store if the dataset is
//! persisted, and by running its step otherwise. Computing a partition and storing it is called a *fill*.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::Scan;
use crate::codec::scan::Plan;
use crate::codec::{Digest, Records};
use crate::store::{Fault, Lineage, LineageFacts, Recipe};
use crate::{BlockId, BlockManager, DatasetId, Error, Origin, Reader, Record, StorageLevel};

use super::batch::Batch;
use super::cursor::Cursor;
use super::header::Header;
use super::history::Outcome;
use super::nesting;
use super::shortcut::Shortcut;
use super::stack::with_stack;

/// When this many cache misses are nested, the persisted ancestors are filled in a loop instead of by recursion.
const MAX_NESTED_MISSES: usize = 32;
/// How long a rayon thread waits for another thread's fill that shows no progress, before it computes the partition
/// itself.
const STALL_TIMEOUT: Duration = Duration::from_millis(250);
/// The same timeout for a partition whose second computation would be an error.
const NON_REPEATABLE_STALL_TIMEOUT: Duration = Duration::from_secs(60);

thread_local! {
    static NESTED_MISSES: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Node<T: Record> {
    pub(super) header: Header,
    /// `None` only while the node is being dropped.
    step: Mutex<Option<Arc<Step<T>>>>,
}

/// How partitions are computed.
pub(super) struct Step<T: Record> {
    pub(super) links: Arc<Links>,
    /// Starts computing a partition, given its id (to name in errors) and its number.
    open: Box<dyn Fn(BlockId, u32) -> Result<Cursor<T>, Error> + Send + Sync>,
    /// Only a union has one.
    pub(super) shortcut: Option<Shortcut<Node<T>>>,
}

pub(super) struct Links {
    pub(super) label: String,
    pub(super) parents: Vec<Arc<dyn AnyNode>>,
    /// For a partition, the index of a parent and a partition of that parent that it is sure to read, if any is
    /// known.
    first_input: Box<dyn Fn(u32) -> Option<(usize, u32)> + Send + Sync>,
}

pub(super) trait AnyNode: Send + Sync {
    fn header(&self) -> &Header;
    fn links(&self) -> Arc<Links>;
    /// An ancestor and one of its partitions that `partition` is sure to read, if any is known. No dataset in between
    /// is persisted.
    fn first_input(&self, partition: u32) -> Option<(Arc<dyn AnyNode>, u32)>;
    /// Computes and stores a partition, and says whether it was kept.
    fn fill(self: Arc<Self>, partition: u32) -> Result<bool, Error>;
}

impl<T: Record> Step<T> {
    pub(super) fn new(
        label: impl Into<String>,
        parents: Vec<Arc<dyn AnyNode>>,
        first_input: impl Fn(u32) -> Option<(usize, u32)> + Send + Sync + 'static,
        open: impl Fn(BlockId, u32) -> Result<Cursor<T>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self {
            links: Arc::new(Links { label: label.into(), parents, first_input: Box::new(first_input) }),
            open: Box::new(open),
            shortcut: None,
        }
    }

    fn follow_shortcut(&self, partition: u32) -> Option<(Arc<Node<T>>, u32)> {
        self.shortcut.as_ref()?.follow(partition)
    }

    fn open_partition(&self, dataset: &DatasetId, partition: u32) -> Result<Cursor<T>, Error> {
        match self.follow_shortcut(partition) {
            Some((ancestor, partition)) => ancestor.open(partition),
            None => (self.open)(dataset.partition(partition), partition),
        }
    }
}

impl<T: Record> Node<T> {
    pub(super) fn new(store: &BlockManager, partitions: u32, step: Step<T>) -> Arc<Self> {
        let depth = step.links.parents.iter().map(|parent| parent.header().depth + 1).max().unwrap_or(0);
        let has_non_repeatable_input =
            step.links.parents.iter().any(|parent| parent.header().settings().must_compute_once());
        let header = Header::new(store, partitions, depth, has_non_repeatable_input);
        Arc::new(Self { header, step: Mutex::new(Some(Arc::new(step))) })
    }

    /// Cuts the lineage. The ancestors go once no computation is using the old step.
    pub(super) fn replace_step(&self, step: Step<T>) {
        self.header.settings().is_checkpointed = true;
        self.update_barrier();
        let _old = self.step.lock().unwrap_or_else(PoisonError::into_inner).replace(Arc::new(step));
        let mut settings = self.header.settings();
        (settings.history.is_non_repeatable, settings.has_non_repeatable_input) = (false, false);
        drop(settings);
        self.header.store.make_recomputable(self.header.id());
    }

    pub(super) fn shortcut(&self) -> Option<Shortcut<Self>> {
        self.step().shortcut.clone()
    }

    /// Raises or lifts a union's barrier. Call it after changing a setting that `Settings::must_see_reads` depends on.
    pub(super) fn update_barrier(&self) {
        let shortcut = self.shortcut();
        let mut settings = self.header.settings();
        if !settings.must_see_reads() {
            settings.barrier = None;
        } else if settings.barrier.is_none() {
            settings.barrier = shortcut.as_ref().map(Shortcut::barrier);
        }
    }

    pub(super) fn open(self: &Arc<Self>, partition: u32) -> Result<Cursor<T>, Error> {
        with_stack(|| {
            let Some(level) = self.header.settings().level.clone() else { return self.compute(partition, false) };
            let mut read = StoredRead { reader: self.read(partition, &level)?, _level: level, _node: Arc::clone(self) };
            Ok(Cursor::new(move || read.next_batch()))
        })
    }

    /// Runs `task` on a scan of one partition.
    pub(super) fn scan<R>(
        self: &Arc<Self>,
        partition: u32,
        plan: Plan,
        task: impl FnOnce(&mut Scan<'_, Records<T>>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let level = self.header.settings().level.clone();
        task(&mut match &level {
            Some(level) => self.read(partition, level)?.scan_by(plan),
            None => {
                let source = Box::new(self.compute(partition, false)?);
                Scan::of_source(Records::new(), self.header.id().partition(partition), source, plan)
            }
        })
    }

    fn step(&self) -> Arc<Step<T>> {
        self.step.lock().unwrap_or_else(PoisonError::into_inner).clone().expect("it is not being dropped")
    }

    fn read(self: &Arc<Self>, partition: u32, level: &Arc<StorageLevel>) -> Result<Reader<'static, Records<T>>, Error> {
        let (blocks, id) = (self.header.store.blocks(Records::new()), self.header.id().partition(partition));
        if let Some(hit) = blocks.get_in_memory(&id) {
            return Ok(hit);
        }
        let settings = self.header.settings();
        let (is_non_repeatable, must_compute_once) = (settings.history.is_non_repeatable, settings.must_compute_once());
        drop(settings);
        // It may be an earlier process that computed it, and the read may find it damaged.
        if is_non_repeatable && self.header.store.status(&id).is_some() {
            self.header.settings().history.note_started(partition);
        } else if is_non_repeatable && self.was_lost(partition) {
            // Even an attempt to fill it would make the folder forget the loss.
            return Err(Error::NotRecomputable { dataset: self.header.describe(), partition });
        }
        let origin = if is_non_repeatable { Origin::Irreplaceable } else { Origin::Recomputable };
        let patience = if must_compute_once { NON_REPEATABLE_STALL_TIMEOUT } else { STALL_TIMEOUT };
        let node = Arc::clone(self);
        let produce = move || match node.compute_missing(partition) {
            Ok(cursor) => Ok(Box::new(cursor) as _),
            Err(error) => Err(Fault::Producer(error.into())),
        };
        let recipe = Recipe { origin, patience, ..Recipe::new(**level, Box::new(produce)) };
        let read = || blocks.compute_if_missing(&id, recipe);
        let will_fill_once = must_compute_once && !self.header.store.is_stored_or_claimed(&id);
        let reader = if will_fill_once { nesting::isolate_fill(read) } else { read() };
        // A checkpoint during the read made the stored blocks recomputable, but missed this one if it was still
        // being filled.
        if is_non_repeatable && !self.header.settings().history.is_non_repeatable {
            self.header.store.make_recomputable(self.header.id());
        }
        // An unpersist between reading the level and claiming the block missed this block, so remove it here.
        if !self.header.settings().level.as_ref().is_some_and(|current| current == level) {
            self.header.store.remove(&id);
        }
        reader
    }

    fn compute_missing(self: &Arc<Self>, partition: u32) -> Result<Cursor<T>, Error> {
        struct Restore(usize);

        impl Drop for Restore {
            fn drop(&mut self) {
                NESTED_MISSES.set(self.0);
            }
        }

        let outer = Restore(NESTED_MISSES.replace(NESTED_MISSES.get() + 1));
        // Only at powers of two: if the ancestors are evicted again, every level would otherwise refill them all.
        if outer.0 >= MAX_NESTED_MISSES && outer.0.is_power_of_two() {
            fill_ancestors(self.first_input(partition))?;
        }
        self.compute(partition, true)
    }

    fn compute(self: &Arc<Self>, partition: u32, is_persisted: bool) -> Result<Cursor<T>, Error> {
        let mut settings = self.header.settings();
        let may_start =
            settings.history.may_start(partition) && !(settings.history.is_non_repeatable && self.was_lost(partition));
        let checks_contents = settings.history.checks_contents;
        let repeat_started = (may_start && settings.runs.start(partition)).then(Instant::now);
        drop(settings);
        if !may_start {
            return Err(Error::NotRecomputable { dataset: self.header.describe(), partition });
        }
        let note_failure = move |node: &Self| node.header.settings().runs.fail(partition, repeat_started.is_some());
        let opened = self.step().open_partition(self.header.id(), partition);
        let mut cursor = opened.inspect_err(|_| note_failure(self))?;
        if let Some(started) = repeat_started {
            cursor = self.timed(cursor, started);
        }
        if !is_persisted && !checks_contents {
            return Ok(cursor);
        }
        let (node, mut rows, mut digest) = (Arc::clone(self), 0, checks_contents.then(|| Digest::new(T::schema())));
        Ok(Cursor::new(move || {
            let Some(batch) = cursor.take_batch().inspect_err(|_| note_failure(&node))? else {
                let outcome = Outcome { rows, digest: digest.as_ref().map(|digest| digest.sum) };
                let checked = node.header.settings().history.check(partition, outcome);
                let differs =
                    |difference| Error::RecomputeDiffers { dataset: node.header.describe(), partition, difference };
                return checked.map(|()| None).map_err(differs);
            };
            rows += batch.len() as u64;
            if let Some(digest) = &mut digest {
                batch.visit_while(|view| digest.add(&Records::<T>::new(), view).map(|()| true))?;
            }
            Ok(Some(batch))
        }))
    }

    /// Whether an earlier process computed the partition, and it did not come back.
    fn was_lost(&self, partition: u32) -> bool {
        let id = self.header.id().partition(partition);
        self.header.store.recovery().is_some_and(|recovery| recovery.lost_irreplaceable.binary_search(&id).is_ok())
    }

    pub(super) fn enrol(self: &Arc<Self>) {
        self.header.enrolled.call_once(|| self.header.store.enrol(self));
    }

    /// Adds the time since `opened`, and all that `cursor` takes, to the cost of recomputes.
    fn timed(self: &Arc<Self>, mut cursor: Cursor<T>, opened: Instant) -> Cursor<T> {
        self.enrol();
        let node = Arc::clone(self);
        let add_time_since = move |started: Instant| node.header.settings().runs.recompute_time += started.elapsed();
        add_time_since(opened);
        Cursor::new(move || {
            let started = Instant::now();
            let batch = cursor.take_batch();
            add_time_since(started);
            batch
        })
    }
}

/// Fills the missing persisted ancestors of a partition oldest first, so that each finds its input
/// stored and none waits inside another.
fn fill_ancestors(mut next: Option<(Arc<dyn AnyNode>, u32)>) -> Result<(), Error> {
    let mut missing = Vec::new();
    while let Some((parent, input)) = next {
        let header = parent.header();
        if header.settings().level.is_some() {
            if header.store.status(&header.id().partition(input)).is_some() {
                break;
            }
            missing.push((Arc::clone(&parent), input));
        }
        next = parent.first_input(input);
    }
    while let Some((ancestor, partition)) = missing.pop()
        && ancestor.fill(partition)?
    {}
    Ok(())
}

impl<T: Record> AnyNode for Node<T> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn links(&self) -> Arc<Links> {
        Arc::clone(&self.step().links)
    }

    fn first_input(&self, partition: u32) -> Option<(Arc<dyn AnyNode>, u32)> {
        let step = self.step();
        if let Some((ancestor, input)) = step.follow_shortcut(partition) {
            return Some((ancestor, input));
        }
        let (parent, input) = (step.links.first_input)(partition)?;
        Some((Arc::clone(&step.links.parents[parent]), input))
    }

    fn fill(self: Arc<Self>, partition: u32) -> Result<bool, Error> {
        let Some(level) = self.header.settings().level.clone() else { return Ok(true) };
        Ok(self.read(partition, &level)?.placement().is_some())
    }
}

impl<T: Record> Lineage for Node<T> {
    fn facts(&self) -> LineageFacts {
        let mut parents: Vec<_> = self.links().parents.iter().map(|parent| parent.header().id().clone()).collect();
        // A shortcut's target is read directly, so this dataset's recomputes explain the target's, as they do a parent's.
        parents.extend(self.shortcut().and_then(|shortcut| shortcut.target()).map(|target| target.header.id().clone()));
        let settings = self.header.settings();
        LineageFacts {
            id: self.header.id().clone(),
            name: settings.name.clone(),
            partitions: self.header.partitions,
            level: settings.level.as_deref().copied(),
            parents,
            computed: settings.runs.computed(),
            passes: settings.runs.passes(),
            recomputes: settings.runs.recomputes,
            recompute_time: settings.runs.recompute_time,
        }
    }
}

impl<T: Record> Drop for Node<T> {
    fn drop(&mut self) {
        // A dataset with a version can be built again, and then finds its blocks.
        if self.header.settings().level.is_some() && !self.header.id().persists() {
            self.header.store.remove_dataset(self.header.id());
        }
        let step = self.step.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        with_stack(|| drop(step));
    }
}

/// The fields are in the order in which they must be dropped.
struct StoredRead<T: Record> {
    reader: Reader<'static, Records<T>>,
    _level: Arc<StorageLevel>,
    _node: Arc<Node<T>>,
}

impl<T: Record> StoredRead<T> {
    fn next_batch(&mut self) -> Result<Option<Batch<T>>, Error> {
        Ok(self.reader.next_chunk()?.map(Batch::Chunk))
    }
}
