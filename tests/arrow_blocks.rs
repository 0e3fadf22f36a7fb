use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_schema::{DataType, Field, UnionFields};
use offheap::codec::{ArrowColumns, Codec};
use offheap::{BlockId, BlockManager, Origin, StorageLevel};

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
fn another_schema_is_refused() {
    let (store, batch) = (store(), every_layout());
    let (codec, id) = put(&store, StorageLevel::OFF_HEAP, &[batch.project(&[15]).unwrap()]);
    let other = batch.project(&[16]).unwrap();
    assert!(codec.split(&other).is_err());
    assert!(store.blocks(ArrowColumns::new(other.schema()).unwrap()).get(&id).is_err());
}

#[test]
fn a_changed_chunk_is_refused_or_holds_valid_arrays() {
    let (store, whole, mut random) = (store(), every_layout(), fastrand::Rng::with_seed(6));
    let (mut refused, mut accepted) = (0, 0);
    for column in 0..whole.num_columns() {
        let (codec, id) = put(&store, StorageLevel::OFF_HEAP, &[whole.project(&[column]).unwrap().slice(2, 9)]);
        let mut exported = Vec::new();
        store.blocks(codec.clone()).export(&id, &mut exported).unwrap();
        store.remove(&id);
        for _ in 0..400 {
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
    let (mut bytes, mut start, mut len, mut seed) = (exported.to_vec(), 12, 9, 0);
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
