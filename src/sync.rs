//! The primitives that the store's threads meet on. With `--cfg shuttle` they are shuttle's, so that
//! its scheduler runs the real code.

#[cfg(shuttle)]
pub(crate) use shuttle::{sync::Condvar, sync::Mutex, sync::MutexGuard, sync::atomic::AtomicU64, thread, thread_local};
#[cfg(not(shuttle))]
#[cfg_attr(not(feature = "store"), allow(unused_imports))]
pub(crate) use std::{sync::Condvar, sync::Mutex, sync::MutexGuard, sync::atomic::AtomicU64, thread, thread_local};

/// Marks a race that only reference counts decide, where shuttle would not otherwise switch threads.
#[cfg(feature = "store")]
#[inline(always)]
pub(crate) fn may_switch() {
    #[cfg(shuttle)]
    thread::sleep(std::time::Duration::ZERO);
}
