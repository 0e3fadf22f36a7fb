//! A table of fixed-size slots whose addresses stay valid for as long as the table lives.
//!
//! Pages of slots are handed out, and given back to the kernel, one at a time, but nothing is ever unmapped. So a
//! thread may look at any slot whose number it has seen, with no lock, even while that slot is freed or reused.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::sync::Lock;

use super::poison;
use super::region::{self, Region};

/// The first slot's number. Segment `n` has the slots from `2^n` up to `2^(n + 1)`, so the lower ones are unused.
pub(crate) const FIRST_SLOT: u32 = 1 << 12;

/// # Safety
/// The type consists of atomics alone, so that zeros are a valid value and the kernel may put them there at any
/// time. Its size is a power of two from 16 to 4,096.
pub(crate) unsafe trait Slot: Sync {}

pub(crate) struct SlotTable<T> {
    /// Where slot 0 would be if each segment went on down that far, or null.
    segments: [AtomicPtr<T>; 32],
    per_page: u32,
    pages: Lock<Pages>,
}

#[derive(Default)]
struct Pages {
    regions: Vec<Region>,
    /// The first slots of the pages that were given back.
    free: Vec<u32>,
    /// The slots that have ever been handed out.
    used: u64,
}

impl<T: Slot> SlotTable<T> {
    pub(crate) fn new() -> Self {
        let per_page = (region::page_size() / size_of::<T>()) as u32;
        Self { segments: Default::default(), per_page, pages: Lock::default() }
    }

    /// A power of two.
    #[inline]
    pub(crate) fn slots_per_page(&self) -> u32 {
        self.per_page
    }

    pub(crate) fn page_bytes(&self) -> usize {
        self.per_page as usize * size_of::<T>()
    }

    /// # Panics
    /// No page near this slot has ever been taken.
    #[inline(always)]
    pub(crate) fn get(&self, number: u32) -> &T {
        let origin = self.segments[(number | 1).ilog2() as usize].load(Ordering::Acquire);
        assert!(!origin.is_null());
        // SAFETY: the slot is in the segment, which is mapped whole until the table is dropped.
        unsafe { &*origin.wrapping_add(number as usize) }
    }

    /// The number of the slot of this table that has this address.
    pub(crate) fn number_at(&self, address: usize) -> u32 {
        let within = |(segment, origin): (usize, &AtomicPtr<T>)| {
            let origin = Some(origin.load(Ordering::Acquire)).filter(|origin| !origin.is_null())?;
            let number = address.wrapping_sub(origin.addr()) / size_of::<T>();
            (number >> segment == 1).then_some(number as u32)
        };
        self.segments.iter().enumerate().find_map(within).expect("the slot is in this table")
    }

    /// The first slot of a page that nobody has. Its slots are zero, or as they were given back.
    pub(crate) fn take_page(&self) -> io::Result<u32> {
        let mut pages = self.pages.lock();
        if let Some(first) = pages.free.pop() {
            return Ok(first);
        }
        let first = u32::try_from(pages.used + u64::from(FIRST_SLOT)).ok().filter(|&first| first < 1 << 31);
        let first = first.ok_or(io::ErrorKind::OutOfMemory)?;
        if first.is_power_of_two() {
            let region = Region::map(first as usize * size_of::<T>(), false)?;
            let start = region.pointer_to(region.range().start).as_ptr();
            poison::allow(start, region.range().len());
            self.segments[first.ilog2() as usize]
                .store(start.cast::<T>().wrapping_sub(first as usize), Ordering::Release);
            pages.regions.push(region);
        }
        pages.used += u64::from(self.per_page);
        Ok(first)
    }

    pub(crate) fn give_back_page(&self, first: u32) {
        let (start, mut pages) = (std::ptr::from_ref(self.get(first)).addr(), self.pages.lock());
        // The kernel refuses for locked memory. The page is then merely kept for reuse.
        let _ = pages.regions[(first / FIRST_SLOT).ilog2() as usize].discard(&(start..start + self.page_bytes()));
        pages.free.push(first);
    }
}
