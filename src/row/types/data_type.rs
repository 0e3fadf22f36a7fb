//! The column types, how each is physically stored, and [`Field`], which names one.

use std::sync::Arc;

use crate::row::layout::Slot;
use crate::row::scalar::MAX_NARROW_PRECISION;

use super::Schema;

/// The type of a column: one of Spark SQL's. It prints and parses as Spark DDL.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// `void`: always null.
    Void,
    /// `boolean`.
    Boolean,
    /// `tinyint`.
    Int8,
    /// `smallint`.
    Int16,
    /// `int`.
    Int32,
    /// `bigint`.
    Int64,
    /// `float`, kept bit for bit.
    Float32,
    /// `double`, kept bit for bit.
    Float64,
    /// `date`: days since 1970-01-01, as an `i32`.
    Date,
    /// `timestamp`: microseconds since the epoch in UTC, as an `i64`.
    Timestamp,
    /// `timestamp_ntz`: microseconds since the epoch on a clock with no zone, as an `i64`.
    TimestampNtz,
    /// `time(p)`: nanoseconds since midnight as an `i64`, whatever the precision (0 to 9).
    Time(u8),
    /// `interval year to month` and its narrower spellings: months, as an `i32`.
    YearMonthInterval,
    /// `interval day to second` and its narrower spellings: microseconds, as an `i64`.
    DayTimeInterval,
    /// `interval`: an [`Interval`](crate::row::Interval).
    CalendarInterval,
    /// `decimal(precision, scale)`: the unscaled value, of at most 38 digits.
    Decimal(u8, u8),
    /// `string`: bytes that are usually, but not always, UTF-8.
    String,
    /// `binary`.
    Binary,
    /// `variant`: a [`Variant`](crate::row::Variant).
    Variant,
    /// `array<T>`.
    Array {
        /// The type of each element.
        element: Box<DataType>,
        /// Whether an element may be null.
        nullable: bool,
    },
    /// `map<K,V>`. Keys are never null, and keep the order they were written in.
    Map {
        /// The type of each key.
        key: Box<DataType>,
        /// The type of each value.
        value: Box<DataType>,
        /// Whether a value may be null.
        nullable: bool,
    },
    /// `struct<...>`.
    Struct(Schema),
    /// `enum(A,B)`, which Spark lacks: one of 1 to 256 names, as a byte that counts from 0. It is read as an `i8`, and
    /// is `Int8` in Arrow.
    Enum(Arc<[String]>),
}

/// How a type's values are held, with the meaning (date, duration, count) left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Physical {
    Void,
    Bool,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Decimal,
    Interval,
    Bytes,
    Variant,
    Array,
    Map,
    Struct,
}

impl DataType {
    /// An array whose elements may be null, as `array<T>` means in Spark.
    pub fn array(element: DataType) -> Self {
        Self::Array { element: Box::new(element), nullable: true }
    }

    /// A map whose values may be null, as `map<K,V>` means in Spark.
    pub fn map(key: DataType, value: DataType) -> Self {
        Self::Map { key: Box::new(key), value: Box::new(value), nullable: true }
    }

    #[inline]
    pub(crate) fn physical(&self) -> Physical {
        match self {
            Self::Void => Physical::Void,
            Self::Boolean => Physical::Bool,
            Self::Int8 | Self::Enum(_) => Physical::I8,
            Self::Int16 => Physical::I16,
            Self::Int32 | Self::Date | Self::YearMonthInterval => Physical::I32,
            Self::Int64 | Self::Timestamp | Self::TimestampNtz | Self::Time(_) | Self::DayTimeInterval => Physical::I64,
            Self::Float32 => Physical::F32,
            Self::Float64 => Physical::F64,
            Self::Decimal(..) => Physical::Decimal,
            Self::CalendarInterval => Physical::Interval,
            Self::String | Self::Binary => Physical::Bytes,
            Self::Variant => Physical::Variant,
            Self::Array { .. } => Physical::Array,
            Self::Map { .. } => Physical::Map,
            Self::Struct(_) => Physical::Struct,
        }
    }

    #[inline]
    pub(crate) fn slot(&self) -> Slot {
        match self.physical() {
            Physical::Void => Slot::Fixed(0),
            Physical::Bool | Physical::I8 => Slot::Fixed(1),
            Physical::I16 => Slot::Fixed(2),
            Physical::I32 | Physical::F32 => Slot::Fixed(4),
            Physical::I64 | Physical::F64 => Slot::Fixed(8),
            Physical::Decimal if matches!(self, Self::Decimal(..=MAX_NARROW_PRECISION, _)) => Slot::Fixed(8),
            Physical::Decimal => Slot::WideDecimal,
            Physical::Interval => Slot::Interval,
            Physical::Bytes | Physical::Variant | Physical::Array | Physical::Map | Physical::Struct => Slot::Variable,
        }
    }
}

/// A named column of a [`Schema`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Field {
    name: String,
    data_type: DataType,
    nullable: bool,
}

impl Field {
    /// Describes a column. Its type is checked when it joins a schema.
    pub fn new(name: impl Into<String>, data_type: DataType, nullable: bool) -> Self {
        Self { name: name.into(), data_type, nullable }
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The column's type.
    #[inline]
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// Whether the column may hold nulls.
    #[inline]
    pub fn is_nullable(&self) -> bool {
        self.nullable
    }
}
