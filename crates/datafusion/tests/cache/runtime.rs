use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::StreamExt;
use offheap::{BlockManager, StorageLevel};
use offheap_datafusion::SessionContextExt;

use crate::support::*;

const PLANS: [&str; 3] =
    ["select * from t", "select a.id, b.name from t a join t b on a.id = b.id", "select name, random() from t"];

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_query_releases_everything_and_spoils_nothing() {
    let mut rig = Rig::new(8 * MIB, StorageLevel::OFF_HEAP).with_table(10_000).await;
    rig.context = rig.context.with_offheap_memory(&rig.store).unwrap();
    for (text, patience) in PLANS.into_iter().flat_map(|text| [0, 2, 20, 60].map(|millis| (text, millis))) {
        let frame = rig.cached(text).await;
        let _ = tokio::time::timeout(std::time::Duration::from_millis(patience), frame.clone().collect()).await;
        let mut stream = frame.clone().execute_stream().await.unwrap();
        stream.next().await.unwrap().unwrap();
        drop(stream);
        assert_eq!(frame.clone().distinct().unwrap().limit(0, None).unwrap().count().await.unwrap(), 40_000);
        drop(frame);
        rig.assert_empties().await;
    }
}

#[tokio::test]
async fn the_disk_is_never_read_or_written_on_the_runtimes_thread() {
    assert_no_io_on_this_thread(StorageLevel::OFF_HEAP, 5000).await;
    assert_no_io_on_this_thread(StorageLevel::MEMORY_AND_DISK_SER, 20_000).await;
}

async fn assert_no_io_on_this_thread(level: StorageLevel, file_rows: usize) {
    let (runtime, calls) = (std::thread::current().id(), Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]));
    let counts = Arc::clone(&calls);
    let builder = BlockManager::builder().memory(MIB / 2).before_io(move |_| {
        counts[usize::from(std::thread::current().id() == runtime)].fetch_add(1, Ordering::SeqCst);
        Ok(())
    });
    let rig = Rig::with(builder, level).with_table(file_rows as i64).await;
    let mut frames = Vec::new();
    for text in PLANS {
        let frame = rig.cached(text).await;
        assert_eq!((rows(&frame).await.len(), rows(&frame).await.len()), (4 * file_rows, 4 * file_rows));
        frames.push(frame);
    }
    assert!(rig.store.stats().disk_hits > 0 && calls[0].load(Ordering::SeqCst) > 0);
    assert_eq!(calls[1].load(Ordering::SeqCst), 0);
}
