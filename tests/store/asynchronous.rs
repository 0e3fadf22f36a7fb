//! The async calls: on any executor, off its thread, and cancelled at any point.

use std::future::Future;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Duration;

use offheap::codec::{Bytes, Records};
use offheap::{BlockId, BlockManager, DatasetId, Error, Origin, Placement, Reader, StorageLevel, Stored};

use crate::support::*;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The smallest executor. It drops the future if that is still pending after this many polls.
fn poll_at_most<T>(polls: usize, future: impl Future<Output = T> + Send) -> Option<T> {
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(std::thread::current()))), pin!(future));
    (0..polls).find_map(|poll| {
        (poll > 0).then(|| std::thread::park_timeout(Duration::from_millis(100)));
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Some(output)
        } else {
            None
        }
    })
}

fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    poll_at_most(5000, future).expect("it does not hang")
}

async fn numbers_async(mut reader: Reader<'static, Records<Item>>) -> Result<Vec<i64>, Error> {
    let mut numbers = Vec::new();
    while let Some(chunk) = reader.next_chunk_async().await? {
        numbers.extend(chunk.iter().map(|view| view.number()));
    }
    Ok(numbers)
}

async fn produce(count: i64) -> Result<impl Iterator<Item = Item> + Send, Error> {
    Ok(items(count))
}

#[test]
fn no_call_touches_a_file_on_the_executors_thread() {
    let (executor, calls) = (Arc::new(Mutex::new(None)), Arc::new(Calls::default()));
    let (watched, counted) = (Arc::clone(&executor), Arc::clone(&calls));
    let builder = BlockManager::builder().memory(MIB).on_machine(None, move |call, _| {
        assert_ne!(*watched.lock().unwrap(), Some(std::thread::current().id()), "{call}");
        Ok(_ = counted.next())
    });
    let store = Fixture::persistent(builder, 8 << 20);
    let (blocks, registered) = (store.blocks(Records::<Item>::new()), DatasetId::named("registered"));
    blocks.register(registered.clone(), StorageLevel::DISK_ONLY, |_| Ok::<_, Error>(items(3).map(Ok))).unwrap();
    *executor.lock().unwrap() = Some(std::thread::current().id());
    block_on(async {
        for (level, count) in KEEPING_LEVELS.into_iter().flat_map(|level| [0, 1, 400, 1500].map(|count| (level, count)))
        {
            let (put, computed) = (BlockId::rdd(0, count as u32), BlockId::key(format!("{level} {count}")));
            // The old version's last reader is dropped here, after its block has been replaced.
            let _old = blocks.get_async(&put).await.unwrap();
            let stored = blocks.put_async(put.clone(), level, Origin::Recomputable, items(count)).await.unwrap();
            let reader = blocks.get_async(&put).await.unwrap();
            assert_eq!(reader.is_some(), matches!(stored, Stored::Kept(_)));
            for reader in reader
                .into_iter()
                .chain([blocks.get_or_compute_async(computed, level, || produce(count)).await.unwrap()])
            {
                assert!(numbers_async(reader).await.unwrap().into_iter().eq(0..count), "{level}");
            }
        }
        assert_eq!(
            numbers_async(blocks.get_async(&registered.partition(0)).await.unwrap().unwrap()).await.unwrap(),
            [0, 1, 2]
        );
    });
    *executor.lock().unwrap() = None;
    assert!(calls.total() > 1000 && store.stats().disk_evictions > 0);
}

#[tokio::test(flavor = "current_thread")]
async fn a_thousand_tasks_that_miss_one_block_compute_it_once_and_a_cancelled_filler_hands_over() {
    let (store, calls) = (Fixture::new(MIB), Arc::new(AtomicUsize::new(0)));
    let ask = |delay: Duration| {
        let (store, calls) = (store.store.clone(), Arc::clone(&calls));
        let produce = move || async move {
            calls.fetch_add(1, SeqCst);
            tokio::time::sleep(delay).await;
            produce(5).await
        };
        tokio::spawn(async move {
            let blocks = store.blocks(Records::<Item>::new());
            numbers_async(blocks.get_or_compute_async(BlockId::key("a"), StorageLevel::OFF_HEAP, produce).await?).await
        })
    };
    let stuck = ask(Duration::from_secs(1000));
    while calls.load(SeqCst) == 0 {
        tokio::task::yield_now().await;
    }
    let waiters: Vec<_> = (0..1000).map(|_| ask(Duration::from_millis(20))).collect();
    tokio::time::sleep(Duration::from_millis(20)).await;
    stuck.abort();
    for waiter in waiters {
        assert_eq!(waiter.await.unwrap().unwrap(), [0, 1, 2, 3, 4]);
    }
    assert_eq!(calls.load(SeqCst), 2);
    assert!(store.status(&BlockId::key("a")).unwrap().compute_time >= Duration::from_millis(20));
}

