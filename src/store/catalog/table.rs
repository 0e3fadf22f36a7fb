//! A hash table of record numbers that many threads read while one changes it.
//!
//! A bucket is one cache line: twelve slots, a byte of each slot's hash, and counts of the entries that found the
//! bucket full and went on to the next, by three bits of their hashes. A search ends at a bucket whose count for it is
//! zero. So a removal moves nothing and leaves no tombstone, and a table whose size is steady is never rebuilt.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::arena::Buffer;

pub(super) const SLOTS_PER_BUCKET: usize = 12;
/// A table of this many buckets is on the heap, and is part of the store's fixed size.
pub(super) const SMALLEST_TABLE: usize = 2;

/// A count that reaches this stays there until the table is rebuilt.
const MAX_OVERFLOW: u64 = 15;

#[derive(Default)]
#[repr(C, align(64))]
struct Bucket {
    /// The slots' tags, of which 0 means free, and then eight counts of 4 bits.
    control: [AtomicU64; 2],
    slots: [AtomicU32; SLOTS_PER_BUCKET],
}

/// Where in the second control word the count for a hash is.
#[inline(always)]
fn overflow_shift(hash: u32) -> u32 {
    32 + 4 * (hash >> 6 & 7)
}

impl Bucket {
    /// A bit for each slot that has this tag.
    #[inline(always)]
    fn slots_tagged(&self, tag: u8) -> Slots {
        let (low, high) = (self.control[0].load(Acquire), self.control[1].load(Acquire));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has SSE2, and these touch no memory.
        let matches = unsafe {
            use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set_epi64x, _mm_set1_epi8};
            _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_set_epi64x(high as i64, low as i64), _mm_set1_epi8(tag as i8))) as u32
        };
        #[cfg(not(target_arch = "x86_64"))]
        let matches = matching_bytes(low, tag) | matching_bytes(high, tag) << 8;
        Slots(matches & ((1 << SLOTS_PER_BUCKET) - 1))
    }

    /// How many entries with a hash like this one found the bucket full.
    #[inline(always)]
    fn overflow(&self, hash: u32) -> u64 {
        self.control[1].load(Acquire) >> overflow_shift(hash) & MAX_OVERFLOW
    }

    #[inline]
    fn count_overflow(&self, hash: u32, change: i64) {
        if self.overflow(hash) < MAX_OVERFLOW {
            self.control[1]
                .store(self.control[1].load(Relaxed).wrapping_add_signed(change << overflow_shift(hash)), Release);
        }
    }

    #[inline]
    fn set_tag(&self, slot: usize, tag: u8) {
        let (word, shift) = (&self.control[slot / 8], slot % 8 * 8);
        word.store(word.load(Relaxed) & !(0xff << shift) | u64::from(tag) << shift, Release);
    }
}

/// A bit for each byte of `word` that equals `byte`.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn matching_bytes(word: u64, byte: u8) -> u32 {
    const ONES: u64 = u64::MAX / 255;
    let difference = word ^ (ONES * u64::from(byte));
    let is_zero = !(((difference & (0x7f * ONES)) + 0x7f * ONES) | difference) >> 7 & ONES;
    (is_zero.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
}

struct Slots(u32);

impl Iterator for Slots {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let slot = (self.0 != 0).then(|| self.0.trailing_zeros() as usize);
        self.0 &= self.0.wrapping_sub(1);
        slot
    }
}

/// The lowest six bits of a hash choose the table, the next eight are the tag, and the highest choose the bucket.
#[inline(always)]
fn tag_of(hash: u32) -> u8 {
    ((hash >> 6) as u8).max(1)
}

pub(super) struct Table {
    buckets: NonNull<[Bucket]>,
    _memory: Result<Buffer, Vec<Bucket>>,
}

// SAFETY: it owns its buckets, which consist of atomics.
unsafe impl Send for Table {}
// SAFETY: the same.
unsafe impl Sync for Table {}

impl Table {
    pub(super) fn bytes_for(buckets: usize) -> usize {
        buckets * size_of::<Bucket>()
    }

    pub(super) fn smallest() -> Self {
        let memory: Vec<Bucket> = std::iter::repeat_with(Bucket::default).take(SMALLEST_TABLE).collect();
        Self { buckets: memory.as_slice().into(), _memory: Err(memory) }
    }

    pub(super) fn in_buffer(mut buffer: Buffer) -> Self {
        buffer.fill(0);
        let buckets = NonNull::slice_from_raw_parts(buffer.start().cast(), buffer.len() / size_of::<Bucket>());
        Self { buckets, _memory: Ok(buffer) }
    }

    #[inline]
    pub(super) fn bucket_count(&self) -> usize {
        self.buckets.len()
    }

