//! Where a block may go, and where it is.

use std::fmt;

use crate::column::cursor::{Decoded, require};

/// Where a block may be kept: Spark's five flags. It parses from Spark's names in any letter case.
///
/// | level | in memory | when memory is short |
/// | --- | --- | --- |
/// | `NONE` | never | |
/// | `MEMORY_ONLY` | objects | dropped |
/// | `MEMORY_AND_DISK` | objects | on disk |
/// | `MEMORY_ONLY_SER` | compressed chunks | dropped |
/// | `MEMORY_AND_DISK_SER` | compressed chunks | on disk |
/// | `OFF_HEAP_ONLY` | chunks read in place | dropped |
/// | `OFF_HEAP` | chunks read in place | on disk |
/// | `DISK_ONLY` | never | on disk |
/// | `AUTO` | chunks read in place | compressed, on disk or dropped, whichever costs least |
///
/// Levels with several copies (`MEMORY_ONLY_2`) parse, for hosts to act on, but a store refuses them.
///
/// ```
/// use offheap::StorageLevel;
///
/// let level: StorageLevel = "memory_and_disk_ser".parse()?;
/// assert_eq!(level, StorageLevel::MEMORY_AND_DISK_SER);
/// assert!(level.uses_disk() && !level.is_deserialized());
/// # Ok::<(), offheap::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StorageLevel {
    pub(super) flags: u8,
    pub(super) replication: u8,
}

const AUTO: u8 = 16;
const DISK: u8 = 8;
const MEMORY: u8 = 4;
const OFF_HEAP: u8 = 2;
const DESERIALIZED: u8 = 1;
/// Spark's limit.
pub(super) const MAX_REPLICATION: u8 = 39;

macro_rules! named_levels {
    ($($(#[$doc:meta])* $name:ident = $flags:expr;)*) => {
        impl StorageLevel {
            $($(#[$doc])* pub const $name: Self = Self { flags: $flags, replication: 1 };)*
        }

        pub(super) const NAMED: &[(&str, StorageLevel)] = &[$((stringify!($name), StorageLevel::$name)),*];
    };
}

named_levels! {
    /// Not kept: computed for each read.
    NONE = 0;
    /// Objects, dropped when memory is short.
    MEMORY_ONLY = MEMORY | DESERIALIZED;
    /// Compressed chunks, dropped when memory is short.
    MEMORY_ONLY_SER = MEMORY;
    /// Objects, moved to disk when memory is short.
    MEMORY_AND_DISK = DISK | MEMORY | DESERIALIZED;
    /// Compressed chunks, moved to disk when memory is short.
    MEMORY_AND_DISK_SER = DISK | MEMORY;
    /// Chunks read in place, moved to disk when memory is short, as in Spark.
    OFF_HEAP = DISK | MEMORY | OFF_HEAP;
    /// Chunks read in place, dropped when memory is short. Spark has no name for this level.
    OFF_HEAP_ONLY = MEMORY | OFF_HEAP;
    /// On disk from the start.
    DISK_ONLY = DISK;
    /// The store chooses for each block. It starts off-heap, and when memory is short it is kept,
    /// compressed, spilled or dropped, by what it took to compute, its size, how often it is read, and
    /// the speeds of the codec and the disk. It works without a directory too.
    AUTO = AUTO | DISK | MEMORY | OFF_HEAP;
}

impl StorageLevel {
    /// Whether the block may be on disk.
    pub fn uses_disk(self) -> bool {
        self.flags & DISK != 0
    }

    /// Whether the block may be in memory.
    pub fn uses_memory(self) -> bool {
        self.flags & MEMORY != 0
    }

    /// Whether memory holds it as chunks that are read in place.
    pub fn uses_off_heap(self) -> bool {
        self.flags & OFF_HEAP != 0
    }

    /// Whether memory holds it as objects.
    pub fn is_deserialized(self) -> bool {
        self.flags & DESERIALIZED != 0
    }

    /// How many copies a cluster should keep.
    pub fn replication(self) -> u8 {
        self.replication
    }

    #[inline]
    pub(crate) fn is_auto(self) -> bool {
        self.flags & AUTO != 0
    }

    /// The level as a store applies it: in a store with no directory, `AUTO` does not use disk.
    pub(crate) fn in_store(self, has_disk: bool) -> Self {
        if self.is_auto() && !has_disk { Self { flags: self.flags & !DISK, ..self } } else { self }
    }

    /// Undoes [`StorageLevel::in_store`].
    pub(crate) fn as_asked(self) -> Self {
        if self.is_auto() { Self::AUTO } else { self }
    }

    /// Its byte in a persistent folder. A store keeps one copy, so the flags say it all.
    pub(crate) fn to_byte(self) -> u8 {
        self.flags
    }

    pub(crate) fn on_disk_from_byte(flags: u8) -> Decoded<Self> {
        let level = Self { flags, replication: 1 };
        require(level == Self::AUTO || flags < AUTO && level.uses_disk(), "no such level uses disk").map(|()| level)
    }

    /// The form that memory holds, for items that have an object form or not.
    pub(crate) fn in_memory(self, has_objects: bool) -> Option<Placement> {
        self.uses_memory().then(|| match (self.uses_off_heap(), self.is_deserialized()) {
            (false, false) => Placement::Serialized,
            (false, true) if has_objects => Placement::Deserialized,
            _ => Placement::OffHeap,
        })
    }
}

/// The level's name or, if it has none, its flags as Spark prints them.
impl fmt::Display for StorageLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (NAMED.iter().find(|(_, level)| level.flags == self.flags), self.replication) {
            (Some((name, _)), 1) => f.pad(name),
            (Some((name, _)), copies) => f.pad(&format!("{name}_{copies}")),
            (None, copies) => {
                let words =
                    [(DISK, "disk, "), (MEMORY, "memory, "), (OFF_HEAP, "offheap, "), (DESERIALIZED, "deserialized, ")];
                let flags: String =
                    words.iter().filter(|(flag, _)| self.flags & flag != 0).map(|&(_, word)| word).collect();
                f.pad(&format!("StorageLevel({flags}{copies} replicas)"))
            }
        }
    }
}

impl fmt::Debug for StorageLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What holds a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// Rust objects on the heap.
    Deserialized,
    /// Compressed chunks in the arena.
    Serialized,
    /// Chunks in the arena, read in place.
    OffHeap,
    /// Checksummed chunks in a file.
    Disk,
}

/// Whether the store may drop a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// It can be computed again, so it may be dropped, or not kept at all.
    Recomputable,
    /// It is never dropped. A put that cannot keep it fails, and so does one that needs its room.
    Irreplaceable,
}

/// Which blocks may make room for a new one at a named level. The least recently used of them go first.
/// [`StorageLevel::AUTO`] has rules of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Eviction {
    /// Those of other datasets, as in Spark. A scan that loops over more than fits keeps its hits,
    /// but a hot set that shifts inside one dataset is not followed.
    #[default]
    LruOfOtherDatasets,
    /// Any. It follows a hot set, but a looping scan over more than fits never hits.
    Lru,
}
