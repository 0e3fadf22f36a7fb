//! Arrow's C interface and Python's buffer protocol. All of the package's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_buffer::Buffer;
use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{Field, Schema};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::errors::{ProducerError, in_column, in_schema};
use super::process::ProcessLocal;

const SCHEMA: &CStr = c"arrow_schema";
const STREAM: &CStr = c"arrow_array_stream";

pub(crate) fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(schema).map_err(in_schema)?, SCHEMA)
}

pub(crate) fn import_schema(capsule: &Bound<'_, PyCapsule>) -> PyResult<Schema> {
    let pointer = capsule.pointer_checked(Some(SCHEMA))?.cast::<FFI_ArrowSchema>();
    // SAFETY: a capsule of this name holds an `ArrowSchema`, and outlives the reference.
    Schema::try_from(unsafe { pointer.as_ref() }).map_err(in_schema)
}

pub(crate) fn export_stream(
    py: Python<'_>,
    reader: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
}

pub(crate) fn import_stream(capsule: &Bound<'_, PyCapsule>) -> PyResult<RecordBatchStreamReader> {
    let pointer = capsule.pointer_checked(Some(STREAM))?.cast();
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`. Moving it out leaves one that is marked as released.
    let mut stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr()) };
    capsule.py().detach(|| {
        check_columns(&mut stream)?;
        RecordBatchStreamReader::try_new(stream).map_err(|error| ProducerError::new_err(error.to_string()))
    })
}

/// Arrow's reader refuses the same schemas, but does not say which column is at fault.
fn check_columns(stream: &mut FFI_ArrowArrayStream) -> PyResult<()> {
    let (Some(get_schema), Some(_)) = (stream.get_schema(), stream.release()) else { return Ok(()) };
    let mut schema = FFI_ArrowSchema::empty();
    // SAFETY: the stream has not been released, and both pointers are to live values of the interface's types.
    if unsafe { get_schema(stream, &raw mut schema) } != 0 {
        return Ok(());
    }
    if schema.format() != "+s" {
        return Err(PyTypeError::new_err("the source is one column, and not a table; put it in a frame first"));
    }
    let check = |column: &FFI_ArrowSchema| {
        Field::try_from(column).map(drop).map_err(|error| in_column(column.name().unwrap_or(""), error))
    };
    schema.children().try_for_each(check)
}

/// The bytes of a Python object, with no copy. They are the caller's to leave unchanged while they are being stored.
pub(crate) fn borrow_bytes(buffer: PyBuffer<u8>) -> PyResult<Buffer> {
    if !buffer.is_c_contiguous() {
        return Err(PyValueError::new_err("the bytes are not contiguous"));
    }
    let (start, len) = (NonNull::new(buffer.buf_ptr().cast()).unwrap_or(NonNull::dangling()), buffer.len_bytes());
    // SAFETY: the exporter keeps `len` bytes at `start` until `buffer` is dropped, and Arrow never writes to them.
    Ok(unsafe { Buffer::from_custom_allocation(start, len, Arc::new(AssertUnwindSafe(buffer))) })
}

/// Bytes that are lent to Python, read-only.
#[pyclass(frozen, module = "offheap._native")]
pub(crate) struct Value {
    start: usize,
    len: usize,
    /// A forked child may read the bytes, which it has a copy of, but must not give them back to the store.
    _owner: ProcessLocal<Box<dyn AsRef<[u8]> + Send + Sync>>,
}

impl Value {
    pub(crate) fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let owner = Box::new(owner);
        let bytes = (*owner).as_ref();
        Self { start: bytes.as_ptr().expose_provenance(), len: bytes.len(), _owner: ProcessLocal::new(owner) }
    }
}

#[pymethods]
impl Value {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut pyo3::ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let (start, len) = (std::ptr::with_exposed_provenance_mut(this.get().start), this.get().len.cast_signed());
        // SAFETY: Python gives a view to fill. The view is read-only, and holds `this`, whose owner keeps the bytes.
        match unsafe { pyo3::ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, 1, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// Has Python raise `KeyboardInterrupt` at its next chance.
pub(crate) fn interrupt_again() {
    // SAFETY: it only sets a flag, and may be called from any thread.
    unsafe { pyo3::ffi::PyErr_SetInterrupt() }
}
