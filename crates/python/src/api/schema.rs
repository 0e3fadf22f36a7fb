//! Arrow schemas, for users who have no pyarrow.

use arrow_schema::{DataType, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::base::errors::in_schema;
use crate::base::ffi::{export_schema, import_schema};
use crate::columns::types::kind;

/// The columns of a table. `pyarrow.schema(it)` and `polars.Schema(it)` convert it.
#[pyclass(frozen, module = "offheap")]
pub(crate) struct Schema(pub(super) SchemaRef);

#[pymethods]
impl Schema {
    /// The names of the columns, in order.
    #[getter]
    fn names(&self) -> Vec<&str> {
        self.0.fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// For each column, what it can be compared with, and whether it is a dictionary.
    fn _kinds(&self) -> Vec<(&'static str, bool)> {
        let fields = self.0.fields().iter();
        fields.map(|field| (kind(field), matches!(field.data_type(), DataType::Dictionary(..)))).collect()
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, &self.0)
    }

    fn __len__(&self) -> usize {
        self.0.fields().len()
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<bool> {
        let Some(export) = other.getattr_opt("__arrow_c_schema__")? else { return Ok(false) };
        Ok(import_schema(export.call0()?.cast()?).is_ok_and(|other| other.fields() == self.0.fields()))
    }

    fn __repr__(&self) -> String {
        let lines = self.0.fields().iter().map(|field| {
            format!("{}: {}{}", field.name(), field.data_type(), if field.is_nullable() { "" } else { " not null" })
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

#[pyfunction]
pub(crate) fn schema_of(other: &Bound<'_, PyAny>) -> PyResult<Schema> {
    Ok(Schema(import_schema(other.call_method0("__arrow_c_schema__")?.cast()?)?.into()))
}

/// The schema metadata of an Arrow file, in order and with repeated keys, which pyarrow would merge.
#[pyfunction]
pub(crate) fn footer_metadata(file: &[u8]) -> PyResult<Vec<(&str, &str)>> {
    let (rest, trailer) = file.split_last_chunk().ok_or_else(|| in_schema("the file is cut short"))?;
    let len = arrow_ipc::reader::read_footer_length(*trailer).map_err(in_schema)?;
    let footer = arrow_ipc::root_as_footer(&rest[rest.len().saturating_sub(len)..]).map_err(in_schema)?;
    let pairs = footer.schema().and_then(|schema| schema.custom_metadata()).into_iter().flatten();
    Ok(pairs.filter_map(|pair| pair.key().zip(pair.value())).collect())
}
