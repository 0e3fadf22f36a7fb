//! Reads rows whose schema is known only at run time. `typed` does the same for Rust types.
//!
//! These types are one folder because they are mutually recursive: a row has cells, and a cell is read as a row, an
//! array, a map or a value, each of which has cells again.

mod cell;
mod nested;
mod row;
mod value;

pub use cell::{Cell, FromCell};
pub use nested::{Array, Map};
pub use row::Row;
pub use value::Value;
pub(super) use value::{CheckedValue, CheckedValues};
