//! An allocator for small values, which cuts buffers of the arena (*spans*) into *cells*.
//!
//! It is single-threaded, and keeps its bookkeeping inside the spans, so that it can give all of its
//! memory back. It places by best fit, merges neighbouring holes, and can move cells to empty a span.
//!
//! ```text
//!          10-byte header             a multiple of 16
//!        |<----------------------->|  v
//! cell   | size | owner  | label   |  payload ...                     |
//! hole   | size | next hole        |  previous hole |  ...     | size |
//! ```
//!
//! A span is 6 unused bytes, its cells and holes, and a last header of size 0 whose owner is the span's number.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use super::buffer::FREED;
use super::{ALIGNMENT, Buffer, poison, region};

const GRANULE: usize = 16;
const HEADER: usize = 10;
/// A shorter hole has no room for its two links. It is unusable until a neighbour is freed.
const SMALLEST_LISTED: usize = 2 * GRANULE;

const IS_HOLE: u16 = 1;
const FOLLOWS_HOLE: u16 = 2;
/// The size is a multiple of 16 below 256 KiB, so a quarter of it leaves the two flags free.
const SIZE_SHIFT: u32 = 2;

/// The address of a cell's payload. All of its methods need the cell to be allocated.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Cell(pub(crate) NonNull<u8>);

impl Cell {
    /// The room that a payload of `len` bytes takes.
    pub(crate) const fn size_for(len: usize) -> usize {
        (HEADER + len).next_multiple_of(GRANULE)
    }

    /// # Safety
    /// The cell is allocated, and is not moved or freed during the call.
    #[inline]
    pub(crate) unsafe fn size(self) -> usize {
        // SAFETY: the caller's promise.
        usize::from(unsafe { self.word() }.load(Relaxed) & !(IS_HOLE | FOLLOWS_HOLE)) << SIZE_SHIFT
    }

    /// The payload, and the padding after it.
    ///
    /// # Safety
    /// As [`Cell::size`].
    #[inline]
    pub(crate) unsafe fn payload(self) -> NonNull<[u8]> {
        // SAFETY: the caller's promise.
        NonNull::slice_from_raw_parts(self.0, unsafe { self.size() } - HEADER)
    }

    /// A number that [`CellHeap::compact_next_span`] reports when it moves the cell.
    pub(crate) fn owner(self) -> *mut u32 {
        self.0.as_ptr().wrapping_sub(8).cast()
    }

    /// Four bytes for the owner's use, which would otherwise be padding.
    pub(crate) fn label(self) -> *mut u32 {
        self.0.as_ptr().wrapping_sub(4).cast()
    }

    /// The size and flags. It is atomic because freeing a neighbour changes a flag while the cell is being read.
    #[inline]
    unsafe fn word<'a>(self) -> &'a AtomicU16 {
        // SAFETY: the header lies just before the payload, at an even address.
        unsafe { self.0.sub(HEADER).cast().as_ref() }
    }

    unsafe fn has(self, flag: u16) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.word() }.load(Relaxed) & flag != 0
    }

    unsafe fn set_header(self, size: usize, flags: u16) {
        // SAFETY: the caller's promise.
        unsafe { self.word() }.store((size >> SIZE_SHIFT) as u16 | flags, Relaxed);
    }

    unsafe fn set_follows_hole(self, follows_hole: bool) {
        // SAFETY: the caller's promise.
        unsafe { self.set_header(self.size(), if follows_hole { FOLLOWS_HOLE } else { 0 }) }
    }

    unsafe fn offset(self, bytes: usize) -> Self {
        // SAFETY: callers stay within one span, whose end is the payload address of its last header.
        Self(unsafe { self.0.add(bytes) })
    }

    fn distance_to(self, later: Self) -> usize {
        later.0.addr().get() - self.0.addr().get()
    }

    fn next_hole(self) -> *mut Option<Self> {
        self.owner().cast()
    }

    fn previous_hole(self) -> *mut Option<Self> {
        self.0.as_ptr().cast()
    }

    /// Where the hole before this cell repeats its size, in granules.
    fn size_before(self) -> *mut u16 {
        self.0.as_ptr().wrapping_sub(HEADER + 2).cast()
    }
}

