//! Reading and writing the bytes and variable-length numbers that packed columns are made of.

use crate::row::RowError;

/// Why bytes are not packed columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Malformed(pub(crate) &'static str);

pub(crate) type Decoded<T> = Result<T, Malformed>;

impl From<Malformed> for RowError {
    fn from(Malformed(reason): Malformed) -> Self {
        Self::Malformed { place: "packed columns".to_owned(), reason }
    }
}

#[inline(always)]
pub(crate) fn require(condition: bool, reason: &'static str) -> Decoded<()> {
    if condition { Ok(()) } else { Err(Malformed(reason)) }
}

/// The bytes that have not been read yet.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor<'a>(pub(crate) &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..len).ok_or(Malformed("the bytes end too soon"))
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Decoded<u8> {
        Ok(self.take(1)?[0])
    }

    /// Reads a LEB128 number.
    #[inline(always)]
    pub(crate) fn varint(&mut self) -> Decoded<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a number is too long"))
    }

    /// Reads a zigzag number.
    #[inline(always)]
    pub(crate) fn signed(&mut self) -> Decoded<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -(zigzag as i64 & 1))
    }

    #[inline(always)]
    pub(crate) fn count(&mut self, most: usize) -> Decoded<usize> {
        let count = self.varint()? as usize;
        require(count <= most, "a count is too large").map(|()| count)
    }

    /// Reads bytes that follow their length.
    #[inline(always)]
    pub(crate) fn sized(&mut self) -> Decoded<&'a [u8]> {
        let len = self.varint()?;
        self.take(len as usize)
    }
}

/// Writes what [`Cursor`] reads.
pub(crate) trait Put {
    fn put_varint(&mut self, value: u64);
    /// Puts the length of the bytes from `start` on before them.
    fn size_from(&mut self, start: usize);

    fn put_count(&mut self, count: usize) {
        self.put_varint(count as u64);
    }

    fn put_signed(&mut self, value: i64) {
        self.put_varint((value << 1 ^ value >> 63) as u64);
    }
}

impl Put for Vec<u8> {
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn size_from(&mut self, start: usize) {
        let len = self.len() - start;
        self.put_count(len);
        let prefix = self.len() - start - len;
        self[start..].rotate_right(prefix);
    }
}
