//! Charging memory that lives outside an arena to its limit.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::handle::Ledger;

/// A share of an arena's limit that stands for memory elsewhere. It is repaid when dropped.
#[derive(Default)]
pub(crate) struct Loan {
    bytes: usize,
    ledger: Option<Arc<Ledger>>,
}

impl Loan {
    pub(super) fn take(ledger: &Arc<Ledger>, bytes: usize) -> Self {
        ledger.lent.fetch_add(bytes, Ordering::AcqRel);
        Self { bytes, ledger: Some(Arc::clone(ledger)) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes over another loan from the same arena.
    pub(crate) fn merge(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
        self.ledger = self.ledger.take().or(other.ledger.take());
    }

    /// Moves `bytes`, or all there are, to a loan of their own.
    pub(crate) fn split(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { bytes, ledger: self.ledger.clone() }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(ledger) = self.ledger.as_ref().filter(|_| self.bytes > 0) {
            ledger.lent.fetch_sub(self.bytes, Ordering::AcqRel);
            ledger.releases.fetch_add(1, Ordering::Relaxed);
        }
    }
}
