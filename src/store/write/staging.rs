//! Gathering a draft's plain chunks until there are enough to pack as a group.

#![allow(unsafe_code)]

use std::sync::Arc;

use crate::arena::Loan;
use crate::codec::Codec;
use crate::codec::packed::GROUP_ROWS;
use crate::disk::{Compression, Packing};
use crate::store::block::{Data, Part};
use crate::store::catalog::Rule;
use crate::store::evict::{Packer, Run};
use crate::store::types::Error;

use super::chunker::{UnplacedData, UnplacedPart};
use super::draft::{Draft, Role};
use super::staged::Staged;

/// After a run that was not worth packing, this many times as many chunks go straight to LZ4.
const BACKOFF: usize = 8;

impl<C: Codec> Draft<C> {
    /// Finds a place for the next part, now or once it has been packed with the ones after it.
    pub(crate) fn keep(&mut self, unplaced: UnplacedPart) -> Result<(), Error> {
        let is_staged = self.is_to_be_staged(&unplaced);
        let UnplacedPart { data: UnplacedData::Chunk { mut buffer, len, packing }, end, items } = unplaced else {
            return self.place(unplaced);
        };
        if !is_staged {
            let unplaced = UnplacedPart { data: UnplacedData::Chunk { buffer, len, packing }, end, items };
            if let Err(error) = self.pack_staged(false) {
                self.parts.push_back(self.chunker.settle(unplaced).0);
                return Err(error);
            }
            return self.compress_and_place(unplaced);
        }
        buffer.truncate(len);
        let (storage, rule) = (&self.storage, Rule { is_needed: false, ..self.rule(&self.chunker.id) });
        let working_bytes = Part::BYTES + len / 4 * 3;
        let lend = || storage.budget.cache_loan_keeping(working_bytes, &buffer, 0);
        let room = lend().or_else(|_| storage.with_room(rule, lend)).ok();
        let ((buffer, in_transit), staging) = (buffer.into_parts(), &mut self.staging);
        staging.rows += staging.table.as_ref().map_or(0, |table| table.rows_in(&buffer));
        staging.bytes += len;
        staging.chunks.push_back(Staged { buffer, end, items });
        let Some(room) = room else { return self.pack_staged(false) };
        drop(in_transit);
        staging.working_room.merge(room);
        // The blocks that are being written share the room for staging, once there are more than two.
        let most_bytes = self.storage.group_bytes().min(self.storage.budget.limit() / 8 / self.open.count());
        if staging.rows >= GROUP_ROWS || staging.bytes >= most_bytes { self.pack_staged(true) } else { Ok(()) }
    }

    /// How chunks are to be compressed where they are now bound for.
    fn compression(&self) -> Compression {
        let settings = &self.storage.settings;
        match self.role {
            Role::Promotion(_) => Compression::None,
            _ if settings.packs_in_memory(self.level) => settings.memory_compression,
            // Any other compression of a file is done as it is written.
            _ if self.in_memory.is_none() && settings.disk_compression == Compression::Columns => Compression::Columns,
            _ => Compression::None,
        }
    }

    fn is_to_be_staged(&mut self, unplaced: &UnplacedPart) -> bool {
        if self.compression() != Compression::Columns || !matches!(unplaced.data, UnplacedData::Chunk { .. }) {
            return false;
        }
        let staging = &mut self.staging;
        if staging.chunks_to_pass > 0 {
            staging.chunks_to_pass -= 1;
            return false;
        }
        if staging.table.is_none() {
            staging.table = self.chunker.codec.table_source().table(self.chunker.layout);
        }
        staging.table.as_ref().is_some_and(|table| self.storage.may_pack(table, unplaced.bytes()))
    }

    fn compress_and_place(&mut self, mut unplaced: UnplacedPart) -> Result<(), Error> {
        if self.compression() != Compression::None {
            unplaced.compress(&self.storage, self.compression());
        }
        self.place(unplaced)
    }

    /// Packs the staged chunks and finds them a place. If more are to come, a few may be left for the next group. After
    /// a failure, all are among the draft's parts.
    pub(super) fn pack_staged(&mut self, more_to_come: bool) -> Result<(), Error> {
        self.staging.working_room = Loan::default();
        let worth_leaving = if more_to_come { self.staging.bytes / 2 } else { 0 };
        while self.staging.bytes > worth_leaving {
            self.pack_one_run(more_to_come).inspect_err(|_| self.unstage())?;
        }
        Ok(())
    }

    fn pack_one_run(&mut self, more_to_come: bool) -> Result<(), Error> {
        let (storage, staging) = (Arc::clone(&self.storage), &self.staging);
        let first_item = staging.chunks[0].end - staging.chunks[0].items as u64;
        let packer = Packer {
            storage: &storage,
            table: staging.table.as_ref().expect("only a table is staged"),
            rule: Some(self.rule(&self.chunker.id)),
            with_digests: self.level.uses_disk(),
            longest_group: usize::MAX,
        };
        // SAFETY: there is a staged chunk, and this draft's codec wrote them all.
        let Run { chunks, items, group } =
            unsafe { packer.pack(&staging.chunks().collect::<Vec<_>>(), first_item, more_to_come) };
        if let Some((buffer, packing)) = group {
            (0..chunks).for_each(|_| drop(self.staging.pop()));
            let data = UnplacedData::Chunk { len: buffer.len(), buffer, packing };
            return self.place(UnplacedPart { data, end: first_item + items as u64, items });
        }
        self.staging.chunks_to_pass = BACKOFF * (chunks - 1);
        (0..chunks).try_for_each(|_| {
            let Staged { buffer, end, items } = self.staging.pop().expect("the run is among the staged chunks");
            let (len, buffer) = (buffer.len(), storage.budget.put_in_transit(buffer));
            let data = UnplacedData::Chunk { buffer, len, packing: Packing::plain(len) };
            self.compress_and_place(UnplacedPart { data, end, items })
        })
    }

    /// Makes plain parts of the staged chunks, where they lie.
    pub(crate) fn unstage(&mut self) {
        while let Some(Staged { buffer, end, items }) = self.staging.pop() {
            let (packing, room) = (Packing::plain(buffer.len()), &mut self.staging.working_room);
            let charge = room.split(Part::BYTES.min(room.bytes()));
            self.parts.push_back(Part { data: Data::Chunk(buffer, packing), end, items, charge });
        }
        self.staging.working_room = Loan::default();
    }
}
