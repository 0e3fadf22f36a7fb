//! Where a group lies, and what can go wrong in reading it.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Instant;

use crate::column::cursor::Malformed;
use crate::row::RowError;
use crate::store::evict::Storage;
use crate::store::types::{BlockId, Error};

/// One group of a block.
#[derive(Clone, Copy)]
pub(crate) struct GroupAt<'a> {
    pub(crate) storage: &'a Storage,
    pub(crate) id: &'a BlockId,
    pub(crate) bytes: GroupBytes<'a>,
    /// How many of the block's items lie in this group and before it.
    pub(crate) end: u64,
}

impl<'a> GroupAt<'a> {
    /// All of its bytes, as they are stored.
    #[cfg(feature = "internals")]
    pub(crate) fn stored(self) -> Result<Cow<'a, [u8]>, Fault> {
        self.bytes.get(0..self.bytes.len())
    }

    /// Records that the work since `started` has stood in for reading this many plain bytes.
    pub(crate) fn note_unpacked(self, plain_bytes: usize, started: Instant) {
        self.storage.meters.unpack.record(plain_bytes, started);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum GroupBytes<'a> {
    Memory(&'a [u8]),
    /// The group's length, and how to read some of it.
    File(usize, ReadRange<'a>),
}

/// Appends a range of a group to a vector, once it has passed its checksums.
pub(crate) type ReadRange<'a> = &'a dyn Fn(Range<usize>, &mut Vec<u8>) -> Result<(), Error>;

impl<'a> GroupBytes<'a> {
    pub(super) fn len(self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(len, _) => len,
        }
    }

    pub(super) fn get(self, range: Range<usize>) -> Result<Cow<'a, [u8]>, Fault> {
        if range.end > self.len() {
            return Err(Malformed("the bytes end too soon").into());
        }
        let mut bytes = Vec::new();
        match self {
            Self::Memory(group) => Ok(Cow::Borrowed(&group[range])),
            Self::File(_, read) => read(range, &mut bytes).map(|()| Cow::Owned(bytes)).map_err(Fault::File),
        }
    }
}

pub(crate) enum Fault {
    /// The file cannot be read. Computing the block again may help.
    File(Error),
    Other(Error),
}

impl From<Fault> for Error {
    fn from((Fault::File(error) | Fault::Other(error)): Fault) -> Self {
        error
    }
}

impl From<RowError> for Fault {
    fn from(error: RowError) -> Self {
        Self::Other(error.into())
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        RowError::from(malformed).into()
    }
}
