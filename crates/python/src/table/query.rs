//! Some columns of the rows that pass a filter, from one partition.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array, new_empty_array};
use arrow_cast::cast;
use arrow_schema::{DataType, Schema, SchemaRef};
use arrow_select::concat::{concat, concat_batches};
use offheap::codec::ArrowColumns;
use offheap::column::Filter;
use offheap::internals::{filter_batch, give_as};
use offheap::{Error, Placement, Reader};
use parking_lot::Mutex;
use pyo3::{PyErr, PyResult};

use crate::base::errors::{StorageError, in_column, in_schema, raised};
use crate::base::ffi::process_local;
use crate::columns::cutter::{BATCH_ROWS, Cut};
use crate::columns::filter::Condition;
use crate::columns::layout::{Layout, attach, dictionary_types};
use crate::columns::types::{map_columns, without_views};

use super::partition::{Block, Partition, Segment};
use super::state::Table;

pub(crate) struct Query {
    pub(crate) table: Arc<Table>,
    /// Of the batches that it gives.
    pub(crate) schema: SchemaRef,
    layout: Arc<Layout>,
    /// The same, with keys in place of dictionary arrays.
    keys_schema: SchemaRef,
    columns: Vec<usize>,
    condition: Condition,
    /// For each of the layout's dictionaries, the type that its values are given as.
    dictionary_types: Vec<DataType>,
    /// For each of those, whether a column that is given or tested has it.
    needs_dictionary: Vec<bool>,
    /// The dictionaries that were read last from an irreplaceable table. The next partition is likely to have them too.
    latest: Mutex<Option<(Vec<Block>, Arc<Bound>)>>,
    has_given_categories: AtomicBool,
}

/// Dictionaries, and the filter for keys that stand for them. Those that are not needed are empty.
struct Bound {
    dictionaries: Vec<ArrayRef>,
    filter: Filter,
}

/// Why a stored partition gave no rows.
enum Failure {
    /// One of its blocks is gone or cannot be read.
    Lost(Option<Error>),
    Raised(PyErr),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Closed | Error::Row(_) => Self::Raised(raised(error)),
            _ => Self::Lost(Some(error)),
        }
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Raised(error)
    }
}

pub(super) enum Read {
    Rows(Vec<RecordBatch>),
    /// The lazy partition has to be loaded. This is what the table said of it.
    Missing(Option<Arc<Partition>>),
}

impl Query {
    pub(crate) fn new(
        table: &Arc<Table>,
        layout: &Arc<Layout>,
        columns: Vec<usize>,
        condition: Condition,
        gives_views: bool,
    ) -> PyResult<Self> {
        let mut needed = columns.clone();
        condition.add_columns(&mut needed);
        let mut needs_dictionary = vec![false; layout.dictionaries.len()];
        needed.iter().for_each(|&column| needs_dictionary[layout.dictionaries_of[column].clone()].fill(true));
        let given = |whole: &Schema| if gives_views { whole.clone() } else { map_columns(whole, without_views) };
        let selected = |whole: &Schema| given(whole).project(&columns).map(Arc::new).map_err(in_schema);
        let (schema, keys_schema) = (selected(&layout.schema)?, selected(&layout.rows.schema)?);
        let dictionary_types = dictionary_types(&given(&layout.schema));
        let (table, layout, latest) = (Arc::clone(table), Arc::clone(layout), Mutex::default());
        Ok(Self {
            table,
            schema,
            layout,
            keys_schema,
            columns,
            condition,
            dictionary_types,
            needs_dictionary,
            latest,
            has_given_categories: false.into(),
        })
    }

    pub(super) fn read(&self, index: usize) -> PyResult<Read> {
        let Some(partition) = self.table.partition(index) else { return Ok(Read::Missing(None)) };
        let mut batches = Vec::new();
        let read = partition.segments.iter().try_for_each(|segment| self.read_segment(segment, &mut batches));
        self.table.manager()?;
        // A load that began meanwhile may have replaced some of the blocks and not others.
        if !self.table.partition(index).is_some_and(|current| Arc::ptr_eq(&current, &partition)) {
            return Ok(Read::Missing(Some(partition)));
        }
        match read {
            Ok(()) => Ok(Read::Rows(batches)),
            Err(Failure::Lost(_)) if self.table.lazy_count.is_some() => Ok(Read::Missing(Some(partition))),
            Err(Failure::Lost(Some(error))) => Err(raised(error)),
            Err(Failure::Lost(None)) => Err(StorageError::new_err("a part of the table is lost; cache it again")),
            Err(Failure::Raised(error)) => Err(error),
        }
    }

