//! Rows as bytes that need no store, for an engine that keeps or sends them itself.
//!
//! A *pack* is one byte for its kind, and then a group, or a chunk of compact rows that LZ4 has compressed. It has no
//! version and no checksum, so it must not outlive the program. Wrong bytes give an error or other rows.

#![allow(unsafe_code)]

use crate::codec::Rows;
use crate::codec::packed::{self, Head, Limits, OpenColumn, Page, Table};
use crate::codec::scan::{Evaluator, Plan};
use crate::column::cursor::{Decoded, Malformed, require};
use crate::column::values::VECTOR;
use crate::column::{Batch, Filter};
use crate::row::{Chunk, Layout, RowError, Schema, table};
use crate::store::{Error, Reader};

use super::run::Run;

const GROUP: u8 = 1;
const LZ4_CHUNK: u8 = 2;
/// A batch is cut once it has half a vector of rows, or this much.
const ENOUGH_BYTES: usize = 128 << 10;
/// No budget has to hold what these allow, so wider rows are packed than in a store.
const LIMITS: Limits = Limits { unit_bytes: 1 << 20, array_bytes: 0, table_bytes: 4 << 20, with_digests: false };

/// Packs runs as one group, or else each on its own.
///
/// # Errors
/// The runs have different schemas.
pub fn pack(runs: &[Run]) -> Result<Vec<Vec<u8>>, RowError> {
    let Some(Run { schema, .. }) = runs.first() else { return Ok(Vec::new()) };
    runs.iter().try_for_each(|run| schema.require(&run.schema))?;
    let (table, chunks) = (Table::Rows(schema.clone(), Layout::Compact), runs.iter().map(|run| &run.chunk[..]));
    // SAFETY: a run's chunk is plain, and was written for its schema, which is the table's.
    let group = unsafe { packed::pack(&table, &chunks.clone().collect::<Vec<_>>(), 0, LIMITS, &mut |_| true) };
    let Ok(group) = group else { return Ok(chunks.map(compress).collect()) };
    let mut pack = vec![GROUP; 1 + group.len()];
    group.copy_to(&mut pack[1..]);
    Ok(vec![pack])
}

fn compress(chunk: &[u8]) -> Vec<u8> {
    [&[LZ4_CHUNK], &lz4_flex::block::compress_prepend_size(chunk)[..]].concat()
}

/// The next rows of a block of compact rows that is read by this function alone. A group is copied as it is stored.
///
/// # Errors
/// The same as [`Reader::next_chunk`].
pub fn next_pack(reader: &mut Reader<'_, Rows>) -> Result<Option<Vec<u8>>, Error> {
    let mut pack = vec![GROUP];
    if reader.copy_group(&mut pack)? {
        return Ok(Some(pack));
    }
    Ok(reader.next_chunk()?.map(|rows| {
        let (chunk, first) = rows.chunk().expect("rows have no object form");
        assert!(first == 0, "the reader is in the middle of a chunk");
        compress(&chunk[..table::chunk_len(chunk)])
    }))
}

/// A [`Scan`](crate::Scan) of one pack or run after another.
pub struct PackScan {
    schema: Schema,
    evaluator: Evaluator,
    source: Source,
}

enum Source {
    /// A chunk that was written or validated for the schema, and its next row.
    Chunk(Vec<u8>, usize),
    Group {
        pack: Vec<u8>,
        head: Head,
        columns: Vec<Option<OpenColumn>>,
        next_unit: usize,
    },
    Empty,
}

impl PackScan {
    /// # Errors
    /// The same as [`Reader::scan`].
    pub fn new(schema: &Schema, columns: &[usize], filter: &Filter) -> Result<Self, RowError> {
        let plan = Plan::new(Table::Rows(schema.clone(), Layout::Compact), columns.iter().copied(), filter)?;
        Ok(Self { schema: schema.clone(), evaluator: Evaluator::new(plan), source: Source::Empty })
    }

