//! A cached partition is one block, and each of its groups of rows is one item.

use std::sync::atomic::{AtomicU32, Ordering};

use offheap::codec::Bytes;
use offheap::{
    BlockId, BlockManager, Compression, DatasetId, Origin, Pinned, Placement, Reader, StorageLevel, Stored, Writer,
};

use crate::error::{Error, Result};

pub(crate) struct Store {
    pub(crate) manager: BlockManager,
    /// The workspace that a store always holds.
    pub(crate) empty_bytes: usize,
    is_compressed: bool,
    blocks_named: AtomicU32,
}

impl Store {
    pub(crate) fn open(budget: usize, directory: &str, quota: u64, compression: &str, encrypts: bool) -> Result<Self> {
        let mut known = [Compression::None, Compression::Lz4, Compression::Zstd].into_iter();
        let chosen = known.find(|known| known.to_string().eq_ignore_ascii_case(compression));
        let chosen = chosen.ok_or_else(|| Error::Compression(compression.to_owned()))?;
        let builder = BlockManager::builder().memory(budget).disk(directory, quota).memory_compression(chosen);
        let manager = if encrypts { builder.encrypted() } else { builder }.build()?;
        let (empty_bytes, is_compressed) = (manager.stats().arena_bytes, chosen != Compression::None);
        Ok(Self { manager, empty_bytes, is_compressed, blocks_named: AtomicU32::new(0) })
    }

    pub(crate) fn writer(&self, rdd: i32, uses_disk: bool) -> Result<BlockWriter> {
        let level = StorageLevel::new(uses_disk, true, !self.is_compressed, false, 1)?;
        // Not the partition's own number: a retry, a replica and a remote read may each hold a copy.
        let id = DatasetId::named(format!("rdd {rdd}")).partition(self.blocks_named.fetch_add(1, Ordering::Relaxed));
        let writer = self.manager.blocks(Bytes).writer(id.clone(), level, Origin::Recomputable)?;
        Ok(BlockWriter { writer, block: Block { manager: self.manager.clone(), id } })
    }
}

pub(crate) struct BlockWriter {
    writer: Writer<Bytes>,
    block: Block,
}

impl BlockWriter {
    pub(crate) fn append(&mut self, group: &[u8]) -> Result<()> {
        Ok(self.writer.push(group)?)
    }

    pub(crate) fn finish(self) -> Result<Block> {
        match self.writer.finish()? {
            Stored::NotKept(reason) => Err(reason.into()),
            _ => Ok(self.block),
        }
    }
}

/// Dropping it removes the block. Readers that are open go on to its end.
pub(crate) struct Block {
    manager: BlockManager,
    id: BlockId,
}

impl Block {
    pub(crate) fn reader(&self, checks_first: bool) -> Result<BlockReader> {
        let mut reader = self.manager.blocks(Bytes).get(&self.id)?.ok_or(Error::Evicted)?;
        if checks_first && reader.placement() == Some(Placement::Disk) {
            while reader.next_chunk()?.is_some() {}
        }
        Ok(BlockReader { reader, held: None })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.manager.remove(&self.id);
    }
}

pub(crate) struct BlockReader {
    reader: Reader<'static, Bytes>,
    /// The chunk that was read last, and the number of its first group.
    held: Option<(Pinned<Bytes>, usize)>,
}

impl BlockReader {
    pub(crate) fn group(&mut self, number: usize) -> Result<&[u8]> {
        self.held.take_if(|(chunk, first)| !(*first..*first + chunk.len()).contains(&number));
        if self.held.is_none() {
            self.reader.seek(number as u64);
            self.held = self.reader.next_chunk()?.map(|chunk| (chunk, number));
        }
        self.held.as_ref().and_then(|(chunk, first)| chunk.get(number - first)).ok_or(Error::Range("the group"))
    }
}
