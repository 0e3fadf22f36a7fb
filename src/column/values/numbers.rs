//! Fixed-width values, and their keys.
//!
//! A key is an integer that stands for a value, bit for bit, and sorts as the value does. Encodings and filters work
//! on keys, so each is written once for all types.

use std::ops::Range;

use crate::column::simd::vectorized;

use super::Mask;

/// A type that a [`Column`](super::Column) holds a slice of: `bool`, `f32`, `f64`, `i8` to `i128`, or `u8` to `u64`.
pub trait Number: Stored {}

/// The working side of [`Number`]. It cannot be named, and so cannot be implemented, outside.
pub trait Stored: Copy + Default + 'static {
    /// Its key. That of an `i128` is its low half.
    fn key(self) -> i64;
    fn from_key(key: i64) -> Self;
    /// Reads the little-endian form, which `bytes` start with.
    fn read(bytes: &[u8]) -> Self;
    /// Writes the little-endian form at the start of `out`.
    fn write(self, out: &mut [u8]);
    fn slice(numbers: &Numbers) -> Option<&[Self]>;
}

macro_rules! numbers {
    ($($variant:ident($type:ty): $key:expr, $from_key:expr;)*) => {
        /// The values of a fixed-width column.
        #[derive(Debug, Clone)]
        pub enum Numbers {
            Bool(Vec<bool>),
            $($variant(Vec<$type>),)*
        }

        $(impl Number for $type {}

        impl Stored for $type {
            #[inline(always)]
            fn key(self) -> i64 {
                $key(self)
            }

            #[inline(always)]
            fn from_key(key: i64) -> Self {
                $from_key(key)
            }

            #[inline(always)]
            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytemuck::pod_read_unaligned(&bytes[..size_of::<Self>()]))
            }

            #[inline(always)]
            fn write(self, out: &mut [u8]) {
                out[..size_of::<Self>()].copy_from_slice(&self.to_le_bytes());
            }

            fn slice(numbers: &Numbers) -> Option<&[Self]> {
                if let Numbers::$variant(values) = numbers { Some(values) } else { None }
            }
        })*
    };
}

numbers! {
    I8(i8): i64::from, |key| key as i8;
    I16(i16): i64::from, |key| key as i16;
    I32(i32): i64::from, |key| key as i32;
    I64(i64): i64::from, i64::from;
    I128(i128): |value| value as i64, i128::from;
    U8(u8): i64::from, |key| key as u8;
    U16(u16): i64::from, |key| key as u16;
    U32(u32): i64::from, |key| key as u32;
    U64(u64): |value| value as i64 ^ i64::MIN, |key| (key ^ i64::MIN) as u64;
    F32(f32): |value: f32| i64::from(flip_32(value.to_bits() as i32)), |key| f32::from_bits(flip_32(key as i32) as u32);
    F64(f64): |value: f64| flip_64(value.to_bits() as i64), |key| f64::from_bits(flip_64(key) as u64);
}

/// The bits of a negative float count up as it falls. Inverting all but the sign puts them in order, and undoes itself.
#[inline(always)]
fn flip_64(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

#[inline(always)]
fn flip_32(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

impl Number for bool {}

impl Stored for bool {
    #[inline(always)]
    fn key(self) -> i64 {
        self.into()
    }

    #[inline(always)]
    fn from_key(key: i64) -> Self {
        key != 0
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    #[inline(always)]
    fn write(self, out: &mut [u8]) {
        out[0] = self.into();
    }

    fn slice(numbers: &Numbers) -> Option<&[Self]> {
        if let Numbers::Bool(values) = numbers { Some(values) } else { None }
    }
}

/// Evaluates `$body` with `$values` bound to the vector, whatever its type.
macro_rules! with_numbers {
    ($numbers:expr, $values:ident => $body:expr) => {
        with_numbers!($numbers, $values => $body, Bool I8 I16 I32 I64 I128 U8 U16 U32 U64 F32 F64)
    };
    ($numbers:expr, $values:ident => $body:expr, $($variant:ident)*) => {
        match $numbers {
            $($crate::column::values::Numbers::$variant($values) => $body,)*
        }
    };
}
pub(crate) use with_numbers;

impl Numbers {
    pub(crate) fn width(&self) -> usize {
        fn width<T>(_: &[T]) -> usize {
            size_of::<T>()
        }
        with_numbers!(self, values => width(values))
    }

    pub(crate) fn type_name(&self) -> &'static str {
        fn name<T>(_: &[T]) -> &'static str {
            std::any::type_name::<T>()
        }
        with_numbers!(self, values => name(values))
    }

    /// Whether each of these wide values is its own key, which has only 64 bits.
    pub(crate) fn fit_keys(values: &[i128]) -> bool {
        vectorized!(values.iter().fold(0, |high, &value| high | (value >> 64) as i64 ^ value.key() >> 63)) == 0
    }

    /// Zeroes the chosen rows of a vector that starts at row `first`.
    pub(crate) fn zero(&mut self, first: usize, rows: &Mask) {
        with_numbers!(self, values => rows.each(|row| values[first + row] = Default::default()));
    }

    #[inline(always)]
    pub(crate) fn append_keys(&self, rows: Range<usize>, keys: &mut Vec<i64>) {
        with_numbers!(self, values => keys.extend(values[rows].iter().map(|value| value.key())));
    }

    #[inline(always)]
    pub(crate) fn extend_from_keys(&mut self, keys: impl Iterator<Item = i64>) {
        #[inline(always)]
        fn extend<T: Stored>(values: &mut Vec<T>, keys: impl Iterator<Item = i64>) {
            values.extend(keys.map(T::from_key));
        }
        with_numbers!(self, values => extend(values, keys));
    }
}
