//! Which blocks hold a table's rows.

use serde::{Deserialize, Serialize};

/// The lazy partition that a block belongs to, or 0, and its number there. A partition that is computed again gets the
/// same names, so the store knows that it is a recompute.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Block(pub(super) usize, pub(super) usize);

/// Rows that have one set of dictionaries.
#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    pub(super) block: Block,
    pub(super) dictionaries: Vec<Block>,
}

/// What one job of a scan reads, and what is computed again as a whole if any of its blocks is lost.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Partition {
    pub(super) rows: usize,
    /// As Arrow arrays, with the dictionaries that the partition before it does not have.
    pub(super) bytes: usize,
    pub(super) segments: Vec<Segment>,
}

impl Partition {
    pub(super) fn blocks(&self) -> impl Iterator<Item = Block> {
        self.segments.iter().flat_map(|segment| segment.dictionaries.iter().copied().chain([segment.block]))
    }
}
