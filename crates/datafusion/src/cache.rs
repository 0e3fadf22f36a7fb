//! One cached plan: where its blocks go, how large they are, and how they are got back when lost.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, exec_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use offheap::codec::ArrowColumns;
use offheap::{BlockId, BlockManager, Blocks, DatasetId, StorageLevel};

use crate::blocking::in_place;
use crate::by_partition::Partition;
use crate::lineage::Lineage;
use crate::repeatability::{self, Repeatability};
use crate::segment::Segment;
use crate::whole::Whole;

/// Larger segments would save little, and each partition that is being filled holds one on the heap.
const LARGEST_SEGMENT: usize = 16 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(crate) store: BlockManager,
    pub(crate) level: StorageLevel,
}

pub(crate) struct Cache {
    pub(crate) dataset: DatasetId,
    pub(crate) schema: SchemaRef,
    pub(crate) lineage: Arc<Lineage>,
    pub(crate) target: Target,
    pub(crate) codec: ArrowColumns,
    pub(crate) repeatability: Repeatability,
    pub(crate) contents: Contents,
    pub(crate) partitions: usize,
    pub(crate) segment_bytes: usize,
    /// The store is sure to have room to read a column of this size.
    pub(crate) column_bytes: usize,
    estimate: Statistics,
    blocks_named: AtomicU32,
}

pub(crate) enum Contents {
    ByPartition(Vec<Partition>),
    Whole(Whole),
}

impl Cache {
    pub(crate) async fn plan(
        name: &str,
        schema: &SchemaRef,
        lineage: &Arc<Lineage>,
        target: &Target,
    ) -> Result<Arc<Self>> {
        let plan = lineage.instantiate().await?;
        let partitions = plan.output_partitioning().partition_count();
        let repeatability = match lineage.has_unfixed_source() {
            true => repeatability::UNKNOWN_SOURCE,
            false => repeatability::of(&lineage.plan, plan.as_ref())?,
        };
        let budget = target.store.stats().budget_bytes;
        // Rows with no columns are only counted, and never reach the codec.
        let placeholder = || Arc::new(Schema::new(vec![Field::new("", DataType::Null, true)]));
        let codec = ArrowColumns::new(if schema.fields().is_empty() { placeholder() } else { Arc::clone(schema) });
        Ok(Arc::new(Self {
            dataset: DatasetId::temporary(name),
            schema: Arc::clone(schema),
            lineage: Arc::clone(lineage),
            target: target.clone(),
            codec: codec.map_err(store_error)?,
            repeatability,
            contents: match repeatability {
                Repeatability::ByPartition => {
                    Contents::ByPartition((0..partitions).map(|_| Partition::default()).collect())
                }
                _ => Contents::Whole(Whole::default()),
            },
            partitions,
            segment_bytes: (budget / 8 / partitions.max(4)).min(LARGEST_SEGMENT),
            column_bytes: budget / 128,
            // With exact figures `count()` would be answered without a scan, and would not fill the cache.
            estimate: Statistics::clone(&*StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?)
                .to_inexact(),
            blocks_named: AtomicU32::new(0),
        }))
    }

    pub(crate) fn blocks(&self) -> Blocks<'_, ArrowColumns> {
        self.target.store.blocks(self.codec.clone())
    }

    pub(crate) fn new_block(&self) -> BlockId {
        self.dataset.partition(self.blocks_named.fetch_add(1, Ordering::Relaxed))
    }

    /// The source's estimate until every row has been seen, and then exact counts.
    pub(crate) fn statistics(&self) -> Statistics {
        let segments: Option<Vec<Vec<Arc<Segment>>>> = match &self.contents {
            Contents::ByPartition(partitions) => partitions.iter().map(Partition::all_segments).collect(),
            Contents::Whole(whole) => whole.segments(),
        };
        let mut statistics = self.estimate.clone();
        let Some(segments) = segments else { return statistics };
        let sum =
            |count: &dyn Fn(&Segment) -> usize| segments.iter().flatten().map(|segment| count(segment)).sum::<usize>();
        statistics.num_rows = Precision::Exact(sum(&Segment::rows));
        for (index, column) in statistics.column_statistics.iter_mut().enumerate() {
            column.null_count = Precision::Exact(sum(&|segment| segment.bounds.nulls(index)));
            column.byte_size = Precision::Exact(sum(&|segment| segment.column_bytes[index]));
        }
        statistics
    }

    pub(crate) fn differs(&self) -> DataFusionError {
        exec_datafusion_err!(
            "{} was computed again, and gave other rows than it first had; its source or a function has changed, so cache it anew",
            self.dataset
        )
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // Its segments remove their own blocks, but not the dataset's place in the store's report.
        let store = &self.target.store;
        let has_files = store.dataset_status(&self.dataset).iter().any(|(_, status)| status.disk_bytes > 0);
        let remove = || store.remove_dataset(&self.dataset);
        let _removed = if has_files { in_place(remove) } else { remove() };
    }
}

pub(crate) fn store_error<E: Into<offheap::Error>>(error: E) -> DataFusionError {
    DataFusionError::External(Box::new(error.into()))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
