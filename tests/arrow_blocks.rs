use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_schema::{DataType, Field, UnionFields};
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;
use arrow_select::take::take_record_batch;
use offheap::codec::{ArrowColumns, Codec, Columnar, Rows};
use offheap::column::{Filter, col};
use offheap::row::ArrowConverter;
use offheap::{BlockId, BlockManager, Compression, Origin, Reader, StorageLevel};

const ROWS: usize = 40;

fn every_layout() -> RecordBatch {
    let numbers = || (0..ROWS as i32).map(|number| (number % 7 != 3).then_some(number));
    let text = |number: i32| format!("{}{number}", "é".repeat(number as usize % 11));
    let ints: ArrayRef = Arc::new(Int32Array::from_iter(numbers()));
    let strings: ArrayRef = Arc::new(StringArray::from_iter(numbers().map(|number| number.map(text))));
    let lists = numbers().map(|number| number.map(|number| numbers().take(number as usize % 5)));
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let field = |name, array: &ArrayRef| Arc::new(Field::new(name, array.data_type().clone(), true));
    let cast = |array: &ArrayRef, to: DataType| arrow_cast::cast(array, &to).unwrap();
    let views = cast(&strings, DataType::Utf8View);
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    for number in numbers() {
        if let Some(number) = number {
            maps.keys().append_value(text(number));
            maps.values().append_value(number);
        }
        maps.append(number.is_some()).unwrap();
    }
    let union = |offsets: Option<Vec<i32>>| {
        let fields = UnionFields::try_new([2, 5], [field("i", &ints), field("s", &views)]).unwrap();
        let kinds = (0..ROWS).map(|row| if row % 3 == 0 { 2 } else { 5 }).collect();
        Arc::new(
            UnionArray::try_new(fields, kinds, offsets.map(Into::into), vec![ints.clone(), views.clone()]).unwrap(),
        )
    };
    let pairs = numbers().map(|number| number.map(|number| [Some(number), None]));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(NullArray::new(ROWS)),
        Arc::new(BooleanArray::from_iter(numbers().map(|number| number.map(|number| number % 3 == 0)))),
        cast(&ints, DataType::Decimal256(50, 2)),
        cast(&ints, DataType::Float16),
        cast(&strings, DataType::LargeBinary),
        cast(&strings, DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8))),
        cast(&lists, DataType::LargeList(field("item", &ints))),
        cast(&lists, DataType::ListView(field("item", &ints))),
        Arc::new(FixedSizeBinaryArray::try_from_iter((0..ROWS as u8).map(|byte| [byte; 3])).unwrap()),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(pairs, 2)),
        Arc::new(StructArray::from(vec![(field("l", &lists), lists.clone()), (field("v", &views), views.clone())])),
        Arc::new(RunArray::<Int32Type>::from_iter((0..ROWS).map(|row| [Some("a"), None, Some("c")][row / 15]))),
        Arc::new(maps.finish()),
        union(None),
        union(Some((0..ROWS as i32).collect())),
        ints.clone(),
        strings,
        views.clone(),
        lists,
    ];
    RecordBatch::try_from_iter(columns.into_iter().enumerate().map(|(index, array)| (format!("c{index}"), array)))
        .unwrap()
}

fn put(store: &BlockManager, level: StorageLevel, batches: &[RecordBatch]) -> (ArrowColumns, BlockId) {
    let (codec, id) = (ArrowColumns::new(batches[0].schema()).unwrap(), BlockId::key(level.to_string()));
    let items = batches.iter().flat_map(|batch| codec.split(batch).unwrap());
    let _ = store.blocks(codec.clone()).put(id.clone(), level, Origin::Irreplaceable, items).unwrap();
    (codec, id)
}

fn store() -> BlockManager {
    BlockManager::builder().memory(16 << 20).disk(std::env::temp_dir(), u64::MAX).build().unwrap()
}

