//! One anonymous mapping.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

use super::poison;

const HUGE_PAGE: usize = 2 << 20;

pub(super) fn page_size() -> usize {
    // SAFETY: `sysconf` reads a constant of the process.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Asks the C library to give back what it has kept of dropped objects. Only glibc can be asked.
#[cfg(feature = "store")]
pub(crate) fn trim_system_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it releases free pages only, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(super) struct Region {
    map: MmapRaw,
    /// The usable addresses. They stop short of the mapping's end, so no two regions touch.
    range: Range<usize>,
    has_huge_pages: bool,
}

impl Region {
    pub(super) fn map(len: usize, huge_pages: bool) -> io::Result<Self> {
        let map = MmapRaw::from(MmapOptions::new().len(len + HUGE_PAGE).no_reserve_swap().map_anon()?);
        let start = map.as_ptr().addr().next_multiple_of(HUGE_PAGE);
        poison::forbid(map.as_ptr(), map.len());
        let mut region = Self { map, range: start..start + len, has_huge_pages: false };
        region.use_huge_pages(huge_pages);
        Ok(region)
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub(super) fn pointer_to(&self, address: usize) -> NonNull<u8> {
        NonNull::new(self.map.as_mut_ptr().with_addr(address)).expect("a mapping is not at address zero")
    }

    /// Returns whole pages, on which nothing is live, to the kernel.
    pub(super) fn discard(&mut self, pages: &Range<usize>) -> io::Result<()> {
        if self.has_huge_pages {
            // The kernel would otherwise fill the hole again to rebuild a huge page.
            self.use_huge_pages(false);
        }
        // SAFETY: the heap passes page-aligned free ranges only, so no buffer sees its bytes change.
        unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, self.offset_of(pages.start), pages.len()) }
    }

    fn use_huge_pages(&mut self, enabled: bool) {
        self.has_huge_pages = enabled;
        #[cfg(target_os = "linux")]
        {
            let advice = if enabled { memmap2::Advice::HugePage } else { memmap2::Advice::NoHugePage };
            // Only a kernel that has no huge pages refuses either.
            let _ = self.map.advise_range(advice, self.offset_of(self.range.start), self.range.len());
        }
    }

    fn offset_of(&self, address: usize) -> usize {
        address - self.map.as_ptr().addr()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // The addresses may be mapped again by someone else.
        poison::allow(self.map.as_ptr(), self.map.len());
    }
}
