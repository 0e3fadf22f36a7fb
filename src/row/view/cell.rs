//! [`Cell`], one encoded value, and the Rust types that it can be read as.

use std::fmt;

use crate::row::encode::Datum;
use crate::row::layout::{Slot, bytes_at, map_arrays};
use crate::row::scalar::{read_wide, wide_len, write_wide};
use crate::row::types::Physical;
use crate::row::{DataType, Date, Interval, RowError, Timestamp, Variant, validate};

use self::sealed::Checked;
use super::{Array, Map, Row, Value};

/// One field of a row or element of an array, still encoded.
///
/// Wrapped in [`Value::Encoded`], it is copied into another row without being decoded.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    data_type: &'a DataType,
    bytes: Option<&'a [u8]>,
    /// Every string in `bytes` is known to be UTF-8.
    all_utf8: bool,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub(in crate::row) fn new(data_type: &'a DataType, bytes: Option<&'a [u8]>, all_utf8: bool) -> Self {
        Self { data_type, bytes, all_utf8 }
    }

    /// The type of the value.
    #[inline]
    pub fn data_type(self) -> &'a DataType {
        self.data_type
    }

    /// Whether the value is null.
    #[inline]
    pub fn is_null(self) -> bool {
        self.bytes.is_none()
    }

    /// Reads the value as `T`, or `None` if it is null.
    ///
    /// # Errors
    /// The type does not match, whether or not this value is null; or `T` is `&str` and the string
    /// is not UTF-8.
    #[inline(always)]
    pub fn get<T: FromCell<'a>>(self) -> Result<Option<T>, RowError> {
        if !T::reads(self.data_type) {
            return Err(wrong_type(self.data_type, std::any::type_name::<T>()));
        }
        self.bytes.map(|bytes| T::decode(Checked { cell: self, bytes })).transpose()
    }

    /// Decodes the value. Only arrays, maps and structs allocate.
    pub fn to_value(self) -> Value<'a> {
        let Some(bytes) = self.bytes else { return Value::Null };
        match self.data_type {
            DataType::String => self.text(bytes).map_or(Value::Bytes(bytes), Value::Str),
            DataType::Array { element, .. } => {
                Value::Array(self.array(element, bytes).iter().map(Cell::to_value).collect())
            }
            DataType::Map { key, value, .. } => Value::Map(
                self.map(key, value, bytes).iter().map(|(key, value)| (key.to_value(), value.to_value())).collect(),
            ),
            DataType::Struct(schema) => Value::Struct(Row::spark(bytes, schema, self.all_utf8).to_values()),
            scalar => match scalar.physical() {
                Physical::Bool => Value::Bool(bytes[0] != 0),
                Physical::I8 => Value::I8(bytes[0] as i8),
                Physical::I16 => Value::I16(i16::from_le_bytes(bytes_at(bytes, 0))),
                Physical::I32 => Value::I32(i32::from_le_bytes(bytes_at(bytes, 0))),
                Physical::I64 => Value::I64(i64::from_le_bytes(bytes_at(bytes, 0))),
                Physical::F32 => Value::F32(f32::from_le_bytes(bytes_at(bytes, 0))),
                Physical::F64 => Value::F64(f64::from_le_bytes(bytes_at(bytes, 0))),
                Physical::Decimal => Value::Decimal(self.unscaled(bytes)),
                Physical::Interval => Value::Interval(Interval::decode(bytes)),
                Physical::Variant => Value::Variant(Variant::decode(bytes)),
                _ => Value::Bytes(bytes),
            },
        }
    }

    #[inline]
    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        self.bytes
    }

    /// The elements of an array, the fields of a struct, or a map's keys followed by its values.
    #[inline]
    pub(crate) fn children(self) -> impl Iterator<Item = Cell<'a>> {
        let (mut arrays, mut row) = ([None, None], None);
        match (self.data_type, self.bytes) {
            (DataType::Array { element, .. }, Some(bytes)) => arrays[0] = Some(self.array(element, bytes)),
            (DataType::Map { key, value, .. }, Some(bytes)) => {
                let map = self.map(key, value, bytes);
                arrays = [Some(map.keys()), Some(map.values())];
            }
            (DataType::Struct(schema), Some(bytes)) => row = Some(Row::spark(bytes, schema, self.all_utf8)),
            _ => {}
        }
        arrays.into_iter().flatten().flat_map(Array::iter).chain(row.into_iter().flat_map(Row::cells))
    }

    pub(in crate::row) fn is_all_utf8(self) -> bool {
        self.all_utf8 || self.bytes.is_none_or(|bytes| validate::payload(bytes, self.data_type) == Ok(true))
    }

    #[inline]
    pub(crate) fn unscaled(self, bytes: &[u8]) -> i128 {
        match self.data_type.slot() {
            Slot::WideDecimal => read_wide(bytes),
            _ => i64::from_le_bytes(bytes_at(bytes, 0)).into(),
        }
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn text(self, bytes: &'a [u8]) -> Result<&'a str, RowError> {
        if self.all_utf8 {
            // SAFETY: `bytes` is this cell's string. The flag is set only by the validator, which
            // checked each string, and by writers that were given nothing but UTF-8.
            return Ok(unsafe { std::str::from_utf8_unchecked(bytes) });
        }
        simdutf8::basic::from_utf8(bytes).map_err(|_| RowError::NotUtf8)
    }

    fn array(self, element: &'a DataType, bytes: &'a [u8]) -> Array<'a> {
        Array::new(element, bytes, self.all_utf8)
    }

    fn map(self, key: &'a DataType, value: &'a DataType, bytes: &'a [u8]) -> Map<'a> {
        let (keys, values) = map_arrays(bytes);
        Map::new(self.array(key, keys), self.array(value, values))
    }
}

#[cold]
fn wrong_type(stored: &DataType, requested: &'static str) -> RowError {
    RowError::WrongType { stored: stored.to_string(), requested }
}

impl Datum for Cell<'_> {
    #[inline]
    fn slot(&self) -> Slot {
        self.data_type.slot()
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.bytes.is_none()
    }

    #[inline]
    fn payload_len(&self) -> usize {
        let bytes = self.bytes.unwrap_or_default();
        if self.slot() == Slot::WideDecimal { wide_len(read_wide(bytes)) } else { bytes.len() }
    }

    #[inline]
    fn write(&self, out: &mut [u8]) {
        let bytes = self.bytes.unwrap_or_default();
        if self.slot() == Slot::WideDecimal { write_wide(read_wide(bytes), out) } else { out.copy_from_slice(bytes) }
    }
}

