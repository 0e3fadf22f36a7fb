//! A scan's Arrow side: filtering plain arrays, and giving record batches.

use std::convert::Infallible;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, BooleanArray, DictionaryArray, RecordBatch, RecordBatchOptions};
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use arrow_select::filter::FilterBuilder;
use arrow_select::take::take;

use crate::codec::packed::{Table, is_whole};
use crate::column::convert::{append_array, arrow_shape, to_array};
use crate::column::encoding::Encoding;
use crate::column::values::{Mask, Numbers, Values, vectors};
use crate::column::{Column, ColumnRef};
use crate::row::{RowError, arrow_field};

use super::evaluator::Evaluator;
use super::plan::{Plan, position};

/// The type of the values that a dictionary or run-end array stands for. Any other type is its own.
pub(super) fn flat_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => flat_type(values),
        DataType::RunEndEncoded(_, values) => flat_type(values.data_type()),
        _ => data_type,
    }
}

/// A type that has no columnar form still has its nulls, which a struct with no fields holds.
pub(super) fn flat_shape(data_type: &DataType) -> Column {
    arrow_shape(flat_type(data_type)).unwrap_or_else(|| Column::of_fields(Vec::new()))
}

fn flat_array(array: &ArrayRef) -> Result<ArrayRef, RowError> {
    let flat = flat_type(array.data_type());
    match is_whole(flat) {
        true => Ok(Arc::new(arrow_array::StructArray::new_empty_fields(array.len(), array.logical_nulls()))),
        false => arrow_cast::cast(array, flat).map_err(failed),
    }
}

pub(super) fn failed(error: ArrowError) -> RowError {
    RowError::Batch { reason: error.to_string() }
}

impl Plan {
    fn field(&self, column: usize) -> Arc<Field> {
        match &self.table {
            Table::Rows(schema, _) => {
                let field = &schema.fields()[column];
                arrow_field(field.name(), field.data_type(), field.is_nullable())
            }
            Table::Arrow(schema) => Arc::clone(&schema.fields()[column]),
        }
    }

    /// Whether a needed column is packed whole, and so has to be an array before it is filtered.
    pub(crate) fn needs_arrays(&self) -> bool {
        !self.table.has_row_items() && self.needed.iter().any(|&column| is_whole(self.field(column).data_type()))
    }
}

impl Evaluator {
    /// The output columns of a batch's rows that pass, and how many those are. `arrays` are the needed columns.
    pub(crate) fn filter_arrays(&mut self, arrays: &[ArrayRef]) -> Result<(Vec<ArrayRef>, usize), RowError> {
        let Self { plan, tested, .. } = self;
        let array_of = |column: usize| &arrays[plan.needed.partition_point(|&needed| needed < column)];
        let flat: Vec<_> =
            plan.predicate.tests.iter().map(|test| flat_array(array_of(test.column))).collect::<Result<_, _>>()?;
        let (len, mut words) = (arrays[0].len(), Vec::new());
        for rows in vectors(0..len) {
            let mut chosen = Mask::first(rows.len());
            let Ok(()) = plan.predicate.narrow::<Infallible>(&mut chosen, &mut |number, chosen| {
                tested[number].clear();
                append_array(&flat[number], rows.clone(), &mut tested[number]);
                plan.predicate.tests[number].apply(&tested[number], chosen);
                Ok(())
            });
            words.extend(chosen.0.map(u64::to_le));
        }
        let chosen = BooleanArray::new(BooleanBuffer::new(Buffer::from_vec(words), 0, len), None);
        let filter = FilterBuilder::new(&chosen);
        let filter = if plan.output.len() > 1 { filter.optimize() } else { filter }.build();
        let output = plan.output.iter().map(|&column| filter.filter(array_of(column)).map_err(failed));
        Ok((output.collect::<Result<_, _>>()?, filter.count()))
    }

    /// Makes the batch of what [`filter_arrays`](Self::filter_arrays) gave.
    pub(crate) fn add_arrays(&mut self, (arrays, len): (Vec<ArrayRef>, usize)) -> Result<(), RowError> {
        for ((array, out), &column) in arrays.iter().zip(&mut self.batch.columns).zip(&self.plan.output) {
            if is_whole(flat_type(array.data_type())) {
                let reason = format!("{} can only be scanned as Arrow", array.data_type());
                return Err(RowError::unsupported(self.plan.field(column).name(), reason));
            }
            append_array(&flat_array(array)?, 0..len, out);
        }
        self.batch.len += len;
        Ok(())
    }
}

