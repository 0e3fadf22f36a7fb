//! Frame of reference: each integer is `base + step * code`, but for a few outliers that are listed apart.

use crate::column::cursor::{Cursor, Decoded, Put, require};
use crate::column::filter::Cuts;
use crate::column::simd::vectorized;
use crate::column::values::{Mask, Stored, VECTOR};

use super::bits::{Bits, greatest_code, pack, width_for};

const HAS_OUTLIERS: u8 = 0x80;
const POSITION_WIDTH: usize = VECTOR.ilog2() as usize;
/// How many values are looked at to guess whether outliers are worth listing.
const SAMPLE: usize = 32;

/// How some integers are to be written.
#[derive(Debug, Clone, Copy)]
pub(super) struct FramePlan {
    least: i64,
    pub(super) step: Step,
    /// The width that would hold every value.
    full_width: usize,
    /// The code, counted from `least`, that is written as zero.
    origin: u64,
    pub(super) width: usize,
    outliers: usize,
    /// About how many bits it will take.
    pub(super) cost: usize,
}

impl FramePlan {
    pub(super) fn new(values: &[i64]) -> Self {
        let first = values.first().copied().unwrap_or(0);
        let widen = |(least, greatest): (i64, i64), &value: &i64| (least.min(value), greatest.max(value));
        let (least, greatest) = vectorized!(values.iter().fold((first, first), widen));
        let step = if least == greatest { Step::ONE } else { Step::common(values, least, greatest) };
        let top = step.divide(greatest.abs_diff(least));
        let width = width_for(top);
        let cost = 32 + width * values.len();
        let whole = Self { least, step, full_width: width, origin: 0, width, outliers: 0, cost };
        if width == 0 || values.len() < 2 * SAMPLE { whole } else { whole.narrowed(values, top) }
    }

    #[inline(always)]
    fn code(&self, value: i64) -> u64 {
        self.step.divide(value.wrapping_sub(self.least) as u64)
    }

    /// The cheapest plan whose codes reach only the values that lie close together, if it is worth the slower reads.
    fn narrowed(self, values: &[i64], top: u64) -> Self {
        let mut sample: [u64; SAMPLE] = std::array::from_fn(|index| self.code(values[index * values.len() / SAMPLE]));
        sample.sort_unstable();
        let cost = |width: usize, outliers: usize| 64 + width * values.len() + outliers * (POSITION_WIDTH + self.width);
        let windows = (0..=SAMPLE / 4).flat_map(|left_out| sample.windows(SAMPLE - left_out));
        let guesses = windows.map(|window| {
            let (low, high) = (window[0], window[window.len() - 1]);
            (cost(width_for(high - low), (SAMPLE - window.len()) * values.len() / SAMPLE), low, high)
        });
        let worthwhile = self.cost - self.cost / 16;
        let Some((_, low, high)) = guesses.min().filter(|&(cost, ..)| cost < worthwhile) else { return self };
        let widths = (width_for(high - low)..self.width.min(57)).take(3);
        let plans = widths.map(|width| {
            let reach = greatest_code(width);
            let origin = low.saturating_sub((reach - (high - low)) / 2).min(top.saturating_sub(reach));
            let start = self.least.wrapping_add_unsigned(origin * self.step.size);
            let span = reach.saturating_mul(self.step.size).min((top - origin) * self.step.size);
            let outliers = vectorized!(values.iter().filter(|value| value.wrapping_sub(start) as u64 > span).count());
            Self { origin, width, outliers, cost: cost(width, outliers), ..self }
        });
        plans.min_by_key(|plan| plan.cost).filter(|plan| plan.cost < worthwhile).unwrap_or(self)
    }

