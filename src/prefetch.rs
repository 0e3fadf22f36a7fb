//! Hints to the processor's caches. They change no value, and no address can make them fault.
#![allow(unsafe_code)]

pub(crate) const CACHE_LINE: usize = 64;

/// For streams, which the processor's own prefetcher loses at each 4 KiB boundary.
#[inline(always)]
pub(crate) fn for_reading<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch does not access the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// A line that is loaded and then changed would otherwise cross between cores twice.
#[cfg(any(feature = "store", feature = "arrow"))]
#[inline(always)]
pub(crate) fn for_writing<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch does not access the address, and processors that lack this one skip it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address.addr(), options(nostack, preserves_flags, readonly));
    }
}
