//! Storing rows: all those of an irreplaceable table, or one partition of a lazy one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::ArrayRef;
use offheap::codec::ArrowColumns;
use offheap::internals::write_through;
use offheap::{Error, Origin, Stored};
use pyo3::prelude::*;

use crate::base::errors::{SchemaError, in_column, raised};
use crate::base::interrupts::{Interrupts, attached};
use crate::base::jobs::Jobs;
use crate::columns::cutter::{Batch, Cut, Cutter, cut_dictionary};
use crate::columns::layout::Layout;
use crate::columns::source::{Source, validate};

use super::partition::{Block, Partition, Segment};
use super::state::Table;

/// The store packs this many rows at a time, so a larger block would be no smaller, and would keep threads waiting.
const BLOCK_ROWS: usize = 1 << 16;
const LARGEST_BLOCK: usize = 32 << 20;

/// The user's side of a table, which is a `Producer` of `_sources.py`.
pub(crate) struct Producer(pub(crate) Py<PyAny>);

impl Producer {
    fn open(&self, partition: usize) -> PyResult<Source> {
        attached(|py| Source::open(&self.0.bind(py).call_method1("streams", (partition,))?))
    }

    fn note_progress(&self, rows: usize) -> PyResult<()> {
        attached(|py| self.0.call_method1(py, "note_progress", (rows,)).map(drop))
    }
}

/// Writes the blocks of consecutive cuts.
struct BlockWriter {
    table: Arc<Table>,
    layout: Arc<Layout>,
    next: Block,
    /// The latest array of each dictionary, and its block.
    dictionaries: Vec<Option<(ArrayRef, Block)>>,
    /// What computing the rows again would take, if that is possible.
    cost: Option<Duration>,
}

impl BlockWriter {
    fn new(table: &Arc<Table>, layout: &Arc<Layout>, partition: usize, cost: Option<Duration>) -> Self {
        let dictionaries = vec![None; layout.dictionaries.len()];
        Self { table: Arc::clone(table), layout: Arc::clone(layout), next: Block(partition, 0), dictionaries, cost }
    }

    fn new_block(&mut self) -> Block {
        let block = self.next;
        self.next.1 += 1;
        block
    }

    /// Names the cut's blocks, and gives the numbers of the dictionaries that have not been written yet.
    fn describe(&mut self, cut: &Cut) -> (Segment, Vec<usize>) {
        let (mut segment, mut unwritten) = (Segment { block: self.new_block(), dictionaries: Vec::new() }, Vec::new());
        for (number, values) in cut.dictionaries.iter().enumerate() {
            let block = match &self.dictionaries[number] {
                Some((latest, block)) if Arc::ptr_eq(latest, values) => *block,
                _ => {
                    unwritten.push(number);
                    self.new_block()
                }
            };
            self.dictionaries[number] = Some((Arc::clone(values), block));
            segment.dictionaries.push(block);
        }
        (segment, unwritten)
    }

    /// The job that writes a cut, and says whether all of it was kept.
    fn job(&mut self, cut: &Arc<Cut>) -> (Segment, impl FnOnce(&mut Interrupts) -> PyResult<bool> + use<>) {
        let (segment, unwritten) = self.describe(cut);
        let dictionaries: Vec<_> = unwritten.into_iter().map(|number| (number, segment.dictionaries[number])).collect();
        let (table, layout, cut) = (Arc::clone(&self.table), Arc::clone(&self.layout), Arc::clone(cut));
        let (block, cost) = (segment.block, self.cost);
        let job = move |interrupts: &mut Interrupts| {
            for (number, block) in dictionaries {
                let stored = &layout.dictionaries[number];
                let batches = cut_dictionary(stored, &cut.dictionaries[number], table.engine.budget)?;
                if !write(&table, block, &stored.codec, &batches, cost, interrupts)? {
                    return Ok(false);
                }
            }
            write(&table, block, &layout.rows.codec, &cut.batches, cost, interrupts)
        };
        (segment, job)
    }
}

fn write(
    table: &Table,
    block: Block,
    codec: &ArrowColumns,
    batches: &[Batch],
    cost: Option<Duration>,
    interrupts: &mut Interrupts,
) -> PyResult<bool> {
    let (manager, id, origin) = (table.manager()?, table.id(block), table.origin());
    // No room, or a failing disk, is no error for rows that can be computed again.
    let refused = |error| match error {
        Error::Closed | Error::Row(_) => Err(raised(error)),
        _ if origin == Origin::Recomputable => Ok(false),
        _ => Err(raised(error)),
    };
    let mut writer = manager.blocks(codec.clone()).writer(id.clone(), table.level, origin).map_err(raised)?;
    cost.into_iter().for_each(|cost| writer.set_cost(cost));
    for batch in batches {
        interrupts.check()?;
        for (array, field) in batch.arrays.columns().iter().zip(batch.arrays.schema_ref().fields()) {
            validate(array).map_err(|error| in_column(field.name(), error))?;
        }
        if let Err(error) = writer.extend(batch.items.iter().cloned()) {
            return refused(error);
        }
    }
    match writer.finish() {
        Ok(Stored::NotKept(error)) | Err(error) => refused(error),
        Ok(_) if table.identity.is_some() => write_through(&manager, &id).map_or_else(refused, |()| Ok(true)),
        Ok(_) => Ok(true),
    }
}

