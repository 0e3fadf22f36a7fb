use std::collections::HashMap;

use offheap::codec::{Bytes, Records, Rkyv, Rows};
use offheap::row::{Layout, RowError, Schema, Value};
use offheap::{BlockId, Error, Origin, Placement, Record, StorageLevel};

use crate::support::*;

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize, Debug, PartialEq)]
enum Shape {
    Dot(u128),
    Path(Vec<(f32, f32)>, HashMap<String, u8>),
}

fn shape(n: usize) -> Shape {
    if n.is_multiple_of(3) {
        Shape::Dot(n as u128)
    } else {
        Shape::Path(vec![(1.0, n as f32); n % 700], [(n.to_string(), 1)].into())
    }
}

#[test]
fn rkyv_values_bytes_and_run_time_rows_come_back_from_every_level() {
    let (store, id, schema) =
        (Fixture::new(8 * MIB), BlockId::key("block"), "n int, text string".parse::<Schema>().unwrap());
    for level in KEEPING_LEVELS {
        let (shapes, mut read) = (store.blocks(Rkyv::<Shape>::new()), Vec::new());
        let stored = shapes.put(id.clone(), level, Origin::Irreplaceable, (0..1000).map(shape)).unwrap();
        assert_ne!(stored.placement(), Some(Placement::Deserialized));
        shapes
            .get(&id)
            .unwrap()
            .unwrap()
            .for_each(|shape| read.push(rkyv::deserialize::<Shape, rkyv::rancor::Error>(shape).unwrap()))
            .unwrap();
        assert!(read.drain(..).eq((0..1000).map(shape)));

        let (strings, mut read) = ([vec![], vec![1], vec![2; 300_000], vec![3; 77]], Vec::new());
        let _ = store.blocks(Bytes).put(id.clone(), level, Origin::Irreplaceable, &strings).unwrap();
        store.blocks(Bytes).get(&id).unwrap().unwrap().for_each(|bytes| read.push(bytes.to_vec())).unwrap();
        assert!(read == strings);

        let (rows, values) =
            (store.blocks(Rows::new(&schema)), |n: i32| [n.into(), (n % 2 == 0).then_some("even").into()]);
        let _ = rows.put(id.clone(), level, Origin::Irreplaceable, (0..9000).map(values)).unwrap();
        let mut expected = (0..9000).map(values);
        rows.get(&id).unwrap().unwrap().for_each(|row| assert_eq!(row.to_values(), expected.next().unwrap())).unwrap();
        assert!(expected.next().is_none());
    }
}

#[test]
fn reading_a_block_as_another_type_is_a_typed_error() {
    let (store, id) = (Fixture::new(MIB), BlockId::rdd(0, 0));
    let rows_of = |ddl: &str| store.blocks(Rows::new(&ddl.parse().unwrap()));
    for level in [StorageLevel::MEMORY_ONLY, StorageLevel::DISK_ONLY] {
        let _ = store.put(id.clone(), level, Origin::Recomputable, [1_i64]).unwrap();
        assert_eq!(
            store.get::<String>(&id).unwrap_err().to_string(),
            "block rdd_0_0 holds Records<i64>, and cannot be read as Records<alloc::string::String>"
        );
        assert!(
            store.blocks(Rkyv::<i64>::new()).get(&id).is_err()
                && store.get_or_compute(id.clone(), level, || [1_i32]).is_err()
        );
        let _ = rows_of("a bigint").put(id.clone(), level, Origin::Recomputable, [[Value::I64(1)]]).unwrap();
        assert!(
            matches!(rows_of("a string").get(&id), Err(Error::WrongType { .. }))
                && rows_of("a bigint").get(&id).is_ok()
        );
    }
}

#[test]
fn an_item_that_cannot_be_encoded_fails_the_whole_block() {
    #[derive(rkyv::Archive, rkyv::Serialize)]
    #[rkyv(attr(repr(align(64))))]
    struct Wide(u8);

    let store = Fixture::new(MIB);
    let rows = store.blocks(Rows::new(&"a int".parse().unwrap()));
    let mut writer = rows.writer(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP, Origin::Recomputable).unwrap();
    assert!(matches!(writer.push([Value::Str("one")]), Err(Error::Row(RowError::Value { .. }))));
    assert!(writer.push([Value::I32(1)]).is_err() && writer.finish().is_err());
    let refusal = store
        .blocks(Rkyv::<Wide>::new())
        .put(BlockId::rdd(0, 0), StorageLevel::OFF_HEAP, Origin::Recomputable, [Wide(1)])
        .unwrap_err();
    assert!(refusal.to_string().contains("alignment of 64"), "{refusal}");
    store.assert_empty();
}

#[test]
fn items_are_copied_between_blocks_of_any_level_and_layout() {
    let store = Fixture::new(4 * MIB);
    let forms = [
        (StorageLevel::MEMORY_ONLY, Layout::Compact),
        (StorageLevel::OFF_HEAP, Layout::Compact),
        (StorageLevel::DISK_ONLY, Layout::Spark),
    ];
    for (from, to) in forms.into_iter().flat_map(|from| forms.map(|to| (from, to))) {
        let _ = store
            .blocks(Records::new())
            .layout(from.1)
            .put(BlockId::rdd(0, 0), from.0, Origin::Irreplaceable, items(300))
            .unwrap();
        let mut writer =
            store.blocks(Records::new()).layout(to.1).writer(BlockId::rdd(1, 0), to.0, Origin::Irreplaceable).unwrap();
        let mut reader = store.read(BlockId::rdd(0, 0));
        while let Some(chunk) = reader.next_chunk().unwrap() {
            for (index, _) in chunk.iter().enumerate().filter(|(_, item)| item.number() % 3 == 0) {
                writer.copy_from(&chunk, index..index + 1).unwrap();
            }
        }
        let _ = writer.finish().unwrap();
        assert!(numbers(store.read(BlockId::rdd(1, 0))).unwrap().into_iter().eq((0..300).step_by(3)));
    }
}

#[test]
fn a_copied_string_that_is_not_utf8_still_cannot_be_read_as_text() {
    let (store, schema) = (Fixture::new(MIB), String::schema());
    let (rows, level) = (store.blocks(Rows::new(&schema)), StorageLevel::OFF_HEAP);
    let _ = rows.put(BlockId::rdd(0, 0), level, Origin::Irreplaceable, [[Value::Bytes(b"\xff")]]).unwrap();
    let first_chunk = |dataset| rows.get(&BlockId::rdd(dataset, 0)).unwrap().unwrap().next_chunk().unwrap().unwrap();
    let mut writer = rows.writer(BlockId::rdd(1, 0), level, Origin::Irreplaceable).unwrap();
    writer.copy_from(&first_chunk(0), 0..1).unwrap();
    let _ = writer.finish().unwrap();
    assert_eq!(first_chunk(1).get(0).unwrap().get::<&str>(0), Err(RowError::NotUtf8));
    let mut other = store
        .blocks(Rows::new(&"a int".parse().unwrap()))
        .writer(BlockId::rdd(2, 0), level, Origin::Recomputable)
        .unwrap();
    assert!(matches!(other.copy_from(&first_chunk(0), 0..1), Err(Error::WrongType { .. })));
}
