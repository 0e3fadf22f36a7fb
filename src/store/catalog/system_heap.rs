//! The bookkeeping that is on malloc's heap: classes, and the descriptions of files.
//!
//! malloc keeps the pages of what is freed, while the budget lets the arena take as many again. So once much of
//! this bookkeeping is gone, malloc is asked to give its free pages back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A class, its queues, and its places in the shard's lists and trees when those are half full.
pub(super) const CLASS_BYTES: usize = 768;
/// Trimming walks the heap of the whole process, which less than this is not worth.
const SMALLEST_TRIM: usize = 2 << 20;

#[derive(Default)]
#[repr(align(128))]
pub(super) struct SystemHeap {
    pub(super) file_bytes: AtomicUsize,
    pub(super) classes: AtomicUsize,
    /// The most that both have taken since the last trim.
    peak: AtomicUsize,
}

impl SystemHeap {
    /// It is called before anything is freed.
    pub(super) fn note_peak(&self) {
        if self.bytes() > self.peak.load(Relaxed) {
            self.peak.fetch_max(self.bytes(), Relaxed);
        }
    }

    /// Whether a thirty-second of the budget has been freed since the peak. It says so to one caller.
    pub(super) fn take_turn_to_trim(&self, budget: usize) -> bool {
        let (bytes, peak) = (self.bytes(), self.peak.load(Relaxed));
        peak.saturating_sub(bytes) > SMALLEST_TRIM.max(budget / 32)
            && self.peak.compare_exchange(peak, bytes, Relaxed, Relaxed).is_ok()
    }

    fn bytes(&self) -> usize {
        self.file_bytes.load(Relaxed) + CLASS_BYTES * self.classes.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fall_is_trimmed_once_and_steady_churn_never() {
        let heap = SystemHeap::default();
        let falls = |from: usize, to: usize| {
            heap.file_bytes.store(from << 20, Relaxed);
            heap.note_peak();
            heap.file_bytes.store(to << 20, Relaxed);
            heap.take_turn_to_trim(256 << 20)
        };
        assert!((0..100).all(|_| !falls(100, 99)));
        assert_eq!([falls(99, 95), falls(95, 91), falls(91, 90)], [false, true, false]);
    }
}
