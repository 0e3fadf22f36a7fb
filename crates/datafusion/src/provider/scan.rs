//! The leaf of a physical plan that reads a cache.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::{DataSource, OpenArgs};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coalesce::{LimitedBatchCoalescer, PushBatchStatus};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, Partitioning};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::lineage::Repeatability;
use crate::read::{Cache, Request, Siblings};
use crate::segment::Dataset;

#[derive(Clone)]
pub(super) struct CacheScan {
    cache: Arc<Cache>,
    request: Arc<Request>,
    /// The most rows that each partition gives.
    fetch: Option<usize>,
    /// Of the whole table, when the scan was planned.
    statistics: Arc<Statistics>,
    metrics: ExecutionPlanMetricsSet,
}

impl CacheScan {
    pub(super) fn new(cache: &Arc<Cache>, projection: Option<&[usize]>) -> Result<Self> {
        let (schema, metrics) = (&cache.dataset.schema, ExecutionPlanMetricsSet::new());
        let mut request =
            Request::new(schema, projection.map_or_else(|| (0..schema.fields().len()).collect(), <[_]>::to_vec))?;
        request.skipped_batches = MetricBuilder::new(&metrics).global_counter("skipped_batches");
        request.computed_segments = MetricBuilder::new(&metrics).global_counter("computed_segments");
        let statistics = Arc::new(cache.statistics());
        Ok(Self { cache: Arc::clone(cache), request: Arc::new(request), fetch: None, statistics, metrics })
    }

    pub(super) fn repeatability_of(source: &dyn DataSource) -> Option<Repeatability> {
        source.downcast_ref::<Self>().map(|scan| scan.cache.dataset.repeatability)
    }

    fn with_request(&self, request: Request) -> Arc<dyn DataSource> {
        Arc::new(Self { request: Arc::new(request), ..self.clone() })
    }

    fn is_filtered(&self) -> bool {
        !(self.request.fixed.is_empty() && self.request.dynamic().len() == 0)
    }
}

/// Applies the limit, and joins the short batches that filters leave.
struct Output {
    /// `None` once no more is wanted of it, so that it pins nothing.
    input: Option<BoxStream<'static, Result<RecordBatch>>>,
    coalescer: LimitedBatchCoalescer,
}

impl Output {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let (batch, input) = (self.coalescer.next_completed_batch(), self.input.as_mut());
            let (None, Some(input)) = (&batch, input) else { return Ok(batch) };
            let status = match input.try_next().await? {
                Some(batch) => self.coalescer.push_batch(batch)?,
                None => PushBatchStatus::LimitReached,
            };
            if status == PushBatchStatus::LimitReached {
                self.input = None;
                self.coalescer.finish()?;
            }
        }
    }
}

impl DataSource for CacheScan {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.open_with_args(OpenArgs::new(partition, context))
    }

    fn create_sibling_state(&self, _: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(Arc::new(Siblings::default()))
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        let (schema, siblings) =
            (&self.request.schema, args.sibling_state.as_ref().and_then(|state| state.downcast_ref()));
        let mut batches = self.cache.scan(args.partition, &self.request, siblings)?;
        if self.is_filtered() || self.fetch.is_some() {
            let coalescer =
                LimitedBatchCoalescer::new(Arc::clone(schema), args.context.session_config().batch_size(), self.fetch);
            let output = Output { input: Some(batches), coalescer };
            batches = stream::try_unfold(output, |mut output| async {
                Ok(output.next().await?.map(|batch| (batch, output)))
            })
            .boxed();
        }
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(args.partition);
        let batches = batches.inspect_ok(move |batch| output_rows.add(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(schema), batches)))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Dataset { id, target, partitions, repeatability, .. } = &*self.cache.dataset;
        let Request { schema, fixed, .. } = &*self.request;
        let columns: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            f,
            "offheap={id}, level={}, partitions={partitions}, projection=[{}], ",
            target.level,
            columns.join(", ")
        )?;
        match repeatability {
            Repeatability::ByPartition => f.write_str("recompute=by partition"),
            Repeatability::Whole => f.write_str("recompute=whole"),
            Repeatability::None(cause) => write!(f, "recompute=never ({cause})"),
        }?;
        if self.is_filtered() {
            let predicates: Vec<_> =
                fixed.iter().cloned().chain(self.request.dynamic().map(ToString::to_string)).collect();
            write!(f, ", predicate=[{}]", predicates.join(", "))?;
        }
        self.fetch.map_or(Ok(()), |fetch| write!(f, ", fetch={fetch}"))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.cache.dataset.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        let Request { schema, projection, .. } = &*self.request;
        let in_output = |&(column, options): &(usize, _)| {
            let index = projection.iter().position(|&given| given == column)?;
            Some(PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), index)), options))
        };
        let orderings =
            self.cache.orderings.iter().map(|ordering| ordering.iter().map_while(in_output).collect::<Vec<_>>());
        EquivalenceProperties::new_with_orderings(Arc::clone(schema), orderings)
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let partitions = self.cache.dataset.partitions;
        if partition.is_some() && partitions > 1 {
            return Ok(Arc::new(Statistics::new_unknown(&self.request.schema)));
        }
        let mut statistics = Statistics::clone(&self.statistics).project(Some(&self.request.projection));
        let sizes = statistics.column_statistics.iter().map(|column| column.byte_size);
        statistics.total_byte_size = sizes.reduce(|all, size| all.add(&size)).unwrap_or_default();
        // The limit is each partition's, and how the rows are shared out among them is not known here.
        if self.is_filtered() || self.fetch.is_some() {
            statistics = statistics
                .to_inexact()
                .with_fetch(self.fetch.map(|fetch| fetch.saturating_mul(partitions)), 0, 1)?
                .to_inexact();
        }
        Ok(Arc::new(statistics))
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(Self { fetch, ..self.clone() }))
    }

    fn fetch(&self) -> Option<usize> {
        self.fetch
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.metrics.clone()
    }

    /// Once a filter is in the scan, the columns that only it needs are dropped this way.
    fn try_swapping_with_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        let columns = projection.iter().map(|projected| {
            let index = projected.expr.downcast_ref::<Column>()?.index();
            (projected.alias == *self.request.schema.field(index).name()).then_some(index)
        });
        let columns = columns.collect::<Option<Vec<_>>>().filter(|_| self.request.dynamic().len() == 0);
        columns.map(|columns| Ok(self.with_request(self.request.project(&columns)?))).transpose()
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        // A filter above a limit must not change which rows the limit takes.
        if self.fetch.is_some() || filters.is_empty() {
            return Ok(FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; filters.len()]));
        }
        let mut request = Request::clone(&self.request);
        let verdicts = filters.iter().map(|filter| {
            if request.push(filter, !self.cache.orderings.is_empty()) { PushedDown::Yes } else { PushedDown::No }
        });
        let propagation = FilterPushdownPropagation::with_parent_pushdown_result(verdicts.collect());
        Ok(propagation.with_updated_node(self.with_request(request)))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        for predicate in self.request.dynamic() {
            if visit(predicate)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }
}

impl fmt::Debug for CacheScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
