//! What running a plan again is sure to give. Anything not known to be safe counts as unsafe.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Volatility};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;

/// If a source is the scan of another cache, gives that cache's repeatability.
pub(crate) type OfCache = fn(&dyn DataSource) -> Option<Repeatability>;

/// From the weakest promise to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Repeatability {
    /// The rows may differ, because of what this names.
    None(&'static str),
    /// All partitions together give the same rows, in any order and any partition.
    Whole,
    /// Each partition, run alone, gives the same batches in the same order.
    ByPartition,
}

/// Their results do not depend on the order of their input, unless it is floating-point.
const ORDER_FREE_AGGREGATES: [&str; 11] =
    ["count", "min", "max", "sum", "avg", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor", "grouping"];

pub(crate) fn of(logical: &LogicalPlan, physical: &dyn ExecutionPlan, of_cache: OfCache) -> Result<Repeatability> {
    let mut weakest = of_physical(physical, of_cache);
    logical.apply_with_subqueries(|node| {
        if let Some(cause) = obstacle(node)? {
            weakest = Repeatability::None(cause);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(weakest)
}

fn obstacle(node: &LogicalPlan) -> Result<Option<&'static str>> {
    let mut is_volatile = false;
    node.apply_expressions(|expr| {
        is_volatile |= expr.exists(|part| {
            Ok(match part {
                Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
                Expr::ScalarVariable(..) => true,
                other => other.is_volatile_node(),
            })
        })?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(match node {
        _ if is_volatile => Some("a volatile expression"),
        LogicalPlan::Limit(_) => Some("a limit"),
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => Some("a limit"),
        LogicalPlan::TableScan(scan) if scan.fetch.is_some() || scan.skip.is_some() => Some("a limit"),
        LogicalPlan::Window(_) => Some("a window function"),
        LogicalPlan::Distinct(Distinct::On(_)) => Some("DISTINCT ON"),
        LogicalPlan::Aggregate(aggregate) => {
            let is_order_free = |expr: &Expr| match expr.clone().unalias_nested().data {
                Expr::AggregateFunction(call) if ORDER_FREE_AGGREGATES.contains(&call.func.name()) => {
                    expr.get_type(aggregate.input.schema()).is_ok_and(|result| !result.is_floating())
                }
                _ => false,
            };
            (!aggregate.aggr_expr.iter().all(is_order_free)).then_some("an aggregate that depends on the order of rows")
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::TableScan(_)
        | LogicalPlan::EmptyRelation(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Values(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Unnest(_) => None,
        _ => Some("an operator that is not known to repeat itself"),
    })
}

pub(crate) const UNKNOWN_SOURCE: Repeatability = Repeatability::None("a source that is not known to repeat itself");

fn of_physical(plan: &dyn ExecutionPlan, of_cache: OfCache) -> Repeatability {
    let own = if let Some(inner) = source_of(plan).and_then(of_cache) {
        // Another cache never changes its rows, but may compute them again in another order.
        inner.max(Repeatability::Whole)
    } else if is_known_source(plan, of_cache) || plan.is::<LazyMemoryExec>() || plan.is::<PlaceholderRowExec>() {
        Repeatability::ByPartition
    } else if plan.children().is_empty() {
        UNKNOWN_SOURCE
    } else if plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<UnionExec>()
        || plan.is::<UnnestExec>()
        || plan.is::<CooperativeExec>()
    {
        Repeatability::ByPartition
    } else {
        Repeatability::Whole
    };
    plan.children().into_iter().map(|child| of_physical(child.as_ref(), of_cache)).fold(own, Ord::min)
}

/// Whether this is a scan whose input is fixed when it is planned.
pub(crate) fn is_known_source(plan: &dyn ExecutionPlan, of_cache: OfCache) -> bool {
    let is_fixed = |source: &dyn DataSource| {
        source.is::<FileScanConfig>() || source.is::<MemorySourceConfig>() || of_cache(source).is_some()
    };
    plan.is::<EmptyExec>() || source_of(plan).is_some_and(is_fixed)
}

pub(crate) fn source_of(plan: &dyn ExecutionPlan) -> Option<&dyn DataSource> {
    plan.downcast_ref::<DataSourceExec>().map(|scan| scan.data_source().as_ref())
}
