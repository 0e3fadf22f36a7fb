//! A plan that can be run again on the inputs that it first had.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemoryCatalogProviderList, ScanArgs, ScanResult, Session};
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{TableProvider, TableType, provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use tokio::sync::OnceCell;

use super::fixed_files::FixedFiles;
use super::repeatability::{self, OfCache, Repeatability};

/// With any of these on, what one partition gives depends on the timing of the others.
const TURNED_OFF: [&str; 3] = [
    "datafusion.execution.enable_file_stream_work_stealing",
    "datafusion.optimizer.enable_dynamic_filter_pushdown",
    "datafusion.optimizer.enable_round_robin_repartition",
];

pub(crate) struct Lineage {
    /// Optimized once, which also fixes `now()`.
    plan: LogicalPlan,
    state: SessionState,
    scans: Vec<Arc<FixedScan>>,
    of_cache: OfCache,
}

impl Lineage {
    pub(crate) fn new(plan: &LogicalPlan, state: &SessionState, of_cache: OfCache) -> Result<Self> {
        let mut config = state.config().clone();
        TURNED_OFF.iter().try_for_each(|key| config.options_mut().set(key, "false"))?;
        let files = Arc::new(FixedFiles::new(Arc::clone(&state.runtime_env().object_store_registry)));
        // The session's own cache of listings may be older than the files.
        let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env())
            .with_cache_manager(CacheManagerConfig::default())
            .with_object_store_registry(files.clone());
        // The catalog may come to hold this lineage, and neither would then be freed.
        let state = SessionStateBuilder::new_from_existing(state.clone())
            .with_config(config.with_create_default_catalog_and_schema(false))
            .with_catalog_list(Arc::new(MemoryCatalogProviderList::new()))
            .with_runtime_env(runtime.build_arc()?)
            .build();
        let mut scans = Vec::new();
        let plan = state.optimize(plan)?.transform_up_with_subqueries(|node| match node {
            LogicalPlan::TableScan(scan) if let Ok(table) = source_as_provider(&scan.source) => {
                let fixed = Arc::new(FixedScan { table, files: Arc::clone(&files), of_cache, first: OnceCell::new() });
                scans.push(Arc::clone(&fixed));
                let source = provider_as_source(fixed);
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(Self { plan: plan.data, state, scans, of_cache })
    }

    /// `instance` is what [`instantiate`](Self::instantiate) gave.
    pub(crate) fn repeatability(&self, instance: &dyn ExecutionPlan) -> Result<Repeatability> {
        match self.has_unfixed_source() {
            true => Ok(repeatability::UNKNOWN_SOURCE),
            false => repeatability::of(&self.plan, instance, self.of_cache),
        }
    }

    /// Whether a table is asked anew for each run, and so may answer otherwise. It is known after the first.
    fn has_unfixed_source(&self) -> bool {
        self.scans.iter().any(|scan| matches!(scan.first.get(), Some(None)) && !scan.table.is::<GenerateSeriesTable>())
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        self.plan.schema().inner()
    }

    /// A plan that has not been run. Operators keep state, so none can be run twice.
    pub(crate) async fn instantiate(&self) -> Result<Arc<dyn ExecutionPlan>> {
        self.state.query_planner().create_physical_plan(&self.plan, &self.state).await
    }

    pub(crate) fn context(&self) -> Arc<TaskContext> {
        self.state.task_ctx()
    }
}

/// One scan of a table, which always reads the files or batches that it first found.
#[derive(Debug)]
struct FixedScan {
    table: Arc<dyn TableProvider>,
    files: Arc<FixedFiles>,
    of_cache: OfCache,
    /// `None` if it is of a kind that cannot be copied, and so is asked for each time.
    first: OnceCell<Option<Arc<dyn ExecutionPlan>>>,
}

#[async_trait]
impl TableProvider for FixedScan {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let args = ScanArgs::default().with_projection(projection).with_filters(Some(filters)).with_limit(limit);
        Ok(self.scan_with_args(state, args).await?.into_inner())
    }

    async fn scan_with_args<'a>(&self, state: &dyn Session, args: ScanArgs<'a>) -> Result<ScanResult> {
        let first = self.first.get_or_try_init(async || {
            let plan = self.table.scan_with_args(state, args.clone()).await?.into_inner();
            self.files.remember(plan.as_ref());
            Result::<_>::Ok(repeatability::is_known_source(plan.as_ref(), self.of_cache).then_some(plan))
        });
        match first.await? {
            Some(plan) => reset_plan_states(Arc::clone(plan)).map(ScanResult::new),
            None => self.table.scan_with_args(state, args).await,
        }
    }
}
