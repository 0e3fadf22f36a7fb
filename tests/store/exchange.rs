use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::Receiver;

use offheap::codec::{Bytes, Records, Rkyv, Rows};
use offheap::row::{Layout, Value};
use offheap::{BlockEvent, BlockId, BlockManager, Compression, Error, Lookup, Origin, Placement, Record, StorageLevel};

use crate::support::*;

const LEVEL: StorageLevel = StorageLevel::OFF_HEAP;

fn id() -> BlockId {
    BlockId::rdd(0, 0)
}

fn exported<C: offheap::codec::Codec>(codec: C, items: impl IntoIterator<Item: offheap::codec::Input<C>>) -> Vec<u8> {
    let (store, mut bytes) = (Fixture::new(MIB), Vec::new());
    let _ = store.blocks(codec.clone()).put(id(), LEVEL, Origin::Irreplaceable, items).unwrap();
    assert!(store.blocks(codec).export(&id(), &mut bytes).unwrap());
    bytes
}

#[test]
fn a_block_goes_from_any_level_and_layout_to_any_other() {
    for (index, from) in KEEPING_LEVELS.into_iter().enumerate() {
        let compression = [Compression::None, Compression::Lz4, Compression::Zstd][index % 3];
        let (source, mut bytes) = (
            Fixture::with(BlockManager::builder().memory(4 * MIB).disk_compression(compression), u64::MAX),
            Vec::new(),
        );
        let blocks = source.blocks(Records::<Item>::new()).layout([Layout::Compact, Layout::Spark][index % 2]);
        assert!(!blocks.export(&id(), &mut bytes).unwrap() && bytes.is_empty());
        let _ = blocks.put(id(), from, Origin::Irreplaceable, items(300)).unwrap();
        KEEPING_LEVELS.iter().for_each(|_| assert!(blocks.export(&id(), &mut bytes).unwrap()));
        assert_eq!(bytes.len() < 7 * 250_000, compression != Compression::None);
        let (target, mut stream) = (Fixture::new(2 * MIB), &bytes[..]);
        for to in KEEPING_LEVELS {
            let _ = target.blocks(Records::<Item>::new()).import(id(), to, Origin::Irreplaceable, &mut stream).unwrap();
            assert_items(target.read(id()), 300);
        }
        assert!(stream.is_empty());
    }
}

#[test]
fn every_codec_imports_its_own_kind_and_no_other() {
    let store = Fixture::new(MIB);
    let all = [
        exported(Records::new(), [(7_i64,)]),
        exported(Bytes, [b"abc"]),
        exported(Rkyv::new(), [vec!["x".repeat(50)]]),
    ];
    let import = |kind: usize, bytes: &[u8]| match kind {
        0 => {
            store.blocks(Rows::new(&<(i64,)>::schema())).import(BlockId::rdd(0, 0), LEVEL, Origin::Recomputable, bytes)
        }
        1 => store.blocks(Bytes).import(BlockId::rdd(0, 1), LEVEL, Origin::Recomputable, bytes),
        _ => store.blocks(Rkyv::<Vec<String>>::new()).import(BlockId::rdd(0, 2), LEVEL, Origin::Recomputable, bytes),
    };
    for kind in 0..3 {
        assert!(matches!(import(kind, &all[(kind + 1) % 3]), Err(Error::WrongType { .. })));
        let _ = import(kind, &all[kind]).unwrap();
    }
    let chunk = store
        .blocks(Rkyv::<Vec<String>>::new())
        .get(&BlockId::rdd(0, 2))
        .unwrap()
        .unwrap()
        .next_chunk()
        .unwrap()
        .unwrap();
    assert_eq!(chunk.get(0).unwrap()[0], "x".repeat(50));
    assert!(matches!(import(2, &exported(Rkyv::new(), [vec![1_u64]])), Err(Error::WrongType { .. })));
}

#[test]
fn any_changed_or_missing_byte_is_refused_and_stores_nothing() {
    let (store, bytes) = (Fixture::new(MIB), exported(Records::new(), ["one".to_owned(), "two".to_owned()]));
    let import = |bytes: &[u8]| store.blocks(Records::<String>::new()).import(id(), LEVEL, Origin::Recomputable, bytes);
    for position in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[position] ^= 0x40;
        assert!(
            matches!(
                (import(&changed), import(&bytes[..position])),
                (Err(Error::Import { .. }), Err(Error::Import { .. }))
            ),
            "{position}"
        );
    }
    assert!(import(&[&bytes[..8], &[3], &bytes[9..]].concat()).unwrap_err().to_string().contains("version 3"));
    store.assert_empty();
}

