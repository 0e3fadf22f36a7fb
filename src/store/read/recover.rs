//! Going on with a read whose file failed part of the way through.
//!
//! The block is computed again. A producer need not repeat itself, and if it does not, going on
//! from the same item number would repeat some items and miss others. So the new items are cut and
//! compressed exactly as the delivered frames were, and must give those frames' checksums. How a group is packed
//! depends on the room at the time, so for a group they must give the digest of its values.

use std::convert::Infallible;

use crate::arena::ALIGNMENT;
use crate::codec::Codec;
use crate::codec::packed::ValueDigest;
use crate::disk::{Frame, packed_bound};
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, ChunkCursor, SpaceNeeded};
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
    let mut start = 0;
    while start < delivered.end {
        let frame = &file.frame_at(storage, id, start)?.expect("it has been delivered");
        let is_same = if frame.packing.is_group() {
            let (end, digest) =
                if delivered.end < frame.end { (delivered.end, delivered.digest) } else { (frame.end, frame.digest()) };
            digest_of(old, new, codec, layout, (end - start) as usize)? == Some(digest)
        } else {
            gives_frame(old, new, codec, layout, frame, (frame.end - start) as usize)?
        };
        if !is_same {
            return Err(Error::NotRepeatable { block: id.clone(), delivered: delivered.end });
        }
        start = frame.end;
    }
    Ok(())
}

pub(super) fn has_delivered_only_groups<C: Codec>(old: &FileRead<'_, C>) -> bool {
    let mut start = 0;
    while start < old.delivered.end {
        match old.file.frame_at(&old.storage, &old.id, start) {
            Ok(Some(frame)) if frame.packing.is_group() => start = frame.end,
            _ => return false,
        }
    }
    true
}

/// Copies up to `items` of the next items of `new` into `chunk`. Returns the size of chunk that the next one needs if
/// it does not fit, and `Some(0)` if `new` ends too soon.
fn copy_next<C: Codec>(
    old: &FileRead<'_, C>,
    new: &mut Reader<'_, C>,
    (codec, layout): (&C, Layout),
    items: usize,
    chunk: &mut ChunkBuilder<'_>,
) -> Result<Option<usize>, Error> {
    while let before = chunk.fill.items
        && before < items
    {
        let Some(next) = new.next_chunk()? else { return Ok(Some(0)) };
        let Some(mut copier) = Copier::new(&next, codec, 0..next.len().min(items - before)) else { return Ok(Some(0)) };
        let needs = copier.encode(codec, layout, chunk).map_err(|fault| fault.in_block(&old.id))?;
        new.hand_back(next.skip(chunk.fill.items - before));
        if let Some(SpaceNeeded(len)) = needs {
            return Ok(Some(len));
        }
    }
    Ok(None)
}

fn gives_frame<C: Codec>(
    old: &FileRead<'_, C>,
    new: &mut Reader<'_, C>,
    codec: &C,
    layout: Layout,
    frame: &Frame,
    items: usize,
) -> Result<bool, Error> {
    let (len, piece_len) = (frame.packing.plain_len(), old.storage.budget.chunk);
    let scratch_len = if frame.packing.is_plain() { 0 } else { packed_bound(len.min(piece_len)) };
    let mut buffer = old.storage.read_buffer(&old.id, len + scratch_len)?;
    let ((plain, scratch), mut fill) = (buffer.split_at_mut(len), ChunkCursor::empty(len));
    if copy_next(old, new, (codec, layout), items, &mut ChunkBuilder { bytes: plain, fill: &mut fill })?.is_some() {
        return Ok(false);
    }
    fill.seal(plain, codec.shape(layout), 0);
    Ok(old.storage.disk().is_checksum_of(frame, |hasher| {
        let Ok(_) = frame.packing.compression.pack_to::<Infallible>(plain, piece_len, scratch, |stored| {
            hasher.write(stored);
            Ok(())
        });
    }))
}

/// The digest of the next `items` of `new`, or `None` if it has fewer.
fn digest_of<C: Codec>(
    old: &FileRead<'_, C>,
    new: &mut Reader<'_, C>,
    codec: &C,
    layout: Layout,
    mut items: usize,
) -> Result<Option<u64>, Error> {
    let table = codec.table_source().table(layout).expect("only a table has groups");
    let (mut digest, usual) = (ValueDigest::new(&table), old.storage.budget.chunk / 2);
    let mut len = usual;
    while items > 0 {
        // The second half pays for the values as columns.
        let mut buffer = old.storage.read_buffer(&old.id, 2 * len)?;
        let (plain, mut fill) = (&mut buffer[..len], ChunkCursor::empty(len));
        let needs = copy_next(old, new, (codec, layout), items, &mut ChunkBuilder { bytes: plain, fill: &mut fill })?;
        if needs == Some(0) {
            return Ok(None);
        }
        fill.seal(plain, codec.shape(layout), 0);
        digest.add(plain, 0..fill.items)?;
        (items, len) = (items - fill.items, needs.unwrap_or(0).next_multiple_of(ALIGNMENT).max(usual));
    }
    Ok(Some(digest.finish()))
}
