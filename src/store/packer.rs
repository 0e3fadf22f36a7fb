//! Cuts a source into chunks or segments, in memory that counts as in transit.

use crate::arena::{ALIGNMENT, Buffer, Loan, Shortfall};
use crate::codec::Codec;
use crate::codec::objects::{AnySegment, Segment};
use crate::disk::{Compression, Packing, packed_bound};
use crate::memory::{Budget, InTransit, TransitMark};
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, ChunkCursor};

use super::body::{Data, Part};
use super::shared::Store;
use super::source::Source;
use super::{BlockId, Error, spill};

pub(super) struct Packer<C: Codec> {
    pub(super) id: BlockId,
    pub(super) codec: C,
    pub(super) layout: Layout,
    /// The items of the parts taken so far.
    pub(super) items: u64,
    open: Open<C>,
    parts_opened: u32,
}

enum Open<C: Codec> {
    Nothing,
    Chunk(InTransit<Buffer>, ChunkCursor),
    Objects { segment: Segment<C::Object>, target: usize, charge: InTransit<Loan> },
}

/// What must be opened for the source to go on.
#[derive(Clone, Copy)]
pub(super) enum Want {
    Chunk { at_least: usize },
    Objects,
}

/// A finished part that has not been given a place.
pub(super) struct Loose {
    pub(super) data: LooseData,
    pub(super) end: u64,
    pub(super) items: usize,
}

pub(super) enum LooseData {
    /// The chunk is the first `len` bytes.
    Chunk {
        buffer: InTransit<Buffer>,
        len: usize,
        packing: Packing,
    },
    Objects(Box<dyn AnySegment>, InTransit<Loan>),
}

impl Loose {
    pub(super) fn bytes(&self) -> usize {
        match &self.data {
            LooseData::Chunk { len, .. } => *len,
            LooseData::Objects(segment, _) => segment.bytes(),
        }
    }

    /// Compresses a chunk in its own buffer, if that is worthwhile.
    pub(super) fn compress(&mut self, store: &Store, wanted: Compression) {
        let LooseData::Chunk { buffer, len, packing } = &mut self.data else { return };
        let compression = store.compression_for(wanted, *len);
        if compression != Compression::None {
            let mut workspace = store.budget.workspace(packed_bound(*len));
            let (stored, packed) = compression.pack(&buffer[..*len], workspace.bytes());
            if !packed.is_plain() {
                (*len, *packing) = (stored.len(), packed);
                // Making room may need the shared workspace, so it cannot be held meanwhile.
                buffer[..*len].copy_from_slice(&workspace.bytes()[..*len]);
            }
        }
    }
}

impl<C: Codec> Packer<C> {
    pub(super) fn new(id: BlockId, codec: C, layout: Layout) -> Self {
        Self { id, codec, layout, items: 0, open: Open::Nothing, parts_opened: 0 }
    }

    /// Fills the open part. `None` means that the source has ended; otherwise the part is to be
    /// taken and another opened.
    #[inline]
    pub(super) fn pull(
        &mut self,
        budget: &Budget,
        source: &mut (impl Source<C> + ?Sized),
        as_objects: bool,
    ) -> Result<Option<Want>, Error> {
        let needs = match &mut self.open {
            Open::Chunk(buffer, fill) => {
                source.encode(&self.codec, self.layout, &mut ChunkBuilder { bytes: buffer, fill })
            }
            Open::Objects { segment, target, .. } => {
                let has_more = source.gather(segment, *target).map_err(|fault| fault.in_block(&self.id))?;
                let bytes = segment.bytes();
                return self.check_size(bytes, budget.limit()).map(|()| has_more.then_some(Want::Objects));
            }
            Open::Nothing if as_objects => return Ok(Some(Want::Objects)),
            Open::Nothing => source.encode(
                &self.codec,
                self.layout,
                &mut ChunkBuilder { bytes: &mut [], fill: &mut ChunkCursor::default() },
            ),
        };
        let Some(needs) = needs.map_err(|fault| fault.in_block(&self.id))? else { return Ok(None) };
        let at_least = needs.checked()?.next_multiple_of(ALIGNMENT);
        self.check_size(at_least, budget.largest_buffer()).map(|()| Some(Want::Chunk { at_least }))
    }

    /// Opens a part. Sizes start small and grow, so that a small block ties up little.
    pub(super) fn open(&mut self, budget: &Budget, want: Want) -> Result<(), Shortfall> {
        let usual = (budget.chunk / 16) << (2 * self.parts_opened.min(2));
        self.open = match want {
            Want::Objects => {
                Open::Objects { segment: Segment::new(), target: usual, charge: budget.transit_loan(usual)? }
            }
            Want::Chunk { at_least } => {
                // Large items would leave large gaps, so each gets a chunk of its own size.
                let is_large = at_least > (budget.chunk / 8).max(1024);
                let len = if is_large { at_least } else { usual.max(at_least) };
                Open::Chunk(budget.transit_buffer(len)?, ChunkCursor::empty(len))
            }
        };
        self.parts_opened += u32::from(self.parts_opened < 2);
        Ok(())
    }

    /// Finishes the open part, unless it is empty.
    pub(super) fn take(&mut self) -> Option<Loose> {
        let (data, items) = match std::mem::replace(&mut self.open, Open::Nothing) {
            Open::Chunk(mut buffer, fill) if fill.items > 0 => {
                let len = spill::seal(fill, &mut buffer, self.codec.shape(self.layout));
                (LooseData::Chunk { buffer, len, packing: Packing::plain(len) }, fill.items)
            }
            Open::Objects { mut segment, charge, .. } if segment.len() > 0 => {
                segment.objects.shrink_to_fit();
                let items = segment.len();
                (LooseData::Objects(Box::new(segment), charge), items)
            }
            _ => return None,
        };
        self.items += items as u64;
        Some(Loose { data, end: self.items, items })
    }

    /// Makes a part of `loose` where it lies. It is in transit until the mark is dropped.
    pub(super) fn settle(&self, Loose { data, end, items }: Loose) -> (Part, TransitMark) {
        let (data, charge, mark) = match data {
            LooseData::Chunk { mut buffer, len, packing } => {
                buffer.truncate(len);
                let (buffer, mark) = buffer.into_parts();
                (Data::Chunk(buffer, packing), Loan::default(), mark)
            }
            LooseData::Objects(segment, charge) => {
                let (charge, mark) = charge.into_parts();
                (Data::Objects(segment, self.codec.shape(self.layout)), charge, mark)
            }
        };
        (Part { data, end, items, charge }, mark)
    }

    pub(super) fn check_size(&self, bytes: usize, limit: usize) -> Result<(), Error> {
        if bytes <= limit { Ok(()) } else { Err(Error::ItemTooLarge { block: self.id.clone(), bytes, limit }) }
    }
}
