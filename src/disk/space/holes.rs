//! A free list with best fit.
//!
//! There may be as many holes as blocks, so each is packed into one word, in two orders. A word has room for the
//! length of one *zone*, and so a longer run of free bytes is kept as one hole in each zone that it crosses.

use std::collections::BTreeSet;

use super::extent::{Extent, GRANULE};

const LEN_BITS: u32 = 22;
const ADDRESS_BITS: u32 = 64 - LEN_BITS;
const ZONE: u64 = GRANULE << (LEN_BITS - 1);

#[derive(Default)]
pub(in crate::disk) struct Holes {
    by_address: BTreeSet<u64>,
    by_len: BTreeSet<u64>,
    bytes: u64,
}

fn address_key(hole: Extent) -> u64 {
    ((hole.address / GRANULE) << LEN_BITS) | (hole.len / GRANULE)
}

fn len_key(hole: Extent) -> u64 {
    ((hole.len / GRANULE) << ADDRESS_BITS) | (hole.address / GRANULE)
}

fn of_len_key(&key: &u64) -> Extent {
    Extent::of_granules(key & ((1 << ADDRESS_BITS) - 1), key >> ADDRESS_BITS)
}

/// The parts of an extent that lie in each zone.
fn by_zone(mut rest: Extent) -> impl Iterator<Item = Extent> {
    std::iter::from_fn(move || {
        let part;
        (part, rest) = rest.split_at(ZONE - rest.address % ZONE);
        (part.len > 0).then_some(part)
    })
}

impl Holes {
    /// The heap memory of one hole, in trees whose nodes are a little over half full.
    pub(in crate::disk) const BYTES_PER_HOLE: usize = 40;

    pub(in crate::disk) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(in crate::disk) fn count(&self) -> usize {
        self.by_len.len()
    }

    /// The shortest hole of at least `len` bytes, and the lowest of those.
    pub(in crate::disk) fn best_fit(&self, len: u64) -> Option<Extent> {
        self.fitting(len).next()
    }

    /// The holes of at least `len` bytes, shortest first.
    pub(in crate::disk) fn fitting(&self, len: u64) -> impl Iterator<Item = Extent> {
        let holes = (len <= ZONE).then(|| self.by_len.range(len_key(Extent { address: 0, len })..));
        holes.into_iter().flatten().map(of_len_key)
    }

    pub(in crate::disk) fn longest(&self) -> Option<Extent> {
        self.by_len.last().map(of_len_key)
    }

    /// How many bytes are free from `address` on. It stops counting once they are `enough`.
    pub(in crate::disk) fn free_from(&self, address: u64, enough: u64) -> u64 {
        let mut end = address;
        while end - address < enough
            && let Some(hole) = self.containing(end)
        {
            end = hole.end();
        }
        end - address
    }

    /// The same for the bytes before `end`.
    pub(in crate::disk) fn free_before(&self, end: u64, enough: u64) -> u64 {
        let mut start = end;
        while end - start < enough
            && let Some(hole) = start.checked_sub(GRANULE).and_then(|last| self.containing(last))
        {
            start = hole.address;
        }
        end - start
    }

    /// Frees bytes that are in use, and returns them with the free bytes of their zones that they now touch.
    pub(in crate::disk) fn insert(&mut self, extent: Extent) -> Extent {
        let mut whole = extent;
        for part in by_zone(extent) {
            let before =
                (!part.address.is_multiple_of(ZONE)).then(|| self.containing(part.address - GRANULE)).flatten();
            let after = (!part.end().is_multiple_of(ZONE)).then(|| self.containing(part.end())).flatten();
            before.into_iter().chain(after).for_each(|neighbour| self.unlist(neighbour));
            let hole = Extent::between(before.unwrap_or(part).address, after.unwrap_or(part).end());
            self.list(hole);
            whole = Extent::between(whole.address.min(hole.address), whole.end().max(hole.end()));
        }
        whole
    }

    /// # Panics
    /// Some of the extent is not free.
    pub(in crate::disk) fn take(&mut self, extent: Extent) {
        for part in by_zone(extent) {
            let hole = self.containing(part.address).filter(|hole| hole.end() >= part.end()).expect("it is free");
            self.unlist(hole);
            self.list(Extent::between(hole.address, part.address));
            self.list(Extent::between(part.end(), hole.end()));
        }
    }

    fn containing(&self, address: u64) -> Option<Extent> {
        let key = self.by_address.range(..=address_key(Extent { address, len: ZONE })).next_back()?;
        Some(Extent::of_granules(key >> LEN_BITS, key & ((1 << LEN_BITS) - 1))).filter(|hole| address < hole.end())
    }

    fn list(&mut self, hole: Extent) {
        if hole.len > 0 {
            self.by_address.insert(address_key(hole));
            self.by_len.insert(len_key(hole));
            self.bytes += hole.len;
        }
    }

    fn unlist(&mut self, hole: Extent) {
        self.by_address.remove(&address_key(hole));
        self.by_len.remove(&len_key(hole));
        self.bytes -= hole.len;
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn holes_follow_a_bitmap_across_zones() {
        const STEP: u64 = ZONE / 8;
        let (mut random, mut holes, mut is_free) = (fastrand::Rng::with_seed(1), Holes::default(), [false; 64]);
        for _ in 0..5000 {
            let start = random.usize(..64);
            let (was_free, most) = (is_free[start], random.usize(1..30));
            let len = is_free[start..].iter().take(most).take_while(|&&free| free == was_free).count();
            let extent = Extent::new(3, start as u64 * STEP, len as u64 * STEP);
            is_free[start..start + len].fill(!was_free);
            if was_free {
                holes.take(extent)
            } else {
                assert!(holes.insert(extent).len >= extent.len)
            }

            let run = |steps: &mut dyn Iterator<Item = &bool>| steps.take_while(|&&free| free).count() as u64 * STEP;
            assert_eq!(holes.free_from(extent.address, u64::MAX), run(&mut is_free[start..].iter()));
            assert_eq!(holes.free_before(extent.address, u64::MAX), run(&mut is_free[..start].iter().rev()));
            let runs = || is_free.chunks(8).flat_map(|zone| zone.split(|&free| !free)).map(|run| run.len() as u64);
            assert_eq!((holes.bytes(), holes.count()), (runs().sum::<u64>() * STEP, runs().filter(|&n| n > 0).count()));
            assert_eq!(holes.best_fit(3 * STEP).map(|hole| hole.len / STEP), runs().filter(|&len| len >= 3).min());
        }
    }
}
