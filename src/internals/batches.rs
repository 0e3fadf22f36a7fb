//! Filters and bounds for Arrow batches that are not in a store, and the types that a scan gives.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, SchemaRef};

use crate::codec::packed::Table;
use crate::codec::scan::{ArrowOutput, Evaluator, Plan};
use crate::column::convert::{append_array, arrow_domain, arrow_shape};
use crate::column::filter::{Bounds, Domain, Extremes};
use crate::column::{ColumnRef, Filter};
use crate::row::RowError;

/// What a scan of a block that held only `batch` would give. The batch has at least one column.
///
/// # Errors
/// The same as [`Reader::scan`](crate::Reader::scan).
pub fn filter_batch(
    batch: &RecordBatch,
    columns: impl IntoIterator<Item: Into<ColumnRef>>,
    filter: &Filter,
) -> Result<RecordBatch, RowError> {
    let plan = Plan::new(Table::Arrow(batch.schema()), columns, filter)?;
    let needed: Vec<_> = plan.needed.iter().map(|&column| Arc::clone(batch.column(column))).collect();
    ArrowOutput::new(&plan).of_arrays(Evaluator::new(plan).filter_arrays(&needed)?)
}

/// Has a scan give batches of `schema`, which differs from its own at most in whether strings are views or have offsets.
/// Packed strings are then decoded straight to that form.
pub fn give_as(scan: &mut crate::Scan<'_, crate::codec::ArrowColumns>, schema: SchemaRef) {
    scan.give_as(schema);
}

/// The bounds of each column of some batches.
pub struct BatchBounds {
    schema: SchemaRef,
    columns: Vec<Bounds>,
}

impl BatchBounds {
    /// The batches have this schema.
    pub fn of(schema: &SchemaRef, batches: &[RecordBatch]) -> Self {
        let of_column = |(column, field): (usize, &FieldRef)| {
            let mut arrays = batches.iter().map(|batch| batch.column(column));
            match arrow_shape(field.data_type()).filter(|_| arrow_domain(field.data_type()) != Domain::Unordered) {
                Some(mut values) => {
                    arrays.for_each(|array| append_array(array, 0..array.len(), &mut values));
                    Bounds::of(&values)
                }
                None => Bounds {
                    has_nulls: arrays.any(|array| array.logical_null_count() > 0),
                    extremes: Extremes::Unknown,
                },
            }
        };
        Self { schema: Arc::clone(schema), columns: schema.fields().iter().enumerate().map(of_column).collect() }
    }

    /// Whether the bounds leave it open that a row passes.
    ///
    /// # Errors
    /// The filter does not suit the columns.
    pub fn may_pass(&self, filter: &Filter) -> Result<bool, RowError> {
        let plan = Plan::new(Table::Arrow(Arc::clone(&self.schema)), [0_usize; 0], filter)?;
        Ok(plan.may_pass_within(|column| &self.columns[column]))
    }
}