#[test]
fn every_layout_comes_back_whole_or_sliced_from_every_placement_and_an_export() {
    let (store, whole) = (store(), every_layout());
    let batches = [whole.slice(13, 20), whole.slice(5, 0), whole.clone(), whole.slice(39, 1)];
    let all: Vec<usize> = (0..whole.num_columns()).collect();
    for level in [StorageLevel::MEMORY_ONLY, StorageLevel::MEMORY_ONLY_SER, StorageLevel::DISK_ONLY] {
        let (codec, id) = put(&store, level, &batches);
        let (blocks, copy, mut exported) = (store.blocks(codec), BlockId::key("copy"), Vec::new());
        blocks.export(&id, &mut exported).unwrap();
        let mut writer = blocks.writer(copy.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable).unwrap();
        writer.import(&exported[..]).unwrap();
        let _ = writer.finish().unwrap();
        for id in [id, copy] {
            let mut reader = blocks.get(&id).unwrap().unwrap();
            assert_eq!(reader.batches(0.., &all).unwrap(), batches);
            assert_eq!(reader.batches([2], &[17, 1, 17]).unwrap(), [whole.project(&[17, 1, 17]).unwrap()]);
            assert_eq!(reader.batches([0], &[]).unwrap()[0].num_rows(), 20);
            assert!(reader.batches([0], &[all.len()]).is_err());
            store.remove(&id);
        }
    }
}

#[test]
fn arrays_point_into_the_arena_and_outlive_their_block() {
    let (store, batch) = (store(), every_layout());
    let (codec, id) = put(&store, StorageLevel::OFF_HEAP, std::slice::from_ref(&batch));
    let read = || store.blocks(codec.clone()).get(&id).unwrap().unwrap().batches([0], &[16]).unwrap().remove(0);
    let (first, second) = (read(), read());
    assert!(first.column(0).to_data().ptr_eq(&second.column(0).to_data()));
    assert!(store.status(&id).unwrap().is_pinned && store.remove(&id));
    put(&store, StorageLevel::OFF_HEAP, &[batch.slice(9, 30)]);
    assert_eq!(first.column(0), batch.column(16));
}

#[test]
fn a_slice_keeps_only_its_own_bytes() {
    let long = || (0..1000).map(|number| format!("{number:0100}"));
    let columns: [ArrayRef; 2] =
        [Arc::new(StringArray::from_iter_values(long())), Arc::new(StringViewArray::from_iter_values(long()))];
    for array in columns {
        let batch = RecordBatch::try_from_iter([("s", array)]).unwrap().slice(500, 2);
        assert!(ArrowColumns::new(batch.schema()).unwrap().split(&batch).unwrap()[0].encoded_len() < 400);
    }
}

#[test]
fn string_views_of_every_length_are_packed_by_column() {
    for len in [4, 12, 13, 15, 16, 40] {
        let words = (0..8192_u32).map(|row| format!("{:0len$}", row.wrapping_mul(0x9e37_79b9) >> 30));
        let batch =
            RecordBatch::try_from_iter([("s", Arc::new(StringViewArray::from_iter_values(words)) as _)]).unwrap();
        let store = BlockManager::builder().memory(256 << 20).build().unwrap();
        let (codec, id) = put(&store, StorageLevel::MEMORY_ONLY_SER, &vec![batch.clone(); 4]);
        assert!(store.status(&id).unwrap().memory_bytes < 4 * 8192 / 2, "{len}");
        let mut scan = store.blocks(codec).get(&id).unwrap().unwrap().scan([0], &Filter::all()).unwrap();
        assert_eq!(scan.next_arrow().unwrap(), Some(batch));
    }
}

#[test]
fn another_schema_is_refused() {
    let (store, batch) = (store(), every_layout());
    let (codec, id) = put(&store, StorageLevel::OFF_HEAP, &[batch.project(&[15]).unwrap()]);
    let other = batch.project(&[16]).unwrap();
    assert!(codec.split(&other).is_err());
    assert!(store.blocks(ArrowColumns::new(other.schema()).unwrap()).get(&id).is_err());
}

#[test]
fn a_changed_chunk_is_refused_or_holds_valid_arrays() {
    assert_forgeries_are_refused_or_valid(store(), every_layout().slice(2, 9), 400);
}

