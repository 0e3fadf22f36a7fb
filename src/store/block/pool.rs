//! One shard's pages of records. They are charged to the budget, and go back to the kernel as they empty.
//!
//! The first record of each page is not a block's, but the page's header. Its state stays zero, so no hit pins it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::{FIRST_SLOT, Loan, Shortfall};
use crate::memory::{Budget, Purpose};
use crate::store::policy::Heap;

use super::record::{Record, RecordId, RecordTable};

pub(super) struct RecordPool {
    pub(super) table: Arc<RecordTable>,
    /// Marks this pool's pages. It is not zero.
    mark: u64,
    /// The pages that have a free record, lowest first, so that the higher ones can empty.
    with_room: [Heap; 1],
    /// The record that was freed last. An evicting put takes it again at once, and so touches no page header.
    latest: Option<RecordId>,
    pages: usize,
    free: usize,
    /// The record that [`RecordPool::advance_hand`] gave last, and the end of the highest page that there has been.
    hand: u32,
    end: u32,
    /// For all pages but one, which stays for as long as the store does.
    charge: Loan,
}

/// A page's header, in the fields of a record.
#[derive(Clone, Copy)]
struct Header<'a>(&'a Record);

impl<'a> Header<'a> {
    fn mark(self) -> &'a AtomicU64 {
        &self.0.head
    }

    fn free_count(self) -> &'a AtomicU64 {
        &self.0.last_use
    }

    /// A free record's `hash` is the number of the next, and the header's that of the first.
    fn push(self, record: &Record, id: u32) {
        record.hash.store(self.0.hash(), Relaxed);
        self.0.hash.store(id, Relaxed);
        self.free_count().store(self.free_count().load(Relaxed) + 1, Relaxed);
    }
}

impl RecordPool {
    pub(super) fn new(table: Arc<RecordTable>, shard: usize) -> Self {
        Self {
            table,
            mark: shard as u64 + 1,
            with_room: Default::default(),
            latest: None,
            pages: 0,
            free: 0,
            hand: 0,
            end: 0,
            charge: Loan::default(),
        }
    }

    #[inline]
    pub(super) fn free_records(&self) -> usize {
        self.free + usize::from(self.latest.is_some())
    }

    /// The records of a page, without its header.
    #[inline]
    pub(super) fn per_page(&self) -> usize {
        self.table.slots_per_page() as usize - 1
    }

    /// Whether the record lies in one of this pool's pages.
    pub(super) fn owns(&self, id: RecordId) -> bool {
        self.header(self.page_of(id)).mark().load(Relaxed) == self.mark
    }

    /// The records that lie in the same page as `id`.
    pub(super) fn neighbours(&self, id: RecordId) -> impl Iterator<Item = RecordId> + use<> {
        let page = self.page_of(id);
        (page + 1..page + self.table.slots_per_page()).filter_map(RecordId::new)
    }

    pub(super) fn add_page(&mut self, budget: &Budget, purpose: Purpose) -> Result<(), Shortfall> {
        let bytes = self.table.page_bytes();
        let charge = if self.pages > 0 { budget.loan(purpose, bytes)? } else { Loan::default() };
        let page = self.table.take_page().map_err(Shortfall::refused(bytes))?;
        let header = self.header(page);
        header.mark().store(self.mark, Relaxed);
        header.free_count().store(0, Relaxed);
        (page + 1..page + self.table.slots_per_page()).rev().for_each(|id| header.push(self.table.get(id), id));
        self.charge.merge(charge);
        (self.pages, self.free) = (self.pages + 1, self.free + self.per_page());
        self.end = self.end.max(page + self.table.slots_per_page());
        self.offer(page);
        Ok(())
    }

    /// `None` if all pages are full.
    #[inline]
    pub(super) fn take(&mut self) -> Option<RecordId> {
        if self.latest.is_some() {
            return self.latest.take();
        }
        let page = self.with_room[0].first()?;
        let header = self.header(page);
        let (id, left) = (header.0.hash(), header.free_count().load(Relaxed) - 1);
        header.0.hash.store(self.table.get(id).hash(), Relaxed);
        header.free_count().store(left, Relaxed);
        self.free -= 1;
        if left == 0 {
            self.withdraw(page);
        }
        RecordId::new(id)
    }

    #[inline]
    pub(super) fn give_back(&mut self, id: RecordId) {
        self.settle();
        self.latest = Some(id);
    }

    /// Returns the record that was freed last to its page, which may then go back to the kernel.
    #[inline]
    pub(super) fn settle(&mut self) {
        self.latest.take().into_iter().for_each(|id| self.return_to_page(id));
    }

    /// An empty page is kept unless others have room too, or a put and a removal in turn would each cost a system call.
    fn return_to_page(&mut self, id: RecordId) {
        let page = self.page_of(id);
        let header = self.header(page);
        header.push(self.table.get(id.get()), id.get());
        let free_in_page = header.free_count().load(Relaxed) as usize;
        self.free += 1;
        if free_in_page == 1 {
            self.offer(page);
        } else if free_in_page == self.per_page() && self.free >= self.per_page() * 3 / 2 {
            self.withdraw(page);
            self.header(page).mark().store(0, Relaxed);
            self.table.give_back_page(page);
            (self.pages, self.free) = (self.pages - 1, self.free - self.per_page());
            drop(self.charge.split(self.table.page_bytes()));
        }
    }

    /// Goes round the table a step at a time. A step passes one record, or one page that is not this pool's.
    #[inline]
    pub(super) fn advance_hand(&mut self) -> Option<RecordId> {
        self.hand = if (FIRST_SLOT..self.end).contains(&(self.hand + 1)) { self.hand + 1 } else { FIRST_SLOT };
        let id = RecordId::new(self.hand).filter(|id| id.get() < self.end)?;
        if !self.owns(id) {
            self.hand |= self.table.slots_per_page() - 1;
            return None;
        }
        Some(id)
    }

    /// A record of each page that has room, from the highest page down.
    pub(super) fn pages_with_room(&self) -> Vec<RecordId> {
        let mut pages: Vec<_> = self.with_room[0].iter(&*self.table).filter_map(RecordId::new).collect();
        pages.sort_unstable_by(|one, other| other.cmp(one));
        pages
    }

    /// Whether the next record to be taken lies in a lower page than `id`.
    pub(super) fn has_room_below(&self, id: RecordId) -> bool {
        self.with_room[0].first().is_some_and(|first| first < self.page_of(id))
    }

    #[inline]
    fn offer(&mut self, page: u32) {
        self.with_room[0].insert(&*self.table, page, page.into());
    }

    #[inline]
    fn withdraw(&mut self, page: u32) {
        Heap::remove(&mut self.with_room, &*self.table, page);
    }

    #[inline]
    fn page_of(&self, id: RecordId) -> u32 {
        id.get() & !(self.table.slots_per_page() - 1)
    }

    #[inline]
    fn header(&self, page: u32) -> Header<'_> {
        Header(self.table.get(page))
    }
}
