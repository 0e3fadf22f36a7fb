//! Cutting a source's batches, whatever their sizes, into those that pack and scan well.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_select::concat::concat_batches;
use offheap::codec::ArrowColumn;
use pyo3::PyResult;

use crate::base::errors::in_schema;
use crate::base::interrupts::Interrupts;

use super::layout::{Layout, Stored};
use super::source::Source;

/// A scan decodes one stored batch at a time, and one of this size stays in the processor's cache.
pub(crate) const BATCH_ROWS: usize = 8192;
/// Nothing is known yet of how long the rows are.
const FIRST_SLICE_ROWS: usize = 64;

/// A batch whose arrays hold their own values and no others, ready to be written.
pub(crate) struct Batch {
    pub(crate) arrays: RecordBatch,
    pub(crate) items: Vec<ArrowColumn>,
}

/// The rows of one block, which all have the same dictionaries.
#[derive(Default)]
pub(crate) struct Cut {
    pub(crate) batches: Vec<Batch>,
    pub(crate) dictionaries: Vec<ArrayRef>,
    pub(crate) rows: usize,
    pub(crate) bytes: usize,
    /// Of the dictionaries that the cut before it does not have.
    pub(crate) new_dictionary_bytes: usize,
}

impl Batch {
    fn new(stored: &Stored, batch: &RecordBatch) -> PyResult<Self> {
        let items = stored.codec.split(batch).map_err(in_schema)?;
        Ok(Self { arrays: stored.batch(items.iter().map(ArrowColumn::to_array).collect())?, items })
    }

    fn bytes(&self) -> usize {
        self.items.iter().map(ArrowColumn::encoded_len).sum()
    }

    /// How many times over its limit it is. Reading needs room for one column, and a job holds all of them.
    fn fullness(&self, budget: usize) -> f64 {
        let largest = self.items.iter().map(ArrowColumn::encoded_len).max().unwrap_or(0);
        (largest * 128).max(self.bytes() * 16) as f64 / budget.min(1 << 30) as f64
    }
}

/// Views may share their bytes, so that a copy of them is far larger than they are.
fn viewed_bytes(array: &ArrayRef) -> usize {
    let views = array.as_string_view_opt().map(|strings| strings.views());
    let views = views.or_else(|| array.as_binary_view_opt().map(|strings| strings.views()));
    views.map_or(0, |views| views.iter().map(|&view| view as u32 as usize).sum())
}

/// Slices long batches and joins short ones.
struct Batcher {
    stored: Stored,
    budget: usize,
    /// What is left of the latest input.
    rest: Option<RecordBatch>,
    /// How many rows a slice is likely to have room for. Only copying one tells its size.
    slice_rows: usize,
    pieces: Vec<Batch>,
    rows: usize,
    fullness: f64,
}

impl Batcher {
    fn new(stored: &Stored, budget: usize) -> Self {
        let stored = stored.clone();
        Self { stored, budget, rest: None, slice_rows: FIRST_SLICE_ROWS, pieces: Vec::new(), rows: 0, fullness: 0.0 }
    }

    /// The next full batch, or `None` if it needs more input.
    fn next(&mut self) -> PyResult<Option<Batch>> {
        while let Some(rest) = self.rest.clone().filter(|rest| rest.num_rows() > 0) {
            let rows = self.slice_rows.min(BATCH_ROWS - self.rows).min(rest.num_rows());
            let slice = rest.slice(0, rows);
            if rows > 1 && slice.columns().iter().map(viewed_bytes).sum::<usize>() > self.budget / 16 {
                self.slice_rows = rows / 2;
                continue;
            }
            let piece = Batch::new(&self.stored, &slice)?;
            let fullness = piece.fullness(self.budget);
            if fullness > 1.0 && rows > 1 {
                self.slice_rows = ((rows as f64 / fullness * 0.9) as usize).max(1);
                continue;
            }
            if fullness < 0.4 && rows == self.slice_rows {
                self.slice_rows = (2 * rows).min(BATCH_ROWS);
            }
            self.rest = (rows < rest.num_rows()).then(|| rest.slice(rows, rest.num_rows() - rows));
            let full = self.make_room(fullness)?;
            self.add(piece);
            if full.is_some() {
                return Ok(full);
            }
            if self.rows == BATCH_ROWS {
                return self.join();
            }
        }
        Ok(None)
    }

