//! Going on with a read whose file failed part of the way through.
//!
//! The block is computed again. A producer need not repeat itself, and if it does not, going on
//! from the same item number would repeat some items and miss others. So the new items are cut and
//! compressed exactly as the delivered frames were, and must give those frames' checksums.

use std::convert::Infallible;

use crate::codec::Codec;
use crate::disk::packed_bound;
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, ChunkCursor};
use crate::store::types::Error;
use crate::store::write::{Copier, Source};

use super::reader::{FileRead, Reader};

/// Takes from `new` the items that `old` has delivered, and checks that they are the same.
pub(super) fn skip_delivered<C: Codec>(
    old: &FileRead<'_, C>,
    new: &mut Reader<'_, C>,
    codec: &C,
    layout: Layout,
) -> Result<(), Error> {
    let FileRead { storage, id, file, delivered, .. } = old;
    let not_repeatable = || Error::NotRepeatable { block: id.clone(), delivered: *delivered };
    let (mut start, piece_len) = (0, storage.budget.chunk);
    while start < *delivered {
        let frame = &file.frame_at(storage, id, start)?.expect("it has been delivered");
        let (len, items) = (frame.packing.plain_len(), (frame.end - start) as usize);
        let mut buffer = storage
            .read_buffer(id, len + if frame.packing.is_plain() { 0 } else { packed_bound(len.min(piece_len)) })?;
        let (plain, scratch) = buffer.split_at_mut(len);
        let mut fill = ChunkCursor::empty(len);
        while fill.items < items {
            let chunk = new.next_chunk()?.ok_or_else(not_repeatable)?;
            let count = chunk.len().min(items - fill.items);
            let mut copier = Copier::new(&chunk, codec, 0..count).ok_or_else(not_repeatable)?;
            let needs = copier.encode(codec, layout, &mut ChunkBuilder { bytes: plain, fill: &mut fill });
            if needs.map_err(|fault| fault.in_block(id))?.is_some() {
                return Err(not_repeatable());
            }
            new.hand_back(chunk.skip(count));
        }
        fill.seal(plain, codec.shape(layout), 0);
        let is_same = file.copy.file.is_checksum_of(frame, |hasher| {
            let Ok(_) = frame.packing.compression.pack_to::<Infallible>(plain, piece_len, scratch, |stored| {
                hasher.write(stored);
                Ok(())
            });
        });
        if !is_same {
            return Err(not_repeatable());
        }
        start = frame.end;
    }
    Ok(())
}
