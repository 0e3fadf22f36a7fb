//! Files and folders as Spark, Hive and older writers leave them.

use std::io::Write;

use arrow_array::{BinaryArray, Date32Array, TimestampMicrosecondArray};
use parquet::data_type::{ByteArrayType, Int96, Int96Type};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::*;

fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file: Box<dyn Write> = Box::new(File::create(path).unwrap());
        if name.ends_with(".gz") {
            file = Box::new(flate2::write::GzEncoder::new(file, Default::default()));
        }
        file.write_all(text.as_bytes()).unwrap();
    }
    folder
}

/// What the command gives for a Parquet file of these columns.
fn expected<const N: usize>(columns: [(&str, ArrayRef); N]) -> Value {
    let (folder, columns) = (folder_of(&[]), columns.map(|(name, array)| (name, array, true)));
    write_parquet(&folder.path().join("t.parquet"), &RecordBatch::try_from_iter_with_nullable(columns).unwrap(), 100);
    contents(&folder, "t.parquet")
}

fn numbers<const N: usize>(values: [i64; N]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

fn texts<const N: usize>(values: [Option<&str>; N]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

#[track_caller]
fn assert_says(folder: &TempDir, arguments: &str, succeeds: bool, parts: &[&str]) {
    let output = run(folder, &format!("{arguments} --levels none --passes 1"));
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() == succeeds && parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn a_folder_of_text_parts_is_one_table() {
    let table = expected([("id", numbers([1, 2, 3])), ("city", texts([Some("7"), Some("Oslo"), Some("Lima")]))]);
    let folder = folder_of(&[
        ("csv/_SUCCESS", ""),
        ("csv/.part-0.csv.crc", "crc"),
        ("csv/part-0.csv", ""),
        ("csv/part-1.csv", "id,city\n"),
        ("csv/part-2.csv", "id,city\n1,7\n"),
        ("csv/part-3.csv.gz", "id,city\n2,Oslo\n3,Lima\n"),
        ("csv/part-4.csv.gz", ""),
        ("json/part-0.json", ""),
        ("json/part-1.json.gz", "{\"id\":1,\"city\":\"7\"}\n{\"id\":2,\"city\":\"Oslo\"}\n"),
        ("json/part-2.json", "{\"city\":\"Lima\",\"id\":3}"),
        ("alone.csv.gz", "id,city\n1,7\n2,Oslo\n3,Lima"),
    ]);
    for input in ["csv", "json", "alone.csv.gz", "csv --partitions 1"] {
        assert_eq!(contents(&folder, input), table, "{input}");
    }
    assert_eq!(contents(&folder, "csv --sample 2 --text city")[0], 2);
}

#[test]
fn a_missing_header_is_noticed_and_can_be_declared() {
    let table = expected([("_c0", numbers([1, 2, 3])), ("_c1", texts([Some("a"), None, Some("c")]))]);
    let folder = folder_of(&[
        ("one.csv", "\u{feff}1,a\n2,\n3,c\n"),
        ("parts/part-0.csv", "1,a\n2,\n"),
        ("parts/part-1.csv", "3,c\n"),
        ("hive/000000_0", "1\u{1}a\n2\u{1}\\N\n3\u{1}c\n"),
    ]);
    assert_says(&folder, "one.csv", true, &["looks like data", "--no-header"]);
    assert_says(&folder, "parts", false, &["part-1.csv", "--no-header"]);
    assert_says(&folder, "hive", false, &["--format csv --delimiter ^A --no-header"]);
    for input in ["one.csv", "parts", "hive --format csv --delimiter ^A --null \\N"] {
        assert_eq!(contents(&folder, &format!("{input} --no-header")), table, "{input}");
    }
}

#[test]
fn no_row_of_a_headerless_file_is_lost_in_silence() {
    let folder = folder_of(&[
        ("hive/000000_0", "1\u{1}\"a\n2\u{1}b\"\n3\u{1}\"c\"\n"),
        ("nulls.csv", "1,a\n,\n3,\"5\\\" disk\"\n"),
        ("text/part-0.csv", "ann,Oslo\nbob,Lima\n"),
    ]);
    let unquoted = expected([("_c0", numbers([1, 2, 3])), ("_c1", texts([Some("\"a"), Some("b\""), Some("\"c\"")]))]);
    assert_eq!(contents(&folder, "hive --format csv --delimiter ^A --no-header"), unquoted);
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(3)]));
    let with_nulls = expected([("_c0", ids), ("_c1", texts([Some("a"), None, Some("5\" disk")]))]);
    assert_eq!(contents(&folder, "nulls.csv --no-header"), with_nulls);
    assert_says(&folder, "text", true, &["--no-header"]);
}

