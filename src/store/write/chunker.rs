//! Cuts a source into chunks or segments, in memory that counts as in transit.

use crate::arena::{ALIGNMENT, Buffer, Loan, Shortfall};
use crate::codec::Codec;
use crate::codec::objects::{AnySegment, Segment};
use crate::disk::{Compression, Packing, packed_bound};
use crate::memory::{Budget, InTransit, TransitMark};
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, ChunkCursor, SpaceNeeded};
use crate::store::block::{Data, Part};
use crate::store::evict::{self, Storage};
use crate::store::types::{BlockId, Error};

use super::source::Source;

pub(crate) struct Chunker<C: Codec> {
    pub(crate) id: BlockId,
    pub(crate) codec: C,
    pub(crate) layout: Layout,
    /// The items of the parts taken so far.
    pub(crate) items: u64,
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
pub(crate) enum Want {
    Chunk { at_least: usize },
    Objects,
}

/// A finished part that has not been given a place.
pub(crate) struct UnplacedPart {
    pub(crate) data: UnplacedData,
    pub(crate) end: u64,
    pub(crate) items: usize,
}

pub(crate) enum UnplacedData {
    /// The chunk is the first `len` bytes.
    Chunk {
        buffer: InTransit<Buffer>,
        len: usize,
        packing: Packing,
    },
    Objects(Box<dyn AnySegment>, InTransit<Loan>),
}

impl UnplacedPart {
    pub(crate) fn bytes(&self) -> usize {
        match &self.data {
            UnplacedData::Chunk { len, .. } => *len,
            UnplacedData::Objects(segment, _) => segment.bytes(),
        }
    }

    /// 0 for objects.
    pub(super) fn plain_chunk_len(&self) -> usize {
        if let UnplacedData::Chunk { packing, .. } = &self.data { packing.plain_len() } else { 0 }
    }

    /// Compresses a chunk in its own buffer, if that is worthwhile. A large one gives back the room that this frees.
    pub(super) fn compress(&mut self, storage: &Storage, wanted: Compression) {
        let UnplacedData::Chunk { buffer, len, packing } = &mut self.data else { return };
        let (compression, piece_len) = (storage.compression_for(wanted, *len), storage.budget.chunk);
        if compression != Compression::None {
            let mut workspace = storage.budget.workspace(packed_bound(piece_len.min(*len)));
            (*len, *packing) = compression.pack_in_place(&mut buffer[..*len], piece_len, workspace.bytes());
            *packing = packing.as_final();
        }
        if buffer.len() > piece_len {
            buffer.truncate(*len);
        }
    }
}

impl<C: Codec> Chunker<C> {
    pub(crate) fn new(id: BlockId, codec: C, layout: Layout) -> Self {
        Self { id, codec, layout, items: 0, open: Open::Nothing, parts_opened: 0 }
    }

    /// Fills the open part. `None` means that the source has ended; otherwise the part is to be
    /// taken and another opened.
    #[inline]
    pub(crate) fn pull(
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
        needs.map_err(|fault| fault.in_block(&self.id))?.map(|needs| self.want_for(budget, needs)).transpose()
    }

    /// The chunk that an item needs, unless it is past a limit.
    pub(super) fn want_for(&self, budget: &Budget, needs: SpaceNeeded) -> Result<Want, Error> {
        let at_least = needs.checked()?.next_multiple_of(ALIGNMENT);
        self.check_size(at_least, budget.largest_buffer()).map(|()| Want::Chunk { at_least })
    }

    /// The size of the next part, which is `limit` at most unless its first item needs more. Sizes start small and
    /// grow, so that a small block ties up little.
    pub(crate) fn size_for(&self, budget: &Budget, want: Want, limit: usize) -> usize {
        let usual = limit.min((budget.chunk / 16) << (2 * self.parts_opened.min(2)));
        match want {
            Want::Objects => usual,
            // Large items would leave large gaps, so each gets a chunk of its own size.
            Want::Chunk { at_least } if at_least > (budget.chunk / 8).max(1024) => at_least,
            Want::Chunk { at_least } => usual.max(at_least),
        }
    }

    /// Opens a part of a size that [`Chunker::size_for`] gave.
    pub(crate) fn open(&mut self, budget: &Budget, want: Want, size: usize) -> Result<(), Shortfall> {
        self.open = match want {
            Want::Objects => {
                Open::Objects { segment: Segment::new(), target: size, charge: budget.transit_loan(size)? }
            }
            Want::Chunk { .. } => Open::Chunk(budget.transit_buffer(size)?, ChunkCursor::empty(size)),
        };
        self.parts_opened += u32::from(self.parts_opened < 2);
        Ok(())
    }

    /// Opens a part for a caller that holds no other, and cannot go on without it.
    pub(crate) fn open_blocking(&mut self, storage: &Storage, want: Want) -> Result<(), Error> {
        let (id, size) = (self.id.clone(), self.size_for(&storage.budget, want, usize::MAX));
        storage
            .allocate_blocking((&id, storage.rule_for(&id)), (size, false), || self.open(&storage.budget, want, size))
    }

    /// 0 if no chunk is open.
    pub(super) fn open_chunk_bytes(&self) -> usize {
        if let Open::Chunk(buffer, _) = &self.open { buffer.len() } else { 0 }
    }

    /// Counts a part that was filled elsewhere as the next one.
    pub(super) fn adopt(&mut self, data: UnplacedData, items: usize) -> UnplacedPart {
        (self.items, self.parts_opened) = (self.items + items as u64, self.parts_opened + 1);
        UnplacedPart { data, end: self.items, items }
    }

    /// Finishes the open part, unless it is empty.
    pub(crate) fn take(&mut self) -> Option<UnplacedPart> {
        let (data, items) = match std::mem::replace(&mut self.open, Open::Nothing) {
            Open::Chunk(mut buffer, fill) if fill.items > 0 => {
                let len = evict::seal(fill, &mut buffer, self.codec.shape(self.layout));
                (UnplacedData::Chunk { buffer, len, packing: Packing::plain(len) }, fill.items)
            }
            Open::Objects { mut segment, charge, .. } if segment.len() > 0 => {
                segment.objects.shrink_to_fit();
                let items = segment.len();
                (UnplacedData::Objects(Box::new(segment), charge), items)
            }
            _ => return None,
        };
        self.items += items as u64;
        Some(UnplacedPart { data, end: self.items, items })
    }

    /// Makes a part of `unplaced` where it lies. It is in transit until the mark is dropped.
    pub(crate) fn settle(&self, UnplacedPart { data, end, items }: UnplacedPart) -> (Part, TransitMark) {
        let (data, charge, mark) = match data {
            UnplacedData::Chunk { mut buffer, len, packing } => {
                buffer.truncate(len);
                let (buffer, mark) = buffer.into_parts();
                (Data::Chunk(buffer, packing), Loan::default(), mark)
            }
            UnplacedData::Objects(segment, charge) => {
                let (charge, mark) = charge.into_parts();
                (Data::Objects(segment, self.codec.shape(self.layout)), charge, mark)
            }
        };
        (Part { data, end, items, charge }, mark)
    }

    pub(crate) fn check_size(&self, bytes: usize, limit: usize) -> Result<(), Error> {
        if bytes <= limit { Ok(()) } else { Err(Error::ItemTooLarge { block: self.id.clone(), bytes, limit }) }
    }
}
