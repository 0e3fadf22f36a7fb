//! Which rows of a new run a scan has yet to give, when the run has the same rows as the old one in any order.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;

/// Two hashes under random keys. With one, a billion rows would often have a collision.
type RowHash = [u64; 2];

/// Counts the rows that were given, and takes as many of each out of the new run.
pub(super) struct Remainder {
    given: HashMap<RowHash, usize>,
    hashers: [RandomState; 2],
    memory: MemoryReservation,
}

impl Remainder {
    pub(super) fn new(memory: MemoryReservation) -> Self {
        Self { given: HashMap::new(), hashers: Default::default(), memory }
    }

    pub(super) fn note_given(&mut self, batch: &RecordBatch) -> Result<()> {
        self.hashes(batch)?.into_iter().for_each(|hash| *self.given.entry(hash).or_default() += 1);
        self.memory.try_resize(self.given.capacity() * size_of::<(RowHash, usize)>())
    }

    pub(super) fn of(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.given.is_empty() {
            return Ok(batch);
        }
        let hashes = self.hashes(&batch)?;
        let is_new = |hash| match self.given.entry(hash) {
            Entry::Vacant(_) => true,
            Entry::Occupied(mut count) => {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
                false
            }
        };
        Ok(filter_record_batch(&batch, &BooleanArray::from(hashes.into_iter().map(is_new).collect::<Vec<_>>()))?)
    }

    /// DataFusion's own hash of a row leaves its nulls out, and so is the same for some rows that differ.
    fn hashes(&self, batch: &RecordBatch) -> Result<Vec<RowHash>> {
        let fields = batch.columns().iter().map(|array| SortField::new(array.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(batch.columns())?;
        Ok(rows.iter().map(|row| self.hashers.each_ref().map(|hasher| hasher.hash_one(row.data()))).collect())
    }
}
