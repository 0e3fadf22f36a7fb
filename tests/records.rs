use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;

use offheap::Record;
use offheap::row::{
    Chunk, ChunkWriter, Date, Decimal, Interval, Layout, RowBuf, RowError, Schema, Timestamp, Value, WideDecimal,
};

#[derive(Record, Debug, PartialEq, Clone)]
struct Address {
    city: String,
    floor: Option<i16>,
}

#[derive(Record, Debug, PartialEq, Clone)]
struct Everything {
    flag: bool,
    count: u64,
    ratio: f32,
    r#type: char,
    day: Date,
    moment: Option<Timestamp>,
    span: Option<Interval>,
    price: Decimal<10, 2>,
    total: Option<WideDecimal<30, 4>>,
    note: Option<String>,
    raw: Vec<u8>,
    tags: Vec<Option<String>>,
    grid: Vec<Vec<i32>>,
    scores: HashMap<String, f64>,
    homes: BTreeMap<i32, Option<Address>>,
    home: Address,
    pair: (u8, String),
}

#[derive(Record, Debug, PartialEq)]
struct Tagged<T>(u32, T);

#[derive(Record, Debug, PartialEq)]
struct Nothing;

fn everything(random: &mut fastrand::Rng) -> Everything {
    fn text(random: &mut fastrand::Rng) -> String {
        (0..random.usize(..12)).map(|_| random.char('a'..='ÿ')).collect()
    }
    fn address(random: &mut fastrand::Rng) -> Address {
        Address { city: text(random), floor: random.bool().then(|| random.i16(..)) }
    }
    Everything {
        flag: random.bool(),
        count: random.u64(..),
        ratio: random.f32(),
        r#type: random.char(..),
        day: Date(random.i32(..)),
        moment: random.bool().then(|| Timestamp(random.i64(..))),
        span: random.bool().then(|| Interval { months: random.i32(..), days: random.i32(..), micros: random.i64(..) }),
        price: Decimal::from_unscaled(random.i32(..).into()).unwrap(),
        total: random
            .bool()
            .then(|| WideDecimal::from_unscaled(i128::from(random.i64(..)) << random.u8(..30)).unwrap()),
        note: random.bool().then(|| text(random)),
        raw: text(random).into_bytes(),
        tags: (0..random.usize(..70)).map(|_| random.bool().then(|| text(random))).collect(),
        grid: (0..random.usize(..3)).map(|len| vec![random.i32(..); len]).collect(),
        scores: (0..random.usize(..4)).map(|_| (text(random), random.f64())).collect(),
        homes: (0..random.usize(..4)).map(|_| (random.i32(..), random.bool().then(|| address(random)))).collect(),
        home: address(random),
        pair: (random.u8(..), text(random)),
    }
}

/// The bytes must also pass the validator, which shares no code with the typed accessors.
fn assert_round_trip<T: Record + PartialEq + Debug>(records: &[T]) {
    let schema = T::schema();
    for layout in [Layout::Compact, Layout::Spark] {
        let mut buffer = vec![0xaa; 1 << 20];
        let mut writer = ChunkWriter::new(&mut buffer[3..], &schema, layout).unwrap();
        records.iter().for_each(|record| writer.push_record(record).unwrap());
        let chunk = Chunk::validate(writer.finish().as_bytes(), &schema).unwrap().records::<T>().unwrap();
        assert_eq!(chunk.iter().map(T::from_view).collect::<Vec<_>>(), records, "{layout:?}");
        assert!(chunk.get(records.len()).is_none());
    }
    records.iter().for_each(|record| assert_eq!(&T::from_view(record.view()), record));
}

#[test]
fn every_field_type_survives_both_layouts() {
    let mut random = fastrand::Rng::with_seed(7);
    assert_round_trip(&(0..200).map(|_| everything(&mut random)).collect::<Vec<_>>());
}

#[test]
fn primitives_tuples_and_generic_structs_are_records() {
    assert_round_trip(&[0, u64::MAX]);
    assert_round_trip(&[Some("é".to_owned()), None, Some(String::new())]);
    assert_round_trip(&[("a".to_owned(), 1_usize), (String::new(), 2)]);
    assert_round_trip(&[Tagged(1, vec![Tagged(2, -1.5)])]);
    assert_round_trip(&[Nothing, Nothing]);
    assert_round_trip(&[Some(Address { city: "x".into(), floor: None }), None]);
}

#[test]
fn a_derived_schema_is_the_one_its_ddl_gives() {
    assert_eq!(Address::schema(), "city string NOT NULL, floor smallint".parse().unwrap());
    assert_eq!(Everything::schema().fields()[3].name(), "type");
}

