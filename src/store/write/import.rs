//! Reading an exported block. Its bytes come from outside, so each chunk is validated before it is believed.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::sync::Arc;

use crate::arena::Buffer;
use crate::codec::Codec;
use crate::codec::packed::Head;
use crate::memory::InTransit;
use crate::row::table;
use crate::store::block::{Holder, Pinned};
use crate::store::evict::Storage;
use crate::store::group::{GroupAt, GroupBytes, GroupReader};
use crate::store::types::{BlockId, Error};

use super::target::Target;
use super::wire::{Wire, invalid};

/// About the most that decoding a piece of an exported group takes.
const DECODING_BYTES: usize = 768 << 10;

/// Reads an exported block, one validated chunk at a time.
pub(crate) struct Importer<C, R> {
    storage: Arc<Storage>,
    id: BlockId,
    codec: C,
    wire: Wire<R>,
    group: Option<Group>,
}

/// A group of packed columns that has been read, and is being decoded a piece at a time. Each piece is validated like
/// any other chunk, so no outside bytes are ever stored packed.
struct Group {
    bytes: InTransit<Buffer>,
    reader: GroupReader,
    next_piece: usize,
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
        Ok(Self { storage: Arc::clone(target.storage), id: id.clone(), codec: target.codec.clone(), wire, group: None })
    }

    /// It is not to be called again after an error or the end.
    pub(crate) fn next_chunk(&mut self) -> Result<Option<Pinned<C>>, Error> {
        let Some(mut buffer) = self.next_unchecked()? else { return Ok(None) };
        let failed = |cause| failed(&self.id, cause);
        let layout = self.codec.validate(&mut buffer).map_err(|reason| failed(invalid(reason)))?;
        if table::item_count(&buffer) == 0 {
            return Err(failed(invalid("a chunk has no items")));
        }
        // SAFETY: the codec has validated the chunk, which is plain and in this layout.
        Ok(Some(unsafe { Pinned::new(self.codec.clone(), layout, Holder::Loaded(buffer.into())) }))
    }

    fn next_unchecked(&mut self) -> Result<Option<InTransit<Buffer>>, Error> {
        let failed = |cause| failed(&self.id, cause);
        if self.group.is_none() {
            let Some((stored_len, packing)) = self.wire.read_chunk_head().map_err(failed)? else { return Ok(None) };
            let bytes = if packing.is_group() { stored_len } else { packing.read_room(stored_len) };
            let limit = self.storage.budget.largest_buffer();
            if bytes > limit {
                return Err(Error::ItemTooLarge { block: self.id.clone(), bytes, limit });
            }
            if !packing.is_group() {
                let mut bytes = self.storage.read_buffer(&self.id, bytes)?;
                packing.read_into(&mut bytes, |stored| self.wire.read_section(stored)).map_err(failed)?;
                bytes.truncate(packing.plain_len());
                return Ok(Some(bytes));
            }
            // A group is let in only while there is room to decode it too. Otherwise several importers could each hold a
            // group, and wait for the room that the others' take.
            let (storage, budget) = (&self.storage, &self.storage.budget);
            let spare = DECODING_BYTES.min((limit - bytes) / 4 * 3).min(3 * budget.chunk.max(bytes));
            let both = || budget.transit_loan(spare).and_then(|_spare| budget.transit_buffer(bytes));
            let mut bytes = storage.allocate_blocking((&self.id, storage.rule_for(&self.id)), (bytes, false), both)?;
            self.wire.read_section(&mut bytes).map_err(failed)?;
            let reader = GroupReader::new(&self.codec, Head::layout_from(&bytes));
            self.group = Some(Group { bytes, reader, next_piece: 0 });
        }
        let Group { bytes, reader, next_piece } = self.group.as_mut().expect("one has been read");
        let at = GroupAt { storage: &self.storage, id: &self.id, bytes: GroupBytes::Memory(bytes), end: 0 };
        let decoded =
            reader.with(at, |group, table| Ok((group.chunk(at, table, *next_piece)?, group.head.pieces.len())));
        let (chunk, pieces) = decoded.map_err(|fault| match fault.into() {
            Error::Row(error) => failed(invalid(error.to_string())),
            error => error,
        })?;
        *next_piece += 1;
        self.group.take_if(|group| group.next_piece == pieces);
        Ok(Some(chunk))
    }

    pub(crate) fn stream(&mut self) -> &mut R {
        &mut self.wire.stream
    }
}

fn failed(block: &BlockId, cause: io::Error) -> Error {
    let cause = if cause.kind() == io::ErrorKind::UnexpectedEof { invalid("it is cut short") } else { cause };
    Error::Import { block: block.clone(), cause: Arc::new(cause) }
}