    /// The same rows as a read gives, from a partition that has just been computed.
    pub(super) fn read_computed(&self, cuts: &[Arc<Cut>]) -> PyResult<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for cut in cuts {
            let bound = self.bind(|number| Ok::<_, PyErr>(Arc::clone(&cut.dictionaries[number])))?;
            let passed = cut.batches.iter().map(|batch| {
                let passed = filter_batch(&batch.arrays, self.columns.iter().copied(), &bound.filter);
                let passed = passed.map_err(in_schema)?;
                rebuild(&passed, &self.keys_schema, |index| {
                    cast(passed.column(index), self.keys_schema.field(index).data_type())
                })
            });
            self.finish(passed.collect::<PyResult<_>>()?, &bound, &mut batches)?;
        }
        Ok(batches)
    }

    fn read_segment(&self, segment: &Segment, out: &mut Vec<RecordBatch>) -> Result<(), Failure> {
        let bound = self.bind_stored(&segment.dictionaries)?;
        let reader = self.open(segment.block, &self.layout.rows.codec)?;
        let is_in_place = reader.placement() == Some(Placement::OffHeap);
        let mut scan = reader.scan(self.columns.clone(), &bound.filter)?;
        give_as(&mut scan, Arc::clone(&self.keys_schema));
        let mut passed = Vec::new();
        while let Some(batch) = scan.next_arrow()? {
            let local = |index| Ok(make_array(process_local(batch.column(index).to_data())));
            passed.push(if is_in_place { rebuild(&batch, &self.keys_schema, local)? } else { batch });
        }
        Ok(self.finish(passed, &bound, out)?)
    }

    fn open(&self, block: Block, codec: &ArrowColumns) -> Result<Reader<'static, ArrowColumns>, Failure> {
        self.table.manager()?.blocks(codec.clone()).get(&self.table.id(block))?.ok_or(Failure::Lost(None))
    }

    fn bind_stored(&self, blocks: &[Block]) -> Result<Arc<Bound>, Failure> {
        if self.table.lazy_count.is_some() {
            return self.bind(|number| self.read_dictionary(number, blocks[number])).map(Arc::new);
        }
        let mut latest = self.latest.lock();
        let known = |number: usize| latest.as_ref().filter(|(known, _)| known[number] == blocks[number]);
        if let Some((_, bound)) = &*latest
            && (0..blocks.len()).all(|number| !self.needs_dictionary[number] || known(number).is_some())
        {
            return Ok(Arc::clone(bound));
        }
        let bound = Arc::new(self.bind(|number| match known(number) {
            Some((_, bound)) => Ok(Arc::clone(&bound.dictionaries[number])),
            None => self.read_dictionary(number, blocks[number]),
        })?);
        *latest = Some((blocks.to_vec(), Arc::clone(&bound)));
        Ok(bound)
    }

    fn read_dictionary(&self, number: usize, block: Block) -> Result<ArrayRef, Failure> {
        let stored = &self.layout.dictionaries[number];
        let batches = self.open(block, &stored.codec)?.batches(0.., &[0])?;
        let empty = new_empty_array(stored.schema.field(0).data_type());
        // With more than one part the result is a copy, which does not pin the block.
        let parts: Vec<_> = batches.iter().map(|batch| batch.column(0)).chain([&empty]).map(AsRef::as_ref).collect();
        Ok(concat(&parts).map_err(in_schema)?)
    }

    fn bind<E: From<PyErr>>(&self, mut get: impl FnMut(usize) -> Result<ArrayRef, E>) -> Result<Bound, E> {
        let dictionaries = self.layout.dictionaries.iter().enumerate().map(|(number, stored)| {
            let field = stored.schema.field(0);
            if !self.needs_dictionary[number] {
                return Ok(new_empty_array(field.data_type()));
            }
            Ok(cast(&get(number)?, &self.dictionary_types[number]).map_err(|error| in_column(field.name(), error))?)
        });
        let dictionaries = dictionaries.collect::<Result<Vec<_>, E>>()?;
        Ok(Bound { filter: self.condition.bind(&self.layout, &dictionaries)?, dictionaries })
    }

    /// Joins the short batches that a filter leaves, since engines pay for each, and puts the dictionaries back.
    fn finish(&self, mut passed: Vec<RecordBatch>, bound: &Bound, out: &mut Vec<RecordBatch>) -> PyResult<()> {
        passed.retain(|batch| batch.num_rows() > 0);
        // A stream's schema does not have the categories, so a result with no rows needs a batch to carry them.
        if passed.is_empty() && self.schema != self.keys_schema && !self.has_given_categories.swap(true, Relaxed) {
            passed.push(RecordBatch::new_empty(Arc::clone(&self.keys_schema)));
        }
        let mut passed = passed.into_iter().peekable();
        while let Some(first) = passed.next() {
            let (mut rows, mut short) = (first.num_rows(), vec![first]);
            let mut bytes = short[0].get_array_memory_size();
            while let Some(next) = passed.next_if(|next| rows + next.num_rows() <= BATCH_ROWS && bytes < 1 << 20) {
                (rows, bytes) = (rows + next.num_rows(), bytes + next.get_array_memory_size());
                short.push(next);
            }
            let keys = concat_batches(&self.keys_schema, &short).map_err(in_schema)?;
            out.push(rebuild(&keys, &self.schema, |index| {
                let (array, field) = (keys.column(index), self.schema.field(index));
                match &bound.dictionaries[self.layout.dictionaries_of[self.columns[index]].clone()] {
                    [] => Ok(Arc::clone(array)),
                    dictionaries => {
                        attach(array.to_data(), field.data_type(), &mut dictionaries.iter()).map(make_array)
                    }
                }
            })?);
        }
        Ok(())
    }
}

/// The rows of `batch`, as columns of `schema`.
fn rebuild(
    batch: &RecordBatch,
    schema: &SchemaRef,
    column: impl Fn(usize) -> Result<ArrayRef, arrow_schema::ArrowError>,
) -> PyResult<RecordBatch> {
    let column = |index| column(index).map_err(|error| in_column(schema.field(index).name(), error));
    let columns = (0..batch.num_columns()).map(column).collect::<PyResult<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options).map_err(in_schema)
}