/// Stores the whole of an irreplaceable table, or else nothing.
pub(crate) fn fill(table: &Arc<Table>, producer: &Producer) -> PyResult<()> {
    let mut jobs = Jobs::new(&table.engine)?;
    let filled = fill_with(table, producer, &mut jobs);
    jobs.wait_for_all();
    filled.inspect_err(|_| table.end("not stored"))
}

fn fill_with(table: &Arc<Table>, producer: &Producer, jobs: &mut Jobs<usize>) -> PyResult<()> {
    let (source, budget, interrupts) = (producer.open(0)?, table.engine.budget, &mut Interrupts::of_this_thread());
    let layout = Arc::new(Layout::new(Arc::clone(&source.schema))?);
    let mut cutter = Cutter::new(source, &layout, budget, (BLOCK_ROWS, (budget / 16).min(LARGEST_BLOCK)));
    let (mut writer, mut partitions) = (BlockWriter::new(table, &layout, 0, None), BTreeMap::new());
    while let Some(cut) = cutter.next(interrupts)? {
        let (rows, bytes) = (cut.rows, cut.bytes + cut.new_dictionary_bytes);
        while !jobs.has_room_for(bytes) {
            producer.note_progress(jobs.next(interrupts)?.unwrap_or(0))?;
        }
        let (segment, job) = writer.job(&Arc::new(cut));
        partitions.insert(partitions.len(), Arc::new(Partition { rows, bytes, segments: vec![segment] }));
        jobs.start(&table.engine, bytes, move || job(&mut Interrupts::none()).map(|_| rows))?;
    }
    while let Some(rows) = jobs.next(interrupts)? {
        producer.note_progress(rows)?;
    }
    table.record(&layout, &partitions)?;
    table.add(partitions);
    table.layout.get_or_init(|| layout);
    Ok(())
}

/// Computes a lazy partition that was `seen` to be missing, and stores it if there is room. It gives the rows, so that
/// the caller never needs a second run, or `None` if another thread has loaded the partition meanwhile.
pub(super) fn load(
    table: &Arc<Table>,
    producer: &Producer,
    index: usize,
    seen: Option<&Arc<Partition>>,
    interrupts: &mut Interrupts,
) -> PyResult<Option<Vec<Arc<Cut>>>> {
    let Some(_load) = table.claim(index, seen, interrupts)? else { return Ok(None) };
    let manager = table.manager()?;
    seen.into_iter().for_each(|old| table.remove_partition(&manager, index, old));
    let started = Instant::now();
    let (layout, cuts) = compute(table, producer, index, interrupts).map_err(|error| in_partition(index, error))?;
    let (mut writer, mut partition) =
        (BlockWriter::new(table, &layout, index, Some(started.elapsed())), Partition::default());
    let mut is_kept = Ok(true);
    for cut in &cuts {
        let (segment, job) = writer.job(cut);
        (partition.rows, partition.bytes) =
            (partition.rows + cut.rows, partition.bytes + cut.bytes + cut.new_dictionary_bytes);
        partition.segments.push(segment);
        is_kept = is_kept.and_then(|is_kept| Ok(is_kept && job(interrupts)?));
    }
    let partition = Arc::new(partition);
    let loaded = BTreeMap::from([(index, Arc::clone(&partition))]);
    if matches!(is_kept, Ok(true)) {
        // Without its record the partition can still be read, until the process ends.
        let _ = table.record(&layout, &loaded);
    } else {
        table.remove_partition(&manager, index, &partition);
    }
    table.add(loaded);
    is_kept.map_err(|error| in_partition(index, error))?;
    producer.note_progress(partition.rows)?;
    Ok(Some(cuts))
}

fn compute(
    table: &Table,
    producer: &Producer,
    index: usize,
    interrupts: &mut Interrupts,
) -> PyResult<(Arc<Layout>, Vec<Arc<Cut>>)> {
    let source = producer.open(index)?;
    let first = Arc::new(Layout::new(Arc::clone(&source.schema))?);
    let layout = table.layout.get_or_init(|| first);
    layout.require(&source.schema)?;
    // The rows are one block if they can be, so that the store keeps or drops them together.
    let mut cutter = Cutter::new(source, layout, table.engine.budget, (usize::MAX, usize::MAX));
    let cuts = std::iter::from_fn(|| cutter.next(interrupts).map(|cut| cut.map(Arc::new)).transpose());
    Ok((Arc::clone(layout), cuts.collect::<PyResult<_>>()?))
}

fn in_partition(index: usize, error: PyErr) -> PyErr {
    let message = Python::try_attach(|py| error.is_instance_of::<SchemaError>(py).then(|| error.value(py).to_string()));
    message.flatten().map_or(error, |message| SchemaError::new_err(format!("partition {index}: {message}")))
}
