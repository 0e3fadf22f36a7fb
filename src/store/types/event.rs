//! What a host must hear to keep a directory of the store's blocks.

use super::id::BlockId;
use super::stats::BlockStatus;

/// A change in where a block is. [`BlockManager::events`](crate::BlockManager::events) gives them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockEvent {
    /// The store now has the block. A block that is put again is first dropped.
    Stored(BlockId, BlockStatus),
    /// The block gained or lost its copy in memory or on disk, or was compressed.
    Moved(BlockId, BlockStatus),
    /// The store no longer has the block: it was removed, replaced, evicted or found damaged.
    Dropped(BlockId),
}
