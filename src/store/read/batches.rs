//! Putting a block's Arrow columns together again.
#![allow(unsafe_code)]

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};

use crate::codec::ArrowColumns;
use crate::row::RowError;
use crate::store::block::Pinned;
use crate::store::types::{Error, Placement};

use super::reader::Reader;

/// The chunk that was read last, and the number of its first item.
type Held = Option<(Arc<Pinned<ArrowColumns>>, u64)>;

impl Reader<'_, ArrowColumns> {
    /// Some columns of the batches with these numbers, up to the first number that the block does not
    /// have. Only the chunks that hold those columns are read.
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
        let width = whole.fields().len() as u64;
        let schema =
            Arc::new(whole.project(projection).map_err(|error| RowError::Batch { reason: error.to_string() })?);
        // A block that comes from its producer is read forward only. With no columns, one gives the row count.
        let mut needed = if projection.is_empty() { vec![0] } else { projection.to_vec() };
        needed.sort_unstable();
        needed.dedup();
        let (mut batches, mut held) = (Vec::new(), None);
        for number in numbers {
            let not_whole =
                || RowError::Malformed { place: format!("batch {number}"), reason: "it is not a whole batch" };
            let mut arrays = Vec::with_capacity(needed.len());
            for &column in &needed {
                match self.array((number as u64).saturating_mul(width).saturating_add(column as u64), &mut held)? {
                    Some((index, array)) if index == column => arrays.push(array),
                    None if arrays.is_empty() => return Ok(batches),
                    _ => return Err(not_whole().into()),
                }
            }
            let options = RecordBatchOptions::new().with_row_count(Some(arrays[0].len()));
            let columns = projection.iter().map(|column| Arc::clone(&arrays[needed.partition_point(|at| at < column)]));
            let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns.collect(), &options);
            batches.push(batch.map_err(|_| not_whole())?);
        }
        Ok(batches)
    }

    fn array(&mut self, item: u64, held: &mut Held) -> Result<Option<(usize, ArrayRef)>, Error> {
        if !held.as_ref().is_some_and(|(chunk, first)| (*first..first + chunk.len() as u64).contains(&item)) {
            // Its room may be what the next one needs.
            *held = None;
            self.seek(item);
            *held = self.next_chunk()?.map(|chunk| (Arc::new(chunk), item));
        }
        let Some((chunk, first)) = held else { return Ok(None) };
        let view = chunk.get((item - *first) as usize).expect("the chunk has the item");
        let array = match self.placement() {
            // SAFETY: the view borrows from the chunk's buffer, which a pin keeps in place and unchanged.
            Some(Placement::OffHeap) => unsafe { view.in_place(Arc::clone(chunk)) },
            _ => view.to_array(),
        };
        Ok(Some((view.index(), array)))
    }
}
