#![deny(missing_docs, clippy::unwrap_used)]
//! x
pub mod row;

pub use offheap_derive::Record;
pub use row::Record;

/// What `#[derive(Record)]` expands to. It may change in any release.
#[doc(hidden)]
pub mod __derive {
    pub use crate::row::encode::Sink;
    pub use crate::row::layout::{Place, Slot};
    pub use crate::row::typed::{Element, NotNull, RawView, RecordDatum, depth_around, schema_of, struct_len, write_struct};
}
