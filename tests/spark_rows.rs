//! Rows recorded from Spark. `OFFHEAP_ROW_VECTORS=FILE` runs another file of the same form.

use offheap::row::{Chunk, ChunkWriter, DataType, Interval, Layout, Row, RowBuf, Schema, Value, Variant};
use serde_json::Value as Json;

struct Case {
    name: String,
    schema: Schema,
    values: Vec<Value<'static>>,
    bytes: Vec<u8>,
    hash: i32,
}

fn cases() -> Vec<Case> {
    let chosen = std::env::var_os("OFFHEAP_ROW_VECTORS");
    let path = chosen.clone().unwrap_or_else(|| concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/rows.jsonl").into());
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let cases: Vec<Case> = text.split('\n').filter(|line| !line.trim().is_empty()).map(parse_case).collect();
    assert!(if chosen.is_some() { !cases.is_empty() } else { cases.len() == 400 }, "{} cases", cases.len());
    cases
}

fn parse_case(line: &str) -> Case {
    let case: &'static Json = Box::leak(Box::new(serde_json::from_str(line).unwrap()));
    let name = case["name"].as_str().unwrap().to_owned();
    let schema: Schema = case["ddl"].as_str().unwrap().parse().unwrap_or_else(|error| panic!("{name}: {error}"));
    let (values, hash) = (fields(&case["values"], &schema), case["hash"].as_i64().unwrap().try_into().unwrap());
    Case { name, schema, values, bytes: unhex(&case["hex"]).to_vec(), hash }
}

fn unhex(json: &Json) -> &'static [u8] {
    hex::decode(json.as_str().unwrap()).unwrap().leak()
}

