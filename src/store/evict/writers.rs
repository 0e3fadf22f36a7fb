//! The blocks that are being written. A host may keep thousands of writers open, so what each may hold depends on
//! how many there are, and one that is idle can be made to move what it holds to disk.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::sync::Lock;

/// A writer, as eviction sees it.
pub(crate) trait Flush: Send + Sync {
    /// Moves its items to disk, unless it is in use or has ended, and returns the memory that this freed.
    fn flush_if_idle(&self) -> usize;
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct OpenWriters {
    drafts: AtomicUsize,
    held_bytes: AtomicUsize,
    /// The one that was flushed longest ago comes first.
    flushable: Lock<VecDeque<Weak<dyn Flush>>>,
}

/// Counts one block as being written for as long as it lives.
pub(crate) struct OpenDraft {
    writers: Arc<OpenWriters>,
    held_bytes: usize,
}

impl OpenDraft {
    pub(crate) fn new(writers: &Arc<OpenWriters>) -> Self {
        writers.drafts.fetch_add(1, Relaxed);
        Self { writers: Arc::clone(writers), held_bytes: 0 }
    }

    /// How many blocks are being written, this one included.
    pub(crate) fn count(&self) -> usize {
        self.writers.drafts.load(Relaxed)
    }

    /// Notes the size of the chunk that it keeps open until the host's next call.
    #[inline]
    pub(crate) fn hold(&mut self, bytes: usize) {
        if bytes != self.held_bytes {
            self.writers.held_bytes.fetch_add(bytes.wrapping_sub(self.held_bytes), Relaxed);
            self.held_bytes = bytes;
        }
    }
}

impl Drop for OpenDraft {
    fn drop(&mut self) {
        self.hold(0);
        self.writers.drafts.fetch_sub(1, Relaxed);
    }
}

impl OpenWriters {
    /// The chunks that writers keep open between calls. They count as in transit, but waiting does not free them.
    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    pub(crate) fn add(&self, writer: Weak<dyn Flush>) {
        let mut flushable = self.flushable.lock();
        if flushable.len() == flushable.capacity() {
            flushable.retain(|writer| writer.strong_count() > 0);
            let living = flushable.len();
            flushable.shrink_to(2 * living);
            flushable.reserve(living);
        }
        flushable.push_back(writer);
    }

    /// Flushes writers in turn until `bytes` are freed or each has been asked, and says whether any were.
    pub(super) fn flush(&self, bytes: usize) -> bool {
        let (mut freed, mut unasked) = (0, self.flushable.lock().len());
        while freed < bytes && unasked > 0 {
            let mut flushable = self.flushable.lock();
            let writer = flushable.pop_front().and_then(|writer| writer.upgrade());
            flushable.extend(writer.as_ref().map(Arc::downgrade));
            drop(flushable);
            (freed, unasked) = (freed + writer.map_or(0, |writer| writer.flush_if_idle()), unasked - 1);
        }
        freed > 0
    }
}
