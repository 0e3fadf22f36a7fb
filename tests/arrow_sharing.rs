//! Arrow arrays that share their memory: slices, dictionaries and views, nested at random.

use std::sync::Arc;

use arrow_array::types::{Int8Type, Int16Type};
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, FieldRef};
use fastrand::Rng;
use offheap::codec::{ArrowColumn, ArrowColumns, Rows};
use offheap::row::ArrowConverter;
use offheap::{BlockId, BlockManager, Origin, StorageLevel};

fn batch(array: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([("subject", array, true)]).unwrap()
}

/// Its values, whatever holds them.
fn printed(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let formatter = ArrayFormatter::try_new(batch.column(0), &options).unwrap();
    (0..batch.num_rows()).map(|row| formatter.value(row).to_string()).collect()
}

fn field_of(array: &ArrayRef) -> FieldRef {
    Arc::new(Field::new("item", array.data_type().clone(), true))
}

fn through_rows(batches: &[RecordBatch]) -> RecordBatch {
    let converter = ArrowConverter::new(batches[0].schema()).unwrap();
    let store = BlockManager::builder().memory(256 << 20).build().unwrap();
    let (blocks, id) = (store.blocks(Rows::new(converter.schema())), BlockId::key("rows"));
    let rows = batches.iter().map(|batch| converter.rows(batch).unwrap());
    let _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, rows).unwrap();
    let mut reader = blocks.get(&id).unwrap().unwrap();
    let chunks: Vec<_> = std::iter::from_fn(|| reader.next_chunk().unwrap()).collect();
    converter.to_batch(chunks.iter().flat_map(|chunk| chunk.iter())).unwrap()
}

/// The batch after an export, which validates it, and the bytes that it took in the store.
fn through_columns(batch: &RecordBatch, level: StorageLevel) -> (RecordBatch, usize) {
    let (codec, id, mut bytes) = (ArrowColumns::new(batch.schema()).unwrap(), BlockId::key("columns"), Vec::new());
    let store = BlockManager::builder().memory(256 << 20).build().unwrap();
    let blocks = store.blocks(codec.clone());
    let _ = blocks.put(id.clone(), level, Origin::Irreplaceable, codec.split(batch).unwrap()).unwrap();
    let size = store.status(&id).unwrap().memory_bytes;
    blocks.export(&id, &mut bytes).unwrap();
    let _ = blocks.import(id.clone(), level, Origin::Irreplaceable, &bytes[..]).unwrap();
    (blocks.get(&id).unwrap().unwrap().batches([0], &[0]).unwrap().remove(0), size)
}

/// Each level of it is a slice of a longer array. `shape` alone decides its type.
fn random_array(shape: &mut Rng, rng: &mut Rng, len: usize, depth: u32) -> ArrayRef {
    let (before, whole) = (rng.usize(..4), len + 8);
    let nulls = rng.bool().then(|| (0..whole).map(|_| rng.u8(..5) > 0).collect::<NullBuffer>());
    let lengths: Vec<usize> = (0..whole).map(|_| rng.usize(..4)).collect();
    let (kind, elements) = (shape.u8(..if depth == 0 { 3 } else { 11 }), lengths.iter().sum::<usize>() + 3);
    let mut child = |rng: &mut Rng, len| random_array(shape, rng, len, depth - 1);
    let text = |rng: &mut Rng| format!("{}é{}", "x".repeat(rng.usize(..20)), rng.u32(..));
    let array: ArrayRef = match kind {
        0 => Arc::new(UInt32Array::new((0..whole).map(|_| rng.u32(..)).collect(), nulls)),
        1 => Arc::new((0..whole).map(|_| Some(text(rng))).collect::<StringArray>()),
        2 => {
            let few: StringViewArray = (0..5).map(|_| Some(text(rng))).collect();
            let rows = UInt32Array::new((0..whole).map(|_| rng.u32(..5)).collect(), nulls);
            arrow_select::take::take(&few, &rows, None).unwrap()
        }
        3 => {
            let values = child(rng, elements);
            Arc::new(ListArray::new(field_of(&values), OffsetBuffer::from_lengths(lengths), values, nulls))
        }
        4 => {
            let values = child(rng, elements);
            Arc::new(LargeListArray::new(field_of(&values), OffsetBuffer::from_lengths(lengths), values, nulls))
        }
        5 => {
            let values = child(rng, 12);
            let (offsets, sizes) = ((0..whole).map(|_| rng.i32(..9).max(0)), lengths.iter().map(|&len| len as i32));
            Arc::new(ListViewArray::new(field_of(&values), offsets.collect(), sizes.collect(), values, nulls))
        }
        6 => {
            let values = child(rng, 2 * whole);
            Arc::new(FixedSizeListArray::new(field_of(&values), 2, values, nulls))
        }
        7 => {
            let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..elements as i32));
            let (key, values) = (Arc::new(Field::new("key", DataType::Int32, false)), child(rng, elements));
            let entries = StructArray::from(vec![(key, keys), (field_of(&values), values)]);
            let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::new(field, OffsetBuffer::from_lengths(lengths), entries, nulls, false))
        }
        8 => {
            let values = child(rng, whole);
            Arc::new(StructArray::new(vec![field_of(&values)].into(), vec![values], nulls))
        }
        9 => {
            let keys = Int8Array::new((0..whole).map(|_| rng.i8(0..100)).collect(), nulls);
            Arc::new(DictionaryArray::new(keys, random_array(shape, rng, 100, 0)))
        }
        _ => {
            let ends: Int32Array = (1..=whole.div_ceil(3)).map(|run| Some(3 * run as i32)).collect();
            Arc::new(RunArray::try_new(&ends, &random_array(shape, rng, ends.len(), 0)).unwrap())
        }
    };
    array.slice(before, len)
}

