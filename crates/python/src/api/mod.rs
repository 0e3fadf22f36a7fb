//! The classes of the native module. `python/offheap/_native.pyi` has their types.

mod loans;
mod reader;
mod schema;
mod store;
mod table;
mod values;

pub(crate) use crate::base::ffi::Value;
pub(crate) use reader::{Batches, Reader};
pub(crate) use schema::{Schema, footer_metadata, schema_of};
pub(crate) use store::Store;
pub(crate) use table::Table;
