//! CSV and TSV with a header row. A mark is the byte offset of a record.

mod column;
mod header;
mod spelling;
mod table;

pub(super) use table::{Dialect, outline};
