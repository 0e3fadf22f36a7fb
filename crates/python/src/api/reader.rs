//! A running scan, which is read either from Python or through Arrow's C interface.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, SchemaRef};
use parking_lot::Mutex;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::base::errors::ClosedError;
use crate::base::ffi::{export_stream, interrupt_again};
use crate::base::interrupts::PERIOD;
use crate::base::process::ProcessLocal;
use crate::table::scan::Scan;

use super::schema::Schema;

#[pyclass(frozen, module = "offheap._native")]
pub(crate) struct Reader {
    schema: SchemaRef,
    state: Arc<ProcessLocal<Mutex<State>>>,
}

enum State {
    Running(Box<Scan>),
    Ended,
    /// Going on would leave rows out.
    Failed,
}

/// Some of a scan's batches.
#[pyclass(frozen, module = "offheap._native")]
pub(crate) struct Batches {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl State {
    /// Whole partitions until there are `rows`. It gives fewer, or none, rather than load another or keep an engine
    /// from noticing that its query was cancelled.
    fn take(&mut self, rows: usize) -> PyResult<Option<Vec<RecordBatch>>> {
        let mut scan = match std::mem::replace(self, Self::Failed) {
            Self::Running(scan) => scan,
            Self::Ended => {
                *self = Self::Ended;
                return Ok(None);
            }
            Self::Failed => return Err(ClosedError::new_err("the scan has failed; start another")),
        };
        let (mut batches, mut taken, started) = (Vec::new(), 0, Instant::now());
        while let Some(next) = scan.next()? {
            taken += next.iter().map(RecordBatch::num_rows).sum::<usize>();
            batches.extend(next);
            if taken >= rows || started.elapsed() > PERIOD || scan.must_load()? {
                *self = Self::Running(scan);
                return Ok(Some(batches));
            }
        }
        *self = Self::Ended;
        Ok(Some(batches).filter(|batches| !batches.is_empty()))
    }
}

impl Reader {
    pub(super) fn new(scan: Scan) -> Self {
        let schema = Arc::clone(&scan.query.schema);
        Self { schema, state: Arc::new(ProcessLocal::new(Mutex::new(State::Running(Box::new(scan))))) }
    }
}

#[pymethods]
impl Reader {
    #[getter]
    fn schema(&self) -> Schema {
        Schema(Arc::clone(&self.schema))
    }

    /// Up to about this many rows, or `None` at the end.
    fn take(&self, py: Python<'_>, rows: usize) -> PyResult<Option<Batches>> {
        let batches = py.detach(|| self.state.get()?.lock().take(rows))?;
        Ok(batches.map(|batches| Batches { schema: Arc::clone(&self.schema), batches }))
    }

    fn no_rows(&self) -> Batches {
        Batches { schema: Arc::clone(&self.schema), batches: Vec::new() }
    }

    fn to_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let (state, mut ready) = (Arc::clone(&self.state), Vec::new().into_iter());
        let batches = std::iter::from_fn(move || {
            while ready.len() == 0 {
                // A panic must not unwind into the C caller.
                let taken = catch_unwind(AssertUnwindSafe(|| state.get()?.lock().take(1)));
                match taken.unwrap_or_else(|_| Err(PanicException::new_err("the scan panicked"))) {
                    Ok(batches) => ready = batches?.into_iter(),
                    Err(error) => return Some(Err(as_text(&error))),
                }
            }
            ready.next().map(Ok)
        });
        export_stream(py, RecordBatchIterator::new(batches, Arc::clone(&self.schema)))
    }
}

/// Only text passes through a C stream, so an exception goes as its traceback.
fn as_text(error: &PyErr) -> ArrowError {
    let text = Python::try_attach(|py| {
        let lines = py.import("traceback")?.call_method1("format_exception", (error.value(py),));
        let lines: Vec<String> = lines?.extract()?;
        // The consumer raises an error of its own, which `except Exception` would catch.
        if error.is_instance_of::<PyKeyboardInterrupt>(py) {
            interrupt_again();
        }
        PyResult::Ok(lines.concat())
    });
    let text = text.and_then(Result::ok).unwrap_or_else(|| "the scan failed".to_owned());
    ArrowError::ExternalError(text.replace('\0', "\\0").into())
}

#[pymethods]
impl Batches {
    #[pyo3(signature = (requested_schema = None))]
    #[expect(unused_variables, reason = "the protocol lets a producer give its own schema instead")]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        export_stream(py, RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), Arc::clone(&self.schema)))
    }
}
