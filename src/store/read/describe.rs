//! How a stored table's columns are packed.

use crate::codec::Columnar;
use crate::store::types::Error;

use super::reader::Reader;

/// One column of one group.
pub(crate) struct ColumnInGroup {
    pub(crate) column: usize,
    pub(crate) encoding: String,
    pub(crate) rows: usize,
    /// Its table and its pages.
    pub(crate) bytes: usize,
}

impl<C: Columnar> Reader<'_, C> {
    /// Visits each column of each group of a block of rows. Chunks that are not packed by column are passed over.
    pub(crate) fn describe_groups(mut self, mut visit: impl FnMut(ColumnInGroup)) -> Result<(), Error> {
        loop {
            let is_group = self.with_group(|group, at, table, last| {
                let all: Vec<_> = (0..table.width()).collect();
                group.open(at, table, (&all, 1), 0, || Ok(()))?;
                for (column, section) in group.head.sections.iter().enumerate() {
                    let (encoding, rows) = (group.column(column).encoding.to_string(), group.head.items());
                    visit(ColumnInGroup { column, encoding, rows, bytes: section.table.len() + section.pages.len() });
                }
                *last = Some(group.head.pieces.len() - 1);
                Ok(())
            })?;
            if !is_group && self.next_chunk()?.is_none() {
                return Ok(());
            }
        }
    }
}
