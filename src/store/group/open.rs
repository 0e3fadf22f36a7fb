//! What a reader holds of one group: its head, the tables of some columns, and from a file a window of their pages.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::{Loan, Shortfall};
use crate::codec::packed::{Head, OpenColumn, Page, Table};
use crate::column::cursor::Malformed;
use crate::disk::CHECKED_BLOCK;
use crate::memory::{InTransit, TransitMark};
use crate::store::types::Error;

use super::bytes::{Fault, GroupAt, GroupBytes};

pub(crate) struct OpenGroup {
    pub(crate) head: Head,
    /// The number of its first item in the block.
    pub(crate) first_item: u64,
    /// It changes whenever columns are opened, and no other group has the same.
    pub(crate) opening: u64,
    /// By their number in the table. It is empty until some are opened.
    columns: Vec<Option<OpenColumn>>,
    window: Window,
    /// Declared last, so that it is repaid after the rest is gone.
    lease: Lease,
}

#[derive(Default)]
struct Window {
    bytes: Vec<u8>,
    /// How many bytes have been paid for.
    room: usize,
    units: Range<usize>,
    /// For each column, where its pages start in `bytes`, if they are there.
    starts: Vec<Option<usize>>,
}

/// The charge for an open group.
#[expect(dead_code, reason = "held for their drop")]
enum Lease {
    /// Only the head has been read, and nothing is kept past the call.
    None,
    /// It is given back before the reader's call returns, so that idle readers cannot use up the reserve.
    ForOneCall(InTransit<Loan>),
    InFreeRoom(Loan),
    InReserve(InTransit<Loan>, TransitMark),
}

impl OpenGroup {
    pub(super) fn read_head(at: GroupAt<'_>, table: &Table) -> Result<Self, Fault> {
        let start = at.bytes.get(0..at.bytes.len().clamp(Head::PREFIX, CHECKED_BLOCK))?;
        let len = Head::len_from(&start);
        if len > Head::LONGEST {
            return Err(Malformed("a group's head is too long").into());
        }
        let bytes = if len <= start.len() { start } else { at.bytes.get(0..len)? };
        let head = Head::read(&bytes[..len], at.bytes.len(), table)?;
        let first_item = at.end.saturating_sub(head.items() as u64);
        Ok(Self { head, first_item, opening: 0, columns: Vec::new(), window: Window::default(), lease: Lease::None })
    }

    pub(super) fn may_be_kept(&self) -> bool {
        matches!(self.lease, Lease::InFreeRoom(_) | Lease::InReserve(..))
    }

