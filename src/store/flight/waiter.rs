//! Waiting for another caller's attempt to fill a block.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use crate::store::types::{BlockId, Error};

use super::chain::{self, Blocked, Cycle, Request};
use super::heartbeat::Heartbeat;
use super::signal::{Signal, WakerKey};

/// What the waiters of one attempt share.
pub(crate) struct Flight {
    ended: Signal,
    /// Of the thread that started the attempt.
    filler: Heartbeat,
    /// The beat at which a waiter last gave up, so that the next need not wait to learn the same.
    stalled_at: AtomicU64,
}

impl Flight {
    pub(super) fn new(filler: Heartbeat) -> Arc<Self> {
        Arc::new(Self { ended: Signal::default(), filler, stalled_at: AtomicU64::new(u64::MAX) })
    }

    /// Wakes the waiters. That runs their wakers, so no lock of the store's may be held.
    pub(super) fn end(&self) {
        self.ended.raise();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.is_raised()
    }
}

/// Waits for another caller's attempt to fill a block, by [blocking](Waiter::wait) or as a [`Future`] on
/// any runtime. Afterwards, look the block up again: the attempt may have failed.
/// [`Blocks::lookup`](crate::Blocks::lookup) has an example.
#[must_use]
pub struct Waiter {
    id: BlockId,
    request: Request,
    flight: Arc<Flight>,
    waker: WakerKey,
}

impl Waiter {
    pub(crate) fn new(id: &BlockId, request: Request, flight: Arc<Flight>) -> Self {
        Self { id: id.clone(), request, flight, waker: None }
    }

    /// Whether the filler could be work that lies further down this thread's own stack.
    pub(crate) fn might_wait_for_itself(&self) -> bool {
        chain::is_pool_thread() || self.flight.filler.is_this_threads()
    }

    /// Fails if the fill that the caller would wait for is waiting for the caller.
    pub(crate) fn announce(&self) -> Result<Option<Blocked>, Cycle> {
        chain::announce_wait(self.request)
    }

    /// Waits for as long as the filler makes progress every `patience`, and says whether the attempt ended. A filler
    /// that needs this thread stops making progress, so this cannot deadlock.
    pub(crate) fn wait_while_it_progresses(self, patience: Duration) -> bool {
        let Flight { ended, filler, stalled_at } = &*self.flight;
        if patience.is_zero() || chain::is_filling(self.request) || filler.is_this_threads() {
            return false;
        }
        loop {
            let beat = filler.beats();
            if stalled_at.load(Ordering::Relaxed) == beat || ended.wait_for(patience) {
                return self.flight.has_ended();
            }
            stalled_at.store(beat, Ordering::Relaxed);
        }
    }

    /// Blocks until the attempt ends. As with a lock, a thread must not wait for a
    /// [`Writer`](crate::Writer) that it holds itself.
    ///
    /// # Errors
    /// [`Error::Cycle`] if the filler is waiting for a block that this thread is producing, and
    /// [`Error::WouldBlockPool`] on a rayon thread.
    pub fn wait(self) -> Result<(), Error> {
        if chain::is_pool_thread() {
            return Err(Error::WouldBlockPool { block: self.id.clone() });
        }
        let _blocked = self.announce().map_err(|Cycle| Error::Cycle { block: self.id.clone() })?;
        self.flight.ended.wait();
        Ok(())
    }
}

impl Future for Waiter {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { flight, waker, .. } = &mut *self;
        flight.ended.poll(waker, context.waker())
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.flight.ended.cancel(self.waker);
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Waiter").field(&self.id).finish()
    }
}
