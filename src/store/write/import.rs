//! Reading an exported block. Its bytes come from outside, so each chunk is validated before it is believed.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::sync::Arc;

use crate::codec::Codec;
use crate::row::table;
use crate::store::block::{Holder, Pinned};
use crate::store::evict::Storage;
use crate::store::types::{BlockId, Error};

use super::target::Target;
use super::wire::{Wire, invalid};

/// Reads an exported block, one validated chunk at a time.
pub(crate) struct Importer<C, R> {
    storage: Arc<Storage>,
    id: BlockId,
    codec: C,
    wire: Wire<R>,
}

impl<C: Codec, R: Read> Importer<C, R> {
    pub(crate) fn open(target: &Target<'_, C>, id: &BlockId, bytes: R, seed: u64) -> Result<Self, Error> {
        let (wire, stored) = Wire::open(bytes, seed).map_err(|cause| failed(id, cause))?;
        let requested = target.codec.contents();
        if stored != requested {
            return Err(Error::WrongType {
                block: id.clone(),
                stored: stored.to_string(),
                requested: requested.to_string(),
            });
        }
        Ok(Self { storage: Arc::clone(target.storage), id: id.clone(), codec: target.codec.clone(), wire })
    }

    /// It is not to be called again after an error or the end.
    pub(crate) fn next_chunk(&mut self) -> Result<Option<Pinned<C>>, Error> {
        let failed = |cause| failed(&self.id, cause);
        let Some((stored_len, packing)) = self.wire.read_chunk_head().map_err(failed)? else { return Ok(None) };
        let (bytes, limit) = (packing.read_room(stored_len), self.storage.budget.largest_buffer());
        if bytes > limit {
            return Err(Error::ItemTooLarge { block: self.id.clone(), bytes, limit });
        }
        let mut buffer = self.storage.read_buffer(&self.id, bytes)?;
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
