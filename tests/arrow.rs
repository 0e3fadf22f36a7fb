use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Int8Type, Int32Type, IntervalDayTime, IntervalMonthDayNano};
use arrow_array::*;
use arrow_schema::{DataType, Field, TimeUnit, UnionFields, UnionMode};
use offheap::row::{ArrowConverter, Chunk, ChunkWriter, Layout, RowBuf, RowError, Schema, Value};

fn batch(array: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("subject", array, true)]).unwrap()
}

/// Whole and sliced, in both layouts, through the validator.
fn assert_exact(array: impl Array + 'static, ddl: &str) {
    let whole = batch(Arc::new(array));
    let converter = ArrowConverter::new(whole.schema()).unwrap();
    assert_eq!(converter.schema().fields()[0].data_type().to_string(), ddl);
    for (batch, layout) in [
        (whole.slice(1, whole.num_rows() - 1), Layout::Spark),
        (whole.slice(0, 0), Layout::Compact),
        (whole, Layout::Compact),
    ] {
        let mut buffer = vec![0; 1 << 16];
        let mut writer = ChunkWriter::new(&mut buffer, converter.schema(), layout).unwrap();
        writer.push_arrow(&mut converter.rows(&batch).unwrap()).unwrap();
        let chunk = Chunk::validate(writer.finish().as_bytes(), converter.schema()).unwrap();
        assert_eq!(converter.to_batch(chunk.rows()).unwrap(), batch, "{ddl}");
    }
}

fn cast(array: impl Array, to: DataType) -> ArrayRef {
    arrow_cast::cast(&array, &to).unwrap()
}

#[test]
fn numbers_that_spark_lacks_keep_their_values() {
    assert_exact(UInt8Array::from(vec![Some(0), None, Some(u8::MAX)]), "smallint");
    assert_exact(UInt16Array::from(vec![0, u16::MAX]), "int");
    assert_exact(UInt32Array::from(vec![0, u32::MAX]), "bigint");
    assert_exact(UInt64Array::from(vec![Some(1), None, Some(u64::MAX)]), "decimal(20,0)");
    assert_exact(
        cast(Float32Array::from(vec![-0.0, 65504.0, 6e-8, f32::NAN, f32::INFINITY]), DataType::Float16),
        "float",
    );
    assert_exact(Decimal32Array::from(vec![-1, 999_999_999]).with_precision_and_scale(9, -2).unwrap(), "decimal(9,0)");
    assert_exact(Decimal64Array::from(vec![None, Some(-5)]).with_precision_and_scale(18, 3).unwrap(), "decimal(18,3)");
    assert_exact(cast(Int64Array::from(vec![i64::MIN, 7]), DataType::Decimal256(38, 4)), "decimal(38,4)");
    assert_exact(BooleanArray::from(vec![Some(true), None, Some(false), Some(true)]), "boolean");
    assert_exact(NullArray::new(3), "void");
}

#[test]
fn times_keep_their_unit_and_zone() {
    assert_exact(TimestampNanosecondArray::from(vec![i64::MIN, 1, i64::MAX]).with_timezone("Europe/Oslo"), "bigint");
    assert_exact(TimestampSecondArray::from(vec![Some(-1), None, Some(1 << 33)]).with_timezone("+02:00"), "timestamp");
    assert_exact(TimestampMillisecondArray::from(vec![1, -1]), "timestamp_ntz");
    assert_exact(Date64Array::from(vec![1, 86_400_000]), "bigint");
    assert_exact(Time32SecondArray::from(vec![0, 86_399]), "time(0)");
    assert_exact(Time64MicrosecondArray::from(vec![0, 86_399_999_999]), "time(6)");
    assert_exact(DurationMillisecondArray::from(vec![-3, 3]), "interval day to second");
    assert_exact(IntervalDayTimeArray::from(vec![None, Some(IntervalDayTime::new(-1, i32::MAX))]), "interval");
    let ddl = "struct<months:int NOT NULL,days:int NOT NULL,nanoseconds:bigint NOT NULL>";
    assert_exact(
        IntervalMonthDayNanoArray::from(vec![
            Some(IntervalMonthDayNano::new(1, 2, 3)),
            None,
            Some(IntervalMonthDayNano::MIN),
        ]),
        ddl,
    );
}

#[test]
fn every_form_of_string_and_binary_comes_back_in_that_form() {
    let texts = || vec![Some("a string too long to be inlined"), None, Some(""), Some("é"), Some("é")];
    assert_exact(LargeStringArray::from(texts()), "string");
    assert_exact(StringViewArray::from(texts()), "string");
    assert_exact(texts().into_iter().collect::<DictionaryArray<Int8Type>>(), "string");
    assert_exact(cast(StringArray::from(texts()), DataType::BinaryView), "binary");
    assert_exact(
        FixedSizeBinaryArray::try_from_sparse_iter_with_size([Some(b"ab"), None, Some(b"\0\xff")].into_iter(), 2)
            .unwrap(),
        "binary",
    );
    assert_exact(texts().into_iter().collect::<RunArray<Int32Type>>(), "string");
}