#[test]
fn a_failing_or_circular_producer_is_an_error_and_a_damaged_file_is_computed_again() {
    let (store, id, level) = (Fixture::new(MIB), BlockId::key("a"), StorageLevel::DISK_ONLY);
    let blocks = store.blocks(Records::<Item>::new());
    let failing = blocks.get_or_compute_async(id.clone(), level, || async { Err::<Vec<Item>, _>("no route") });
    assert!(matches!(block_on(failing), Err(Error::Producer { .. })));
    let circular = || async { blocks.get_or_compute_async(id.clone(), level, || produce(1)).await.map(|_| items(1)) };
    assert!(matches!(block_on(blocks.get_or_compute_async(id.clone(), level, circular)), Err(Error::Cycle { .. })));
    for computes in [3, 4] {
        let reader = block_on(blocks.get_or_compute_async(id.clone(), level, || produce(1))).unwrap();
        assert_eq!((block_on(numbers_async(reader)).unwrap(), store.stats().computes), (vec![0], computes));
        std::fs::write(&store.files()[0], [0; 5000]).unwrap();
    }
}

#[tokio::test(flavor = "current_thread")]
async fn two_producers_that_need_each_other_are_told_so() {
    let (store, both_began) = (Fixture::new(MIB), tokio::sync::Barrier::new(2));
    let (blocks, level) = (&store.blocks(Records::<Item>::new()), StorageLevel::OFF_HEAP);
    let ask = async |own, other| {
        let needs_other = || async {
            both_began.wait().await;
            blocks.get_or_compute_async(BlockId::key(other), level, || produce(1)).await.map(|_| items(1))
        };
        blocks.get_or_compute_async(BlockId::key(own), level, needs_other).await.map(drop)
    };
    let both = async { tokio::join!(ask("a", "b"), ask("b", "a")) };
    let outcomes = tokio::time::timeout(Duration::from_secs(60), both).await.expect("neither hangs");
    assert!(matches!(outcomes, (Err(Error::Cycle { .. }), Ok(())) | (Ok(()), Err(Error::Cycle { .. }))));
}

#[test]
fn a_put_that_is_dropped_after_one_poll_still_replaces_the_version_in_the_folder() {
    let (folder, id) = (tempfile::tempdir().unwrap(), BlockId::key("a"));
    let open = || BlockManager::builder().memory(MIB).persistent_disk(folder.path(), u64::MAX).build().unwrap();
    let store = open();
    for version in ["old", "new"].repeat(20) {
        let (blocks, events) = (store.blocks(Bytes), store.events());
        poll_at_most(1, blocks.put_async(id.clone(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, [version]));
        while bytes_of(&store, &id).is_none_or(|found| found != version.as_bytes()) {
            events.recv_timeout(Duration::from_secs(60)).expect("the put goes on");
        }
    }
    store.close().unwrap();
    assert_eq!(bytes_of(&open(), &id).unwrap(), b"new");
}

#[test]
fn a_cancelled_read_loses_and_repeats_no_item() {
    let (store, mut random) = (Fixture::new(2 * MIB), fastrand::Rng::with_seed(1));
    for level in [StorageLevel::DISK_ONLY, StorageLevel::MEMORY_ONLY_SER, StorageLevel::NONE] {
        let blocks = store.blocks(Records::<Item>::new());
        let mut reader =
            block_on(blocks.get_or_compute_async(BlockId::key(level.to_string()), level, || produce(1500))).unwrap();
        let (placement, mut next) = (reader.placement(), 0);
        while next < 1500 {
            let chunk = match random.u8(..8) {
                0 => Some(reader.next_chunk()),
                1 => ((next += 3, reader.seek(next as u64)), None).1,
                polls => poll_at_most(usize::from(polls) / 3 + 1, reader.next_chunk_async()),
            };
            for view in chunk.and_then(Result::unwrap).iter().flat_map(|chunk| chunk.iter()) {
                assert_eq!(view.number(), next);
                next += 1;
            }
            assert_eq!(reader.placement(), placement);
        }
        assert!(block_on(reader.next_chunk_async()).unwrap().is_none());
    }
}

#[test]
fn a_cancelled_put_never_takes_the_place_of_a_later_one() {
    let (store, id, (go_on, told)) = (Fixture::new(MIB), BlockId::key("a"), std::sync::mpsc::channel::<()>());
    let ((has_begun, begun), blocks) = (std::sync::mpsc::channel(), store.blocks(Bytes));
    let slow = std::iter::once_with(move || (has_begun.send(()), told.recv(), "old").2);
    assert!(
        poll_at_most(2, blocks.put_async(id.clone(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, slow)).is_none()
    );
    let stored = block_on(blocks.put_async(id.clone(), StorageLevel::DISK_ONLY, Origin::Irreplaceable, ["new"]));
    assert_eq!(stored.unwrap().placement(), Some(Placement::Disk));
    drop(go_on);
    // The channel ends with the iterator, and the put soon after.
    begun.iter().for_each(drop);
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(bytes_of(&store, &id).unwrap(), b"new");
}

#[test]
#[cfg(feature = "bytes")]
fn byte_strings_become_bytes_without_a_copy_and_keep_their_pin() {
    let (store, id) = (Fixture::new(MIB), BlockId::key("a"));
    let _ =
        store.blocks(Bytes).put(id.clone(), StorageLevel::OFF_HEAP, Origin::Recomputable, ["first", "second"]).unwrap();
    let chunk = store.blocks(Bytes).get(&id).unwrap().unwrap().next_chunk().unwrap().unwrap();
    let (address, second) = (chunk.get(1).unwrap().as_ptr(), chunk.into_bytes().last().unwrap());
    assert!(second == "second" && second.as_ptr() == address && store.status(&id).unwrap().is_pinned);
    drop(second);
    assert!(!store.status(&id).unwrap().is_pinned);
}
