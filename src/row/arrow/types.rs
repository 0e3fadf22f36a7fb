//! Which column type holds each Arrow type, and the reverse.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, make_array};
use arrow_cast::CastOptions;
use arrow_schema::{ArrowError, DataType as Arrow, Field as ArrowField, IntervalUnit, TimeUnit};

use crate::row::scalar::MAX_PRECISION;
use crate::row::{DataType, Field, MAX_DEPTH, Schema};

pub(super) fn row_type(arrow: &Arrow, depth: usize) -> Result<DataType, String> {
    if depth > MAX_DEPTH {
        return Err(format!("types nest more than {MAX_DEPTH} deep"));
    }
    let inner = |field: &ArrowField| row_type(field.data_type(), depth + 1);
    Ok(match arrow {
        Arrow::Null => DataType::Void,
        Arrow::Boolean => DataType::Boolean,
        Arrow::Int8 => DataType::Int8,
        Arrow::Int16 | Arrow::UInt8 => DataType::Int16,
        Arrow::Int32 | Arrow::UInt16 => DataType::Int32,
        Arrow::Int64 | Arrow::UInt32 | Arrow::Date64 => DataType::Int64,
        Arrow::Timestamp(TimeUnit::Nanosecond, _) | Arrow::Duration(TimeUnit::Nanosecond) => DataType::Int64,
        Arrow::UInt64 => DataType::Decimal(20, 0),
        Arrow::Float16 | Arrow::Float32 => DataType::Float32,
        Arrow::Float64 => DataType::Float64,
        Arrow::Date32 => DataType::Date,
        Arrow::Timestamp(_, Some(_)) => DataType::Timestamp,
        Arrow::Timestamp(_, None) => DataType::TimestampNtz,
        Arrow::Time32(unit) | Arrow::Time64(unit) => DataType::Time(digits(*unit) as u8),
        Arrow::Duration(_) => DataType::DayTimeInterval,
        Arrow::Interval(IntervalUnit::YearMonth) => DataType::YearMonthInterval,
        Arrow::Interval(IntervalUnit::DayTime) => DataType::CalendarInterval,
        Arrow::Interval(IntervalUnit::MonthDayNano) => {
            let parts = Schema::builder().required("months", DataType::Int32).required("days", DataType::Int32);
            DataType::Struct(parts.required("nanoseconds", DataType::Int64).build().map_err(|error| error.to_string())?)
        }
        Arrow::Decimal32(precision, scale)
        | Arrow::Decimal64(precision, scale)
        | Arrow::Decimal128(precision, scale)
        | Arrow::Decimal256(precision, scale)
            if *precision <= MAX_PRECISION =>
        {
            DataType::Decimal(*precision, u8::try_from(*scale).unwrap_or(0))
        }
        Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => DataType::String,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => DataType::Binary,
        Arrow::Dictionary(_, values) => row_type(values, depth + 1)?,
        Arrow::RunEndEncoded(_, values) => inner(values)?,
        Arrow::Struct(fields) => {
            // Arrow lets a required field be null under a null parent, so nested ones all may be.
            let fields: Vec<Field> = fields
                .iter()
                .map(|field| Ok(Field::new(field.name(), inner(field)?, true)))
                .collect::<Result<_, String>>()?;
            DataType::Struct(Schema::new(fields).map_err(|error| error.to_string())?)
        }
        Arrow::Map(entries, _) => match entries.data_type() {
            Arrow::Struct(pair) if pair.len() == 2 => DataType::map(inner(&pair[0])?, inner(&pair[1])?),
            other => return Err(format!("a map's entries cannot be {other}")),
        },
        _ => match list_element(arrow) {
            Some(element) => DataType::array(inner(element)?),
            None => return Err(format!("no row type holds every value of Arrow's {arrow}")),
        },
    })
}

