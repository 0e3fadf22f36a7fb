//! The peer: a `MemTable` that tells the planner what the cache does, so that both get the same joins.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::datasource::{MemTable, TableType};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use datafusion::prelude::{DataFrame, Expr};

#[derive(Debug)]
pub struct InformedMemTable {
    table: MemTable,
    /// Only its statistics are used.
    cached: Arc<dyn TableProvider>,
    /// Each allocation counts once, however many arrays share it.
    pub bytes: usize,
}

impl InformedMemTable {
    /// Holds what `DataFrame::cache` would.
    pub async fn load(frame: DataFrame, cached: Arc<dyn TableProvider>) -> Self {
        let (schema, partitions) = (Arc::clone(frame.schema().inner()), frame.collect_partitioned().await.unwrap());
        let arrays = partitions.iter().flatten().flat_map(RecordBatch::columns);
        let buffers = arrays.flat_map(|array| array.to_data().buffers().to_vec());
        let sizes: HashMap<_, _> = buffers.map(|buffer| (buffer.data_ptr(), buffer.capacity())).collect();
        Self { bytes: sizes.values().sum(), table: MemTable::try_new(schema, partitions).unwrap(), cached }
    }
}

fn source_of(plan: &Arc<dyn ExecutionPlan>) -> &Arc<dyn DataSource> {
    plan.downcast_ref::<DataSourceExec>().unwrap().data_source()
}

#[async_trait]
impl TableProvider for InformedMemTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let memory = Arc::clone(source_of(&self.table.scan(state, projection, &[], None).await?));
        let cached = Arc::clone(source_of(&self.cached.scan(state, projection, &[], None).await?));
        Ok(DataSourceExec::from_data_source(InformedSource { memory, cached }))
    }
}

#[derive(Debug)]
struct InformedSource {
    memory: Arc<dyn DataSource>,
    cached: Arc<dyn DataSource>,
}

impl DataSource for InformedSource {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.memory.open(partition, context)
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.memory.fmt_as(format, f)
    }

    fn output_partitioning(&self) -> Partitioning {
        self.memory.output_partitioning()
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        self.memory.eq_properties()
    }

    fn scheduling_type(&self) -> SchedulingType {
        self.memory.scheduling_type()
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.cached.partition_statistics(partition)
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        let both = self
            .memory
            .try_swapping_with_projection(projection)?
            .zip(self.cached.try_swapping_with_projection(projection)?);
        Ok(both.map(|(memory, cached)| Arc::new(Self { memory, cached }) as _))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.memory.apply_expressions(visit)
    }
}
