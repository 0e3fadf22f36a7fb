//! Exported blocks, checkpoints and folders of each format. Every release must read them, so the files never change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offheap::checkpoint::Checkpoints;
use offheap::codec::{Bytes, Records, Rkyv, Rows};
use offheap::levels::Trial;
use offheap::row::{Date, Decimal, Row, Schema, WideDecimal};
use offheap::{BlockId, BlockManager, Builder, Dataset, DatasetId, Origin, Record, StorageLevel};

#[derive(Record, Debug, PartialEq)]
struct Order {
    id: i64,
    day: Date,
    price: Decimal<10, 2>,
    note: Option<String>,
    parts: Vec<(u8, f64)>,
    tags: BTreeMap<String, bool>,
}

fn order(id: i64) -> Order {
    Order {
        id,
        day: Date(19_000 + id as i32),
        price: Decimal::from_unscaled(id * 199).unwrap(),
        note: (id % 3 != 0).then(|| format!("café {id}")),
        parts: (0..id as u8 % 3).map(|part| (part, f64::from(part) / 4.0)).collect(),
        tags: (0..id % 2).map(|_| ("rush".to_owned(), true)).collect(),
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format_1").join(name)
}

fn store() -> BlockManager {
    BlockManager::builder()
        .memory(256 << 10)
        .checkpoints(Checkpoints::directory(fixture("checkpoints")))
        .build()
        .unwrap()
}

const LEVEL: StorageLevel = StorageLevel::OFF_HEAP_ONLY;

#[test]
fn records_import_from_each_layout_and_compression() {
    let (store, id) = (store(), BlockId::key("orders"));
    for name in ["orders_compact", "orders_spark", "orders_compact_lz4", "orders_spark_zstd"] {
        let (blocks, mut orders) = (store.blocks(Records::<Order>::new()), Vec::new());
        let file = std::fs::File::open(fixture(name)).unwrap();
        let _ = blocks.import(id.clone(), LEVEL, Origin::Irreplaceable, file).unwrap();
        blocks.get(&id).unwrap().unwrap().for_each(|view| orders.push(Order::from_view(view))).unwrap();
        assert_eq!(orders, (0..40).map(order).collect::<Vec<_>>(), "{name}");
    }
}

#[test]
fn byte_strings_import() {
    let (store, id, mut items) = (store(), BlockId::key("bytes"), Vec::new());
    let file = std::fs::File::open(fixture("bytes")).unwrap();
    let _ = store.blocks(Bytes).import(id.clone(), LEVEL, Origin::Irreplaceable, file).unwrap();
    store.blocks(Bytes).get(&id).unwrap().unwrap().for_each(|item| items.push(item.to_vec())).unwrap();
    assert_eq!(items, [vec![], vec![0, 255], vec![7; 1000]]);
}

/// Some of the rows that were recorded from Spark: their schemas and bytes.
fn spark_rows() -> Vec<(Schema, Vec<u8>)> {
    let cases = include_str!("data/rows.jsonl").split_terminator('\n').map(|line| serde_json::from_str(line).unwrap());
    let cases: Vec<serde_json::Value> = cases.take(400).collect();
    let is_chosen = |case: &&serde_json::Value| {
        case["name"].as_str().unwrap().ends_with("/1") && case["hex"].as_str().unwrap().len() < 1000
    };
    let parse = |case: &serde_json::Value| {
        (case["ddl"].as_str().unwrap().parse().unwrap(), hex::decode(case["hex"].as_str().unwrap()).unwrap())
    };
    cases.iter().filter(is_chosen).map(parse).collect()
}

#[test]
fn rows_of_every_type_import_from_one_stream() {
    let (store, id, bytes) = (store(), BlockId::key("row"), std::fs::read(fixture("every_type")).unwrap());
    let mut rest = &bytes[..];
    for (schema, unsafe_row) in spark_rows() {
        let blocks = store.blocks(Rows::new(&schema));
        let _ = blocks.import(id.clone(), LEVEL, Origin::Irreplaceable, &mut rest).unwrap();
        let chunk = blocks.get(&id).unwrap().unwrap().next_chunk().unwrap().unwrap();
        let (found, expected) = (chunk.get(0).unwrap(), Row::from_unsafe_row(&unsafe_row, &schema).unwrap());
        assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{schema}");
    }
    assert!(rest.is_empty());
}

#[test]
fn a_checkpoint_reopens_whole() {
    let orders = Dataset::<Order>::from_checkpoint(&store(), "orders").unwrap();
    assert_eq!((orders.partitions(), orders.collect().unwrap()), (3, (0..40).map(order).collect()));
}

/// Each field draws another of the encodings, or another form of integers.
#[derive(Record, Debug, PartialEq)]
struct Reading {
    time: i64,
    day: Date,
    level: Option<i32>,
    price: f64,
    total: WideDecimal<38, 0>,
    sensor: i64,
    key: Vec<u8>,
    path: String,
    city: Option<String>,
    remark: String,
    order: Option<(bool, Vec<f32>)>,
}

const READINGS: i64 = 2500;

fn reading(row: i64) -> Reading {
    let draw = |salt: u64| twox_hash::XxHash3_64::oneshot_with_seed(salt, &row.to_le_bytes());
    let words = ["pressure ", "falls ", "slowly ", "overnight ", "valve ", "replaced ", "café ", "no change "];
    Reading {
        time: 1_700_000_000_000 + row * 60_000 + (draw(0) % 8) as i64,
        day: Date(19_000 + (row / 100 * 7919 % 1000) as i32),
        level: (row % 9 != 0).then(|| if row % 200 == 1 { -1_000_000 } else { (draw(1) % 16) as i32 * 5 }),
        price: if row % 500 == 7 { std::f64::consts::PI } else { (draw(2) % 100_000) as f64 / 100.0 },
        total: WideDecimal::from_unscaled(i128::from(draw(3) as i16) << 70).unwrap(),
        sensor: (draw(4) % 5).pow(20) as i64,
        key: draw(5).to_le_bytes()[..3].to_vec(),
        path: format!("/{}", row.to_string().repeat(2)),
        city: [None, Some("Oslo"), Some(""), Some("São Paulo")][draw(6) as usize % 4].map(String::from),
        remark: (0..6).map(|word| words[draw(7 + word) as usize % words.len()]).collect(),
        order: (row % 4 != 0).then(|| (draw(13) % 2 == 0, (0..row % 3).map(|part| part as f32 / 4.0).collect())),
    }
}

fn fixture_2(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format_2").join(name)
}

#[test]
fn each_column_of_the_packed_fixtures_gets_the_encoding_that_suits_it() {
    let produce = |_| Ok::<_, offheap::Error>((0..READINGS).map(reading).map(Ok));
    let trial = Trial::new(BlockManager::builder().memory(256 << 20), 1).passes(1);
    let measured = trial.run(Records::<Reading>::new(), StorageLevel::MEMORY_ONLY_SER, produce, |_| 0).unwrap();
    let encodings: Vec<_> = measured.packed_columns.iter().map(|column| column.encoding.as_str()).collect();
    assert_eq!(
        encodings.join("; "),
        "bit-packed; bit-packed; bit-packed; decimal; bit-packed halves; dictionary; lz4; lz4; dictionary; tokens; \
         struct<bit-packed, array<bit-packed>>"
    );
}

#[test]
fn packed_records_import_and_a_packed_checkpoint_reopens_whole() {
    let checkpoints = Checkpoints::directory(fixture_2("checkpoints"));
    let store = BlockManager::builder().memory(8 << 20).checkpoints(checkpoints).build().unwrap();
    let (blocks, id, mut readings) = (store.blocks(Records::<Reading>::new()), BlockId::key("readings"), Vec::new());
    let _ = blocks
        .import(id.clone(), LEVEL, Origin::Irreplaceable, std::fs::File::open(fixture_2("readings")).unwrap())
        .unwrap();
    blocks.get(&id).unwrap().unwrap().for_each(|view| readings.push(Reading::from_view(view))).unwrap();
    assert_eq!(readings, (0..READINGS).map(reading).collect::<Vec<_>>());
    let reopened = Dataset::<Reading>::from_checkpoint(&store, "readings").unwrap();
    assert_eq!((reopened.partitions(), &reopened.collect().unwrap()[..]), (2, &readings[..700]));
}

/// Both hold the same blocks. The plain one compresses with LZ4, and the encrypted one with Zstandard.
const FOLDERS: [(&str, Option<[u8; 32]>); 2] = [("plain", None), ("encrypted", Some([7; 32]))];

/// Opening a folder changes it, so each test has a copy.
fn reopen(name: &str, key: Option<[u8; 32]>) -> (BlockManager, tempfile::TempDir) {
    let (source, copy) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format_3"), tempfile::tempdir().unwrap());
    for file in std::fs::read_dir(source.join(name)).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let builder = BlockManager::builder().memory(8 << 20).persistent_disk(copy.path(), 1 << 20);
    (key.into_iter().fold(builder, Builder::encryption_key).build().unwrap(), copy)
}

/// One block of orders for each form of id.
fn order_blocks() -> [(BlockId, StorageLevel, Origin); 6] {
    let named = DatasetId::named("orders/é");
    [
        (BlockId::rdd(1, 2), StorageLevel::OFF_HEAP, Origin::Irreplaceable),
        (BlockId::shuffle(3, 1 << 40, 5), StorageLevel::DISK_ONLY, Origin::Irreplaceable),
        (BlockId::broadcast(6), StorageLevel::MEMORY_AND_DISK, Origin::Recomputable),
        (BlockId::task_result(7), StorageLevel::AUTO, Origin::Recomputable),
        (named.partition(8), StorageLevel::MEMORY_AND_DISK_SER, Origin::Recomputable),
        (named.key("a key that is long"), StorageLevel::DISK_ONLY, Origin::Recomputable),
    ]
}

/// Enough chunks for index pages, and one that is compressed in pieces.
fn pages() -> Vec<Vec<u8>> {
    (0..20).map(|page| vec![page; if page == 11 { 1 << 20 } else { 40_000 }]).collect()
}

fn records<T: Record>(store: &BlockManager, id: &BlockId) -> Vec<T> {
    let (reader, mut records) = (store.blocks(Records::<T>::new()).get(id).unwrap().unwrap(), Vec::new());
    reader.for_each(|view| records.push(T::from_view(view))).unwrap();
    records
}

#[test]
fn a_closed_folder_reopens_whole() {
    for (name, key) in FOLDERS {
        let (store, _folder) = reopen(name, key);
        assert_eq!(store.recovery().unwrap().to_string(), "blocks restored: 11; lost: 0 irreplaceable, 0 recomputable");
        for (number, (id, level, origin)) in (1..).zip(order_blocks()) {
            let (status, cost) = (store.status(&id).unwrap(), Duration::from_millis(number));
            assert_eq!((status.level, status.origin, status.compute_time), (level, origin, cost), "{name} {id}");
            assert_eq!(records::<Order>(&store, &id), (0..40).map(order).collect::<Vec<_>>(), "{name} {id}");
        }
        let readings = records::<Reading>(&store, &BlockId::key("readings"));
        assert_eq!(readings, (0..READINGS).map(reading).collect::<Vec<_>>());

        let (reader, mut found) = (store.blocks(Bytes).get(&BlockId::key("pages")).unwrap().unwrap(), Vec::new());
        reader.for_each(|page| found.push(page.to_vec())).unwrap();
        assert!(found == pages());
        let mut names = store.blocks(Rkyv::<String>::versioned(3)).get(&BlockId::key("names")).unwrap().unwrap();
        assert_eq!(names.next_chunk().unwrap().unwrap().get(0).unwrap().as_str(), "São Paulo, Brazil");

        let never_computed = Dataset::<i64>::from_fn(&store, 2, |_| []).versioned("numbers", "2").unwrap();
        assert_eq!(never_computed.persist(StorageLevel::OFF_HEAP).unwrap().collect().unwrap(), [0, 1, 2, 0, 1, 2]);
    }
}

#[test]
fn a_folder_that_was_not_closed_reopens_and_names_what_was_only_in_memory() {
    let (store, _folder) = reopen("not_closed", None);
    let recovery = store.recovery().unwrap();
    assert_eq!((recovery.was_closed, recovery.restored_blocks), (false, 2));
    assert_eq!(recovery.lost_irreplaceable, [BlockId::rdd(1, 2)]);
    for (id, ..) in order_blocks().into_iter().filter(|block| block.1 == StorageLevel::DISK_ONLY) {
        assert_eq!(records::<Order>(&store, &id), (0..40).map(order).collect::<Vec<_>>());
    }
}