#[test]
fn a_changed_group_is_refused_or_holds_valid_arrays() {
    assert_forgeries_are_refused_or_valid(packing_store(), shuffled(&[300]).remove(0), 300);
}

fn assert_forgeries_are_refused_or_valid(store: BlockManager, whole: RecordBatch, attempts: usize) {
    let mut random = fastrand::Rng::with_seed(6);
    let (mut refused, mut accepted) = (0, 0);
    for column in 0..whole.num_columns() {
        let (codec, id) = put(&store, StorageLevel::OFF_HEAP, &[whole.project(&[column]).unwrap()]);
        let mut exported = Vec::new();
        store.blocks(codec.clone()).export(&id, &mut exported).unwrap();
        store.remove(&id);
        for _ in 0..attempts {
            let mut writer =
                store.blocks(codec.clone()).writer(id.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable).unwrap();
            if writer.import(&forged(&exported, &mut random)[..]).is_err() {
                refused += 1;
                continue;
            }
            accepted += 1;
            let _ = writer.finish().unwrap();
            let check = |view: <ArrowColumns as Codec>::View<'_>| {
                let array = view.to_array();
                array.to_data().validate_full().unwrap();
                let shown = arrow_cast::display::ArrayFormatter::try_new(&array, &Default::default()).unwrap();
                (0..array.len().min(100)).for_each(|row| _ = shown.value(row).try_to_string());
            };
            store.blocks(codec.clone()).get(&id).unwrap().unwrap().for_each(check).unwrap();
            store.remove(&id);
        }
    }
    assert!(refused > 1000 && accepted > 1000, "{refused} refused, {accepted} accepted");
}

/// An export of one chunk, with a byte of the chunk changed and the checksums made right again.
fn forged(exported: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let (mut bytes, mut start, mut len, mut seed) = (exported.to_vec(), 12, 9, u64::from(exported[8]) - 1);
    for section in 0..5 {
        if section == 3 {
            bytes[start + (random.usize(..len) & random.choice([!0, !7]).unwrap())] ^= 1 << random.u8(..8);
        }
        seed = twox_hash::XxHash3_64::oneshot_with_seed(seed, &bytes[start..start + len]);
        bytes[start + len..][..8].copy_from_slice(&seed.to_le_bytes());
        let stated = u32::from_le_bytes(bytes[start + 1..][..4].try_into().unwrap()) as usize;
        (start, len) = (start + len + 8, if section % 2 == 0 { stated } else { 9 });
    }
    bytes
}

/// The file never changes. Its description is in arrow-rs's words for the types, which a new version may alter.
#[test]
fn every_layout_imports_from_format_1() {
    let (store, batch, id) = (store(), every_layout(), BlockId::key("pinned"));
    let blocks = store.blocks(ArrowColumns::new(batch.schema()).unwrap());
    let file = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format_1/arrow_columns")).unwrap();
    let _ = blocks.import(id.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, file).unwrap();
    let all: Vec<usize> = (0..batch.num_columns()).collect();
    assert_eq!(blocks.get(&id).unwrap().unwrap().batches(0.., &all).unwrap(), [batch]);
}

/// Rows of every layout in no order, which LZ4 does badly on, cut into batches that end inside vectors.
fn shuffled(lens: &[usize]) -> Vec<RecordBatch> {
    let (whole, mut numbers) = (every_layout(), 0_u64..);
    let mut any_row = || twox_hash::XxHash3_64::oneshot(&numbers.next().unwrap().to_le_bytes()) % ROWS as u64;
    let mut batch =
        |len| take_record_batch(&whole, &UInt64Array::from_iter_values((0..len).map(|_| any_row()))).unwrap();
    lens.iter().map(|&len| batch(len)).collect()
}

fn packing_store() -> BlockManager {
    let builder = BlockManager::builder().memory(256 << 20).disk(std::env::temp_dir(), u64::MAX);
    builder.disk_compression(Compression::Columns).build().unwrap()
}

