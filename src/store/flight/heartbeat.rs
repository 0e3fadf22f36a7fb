//! How those who wait for a thread tell a slow one from one that is stuck.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::sync::thread_local;

/// Counts one thread's steps of progress.
#[derive(Clone, Default)]
pub(crate) struct Heartbeat(Arc<AtomicU64>);

thread_local! {
    static HEARTBEAT: Heartbeat = Heartbeat::default();
}

impl Heartbeat {
    #[inline]
    pub(crate) fn of_this_thread() -> Self {
        HEARTBEAT.try_with(Self::clone).unwrap_or_default()
    }

    pub(super) fn is_this_threads(&self) -> bool {
        HEARTBEAT.try_with(|own| Arc::ptr_eq(&own.0, &self.0)) == Ok(true)
    }

    #[inline]
    pub(crate) fn beats(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[inline]
pub(crate) fn note_progress() {
    // Only this thread writes the count.
    let _ = HEARTBEAT.try_with(|heartbeat| heartbeat.0.store(heartbeat.beats() + 1, Ordering::Relaxed));
}