    pub(super) fn write(&self, values: &[i64], out: &mut Vec<u8>) {
        out.push(self.width as u8 | if self.outliers > 0 { HAS_OUTLIERS } else { 0 });
        out.put_signed(self.least.wrapping_add_unsigned(self.origin * self.step.size));
        if self.width > 0 || self.outliers > 0 {
            out.put_varint(self.step.size);
        }
        if self.outliers == 0 {
            return match self.step.size {
                1 => vectorized!(pack(values, self.width, |value| value.wrapping_sub(self.least) as u64, out)),
                _ => vectorized!(pack(values, self.width, |value| self.code(value), out)),
            };
        }
        let reach = greatest_code(self.width);
        let near = |value: i64| self.code(value).checked_sub(self.origin).filter(|&code| code <= reach);
        vectorized!(pack(values, self.width, |value| near(value).unwrap_or(0), out));
        let mut positions = Vec::with_capacity(self.outliers);
        vectorized!(Mask::of(values, |&value| near(value).is_none())).each(|position| positions.push(position));
        out.put_count(positions.len());
        out.put_signed(self.least);
        out.push(self.full_width as u8);
        pack(&positions, POSITION_WIDTH, |position| position as u64, out);
        pack(&positions, self.full_width, |position| self.code(values[position]), out);
    }
}

/// A divisor, with what it takes to divide its multiples by a multiplication.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub(super) size: u64,
    /// The inverse, modulo 2^64, of the odd part of the size.
    inverse: u64,
    zeros: u32,
}

impl Step {
    const ONE: Self = Self { size: 1, inverse: 1, zeros: 0 };

    fn new(size: u64) -> Self {
        let zeros = size.trailing_zeros();
        let odd = size >> zeros;
        // An odd number is its own inverse in the lowest 3 bits, and each of Newton's steps doubles the bits.
        let inverse = (0..5).fold(odd, |guess, _| guess.wrapping_mul(2_u64.wrapping_sub(odd.wrapping_mul(guess))));
        Self { size, inverse, zeros }
    }

    /// The greatest common divisor of the values' distances from `least`.
    fn common(values: &[i64], least: i64, greatest: i64) -> Self {
        let mut step = Self::new(greatest.abs_diff(least));
        let mut rest = values.iter().map(|value| value.wrapping_sub(least) as u64);
        while step.size > 1 {
            let greatest_quotient = u64::MAX / step.size;
            let Some(mut other) = rest.find(|&distance| step.divide(distance) > greatest_quotient) else { break };
            let mut size = step.size;
            while other != 0 {
                (size, other) = (other, size % other);
            }
            step = Self::new(size);
        }
        step
    }

    /// The quotient of a multiple. Anything else gives more than any quotient can be.
    #[inline(always)]
    fn divide(self, multiple: u64) -> u64 {
        multiple.wrapping_mul(self.inverse).rotate_right(self.zeros)
    }
}

/// Integers that a [`FramePlan`] wrote.
#[derive(Debug, Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) len: usize,
    base: i64,
    step: u64,
    codes: Bits<'a>,
    /// The bytes that start with its outliers. Most frames have none, and are smaller to pass around for not
    /// holding them parsed.
    outliers: Option<Cursor<'a>>,
}

struct Outliers<'a> {
    count: usize,
    base: i64,
    positions: Bits<'a>,
    codes: Bits<'a>,
}

impl<'a> Outliers<'a> {
    #[inline(never)]
    fn read(input: &mut Cursor<'a>, len: usize) -> Decoded<Self> {
        let (count, base, width) = (input.count(len)?, input.signed()?, input.byte()?);
        let positions = Bits::read(input, count, POSITION_WIDTH)?;
        Ok(Self { count, base, positions, codes: Bits::read(input, count, width.into())? })
    }
}

impl<'a> Frame<'a> {
    pub(super) fn zeros(len: usize) -> Self {
        Self { len, base: 0, step: 1, codes: Bits::ZEROS, outliers: None }
    }

