//! A cached plan, as DataFusion's planner sees it.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Constraints, plan_datafusion_err, plan_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{TableProvider, TableType, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use tokio::sync::OnceCell;

use crate::lineage::Lineage;
use crate::read::Cache;
use crate::runtime::lock;
use crate::segment::Target;

use super::scan::CacheScan;

pub(crate) struct CachedTable {
    name: String,
    schema: SchemaRef,
    /// What the catalog had under this name, if it was cached by name.
    original: Option<Arc<dyn TableProvider>>,
    /// `None` once it is uncached. Views may hold the table long after that.
    lazy: Mutex<Option<Arc<LazyCache>>>,
}

/// Planning lists files, so it waits for the first scan.
struct LazyCache {
    lineage: Arc<Lineage>,
    target: Target,
    cache: OnceCell<Arc<Cache>>,
}

impl CachedTable {
    pub(crate) fn new(
        name: &str,
        plan: &LogicalPlan,
        state: &SessionState,
        target: &Target,
        original: Option<Arc<dyn TableProvider>>,
    ) -> Result<Self> {
        let lineage = Arc::new(Lineage::new(plan, state, CacheScan::repeatability_of)?);
        let schema = with_unique_names(lineage.schema());
        let lazy = LazyCache { lineage, target: target.clone(), cache: OnceCell::new() };
        Ok(Self { name: name.to_owned(), schema, original, lazy: Mutex::new(Some(Arc::new(lazy))) })
    }

    pub(crate) fn original(&self) -> Option<&Arc<dyn TableProvider>> {
        self.original.as_ref()
    }

    pub(crate) fn release(&self) {
        // Bound to a name, so that its files are deleted after the lock is released.
        let _released = lock(&self.lazy).take();
    }

    async fn scan_original(&self, state: &dyn Session, projection: Option<&[usize]>) -> Result<Arc<dyn ExecutionPlan>> {
        let original = self.original.clone().ok_or_else(|| plan_datafusion_err!("{} was uncached", self.name))?;
        let plan = LogicalPlanBuilder::scan(&self.name, provider_as_source(original), projection.map(<[_]>::to_vec))?;
        state.create_physical_plan(&plan.build()?).await
    }
}

/// A join can give two columns one name, which a table cannot have.
fn with_unique_names(schema: &SchemaRef) -> SchemaRef {
    let mut names = HashSet::new();
    if schema.fields().iter().all(|field| names.insert(field.name())) {
        return Arc::clone(schema);
    }
    let fields = schema.fields().iter().enumerate();
    let fields = fields.map(|(index, field)| field.as_ref().clone().with_name(format!("{}_{index}", field.name())));
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

#[async_trait]
impl TableProvider for CachedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.original.as_ref()?.constraints()
    }

    fn table_type(&self) -> TableType {
        self.original.as_ref().map_or(TableType::Temporary, |original| original.table_type())
    }

    /// Filters and limits are pushed into the physical scan later. By then the joins have been ordered, which goes by
    /// the estimates that the filters make.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(lazy) = lock(&self.lazy).clone() else { return self.scan_original(state, projection).await };
        let plan = || Cache::plan(&self.name, &self.schema, &lazy.lineage, &lazy.target);
        let cache = lazy.cache.get_or_try_init(plan).await?;
        Ok(DataSourceExec::from_data_source(CacheScan::new(cache, projection)?))
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        _: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("{} is cached, and so cannot be written to; uncache it first", self.name)
    }
}

impl fmt::Debug for CachedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CachedTable").field(&self.name).finish()
    }
}
