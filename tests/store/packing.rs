//! Tables packed by column: what comes back, what it costs, and what happens when room or a file fails.

use offheap::codec::{Records, Rows};
use offheap::column::{Filter, col};
use offheap::row::{Layout, Row, Schema, Value};
use offheap::{
    BlockId, BlockManager, Compression, Costs, Dataset, Error, Origin, Placement, Reader, Record, StorageLevel,
};

use crate::support::*;
use crate::tables::{run_forgeries, run_scans};

#[cfg(target_os = "linux")]
#[path = "../../crates/cli/src/tpch.rs"]
#[expect(dead_code)]
mod tpch;

const SER: StorageLevel = StorageLevel::MEMORY_ONLY_SER;

fn seeds(count: u16) -> impl Iterator<Item = [u8; 2]> {
    let count = std::env::var("OFFHEAP_SEEDS").map_or(count, |count| count.parse().unwrap());
    (0..count).map(u16::to_le_bytes).inspect(|seed| println!("seed {seed:?}"))
}

#[test]
fn any_table_under_any_filter_gives_the_models_answer_packed_or_plain() {
    let packed: Vec<_> = seeds(150).map(|seed| run_scans(&seed, &[1, 255, 256, 700, 700, 2049, 4500])).collect();
    assert!(packed.iter().filter(|&&packed| packed).count() > packed.len() / 2);
}

#[test]
fn a_forged_group_is_refused_or_is_some_other_table() {
    let accepted: Vec<_> = seeds(40).map(|seed| run_forgeries(&seed, 25)).collect();
    assert!((2 * accepted.len()..23 * accepted.len()).contains(&accepted.iter().sum()), "{accepted:?}");
}

#[derive(Record, Debug, PartialEq)]
struct Sale {
    number: i64,
    day: i32,
    cents: i64,
    shop: Option<String>,
    receipt: Vec<u8>,
}

fn sale(number: i64) -> Sale {
    let mut random = fastrand::Rng::with_seed(number as u64);
    Sale {
        number,
        day: random.i32(0..365),
        cents: random.i64(0..10_000),
        shop: random.choice([None, Some("north side"), Some("harbour"), Some("old town")]).unwrap().map(String::from),
        receipt: (0..12).map(|_| random.u8(..)).collect(),
    }
}

fn sales(count: i64) -> impl DoubleEndedIterator<Item = Sale> + Send {
    (0..count).map(sale)
}

fn id() -> BlockId {
    BlockId::rdd(0, 0)
}

fn early() -> Filter {
    col("day").lt(40).and(col("shop").ne("harbour"))
}

fn early_numbers(count: i64) -> Vec<i64> {
    let is_early = |sale: &Sale| sale.day < 40 && sale.shop.as_ref().is_some_and(|shop| shop != "harbour");
    sales(count).filter(is_early).map(|sale| sale.number).collect()
}

/// Appends to `numbers` those of the rows that pass.
fn scan_into(reader: Reader<'_, Records<Sale>>, filter: &Filter, numbers: &mut Vec<i64>) -> Result<(), Error> {
    let mut scan = reader.scan(["number"], filter)?;
    while let Some(batch) = scan.next_batch()? {
        numbers.extend(batch.columns()[0].values::<i64>()?);
    }
    Ok(())
}

fn scanned(reader: Reader<'_, Records<Sale>>, filter: &Filter) -> Vec<i64> {
    let mut numbers = Vec::new();
    scan_into(reader, filter, &mut numbers).map(|()| numbers).unwrap()
}

#[track_caller]
fn assert_sales(reader: Reader<'_, Records<Sale>>, count: i64) {
    let mut expected = sales(count);
    reader.for_each(|view| assert_eq!(Some(Sale::from_view(view)), expected.next())).unwrap();
    assert_eq!(expected.next(), None);
}

fn packing_files(memory: usize) -> Fixture {
    Fixture::with(BlockManager::builder().memory(memory).disk_compression(Compression::Columns), u64::MAX)
}

