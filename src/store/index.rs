//! The table that hits read without a lock: block id to memory copy.
//!
//! It is open-addressed, and has one writer at a time. The epoch guards its nodes only. A retired
//! node may wait for a descheduled reader, so it holds its block weakly and carries its own charge.
#![allow(unsafe_code)]

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock, Weak};

use crossbeam_epoch::{Atomic, Collector, Guard, LocalHandle, Owned, Shared};

use crate::arena::Loan;
use crate::prefetch;

use super::BlockId;
use super::body::Body;

const MIN_SLOTS: usize = 16;
/// The tag on the null pointer that a removal leaves, so that searches go on past it.
const REMOVED: usize = 1;

/// Not the global collector, where any library's long-lived guard would hold our garbage up.
static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);

thread_local! {
    static HANDLE: LocalHandle = COLLECTOR.register();
}

#[inline]
fn pin() -> Guard {
    // A store may be used by a destructor that runs after this thread's handle is gone.
    HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| COLLECTOR.register().pin())
}

/// Frees retired nodes now unless a reader is in the way. The epoch must advance twice for that.
pub(super) fn collect() {
    (0..3).for_each(|_| pin().flush());
}

/// What a hit reads fills one cache line. Lines travel in pairs, and no block's reference count shares this pair.
#[repr(C, align(128))]
struct Node {
    hash: u64,
    body: Weak<Body>,
    id: BlockId,
    _charge: Loan,
}

type Slots = Box<[Atomic<Node>]>;

pub(super) struct Index {
    slots: Atomic<Slots>,
    hasher: foldhash::fast::RandomState,
}

/// The right to change an [`Index`].
pub(super) struct IndexWriter {
    index: Arc<Index>,
    live: usize,
    /// Live slots and those marked [`REMOVED`]. At most half of all, so every search ends.
    occupied: usize,
}

impl Index {
    /// A node and what aligning it wastes on average, the allocation that its `Weak` keeps, and its share of a table that is an eighth full.
    pub(super) const BYTES_PER_BLOCK: usize =
        size_of::<Node>() + size_of::<Body>() + align_of::<Node>() / 2 + 48 + size_of::<[usize; 8]>();

    pub(super) fn new() -> (Arc<Self>, IndexWriter) {
        let index = Arc::new(Self { slots: Atomic::new(empty_slots(MIN_SLOTS)), hasher: Default::default() });
        (Arc::clone(&index), IndexWriter { index, live: 0, occupied: 0 })
    }

    #[inline]
    pub(super) fn get(&self, id: &BlockId) -> Option<Arc<Body>> {
        let guard = pin();
        let (_, node) = self.find(id, &guard)?;
        crate::sync::may_switch();
        // The pin and the stamp lie either side of the body's start.
        prefetch::for_writing(node.body.as_ptr());
        prefetch::for_writing(node.body.as_ptr().wrapping_byte_sub(size_of::<[usize; 2]>()));
        node.body.upgrade()
    }

    #[inline]
    fn find<'g>(&self, id: &BlockId, guard: &'g Guard) -> Option<(&'g Atomic<Node>, &'g Node)> {
        let hash = self.hasher.hash_one(id);
        for slot in probe(self.slots(guard), hash) {
            let pointer = slot.load(Acquire, guard);
            // SAFETY: a node is destroyed only after it is unlinked and all earlier guards have gone.
            match unsafe { pointer.as_ref() } {
                Some(node) if node.hash == hash && node.id == *id => return Some((slot, node)),
                None if pointer.tag() != REMOVED => break,
                _ => {}
            }
        }
        None
    }

    #[inline]
    fn slots<'g>(&self, guard: &'g Guard) -> &'g Slots {
        // SAFETY: the pointer is never null, and a table is retired as a node is.
        unsafe { self.slots.load(Acquire, guard).deref() }
    }
}

impl IndexWriter {
    /// `id` must not be present.
    pub(super) fn insert(&mut self, id: &BlockId, body: &Arc<Body>, charge: Loan) {
        let guard = pin();
        if 2 * (self.occupied + 1) > self.index.slots(&guard).len() {
            self.rebuild(&guard);
        }
        let node =
            Node { hash: self.index.hasher.hash_one(id), id: id.clone(), body: Arc::downgrade(body), _charge: charge };
        let slot = vacancy(self.index.slots(&guard), node.hash, &guard);
        self.occupied += usize::from(slot.swap(Owned::new(node), Release, &guard).tag() != REMOVED);
        self.live += 1;
    }

    pub(super) fn remove(&mut self, id: &BlockId) {
        let guard = pin();
        let Some((slot, _)) = self.index.find(id, &guard) else { return };
        let node = slot.swap(Shared::null().with_tag(REMOVED), Release, &guard);
        // SAFETY: the current table no longer leads to the node, and only guards that are already
        // pinned can see an older table.
        unsafe { guard.defer_destroy(node) };
        self.live -= 1;
        if self.index.slots(&guard).len() > MIN_SLOTS.max(8 * self.live) {
            self.rebuild(&guard);
        }
    }

    fn rebuild(&mut self, guard: &Guard) {
        let slots = empty_slots((3 * self.live).next_power_of_two().max(MIN_SLOTS));
        for pointer in self.index.slots(guard).iter().map(|slot| slot.load(Relaxed, guard)) {
            // SAFETY: the node is linked, and only this writer could unlink it.
            if let Some(node) = unsafe { pointer.as_ref() } {
                vacancy(&slots, node.hash, guard).store(pointer, Relaxed);
            }
        }
        self.occupied = self.live;
        let old = self.index.slots.swap(Owned::new(slots), Release, guard);
        // SAFETY: the table is unlinked. Dropping it does not drop the nodes, which the new one has.
        unsafe { guard.defer_destroy(old) };
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        // SAFETY: nobody else has the index, and each linked node is in exactly one slot.
        unsafe {
            let slots = std::mem::take(&mut self.slots).into_owned().into_box();
            slots
                .into_vec()
                .into_iter()
                .for_each(|slot| drop(slot.load(Relaxed, crossbeam_epoch::unprotected()).try_into_owned()));
        }
    }
}

fn empty_slots(len: usize) -> Slots {
    std::iter::repeat_with(Atomic::null).take(len).collect()
}

#[inline]
fn probe(slots: &Slots, hash: u64) -> impl Iterator<Item = &Atomic<Node>> {
    (0..slots.len()).map(move |step| &slots[(hash as usize).wrapping_add(step) & (slots.len() - 1)])
}

fn vacancy<'a>(slots: &'a Slots, hash: u64, guard: &Guard) -> &'a Atomic<Node> {
    probe(slots, hash).find(|slot| slot.load(Relaxed, guard).is_null()).expect("half the slots are empty")
}
