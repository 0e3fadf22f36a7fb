//! The groups of one block, read one after the other.

use std::time::Instant;

use crate::arena::Buffer;
use crate::codec::Codec;
use crate::codec::packed::{self, Table, TableSource};
use crate::column::cursor::Malformed;
use crate::memory::InTransit;
use crate::row::Layout;

use super::bytes::{Fault, GroupAt};
use super::open::OpenGroup;

/// How far a read has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// The number in the block of the item after the last that was delivered.
    pub(crate) end: u64,
    /// If that was in a group, the digest of the group's values up to there.
    pub(crate) digest: u64,
}

pub(crate) struct GroupReader {
    source: TableSource<'static>,
    layout: Layout,
    /// It is made when the first group is met.
    table: Option<Table>,
    /// The group that was read last, by its end.
    last: Option<(u64, OpenGroup)>,
}

impl GroupReader {
    pub(crate) fn new(codec: &impl Codec, layout: Layout) -> Self {
        Self { source: codec.table_source().holding(None), layout, table: None, last: None }
    }

    /// Runs `work` on the group. What `work` opens is kept for the next call if there is room to spare.
    pub(crate) fn with<T>(
        &mut self,
        at: GroupAt<'_>,
        work: impl FnOnce(&mut OpenGroup, &Table) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.table.is_none() {
            self.table = self.source.table(self.layout);
        }
        let table = self.table.as_ref().ok_or(Malformed("the items are not a table"))?;
        let mut group = match self.last.take().filter(|(end, _)| *end == at.end) {
            Some((_, group)) => group,
            None => OpenGroup::read_head(at, table)?,
        };
        let outcome = work(&mut group, table);
        self.last = (outcome.is_ok() && group.may_be_kept()).then_some((at.end, group));
        outcome
    }

    /// The plain chunk of the group that holds the block's item `position`.
    pub(crate) fn chunk_at(&mut self, at: GroupAt<'_>, position: u64) -> Result<(InTransit<Buffer>, Progress), Fault> {
        self.with(at, |group, table| {
            let piece = group.piece_at(position);
            Ok((group.chunk(at, table, piece)?, group.progress(piece)))
        })
    }

    /// Gives back what it holds.
    pub(crate) fn close(&mut self) {
        self.last = None;
    }
}

impl OpenGroup {
    /// The piece that holds the block's item `item`.
    pub(crate) fn piece_at(&self, item: u64) -> usize {
        self.head.piece_at((item - self.first_item) as usize)
    }

    /// How far a read has come that has delivered this piece.
    pub(crate) fn progress(&self, piece: usize) -> Progress {
        Progress { end: self.first_item + self.head.pieces[piece].end as u64, digest: self.head.pieces[piece].digest }
    }

    /// A piece as a plain chunk.
    pub(crate) fn chunk(&mut self, at: GroupAt<'_>, table: &Table, piece: usize) -> Result<InTransit<Buffer>, Fault> {
        let (budget, all) = (&at.storage.budget, (0..table.width()).collect::<Vec<_>>());
        let ((unit, columns), len) = (self.head.pages_of(piece), self.head.pieces[piece].chunk_len);
        let (decoded, columns) = (self.head.decoded_size(columns.clone()), &all[columns]);
        let work = || Ok((budget.transit_loan(decoded)?, budget.transit_buffer(len)?));
        let (_charge, mut buffer) = self.open(at, table, (&all, columns.len()), decoded + len, work)?;
        self.load(at, unit, columns, false)?;
        let started = Instant::now();
        let len = packed::write_piece(table, &self.head, piece, |column| self.page(at, unit, column), &mut buffer)?;
        buffer.truncate(len);
        at.note_unpacked(len, started);
        Ok(buffer)
    }

    /// A piece of a block of Arrow batches as an array, and its column. That is one of `columns`, which are opened.
    #[cfg(feature = "arrow")]
    pub(crate) fn array(
        &mut self,
        at: GroupAt<'_>,
        table: &Table,
        piece: usize,
        columns: &[usize],
    ) -> Result<(usize, arrow_array::ArrayRef), Fault> {
        let (Table::Arrow(schema), (unit, column)) = (table, self.head.pages_of(piece)) else {
            unreachable!("it is Arrow")
        };
        let (decoded, column) = (self.head.decoded_size(column.clone()), column.start);
        let _charge = self.open(at, table, (columns, 1), decoded, || at.storage.budget.transit_loan(decoded))?;
        self.load(at, unit, &[column], false)?;
        let (started, chunk_len) = (Instant::now(), self.head.pieces[piece].chunk_len);
        let array = packed::page_to_array(schema, column, self.page(at, unit, column), chunk_len)?;
        at.note_unpacked(chunk_len, started);
        Ok((column, array))
    }
}
