//! The types that programs hold: they come back at every level, and after their structs have changed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use offheap::checkpoint::Checkpoints;
use offheap::codec::{Records, Rows};
use offheap::column::{Filter, col};
use offheap::row::{Layout, Schema, U64, Value};
use offheap::{BlockId, BlockManager, Dataset, Error, Origin, Record, StorageLevel};

fn id() -> BlockId {
    BlockId::key("block")
}

fn store() -> BlockManager {
    BlockManager::builder().memory(64 << 20).disk(std::env::temp_dir(), u64::MAX).build().unwrap()
}

fn read<T: Record>(store: &BlockManager) -> Result<Vec<T>, Error> {
    let mut all = Vec::new();
    store.get::<T>(&id())?.unwrap().for_each(|view| all.push(T::from_view(view)))?;
    Ok(all)
}

/// At each level, in both layouts, and through an export, which validates.
#[track_caller]
fn assert_comes_back<T: Record + Clone + PartialEq + Debug>(values: &[T]) {
    let (store, many) = (store(), values.iter().cycle().take(600).cloned().collect::<Vec<_>>());
    assert_eq!(T::schema().to_string().parse::<Schema>().unwrap(), T::schema());
    for level in [StorageLevel::MEMORY_ONLY, StorageLevel::OFF_HEAP, StorageLevel::MEMORY_AND_DISK_SER] {
        for layout in [Layout::Compact, Layout::Spark] {
            let (blocks, mut bytes) = (store.blocks(Records::<T>::new()).layout(layout), Vec::new());
            let _ = blocks.put(id(), level, Origin::Irreplaceable, many.clone()).unwrap();
            assert_eq!(read::<T>(&store).unwrap(), many, "{level} {layout:?}");
            assert!(blocks.export(&id(), &mut bytes).unwrap());
            let _ = blocks.import(id(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, &bytes[..]).unwrap();
            assert_eq!(read::<T>(&store).unwrap(), many);
        }
    }
}

fn passing<T: Record>(values: impl IntoIterator<Item = T>, filter: &Filter) -> usize {
    let store = store();
    let _ = store.put(id(), StorageLevel::MEMORY_ONLY_SER, Origin::Irreplaceable, values).unwrap();
    let mut scan = store.get::<T>(&id()).unwrap().unwrap().scan([0], filter).unwrap();
    std::iter::from_fn(|| scan.next_batch().unwrap().map(|batch| batch.len())).sum()
}

#[derive(Record, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Suit {
    Clubs = 40,
    #[record(rename = "red hearts")]
    Hearts = -3,
    Spades = 7,
}

#[derive(Record, Clone, Debug, PartialEq)]
enum Event<T> {
    Start,
    Move(i32, Option<T>),
    Say { who: Arc<str>, suits: Vec<Suit>, at: (u64, Duration) },
}

#[derive(Record, Clone, Debug, PartialEq)]
struct Point {
    x: i32,
    name: Box<str>,
}

#[test]
fn enums_come_back() {
    assert_comes_back(&[Suit::Spades, Suit::Clubs, Suit::Hearts]);
    assert_eq!(Suit::schema().to_string(), "value enum(Clubs,`red hearts`,Spades) NOT NULL");
    let say = Event::Say { who: "é".into(), suits: vec![Suit::Hearts], at: (u64::MAX, Duration::MAX) };
    let events = [Event::Start, Event::Move(1, Some("far".to_owned())), Event::Move(-1, None), say];
    assert_comes_back(&events);
    assert_comes_back(&[(Some(Suit::Hearts), events.to_vec(), None), (None, vec![], Some(events[1].clone()))]);
    assert_eq!(format!("{:?}", events.each_ref().map(Record::view)), format!("{events:?}"));
    assert_eq!(
        passing((0..900).map(|n| [Suit::Clubs, Suit::Spades, Suit::Hearts][n % 3]), &col(0).eq(Suit::Hearts)),
        300
    );
}

