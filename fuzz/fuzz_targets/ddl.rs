//! Any text is refused, or gives a schema that prints as DDL for an equal one.
#![no_main]

use offheap::row::{DataType, Field, Schema};

/// Bytes above 127 stand for these, so that the fuzzer need not find each keyword letter by letter.
const WORDS: &str = "array<|map<|struct<|decimal(|numeric|time(|timestamp|timestamp_ntz|interval | year| month| day| hour| second| to|\
    NOT NULL| COMMENT '|string|varchar(|char(|int|bigint|double|binary|variant|void|boolean|date|a |`|é|東";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let words: Vec<&str> = WORDS.split('|').collect();
    let spell = |&byte: &u8| {
        if byte < 128 { char::from(byte).to_string() } else { words[usize::from(byte) % words.len()].to_owned() }
    };
    let text: String = bytes.iter().map(spell).collect();
    let named = Schema::new([Field::new(&text, DataType::Date, true)]);
    for schema in [text.parse::<Schema>(), named].into_iter().flatten() {
        assert_eq!(schema.to_string().parse().as_ref(), Ok(&schema));
    }
    if let Ok(data_type) = text.parse::<DataType>() {
        assert_eq!(data_type.to_string().parse().as_ref(), Ok(&data_type));
    }
});
