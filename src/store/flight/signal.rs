//! Something that happens once, and that threads or futures wait for.
//!
//! It never calls a waker under its lock, since a waker is the host's code and may poll at once.

use std::collections::BTreeMap;
use std::sync::PoisonError;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::sync::{Condvar, Lock};

#[derive(Default)]
pub(super) struct Signal {
    state: Lock<State>,
    raised: Condvar,
}

#[derive(Default)]
struct State {
    is_raised: bool,
    wakers: BTreeMap<u64, Waker>,
    keys: u64,
}

/// One future's place among the wakers.
pub(super) type WakerKey = Option<u64>;

impl Signal {
    /// It runs wakers, so no lock may be held.
    pub(super) fn raise(&self) {
        let mut state = self.state.lock();
        state.is_raised = true;
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        self.raised.notify_all();
        wakers.into_values().for_each(Waker::wake);
    }

    pub(super) fn is_raised(&self) -> bool {
        self.state.lock().is_raised
    }

    pub(super) fn wait(&self) {
        drop(self.raised.wait_while(self.state.lock(), |state| !state.is_raised));
    }

    /// Says whether it was raised in time.
    pub(super) fn wait_for(&self, time: Duration) -> bool {
        let woken = self.raised.wait_timeout_while(self.state.lock(), time, |state| !state.is_raised);
        woken.unwrap_or_else(PoisonError::into_inner).0.is_raised
    }

    pub(super) fn poll(&self, key: &mut WakerKey, waker: &Waker) -> Poll<()> {
        // Cloning and dropping a waker run the host's code, so both are outside the lock.
        let waker = waker.clone();
        let mut state = self.state.lock();
        if state.is_raised {
            return Poll::Ready(());
        }
        state.keys += 1;
        let number = *key.get_or_insert(state.keys);
        let _replaced = state.wakers.insert(number, waker);
        drop(state);
        Poll::Pending
    }

    /// Forgets the waker of a future that is being dropped.
    pub(super) fn cancel(&self, key: WakerKey) {
        let _waker = key.and_then(|number| self.state.lock().wakers.remove(&number));
    }
}
