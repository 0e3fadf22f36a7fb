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

/// A scan's batches are freed on other threads than made them. glibc then either keeps their pages for good, or gives
/// them back at once, so that the next scan takes twice as long. jemalloc gives them back over ten seconds.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;
