//! Runs the timed passes over one storage level, and gathers their figures.

use std::fmt;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::codec::{Digest, Input};
use crate::row::Layout;
use crate::{BlockManager, BoxError, Builder, DatasetId, Error, Pinned, StorageLevel};

use super::Tabular;

/// How to measure a level: fill a new store, scan it several times, and then hash what it holds.
#[derive(Clone)]
#[must_use]
pub struct Trial {
    store: Builder,
    partitions: u32,
    passes: u32,
    threads: usize,
    layout: Layout,
    is_cold: bool,
    on_progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

/// What one level cost.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Measurement {
    /// The first pass, which computes, stores and scans each partition.
    pub fill: Duration,
    /// The median of the passes after it.
    pub scan: Duration,
    /// What the cached partitions took of the budget in the end, bookkeeping included.
    pub memory_bytes: usize,
    /// What the cached partitions took of the disk quota.
    pub disk_bytes: u64,
    /// The share of partitions that were in memory or on disk.
    pub fraction_cached: f64,
    /// Partitions read from memory or disk, over all the passes after the first.
    pub hits: u64,
    /// Partitions computed again in those passes.
    pub recomputes: u64,
    /// The rows of one pass.
    pub rows: u64,
    /// The nulls in each column.
    pub nulls: Vec<u64>,
    /// A hash of all values, in any order. Every level must give the same.
    pub digest: u64,
}

impl Trial {
    /// A trial over this many partitions. Each run builds a new store from `store`. By default it makes three timed
    /// passes after the fill, on all cores.
    pub fn new(store: Builder, partitions: u32) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            store,
            partitions,
            passes: 3,
            threads,
            layout: Layout::default(),
            is_cold: false,
            on_progress: Arc::new(|_, _| {}),
        }
    }

    /// The number of timed passes after the fill.
    pub fn passes(self, passes: u32) -> Self {
        Self { passes, ..self }
    }

    /// The number of threads that share each pass.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The layout of encoded rows.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Whether to drop the store's files from the page cache before each timed pass. Linux only.
    pub fn cold(self, is_cold: bool) -> Self {
        Self { is_cold, ..self }
    }

    /// Calls `report` with the number of partition reads done and the number planned: once when the store has been
    /// built, and then after each read.
    pub fn on_progress(self, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { on_progress: Arc::new(report), ..self }
    }

    /// Measures one level. `produce` computes a partition. `scan` is the work to time on each chunk,
    /// and returns anything that depends on the values it read, so that no read is optimised away.
    ///
    /// # Errors
    /// A count is zero, the producer fails, or the store does. A spill that fails is an error here,
    /// since the figures would otherwise be those of another level.
    pub fn run<C: Tabular, I, T, E>(
        &self,
        codec: C,
        level: StorageLevel,
        produce: impl Fn(u32) -> Result<I, E> + Sync,
        scan: impl Fn(&Pinned<C>) -> u64 + Sync,
    ) -> Result<Measurement, Error>
    where
        I: IntoIterator<Item = Result<T, E>, IntoIter: Send>,
        T: Input<C> + Send,
        E: Into<BoxError>,
    {
        if self.partitions == 0 || self.passes == 0 || self.threads == 0 {
            return Err(Error::Setting { reason: "a trial needs at least one partition, pass and thread".to_owned() });
        }
        let store = self.store.clone().build()?;
        let (blocks, dataset) = (store.blocks(codec.clone()).layout(self.layout), DatasetId::rdd(0));
        let (empty_bytes, reads) = (store.stats().used_bytes, AtomicU64::new(0));
        let all_reads = u64::from(self.partitions) * (u64::from(self.passes) + 2);
        (self.on_progress)(0, all_reads);
        let read = |partition: u32, visit: &mut dyn FnMut(&Pinned<C>) -> Result<(), Error>| {
            let mut reader = blocks.try_get_or_compute(dataset.partition(partition), level, || produce(partition))?;
            while let Some(chunk) = reader.next_chunk()? {
                visit(&chunk)?;
            }
            (self.on_progress)(reads.fetch_add(1, Ordering::Relaxed) + 1, all_reads);
            store.stats().last_disk_failure.map_or(Ok(()), Err)
        };
        let timed_pass = || {
            self.drop_cached_files(&store)?;
            let started = Instant::now();
            let scan_chunk = |sum: &mut u64, chunk: &Pinned<C>| {
                *sum = sum.wrapping_add(scan(chunk));
                Ok(())
            };
            black_box(
                self.each_partition(|| 0, |sum, partition| read(partition, &mut |chunk| scan_chunk(sum, chunk)))?,
            );
            Ok(started.elapsed())
        };

        let fill = timed_pass()?;
        let filled = store.stats();
        let mut passes: Vec<Duration> = (0..self.passes).map(|_| timed_pass()).collect::<Result<_, Error>>()?;
        passes.sort();
        let scanned = store.stats();

        let new_digest = || Digest::new(codec.columns());
        let add_chunk =
            |digest: &mut Digest, chunk: &Pinned<C>| Ok(chunk.try_for_each(|item| digest.add(&codec, item))?);
        let mut digest = new_digest();
        for part in
            self.each_partition(new_digest, |digest, partition| read(partition, &mut |chunk| add_chunk(digest, chunk)))?
        {
            digest.merge(&part);
        }
        Ok(Measurement {
            fill,
            scan: (passes[(passes.len() - 1) / 2] + passes[passes.len() / 2]) / 2,
            memory_bytes: scanned.used_bytes.saturating_sub(empty_bytes),
            disk_bytes: scanned.disk_bytes,
            fraction_cached: scanned.blocks as f64 / f64::from(self.partitions),
            hits: scanned.memory_hits + scanned.disk_hits - filled.memory_hits - filled.disk_hits,
            recomputes: scanned.computes - filled.computes,
            rows: digest.rows,
            nulls: digest.nulls,
            digest: digest.sum,
        })
    }

    fn drop_cached_files(&self, store: &BlockManager) -> Result<(), Error> {
        if self.is_cold { store.forget_cached_files() } else { Ok(()) }
    }

    /// Shares the partitions among the threads, and returns each thread's state. The first failure ends it.
    fn each_partition<S: Send>(
        &self,
        start: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, u32) -> Result<(), Error> + Sync,
    ) -> Result<Vec<S>, Error> {
        let (next, end) = (AtomicU64::new(0), u64::from(self.partitions));
        let work = || {
            let mut state = start();
            for partition in
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&partition| partition < end)
            {
                visit(&mut state, partition as u32).inspect_err(|_| next.store(end, Ordering::Relaxed))?;
            }
            Ok(state)
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..self.threads.min(self.partitions as usize)).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial")
            .field("store", &self.store)
            .field("partitions", &self.partitions)
            .finish_non_exhaustive()
    }
}
