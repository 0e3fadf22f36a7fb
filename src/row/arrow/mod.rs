//! Arrow record batches to rows and back.

mod converter;
mod from_arrow;
mod to_arrow;
mod types;

pub use converter::{ArrowConverter, ArrowRows};
