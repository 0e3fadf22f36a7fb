//! Why a block has the placement that it has.

use std::fmt;

/// Why a block is where it is. It prints as a sentence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Its level puts it there.
    Level,
    /// It is on disk, because memory had no room when it was written.
    NoRoom,
    /// It is on disk, because it was the least recently used when room was needed.
    LeastRecentlyUsed,
    /// It was on disk, and came back to memory when it was read.
    ReadAgain,
    /// `AUTO` has it off-heap: nothing that is worth more has needed its room.
    WorthItsRoom,
    /// `AUTO` compressed it, because that frees memory at less cost than its leaving would.
    CheaperToDecompress,
    /// `AUTO` put it on disk, because other blocks are worth more, and reading it costs less than computing it.
    CheaperToReload,
    /// `AUTO` put it on disk, because its room was needed and it cannot be computed again.
    Irreplaceable,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Level => "its level puts it there",
            Self::NoRoom => "memory had no room when it was written",
            Self::LeastRecentlyUsed => "it was the least recently used when room was needed",
            Self::ReadAgain => "it came back from disk when it was read",
            Self::WorthItsRoom => "nothing that is worth more has needed its room",
            Self::CheaperToDecompress => "room was needed, and decompressing it costs less than getting it back",
            Self::CheaperToReload => "other blocks are worth more, and reading it costs less than computing it",
            Self::Irreplaceable => "its room was needed, and it cannot be computed again",
        })
    }
}