#[test]
fn a_record_and_its_values_encode_to_the_same_bytes() {
    let schema = <(Address, Vec<i32>)>::schema();
    let values = [Value::Struct(vec!["Oslo".into(), Value::Null]), Value::Array(vec![1.into(), 2.into()])];
    for layout in [Layout::Compact, Layout::Spark] {
        let (mut first, mut second) = ([1; 256], [2; 256]);
        let (mut typed, mut untyped) = (
            ChunkWriter::new(&mut first, &schema, layout).unwrap(),
            ChunkWriter::new(&mut second, &schema, layout).unwrap(),
        );
        typed.push_record(&(Address { city: "Oslo".into(), floor: None }, vec![1, 2])).unwrap();
        untyped.push(&values).unwrap();
        assert_eq!(typed.finish().as_bytes(), untyped.finish().as_bytes());
    }
}

#[test]
fn a_row_that_does_not_fit_leaves_the_chunk_whole_and_says_what_it_needs() {
    let (schema, long) = (String::schema(), "x".repeat(100));
    let mut buffer = [0; 64];
    let mut writer = ChunkWriter::new(&mut buffer, &schema, Layout::Compact).unwrap();
    writer.push_record(&"short".to_owned()).unwrap();
    let Err(RowError::BufferFull { needed }) = writer.push_record(&long) else { panic!("it fitted") };
    assert_eq!(writer.finish().records::<String>().unwrap().iter().collect::<Vec<_>>(), ["short"]);
    ChunkWriter::new(&mut vec![0; needed], &schema, Layout::Compact).unwrap().push_record(&long).unwrap();
}

#[test]
fn a_string_that_is_not_utf8_reads_as_bytes_only() {
    let schema = String::schema();
    let mut buffer = [0; 64];
    let mut writer = ChunkWriter::new(&mut buffer, &schema, Layout::Compact).unwrap();
    writer.push([Value::Bytes(b"caf\xe9")]).unwrap();
    let chunk = writer.finish();
    assert_eq!(chunk.row(0).unwrap().get::<&[u8]>(0), Ok(Some(&b"caf\xe9"[..])));
    assert_eq!(chunk.row(0).unwrap().get::<&str>(0), Err(RowError::NotUtf8));
    assert!(matches!(chunk.records::<String>(), Err(RowError::NotUtf8)));
}

#[test]
fn wrong_values_and_reads_name_their_cause() {
    let schema: Schema = "id bigint NOT NULL, price decimal(4,2)".parse().unwrap();
    let refusal = |values: &[Value<'_>]| RowBuf::new(&schema, Layout::Compact, values).unwrap_err().to_string();
    assert!(refusal(&[Value::Null, Value::Null]).contains("`id`"));
    assert!(refusal(&["one".into(), Value::Null]).contains("a string was given for bigint"));
    assert!(refusal(&[1_i64.into(), Value::Decimal(10_000)]).contains("`price`"));
    assert!(refusal(&[1_i64.into()]).contains("2 columns"));
    let row = RowBuf::new(&schema, Layout::Compact, [1_i64.into(), Value::Null]).unwrap();
    assert!(matches!(row.as_row().get::<&str>(1), Err(RowError::WrongType { .. })));
    assert!(matches!(row.as_row().get::<i64>(2), Err(RowError::NoSuchColumn { .. })));
}

#[test]
fn fixed_width_fields_are_set_in_place() {
    let schema: Schema = "name string, n bigint, sum decimal(38,0)".parse().unwrap();
    for layout in [Layout::Compact, Layout::Spark] {
        let mut row = RowBuf::new(&schema, layout, ["a".into(), 5_i64.into(), Value::Null]).unwrap();
        row.set(1, Value::Null).unwrap();
        row.set(2, Value::Decimal(-1 << 100)).unwrap();
        let fresh = RowBuf::new(&schema, layout, ["a".into(), Value::Null, Value::Decimal(-1 << 100)]).unwrap();
        assert_eq!(row.as_row().to_unsafe_row(), fresh.as_row().to_unsafe_row());
        assert!(row.set(0, "longer").is_err());
    }
}

#[test]
fn bad_ddl_is_refused_with_its_position_or_column() {
    assert!(matches!("a int, b".parse::<Schema>(), Err(RowError::Ddl { position: 8, .. })));
    assert!("a decimal(39,0)".parse::<Schema>().is_err());
    assert!(format!("a {}int{}", "array<".repeat(100_000), ">".repeat(100_000)).parse::<Schema>().is_err());
}

#[test]
fn numbers_outside_a_narrower_rust_type_are_refused() {
    type Wide = (i16, Vec<Option<(i64,)>>);
    let reads_narrow = |row: Wide| {
        let (schema, mut buffer) = (Wide::schema(), [0; 256]);
        let mut writer = ChunkWriter::new(&mut buffer, &schema, Layout::Compact).unwrap();
        writer.push_record(&row).unwrap();
        writer.finish().records::<(u8, Vec<Option<(u32,)>>)>().is_ok()
    };
    assert!(reads_narrow((255, vec![None, Some((1 << 31,))])));
    assert!(!reads_narrow((256, vec![])) && !reads_narrow((0, vec![None, Some((-1,))])));
}
