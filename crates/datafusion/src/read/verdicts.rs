//! Remembering which integer keys have passed a join's test. A table that is joined mostly has each key many times, and
//! looking a key up in DataFusion's hash table takes several times as long as looking it up here.

use std::hint::select_unpredictable;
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
        let (mut words, mut unsettled) = (Vec::with_capacity(keys.len().div_ceil(64)), Vec::new());
        let (mut new, mut count) = (vec![0; keys.len()], 0);
        for (first, keys) in (0..).step_by(64).zip(keys.chunks(64)) {
            let (passes, are_known) = self.look_up(keys);
            if !are_known {
                unsettled.push(words.len());
                // Whether a key is new cannot be predicted, so this does the same work either way.
                for (position, &key) in (first..).zip(keys) {
                    let (slot, tag) = self.slot(key);
                    let state = slot.load(Relaxed);
                    let is_new = state | 1 != tag | FAILED;
                    slot.store(select_unpredictable(is_new, tag | SEEN, state), Relaxed);
                    new[count] = position;
                    count += usize::from(is_new);
                }
            }
            words.push(passes);
        }
        if count > 0 {
            for index in (!&test(&new[..count])?).set_indices() {
                let (slot, tag) = self.slot(keys[new[index] as usize]);
                slot.store(tag | FAILED, Relaxed);
            }
        }
        for word in unsettled {
            words[word] = self.look_up(&keys[64 * word..keys.len().min(64 * word + 64)]).0;
        }
        Some(BooleanBuffer::new(words.into(), 0, keys.len()))
    }

    /// For up to 64 keys, a bit for each that has not failed, and whether all of them have been seen.
    #[inline(always)]
    fn look_up<K: Copy + Into<i64>>(&self, keys: &[K]) -> (u64, bool) {
        let (passes, differences) = keys.iter().rev().fold((0, 0), |(passes, differences): (u64, u32), &key| {
            let (slot, tag) = self.slot(key);
            let difference = slot.load(Relaxed) ^ (tag | FAILED);
            (passes << 1 | u64::from(difference != 0), differences | difference)
        });
        (passes, differences <= FAILED ^ SEEN)
    }

    /// The key's slot, and the rest of the key as the slot holds it, above its two bits of state.
    #[inline(always)]
    fn slot(&self, key: impl Into<i64>) -> (&AtomicU32, u32) {
        let key = key.into();
        (&self.0[key as usize % (1 << SLOT_BITS)], ((key >> SLOT_BITS) as u32) << 2)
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
