//! Rust types as rows. Reads here check nothing: they rely on the chunk having been written, or
//! validated, for the type's schema.
#![allow(unsafe_code)]

mod list;
mod map;
mod primitives;
mod raw;
mod record;
mod tuple;

pub use list::ListView;
pub use map::MapView;
pub use raw::RawView;
pub(crate) use raw::view_in_chunk;
pub use record::{
    Element, NotNull, Record, RecordDatum, depth_around, holds_struct, schema_of, struct_len, write_struct,
};
pub(crate) use record::{RecordFields, allocation_size};