    /// The rows of a pack of `schema`, as runs.
    ///
    /// # Errors
    /// The pack is malformed.
    pub fn unpack(schema: &Schema, pack: Vec<u8>) -> Result<Vec<Run>, RowError> {
        let mut scan = Self::new(schema, &(0..schema.fields().len()).collect::<Vec<_>>(), &Filter::all())?;
        scan.start_pack(pack)?;
        let mut runs = Vec::new();
        while let Some(batch) = scan.next_batch()? {
            runs.push(Run::of_batch(schema, batch)?);
        }
        Ok(runs)
    }

    /// # Errors
    /// The run has another schema.
    pub fn start_run(&mut self, run: Run) -> Result<(), RowError> {
        self.schema.require(&run.schema).map(|()| self.source = Source::Chunk(run.chunk, 0))
    }

    /// # Errors
    /// The pack is malformed.
    pub fn start_pack(&mut self, pack: Vec<u8>) -> Result<(), RowError> {
        self.source = Source::Empty;
        if let [LZ4_CHUNK, compressed @ ..] = &pack[..] {
            let chunk = lz4_flex::block::decompress_size_prepended(compressed);
            let chunk = chunk.map_err(|_| Malformed("a chunk does not decompress"))?;
            require(Chunk::validate(&chunk, &self.schema)?.layout() == Layout::Compact, "the rows are not compact")?;
            self.source = Source::Chunk(chunk, 0);
            return Ok(());
        }
        require(pack.len() > Head::PREFIX && pack[0] == GROUP, "it is not a pack")?;
        let (group, plan) = (&pack[1..], &self.evaluator.plan);
        let head = group.get(..Head::len_from(group)).ok_or(Malformed("the bytes end too soon"))?;
        let head = Head::read(head, group.len(), &plan.table)?;
        if !plan.may_pass(&head) {
            return Ok(());
        }
        let mut columns: Vec<_> = head.sections.iter().map(|_| None).collect();
        for &column in &plan.needed {
            let table = &group[head.sections[column].table.clone()];
            columns[column] = Some(OpenColumn::open(&head, column, &plan.table.shape(column), table)?);
        }
        self.evaluator.enter_group(|column| &opened(&columns, column).encoding);
        self.source = Source::Group { pack, head, columns, next_unit: 0 };
        Ok(())
    }

    /// The next rows that pass, or `None` at the end of the current pack or run.
    ///
    /// # Errors
    /// The pack is malformed.
    pub fn next_batch(&mut self) -> Result<Option<&Batch>, RowError> {
        self.evaluator.clear();
        while self.evaluator.batch.len < VECTOR / 2
            && self.evaluator.batch_size() < ENOUGH_BYTES
            && self.step().inspect_err(|_| self.source = Source::Empty)?
        {}
        Ok(Some(&self.evaluator.batch).filter(|batch| batch.len > 0))
    }

    /// Returns false at the end.
    fn step(&mut self) -> Decoded<bool> {
        match &mut self.source {
            Source::Chunk(chunk, next) if *next < table::item_count(chunk) => {
                let rows = *next..table::item_count(chunk).min(*next + VECTOR);
                *next = rows.end;
                self.evaluator.add_rows(chunk, Layout::Compact, rows);
            }
            Source::Group { pack, head, columns, next_unit } if *next_unit < head.units.len() => {
                let page = |unit: usize, column: usize| {
                    let OpenColumn { encoding, .. } = opened(columns, column);
                    let bytes = &pack[1 + opened(columns, column).span(unit..unit).start..];
                    Page { encoding, bytes, rows: head.units[unit], decoded_size: head.sections[column].decoded_size }
                };
                self.evaluator.add_unit((*next_unit, head.units[*next_unit]), 0, &page)?;
                self.evaluator.finish(&page)?;
                *next_unit += 1;
            }
            _ => self.source = Source::Empty,
        }
        Ok(!matches!(self.source, Source::Empty))
    }
}

fn opened(columns: &[Option<OpenColumn>], column: usize) -> &OpenColumn {
    columns[column].as_ref().expect("the needed columns are open")
}
