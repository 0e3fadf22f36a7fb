use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, BlockStatus, DatasetId, Origin, StorageLevel};

use crate::support::*;

fn put(store: &BlockManager, id: BlockId, level: StorageLevel) {
    assert!(store.blocks(Bytes).put(id, level, Origin::Irreplaceable, [[7; 300]]).unwrap().placement().is_some());
}

fn names(blocks: Vec<(BlockId, BlockStatus)>) -> Vec<String> {
    blocks.iter().map(|(id, _)| id.to_string()).collect()
}

#[test]
fn a_prefix_is_of_the_names_in_one_dataset_or_in_none() {
    let (store, users) = (Fixture::new(4 * MIB), DatasetId::named("user"));
    let keys = ["user", "user/1", "user/a long name: é", "users", "é"].map(BlockId::key);
    let others = [users.key("user/2"), users.partition(1), BlockId::rdd(1, 0), BlockId::task_result(1)];
    let levels = KEEPING_LEVELS.into_iter().cycle();
    keys.into_iter().chain(others).zip(levels).for_each(|(id, level)| put(&store, id, level));
    assert_eq!(store.datasets(), [DatasetId::rdd(1), users.clone()]);
    assert_eq!(names(store.prefix_status(None, "user/")), ["user/1", "user/a long name: é"]);
    assert_eq!(names(store.prefix_status(Some(&users), "")), ["user_user/2"]);
    assert!(store.prefix_status(None, "").into_iter().all(|(id, status)| store.status(&id) == Some(status)));

    let (reader, level) = (store.blocks(Bytes).get(&BlockId::key("user/1")).unwrap(), StorageLevel::AUTO);
    let writers =
        ["user/3", "order/3"].map(|name| store.blocks(Bytes).writer(BlockId::key(name), level, Origin::Recomputable));
    assert_eq!([store.remove_prefix(None, "user/"), store.remove_prefix(None, "rdd_")], [2, 0]);
    assert_eq!(writers.map(|writer| writer.unwrap().finish().unwrap().placement().is_some()), [false, true]);
    reader.unwrap().for_each(|bytes| assert_eq!(bytes, [7; 300])).unwrap();
    assert_eq!(names(store.prefix_status(None, "")), ["order/3", "user", "users", "é"]);

    let _pinned = store.blocks(Bytes).get(&BlockId::rdd(1, 0)).unwrap();
    store.remove(&BlockId::rdd(1, 0));
    assert_eq!(store.datasets(), [users]);
}

#[test]
fn a_removed_prefix_stays_removed_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let builder = BlockManager::builder().memory(4 * MIB).persistent_disk(folder.path(), 1 << 30);
    let store = builder.clone().build().unwrap();
    ["a/1", "a/2", "b/1"].into_iter().for_each(|name| put(&store, BlockId::key(name), StorageLevel::DISK_ONLY));
    assert_eq!(store.remove_prefix(None, "a/"), 2);
    drop(store);
    assert_eq!(names(builder.build().unwrap().prefix_status(None, "")), ["b/1"]);
}

#[test]
fn a_block_that_stays_is_listed_once_while_it_is_spilled_promoted_and_moved() {
    let (store, is_done) = (Fixture::new(4 * MIB), AtomicBool::new(false));
    let sizes = [(DatasetId::rdd(0), 1500), (DatasetId::rdd(1), 9000)];
    let ids = |(dataset, blocks): &(DatasetId, u32)| (0..*blocks).map(|number| dataset.partition(number)).collect();
    let ids: [Vec<BlockId>; 2] = sizes.each_ref().map(ids);
    ids.iter().flatten().for_each(|id| put(&store, id.clone(), StorageLevel::OFF_HEAP));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for id in ids.iter().flatten().cycle().take_while(|_| !is_done.load(SeqCst)) {
                bytes_of(&store, id).unwrap();
                if id.partition() == Some(1000) {
                    store.reclaim(MIB);
                }
            }
        });
        let is_whole = |((dataset, _), ids): (&(DatasetId, u32), &Vec<BlockId>)| {
            store.dataset_status(dataset).iter().map(|(id, _)| id).eq(ids)
        };
        let were_whole = (0..20).all(|_| sizes.iter().zip(&ids).all(is_whole));
        is_done.store(true, SeqCst);
        assert!(were_whole);
    });
    assert!(store.stats().promotions > 0);
}
