//! What is remembered of blocks that the store dropped or did not keep. It tells a recompute from a first
//! computation, and lets `AUTO` judge a block that it does not hold.
//!
//! The list is lossy, so that an entry takes only 12 bytes. A block is known by bits of its hash, numbers are
//! rounded to within 7%, and each set of five entries forgets its oldest.

use std::ops::DerefMut;

use super::estimate::Cost;
use super::history::History;

const WAYS: usize = 5;
/// A set fills one cache line.
const SET_BYTES: usize = 64;
const TIME_STEPS_PER_BUDGET: f64 = 4096.0;
const MAX_USES: u32 = 63;
/// Once `AUTO` drops blocks, this many are remembered for each that is stored.
pub(crate) const GHOSTS_PER_BLOCK: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct GhostEntry {
    /// `None` if it was never computed to its end.
    pub(crate) cost: Option<Cost>,
    /// `None` unless its level was `AUTO`.
    pub(crate) history: Option<History>,
}

/// The hashes of a block and of its dataset.
#[derive(Clone, Copy)]
pub(crate) struct GhostKey {
    pub(crate) block: u32,
    pub(crate) dataset: u16,
}

/// A fingerprint, the time of the last use, and the four rounded numbers. An unused one is all zeros.
type Packed = [u32; 3];

/// It lives in bytes that its owner provides, aligned to 4 at least.
pub(crate) struct GhostList<B>(B);

impl GhostKey {
    #[inline]
    fn fingerprint(self) -> u32 {
        // The lowest bits of the hash chose this list, and the highest choose the set.
        (self.block >> 6 & 0xffff).max(1) << 16 | u32::from(self.dataset)
    }
}

/// The entries that a store with this budget has room for outside it.
pub(crate) fn free_ghosts(budget: usize) -> usize {
    (budget >> 12).clamp(2048, 16_384)
}

/// About how many dropped blocks `AUTO` remembers while it holds `blocks`.
pub(crate) fn ghosts_for(budget: usize, blocks: f64) -> f64 {
    (GHOSTS_PER_BLOCK as f64 * blocks).max(free_ghosts(budget) as f64)
}

/// The bytes that a list of `entries` takes.
pub(crate) fn ghost_bytes(entries: usize) -> usize {
    entries.div_ceil(WAYS).max(1) * SET_BYTES
}

impl<B: DerefMut<Target = [u8]>> GhostList<B> {
    /// `bytes` has a length that [`ghost_bytes`] gave.
    pub(crate) fn new(mut bytes: B) -> Self {
        bytes.fill(0);
        Self(bytes)
    }

    pub(crate) fn bytes(&self) -> &B {
        &self.0
    }

    /// `now` is needed because only the lowest bits of a time are kept.
    #[inline]
    pub(crate) fn get(&mut self, key: GhostKey, now: f64) -> Option<GhostEntry> {
        self.set(key).iter().find(|packed| packed[0] == key.fingerprint()).map(|packed| unpack(*packed, now))
    }

    #[inline]
    pub(crate) fn insert(&mut self, key: GhostKey, entry: GhostEntry) {
        let set = self.set(key);
        let find = |fingerprint| set.iter().position(|packed| packed[0] == fingerprint);
        let replaced = find(key.fingerprint()).or_else(|| find(0)).unwrap_or(WAYS - 1);
        (1..WAYS).rev().filter(|&way| way <= replaced).for_each(|way| set[way] = set[way - 1]);
        set[0] = pack(key, entry);
    }

    pub(crate) fn forget(&mut self, key: GhostKey) {
        self.set(key).iter_mut().filter(|packed| packed[0] == key.fingerprint()).for_each(|packed| packed.fill(0));
    }

    pub(crate) fn forget_dataset(&mut self, dataset: u16) {
        let entries = self.0.chunks_exact_mut(SET_BYTES).flat_map(entries_of);
        entries.filter(|packed| packed[0] as u16 == dataset).for_each(|packed| packed.fill(0));
    }

    #[inline]
    fn set(&mut self, key: GhostKey) -> &mut [Packed; WAYS] {
        let number = (key.block as usize * (self.0.len() / SET_BYTES)) >> 32;
        entries_of(&mut self.0[number * SET_BYTES..])
    }
}

