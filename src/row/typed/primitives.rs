//! Records with no parts: numbers, dates, decimals, strings, binary, and `Option` of any record.

use std::str::from_utf8_unchecked;
use std::sync::Arc;

use crate::row::copy::copy_bytes;
use crate::row::layout::{Slot, WIDE, bytes_at};
use crate::row::scalar::{read_wide, wide_len, write_wide};
use crate::row::{Cell, DataType, Date, Decimal, Interval, Timestamp, WideDecimal};

use super::{Element, Migration, NotNull, Record, allocation_size};

/// Implements [`Record`] for a `Copy` type that is its own view.
macro_rules! by_value {
    (
        [$($generics:tt)*] $rust:ty, $slot:expr, $data_type:expr,
        len: |$measured:pat_param| $len:expr,
        write: |$value:ident, $out:ident| $write:expr,
        read: |$bytes:ident| $read:expr
        $(, holds: |$checked:ident| $holds:expr, is_plain: $is_plain:expr)?
    ) => {
        impl<$($generics)*> NotNull for $rust {}

        // SAFETY: the slot is the data type's, `write` fills it, and `read` checks its bounds.
        unsafe impl<$($generics)*> Record for $rust {
            type View<'a> = Self;
            const SLOT: Slot = $slot;
            $(const IS_PLAIN: bool = $is_plain && cfg!(target_endian = "little");)?

            #[inline(always)]
            fn view(&self) -> Self {
                *self
            }

            #[inline(always)]
            fn from_view(view: Self) -> Self {
                view
            }

            fn data_type() -> DataType {
                $data_type
            }

            $(fn holds(cell: Cell<'_>) -> bool {
                cell.bytes().is_none_or(|$checked| $holds)
            })?

            #[inline(always)]
            fn payload_len($measured: Self) -> usize {
                $len
            }

            #[inline(always)]
            fn write($value: Self, $out: &mut [u8]) {
                $write
            }

            #[inline(always)]
            unsafe fn read(bytes: Option<&[u8]>) -> Self {
                let $bytes = bytes.unwrap_or_default();
                $read
            }
        }
    };
}

/// A type that is stored as a little-endian number.
macro_rules! fixed {
    (is_plain: $is_plain:expr; $([$($generics:tt)*] $rust:ty as $stored:ty, $data_type:expr, |$value:ident| $to:expr, $from:expr;)*) => {$(
        by_value! {
            [$($generics)*] $rust, Slot::Fixed(size_of::<$stored>() as u8), $data_type,
            len: |_| 0,
            write: |$value, out| out.copy_from_slice(&<$stored>::to_le_bytes($to)),
            read: |bytes| {
                let $value = <$stored>::from_le_bytes(bytes_at(bytes, 0));
                $from
            },
            holds: |bytes| {
                let $value = <$stored>::from_le_bytes(bytes_at(bytes, 0));
                let $value: Self = $from;
                <$stored>::to_le_bytes($to) == bytes
            },
            is_plain: $is_plain
        }
    )*};
}

/// A type that is stored as a decimal of more than 18 digits.
macro_rules! wide {
    ($([$($generics:tt)*] $rust:ty, $data_type:expr, |$value:ident| $to:expr, $from:expr;)*) => {$(
        by_value! {
            [$($generics)*] $rust, Slot::WideDecimal, $data_type,
            len: |$value| wide_len($to),
            write: |$value, out| write_wide($to, out),
            read: |bytes| {
                let $value = read_wide(bytes);
                $from
            },
            holds: |bytes| {
                let $value = read_wide(bytes);
                let $value: Self = $from;
                i128::eq(&$to, &read_wide(bytes))
            },
            is_plain: false
        }
    )*};
}

fixed! {
    is_plain: true;
    [] i8 as i8, DataType::Int8, |value| value, value;
    [] i16 as i16, DataType::Int16, |value| value, value;
    [] i32 as i32, DataType::Int32, |value| value, value;
    [] i64 as i64, DataType::Int64, |value| value, value;
    [] isize as i64, DataType::Int64, |value| value as i64, value as isize;
    [] f32 as f32, DataType::Float32, |value| value, value;
    [] f64 as f64, DataType::Float64, |value| value, value;
}

fixed! {
    is_plain: false;
    [] bool as u8, DataType::Boolean, |value| value.into(), value != 0;
    [] u8 as i16, DataType::Int16, |value| value.into(), value as u8;
    [] u16 as i32, DataType::Int32, |value| value.into(), value as u16;
    [] u32 as i64, DataType::Int64, |value| value.into(), value as u32;
    [] char as u32, DataType::Int32, |value| value.into(), char::from_u32(value).unwrap_or(char::REPLACEMENT_CHARACTER);
    [] Date as i32, DataType::Date, |value| value.0, Date(value);
    [] Timestamp as i64, DataType::Timestamp, |value| value.0, Timestamp(value);
    [const P: u8, const S: u8] Decimal<P, S> as i64, { let () = Self::CHECK; DataType::Decimal(P, S) }, |value| value.0, Self(value);
}

wide! {
    [] u64, DataType::Decimal(20, 0), |value| value.into(), value as u64;
    [] usize, DataType::Decimal(20, 0), |value| value as i128, value as usize;
    [const P: u8, const S: u8] WideDecimal<P, S>, { let () = Self::CHECK; DataType::Decimal(P, S) }, |value| value.0, Self(value);
}

