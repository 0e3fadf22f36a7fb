//! A block's copy on disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crate::arena::Loan;
use crate::disk::{Frame, SpillFile};
use crate::row::typed::allocation_size;

/// The file is deleted when this is dropped.
pub(crate) struct DiskCopy {
    pub(crate) file: SpillFile,
    /// One reader at a time tries to bring the block back to memory.
    pub(crate) is_being_promoted: AtomicBool,
    /// What writing and reading it have taken.
    nanos: AtomicU64,
    _charge: Loan,
}

impl DiskCopy {
    /// A frame in a list that doubles as it grows.
    pub(crate) const BYTES_PER_FRAME: usize = 2 * size_of::<Frame>();

    pub(crate) fn new(file: SpillFile, write_time: Duration, charge: Loan) -> Arc<Self> {
        let nanos = (write_time.as_nanos() as u64).into();
        Arc::new(Self { file, is_being_promoted: false.into(), nanos, _charge: charge })
    }

    /// The heap memory of a finished copy with this many frames.
    pub(crate) fn bytes_with(frames: usize) -> usize {
        allocation_size(size_of::<[usize; 2]>() + size_of::<Self>()) + allocation_size(frames * size_of::<Frame>())
    }

    pub(crate) fn add_time(&self, time: Duration) {
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }
}