#[test]
fn containers_and_wide_numbers_come_back() {
    let point = Point { x: 1, name: "here".into() };
    assert_comes_back(&[Box::new(point.clone())]);
    assert_comes_back(&[(Box::new(7_u8), Some(Box::new(point.clone())), vec![Box::new(None), Box::new(Some(1_i8))])]);
    assert_comes_back(&[([1.5_f32, -0.0], [7_u8; 3], [[1_i16, 2]; 2], [point.clone(), point], [0_i64; 0])]);
    assert_comes_back(&[(BTreeSet::from([Suit::Clubs, Suit::Spades]), HashSet::from(["a".to_owned(), String::new()]))]);
    assert_comes_back(&[(i128::MIN, u128::MAX, Duration::ZERO), (i128::MAX, 0, Duration::new(1, 999_999_999))]);
    assert_comes_back(&[vec![U64(u64::MAX), U64(0)]]);
    let set = BTreeSet::from([1, 5]);
    assert!(set.view().contains(5) && !set.view().contains(2) && set.view().len() == 2);
    assert_eq!(passing((0..900).map(Duration::from_millis), &col(0).lt(Duration::from_micros(10_001))), 11);
}

#[cfg(all(feature = "chrono", feature = "jiff", feature = "uuid", feature = "rust_decimal"))]
#[test]
fn other_crates_types_come_back_from_end_to_end_of_their_ranges() {
    use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
    use jiff::{SignedDuration, Timestamp, civil};
    use offheap::row::Date;

    let before_1970 = DateTime::from_timestamp(-1, 1).unwrap();
    assert_comes_back(&[DateTime::<Utc>::MIN_UTC, DateTime::<Utc>::MAX_UTC, before_1970]);
    assert_comes_back(&[NaiveDateTime::MIN, NaiveDateTime::MAX]);
    assert_comes_back(&[(NaiveDate::MIN, NaiveTime::MIN), (NaiveDate::MAX, NaiveDateTime::MAX.time())]);
    assert_comes_back(&[TimeDelta::MIN, TimeDelta::MAX, TimeDelta::nanoseconds(-1)]);
    assert_comes_back(&[Timestamp::MIN, Timestamp::MAX, Timestamp::from_nanosecond(-1).unwrap()]);
    assert_comes_back(&[civil::DateTime::MIN, civil::DateTime::MAX]);
    assert_comes_back(&[(civil::Date::MIN, civil::Time::MIN), (civil::Date::MAX, civil::Time::MAX)]);
    assert_comes_back(&[SignedDuration::MIN, SignedDuration::MAX]);
    assert_comes_back(&[
        (uuid::Uuid::max(), rust_decimal::Decimal::MIN),
        (uuid::Uuid::nil(), rust_decimal::Decimal::new(1, 28)),
    ]);
    assert_eq!(passing([before_1970, DateTime::UNIX_EPOCH], &col(0).gt(before_1970)), 1);
    assert_eq!(passing([civil::date(1969, 12, 31)], &col(0).eq(Date(-1))), 1);
    assert_eq!(passing([NaiveDate::from_ymd_opt(1970, 1, 3).unwrap()], &col(0).eq(Date(2))), 1);
    assert_eq!(passing([uuid::Uuid::max(), uuid::Uuid::nil()], &col(0).eq(uuid::Uuid::nil())), 1);
}

mod as_text {
    pub type Stored = String;

    pub fn to_stored(address: &std::net::Ipv4Addr) -> String {
        address.to_string()
    }

    pub fn from_stored(text: String) -> std::net::Ipv4Addr {
        text.parse().unwrap()
    }
}

#[derive(Record, Clone, Debug, PartialEq)]
struct Host {
    #[record(with = "as_text", rename = "ip")]
    address: Ipv4Addr,
    #[record(skip)]
    buffer: Vec<u8>,
    #[record(bigint)]
    hashes: Vec<u64>,
    #[record(bigint)]
    seen: Option<u64>,
}

