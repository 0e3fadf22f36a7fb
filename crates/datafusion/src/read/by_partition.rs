//! Scanning a cache whose partitions repeat themselves one by one. Filling is the same as repairing:
//! a segment that cannot be read is taken from a run of its partition.

use std::sync::{Arc, Mutex, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use offheap::Origin;

use crate::runtime::{in_own_task, lock};
use crate::segment::{Computed, Cutter, Dataset, Segment};

use super::request::Request;
use super::segment::SegmentRead;

#[derive(Default)]
pub(super) struct Partition {
    manifest: Mutex<Manifest>,
    /// Scans that overlap share one run, which ends with the last of them.
    run: Mutex<Weak<Run>>,
}

#[derive(Default)]
struct Manifest {
    segments: Vec<Arc<Segment>>,
    is_complete: bool,
}

/// A running partition, and the number of its next segment. It is taken out while it advances, so a
/// failure or cancellation leaves nothing half-done behind.
type Run = tokio::sync::Mutex<Option<(Cutter, usize)>>;

enum Outcome {
    Computed(Arc<Segment>, Computed),
    /// Another scan stored it meanwhile.
    Stored,
    End,
}

impl Partition {
    pub(super) fn all_segments(&self) -> Option<Vec<Arc<Segment>>> {
        let manifest = lock(&self.manifest);
        manifest.is_complete.then(|| manifest.segments.clone())
    }

    /// `None` if no run has got that far, and `Some(None)` past the end.
    fn segment(&self, number: usize) -> Option<Option<Arc<Segment>>> {
        let manifest = lock(&self.manifest);
        manifest.segments.get(number).cloned().map(Some).or(manifest.is_complete.then_some(None))
    }

    /// Notes what a run gave as segment `number`, and checks it against what any earlier run did.
    fn record(
        &self,
        dataset: &Arc<Dataset>,
        number: usize,
        computed: Option<&Computed>,
    ) -> Result<Option<Arc<Segment>>> {
        if self.segment(number).is_none() {
            let described = computed.map(|computed| Segment::describe(dataset, computed));
            let mut manifest = lock(&self.manifest);
            if manifest.segments.len() == number && !manifest.is_complete {
                manifest.is_complete = described.is_none();
                manifest.segments.extend(described);
            }
        }
        let known = self.segment(number).flatten();
        let is_same = known.as_ref().map(|segment| segment.digest) == computed.map(|computed| computed.digest);
        if is_same { Ok(known) } else { Err(dataset.differs()) }
    }
}

pub(super) struct PartitionScan {
    dataset: Arc<Dataset>,
    partition: Arc<Partition>,
    index: usize,
    request: Arc<Request>,
    run: Arc<Run>,
    number: usize,
    read: Option<SegmentRead>,
}

impl PartitionScan {
    pub(super) fn new(dataset: Arc<Dataset>, partition: Arc<Partition>, index: usize, request: Arc<Request>) -> Self {
        let mut shared = lock(&partition.run);
        let run = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&run);
        drop(shared);
        Self { dataset, partition, index, request, run, number: 0, read: None }
    }

    pub(super) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        // Only one look back, or a disk that damages every file would keep this going for ever.
        let mut accepts_stored = true;
        loop {
            if self.read.is_none() {
                match self.partition.segment(self.number) {
                    Some(None) => return Ok(None),
                    Some(Some(segment)) => self.read = Some(SegmentRead::new(segment, &self.request, None)?),
                    None => {}
                }
            }
            if let Some(read) = &mut self.read {
                match read.next(&self.request).await {
                    Ok(Some(batch)) => return Ok(Some(batch)),
                    Ok(None) => {
                        (self.read, self.number, accepts_stored) = (None, self.number + 1, true);
                        tokio::task::coop::consume_budget().await;
                        continue;
                    }
                    // Whatever keeps the block from being read, its rows can be computed instead.
                    Err(_) => read.close(),
                }
            }
            accepts_stored = match self.compute(accepts_stored).await? {
                Outcome::Computed(segment, computed) => {
                    let mut read =
                        self.read.take().map_or_else(|| SegmentRead::new(segment, &self.request, None), Ok)?;
                    self.request.computed_segments.add(1);
                    read.resume_from(&computed, &self.request)?;
                    self.read = Some(read);
                    true
                }
                Outcome::Stored => false,
                Outcome::End => return Ok(None),
            };
        }
    }

    async fn compute(&mut self, accepts_stored: bool) -> Result<Outcome> {
        loop {
            let (dataset, partition, run) =
                (Arc::clone(&self.dataset), Arc::clone(&self.partition), Arc::clone(&self.run));
            match in_own_task(advance(dataset, partition, self.index, run, self.number, accepts_stored)).await? {
                Some(outcome) => return Ok(outcome),
                None => self.run = Arc::default(),
            }
        }
    }
}

/// Runs a partition up to segment `wanted`, storing the segments on the way that are missing. `None` if a new run
/// is needed, as when this one has gone past it.
async fn advance(
    dataset: Arc<Dataset>,
    partition: Arc<Partition>,
    index: usize,
    run: Arc<Run>,
    wanted: usize,
    accepts_stored: bool,
) -> Result<Option<Outcome>> {
    let mut run = run.lock().await;
    match partition.segment(wanted) {
        Some(None) => return Ok(Some(Outcome::End)),
        Some(Some(segment)) if accepts_stored && segment.is_stored() => return Ok(Some(Outcome::Stored)),
        _ if run.as_ref().is_some_and(|(_, next)| *next > wanted) => return Ok(None),
        _ => {}
    }
    let (mut cutter, mut number) = match run.take() {
        Some(running) => running,
        None => {
            let (plan, context) = (dataset.lineage.instantiate().await?, dataset.lineage.context());
            (Cutter::new(plan.execute(index, Arc::clone(&context))?, context), 0)
        }
    };
    loop {
        let known = partition.segment(number).flatten();
        let computed = cutter.next_segment_like(&dataset, known.as_ref().map(|known| &known.batch_rows[..])).await?;
        let segment = match partition.record(&dataset, number, computed.as_ref()) {
            // Another run has just cut this segment elsewhere. The next run will cut it there too.
            Err(_) if known.is_none() && partition.segment(number).flatten().is_some() => return Ok(None),
            recorded => recorded?,
        };
        let Some((segment, computed)) = segment.zip(computed) else { return Ok(Some(Outcome::End)) };
        if !segment.is_stored() {
            // A segment with no room is computed again when it is next needed.
            let _ = segment.store(&computed, Origin::Recomputable).await?;
        }
        number += 1;
        if number > wanted {
            *run = Some((cutter, number));
            return Ok(Some(Outcome::Computed(segment, computed)));
        }
    }
}