#[inline]
fn entries_of(set: &mut [u8]) -> &mut [Packed; WAYS] {
    bytemuck::from_bytes_mut(&mut set[..size_of::<[Packed; WAYS]>()])
}

/// A number of 1 or more as a float of `bits` bits, `fraction_bits` of them after the point. It is never 0.
#[inline]
fn round(number: f64, fraction_bits: u32, bits: u32) -> u32 {
    let above_one = (number as f32).max(1.0).to_bits() - 1_f32.to_bits();
    (((above_one >> (22 - fraction_bits)) + 3) / 2).min((1 << bits) - 1)
}

fn unround(rounded: u32, fraction_bits: u32) -> f64 {
    f32::from_bits(((rounded - 1) << (23 - fraction_bits)) + 1_f32.to_bits()).into()
}

#[inline]
fn time_step(time: f64) -> u32 {
    (time * TIME_STEPS_PER_BUDGET) as u64 as u32
}

#[inline]
fn pack(key: GhostKey, GhostEntry { cost, history }: GhostEntry) -> Packed {
    let cost = cost.map_or(0, |cost| round(cost.nanos, 3, 9) << 9 | round(cost.bytes, 3, 9));
    let reads = history.map_or(0, |history| round(history.last_heat, 5, 8) << 6 | history.uses.min(MAX_USES));
    [key.fingerprint(), history.map_or(0, |history| time_step(history.last_use)), reads << 18 | cost]
}

fn unpack([_, time, numbers]: Packed, now: f64) -> GhostEntry {
    let (reads, nanos, bytes) = (numbers >> 18, numbers >> 9 & 511, numbers & 511);
    let age = f64::from(time_step(now).wrapping_sub(time).cast_signed()) / TIME_STEPS_PER_BUDGET;
    let history = || History { last_use: now - age, last_heat: unround(reads >> 6, 5), uses: reads & MAX_USES };
    GhostEntry {
        cost: (bytes > 0).then(|| Cost { nanos: unround(nanos, 3), bytes: unround(bytes, 3) }),
        history: (reads > 0).then(history),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u32, dataset: u16) -> GhostKey {
        GhostKey { block: number << 6, dataset }
    }

    const UNKNOWN: GhostEntry = GhostEntry { cost: None, history: None };

    #[test]
    fn numbers_come_back_within_their_rounding() {
        let mut list = GhostList::new(vec![0; ghost_bytes(5)]);
        for number in (0..200).map(|step| 1.19_f64.powi(step)) {
            let history = History { last_use: 3e6, last_heat: number.min(200.0), uses: 70 };
            list.insert(
                key(1, 0),
                GhostEntry { cost: Some(Cost { nanos: number, bytes: 512.0 }), history: Some(history) },
            );
            let GhostEntry { cost: Some(cost), history: Some(back) } = list.get(key(1, 0), 3e6 + 2.5).unwrap() else {
                panic!("a part is missing")
            };
            assert!(
                (cost.nanos / number - 1.0).abs() < 0.07 && (back.last_heat / history.last_heat - 1.0).abs() < 0.02
            );
            assert_eq!((cost.bytes, back.last_use, back.uses), (512.0, 3e6, MAX_USES));
        }
    }

    #[test]
    fn a_set_forgets_its_oldest_entry_or_those_it_is_told_to() {
        let mut list = GhostList::new(vec![0; ghost_bytes(5)]);
        let known = |list: &mut GhostList<_>| -> Vec<u32> {
            (1..9).filter(|&number| list.get(key(number, number as u16 % 2), 0.0) == Some(UNKNOWN)).collect()
        };
        [1, 2, 3, 4, 5, 1, 6].into_iter().for_each(|number| list.insert(key(number, number as u16 % 2), UNKNOWN));
        assert_eq!(known(&mut list), [1, 3, 4, 5, 6]);
        list.forget(key(4, 0));
        list.insert(key(8, 0), UNKNOWN);
        assert_eq!(known(&mut list), [1, 3, 5, 6, 8]);
        list.forget_dataset(1);
        assert_eq!(known(&mut list), [6, 8]);
    }
}