    #[inline(always)]
    pub(super) fn read(input: &mut Cursor<'a>, len: usize) -> Decoded<Self> {
        let (head, base) = (input.byte()?, input.signed()?);
        let step = if head == 0 { 1 } else { input.varint()? };
        require(step > 0, "a step is zero")?;
        let codes = Bits::read(input, len, usize::from(head & !HAS_OUTLIERS))?;
        let outliers = (head & HAS_OUTLIERS != 0).then_some(*input);
        if outliers.is_some() {
            Outliers::read(input, len)?;
        }
        Ok(Self { len, base, step, codes, outliers })
    }

    /// Visits each outlier's position, which is less than [`VECTOR`], and its value.
    #[inline(always)]
    fn each_outlier(&self, mut visit: impl FnMut(usize, i64)) {
        let Some(mut input) = self.outliers else { return };
        let Outliers { count, base, positions, codes } = Outliers::read(&mut input, self.len).expect("it was read");
        for index in 0..count {
            visit(positions.get(index) as usize, base.wrapping_add_unsigned(codes.get(index).wrapping_mul(self.step)));
        }
    }

    /// Appends the values that the integers are the keys of.
    pub(super) fn append<T: Stored>(&self, out: &mut Vec<T>) {
        let first = out.len();
        self.codes.unpack(self.base, self.step, self.len, out);
        self.each_outlier(|row, key| out.get_mut(first + row).into_iter().for_each(|slot| *slot = T::from_key(key)));
    }

    /// Whether [`gather`](Self::gather) may be used, which knows nothing of outliers.
    pub(super) fn has_random_access(&self) -> bool {
        self.outliers.is_none()
    }

    /// Appends the values of `rows`.
    #[inline(always)]
    pub(super) fn gather<T: Stored>(&self, rows: &[u16], out: &mut Vec<T>) {
        let Self { base, step, codes, .. } = *self;
        codes.gather(rows, move |code| T::from_key(base.wrapping_add_unsigned(code.wrapping_mul(step))), out);
    }

    /// Unchooses the rows whose values are not in the set, by comparing codes. Returns false, and does nothing, if the
    /// set has so many ranges here that decoding is quicker.
    #[inline(always)]
    pub(super) fn narrow(&self, set: &Cuts<i128>, rows: &mut Mask) -> bool {
        match (&set.points[..], self.outliers) {
            (range @ ([_] | [_, _]), None) => match self.codes_of(range) {
                Some(codes) => self.codes.narrow(self.len, codes, set.starts_inside, rows),
                None if set.starts_inside => {}
                None => *rows = Mask::NONE,
            },
            _ => return self.narrow_by_each_range(set, rows),
        }
        true
    }

    #[inline(never)]
    fn narrow_by_each_range(&self, set: &Cuts<i128>, rows: &mut Mask) -> bool {
        let (base, top) = (i128::from(self.base), greatest_code(self.codes.width));
        let (inside, points) = set.within(&base, &(base + i128::from(top.saturating_mul(self.step))));
        if points.len() > 32 {
            return false;
        }
        let (mut in_none, ranges) = (Mask::ALL, points.chunks(2).filter_map(|range| self.codes_of(range)));
        ranges.for_each(|codes| self.codes.narrow(self.len, codes, true, &mut in_none));
        self.each_outlier(|position, value| in_none.set(position, set.has(value) == inside));
        rows.merge(&in_none, |rows, in_none| rows & if inside { in_none } else { !in_none });
        true
    }

    /// The first and the last code of the values from `range[0]` up to `range[1]`, or without end. `None` if there are
    /// none.
    #[inline(always)]
    fn codes_of(&self, range: &[i128]) -> Option<(u64, u64)> {
        let above_base = |point: i128| point.saturating_sub(self.base.into());
        let start = u64::try_from(above_base(range[0]).max(0)).ok()?;
        let last = range.get(1).map_or(i128::MAX, |&end| above_base(end).saturating_sub(1));
        let last = u64::try_from(last.min(u64::MAX.into())).ok()?;
        let (first, last) = if self.step == 1 { (start, last) } else { (start.div_ceil(self.step), last / self.step) };
        let last = last.min(greatest_code(self.codes.width));
        (first <= last).then_some((first, last))
    }
}
