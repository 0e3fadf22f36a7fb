//! One cached plan: what it holds, what the planner may know of that, and the partitions of its scans.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, exec_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::lineage::{Lineage, Repeatability};
use crate::runtime::{in_own_task, lock};
use crate::segment::{Dataset, Segment, Target};

use super::by_partition::{Partition, PartitionScan};
use super::request::Request;
use super::whole::{Batches, Whole};

/// The positions of the columns that each partition is sorted by, and how.
type Ordering = Vec<(usize, SortOptions)>;

pub(crate) struct Cache {
    pub(crate) dataset: Arc<Dataset>,
    pub(crate) orderings: Vec<Ordering>,
    contents: Contents,
    /// What the plan said of its rows before it ran.
    forecast: Statistics,
}

enum Contents {
    ByPartition(Vec<Arc<Partition>>),
    Whole(Arc<Whole>),
}

type Prepared = Shared<BoxFuture<'static, Result<Arc<Vec<Mutex<Option<Batches>>>>, Arc<DataFusionError>>>>;

/// What the partitions of a scan share, until DataFusion resets the plan.
#[derive(Default)]
pub(crate) struct Siblings {
    /// Hands the partitions of one execution the same run of a whole plan. It lets go once all have been
    /// opened, so a plan that is kept pins nothing, and can be executed again.
    run: Mutex<Option<(Prepared, Vec<bool>)>>,
    ever_opened: Mutex<HashSet<usize>>,
}

impl Cache {
    pub(crate) async fn plan(
        name: &str,
        schema: &SchemaRef,
        lineage: &Arc<Lineage>,
        target: &Target,
    ) -> Result<Arc<Self>> {
        let plan = lineage.instantiate().await?;
        let dataset = Arc::new(Dataset::new(name, schema, lineage, plan.as_ref(), target)?);
        let contents = match dataset.repeatability {
            Repeatability::ByPartition => {
                Contents::ByPartition((0..dataset.partitions).map(|_| Arc::default()).collect())
            }
            _ => Contents::Whole(Arc::new(Whole::new(&dataset))),
        };
        // After damage, one partition of a whole plan may give the rows of the others too.
        let keeps_order = dataset.repeatability != Repeatability::Whole || dataset.partitions == 1;
        let orderings = if keeps_order { orderings_of(plan.as_ref()) } else { Vec::new() };
        let forecast = Statistics::clone(&*StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?);
        Ok(Arc::new(Self { dataset, orderings, contents, forecast }))
    }

    /// The plan's own statistics, with exact counts once every row has been seen.
    pub(crate) fn statistics(&self) -> Statistics {
        let segments: Option<Vec<Vec<Arc<Segment>>>> = match &self.contents {
            Contents::ByPartition(partitions) => partitions.iter().map(|partition| partition.all_segments()).collect(),
            Contents::Whole(whole) => whole.stored_run().map(Arc::unwrap_or_clone),
        };
        // With exact figures `count()` would be answered without a scan, and would not fill the cache.
        let Some(segments) = segments else { return self.forecast.clone().to_inexact() };
        let sum = |count: &dyn Fn(&Segment) -> usize| {
            Precision::Exact(segments.iter().flatten().map(|segment| count(segment)).sum())
        };
        let num_rows = sum(&|segment| segment.batch_rows.iter().sum());
        // A join calls its inputs' extremes exact, and DataFusion believes that only together with an exact count.
        let is_trusted =
            self.forecast.num_rows == num_rows && !matches!(self.dataset.repeatability, Repeatability::None(_));
        let forecast = if is_trusted { self.forecast.clone() } else { self.forecast.clone().to_inexact() };
        let mut statistics = Statistics { num_rows, ..forecast };
        for (index, column) in statistics.column_statistics.iter_mut().enumerate() {
            column.null_count = sum(&|segment| segment.column_nulls[index]);
            column.byte_size = sum(&|segment| segment.column_bytes[index]);
        }
        statistics
    }

    pub(crate) fn scan(
        &self,
        partition: usize,
        request: &Arc<Request>,
        siblings: Option<&Siblings>,
    ) -> Result<Batches> {
        // If the plan is executed again without a reset, its dynamic predicates are as narrow as the last run left them.
        let is_repeated = siblings.is_some_and(|siblings| !lock(&siblings.ever_opened).insert(partition));
        let request = &if is_repeated { Arc::new(request.without_dynamic()) } else { Arc::clone(request) };
        match (&self.contents, siblings) {
            _ if partition >= self.dataset.partitions => internal_err!("there is no partition {partition}"),
            (Contents::ByPartition(all), _) => {
                let (dataset, request) = (Arc::clone(&self.dataset), Arc::clone(request));
                let scan = PartitionScan::new(dataset, Arc::clone(&all[partition]), partition, request);
                Ok(stream::try_unfold(scan, |mut scan| async { Ok(scan.next().await?.map(|batch| (batch, scan))) })
                    .boxed())
            }
            (Contents::Whole(whole), Some(siblings)) => Ok(self.scan_whole(whole, partition, request, siblings)),
            (Contents::Whole(_), None) => internal_err!("this scan must be run by a DataSourceExec"),
        }
    }

    fn scan_whole(&self, whole: &Arc<Whole>, partition: usize, request: &Arc<Request>, siblings: &Siblings) -> Batches {
        let mut current = lock(&siblings.run);
        let (prepared, mut opened) = current.take().filter(|(_, opened)| !opened[partition]).unwrap_or_else(|| {
            let scans = in_own_task(Arc::clone(whole).scan(Arc::clone(request)))
                .map(|scans| Ok(Arc::new(scans.map_err(Arc::new)?.into_iter().map(Some).map(Mutex::new).collect())));
            (scans.boxed().shared(), vec![false; self.dataset.partitions])
        });
        opened[partition] = true;
        *current = opened.contains(&false).then(|| (prepared.clone(), opened));
        let start = async move {
            let scan = lock(&prepared.await.map_err(DataFusionError::Shared)?[partition]).take();
            scan.ok_or_else(|| exec_datafusion_err!("partition {partition} was opened twice"))
        };
        stream::once(start).try_flatten().boxed()
    }
}

/// Each as far as it goes by plain columns.
fn orderings_of(plan: &dyn ExecutionPlan) -> Vec<Ordering> {
    let by_column = |sort: &PhysicalSortExpr| Some((sort.expr.downcast_ref::<Column>()?.index(), sort.options));
    plan.equivalence_properties()
        .oeq_class()
        .iter()
        .map(|ordering| ordering.iter().map_while(by_column).collect::<Vec<_>>())
        .filter(|ordering| !ordering.is_empty())
        .collect()
}
