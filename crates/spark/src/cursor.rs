//! One task's scan of one partition. Java points it at one source after another: a block, packs, or computed rows.
//!
//! Rows that were given cannot be taken back. So if a source is lost, the cursor is rewound and given the partition
//! from its start, and it checks that the rows begin with those that it has given, and passes over them.

use std::ops::Range;

use offheap::codec::Rows;
use offheap::column::{Batch, Filter};
use offheap::internals::{PackScan, write_unsafe_rows};
use offheap::row::{Schema, SchemaBuilder};
use offheap::{Placement, Scan};
use twox_hash::XxHash3_64;

use crate::blocks::{Block, BlockReader};
use crate::columns;
use crate::error::{Error, Result};

/// A chunk starts with its number of rows, and has the offset of each from here on.
const CHUNK_HEADER: usize = 16;
/// Multiplying by it between rows makes their digest depend on their order.
const ODD_MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

pub(crate) struct Cursor {
    schema: Schema,
    columns: Vec<usize>,
    filter: Filter,
    /// While this is set, it is the source.
    block: Option<Scan<'static, Rows>>,
    /// A block in memory cannot be damaged, so its rows are not hashed.
    is_in_memory: bool,
    packs: PackScan,
    output: Output,
}

struct Output {
    /// Of the columns that are given. A schema cannot be empty.
    schema: Option<Schema>,
    as_columns: bool,
    bytes: Vec<u8>,
    /// The rows that have been read since the start of the partition.
    read: Prefix,
    /// The rows that were given before the cursor was rewound, until they have all been read again.
    owed: Option<Prefix>,
    has_diverged: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Prefix {
    rows: usize,
    /// `None` if some were not hashed.
    digest: Option<u64>,
}

impl Prefix {
    const EMPTY: Self = Self { rows: 0, digest: Some(0) };
}

impl Cursor {
    pub(crate) fn new(schema: &Schema, columns: Vec<usize>, filter: Filter, as_columns: bool) -> Result<Self> {
        let packs = PackScan::new(schema, &columns, &filter)?;
        let add = |all: SchemaBuilder, (index, &column): (usize, &usize)| {
            all.nullable(index.to_string(), schema.fields()[column].data_type().clone())
        };
        let given = (!columns.is_empty()).then(|| columns.iter().enumerate().fold(Schema::builder(), add).build());
        let (bytes, read) = (Vec::new(), Prefix::EMPTY);
        let output = Output { schema: given.transpose()?, as_columns, bytes, read, owed: None, has_diverged: false };
        Ok(Self { schema: schema.clone(), columns, filter, block: None, is_in_memory: false, packs, output })
    }

    /// With `checks_first`, damage to the block's file is found now instead of part-way.
    pub(crate) fn start_block(&mut self, block: &Block, checks_first: bool) -> Result<()> {
        let reader = block.reader(&self.schema)?;
        if !checks_first || reader.placement() != Some(Placement::Disk) {
            return self.start_reader(reader);
        }
        let mut trial = reader.scan(self.columns.iter().copied(), &self.filter)?;
        while trial.next_batch()?.is_some() {}
        self.start_reader(block.reader(&self.schema)?)
    }

    pub(crate) fn start_reader(&mut self, reader: BlockReader) -> Result<()> {
        self.is_in_memory = reader.placement().is_some_and(|placement| placement != Placement::Disk);
        self.block = Some(reader.scan(self.columns.iter().copied(), &self.filter)?);
        Ok(())
    }

    /// The scan of packs and runs, which is the source from now on.
    pub(crate) fn packs(&mut self) -> &mut PackScan {
        (self.block, self.is_in_memory) = (None, false);
        &mut self.packs
    }

    /// The next rows of the source, as a chunk of UnsafeRows or as columns. `None` at the source's end.
    pub(crate) fn next(&mut self) -> Result<Option<&[u8]>> {
        loop {
            let batch = match &mut self.block {
                Some(scan) => scan.next_batch()?,
                None => self.packs.next_batch()?,
            };
            let Some(batch) = batch else { break };
            if self.output.take(batch, !self.is_in_memory)? {
                return Ok(Some(&self.output.bytes));
            }
        }
        self.block = None;
        Ok(None)
    }

    /// Lets go of the source. The next one starts the partition again. False if the rows so far were not all hashed.
    pub(crate) fn rewind(&mut self) -> bool {
        self.block = None;
        let read = std::mem::replace(&mut self.output.read, Prefix::EMPTY);
        self.output.owed = self.output.owed.or((read.rows > 0).then_some(read));
        read.digest.is_some()
    }

    /// Whether the partition has proved not to start with the rows that were given. That includes having fewer, if it
    /// `has_ended`.
    pub(crate) fn has_diverged(&self, has_ended: bool) -> bool {
        self.output.has_diverged || has_ended && self.output.owed.is_some()
    }
}

impl Output {
    /// Writes the rows of the batch that have not been given, and says whether there are any.
    fn take(&mut self, batch: &Batch, is_hashed: bool) -> Result<bool> {
        let mut rows = 0..batch.len();
        if let Some(owed) = self.owed {
            rows.start = rows.end.min(owed.rows - self.read.rows);
            self.write_rows(batch, 0..rows.start, true)?;
            if self.read.rows == owed.rows {
                self.has_diverged = self.read != owed;
                self.owed = None;
            }
        }
        if self.has_diverged {
            return Err(Error::Diverged);
        }
        if rows.is_empty() {
            return Ok(false);
        }
        if is_hashed || !self.as_columns {
            self.write_rows(batch, rows.clone(), is_hashed)?;
        } else {
            self.read = Prefix { rows: self.read.rows + rows.len(), digest: None };
        }
        if self.as_columns {
            columns::write(batch, rows, &mut self.bytes)?;
        }
        Ok(true)
    }

    /// Each row is hashed on its own, because another source may cut the same rows into other batches.
    fn write_rows(&mut self, batch: &Batch, rows: Range<usize>, is_hashed: bool) -> Result<()> {
        self.read.rows += rows.len();
        let Some(schema) = &self.schema else {
            self.bytes.clear();
            self.bytes.extend((rows.len() as u32).to_le_bytes());
            return Ok(());
        };
        write_unsafe_rows(batch, schema, rows.clone(), &mut self.bytes)?;
        self.read.digest = self.read.digest.filter(|_| is_hashed).map(|digest| {
            let offsets = self.bytes[CHUNK_HEADER..].as_chunks().0.iter().take(rows.len()).enumerate();
            let starts = offsets.map(|(row, offset)| CHUNK_HEADER + 4 * row + u32::from_le_bytes(*offset) as usize);
            let hash = |(digest, end): (u64, usize), start: usize| {
                ((digest.rotate_left(23) ^ XxHash3_64::oneshot(&self.bytes[start..end])).wrapping_mul(ODD_MIXER), start)
            };
            starts.fold((digest, self.bytes.len()), hash).0
        });
        Ok(())
    }
}
