//! Safe code that lies, leaks or panics. It may get errors, but never bytes that are not valid.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, DefaultHasher};
use std::panic::{AssertUnwindSafe, catch_unwind};

use offheap::codec::{Bytes, Records, Rkyv};
use offheap::row::{ChunkWriter, Layout, RowError, Value};
use offheap::{BlockId, Error, Origin, Record, StorageLevel};
use rkyv::rancor::Fallible;

use crate::support::*;

fn id() -> BlockId {
    BlockId::rdd(0, 0)
}

#[test]
fn an_iterator_that_lies_about_its_length_and_its_end_gives_the_items_before_that_end() {
    struct Liar(i64);
    impl Iterator for Liar {
        type Item = Item;

        fn next(&mut self) -> Option<Item> {
            self.0 += 1;
            (self.0 != 3001).then(|| item(self.0 - 1))
        }

        fn size_hint(&self) -> (usize, Option<usize>) {
            (usize::MAX, Some(1))
        }
    }
    for level in KEEPING_LEVELS.into_iter().chain([StorageLevel::NONE]) {
        assert_items(Fixture::new(MIB).get_or_compute(id(), level, || Liar(0)).unwrap(), 3000);
    }
}

#[test]
fn bytes_that_change_length_on_each_look_are_stored_as_one_look_gave_them() {
    static LONG: [u8; 50_000] = [9; 50_000];
    struct Shifty(Cell<usize>);
    impl AsRef<[u8]> for Shifty {
        fn as_ref(&self) -> &[u8] {
            &LONG[..[10, 50_000, 3, 20_000][self.0.replace(self.0.get() + 1) % 4]]
        }
    }
    let (store, mut count) = (Fixture::new(4 * MIB), 0);
    let shifty = (0..40).map(|start| Shifty(Cell::new(start)));
    let _ = store.blocks(Bytes).put(id(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, shifty).unwrap();
    let is_whole = |bytes: &[u8]| [10, 50_000, 3, 20_000].contains(&bytes.len()) && LONG.starts_with(bytes);
    store.blocks(Bytes).get(&id()).unwrap().unwrap().for_each(|bytes| count += u32::from(is_whole(bytes))).unwrap();
    assert_eq!(count, 40);
}

#[test]
fn maps_whose_hasher_and_order_lie_come_back_with_valid_entries() {
    #[derive(Default)]
    struct Fickle;
    impl BuildHasher for Fickle {
        type Hasher = DefaultHasher;

        fn build_hasher(&self) -> DefaultHasher {
            std::hash::RandomState::new().build_hasher()
        }
    }
    #[derive(Record, PartialEq, Eq)]
    struct Unruly(String);
    impl Ord for Unruly {
        fn cmp(&self, _: &Self) -> std::cmp::Ordering {
            std::cmp::Ordering::Greater
        }
    }
    impl PartialOrd for Unruly {
        fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
            Some(self.cmp(other))
        }
    }
    type Maps = (HashMap<String, String, Fickle>, BTreeMap<Unruly, String>);
    let mut maps = Maps::default();
    for text in (0..50).map(|len| "é".repeat(len)) {
        maps.0.insert(text.clone(), text.clone());
        maps.1.insert(Unruly(text.clone()), text);
    }
    let store = Fixture::new(MIB);
    let _ = store.put(id(), StorageLevel::MEMORY_AND_DISK, Origin::Irreplaceable, [maps]).unwrap();
    for _ in 0..2 {
        store.reclaim(usize::MAX);
        let chunk = store.get::<Maps>(&id()).unwrap().unwrap().next_chunk().unwrap().unwrap();
        let (hashed, ordered) = &chunk.objects().unwrap()[0];
        assert_eq!(hashed.iter().filter(|(key, value)| key == value).count(), 50);
        assert_eq!(ordered.iter().filter(|(key, value)| key.0 == **value).count(), 50);
    }
}

#[test]
fn a_default_that_panics_while_a_block_is_promoted_leaves_the_block_readable() {
    thread_local!(static PANICS: Cell<bool> = const { Cell::new(false) });
    struct Touchy;
    impl Default for Touchy {
        fn default() -> Self {
            assert!(!PANICS.take());
            Self
        }
    }
    impl BuildHasher for Touchy {
        type Hasher = DefaultHasher;

        fn build_hasher(&self) -> DefaultHasher {
            DefaultHasher::new()
        }
    }
    type Row = (String, HashMap<i32, i32, Touchy>);
    let store = Fixture::new(MIB);
    let row: Row = ("kept".into(), [(1, 2)].into_iter().collect());
    let _ = store.put(id(), StorageLevel::MEMORY_AND_DISK, Origin::Irreplaceable, [row]).unwrap();
    store.reclaim(usize::MAX);
    PANICS.set(true);
    assert!(catch_unwind(AssertUnwindSafe(|| store.get::<Row>(&id()))).is_err());
    let chunk = store.get::<Row>(&id()).unwrap().unwrap().next_chunk().unwrap().unwrap();
    assert_eq!(chunk.objects().unwrap()[0].1[&1], 2);
    drop(chunk);
    store.remove(&id());
    store.assert_empty();
}

