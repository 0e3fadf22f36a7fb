//! Putting a block's Arrow columns together again.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};

use crate::codec::packed::Table;
use crate::codec::{ArrowColumns, Codec};
use crate::row::RowError;
use crate::store::block::Pinned;
use crate::store::types::{Error, Placement};

use super::reader::Reader;

/// The plain chunk that was read last, and the number of its first item.
pub(super) struct Held<C: Codec>(Option<(Arc<Pinned<C>>, u64)>);

impl<C: Codec> Held<C> {
    pub(super) fn none() -> Self {
        Self(None)
    }

    /// Whether the chunk has this item. If not it is let go, since its room may be what the next one needs.
    pub(super) fn keep_for(&mut self, item: u64) -> bool {
        self.0.take_if(|(chunk, first)| !(*first..*first + chunk.len() as u64).contains(&item));
        self.0.is_some()
    }
}

impl Reader<'_, ArrowColumns> {
    /// Some columns of the batches with these numbers, up to the first number that the block does not
    /// have. Only the chunks or pages that hold those columns are read.
    ///
    /// Arrays of a block that is off-heap point into the arena, and pin the block while they live. Those
    /// that had to be loaded or decompressed are copies, so that holding them leaves room for other reads.
    ///
    /// # Errors
    /// Those of [`Reader::next_chunk`], or the schema has no such column, or the items are not whole batches.
    pub fn batches(
        &mut self,
        numbers: impl IntoIterator<Item = usize>,
        projection: &[usize],
    ) -> Result<Vec<RecordBatch>, Error> {
        let whole = self.codec().arrow_schema();
        let schema =
            Arc::new(whole.project(projection).map_err(|error| RowError::Batch { reason: error.to_string() })?);
        // A block that comes from its producer is read forward only. With no columns, one gives the row count.
        let mut needed = if projection.is_empty() { vec![0] } else { projection.to_vec() };
        needed.sort_unstable();
        needed.dedup();
        let (table, mut batches, mut held) = (Table::Arrow(Arc::clone(whole)), Vec::new(), Held::none());
        for number in numbers {
            let Some(arrays) = self.arrays(&table, number as u64, &needed, &mut held)? else { break };
            let options = RecordBatchOptions::new().with_row_count(Some(arrays[0].len()));
            let columns = projection.iter().map(|column| Arc::clone(&arrays[needed.partition_point(|at| at < column)]));
            let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns.collect(), &options);
            batches.push(batch.map_err(|_| not_whole(number as u64))?);
        }
        Ok(batches)
    }
}

impl<C: Codec> Reader<'_, C> {
    /// Some columns of one batch, or `None` if the block has no such batch. The columns are in order, and `table` is
    /// the codec's.
    pub(super) fn arrays(
        &mut self,
        table: &Table,
        number: u64,
        columns: &[usize],
        held: &mut Held<C>,
    ) -> Result<Option<Vec<ArrayRef>>, Error> {
        let mut arrays: Vec<ArrayRef> = Vec::with_capacity(columns.len());
        for &column in columns {
            let item = number.saturating_mul(table.width() as u64).saturating_add(column as u64);
            match self.array(item, columns, held)? {
                Some((index, array))
                    if index == column && arrays.iter().take(1).all(|first| first.len() == array.len()) =>
                {
                    arrays.push(array);
                }
                None if arrays.is_empty() => return Ok(None),
                _ => return Err(not_whole(number).into()),
            }
        }
        Ok(Some(arrays))
    }

    /// An item and its column, which should be one of `columns`.
    fn array(&mut self, item: u64, columns: &[usize], held: &mut Held<C>) -> Result<Option<(usize, ArrayRef)>, Error> {
        if !held.keep_for(item) {
            self.seek(item);
            let mut decoded = None;
            while self.with_group(|group, at, table, done| {
                let piece = group.piece_at(item);
                (decoded, *done) = (Some(group.array(at, table, piece, columns)?), Some(piece));
                Ok(())
            })? {
                if decoded.is_some() {
                    return Ok(decoded);
                }
            }
            held.0 = self.next_chunk()?.map(|chunk| (Arc::new(chunk), item));
        }
        let Some((chunk, first)) = &held.0 else { return Ok(None) };
        let chunk: Arc<dyn Any + Send + Sync> = Arc::<Pinned<C>>::clone(chunk);
        let chunk = chunk.downcast::<Pinned<ArrowColumns>>().expect("only Arrow columns have arrays");
        let view = chunk.get((item - *first) as usize).expect("the chunk has the item");
        let array = match self.placement() {
            // SAFETY: the view borrows from the chunk's buffer, which a pin keeps in place and unchanged.
            Some(Placement::OffHeap) => unsafe { view.in_place(Arc::clone(&chunk)) },
            _ => view.to_array(),
        };
        Ok(Some((view.index(), array)))
    }
}

fn not_whole(number: u64) -> RowError {
    RowError::Malformed { place: format!("batch {number}"), reason: "it is not a whole batch" }
}