    /// Takes the pieces so far as one batch, if another of this fullness would be too much for it.
    fn make_room(&mut self, fullness: f64) -> PyResult<Option<Batch>> {
        if self.fullness + fullness <= 1.0 {
            return Ok(None);
        }
        let Some(joined) = self.join()? else { return Ok(None) };
        // Tiny pieces are mostly headers, so together they may take far less than they did apart.
        if joined.fullness(self.budget) + fullness > 0.5 {
            return Ok(Some(joined));
        }
        self.add(joined);
        Ok(None)
    }

    fn add(&mut self, piece: Batch) {
        self.rows += piece.arrays.num_rows();
        self.fullness += piece.fullness(self.budget);
        self.pieces.push(piece);
    }

    /// Takes the pieces so far as one batch.
    fn join(&mut self) -> PyResult<Option<Batch>> {
        (self.rows, self.fullness) = (0, 0.0);
        let mut pieces = std::mem::take(&mut self.pieces);
        if pieces.len() < 2 {
            return Ok(pieces.pop());
        }
        let joined = concat_batches(&self.stored.schema, pieces.iter().map(|piece| &piece.arrays));
        Batch::new(&self.stored, &joined.map_err(in_schema)?).map(Some)
    }
}

/// A dictionary, in batches that a store of this budget can read.
pub(crate) fn cut_dictionary(stored: &Stored, values: &ArrayRef, budget: usize) -> PyResult<Vec<Batch>> {
    let mut batcher = Batcher::new(stored, budget);
    batcher.rest = Some(stored.batch(vec![Arc::clone(values)])?);
    let mut batches = std::iter::from_fn(|| batcher.next().transpose()).collect::<PyResult<Vec<_>>>()?;
    batches.extend(batcher.join()?);
    Ok(batches)
}

pub(crate) struct Cutter {
    source: Source,
    layout: Arc<Layout>,
    batcher: Batcher,
    /// The rows and bytes at which a block ends. It also ends where a dictionary changes.
    limit: (usize, usize),
    open: Cut,
    ready: VecDeque<Cut>,
}

impl Cutter {
    pub(crate) fn new(source: Source, layout: &Arc<Layout>, budget: usize, limit: (usize, usize)) -> Self {
        let (batcher, layout) = (Batcher::new(&layout.rows, budget), Arc::clone(layout));
        Self { source, layout, batcher, limit, open: Cut::default(), ready: VecDeque::new() }
    }

    pub(crate) fn next(&mut self, interrupts: &mut Interrupts) -> PyResult<Option<Cut>> {
        while self.ready.is_empty() {
            interrupts.check()?;
            if let Some(batch) = self.batcher.next()? {
                self.add(batch);
            } else if let Some(input) = self.source.next(&self.layout)? {
                self.take(&input)?;
            } else {
                self.flush()?;
                break;
            }
        }
        Ok(self.ready.pop_front())
    }

    fn take(&mut self, input: &[ArrayRef]) -> PyResult<()> {
        if input[0].is_empty() {
            return Ok(());
        }
        let (keys, mut dictionaries) = self.layout.detach(input)?;
        let mut new_bytes = 0;
        for (number, new) in dictionaries.iter_mut().enumerate() {
            match self.open.dictionaries.get(number) {
                // Equal dictionaries become one array, which is then written once.
                Some(old) if new.to_data().ptr_eq(&old.to_data()) || new == old => *new = Arc::clone(old),
                _ => new_bytes += new.get_array_memory_size(),
            }
        }
        if new_bytes > 0 {
            self.flush()?;
            self.open.new_dictionary_bytes = new_bytes;
        }
        (self.batcher.rest, self.open.dictionaries) = (Some(keys), dictionaries);
        Ok(())
    }

    fn add(&mut self, batch: Batch) {
        self.open.rows += batch.arrays.num_rows();
        self.open.bytes += batch.bytes();
        self.open.batches.push(batch);
        if self.open.rows >= self.limit.0 || self.open.bytes >= self.limit.1 {
            self.end_block();
        }
    }

    fn flush(&mut self) -> PyResult<()> {
        self.batcher.join()?.into_iter().for_each(|batch| self.add(batch));
        self.end_block();
        Ok(())
    }

    fn end_block(&mut self) {
        if self.open.rows > 0 {
            let next = Cut { dictionaries: self.open.dictionaries.clone(), ..Cut::default() };
            self.ready.push_back(std::mem::replace(&mut self.open, next));
        }
    }
}
