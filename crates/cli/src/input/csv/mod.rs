//! CSV and TSV. A mark is the byte offset of a record.

mod column;
mod header;
mod quoting;
mod spelling;
mod table;

pub(super) use table::{Dialect, outline};
