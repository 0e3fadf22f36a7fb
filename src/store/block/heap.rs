//! The memory of one shard's blocks: their records, and the cells of those that are small.
//!
//! It is single-threaded, but pins on other threads read what it holds. Each call that frees, moves or changes a
//! value first wins a compare-and-swap on the record's state, which is what keeps those readers safe.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::arena::{Cell, CellHeap, Compacted, Mover, Shortfall};
use crate::memory::{Budget, Purpose};
use crate::prefetch::{self, CACHE_LINE};
use crate::sync::may_switch;

use super::class::Class;
use super::extension::Extension;
use super::file::Description;
use super::key::Key;
use super::parts::MemoryCopy;
use super::pin::Pin;
use super::pool::RecordPool;
use super::record::{Record, RecordId, RecordTable};
use super::small::SmallChunk;
use super::state::{Flag, State};
use super::view::CopyView;

const LARGEST_SPAN: usize = 64 << 10;
/// The longest payload of a cell in any store.
pub(crate) const LARGEST_PAYLOAD: usize = CellSizes::with_span(LARGEST_SPAN).largest_payload;

/// The sizes of spans and cells, which follow from the budget.
#[derive(Clone, Copy)]
pub(crate) struct CellSizes {
    /// The usual length of a span.
    pub(crate) span: usize,
    /// A quarter of that, and room for a chunk's header and a key, so that a power of two fits.
    pub(crate) largest_payload: usize,
}

impl CellSizes {
    pub(crate) fn for_budget(budget: &Budget) -> Self {
        Self::with_span(budget.chunk.clamp(4 << 10, LARGEST_SPAN))
    }

    const fn with_span(span: usize) -> Self {
        Self { span, largest_payload: span / 4 + 128 }
    }
}

/// Every [`RecordId`] that is passed to it must be one that it made and has not freed.
pub(crate) struct BlockHeap {
    pool: RecordPool,
    cells: CellHeap,
}

/// A record, and perhaps a filled cell, that are not a block yet. It must be given to `create` or `cancel`.
#[must_use]
pub(crate) struct Reserved {
    id: RecordId,
    cell: Option<NonNull<u8>>,
}

/// A value that is not in a cell.
pub(crate) enum Held {
    Memory(Box<Extension>),
    Disk(Description),
}

impl BlockHeap {
    pub(crate) fn new(table: Arc<RecordTable>, shard: usize, sizes: CellSizes) -> Self {
        Self { pool: RecordPool::new(table, shard), cells: CellHeap::new(sizes.largest_payload) }
    }

    #[inline]
    pub(crate) fn table(&self) -> &RecordTable {
        &self.pool.table
    }

    #[inline]
    pub(crate) fn record(&self, id: RecordId) -> &Record {
        self.pool.table.get(id.get())
    }

