//! Binary rows: schemas, two layouts, zero-copy views, validation and keys.
//!
//! This module needs no store. A [`ChunkWriter`] encodes into any buffer and a [`Chunk`] reads it
//! in place:
//!
//! ```
//! use offheap::row::{ChunkWriter, Layout, Schema};
//!
//! let schema: Schema = "id bigint NOT NULL, note string".parse()?;
//! let mut buffer = [0; 256];
//! let mut writer = ChunkWriter::new(&mut buffer, &schema, Layout::Compact)?;
//! writer.push(&[7_i64.into(), "seven".into()])?;
//! let chunk = writer.finish();
//! assert_eq!(chunk.row(0).unwrap().get::<&str>(1)?, Some("seven"));
//! # Ok::<(), offheap::row::RowError>(())
//! ```

#[cfg(feature = "arrow")]
mod arrow;
mod buf;
mod chunk;
pub(crate) mod copy;
pub(crate) mod encode;
mod key;
pub(crate) mod layout;
mod murmur;
pub(crate) mod scalar;
pub(crate) mod table;
pub(crate) mod typed;
mod types;
pub(crate) mod validate;
mod view;

#[cfg(all(feature = "arrow", feature = "store"))]
pub(crate) use arrow::arrow_field;
#[cfg(feature = "arrow")]
pub use arrow::{ArrowConverter, ArrowRows};
pub use buf::RowBuf;
pub use chunk::{Chunk, ChunkWriter, RecordChunk, ToRow};
pub use key::{Key, KeyColumn, KeyColumns};
pub use layout::{Layout, MAX_ROW_BYTES};
pub use scalar::{Date, Decimal, Interval, Timestamp, Variant, WideDecimal};
pub use typed::{ListView, MapView, Record, SetView, U64};
#[cfg(feature = "store")]
pub(crate) use types::Physical;
pub use types::{DataType, Field, MAX_DEPTH, MAX_FIELDS, RowError, Schema, SchemaBuilder};
pub use view::{Array, Cell, FromCell, Map, Row, Value};

/// Keeps this module's conversion traits closed, so that every encoder is one of ours.
pub(crate) mod sealed {
    pub trait Sealed {}
}
