//! Owned bytes of an arena.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::{ALIGNMENT, Arena, poison};

/// What freed bytes become in debug builds, so that a stale read cannot pass for data.
pub(super) const FREED: u8 = 0xdb;

/// Bytes in an [`Arena`], freed when dropped.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    /// Keeps the mapping alive.
    arena: Arena,
}

// SAFETY: a buffer is the only owner of its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// The room that a buffer of `len` bytes takes.
pub(super) fn footprint(len: usize) -> usize {
    len.max(1).next_multiple_of(ALIGNMENT)
}

impl Buffer {
    /// # Safety
    /// `footprint(len)` bytes at `start` were just allocated from `arena`'s heap.
    pub(super) unsafe fn new(start: NonNull<u8>, len: usize, arena: Arena) -> Self {
        poison::allow(start.as_ptr(), len);
        Self { start, len, arena }
    }

    /// Shortens the buffer and frees the rest. It does nothing if `len` is not shorter.
    pub fn truncate(&mut self, len: usize) {
        if len < self.len {
            self.release(len, footprint(len));
        }
    }

    /// With [`Buffer::size`], it gives access to a part of the buffer without a reference to all of it.
    #[cfg(feature = "store")]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[cfg(feature = "store")]
    pub(crate) fn size(&self) -> usize {
        self.len
    }

    /// Keeps `len` bytes readable, and the first `kept` allocated.
    fn release(&mut self, len: usize, kept: usize) {
        let (start, allocated) = (self.start.addr().get(), footprint(self.len));
        let freed = self.start.as_ptr().wrapping_add(len);
        if cfg!(debug_assertions) {
            poison::allow(freed, self.len - len);
            // SAFETY: the range is the buffer's end. No reference to the whole buffer is made, since other
            // threads may be reading cells in the part that stays.
            unsafe { freed.write_bytes(FREED, self.len - len) };
        }
        poison::forbid(freed, self.len - len);
        self.len = len;
        if kept < allocated {
            self.arena.free(start + kept..start + allocated);
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped, initialised (by the kernel at least) and ours alone.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.release(0, 0);
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish()
    }
}
