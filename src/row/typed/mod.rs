//! Rust types as rows. Reads here check nothing: they rely on the chunk having been written, or
//! validated, for the type's schema.
#![allow(unsafe_code)]

mod bigint;
mod converted;
mod list;
mod map;
mod migration;
mod pointers;
mod primitives;
mod record;
mod set;
mod support;
mod tuple;
mod variant;

pub use bigint::{Bigint, U64};
pub use converted::Constant;
pub use list::ListView;
pub use map::MapView;
#[cfg(feature = "store")]
pub(crate) use migration::describe_changes;
pub use migration::{Migration, Planner};
pub(crate) use record::view_in_chunk;
pub use record::{Element, NotNull, RawView, Record, RecordDatum, schema_of};
pub use set::SetView;
pub(crate) use support::{RecordFields, allocation_size};
pub use support::{depth_around, encoded, holds_struct, migration_of_struct, plan_field, struct_len, write_struct};
pub use variant::{Variant, VariantDatum, holds_variant};
