//! Cuts a partition's stream into segments. The same batches are always cut in the same places.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::common::hash_utils::{QualityRandomState, combine_hashes, create_hashes};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::TryStreamExt;
use futures::stream::{Fuse, StreamExt};
use offheap::codec::ArrowColumn;

use crate::runtime::store_error;

use super::dataset::Dataset;

/// Batches are joined until they have this share of the session's batch size, since short ones pack badly.
const SMALL_BATCH_DIVISOR: usize = 8;

pub(crate) struct Cutter {
    input: Fuse<SendableRecordBatchStream>,
    context: Arc<TaskContext>,
    /// Pieces of a batch that was too large.
    pending: VecDeque<RecordBatch>,
}

/// A segment's rows, on the heap.
pub(crate) struct Computed {
    pub(crate) batches: Vec<RecordBatch>,
    pub(super) items: Vec<ArrowColumn>,
    pub(crate) digest: Digest,
    pub(super) time: Duration,
    memory: MemoryReservation,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Digest {
    /// Of the rows, their order and the sizes of their batches.
    in_order: u64,
    /// Of the rows alone. Those of segments add up to that of their table.
    pub(crate) in_any_order: u64,
}

impl Cutter {
    pub(crate) fn new(input: SendableRecordBatchStream, context: Arc<TaskContext>) -> Self {
        Self { input: input.fuse(), context, pending: VecDeque::new() }
    }

    pub(crate) async fn next_segment(&mut self, dataset: &Dataset) -> Result<Option<Computed>> {
        self.next_segment_like(dataset, None).await
    }

    /// `batch_rows` are those that the segment had in an earlier run. Cutting by size again could give others, since the
    /// same values take fewer bytes once another cache has packed them.
    pub(crate) async fn next_segment_like(
        &mut self,
        dataset: &Dataset,
        batch_rows: Option<&[usize]>,
    ) -> Result<Option<Computed>> {
        let started = Instant::now();
        let memory = MemoryConsumer::new(format!("fill of {}", dataset.id)).register(self.context.memory_pool());
        let mut segment = Computed {
            batches: Vec::new(),
            items: Vec::new(),
            digest: Digest::default(),
            time: Duration::ZERO,
            memory,
        };
        while batch_rows
            .map_or(segment.memory.size() < dataset.segment_bytes, |rows| segment.batches.len() < rows.len())
            && let Some(mut batch) = self.next_batch(dataset).await?
        {
            if let Some(rows) = batch_rows {
                batch = self.resized(batch, rows[segment.batches.len()], dataset).await?;
            }
            let items =
                if batch.num_columns() == 0 { Vec::new() } else { dataset.codec.split(&batch).map_err(store_error)? };
            let largest = items.iter().map(ArrowColumn::encoded_len).max().unwrap_or(0);
            match largest.div_ceil(dataset.column_bytes).min(batch.num_rows()) {
                pieces @ 2.. if batch_rows.is_none() => {
                    self.put_back_in_pieces(&batch, batch.num_rows().div_ceil(pieces))
                }
                _ => segment.push(&batch, items)?,
            }
        }
        segment.time = started.elapsed();
        Ok((!segment.batches.is_empty()).then_some(segment))
    }

    /// This run may have cut its pending pieces already, at other places than the run that it is to repeat.
    async fn resized(&mut self, mut batch: RecordBatch, rows: usize, dataset: &Dataset) -> Result<RecordBatch> {
        while batch.num_rows() < rows
            && let Some(more) = self.next_batch(dataset).await?
        {
            batch = concat_batches(&dataset.schema, [&batch, &more])?;
        }
        if rows < batch.num_rows() {
            self.pending.push_front(batch.slice(rows, batch.num_rows() - rows));
        }
        Ok(batch.slice(0, rows.min(batch.num_rows())))
    }

    async fn next_batch(&mut self, dataset: &Dataset) -> Result<Option<RecordBatch>> {
        let batch_size = self.context.session_config().batch_size();
        let (mut small, mut rows) = (Vec::new(), 0);
        while self.pending.is_empty()
            && rows < batch_size.div_ceil(SMALL_BATCH_DIVISOR)
            && let Some(batch) = self.input.try_next().await?
        {
            if batch.num_rows() > 0 {
                rows += batch.num_rows();
                small.push(conform(&batch, dataset)?);
            }
        }
        match &small[..] {
            [] => {}
            [batch] => self.put_back_in_pieces(batch, batch_size),
            _ => self.put_back_in_pieces(
                &concat_batches(&dataset.schema, &small)?,
                rows.div_ceil(rows.div_ceil(batch_size)),
            ),
        }
        Ok(self.pending.pop_front())
    }

    fn put_back_in_pieces(&mut self, batch: &RecordBatch, rows: usize) {
        for start in (0..batch.num_rows()).step_by(rows).rev() {
            self.pending.push_front(batch.slice(start, rows.min(batch.num_rows() - start)));
        }
    }
}

/// Operators may name nested fields otherwise than the logical plan does.
fn conform(batch: &RecordBatch, dataset: &Dataset) -> Result<RecordBatch> {
    let columns =
        batch.columns().iter().zip(dataset.schema.fields()).map(|(array, field)| cast(array, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(&dataset.schema), columns.collect::<Result<_, _>>()?, &options)?)
}

impl Computed {
    fn push(&mut self, batch: &RecordBatch, items: Vec<ArrowColumn>) -> Result<()> {
        // The compact arrays are kept in place of the batch's own, which may hold far more.
        let (columns, rows) = (items.iter().map(ArrowColumn::to_array).collect(), batch.num_rows());
        let batch = RecordBatch::try_new_with_options(
            batch.schema(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let mut hashes = vec![1; rows];
        create_hashes(batch.columns(), &QualityRandomState::default(), &mut hashes)?;
        self.digest.in_order =
            hashes.iter().fold(combine_hashes(self.digest.in_order, rows as u64), |all, row| combine_hashes(all, *row));
        self.digest.in_any_order = hashes.into_iter().fold(self.digest.in_any_order, u64::wrapping_add);
        self.memory.grow(items.iter().map(ArrowColumn::encoded_len).sum::<usize>().max(size_of::<RecordBatch>()));
        self.batches.push(batch);
        self.items.extend(items);
        Ok(())
    }
}
