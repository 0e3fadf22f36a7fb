//! Scanning a cache whose partitions cannot be run alone, such as a join's. One run of the whole plan fills it. If a
//! segment is lost, all are computed again, and the new run may put the rows in other partitions and another order.
//!
//! So when a scan meets a damaged file, the partition that met it takes the whole scan over. The others end, and it
//! gives the rows of the new run less those of the segments that any partition has begun to give.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::execute_stream_partitioned;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use offheap::Origin;
use offheap::column::Filter;

use crate::lineage::Repeatability;
use crate::runtime::{in_own_task, lock, store_error};
use crate::segment::{BlockReader, Computed, Cutter, Dataset, Segment};

use super::remainder::Remainder;
use super::request::Request;
use super::segment::SegmentRead;

/// The segments of each partition of one run.
type Run = Arc<Vec<Vec<Arc<Segment>>>>;
pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Whole {
    dataset: Arc<Dataset>,
    filling: tokio::sync::Mutex<()>,
    stored: Mutex<Option<Run>>,
    /// Of the first run that was stored.
    digest: Mutex<Option<u64>>,
}

/// What one partition of a scan has yet to read.
#[derive(Default)]
struct Unread {
    segments: VecDeque<(Arc<Segment>, Option<BlockReader>)>,
    /// If the run found no room: the segment that was refused, and the rest of the partition.
    refused: Option<Computed>,
    rest: Option<Cutter>,
}

/// What the partitions of one scan share so that one of them can take it over.
struct Progress {
    run: Run,
    /// The segments that they have begun to give. It is `None` once the scan is taken over.
    begun: Mutex<Option<Vec<Arc<Segment>>>>,
}

struct WholeScan {
    whole: Arc<Whole>,
    request: Arc<Request>,
    unread: Unread,
    /// `None` if a lost segment fails the scan.
    progress: Option<Arc<Progress>>,
    current: Batches,
}

impl Whole {
    pub(super) fn new(dataset: &Arc<Dataset>) -> Self {
        Self {
            dataset: Arc::clone(dataset),
            filling: Default::default(),
            stored: Mutex::default(),
            digest: Mutex::default(),
        }
    }

    pub(super) fn stored_run(&self) -> Option<Run> {
        lock(&self.stored).clone()
    }

    /// All the partitions of a scan.
    pub(super) async fn scan(self: Arc<Self>, request: Arc<Request>) -> Result<Vec<Batches>> {
        let (partitions, run) = self.find_or_fill(&request, None).await?;
        let may_recover = self.dataset.repeatability == Repeatability::Whole && self.origin() == Origin::Irreplaceable;
        let progress =
            run.filter(|_| may_recover).map(|run| Arc::new(Progress { run, begun: Some(Vec::new()).into() }));
        Ok(partitions.into_iter().map(|unread| self.batches(unread, &request, progress.clone())).collect())
    }

    fn batches(self: &Arc<Self>, unread: Unread, request: &Arc<Request>, progress: Option<Arc<Progress>>) -> Batches {
        let (whole, request, current) = (Arc::clone(self), Arc::clone(request), stream::empty().boxed());
        let scan = WholeScan { whole, request, unread, progress, current };
        stream::try_unfold(scan, |mut scan| async { Ok(scan.next().await?.map(|batch| (batch, scan))) }).boxed()
    }

    /// The partitions of a run other than the `damaged` one, and the run if all of it is stored.
    async fn find_or_fill(&self, request: &Request, damaged: Option<&Run>) -> Result<(Vec<Unread>, Option<Run>)> {
        let find = || {
            let run = self.stored_run().filter(|run| !damaged.is_some_and(|damaged| Arc::ptr_eq(run, damaged)))?;
            Some((run.iter().map(|segments| self.secure(segments)).collect::<Option<_>>()?, Some(run)))
        };
        if let Some(found) = find() {
            return Ok(found);
        }
        let _filling = self.filling.lock().await;
        if let Some(found) = find() {
            return Ok(found);
        }
        // Its room is needed for the new run. It is bound to a name so that it is dropped after the lock is released.
        let stale = lock(&self.stored).take();
        drop(stale);
        self.fill(request).await
    }

    /// `None` if a segment is known to be lost.
    fn secure(&self, segments: &[Arc<Segment>]) -> Option<Unread> {
        let secure = |segment: &Arc<Segment>| match self.origin() {
            Origin::Recomputable => Some((Arc::clone(segment), Some(segment.pin()?))),
            _ if self.dataset.repeatability == Repeatability::Whole && !segment.is_stored() => None,
            _ => Some((Arc::clone(segment), None)),
        };
        Some(Unread { segments: segments.iter().map(secure).collect::<Option<_>>()?, ..Unread::default() })
    }

    /// A scan must not lose a segment to eviction. With a disk the store sees to that, and without one the scan pins them all.
    fn origin(&self) -> Origin {
        match self.dataset.repeatability {
            Repeatability::Whole if !self.dataset.target.level.uses_disk() => Origin::Recomputable,
            _ => Origin::Irreplaceable,
        }
    }

