//! The copy in memory of a block that is too large for a cell, or is held as objects.

use std::ops::Range;

use crate::arena::{Buffer, Loan};
use crate::codec::objects::AnySegment;
use crate::disk::Packing;
use crate::row::table::Shape;
use crate::store::types::Placement;
use crate::sync::Lock;

pub(crate) struct MemoryCopy {
    pub(crate) placement: Placement,
    pub(crate) parts: Box<[Part]>,
    /// The arena's share of `bytes`.
    pub(crate) page_bytes: usize,
    /// The chunks or objects, without bookkeeping.
    pub(crate) bytes: usize,
    /// Room for the bookkeeping of its file, paid beforehand because a spill happens when there is no room.
    pub(crate) file_charge: Lock<Loan>,
}

/// One chunk, one group of packed columns, or one segment of objects.
pub(crate) struct Part {
    pub(crate) data: Data,
    /// How many of the block's items lie in this part and those before it.
    pub(crate) end: u64,
    pub(crate) items: usize,
    /// For this struct, and for objects. Declared last, so that it is repaid after they are gone.
    pub(crate) charge: Loan,
}

pub(crate) enum Data {
    Chunk(Buffer, Packing),
    Objects(Box<dyn AnySegment>, Shape),
}

impl Data {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Chunk(buffer, _) => buffer.len(),
            Self::Objects(segment, _) => segment.bytes(),
        }
    }
}

impl Part {
    /// A part in a list that doubles as it grows, and the allocator's record of a hole beside it.
    pub(crate) const BYTES: usize = 2 * size_of::<Self>() + 64;

    /// Whether it is compressed, or has been found not to compress.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self.data, Data::Chunk(_, packing) if packing.is_final())
    }
}

impl MemoryCopy {
    pub(crate) fn new(placement: Placement, parts: Box<[Part]>, file_charge: Loan) -> Self {
        let chunks = parts.iter().filter(|part| matches!(part.data, Data::Chunk(..)));
        let (page_bytes, bytes) =
            (chunks.map(|part| part.data.bytes()).sum(), parts.iter().map(|part| part.data.bytes()).sum());
        Self { placement, parts, page_bytes, bytes, file_charge: Lock::new(file_charge) }
    }

    #[inline]
    pub(crate) fn items(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.end)
    }

    /// Exchanges the chunks of a run of parts for their compressed form. It leaves the first plain chunk in `packed`,
    /// and returns the other parts, so that the caller can free them once it holds no lock.
    pub(crate) fn exchange(&mut self, run: Range<usize>, packed: &mut Data) -> Vec<Part> {
        let plain_bytes: usize = self.parts[run.clone()].iter().map(|part| part.data.bytes()).sum();
        self.page_bytes = self.page_bytes - plain_bytes + packed.bytes();
        (self.bytes, self.placement) = (self.page_bytes, Placement::Serialized);
        std::mem::swap(&mut self.parts[run.start].data, packed);
        if run.len() == 1 {
            return Vec::new();
        }
        let mut parts = std::mem::take(&mut self.parts).into_vec();
        let others: Vec<_> = parts.drain(run.start + 1..run.end).collect();
        parts[run.start].items += others.iter().map(|part| part.items).sum::<usize>();
        parts[run.start].end = others[others.len() - 1].end;
        self.parts = parts.into();
        others
    }
}