/// Lets [`CellHeap::compact_next_span`] move cells.
pub(crate) trait Mover {
    /// Stops all access to the owner's cell, or says that it is in use and must stay.
    fn begin(&mut self, owner: u32) -> bool;
    fn end(&mut self, owner: u32, moved_to: Cell);
}

/// What compacting one span achieved.
pub(crate) struct Compacted {
    pub(crate) released_bytes: usize,
    pub(crate) met_cell_in_use: bool,
}

pub(crate) struct CellHeap {
    spans: Vec<Buffer>,
    /// The first hole of each size, in granules. The last list has all larger ones too.
    lists: Box<[Option<Cell>]>,
    /// One bit for each list that has a hole.
    occupied: Box<[u64]>,
    /// One bit for each word of `occupied` that is not zero.
    occupied_words: u64,
    span_bytes: usize,
    free_bytes: usize,
    next_to_compact: usize,
}

// SAFETY: the pointers lead into the spans, which the heap owns.
unsafe impl Send for CellHeap {}

impl CellHeap {
    /// A heap for payloads of up to `largest` bytes.
    pub(crate) fn new(largest: usize) -> Self {
        let lists = Cell::size_for(largest) / GRANULE + 1;
        assert!(lists < 63 * 64);
        Self {
            spans: Vec::new(),
            lists: vec![None; lists].into(),
            occupied: vec![0; lists.div_ceil(64)].into(),
            occupied_words: 0,
            span_bytes: 0,
            free_bytes: 0,
            next_to_compact: 0,
        }
    }

    /// The length of a span of about `target` bytes that payloads of `len` bytes fill with no gap at its end.
    pub(crate) fn span_len(len: usize, target: usize) -> usize {
        let size = Cell::size_for(len);
        (GRANULE + size * (target / size).max(1)).next_multiple_of(ALIGNMENT)
    }

    pub(crate) fn span_count(&self) -> usize {
        self.spans.len()
    }

    pub(crate) fn span_bytes(&self) -> usize {
        self.span_bytes
    }

    /// The sum of the holes.
    pub(crate) fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// `span` has a length that [`CellHeap::span_len`] gave.
    pub(crate) fn add_span(&mut self, span: Buffer) {
        assert!(span.len().is_multiple_of(ALIGNMENT) && (1..1 << (16 + SIZE_SHIFT)).contains(&span.len()));
        self.span_bytes += span.len();
        self.spans.push(span);
        let number = self.spans.len() - 1;
        // SAFETY: nothing in the span is in use.
        unsafe { self.close_span(number, self.bounds(number).0) }
    }

    #[inline]
    pub(crate) fn has_hole_for(&self, len: usize) -> bool {
        self.list_with_room(Cell::size_for(len)).is_some()
    }

    /// `None` if no hole is large enough.
    #[inline]
    pub(crate) fn allocate(&mut self, len: usize) -> Option<Cell> {
        self.take(Cell::size_for(len))
    }

    /// Frees a cell, and its span if that is then empty.
    ///
    /// # Safety
    /// The cell is this heap's, and nothing uses it any more.
    #[inline]
    pub(crate) unsafe fn free(&mut self, cell: Cell) {
        // SAFETY: the cell's neighbours have valid headers, and a hole before it ends in its size.
        unsafe {
            let (mut start, mut end) = (cell, cell.offset(cell.size()));
            if cfg!(debug_assertions) {
                cell.payload().as_mut().fill(FREED);
            }
            if cell.has(FOLLOWS_HOLE) {
                start = Cell(cell.0.sub(usize::from(*cell.size_before()) * GRANULE));
                self.forget_hole(start);
            }
            if end.has(IS_HOLE) {
                end = end.offset(self.forget_hole(end));
            }
            if end.size() == 0 && self.bounds(*end.owner() as usize).0 == start {
                self.remove_span(*end.owner() as usize);
            } else {
                self.make_hole(start, end);
            }
        }
    }