    #[inline]
    pub(crate) fn view(&self, id: RecordId) -> CopyView<'_> {
        debug_assert!(self.is_in_use(id));
        // SAFETY: only this heap frees, moves or changes the record's value, and it is borrowed meanwhile.
        unsafe { CopyView::new(self.record(id)) }
    }

    /// Unlike the other calls, it takes the number of any record that the table has ever had.
    pub(crate) fn is_in_use(&self, id: RecordId) -> bool {
        self.pool.owns(id) && !self.record(id).class.load(Relaxed).is_null()
    }

    /// The stored records that lie in the same page as `id`, which is one of this heap's.
    pub(crate) fn neighbours(&self, id: RecordId) -> impl Iterator<Item = RecordId> {
        self.pool.neighbours(id).filter(|&id| self.record(id).state().has(Flag::Stored))
    }

    /// Shows `visit` the stored records after those that the last call showed, until it returns false or a few
    /// hundred records, stored or not, have been passed.
    pub(crate) fn sweep(&mut self, mut visit: impl FnMut(RecordId, CopyView<'_>) -> bool) {
        const MOST_STEPS: usize = 256;
        for _ in 0..MOST_STEPS {
            let stored = self.pool.advance_hand().filter(|&id| self.record(id).state().has(Flag::Stored));
            if stored.is_some_and(|id| !visit(id, self.view(id))) {
                break;
            }
        }
    }

    pub(crate) fn cells(&self) -> &CellHeap {
        &self.cells
    }

    /// Adds a span of about `target` bytes, for payloads of `len`.
    #[inline]
    pub(crate) fn add_span(&mut self, budget: &Budget, len: usize, target: usize) -> Result<(), Shortfall> {
        // A span for one value may fit in a hole on pages that others hold, which only the arena can tell.
        if target > 0 {
            budget.check_room(Purpose::Cache, target)?;
        }
        budget.buffer(Purpose::Cache, CellHeap::span_len(len, target)).map(|span| self.cells.add_span(span))
    }

    /// Makes sure that a record can be reserved.
    #[inline]
    pub(crate) fn ensure_record(&mut self, budget: &Budget, purpose: Purpose) -> Result<(), Shortfall> {
        if self.pool.free_records() > 0 { Ok(()) } else { self.pool.add_page(budget, purpose) }
    }

    /// Takes a record, and copies a small value, its label and its key's tail into a cell.
    ///
    /// # Panics
    /// There is no free record, or no hole for the value.
    #[inline]
    pub(crate) fn reserve(&mut self, key: &Key<'_>, small: Option<(SmallChunk<'_>, u32)>) -> Reserved {
        let id = self.pool.take().expect("there is a free record");
        let cell = small.map(|(chunk, label)| {
            let cell = self.cells.allocate(chunk.payload_len(key.tail().len())).expect("there is a hole");
            // SAFETY: the cell has just been allocated.
            unsafe {
                (*cell.owner(), *cell.label()) = (id.get(), label);
                chunk.write(key.tail(), cell.payload().as_mut());
            }
            cell.0
        });
        Reserved { id, cell }
    }

    pub(crate) fn cancel(&mut self, Reserved { id, cell }: Reserved) {
        // SAFETY: nobody else has seen the cell.
        cell.into_iter().for_each(|cell| unsafe { self.cells.free(Cell(cell)) });
        self.pool.give_back(id);
    }

    /// Makes a record of a block whose value is the reserved cell or else `held`. A record that is not
    /// [`Flag::Stored`] must be `pinned`, and is freed with that pin. The caller keeps `class` alive until then.
    #[inline]
    pub(crate) fn create(
        &mut self,
        Reserved { id, cell }: Reserved,
        (key, class): (&Key<'_>, &Arc<Class>),
        held: Option<Held>,
        (state, stamp): (State, u64),
        pinned: bool,
    ) -> (RecordId, Option<Pin>) {
        assert!(cell.is_some() != held.is_some() && state.pins() == 0 && (pinned || state.has(Flag::Stored)));
        let is_on_disk = matches!(held, Some(Held::Disk(_)));
        let value = match held {
            Some(Held::Memory(mut extension)) => {
                extension.class = Some(Arc::clone(class));
                Box::into_raw(extension).cast()
            }
            Some(Held::Disk(description)) => description.into_raw(),
            None => cell.map_or(ptr::null_mut(), NonNull::as_ptr),
        };
        let (record, state) = (self.record(id), state.with(Flag::Small, cell.is_some()).with(Flag::OnDisk, is_on_disk));
        record.hash.store(key.short_hash(), Relaxed);
        record.head.store(key.head, Relaxed);
        record.class.store(Arc::as_ptr(class).cast_mut(), Relaxed);
        record.value.store(value, Relaxed);
        record.stamp(stamp);
        record.state.store(if pinned { state.pinned() } else { state }.0, Release);
        // SAFETY: the state counts this pin.
        (id, pinned.then(|| unsafe { Pin::counted(record) }))
    }

    /// Pins a stored record.
    pub(crate) fn pin(&self, id: RecordId) -> Pin {
        let record = self.record(id);
        record.update(|state| state.has(Flag::Stored).then(|| state.pinned())).expect("the record is stored");
        // SAFETY: the state now counts this pin.
        unsafe { Pin::counted(record) }
    }

    /// Stops hits from pinning a stored record, unless it has more than `most_pins`, and returns its last state. If
    /// that has pins, the last of them will call [`Owner::release`](super::Owner::release).
    #[inline]
    pub(crate) fn retire(&mut self, id: RecordId, most_pins: u64) -> Option<State> {
        may_switch();
        self.record(id).update(|state| (state.pins() <= most_pins).then(|| state.with(Flag::Stored, false)))
    }

    /// Frees a retired record that has no pins. What it held is for the caller to drop, outside any lock.
    #[inline]
    pub(crate) fn free(&mut self, id: RecordId) -> Option<Held> {
        let record = self.record(id);
        let (state, value) = (record.state(), record.value.load(Relaxed));
        assert!(!state.has(Flag::Stored) && state.pins() == 0 && !record.class.load(Relaxed).is_null());
        clear(record);
        self.pool.give_back(id);
        // SAFETY: nothing pins the record or can any more, and the flags say what `create` put in it.
        unsafe {
            if state.has(Flag::OnDisk) {
                return Some(Held::Disk(Description::from_raw(value)));
            }
            if !state.has(Flag::Small) {
                return Some(Held::Memory(Box::from_raw(value.cast())));
            }
            self.cells.free(Cell(NonNull::new_unchecked(value)));
        }
        None
    }

    /// Replaces a small value with a shorter form of it. It returns false if the record has other pins.
    pub(crate) fn rewrite_small(&mut self, pin: &mut Pin, shorter: SmallChunk<'_>) -> bool {
        let tail = pin.view().key_tail().to_vec();
        exclusively(pin, |record| {
            assert!(record.state().has(Flag::Small));
            // SAFETY: no other pin exists or can be made, and the one that does is borrowed mutably.
            unsafe {
                let cell = Cell(NonNull::new_unchecked(record.value.load(Relaxed)));
                self.cells.shrink(cell, shorter.payload_len(tail.len()));
                shorter.write(&tail, cell.payload().as_mut());
            }
        })
    }

    /// Lets `change` at a copy's parts. It returns false if the record has other pins.
    pub(crate) fn rewrite_parts(&mut self, pin: &mut Pin, change: impl FnOnce(&mut MemoryCopy)) -> bool {
        exclusively(pin, |record| {
            assert!(!record.state().has(Flag::Small) && !record.state().has(Flag::OnDisk));
            // SAFETY: as in `rewrite_small`, and no view of this heap's exists while it is borrowed mutably.
            change(unsafe { &mut (*record.value.load(Relaxed).cast::<Extension>()).memory });
        })
    }

    /// See [`CellHeap::compact_next_span`]. `None` if there is no span. No record may be reserved.
    pub(crate) fn compact_next_span(&mut self) -> Option<Compacted> {
        // SAFETY: there is a span, and `Unborrowed` lets a cell move only while no pin can read it.
        (self.cells.span_count() > 0)
            .then(|| unsafe { self.cells.compact_next_span(&mut Unborrowed(&self.pool.table)) })
    }

    /// Gives back the page of the record that was freed last, if it is empty.
    pub(crate) fn settle(&mut self) {
        self.pool.settle();
    }

    /// Asks for the cache lines that evicting a small block, and putting `len` bytes in its place, will change.
    #[inline]
    pub(crate) fn prefetch(&self, id: RecordId, len: usize) {
        const MOST_BYTES: usize = 2048;
        let (record, cell) = (self.record(id), self.record(id).value.load(Relaxed).wrapping_sub(16));
        (0..len.min(MOST_BYTES) + 2 * CACHE_LINE)
            .step_by(CACHE_LINE)
            .for_each(|line| prefetch::for_writing(cell.wrapping_add(line)));
        record.node.first_child().into_iter().for_each(|next| prefetch::for_writing(self.table().get(next)));
    }

    /// The whole pages that the free records would make up.
    pub(crate) fn spare_record_pages(&self) -> usize {
        self.pool.free_records() / self.pool.per_page()
    }

    /// A record of each page that is not full, from the highest page down.
    pub(crate) fn sparse_record_pages(&self) -> Vec<RecordId> {
        self.pool.pages_with_room()
    }

    pub(crate) fn has_free_record_below(&self, id: RecordId) -> bool {
        self.pool.has_room_below(id)
    }

    /// Moves a stored record to a free one, unless it is pinned or parked. `repoint` must make all that leads to the
    /// old number lead to the new one. Hits on the old one wait until then.
    pub(crate) fn move_record(&mut self, old: RecordId, repoint: impl FnOnce(&RecordTable, RecordId)) -> bool {
        let can_move = |state: &State| state.pins() == 0 && !state.has(Flag::Parked);
        let stop_hits = |state| Some(state).filter(can_move).map(|state| state.with(Flag::Moving, true));
        let Some(state) = self.record(old).update(stop_hits) else { return false };
        let new = self.pool.take().expect("there is a free record");
        let (from, to) = (self.record(old), self.record(new));
        to.hash.store(from.hash(), Relaxed);
        to.head.store(from.head.load(Relaxed), Relaxed);
        to.class.store(from.class.load(Relaxed), Relaxed);
        to.value.store(from.value.load(Relaxed), Relaxed);
        to.stamp(from.last_use());
        if state.has(Flag::Small) {
            // SAFETY: the cell is allocated, and only this heap uses its owner.
            unsafe { *Cell(NonNull::new_unchecked(from.value.load(Relaxed))).owner() = new.get() };
        }
        to.state.store(state.0, Release);
        may_switch();
        repoint(self.table(), new);
        clear(from);
        self.pool.give_back(old);
        self.pool.settle();
        true
    }
}

