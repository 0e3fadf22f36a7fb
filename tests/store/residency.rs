//! The kernel's own count of the process's memory, against the budget.

use std::time::Duration;

use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, Builder, Eviction, Origin, Placement, StorageLevel};

use crate::support::*;

const BUDGET: usize = 64 * MIB;

fn status_bytes(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    kibibytes.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// `work` gets a store and 16 MiB of bytes that compress to half, and must fill the budget.
fn assert_peak_within_promise(builder: Builder, quota: u64, work: impl FnOnce(&Fixture, &[u8])) {
    in_own_process(PLAINLY, || {
        let mut bytes = vec![1; 16 * MIB];
        let mut random = fastrand::Rng::with_seed(1);
        bytes.chunks_mut(2048).for_each(|run| random.fill(&mut run[..1024]));
        let (before, code_before) = (status_bytes("VmRSS:"), status_bytes("RssFile:"));
        work(&Fixture::with(builder.memory(BUDGET), quota), &bytes);
        // The store maps no file. Those pages are this program's code, of which some kernels map 12 MiB for one test.
        let peak = status_bytes("VmHWM:") - before - status_bytes("RssFile:").saturating_sub(code_before);
        println!("peak {:.1} MiB", peak as f64 / MIB as f64);
        assert!((BUDGET * 9 / 10..=BUDGET * 105 / 100 + 16 * MIB).contains(&peak));
    });
}

#[test]
fn writing_twenty_budgets_to_a_slow_disk_stays_within_the_promise_and_loses_nothing() {
    let slow = BlockManager::builder().eviction(Eviction::Lru).before_io(|call| {
        std::thread::sleep(Duration::from_millis((call == "write").into()));
        Ok(())
    });
    assert_peak_within_promise(slow, u64::MAX, |store, bytes| {
        let (blocks, each) = (store.blocks(Bytes), (20 * BUDGET / 8 / (4 * MIB)) as u32);
        let put = |thread, number| {
            let items = bytes[..4 * MIB].chunks(16 << 10);
            let _ =
                blocks.put(BlockId::rdd(thread, number), StorageLevel::OFF_HEAP, Origin::Irreplaceable, items).unwrap();
        };
        std::thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || (0..each).for_each(|number| put(thread, number)));
            }
        });
        for id in (0..8).flat_map(|thread| (0..each).map(move |number| BlockId::rdd(thread, number))) {
            let mut rest = &bytes[..4 * MIB];
            blocks.get(&id).unwrap().unwrap().for_each(|item| rest = rest.strip_prefix(item).unwrap()).unwrap();
            assert!(rest.is_empty());
        }
        assert!(store.stats().disk_bytes >= 19 * BUDGET as u64);
    });
}

#[test]
fn churn_from_100_bytes_to_16_mib_stays_within_the_promise() {
    assert_peak_within_promise(BlockManager::builder(), 4 * BUDGET as u64, |store, bytes| {
        let encoded = KEEPING_LEVELS.into_iter().filter(|level| !level.is_deserialized());
        let (blocks, levels): (_, Vec<_>) = (store.blocks(Bytes), encoded.collect());
        let churn = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..200 {
                let id = BlockId::rdd(random.u32(..20), random.u32(..20));
                let len = (100.0 * (bytes.len() as f64 / 100.0).powf(random.f64())) as usize;
                // Half of the blocks are one item, which needs its room in one piece.
                let items = bytes[..len].chunks(if random.bool() { len } else { 5000 });
                let level = *random.choice(&levels).unwrap();
                let _ = blocks.put(id, level, Origin::Recomputable, items).unwrap();
                if let Some(reader) = blocks.get(&BlockId::rdd(random.u32(..20), random.u32(..20))).unwrap() {
                    let mut rest = bytes;
                    reader.for_each(|item| rest = rest.strip_prefix(item).unwrap()).unwrap();
                }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || churn(seed))));
    });
}

