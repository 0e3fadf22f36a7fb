//! What a report can advise, and its wording.

use std::fmt;

use bytesize::ByteSize;

use crate::store::types::StorageLevel;

/// What would help a dataset, or the store. It prints as a sentence.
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
    /// A larger budget would have kept many of the blocks that the store's reads had to bring back.
    #[non_exhaustive]
    MoreMemory {
        /// That budget.
        budget_bytes: usize,
        /// The share of the recomputes and reloads that it would have ended.
        percent: u8,
        /// Whether there were recomputes.
        recomputes: bool,
        /// Whether there were reloads from disk.
        reloads: bool,
    },
    /// A smaller budget would have served the store's reads and tasks as well.
    #[non_exhaustive]
    LessMemory {
        /// That budget. Less than an eighth of today's is never tried.
        budget_bytes: usize,
        /// The share of today's budget that it saves.
        percent: u8,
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
            Self::MoreMemory { .. } => "more_memory",
            Self::LessMemory { .. } => "less_memory",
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
            Self::MoreMemory { budget_bytes, percent, recomputes, reloads } => {
                let misses = match (recomputes, reloads) {
                    (true, true) => "recomputes and reloads from disk",
                    (true, false) => "recomputes",
                    (false, _) => "reloads from disk",
                };
                write!(f, "a budget of {} would end {percent}% of the {misses}", ByteSize(budget_bytes as u64))
            }
            Self::LessMemory { budget_bytes, percent } => {
                let enough = ByteSize(budget_bytes as u64);
                write!(f, "{percent}% of this budget has not been needed: {enough} would have done as well")
            }
        }
    }
}
