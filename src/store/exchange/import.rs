#![allow(unsafe_code)]

use std::io::{self, Read};
use std::sync::Arc;

use crate::codec::Codec;
use crate::row::table;
use crate::store::pinned::Holder;
use crate::store::shared::Store;
use crate::store::{BlockId, Blocks, Error, Origin, Pinned, StorageLevel, Stored};

use super::wire::{Wire, invalid};

impl<C: Codec> Blocks<'_, C> {
    /// As [`Blocks::put`], for the bytes that [`Blocks::export`] wrote. It reads no further than the
    /// block's end, so one stream may carry many. If the block is not kept, the rest is not read.
    ///
    /// Every item is validated, so the bytes need not be trusted. Records and run-time rows of one
    /// schema import as each other.
    ///
    /// # Errors
    /// Also [`Error::Import`] for damaged bytes, and [`Error::WrongType`] for items of another type.
    pub fn import(&self, id: BlockId, level: StorageLevel, origin: Origin, bytes: impl Read) -> Result<Stored, Error> {
        let mut writer = self.writer(id, level, origin)?;
        writer.import(bytes)?;
        writer.finish()
    }
}

/// Reads an exported block, one validated chunk at a time.
pub(crate) struct Importer<C, R> {
    store: Arc<Store>,
    id: BlockId,
    codec: C,
    wire: Wire<R>,
}

impl<C: Codec, R: Read> Importer<C, R> {
    pub(crate) fn open(blocks: &Blocks<'_, C>, id: &BlockId, bytes: R, seed: u64) -> Result<Self, Error> {
        let (wire, stored) = Wire::open(bytes, seed).map_err(|cause| failed(id, cause))?;
        let requested = blocks.codec.contents();
        if stored != requested {
            return Err(Error::WrongType {
                block: id.clone(),
                stored: stored.to_string(),
                requested: requested.to_string(),
            });
        }
        Ok(Self { store: Arc::clone(blocks.store), id: id.clone(), codec: blocks.codec.clone(), wire })
    }

    /// It is not to be called again after an error or the end.
    pub(crate) fn next_chunk(&mut self) -> Result<Option<Pinned<C>>, Error> {
        let failed = |cause| failed(&self.id, cause);
        let Some((stored_len, packing)) = self.wire.read_chunk_head().map_err(failed)? else { return Ok(None) };
        let (bytes, limit) = (packing.read_room(stored_len), self.store.budget.largest_buffer());
        if bytes > limit {
            return Err(Error::ItemTooLarge { block: self.id.clone(), bytes, limit });
        }
        let mut buffer = self.store.read_buffer(&self.id, bytes)?;
        packing.read_into(&mut buffer, |stored| self.wire.read_section(stored)).map_err(failed)?;
        buffer.truncate(packing.plain_len());
        let layout = self.codec.validate(&mut buffer).map_err(|reason| failed(invalid(reason)))?;
        if table::item_count(&buffer) == 0 {
            return Err(failed(invalid("a chunk has no items")));
        }
        // SAFETY: the codec has validated the chunk, which is plain and in this layout.
        Ok(Some(unsafe { Pinned::new(self.codec.clone(), layout, Holder::Loaded(buffer)) }))
    }

    pub(crate) fn stream(&mut self) -> &mut R {
        &mut self.wire.stream
    }
}

fn failed(block: &BlockId, cause: io::Error) -> Error {
    let cause = if cause.kind() == io::ErrorKind::UnexpectedEof { invalid("it is cut short") } else { cause };
    Error::Import { block: block.clone(), cause: Arc::new(cause) }
}
