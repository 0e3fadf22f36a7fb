//! The sections of an exported block. Each ends in a checksum that is seeded by the one before it,
//! so a section that is changed, moved, or taken from another file fails.

use std::io::{self, Read, Write};

use twox_hash::XxHash3_64;

use crate::codec::Contents;
use crate::disk::{Compression, Packing};
use crate::row::layout::read_u32;
use crate::row::table::MAX_CHUNK_BYTES;

const MAGIC: [u8; 8] = *b"OFFHEAPB";
/// Version 2 may hold groups of packed columns. An export that cannot have any is version 1, which older releases read.
const VERSION: u32 = 2;
const MAX_DESCRIPTION: usize = 64 << 20;
const COMPRESSIONS: [Compression; 4] = [Compression::None, Compression::Lz4, Compression::Zstd, Compression::Columns];

/// Bad bytes are [`io::ErrorKind::InvalidData`], and too few are [`io::ErrorKind::UnexpectedEof`].
pub(crate) struct Wire<S> {
    pub(crate) stream: S,
    checksum: u64,
    /// The bytes written so far.
    pub(crate) len: u64,
    may_hold_groups: bool,
}

pub(crate) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

/// No checksum covers the version's own bytes, so a changed version has to make the first one fail.
fn first_checksum(seed: u64, version: u32) -> u64 {
    seed ^ u64::from(version - 1)
}

impl<W: Write> Wire<W> {
    pub(crate) fn create(mut stream: W, seed: u64, contents: &Contents, may_hold_groups: bool) -> io::Result<Self> {
        let (kind, description) = contents.to_parts();
        if description.len() > MAX_DESCRIPTION {
            return Err(invalid("its schema is longer than 64 MiB"));
        }
        let version = if may_hold_groups { VERSION } else { 1 };
        stream.write_all(&[&MAGIC[..], &version.to_le_bytes()].concat())?;
        let mut wire = Self { stream, checksum: first_checksum(seed, version), len: 12, may_hold_groups };
        wire.write_head(kind, description.len(), 0)?;
        wire.write_section(description.as_bytes())?;
        Ok(wire)
    }

    pub(crate) fn write_chunk(&mut self, stored: &[u8], packing: Packing) -> io::Result<()> {
        let code = COMPRESSIONS.iter().position(|&known| known == packing.compression).expect("all are listed");
        self.write_head(code as u8, stored.len(), packing.plain_len())?;
        self.write_section(stored)
    }

    pub(crate) fn write_end(&mut self) -> io::Result<()> {
        self.write_head(0, 0, 0)?;
        self.stream.flush()
    }

    fn write_head(&mut self, code: u8, first: usize, second: usize) -> io::Result<()> {
        self.write_section(&[&[code][..], &(first as u32).to_le_bytes(), &(second as u32).to_le_bytes()].concat())
    }

    fn write_section(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum = XxHash3_64::oneshot_with_seed(self.checksum, bytes);
        self.len += bytes.len() as u64 + 8;
        self.stream.write_all(bytes)?;
        self.stream.write_all(&self.checksum.to_le_bytes())
    }
}

impl<R: Read> Wire<R> {
    pub(crate) fn open(mut stream: R, seed: u64) -> io::Result<(Self, Contents)> {
        let mut start = [0; 12];
        stream.read_exact(&mut start)?;
        if start[..8] != MAGIC {
            return Err(invalid("it is not an exported block"));
        }
        let version = read_u32(&start, 8) as u32;
        if !(1..=VERSION).contains(&version) {
            return Err(invalid(format!("it has format version {version}, and this release reads 1 to {VERSION}")));
        }
        let mut wire = Self { stream, checksum: first_checksum(seed, version), len: 0, may_hold_groups: version > 1 };
        let (kind, len, _) = wire.read_head()?;
        if len > MAX_DESCRIPTION {
            return Err(invalid("its schema is longer than 64 MiB"));
        }
        // It grows as bytes arrive, so a length alone allocates nothing.
        let mut description = Vec::new();
        wire.stream.by_ref().take(len as u64).read_to_end(&mut description)?;
        wire.check(&description)?;
        let description = String::from_utf8(description).map_err(|error| invalid(error.to_string()))?;
        Ok((wire, Contents::from_parts(kind, description).map_err(invalid)?))
    }

    /// The next chunk's stored length and packing, or `None` at the end of the block.
    pub(crate) fn read_chunk_head(&mut self) -> io::Result<Option<(usize, Packing)>> {
        let (code, stored_len, plain_len) = self.read_head()?;
        match COMPRESSIONS
            .get(usize::from(code))
            .filter(|&&known| self.may_hold_groups || known != Compression::Columns)
        {
            _ if plain_len > MAX_CHUNK_BYTES => Err(invalid("a chunk is larger than 2 GiB")),
            Some(Compression::None) if stored_len == 0 && plain_len == 0 => Ok(None),
            Some(&compression) if stored_len <= plain_len && (stored_len == plain_len) == (code == 0) => {
                Ok(Some((stored_len, Packing::whole(compression, plain_len))))
            }
            _ => Err(invalid("a chunk's lengths do not fit its compression")),
        }
    }

    pub(crate) fn read_section(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.stream.read_exact(bytes)?;
        self.check(bytes)
    }

    fn read_head(&mut self) -> io::Result<(u8, usize, usize)> {
        let mut head = [0; 9];
        self.read_section(&mut head)?;
        Ok((head[0], read_u32(&head, 1), read_u32(&head, 5)))
    }

    fn check(&mut self, section: &[u8]) -> io::Result<()> {
        let mut stored = [0; 8];
        self.stream.read_exact(&mut stored)?;
        self.checksum = XxHash3_64::oneshot_with_seed(self.checksum, section);
        if self.checksum == u64::from_le_bytes(stored) { Ok(()) } else { Err(invalid("a checksum does not match")) }
    }
}