    /// Frees the end of a cell, so that it holds a payload of `len` bytes.
    ///
    /// # Safety
    /// The cell is this heap's, and nothing else uses it during the call.
    pub(crate) unsafe fn shrink(&mut self, cell: Cell, len: usize) {
        // SAFETY: the end is made a cell of its own, within the old one.
        unsafe {
            let (size, old_size) = (Cell::size_for(len), cell.size());
            if size < old_size {
                cell.set_header(size, cell.word().load(Relaxed) & FOLLOWS_HOLE);
                cell.offset(size).set_header(old_size - size, 0);
                self.free(cell.offset(size));
            }
        }
    }

    /// Moves the cells of one span into holes elsewhere, or else towards its start, and gives the arena the
    /// pages that this empties. Successive calls take the spans in turn.
    ///
    /// # Safety
    /// There is a span, and between `mover`'s `begin` and `end` nothing uses that owner's cell.
    pub(crate) unsafe fn compact_next_span(&mut self, mover: &mut impl Mover) -> Compacted {
        let (number, before) = (self.next_to_compact % self.spans.len(), self.span_bytes);
        let ((first, end), mut met_cell_in_use) = (self.bounds(number), false);
        // SAFETY: the walks follow valid headers. `free_from` never passes `cell`, so a cell that slides
        // overwrites only what has been moved away, and itself.
        unsafe {
            let mut cell = first;
            while cell != end {
                cell = cell.offset(if cell.has(IS_HOLE) { self.forget_hole(cell) } else { cell.size() });
            }
            let (mut cell, mut free_from) = (first, first);
            while cell != end {
                let (size, owner) = (cell.size(), *cell.owner());
                let next = cell.offset(size);
                if !cell.has(IS_HOLE) {
                    let has_better_place = free_from != cell || self.list_with_room(size).is_some();
                    if has_better_place && mover.begin(owner) {
                        let elsewhere = self.take(size);
                        let target = elsewhere.unwrap_or(free_from);
                        std::ptr::copy(cell.owner().cast::<u8>(), target.owner().cast::<u8>(), size - 2);
                        if elsewhere.is_none() {
                            target.set_header(size, 0);
                            free_from = target.offset(size);
                        }
                        mover.end(owner, target);
                    } else {
                        met_cell_in_use |= has_better_place;
                        self.make_hole(free_from, cell);
                        free_from = next;
                    }
                }
                cell = next;
            }
            self.next_to_compact = number + usize::from(free_from != first);
            if free_from == first {
                self.remove_span(number);
            } else {
                let span = &mut self.spans[number];
                let kept = free_from.0.addr().get().next_multiple_of(region::page_size()) - span.start().addr().get();
                self.span_bytes -= span.size().saturating_sub(kept);
                span.truncate(kept);
                self.close_span(number, free_from);
            }
        }
        Compacted { released_bytes: before - self.span_bytes, met_cell_in_use }
    }

    /// A span's first cell, and its last header.
    fn bounds(&self, number: usize) -> (Cell, Cell) {
        let (start, len) = (Cell(self.spans[number].start()), self.spans[number].size());
        // SAFETY: a span is at least 64 bytes long.
        unsafe { (start.offset(GRANULE), start.offset(len)) }
    }

    /// Writes a span's last header, and makes a hole of all from `free_from` up to it.
    unsafe fn close_span(&mut self, number: usize, free_from: Cell) {
        let end = self.bounds(number).1;
        // SAFETY: the caller promises that nothing from `free_from` on is in use.
        unsafe {
            end.set_header(0, 0);
            *end.owner() = number as u32;
            self.make_hole(free_from, end);
        }
    }

