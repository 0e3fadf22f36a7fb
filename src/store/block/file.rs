//! A block's copy on disk, as memory describes it: one short run of bytes on malloc's heap.
//!
//! ```text
//! | length of the rest: varint | layout | facts | slot in the index | key's tail |
//! ```
//!
//! For a block of one chunk that is 40 bytes at most, nearly always, which with its record stays under 128.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::arena::Loan;
use crate::column::cursor::{Cursor, Decoded, Put, require};
use crate::disk::{Extent, FreshSlot, KindEntry, Layout, SpillFile};
use crate::row::typed::allocation_size;

use super::extension::Facts;

/// A slot shorter than this many granules shares one number with its address.
const SHORT_SLOT: u64 = 7;
/// The usual length of a description, without its key's tail.
const USUAL_LEN: usize = 40;
/// No block is this large, and the limit keeps sums of outside numbers from overflowing.
const MOST_BYTES: usize = 1 << 48;

/// It owns its bytes, like a `Box<[u8]>`, but keeps their length among them so that a record can point to it.
pub(crate) struct Description(NonNull<u8>);

// SAFETY: it is the only owner of its bytes.
unsafe impl Send for Description {}

#[derive(Clone, Copy)]
pub(crate) struct FileView<'a> {
    /// Without the length before them.
    bytes: &'a [u8],
    whole_len: usize,
}

/// A file that no record describes.
pub(crate) struct DiskCopy {
    pub(crate) file: SpillFile,
    pub(crate) write_time: Duration,
    /// For its layout in memory.
    pub(crate) charge: Loan,
}

/// A copy on disk that is ready to be stored.
pub(crate) struct NewFile {
    pub(crate) description: Description,
    pub(crate) charge: Loan,
    /// `None` for a block that an earlier process wrote.
    pub(crate) file: Option<SpillFile>,
    pub(crate) write_time: Duration,
    /// `None` unless it is to outlive the process.
    pub(crate) entry: Option<NewEntry>,
}

/// A block's entry in the index of a persistent folder, before it is queued.
pub(crate) struct NewEntry {
    pub(crate) slot: FreshSlot,
    pub(crate) body: Vec<u8>,
    pub(crate) is_irreplaceable: bool,
    pub(crate) kind: Arc<KindEntry>,
}

impl Facts {
    /// The sizes are written as differences, which for a block of one chunk are nearly 0.
    pub(crate) fn write(self, layout: Layout<'_>, out: &mut Vec<u8>) {
        out.put_varint(self.compute_time.as_nanos().try_into().unwrap_or(u64::MAX));
        let [largest_chunk, memory_bytes] = [self.largest_chunk, self.memory_bytes].map(|bytes| bytes.min(MOST_BYTES));
        out.put_signed(largest_chunk.wrapping_sub(layout.first_plain_len()) as i64);
        out.put_signed(memory_bytes.wrapping_sub(largest_chunk) as i64);
    }

    #[inline]
    pub(crate) fn read(layout: Layout<'_>, input: &mut Cursor<'_>) -> Decoded<Self> {
        let compute_time = Duration::from_nanos(input.varint()?);
        let largest_chunk = layout.first_plain_len().wrapping_add(input.signed()? as usize);
        let memory_bytes = largest_chunk.wrapping_add(input.signed()? as usize);
        require(largest_chunk.max(memory_bytes) <= MOST_BYTES, "a block is too large")?;
        Ok(Self { compute_time, memory_bytes, largest_chunk })
    }
}

impl Description {
    /// The heap memory of the usual one, whose key has a tail of `tail_len` bytes.
    pub(crate) fn usual_bytes(tail_len: usize) -> usize {
        allocation_size(USUAL_LEN + tail_len)
    }

    pub(crate) fn new(layout: Layout<'_>, facts: Facts, slot: Option<Extent>, key_tail: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(layout.bytes().len() + key_tail.len() + 48);
        bytes.extend_from_slice(layout.bytes());
        facts.write(layout, &mut bytes);
        let (address, len) = slot.map_or((0, 0), Extent::in_granules);
        bytes.put_varint(address << 3 | len.min(SHORT_SLOT));
        if len >= SHORT_SLOT {
            bytes.put_varint(len);
        }
        bytes.extend_from_slice(key_tail);
        bytes.size_from(0);
        // A copy, since malloc may leave a slack in an allocation that it shrinks.
        Self(NonNull::from(Box::leak(Box::<[u8]>::from(bytes.as_slice()))).cast())
    }

    pub(crate) fn view(&self) -> FileView<'_> {
        // SAFETY: the bytes are ours for as long as we are borrowed.
        unsafe { FileView::at(self.0.as_ptr()) }
    }

    pub(super) fn into_raw(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).0.as_ptr()
    }

    /// # Safety
    /// `raw` came from [`Description::into_raw`], and is not used again.
    pub(super) unsafe fn from_raw(raw: *mut u8) -> Self {
        // SAFETY: it came from a box.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }
}

impl Drop for Description {
    fn drop(&mut self) {
        let whole = std::ptr::slice_from_raw_parts_mut(self.0.as_ptr(), self.view().whole_len);
        // SAFETY: this is the box that `new` leaked, with the length that it had.
        drop(unsafe { Box::from_raw(whole) });
    }
}

impl<'a> FileView<'a> {
    /// # Safety
    /// `raw` is that of a description which lives for all of `'a`.
    #[inline]
    pub(super) unsafe fn at(raw: *const u8) -> Self {
        // SAFETY: a description starts with a whole varint, and that many bytes follow it.
        unsafe {
            let mut prefix_len = 1;
            while *raw.add(prefix_len - 1) >= 0x80 {
                prefix_len += 1;
            }
            let len = Cursor(std::slice::from_raw_parts(raw, prefix_len)).varint().expect("it is whole") as usize;
            Self { bytes: std::slice::from_raw_parts(raw.add(prefix_len), len), whole_len: prefix_len + len }
        }
    }

    /// What it takes of the budget.
    pub(crate) fn heap_bytes(self) -> usize {
        allocation_size(self.whole_len)
    }

    #[inline]
    pub(crate) fn layout(self) -> Layout<'a> {
        Layout::read_trusted(&mut Cursor(self.bytes))
    }

    pub(super) fn facts(self) -> Facts {
        self.parts().0
    }

    /// Where its entry is, if it has one in a persistent folder's index.
    pub(crate) fn slot(self) -> Option<Extent> {
        self.parts().1
    }

    pub(super) fn key_tail(self) -> &'a [u8] {
        self.parts().2
    }

    fn parts(self) -> (Facts, Option<Extent>, &'a [u8]) {
        let read = |mut input: Cursor<'a>| -> Decoded<_> {
            let layout = Layout::read_trusted(&mut input);
            let (facts, slot) = (Facts::read(layout, &mut input)?, input.varint()?);
            let len = if slot & 7 == SHORT_SLOT { input.varint()? } else { slot & 7 };
            Ok((facts, (len > 0).then(|| Extent::of_granules(slot >> 3, len)), input.0))
        };
        read(Cursor(self.bytes)).expect("this process wrote it")
    }
}
