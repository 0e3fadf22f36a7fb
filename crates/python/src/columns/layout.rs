//! How a table's columns are stored.
//!
//! A dictionary array is stored as its keys, and its dictionary as a block of its own. The store would keep only the
//! entries that each batch uses, which loses the unused categories of a pandas or Polars column, and their order.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use offheap::codec::ArrowColumns;
use pyo3::PyResult;

use crate::base::errors::{in_column, in_schema};

use super::types::{fields, map_children, map_columns};

const ADVICE: &str = "cast every partition to one schema, and with pandas call `reset_index()`";

pub(crate) struct Layout {
    /// As users see it.
    pub(crate) schema: SchemaRef,
    pub(crate) rows: Stored,
    /// One for each dictionary type in the schema, depth first. Each has one column, named as the table's.
    pub(crate) dictionaries: Vec<Stored>,
    /// Which of those belong to each column.
    pub(crate) dictionaries_of: Vec<Range<usize>>,
}

/// What one kind of block holds.
#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) schema: SchemaRef,
    pub(crate) codec: ArrowColumns,
}

impl Stored {
    fn new(schema: Schema) -> PyResult<Self> {
        let schema = Arc::new(schema);
        Ok(Self { codec: ArrowColumns::new(Arc::clone(&schema)).map_err(in_schema)?, schema })
    }

    pub(crate) fn batch(&self, columns: Vec<ArrayRef>) -> PyResult<RecordBatch> {
        RecordBatch::try_new(Arc::clone(&self.schema), columns).map_err(in_schema)
    }
}

impl Layout {
    pub(crate) fn new(schema: SchemaRef) -> PyResult<Self> {
        if schema.fields().is_empty() {
            return Err(in_schema("the table has no columns"));
        }
        let (mut dictionaries, mut dictionaries_of) = (Vec::new(), Vec::new());
        let stored = map_columns(&schema, |data_type| {
            let (name, first) = (schema.field(dictionaries_of.len()).name(), dictionaries.len());
            let stored = keys_type(data_type, &mut |values| dictionaries.push(Field::new(name, values.clone(), true)));
            dictionaries_of.push(first..dictionaries.len());
            stored
        });
        let dictionaries = dictionaries.into_iter().map(|field| Stored::new(Schema::new(vec![field])));
        let dictionaries = dictionaries.collect::<PyResult<_>>()?;
        Ok(Self { rows: Stored::new(stored)?, schema, dictionaries, dictionaries_of })
    }

    /// Refuses the columns of a later partition or batch if they are not the table's.
    pub(crate) fn require(&self, other: &Schema) -> PyResult<()> {
        let (ours, theirs) = (self.schema.fields(), other.fields());
        for (field, found) in ours.iter().zip(theirs) {
            let difference = if field.name() != found.name() {
                format!("{:?} is in its place", found.name())
            } else if field.data_type() != found.data_type() {
                format!("it was {} at first, and is now {}", field.data_type(), found.data_type())
            } else if field.metadata() != found.metadata() || orders(field) != orders(found) {
                "its metadata or categories are not what they were at first".to_owned()
            } else {
                continue;
            };
            return Err(in_column(field.name(), format!("{difference}; {ADVICE}")));
        }
        match (ours.get(theirs.len()), theirs.get(ours.len())) {
            (Some(missing), _) => Err(in_column(missing.name(), format!("it is missing; {ADVICE}"))),
            (_, Some(extra)) => Err(in_column(extra.name(), format!("it was not there at first; {ADVICE}"))),
            _ => Ok(()),
        }
    }

    /// The batch of these columns as it is stored, and its dictionaries.
    pub(crate) fn detach(&self, columns: &[ArrayRef]) -> PyResult<(RecordBatch, Vec<ArrayRef>)> {
        let mut dictionaries = Vec::new();
        let columns = columns.iter().zip(self.rows.schema.fields()).map(|(array, field)| {
            let keys = detach(array.to_data(), field.data_type(), &mut dictionaries);
            keys.map(make_array).map_err(|error| in_column(field.name(), error))
        });
        let batch = self.rows.batch(columns.collect::<PyResult<_>>()?)?;
        Ok((batch, dictionaries))
    }
}

/// Whether each dictionary in a field is ordered, which Arrow's own comparison ignores.
fn orders(field: &Field) -> Vec<Option<bool>> {
    [field.dict_is_ordered()]
        .into_iter()
        .chain(fields(field.data_type()).iter().flat_map(|child| orders(child)))
        .collect()
}

/// The types of the dictionaries' values, in the order of [`Layout::dictionaries`].
pub(crate) fn dictionary_types(schema: &Schema) -> Vec<DataType> {
    let mut types = Vec::new();
    schema.fields().iter().for_each(|field| _ = keys_type(field.data_type(), &mut |values| types.push(values.clone())));
    types
}

fn keys_type(data_type: &DataType, found: &mut dyn FnMut(&DataType)) -> DataType {
    let DataType::Dictionary(keys, values) = data_type else {
        return map_children(data_type, &mut |child| keys_type(child, found));
    };
    found(values);
    keys.as_ref().clone()
}

fn detach(data: ArrayData, stored: &DataType, dictionaries: &mut Vec<ArrayRef>) -> Result<ArrayData, ArrowError> {
    let children = match data.data_type() {
        same if same == stored => return Ok(data),
        DataType::Dictionary(..) => {
            dictionaries.push(make_array(data.child_data()[0].clone()));
            Vec::new()
        }
        _ => {
            let children = data.child_data().iter().zip(fields(stored));
            children
                .map(|(child, field)| detach(child.clone(), field.data_type(), dictionaries))
                .collect::<Result<_, _>>()?
        }
    };
    data.into_builder().data_type(stored.clone()).child_data(children).build()
}

/// Makes an array of the type `given` from a stored one and the dictionaries of its column.
pub(crate) fn attach(
    data: ArrayData,
    given: &DataType,
    dictionaries: &mut dyn Iterator<Item = &ArrayRef>,
) -> Result<ArrayData, ArrowError> {
    let children = match given {
        same if same == data.data_type() => return Ok(data),
        DataType::Dictionary(..) => dictionaries.next().map(|values| values.to_data()).into_iter().collect(),
        _ => {
            let children = data.child_data().iter().zip(fields(given));
            children
                .map(|(child, field)| attach(child.clone(), field.data_type(), dictionaries))
                .collect::<Result<_, _>>()?
        }
    };
    data.into_builder().data_type(given.clone()).child_data(children).build()
}