    /// The span has no cells, and none of its holes is listed.
    unsafe fn remove_span(&mut self, number: usize) {
        self.span_bytes -= self.spans.swap_remove(number).size();
        if number < self.spans.len() {
            // SAFETY: the span that took this number has a last header.
            unsafe { *self.bounds(number).1.owner() = number as u32 };
        }
        if self.spans.len() < self.spans.capacity() / 4 {
            self.spans.shrink_to(2 * self.spans.len());
        }
    }

    #[inline]
    fn list_of(&self, size: usize) -> usize {
        (size / GRANULE).min(self.lists.len() - 1)
    }

    /// The list with the smallest holes of at least `size` bytes.
    #[inline]
    fn list_with_room(&self, size: usize) -> Option<usize> {
        let smallest = size / GRANULE;
        assert!(smallest < self.lists.len(), "the payload is larger than the heap was made for");
        let (word, bits) = match self.occupied[smallest / 64] & u64::MAX << (smallest % 64) {
            0 => {
                let word = (self.occupied_words & u64::MAX << (smallest / 64 + 1)).trailing_zeros() as usize;
                (word, *self.occupied.get(word)?)
            }
            bits => (smallest / 64, bits),
        };
        Some(64 * word + bits.trailing_zeros() as usize)
    }

    #[inline]
    fn take(&mut self, size: usize) -> Option<Cell> {
        let cell = self.lists[self.list_with_room(size)?]?;
        // SAFETY: a listed hole is unused, and is at least as long as its list says.
        unsafe {
            let end = cell.offset(self.forget_hole(cell));
            cell.set_header(size, 0);
            self.make_hole(cell.offset(size), end);
        }
        Some(cell)
    }

    /// Makes the unused bytes from `start` to the cell `end` a hole, if there are any. No hole touches them.
    #[inline]
    unsafe fn make_hole(&mut self, start: Cell, end: Cell) {
        let size = start.distance_to(end);
        // SAFETY: all that is written lies in the hole, but for a flag in the header of `end`.
        unsafe {
            end.set_follows_hole(size > 0);
            if size == 0 {
                return;
            }
            start.set_header(size, IS_HOLE);
            *end.size_before() = (size / GRANULE) as u16;
            self.free_bytes += size;
            if size >= SMALLEST_LISTED {
                let list = self.list_of(size);
                let next = self.lists[list].replace(start);
                (*start.next_hole(), *start.previous_hole()) = (next, None);
                next.into_iter().for_each(|next| *next.previous_hole() = Some(start));
                self.occupied[list / 64] |= 1 << (list % 64);
                self.occupied_words |= 1 << (list / 64);
                poison::forbid(start.offset(8).0.as_ptr(), size - 24);
            }
        }
    }

