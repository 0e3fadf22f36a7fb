//! The parts of dynamic predicates that the store cannot test, such as whether a key is in a join's hash table. They
//! are tested on the scan's batches, for as long as they rule out enough rows to repay that.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;

use super::filter::translate;
use super::request::Request;

/// A test is judged once it has seen this many rows.
const TRIAL_ROWS: usize = 1 << 15;
/// A test that passes more than half of them is tried again after this many times as many.
const PAUSE: usize = 16;

/// One partition's use of a scan's dynamic predicates.
pub(crate) struct DynamicFilters {
    schema: SchemaRef,
    predicates: Vec<Predicate>,
}

struct Predicate {
    dynamic: Arc<dyn PhysicalExpr>,
    /// `None` before the first batch.
    tracking: Option<DynamicFilterTracking>,
    tests: Vec<Arc<dyn PhysicalExpr>>,
    seen: usize,
    passed: usize,
    paused_for: usize,
}

impl DynamicFilters {
    pub(crate) fn new(request: &Request) -> Self {
        let predicate = |dynamic: &Arc<dyn PhysicalExpr>| Predicate {
            dynamic: Arc::clone(dynamic),
            tracking: None,
            tests: Vec::new(),
            seen: 0,
            passed: 0,
            paused_for: 0,
        };
        Self { schema: Arc::clone(&request.schema), predicates: request.dynamic.iter().map(predicate).collect() }
    }

    pub(crate) fn apply(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        self.predicates.iter_mut().try_fold(batch, |batch, predicate| {
            predicate.refresh(&self.schema)?;
            predicate.apply(batch)
        })
    }
}

impl Predicate {
    fn refresh(&mut self, schema: &SchemaRef) -> Result<()> {
        if self.tracking.as_mut().is_some_and(|tracking| !tracking.watcher().is_some_and(|watcher| watcher.changed())) {
            return Ok(());
        }
        self.tracking.get_or_insert_with(|| DynamicFilterTracking::classify(&self.dynamic));
        let current = snapshot_physical_expr(Arc::clone(&self.dynamic))?;
        let is_left = |test: &&Arc<dyn PhysicalExpr>| !translate(test, schema).is_some_and(|tested| tested.is_exact);
        self.tests = split_conjunction(&current).into_iter().filter(is_left).cloned().collect();
        Ok(())
    }

    fn apply(&mut self, mut batch: RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        if self.paused_for > 0 || self.tests.is_empty() {
            self.paused_for = self.paused_for.saturating_sub(rows);
            return Ok(batch);
        }
        for test in &self.tests {
            // A test may fail on a row that a filter above the scan removes, as when it divides by zero.
            if let Ok(Some(passes)) = evaluate(test.as_ref(), &batch) {
                batch = filter_record_batch(&batch, &passes)?;
            }
        }
        (self.seen, self.passed) = (self.seen + rows, self.passed + batch.num_rows());
        if self.seen >= TRIAL_ROWS {
            self.paused_for = if 2 * self.passed > self.seen { PAUSE * TRIAL_ROWS } else { 0 };
            (self.seen, self.passed) = (0, 0);
        }
        Ok(batch)
    }
}

fn evaluate(test: &dyn PhysicalExpr, batch: &RecordBatch) -> Result<Option<BooleanArray>> {
    Ok(test.evaluate(batch)?.into_array(batch.num_rows())?.as_boolean_opt().cloned())
}
