//! What a scan wants: its columns, and the predicates that the planner has pushed into it.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExpr};
use datafusion::physical_plan::metrics::Count;
use offheap::column::Filter;
use offheap::internals::{Probe, filter_batch};

use crate::runtime::store_error;

use super::dynamic::DynamicPredicate;
use super::filter::translate;

#[derive(Clone)]
pub(crate) struct Request {
    /// Of the batches that the scan gives.
    pub(crate) schema: SchemaRef,
    /// The positions of those columns in the table.
    pub(crate) projection: Vec<usize>,
    /// The predicates that never change, as `EXPLAIN` shows them.
    pub(crate) fixed: Vec<String>,
    /// Those that a join, a sort with a limit or an aggregate narrows while the query runs. They are over `schema`.
    /// They only save work, so the scan may give rows that fail them.
    dynamic: Vec<Arc<DynamicPredicate>>,
    fixed_filter: Filter,
    has_filter_above: bool,
    /// The positions in the table of the columns that the fixed predicates test.
    tested: BTreeSet<usize>,
    pub(crate) skipped_batches: Count,
    pub(crate) computed_segments: Count,
}

impl Request {
    /// For every row. Its counts are its own.
    pub(crate) fn new(table: &SchemaRef, projection: Vec<usize>) -> Result<Self> {
        Ok(Self {
            schema: Arc::new(table.project(&projection)?),
            projection,
            fixed: Vec::new(),
            dynamic: Vec::new(),
            fixed_filter: Filter::all(),
            has_filter_above: false,
            tested: BTreeSet::new(),
            skipped_batches: Count::new(),
            computed_segments: Count::new(),
        })
    }

    /// Takes what it can of a predicate over its columns, and says whether no row that fails it will be given.
    pub(crate) fn push(&mut self, predicate: &Arc<dyn PhysicalExpr>, is_table_sorted: bool) -> bool {
        if !DynamicFilterTracking::classify(predicate).contains_dynamic_filter() {
            let is_exact = self.push_fixed(predicate);
            self.has_filter_above |= !is_exact;
            return is_exact;
        }
        // `ORDER BY` with `LIMIT` on a sorted table becomes a limit in the filter above the scan. DataFusion passes
        // dynamic predicates through that filter all the same, and they would change which rows the limit takes.
        if !(is_table_sorted && self.has_filter_above) {
            self.dynamic.push(DynamicPredicate::new(predicate));
        }
        false
    }

    fn push_fixed(&mut self, predicate: &Arc<dyn PhysicalExpr>) -> bool {
        let Some(translated) = translate(predicate, &self.schema) else { return false };
        self.fixed_filter = std::mem::replace(&mut self.fixed_filter, Filter::all()).and(translated.filter);
        self.tested.extend(collect_columns(predicate).iter().map(|column| self.projection[column.index()]));
        self.fixed.push(predicate.to_string());
        translated.is_exact
    }

    pub(crate) fn dynamic(&self) -> impl ExactSizeIterator<Item = &Arc<dyn PhysicalExpr>> {
        self.dynamic.iter().map(|predicate| &predicate.expr)
    }

    /// The same with some of its columns. It has no dynamic predicates, which would lose theirs.
    pub(crate) fn project(&self, columns: &[usize]) -> Result<Self> {
        let projection = columns.iter().map(|&column| self.projection[column]).collect();
        Ok(Self { schema: Arc::new(self.schema.project(columns)?), projection, ..self.clone() })
    }

    pub(super) fn without_dynamic(&self) -> Self {
        Self { dynamic: Vec::new(), ..self.clone() }
    }

    /// A request for the columns that this one gives or tests, of the rows that pass its filter as it is now.
    pub(super) fn with_tested_columns(&self, table: &SchemaRef) -> Result<Self> {
        Ok(Self { fixed_filter: self.filter(), ..Self::new(table, self.needed())? })
    }

    /// The store's filter for the predicates as they are now.
    pub(super) fn filter(&self) -> Filter {
        let dynamic = self.dynamic().filter_map(|predicate| translate(predicate, &self.schema));
        dynamic.fold(self.fixed_filter.clone(), |all, one| all.and(one.filter))
    }

    /// How each row of a block is tested. A dynamic predicate that needs a probe is left out of the filter: the store
    /// would only test a join's least and greatest key, which most rows pass and the probe implies.
    pub(super) fn filter_and_probes(&self) -> Result<(Filter, Vec<Arc<dyn Probe>>)> {
        let (mut filter, mut probes) = (self.fixed_filter.clone(), Vec::new());
        for predicate in &self.dynamic {
            if let Some(probe) = predicate.probe(&self.schema)? {
                probes.push(probe);
            } else if let Some(translated) = translate(&predicate.expr, &self.schema) {
                filter = filter.and(translated.filter);
            }
        }
        Ok((filter, probes))
    }

    /// The positions in the table of the columns that are given or tested.
    pub(super) fn needed(&self) -> Vec<usize> {
        self.tested.union(&self.projection.iter().copied().collect()).copied().collect()
    }

    /// The scan's columns of the rows that pass `filter`. The batch has at least the needed columns.
    pub(super) fn select(&self, batch: &RecordBatch, filter: &Filter) -> Result<RecordBatch> {
        if batch.num_columns() == 0 {
            return self.conform(batch);
        }
        let names = self.schema.fields().iter().map(|field| field.name().as_str());
        self.conform(&filter_batch(batch, names, filter).map_err(store_error)?)
    }

    /// The store's batches lack the schema's metadata.
    pub(super) fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), batch.columns().to_vec(), &options)?)
    }
}
