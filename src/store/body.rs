//! A block's copy in memory. Holding an `Arc<Body>` is what pins it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::arena::{Buffer, Loan};
use crate::codec::Kind;
use crate::codec::objects::AnySegment;
use crate::disk::{Frame, Packing, SpillFile};
use crate::row::table::Shape;
use crate::sync::AtomicU64;

use super::{Placement, lru};

/// What a hit touches comes first, next to the reference counts.
#[repr(C)]
pub(super) struct Body {
    /// When it was last read.
    pub(super) stamp: AtomicU64,
    pub(super) placement: Placement,
    pub(super) kind: Kind,
    pub(super) parts: Vec<Part>,
    /// The arena's share of [`Body::bytes`].
    pub(super) page_bytes: usize,
    /// The chunks or objects, without bookkeeping.
    pub(super) bytes: usize,
}

/// One chunk, or one segment of objects.
pub(super) struct Part {
    pub(super) data: Data,
    /// How many of the block's items lie in this part and those before it.
    pub(super) end: u64,
    pub(super) items: usize,
    /// For this struct, and for objects. Declared last, so that it is repaid after they are gone.
    pub(super) charge: Loan,
}

pub(super) enum Data {
    Chunk(Buffer, Packing),
    Objects(Box<dyn AnySegment>, Shape),
}

impl Part {
    /// A part in a list that doubles as it grows, and the allocator's record of a hole beside it.
    pub(super) const BYTES: usize = 2 * size_of::<Self>() + 64;
}

impl Body {
    pub(super) fn new(kind: Kind, placement: Placement, mut parts: Vec<Part>) -> Self {
        parts.shrink_to_fit();
        let (mut page_bytes, mut object_bytes) = (0, 0);
        for part in &parts {
            match &part.data {
                Data::Chunk(buffer, _) => page_bytes += buffer.len(),
                Data::Objects(segment, _) => object_bytes += segment.bytes(),
            }
        }
        Self {
            stamp: AtomicU64::new(lru::fresh_stamp()),
            kind,
            placement,
            parts,
            page_bytes,
            bytes: page_bytes + object_bytes,
        }
    }

    #[inline]
    pub(super) fn items(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.end)
    }

    #[inline]
    pub(super) fn touch(&self) {
        self.stamp.store(lru::hit_stamp(), Ordering::Relaxed);
    }
}

/// A block's copy on disk. Holding an `Arc<OnDisk>` keeps the file.
pub(super) struct OnDisk {
    pub(super) file: SpillFile,
    /// Shared with the block's entry, which paid for the frames before any spill needed them.
    pub(super) _charge: Arc<Loan>,
}

impl OnDisk {
    /// A frame in a list that doubles as it grows.
    pub(super) const BYTES_PER_FRAME: usize = 2 * size_of::<Frame>();
}