/// Whether the first chunk of an export is a group of packed columns.
fn is_packed(exported: &[u8]) -> bool {
    let description = u32::from_le_bytes(exported[13..17].try_into().unwrap()) as usize;
    exported[12 + 17 + description + 8] == 3
}

#[test]
fn every_layout_is_packed_and_is_read_scanned_and_exported_as_it_was_put() {
    let (store, batches) = (packing_store(), shuffled(&[2100, 300, 0, 4097]));
    let (schema, all) = (batches[0].schema(), (0..batches[0].num_columns()).collect::<Vec<_>>());
    let whole = concat_batches(&schema, &batches).unwrap();
    let numbers = whole.column(15).as_primitive::<Int32Type>();
    let rows_where = |test: fn(Option<i32>) -> bool| {
        filter_record_batch(&whole, &numbers.iter().map(|number| Some(test(number))).collect()).unwrap()
    };
    let filters = [
        (Filter::all(), whole.clone()),
        (col(15).eq(11), rows_where(|number| number == Some(11))),
        (col(15).gt(8).or(col(17).is_null()), rows_where(|number| number.is_none_or(|number| number > 8))),
        (col(5).starts_with("2").or(col(16).eq("é1")), rows_where(|number| matches!(number, Some(1 | 22)))),
    ];
    for level in [StorageLevel::OFF_HEAP, StorageLevel::MEMORY_ONLY_SER, StorageLevel::DISK_ONLY] {
        let (codec, id) = put(&store, level, &batches);
        let (blocks, mut exported) = (store.blocks(codec), Vec::new());
        assert!(blocks.export(&id, &mut exported).unwrap() && is_packed(&exported));
        let copy = BlockId::key("copy");
        let _ = blocks.import(copy.clone(), level, Origin::Irreplaceable, &exported[..]).unwrap();
        assert_eq!(blocks.get(&copy).unwrap().unwrap().batches(0.., &all).unwrap(), batches);
        assert_eq!(
            blocks.get(&id).unwrap().unwrap().batches([3], &[17]).unwrap(),
            [batches[3].project(&[17]).unwrap()]
        );
        // The second list has no column that is packed whole, so its scan filters the pages as they lie.
        for columns in [&[5, 7, 13, 16][..], &[0, 1, 2, 3, 4, 6, 8, 9, 10, 12, 15, 16, 17, 18]] {
            for (filter, expected) in &filters {
                let mut scan = blocks.get(&id).unwrap().unwrap().scan(columns.iter().copied(), filter).unwrap();
                let found: Vec<_> = std::iter::from_fn(|| scan.next_arrow().unwrap()).collect();
                assert_eq!(concat_batches(scan.arrow_schema(), &found).unwrap(), expected.project(columns).unwrap());
            }
        }
    }
}

#[test]
fn strings_come_as_dictionaries_on_request_from_batches_and_from_rows() {
    let (store, batch) = (packing_store(), shuffled(&[5000]).remove(0).project(&[15, 16]).unwrap());
    let (converter, filter) = (ArrowConverter::new(batch.schema()).unwrap(), col(0).ge(20).or(col(1).is_null()));
    let passes = batch.column(0).as_primitive::<Int32Type>().iter().map(|number| Some(number.is_none_or(|n| n >= 20)));
    let expected = filter_record_batch(&batch, &passes.collect()).unwrap();
    fn strings<C: Columnar>(reader: Reader<'_, C>, filter: &Filter) -> ArrayRef {
        let mut scan = reader.scan([1], filter).unwrap().with_dictionaries([1]).unwrap();
        let found: Vec<_> = std::iter::from_fn(|| scan.next_arrow().unwrap()).collect();
        let joined = concat_batches(scan.arrow_schema(), &found).unwrap();
        arrow_cast::cast(joined.column(0).as_dictionary::<Int32Type>(), &DataType::Utf8).unwrap()
    }
    for level in [StorageLevel::OFF_HEAP, StorageLevel::MEMORY_ONLY_SER] {
        let (codec, id) = put(&store, level, std::slice::from_ref(&batch));
        assert_eq!(&strings(store.blocks(codec).get(&id).unwrap().unwrap(), &filter), expected.column(1));
        let rows = store.blocks(Rows::new(converter.schema()));
        let _ = rows.put(id.clone(), level, Origin::Irreplaceable, [converter.rows(&batch).unwrap()]).unwrap();
        assert_eq!(&strings(rows.get(&id).unwrap().unwrap(), &filter), expected.column(1));
    }
}

