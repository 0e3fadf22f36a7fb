//! Memory that is held only while a chunk is filled, read, compressed or written.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::arena::{Buffer, Loan};
use crate::sync::MutexGuard;

/// A buffer or loan that is expected back soon, and so counts towards the reserve.
pub(crate) struct InTransit<T> {
    held: T,
    mark: TransitMark,
}

pub(crate) struct TransitMark {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl TransitMark {
    /// Counts `bytes` in `total` until it is dropped.
    pub(super) fn new(bytes: usize, total: &Arc<AtomicUsize>) -> Self {
        total.fetch_add(bytes, Ordering::Relaxed);
        Self { bytes, total: Arc::clone(total) }
    }
}

impl<T> InTransit<T> {
    pub(super) fn new(held: T, bytes: usize, total: &Arc<AtomicUsize>) -> Self {
        Self { held, mark: TransitMark::new(bytes, total) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.mark.bytes
    }

    /// The transit ends when the mark is dropped.
    pub(crate) fn into_parts(self) -> (T, TransitMark) {
        (self.held, self.mark)
    }
}

impl InTransit<Buffer> {
    pub(crate) fn truncate(&mut self, len: usize) {
        self.held.truncate(len);
        self.mark.total.fetch_sub(self.mark.bytes - self.held.len(), Ordering::Relaxed);
        self.mark.bytes = self.held.len();
    }
}

impl InTransit<Loan> {
    pub(crate) fn merge(&mut self, mut other: Self) {
        self.mark.bytes += std::mem::take(&mut other.mark.bytes);
        self.held.merge(other.held);
    }

    /// Repays all but `bytes`.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        let repaid = self.mark.bytes.saturating_sub(bytes);
        drop(self.held.split(repaid));
        self.mark.total.fetch_sub(repaid, Ordering::Relaxed);
        self.mark.bytes -= repaid;
    }
}

impl Deref for InTransit<Buffer> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.held
    }
}

impl DerefMut for InTransit<Buffer> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.held
    }
}

impl Drop for TransitMark {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Scratch bytes for encoding and compressing one full chunk.
pub(crate) enum Workspace<'a> {
    Own(InTransit<Buffer>),
    Shared(MutexGuard<'a, Buffer>),
}

impl Workspace<'_> {
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Own(buffer) => buffer,
            Self::Shared(buffer) => buffer,
        }
    }
}
