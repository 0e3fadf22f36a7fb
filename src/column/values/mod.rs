//! Plain columns in memory: what is packed, and what a scan gives.

mod batch;
mod column;
mod mask;
mod numbers;
mod strings;

pub use batch::Batch;
pub use column::Column;
pub(crate) use column::Values;
pub(crate) use mask::{Mask, VECTOR, keep, vectors};
pub use numbers::Number;
pub(crate) use numbers::{Numbers, Stored, with_numbers};
pub(crate) use strings::Strings;
