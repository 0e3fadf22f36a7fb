//! Arrow record batches to rows and back.

mod converter;
mod from_arrow;
mod gather;
mod tile;
mod to_arrow;
mod types;

pub use converter::{ArrowConverter, ArrowRows};
#[cfg(feature = "store")]
pub(crate) use types::arrow_field;
