mod saved_files;
mod written_by_engines;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, DictionaryArray, Float64Array, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};
use tempfile::TempDir;

fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offheap"));
    command.current_dir(folder).args(["levels", "--spill-dir", "spill"]).args(arguments.split_whitespace());
    command
}

fn run(folder: &TempDir, arguments: &str) -> Output {
    command(folder.path(), arguments).output().unwrap()
}

fn report(folder: &TempDir, arguments: &str) -> Value {
    let output = run(folder, &format!("--json --passes 1 {arguments}"));
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The rows, columns and digest.
fn contents(folder: &TempDir, arguments: &str) -> Value {
    let report = report(folder, &format!("--levels off_heap {arguments}"));
    json!([report["rows"], report["columns"], report["levels"][0]["digest"]])
}

fn spill_entries(folder: &TempDir) -> usize {
    walkdir::WalkDir::new(folder.path().join("spill")).min_depth(1).into_iter().flatten().count()
}

fn table(rows: std::ops::Range<i64>) -> RecordBatch {
    let names: Vec<_> = rows.clone().map(|n| (n % 5 != 0).then(|| format!("line,\n\"é{}\"", n % 7))).collect();
    let columns: [(&str, ArrayRef, bool); 3] = [
        ("id", Arc::new(Int64Array::from_iter(rows.clone().map(|n| (n % 10 != 3).then_some(n)))), true),
        ("name", Arc::new(StringArray::from(names)), true),
        ("price", Arc::new(Float64Array::from_iter_values(rows.map(|n| n as f64 + 0.5))), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn write_parquet(path: &Path, batch: &RecordBatch, group_rows: usize) {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer = ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

/// The same 3,000 rows in every format.
fn files() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let (create, whole) = (|name: &str| File::create(folder.path().join(name)).unwrap(), table(0..3000));
    write_parquet(&folder.path().join("one_group.parquet"), &whole, 3000);
    write_parquet(&folder.path().join("groups.PARQUET"), &whole, 70);
    fs::create_dir_all(folder.path().join("parts/day=2")).unwrap();
    write_parquet(&folder.path().join("parts/a.parquet"), &table(0..1100), 500);
    write_parquet(&folder.path().join("parts/day=2/b.parquet"), &table(1100..3000), 500);
    create("parts/_SUCCESS");
    arrow_csv::WriterBuilder::new().with_null("NA".into()).build(create("table.csv")).write(&whole).unwrap();
    arrow_csv::WriterBuilder::new().with_delimiter(b'\t').build(create("table.tsv")).write(&whole).unwrap();
    arrow_json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, arrow_json::writer::LineDelimited>(create("table.jsonl"))
        .write(&whole)
        .unwrap();
    let mut file = arrow_ipc::writer::FileWriter::try_new(create("table.arrow"), &whole.schema()).unwrap();
    (0..10).for_each(|part| file.write(&whole.slice(300 * part, 300)).unwrap());
    file.finish().unwrap();
    let with_dictionary = |batch: RecordBatch| {
        let names: DictionaryArray<Int32Type> = arrow_array::cast::as_string_array(batch.column(1)).iter().collect();
        RecordBatch::try_from_iter([
            ("id", batch.column(0).clone()),
            ("name", Arc::new(names)),
            ("price", batch.column(2).clone()),
        ])
        .unwrap()
    };
    let mut stream =
        arrow_ipc::writer::StreamWriter::try_new(create("table.arrows"), &with_dictionary(whole.clone()).schema())
            .unwrap();
    (0..10).for_each(|part| stream.write(&with_dictionary(whole.slice(300 * part, 300))).unwrap());
    stream.finish().unwrap();
    folder
}

const FILES: [&str; 8] = [
    "one_group.parquet",
    "groups.PARQUET",
    "parts",
    "table.csv",
    "table.tsv",
    "table.jsonl",
    "table.arrow",
    "table.arrows",
];

#[test]
fn every_format_gives_the_same_values_however_it_is_cut() {
    let folder = files();
    let (whole, part) = (
        contents(&folder, "table.csv --partitions 1"),
        contents(&folder, "table.csv --sample 1234 --columns price,id"),
    );
    let columns = json!([{"name": "id", "type": "bigint", "nulls": 300}, {"name": "name", "type": "string", "nulls": 600}, {"name": "price", "type": "double", "nulls": 0}]);
    assert_eq!((&whole[0], &whole[1]), (&json!(3000), &columns));
    assert_eq!((&part[0], &part[1][0]["name"]), (&json!(1234), &json!("price")));
    for file in FILES {
        assert_eq!(contents(&folder, &format!("{file} --partitions 7 --layout spark")), whole, "{file}");
        assert_eq!(contents(&folder, &format!("{file} --sample 1234 --columns price,id")), part, "{file}");
        assert_eq!(
            report(&folder, &format!("{file} --partitions 7 --levels none"))["levels"][0]["recomputes"],
            7,
            "{file}"
        );
    }
}

#[test]
fn the_digest_tells_values_apart_and_ignores_row_order() {
    let folder = tempfile::tempdir().unwrap();
    let digest = |text: &str| {
        fs::write(folder.path().join("t.csv"), text).unwrap();
        contents(&folder, "t.csv")[2].clone()
    };
    assert_eq!(digest("a,b\n1,2\n3,4\n"), digest("\u{feff}a,b\r\n3,4\r\n\r\n1,2"));
    ["a,b\n1,4\n3,2\n", "a,b\n2,1\n3,4\n", "a,b\n1,2\n3,\n"]
        .iter()
        .for_each(|other| assert_ne!(digest("a,b\n1,2\n3,4\n"), digest(other)));
}

#[test]
fn lineitem_larger_than_the_budget_finishes_at_every_level() {
    let folder = tempfile::tempdir().unwrap();
    let report = report(&folder, "--scale 0.003 --memory 1MiB --partitions 20 --cold");
    assert_eq!((&report["rows"], &report["memory_budget_bytes"]), (&json!(17973), &json!(1 << 20)));
    let levels = report["levels"].as_array().unwrap();
    assert_eq!(levels.len(), 8);
    for level in levels {
        let (name, number) = (level["level"].as_str().unwrap(), |field: &str| level[field].as_f64().unwrap());
        let uses_disk = name.contains("DISK") || name == "OFF_HEAP";
        assert_eq!(level["digest"], levels[0]["digest"]);
        let signs = [number("recomputes") == 0.0, number("fraction_cached") == 1.0, number("disk_bytes") > 0.0];
        // What AUTO does depends on the speed of the machine.
        assert!(signs == [uses_disk; 3] || name == "AUTO", "{level}");
        assert_eq!(number("hits") + number("recomputes"), 20.0);
        assert!(
            number("memory_bytes") <= f64::from(1 << 20)
                && number("fill_seconds") > 0.0
                && number("scan_seconds") > 0.0
        );
    }
    assert_eq!(spill_entries(&folder), 0);
    assert_eq!(contents(&folder, "--sample 100 --columns l_comment,l_tax")[0], 100);
}

#[test]
fn the_page_has_a_chart_and_the_recommendation_that_ends_the_text() {
    let (folder, data) = (tempfile::tempdir().unwrap(), "<script>x</script>,b&c\n1,2\n");
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    fs::write(folder.path().join("<img>.csv"), data).unwrap();
    let output = run(&folder, "<img>.csv --levels none,auto,disk_only --disk-quota 1 --html page.html");
    let (text, page) = (String::from_utf8(output.stdout).unwrap(), read("page.html"));
    let (level, reason) = text.lines().last().unwrap().split_once(". ").unwrap();
    assert!(level.starts_with("Recommended: ") && page.contains(&format!("<b>{level}.</b> {reason}")), "{text}");
    for expected in ["<svg", ">AUTO</text>", "failed: ", "&lt;img&gt;.csv", "&lt;script&gt;x&lt;/script&gt;", "b&amp;c"]
    {
        assert!(page.contains(expected), "{expected} is not in {page}");
    }
    assert!(["<script", "<img", "src=", "href=", "url("].iter().all(|active| !page.contains(active)), "{page}");
    assert_eq!(report(&folder, "<img>.csv --levels auto")["recommendation"]["level"], "AUTO");

    for (arguments, cause) in [
        ("<img>.csv --html ./<img>.csv", "the input"),
        ("--html <img>.csv", "exists"),
        ("--html no/page.html", "no folder"),
    ] {
        let output = run(&folder, arguments);
        assert!(String::from_utf8(output.stderr).unwrap().contains(cause) && output.stdout.is_empty(), "{arguments}");
    }
    assert_eq!(read("<img>.csv"), data);
}

#[test]
fn where_is_sql_and_every_level_selects_the_same_rows() {
    let folder = files();
    let with = |arguments: &str, condition: &str| {
        command(folder.path(), &format!("--json --passes 1 {arguments}")).args(["--where", condition]).output().unwrap()
    };
    let selected = |arguments: &str, condition: &str| {
        let output = with(&format!("--partitions 2 --levels off_heap,memory_only_ser {arguments}"), condition);
        assert!(output.status.success(), "{condition}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["levels"][1]["selected_rows"].clone()
    };
    for (condition, rows) in [
        ("id < 100", 90),
        ("-1 < \"id\" and not id between 10 and 2999", 9),
        ("id IS NULL or price in (0.5, 1.50, 25e-1)", 303),
        ("name like 'line,%' AND id NOT IN (1, 2)", 2098),
        ("id <> NULL", 0),
    ] {
        assert_eq!(selected("table.csv --columns price", condition), rows, "{condition}");
    }
    fs::write(folder.path().join("days.csv"), "day,open\n2024-01-30,true\n2024-01-31,true\n2024-02-01,false\n")
        .unwrap();
    assert_eq!(selected("days.csv", "open and day >= '2024-01-31' or day = DATE '2024-02-01'"), 2);
    for (condition, cause) in [
        ("cost > 1", "no column `cost`"),
        ("id = 'one'", "a string"),
        ("name = line", "single quotes"),
        ("name like '%x'", "prefix"),
        ("id + 1 = 2", "not the name of a column"),
        ("id = 1; drop", "follows"),
        ("id =", "Expected"),
    ] {
        let output = with("table.csv", condition);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.contains("--where") && message.contains(cause), "{message}");
    }
}

#[test]
fn lineitem_gets_q6_and_the_sizes_of_rows_columns_and_files_are_shown() {
    let folder = files();
    let lineitem = report(&folder, "--scale 0.01 --partitions 1 --levels off_heap,memory_only_ser --encodings");
    let (plain, packed) = (&lineitem["levels"][0], &lineitem["levels"][1]);
    let per_row = |value: &Value| value["bytes_per_row"].as_f64().unwrap();
    assert_eq!((&plain["selected_rows"], &packed["selected_rows"]), (&json!(1191), &json!(1191)));
    assert!(per_row(packed) * 6.0 < per_row(plain) && packed["selective_seconds"].as_f64().unwrap() > 0.0);
    let columns = lineitem["columns"].as_array().unwrap();
    assert!((columns.iter().map(per_row).sum::<f64>() / per_row(packed) - 1.0).abs() < 0.05);
    assert_eq!([&columns[14]["encoding"], &columns[15]["encoding"]], ["dictionary", "tokens"]);

    let length = fs::metadata(folder.path().join("table.csv")).unwrap().len();
    assert_eq!(report(&folder, "table.csv --levels none")["file_bytes"], length);
    let text = String::from_utf8(run(&folder, "table.csv --levels none --encodings").stdout).unwrap();
    assert!(
        text.contains(&format!("{:.1} bytes a row", length as f64 / 3000.0)) && text.contains("No rows were packed")
    );
}

#[test]
fn a_level_that_fails_is_a_row_with_its_reason() {
    let folder = tempfile::tempdir().unwrap();
    let output = run(&folder, "--scale 0.001 --levels disk_only,memory_only --disk-quota 100KB");
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success());
    assert!(
        table.lines().any(|line| line.starts_with("DISK_ONLY ") && line.contains("failed") && line.contains("quota")),
        "{table}"
    );
    assert!(table.lines().any(|line| line.starts_with("MEMORY_ONLY ") && line.contains("100%")), "{table}");
}

#[test]
fn bad_input_is_one_line_with_the_file_and_the_cause() {
    let folder = files();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let parquet = fs::read(folder.path().join("one_group.parquet")).unwrap();
    write("cut.parquet", &parquet[..parquet.len() / 2]);
    write("pages.parquet", &[&parquet[..4], &[0xff; 100][..], &parquet[104..]].concat());
    write("cut.arrows", &fs::read(folder.path().join("table.arrows")).unwrap()[..3000]);
    write("ragged.csv", b"a,b\n1,2\n3\n");
    write("latin.csv", b"a,b\n1,caf\xe9\n");
    write("empty.csv", b"");
    write("array.json", b"[{\"a\": 1}]");
    write("notes.txt", b"a");
    write_parquet(&folder.path().join("parts/c.parquet"), &table(0..1).project(&[0]).unwrap(), 1);
    for (arguments, cause) in [
        ("missing.csv", "No such file"),
        ("cut.parquet", "footer"),
        ("pages.parquet", "Parquet"),
        ("cut.arrows", "cut short"),
        ("ragged.csv", "line 3"),
        ("latin.csv", "UTF-8"),
        ("empty.csv", "empty"),
        ("array.json", "one object on each line"),
        ("notes.txt", "--format"),
        ("parts", "c.parquet"),
        ("table.csv --columns cost", "no column `cost`"),
    ] {
        let output = run(&folder, arguments);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count(), output.stdout.len()), (Some(1), 1, 0), "{message}");
        assert!(message.contains(arguments.split(' ').next().unwrap()) && message.contains(cause), "{message}");
    }
}

#[test]
fn an_interrupt_leaves_no_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = command(folder.path(), "--scale 5 --levels disk_only").stdout(Stdio::null()).spawn().unwrap();
    while spill_entries(&folder) < 3 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(Command::new("sh").args(["-c", "kill -INT $0", &child.id().to_string()]).status().unwrap().success());
    assert_eq!((child.wait().unwrap().code(), spill_entries(&folder)), (Some(130), 0));
}
