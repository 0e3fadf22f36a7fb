//! The constants of a filter.

use crate::row::{Date, Decimal, Timestamp, WideDecimal, typed};

/// A constant that a column is compared with. It is made with `into` from a number, `bool`, string, byte string,
/// [`Date`], [`Timestamp`] or decimal; from a derived enum with no data, a `Duration`, a UUID, or a time of chrono's
/// or jiff's, for a field of that type; or from an `Option` of one, whose `None` is SQL's `NULL`.
///
/// Numbers compare by their value, whatever their types: `0.05` equals the decimal 0.05, and `2.5` equals no integer.
/// Against a date, time or interval, an integer is the count that the column stores.
#[derive(Debug, Clone, PartialEq)]
pub struct Literal(pub(super) Constant);

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Constant {
    Null,
    Bool(bool),
    /// The first number times ten to the power of the second.
    Exact(i128, i32),
    Float(f64),
    /// Nanoseconds since 1970.
    Instant(i128),
    Bytes(Vec<u8>),
}

pub(super) const NANOS_IN_DAY: i128 = 86_400_000_000_000;

impl Literal {
    /// The number `unscaled / 10^scale`, for a decimal whose scale is known only at run time.
    pub fn decimal(unscaled: i128, scale: i8) -> Self {
        Self(Constant::Exact(unscaled, -i32::from(scale)))
    }

    #[cfg(feature = "internals")]
    pub(crate) fn instant(nanos: i128) -> Self {
        Self(Constant::Instant(nanos))
    }
}

macro_rules! literals {
    ($($($type:ty),+ => |$value:ident| $constant:expr;)*) => {
        $($(impl From<$type> for Literal {
            fn from($value: $type) -> Self {
                Self($constant)
            }
        })+)*
    };
}

literals! {
    bool => |value| Constant::Bool(value);
    i8, i16, i32, i64, u8, u16, u32, u64 => |value| Constant::Exact(value.into(), 0);
    i128 => |value| Constant::Exact(value, 0);
    f32 => |value| Constant::Float(value.into());
    f64 => |value| Constant::Float(value);
    &str, String, &[u8] => |value| Constant::Bytes(value.into());
    Vec<u8> => |value| Constant::Bytes(value);
    Date => |value| Constant::Instant(i128::from(value.0) * NANOS_IN_DAY);
    Timestamp => |value| Constant::Instant(i128::from(value.0) * 1000);
}

impl<const PRECISION: u8, const SCALE: u8> From<Decimal<PRECISION, SCALE>> for Literal {
    fn from(value: Decimal<PRECISION, SCALE>) -> Self {
        Self::decimal(value.unscaled().into(), SCALE.cast_signed())
    }
}

impl<const PRECISION: u8, const SCALE: u8> From<WideDecimal<PRECISION, SCALE>> for Literal {
    fn from(value: WideDecimal<PRECISION, SCALE>) -> Self {
        Self::decimal(value.unscaled(), SCALE.cast_signed())
    }
}

impl<const N: usize> From<[u8; N]> for Literal {
    fn from(value: [u8; N]) -> Self {
        value.to_vec().into()
    }
}

impl<T: typed::Constant<Stored: Into<Literal>>> From<T> for Literal {
    fn from(value: T) -> Self {
        value.stored().into()
    }
}

impl<T: Into<Literal>> From<Option<T>> for Literal {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self(Constant::Null), Into::into)
    }
}

impl Constant {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Exact(..) | Self::Float(_) => "a number",
            Self::Instant(_) => "a date or timestamp",
            Self::Bytes(_) => "a string",
        }
    }
}
