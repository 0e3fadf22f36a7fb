//! How a folder was left. It lies at the start of the index, twice, so that damage to one copy loses nothing.
//!
//! ```text
//! | flags: 1 | boot: 8 | blocks: 8 | seal |
//! ```

use twox_hash::XxHash3_64;

use crate::disk::format::{Nonces, Seal};
use crate::disk::os::{DiskFile, Io, IoFailure};
use crate::row::layout::read_u64;

const SECTOR: usize = 512;
const LEN: usize = 17;
/// Entries start after both copies.
pub(in crate::disk) const FIRST_SLOT: u64 = 2 * SECTOR as u64;

#[derive(Clone, Copy, Default)]
pub(in crate::disk) struct State {
    /// All that it holds has been synced.
    pub(in crate::disk) is_closed: bool,
    /// Recomputable blocks may have been removed without a sync. So they are current only if the kernel that was
    /// told of the removals is still running.
    pub(in crate::disk) has_unsynced_removals: bool,
    /// A removal could not be recorded, so no block is known to be current.
    pub(in crate::disk) is_invalid: bool,
    /// An entry or a note was left out, so an irreplaceable block may be lost without being named.
    pub(in crate::disk) is_incomplete: bool,
    /// The run of the kernel that it was last opened under, or 0 if the system does not say.
    pub(in crate::disk) boot: u64,
    /// If it is closed, how many blocks have entries.
    pub(in crate::disk) blocks: u64,
}

pub(in crate::disk) fn boot_of(io: &dyn Io) -> u64 {
    io.boot_id().map_or(0, |id| XxHash3_64::oneshot(id.as_bytes()))
}

fn place(copy: usize) -> [u64; 4] {
    [u64::MAX, (copy * SECTOR) as u64, 0, 0]
}

impl State {
    /// `None` if neither copy is whole.
    pub(in crate::disk) fn read(index: &DiskFile, seal: &Seal) -> Result<Option<Self>, IoFailure> {
        let mut bytes = [0; FIRST_SLOT as usize];
        match index.read(&mut bytes, 0) {
            // Any other failure may pass, and must not cost the folder its blocks.
            Err(IoFailure(_, error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read?,
        }
        let copies = bytes.chunks_mut(SECTOR).enumerate().filter_map(|(copy, sector)| {
            let bytes = seal.open(place(copy), &mut sector[..LEN + seal.len()])?;
            let [is_closed, has_unsynced_removals, is_invalid, is_incomplete] =
                [1, 2, 4, 8].map(|flag| bytes[0] & flag != 0);
            let [boot, blocks] = [1, 9].map(|at| read_u64(bytes, at) as u64);
            Some(Self { is_closed, has_unsynced_removals, is_invalid, is_incomplete, boot, blocks })
        });
        Ok(copies.reduce(|first, second| Self { is_invalid: first.is_invalid || second.is_invalid, ..first }))
    }

    pub(in crate::disk) fn encode(self, seal: &Seal) -> Vec<u8> {
        let flags = [self.is_closed, self.has_unsynced_removals, self.is_invalid, self.is_incomplete];
        let flags = flags.into_iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(flag));
        let (mut bytes, mut nonces) = (Vec::new(), Nonces::default());
        for copy in 0..2 {
            bytes.extend([&[flags][..], &self.boot.to_le_bytes(), &self.blocks.to_le_bytes()].concat());
            seal.close(place(copy), &mut nonces, &mut bytes, copy * SECTOR);
            bytes.resize((copy + 1) * SECTOR, 0);
        }
        bytes
    }
}
