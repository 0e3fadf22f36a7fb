//! Remembering which integer keys have passed a join's test. A table that is joined mostly has each key many times, and
//! looking a key up in DataFusion's hash table takes several times as long as looking it up here.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::buffer::BooleanBuffer;

/// A key's low bits choose its slot, so that keys which lie close together never displace each other.
const SLOT_BITS: u32 = 18;
/// The slot has room for this many more bits of the key.
const TAG_BITS: u32 = 30;
const SEEN: u32 = 2;
const FAILED: u32 = 3;

/// The partitions of a scan share it with no lock. A key passes unless its slot says that it has failed, so a race or
/// a collision only lets a row through to the join.
pub(super) struct Verdicts(Box<[AtomicU32; 1 << SLOT_BITS]>);

impl Verdicts {
    pub(super) fn new() -> Self {
        let slots: Box<[_]> = std::iter::repeat_with(AtomicU32::default).take(1 << SLOT_BITS).collect();
        Self(slots.try_into().expect("it has that length"))
    }

    /// Which of the keys pass. `test` is given the positions of those that are new, and says which of them pass.
    /// `None` if `test` gives none, or a key is negative or too large for a slot.
    pub(super) fn of<K: Copy + Into<i64>>(
        &self,
        keys: &[K],
        test: impl FnOnce(&[u32]) -> Option<BooleanBuffer>,
    ) -> Option<BooleanBuffer> {
        if keys.iter().fold(0, |all, &key| all | key.into()) >> (SLOT_BITS + TAG_BITS) != 0 {
            return None;
        }
        let slot = |key: K| (&self.0[key.into() as usize % (1 << SLOT_BITS)], ((key.into() >> SLOT_BITS) as u32) << 2);
        let (mut new, mut count) = (vec![0; keys.len()], 0);
        for (position, &key) in keys.iter().enumerate() {
            let (slot, tag) = slot(key);
            if slot.load(Relaxed) | 1 != tag | FAILED {
                slot.store(tag | SEEN, Relaxed);
                new[count] = position as u32;
                count += 1;
            }
        }
        if count > 0 {
            for index in (!&test(&new[..count])?).set_indices() {
                let (slot, tag) = slot(keys[new[index] as usize]);
                slot.store(tag | FAILED, Relaxed);
            }
        }
        Some(BooleanBuffer::collect_bool(keys.len(), |position| {
            let (slot, tag) = slot(keys[position]);
            slot.load(Relaxed) != tag | FAILED
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_tested_once_and_one_that_passes_is_never_lost_to_another_in_its_slot() {
        let (verdicts, mut tested) = (Verdicts::new(), 0);
        let mut passing = |keys: &[i64]| {
            let test = |new: &[u32]| {
                tested += new.len();
                Some(new.iter().map(|&position| keys[position as usize] % 3 == 0).collect())
            };
            verdicts
                .of(keys, test)
                .map(|passes| passes.set_indices().map(|position| keys[position]).collect::<Vec<_>>())
        };
        assert_eq!(passing(&[0, 1, 1, 3, 3, 4]), Some(vec![0, 3, 3]));
        assert_eq!(passing(&[4, 3, 1]), Some(vec![3]));
        let rival = 3 + (1 << SLOT_BITS);
        assert_eq!(passing(&[3, rival]), Some(vec![3]));
        assert_eq!((passing(&[-3]), passing(&[3 << 48])), (None, None));
        assert_eq!(tested, 5);
    }
}
