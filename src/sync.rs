//! The primitives that the store's threads meet on. With `--cfg shuttle` they are shuttle's, so that
//! its scheduler runs the real code.

use std::sync::PoisonError;

#[cfg(shuttle)]
pub(crate) use shuttle::{sync::Condvar, sync::Mutex, sync::MutexGuard, thread, thread_local};
#[cfg(not(shuttle))]
#[cfg_attr(not(feature = "store"), allow(unused_imports))]
pub(crate) use std::{sync::Condvar, sync::Mutex, sync::MutexGuard, thread, thread_local};

/// A mutex that ignores poisoning. A host's code may panic inside the store, and what these locks
/// guard is whole whenever that code runs.
#[derive(Default)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if it is held, by this thread or another.
    #[cfg(feature = "store")]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(std::sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(std::sync::TryLockError::WouldBlock) => None,
        }
    }
}

/// Marks a race that only atomics decide, where shuttle would not otherwise switch threads.
#[cfg(feature = "store")]
#[inline(always)]
pub(crate) fn may_switch() {
    #[cfg(shuttle)]
    thread::sleep(std::time::Duration::ZERO);
}

/// Threads are numbered in the order in which they first ask, so that a few of them can each have a slot of their own.
#[cfg(feature = "store")]
#[inline]
pub(crate) fn thread_number() -> usize {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static THREADS: AtomicUsize = AtomicUsize::new(0);
    std::thread_local! {
        static NUMBER: usize = THREADS.fetch_add(1, Relaxed);
    }
    NUMBER.with(|&number| number)
}
