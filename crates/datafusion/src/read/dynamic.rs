//! The parts of a dynamic predicate that the store cannot test, such as whether a key is in a join's hash table. The
//! store's scan has them tested before it decodes its other columns, for as long as they rule out enough rows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{snapshot_generation, snapshot_physical_expr};
use offheap::internals::Probe;

use crate::runtime::lock;

use super::filter::translate;
use super::verdicts::Verdicts;

/// A test is judged each time that it has seen this many rows.
const TRIAL_ROWS: usize = 1 << 15;
/// If more than half of them passed, it is tried again after this many.
const PAUSED_ROWS: usize = 32 * TRIAL_ROWS;

pub(super) struct DynamicPredicate {
    pub(super) expr: Arc<dyn PhysicalExpr>,
    /// The partitions of a scan share it.
    record: Mutex<Record>,
    /// Whether its latest trial found that it rules out most rows.
    is_selective: AtomicBool,
    /// They are of this generation of the predicate.
    verdicts: Mutex<Option<(u64, Arc<Verdicts>)>>,
}

#[derive(Default)]
struct Record {
    seen: usize,
    passed: usize,
    paused_for: usize,
}

/// What is left of a predicate as it was at one moment.
struct Test {
    predicate: Arc<DynamicPredicate>,
    /// It is over `schema`, which has only these of the scan's columns.
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    columns: Vec<usize>,
    verdicts: Option<Arc<Verdicts>>,
}

impl DynamicPredicate {
    pub(super) fn new(expr: &Arc<dyn PhysicalExpr>) -> Arc<Self> {
        Arc::new(Self {
            expr: Arc::clone(expr),
            record: Mutex::default(),
            is_selective: false.into(),
            verdicts: Mutex::default(),
        })
    }

    /// `None` if the store's filter tests all of it. `schema` has the scan's columns.
    pub(super) fn probe(self: &Arc<Self>, schema: &SchemaRef) -> Result<Option<Arc<dyn Probe>>> {
        let is_complete = matches!(DynamicFilterTracking::classify(&self.expr), DynamicFilterTracking::AllComplete);
        let generation = snapshot_generation(&self.expr);
        let current = snapshot_physical_expr(Arc::clone(&self.expr))?;
        let is_left = |test: &&Arc<dyn PhysicalExpr>| !translate(test, schema).is_some_and(|tested| tested.is_exact);
        let left = conjunction(split_conjunction(&current).into_iter().filter(is_left).cloned());
        let mut columns: Vec<_> = collect_columns(&left).iter().map(|column| column.index()).collect();
        columns.sort_unstable();
        columns.dedup();
        if columns.is_empty() {
            return Ok(None);
        }
        let schema = Arc::new(schema.project(&columns)?);
        let renumbered = left.transform_down(|part| {
            let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
            let index = columns.partition_point(|&other| other < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), index)) as _))
        });
        let expr = renumbered?.data;
        // They take a megabyte, which a short scan or a test that most rows pass would not repay.
        let is_worth_remembering = is_complete
            && self.is_selective.load(Ordering::Relaxed)
            && matches!(&schema.fields()[..], [key] if key.data_type().is_signed_integer());
        let verdicts = is_worth_remembering.then(|| {
            let known = &mut *lock(&self.verdicts);
            known.take_if(|(of, _)| *of != generation);
            Arc::clone(&known.get_or_insert_with(|| (generation, Arc::new(Verdicts::new()))).1)
        });
        Ok(Some(Arc::new(Test { predicate: Arc::clone(self), expr, schema, columns, verdicts })))
    }
}

impl Test {
    fn evaluate(&self, arrays: Vec<ArrayRef>) -> Option<BooleanBuffer> {
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), arrays).ok()?;
        // It may fail on a row that a filter above the scan removes, as when it divides by zero.
        let verdicts = self.expr.evaluate(&batch).and_then(|value| value.into_array(batch.num_rows())).ok()?;
        let verdicts = verdicts.as_boolean_opt()?;
        Some(verdicts.nulls().map_or_else(|| verdicts.values().clone(), |known| verdicts.values() & known.inner()))
    }

    /// `None` unless the test is of one column of integers with no nulls, and its verdicts are remembered.
    fn evaluate_new_keys(&self, arrays: &[ArrayRef]) -> Option<BooleanBuffer> {
        let (verdicts, [keys]) = (self.verdicts.as_ref()?, arrays) else { return None };
        let test = |new: &[u32]| self.evaluate(vec![take(keys, &UInt32Array::from(new.to_vec()), None).ok()?]);
        match keys.data_type() {
            DataType::Int64 if keys.null_count() == 0 => verdicts.of(keys.as_primitive::<Int64Type>().values(), test),
            DataType::Int32 if keys.null_count() == 0 => verdicts.of(keys.as_primitive::<Int32Type>().values(), test),
            _ => None,
        }
    }
}

impl Probe for Test {
    fn columns(&self, rows: usize) -> Vec<usize> {
        let paused_for = &mut lock(&self.predicate.record).paused_for;
        *paused_for = paused_for.saturating_sub(rows);
        if *paused_for == 0 { self.columns.clone() } else { Vec::new() }
    }

    fn test(&self, arrays: Vec<ArrayRef>) -> Option<BooleanBuffer> {
        let passes = self.evaluate_new_keys(&arrays).or_else(|| self.evaluate(arrays))?;
        let record = &mut *lock(&self.predicate.record);
        (record.seen, record.passed) = (record.seen + passes.len(), record.passed + passes.count_set_bits());
        if record.seen >= TRIAL_ROWS {
            let is_selective = 2 * record.passed <= record.seen;
            self.predicate.is_selective.store(is_selective, Ordering::Relaxed);
            *record = Record { paused_for: if is_selective { 0 } else { PAUSED_ROWS }, ..Record::default() };
        }
        Some(passes)
    }
}
