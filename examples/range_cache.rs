//! A cache of object-store ranges under tokio, which survives a restart.
//!
//! `cargo run --features bytes,object-store --example range_cache -- [FOLDER]` serves the same requests twice, and
//! restarts the cache in between. With a folder, the next run starts warm too.

use std::ops::Range;
use std::path::Path as Folder;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use offheap::{BlockManager, BoxError, DatasetId, StorageLevel, codec};

/// Objects are cached in aligned pages, so that ranges which overlap share them.
const PAGE: u64 = 256 << 10;

#[derive(Clone)]
struct RangeCache {
    store: BlockManager,
    bucket: Arc<dyn ObjectStore>,
}

impl RangeCache {
    /// Opening and closing read and sync files, so they run off the runtime's threads.
    async fn open(folder: &Folder, bucket: Arc<dyn ObjectStore>) -> Result<Self, BoxError> {
        let builder = BlockManager::builder().memory(8 << 20).persistent_disk(folder, 1 << 30);
        Ok(Self { store: tokio::task::spawn_blocking(|| builder.build()).await??, bucket })
    }

    async fn close(self) -> Result<(), BoxError> {
        Ok(tokio::task::spawn_blocking(move || self.store.close()).await??)
    }

    /// The pieces point into the cache, and a server can send them as they are.
    async fn read(&self, object: &ObjectMeta, range: Range<u64>) -> Result<Vec<Bytes>, BoxError> {
        let (end, mut pieces) = (range.end.min(object.size), Vec::new());
        for number in range.start / PAGE..end.div_ceil(PAGE) {
            let (page, start) = (self.page(object, number).await?, number * PAGE);
            pieces.push(page.slice(range.start.saturating_sub(start) as usize..(end - start).min(PAGE) as usize));
        }
        Ok(pieces)
    }

    async fn page(&self, object: &ObjectMeta, number: u64) -> Result<Bytes, BoxError> {
        // The tag is part of the id, so an object that has been overwritten is never served from old pages.
        let tag = object.e_tag.as_deref().ok_or("the object has no ETag")?;
        let id = DatasetId::named("pages").key(format!("{number} {tag} {}", object.location));
        // Of many tasks that miss one page, only one downloads it.
        let download = || async {
            let range = number * PAGE..object.size.min((number + 1) * PAGE);
            let options = GetOptions::new().with_range(Some(range)).with_if_match(Some(tag));
            self.bucket.get_opts(&object.location, options).await?.bytes().await.map(|page| [page])
        };
        let pages = self.store.blocks(codec::Bytes);
        let mut reader = pages.get_or_compute_async(id, StorageLevel::OFF_HEAP, download).await?;
        Ok(reader.next_chunk_async().await?.and_then(|chunk| chunk.into_bytes().next()).ok_or("a page is empty")?)
    }
}

/// Sixteen clients each read the object from another place on, and check what they get.
async fn serve(cache: &RangeCache, object: &ObjectMeta, contents: &Bytes) -> Result<(), BoxError> {
    let mut clients = tokio::task::JoinSet::new();
    for client in 0..16 {
        let (cache, object, contents) = (cache.clone(), object.clone(), contents.clone());
        clients.spawn(async move {
            for start in (client * 1_000_003..contents.len() - 100_000).step_by(700_001) {
                let pieces = cache.read(&object, start as u64..start as u64 + 100_000).await?;
                assert!(pieces.concat() == contents[start..start + 100_000]);
            }
            Ok::<_, BoxError>(())
        });
    }
    clients.join_all().await.into_iter().collect()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let temporary = tempfile::tempdir()?;
    let folder = std::env::args_os().nth(1).map_or_else(|| temporary.path().to_owned(), Into::into);

    // It stands for S3, with 20 ms for each request.
    let latency = ThrottleConfig { wait_get_per_call: Duration::from_millis(20), ..Default::default() };
    let (bucket, location) = (Arc::new(ThrottledStore::new(InMemory::new(), latency)), Path::from("logs/day.bin"));
    let contents: Bytes = (0..8_000_000_u32).flat_map(u32::to_le_bytes).collect();
    bucket.put(&location, contents.clone().into()).await?;
    let object = bucket.head(&location).await?;

    for run in ["first run", "after a restart"] {
        let (cache, started) = (RangeCache::open(&folder, bucket.clone()).await?, Instant::now());
        cache.store.recovery().into_iter().for_each(|recovery| println!("{run}: {recovery}"));
        serve(&cache, &object, &contents).await?;
        let downloads = cache.store.stats().computes;
        println!("{run}: {downloads} downloads in {:.0?}", started.elapsed());
        assert!(downloads == 0 || run == "first run");
        cache.close().await?;
    }
    Ok(())
}
