//! What packing needs of the chunks that it packs, whether they hold rows or Arrow batches.

use std::ops::Range;

use crate::column::Column;

/// What a reader of the group can be sure to have room for.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The chunk of a unit of rows.
    pub(crate) unit_bytes: usize,
    /// One Arrow array.
    #[cfg_attr(not(feature = "arrow"), expect(dead_code))]
    pub(crate) array_bytes: usize,
    /// The head, and the tables of all columns.
    pub(crate) table_bytes: usize,
    /// Whether the group may be read from a file that can be computed again.
    pub(crate) with_digests: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Declined {
    /// Fewer chunks might be packed.
    TooMany,
    Unsuitable,
}

/// The chunks, as columns.
pub(super) trait Columns {
    /// The most that `column` takes when it is extracted.
    fn measure(&self, column: usize) -> usize;
    /// Appends the column's values, which take `size` at most, and returns the rows of each page.
    fn extract(&self, column: usize, size: usize, out: &mut Column) -> Result<Vec<Range<usize>>, Declined>;
}