#[test]
fn nested_slices_dictionaries_and_views_keep_their_values() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let batches = [rng.usize(1..300), rng.usize(..40)];
        let batches = batches.map(|len| batch(random_array(&mut Rng::with_seed(!seed), rng, len, 3)));
        let (data_type, expected) = (batches[0].column(0).data_type(), batches.each_ref().map(printed));
        assert_eq!(printed(&through_rows(&batches)), expected.concat(), "{seed}: {data_type}");
        for level in [StorageLevel::OFF_HEAP_ONLY, StorageLevel::MEMORY_ONLY_SER] {
            assert_eq!(printed(&through_columns(&batches[0], level).0), expected[0], "{seed}: {data_type}");
        }
    }
}

#[test]
fn a_slice_is_converted_and_stored_without_its_parents_other_elements() {
    // Only the second list's elements fit a row, so converting any others fails.
    let seconds = (0..30_000).map(|n| if (2..4).contains(&n) { n } else { i64::MAX });
    let values: ArrayRef = Arc::new(TimestampSecondArray::from_iter_values(seconds));
    let (field, lengths) = (field_of(&values), vec![2; 15_000]);
    let list = ListArray::new(field.clone(), OffsetBuffer::from_lengths(lengths.clone()), values.clone(), None);
    let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..30_000));
    let entries = StructArray::from(vec![
        (Arc::new(Field::new("key", DataType::Int32, false)), keys),
        (field.clone(), values.clone()),
    ]);
    let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    let others = [
        DataType::List(field.clone()),
        DataType::LargeList(field.clone()),
        DataType::ListView(field.clone()),
        DataType::LargeListView(field.clone()),
        DataType::FixedSizeList(field, 2),
    ];
    let mut parents: Vec<ArrayRef> = others.iter().map(|other| arrow_cast::cast(&list, other).unwrap()).collect();
    parents.push(Arc::new(MapArray::new(entry, OffsetBuffer::from_lengths(lengths), entries, None, false)));
    parents.push(Arc::new(DictionaryArray::new(Int16Array::from_iter_values(0..15_000), parents[1].clone())));
    parents.push(Arc::new(RunArray::try_new(&Int32Array::from_iter_values(1..=15_000), &parents[1]).unwrap()));
    for slice in parents.iter().map(|parent| batch(parent.slice(1, 1))) {
        assert_eq!(printed(&through_rows(std::slice::from_ref(&slice))), printed(&slice));
        let items = ArrowColumns::new(slice.schema()).unwrap().split(&slice).unwrap();
        assert!(items.iter().map(ArrowColumn::encoded_len).sum::<usize>() < 1000, "{}", slice.schema());
    }
}

#[test]
fn rows_of_several_batches_get_wider_keys_or_run_ends_only_if_they_need_them() {
    let words = |first: i32| (first..first + 100).map(|n| n.to_string()).collect::<Vec<_>>();
    let coded = |first| batch(Arc::new(words(first).iter().map(String::as_str).collect::<DictionaryArray<Int8Type>>()));
    let runs =
        batch(Arc::new(RunArray::<Int16Type>::try_new(&vec![30_000].into(), &Int8Array::from(vec![1])).unwrap()));
    for (batches, is_widened) in
        [([coded(0), coded(20)], false), ([coded(0), coded(50)], true), ([runs.clone(), runs], true)]
    {
        let joined = through_rows(&batches);
        assert_eq!(printed(&joined), batches.each_ref().map(printed).concat());
        assert_eq!(joined.schema() != batches[0].schema(), is_widened);
    }
}

#[test]
fn what_views_share_is_stored_once() {
    let texts: StringViewArray = (0..20).map(|n| Some(format!("{n:01000}"))).collect();
    let strings =
        arrow_select::take::take(&texts, &UInt32Array::from_iter_values((0..8192).map(|n| n % 20)), None).unwrap();
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
    let windows = ListViewArray::new(
        field_of(&numbers),
        (0..8192).map(|n| n % 500).collect(),
        vec![500; 8192].into(),
        numbers,
        None,
    );
    let nested = ListArray::new(field_of(&strings), OffsetBuffer::from_lengths([2; 4096]), strings.clone(), None);
    let bytes = arrow_cast::cast(&strings, &DataType::BinaryView).unwrap();
    let windows: ArrayRef = Arc::new(windows);
    let in_struct: ArrayRef = Arc::new(StructArray::from(vec![(field_of(&windows), windows.clone())]));
    let in_list = ListArray::new(field_of(&in_struct), OffsetBuffer::from_lengths([2; 4096]), in_struct, None);
    for source in [strings, bytes, windows, Arc::new(in_list.slice(9, 4000)), Arc::new(nested)].map(batch) {
        for level in [StorageLevel::OFF_HEAP_ONLY, StorageLevel::MEMORY_ONLY_SER] {
            let (found, size) = through_columns(&source, level);
            assert!(found == source && size < 200_000, "{size} bytes of {} at {level}", source.schema());
        }
    }
}
