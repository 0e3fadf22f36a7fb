//! One scan's way through one segment.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use offheap::Placement;
use offheap::column::Filter;
use offheap::internals::AsyncScan;

use crate::runtime::store_error;
use crate::segment::{BlockReader, Computed, Segment};

use super::request::Request;

/// It gives one batch for each stored batch of which a row passes, from the block or from computed rows alike.
pub(super) struct SegmentRead {
    pub(super) segment: Arc<Segment>,
    filter: Filter,
    source: Source,
    /// The number of the stored batch after the last one that was given.
    next_batch: usize,
    given: usize,
}

enum Source {
    /// The block, which may be pinned already.
    Unopened(Option<BlockReader>),
    Block(AsyncScan),
    /// Each after the number of its stored batch.
    Ready(std::vec::IntoIter<(usize, RecordBatch)>),
}

impl SegmentRead {
    pub(super) fn new(segment: Arc<Segment>, request: &Request, pin: Option<BlockReader>) -> Result<Self> {
        let filter = request.filter();
        let counted = |(number, &rows): (usize, &usize)| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok((number, RecordBatch::try_new_with_options(Arc::clone(&request.schema), Vec::new(), &options)?))
        };
        let source = match filter == Filter::all() {
            true if request.projection.is_empty() => Source::Ready(
                segment.batch_rows.iter().enumerate().map(counted).collect::<Result<Vec<_>>>()?.into_iter(),
            ),
            false if !segment.bounds.may_pass(&filter).map_err(store_error)? => Source::Ready(Vec::new().into_iter()),
            _ => Source::Unopened(pin),
        };
        Ok(Self { segment, filter, source, next_batch: 0, given: 0 })
    }

    pub(super) async fn next(&mut self, request: &Request) -> Result<Option<RecordBatch>> {
        self.open(request).await?;
        let next = match &mut self.source {
            Source::Block(scan) => scan.next().await.map_err(store_error)?,
            Source::Ready(batches) => batches.next(),
            Source::Unopened(_) => unreachable!("it was just opened"),
        };
        let Some((number, batch)) = next else {
            request.skipped_batches.add(self.segment.batch_rows.len() - self.given);
            return Ok(None);
        };
        let batch = request.conform(&batch)?;
        (self.next_batch, self.given) = (number + 1, self.given + 1);
        Ok(Some(batch))
    }

    /// If the block is on disk, reads all that is wanted of it now, so that damage is found before any row is given.
    pub(super) async fn load_file(&mut self, request: &Request) -> Result<()> {
        if self.open(request).await? == Some(Placement::Disk)
            && let Source::Block(scan) = &mut self.source
        {
            let mut batches = Vec::new();
            while let Some(batch) = scan.next().await.map_err(store_error)? {
                batches.push(batch);
            }
            self.source = Source::Ready(batches.into_iter());
        }
        Ok(())
    }

    /// Takes the rest of the batches from the segment's rows on the heap.
    pub(super) fn resume_from(&mut self, computed: &Computed, request: &Request) -> Result<()> {
        let rest = computed.batches.iter().enumerate().skip(self.next_batch);
        let mut batches: Vec<_> =
            rest.map(|(number, batch)| Ok((number, request.select(batch, &self.filter)?))).collect::<Result<_>>()?;
        batches.retain(|(_, batch)| batch.num_rows() > 0);
        self.source = Source::Ready(batches.into_iter());
        Ok(())
    }

    /// Lets go of the block after an error. The next call opens it again, and goes on where this left off.
    pub(super) fn close(&mut self) {
        self.source = Source::Unopened(None);
    }

    pub(super) fn may_give_rows(&self) -> bool {
        !matches!(&self.source, Source::Ready(batches) if batches.len() == 0)
    }

    /// Says where the block is, if this call opened it.
    async fn open(&mut self, request: &Request) -> Result<Option<Placement>> {
        let Source::Unopened(pin) = &mut self.source else { return Ok(None) };
        let reader = match pin.take() {
            Some(reader) => Some(reader),
            None => self.segment.open(&request.needed()).await.map_err(store_error)?,
        };
        let mut reader = reader.ok_or_else(|| exec_datafusion_err!("it was removed from the store"))?;
        reader.seek((self.next_batch * self.segment.column_bytes.len()) as u64);
        let (placement, columns) = (reader.placement(), request.projection.iter().copied());
        let (filter, probes) = request.filter_and_probes()?;
        self.source = Source::Block(AsyncScan::new(reader, columns, &filter, probes).map_err(store_error)?);
        Ok(placement)
    }
}
