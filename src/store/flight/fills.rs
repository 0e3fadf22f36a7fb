//! The blocks that are being filled. It is single-threaded: each partition of the catalog's index has one.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::store::types::BlockId;

use super::heartbeat::Heartbeat;
use super::waiter::Flight;

/// How many blocks' passes are remembered. Those of waiters that never come back are forgotten in the end.
const MAX_PASSED_BLOCKS: usize = 16;

/// Tells one attempt to fill a block from a later one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ticket(u64);

struct Fill {
    hash: u64,
    id: BlockId,
    ticket: Ticket,
    filler: Heartbeat,
    /// It is made for the first waiter, so a fill that nobody waits for allocates nothing.
    flight: Option<Arc<Flight>>,
}

#[derive(Default)]
pub(crate) struct Fills {
    under_way: Vec<Fill>,
    tickets: u64,
    /// For a block that found no room, its hash and how many callers may compute it without waiting. If those who
    /// waited for it all queued again, each would wait for all the loads before its own.
    passes: VecDeque<(u64, usize)>,
}

/// The flight of a fill that has ended, if it had waiters. Dropping it wakes them, which runs their wakers, so no
/// lock may be held then.
#[must_use]
pub(crate) struct Ended(Option<Arc<Flight>>);

impl Ended {
    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.0.is_some()
    }
}

impl Drop for Ended {
    #[inline]
    fn drop(&mut self) {
        self.0.iter().for_each(|flight| flight.end());
    }
}

impl Fills {
    /// Gives this thread the right to fill a block that nobody is filling.
    #[inline]
    pub(crate) fn begin(&mut self, hash: u64, id: &BlockId) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.under_way.push(Fill { hash, id: id.clone(), ticket, filler: Heartbeat::of_this_thread(), flight: None });
        ticket
    }

    #[inline]
    pub(crate) fn contains(&self, hash: u64, id: &BlockId) -> bool {
        self.position(hash, id).is_some()
    }

    /// Whether the fill has not been cancelled.
    #[inline]
    pub(crate) fn is_current(&self, ticket: Ticket) -> bool {
        self.under_way.iter().any(|fill| fill.ticket == ticket)
    }

    /// What to wait on, if the block is being filled.
    pub(crate) fn join(&mut self, hash: u64, id: &BlockId) -> Option<Arc<Flight>> {
        let Fill { flight, filler, .. } = self.position(hash, id).map(|index| &mut self.under_way[index])?;
        Some(Arc::clone(flight.get_or_insert_with(|| Flight::new(filler.clone()))))
    }

    /// Ends a fill whose block is now stored.
    #[inline]
    pub(crate) fn finish(&mut self, hash: u64, ticket: Ticket) -> Ended {
        self.revoke_passes(hash);
        self.abandon(ticket)
    }

    /// Ends a fill that failed. One of its waiters takes over.
    #[inline]
    pub(crate) fn abandon(&mut self, ticket: Ticket) -> Ended {
        self.remove(self.under_way.iter().position(|fill| fill.ticket == ticket))
    }

    /// Ends a fill whose block found no room. One of its waiters takes over, and the others get a pass.
    pub(crate) fn refuse(&mut self, hash: u64, ticket: Ticket) -> Ended {
        let ended = self.abandon(ticket);
        if let Some(others @ 1..) = ended.0.as_ref().map(|flight| Arc::strong_count(flight).saturating_sub(2)) {
            self.passes.truncate(MAX_PASSED_BLOCKS - 1);
            self.passes.push_front((hash, others));
        }
        ended
    }

    /// Whether the caller may compute a block that is being filled, in place of waiting for it.
    pub(crate) fn take_pass(&mut self, hash: u64) -> bool {
        let passes = self.passes.iter_mut().find(|(passed, left)| *passed == hash && *left > 0);
        passes.map(|(_, left)| *left -= 1).is_some()
    }

    /// Takes the right to fill a block away from whoever has it.
    #[inline]
    pub(crate) fn cancel(&mut self, hash: u64, id: &BlockId) -> Ended {
        self.revoke_passes(hash);
        self.remove(self.position(hash, id))
    }

    pub(crate) fn cancel_where(&mut self, is_cancelled: impl Fn(&BlockId) -> bool) -> impl Iterator<Item = Ended> {
        self.passes.clear();
        self.under_way.extract_if(.., move |fill| is_cancelled(&fill.id)).map(|fill| Ended(fill.flight))
    }

    /// A pass is for the value that found no room, and not for one that takes its place.
    #[inline]
    fn revoke_passes(&mut self, hash: u64) {
        if !self.passes.is_empty() {
            self.passes.retain(|(passed, _)| *passed != hash);
        }
    }

    #[inline]
    fn position(&self, hash: u64, id: &BlockId) -> Option<usize> {
        self.under_way.iter().position(|fill| fill.hash == hash && fill.id == *id)
    }

    #[inline]
    fn remove(&mut self, index: Option<usize>) -> Ended {
        let flight = index.and_then(|index| self.under_way.swap_remove(index).flight);
        if self.under_way.is_empty() && self.under_way.capacity() > 16 {
            self.under_way = Vec::new();
        }
        Ended(flight)
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn a_cancelled_fill_wakes_its_waiters_and_cannot_end_its_successor() {
        let (mut fills, id) = (Fills::default(), BlockId::rdd(0, 0));
        let first = fills.begin(7, &id);
        assert!(fills.join(7, &BlockId::rdd(0, 1)).is_none(), "an equal hash is not an equal id");
        let flight = fills.join(7, &id).unwrap();
        let ended = fills.cancel(7, &id);
        assert!(!flight.has_ended());
        drop(ended);
        let second = fills.begin(7, &id);
        assert!(flight.has_ended() && !fills.abandon(first).has_waiters());
        assert!(fills.is_current(second) && !fills.is_current(first));
        assert_eq!(fills.cancel_where(|other| *other == id).count(), 1);
    }

    #[test]
    fn all_but_one_waiter_of_a_refused_fill_get_a_pass_until_the_block_is_stored_or_replaced() {
        let (mut fills, id) = (Fills::default(), BlockId::rdd(0, 0));
        for (ending, passes) in [("abandoned", 3), ("stored", 0), ("cancelled", 0)] {
            let ticket = fills.begin(7, &id);
            let _waiters = [(); 4].map(|()| fills.join(7, &id));
            drop(fills.refuse(7, ticket));
            let ticket = fills.begin(7, &id);
            drop(match ending {
                "abandoned" => fills.abandon(ticket),
                "stored" => fills.finish(7, ticket),
                _ => fills.cancel(7, &id),
            });
            assert_eq!((0..9).filter(|_| fills.take_pass(7)).count(), passes, "{ending}");
        }
    }
}