#[test]
fn a_column_that_lz4_shrinks_to_nothing_does_not_keep_the_others_from_being_packed() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut column =
        |most| Arc::new(Int64Array::from_iter_values((0..60_000).map(|_| random.i64(0..most)))) as ArrayRef;
    let (store, columns) = (packing_store(), [1, 1, 1000, 1, 1, 1, 1, 1, 1, 1, 1, 1].map(&mut column));
    let batch = RecordBatch::try_from_iter(columns.into_iter().enumerate().map(|(at, array)| (at.to_string(), array)));
    let (_, id) = put(&store, StorageLevel::MEMORY_ONLY_SER, &[batch.unwrap()]);
    assert!(store.status(&id).unwrap().memory_bytes < 60_000 * 11 / 8);
}

#[test]
fn every_layout_imports_from_format_2() {
    let (store, batches, id) = (store(), shuffled(&[200, 100]), BlockId::key("pinned"));
    let blocks = store.blocks(ArrowColumns::new(batches[0].schema()).unwrap());
    let bytes = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format_2/arrow_columns")).unwrap();
    let _ = blocks.import(id.clone(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, &bytes[..]).unwrap();
    let all: Vec<usize> = (0..batches[0].num_columns()).collect();
    assert!(is_packed(&bytes) && blocks.get(&id).unwrap().unwrap().batches(0.., &all).unwrap() == batches);
}

#[test]
fn odd_batches_that_were_put_can_be_read_and_scanned_in_a_full_store() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut flags =
        |len, one_in| Arc::new(BooleanArray::from_iter((0..len).map(|_| Some(random.u32(..one_in) == 0)))) as ArrayRef;
    let numbers = |salt: i64| {
        Arc::new(Int64Array::from_iter_values((0..8192).map(|row| (row * row * salt * 7919) % (1 << 30)))) as ArrayRef
    };
    let ends = Int64Array::from_iter_values((1..=3000).map(|run| run << 20));
    let runs = RunArray::try_new(&ends, &Int32Array::from_iter_values(0..3000)).unwrap();
    let batch = |columns: Vec<ArrayRef>| {
        RecordBatch::try_from_iter(columns.into_iter().enumerate().map(|(at, array)| (at.to_string(), array))).unwrap()
    };
    let tables = [
        (0..200).map(|_| batch(vec![flags(256, 40), flags(256, 40), flags(256, 40)])).collect(),
        vec![batch(vec![flags(800_000, 1000)])],
        vec![batch((1..30).map(numbers).collect()); 2],
        vec![batch(vec![Arc::new(runs)])],
    ];
    for (number, batches) in tables.iter().enumerate() {
        for level in [StorageLevel::MEMORY_ONLY_SER, StorageLevel::DISK_ONLY] {
            let builder = BlockManager::builder().memory(16 << 20).disk(std::env::temp_dir(), u64::MAX);
            let store = builder.disk_compression(Compression::Columns).storage_fraction(0.0).build().unwrap();
            let ((codec, id), mut task) = (put(&store, level, batches), store.task().reservation());
            while task.try_grow(4096).is_ok() {}
            let (read, mut items) = (|| store.blocks(codec.clone()).get(&id).unwrap().unwrap(), 0);
            read().for_each(|_| items += 1).unwrap();
            assert_eq!(items, batches.len() * batches[0].num_columns());
            // A scan of the three billion rows of the last would take long.
            if number < 3 {
                let mut scan = read().scan(0..batches[0].num_columns(), &Filter::all()).unwrap();
                assert!(
                    std::iter::from_fn(|| scan.next_arrow().unwrap()).eq(batches.iter().cloned()),
                    "{number} {level}"
                );
            }
        }
    }
}
