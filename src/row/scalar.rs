//! The Spark types that Rust's standard library lacks.

use std::fmt;

use super::layout::{WIDE, bytes_at, read_u32, write_u32};

/// Decimals of up to this many digits are stored as an `i64`.
pub(crate) const MAX_NARROW_PRECISION: u8 = 18;
pub(crate) const MAX_PRECISION: u8 = 38;

/// A `date`: days since 1970-01-01.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Date(pub i32);

/// A `timestamp`: microseconds since 1970-01-01 00:00 UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Timestamp(pub i64);

macro_rules! decimal {
    ($(#[$doc:meta])* $name:ident($integer:ty), $precisions:pat, $message:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
        pub struct $name<const PRECISION: u8, const SCALE: u8>(pub(crate) $integer);

        impl<const PRECISION: u8, const SCALE: u8> $name<PRECISION, SCALE> {
            pub(crate) const CHECK: () = assert!(matches!(PRECISION, $precisions) && SCALE <= PRECISION, $message);

            /// The number `unscaled / 10^SCALE`, or `None` if it has more than `PRECISION` digits.
            #[inline]
            pub const fn from_unscaled(unscaled: $integer) -> Option<Self> {
                let () = Self::CHECK;
                if fits_precision(unscaled as i128, PRECISION) { Some(Self(unscaled)) } else { None }
            }

            /// The number times `10^SCALE`.
            #[inline(always)]
            pub const fn unscaled(self) -> $integer {
                self.0
            }
        }

        impl<const PRECISION: u8, const SCALE: u8> fmt::Display for $name<PRECISION, SCALE> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let scale = usize::from(SCALE);
                let mut digits = format!("{:01$}", self.0.unsigned_abs(), scale + 1);
                if scale > 0 {
                    digits.insert(digits.len() - scale, '.');
                }
                f.pad_integral(self.0 >= 0, "", &digits)
            }
        }

        impl<const PRECISION: u8, const SCALE: u8> fmt::Debug for $name<PRECISION, SCALE> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

decimal! {
    /// A `decimal(PRECISION, SCALE)` of 1 to 18 digits.
    Decimal(i64), 1..=MAX_NARROW_PRECISION,
    "a Decimal has 1 to 18 digits (WideDecimal has more), and a scale no larger than that"
}

decimal! {
    /// A `decimal(PRECISION, SCALE)` of 19 to 38 digits.
    WideDecimal(i128), 19..=MAX_PRECISION,
    "a WideDecimal has 19 to 38 digits (Decimal has fewer), and a scale no larger than that"
}

#[inline]
pub(crate) const fn fits_precision(unscaled: i128, precision: u8) -> bool {
    unscaled.unsigned_abs() < 10_u128.pow(precision as u32)
}

/// The length of the shortest two's complement form.
#[inline]
pub(crate) fn wide_len(unscaled: i128) -> usize {
    let magnitude = if unscaled < 0 { !unscaled } else { unscaled };
    (128 - magnitude.leading_zeros() as usize) / 8 + 1
}

#[inline]
pub(crate) fn write_wide(unscaled: i128, out: &mut [u8]) {
    out.copy_from_slice(&unscaled.to_be_bytes()[WIDE - out.len()..]);
}

#[inline]
pub(crate) fn read_wide(bytes: &[u8]) -> i128 {
    let mut extended = [if bytes[0] < 0x80 { 0 } else { 0xff }; WIDE];
    extended[WIDE - bytes.len()..].copy_from_slice(bytes);
    i128::from_be_bytes(extended)
}

/// A calendar `interval`. Its parts are independent, since months and days vary in length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Interval {
    /// Whole months.
    pub months: i32,
    /// Whole days.
    pub days: i32,
    /// Microseconds.
    pub micros: i64,
}

impl Interval {
    #[inline]
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        Self {
            months: i32::from_le_bytes(bytes_at(bytes, 0)),
            days: i32::from_le_bytes(bytes_at(bytes, 4)),
            micros: i64::from_le_bytes(bytes_at(bytes, 8)),
        }
    }

    #[inline]
    pub(crate) fn encode(self, out: &mut [u8]) {
        out[..4].copy_from_slice(&self.months.to_le_bytes());
        out[4..8].copy_from_slice(&self.days.to_le_bytes());
        out[8..].copy_from_slice(&self.micros.to_le_bytes());
    }
}

/// A `variant`, as its two binary parts. They are stored, not interpreted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variant<'a> {
    /// The encoded value.
    pub value: &'a [u8],
    /// The dictionary of field names that the value refers to.
    pub metadata: &'a [u8],
}

impl<'a> Variant<'a> {
    pub(crate) fn decode(bytes: &'a [u8]) -> Self {
        let (value, metadata) = bytes[4..].split_at(read_u32(bytes, 0));
        Self { value, metadata }
    }

    pub(crate) fn encoded_len(self) -> usize {
        4 + self.value.len() + self.metadata.len()
    }

    pub(crate) fn encode(self, out: &mut [u8]) {
        write_u32(out, 0, self.value.len());
        let (value, metadata) = out[4..].split_at_mut(self.value.len());
        value.copy_from_slice(self.value);
        metadata.copy_from_slice(self.metadata);
    }
}
