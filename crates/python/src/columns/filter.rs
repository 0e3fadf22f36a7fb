//! The filters of `_filters.py`, as filters of the store.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_schema::{DataType, TimeUnit};
use offheap::column::{Filter, Literal, col};
use offheap::internals::{filter_batch, instant};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::base::errors::in_schema;

use super::layout::Layout;

#[derive(FromPyObject)]
pub(crate) enum Condition {
    Test(Test),
    Junction { is_or: bool, operands: Vec<Condition> },
}

#[derive(FromPyObject)]
pub(crate) struct Test {
    column: usize,
    operator: String,
    constants: Vec<Constant>,
    is_negated: bool,
}

#[derive(FromPyObject)]
enum Constant {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Bytes(PyBackedBytes),
    Decimal { unscaled: i128, scale: i8 },
    Time { nanoseconds: i128 },
}

impl Condition {
    pub(crate) fn add_columns(&self, columns: &mut Vec<usize>) {
        match self {
            Self::Test(test) => columns.push(test.column),
            Self::Junction { operands, .. } => operands.iter().for_each(|operand| operand.add_columns(columns)),
        }
    }

    /// The filter for stored rows whose keys stand for these dictionaries.
    pub(crate) fn bind(&self, layout: &Layout, dictionaries: &[ArrayRef]) -> PyResult<Filter> {
        match self {
            Self::Test(test) => match layout.schema.field(test.column).data_type() {
                DataType::Dictionary(..) => test.of_keys(&dictionaries[layout.dictionaries_of[test.column].start]),
                data_type => test.of_values(test.column, data_type),
            },
            Self::Junction { is_or, operands } => {
                let (start, join): (_, fn(_, _) -> _) =
                    if *is_or { (!Filter::all(), Filter::or) } else { (Filter::all(), Filter::and) };
                operands.iter().try_fold(start, |all, operand| Ok(join(all, operand.bind(layout, dictionaries)?)))
            }
        }
    }
}

impl Test {
    fn of_values(&self, column: usize, data_type: &DataType) -> PyResult<Filter> {
        let (column, literal) = (col(column), |constant: &Constant| constant.literal(data_type));
        let filter = match (self.operator.as_str(), &self.constants[..]) {
            ("<", [constant]) => column.lt(literal(constant)),
            ("<=", [constant]) => column.le(literal(constant)),
            (">", [constant]) => column.gt(literal(constant)),
            (">=", [constant]) => column.ge(literal(constant)),
            ("in", constants) => column.is_in(constants.iter().map(literal)),
            ("starts with", [Constant::Bytes(prefix)]) => column.starts_with(prefix),
            ("is null", []) => column.is_null(),
            (operator, _) => return Err(PyValueError::new_err(format!("{operator:?} is not a test"))),
        };
        Ok(if self.is_negated { !filter } else { filter })
    }

    /// Tests each entry of the dictionary once, and then the rows by their keys.
    fn of_keys(&self, dictionary: &ArrayRef) -> PyResult<Filter> {
        let count = dictionary.len() as u64;
        let keys: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..count));
        let entries = RecordBatch::try_from_iter([("value", Arc::clone(dictionary)), ("key", keys)]);
        let passed = filter_batch(&entries.map_err(in_schema)?, [1], &self.of_values(0, dictionary.data_type())?);
        let passed = passed.map_err(in_schema)?;
        let passed = passed.column(0).as_primitive::<UInt64Type>().values();
        let filter = if passed.len() as u64 <= count / 2 {
            col(self.column).is_in(passed.iter().copied())
        } else {
            let failed = (0..count).filter(|key| passed.binary_search(key).is_err());
            col(self.column).is_not_null().and(!col(self.column).is_in(failed))
        };
        Ok(if self.operator == "is null" && !self.is_negated { filter.or(col(self.column).is_null()) } else { filter })
    }
}

impl Constant {
    fn literal(&self, data_type: &DataType) -> Literal {
        match *self {
            Self::Bool(value) => value.into(),
            Self::Integer(value) => value.into(),
            Self::Float(value) => value.into(),
            Self::Bytes(ref value) => value[..].into(),
            Self::Decimal { unscaled, scale } => Literal::decimal(unscaled, scale),
            Self::Time { nanoseconds } => match data_type {
                // To the store these are plain counts of their unit.
                DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
                    let digits = match unit {
                        TimeUnit::Second => 9,
                        TimeUnit::Millisecond => 6,
                        TimeUnit::Microsecond => 3,
                        TimeUnit::Nanosecond => 0,
                    };
                    Literal::decimal(nanoseconds, digits)
                }
                _ => instant(nanoseconds),
            },
        }
    }
}