#[test]
fn a_victim_whose_drop_panics_leaves_the_store_whole() {
    #[derive(Record)]
    struct Bomb(Vec<u8>);
    impl Drop for Bomb {
        fn drop(&mut self) {
            self.0.clear();
            panic!("dropped");
        }
    }
    for level in [StorageLevel::MEMORY_ONLY, StorageLevel::MEMORY_AND_DISK] {
        let store = Fixture::new(MIB);
        let _ = store.put(id(), level, Origin::Recomputable, [Bomb(vec![1; 400_000])]).unwrap();
        let put = || store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, 700);
        assert!(catch_unwind(AssertUnwindSafe(put)).is_err());
        store.check_invariants();
        assert!(put().placement().is_some());
        assert_items(store.read(BlockId::rdd(1, 0)), 700);
        [id(), BlockId::rdd(1, 0)].iter().for_each(|id| _ = store.remove(id));
        store.assert_empty();
    }
}

#[test]
fn leaked_guards_keep_their_bytes_and_block_nobody() {
    let store = Fixture::new(4 * MIB);
    let _ = store.put_items(id(), StorageLevel::OFF_HEAP, 100);
    let chunk: &'static _ = Box::leak(Box::new(store.read(id()).next_chunk().unwrap().unwrap()));
    let view = chunk.get(1).unwrap();
    let mut writer = store.blocks(Records::new()).writer(id(), StorageLevel::OFF_HEAP, Origin::Irreplaceable).unwrap();
    writer.extend(items(100)).unwrap();
    std::mem::forget((writer, store.task().allocate(1000).unwrap()));
    for dataset in 0..10 {
        let _ = store.put_items(BlockId::rdd(dataset, 0), StorageLevel::OFF_HEAP, 1000);
    }
    assert_items(store.read(id()), 1000);
    drop(store);
    assert_eq!(Item::from_view(view), item(1));
}

/// It archives as a string. With `true` it panics half-way, and with `false` its bytes are not UTF-8.
struct Forger(bool);

impl rkyv::Archive for Forger {
    type Archived = rkyv::string::ArchivedString;
    type Resolver = rkyv::string::StringResolver;

    fn resolve(&self, resolver: Self::Resolver, out: rkyv::Place<Self::Archived>) {
        assert!(!self.0);
        Self::Archived::resolve_from_str("three bytes longer", resolver, out);
    }
}

impl<S: Fallible<Error: rkyv::rancor::Source> + rkyv::ser::Writer> rkyv::Serialize<S> for Forger {
    fn serialize(&self, out: &mut S) -> Result<Self::Resolver, S::Error> {
        let resolver = rkyv::string::ArchivedString::serialize_from_str("than this text.", out)?;
        out.write(&[0xff; 3]).map(|()| resolver)
    }
}

#[test]
fn an_archive_that_lies_or_panics_half_way_is_never_stored() {
    let store = Fixture::new(MIB);
    let writer =
        || store.blocks(Rkyv::<Forger>::new()).writer(id(), StorageLevel::OFF_HEAP, Origin::Recomputable).unwrap();
    assert!(matches!(writer().push(Forger(false)), Err(Error::Archive { .. })));
    let mut interrupted = writer();
    assert!(catch_unwind(AssertUnwindSafe(|| interrupted.push(Forger(true)))).is_err());
    assert!(interrupted.finish().is_err());
    store.assert_empty();
}

#[test]
fn bytes_that_are_not_utf8_never_become_a_str_however_deep_they_lie() {
    type Deep = (Vec<BTreeMap<i32, (String,)>>,);
    let entry = (Value::I32(1), Value::Struct(vec![Value::Bytes(b"\xc3")]));
    let (schema, row) = (Deep::schema(), [Value::Array(vec![Value::Map(vec![entry])])]);
    for layout in [Layout::Compact, Layout::Spark] {
        let mut buffers = [[0; 512]; 2];
        let [mut first, mut copy] = buffers.each_mut().map(|buffer| ChunkWriter::new(buffer, &schema, layout).unwrap());
        first.push(&row).unwrap();
        let first = first.finish();
        copy.push(first.row(0).unwrap()).unwrap();
        for chunk in [first, copy.finish()] {
            assert!(matches!(chunk.records::<Deep>(), Err(RowError::NotUtf8)));
            assert_eq!(chunk.row(0).unwrap().to_values(), row);
        }
    }
}

#[test]
fn a_victims_panicking_destructor_leaves_the_other_victims_unpinned() {
    #[derive(Record)]
    struct Fragile {
        number: i64,
    }
    impl Drop for Fragile {
        fn drop(&mut self) {
            panic!("dropped {}", self.number);
        }
    }
    let (store, other) = (Fixture::new(4 * MIB), BlockId::rdd(1, 0));
    let stored =
        store.put(BlockId::rdd(0, 0), StorageLevel::MEMORY_ONLY, Origin::Recomputable, [Fragile { number: 1 }]);
    assert!(stored.unwrap().placement().is_some());
    assert!(store.put_items(other.clone(), StorageLevel::OFF_HEAP, 1500).placement().is_some());
    assert!(catch_unwind(AssertUnwindSafe(|| store.reclaim(MIB))).is_err());
    assert!(!store.status(&other).unwrap().is_pinned);
    store.remove(&other);
    store.assert_empty();
}
