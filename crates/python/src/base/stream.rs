//! Reading a stream of Arrow's C interface. Arrow's own reader refuses Polars' columns of nulls, and does not say which
//! column it cannot import.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, from_ffi_and_data_type};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{ArrayRef, StructArray};
use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::errors::{ProducerError, in_column, in_schema};

pub(super) const CAPSULE_NAME: &CStr = c"arrow_array_stream";

pub(crate) struct Stream {
    stream: FFI_ArrowArrayStream,
    c_schema: FFI_ArrowSchema,
    pub(crate) schema: SchemaRef,
}

/// The first fields of the interface's `ArrowArray`.
#[repr(C)]
struct ArrayHead {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *mut *const c_void,
    children: *mut *mut ArrayHead,
}

impl Stream {
    pub(crate) fn import(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(CAPSULE_NAME))?.cast();
        // SAFETY: a capsule of this name holds an `ArrowArrayStream`. Moving it out leaves one that is marked released.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr()) };
        capsule.py().detach(|| Self::new(stream))
    }

    fn new(mut stream: FFI_ArrowArrayStream) -> PyResult<Self> {
        let mut c_schema = FFI_ArrowSchema::empty();
        let get_schema = stream.get_schema();
        call(&mut stream, get_schema, &mut c_schema)?;
        if c_schema.format() != "+s" {
            return Err(PyTypeError::new_err("the source is one column, and not a table; put it in a frame first"));
        }
        for column in c_schema.children() {
            let name = column.name().unwrap_or("");
            Field::try_from(column).map_err(|error| in_column(name, error))?;
            if would_change(column) {
                return Err(in_column(name, "dictionaries and runs cannot hold extension types or other dictionaries"));
            }
        }
        Ok(Self { stream, schema: Arc::new(Schema::try_from(&c_schema).map_err(in_schema)?), c_schema })
    }

    /// The columns of the next batch.
    pub(crate) fn next(&mut self) -> PyResult<Option<Vec<ArrayRef>>> {
        let (mut array, get_next) = (FFI_ArrowArray::empty(), self.stream.get_next());
        call(&mut self.stream, get_next, &mut array)?;
        if array.is_released() {
            return Ok(None);
        }
        // SAFETY: the interface says that the array is valid, has the stream's schema, and now belongs to the caller.
        let data = unsafe {
            drop_null_buffers((&raw mut array).cast(), &self.c_schema);
            from_ffi_and_data_type(array, DataType::Struct(self.schema.fields().clone()))
        };
        let (_, columns, nulls) = StructArray::from(data.map_err(in_schema)?).into_parts();
        match nulls.is_some_and(|nulls| nulls.null_count() > 0) {
            true => Err(in_schema("the source is a column of structs with nulls, and a table's rows cannot be null")),
            false => Ok(Some(columns)),
        }
    }
}

/// Arrow's Rust types have no place for the metadata or order of the values in a dictionary, and its arrays lose the
/// metadata of the values in runs.
fn would_change(schema: &FFI_ArrowSchema) -> bool {
    let has_metadata = |values: &FFI_ArrowSchema| values.metadata().is_ok_and(|metadata| !metadata.is_empty());
    schema
        .dictionary()
        .is_some_and(|values| has_metadata(values) || values.dictionary().is_some() || would_change(values))
        || schema.format() == "+r" && schema.children().any(has_metadata)
        || schema.children().any(would_change)
}

/// Calls one of the stream's own callbacks.
fn call<T>(
    stream: &mut FFI_ArrowArrayStream,
    callback: Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> c_int>,
    out: &mut T,
) -> PyResult<()> {
    let (Some(callback), Some(last_error), Some(_)) = (callback, stream.get_last_error(), stream.release()) else {
        return Err(ProducerError::new_err("the source's stream has been read already"));
    };
    // SAFETY: the stream has not been released. After a failure, its last error is null or a C string that lasts until
    // its next call.
    let message = unsafe {
        if callback(stream, out) == 0 {
            return Ok(());
        }
        last_error(stream).as_ref().map(|text| CStr::from_ptr(text).to_string_lossy()).unwrap_or_default()
    };
    Err(ProducerError::new_err(format!("reading the source failed: {message}")))
}

/// An array of the null type has no buffers, but Polars gives it an empty one.
///
/// # Safety
/// `array` is a valid array of `schema`, which nothing else is using.
unsafe fn drop_null_buffers(array: *mut ArrayHead, schema: &FFI_ArrowSchema) {
    // SAFETY: the caller's promise, which holds for the children too. The buffers belong to the producer's private data.
    unsafe {
        if schema.format() == "n" {
            (*array).n_buffers = 0;
        }
        for (index, child) in schema.children().enumerate().take((*array).n_children as usize) {
            drop_null_buffers(*(*array).children.add(index), child);
        }
    }
}