#[test]
fn strings_that_are_not_utf8_import_as_rows_and_not_as_records() {
    let (store, rows) = (Fixture::new(MIB), Rows::new(&String::schema()));
    let bytes = exported(rows.clone(), [[Value::Bytes(b"\xff")]]);
    let refused = store.blocks(Records::<String>::new()).import(id(), LEVEL, Origin::Recomputable, &bytes[..]);
    assert!(refused.unwrap_err().to_string().contains("UTF-8"));
    let _ = store.blocks(rows.clone()).import(id(), LEVEL, Origin::Recomputable, &bytes[..]).unwrap();
    let chunk = store.blocks(rows).get(&id()).unwrap().unwrap().next_chunk().unwrap().unwrap();
    assert!(chunk.get(0).unwrap().get::<&str>(0).is_err());
}

/// Which node has which block, and where, as far as events have told.
#[derive(Default)]
struct Directory(HashMap<(usize, BlockId), (Placement, u64)>);

impl Directory {
    fn catch_up(&mut self, events: &[Receiver<BlockEvent>]) {
        for (node, event) in
            events.iter().enumerate().flat_map(|(node, events)| events.try_iter().map(move |event| (node, event)))
        {
            match event {
                BlockEvent::Stored(id, status) => {
                    assert!(self.0.insert((node, id), (status.placement, status.disk_bytes)).is_none())
                }
                BlockEvent::Moved(id, status) => {
                    assert!(self.0.insert((node, id), (status.placement, status.disk_bytes)).is_some())
                }
                BlockEvent::Dropped(id) => assert!(self.0.remove(&(node, id)).is_some()),
                other => panic!("{other:?}"),
            }
        }
    }
}

#[test]
fn a_directory_of_two_stores_stays_true_from_events_and_serves_misses_without_recomputing() {
    let nodes = [(); 2].map(|()| Fixture::with(BlockManager::builder().memory(MIB), 1 << 20));
    let ids: Vec<BlockId> = (0..40).map(|number| BlockId::rdd(number / 2, number % 2)).collect();
    let _ = nodes[0].put_items(ids[0].clone(), LEVEL, 100);
    let (events, mut directory) = (nodes.each_ref().map(|node| node.events()), Directory::default());
    for round in 0..10 {
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let (node, ids, mut random) =
                    (&nodes[thread % 2], &ids, fastrand::Rng::with_seed(round * 4 + thread as u64));
                scope.spawn(move || {
                    for _ in 0..30 {
                        let id = random.choice(ids).unwrap().clone();
                        match random.u8(..6) {
                            0 => _ = node.remove(&id),
                            1 | 2 => _ = node.get::<Item>(&id).unwrap(),
                            _ => _ = node.put_items(id, random.choice(KEEPING_LEVELS).unwrap(), 100),
                        }
                    }
                });
            }
        });
        directory.catch_up(&events);
        for (node, id) in (0..2).flat_map(|node| ids.iter().map(move |id| (node, id.clone()))) {
            let status = nodes[node].status(&id).map(|status| (status.placement, status.disk_bytes));
            assert_eq!(directory.0.get(&(node, id)).copied(), status);
        }
    }
    assert!(
        nodes
            .iter()
            .map(|node| node.stats())
            .all(|stats| stats.spills > 0 && stats.promotions > 0 && stats.disk_evictions > 0)
    );

    let held_by =
        |node| directory.0.keys().filter(|key| key.0 == node).map(|key| key.1.clone()).collect::<BTreeSet<_>>();
    let id = held_by(0).difference(&held_by(1)).next().unwrap().clone();
    let (mut wire, blocks) = (Vec::new(), nodes.each_ref().map(|node| node.blocks(Records::<Item>::new())));
    let Lookup::Fill(mut writer) = blocks[1].lookup(&id, LEVEL).unwrap() else { panic!("it is not missing") };
    assert!(blocks[0].export(&id, &mut wire).unwrap());
    writer.import(&wire[..]).unwrap();
    let _ = writer.finish().unwrap();
    assert_items(nodes[1].get_or_compute(id.clone(), LEVEL, || -> [Item; 0] { panic!("recomputed") }).unwrap(), 100);
    directory.catch_up(&events);
    assert!(directory.0.contains_key(&(1, id)));
}
