use std::{fmt, io};

const ZSTD_LEVEL: i32 = 1;

/// How chunks are compressed. It prints as `none`, `lz4` or `zstd`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// LZ4 blocks: the faster to read.
    Lz4,
    /// Zstandard at level 1: the smaller.
    Zstd,
}

/// How to get a chunk back from its stored bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packing {
    pub(crate) compression: Compression,
    pub(crate) plain_len: u32,
}

/// The scratch room that compressing `len` bytes takes.
pub(crate) fn packed_bound(len: usize) -> usize {
    lz4_flex::block::get_maximum_output_size(len)
}

impl Compression {
    /// The bytes to store for `plain`: in `scratch` if that saves an eighth, or else `plain` itself.
    pub(crate) fn pack<'a>(self, plain: &'a [u8], scratch: &'a mut [u8]) -> (&'a [u8], Packing) {
        let packed_len = match self {
            Self::None => None,
            Self::Lz4 => lz4_flex::block::compress_into(plain, scratch).ok(),
            Self::Zstd => zstd_safe::compress(scratch, plain, ZSTD_LEVEL).ok(),
        };
        match packed_len.filter(|&len| len <= plain.len() / 8 * 7) {
            Some(len) => (&scratch[..len], Packing { compression: self, plain_len: plain.len() as u32 }),
            None => (plain, Packing::plain(plain.len())),
        }
    }
}

impl Packing {
    pub(crate) fn plain(len: usize) -> Self {
        Self { compression: Compression::None, plain_len: len as u32 }
    }

    pub(crate) fn is_plain(self) -> bool {
        self.compression == Compression::None
    }

    pub(crate) fn plain_len(self) -> usize {
        self.plain_len as usize
    }

    /// The buffer that [`Packing::read_into`] takes. It is one, so that no reader waits with another in hand.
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
        let unpacked_len = match self.compression {
            Compression::None => None,
            Compression::Lz4 => lz4_flex::block::decompress_into(stored, plain).ok(),
            Compression::Zstd => zstd_safe::decompress(plain, stored).ok(),
        };
        unpacked_len == Some(plain.len())
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}