impl fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_value().fmt(f)
    }
}

/// A Rust type that a [`Cell`] can be read as without copying.
///
/// | Rust | column types |
/// | --- | --- |
/// | `bool`, `i8`, `i16`, `f32`, `f64` | `boolean`, `tinyint`, `smallint`, `float`, `double` |
/// | `i32` | `int`, `date`, year-month intervals |
/// | `i64` | `bigint`, timestamps, `time`, day-time intervals, decimals of up to 18 digits (unscaled) |
/// | `i128` | any decimal (unscaled) |
/// | `&str` | `string` |
/// | `&[u8]` | `string`, `binary` |
/// | [`Date`], [`Timestamp`], [`Interval`], [`Variant`] | `date`, `timestamp`, `interval`, `variant` |
/// | [`Array`], [`Map`], [`Row`] | `array`, `map`, `struct` |
pub trait FromCell<'a>: Sized + sealed::Decode<'a> {}

mod sealed {
    use super::{Cell, DataType, RowError};

    /// A cell whose type has been checked, and its bytes. Only [`Cell::get`] makes one.
    pub struct Checked<'a> {
        pub(super) cell: Cell<'a>,
        pub(super) bytes: &'a [u8],
    }

    pub trait Decode<'a>: Sized {
        fn reads(data_type: &DataType) -> bool;
        fn decode(checked: Checked<'a>) -> Result<Self, RowError>;
    }
}

macro_rules! from_cell {
    ($($rust:ty: $types:pat => |$cell:pat_param, $bytes:ident| $decode:expr;)*) => {$(
        impl<'a> FromCell<'a> for $rust {}

        impl<'a> sealed::Decode<'a> for $rust {
            #[inline(always)]
            fn reads(data_type: &DataType) -> bool {
                matches!(data_type, $types)
            }

            #[inline(always)]
            fn decode(checked: Checked<'a>) -> Result<Self, RowError> {
                let ($cell, $bytes) = (checked.cell, checked.bytes);
                Ok($decode)
            }
        }
    )*};
}

from_cell! {
    bool: DataType::Boolean => |_, bytes| bytes[0] != 0;
    i8: DataType::Int8 | DataType::Enum(_) => |_, bytes| bytes[0] as i8;
    i16: DataType::Int16 => |_, bytes| i16::from_le_bytes(bytes_at(bytes, 0));
    i32: DataType::Int32 | DataType::Date | DataType::YearMonthInterval => |_, bytes| i32::from_le_bytes(bytes_at(bytes, 0));
    i64: DataType::Int64 | DataType::Timestamp | DataType::TimestampNtz | DataType::Time(_) | DataType::DayTimeInterval
        | DataType::Decimal(..=crate::row::scalar::MAX_NARROW_PRECISION, _) => |_, bytes| i64::from_le_bytes(bytes_at(bytes, 0));
    i128: DataType::Decimal(..) => |cell, bytes| cell.unscaled(bytes);
    f32: DataType::Float32 => |_, bytes| f32::from_le_bytes(bytes_at(bytes, 0));
    f64: DataType::Float64 => |_, bytes| f64::from_le_bytes(bytes_at(bytes, 0));
    &'a str: DataType::String => |cell, bytes| cell.text(bytes)?;
    &'a [u8]: DataType::String | DataType::Binary => |_, bytes| bytes;
    Date: DataType::Date => |_, bytes| Date(i32::from_le_bytes(bytes_at(bytes, 0)));
    Timestamp: DataType::Timestamp => |_, bytes| Timestamp(i64::from_le_bytes(bytes_at(bytes, 0)));
    Interval: DataType::CalendarInterval => |_, bytes| Interval::decode(bytes);
    Variant<'a>: DataType::Variant => |_, bytes| Variant::decode(bytes);
    Array<'a>: DataType::Array { .. } => |cell, bytes| match cell.data_type {
        DataType::Array { element, .. } => cell.array(element, bytes),
        other => return Err(wrong_type(other, "Array")),
    };
    Map<'a>: DataType::Map { .. } => |cell, bytes| match cell.data_type {
        DataType::Map { key, value, .. } => cell.map(key, value, bytes),
        other => return Err(wrong_type(other, "Map")),
    };
    Row<'a>: DataType::Struct(_) => |cell, bytes| match cell.data_type {
        DataType::Struct(schema) => Row::spark(bytes, schema, cell.all_utf8),
        other => return Err(wrong_type(other, "Row")),
    };
}
