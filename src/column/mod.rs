//! Tables by column: the filters that a [scan](crate::Reader::scan) takes, and the columns that it gives.

pub(crate) mod convert;
pub(crate) mod cursor;
pub(crate) mod encoding;
pub(crate) mod filter;
mod ints;
pub(crate) mod simd;
pub(crate) mod values;

pub use filter::{ColumnRef, Filter, Literal, col};
pub use values::{Batch, Column, Number};
