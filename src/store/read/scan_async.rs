//! A scan that never blocks a runtime.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use blocking::Task;

use crate::codec::ArrowColumns;
use crate::codec::scan::Probe;
use crate::column::{ColumnRef, Filter};
use crate::store::evict::with_free_memory_only;
use crate::store::types::{Error, Placement};

use super::reader::Reader;
use super::scan::Scan;

/// About this much is read in one visit to another thread.
const BYTES_PER_VISIT: usize = 1 << 20;

type ArrowScan = Box<Scan<'static, ArrowColumns>>;
/// The number of a stored batch, and its rows that pass.
type Numbered = (usize, RecordBatch);

/// Scans a block of Arrow batches, on any runtime. A block in memory is decoded on the spot, so that the values are
/// still in the processor's cache when the caller uses them. Whatever may wait for a disk or for memory runs on the
/// threads of the `blocking` crate.
pub struct AsyncScan {
    state: State,
    is_in_memory: bool,
    ready: VecDeque<Numbered>,
}

enum State {
    Here(ArrowScan),
    Away(Task<(Self, VecDeque<Numbered>)>),
    Ended(Result<(), Error>),
}

impl AsyncScan {
    /// # Errors
    /// The same as [`Reader::scan`].
    pub fn new(
        reader: Reader<'static, ArrowColumns>,
        columns: impl IntoIterator<Item: Into<ColumnRef>>,
        filter: &Filter,
        probes: Vec<Arc<dyn Probe>>,
    ) -> Result<Self, Error> {
        let is_in_memory = reader.placement().is_some_and(|placement| placement != Placement::Disk);
        let mut scan = Box::new(reader.scan(columns, filter)?);
        scan.state.arrow.probes = probes;
        Ok(Self { state: State::Here(scan), is_in_memory, ready: VecDeque::new() })
    }

    /// As [`Scan::next_arrow`], after the number of the stored batch. If the future is dropped, the next call gives the batch that this one would have.
    ///
    /// # Errors
    /// The same as [`Scan::next_arrow`].
    pub async fn next(&mut self) -> Result<Option<Numbered>, Error> {
        loop {
            if let Some(batch) = self.ready.pop_front() {
                return Ok(Some(batch));
            }
            match &mut self.state {
                State::Ended(outcome) => return outcome.clone().map(|()| None),
                State::Away(visit) => (self.state, self.ready) = visit.await,
                State::Here(scan) if self.is_in_memory => match with_free_memory_only(|| next_numbered(scan)) {
                    // Memory is taken before any row is passed over, so the same step can be tried again.
                    Err(Error::OutOfMemory { .. }) => scan.failure = None,
                    outcome => return outcome,
                },
                State::Here(_) => {}
            }
            // This also reads ahead, while the caller works on the batches that are ready.
            if !self.is_in_memory || self.ready.is_empty() {
                self.state = match std::mem::replace(&mut self.state, State::Ended(Ok(()))) {
                    State::Here(scan) => State::Away(blocking::unblock(|| visit(scan))),
                    other => other,
                };
            }
        }
    }
}

fn next_numbered(scan: &mut ArrowScan) -> Result<Option<Numbered>, Error> {
    Ok(scan.next_arrow()?.map(|batch| (scan.state.arrow.next_batch as usize - 1, batch)))
}

fn visit(mut scan: ArrowScan) -> (State, VecDeque<Numbered>) {
    let (mut batches, mut bytes) = (VecDeque::new(), 0);
    while bytes < BYTES_PER_VISIT {
        match next_numbered(&mut scan) {
            Ok(Some(batch)) => {
                bytes += size_of::<RecordBatch>() + batch.1.get_array_memory_size();
                batches.push_back(batch);
            }
            end => return (State::Ended(end.map(drop)), batches),
        }
    }
    (State::Here(scan), batches)
}
