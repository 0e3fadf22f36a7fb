//! One cached plan: where its blocks go, how large they are, and how they are computed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use offheap::codec::ArrowColumns;
use offheap::{BlockId, BlockManager, Blocks, DatasetId, StorageLevel};

use crate::lineage::{Lineage, Repeatability};
use crate::runtime::store_error;

/// Larger segments would save little, and each partition that is being filled holds one on the heap.
const LARGEST_SEGMENT: usize = 16 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(crate) store: BlockManager,
    pub(crate) level: StorageLevel,
}

pub(crate) struct Dataset {
    pub(crate) id: DatasetId,
    pub(crate) schema: SchemaRef,
    pub(crate) lineage: Arc<Lineage>,
    pub(crate) target: Target,
    pub(crate) repeatability: Repeatability,
    pub(crate) partitions: usize,
    pub(super) codec: ArrowColumns,
    pub(super) segment_bytes: usize,
    /// The store is sure to have room to read a column of this size.
    pub(super) column_bytes: usize,
    blocks_named: AtomicU32,
}

impl Dataset {
    /// `plan` is an instance of the lineage.
    pub(crate) fn new(
        name: &str,
        schema: &SchemaRef,
        lineage: &Arc<Lineage>,
        plan: &dyn ExecutionPlan,
        target: &Target,
    ) -> Result<Self> {
        let (partitions, budget) = (plan.output_partitioning().partition_count(), target.store.stats().budget_bytes);
        // Rows with no columns are only counted, and never reach the codec.
        let placeholder = || Arc::new(Schema::new(vec![Field::new("", DataType::Null, true)]));
        let codec = ArrowColumns::new(if schema.fields().is_empty() { placeholder() } else { Arc::clone(schema) });
        Ok(Self {
            id: DatasetId::temporary(name),
            schema: Arc::clone(schema),
            lineage: Arc::clone(lineage),
            target: target.clone(),
            repeatability: lineage.repeatability(plan)?,
            partitions,
            codec: codec.map_err(store_error)?,
            segment_bytes: (budget / 8 / partitions.max(4)).min(LARGEST_SEGMENT),
            column_bytes: budget / 128,
            blocks_named: AtomicU32::new(0),
        })
    }

    pub(super) fn blocks(&self) -> Blocks<'_, ArrowColumns> {
        self.target.store.blocks(self.codec.clone())
    }

    pub(super) fn new_block(&self) -> BlockId {
        self.id.partition(self.blocks_named.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn differs(&self) -> DataFusionError {
        exec_datafusion_err!(
            "{} was computed again, and gave other rows than it first had; its source or a function has changed, so cache it anew",
            self.id
        )
    }
}

impl Drop for Dataset {
    fn drop(&mut self) {
        // Its segments have removed their own blocks, but not the dataset's place in the store's report.
        self.target.store.remove_dataset(&self.id);
    }
}
