//! What opening a persistent folder found.

use std::fmt;

use crate::store::types::BlockId;

/// What a store found in its [persistent folder](crate::Builder::persistent_disk), and what was lost.
/// [`BlockManager::recovery`](crate::BlockManager::recovery) gives it, and it prints as a sentence.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether the last store on the folder was [closed](crate::BlockManager::close), or the folder is new. If not,
    /// the recomputable blocks that were only in its memory are gone, and are not counted here.
    pub was_closed: bool,
    /// How many blocks came back.
    pub restored_blocks: usize,
    /// The irreplaceable blocks at levels with disk that did not come back, in order: they were only in memory, their
    /// bytes are missing, or they cannot be shown to be current. Later stores report each again, until its id is put or
    /// removed.
    pub lost_irreplaceable: Vec<BlockId>,
    /// How many recomputable blocks were on disk and did not come back, for such reasons or for lack of room.
    pub lost_recomputable: usize,
    /// Whether parts of the folder's index are damaged, or the last store could not write them, so that further blocks
    /// of either origin may be lost.
    pub is_index_incomplete: bool,
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (irreplaceable, recomputable) = (self.lost_irreplaceable.len(), self.lost_recomputable);
        write!(
            f,
            "blocks restored: {}; lost: {irreplaceable} irreplaceable, {recomputable} recomputable",
            self.restored_blocks
        )?;
        if !self.was_closed {
            f.write_str("; the last store was not closed")?;
        }
        if self.is_index_incomplete {
            f.write_str("; the index is incomplete, so more may be lost")?;
        }
        Ok(())
    }
}