    /// Where its buckets are.
    pub(super) fn bytes(&self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.buckets.as_ptr().cast(), Self::bytes_for(self.buckets.len()))
    }

    /// The first record that may have this hash. Nearly always it is the one, if the table has that.
    #[inline(always)]
    pub(super) fn likeliest(&self, hash: u32) -> Option<u32> {
        let bucket = &self.buckets()[self.home(hash)];
        Some(bucket.slots[bucket.slots_tagged(tag_of(hash)).next()?].load(Acquire))
    }

    /// Offers `check` each record that may have this hash, until it accepts one. It may be offered a 0.
    #[inline(always)]
    pub(super) fn find<T>(&self, hash: u32, mut check: impl FnMut(u32) -> Option<T>) -> Option<T> {
        for bucket in self.probe(hash) {
            for slot in bucket.slots_tagged(tag_of(hash)) {
                if let Some(found) = check(bucket.slots[slot].load(Acquire)) {
                    return Some(found);
                }
            }
            if bucket.overflow(hash) == 0 {
                break;
            }
        }
        None
    }

    /// This and the next two calls are for one thread at a time.
    ///
    /// # Panics
    /// The table is full.
    #[inline]
    pub(super) fn insert(&self, hash: u32, record: u32) {
        for bucket in self.probe(hash) {
            if let Some(slot) = bucket.slots_tagged(0).next() {
                bucket.slots[slot].store(record, Release);
                return bucket.set_tag(slot, tag_of(hash));
            }
            bucket.count_overflow(hash, 1);
        }
        panic!("the index is full");
    }

    #[inline]
    pub(super) fn remove(&self, hash: u32, record: u32) {
        let (passed, bucket, slot) = self.locate(hash, record);
        bucket.set_tag(slot, 0);
        bucket.slots[slot].store(0, Relaxed);
        self.probe(hash).take(passed).for_each(|bucket| bucket.count_overflow(hash, -1));
    }

    pub(super) fn replace(&self, hash: u32, old: u32, new: u32) {
        let (_, bucket, slot) = self.locate(hash, old);
        bucket.slots[slot].store(new, Release);
    }

    pub(super) fn records(&self) -> impl Iterator<Item = u32> {
        self.buckets()
            .iter()
            .flat_map(|bucket| &bucket.slots)
            .map(|slot| slot.load(Relaxed))
            .filter(|&record| record != 0)
    }

    /// The number of buckets before the record's, that bucket, and the slot.
    #[inline]
    fn locate(&self, hash: u32, record: u32) -> (usize, &Bucket, usize) {
        for (passed, bucket) in self.probe(hash).enumerate() {
            let mut slots = bucket.slots_tagged(tag_of(hash));
            if let Some(slot) = slots.find(|&slot| bucket.slots[slot].load(Relaxed) == record) {
                return (passed, bucket, slot);
            }
        }
        panic!("a stored record is not in the index");
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        (hash as usize * self.buckets.len()) >> 32
    }

    #[inline(always)]
    fn probe(&self, hash: u32) -> impl Iterator<Item = &Bucket> {
        let (buckets, len, home) = (self.buckets(), self.buckets.len(), self.home(hash));
        (home..home + len).map(move |number| &buckets[if number < len { number } else { number - len }])
    }

    #[inline(always)]
    fn buckets(&self) -> &[Bucket] {
        // SAFETY: the memory is ours, is aligned to 64, and zeros are an empty bucket.
        unsafe { self.buckets.as_ref() }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::arena::Arena;

    #[test]
    fn entries_are_found_through_churn_even_when_it_is_full_and_hashes_collide() {
        let table = Table::in_buffer(Arena::new(1 << 20).allocate(Table::bytes_for(5)).unwrap());
        let (mut random, mut entries) = (fastrand::Rng::with_seed(1), Vec::new());
        let has = |hash, record| table.find(hash, |found| (found == record).then_some(())).is_some();
        for record in 1..5000 {
            if entries.len() == 5 * SLOTS_PER_BUCKET || !entries.is_empty() && random.u8(..5) < 2 {
                let (hash, gone) = entries.swap_remove(random.usize(..entries.len()));
                table.remove(hash, gone);
                assert!(!has(hash, gone));
            } else {
                let hash = random.u32(..) | [0, u32::MAX << 8][random.usize(..2)];
                table.insert(hash, record);
                entries.push((hash, record));
            }
            assert!(
                entries.iter().all(|&(hash, record)| has(hash, record)) && table.records().count() == entries.len()
            );
        }
        entries.into_iter().for_each(|(hash, record)| table.remove(hash, record));
        let mut counts = table.buckets().iter().flat_map(|bucket| (0..8).map(|bits| bucket.overflow(bits << 6)));
        assert!(table.records().count() == 0 && counts.all(|count| count == 0 || count == MAX_OVERFLOW));
    }

    #[test]
    fn matching_bytes_without_vector_instructions_is_exact() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let [byte, bytes @ ..] = [(); 9].map(|()| [0, 1, 0x7f, 0x80, 0xff][random.usize(..5)]);
            let expected = bytes.iter().rfold(0, |bits, &other| bits << 1 | u32::from(other == byte));
            assert_eq!(matching_bytes(u64::from_le_bytes(bytes), byte), expected);
        }
    }
}