by_value! {
    [] Interval, Slot::Interval, DataType::CalendarInterval,
    len: |_| WIDE,
    write: |value, out| value.encode(out),
    read: |bytes| Interval::decode(bytes)
}

macro_rules! elements {
    ($($rust:ty),*) => {$(impl Element for $rust {})*};
}

elements!(
    bool,
    i8,
    i16,
    i32,
    i64,
    isize,
    u16,
    u32,
    u64,
    usize,
    char,
    f32,
    f64,
    Date,
    Timestamp,
    Interval,
    String,
    Box<str>,
    Arc<str>,
    Vec<u8>
);
impl<const P: u8, const S: u8> Element for Decimal<P, S> {}
impl<const P: u8, const S: u8> Element for WideDecimal<P, S> {}

/// A type whose payload is its bytes.
macro_rules! bytes {
    ($rust:ty, $borrowed:ty, $data_type:expr, $read:ident, |$this:ident| $allocated:expr) => {
        impl NotNull for $rust {}

        // SAFETY: the payload is the value's bytes, which for a `String` are UTF-8.
        unsafe impl Record for $rust {
            type View<'a> = &'a $borrowed;
            const SLOT: Slot = Slot::Variable;

            #[inline(always)]
            fn view(&self) -> &$borrowed {
                self
            }

            #[inline]
            fn from_view(view: &$borrowed) -> Self {
                view.into()
            }

            fn data_type() -> DataType {
                $data_type
            }

            #[inline(always)]
            fn heap_size(&self) -> usize {
                let $this = self;
                allocation_size($allocated)
            }

            #[inline(always)]
            fn payload_len(view: &$borrowed) -> usize {
                view.len()
            }

            #[inline(always)]
            fn write(view: &$borrowed, out: &mut [u8]) {
                copy_bytes(out, view.as_ref());
            }

            #[inline(always)]
            unsafe fn read(bytes: Option<&[u8]>) -> &$borrowed {
                // SAFETY: the caller promises that strings are UTF-8.
                unsafe { $read(bytes.unwrap_or_default()) }
            }
        }
    };
}

/// Has the signature of `from_utf8_unchecked`, and needs no promise.
#[inline(always)]
unsafe fn as_binary(bytes: &[u8]) -> &[u8] {
    bytes
}

bytes!(Vec<u8>, [u8], DataType::Binary, as_binary, |bytes| bytes.capacity());
bytes!(String, str, DataType::String, from_utf8_unchecked, |text| text.capacity());
bytes!(Box<str>, str, DataType::String, from_utf8_unchecked, |text| text.len());
// It is charged in full to each value that shares it, with its two counts.
bytes!(Arc<str>, str, DataType::String, from_utf8_unchecked, |text| 16 + text.len());

impl<const N: usize> NotNull for [u8; N] {}
impl<const N: usize> Element for [u8; N] {}

// SAFETY: the payload is the value's bytes, and `read` checks their number.
unsafe impl<const N: usize> Record for [u8; N] {
    type View<'a> = &'a [u8; N];
    const SLOT: Slot = Slot::Variable;

    #[inline(always)]
    fn view(&self) -> &Self {
        self
    }

    #[inline(always)]
    fn from_view(view: &Self) -> Self {
        *view
    }

    fn data_type() -> DataType {
        DataType::Binary
    }

    fn holds(cell: Cell<'_>) -> bool {
        cell.bytes().is_none_or(|bytes| bytes.len() == N)
    }

    #[inline(always)]
    fn payload_len(_: &Self) -> usize {
        N
    }

    #[inline(always)]
    fn write(view: &Self, out: &mut [u8]) {
        out.copy_from_slice(view);
    }

    #[inline(always)]
    unsafe fn read(bytes: Option<&[u8]>) -> &Self {
        bytes.unwrap_or_default().try_into().expect("it was written or validated")
    }
}

impl<T: NotNull> Element for Option<T> {}

// SAFETY: a value is stored as `T` stores it, and `None` as a null.
unsafe impl<T: NotNull> Record for Option<T> {
    type View<'a> = Option<T::View<'a>>;
    const SLOT: Slot = T::SLOT;
    const NULLABLE: bool = true;
    const DEPTH: usize = T::DEPTH;
    const SKIPS: bool = T::SKIPS;

    #[inline(always)]
    fn view(&self) -> Self::View<'_> {
        self.as_ref().map(T::view)
    }

    #[inline]
    fn from_view(view: Self::View<'_>) -> Self {
        view.map(T::from_view)
    }

    fn data_type() -> DataType {
        T::data_type()
    }

    fn migration(stored: &DataType) -> Option<Migration> {
        T::migration(stored)
    }

    fn holds(cell: Cell<'_>) -> bool {
        T::holds(cell)
    }

    #[inline(always)]
    fn heap_size(&self) -> usize {
        self.as_ref().map_or(0, T::heap_size)
    }

    #[inline(always)]
    fn is_null(view: Self::View<'_>) -> bool {
        view.is_none_or(T::is_null)
    }

    #[inline(always)]
    fn payload_len(view: Self::View<'_>) -> usize {
        view.map_or(0, T::payload_len)
    }

    #[inline(always)]
    fn write(view: Self::View<'_>, out: &mut [u8]) {
        if let Some(view) = view {
            T::write(view, out);
        }
    }

    #[inline(always)]
    unsafe fn read(bytes: Option<&[u8]>) -> Self::View<'_> {
        // SAFETY: bytes that are present are a valid `T`.
        bytes.map(|bytes| unsafe { T::read(Some(bytes)) })
    }
}
