//! `Copy` types that no column has as they are, and that are stored exactly as another record.
//!
//! Times have nanoseconds and a range of many millennia. A `timestamp` would round them, so they are decimal seconds.

use std::time::Duration;

use crate::row::layout::Slot;
use crate::row::{Cell, DataType, WideDecimal};

use super::{Element, NotNull, Record, U64};

const BILLION: i128 = 1_000_000_000;

/// Seconds since 1970.
#[cfg(any(feature = "chrono", feature = "jiff"))]
type Instant = WideDecimal<22, 9>;
type Seconds = WideDecimal<29, 9>;

/// A record that a filter can compare a column with, by way of what it is stored as.
pub trait Constant {
    /// What a filter takes.
    type Stored;

    /// The value that a column has for it.
    fn stored(self) -> Self::Stored;
}

impl Constant for char {
    type Stored = u32;

    fn stored(self) -> u32 {
        self.into()
    }
}

impl Constant for U64 {
    type Stored = i64;

    fn stored(self) -> i64 {
        self.0.cast_signed()
    }
}

/// `$from` gives `None` for a stored value that no value of the type has.
macro_rules! converted {
    ($($rust:ty as $stored:ty $(: $data_type:expr)?, |$value:ident| $to:expr, $from:expr;)*) => {$(
        impl NotNull for $rust {}
        impl Element for $rust {}

        // SAFETY: it is written and read as the stored type, which has no strings, and has the slot of its column type.
        unsafe impl Record for $rust {
            type View<'a> = Self;
            const SLOT: Slot = <$stored>::SLOT;

            #[inline(always)]
            fn view(&self) -> Self {
                *self
            }

            #[inline(always)]
            fn from_view(view: Self) -> Self {
                view
            }

            fn data_type() -> DataType {
                None$(.or(Some($data_type)))?.unwrap_or_else(<$stored>::data_type)
            }

            fn holds(cell: Cell<'_>) -> bool {
                <$stored>::holds(cell)
                    && cell.bytes().is_none_or(|bytes| {
                        // SAFETY: the cell has this type's column type, and the stored type holds its value.
                        let $value = <$stored>::from_view(unsafe { <$stored>::read(Some(bytes)) });
                        Option::<Self>::is_some(&$from)
                    })
            }

            #[inline]
            fn payload_len($value: Self) -> usize {
                <$stored>::payload_len(<$stored>::view(&$to))
            }

            #[inline]
            fn write($value: Self, out: &mut [u8]) {
                <$stored>::write(<$stored>::view(&$to), out);
            }

            #[inline]
            unsafe fn read(bytes: Option<&[u8]>) -> Self {
                // SAFETY: the caller's promise.
                let $value = <$stored>::from_view(unsafe { <$stored>::read(bytes) });
                Option::expect($from, "it was written or validated")
            }
        }
    )*};
}

/// The same, for types whose stored values compare as they do.
macro_rules! comparable {
    ($($rust:ty as $stored:ty $(: $data_type:expr)?, |$value:ident| $to:expr, $from:expr;)*) => {$(
        converted! { $rust as $stored $(: $data_type)?, |$value| $to, $from; }

        impl Constant for $rust {
            type Stored = $stored;

            fn stored(self) -> $stored {
                let $value = self;
                $to
            }
        }
    )*};
}

/// Whole seconds, and the nanoseconds after them.
fn split<Whole: TryFrom<i128>>(nanos: i128) -> Option<(Whole, u32)> {
    Some((nanos.div_euclid(BILLION).try_into().ok()?, nanos.rem_euclid(BILLION) as u32))
}

// A decimal has 38 digits, and these have 39.
converted! {
    i128 as [u8; 16], |value| value.to_be_bytes(), Some(i128::from_be_bytes(value));
    u128 as [u8; 16], |value| value.to_be_bytes(), Some(u128::from_be_bytes(value));
}

comparable! {
    Duration as Seconds, |value| WideDecimal(value.as_nanos() as i128),
        split(value.0).map(|(seconds, nanos)| Duration::new(seconds, nanos));
}

#[cfg(feature = "chrono")]
mod of_chrono {
    use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Utc};

    use super::*;
    use crate::row::Date;

    /// chrono counts the nanoseconds of a leap second on past a billion. It is stored as the last moment before it.
    fn joined(seconds: i64, nanos: u32) -> i128 {
        i128::from(seconds) * BILLION + i128::from(nanos).min(BILLION - 1)
    }

    fn date_time(stored: Instant) -> Option<DateTime<Utc>> {
        split(stored.0).and_then(|(seconds, nanos)| DateTime::from_timestamp(seconds, nanos))
    }

    comparable! {
        NaiveDate as Date, |value| Date(value.to_epoch_days()), NaiveDate::from_epoch_days(value.0);
        NaiveTime as i64: DataType::Time(9),
            |value| joined(value.num_seconds_from_midnight().into(), value.nanosecond()) as i64,
            split(value.into()).and_then(|(seconds, nanos)| NaiveTime::from_num_seconds_from_midnight_opt(seconds, nanos));
        DateTime<Utc> as Instant,
            |value| WideDecimal(joined(value.timestamp(), value.timestamp_subsec_nanos())), date_time(value);
        NaiveDateTime as Instant, |value| value.and_utc().stored(), date_time(value).map(|time| time.naive_utc());
        TimeDelta as Seconds,
            |value| WideDecimal(i128::from(value.num_seconds()) * BILLION + i128::from(value.subsec_nanos())),
            split(value.0).and_then(|(seconds, nanos)| TimeDelta::new(seconds, nanos));
    }
}

#[cfg(feature = "jiff")]
mod of_jiff {
    use jiff::{SignedDuration, Timestamp, civil};

    use super::*;
    use crate::row::Date;

    const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

    fn after_epoch(nanos: i128) -> Option<civil::DateTime> {
        EPOCH.checked_add(SignedDuration::try_from_nanos_i128(nanos)?).ok()
    }

    comparable! {
        civil::Date as Date, |value| Date((value.duration_since(EPOCH.date()).as_hours() / 24) as i32),
            after_epoch(i128::from(value.0) * 86_400 * BILLION).map(civil::DateTime::date);
        civil::Time as i64: DataType::Time(9), |value| value.duration_since(civil::Time::MIN).as_nanos() as i64,
            civil::Time::MIN.checked_add(SignedDuration::from_nanos(value)).ok();
        civil::DateTime as Instant, |value| WideDecimal(value.duration_since(EPOCH).as_nanos()), after_epoch(value.0);
        Timestamp as Instant, |value| WideDecimal(value.as_nanosecond()),
            SignedDuration::try_from_nanos_i128(value.0).and_then(|since| Timestamp::from_duration(since).ok());
        SignedDuration as Seconds, |value| WideDecimal(value.as_nanos()), SignedDuration::try_from_nanos_i128(value.0);
    }
}

#[cfg(feature = "uuid")]
comparable! {
    uuid::Uuid as [u8; 16], |value| value.into_bytes(), Some(uuid::Uuid::from_bytes(value));
}

// Each value has a scale of its own, so no decimal column holds them all.
#[cfg(feature = "rust_decimal")]
converted! {
    rust_decimal::Decimal as [u8; 16], |value| value.serialize(), Some(rust_decimal::Decimal::deserialize(value));
}
