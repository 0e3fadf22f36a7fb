//! Reading the byte arrays that Java sends. Their numbers are little-endian.

use crate::error::{Error, Result};

pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Error::Range("a length"))?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub(crate) fn count(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    /// Bytes that follow their length.
    pub(crate) fn sized(&mut self) -> Result<&'a [u8]> {
        let len = self.count()?;
        self.0.split_off(..len).ok_or(Error::Range("a length"))
    }
}
