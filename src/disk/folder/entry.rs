//! The entries of the index, and reading them all.
//!
//! ```text
//! | body's length × 4 + type: 4 | checksum of that and its offset: 4 | body | seal | zeros up to a granule |
//! ```
//!
//! The short checksum lets a scan pass over damage without hashing what a wrong length would cover.

use crate::column::cursor::{Cursor, Decoded, Put, require};
use crate::disk::format::{Layout, Nonces, Seal};
use crate::disk::os::{DiskFile, IoFailure};
use crate::disk::space::{Extent, GRANULE};
use crate::row::layout::read_u32;

use super::state::FIRST_SLOT;

const HEAD: usize = 8;
/// The index is read this much at a time.
const WINDOW: usize = 128 << 10;
/// The length of a body has 30 bits.
pub(super) const LONGEST_BODY: usize = (1 << 30) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::disk) enum EntryType {
    /// A serial number, and a type of item that blocks name by that number.
    Kind = 1,
    Block = 2,
    /// The id of an irreplaceable block that is only in memory, so that its loss can be reported.
    Note = 3,
}

/// The body of a block's entry.
#[derive(Clone, Copy)]
pub(crate) struct BlockEntry<'a> {
    pub(crate) is_irreplaceable: bool,
    /// The serial number of its kind.
    pub(crate) kind: u64,
    pub(crate) layout: Layout<'a>,
    /// The store's own: the block's id, level and cost.
    pub(crate) rest: &'a [u8],
}

impl<'a> BlockEntry<'a> {
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.put_varint(self.kind << 1 | u64::from(self.is_irreplaceable));
        out.extend_from_slice(self.layout.bytes());
        out.extend_from_slice(self.rest);
    }

    /// It reads no more of the body than that.
    pub(in crate::disk) fn is_irreplaceable(body: &[u8]) -> bool {
        body.first().is_some_and(|head| head & 1 != 0)
    }

    #[inline]
    pub(in crate::disk) fn read(body: &'a [u8]) -> Decoded<Self> {
        let mut input = Cursor(body);
        let (head, layout) = (input.varint()?, Layout::read_checked(&mut input)?);
        require(!input.0.is_empty(), "a block has no id")?;
        Ok(Self { is_irreplaceable: head & 1 != 0, kind: head >> 1, layout, rest: input.0 })
    }
}

pub(in crate::disk) fn slot_len(seal: &Seal, body_len: usize) -> u64 {
    ((HEAD + body_len + seal.len()) as u64).next_multiple_of(GRANULE)
}

fn place(offset: u64, head: u32) -> [u64; 4] {
    [u64::MAX, offset, head.into(), 0]
}

fn head_checksum(seal: &Seal, offset: u64, head: u32) -> u32 {
    seal.checksum([offset, head.into()].map(u64::to_le_bytes).as_flattened()) as u32
}

/// Appends the bytes of the slot at `offset`.
pub(in crate::disk) fn write_entry(
    (seal, nonces): (&Seal, &mut Nonces),
    offset: u64,
    (entry_type, body): (EntryType, &[u8]),
    out: &mut Vec<u8>,
) {
    let (head, start) = ((body.len() as u32) << 2 | entry_type as u32, out.len());
    out.extend([head, head_checksum(seal, offset, head)].map(u32::to_le_bytes).as_flattened());
    out.extend_from_slice(body);
    seal.close(place(offset, head), nonces, out, start + HEAD);
    out.resize(start + slot_len(seal, body.len()) as usize, 0);
}

pub(in crate::disk) enum Scanned<'a> {
    Entry(EntryType, &'a [u8]),
    Damaged,
}

/// Shows `visit` each slot that is not free, in order.
pub(in crate::disk) fn scan<E: From<IoFailure>>(
    (index, seal): (&DiskFile, &Seal),
    mut visit: impl FnMut(Extent, Scanned<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let file_len = index.len()?.min(Extent::LONGEST_REGION) / GRANULE * GRANULE;
    let (mut window, mut window_start, mut offset, mut needed) = (Vec::new(), 0, FIRST_SLOT, GRANULE);
    while offset < file_len {
        if offset + needed > window_start + window.len() as u64 {
            window.resize(needed.max(WINDOW as u64).min(file_len - offset) as usize, 0);
            window_start = offset;
            index.read(&mut window, offset)?;
        }
        let bytes = &mut window[(offset - window_start) as usize..];
        let (head, mut slot) = (read_u32(bytes, 0) as u32, Extent { address: offset, len: GRANULE });
        let (body_len, types) =
            (head as usize >> 2, [None, Some(EntryType::Kind), Some(EntryType::Block), Some(EntryType::Note)]);
        let whole = Extent { len: slot_len(seal, body_len), ..slot };
        let is_head = |_: &EntryType| {
            seal.matches(read_u32(bytes, 4) as u32, head_checksum(seal, offset, head)) && whole.end() <= file_len
        };
        // A damaged entry may be torn, with the next one inside it, so it is passed a granule at a time.
        match types[head as usize & 3].filter(is_head) {
            None if bytes[..GRANULE as usize] == [0; GRANULE as usize] => {}
            None => visit(slot, Scanned::Damaged)?,
            Some(entry_type) => {
                if whole.len > bytes.len() as u64 {
                    needed = whole.len;
                    continue;
                } else if let Some(body) =
                    seal.open(place(offset, head), &mut bytes[HEAD..HEAD + body_len + seal.len()])
                {
                    slot = whole;
                    visit(slot, Scanned::Entry(entry_type, body))?;
                } else {
                    visit(slot, Scanned::Damaged)?;
                    // A cipher that fails has overwritten the bytes.
                    window.clear();
                }
            }
        }
        (offset, needed) = (slot.end(), GRANULE);
    }
    Ok(())
}