    /// Opens `columns`, and takes the caller's `work` memory with theirs, so that no reader waits for one while it
    /// holds the other. The pages of `at_once` columns are to be decoded together. `work` has about `work_len` bytes.
    pub(crate) fn open<T>(
        &mut self,
        at: GroupAt<'_>,
        table: &Table,
        (columns, at_once): (&[usize], usize),
        work_len: usize,
        mut work: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Fault> {
        let (storage, budget) = (at.storage, &at.storage.budget);
        let window =
            if matches!(at.bytes, GroupBytes::File(..)) { self.window_for(columns, at_once, budget.chunk) } else { 0 };
        let is_open = |&column: &usize| self.columns.get(column).is_some_and(Option::is_some);
        if self.opening > 0
            && columns.iter().all(is_open)
            && window <= self.window.room
            && let Ok(granted) = work()
        {
            return Ok(granted);
        }
        (self.columns, self.window, self.lease) = (Vec::new(), Window::default(), Lease::None);
        let tables: usize = columns.iter().map(|&column| OpenColumn::memory(&self.head, column)).sum();
        let longest_table = columns.iter().map(|&column| self.head.sections[column].table.len()).max().unwrap_or(0);
        // The window's room holds each table's bytes first.
        let held =
            self.head.memory() + tables + if window > 0 { window.max(longest_table) + 2 * CHECKED_BLOCK } else { 0 };
        let (bytes, limit) = (held + work_len, budget.largest_buffer());
        if bytes > limit {
            return Err(Fault::Other(Error::ItemTooLarge { block: at.id.clone(), bytes, limit }));
        }
        // The usual needs fit the reserve, so only a large array counts as a large read.
        let large_len = if work_len > 2 * budget.chunk { bytes } else { 0 };
        let both = || Ok((budget.transit_loan(held)?, work()?));
        let (charge, granted) = storage
            .allocate_blocking((at.id, storage.rule_for(at.id)), (large_len, false), both)
            .map_err(Fault::Other)?;
        self.lease = match budget.loan_of_free_room(held) {
            Some(loan) => Lease::InFreeRoom(loan),
            None => match budget.share_for_idle_reader(held) {
                Some(share) => Lease::InReserve(charge, share),
                None => Lease::ForOneCall(charge),
            },
        };
        let mut opened: Vec<_> = (0..table.width()).map(|_| None).collect();
        for &column in columns {
            let bytes = at.bytes.get(self.head.sections[column].table.clone())?;
            opened[column] = Some(OpenColumn::open(&self.head, column, &table.shape(column), &bytes)?);
        }
        static OPENINGS: AtomicU64 = AtomicU64::new(1);
        (self.columns, self.window.room, self.opening) = (opened, window, OPENINGS.fetch_add(1, Relaxed));
        Ok(granted)
    }

    fn window_for(&self, columns: &[usize], at_once: usize, chunk: usize) -> usize {
        let sections = || columns.iter().map(|&column| &self.head.sections[column]);
        let longest = sections().map(|section| section.longest_page);
        let least = if at_once == 1 { longest.max().unwrap_or(0) } else { longest.sum() };
        least.max((chunk / 2).min(sections().map(|section| section.pages.len()).sum())).max(1)
    }

    /// # Panics
    /// The column has not been opened.
    pub(crate) fn column(&self, column: usize) -> &OpenColumn {
        self.columns[column].as_ref().expect("the column was opened")
    }

    /// Makes the pages of `columns` for `unit` ready for [`page`](Self::page). From a file it reads those of all open
    /// columns and of later units too, as far as they fit and the group is sure to be used for them. Returns the
    /// first unit that is not ready.
    #[inline]
    pub(crate) fn load(
        &mut self,
        at: GroupAt<'_>,
        unit: usize,
        columns: &[usize],
        goes_on: bool,
    ) -> Result<usize, Fault> {
        let GroupBytes::File(_, read) = at.bytes else { return Ok(self.head.units.len()) };
        if self.window.units.contains(&unit) && columns.iter().all(|&column| self.window.starts[column].is_some()) {
            return Ok(self.window.units.end);
        }
        let open: Vec<_> = (0..self.columns.len()).filter(|&column| self.columns[column].is_some()).collect();
        let fits = |end: &usize| {
            open.iter().map(|&column| self.column(column).span(unit..*end).len()).sum::<usize>() <= self.window.room
        };
        let ends = (unit + 1..=self.head.units.len()).filter(|_| goes_on || self.may_be_kept());
        let (end, columns) = ends.take_while(fits).last().map_or((unit + 1, columns), |end| (end, &open));
        let spans: Vec<_> = columns.iter().map(|&column| self.column(column).span(unit..end)).collect();
        let window = &mut self.window;
        (window.units, window.starts) = (0..0, vec![None; self.columns.len()]);
        window.bytes.clear();
        window.bytes.reserve_exact(window.room + 2 * CHECKED_BLOCK);
        for (&column, span) in columns.iter().zip(spans) {
            window.starts[column] = Some(window.bytes.len());
            read(span, &mut window.bytes).map_err(Fault::File)?;
        }
        window.units = unit..end;
        Ok(end)
    }

    /// # Panics
    /// The page has not been loaded.
    #[inline(always)]
    pub(crate) fn page<'a>(&'a self, at: GroupAt<'a>, unit: usize, column: usize) -> Page<'a> {
        let open = self.column(column);
        let bytes = match at.bytes {
            GroupBytes::Memory(group) => &group[open.span(unit..unit).start..],
            GroupBytes::File(..) => {
                let first = self.window.starts[column].expect("the page was loaded");
                &self.window.bytes[first + open.span(self.window.units.start..unit).len()..]
            }
        };
        let decoded_size = self.head.sections[column].decoded_size;
        Page { encoding: &open.encoding, bytes, rows: self.head.units[unit], decoded_size }
    }
}
