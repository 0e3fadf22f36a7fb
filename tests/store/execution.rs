use std::time::Duration;

use offheap::{BlockId, BlockManager, DatasetId, Error, Origin, Placement, Reservation, StorageLevel};

use crate::support::*;

/// Fills memory with blocks of about 100 KB.
fn fill(store: &Fixture, level: StorageLevel) {
    (0..)
        .take_while(|&partition| {
            store
                .put_items(BlockId::rdd(0, partition), level, 100)
                .placement()
                .is_some_and(|placement| placement != Placement::Disk)
        })
        .count();
}

fn cached_bytes(store: &Fixture) -> usize {
    store.dataset_status(&DatasetId::rdd(0)).iter().map(|(_, status)| status.memory_bytes).sum()
}

fn grow_until_refused(reservation: &mut Reservation) -> usize {
    while reservation.try_grow(16 << 10).is_ok() {}
    reservation.bytes()
}

#[track_caller]
fn assert_share(bytes: usize, of: usize, share: std::ops::Range<f64>) {
    assert!(share.contains(&(bytes as f64 / of as f64)), "{bytes} of {of}");
}

#[test]
fn each_side_borrows_what_the_other_leaves_and_storage_never_evicts_execution() {
    let store = Fixture::new(8 * MIB);
    let mut reservation = store.task().reservation();
    assert_share(grow_until_refused(&mut reservation), 8 * MIB, 0.9..1.0);
    assert_eq!(store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, 100).placement(), None);
    assert_eq!(store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP, 1000).placement(), Some(Placement::Disk));
    assert_items(store.read(BlockId::rdd(1, 0)), 1000);
    assert_eq!(store.stats().execution_bytes, reservation.bytes());
    store.assert_within_budget();
    drop(reservation);
    fill(&store, StorageLevel::OFF_HEAP_ONLY);
    assert_share(cached_bytes(&store), 8 * MIB, 0.85..1.0);
}

#[test]
fn execution_evicts_storage_down_to_its_fraction() {
    for (fraction, level) in
        [(0.0, StorageLevel::OFF_HEAP), (0.5, StorageLevel::MEMORY_AND_DISK), (0.8, StorageLevel::OFF_HEAP)]
    {
        let store = Fixture::with(BlockManager::builder().memory(8 * MIB).storage_fraction(fraction), u64::MAX);
        fill(&store, level);
        let (blocks, mut reservation) = (store.stats().blocks, store.task().reservation());
        let reserved = grow_until_refused(&mut reservation);
        assert_share(cached_bytes(&store), cached_bytes(&store) + reserved, fraction - 0.04..fraction + 0.02);
        assert_eq!(store.stats().blocks, blocks);
        store.assert_within_budget();
    }
    assert!(BlockManager::builder().memory(MIB).storage_fraction(f64::NAN).build().is_err());
}

#[test]
fn a_refused_request_evicts_nothing_and_holds_nothing() {
    let store = Fixture::new(8 * MIB);
    fill(&store, StorageLevel::OFF_HEAP_ONLY);
    let (before, task) = (cached_bytes(&store), store.task());
    for bytes in [5 * MIB, usize::MAX] {
        assert!(matches!(task.reservation().grow(bytes), Err(Error::ExecutionMemory { held: 0, .. })));
        assert!(task.allocate(bytes).is_err());
    }
    assert_eq!((cached_bytes(&store), task.bytes(), store.stats().execution_bytes), (before, 0, 0));
}

#[test]
fn tasks_share_equally_and_one_below_half_its_share_waits() {
    let store = Fixture::new(8 * MIB);
    let (mut first, mut second) = (store.task().reservation(), store.task().reservation());
    let all = grow_until_refused(&mut first);
    assert!(second.try_grow(MIB).is_err());
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| second.grow(MIB));
        std::thread::sleep(Duration::from_millis(50));
        assert!(!waiting.is_finished());
        first.shrink(all - 5 * MIB);
        waiting.join().unwrap().unwrap();
    });
    assert!(first.grow(1).is_err(), "it is past its share, and must not wait");
    grow_until_refused(&mut second);
    assert!(second.grow(MIB).is_err(), "it is past half its share, and must not wait");
    first.shrink(4 * MIB);
    assert_share(grow_until_refused(&mut second), all, 0.49..0.51);
    drop(first);
    assert_eq!(grow_until_refused(&mut second), all);
}

#[test]
fn a_wait_for_a_share_ends() {
    let store = BlockManager::builder().memory(8 * MIB).execution_wait(Duration::from_millis(20)).build().unwrap();
    let mut hog = store.task().reservation();
    grow_until_refused(&mut hog);
    assert!(matches!(store.task().reservation().grow(MIB), Err(Error::ExecutionMemory { .. })));
}

#[test]
fn an_overdraft_is_reported_and_paid_back_by_eviction() {
    let store = Fixture::new(8 * MIB);
    let _ = store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, 4000);
    let _ = store.put_items(BlockId::rdd(2, 0), StorageLevel::OFF_HEAP, 2000);
    let (pin, mut reservation) = (store.read(BlockId::rdd(1, 0)), store.task().reservation());
    let overdraft = reservation.overdraw(6 * MIB);
    assert_share(overdraft, MIB, 2.0..2.6);
    assert_eq!((store.stats().overdraft_bytes, store.stats().execution_bytes), (overdraft, 6 * MIB));
    assert_items(store.read(BlockId::rdd(2, 0)), 2000);
    assert_eq!(store.placement(BlockId::rdd(2, 0)), Some(Placement::Disk));
    reservation.shrink(MIB);
    assert_eq!(store.stats().overdraft_bytes, overdraft - MIB);
    drop(pin);
    assert_eq!((reservation.overdraw(0), store.status(&BlockId::rdd(1, 0))), (0, None));
    assert_eq!(store.stats().peak_overdraft_bytes, overdraft);
    store.assert_within_budget();
    drop(reservation);
    store.remove(&BlockId::rdd(2, 0));
    store.assert_empty();
}