#[test]
fn attributes_say_how_a_field_is_stored() {
    let host = Host { address: Ipv4Addr::LOCALHOST, buffer: vec![], hashes: vec![u64::MAX, 1], seen: Some(1 << 63) };
    assert_comes_back(std::slice::from_ref(&host));
    assert_eq!(Host::schema().to_string(), "ip string NOT NULL, hashes array<bigint NOT NULL> NOT NULL, seen bigint");
    assert_eq!((host.view().address(), &*host.view().hashes().to_slice()), (host.address, &host.hashes[..]));

    assert_eq!(passing([U64(u64::MAX), U64(1)], &col(0).eq(U64(u64::MAX))), 1);

    #[derive(Record)]
    struct Id<Of>(i64, #[record(skip)] std::marker::PhantomData<Of>);
    assert_eq!(Id::<Ipv4Addr>::schema().to_string(), "_1 bigint NOT NULL");

    // As an object too, a skipped field holds nothing that the budget does not know of.
    let (store, large) = (store(), Host { buffer: vec![0; 1 << 20], ..host.clone() });
    let _ = store.put(id(), StorageLevel::MEMORY_ONLY, Origin::Irreplaceable, [vec![large]]).unwrap();
    let chunk = store.get::<Vec<Host>>(&id()).unwrap().unwrap().next_chunk().unwrap().unwrap();
    assert_eq!(chunk.objects().unwrap(), [vec![host]]);
}

#[test]
#[should_panic(expected = "changed while it was being written")]
fn a_conversion_that_changes_its_mind_leaves_no_stray_bytes() {
    mod shrinking {
        pub type Stored = String;

        pub fn to_stored(calls: &super::AtomicUsize) -> String {
            "x".repeat(9 - calls.fetch_add(1, super::Ordering::Relaxed))
        }

        pub fn from_stored(_: String) -> super::AtomicUsize {
            0.into()
        }
    }

    #[derive(Record)]
    struct Fickle(#[record(with = "shrinking")] AtomicUsize);

    let _ = store().put(id(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, [Fickle(0.into())]);
}

#[test]
fn a_list_of_numbers_is_borrowed_where_it_is_aligned_and_is_right_everywhere() {
    let (store, mut borrowed) = (store(), 0);
    let rows = (0..64).map(|n| ("x".repeat(n), (0..n).map(|k| k as f64).collect::<Vec<_>>(), vec![n as u16; 2]));
    let _ = store.put(id(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, rows).unwrap();
    let reader = store.get::<(String, Vec<f64>, Vec<u16>)>(&id()).unwrap().unwrap();
    let check = |(text, floats, wide): (&str, offheap::row::ListView<'_, f64>, offheap::row::ListView<'_, u16>)| {
        let expected: Vec<_> = (0..text.len()).map(|k| k as f64).collect();
        assert!(floats.iter().eq(expected.iter().copied()) && floats.to_slice() == expected);
        assert_eq!(*wide.to_slice(), [text.len() as u16; 2]);
        borrowed += usize::from(matches!(floats.to_slice(), std::borrow::Cow::Borrowed(_)));
    };
    reader.for_each(check).unwrap();
    assert!((1..64).contains(&borrowed), "{borrowed}");
}

#[test]
fn outside_rows_that_the_type_cannot_hold_are_refused_by_column() {
    fn refusal<T: Record>(row: &[Value<'_>]) -> String {
        let (store, mut bytes) = (store(), Vec::new());
        let rows = store.blocks(Rows::new(&T::schema()));
        let _ = rows.put(id(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, [row]).unwrap();
        rows.export(&id(), &mut bytes).unwrap();
        let records = store.blocks(Records::<T>::new());
        records.import(id(), StorageLevel::OFF_HEAP, Origin::Irreplaceable, &bytes[..]).unwrap_err().to_string()
    }
    assert!(refusal::<(i8, Suit, i8)>(&[Value::I8(9), Value::I8(3), Value::I8(0)]).contains("column `_2`"));
    assert!(refusal::<[i32; 2]>(&[Value::Array(vec![1.into()])]).contains("column `value`"));
    assert!(refusal::<i128>(&[Value::Bytes(&[0; 15])]).contains("outside the range"));
    assert!(refusal::<Duration>(&[Value::Decimal(-1)]).contains("outside the range"));
    let moved = Value::Struct(vec![1.into(), Value::Null]);
    for row in [[Value::Null, Value::Null, Value::Null], [Value::Struct(vec![]), moved, Value::Null]] {
        assert!(refusal::<Event<i8>>(&row).contains("outside the range"));
    }
}

/// What a checkpoint and a persistent block of `Old` both give when they are read as `New`.
fn read_as<Old: Record + Clone, New: Record + PartialEq + Debug>(old: &[Old]) -> Result<Vec<New>, [String; 2]> {
    let folder = tempfile::tempdir().unwrap();
    let open = || {
        let builder = BlockManager::builder().memory(4 << 20).persistent_disk(folder.path().join("blocks"), 1 << 30);
        builder.checkpoints(Checkpoints::directory(folder.path().join("checkpoints"))).build().unwrap()
    };
    let store = open();
    Dataset::from_collection(&store, 2, old.to_vec()).checkpoint("old").unwrap();
    let _ = store.put(id(), StorageLevel::MEMORY_AND_DISK_SER, Origin::Irreplaceable, old.to_vec()).unwrap();
    store.close().unwrap();
    let store = open();
    let outcome = match (Dataset::<New>::from_checkpoint(&store, "old").and_then(|new| new.collect()), read(&store)) {
        (Ok(checkpointed), Ok(persisted)) => {
            assert!(checkpointed == persisted && persisted == read::<New>(&store).unwrap());
            Ok(persisted)
        }
        (first, second) => Err([first, second].map(|read| read.unwrap_err().to_string())),
    };
    assert_eq!(read::<Old>(&store).unwrap().len(), old.len(), "the block has changed");
    outcome
}

#[track_caller]
fn assert_refused<Old: Record + Clone, New: Record + PartialEq + Debug>(old: Old, expected: &str) {
    let messages = read_as::<Old, New>(&[old]).unwrap_err();
    assert!(messages.iter().all(|message| message.contains(expected)), "{messages:?}");
}

fn point(x: i32) -> Point {
    Point { x, name: format!("point {x}").into() }
}

#[derive(Record, Clone, Debug, PartialEq)]
struct Grown {
    note: Option<String>,
    name: String,
    #[record(default = "long_text")]
    text: String,
    x: i32,
    #[record(default)]
    count: u64,
}

fn long_text() -> String {
    "a default that makes one stored chunk into many ".repeat(5)
}

fn grown(x: i32) -> Grown {
    Grown { note: None, name: format!("point {x}"), text: long_text(), x, count: 0 }
}

#[test]
fn a_struct_may_gain_lose_and_reorder_fields_at_any_depth() {
    let (points, grown_ones): (Vec<_>, Vec<_>) = (0..30_000).map(|x| (point(x), grown(x))).unzip();
    assert!(read_as::<_, Grown>(&points).unwrap() == grown_ones);
    assert!(read_as::<_, Point>(&grown_ones[..3000]).unwrap() == points[..3000]);

    type Nested<T> = (Vec<Option<T>>, BTreeMap<i8, Box<T>>, Event<T>, [T; 1]);
    fn nested<T>(make: fn(i32) -> T) -> Nested<T> {
        (vec![Some(make(1)), None], BTreeMap::from([(1, Box::new(make(2)))]), Event::Move(0, Some(make(3))), [make(4)])
    }
    assert_eq!(read_as::<_, Nested<Grown>>(&[nested(point)]).unwrap(), [nested(grown)]);
}

#[test]
fn a_field_that_may_have_been_renamed_needs_the_users_word() {
    #[derive(Record, Debug, PartialEq)]
    struct Unsaid {
        x: i32,
        label: Option<String>,
    }
    #[derive(Record, Debug, PartialEq)]
    struct Renamed {
        #[record(rename = "name")]
        label: String,
        x: i32,
    }
    #[derive(Record, Debug, PartialEq)]
    #[record(removed = "name")]
    struct Replaced {
        x: i32,
        label: Option<String>,
    }
    assert_refused::<_, Unsaid>(point(1), "gone: `name`, and new: `label`");
    assert_refused::<_, (Vec<Unsaid>,)>((vec![point(1)],), "gone: `_1.name`, and new: `_1.label`");
    assert_eq!(read_as::<_, Renamed>(&[point(1)]).unwrap(), [Renamed { label: "point 1".into(), x: 1 }]);
    assert_eq!(read_as::<_, Replaced>(&[point(1)]).unwrap(), [Replaced { x: 1, label: None }]);
}

#[test]
fn any_other_change_names_its_field() {
    #[derive(Record, Debug, PartialEq)]
    struct Wider<X> {
        x: X,
        name: String,
    }
    #[derive(Record, Debug, PartialEq)]
    struct Required {
        x: i32,
        name: String,
        y: i32,
    }
    assert_refused::<_, Wider<i64>>(point(1), "`x` was int, and is now bigint");
    assert_refused::<_, Wider<Option<i32>>>(point(1), "`x` was required, and is now optional");
    assert_refused::<_, Required>(point(1), "new: `y`");
    assert_refused::<_, (i32,)>((1, 2), "gone: `_2`");

    // Which of its fields went cannot be told.
    #[derive(Record, Debug, PartialEq)]
    struct Unnamed(i32);
    assert_refused::<_, Unnamed>((1, 2), "gone: `_2`");

    // Keys that differed only in the lost field would become one.
    #[derive(Record, Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
    struct Pair {
        a: i8,
        b: i8,
    }
    #[derive(Record, Debug, PartialEq, Eq, PartialOrd, Ord)]
    struct Half {
        a: i8,
    }
    assert_refused::<_, BTreeSet<Half>>(BTreeSet::from([Pair { a: 1, b: 2 }]), "gone: `value.b`");
    assert_refused::<_, BTreeMap<Half, i8>>(BTreeMap::from([(Pair { a: 1, b: 2 }, 3_i8)]), "gone: `value.b`");
}

#[test]
fn an_enum_keeps_its_meaning_when_variants_are_added_or_reordered() {
    #[derive(Record, Clone, Copy, Debug, PartialEq)]
    enum Later {
        Spades,
        Diamonds,
        #[record(rename = "red hearts")]
        Hearts,
        Clubs,
    }
    #[derive(Record, Clone, Debug, PartialEq)]
    enum Motion {
        Stop,
        Say { suits: Vec<Later> },
        Move(i32, Option<i8>),
        Start,
    }
    let read = read_as::<_, Later>(&[Suit::Clubs, Suit::Hearts, Suit::Spades]);
    assert_eq!(read.unwrap(), [Later::Clubs, Later::Hearts, Later::Spades]);
    assert_refused::<_, Suit>(Later::Clubs, "`value` has lost its variant `Diamonds`");

    let say = Event::Say { who: "".into(), suits: vec![Suit::Clubs], at: (0, Duration::ZERO) };
    let read = read_as::<_, Motion>(&[Event::Start, Event::Move(1, Some(2_i8)), say]);
    assert_eq!(read.unwrap(), [Motion::Start, Motion::Move(1, Some(2)), Motion::Say { suits: vec![Later::Clubs] }]);
    assert_refused::<_, Event<i8>>(Motion::Start, "gone: `Stop`");
}
