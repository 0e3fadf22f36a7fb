//! Storing a block that is one short chunk, in a cell.

use std::cell::Cell;

use memmap2::MmapMut;

use crate::codec::Kind;
use crate::disk::packed_bound;
use crate::row::table::{ChunkCursor, Shape};
use crate::store::block::{LARGEST_PAYLOAD, SmallChunk};
use crate::store::catalog::{Claim, Demand, Inserted, NewCopy, NewValue, NotLocally, Rule};
use crate::store::evict::Storage;
use crate::store::types::{BlockId, Origin, StorageLevel};

use super::computation::Computation;

/// Archives and Arrow buffers are aligned to this, counted from their chunk's end.
const PAYLOAD_ALIGNMENT: usize = 16;

enum Slot {
    NotMapped,
    Free(MmapMut),
    InUse,
}

thread_local! {
    static STAGE: Cell<Slot> = const { Cell::new(Slot::NotMapped) };
}

/// A thread's buffer for the start of a block, so that a small block takes no memory of the store's until its size
/// is known. It is about 16 KiB, is not part of any budget, and goes back to the kernel with its thread.
pub(super) struct Stage(Option<MmapMut>);

impl Stage {
    /// `None` if a block further down this thread's stack has it.
    #[inline]
    pub(super) fn take() -> Option<Self> {
        match STAGE.try_with(|stage| stage.replace(Slot::InUse)).ok()? {
            Slot::Free(bytes) => Some(Self(Some(bytes))),
            Slot::NotMapped => Some(Self(MmapMut::map_anon(LARGEST_PAYLOAD).ok())).filter(|stage| stage.0.is_some()),
            Slot::InUse => None,
        }
    }

    #[inline]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }
}

impl Drop for Stage {
    #[inline]
    fn drop(&mut self) {
        let _ = STAGE.try_with(|stage| stage.set(self.0.take().map_or(Slot::NotMapped, Slot::Free)));
    }
}

/// The longest chunk that fits in a cell beside a key's tail of this length.
#[inline]
pub(super) fn longest_chunk(storage: &Storage, tail_len: usize) -> usize {
    storage.catalog.largest_small_value().saturating_sub(tail_len) / PAYLOAD_ALIGNMENT * PAYLOAD_ALIGNMENT
}

/// Finishes a chunk with as small a gap as its items' alignment allows.
#[inline]
pub(super) fn seal_tightly(cursor: ChunkCursor, bytes: &mut [u8], shape: Shape) -> &[u8] {
    let kept_gap = if shape.has_aligned_payloads() { cursor.gap() % PAYLOAD_ALIGNMENT } else { 0 };
    let len = cursor.seal(bytes, shape, cursor.gap() - kept_gap);
    &bytes[..len]
}

/// Gives `store` the chunk in the form that `level` keeps in memory.
#[inline]
pub(super) fn with_stored_form<T>(
    storage: &Storage,
    level: StorageLevel,
    chunk: SmallChunk<'_>,
    store: impl FnOnce(SmallChunk<'_>) -> T,
) -> T {
    if !storage.settings.packs_in_memory(level) || !chunk.packing.is_plain() {
        return store(chunk);
    }
    let mut scratch = vec![0; packed_bound(chunk.stored.len())];
    let (stored, packing) = storage.settings.memory_compression.pack(chunk.stored, &mut scratch);
    let packed = SmallChunk { stored, packing, ..chunk };
    store(if packed.payload_len(0) < chunk.payload_len(0) { packed } else { chunk })
}

/// What may be evicted for a block that is being filled. `level` is as the store applies it.
#[inline]
pub(super) fn rule_for_fill<'a>(
    storage: &Storage,
    id: &'a BlockId,
    level: StorageLevel,
    origin: Origin,
    computation: &Computation,
) -> Rule<'a> {
    let is_for_irreplaceable = origin == Origin::Irreplaceable;
    let rule =
        Rule { is_needed: is_for_irreplaceable && !level.uses_disk(), is_for_irreplaceable, ..storage.rule_for(id) };
    if !level.is_auto() {
        return rule;
    }
    // An irreplaceable block does not bid: if it lost and the disk were full, its put would fail.
    Rule { protected: None, bid: (origin == Origin::Recomputable).then(|| computation.bid(storage)), ..rule }
}

/// A whole block that fits in a cell.
pub(super) struct SmallBlock<'a> {
    pub(super) kind: Kind<'a>,
    pub(super) level: StorageLevel,
    pub(super) origin: Origin,
    pub(super) chunk: SmallChunk<'a>,
    /// Its compute time.
    pub(super) label: u32,
    pub(super) wants_pin: bool,
}

impl SmallBlock<'_> {
    /// `None` if memory has no room for it.
    #[inline]
    pub(super) fn store(self, storage: &Storage, claim: &Claim<'_>, computation: &Computation) -> Option<Inserted> {
        let Self { kind, level, origin, chunk, label, wants_pin } = self;
        let (catalog, run) = (&storage.catalog, computation.run());
        let mut rule = rule_for_fill(storage, claim.id(), level, origin, computation);
        with_stored_form(storage, level, chunk, |chunk| {
            let copy = &mut NewCopy {
                kind,
                level,
                origin,
                value: NewValue::Small(chunk, label),
                joins_window: false,
                wants_pin,
            };
            match catalog.finish_fill_locally(claim, copy, run, &mut rule) {
                Ok(inserted) => Some(inserted),
                Err(NotLocally::Outbid) => None,
                Err(NotLocally::NeedsEviction) => {
                    let demand = Demand { rule, is_for_cell: true, ..Demand::default() };
                    let inserted = storage.with_demand(demand, || catalog.finish_fill(claim, copy, run, false));
                    inserted.or_else(|_| catalog.finish_fill(claim, copy, run, true)).ok()
                }
            }
        })
    }
}
