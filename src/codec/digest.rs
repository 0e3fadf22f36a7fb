//! A hash of every value read back, whatever the order, level or layout.

use twox_hash::XxHash3_64;

use crate::row::table::{ChunkBuilder, ChunkCursor};
use crate::row::{Cell, Chunk, DataType, Layout, Map, RowError, Schema};

use super::Codec;

pub(crate) struct Digest {
    schema: Schema,
    /// A chunk of one row. Objects and rows of either layout are all hashed in this one form.
    scratch: Vec<u8>,
    pub(crate) rows: u64,
    pub(crate) nulls: Vec<u64>,
    pub(crate) sum: u64,
}

impl Digest {
    pub(crate) fn new(schema: Schema) -> Self {
        Self { nulls: vec![0; schema.fields().len()], schema, scratch: vec![0; 256], rows: 0, sum: 0 }
    }

    pub(crate) fn add<C: Codec>(&mut self, codec: &C, item: C::View<'_>) -> Result<(), RowError> {
        let mut fill = ChunkCursor::empty(self.scratch.len());
        while let Some(needs) =
            codec.encode_view(item, Layout::Compact, &mut ChunkBuilder { bytes: &mut self.scratch, fill: &mut fill })?
        {
            self.scratch.resize(needs.checked()?, 0);
            fill = ChunkCursor::empty(self.scratch.len());
        }
        let len = fill.seal(&mut self.scratch, codec.shape(Layout::Compact), fill.gap());
        let row = Chunk::written(&self.scratch[..len], &self.schema, Layout::Compact).at(0);
        row.cells().zip(&mut self.nulls).for_each(|(cell, nulls)| *nulls += u64::from(cell.is_null()));
        self.sum = self.sum.wrapping_add(row.cells().fold(0, hash));
        self.rows += 1;
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.sum = self.sum.wrapping_add(other.sum);
        self.nulls.iter_mut().zip(&other.nulls).for_each(|(nulls, more)| *nulls += more);
    }
}

/// Chains a value onto the hash of those before it.
fn hash(before: u64, cell: Cell<'_>) -> u64 {
    let Some(bytes) = cell.bytes() else { return XxHash3_64::oneshot_with_seed(!before, &[]) };
    let inner = match cell.data_type() {
        // A `HashMap` gives its entries in another order each time it is built.
        DataType::Map { .. } => {
            let entries = cell.get::<Map<'_>>().into_iter().flatten().flat_map(Map::iter);
            entries.map(|(key, value)| hash(hash(0, key), value)).fold(0, u64::wrapping_add)
        }
        DataType::Array { .. } | DataType::Struct(_) => cell.children().fold(0, hash),
        _ => return XxHash3_64::oneshot_with_seed(before, bytes),
    };
    XxHash3_64::oneshot_with_seed(before, &inner.to_le_bytes())
}
