//! Tables by column: the filters that a scan takes, and the columns that it gives.

mod convert;
mod cursor;
mod encoding;
mod filter;
mod ints;
mod simd;
mod values;

pub use filter::{ColumnRef, Filter, Literal, col};
pub use values::{Column, Number};
