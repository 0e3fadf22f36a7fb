//! Single flight: one filler for each missing block, and waiters that cannot deadlock.

use std::cell::RefCell;
use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use crate::sync::{thread, thread_local};

use super::heartbeat::{Heartbeat, note_progress};
use super::shared::Store;
use super::signal::{Signal, Ticket};
use super::{BlockId, Error};

/// A rayon thread that waits inside a producer runs other tasks, and one of those may want the same
/// block with no cycle involved. So there a cycle is declared only at this many nested requests.
const MAX_REENTRY: usize = 64;

/// One attempt to fill a block.
pub(super) struct Flight {
    ended: Signal,
    started_by: thread::ThreadId,
    heartbeat: Heartbeat,
    /// The beat at which a waiter last gave up, so that the next need not wait to learn the same.
    stalled_at: AtomicU64,
}

impl Flight {
    pub(super) fn start() -> Arc<Self> {
        Arc::new(Self {
            ended: Signal::default(),
            started_by: thread::current().id(),
            heartbeat: Heartbeat::of_this_thread(),
            stalled_at: AtomicU64::new(u64::MAX),
        })
    }

    /// Wakes the waiters. That runs their wakers, so the store's lock must not be held.
    pub(super) fn end(&self) {
        self.ended.raise();
    }
}

/// The right to fill a block. Dropping it hands over to a waiter.
pub(super) struct Claim {
    pub(super) store: Arc<Store>,
    pub(super) id: BlockId,
    pub(super) flight: Arc<Flight>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.flight.ended.is_raised() {
            self.store.lock().land(&self.id, &self.flight);
        }
    }
}

/// A block, and the address of its store.
type Request = (usize, BlockId);

struct Link {
    request: Request,
    is_producer: bool,
}

thread_local! {
    /// The blocks that this thread is filling, outermost first.
    static CHAIN: RefCell<Vec<Link>> = const { RefCell::new(Vec::new()) };
}

/// For each thread that is blocked inside a producer, its chain and the block it waits for.
static BLOCKED: Mutex<Vec<(thread::ThreadId, Vec<Request>, Request)>> = Mutex::new(Vec::new());

fn request(store: &Store, id: &BlockId) -> Request {
    (std::ptr::from_ref(store).addr(), id.clone())
}

fn is_pool_thread() -> bool {
    rayon::current_thread_index().is_some()
}

/// Runs part of a block's producer, unless that producer is what is asking.
pub(super) fn producing<T>(store: &Store, id: &BlockId, produce: impl FnOnce() -> T) -> Result<T, Error> {
    let (request, allowed) = (request(store, id), if is_pool_thread() { MAX_REENTRY } else { 1 });
    let is_same = |link: &&Link| link.is_producer && link.request == request;
    // A cycle deepens the chain without end, so a long one need be searched only now and then.
    let is_cycle = |chain: &[Link]| {
        (chain.len() < 256 || chain.len().is_power_of_two()) && chain.iter().filter(is_same).count() >= allowed
    };
    if CHAIN.try_with(|chain| is_cycle(&chain.borrow())) == Ok(true) {
        return Err(Error::Cycle { block: id.clone() });
    }
    Ok(within(Link { request, is_producer: true }, produce))
}

/// Runs the iterator of a put. Others may be waiting for its block, but it may compute that block itself.
pub(super) fn putting<T>(store: &Store, id: &BlockId, put: impl FnOnce() -> T) -> T {
    within(Link { request: request(store, id), is_producer: false }, put)
}

/// Tells a thread that works on this one's behalf which fills it must not wait for.
pub(crate) fn inherited_fills() -> impl Fn() + Send + Sync + 'static {
    let requests = chain();
    move || {
        let links = requests.iter().map(|request| Link { request: request.clone(), is_producer: false });
        CHAIN.with(|chain| chain.borrow_mut().extend(links));
    }
}

fn chain() -> Vec<Request> {
    CHAIN.try_with(|chain| chain.borrow().iter().map(|link| link.request.clone()).collect()).unwrap_or_default()
}

fn within<T>(link: Link, run: impl FnOnce() -> T) -> T {
    struct Leave;

    impl Drop for Leave {
        fn drop(&mut self) {
            let _ = CHAIN.try_with(|chain| chain.borrow_mut().pop());
        }
    }

    let _ = CHAIN.try_with(|chain| chain.borrow_mut().push(link));
    note_progress();
    let _leave = Leave;
    run()
}

/// Waits for another's attempt to fill a block, by [blocking](Waiter::wait) or as a [`Future`] on
/// any runtime. Afterwards, look the block up again: the attempt may have failed.
#[must_use]
pub struct Waiter {
    request: Request,
    flight: Arc<Flight>,
    ticket: Ticket,
}

impl Waiter {
    pub(super) fn new(store: &Store, id: &BlockId, flight: &Arc<Flight>) -> Self {
        Self { request: request(store, id), flight: Arc::clone(flight), ticket: None }
    }

    /// Whether the filler could be something that this thread has yet to get back to.
    pub(super) fn might_wait_for_itself(&self) -> bool {
        is_pool_thread() || self.flight.started_by == thread::current().id()
    }

    /// Says whether the attempt ended. A filler that needs this thread stops making progress, so
    /// this cannot deadlock.
    pub(super) fn wait_while_it_progresses(self, patience: Duration) -> bool {
        let Flight { ended, started_by, heartbeat, stalled_at } = &*self.flight;
        let is_ours = CHAIN.try_with(|chain| chain.borrow().iter().any(|link| link.request == self.request));
        if patience.is_zero() || is_ours != Ok(false) || *started_by == thread::current().id() {
            return false;
        }
        loop {
            let beat = heartbeat.beats();
            if stalled_at.load(Ordering::Relaxed) == beat || ended.wait_for(patience) {
                return ended.is_raised();
            }
            stalled_at.store(beat, Ordering::Relaxed);
        }
    }

    /// Blocks until the attempt ends. As with a lock, a thread must not wait for a
    /// [`Writer`](super::Writer) that it holds itself.
    ///
    /// # Errors
    /// [`Error::Cycle`] if the filler is waiting for a block that this thread is producing, and
    /// [`Error::WouldBlockPool`] on a rayon thread.
    pub fn wait(self) -> Result<(), Error> {
        if is_pool_thread() {
            return Err(Error::WouldBlockPool { block: self.request.1.clone() });
        }
        let chain = chain();
        let (thread, lock) = (thread::current().id(), || BLOCKED.lock().unwrap_or_else(PoisonError::into_inner));
        if chain.is_empty() {
            self.flight.ended.wait();
            return Ok(());
        }
        let mut blocked = lock();
        let mut needed = vec![&self.request];
        // No cycle is ever recorded, so the walk ends.
        while let Some(request) = needed.pop() {
            if chain.contains(request) {
                return Err(Error::Cycle { block: request.1.clone() });
            }
            needed
                .extend(blocked.iter().filter(|(_, chain, _)| chain.contains(request)).map(|(_, _, awaited)| awaited));
        }
        blocked.push((thread, chain, self.request.clone()));
        drop(blocked);
        self.flight.ended.wait();
        lock().retain(|(blocked, ..)| *blocked != thread);
        Ok(())
    }
}

impl Future for Waiter {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { flight, ticket, .. } = &mut *self;
        flight.ended.poll(ticket, context.waker())
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.flight.ended.cancel(self.ticket);
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Waiter").field(&self.request.1).finish()
    }
}
