//! Unsigned codes of one width, packed end to end from the lowest bit of the first byte.

use crate::column::cursor::{Cursor, Decoded, require};
#[cfg(target_arch = "x86_64")]
use crate::column::simd::Avx2;
use crate::column::values::{Mask, Stored};

/// The width that holds codes up to `greatest`. One load of 8 bytes must reach a whole code, wherever in a byte it
/// starts, so there are no widths between 56 and 64.
pub(crate) fn width_for(greatest: u64) -> usize {
    match (u64::BITS - greatest.leading_zeros()) as usize {
        57.. => 64,
        width => width,
    }
}

pub(crate) fn greatest_code(width: usize) -> u64 {
    u64::MAX.unbounded_shr(64 - width as u32)
}

/// Appends `code(value)` for each value. Every code must fit `width`.
#[inline(always)]
pub(crate) fn pack<T: Copy>(values: &[T], width: usize, code: impl Fn(T) -> u64, out: &mut Vec<u8>) {
    let (start, len) = (out.len(), (values.len() * width).div_ceil(8));
    if len == 0 {
        return;
    }
    out.resize(start + len + 8, 0);
    let (bytes, mut at, mut pending, mut pending_bits) = (&mut out[start..], 0, 0_u64, 0);
    let mut push = |code: u64, width: usize| {
        pending |= code << pending_bits;
        bytes[at..at + 8].copy_from_slice(&pending.to_le_bytes());
        pending_bits += width;
        at += pending_bits / 8;
        pending = pending.unbounded_shr(pending_bits as u32 & !7);
        pending_bits %= 8;
    };
    // Each push waits for the one before, so narrow codes are joined first.
    let (fours, rest) = if width <= 14 { values.as_chunks::<4>() } else { (&[][..], values) };
    for &[a, b, c, d] in fours {
        push(code(a) | code(b) << width | code(c) << (2 * width) | code(d) << (3 * width), 4 * width);
    }
    rest.iter().for_each(|&value| push(code(value), width));
    out.truncate(start + len);
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Bits<'a> {
    /// The codes and whatever follows them, which lets the last ones be read with the same wide loads as the rest.
    bytes: &'a [u8],
    pub(crate) width: usize,
}

impl<'a> Bits<'a> {
    pub(crate) const ZEROS: Self = Self { bytes: &[], width: 0 };

    #[inline(always)]
    pub(crate) fn read(input: &mut Cursor<'a>, count: usize, width: usize) -> Decoded<Self> {
        require(width <= 56 || width == 64, "there is no such bit width")?;
        let bytes = input.0;
        input.take(count.saturating_mul(width).div_ceil(8))?;
        Ok(Self { bytes, width })
    }

    /// The codes from `start` on, which is a multiple of 8.
    pub(crate) fn from(self, start: usize) -> Self {
        Self { bytes: &self.bytes[start / 8 * self.width..], ..self }
    }

    #[inline(always)]
    pub(crate) fn get(self, index: usize) -> u64 {
        #[cold]
        fn padded(bytes: &[u8]) -> [u8; 8] {
            std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
        }
        let bit = index * self.width;
        let rest = self.bytes.get(bit / 8..).unwrap_or_default();
        let word = rest.first_chunk().copied().unwrap_or_else(|| padded(rest));
        u64::from_le_bytes(word) >> (bit % 8) & greatest_code(self.width)
    }

    /// Appends `value(code)` for each of `rows`, which ascend.
    #[inline(always)]
    pub(crate) fn gather<T>(self, rows: &[u16], value: impl Fn(u64) -> T + Copy, out: &mut Vec<T>) {
        let (Self { bytes, width }, mask) = (self, greatest_code(self.width));
        if rows.last().is_some_and(|&last| usize::from(last) * width / 8 + 8 > bytes.len()) {
            return out.extend(rows.iter().map(|&row| value(self.get(row.into()))));
        }
        out.extend(rows.iter().map(move |&row| {
            let bit = usize::from(row) * width;
            value(u64::from_le_bytes(bytemuck::pod_read_unaligned(&bytes[bit / 8..bit / 8 + 8])) >> (bit % 8) & mask)
        }));
    }

    /// Appends the values whose keys are `base + step * code`, for the first `count` codes.
    pub(crate) fn unpack<T: Stored>(self, base: i64, step: u64, count: usize, out: &mut Vec<T>) {
        if self.width == 0 {
            return out.resize(out.len() + count, T::from_key(base));
        }
        #[cfg(target_arch = "x86_64")]
        let done = Avx2::detect().map_or(0, |avx2| avx2.unpack((self.bytes, self.width), (base, step), count, out));
        #[cfg(not(target_arch = "x86_64"))]
        let done = 0;
        out.extend(
            (done..count).map(|index| T::from_key(base.wrapping_add_unsigned(self.get(index).wrapping_mul(step)))),
        );
    }

    /// Unchooses those of the first `count` rows whose codes are not in `first..=last`, or are if `outside`.
    #[inline(always)]
    pub(crate) fn narrow(self, count: usize, (first, last): (u64, u64), outside: bool, rows: &mut Mask) {
        let words = &mut rows.0[..count.div_ceil(64)];
        #[cfg(target_arch = "x86_64")]
        let done =
            Avx2::detect().map_or(0, |avx2| avx2.narrow((self.bytes, self.width), (first, last), outside, words));
        #[cfg(not(target_arch = "x86_64"))]
        let done = 0;
        if done < words.len() {
            self.narrow_portably(count, (first, last), outside, words, done);
        }
    }

    #[inline(never)]
    fn narrow_portably(self, count: usize, (first, last): (u64, u64), outside: bool, words: &mut [u64], done: usize) {
        for (index, word) in words.iter_mut().enumerate().skip(done) {
            let passes = |bit: usize| (self.get(index * 64 + bit).wrapping_sub(first) <= last - first) != outside;
            *word &= (0..64.min(count - index * 64)).fold(0, |word, bit| word | u64::from(passes(bit)) << bit);
        }
    }
}
