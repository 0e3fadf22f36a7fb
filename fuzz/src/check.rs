//! Reads everything of a row, by checked and unchecked accessors alike.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use offheap::Record;
use offheap::row::{KeyColumns, Layout, Row, RowBuf, Value};

#[derive(Record)]
pub struct Typed {
    flag: bool,
    name: String,
    wide: Option<u64>,
    lists: Vec<Option<Vec<String>>>,
    map: Option<BTreeMap<String, (i16, Option<String>)>>,
}

pub fn read_typed(record: TypedView<'_>) {
    let owned = Typed::from_view(record);
    let lists = owned.lists.iter().flatten().flatten();
    let map = owned.map.iter().flatten().flat_map(|(key, value)| value.1.iter().chain([key]));
    lists.chain(map).chain([&owned.name]).for_each(|text| assert_utf8(text));
}

pub fn read(row: Row<'_>) {
    let schema = row.schema();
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

pub fn assert_utf8(text: &str) {
    assert!(std::str::from_utf8(std::hint::black_box(text.as_bytes())).is_ok());
}
