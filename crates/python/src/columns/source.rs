//! The batches of a user's table, which `_sources.py` hands over as one or more Arrow streams.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::{ArrowError, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::base::errors::in_schema;
use crate::base::interrupts::attached;
use crate::base::stream::Stream;

use super::layout::Layout;

pub(crate) struct Source {
    pub(crate) schema: SchemaRef,
    streams: Py<PyIterator>,
    current: Option<Stream>,
}

impl Source {
    /// `streams` gives at least one capsule.
    pub(crate) fn open(streams: &Bound<'_, PyAny>) -> PyResult<Self> {
        let streams = streams.try_iter()?;
        let first = next_stream(streams.clone())?.ok_or_else(|| in_schema("the source has no schema"))?;
        Ok(Self { schema: SchemaRef::clone(&first.schema), streams: streams.unbind(), current: Some(first) })
    }

    /// The columns of the next batch. It is to be called without the GIL.
    pub(super) fn next(&mut self, layout: &Layout) -> PyResult<Option<Vec<ArrayRef>>> {
        while let Some(stream) = &mut self.current {
            if let Some(columns) = stream.next()? {
                return Ok(Some(columns));
            }
            self.current = attached(|py| next_stream(self.streams.bind(py).clone()))?;
            self.current.iter().try_for_each(|stream| layout.require(&stream.schema))?;
        }
        Ok(None)
    }
}

fn next_stream(mut streams: Bound<'_, PyIterator>) -> PyResult<Option<Stream>> {
    streams.next().map(|capsule| Stream::import(capsule?.cast()?)).transpose()
}

/// Arrow's C interface checks nothing, and a Parquet file may hold strings that are not UTF-8.
pub(crate) fn validate(array: &ArrayRef) -> Result<(), ArrowError> {
    // Arrow checks views one by one, which would take a sixth of a fill.
    let is_ascii = array.as_string_view_opt().is_some_and(|strings| {
        // A view has its length in the low 4 bytes, and a string of up to 12 bytes in the rest.
        let inline = strings.views().iter().fold(0, |all, &view| all | if view as u32 <= 12 { view } else { 0 });
        inline.to_le_bytes().is_ascii() && strings.data_buffers().iter().all(|buffer| buffer.is_ascii())
    });
    if is_ascii { Ok(()) } else { array.to_data().validate_full() }
}