fn clear(record: &Record) {
    record.class.store(ptr::null_mut(), Relaxed);
    record.state.store(0, Release);
}

/// Compresses a value through `change`, while hits wait, if `pin` is its only one.
fn exclusively(pin: &mut Pin, change: impl FnOnce(&Record)) -> bool {
    let record = pin.record();
    if record.update(|state| (state.pins() == 1).then(|| state.with(Flag::Moving, true))).is_none() {
        return false;
    }
    may_switch();
    change(record);
    record.update(|state| Some(state.with(Flag::Moving, false).with(Flag::Serialized, true)));
    true
}

/// Lets the cells move that no pin has looked into.
struct Unborrowed<'a>(&'a RecordTable);

impl Mover for Unborrowed<'_> {
    fn begin(&mut self, owner: u32) -> bool {
        let can_move = |state: &State| state.pins() == 0 || !state.has(Flag::Borrowed);
        self.0
            .get(owner)
            .update(|state| Some(state).filter(can_move).map(|state| state.with(Flag::Moving, true)))
            .is_some()
    }

    fn end(&mut self, owner: u32, moved_to: Cell) {
        may_switch();
        self.0.get(owner).value.store(moved_to.0.as_ptr(), Relaxed);
        self.0.get(owner).update(|state| Some(state.with(Flag::Moving, false)));
    }
}
