//! [`Value`], a decoded value: checking it against a column type, and encoding it.

use crate::row::encode::{self, Datum, Fields, Sink};
use crate::row::layout::{Geometry, Slot, WIDE};
use crate::row::scalar::{fits_precision, wide_len, write_wide};
use crate::row::types::Physical;
use crate::row::{DataType, Date, Field, Interval, RowError, Schema, Timestamp, Variant};

use super::Cell;

/// A value for a column of a run-time schema.
///
/// Variants name how a value is held, not what it means: `I32` is also for dates and year-month
/// intervals, and `I64` for timestamps, times and day-time intervals.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Value<'a> {
    /// SQL NULL.
    Null,
    /// A `boolean`.
    Bool(bool),
    /// A `tinyint`.
    I8(i8),
    /// A `smallint`.
    I16(i16),
    /// An `int`, `date` or year-month interval.
    I32(i32),
    /// A `bigint`, timestamp, `time` or day-time interval.
    I64(i64),
    /// A `float`.
    F32(f32),
    /// A `double`.
    F64(f64),
    /// The unscaled value of a decimal.
    Decimal(i128),
    /// A calendar `interval`.
    Interval(Interval),
    /// A `string`.
    Str(&'a str),
    /// A `binary`, or a `string` in any encoding.
    Bytes(&'a [u8]),
    /// A `variant`.
    Variant(Variant<'a>),
    /// An `array`.
    Array(Vec<Value<'a>>),
    /// A `map`.
    Map(Vec<(Value<'a>, Value<'a>)>),
    /// A `struct`: one value for each field.
    Struct(Vec<Value<'a>>),
    /// A value of another row, copied as it is. Its type must equal the column's.
    Encoded(Cell<'a>),
}

macro_rules! value_from {
    ($($rust:ty => |$value:ident| $convert:expr;)*) => {$(
        impl<'a> From<$rust> for Value<'a> {
            #[inline]
            fn from($value: $rust) -> Self {
                $convert
            }
        }
    )*};
}

value_from! {
    bool => |value| Self::Bool(value);
    i8 => |value| Self::I8(value);
    i16 => |value| Self::I16(value);
    i32 => |value| Self::I32(value);
    i64 => |value| Self::I64(value);
    f32 => |value| Self::F32(value);
    f64 => |value| Self::F64(value);
    Date => |value| Self::I32(value.0);
    Timestamp => |value| Self::I64(value.0);
    Interval => |value| Self::Interval(value);
    &'a str => |value| Self::Str(value);
    &'a [u8] => |value| Self::Bytes(value);
    Variant<'a> => |value| Self::Variant(value);
    Cell<'a> => |value| Self::Encoded(value);
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Two values are equal if they would be stored the same, so floats compare by their bits.
impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Encoded(cell), value) | (value, Self::Encoded(cell)) => cell.to_value() == *value,
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::I8(a), Self::I8(b)) => a == b,
            (Self::I16(a), Self::I16(b)) => a == b,
            (Self::I32(a), Self::I32(b)) => a == b,
            (Self::I64(a), Self::I64(b)) => a == b,
            (Self::F32(a), Self::F32(b)) => a.to_bits() == b.to_bits(),
            (Self::F64(a), Self::F64(b)) => a.to_bits() == b.to_bits(),
            (Self::Decimal(a), Self::Decimal(b)) => a == b,
            (Self::Interval(a), Self::Interval(b)) => a == b,
            (Self::Str(a), Self::Str(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::Str(text), Self::Bytes(bytes)) | (Self::Bytes(bytes), Self::Str(text)) => text.as_bytes() == *bytes,
            (Self::Variant(a), Self::Variant(b)) => a == b,
            (Self::Array(a), Self::Array(b)) | (Self::Struct(a), Self::Struct(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value<'_> {}

impl Value<'_> {
    #[inline]
    fn is_null(&self) -> bool {
        matches!(self, Self::Null) || matches!(self, Self::Encoded(cell) if cell.is_null())
    }

    /// Checks that the value fits `field`, and says whether all its strings are UTF-8.
    #[inline]
    pub(in crate::row) fn check_for(&self, field: &Field) -> Result<bool, RowError> {
        self.check(field.data_type(), field.is_nullable()).map_err(|reason| RowError::value(field.name(), reason))
    }

    fn check(&self, data_type: &DataType, nullable: bool) -> Result<bool, String> {
        if !nullable && self.is_null() {
            return Err(format!("null was given for {data_type} NOT NULL"));
        }
        let all = |so_far: bool, next: Result<bool, String>| Ok(so_far & next?);
        match (self, data_type) {
            (Self::Encoded(cell), _) if cell.data_type() == data_type => Ok(cell.is_all_utf8()),
            (Self::Bytes(bytes), DataType::String) => Ok(simdutf8::basic::from_utf8(bytes).is_ok()),
            (Self::Decimal(unscaled), DataType::Decimal(precision, _)) if !fits_precision(*unscaled, *precision) => {
                Err(format!("the unscaled value {unscaled} has too many digits for {data_type}"))
            }
            (Self::Array(values), DataType::Array { element, nullable }) => {
                values.iter().map(|value| value.check(element, *nullable)).try_fold(true, all)
            }
            (Self::Map(entries), DataType::Map { key, value, nullable }) => entries
                .iter()
                .flat_map(|entry| [entry.0.check(key, false), entry.1.check(value, *nullable)])
                .try_fold(true, all),
            (Self::Struct(values), DataType::Struct(schema)) if values.len() == schema.fields().len() => {
                let pairs = values.iter().zip(schema.fields());
                pairs.map(|(value, field)| value.check(field.data_type(), field.is_nullable())).try_fold(true, all)
            }
            _ => match (self, data_type.physical()) {
                (Self::Null, _)
                | (Self::Bool(_), Physical::Bool)
                | (Self::I8(_), Physical::I8)
                | (Self::I16(_), Physical::I16)
                | (Self::I32(_), Physical::I32)
                | (Self::I64(_), Physical::I64)
                | (Self::F32(_), Physical::F32)
                | (Self::F64(_), Physical::F64)
                | (Self::Decimal(_), Physical::Decimal)
                | (Self::Interval(_), Physical::Interval)
                | (Self::Str(_) | Self::Bytes(_), Physical::Bytes)
                | (Self::Variant(_), Physical::Variant) => Ok(true),
                _ => Err(format!("{} was given for {data_type}", self.describe())),
            },
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Encoded(cell) => format!("a value of type {}", cell.data_type()),
            Self::Struct(values) => format!("a struct of {} fields", values.len()),
            Self::Array(_) => "an array".to_owned(),
            Self::Map(_) => "a map".to_owned(),
            Self::Str(_) => "a string".to_owned(),
            Self::Bytes(_) | Self::Variant(_) => "a binary value".to_owned(),
            small => format!("{small:?}"),
        }
    }
}

/// A value that has passed [`Value::check`] for this type.
pub(in crate::row) struct CheckedValue<'a>(pub(in crate::row) &'a Value<'a>, pub(in crate::row) &'a DataType);

fn elements<'a>(
    values: impl ExactSizeIterator<Item = &'a Value<'a>>,
    data_type: &'a DataType,
) -> (Slot, impl ExactSizeIterator<Item = CheckedValue<'a>>) {
    (data_type.slot(), values.map(move |value| CheckedValue(value, data_type)))
}

impl Datum for CheckedValue<'_> {
    #[inline]
    fn slot(&self) -> Slot {
        self.1.slot()
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.0.is_null()
    }

    fn payload_len(&self) -> usize {
        match (self.0, self.1) {
            (Value::Str(text), _) => text.len(),
            (Value::Bytes(bytes), _) => bytes.len(),
            (Value::Decimal(unscaled), _) => wide_len(*unscaled),
            (Value::Interval(_), _) => WIDE,
            (Value::Variant(variant), _) => variant.encoded_len(),
            (Value::Encoded(cell), _) => cell.payload_len(),
            (Value::Array(values), DataType::Array { element, .. }) => {
                encode::array_len(elements(values.iter(), element))
            }
            (Value::Map(entries), DataType::Map { key, value, .. }) => encode::map_len(
                elements(entries.iter().map(|entry| &entry.0), key),
                elements(entries.iter().map(|entry| &entry.1), value),
            ),
            (Value::Struct(values), DataType::Struct(schema)) => encode::struct_len(&CheckedValues { values, schema }),
            _ => unreachable!("the value was checked against its type"),
        }
    }

    fn write(&self, out: &mut [u8]) {
        match (self.0, self.1) {
            (Value::Bool(value), _) => out[0] = u8::from(*value),
            (Value::I8(value), _) => out.copy_from_slice(&value.to_le_bytes()),
            (Value::I16(value), _) => out.copy_from_slice(&value.to_le_bytes()),
            (Value::I32(value), _) => out.copy_from_slice(&value.to_le_bytes()),
            (Value::I64(value), _) => out.copy_from_slice(&value.to_le_bytes()),
            (Value::F32(value), _) => out.copy_from_slice(&value.to_le_bytes()),
            (Value::F64(value), _) => out.copy_from_slice(&value.to_le_bytes()),
            (Value::Decimal(unscaled), _) if self.slot() == Slot::WideDecimal => write_wide(*unscaled, out),
            (Value::Decimal(unscaled), _) => out.copy_from_slice(&(*unscaled as i64).to_le_bytes()),
            (Value::Interval(interval), _) => interval.encode(out),
            (Value::Str(text), _) => out.copy_from_slice(text.as_bytes()),
            (Value::Bytes(bytes), _) => out.copy_from_slice(bytes),
            (Value::Variant(variant), _) => variant.encode(out),
            (Value::Encoded(cell), _) => cell.write(out),
            (Value::Array(values), DataType::Array { element, .. }) => {
                encode::write_array(elements(values.iter(), element), out);
            }
            (Value::Map(entries), DataType::Map { key, value, .. }) => encode::write_map(
                elements(entries.iter().map(|entry| &entry.0), key),
                elements(entries.iter().map(|entry| &entry.1), value),
                out,
            ),
            (Value::Struct(values), DataType::Struct(schema)) => {
                encode::write_struct(&CheckedValues { values, schema }, out)
            }
            _ => unreachable!("the value was checked against its type"),
        }
    }
}

/// The values of a row, each checked against its column.
pub(in crate::row) struct CheckedValues<'a> {
    values: &'a [Value<'a>],
    schema: &'a Schema,
}

impl<'a> CheckedValues<'a> {
    /// Checks the values against the schema. The flag that it returns says whether all the strings are UTF-8.
    pub(in crate::row) fn new(values: &'a [Value<'a>], schema: &'a Schema) -> Result<(Self, bool), RowError> {
        if values.len() != schema.fields().len() {
            return Err(RowError::ColumnCount { expected: schema.fields().len(), found: values.len() });
        }
        let mut all_utf8 = true;
        for (value, field) in values.iter().zip(schema.fields()) {
            all_utf8 &= value.check_for(field)?;
        }
        Ok((Self { values, schema }, all_utf8))
    }
}

impl Fields for CheckedValues<'_> {
    fn geometry(&self) -> Geometry {
        self.schema.geometry()
    }

    fn each(&self, sink: &mut impl Sink) {
        for (value, field) in self.values.iter().zip(self.schema.fields()) {
            sink.put(CheckedValue(value, field.data_type()));
        }
    }
}