    async fn fill(&self, request: &Request) -> Result<(Vec<Unread>, Option<Run>)> {
        let dataset = &self.dataset;
        let (plan, context) = (dataset.lineage.instantiate().await?, dataset.lineage.context());
        let streams = execute_stream_partitioned(plan, Arc::clone(&context))?;
        if streams.len() != dataset.partitions {
            return Err(dataset.differs());
        }
        let cutters = streams.into_iter().map(|stream| Cutter::new(stream, Arc::clone(&context)));
        let fills = cutters.map(|cutter| in_own_task(fill_partition(Arc::clone(dataset), self.origin(), cutter)));
        let partitions = try_join_all(fills).await?;
        request.computed_segments.add(partitions.iter().map(|unread| unread.segments.len()).sum());
        if partitions.iter().any(|unread| unread.refused.is_some()) {
            return Ok((partitions, None));
        }
        let segments_of = |unread: &Unread| unread.segments.iter().map(|(segment, _)| Arc::clone(segment)).collect();
        let run: Run = Arc::new(partitions.iter().map(segments_of).collect());
        let digest = run.iter().flatten().map(|segment| segment.digest.in_any_order).fold(0, u64::wrapping_add);
        if *lock(&self.digest).get_or_insert(digest) != digest {
            return Err(dataset.differs());
        }
        *lock(&self.stored) = Some(Arc::clone(&run));
        Ok((partitions, Some(run)))
    }

    /// The rows that a scan still owes, from a new run.
    async fn take_over(
        self: Arc<Self>,
        request: Arc<Request>,
        damaged: Run,
        begun: Vec<Arc<Segment>>,
    ) -> Result<Batches> {
        // Rows that are equal in these columns are alike to the scan, so it does not matter which of them it has given.
        let wider = Arc::new(request.with_tested_columns(&self.dataset.schema)?);
        let memory = MemoryConsumer::new(format!("repair of {}", self.dataset.id));
        let mut remainder = Remainder::new(memory.register(self.dataset.lineage.context().memory_pool()));
        for segment in begun {
            let mut read = SegmentRead::new(segment, &wider, None)?;
            while let Some(batch) = read.next(&wider).await.map_err(|error| self.lost(error))? {
                remainder.note_given(&batch).map_err(|error| self.lost(error))?;
            }
        }
        let (partitions, _) = self.find_or_fill(&request, Some(&damaged)).await?;
        let batches = stream::select_all(partitions.into_iter().map(|unread| self.batches(unread, &wider, None)));
        Ok(batches.map(move |batch| request.select(&remainder.of(batch?)?, &Filter::all())).boxed())
    }

    fn lost(&self, error: DataFusionError) -> DataFusionError {
        let advice = match self.dataset.repeatability {
            Repeatability::None(cause) => {
                format!("its plan has {cause}, so it cannot be computed again; cache it anew")
            }
            _ => "the next query will compute it again".to_owned(),
        };
        error.context(format!("a block of {} is lost, and {advice}", self.dataset.id))
    }
}

impl WholeScan {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.current.try_next().await? {
                return Ok(Some(batch));
            }
            tokio::task::coop::consume_budget().await;
            let next = match self.unread.segments.pop_front() {
                Some((segment, pin)) => self.begin(SegmentRead::new(segment, &self.request, pin)?).await?,
                None => self.compute().await?,
            };
            let Some(next) = next else { return Ok(None) };
            self.current = next;
        }
    }

    /// `None` if another partition has taken the scan over.
    async fn begin(&mut self, mut read: SegmentRead) -> Result<Option<Batches>> {
        let (whole, request) = (Arc::clone(&self.whole), Arc::clone(&self.request));
        if let Some(progress) = self.progress.clone() {
            if read.load_file(&request).await.is_err() {
                let Some(begun) = lock(&progress.begun).take() else { return Ok(None) };
                (self.unread, self.progress) = (Unread::default(), None);
                drop(read);
                // It may hold the lock for filling, so it must not wait for this scan's consumer.
                return in_own_task(whole.take_over(request, Arc::clone(&progress.run), begun)).await.map(Some);
            }
            let begun = &mut *lock(&progress.begun);
            let Some(begun) = begun else { return Ok(None) };
            // A segment that gives nothing need not be read again: its rows in the new run fail the filter as well.
            begun.extend(read.may_give_rows().then(|| Arc::clone(&read.segment)));
        }
        let batches = stream::try_unfold((read, request), |(mut read, request)| async {
            Ok(read.next(&request).await?.map(|batch| (batch, (read, request))))
        });
        Ok(Some(batches.map_err(move |error| whole.lost(error)).boxed()))
    }

    /// The next segment of those that found no room.
    async fn compute(&mut self) -> Result<Option<Batches>> {
        let computed = match (self.unread.refused.take(), &mut self.unread.rest) {
            (None, Some(rest)) => rest.next_segment(&self.whole.dataset).await?,
            (refused, _) => refused,
        };
        let Some(computed) = computed else { return Ok(None) };
        self.request.computed_segments.add(1);
        let filter = self.request.filter();
        let batches: Vec<_> = computed.batches.iter().map(|batch| self.request.select(batch, &filter)).collect();
        Ok(Some(stream::iter(batches).boxed()))
    }
}

async fn fill_partition(dataset: Arc<Dataset>, origin: Origin, mut cutter: Cutter) -> Result<Unread> {
    let mut unread = Unread::default();
    while let Some(computed) = cutter.next_segment(&dataset).await? {
        let segment = Segment::describe(&dataset, &computed);
        let kept = segment.store(&computed, origin).await?;
        if let (Err(reason), Repeatability::None(cause)) = (&kept, dataset.repeatability) {
            return Err(store_error(reason.clone()).context(format!(
                "{} must be kept whole, because its plan has {cause}, and level {} has no room for it; give it a level with disk, or more room",
                dataset.id, dataset.target.level
            )));
        }
        let pin = (origin == Origin::Recomputable).then(|| segment.pin());
        if kept.is_err() || matches!(pin, Some(None)) {
            return Ok(Unread { refused: Some(computed), rest: Some(cutter), ..unread });
        }
        unread.segments.push_back((segment, pin.flatten()));
    }
    Ok(unread)
}
