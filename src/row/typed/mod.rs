//! Rust types as rows. Reads here check nothing: they rely on the chunk having been written, or
//! validated, for the type's schema.
#![allow(unsafe_code)]

mod list;
mod map;
mod primitives;
mod record;
mod support;
mod tuple;

pub use list::ListView;
pub use map::MapView;
pub(crate) use record::view_in_chunk;
pub use record::{Element, NotNull, RawView, Record, RecordDatum, schema_of};
pub(crate) use support::{RecordFields, allocation_size};
pub use support::{depth_around, holds_struct, struct_len, write_struct};
