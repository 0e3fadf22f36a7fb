//! Small read buffers that wait for their thread's next read, which then need not take the arena's lock.
//!
//! They stay charged and in transit. Whoever runs short of memory, or reports on it, frees them first.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;

use crate::arena::Buffer;
use crate::sync::thread_number;

use super::InTransit;

const SLOTS: usize = 16;

#[derive(Default)]
struct Slot(CachePadded<Mutex<Option<InTransit<Buffer>>>>);

impl Slot {
    fn lock(&self) -> MutexGuard<'_, Option<InTransit<Buffer>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct SpareBuffers {
    slots: [Arc<Slot>; SLOTS],
    longest: usize,
}

/// A chunk that has been loaded for a reader. Its buffer may become a spare one when this is dropped.
pub(crate) struct LoadedChunk {
    /// `None` only while it is being dropped.
    buffer: Option<InTransit<Buffer>>,
    slot: Option<Arc<Slot>>,
}

impl SpareBuffers {
    /// Together they take `bytes` at most.
    pub(super) fn new(bytes: usize) -> Self {
        Self { slots: Default::default(), longest: bytes / SLOTS }
    }

    /// This thread's spare buffer, cut to `len`, if it has one that is long enough.
    #[inline]
    pub(crate) fn take(&self, len: usize) -> Option<InTransit<Buffer>> {
        let spare = self.slot_for(len)?.lock().take();
        let mut spare = spare.filter(|spare| spare.len() >= len)?;
        spare.truncate(len);
        Some(spare)
    }

    #[inline]
    pub(crate) fn keep_afterwards(&self, buffer: InTransit<Buffer>) -> LoadedChunk {
        LoadedChunk { slot: self.slot_for(buffer.len()).cloned(), buffer: Some(buffer) }
    }

    /// It says whether there were any.
    pub(crate) fn free(&self) -> bool {
        let take = |slot: &Arc<Slot>| slot.lock().take();
        self.slots.iter().filter_map(take).count() > 0
    }

    #[inline]
    fn slot_for(&self, len: usize) -> Option<&Arc<Slot>> {
        (len <= self.longest).then(|| &self.slots[thread_number() % SLOTS])
    }
}

impl From<InTransit<Buffer>> for LoadedChunk {
    fn from(buffer: InTransit<Buffer>) -> Self {
        Self { buffer: Some(buffer), slot: None }
    }
}

impl Deref for LoadedChunk {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.buffer.as_deref().unwrap_or_default()
    }
}

impl Drop for LoadedChunk {
    #[inline]
    fn drop(&mut self) {
        if let Some(slot) = &self.slot {
            // The buffer that was there is freed after the lock is released.
            std::mem::swap(&mut *slot.lock(), &mut self.buffer);
        }
    }
}
