//! The forms of [`Blocks`]' calls that never block a runtime.
//!
//! A hit in memory is served on the spot. All that may wait for a disk or for memory runs on the threads of the
//! `blocking` crate, which belong to no runtime, and waiting for another caller's fill takes no thread at all.

use std::future::{Future, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use crate::codec::{Codec, Input};
use crate::store::catalog::{Claim, OnMiss};
use crate::store::flight::{self, Cycle, Waiter};
use crate::store::policy::GhostEntry;
use crate::store::read::{Finder, Found, Reader, Recipe};
use crate::store::types::{BlockId, BoxError, Counter, Error, Origin, StorageLevel, Stored};
use crate::store::write::{Fault, Feed, Target, infallible};

use super::blocks::Blocks;

/// What a look for a block gave, in a form that can leave its thread.
enum Looked<C: Codec> {
    Hit(Reader<'static, C>),
    BeingFilled(Waiter),
    Missing(Missing),
}

/// A block that the caller is to compute.
enum Missing {
    Claimed(Claim<'static>),
    /// It is not to be kept.
    Passed(Option<GhostEntry>),
}

/// A task that runs to its end even if this is dropped.
struct Uncancellable<T>(Option<blocking::Task<T>>);

impl<T> Drop for Uncancellable<T> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(blocking::Task::detach);
    }
}

impl<C: Codec> Blocks<'_, C> {
    /// As [`Blocks::get`], for any runtime. Read the block with [`Reader::next_chunk_async`].
    ///
    /// # Errors
    /// The same as [`Blocks::get`].
    pub async fn get_async(&self, id: &BlockId) -> Result<Option<Reader<'static, C>>, Error> {
        let storage = self.enter_runtime().storage;
        if let Some(hit) = self.get_in_memory(id) {
            return Ok(Some(hit));
        }
        if let Some((blocks, recipe)) = self.registered_recipe(id)? {
            return match blocks.find_or_wait(id, recipe.level).await? {
                Ok(hit) => Ok(Some(hit)),
                Err(missing) => blocks.compute(id, missing, recipe).await.map(Some),
            };
        }
        if !storage.catalog.is_stored(id) && !storage.catalog.is_closed() {
            storage.catalog.count(id, Counter::Miss);
            return Ok(None);
        }
        let id = id.clone();
        self.off_runtime(move |finder| finder.stored(&id)).await
    }

    /// As [`Blocks::try_get_or_compute`], for any runtime and an async producer. Of many callers that miss, async or
    /// not, one computes and the rest wait. If the future of that one is dropped, a waiter takes over.
    ///
    /// The producer runs once at most, in the caller's task. So if the file of a block of several chunks proves damaged
    /// part of the way through, that read is [`Error::Damaged`], and the next one computes the block.
    ///
    /// ```
    /// use offheap::codec::Bytes;
    /// use offheap::{BlockId, BlockManager, Error, StorageLevel};
    ///
    /// async fn page_len(store: &BlockManager, name: &str) -> Result<usize, Error> {
    ///     let download = || async { Ok::<_, std::io::Error>([vec![0_u8; 4096]]) };
    ///     let (pages, id) = (store.blocks(Bytes), BlockId::key(name));
    ///     let mut reader = pages.get_or_compute_async(id, StorageLevel::AUTO, download).await?;
    ///     Ok(reader.next_chunk_async().await?.and_then(|chunk| chunk.get(0).map(<[u8]>::len)).unwrap_or(0))
    /// }
    /// # let store = BlockManager::builder().memory(8 << 20).build()?;
    /// # assert_eq!(tokio::runtime::Runtime::new()?.block_on(page_len(&store, "a"))?, 4096);
    /// # Ok::<(), offheap::BoxError>(())
    /// ```
    ///
    /// # Errors
    /// The same as [`Blocks::try_get_or_compute`].
    pub async fn get_or_compute_async<F, I, E>(
        &self,
        id: BlockId,
        level: StorageLevel,
        produce: impl FnOnce() -> F,
    ) -> Result<Reader<'static, C>, Error>
    where
        F: Future<Output = Result<I, E>>,
        I: IntoIterator<Item: Input<C> + Send + 'static, IntoIter: Send + 'static> + Send + 'static,
        E: Into<BoxError>,
    {
        let catalog = &self.enter_runtime().storage.catalog;
        self.store.check_level(level)?;
        if let Some(hit) = self.get_in_memory(&id) {
            return Ok(hit);
        }
        let missing = match self.find_or_wait(&id, level).await? {
            Ok(hit) => return Ok(hit),
            Err(missing) => missing,
        };
        let (request, started) = (catalog.request(&catalog.key(&id)), Instant::now());
        let mut future = pin!(produce());
        // Each poll counts as part of the fill, so that a producer which needs its own block is told so.
        let produced = poll_fn(|context| {
            flight::putting(request, || future.as_mut().poll(context))
                .map_err(|error| Fault::Producer(error.into()).in_block(&id))
        });
        let mut items = Some(produced.await.inspect_err(|_| catalog.count(&id, Counter::Compute))?);
        let producer =
            move || Ok(Box::new(Feed::new(infallible(items.take().expect("it runs once").into_iter()))) as _);
        let recipe = Recipe { time_so_far: started.elapsed(), ..Recipe::new(level, Box::new(producer)) };
        self.compute(&id, missing, recipe).await
    }

    /// As [`Blocks::put`], for any runtime. Once the future has been polled, any older version is gone from the
    /// store, and the put goes on even if the future is dropped. It never takes the place of a later put or removal.
    ///
    /// # Errors
    /// The same as [`Blocks::put`].
    pub async fn put_async(
        &self,
        id: BlockId,
        level: StorageLevel,
        origin: Origin,
        items: impl IntoIterator<Item: Input<C>> + Send + 'static,
    ) -> Result<Stored, Error> {
        let storage = self.enter_runtime().storage;
        self.store.check_level(level)?;
        // The claim is taken here, where calls are still in the caller's order.
        let claim = storage.claim_unrecorded(&storage.catalog.key(&id))?.into_owned();
        let put = self.off_runtime(move |Finder { target, .. }| {
            target.storage.record_absence(&claim.key())?;
            target.put(&claim, level, origin, Feed::new(infallible(items.into_iter())))
        });
        // Were it cancelled, nothing would record in a persistent folder that the older version is gone.
        Uncancellable(Some(put)).0.as_mut().expect("it is taken when it is dropped").await
    }

    fn enter_runtime(&self) -> &Target<'_, C> {
        self.target.storage.disk.iter().for_each(|disk| disk.trim_in_background());
        &self.target
    }

    /// A reader of the block, or else how the caller is to compute it.
    async fn find_or_wait(
        &self,
        id: &BlockId,
        level: StorageLevel,
    ) -> Result<Result<Reader<'static, C>, Missing>, Error> {
        let on_miss = if level.uses_memory() || level.uses_disk() { OnMiss::ClaimWaitOrPass } else { OnMiss::Report };
        loop {
            let block = id.clone();
            let look = move |finder: Finder<'_, C>| {
                Ok::<_, Error>(match finder.find(&block, on_miss, &mut None)? {
                    Found::Hit(reader) => Looked::Hit(reader),
                    Found::BeingFilled(waiter) => Looked::BeingFilled(waiter),
                    Found::Claimed(claim) => Looked::Missing(Missing::Claimed(claim.into_owned())),
                    Found::Missing(ghost) => Looked::Missing(Missing::Passed(ghost)),
                    Found::Unreadable(_) => Looked::Missing(Missing::Passed(None)),
                })
            };
            match self.off_runtime(look).await? {
                Looked::Hit(reader) => return Ok(Ok(reader)),
                Looked::Missing(missing) => return Ok(Err(missing)),
                Looked::BeingFilled(waiter) => {
                    let _blocked = waiter.announce().map_err(|Cycle| Error::Cycle { block: id.clone() })?;
                    waiter.await;
                }
            }
            if let Some(hit) = self.get_in_memory(id) {
                return Ok(Ok(hit));
            }
        }
    }

    async fn compute(
        &self,
        id: &BlockId,
        missing: Missing,
        recipe: Recipe<'static, C>,
    ) -> Result<Reader<'static, C>, Error> {
        let id = id.clone();
        self.off_runtime(move |finder| match missing {
            Missing::Claimed(claim) => finder.fill(&claim, recipe, false),
            Missing::Passed(ghost) => finder.stream(&id, recipe, ghost),
        })
        .await
    }

    /// If the future is dropped, `work` is either never begun, or runs to its end and its result is dropped.
    fn off_runtime<T: Send + 'static, W: FnOnce(Finder<'_, C>) -> T + Send + 'static>(
        &self,
        work: W,
    ) -> blocking::Task<T> {
        let (storage, promotes) = (Arc::clone(self.target.storage), self.promotes);
        let (codec, layout) = (self.target.codec.clone(), self.target.layout);
        blocking::unblock(move || {
            work(Finder { target: &Target { storage: &storage, codec, layout }, promotes, reads_ahead: true })
        })
    }
}
