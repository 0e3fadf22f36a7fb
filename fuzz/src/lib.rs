//! What the fuzz targets share.

mod check;
mod exported;
mod generate;

pub use check::{Typed, assert_utf8, read, read_typed};
pub use exported::{export, forge, small_store};
pub use generate::{edit, layout, rows, schema};
