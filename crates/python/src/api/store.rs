//! A store: its settings, and the way to its tables, values and report.

use std::path::PathBuf;
use std::sync::Arc;

use offheap::{BlockId, BlockManager, Compression, Origin, StorageLevel};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::base::engine::Engine;
use crate::base::errors::raised;
use crate::base::ffi::{Value, borrow_bytes};
use crate::base::process::ProcessLocal;
use crate::table::fill::Producer;
use crate::table::names::Tables;

use super::loans::Loans;
use super::table::Table;
use super::values;

#[pyclass(frozen, module = "offheap._native")]
pub(crate) struct Store {
    tables: ProcessLocal<Tables>,
    has_disk: bool,
    loans: Arc<Loans>,
    /// The irreplaceable things that a persistent folder has lost.
    #[pyo3(get)]
    lost: Vec<String>,
}

fn parse_size(setting: &str, text: &str) -> PyResult<u64> {
    let invalid = |_| PyValueError::new_err(format!("`{setting}` is {text:?}, and not a size such as \"512MiB\""));
    text.trim().parse::<bytesize::ByteSize>().map(|size| size.0).map_err(invalid)
}

impl Store {
    fn manager(&self) -> PyResult<BlockManager> {
        self.tables.get()?.engine.manager()
    }

    fn table_level(&self, name: Option<&str>) -> PyResult<StorageLevel> {
        let default = if self.has_disk { StorageLevel::MEMORY_AND_DISK_SER } else { StorageLevel::MEMORY_ONLY_SER };
        name.map_or(Ok(default), str::parse).map_err(raised)
    }
}

#[pymethods]
impl Store {
    #[new]
    fn new(
        py: Python<'_>,
        memory: &str,
        disk: Option<PathBuf>,
        disk_quota: Option<&str>,
        persistent: bool,
        threads: usize,
    ) -> PyResult<Self> {
        let builder = BlockManager::builder().memory(parse_size("memory", memory)? as usize);
        let quota = disk_quota.map_or(Ok(i64::MAX as u64), |quota| parse_size("disk_quota", quota))?;
        let has_disk = disk.is_some();
        let builder = match disk {
            Some(folder) if persistent => builder.persistent_disk(folder, quota).disk_compression(Compression::Columns),
            Some(folder) => builder.disk(folder, quota).disk_compression(Compression::Columns),
            None => builder,
        };
        let (tables, lost) =
            py.detach(|| Tables::open(Arc::new(Engine::new(builder.build().map_err(raised)?, threads)?)))?;
        let loans = Arc::new(Loans::new(tables.engine.budget));
        Ok(Self { tables: ProcessLocal::new(tables), has_disk, loans, lost: lost.into_iter().collect() })
    }

    fn cache(&self, py: Python<'_>, producer: Py<PyAny>, level: Option<&str>, name: Option<&str>) -> PyResult<Table> {
        let (tables, level, producer) = (self.tables.get()?, self.table_level(level)?, Producer(producer));
        py.detach(|| tables.cache(name, level, &producer)).map(Table::new)
    }

    fn cache_lazily(&self, py: Python<'_>, count: usize, level: Option<&str>, name: Option<&str>) -> PyResult<Table> {
        let (tables, level) = (self.tables.get()?, self.table_level(level)?);
        py.detach(|| tables.cache_lazily(name, level, count)).map(Table::new)
    }

    fn table(&self, name: &str) -> PyResult<Option<Table>> {
        Ok(self.tables.get()?.get(name)?.map(Table::new))
    }

    fn names(&self) -> PyResult<Vec<String>> {
        self.tables.get()?.names()
    }

    fn put(
        &self,
        py: Python<'_>,
        key: &str,
        bytes: PyBuffer<u8>,
        header: Option<&str>,
        irreplaceable: bool,
    ) -> PyResult<bool> {
        let (manager, bytes) = (self.manager()?, borrow_bytes(bytes)?);
        let level = if self.has_disk { StorageLevel::OFF_HEAP } else { StorageLevel::OFF_HEAP_ONLY };
        let origin = if irreplaceable { Origin::Irreplaceable } else { Origin::Recomputable };
        py.detach(|| values::put(&manager, key, (&bytes, header), level, origin))
    }

    fn get(&self, py: Python<'_>, key: &str) -> PyResult<Option<(Value, Option<String>)>> {
        let manager = self.manager()?;
        py.detach(|| values::get(&manager, &self.loans, key))
    }

    fn remove(&self, py: Python<'_>, key: &str) -> PyResult<bool> {
        let manager = self.manager()?;
        Ok(py.detach(|| manager.remove(&BlockId::key(key))))
    }

    /// As text, HTML and JSON.
    fn report(&self, py: Python<'_>) -> PyResult<(String, String, String)> {
        let manager = self.manager()?;
        let report = py.detach(|| manager.report());
        Ok((report.to_string(), report.to_html(), report.to_json()))
    }

    /// In a forked child it does nothing, so that leaving a `with` block or exiting there is harmless.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.tables.get().map_or(Ok(()), |tables| py.detach(|| tables.engine.close()))
    }
}
