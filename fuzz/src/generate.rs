//! Schemas, values and edits drawn from a fuzzer's input.

use arbitrary::{Result, Unstructured};
use offheap::Record;
use offheap::row::{DataType, Field, Interval, Layout, Schema, Value, Variant};

use crate::Typed;

/// A schema of up to 70 columns, so that bitmaps of more than one word occur. Often it is [`Typed`]'s.
pub fn schema(input: &mut Unstructured<'_>) -> Result<Schema> {
    if input.ratio(1, 3)? {
        return Ok(Typed::schema());
    }
    let columns = if input.ratio(1, 16)? { 70 } else { 6 };
    fields(input, columns, 3)
}

fn fields(input: &mut Unstructured<'_>, most: usize, depth: u8) -> Result<Schema> {
    let fields: Result<Vec<Field>> = (0..input.int_in_range(0..=most)?)
        .map(|index| {
            let data_type = data_type(input, depth)?;
            let nullable = data_type == DataType::Void || input.arbitrary()?;
            Ok(Field::new(format!("c{index}"), data_type, nullable))
        })
        .collect();
    Ok(Schema::new(fields?).expect("it is within the limits"))
}

fn data_type(input: &mut Unstructured<'_>, depth: u8) -> Result<DataType> {
    let inner = |input: &mut Unstructured<'_>| {
        data_type(input, depth - 1).map(|inner| if inner == DataType::Void { DataType::Date } else { inner })
    };
    Ok(match input.int_in_range(0..=if depth == 0 { 12 } else { 15 })? {
        0 => DataType::Int32,
        1 => DataType::Boolean,
        2 => DataType::Int8,
        3 => DataType::Int16,
        4 => DataType::Int64,
        5 => DataType::Float32,
        6 => DataType::Float64,
        7 => DataType::Decimal(input.int_in_range(1..=38)?, 0),
        8 => DataType::CalendarInterval,
        9 => DataType::String,
        10 => DataType::Binary,
        11 => DataType::Variant,
        12 => DataType::Void,
        13 => DataType::Array { element: inner(input)?.into(), nullable: input.arbitrary()? },
        14 => DataType::Map { key: inner(input)?.into(), value: inner(input)?.into(), nullable: input.arbitrary()? },
        _ => DataType::Struct(fields(input, 3, depth - 1)?),
    })
}

/// A few rows.
pub fn rows<'a>(input: &mut Unstructured<'a>, schema: &Schema) -> Result<Vec<Vec<Value<'a>>>> {
    (0..input.int_in_range(0..=4)?).map(|_| row(input, schema)).collect()
}

pub fn layout(input: &mut Unstructured<'_>) -> Result<Layout> {
    input.choose(&[Layout::Compact, Layout::Spark]).copied()
}

fn row<'a>(input: &mut Unstructured<'a>, schema: &Schema) -> Result<Vec<Value<'a>>> {
    schema.fields().iter().map(|field| value(input, field.data_type(), field.is_nullable())).collect()
}

fn value<'a>(input: &mut Unstructured<'a>, data_type: &DataType, nullable: bool) -> Result<Value<'a>> {
    let bytes = |input: &mut Unstructured<'a>| {
        let len = input.int_in_range(0..=20)?.min(input.len());
        input.bytes(len)
    };
    Ok(match data_type {
        _ if nullable && input.ratio(1, 4)? => Value::Null,
        DataType::Boolean => Value::Bool(input.arbitrary()?),
        DataType::Int8 => Value::I8(input.arbitrary()?),
        DataType::Int16 => Value::I16(input.arbitrary()?),
        DataType::Int32 | DataType::Date => Value::I32(input.arbitrary()?),
        DataType::Int64 => Value::I64(input.arbitrary()?),
        DataType::Float32 => Value::F32(input.arbitrary()?),
        DataType::Float64 => Value::F64(input.arbitrary()?),
        DataType::Decimal(digits, _) => Value::Decimal(input.arbitrary::<i128>()? % 10_i128.pow((*digits).into())),
        DataType::CalendarInterval => Value::Interval(Interval {
            months: input.arbitrary()?,
            days: input.arbitrary()?,
            micros: input.arbitrary()?,
        }),
        DataType::String | DataType::Binary => Value::Bytes(bytes(input)?),
        DataType::Variant => Value::Variant(Variant { value: bytes(input)?, metadata: bytes(input)? }),
        DataType::Array { element, nullable } => Value::Array(
            (0..input.int_in_range(0..=4)?).map(|_| value(input, element, *nullable)).collect::<Result<_>>()?,
        ),
        DataType::Map { key, value: item, nullable } => Value::Map(
            (0..input.int_in_range(0..=3)?)
                .map(|_| Ok((value(input, key, false)?, value(input, item, *nullable)?)))
                .collect::<Result<_>>()?,
        ),
        DataType::Struct(schema) => Value::Struct(row(input, schema)?),
        _ => Value::Null,
    })
}

/// The edited bytes after `shift` others, in an allocation that ends where they do.
pub fn edit(input: &mut Unstructured<'_>, shift: usize, valid: &[u8]) -> Result<Box<[u8]>> {
    let mut bytes = valid.to_vec();
    while !bytes.is_empty() && !input.is_empty() && input.ratio(7, 8)? {
        let position = input.choose_index(bytes.len())?;
        match input.int_in_range(0..=15)? {
            0 => bytes.truncate(position),
            1 => bytes.extend(input.arbitrary::<[u8; 8]>()?),
            _ => bytes[position] = input.arbitrary()?,
        }
    }
    Ok([&[0; 8][..shift], &bytes].concat().into())
}
