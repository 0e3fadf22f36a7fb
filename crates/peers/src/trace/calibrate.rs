//! Finds the capacity at which a peer takes a given amount of resident memory.
//!
//! A peer's capacity counts entries, and leaves out its index, ghost lists and sketches and the allocator's
//! overhead. Those depend on the trace, so each guess is tested by replaying all of it.

use anyhow::Result;

use super::Trace;
use super::peers::Peer;
use super::replay::{Cache, Outcome, PAGE_BYTES};

/// Memory within this share of the target counts as the same.
const TOLERANCE: f64 = 0.005;
const MOST_GUESSES: usize = 6;
/// Only the first guess depends on this.
const TYPICAL_ENTRY_BYTES: f64 = PAGE_BYTES as f64 + 180.0;

pub struct Calibrated {
    pub peer: Peer,
    pub entries: usize,
    pub outcome: Outcome,
}

pub fn calibrate(peer: Peer, trace: &Trace, target_bytes: f64) -> Result<Calibrated> {
    let (entries, outcome) =
        search(target_bytes, |entries| Cache::Peer { peer, entries }.replay_in_new_process(trace))?;
    Ok(Calibrated { peer, entries, outcome })
}

/// Hash tables double, so there may be no capacity that takes the target. The peer then gets the benefit of the
/// doubt: the smallest guess that took more.
fn search(target_bytes: f64, replay: impl Fn(usize) -> Result<Outcome>) -> Result<(usize, Outcome)> {
    let (mut under, mut over) = (None, None);
    let mut entries = (target_bytes / TYPICAL_ENTRY_BYTES) as usize;
    for guesses in 1.. {
        entries = entries.max(1);
        let outcome = replay(entries)?;
        let share = outcome.resident_bytes.max(1.0) / target_bytes;
        // More capacity is no use to a peer that never had to evict.
        let has_room_to_spare = share < 1.0 && outcome.reads - outcome.hits <= entries as u64;
        if (share - 1.0).abs() <= TOLERANCE || has_room_to_spare {
            return Ok((entries, outcome));
        }
        *(if share < 1.0 { &mut under } else { &mut over }) = Some((entries, outcome));
        if let Some(over) = over.filter(|_| guesses >= MOST_GUESSES) {
            return Ok(over);
        }
        let in_proportion = (entries as f64 / share).ceil() as usize;
        entries = match (under, over) {
            (Some((low, _)), Some((high, _))) if !(low + 1..high).contains(&in_proportion) => low.midpoint(high),
            _ => in_proportion,
        };
    }
    unreachable!("the guesses grow until one takes too much memory or has room to spare")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The capacity and the memory that are found for a peer whose memory is `bytes` of its entries.
    fn found(target_bytes: f64, misses: u64, bytes: impl Fn(f64) -> f64) -> (usize, f64) {
        let replay = |entries: usize| {
            Ok(Outcome { reads: misses, hits: 0, resident_bytes: bytes(misses.min(entries as u64) as f64) })
        };
        let (entries, outcome) = search(target_bytes, replay).unwrap();
        (entries, outcome.resident_bytes)
    }

    #[test]
    fn a_peer_gets_the_target_whatever_its_overhead() {
        for entry_bytes in [530.0, 700.0, 2000.0] {
            let (_, bytes) = found(8e6, u64::MAX, |entries| 3e5 + entry_bytes * entries);
            assert!((bytes / 8e6 - 1.0).abs() <= TOLERANCE, "{bytes}");
        }
    }

    #[test]
    fn a_step_across_the_target_is_settled_in_the_peers_favour() {
        let (_, bytes) = found(8e6, u64::MAX, |entries| 600.0 * entries + if entries > 13e3 { 4e5 } else { 0.0 });
        assert!((8e6..8.3e6).contains(&bytes), "{bytes}");
    }

    #[test]
    fn a_trace_that_fits_ends_the_search() {
        assert!(found(8e6, 100, |entries| 600.0 * entries).0 >= 100);
    }
}
