//! The plain chunks of a table that wait to be packed.

use std::collections::VecDeque;

use crate::arena::{Buffer, Loan};
use crate::codec::packed::Table;

/// The chunks that follow a draft's parts, and wait to be packed.
#[derive(Default)]
pub(super) struct Staging {
    /// It is made with the first chunk that could be packed.
    pub(super) table: Option<Table>,
    pub(super) chunks: VecDeque<Staged>,
    pub(super) rows: usize,
    pub(super) bytes: usize,
    /// Room that is held for packing them, so that a store which fills up meanwhile still has it.
    pub(super) working_room: Loan,
    pub(super) chunks_to_pass: usize,
}

pub(super) struct Staged {
    pub(super) buffer: Buffer,
    pub(super) end: u64,
    pub(super) items: usize,
}

impl Staging {
    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(super) fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.chunks.iter().map(|staged| &staged.buffer[..])
    }

    pub(super) fn pop(&mut self) -> Option<Staged> {
        let staged = self.chunks.pop_front()?;
        self.rows -= self.table.as_ref().map_or(0, |table| table.rows_in(&staged.buffer));
        self.bytes -= staged.buffer.len();
        Some(staged)
    }
}
