//! Finds producers that need their own block, on one thread or across several.
//!
//! Each thread records the fills that it is inside, its *chain*. A thread or task that is about to wait also
//! publishes its chain and the block that it waits for, so that a circle of waiters can be seen.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::sync::thread_local;

use super::heartbeat::note_progress;

/// A rayon thread that waits inside a producer runs other tasks, and one of those may want the same
/// block with no cycle involved. So there a cycle is declared only at this many nested requests.
const MAX_REENTRY: usize = 64;

/// A block of some store: the store's address, and the hash of the block's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Request(pub(crate) usize, pub(crate) u64);

/// A block is needed to compute itself.
#[derive(Debug, PartialEq)]
pub(crate) struct Cycle;

struct Link {
    request: Request,
    is_producer: bool,
}

thread_local! {
    /// The blocks that this thread is filling, outermost first.
    static CHAIN: RefCell<Vec<Link>> = const { RefCell::new(Vec::new()) };
}

/// The chain of a thread or task that waits inside a producer, and the block that it waits for.
type Wait = Arc<(Vec<Request>, Request)>;

static WAITS: Mutex<Vec<Wait>> = Mutex::new(Vec::new());

fn waits() -> MutexGuard<'static, Vec<Wait>> {
    WAITS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A wait that others can see until this is dropped.
pub(crate) struct Blocked(Wait);

impl Drop for Blocked {
    fn drop(&mut self) {
        waits().retain(|wait| !Arc::ptr_eq(wait, &self.0));
    }
}

pub(super) fn is_pool_thread() -> bool {
    rayon::current_thread_index().is_some()
}

/// Runs part of a block's producer, unless that producer is what is asking.
#[inline]
pub(crate) fn producing<T>(request: Request, produce: impl FnOnce() -> T) -> Result<T, Cycle> {
    let is_cycle = |chain: &[Link]| {
        let repeats = || chain.iter().filter(|link| link.is_producer && link.request == request).count();
        // A cycle deepens the chain without end, so a long one need be searched only now and then.
        (chain.len() < 256 || chain.len().is_power_of_two())
            && repeats() >= if is_pool_thread() { MAX_REENTRY } else { 1 }
    };
    if CHAIN.try_with(|chain| is_cycle(&chain.borrow())) == Ok(true) {
        return Err(Cycle);
    }
    Ok(within(Link { request, is_producer: true }, produce))
}

/// Runs the iterator of a put. Others may be waiting for its block, but it may compute that block itself.
#[inline]
pub(crate) fn putting<T>(request: Request, put: impl FnOnce() -> T) -> T {
    within(Link { request, is_producer: false }, put)
}

/// Returns a call that tells a thread which works on this one's behalf the fills that it must not wait for.
pub(crate) fn inherited_fills() -> impl Fn() + Send + Sync + 'static {
    let requests = chain();
    move || {
        let links = requests.iter().map(|&request| Link { request, is_producer: false });
        CHAIN.with(|chain| chain.borrow_mut().extend(links));
    }
}

/// Whether this thread is, or may be, inside the fill of that block.
pub(super) fn is_filling(request: Request) -> bool {
    CHAIN.try_with(|chain| chain.borrow().iter().any(|link| link.request == request)) != Ok(false)
}

/// Publishes that the caller is about to wait until `awaited` is filled, unless its filler is waiting for the caller.
/// Outside a producer there is nothing to publish.
pub(super) fn announce_wait(awaited: Request) -> Result<Option<Blocked>, Cycle> {
    let chain = chain();
    if chain.is_empty() {
        return Ok(None);
    }
    let (mut waits, mut needed) = (waits(), vec![awaited]);
    // No cycle is ever recorded, so the walk ends.
    while let Some(request) = needed.pop() {
        if chain.contains(&request) {
            return Err(Cycle);
        }
        needed.extend(waits.iter().filter(|wait| wait.0.contains(&request)).map(|wait| wait.1));
    }
    let wait = Arc::new((chain, awaited));
    waits.push(Arc::clone(&wait));
    Ok(Some(Blocked(wait)))
}

fn chain() -> Vec<Request> {
    CHAIN.try_with(|chain| chain.borrow().iter().map(|link| link.request).collect()).unwrap_or_default()
}

#[inline]
fn within<T>(link: Link, run: impl FnOnce() -> T) -> T {
    struct Leave;

    impl Drop for Leave {
        #[inline]
        fn drop(&mut self) {
            let _ = CHAIN.try_with(|chain| chain.borrow_mut().pop());
        }
    }

    let _ = CHAIN.try_with(|chain| chain.borrow_mut().push(link));
    note_progress();
    let _leave = Leave;
    run()
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn a_producer_may_need_any_block_but_its_own() {
        let (block, other, in_other_store) = (Request(1, 1), Request(1, 2), Request(2, 1));
        assert_eq!(producing(block, || producing(other, || producing(in_other_store, || 7))), Ok(Ok(Ok(7))));
        assert_eq!(producing(block, || producing(other, || producing(block, || 7))), Ok(Ok(Err(Cycle))));
        assert_eq!(putting(block, || producing(block, || 7)), Ok(7));
        assert!(!is_filling(block));
    }

    #[test]
    fn the_second_of_two_producers_to_wait_for_the_other_is_refused() {
        let (first, second) = (Request(3, 1), Request(3, 2));
        let blocked = producing(first, || announce_wait(second)).unwrap().unwrap();
        assert_eq!(producing(second, || announce_wait(first).map(drop)), Ok(Err(Cycle)));
        drop(blocked);
        assert_eq!(producing(second, || announce_wait(first).map(drop)), Ok(Ok(())));
    }
}
