//! Reading an exported block. Its bytes come from outside, so each chunk is validated before it is believed.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::sync::Arc;

use crate::arena::Buffer;
use crate::codec::packed::Head;
use crate::codec::{Codec, Contents};
use crate::memory::InTransit;
use crate::row::table;
use crate::store::block::{Holder, Pinned};
use crate::store::evict::Storage;
use crate::store::group::{GroupAt, GroupBytes, GroupReader};
use crate::store::types::{BlockId, Error};

use super::migrate::Migrator;
use super::target::Target;
use super::wire::{Wire, invalid};

/// About the most that decoding a piece of an exported group takes.
const DECODING_BYTES: usize = 768 << 10;

/// Reads an exported block, one validated chunk at a time.
pub(crate) struct Importer<C, R> {
    storage: Arc<Storage>,
    id: BlockId,
    codec: C,
    /// What the block was exported as.
    pub(crate) stored: Contents,
    /// Set if that is an earlier version of the codec's type.
    migrator: Option<Migrator>,
    chunks: Chunks<R>,
}

/// The chunks of an exported block, as the codec that they were written for.
struct Chunks<R> {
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
        let migrator = Migrator::new(&target.codec, &stored);
        if stored != requested && migrator.is_none() {
            let requested = requested.name_beside(&stored);
            return Err(Error::WrongType { block: id.clone(), stored: stored.to_string(), requested });
        }
        let (storage, chunks) = (Arc::clone(target.storage), Chunks { wire, group: None });
        Ok(Self { storage, id: id.clone(), codec: target.codec.clone(), stored, migrator, chunks })
    }

    /// It is not to be called again after an error or the end.
    pub(crate) fn next_chunk(&mut self) -> Result<Option<Pinned<C>>, Error> {
        let Self { storage, id, codec, chunks, .. } = self;
        match &mut self.migrator {
            Some(migrator) => migrator.next_chunk(storage, id, codec, |stored| chunks.next(storage, id, stored)),
            None => chunks.next(storage, id, codec),
        }
    }

    pub(crate) fn stream(&mut self) -> &mut R {
        &mut self.chunks.wire.stream
    }
}

impl<R: Read> Chunks<R> {
    fn next<C: Codec>(&mut self, storage: &Arc<Storage>, id: &BlockId, codec: &C) -> Result<Option<Pinned<C>>, Error> {
        let Some(mut buffer) = self.next_unchecked(storage, id, codec)? else { return Ok(None) };
        let failed = |cause| failed(id, cause);
        let layout = codec.validate(&mut buffer).map_err(|reason| failed(invalid(reason)))?;
        if table::item_count(&buffer) == 0 {
            return Err(failed(invalid("a chunk has no items")));
        }
        // SAFETY: the codec has validated the chunk, which is plain and in this layout.
        Ok(Some(unsafe { Pinned::new(codec.clone(), layout, Holder::Loaded(buffer.into())) }))
    }

    fn next_unchecked(
        &mut self,
        storage: &Arc<Storage>,
        id: &BlockId,
        codec: &impl Codec,
    ) -> Result<Option<InTransit<Buffer>>, Error> {
        let failed = |cause| failed(id, cause);
        if self.group.is_none() {
            let Some((stored_len, packing)) = self.wire.read_chunk_head().map_err(failed)? else { return Ok(None) };
            let bytes = if packing.is_group() { stored_len } else { packing.read_room(stored_len) };
            let limit = storage.budget.largest_buffer();
            if bytes > limit {
                return Err(Error::ItemTooLarge { block: id.clone(), bytes, limit });
            }
            if !packing.is_group() {
                let mut bytes = storage.read_buffer(id, bytes)?;
                packing.read_into(&mut bytes, |stored| self.wire.read_section(stored)).map_err(failed)?;
                bytes.truncate(packing.plain_len());
                return Ok(Some(bytes));
            }
            // A group is let in only while there is room to decode it too. Otherwise several importers could each hold a
            // group, and wait for the room that the others' take.
            let budget = &storage.budget;
            let spare = DECODING_BYTES.min((limit - bytes) / 4 * 3).min(3 * budget.chunk.max(bytes));
            let both = || budget.transit_loan(spare).and_then(|_spare| budget.transit_buffer(bytes));
            let mut bytes = storage.allocate_blocking((id, storage.rule_for(id)), (bytes, false), both)?;
            self.wire.read_section(&mut bytes).map_err(failed)?;
            let reader = GroupReader::new(codec, Head::layout_from(&bytes));
            self.group = Some(Group { bytes, reader, next_piece: 0 });
        }
        let Group { bytes, reader, next_piece } = self.group.as_mut().expect("one has been read");
        let at = GroupAt { storage, id, bytes: GroupBytes::Memory(bytes), end: 0 };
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
}

fn failed(block: &BlockId, cause: io::Error) -> Error {
    let cause = if cause.kind() == io::ErrorKind::UnexpectedEof { invalid("it is cut short") } else { cause };
    Error::Import { block: block.clone(), cause: Arc::new(cause) }
}