#[test]
fn nested_columns_come_back_with_their_nulls() {
    let lists = || {
        ListArray::from_iter_primitive::<Int32Type, _, _>([
            Some(vec![Some(1), None]),
            None,
            Some(vec![Some(2), Some(3)]),
        ])
    };
    let element = || Arc::new(Field::new_list_field(DataType::Int32, true));
    assert_exact(lists(), "array<int>");
    assert_exact(cast(lists(), DataType::FixedSizeList(element(), 2)), "array<int>");
    assert_exact(cast(lists(), DataType::ListView(element())), "array<int>");
    let required = Field::new("n", DataType::UInt8, false);
    let structs = StructArray::new(
        vec![required].into(),
        vec![Arc::new(UInt8Array::from(vec![Some(1), None, Some(3)]))],
        Some(vec![true, false, true].into()),
    );
    assert_exact(structs, "struct<n:smallint>");
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    for (value, is_valid) in [(Some(1), true), (None, true), (None, false)] {
        if is_valid {
            maps.keys().append_value("k");
            maps.values().append_option(value);
        }
        maps.append(is_valid).unwrap();
    }
    assert_exact(maps.finish(), "map<string,int>");
}

#[test]
fn what_cannot_be_kept_exactly_is_refused_by_column_name() {
    let schema_of = |data_type| Arc::new(arrow_schema::Schema::new(vec![Field::new("subject", data_type, true)]));
    let rows_of = |array: ArrayRef| {
        ArrowConverter::new(schema_of(array.data_type().clone())).unwrap().rows(&batch(array)).unwrap_err()
    };
    let batch_of = |data_type, value: Value<'_>| {
        let converter = ArrowConverter::new(schema_of(data_type)).unwrap();
        converter.to_batch([RowBuf::new(converter.schema(), Layout::Compact, [value]).unwrap().as_row()]).unwrap_err()
    };
    let required: Schema = "subject int NOT NULL".parse().unwrap();
    let refusals: [RowError; 9] = [
        ArrowConverter::new(schema_of(DataType::Decimal256(50, 0))).unwrap_err(),
        ArrowConverter::new(schema_of(DataType::new_list(
            DataType::Union(UnionFields::empty(), UnionMode::Dense),
            true,
        )))
        .unwrap_err(),
        rows_of(Arc::new(TimestampSecondArray::from(vec![i64::MAX]))),
        rows_of(Arc::new(Decimal128Array::from(vec![100]).with_precision_and_scale(2, 0).unwrap())),
        batch_of(DataType::Utf8, Value::Bytes(b"\xff")),
        batch_of(DataType::UInt8, Value::I16(256)),
        batch_of(DataType::Timestamp(TimeUnit::Second, None), Value::I64(1)),
        ArrowConverter::for_rows(&required).rows(&batch(Arc::new(Int32Array::from(vec![None])))).unwrap_err(),
        ArrowConverter::for_rows(&required).rows(&batch(Arc::new(Int64Array::from(vec![1])))).unwrap_err(),
    ];
    refusals.iter().for_each(|refusal| assert!(refusal.to_string().starts_with("column `subject`"), "{refusal}"));
}

/// Compact rows are written a column at a time, and Spark's a row at a time.
#[test]
fn both_ways_of_encoding_a_batch_give_the_same_bytes_however_it_is_cut() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let len = random.usize(300..700);
        let mut numbers = |one_null_in: u32| -> Int64Array {
            let present: Vec<bool> = (0..len).map(|_| one_null_in == 0 || random.u32(..one_null_in) > 0).collect();
            // The values under nulls are not zeros.
            Int64Array::new((0..len).map(|_| random.i64(-99..100)).collect(), Some(present.into()))
        };
        let texts = |lengths: Int64Array| -> StringArray {
            lengths
                .iter()
                .map(|len| Some("0é2345".chars().cycle().take(len?.unsigned_abs() as usize).collect::<String>()))
                .collect()
        };
        let list = DataType::new_list(DataType::Int64, true);
        let mut columns = vec![Arc::new(texts(numbers(0))) as ArrayRef, Arc::new(texts(numbers(3)))];
        columns.extend([cast(texts(numbers(50)), DataType::Utf8View), cast(numbers(4), list)]);
        for to in [
            DataType::Int64,
            DataType::Int32,
            DataType::Int8,
            DataType::Boolean,
            DataType::Decimal128(9, 2),
            DataType::Decimal128(30, 2),
        ] {
            columns.extend([0, 2, 200].map(|one_null_in| cast(numbers(one_null_in), to.clone())));
        }
        random.shuffle(&mut columns);
        let batch = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("c", column))).unwrap();
        let batch = batch.slice(random.usize(..70), len - 70);
        let converter = ArrowConverter::new(batch.schema()).unwrap();
        let (schema, mut whole) = (converter.schema(), vec![0; 1 << 20]);
        let mut writer = ChunkWriter::new(&mut whole, schema, Layout::Spark).unwrap();
        writer.push_arrow(&mut converter.rows(&batch).unwrap()).unwrap();
        let spark = writer.finish();
        assert_eq!(converter.to_batch(spark.rows()).unwrap(), batch);

        let (mut rows, mut done) = (converter.rows(&batch).unwrap(), 0);
        while rows.remaining() > 0 {
            let room = 1 << random.u8(8..18);
            let mut buffers = [vec![0xaa; room], vec![0x55; room]];
            let [mut tiled, mut copied] =
                buffers.each_mut().map(|buffer| ChunkWriter::new(buffer, schema, Layout::Compact).unwrap());
            let is_last = tiled.push_arrow(&mut rows).is_ok();
            let count = spark.rows().skip(done).take_while(|row| copied.push(row).is_ok()).count();
            let tiled = tiled.finish();
            assert!(tiled.as_bytes() == copied.finish().as_bytes(), "seed {seed}");
            assert_eq!(converter.to_batch(tiled.rows()).unwrap(), batch.slice(done, count));
            done += count;
            assert_eq!(is_last, done == batch.num_rows());
        }
    }
}
