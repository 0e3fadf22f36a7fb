//! What the fuzz targets share.

mod check;
mod exported;
mod generate;
#[path = "../../tests/store/tables.rs"]
mod tables;

pub use check::{Typed, assert_utf8, read, read_typed};
pub use exported::{export, forge, small_store};
pub use generate::{edit, layout, rows, schema};
pub use tables::{run_forgeries, run_scans};