fn fields(json: &'static Json, schema: &Schema) -> Vec<Value<'static>> {
    let values = json.as_array().unwrap();
    assert_eq!(values.len(), schema.fields().len());
    values.iter().zip(schema.fields()).map(|(json, field)| value(json, field.data_type())).collect()
}

fn value(json: &'static Json, data_type: &DataType) -> Value<'static> {
    let number = |json: &Json| json.as_i64().unwrap();
    let digits = |json: &Json| json.as_str().unwrap().parse::<i128>().unwrap();
    let items = || json.as_array().unwrap().iter();
    match data_type {
        _ if json.is_null() => Value::Null,
        DataType::Boolean => Value::Bool(json.as_bool().unwrap()),
        DataType::Int8 => Value::I8(number(json).try_into().unwrap()),
        DataType::Int16 => Value::I16(number(json).try_into().unwrap()),
        DataType::Int32 | DataType::Date | DataType::YearMonthInterval => Value::I32(number(json).try_into().unwrap()),
        DataType::Int64
        | DataType::Timestamp
        | DataType::TimestampNtz
        | DataType::Time(_)
        | DataType::DayTimeInterval => Value::I64(digits(json).try_into().unwrap()),
        DataType::Float32 => Value::F32(f32::from_be_bytes(unhex(json).try_into().unwrap())),
        DataType::Float64 => Value::F64(f64::from_be_bytes(unhex(json).try_into().unwrap())),
        DataType::Decimal(..) => Value::Decimal(digits(json)),
        DataType::CalendarInterval => Value::Interval(Interval {
            months: number(&json[0]) as i32,
            days: number(&json[1]) as i32,
            micros: digits(&json[2]) as i64,
        }),
        DataType::String => Value::Str(json.as_str().unwrap()),
        DataType::Binary => Value::Bytes(unhex(json)),
        DataType::Variant => Value::Variant(Variant { value: unhex(&json[0]), metadata: unhex(&json[1]) }),
        DataType::Array { element, .. } => Value::Array(items().map(|json| value(json, element)).collect()),
        DataType::Map { key, value: item, .. } => {
            Value::Map(items().map(|pair| (value(&pair[0], key), value(&pair[1], item))).collect())
        }
        DataType::Struct(schema) => Value::Struct(fields(json, schema)),
        other => panic!("no vectors of {other}"),
    }
}

#[test]
fn values_encode_to_sparks_bytes_and_hash_through_either_layout() {
    for Case { name, schema, values, bytes, hash } in cases() {
        for layout in [Layout::Spark, Layout::Compact] {
            let row = RowBuf::new(&schema, layout, &values).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(row.as_row().to_values(), values, "{name} {layout:?}");
            assert_eq!(hex::encode(row.as_row().to_unsafe_row().unwrap()), hex::encode(&bytes), "{name} {layout:?}");
            assert_eq!(row.as_row().spark_hash().unwrap(), hash, "{name} {layout:?}");
        }
    }
}

#[test]
fn sparks_bytes_decode_at_any_alignment() {
    for Case { name, schema, values, bytes, hash } in cases() {
        for shift in 0..8 {
            let shifted = [&[0; 8][..shift], &bytes].concat();
            let row =
                Row::from_unsafe_row(&shifted[shift..], &schema).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!((row.to_values(), row.spark_hash().unwrap()), (values.clone(), hash), "{name}");
        }
    }
}

#[test]
fn copied_rows_come_back_from_a_validated_chunk() {
    for Case { name, schema, values, bytes, .. } in cases() {
        for layout in [Layout::Spark, Layout::Compact] {
            let mut buffer = vec![0xaa; 4 * bytes.len() + 256];
            let mut writer = ChunkWriter::new(&mut buffer[1..], &schema, layout).unwrap();
            (0..3).for_each(|_| writer.push(Row::from_unsafe_row(&bytes, &schema).unwrap()).unwrap());
            let chunk =
                Chunk::validate(writer.finish().as_bytes(), &schema).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!((chunk.len(), chunk.layout()), (3, layout));
            chunk.rows().for_each(|row| assert_eq!(row.to_values(), values, "{name} {layout:?}"));
        }
    }
}

#[test]
fn schemas_print_as_ddl_that_parses_back() {
    for Case { name, schema, .. } in cases() {
        assert_eq!(schema.to_string().parse::<Schema>().unwrap(), schema, "{name}");
    }
}

#[test]
fn a_changed_row_is_refused_or_reads_safely_and_a_cut_one_never_gives_other_values() {
    let mut random = fastrand::Rng::with_seed(1);
    for Case { name, schema, values, bytes, .. } in cases().into_iter().filter(|case| !case.bytes.is_empty()) {
        // A row may end in room that Spark keeps for a wide decimal or interval, and that no value uses.
        for cut in (0..bytes.len()).filter_map(|len| Row::from_unsafe_row(&bytes[..len], &schema).ok()) {
            assert_eq!(cut.to_values(), values, "{name}");
        }
        for _ in 0..20 {
            let mut changed = bytes.clone();
            changed[random.usize(..bytes.len())] ^= 1 << random.u8(..8);
            if let Ok(row) = Row::from_unsafe_row(&changed, &schema) {
                let copy = RowBuf::new(&schema, Layout::Compact, row).unwrap();
                assert_eq!(copy.as_row().to_values(), row.to_values(), "{name}");
            }
        }
    }
}

#[cfg(feature = "arrow")]
#[test]
fn rows_survive_a_trip_through_arrow() {
    for Case { name, schema, values, bytes, .. } in cases() {
        let converter = offheap::row::ArrowConverter::for_rows(&schema);
        let batch = match converter.to_batch([Row::from_unsafe_row(&bytes, &schema).unwrap(); 2]) {
            Ok(batch) => batch,
            // Arrow counts an interval in nanoseconds, which a few of Spark's are too long for.
            Err(error) if error.to_string().contains("does not fit Interval(MonthDayNano)") => continue,
            Err(error) => panic!("{name}: {error}"),
        };
        let mut buffer = vec![0; 2 * bytes.len() + 256];
        let mut writer = ChunkWriter::new(&mut buffer, &schema, Layout::Spark).unwrap();
        writer
            .push_arrow(&mut converter.rows(&batch.slice(1, 1)).unwrap_or_else(|error| panic!("{name}: {error}")))
            .unwrap();
        assert_eq!(writer.finish().row(0).unwrap().to_values(), values, "{name}");
    }
}
