//! A read-only value that closures share, pinned in the store so that it counts against the budget.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::codec::Records;
use crate::{BlockId, BlockManager, DatasetId, Error, Origin, Pinned, Record, StorageLevel};

/// A value that many closures share, kept as a block. It dereferences to `T`.
///
/// It is charged to the budget by its deep size, and stays in memory until the last clone is dropped.
///
/// ```
/// # use offheap::{BlockManager, Broadcast, Dataset};
/// # let store = BlockManager::builder().memory(8 << 20).build()?;
/// let rates = Broadcast::new(&store, vec![1.0, 0.5])?;
/// let prices = Dataset::from_collection(&store, 2, [(0_u32, 10.0), (1, 10.0)]);
/// assert_eq!(prices.map(move |(currency, price)| price * rates[currency as usize]).collect()?, [10.0, 5.0]);
/// # Ok::<(), offheap::Error>(())
/// ```
pub struct Broadcast<T: Record>(Arc<PinnedValue<T>>);

struct PinnedValue<T: Record> {
    value: Pinned<Records<T>>,
    store: BlockManager,
    id: BlockId,
}

impl<T: Record> Broadcast<T> {
    /// Stores the value.
    ///
    /// # Errors
    /// The budget has no room for it.
    pub fn new(store: &BlockManager, value: T) -> Result<Self, Error> {
        let id = DatasetId::unique().key("broadcast");
        let _ = store.put(id.clone(), StorageLevel::MEMORY_ONLY, Origin::Irreplaceable, [value])?;
        let value = store.get(&id)?.map(|mut reader| reader.next_chunk()).transpose()?.flatten();
        let value =
            value.filter(|value| value.objects().is_some()).ok_or_else(|| Error::Superseded { block: id.clone() })?;
        Ok(Self(Arc::new(PinnedValue { value, store: store.clone(), id })))
    }

    /// The id of the value's block, for [`BlockManager::status`]. This is an associated function, so that it cannot
    /// shadow a method of `T`.
    pub fn id(this: &Self) -> &BlockId {
        &this.0.id
    }
}

impl<T: Record> Deref for Broadcast<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value.objects().expect("`new` checked that the block holds objects")[0]
    }
}

impl<T: Record> Drop for PinnedValue<T> {
    fn drop(&mut self) {
        self.store.remove(&self.id);
    }
}

impl<T: Record> Clone for Broadcast<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Record> fmt::Debug for Broadcast<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Broadcast").field(&self.0.id).finish()
    }
}
