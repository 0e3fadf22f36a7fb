//! Schemas and outgoing streams of Arrow's C interface, and Python's buffer protocol.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_data::ArrayData;
use arrow_schema::Schema;
use arrow_schema::ffi::FFI_ArrowSchema;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::errors::in_schema;
use super::process::ProcessLocal;

const SCHEMA: &CStr = c"arrow_schema";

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
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), super::stream::CAPSULE_NAME)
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

/// The same array, whose buffers a forked child can drop without giving them back to the store.
pub(crate) fn process_local(data: ArrayData) -> ArrayData {
    let local = |buffer: &Buffer| {
        let owner = Arc::new(AssertUnwindSafe(ProcessLocal::new(buffer.clone())));
        // SAFETY: the owner keeps the buffer's bytes, and Arrow never writes to a custom allocation.
        unsafe { Buffer::from_custom_allocation(NonNull::from(buffer.as_slice()).cast(), buffer.len(), owner) }
    };
    let nulls = data.nulls().map(|nulls| BooleanBuffer::new(local(nulls.buffer()), nulls.offset(), nulls.len()).into());
    let buffers = data.buffers().iter().map(local).collect();
    let children = data.child_data().iter().cloned().map(process_local).collect();
    // SAFETY: every part has the bytes that it had in a valid array.
    unsafe { data.into_builder().nulls(nulls).buffers(buffers).child_data(children).build_unchecked() }
}

pub(crate) type Owner = Box<dyn AsRef<[u8]> + Send + Sync>;

/// Bytes that are lent to Python, read-only.
#[pyclass(frozen, module = "offheap._native")]
pub(crate) struct Value {
    start: usize,
    len: usize,
    /// A forked child may read the bytes, which it has a copy of, but must not give them back to the store.
    _owner: ProcessLocal<Owner>,
}

impl Value {
    pub(crate) fn new(owner: Owner) -> Self {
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
