//! What a column's values mean, and so where a constant falls among them.

use std::cmp::Ordering;
use std::ops::Range;

use crate::column::values::Stored;

use super::Cuts;
use super::literal::{Constant, NANOS_IN_DAY};

/// How a column's values compare.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Domain {
    Bool,
    /// Integers or decimals, with this many digits after the point.
    Scaled(i8),
    /// A `u64`, whose key is 2^63 less than it.
    #[cfg(feature = "arrow")]
    Unsigned,
    Float32,
    Float64,
    /// Counts of this many nanoseconds since 1970.
    Instants(i128),
    Bytes,
    /// Values that can only be tested for null.
    Unordered,
}

impl Domain {
    pub(crate) const DAYS: Self = Self::Instants(NANOS_IN_DAY);

    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Bool => "booleans",
            Self::Instants(_) => "dates or timestamps",
            Self::Bytes => "strings",
            Self::Unordered => "only nulls, or a type that can only be tested for null",
            _ => "numbers",
        }
    }

    /// The keys of the values that equal `constant`, or `None` if it cannot be compared with them. If no value equals
    /// it, the range is empty and lies where it would.
    pub(super) fn keys_of(self, constant: &Constant) -> Option<Range<i128>> {
        Some(match (self, constant) {
            (Self::Bool, &Constant::Bool(value)) => value.into()..i128::from(value) + 1,
            (Self::Scaled(scale), &Constant::Exact(digits, power)) => times_ten_to(digits, power + i32::from(scale)),
            (Self::Scaled(_), &Constant::Float(value)) => self.keys_of(&as_written(value))?,
            #[cfg(feature = "arrow")]
            (Self::Unsigned, _) => {
                let keys = Self::Scaled(0).keys_of(constant)?;
                keys.start.saturating_sub(1 << 63)..keys.end.saturating_sub(1 << 63)
            }
            (Self::Instants(unit), &Constant::Instant(nanos)) => divided(nanos, unit),
            (Self::Instants(_), &Constant::Exact(count, 0)) => times_ten_to(count, 0),
            (Self::Float32 | Self::Float64, &Constant::Float(value)) => self.float_keys(value, Ordering::Equal),
            (Self::Float32 | Self::Float64, &Constant::Exact(whole, 0)) => {
                self.float_keys(whole as f64, (whole as f64 as i128).cmp(&whole))
            }
            (Self::Float32 | Self::Float64, &Constant::Exact(digits, power)) => {
                self.float_keys(format!("{digits}e{power}").parse().ok()?, Ordering::Equal)
            }
            _ => return None,
        })
    }

    /// `rounded` is the double that is nearest to the constant, and `error` is how it compares with the constant.
    fn float_keys(self, rounded: f64, error: Ordering) -> Range<i128> {
        if rounded.is_nan() {
            return self.float_key(f64::INFINITY) + 1..i128::MAX;
        }
        let nearest = if self == Self::Float32 { f64::from(rounded as f32) } else { rounded };
        let equal = match nearest == 0.0 {
            true => self.float_key(-0.0)..self.float_key(0.0) + 1,
            false => self.float_key(nearest)..self.float_key(nearest) + 1,
        };
        match nearest.total_cmp(&rounded).then(error) {
            Ordering::Less => equal.end..equal.end,
            Ordering::Equal => equal,
            Ordering::Greater => equal.start..equal.start,
        }
    }

    fn float_key(self, value: f64) -> i128 {
        if self == Self::Float32 { (value as f32).key() } else { value.key() }.into()
    }

    /// A NaN whose sign bit is set has a key below that of minus infinity. This treats it like the other NaNs, whose
    /// keys are the greatest.
    pub(super) fn with_all_nans_alike(self, keys: Cuts<i128>) -> Cuts<i128> {
        if !matches!(self, Self::Float32 | Self::Float64) {
            return keys;
        }
        let least = Some(self.float_key(f64::NEG_INFINITY));
        match keys.has(self.float_key(f64::INFINITY) + 1) {
            true => Cuts::in_at_least(1, [keys, Cuts::range(None, least)]),
            false => Cuts::in_at_least(2, [keys, Cuts::range(least, None)]),
        }
    }
}

/// The decimal that a float was written as. The double nearest to 0.05 is a little more than 0.05, and whoever
/// compares a decimal column with it does not mean that.
fn as_written(value: f64) -> Constant {
    if value.is_nan() || value.abs() >= i128::MAX as f64 {
        return Constant::Exact(if value < 0.0 { -1 } else { 1 }, 1000);
    }
    if value.fract() == 0.0 {
        return Constant::Exact(value as i128, 0);
    }
    let shortest = format!("{value:e}");
    let (mantissa, power) = shortest.split_once('e').expect("the format has an exponent");
    let decimals = mantissa.split_once('.').map_or(0, |(_, decimals)| decimals.len() as i32);
    let digits = mantissa.replace('.', "").parse().expect("a double has at most 17 digits");
    Constant::Exact(digits, power.parse::<i32>().expect("an exponent is a number") - decimals)
}

/// The integers that equal `digits * 10^power`.
fn times_ten_to(digits: i128, power: i32) -> Range<i128> {
    let factor = 10_i128.saturating_pow(power.unsigned_abs());
    if power < 0 {
        return divided(digits, factor);
    }
    let product = digits.saturating_mul(factor);
    product..product.saturating_add(1)
}

/// The integers that equal `dividend / divisor`.
fn divided(dividend: i128, divisor: i128) -> Range<i128> {
    let floor = dividend.div_euclid(divisor);
    floor + i128::from(dividend.rem_euclid(divisor) != 0)..floor + 1
}