#[test]
fn quotes_are_read_in_the_one_way_that_makes_sense() {
    let folder = folder_of(&[
        ("spark.csv", "id,item\n1,\"a 15\\\"\"\n2,b\n3,\"\\\"c\\\", \\\\\"\n"),
        ("paths.csv", "id,item\n1,\"C:\\a\\\"\n2,5\" disk\n3,\"C:\\b\\\"\n"),
        ("open.csv", "id,item\n1,a\n2,\"b\n3,c\n"),
    ]);
    let with = |items: [&str; 3]| expected([("id", numbers([1, 2, 3])), ("item", texts(items.map(Some)))]);
    assert_eq!(contents(&folder, "spark.csv"), with(["a 15\"", "b", "\"c\", \\"]));
    assert_eq!(contents(&folder, "paths.csv"), with(["C:\\a\\", "5\" disk", "C:\\b\\"]));
    assert_says(&folder, "open.csv", false, &["line 3", "never closed"]);
}

#[test]
fn key_value_folders_are_columns() {
    let folder = folder_of(&[
        ("t/year=2023/day=2023-12-31/zone=a%2Fb/part-0.csv", "id\n1\n2\n"),
        ("t/year=2024/day=2024-01-01/zone=__HIVE_DEFAULT_PARTITION__/part-0.csv", "id\n3\n"),
        ("codes/code=007/part-0.json", "{\"id\":1}"),
        ("uneven/a=1/part-0.json", "{\"id\":1}"),
        ("uneven/part-0.json", "{\"id\":1}"),
    ]);
    let (years, days) = (("year", numbers([2023, 2023, 2024])), Arc::new(Date32Array::from(vec![19722, 19722, 19723])));
    let zones = ("zone", texts([Some("a/b"), Some("a/b"), None]));
    assert_eq!(
        contents(&folder, "t"),
        expected([("id", numbers([1, 2, 3])), years.clone(), ("day", days), zones.clone()])
    );
    assert_eq!(contents(&folder, "t --columns zone,year"), expected([zones, years]));
    assert_eq!(contents(&folder, "codes"), expected([("id", numbers([1])), ("code", texts([Some("007")]))]));
    assert_says(&folder, "uneven", true, &["`a` is not a column, because part-0.json"]);

    fs::create_dir_all(folder.path().join("p/year=2023")).unwrap();
    write_parquet(&folder.path().join("p/year=2023/part-0.parquet"), &table(0..2), 100);
    assert_eq!(contents(&folder, "p --columns year"), expected([("year", numbers([2023, 2023]))]));
}