#[test]
fn a_scan_gives_the_same_at_every_level_and_on_datasets() {
    let (store, expected) = (Fixture::new(16 * MIB), early_numbers(6000));
    for level in KEEPING_LEVELS.into_iter().chain([StorageLevel::NONE, StorageLevel::AUTO]) {
        let dataset = Dataset::from_fn(&store, 3, |part| (0..2000).map(move |row| sale(i64::from(part) * 2000 + row)));
        let dataset = dataset.persist(level).unwrap();
        for _ in 0..2 {
            assert_eq!(scanned(store.get_or_compute(id(), level, || sales(6000)).unwrap(), &early()), expected);
            let parts = dataset.scan(["number"], &early(), |scan| {
                let mut numbers = Vec::<i64>::new();
                while let Some(batch) = scan.next_batch()? {
                    numbers.extend(batch.columns()[0].values::<i64>()?);
                }
                Ok(numbers)
            });
            assert_eq!(parts.unwrap().concat(), expected, "{level}");
        }
        store.remove(&id());
    }
}

#[test]
fn a_scan_that_does_not_suit_the_table_is_refused_by_name() {
    let store = Fixture::new(MIB);
    let too_deep = (0..200).fold(Filter::all(), |filter, _| filter.and(col(0).eq(1)).or(col(0).eq(2)));
    for (column, filter, cause) in [
        ("cost", Filter::all(), "cost"),
        ("day", col(5).is_null(), "5"),
        ("day", col("shop").lt(3), "a number"),
        ("day", col("cents").starts_with("1"), "a string"),
        ("day", too_deep, "128 levels"),
    ] {
        let error = store.get_or_compute(id(), SER, || sales(1)).unwrap().scan([column], &filter).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[cfg(target_os = "linux")]
fn bytes_read() -> u64 {
    let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[cfg(target_os = "linux")]
#[test]
fn q6_reads_under_a_third_of_lineitem_from_disk() {
    let store = packing_files(1024 * MIB);
    let _ = store.put(id(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, tpch::line_items(0.01, 0, 1)).unwrap();
    let in_1994 = col("l_shipdate").between(8766, 9130);
    let filter = in_1994.and(col("l_discount").between(0.05, 0.07)).and(col("l_quantity").lt(24));
    let (before, reader, mut revenue) = (bytes_read(), store.get::<tpch::LineItem>(&id()).unwrap().unwrap(), 0);
    let mut scan = reader.scan(["l_extendedprice", "l_discount"], &filter).unwrap();
    while let Some(batch) = scan.next_batch().unwrap() {
        let [prices, discounts] = [0, 1].map(|column| batch.columns()[column].values::<i64>().unwrap());
        revenue += prices.iter().zip(discounts).map(|(price, discount)| price * discount).sum::<i64>();
    }
    let share = (bytes_read() - before) as f64 / store.stats().disk_bytes as f64;
    println!("share {share:.3}");
    assert!(revenue == 11_930_532_253 && share < 1.0 / 3.0, "{revenue} from {share} of the bytes");
}

#[cfg(target_os = "linux")]
#[test]
fn a_scan_reads_from_disk_only_its_columns_and_the_groups_that_may_pass() {
    let store = packing_files(32 * MIB);
    let _ = store.put(id(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, sales(150_000)).unwrap();
    let share_read = |filter: Filter, expected: Vec<i64>| {
        let before = bytes_read();
        assert_eq!(scanned(store.get(&id()).unwrap().unwrap(), &filter), expected);
        (bytes_read() - before) as f64 / store.stats().disk_bytes as f64
    };
    let (columns, one_row) =
        (share_read(early(), early_numbers(150_000)), col("number").eq(7).and(col("receipt").ne("")));
    assert!(columns < 0.15 && share_read(one_row, vec![7]) < 0.3, "{columns}");
}

fn damage_at(store: &Fixture, percent: usize) {
    let mut bytes = std::fs::read(&store.files()[0]).unwrap();
    let start = bytes.len() * percent / 100;
    bytes[start..].iter_mut().step_by(500).for_each(|byte| *byte ^= 1);
    std::fs::write(&store.files()[0], bytes).unwrap();
}

#[test]
fn a_page_that_is_damaged_is_computed_again_in_the_middle_of_a_read() {
    for (percent, is_scan) in [(0, true), (30, true), (70, true), (10, false), (70, false)] {
        let (store, calls) = (packing_files(8 * MIB), Calls::default());
        let read = || store.get_or_compute(id(), StorageLevel::DISK_ONLY, || (calls.next(), sales(40_000)).1).unwrap();
        drop(read());
        damage_at(&store, percent);
        for _ in 0..2 {
            if is_scan {
                assert_eq!(scanned(read(), &early()), early_numbers(40_000))
            } else {
                assert_sales(read(), 40_000)
            }
        }
        assert_eq!((calls.total(), store.stats().damaged_reads, store.files().len()), (2, 1, 1), "{percent}");
    }
}

#[test]
fn a_scan_that_cannot_recover_fails_after_right_rows_only() {
    let (store, calls, expected) = (packing_files(8 * MIB), Calls::default(), early_numbers(40_000));
    let shifting = || {
        let shift = calls.next() as i64;
        sales(40_000).map(move |sale| Sale { cents: sale.cents + shift * i64::from(sale.number == 5), ..sale })
    };
    drop(store.get_or_compute(id(), StorageLevel::DISK_ONLY, shifting).unwrap());
    damage_at(&store, 70);
    let mut numbers = Vec::new();
    let outcome =
        scan_into(store.get_or_compute(id(), StorageLevel::DISK_ONLY, shifting).unwrap(), &early(), &mut numbers);
    assert!(
        matches!(outcome, Err(Error::NotRepeatable { .. })) && !numbers.is_empty() && expected.starts_with(&numbers)
    );

    let _ = store.put(id(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, sales(40_000)).unwrap();
    damage_at(&store, 70);
    numbers.clear();
    let outcome = scan_into(store.get(&id()).unwrap().unwrap(), &early(), &mut numbers);
    assert!(matches!(outcome, Err(Error::Damaged { .. })) && !numbers.is_empty() && expected.starts_with(&numbers));
}

#[test]
fn every_block_of_a_full_store_can_be_read_and_scanned_at_any_budget() {
    for memory in [MIB / 4, MIB, 4 * MIB] {
        let (store, count) = (Fixture::new(memory), memory as i64 / 200);
        let put = |&part: &u32| store.put(BlockId::rdd(0, part), SER, Origin::Irreplaceable, sales(count)).is_ok();
        let kept = (0..).take_while(put).count() as u32;
        let mut task = store.task().reservation();
        while task.try_grow(1024).is_ok() {}
        let idle: Vec<_> = (0..kept).map(|part| store.get::<Sale>(&BlockId::rdd(0, part)).unwrap().unwrap()).collect();
        let mut idle: Vec<_> = idle.into_iter().map(|reader| reader.scan(["shop"], &Filter::all()).unwrap()).collect();
        idle.iter_mut().for_each(|scan| assert!(scan.next_batch().unwrap().is_some()));
        for part in [0, kept - 1].map(|part| BlockId::rdd(0, part)) {
            assert_sales(store.get(&part).unwrap().unwrap(), count);
            assert_eq!(scanned(store.get(&part).unwrap().unwrap(), &early()), early_numbers(count));
        }
        store.assert_within_budget();
        drop((idle, task));
        store.remove_dataset(&offheap::DatasetId::rdd(0));
        store.assert_empty();
    }
}

#[test]
fn threads_that_pack_spill_and_scan_at_once_lose_nothing() {
    let store = packing_files(8 * MIB);
    let work = |thread: u32| {
        let level = [
            StorageLevel::MEMORY_AND_DISK_SER,
            StorageLevel::OFF_HEAP,
            StorageLevel::MEMORY_AND_DISK,
            StorageLevel::AUTO,
        ];
        for part in 0..6 {
            let _ = store
                .put(BlockId::rdd(thread, part), level[thread as usize], Origin::Irreplaceable, sales(15_000))
                .unwrap();
            assert_eq!(
                scanned(store.get(&BlockId::rdd(thread, part / 2)).unwrap().unwrap(), &early()),
                early_numbers(15_000)
            );
            store.assert_within_budget();
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    store.check_invariants();
    assert!(store.stats().spills > 0 && store.stats().disk_failures == 0);
    (0..4).for_each(|thread| _ = store.remove_dataset(&offheap::DatasetId::rdd(thread)));
    store.assert_empty();
}

#[test]
fn auto_packs_blocks_that_are_expensive_and_so_keeps_more_of_them() {
    let kept_with = |compression| {
        let costs = Costs::measured().recompute(|_| std::time::Duration::from_secs(1)).codec_speed(1 << 30, 1 << 30);
        let store =
            BlockManager::builder().memory(4 * MIB).costs(costs).memory_compression(compression).build().unwrap();
        for part in 0..50 {
            let reader = store.get_or_compute(BlockId::rdd(0, part), StorageLevel::AUTO, || sales(5000)).unwrap();
            assert_eq!(scanned(reader, &col("number").lt(2)), [0, 1]);
        }
        let blocks = store.dataset_status(&offheap::DatasetId::rdd(0));
        let (packed, _) = blocks.iter().find(|(_, status)| status.placement == Placement::Serialized).unwrap();
        assert_sales(store.get(packed).unwrap().unwrap(), 5000);
        blocks.len()
    };
    let (columns, lz4) = (kept_with(Compression::Columns), kept_with(Compression::Lz4));
    assert!(columns * 10 >= lz4 * 14, "{columns} against {lz4}");
}

#[test]
fn awkward_tables_are_never_much_larger_than_with_lz4() {
    let mut noise = vec![0; MIB];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let number = |index: usize| i64::from_le_bytes(noise[index * 8 % MIB..][..8].try_into().unwrap());
    let check = |ddl: String, rows: usize, value: &dyn Fn(usize, usize) -> Value<'static>| {
        let schema: Schema = ddl.parse().unwrap();
        for memory in [2 * MIB, 256 * MIB] {
            let [columns, lz4] = [Compression::Columns, Compression::Lz4].map(|compression| {
                let store = BlockManager::builder().memory(memory).memory_compression(compression).build().unwrap();
                let row = |row| (0..schema.fields().len()).map(|column| value(row, column)).collect::<Vec<_>>();
                let _ =
                    store.blocks(Rows::new(&schema)).put(id(), SER, Origin::Irreplaceable, (0..rows).map(row)).unwrap();
                store.status(&id()).unwrap().memory_bytes
            });
            assert!(columns <= lz4 + lz4 / 5 + 64, "{columns} against {lz4}: {rows} rows of {ddl:.30} in {memory}");
        }
    };
    let bigints = |width: usize| (0..width).map(|column| format!("c{column} bigint")).collect::<Vec<_>>().join(",");
    for (width, rows) in [(4, 1), (4, 300), (4, 20_000), (300, 300), (400, 30), (3000, 30)] {
        check(bigints(width), rows, &|row, column| Value::I64(number(row * width + column)));
        check(bigints(width), rows, &|row, _| Value::I64(number(row)));
        check(bigints(width), rows, &|row, column| Value::I64(number(row % 7 * width + column)));
        check(bigints(width), rows, &|_, _| Value::Null);
    }
}

#[test]
fn spark_rows_that_leave_out_the_room_of_a_nested_null_come_back() {
    let (store, schema) = (Fixture::new(64 * MIB), "id bigint, s struct<d: decimal(38,2)>".parse::<Schema>().unwrap());
    let rows: Vec<_> = (0..3000).map(|id| [0, id, 24 << 32 | 16, 1, 0].map(u64::to_le_bytes).concat()).collect();
    let rows = || rows.iter().map(|bytes| Row::from_unsafe_row(bytes, &schema).unwrap());
    for layout in [Layout::Compact, Layout::Spark] {
        let (blocks, mut expected) = (store.blocks(Rows::new(&schema)).layout(layout), rows());
        let _ = blocks.put(id(), SER, Origin::Irreplaceable, rows()).unwrap();
        let check = |row: Row<'_>| assert_eq!(format!("{row:?}"), format!("{:?}", expected.next().unwrap()));
        blocks.get(&id()).unwrap().unwrap().for_each(check).unwrap();
        assert!(expected.next().is_none() && store.status(&id()).unwrap().memory_bytes < 3000);
    }
}

#[test]
fn a_packed_export_is_imported_by_many_threads_of_a_small_store_and_by_a_full_one() {
    let (source, mut exported) = (packing_files(1024 * MIB), Vec::new());
    let _ = source.put(id(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, sales(60_000)).unwrap();
    assert!(
        source.blocks(Records::<Sale>::new()).export(&id(), &mut exported).unwrap() && exported.len() < 60_000 * 18
    );
    let import = |store: &Fixture, part| {
        let (blocks, id) = (store.blocks(Records::<Sale>::new()), BlockId::rdd(1, part));
        let _ = blocks.import(id.clone(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, &exported[..]).unwrap();
        assert_eq!(store.status(&id).unwrap().items, 60_000);
    };
    let (small, full) = (&Fixture::new(MIB), Fixture::new(32 * MIB));
    std::thread::scope(|scope| (0..4).for_each(|part| drop(scope.spawn(move || import(small, part)))));
    let mut task = full.task().reservation();
    while task.try_grow(4096).is_ok() {}
    import(&full, 0);
}
