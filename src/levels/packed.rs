//! What a trial reports of the columns that it found packed.

use std::collections::BTreeMap;

use crate::store::ColumnInGroup;

/// How one column is packed.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PackedColumn {
    /// The encoding of most of its rows, in words that are meant for people and may change.
    pub encoding: String,
    /// The rows that are packed by column.
    pub rows: u64,
    /// What their values take, dictionaries included.
    pub bytes: u64,
}

/// For each column, its rows and bytes in each encoding.
#[derive(Default)]
pub(super) struct Tally(BTreeMap<usize, BTreeMap<String, (u64, u64)>>);

impl Tally {
    pub(super) fn add(&mut self, found: ColumnInGroup) {
        let (rows, bytes) = self.0.entry(found.column).or_default().entry(found.encoding).or_default();
        (*rows, *bytes) = (*rows + found.rows as u64, *bytes + found.bytes as u64);
    }

    pub(super) fn columns(self) -> Vec<PackedColumn> {
        let column = |encodings: BTreeMap<String, (u64, u64)>| {
            let (rows, bytes) = encodings.values().fold((0, 0), |sum, (rows, bytes)| (sum.0 + rows, sum.1 + bytes));
            let commonest = encodings.into_iter().max_by_key(|&(_, (rows, _))| rows);
            PackedColumn { encoding: commonest.map(|(encoding, _)| encoding).unwrap_or_default(), rows, bytes }
        };
        self.0.into_values().map(column).collect()
    }
}
