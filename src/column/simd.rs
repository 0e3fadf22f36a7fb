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
    use std::arch::x86_64::*;
    use std::sync::LazyLock;

    use bytemuck::cast;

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

        /// Sets the first values of `out` to `base + step * code`, and returns how many it set.
        pub(crate) fn unpack(self, bytes: &[u8], width: usize, base: i64, step: u64, out: &mut [i64]) -> usize {
            let (Some(codes), Ok(step)) = (Codes::new(bytes, width), u32::try_from(step)) else { return 0 };
            // SAFETY: `self` exists only if the processor has AVX2.
            unsafe { unpack(codes, base, step, out) }
        }

        /// Sets a bit in the first words of `out` for each code in `first..=last`, and returns how many words it set.
        pub(crate) fn choose(self, bytes: &[u8], width: usize, first: u64, last: u64, out: &mut [u64]) -> usize {
            let Some(codes) = Codes::new(bytes, width) else { return 0 };
            // SAFETY: `self` exists only if the processor has AVX2.
            unsafe { choose(codes, first as u32, last as u32, out) }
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
    fn unpack(codes: Codes<'_>, base: i64, step: u32, out: &mut [i64]) -> usize {
        let (base, step) = (_mm256_set1_epi64x(base), _mm256_set1_epi64x(step.into()));
        let groups = codes.groups().min(out.len() / 8);
        for (group, out) in out.as_chunks_mut::<8>().0[..groups].iter_mut().enumerate() {
            // SAFETY: `group` is less than `codes.groups()`.
            let eight = unsafe { codes.load(group) };
            let widen = |four| _mm256_add_epi64(_mm256_mul_epu32(_mm256_cvtepu32_epi64(four), step), base);
            *out = cast([widen(_mm256_castsi256_si128(eight)), widen(_mm256_extracti128_si256::<1>(eight))]);
        }
        groups * 8
    }

    #[target_feature(enable = "avx2")]
    fn choose(codes: Codes<'_>, first: u32, last: u32, out: &mut [u64]) -> usize {
        // Adding this moves `first` to the least signed number, so that one signed comparison tests the range.
        let shift = _mm256_set1_epi32(i32::MIN.wrapping_sub_unsigned(first));
        let limit = _mm256_set1_epi32(i32::MIN.wrapping_add_unsigned(last - first + 1));
        let in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        let words = (codes.groups() / 8).min(out.len());
        for (word, out) in out[..words].iter_mut().enumerate() {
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
            *out = half(0) | half(4) << 32;
        }
        words
    }
}