    /// Takes a hole out of its list and out of the count of free bytes, and returns its size.
    #[inline]
    unsafe fn forget_hole(&mut self, hole: Cell) -> usize {
        // SAFETY: the caller promises a hole, and its links lead to holes.
        unsafe {
            let size = hole.size();
            self.free_bytes -= size;
            if size >= SMALLEST_LISTED {
                poison::allow(hole.offset(8).0.as_ptr(), size - 24);
                let (next, previous, list) = (*hole.next_hole(), *hole.previous_hole(), self.list_of(size));
                next.into_iter().for_each(|next| *next.previous_hole() = previous);
                match previous {
                    Some(previous) => *previous.next_hole() = next,
                    None => self.lists[list] = next,
                }
                self.occupied[list / 64] &= !(u64::from(self.lists[list].is_none()) << (list % 64));
                self.occupied_words &= !(u64::from(self.occupied[list / 64] == 0) << (list / 64));
            }
            size
        }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::arena::Arena;

    /// Each owner's cell and length. A payload is filled with its owner's number, and every ninth cannot move.
    #[derive(Default)]
    struct Owners(BTreeMap<u32, (Cell, usize)>);

    impl Mover for Owners {
        fn begin(&mut self, owner: u32) -> bool {
            !owner.is_multiple_of(9)
        }

        fn end(&mut self, owner: u32, moved_to: Cell) {
            self.0.get_mut(&owner).unwrap().0 = moved_to;
        }
    }

    impl Owners {
        fn add(&mut self, heap: &mut CellHeap, arena: &Arena, owner: u32, len: usize) {
            let cell = heap.allocate(len).unwrap_or_else(|| {
                heap.add_span(arena.allocate(CellHeap::span_len(len, 16 << 10)).unwrap());
                heap.allocate(len).unwrap()
            });
            // SAFETY: the cell has just been allocated.
            unsafe {
                (*cell.owner(), *cell.label()) = (owner, !owner);
                cell.payload().as_mut()[..len].fill(owner as u8);
            }
            self.0.insert(owner, (cell, len));
        }

        fn free(&mut self, heap: &mut CellHeap, owner: u32) {
            let (cell, len) = self.0.remove(&owner).unwrap();
            // SAFETY: the cell is allocated, and is forgotten here.
            unsafe {
                assert!(cell.0.addr().get().is_multiple_of(16) && *cell.label() == !owner);
                assert_eq!(cell.payload().as_ref()[..len], vec![owner as u8; len]);
                heap.free(cell);
            }
        }
    }

    #[test]
    fn cells_keep_their_bytes_through_frees_shrinks_and_moves() {
        for seed in 0..20 {
            let (arena, mut heap, mut owners) = (Arena::new(64 << 20), CellHeap::new(4000), Owners::default());
            let mut random = fastrand::Rng::with_seed(seed);
            for owner in 0..2000 {
                let len = random.usize(16..4000) >> random.u8(..6);
                owners.add(&mut heap, &arena, owner, len.max(16));
                let other = *owners.0.range(random.u32(..=owner)..).next().unwrap().0;
                match random.u8(..10) {
                    0..6 => owners.free(&mut heap, other),
                    6 => {
                        let (cell, len) = owners.0.get_mut(&other).unwrap();
                        *len = (*len / 2).max(16);
                        // SAFETY: the cell is allocated.
                        unsafe { heap.shrink(*cell, *len) }
                    }
                    // SAFETY: there is a cell, and so a span.
                    7 => _ = unsafe { heap.compact_next_span(&mut owners) },
                    _ => {}
                }
                let used: usize = owners.0.values().map(|(_, len)| Cell::size_for(*len)).sum();
                assert_eq!(used + heap.free_bytes() + GRANULE * heap.span_count(), heap.span_bytes());
                assert_eq!(heap.span_bytes(), arena.stats().allocated_bytes);
            }
            owners.0.clone().into_keys().for_each(|owner| owners.free(&mut heap, owner));
            assert_eq!((heap.free_bytes(), arena.stats().allocated_bytes), (0, 0));
        }
    }

    #[test]
    fn compacting_gives_back_the_room_of_scattered_holes() {
        let (arena, mut heap, mut owners) = (Arena::new(64 << 20), CellHeap::new(4000), Owners::default());
        let movable: Vec<u32> = (0..9000_u32).filter(|owner| !owner.is_multiple_of(9)).collect();
        movable.iter().for_each(|&owner| owners.add(&mut heap, &arena, owner, 100));
        let full = heap.span_bytes();
        movable.iter().step_by(2).for_each(|&owner| owners.free(&mut heap, owner));
        assert_eq!(heap.span_bytes(), full);
        // SAFETY: there are spans, and nothing else uses the cells.
        (0..heap.span_count()).for_each(|_| _ = unsafe { heap.compact_next_span(&mut owners) });
        assert!(heap.span_bytes() < full * 52 / 100, "{} of {full}", heap.span_bytes());
        movable.iter().skip(1).step_by(2).for_each(|&owner| owners.free(&mut heap, owner));
    }
}
