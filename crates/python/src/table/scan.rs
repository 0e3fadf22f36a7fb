//! Reading a table's partitions in order. Worker threads read the stored ones ahead of the caller. A missing one is
//! loaded on the caller's thread, and only when its turn has come.

use std::sync::Arc;

use arrow_array::RecordBatch;
use pyo3::PyResult;

use crate::base::interrupts::Interrupts;
use crate::base::jobs::Jobs;
use crate::columns::layout::Layout;

use super::fill::{Producer, load};
use super::query::{Query, Read};
use super::state::Table;

pub(crate) struct Scan {
    pub(crate) query: Arc<Query>,
    producer: Producer,
    jobs: Jobs<Read>,
    /// How many partitions have been given to jobs, and to the caller.
    started: usize,
    given: usize,
    interrupts: Interrupts,
}

impl Scan {
    pub(crate) fn new(query: Query, producer: Producer) -> PyResult<Self> {
        let (jobs, interrupts) = (Jobs::new(&query.table.engine)?, Interrupts::of_this_thread());
        Ok(Self { query: Arc::new(query), producer, jobs, started: 0, given: 0, interrupts })
    }

    /// The rows of the next partition. It is not to be called again after an error.
    pub(crate) fn next(&mut self) -> PyResult<Option<Vec<RecordBatch>>> {
        self.query.table.manager()?;
        self.read_ahead()?;
        let Some(mut read) = self.jobs.next(&mut self.interrupts)? else { return Ok(None) };
        let index = self.given;
        self.given += 1;
        loop {
            read = match read {
                Read::Rows(batches) => return Ok(Some(batches)),
                Read::Missing(seen) => {
                    match load(&self.query.table, &self.producer, index, seen.as_ref(), &mut self.interrupts)? {
                        Some(cuts) => Read::Rows(self.query.read_computed(&cuts)?),
                        None => self.query.read(index)?,
                    }
                }
            };
        }
    }

    /// Whether the next call is likely to run the user's function.
    pub(crate) fn must_load(&self) -> PyResult<bool> {
        let (table, manager) = (&self.query.table, self.query.table.manager()?);
        Ok(table.lazy_count.is_some_and(|count| self.given < count)
            && !table.partition(self.given).is_some_and(|next| table.is_stored(&manager, &next)))
    }

    fn read_ahead(&mut self) -> PyResult<()> {
        let table = &self.query.table;
        while self.started < table.count() {
            let (index, query) = (self.started, Arc::clone(&self.query));
            let bytes = table.partition(index).map_or(0, |partition| partition.bytes);
            if !self.jobs.has_room_for(bytes) {
                break;
            }
            self.jobs.start(&table.engine, bytes, move || query.read(index))?;
            self.started += 1;
        }
        Ok(())
    }
}

/// How many rows a partition has. One that has never been loaded is loaded now.
fn rows_in(table: &Arc<Table>, producer: &Producer, index: usize, interrupts: &mut Interrupts) -> PyResult<usize> {
    loop {
        table.manager()?;
        match table.partition(index) {
            Some(partition) => return Ok(partition.rows),
            None => drop(load(table, producer, index, None, interrupts)?),
        }
    }
}

pub(crate) fn count_rows(table: &Arc<Table>, producer: &Producer) -> PyResult<usize> {
    table.manager()?;
    let interrupts = &mut Interrupts::of_this_thread();
    (0..table.count()).map(|index| interrupts.check().and_then(|()| rows_in(table, producer, index, interrupts))).sum()
}

/// A lazy table that has none yet loads its first partition.
pub(crate) fn layout_of(table: &Arc<Table>, producer: &Producer) -> PyResult<Arc<Layout>> {
    if table.layout.get().is_none() {
        rows_in(table, producer, 0, &mut Interrupts::of_this_thread())?;
    }
    Ok(Arc::clone(table.layout.get().expect("a table with a partition has a layout")))
}
