//! Runs the timed passes over one storage level, and gathers their figures.

use std::fmt;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::codec::{Digest, Input};
use crate::column::{ColumnRef, Filter};
use crate::row::Layout;
use crate::store::plan_for;
use crate::{BlockManager, BoxError, Builder, DatasetId, Error, Pinned, Placement, Reader, StorageLevel};

use super::Tabular;
use super::packed::{PackedColumn, Tally};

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
    selective: Option<(Vec<ColumnRef>, Filter)>,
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
    /// The median time of the [selective scan](Trial::selective), and the rows that it gave.
    pub selective: Option<(Duration, u64)>,
    /// What a cached row took where it was read from: in memory with its bookkeeping, or else on disk. `None` if no
    /// row was cached.
    pub bytes_per_row: Option<f64>,
    /// Each column, if any cached rows were packed by column.
    pub packed_columns: Vec<PackedColumn>,
    /// What the cached partitions took of the budget in the end, bookkeeping included.
    pub memory_bytes: usize,
    /// What the cached partitions took of the disk quota.
    pub disk_bytes: u64,
    /// The share of partitions that were in memory or on disk.
    pub fraction_cached: f64,
    /// Partitions read from memory or disk, over the passes after the first that read every value.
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
            selective: None,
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

    /// Also times as many passes that [scan](Reader::scan) these columns under this filter.
    pub fn selective(self, columns: impl IntoIterator<Item: Into<ColumnRef>>, filter: Filter) -> Self {
        Self { selective: Some((columns.into_iter().map(Into::into).collect(), filter)), ..self }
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
    /// A count is zero, the selective scan does not suit the columns, the producer fails, or the store does. A spill that fails is an error here,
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
        let plan = self.selective.as_ref().map(|(columns, filter)| plan_for(&codec, columns.iter().cloned(), filter));
        let (plan, store) = (plan.transpose()?, self.store.clone().build()?);
        let (blocks, dataset) = (store.blocks(codec.clone()).layout(self.layout), DatasetId::rdd(0));
        let (empty_bytes, reads) = (store.stats().used_bytes, AtomicU64::new(0));
        let all_reads = u64::from(self.partitions) * (u64::from(self.passes) * (1 + u64::from(plan.is_some())) + 2);
        (self.on_progress)(0, all_reads);
        let with_reader = |partition: u32, visit: &mut dyn FnMut(Reader<'_, C>) -> Result<(), Error>| {
            visit(blocks.try_get_or_compute(dataset.partition(partition), level, || produce(partition))?)?;
            (self.on_progress)(reads.fetch_add(1, Ordering::Relaxed) + 1, all_reads);
            store.stats().last_disk_failure.map_or(Ok(()), Err)
        };
        let read = |partition: u32, visit: &mut dyn FnMut(&Pinned<C>) -> Result<(), Error>| {
            with_reader(partition, &mut |mut reader| {
                while let Some(chunk) = reader.next_chunk()? {
                    visit(&chunk)?;
                }
                Ok(())
            })
        };
        let read_all = |sum: &mut u64, partition| {
            read(partition, &mut |chunk| {
                *sum = sum.wrapping_add(scan(chunk));
                Ok(())
            })
        };

        let (fill, _) = self.timed_passes(&store, 1, read_all)?;
        let filled = store.stats();
        let (scan, _) = self.timed_passes(&store, self.passes, read_all)?;
        let scanned = store.stats();
        let cached = (0..self.partitions).filter_map(|partition| store.status(&dataset.partition(partition)));
        let (cached_rows, on_disk_alone) = cached.fold((0, 0), |(rows, bytes), block| {
            (rows + block.items, bytes + if block.placement == Placement::Disk { block.disk_bytes } else { 0 })
        });

        let selective = plan.map(|plan| {
            self.timed_passes(&store, self.passes, |rows, partition| {
                with_reader(partition, &mut |reader| {
                    let mut scan = reader.scan_by(plan.clone());
                    while let Some(batch) = scan.next_batch()? {
                        *rows += black_box(batch).len() as u64;
                    }
                    Ok(())
                })
            })
        });
        let (selective, mut packed) = (selective.transpose()?, Tally::default());
        for partition in 0..self.partitions {
            let reader = blocks.get(&dataset.partition(partition))?;
            reader.map(|reader| reader.describe_groups(|column| packed.add(column))).transpose()?;
        }

        let new_digest = || Digest::new(codec.columns());
        let add_chunk =
            |digest: &mut Digest, chunk: &Pinned<C>| Ok(chunk.try_for_each(|item| digest.add(&codec, item))?);
        let mut digest = new_digest();
        for part in
            self.each_partition(new_digest, |digest, partition| read(partition, &mut |chunk| add_chunk(digest, chunk)))?
        {
            digest.merge(&part);
        }
        let memory_bytes = scanned.used_bytes.saturating_sub(empty_bytes);
        Ok(Measurement {
            fill,
            scan,
            selective,
            bytes_per_row: (cached_rows > 0).then(|| (memory_bytes as u64 + on_disk_alone) as f64 / cached_rows as f64),
            packed_columns: packed.columns(),
            memory_bytes,
            disk_bytes: scanned.disk_bytes,
            fraction_cached: scanned.blocks as f64 / f64::from(self.partitions),
            hits: scanned.memory_hits + scanned.disk_hits - filled.memory_hits - filled.disk_hits,
            recomputes: scanned.computes - filled.computes,
            rows: digest.rows,
            nulls: digest.nulls,
            digest: digest.sum,
        })
    }

    /// The median time of `count` passes, and the sum that the last one's visits made.
    fn timed_passes(
        &self,
        store: &BlockManager,
        count: u32,
        visit: impl Fn(&mut u64, u32) -> Result<(), Error> + Sync,
    ) -> Result<(Duration, u64), Error> {
        let (mut times, mut sum) = (Vec::new(), 0);
        for _ in 0..count {
            if self.is_cold {
                store.forget_cached_files()?;
            }
            let started = Instant::now();
            sum = black_box(self.each_partition(|| 0, &visit)?.into_iter().fold(0, u64::wrapping_add));
            times.push(started.elapsed());
        }
        times.sort();
        Ok(((times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2, sum))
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