/// Makes record batches of what an [`Evaluator`] has found.
pub(crate) struct ArrowOutput {
    pub(crate) schema: SchemaRef,
    /// For each column that is given as a dictionary array or as views, the current group's dictionary if it has one.
    /// Views are then copied from it, and the strings are not.
    dictionaries: Vec<Option<ArrayRef>>,
}

impl ArrowOutput {
    pub(crate) fn new(plan: &Plan) -> Self {
        let fields: Vec<_> = plan.output.iter().map(|&column| plan.field(column)).collect();
        Self { dictionaries: vec![None; fields.len()], schema: Arc::new(Schema::new(fields)) }
    }

    pub(crate) fn give_as_dictionary(&mut self, plan: &Plan, column: &ColumnRef) -> Result<(), RowError> {
        let position = position(&plan.table, column)?;
        let values = flat_type(plan.field(position).data_type()).clone();
        if !plan.output.contains(&position) || !values.is_string() && !values.is_binary() {
            let reason = "only a string or binary column that the scan gives can be a dictionary";
            return Err(RowError::unsupported(&column.to_string(), reason));
        }
        let fields = self.schema.fields().iter().zip(&plan.output).map(|(field, &at)| match at == position {
            true => field
                .as_ref()
                .clone()
                .with_data_type(DataType::Dictionary(DataType::Int32.into(), values.clone().into())),
            false => field.as_ref().clone(),
        });
        self.schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(())
    }

    /// Takes the dictionaries that are wanted from a group whose columns have these encodings.
    pub(crate) fn enter_group<'a>(&mut self, plan: &Plan, encoding: impl Fn(usize) -> &'a Encoding) {
        for ((dictionary, field), &column) in self.dictionaries.iter_mut().zip(self.schema.fields()).zip(&plan.output) {
            let (given, data_type) = (field.data_type(), flat_type(field.data_type()));
            *dictionary = match (given, encoding(column)) {
                (
                    DataType::Dictionary(..) | DataType::Utf8View | DataType::BinaryView,
                    Encoding::StringDictionary(entries),
                ) => {
                    let values = Values::Strings((0..entries.len()).map(|code| entries.get(code)).collect());
                    // An entry that is not UTF-8 is an error only if its row passes, which decoding the strings finds.
                    to_array(Column { len: entries.len(), nulls: Vec::new(), values }, data_type).ok()
                }
                _ => None,
            };
        }
    }

    /// Has the evaluator gather codes for the columns whose dictionaries it has.
    pub(crate) fn ask_for_codes(&self, evaluator: &mut Evaluator) {
        for (codes, dictionary) in evaluator.codes.iter_mut().zip(&self.dictionaries) {
            *codes = dictionary.as_ref().map(|_| Column::numbers(Numbers::I32(Vec::new())));
        }
    }

    /// Takes the evaluator's batch.
    pub(crate) fn take(&self, evaluator: &mut Evaluator) -> Result<RecordBatch, RowError> {
        let Evaluator { plan, batch, codes, .. } = evaluator;
        let arrays = plan.output.iter().enumerate().map(|(index, &column)| {
            let field = self.schema.field(index);
            let array = match codes[index].take().zip(self.dictionaries[index].clone()) {
                Some((codes, values)) => to_array(codes, &DataType::Int32).and_then(|keys| {
                    let coded = DictionaryArray::try_new(keys.as_primitive::<Int32Type>().clone(), values)?;
                    match field.data_type() {
                        DataType::Dictionary(..) => Ok(Arc::new(coded) as ArrayRef),
                        _ => take(coded.values(), coded.keys(), None),
                    }
                }),
                None => to_array(
                    std::mem::replace(&mut batch.columns[index], plan.shape(column)),
                    flat_type(field.data_type()),
                ),
            };
            array.map_err(|error| RowError::value(field.name(), error))
        });
        self.of_arrays((arrays.collect::<Result<_, _>>()?, batch.len))
    }

    pub(crate) fn of_arrays(&self, (mut arrays, len): (Vec<ArrayRef>, usize)) -> Result<RecordBatch, RowError> {
        for (array, field) in arrays.iter_mut().zip(self.schema.fields()) {
            if array.data_type() != field.data_type() {
                *array = arrow_cast::cast(&flat_array(array)?, field.data_type()).map_err(failed)?;
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &options).map_err(failed)
    }
}
