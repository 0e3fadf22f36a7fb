use std::sync::Arc;

use datafusion::common::{Column, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::{TableProvider, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::session_state::CacheFactory;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::prelude::SessionContext;
use offheap::{BlockManager, StorageLevel};

use crate::pool::OffheapPool;
use crate::runtime::store_error;
use crate::segment::Target;

use super::table::CachedTable;

/// What this crate adds to a [`SessionContext`].
pub trait SessionContextExt: sealed::Sealed + Sized {
    /// Makes `DataFrame::cache` lazy, and keeps its rows in `store` at `level`. They are freed with the
    /// last `DataFrame` or plan that uses them. Calling this again sets the level of later `DataFrame`s.
    ///
    /// # Errors
    /// The store cannot honour the level.
    fn with_offheap_cache(self, store: &BlockManager, level: StorageLevel) -> Result<Self>;

    /// Makes queries take their working memory from `store`'s budget, through an [`OffheapPool`].
    ///
    /// # Errors
    /// DataFusion could not rebuild its runtime.
    fn with_offheap_memory(self, store: &BlockManager) -> Result<Self>;

    /// Caches a table or view under its own name. The first query that reads it fills the cache.
    ///
    /// # Errors
    /// There is no such table, it is cached already, or the context has no offheap cache.
    fn cache_table(&self, name: impl Into<TableReference>) -> impl Future<Output = Result<()>> + Send;

    /// Undoes [`cache_table`](Self::cache_table), and says whether the table was cached. Its blocks are
    /// freed as soon as the queries that are reading them end, and the caches that were made from it go.
    ///
    /// # Errors
    /// There is no such table.
    fn uncache_table(&self, name: impl Into<TableReference>) -> impl Future<Output = Result<bool>> + Send;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::SessionContext {}
}

impl SessionContextExt for SessionContext {
    fn with_offheap_cache(self, store: &BlockManager, level: StorageLevel) -> Result<Self> {
        store.check_level(level).map_err(store_error)?;
        let (target, state) = (Arc::new(Target { store: store.clone(), level }), self.state_ref());
        state.write().config_mut().set_extension(Arc::clone(&target));
        state.write().set_cache_factory(target);
        Ok(self)
    }

    fn with_offheap_memory(self, store: &BlockManager) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::from_runtime_env(&self.runtime_env());
        let runtime = runtime.with_memory_pool(Arc::new(OffheapPool::new(store))).build_arc()?;
        let id = self.session_id();
        Ok(self.into_state_builder().with_session_id(id).with_runtime_env(runtime).build().into())
    }

    fn cache_table(&self, name: impl Into<TableReference>) -> impl Future<Output = Result<()>> + Send {
        let name = name.into();
        async move {
            let (original, state) = (self.table_provider(name.clone()).await?, self.state());
            if original.downcast_ref::<CachedTable>().is_some_and(|table| table.original().is_some()) {
                return plan_err!("table {name} is cached already; uncache it first to cache it anew");
            }
            let target = state.config().get_extension::<Target>().ok_or_else(|| {
                plan_datafusion_err!("table {name} cannot be cached: call with_offheap_cache on the context first")
            })?;
            let plan =
                LogicalPlanBuilder::scan(name.clone(), provider_as_source(Arc::clone(&original)), None)?.build()?;
            let cached = CachedTable::new(&name.to_string(), &plan, &state, &target, Some(original))?;
            replace_table(self, name, Arc::new(cached))
        }
    }

    fn uncache_table(&self, name: impl Into<TableReference>) -> impl Future<Output = Result<bool>> + Send {
        let name = name.into();
        async move {
            let provider = self.table_provider(name.clone()).await?;
            let Some(cached) = provider.downcast_ref::<CachedTable>() else { return Ok(false) };
            let Some(original) = cached.original() else { return Ok(false) };
            replace_table(self, name, Arc::clone(original))?;
            cached.release();
            Ok(true)
        }
    }
}

fn replace_table(context: &SessionContext, name: TableReference, new: Arc<dyn TableProvider>) -> Result<()> {
    let old = context.deregister_table(name.clone())?;
    let registered = context.register_table(name.clone(), new).map(|_| ());
    if let (Err(_), Some(old)) = (&registered, old) {
        context.register_table(name, old)?;
    }
    registered
}

impl CacheFactory for Target {
    fn create(&self, plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
        let table = Arc::new(CachedTable::new("dataframe", &plan, state, self, None)?);
        // The columns keep their qualifiers, so `orders.id` still resolves after a join has been cached.
        let stored = table.schema();
        let columns = stored.fields().iter().zip(plan.schema().iter()).map(|(stored, (qualifier, field))| {
            Expr::Column(Column::new(Some(UNNAMED_TABLE), stored.name()))
                .alias_qualified(qualifier.cloned(), field.name())
        });
        LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table), None)?.project(columns)?.build()
    }
}
