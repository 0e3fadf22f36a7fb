//! What a report can advise, and its wording.

use std::fmt;

use crate::store::types::StorageLevel;

/// What would help a dataset. It prints as a sentence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// It is persisted, and no action has computed it.
    NeverComputed,
    /// It is cached, and has not been read since.
    NeverReused,
    /// It is not persisted, and partitions were computed again this many times.
    #[non_exhaustive]
    NotPersisted {
        #[allow(missing_docs, reason = "the variant says it")]
        recomputes: u64,
    },
    /// Its blocks keep losing their room and being needed again.
    #[non_exhaustive]
    Thrashing {
        /// The level that would help. With `None`, only more memory or disk would.
        better_level: Option<StorageLevel>,
    },
}

impl Advice {
    /// Its name in JSON.
    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::NeverComputed => "never_computed",
            Self::NeverReused => "never_reused",
            Self::NotPersisted { .. } => "not_persisted",
            Self::Thrashing { .. } => "thrashing",
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NeverComputed => {
                f.write_str("persisted but never computed: it is cached only when an action reads it")
            }
            Self::NeverReused => f.write_str("cached but never reused: unpersist it, unless it will be read again"),
            Self::NotPersisted { recomputes: 1 } => f.write_str("recomputed once and not persisted: persist it"),
            Self::NotPersisted { recomputes } => {
                write!(f, "recomputed {recomputes} times and not persisted: persist it")
            }
            Self::Thrashing { better_level: None } => {
                f.write_str("evicted and thrashing: give the store more memory, or more room on disk")
            }
            Self::Thrashing { better_level: Some(level) } => {
                let why = match level {
                    StorageLevel::OFF_HEAP => "reading a file costs less than computing it",
                    StorageLevel::OFF_HEAP_ONLY => "chunks take less room than objects",
                    StorageLevel::MEMORY_ONLY_SER => "more of it fits if it compresses",
                    _ => "that keeps the blocks that save the most time",
                };
                write!(f, "evicted and thrashing: try {level}, since {why}")
            }
        }
    }
}
