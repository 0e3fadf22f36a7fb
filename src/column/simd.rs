//! The AVX2 kernels, and the choice at run time between them and portable code.

#![allow(unsafe_code)]

/// Evaluates the expression, compiled for AVX2 if the processor has it. What it calls must be inlined to benefit.
macro_rules! vectorized {
    ($work:expr) => {
        $crate::column::simd::run(
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use vectorized;

#[inline(always)]
pub(crate) fn run<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = Avx2::detect() {
        return avx2.run(work);
    }
    work()
}

#[cfg(test)]
thread_local! {
    /// Lets a test run the portable code on a processor that would not choose it.
    pub(crate) static PORTABLE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

#[cfg(target_arch = "x86_64")]
pub(crate) use x86::Avx2;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::any::TypeId;
    use std::arch::x86_64::*;
    use std::mem::{MaybeUninit, transmute_copy};
    use std::sync::LazyLock;

    use bytemuck::cast;

    use crate::column::values::{Stored, VECTOR};
    use crate::prefetch;

    /// Proof that the processor has AVX2 and the bit instructions that came with it.
    #[derive(Clone, Copy)]
    pub(crate) struct Avx2(());

    /// A value and the up to 7 bits before it in its first byte must fit a 32-bit lane.
    const MAX_WIDTH: usize = 25;

    impl Avx2 {
        #[inline(always)]
        pub(crate) fn detect() -> Option<Self> {
            static PRESENT: LazyLock<bool> = LazyLock::new(|| {
                is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("bmi1")
                    && is_x86_feature_detected!("bmi2")
                    && is_x86_feature_detected!("lzcnt")
                    && is_x86_feature_detected!("popcnt")
            });
            #[cfg(test)]
            if super::PORTABLE.get() {
                return None;
            }
            PRESENT.then_some(Self(()))
        }

        #[inline(always)]
        pub(super) fn run<R>(self, work: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
            fn enabled<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `self` exists only if the processor has these features.
            unsafe { enabled(work) }
        }

        /// Appends `base + step * code` for the first codes, up to `count` of them, and returns how many it appended.
        pub(crate) fn unpack<T: Stored>(
            self,
            (bytes, width): (&[u8], usize),
            (base, step): (i64, u64),
            count: usize,
            out: &mut Vec<T>,
        ) -> usize {
            let (Some(codes), Ok(step)) = (Codes::new(bytes, width), u32::try_from(step)) else { return 0 };
            // SAFETY: `self` exists only if the processor has AVX2.
            unsafe { unpack(codes, base, step, count, out) }
        }

        /// In the first of `words`, clears the bit of each code that is not in `first..=last`, or of each that is if
        /// `outside`. Returns how many words it did.
        pub(crate) fn narrow(
            self,
            (bytes, width): (&[u8], usize),
            (first, last): (u64, u64),
            outside: bool,
            words: &mut [u64],
        ) -> usize {
            let Some(codes) = Codes::new(bytes, width) else { return 0 };
            let flip = if outside { u64::MAX } else { 0 };
            match width {
                // SAFETY: `self` exists only if the processor has AVX2.
                ..=10 | 12 | 16 => unsafe { narrow_in_16_bits(codes, first as u16, last as u16, flip, words) },
                // SAFETY: as above.
                _ => unsafe { narrow_in_32_bits(codes, first as u32, last as u32, flip, words) },
            }
        }
    }

    /// Bit-packed codes, read eight at a time. Eight codes take `width` bytes.
    #[derive(Clone, Copy)]
    struct Codes<'a> {
        bytes: &'a [u8],
        width: usize,
        /// For each lane, the four bytes that hold its code, and the bit of them at which it starts.
        lanes: &'static [[u32; 8]; 2],
    }

    static LANES: [[[u32; 8]; 2]; MAX_WIDTH + 1] = {
        let mut lanes = [[[0; 8]; 2]; MAX_WIDTH + 1];
        let mut index = 0;
        while index < 8 * lanes.len() {
            let (width, lane) = (index / 8, index % 8);
            // The upper four lanes are loaded from the byte in which the fifth code starts.
            let bit = (lane * width - lane / 4 * (width / 2 * 8)) as u32;
            lanes[width][0][lane] = bit / 8 * 0x0101_0101 + 0x0302_0100;
            lanes[width][1][lane] = bit % 8;
            index += 1;
        }
        lanes
    };

    impl<'a> Codes<'a> {
        fn new(bytes: &'a [u8], width: usize) -> Option<Self> {
            (1..=MAX_WIDTH).contains(&width).then(|| Self { bytes, width, lanes: &LANES[width] })
        }

        /// How many groups of eight can be loaded without reading past the bytes.
        fn groups(self) -> usize {
            self.bytes.len().checked_sub(self.width / 2 + 16).map_or(0, |last_start| last_start / self.width + 1)
        }

        /// Prefetches for the next vector what this `word` of 64 codes is to its own. A column's vectors lie end to end,
        /// but a scan moves between columns too often for the processor to notice.
        #[inline(always)]
        fn prefetch_past(self, word: usize) {
            let ahead = self.bytes.as_ptr().wrapping_add((word + VECTOR / 64) * 8 * self.width);
            prefetch::for_reading(ahead);
            prefetch::for_reading(ahead.wrapping_add(4 * self.width));
        }

        /// # Safety
        /// `group` is less than [`groups`](Self::groups).
        #[inline]
        #[target_feature(enable = "avx2")]
        unsafe fn load(self, group: usize) -> __m256i {
            // SAFETY: by the caller's promise, 16 bytes follow both addresses.
            let bytes = unsafe {
                let low = self.bytes.as_ptr().add(group * self.width);
                _mm256_loadu2_m128i(low.add(self.width / 2).cast(), low.cast())
            };
            let codes = _mm256_srlv_epi32(_mm256_shuffle_epi8(bytes, cast(self.lanes[0])), cast(self.lanes[1]));
            _mm256_and_si256(codes, _mm256_set1_epi32((1 << self.width) - 1))
        }
    }

    #[target_feature(enable = "avx2")]
    fn unpack<T: Stored>(codes: Codes<'_>, base: i64, step: u32, count: usize, out: &mut Vec<T>) -> usize {
        let groups = codes.groups().min(count / 8);
        out.reserve(count);
        for (group, slots) in out.spare_capacity_mut().as_chunks_mut::<8>().0[..groups].iter_mut().enumerate() {
            // SAFETY: `group` is less than `codes.groups()`.
            *slots = values(unsafe { codes.load(group) }, base, step).map(MaybeUninit::new);
        }
        // SAFETY: the loop has written that many.
        unsafe { out.set_len(out.len() + 8 * groups) };
        8 * groups
    }

    /// The values whose keys are `base + step * code`. The commonest types never leave the vector registers.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn values<T: Stored>(codes: __m256i, base: i64, step: u32) -> [T; 8] {
        let is = |other: TypeId| other == TypeId::of::<T>();
        if is(TypeId::of::<i32>()) || is(TypeId::of::<u32>()) {
            let scaled = _mm256_mullo_epi32(codes, _mm256_set1_epi32(step as i32));
            // SAFETY: `T` is a 32-bit integer, which is the low half of its key.
            return unsafe { transmute_copy(&_mm256_add_epi32(scaled, _mm256_set1_epi32(base as i32))) };
        }
        let (base, step) = (_mm256_set1_epi64x(base), _mm256_set1_epi64x(step.into()));
        let keys_of = |four| _mm256_add_epi64(_mm256_mul_epu32(_mm256_cvtepu32_epi64(four), step), base);
        let keys = [keys_of(_mm256_castsi256_si128(codes)), keys_of(_mm256_extracti128_si256::<1>(codes))];
        if is(TypeId::of::<i128>()) {
            let with_signs = |keys| {
                let keys = _mm256_permute4x64_epi64::<0b11_01_10_00>(keys);
                let signs = _mm256_cmpgt_epi64(_mm256_setzero_si256(), keys);
                [_mm256_unpacklo_epi64(keys, signs), _mm256_unpackhi_epi64(keys, signs)]
            };
            // SAFETY: `T` is `i128`, and these are eight of them.
            return unsafe { transmute_copy(&[with_signs(keys[0]), with_signs(keys[1])]) };
        }
        cast::<_, [i64; 8]>(keys).map(T::from_key)
    }

    /// For the widths at which every code lies within two bytes. The codes are compared where they lie in those.
    #[target_feature(enable = "avx2")]
    fn narrow_in_16_bits(codes: Codes<'_>, first: u16, last: u16, flip: u64, out: &mut [u64]) -> usize {
        let (width, lanes) = (codes.width, _mm256_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7));
        let splat = |value: u16| _mm256_set1_epi16(value as i16);
        let bits = _mm256_mullo_epi16(lanes, splat(width as u16));
        let shuffle = _mm256_add_epi16(_mm256_mullo_epi16(_mm256_srli_epi16::<3>(bits), splat(0x0101)), splat(0x0100));
        let powers = _mm256_set1_epi64x(0x8040_2010_0804_0201_u64 as i64);
        let scale = _mm256_shuffle_epi8(powers, _mm256_or_si256(_mm256_and_si256(bits, splat(7)), splat(0x8000)));
        let in_place = |value: u16| _mm256_mullo_epi16(splat(value), scale);
        // The shift moves `first` to the least signed number, so that one signed comparison tests the range.
        let (mask, shift) = (in_place(u16::MAX >> (16 - width)), _mm256_sub_epi16(splat(0x8000), in_place(first)));
        let limit = _mm256_add_epi16(splat(0x8000), in_place(last - first));
        let words = (codes.bytes.len().saturating_sub(16) / (8 * width)).min(out.len());
        for (word, out) in out[..words].iter_mut().enumerate() {
            codes.prefetch_past(word);
            // The halves are 16 codes apart, which is the order that packing two results puts right.
            let fails = |group: usize| {
                // SAFETY: both groups are among the word's eight, and 16 bytes follow the last word.
                let bytes = unsafe {
                    let low = codes.bytes.as_ptr().add((8 * word + group) * width);
                    _mm256_loadu2_m128i(low.add(2 * width).cast(), low.cast())
                };
                let codes = _mm256_and_si256(_mm256_shuffle_epi8(bytes, shuffle), mask);
                _mm256_cmpgt_epi16(_mm256_add_epi16(codes, shift), limit)
            };
            let half = |at: usize| u64::from(_mm256_movemask_epi8(_mm256_packs_epi16(fails(at), fails(at + 1))) as u32);
            *out &= !(half(0) | half(4) << 32) ^ flip;
        }
        words
    }

    #[target_feature(enable = "avx2")]
    fn narrow_in_32_bits(codes: Codes<'_>, first: u32, last: u32, flip: u64, out: &mut [u64]) -> usize {
        // Adding this moves `first` to the least signed number, so that one signed comparison tests the range.
        let shift = _mm256_set1_epi32(i32::MIN.wrapping_sub_unsigned(first));
        let limit = _mm256_set1_epi32(i32::MIN.wrapping_add_unsigned(last - first + 1));
        let in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        let words = (codes.groups() / 8).min(out.len());
        for (word, out) in out[..words].iter_mut().enumerate() {
            codes.prefetch_past(word);
            let eight = |group: usize| {
                // SAFETY: `group` is less than 8, and `word` is less than `codes.groups() / 8`.
                let codes = unsafe { codes.load(word * 8 + group) };
                _mm256_cmpgt_epi32(limit, _mm256_add_epi32(codes, shift))
            };
            let half = |at: usize| {
                let low = _mm256_packs_epi32(eight(at), eight(at + 1));
                let bytes = _mm256_packs_epi16(low, _mm256_packs_epi32(eight(at + 2), eight(at + 3)));
                u64::from(_mm256_movemask_epi8(_mm256_permutevar8x32_epi32(bytes, in_order)) as u32)
            };
            *out &= (half(0) | half(4) << 32) ^ flip;
        }
        words
    }
}
