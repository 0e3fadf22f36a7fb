//! A cached table. Each call is handed the producer, which stays on the Python side where the collector can see it.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::base::process::ProcessLocal;
use crate::columns::filter::Condition;
use crate::table::fill::Producer;
use crate::table::scan::{Scan, count_rows, layout_of};
use crate::table::{Query, state};

use super::reader::Reader;
use super::schema::Schema;

#[pyclass(frozen, module = "offheap._native")]
pub(crate) struct Table(ProcessLocal<Arc<state::Table>>);

impl Table {
    pub(super) fn new(table: Arc<state::Table>) -> Self {
        Self(ProcessLocal::new(table))
    }
}

#[pymethods]
impl Table {
    /// What it is, as far as that is known without loading anything.
    fn describe(&self) -> PyResult<String> {
        let table = self.0.get()?;
        table.manager()?;
        Ok(match table.lazy_count {
            Some(count) => format!("{count} lazy partitions at {}", table.level),
            None => format!("{} rows at {}", table.known_rows(), table.level),
        })
    }

    fn schema(&self, py: Python<'_>, producer: Py<PyAny>) -> PyResult<Schema> {
        let (table, producer) = (self.0.get()?, Producer(producer));
        Ok(Schema(Arc::clone(&py.detach(|| layout_of(table, &producer))?.schema)))
    }

    fn count_rows(&self, py: Python<'_>, producer: Py<PyAny>) -> PyResult<usize> {
        let (table, producer) = (self.0.get()?, Producer(producer));
        py.detach(|| count_rows(table, &producer))
    }

    fn read(
        &self,
        py: Python<'_>,
        producer: Py<PyAny>,
        columns: Vec<usize>,
        condition: Condition,
        gives_views: bool,
    ) -> PyResult<Reader> {
        let (table, producer) = (self.0.get()?, Producer(producer));
        py.detach(|| {
            table.manager()?;
            let query = Query::new(table, &layout_of(table, &producer)?, columns, condition, gives_views)?;
            Scan::new(query, producer).map(Reader::new)
        })
    }

    fn unpersist(&self, py: Python<'_>) -> PyResult<()> {
        let table = self.0.get()?;
        py.detach(|| table.unpersist())
    }
}