#[test]
fn packing_and_scanning_on_many_threads_stays_within_the_promise() {
    assert_peak_within_promise(BlockManager::builder().eviction(Eviction::Lru), u64::MAX, |store, bytes| {
        let row = |number: usize| (number as i64, bytes[number * 97 % (8 * MIB)..][..250].to_vec());
        let work = |thread| {
            for part in (0..2).map(|part| BlockId::rdd(thread, part)) {
                let reader = store.get_or_compute(part, StorageLevel::MEMORY_AND_DISK_SER, || (0..45_000).map(row));
                let (mut scan, mut rows) = (reader.unwrap().scan([1], &offheap::column::col(0).ge(5)).unwrap(), 5);
                while let Some(batch) = scan.next_batch().unwrap() {
                    rows += batch.len();
                }
                assert_eq!(rows, 45_000);
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    });
}

#[test]
fn resident_memory_falls_by_what_reclaiming_and_resizing_report() {
    in_own_process(PLAINLY, || {
        for level in [StorageLevel::OFF_HEAP_ONLY, StorageLevel::MEMORY_ONLY] {
            let store = Fixture::new(BUDGET);
            for dataset in 0..64 {
                let items = std::iter::repeat_n(vec![1_u8; 4000], 250);
                let _ = store.put(BlockId::rdd(dataset, 0), level, Origin::Recomputable, items).unwrap();
            }
            let give_back: [&dyn Fn() -> usize; 2] =
                [&|| store.reclaim(BUDGET / 4), &|| store.set_memory(BUDGET / 4).unwrap().freed_bytes];
            for give_back in give_back {
                let (before, reported) = (status_bytes("VmRSS:"), give_back());
                let fall = before.saturating_sub(status_bytes("VmRSS:"));
                println!("{level}: reported {reported}, fell by {fall}");
                assert!(reported >= BUDGET / 4 && fall >= reported * 9 / 10);
            }
        }
    });
}

#[test]
fn replacing_many_small_blocks_with_large_ones_stays_within_the_promise() {
    assert_peak_within_promise(BlockManager::builder(), 0, |store, bytes| {
        let put = |id, len: usize| {
            let items = bytes[..len].chunks(20_000);
            store.blocks(Bytes).put(id, StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, items).unwrap().placement()
        };
        // A dataset does not evict its own blocks, so the first refusal means that the store is full.
        let small_blocks = (0..).take_while(|&number| put(BlockId::rdd(0, number), 500).is_some()).count();
        for dataset in 1..=40 {
            assert_eq!(put(BlockId::rdd(dataset, 0), 2 * MIB), Some(Placement::OffHeap));
        }
        assert!(small_blocks > 90_000 && store.stats().blocks <= 32, "{small_blocks}, then {:?}", store.stats());
    });
}

/// The arena maps regions of 64 MiB, so each of these items has its own and ends just inside a huge page. A kernel
/// without transparent huge pages passes in any case.
#[test]
fn items_just_over_32_mib_leave_no_huge_pages_uncounted() {
    in_own_process(PLAINLY, || {
        let (store, value) = (Fixture::new(256 * MIB), vec![1_u8; 32 * MIB + 5000]);
        let counted = || store.stats().used_bytes + store.stats().idle_bytes;
        let (resident_before, counted_before) = (status_bytes("RssAnon:"), counted());
        for number in 0..6 {
            let id = BlockId::rdd(0, number);
            let stored = store.blocks(Bytes).put(id, StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, [&value]);
            assert_eq!(stored.unwrap().placement(), Some(Placement::OffHeap));
        }
        let uncounted = (status_bytes("RssAnon:") - resident_before).saturating_sub(counted() - counted_before);
        println!("uncounted {:.1} MiB", uncounted as f64 / MIB as f64);
        // Only the newest region may have a huge page of 2 MiB that is counted in part. One each would be 12 MiB.
        assert!(uncounted < 4 * MIB);
    });
}

#[test]
fn replacing_many_datasets_with_large_blocks_stays_within_the_promise() {
    assert_peak_within_promise(BlockManager::builder(), 0, |store, bytes| {
        let put = |id, len: usize| {
            let stored =
                store.blocks(Bytes).put(id, StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, [&bytes[..len]]);
            assert_eq!(stored.unwrap().placement(), Some(Placement::OffHeap));
        };
        (0..70_000).for_each(|dataset| put(BlockId::rdd(dataset, 0), 16));
        (70_000..70_100).for_each(|dataset| put(BlockId::rdd(dataset, 0), MIB));
        assert!(store.stats().blocks < 64);
    });
}
