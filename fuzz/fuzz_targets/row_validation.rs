//! Whatever the validators accept must read without a fault, by checked and unchecked accessors
//! alike. The bytes are valid encodings with a few edits, which reach deeper than noise does.
#![no_main]

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use arbitrary::{Result, Unstructured};
use offheap::Record;
use offheap::row::{Chunk, ChunkWriter, KeyColumns, Layout, Row, RowBuf, Schema, Value};

#[derive(Record)]
struct Typed {
    flag: bool,
    name: String,
    wide: Option<u64>,
    lists: Vec<Option<Vec<String>>>,
    map: Option<BTreeMap<String, (i16, Option<String>)>>,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let schema = if input.ratio(1, 3)? { Typed::schema() } else { offheap_fuzz::schema(input)? };
    let layout = *input.choose(&[Layout::Compact, Layout::Spark])?;
    let rows: Vec<_> =
        (0..input.int_in_range(0..=3)?).map(|_| offheap_fuzz::row(input, &schema)).collect::<Result<_>>()?;
    let mut buffer = vec![0; 1 << 16];
    let mut writer = ChunkWriter::new(&mut buffer, &schema, layout).expect("it holds a header");
    let pushed = rows.iter().take_while(|row| writer.push(row).is_ok()).count();
    let chunk = Chunk::validate(writer.finish().as_bytes(), &schema).expect("our own chunks are valid");
    assert!(chunk.rows().map(Row::to_values).eq(rows.into_iter().take(pushed)));

    let shift = input.int_in_range(0..=7)?;
    if let Some(row) = chunk.row(0).filter(|_| input.arbitrary().unwrap_or(false)) {
        let bytes = edit(input, shift, &row.to_unsafe_row().expect("it is small"))?;
        Row::from_unsafe_row(&bytes[shift..], &schema).into_iter().for_each(|row| read(row, &schema));
    } else if let Ok(chunk) = Chunk::validate(&edit(input, shift, chunk.as_bytes())?[shift..], &schema) {
        chunk.rows().for_each(|row| read(row, &schema));
        for record in chunk.records::<Typed>().iter().flat_map(|records| records.iter()) {
            let owned = Typed::from_view(record);
            let lists = owned.lists.iter().flatten().flatten();
            let map = owned.map.iter().flatten().flat_map(|(key, value)| value.1.iter().chain([key]));
            lists.chain(map).chain([&owned.name]).for_each(|text| assert_utf8(text));
        }
    }
    Ok(())
}

/// The edited bytes after `shift` others, in an allocation that ends where they do.
fn edit(input: &mut Unstructured<'_>, shift: usize, valid: &[u8]) -> Result<Box<[u8]>> {
    let mut bytes = valid.to_vec();
    while !input.is_empty() && !bytes.is_empty() {
        let position = input.choose_index(bytes.len())?;
        match input.int_in_range(0..=15)? {
            0 => bytes.truncate(position),
            1 => bytes.extend(input.arbitrary::<[u8; 8]>()?),
            _ => bytes[position] = input.arbitrary()?,
        }
    }
    Ok([&[0; 8][..shift], &bytes].concat().into())
}

fn read(row: Row<'_>, schema: &Schema) {
    let values = row.to_values();
    values.iter().for_each(assert_strings_are_utf8);
    row.spark_hash().expect("it is small");
    let hasher = RandomState::new();
    for layout in [Layout::Compact, Layout::Spark] {
        let copy = RowBuf::new(schema, layout, row).expect("it is small");
        assert_eq!(copy.as_row().to_values(), values);
        for columns in (0..values.len()).filter_map(|column| KeyColumns::new(schema, [column]).ok()) {
            let [left, right] = [row, copy.as_row()].map(|row| columns.key(row).expect("it has this schema"));
            assert!(left == right && hasher.hash_one(left) == hasher.hash_one(right));
        }
    }
}

fn assert_strings_are_utf8(value: &Value<'_>) {
    match value {
        Value::Str(text) => assert_utf8(text),
        Value::Array(values) | Value::Struct(values) => values.iter().for_each(assert_strings_are_utf8),
        Value::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).for_each(assert_strings_are_utf8),
        _ => {}
    }
}

fn assert_utf8(text: &str) {
    assert!(std::str::from_utf8(std::hint::black_box(text.as_bytes())).is_ok());
}
