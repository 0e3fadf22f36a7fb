//! What a scan gives.

use super::Column;

/// Some of the rows that passed a [scan](crate::Reader::scan)'s filter. It has at least one.
#[derive(Debug, Clone)]
pub struct Batch {
    pub(crate) len: usize,
    pub(crate) columns: Vec<Column>,
}

#[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
impl Batch {
    /// How many rows it has, even if no columns were asked for.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The columns, in the order in which they were asked for.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }
}
