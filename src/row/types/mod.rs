//! Schemas, column types and their DDL text, and the error type of the whole `row` module.
//!
//! These are one folder because they are mutually recursive: a struct type holds a schema, whose fields have types,
//! and building a schema returns an error that can hold schemas.

mod data_type;
mod ddl;
mod error;
mod schema;

pub(crate) use data_type::Physical;
pub use data_type::{DataType, Field};
pub use error::RowError;
pub use schema::{MAX_DEPTH, MAX_FIELDS, Schema, SchemaBuilder};