#[test]
fn scratch_pages_are_zeroed_charged_and_freed() {
    let store = Fixture::new(8 * MIB);
    fill(&store, StorageLevel::OFF_HEAP_ONLY);
    let task = store.task();
    let pages: Vec<_> = std::iter::from_fn(|| task.allocate(MIB / 4).ok()).collect();
    assert!(pages.iter().all(|page| **page == *vec![0; MIB / 4] && page.as_ptr().addr() % 64 == 0));
    assert_share(task.bytes(), 8 * MIB, 0.4..0.5);
    assert_eq!(store.stats().execution_bytes, pages.len() * MIB / 4);
    drop(pages);
    store.remove_dataset(&DatasetId::rdd(0));
    store.assert_empty();
}

#[test]
fn tasks_and_writers_at_once_stay_within_the_budget() {
    let store =
        Fixture::with(BlockManager::builder().memory(4 * MIB).execution_wait(Duration::from_millis(5)), u64::MAX);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let store = &store;
            scope.spawn(move || {
                let (mut random, task) = (fastrand::Rng::with_seed(thread.into()), store.task());
                let (mut reservation, mut _page) = (task.reservation(), None);
                for _ in 0..300 {
                    match random.u8(..5) {
                        0 => _ = reservation.grow(random.usize(..MIB)),
                        1 => reservation.shrink(random.usize(..MIB)),
                        2 => _page = task.allocate(random.usize(..MIB / 2)).ok(),
                        3 => _ = store.reclaim(random.usize(..MIB)),
                        _ => _ = store.put_items(BlockId::rdd(thread, random.u32(..8)), StorageLevel::OFF_HEAP, 200),
                    }
                    store.assert_within_budget();
                }
            });
        }
    });
    (0..4).for_each(|dataset| _ = store.remove_dataset(&DatasetId::rdd(dataset)));
    store.assert_empty();
}

#[test]
fn reclaim_reports_what_really_went() {
    let store = Fixture::new(8 * MIB);
    let footprint = || store.stats().used_bytes + store.stats().idle_bytes;
    let _ = store.put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, items(2000)).unwrap();
    fill(&store, StorageLevel::OFF_HEAP);
    let before = footprint();
    let freed = store.reclaim(2 * MIB);
    assert_share(freed, MIB, 2.0..2.2);
    assert_eq!(before - footprint(), freed);
    assert_share(store.reclaim(usize::MAX), MIB, 3.0..3.7);
    assert_eq!((store.reclaim(usize::MAX), cached_bytes(&store)), (0, 0));
    assert_items(store.read(BlockId::rdd(1, 0)), 2000);
}

#[test]
fn the_budget_falls_as_far_as_pins_allow_and_rises_again() {
    let store = Fixture::new(8 * MIB);
    let _ = store.put_items(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP, 3000);
    let pin = store.read(BlockId::rdd(1, 0));
    fill(&store, StorageLevel::OFF_HEAP_ONLY);
    let held_up = store.set_memory(2 * MIB).unwrap();
    assert_share(held_up.budget_bytes, MIB, 3.0..3.6);
    assert_share(held_up.freed_bytes, MIB, 4.0..5.0);
    drop(pin);
    assert_eq!((store.set_memory(2 * MIB).unwrap().budget_bytes, store.stats().budget_bytes), (2 * MIB, 2 * MIB));
    assert_items(store.read(BlockId::rdd(1, 0)), 3000);
    store.assert_within_budget();
    assert!(matches!(store.set_memory(1000), Err(Error::Setting { .. })));
    assert_eq!(store.set_memory(16 * MIB).unwrap().freed_bytes, 0);
    fill(&store, StorageLevel::OFF_HEAP_ONLY);
    assert_share(cached_bytes(&store), 16 * MIB, 0.9..1.0);
}

#[test]
fn the_budget_keeps_room_to_read_an_irreplaceable_item() {
    for level in [StorageLevel::OFF_HEAP, StorageLevel::MEMORY_AND_DISK, StorageLevel::MEMORY_AND_DISK_SER] {
        let (store, id) = (Fixture::new(16 * MIB), BlockId::rdd(0, 0));
        let _ = store.put(id.clone(), level, offheap::Origin::Irreplaceable, [vec![1_u8; 3 * MIB]]).unwrap();
        let _ = store
            .put(BlockId::rdd(1, 0), StorageLevel::OFF_HEAP_ONLY, offheap::Origin::Irreplaceable, items(6000))
            .unwrap();
        assert!(store.set_memory(2 * MIB).unwrap().budget_bytes < 14 * MIB);
        store.reclaim(usize::MAX);
        store.get::<Vec<u8>>(&id).unwrap().unwrap().for_each(|bytes| assert_eq!(bytes.len(), 3 * MIB)).unwrap();
    }
}

#[test]
fn scratch_pages_spare_the_storage_fraction_of_a_capped_arena() {
    let store = Fixture::with(offheap::BlockManager::builder().memory(16 * MIB).arena_limit(4 * MIB), 0);
    (0..6).for_each(|dataset| _ = store.put_items(BlockId::rdd(dataset, 0), StorageLevel::OFF_HEAP_ONLY, 500));
    assert!(store.task().allocate(3 * MIB).is_err() && store.stats().evictions == 0);
    assert!(store.task().allocate(3 * MIB / 2).is_ok() && store.task().reservation().grow(8 * MIB).is_ok());
}
