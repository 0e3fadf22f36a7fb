//! The batches of a user's table, which `_sources.py` hands over as one or more Arrow streams.

use arrow_array::ffi_stream::RecordBatchStreamReader;
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::base::errors::{ProducerError, in_schema};
use crate::base::ffi::import_stream;

use super::layout::Layout;

pub(crate) struct Source {
    pub(crate) schema: SchemaRef,
    streams: Py<PyIterator>,
    current: Option<RecordBatchStreamReader>,
}

impl Source {
    /// `streams` gives at least one capsule.
    pub(crate) fn open(streams: &Bound<'_, PyAny>) -> PyResult<Self> {
        let streams = streams.try_iter()?;
        let first = next_stream(streams.clone())?.ok_or_else(|| in_schema("the source has no schema"))?;
        Ok(Self { schema: first.schema(), streams: streams.unbind(), current: Some(first) })
    }

    /// To be called without the GIL.
    pub(super) fn next(&mut self, layout: &Layout) -> PyResult<Option<RecordBatch>> {
        while let Some(stream) = &mut self.current {
            if let Some(batch) = stream.next() {
                return batch.map(Some).map_err(failed);
            }
            self.current = Python::attach(|py| next_stream(self.streams.bind(py).clone()))?;
            self.current.iter().try_for_each(|stream| layout.require(&stream.schema()))?;
        }
        Ok(None)
    }
}

fn next_stream(mut streams: Bound<'_, PyIterator>) -> PyResult<Option<RecordBatchStreamReader>> {
    streams.next().map(|capsule| import_stream(capsule?.cast()?)).transpose()
}

fn failed(error: ArrowError) -> PyErr {
    match error {
        ArrowError::CDataInterface(message) => ProducerError::new_err(format!("reading the source failed: {message}")),
        invalid => in_schema(invalid),
    }
}
