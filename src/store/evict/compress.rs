//! Compressing a block that is in memory, when there is no room for a second copy. It is done a few
//! chunks at a time, each round in the room that the one before freed, and the block stays readable.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::time::Instant;

use crate::arena::{Buffer, Shortfall};
use crate::disk::{Compression, Packing};
use crate::memory::InTransit;
use crate::store::block::{Data, Pin, SmallChunk, Value};
use crate::store::catalog::Packed;
use crate::store::types::Origin;

use super::pack::{Packer, Run};
use super::storage::Storage;

impl Storage {
    /// It stops early if the block is removed or read meanwhile, or there is no room even for one chunk.
    pub(super) fn compress(&self, mut victim: Pin) {
        let is_small = matches!(victim.view().value(), Value::Small(_));
        let (plain_bytes, packed_bytes) =
            if is_small { self.compress_small(&mut victim) } else { self.compress_parts(&mut victim) };
        self.catalog.note_packing(&victim, plain_bytes, packed_bytes);
    }

    /// Returns the bytes that it tried, and those that are left of them.
    fn compress_small(&self, victim: &mut Pin) -> (usize, usize) {
        let Value::Small(plain @ SmallChunk { items, .. }) = victim.view().value() else { unreachable!("it is small") };
        if !plain.packing.is_plain() {
            return (0, 0);
        }
        let (mut workspace, started) = (self.budget.shared_workspace(), Instant::now());
        let (stored, packing) = self.settings.memory_compression.pack(plain.stored, workspace.bytes());
        let (plain_len, stored) = (plain.stored.len(), stored.to_vec());
        // The catalog's guard may run a host's code, which must not find the workspace taken.
        drop(workspace);
        let packed = SmallChunk { stored: &stored, packing, items };
        if packing.is_plain() || packed.payload_len(0) >= plain_len {
            return (plain_len, plain_len);
        }
        self.meters.pack.record(plain_len, started);
        self.catalog.finish_compression(victim, Packed::Small(packed));
        (plain_len, stored.len())
    }

    fn compress_parts(&self, victim: &mut Pin) -> (usize, usize) {
        // Only a chunk of the usual size is sure of room to be decompressed in, whatever else memory holds.
        let largest = if victim.class().origin() == Origin::Recomputable { usize::MAX } else { self.budget.chunk };
        let table =
            (self.settings.memory_compression == Compression::Columns).then(|| victim.class().kind.table()).flatten();
        let with_digests = victim.class().level.uses_disk();
        let packer = table.as_ref().map(|table| Packer {
            storage: self,
            table,
            rule: None,
            with_digests,
            longest_group: usize::MAX,
        });
        let (mut next, mut plain_bytes, mut packed_bytes) = (0, 0, 0);
        // The parts from the next on that have been found not to be worth packing by column.
        let mut declined = 0_usize;
        while let Value::Parts(copy) = victim.view().value() {
            let (mut replacements, mut marks, limit) = (Vec::new(), Vec::new(), packed_bytes + self.budget.chunk);
            let mut plain_parts = 0;
            while let Some(part) = copy.parts.get(next).filter(|_| replacements.is_empty() || packed_bytes < limit) {
                // SAFETY: the parts are of the victim's kind, which the table is of.
                let pack = |packer: &Packer<'_>| unsafe { packer.pack_parts(copy.parts[next..].iter(), largest) };
                let (count, packed) = match (packer.as_ref().filter(|_| declined == 0).and_then(pack), &part.data) {
                    (Some(Run { chunks, group: Some(group), .. }), _) => (chunks, Some(group)),
                    (run, Data::Chunk(plain, packing)) if packing.is_plain() && plain.len() <= largest => {
                        declined = run.map_or(declined, |run| run.chunks).saturating_sub(1);
                        let Ok(packed) = self.pack(plain) else { break };
                        (1, packed)
                    }
                    _ => {
                        next += 1;
                        continue;
                    }
                };
                let plain_len = copy.parts[next..next + count].iter().map(|part| part.data.bytes()).sum();
                plain_bytes += plain_len;
                packed_bytes += packed.as_ref().map_or(plain_len, |(buffer, _)| buffer.len());
                next += count;
                if let Some((buffer, packing)) = packed {
                    let (buffer, mark) = buffer.into_parts();
                    replacements.push((next - count..next, Data::Chunk(buffer, packing)));
                    marks.push(mark);
                    plain_parts += count;
                    // The room that a group frees lets the next one be larger.
                    if packing.is_group() {
                        break;
                    }
                }
            }
            let packed = Packed::Parts(&mut replacements, &mut Vec::new());
            if plain_parts == 0 || !self.catalog.finish_compression(victim, packed) {
                break;
            }
            next -= plain_parts - replacements.len();
        }
        (plain_bytes, packed_bytes)
    }

    /// `None` if the chunk does not compress.
    fn pack(&self, plain: &[u8]) -> Result<Option<(InTransit<Buffer>, Packing)>, Shortfall> {
        // A workspace of its own would take the room that the result needs.
        let (mut workspace, piece_len) = (self.budget.shared_workspace(), self.budget.chunk);
        let (compression, started) =
            (self.compression_for(self.settings.memory_compression, plain.len()), Instant::now());
        let mut len = 0;
        let Ok(packing) = compression.pack_to::<Infallible>(plain, piece_len, workspace.bytes(), |bytes| {
            len += bytes.len();
            Ok(())
        });
        if len > plain.len() / 8 * 7 {
            return Ok(None);
        }
        self.meters.pack.record(plain.len(), started);
        let mut buffer = self.budget.transit_buffer(len)?;
        if plain.len() <= piece_len {
            buffer.copy_from_slice(&workspace.bytes()[..len]);
        } else {
            // The workspace holds one piece, so now that their total is known they are compressed again.
            let mut rest = &mut buffer[..];
            let written = compression
                .pack_to(plain, piece_len, workspace.bytes(), |bytes| std::io::Write::write_all(&mut rest, bytes));
            assert!(written.is_ok() && rest.is_empty(), "compressing is repeatable");
        }
        Ok(Some((buffer, packing)))
    }
}
