//! Compressing chunks, for memory and for files.

use std::{fmt, io};

use crate::column::cursor::{Cursor, Decoded, Put, require};
use crate::row::table::MAX_CHUNK_BYTES;

const ZSTD_LEVEL: i32 = 1;
/// In the order of their codes in a frame, from 1.
const PACKED: [Compression; 3] = [Compression::Lz4, Compression::Zstd, Compression::Columns];

/// How chunks are compressed. It prints as `none`, `lz4`, `zstd` or `columns`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// LZ4 blocks: the faster to read.
    Lz4,
    /// Zstandard at level 1: the smaller.
    Zstd,
    /// Tables are packed by column, which is the smallest form and can be [scanned](crate::Reader::scan) as it is.
    /// Other items get LZ4, and so do tables that are too short, too wide or too random to gain from packing.
    Columns,
}

/// How to get a chunk back from its stored bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packing {
    pub(crate) compression: Compression,
    /// If the chunk was compressed in pieces, the logarithm of their plain length. Otherwise 0.
    piece_log: u8,
    /// It is plain because it has been found not to compress.
    is_incompressible: bool,
    plain_len: u32,
}

/// The scratch room that compressing `len` bytes in one piece takes.
pub(crate) fn packed_bound(len: usize) -> usize {
    lz4_flex::block::get_maximum_output_size(len)
}

impl Compression {
    /// What it does to a chunk that is compressed on its own.
    fn for_one_chunk(self) -> Self {
        if self == Self::Columns { Self::Lz4 } else { self }
    }

    /// The bytes to store for `plain`: in `scratch` if that saves an eighth, or else `plain` itself.
    pub(crate) fn pack<'a>(self, plain: &'a [u8], scratch: &'a mut [u8]) -> (&'a [u8], Packing) {
        let packed_len = match self {
            Self::None => None,
            Self::Lz4 | Self::Columns => lz4_flex::block::compress_into(plain, scratch).ok(),
            Self::Zstd => zstd_safe::compress(scratch, plain, ZSTD_LEVEL).ok(),
        };
        match packed_len.filter(|&len| len <= plain.len() / 8 * 7) {
            Some(len) => (&scratch[..len], Packing::whole(self.for_one_chunk(), plain.len())),
            None => (plain, Packing::plain(plain.len())),
        }
    }

    /// Passes the bytes to store for a chunk of any length to `sink`. `scratch` need only serve for `piece_len`
    /// bytes, a power of two, so a large item can be compressed in a store that has no room for a second copy.
    pub(crate) fn pack_to<E>(
        self,
        plain: &[u8],
        piece_len: usize,
        scratch: &mut [u8],
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<Packing, E> {
        let mut pieces = Pieces::new(self, plain.len(), piece_len);
        for piece in plain.chunks(piece_len) {
            sink(pieces.pack(piece, scratch).map_or(piece, |len| &scratch[..len]))?;
        }
        let (lengths, packing) = pieces.finish();
        if lengths.is_empty() { Ok(packing) } else { sink(&lengths).map(|()| packing) }
    }

    /// Leaves what [`Compression::pack_to`] would give at the start of `chunk`, and returns its length.
    pub(crate) fn pack_in_place(self, chunk: &mut [u8], piece_len: usize, scratch: &mut [u8]) -> (usize, Packing) {
        let (mut pieces, mut end) = (Pieces::new(self, chunk.len(), piece_len), 0);
        for start in (0..chunk.len()).step_by(piece_len) {
            let piece = start..chunk.len().min(start + piece_len);
            let packed_len = pieces.pack(&chunk[piece.clone()], scratch);
            match packed_len {
                Some(len) => chunk[end..end + len].copy_from_slice(&scratch[..len]),
                None if end < start => chunk.copy_within(piece.clone(), end),
                None => {}
            }
            end += packed_len.unwrap_or(piece.len());
        }
        let (lengths, packing) = pieces.finish();
        chunk[end..end + lengths.len()].copy_from_slice(&lengths);
        (end + lengths.len(), packing)
    }

    #[must_use]
    fn unpack(self, stored: &[u8], plain: &mut [u8]) -> bool {
        let unpacked_len = match self {
            Self::None | Self::Columns => None,
            Self::Lz4 => lz4_flex::block::decompress_into(stored, plain).ok(),
            Self::Zstd => zstd_safe::decompress(plain, stored).ok(),
        };
        unpacked_len == Some(plain.len())
    }
}

/// Compresses a chunk a piece at a time. The stored form of several pieces is each piece, compressed or as it
/// was, and then the stored length of each in 4 bytes. It is never exported.
struct Pieces {
    packing: Packing,
    lengths: Vec<u8>,
    /// What the first piece to be compressed must save, so that the lengths fit in the chunk's own room.
    must_save: usize,
    is_packed: bool,
}

impl Pieces {
    fn new(compression: Compression, len: usize, piece_len: usize) -> Self {
        let (piece_log, must_save) =
            if len > piece_len { (piece_len.ilog2() as u8, 4 * len.div_ceil(piece_len)) } else { (0, 0) };
        let packing = Packing { piece_log, ..Packing::whole(compression.for_one_chunk(), len) };
        Self { packing, lengths: Vec::with_capacity(must_save), must_save, is_packed: false }
    }

