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
    /// It stays as it was at the start, so that computed rows can go on exactly where the block left off.
    filter: Filter,
    source: Source,
    given: usize,
}

enum Source {
    /// The block, which may be pinned already.
    Unopened(Option<BlockReader>),
    Block(AsyncScan),
    Ready(std::vec::IntoIter<RecordBatch>),
}

impl SegmentRead {
    pub(super) fn new(segment: Arc<Segment>, request: &Request, pin: Option<BlockReader>) -> Result<Self> {
        let filter = request.filter();
        let source = match filter == Filter::all() {
            true if request.projection.is_empty() => {
                let options =
                    segment.batch_rows.iter().map(|&rows| RecordBatchOptions::new().with_row_count(Some(rows)));
                let batches = options
                    .map(|rows| RecordBatch::try_new_with_options(Arc::clone(&request.schema), Vec::new(), &rows));
                Source::Ready(batches.collect::<Result<Vec<_>, _>>()?.into_iter())
            }
            false if !segment.bounds.may_pass(&filter).map_err(store_error)? => Source::Ready(Vec::new().into_iter()),
            _ => Source::Unopened(pin),
        };
        Ok(Self { segment, filter, source, given: 0 })
    }

    /// After an error it can go on only from [computed](Self::resume_from) rows.
    pub(super) async fn next(&mut self, request: &Request) -> Result<Option<RecordBatch>> {
        self.open(request).await?;
        let batch = match &mut self.source {
            Source::Block(scan) => {
                scan.next().await.map_err(store_error)?.map(|batch| request.conform(&batch)).transpose()?
            }
            Source::Ready(batches) => batches.next(),
            Source::Unopened(_) => unreachable!("it was just opened"),
        };
        match batch {
            Some(_) => self.given += 1,
            None => request.skipped_batches.add(self.segment.batch_rows.len() - self.given),
        }
        Ok(batch)
    }

    /// If the block is on disk, reads all that is wanted of it now, so that damage is found before any row is given.
    pub(super) async fn load_file(&mut self, request: &Request) -> Result<()> {
        if self.open(request).await? == Some(Placement::Disk)
            && let Source::Block(scan) = &mut self.source
        {
            let mut batches = Vec::new();
            while let Some(batch) = scan.next().await.map_err(store_error)? {
                batches.push(request.conform(&batch)?);
            }
            self.source = Source::Ready(batches.into_iter());
        }
        Ok(())
    }

    /// Takes the rest of the batches from the segment's rows on the heap.
    pub(super) fn resume_from(&mut self, computed: &Computed, request: &Request) -> Result<()> {
        let mut batches: Vec<_> =
            computed.batches.iter().map(|batch| request.select(batch, &self.filter)).collect::<Result<_>>()?;
        batches.retain(|batch| batch.num_rows() > 0);
        self.source = Source::Ready(batches.split_off(self.given).into_iter());
        Ok(())
    }

    /// Lets go of the block, so that it can be opened again. That is right only if no batch has been given.
    pub(super) fn close(&mut self) {
        self.source = Source::Unopened(None);
    }

    pub(super) fn may_give_rows(&self) -> bool {
        !matches!(&self.source, Source::Ready(batches) if batches.len() == 0)
    }

    pub(super) fn has_given_rows(&self) -> bool {
        self.given > 0
    }

    /// Says where the block is, if this call opened it.
    async fn open(&mut self, request: &Request) -> Result<Option<Placement>> {
        let Source::Unopened(pin) = &mut self.source else { return Ok(None) };
        let reader = match pin.take() {
            Some(reader) => Some(reader),
            None => self.segment.open(&request.needed()).await.map_err(store_error)?,
        };
        let reader = reader.ok_or_else(|| exec_datafusion_err!("it was removed from the store"))?;
        let (placement, columns) = (reader.placement(), request.projection.iter().copied());
        self.source = Source::Block(AsyncScan::new(reader, columns, &self.filter).map_err(store_error)?);
        Ok(placement)
    }
}
