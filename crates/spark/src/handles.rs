//! The values that Java refers to by number. No number is used twice.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};

static OPEN: Mutex<BTreeMap<i64, Arc<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());

pub(crate) fn open(value: impl Any + Send + Sync) -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(1);
    let handle = NEXT.fetch_add(1, Ordering::Relaxed);
    lock(&OPEN).insert(handle, Arc::new(value));
    handle
}

/// The value lives until the caller is done with it, even if another thread closes the handle.
pub(crate) fn get<T: Any + Send + Sync>(handle: i64) -> Result<Arc<T>> {
    let value = lock(&OPEN).get(&handle).cloned();
    value.and_then(|value| value.downcast().ok()).ok_or(Error::Handle(handle))
}

/// Closes the handle and gives its value, which no other thread may be using.
pub(crate) fn take<T: Any + Send + Sync>(handle: i64) -> Result<T> {
    let value = get::<T>(handle)?;
    close(handle);
    Arc::into_inner(value).ok_or(Error::Handle(handle))
}

pub(crate) fn close(handle: i64) {
    // Bound to a name, so that any file is deleted after the lock is released.
    let _closed = lock(&OPEN).remove(&handle);
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