    /// The length of the piece in `scratch`, or `None` if it is to be stored as it is.
    fn pack(&mut self, piece: &[u8], scratch: &mut [u8]) -> Option<usize> {
        let len = self.packing.compression.pack(piece, scratch).0.len();
        let packed_len = (len < piece.len() && (self.is_packed || len + self.must_save < piece.len())).then_some(len);
        self.is_packed |= packed_len.is_some();
        if self.packing.piece_log > 0 {
            self.lengths.extend((packed_len.unwrap_or(piece.len()) as u32).to_le_bytes());
        }
        packed_len
    }

    fn finish(self) -> (Vec<u8>, Packing) {
        if self.is_packed {
            (self.lengths, self.packing)
        } else {
            (Vec::new(), Packing::plain(self.packing.plain_len()))
        }
    }
}

impl Packing {
    pub(crate) fn plain(len: usize) -> Self {
        Self::whole(Compression::None, len)
    }

    /// For a chunk that was compressed in one piece.
    pub(crate) fn whole(compression: Compression, plain_len: usize) -> Self {
        Self { compression, piece_log: 0, is_incompressible: false, plain_len: plain_len as u32 }
    }

    /// It must not be plain.
    pub(super) fn write(self, out: &mut Vec<u8>) {
        let code = PACKED.iter().position(|&known| known == self.compression).expect("it is not plain");
        out.push(self.piece_log << 2 | (code as u8 + 1));
        out.put_varint(self.plain_len.into());
    }

    pub(super) fn read(input: &mut Cursor<'_>) -> Decoded<Self> {
        let (first, plain_len) = (input.byte()?, input.count(MAX_CHUNK_BYTES)?);
        let (code, piece_log) = (usize::from(first & 3), first >> 2);
        require(code > 0 && piece_log < 32, "there is no such compression")?;
        Ok(Self { piece_log, ..Self::whole(PACKED[code - 1], plain_len) })
    }

    pub(crate) fn is_in_pieces(self) -> bool {
        self.piece_log > 0
    }

    pub(crate) fn is_plain(self) -> bool {
        self.compression == Compression::None
    }

    /// Notes that compressing the chunk has been tried, so that it is not tried again on the way to disk.
    pub(crate) fn as_final(self) -> Self {
        Self { is_incompressible: self.is_plain(), ..self }
    }

    pub(crate) fn is_final(self) -> bool {
        self.is_incompressible || !self.is_plain()
    }

    /// Whether the bytes are a group of packed columns. Its plain length is that of all the chunks that it was made of.
    pub(crate) fn is_group(self) -> bool {
        self.compression == Compression::Columns
    }

    pub(crate) fn plain_len(self) -> usize {
        self.plain_len as usize
    }

    /// The buffer that [`Packing::read_into`] takes. It is a single buffer, so that no reader waits for one while it holds another.
    pub(crate) fn read_room(self, stored_len: usize) -> usize {
        self.plain_len() + if self.is_plain() { 0 } else { stored_len }
    }

    /// Leaves the plain chunk at the start of `buffer`. `read` fills a slice with its stored bytes.
    pub(crate) fn read_into(self, buffer: &mut [u8], read: impl FnOnce(&mut [u8]) -> io::Result<()>) -> io::Result<()> {
        if self.is_plain() {
            return read(buffer);
        }
        let (plain, stored) = buffer.split_at_mut(self.plain_len());
        read(stored)?;
        if self.unpack(stored, plain) {
            Ok(())
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidData, "a chunk does not decompress"))
        }
    }

    /// Decompresses, and says whether that filled `plain` exactly.
    #[must_use]
    pub(crate) fn unpack(self, stored: &[u8], plain: &mut [u8]) -> bool {
        if self.piece_log == 0 {
            return self.compression.unpack(stored, plain);
        }
        let pieces = plain.chunks_mut(1 << self.piece_log);
        let Some(lengths_start) = stored.len().checked_sub(4 * pieces.len()) else { return false };
        let (mut rest, lengths) = stored.split_at(lengths_start);
        pieces.zip(lengths.as_chunks().0).all(|(plain, &len)| {
            match rest.split_off(..u32::from_le_bytes(len) as usize) {
                Some(piece) if piece.len() == plain.len() => (plain.copy_from_slice(piece), true).1,
                Some(piece) => self.compression.unpack(piece, plain),
                None => false,
            }
        })
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
            Self::Columns => "columns",
        })
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_comes_back_from_its_pieces_whichever_of_them_compress() {
        let (mut random, mut scratch) = (fastrand::Rng::with_seed(1), vec![0; packed_bound(1024)]);
        for compression in [Compression::Lz4, Compression::Zstd].repeat(100) {
            let mut plain = vec![0; random.usize(100..6000)];
            let is_noise: Vec<bool> = plain.chunks(1024).map(|_| random.bool()).collect();
            plain.chunks_mut(1024).zip(&is_noise).filter(|piece| *piece.1).for_each(|(piece, _)| random.fill(piece));
            let (mut streamed, mut in_place) = (Vec::new(), plain.clone());
            let packing =
                compression.pack_to(&plain, 1024, &mut scratch, |bytes| io::Write::write_all(&mut streamed, bytes));
            let (len, same_packing) = compression.pack_in_place(&mut in_place, 1024, &mut scratch);
            assert!(streamed == in_place[..len] && packing.unwrap() == same_packing);
            assert!(is_noise[0] || len < plain.len());
            let mut buffer = vec![1; same_packing.read_room(len)];
            same_packing.read_into(&mut buffer, |stored| io::Read::read_exact(&mut &streamed[..], stored)).unwrap();
            assert!(buffer[..plain.len()] == plain);
        }
    }
}
