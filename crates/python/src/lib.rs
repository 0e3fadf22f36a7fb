//! The native module of the `offheap` Python package. The package's public names are in `python/offheap`.
//!
//! Each folder uses only those before it: `base`, `columns`, `table`, `api`.
#![deny(clippy::unwrap_used)]

mod api;
mod base;
mod columns;
mod table;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::api::{Batches, Reader, Schema, Store, Table, Value, footer_metadata, schema_of};
}
