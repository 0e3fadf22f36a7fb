//! What a block's items are, and how they become chunks.
//!
//! | codec | items go in as | and are read as |
//! | --- | --- | --- |
//! | [`Records<T>`] | `T` or `&T`, for any [`Record`](trait@crate::Record) | `T::View` |
//! | [`Rows`] | any [`ToRow`](crate::row::ToRow), or whole Arrow batches | [`Row`](crate::row::Row) |
//! | [`Rkyv<T>`] | `T` or `&T`, for any rkyv type | `&T::Archived` |
//! | [`Bytes`] | anything that is `AsRef<[u8]>` | `&[u8]` |
//! | `ArrowColumns` (feature `arrow`) | the columns of Arrow batches | Arrow batches, in place |
//!
//! Only records have an object form. The others stay encoded at a deserialized level.

mod archived;
mod bytes;
#[cfg(feature = "arrow")]
mod columns;
mod contract;
mod digest;
mod kind;
pub(crate) mod objects;
pub(crate) mod packed;
mod records;
mod rows;
pub(crate) mod scan;

pub use archived::{Archivable, Rkyv};
pub use bytes::Bytes;
#[cfg(feature = "arrow")]
pub use columns::{ArrowColumn, ArrowColumnView, ArrowColumns};
pub use contract::{Codec, Columnar, Input};
pub(crate) use contract::{Contents, Encode, ItemError};
pub(crate) use digest::Digest;
pub(crate) use kind::{Kind, KindId};
pub use records::Records;
pub use rows::Rows;