pub(crate) fn arrow_field(name: &str, data_type: &DataType, nullable: bool) -> Arc<ArrowField> {
    let arrow = match data_type {
        DataType::Void => Arrow::Null,
        DataType::Boolean => Arrow::Boolean,
        DataType::Int8 | DataType::Enum(_) => Arrow::Int8,
        DataType::Int16 => Arrow::Int16,
        DataType::Int32 => Arrow::Int32,
        DataType::Int64 => Arrow::Int64,
        DataType::Float32 => Arrow::Float32,
        DataType::Float64 => Arrow::Float64,
        DataType::Date => Arrow::Date32,
        DataType::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        DataType::TimestampNtz => Arrow::Timestamp(TimeUnit::Microsecond, None),
        DataType::Time(_) => Arrow::Time64(TimeUnit::Nanosecond),
        DataType::YearMonthInterval => Arrow::Interval(IntervalUnit::YearMonth),
        DataType::DayTimeInterval => Arrow::Duration(TimeUnit::Microsecond),
        DataType::CalendarInterval => Arrow::Interval(IntervalUnit::MonthDayNano),
        DataType::Decimal(precision, scale) => Arrow::Decimal128(*precision, scale.cast_signed()),
        DataType::String => Arrow::Utf8,
        DataType::Binary => Arrow::Binary,
        DataType::Variant => {
            Arrow::Struct(["value", "metadata"].map(|part| arrow_field(part, &DataType::Binary, false)).into())
        }
        DataType::Array { element, nullable } => Arrow::List(arrow_field("item", element, *nullable)),
        DataType::Map { key, value, nullable } => {
            let pair = [arrow_field("key", key, false), arrow_field("value", value, *nullable)];
            Arrow::Map(Arc::new(ArrowField::new("entries", Arrow::Struct(pair.into()), false)), false)
        }
        DataType::Struct(schema) => Arrow::Struct(
            schema
                .fields()
                .iter()
                .map(|field| arrow_field(field.name(), field.data_type(), field.is_nullable()))
                .collect(),
        ),
    };
    Arc::new(ArrowField::new(name, arrow, nullable))
}

pub(super) fn list_element(arrow: &Arrow) -> Option<&Arc<ArrowField>> {
    match arrow {
        Arrow::List(element)
        | Arrow::LargeList(element)
        | Arrow::ListView(element)
        | Arrow::LargeListView(element)
        | Arrow::FixedSizeList(element, _) => Some(element),
        _ => None,
    }
}

/// The type with `Int32` in place of any narrower dictionary keys and run ends.
pub(super) fn with_wide_indexes(arrow: &Arrow) -> Arrow {
    let wide = |index: &Arrow| if index.primitive_width() < Some(4) { Arrow::Int32 } else { index.clone() };
    let retyped = |field: &ArrowField, arrow| Arc::new(field.clone().with_data_type(arrow));
    let inner = |field: &Arc<ArrowField>| retyped(field, with_wide_indexes(field.data_type()));
    match arrow {
        Arrow::Dictionary(keys, values) => Arrow::Dictionary(wide(keys).into(), with_wide_indexes(values).into()),
        Arrow::RunEndEncoded(ends, values) => {
            Arrow::RunEndEncoded(retyped(ends, wide(ends.data_type())), inner(values))
        }
        Arrow::List(element) => Arrow::List(inner(element)),
        Arrow::LargeList(element) => Arrow::LargeList(inner(element)),
        Arrow::ListView(element) => Arrow::ListView(inner(element)),
        Arrow::LargeListView(element) => Arrow::LargeListView(inner(element)),
        Arrow::FixedSizeList(element, size) => Arrow::FixedSizeList(inner(element), *size),
        Arrow::Map(entries, is_sorted) => Arrow::Map(inner(entries), *is_sorted),
        Arrow::Struct(fields) => Arrow::Struct(fields.iter().map(inner).collect()),
        _ => arrow.clone(),
    }
}

/// For Arrow's counts of time: their integer type, and how many of the row's units make one of theirs.
pub(super) fn time_scale(arrow: &Arrow) -> Option<(Arrow, i64)> {
    match arrow {
        Arrow::Timestamp(unit, _) | Arrow::Duration(unit) => {
            Some((Arrow::Int64, 10_i64.pow(6_u32.saturating_sub(digits(*unit)))))
        }
        Arrow::Time32(unit) => Some((Arrow::Int32, 10_i64.pow(9 - digits(*unit)))),
        Arrow::Time64(unit) => Some((Arrow::Int64, 10_i64.pow(9 - digits(*unit)))),
        _ => None,
    }
}

/// The number type whose bytes are those of a fixed-width column type.
pub(super) fn number_type(data_type: &DataType) -> Arrow {
    match data_type {
        DataType::Int8 | DataType::Enum(_) => Arrow::Int8,
        DataType::Int16 => Arrow::Int16,
        DataType::Int32 | DataType::Date | DataType::YearMonthInterval => Arrow::Int32,
        DataType::Float32 => Arrow::Float32,
        DataType::Float64 => Arrow::Float64,
        _ => Arrow::Int64,
    }
}

fn digits(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Converts values, failing where the default cast would give a null.
pub(super) fn cast(array: &dyn Array, to: &Arrow) -> Result<ArrayRef, ArrowError> {
    arrow_cast::cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The same bytes under another type of the same width.
pub(super) fn retype(array: &dyn Array, to: &Arrow) -> Result<ArrayRef, ArrowError> {
    Ok(make_array(array.to_data().into_builder().data_type(to.clone()).build()?))
}

pub(super) fn inexact(value: impl std::fmt::Debug, to: impl std::fmt::Display) -> ArrowError {
    ArrowError::CastError(format!("the value {value:?} does not fit {to}"))
}
