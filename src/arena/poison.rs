//! Tells AddressSanitizer which bytes of a mapping are live. It cannot see that by itself.
//! Without the sanitizer these functions do nothing.
#![allow(unsafe_code)]

#[cfg(address_sanitizer)]
unsafe extern "C" {
    // These change the sanitizer's own tables and never touch the range.
    safe fn __asan_poison_memory_region(start: *const u8, len: usize);
    safe fn __asan_unpoison_memory_region(start: *const u8, len: usize);
}

#[inline]
pub(super) fn forbid(_start: *const u8, _len: usize) {
    #[cfg(address_sanitizer)]
    __asan_poison_memory_region(_start, _len);
}

#[inline]
pub(super) fn allow(_start: *const u8, _len: usize) {
    #[cfg(address_sanitizer)]
    __asan_unpoison_memory_region(_start, _len);
}
