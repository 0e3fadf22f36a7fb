//! The errors of a store.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::checkpoint::CheckpointError;
use crate::disk::IoFailure;
use crate::row::RowError;

use super::id::BlockId;
use super::level::StorageLevel;

/// Any error of a producer's.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a store could not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields hold")]
pub enum Error {
    /// A setting or level name is not valid.
    #[error("{reason}")]
    Setting { reason: String },
    /// The text is not one of Spark's block names.
    #[error("`{name}` is not an rdd, shuffle, broadcast or taskresult name; BlockId::key takes any name")]
    UnknownBlockName { name: String },
    /// This store cannot keep blocks at this level.
    #[error("level {level} {reason}")]
    Level { level: StorageLevel, reason: &'static str },
    /// The block holds another type of item.
    #[error("block {block} holds {stored}, and cannot be read as {requested}")]
    WrongType { block: BlockId, stored: String, requested: String },
    /// A row could not be encoded.
    #[error(transparent)]
    Row(#[from] RowError),
    /// An rkyv value could not be archived.
    #[error("an item of block {block} cannot be archived: {reason}")]
    Archive { block: BlockId, reason: String },
    /// One item is larger than the store can ever hold.
    #[error("an item of block {block} takes {bytes} bytes, and this store's budget has room for {limit} at most")]
    ItemTooLarge { block: BlockId, bytes: usize, limit: usize },
    /// Memory is full of blocks that cannot go.
    #[error(
        "no memory for block {block}: it does not fit the budget of {budget} bytes beside what is pinned, irreplaceable or of its own dataset"
    )]
    OutOfMemory { block: BlockId, budget: usize },
    /// [`StorageLevel::AUTO`] did not keep the block.
    #[error("block {block} is worth less than the blocks in memory, and computing it again costs less than a file")]
    NotWorthKeeping { block: BlockId },
    /// A task cannot have more execution memory.
    #[error(
        "no execution memory for {requested} more bytes: the task holds {held}, its share is {share} at most, and the rest is other tasks' or blocks that cannot go"
    )]
    ExecutionMemory { requested: usize, held: usize, share: usize },
    /// The disk quota is full of blocks that cannot go.
    #[error("no room for block {block} within the disk quota of {quota} bytes")]
    DiskQuota { block: BlockId, quota: u64 },
    /// A spill file or directory could not be created or written, or a file could not be read for a reason that
    /// may pass, such as a lack of descriptors. The block that such a file holds is still stored.
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: Arc<io::Error> },
    /// Another store, in this process or another, has the persistent folder open.
    #[error("cannot open {path}: another store has it open")]
    FolderInUse { path: PathBuf },
    /// The persistent folder was written under another key, or with or without one.
    #[error("cannot open {path}: {reason}")]
    WrongKey { path: PathBuf, reason: &'static str },
    /// The persistent folder is of a later format, has lost its header, or has more irreplaceable blocks than the quota or
    /// the budget allows.
    #[error("cannot open {path}: {reason}")]
    Folder { path: PathBuf, reason: String },
    /// The store has been [closed](crate::BlockManager::close).
    #[error("the store is closed")]
    Closed,
    /// A block's file is missing or has changed, and the block could not be recomputed.
    #[error("block {block} cannot be read from {path}: {cause}")]
    Damaged { block: BlockId, path: PathBuf, cause: Arc<io::Error> },
    /// A file proved damaged half-way through a read, and the producer did not repeat itself.
    #[error(
        "block {block} was damaged after {delivered} items had been read, and recomputing it gave other items; read it again from the start"
    )]
    NotRepeatable { block: BlockId, delivered: u64 },
    /// The bytes of a block could not be written out.
    #[error("cannot export block {block}: {cause}")]
    Export { block: BlockId, cause: Arc<io::Error> },
    /// The bytes of a block could not be read in. If they are damaged, `cause` is of kind `InvalidData`.
    #[error("cannot import block {block}: {cause}")]
    Import { block: BlockId, cause: Arc<io::Error> },
    /// A checkpoint could not be written or read.
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    /// A dataset is persisted at another level already.
    #[error("{dataset} is persisted at {current}; unpersist it first to change that to {requested}")]
    AlreadyPersisted { dataset: String, current: StorageLevel, requested: StorageLevel },
    /// Datasets cannot be combined as was asked, or a partition that does not exist was read.
    #[error("{reason}")]
    Partitions { reason: String },
    /// A partition was computed again, and did not come out as it first had.
    #[error("partition {partition} of {dataset} was computed again, and {difference}")]
    RecomputeDiffers { dataset: String, partition: u32, difference: String },
    /// A partition of a non-repeatable dataset is needed again, and is not stored.
    #[error(
        "partition {partition} of {dataset} is not stored, and the dataset is declared non-repeatable; persist or checkpoint it before its first use, or if a restart lost it, give the dataset a new version"
    )]
    NotRecomputable { dataset: String, partition: u32 },
    /// An action cannot wait for blocks to go, since it may itself hold them.
    #[error(
        "{dataset} is unpersisted, but is still being read, and an action or a rayon thread must not wait for that"
    )]
    StillRead { dataset: String },
    /// A producer failed. `cause` is its own error.
    #[error("computing block {block} failed: {cause}")]
    Producer { block: BlockId, cause: Arc<dyn std::error::Error + Send + Sync> },
    /// A block's producer needs that block.
    #[error("block {block} is needed to compute itself")]
    Cycle { block: BlockId },
    /// Blocking a rayon thread on another's work can stop the whole pool.
    #[error("a rayon thread must not block on block {block}; await the waiter, or use get_or_compute")]
    WouldBlockPool { block: BlockId },
    /// The block was removed or put again while it was being written.
    #[error("block {block} was removed or replaced while it was being written")]
    Superseded { block: BlockId },
    /// A reader was sent back to items that are not kept anywhere.
    #[error("block {block} is being streamed from its producer, so it cannot go back to item {item}")]
    AlreadyStreamed { block: BlockId, item: u64 },
}

impl Error {
    pub(crate) fn of_io(IoFailure(path, cause): IoFailure) -> Self {
        Self::Io { path, cause: Arc::new(cause) }
    }

    /// What a writer or reader returns once a panic has passed through it.
    pub(crate) fn of_panic(block: &BlockId) -> Self {
        Self::Producer { block: block.clone(), cause: BoxError::from("it panicked").into() }
    }
}