#[test]
fn int96_times_and_strings_that_are_not_utf8_keep_their_values() {
    let folder = folder_of(&[]);
    let schema = parse_message_type("message m { optional int96 at; optional binary name (STRING); }").unwrap();
    let file = File::create(folder.path().join("t.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    // The first and last days of the years 1 to 9999, as Julian days, each a microsecond after midnight.
    let times = [1_721_426, 5_373_484].map(|day| Int96::from(vec![1000, 0, day]));
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&times, Some(&[1, 1]), None).unwrap();
    column.close().unwrap();
    let (mut column, names) = (group.next_column().unwrap().unwrap(), [&b"caf\xe9"[..], b"tea"]);
    column.typed::<ByteArrayType>().write_batch(&names.map(|name| name.to_vec().into()), Some(&[1, 1]), None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();

    let micros = TimestampMicrosecondArray::from(vec![-62_135_596_799_999_999, 253_402_214_400_000_001]);
    let names: ArrayRef = Arc::new(BinaryArray::from(names.to_vec()));
    assert_eq!(
        contents(&folder, "t.parquet"),
        expected([("at", Arc::new(micros.with_timezone_utc())), ("name", names)])
    );
    assert_says(&folder, "t.parquet", true, &["`at` is INT96", "`name` is read as binary"]);
}

#[test]
fn the_row_groups_say_how_many_rows_there_are() {
    let folder = folder_of(&[]);
    let path = folder.path().join("t.parquet");
    write_parquet(&path, &table(0..250), 100);
    let (right, bytes) = (contents(&folder, "t.parquet"), fs::read(&path).unwrap());
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&File::open(&path).unwrap()).unwrap();
    for stated in [0, 1, 1000] {
        let footer = FileMetaData::new(1, stated, None, None, metadata.file_metadata().schema_descr_ptr(), None);
        let mut changed = bytes.clone();
        let start = changed.len();
        ParquetMetaDataWriter::new(&mut changed, &ParquetMetaData::new(footer, metadata.row_groups().to_vec()))
            .finish()
            .unwrap();
        // The writer puts the true count there, as the field after the schema: a tag, and 250 as a zigzag varint.
        let at = start + changed[start..].windows(4).position(|field| field == [0x16, 0xf4, 0x03, 0x19]).unwrap();
        changed[at + 1..at + 3].copy_from_slice(&[(2 * stated) as u8 | 0x80, ((2 * stated) >> 7) as u8]);
        fs::write(&path, changed).unwrap();
        assert_eq!(contents(&folder, "t.parquet"), right, "{stated}");
    }
}

#[test]
fn no_number_is_rounded_without_a_word() {
    let folder = folder_of(&[
        ("huge.json", "{\"n\":1}\n{\"n\":[18446744073709551617]}\n"),
        ("long.json", "{\"n\":1}\n{\"n\":-18446744073709551617}\n"),
        ("mixed.json", "{\"n\":{\"v\":9007199254740993}}\n{\"n\":{\"v\":0.5}}\n"),
        ("fine.json", "{\"id\":\"18446744073709551617\",\"n\":0.1234567890123456789012}\n"),
        ("fine.csv", "n\n0.1234567890123456789012\n"),
        ("shapes.json", "{\"n\":5}\n{\"n\":{\"value\": 7}}\n{\"n\":null}\n{\"n\":\"x\"}\n"),
    ]);
    for name in ["huge.json", "long.json", "mixed.json", "shapes.json"] {
        assert_says(&folder, name, false, &["line 2, column `n`", "--text"]);
    }
    for name in ["fine.json", "fine.csv"] {
        assert_says(&folder, name, true, &["column `n`", "a double rounds"]);
    }
    assert_eq!(
        contents(&folder, "long.json --text n"),
        expected([("n", texts([Some("1"), Some("-18446744073709551617")]))])
    );
    let verbatim = texts([Some("5"), Some("{\"value\": 7}"), None, Some("x")]);
    assert_eq!(contents(&folder, "shapes.json --text n"), expected([("n", verbatim)]));
}

#[test]
fn a_big_endian_stream_is_refused() {
    let mut builder = flatbuffers::FlatBufferBuilder::new();
    let args = arrow_ipc::SchemaArgs { endianness: arrow_ipc::Endianness::Big, ..Default::default() };
    let header = Some(arrow_ipc::Schema::create(&mut builder, &args).as_union_value());
    let args = arrow_ipc::MessageArgs { header_type: arrow_ipc::MessageHeader::Schema, header, ..Default::default() };
    let message = arrow_ipc::Message::create(&mut builder, &args);
    builder.finish(message, None);
    let (folder, message) = (folder_of(&[]), builder.finished_data());
    fs::write(folder.path().join("t.arrows"), [&[0xff; 4], &(message.len() as u32).to_le_bytes(), message].concat())
        .unwrap();
    assert_says(&folder, "t.arrows", false, &["big-endian"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_page_that_cannot_be_written_is_refused_before_the_input_is_read() {
    assert_says(
        &folder_of(&[]),
        "missing.csv --html /proc/page.html",
        false,
        &["--html /proc/page.html cannot be written"],
    );
}
