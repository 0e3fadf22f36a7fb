//! Converting the chunks that an earlier version of a record type was stored as.
#![allow(unsafe_code)]

use crate::arena::ALIGNMENT;
use crate::codec::{Codec, Contents, Rows};
use crate::row::table::{ChunkBuilder, ChunkCursor, HEADER};
use crate::row::typed::Migration;
use crate::row::{Layout, encode};
use crate::store::block::{Holder, Pinned};
use crate::store::evict::Storage;
use crate::store::types::{BlockId, Error};

pub(crate) struct Migrator {
    /// Reads the rows as they were stored.
    pub(crate) stored: Rows,
    migration: Migration,
    /// What is left of the latest stored chunk. New fields may make it several.
    rest: Option<Pinned<Rows>>,
}

impl Migrator {
    /// `None` if the codec reads what is stored as it is, or cannot read it at all.
    pub(crate) fn new(codec: &impl Codec, stored: &Contents) -> Option<Self> {
        let Contents::Rows(schema) = Some(stored).filter(|stored| **stored != codec.contents())? else { return None };
        Some(Self { migration: codec.migration(schema)?, stored: Rows::new(schema), rest: None })
    }

    /// `read` gives the next stored chunk.
    pub(crate) fn next_chunk<C: Codec>(
        &mut self,
        storage: &Storage,
        id: &BlockId,
        codec: &C,
        read: impl FnOnce(&Rows) -> Result<Option<Pinned<Rows>>, Error>,
    ) -> Result<Option<Pinned<C>>, Error> {
        let Some(old) = self.rest.take().map_or_else(|| read(&self.stored), |rest| Ok(Some(rest)))? else {
            return Ok(None);
        };
        let (mut count, mut len) = (0, HEADER);
        for row in old.iter() {
            let more = encode::chunk_len_for(Layout::Compact, &self.migration.apply(row)).checked()? - HEADER;
            if count > 0 && len + more > storage.budget.chunk {
                break;
            }
            (count, len) = (count + 1, len + more);
        }
        let len = len.next_multiple_of(ALIGNMENT);
        let (mut bytes, mut fill) = (storage.read_buffer(id, len)?, ChunkCursor::empty(len));
        bytes.truncate(len);
        for row in old.iter().take(count) {
            let table = &mut ChunkBuilder { bytes: &mut bytes, fill: &mut fill };
            encode::append_row(table, Layout::Compact, &self.migration.apply(row)).expect("it was measured");
        }
        fill.seal(&mut bytes, codec.shape(Layout::Compact), 0);
        self.rest = Some(old.skip(count)).filter(|rest| !rest.is_empty());
        // The stored rows were checked against their schema alone, which allows more than a Rust type does.
        let layout = codec.validate(&mut bytes).map_err(|reason| Error::WrongType {
            block: id.clone(),
            stored: self.stored.contents().to_string(),
            requested: format!("{}: {reason}", codec.contents()),
        })?;
        // SAFETY: the codec has validated the chunk, which is plain and in this layout.
        Ok(Some(unsafe { Pinned::new(codec.clone(), layout, Holder::Loaded(bytes.into())) }))
    }
}
