//! Writing a block as bytes that outlive the process. `docs/formats.md` has the layout.

#![allow(unsafe_code)]

use std::io::{self, Write};
use std::sync::Arc;

use crate::arena::{Buffer, Loan};
use crate::codec::Codec;
use crate::codec::packed::{GROUP_ROWS, Table};
use crate::disk::{Compression, packed_bound};
use crate::row::table;
use crate::store::evict::{Packer, Storage};
use crate::store::types::{BlockId, Error};
use crate::store::write::{Chunker, Copier, Source, Target, UnplacedData, Wire};

use super::reader::Reader;

/// Writes all that `reader` gives as an exported block.
pub(crate) fn export<C: Codec>(
    target: &Target<'_, C>,
    id: &BlockId,
    mut reader: Reader<'_, C>,
    out: impl Write,
) -> Result<(), Error> {
    let mut exporter = Exporter::new(&Target { layout: reader.layout(), ..target.clone() }, id, out, 0)?;
    while let Some(chunk) = reader.next_chunk()? {
        exporter
            .drain(&mut Copier::new(&chunk, &target.codec, 0..chunk.len()).expect("it was read with this codec"))?;
    }
    exporter.finish().map(drop)
}

/// Writes items as an exported block, one chunk at a time.
pub(crate) struct Exporter<C: Codec, W> {
    storage: Arc<Storage>,
    chunker: Chunker<C>,
    wire: Wire<W>,
    /// `None` unless the items are to be packed by column.
    table: Option<Table>,
    /// The chunks that wait for that, each with the room for packing it, and the rows that they hold.
    staged: Vec<(Buffer, Loan)>,
    staged_rows: usize,
    /// How many chunks should pack into one, going by the last group.
    chunks_in_group: usize,
    written_items: u64,
}

impl<C: Codec, W: Write> Exporter<C, W> {
    /// Only a reader with the same `seed` accepts the bytes.
    pub(crate) fn new(target: &Target<'_, C>, id: &BlockId, out: W, seed: u64) -> Result<Self, Error> {
        let packs = target.storage.settings.disk_compression == Compression::Columns;
        let table = packs.then(|| target.codec.table_source().table(target.layout)).flatten();
        let wire =
            Wire::create(out, seed, &target.codec.contents(), table.is_some()).map_err(|cause| failed(id, cause))?;
        let chunker = Chunker::new(id.clone(), target.codec.clone(), target.layout);
        Ok(Self {
            storage: Arc::clone(target.storage),
            chunker,
            wire,
            table,
            staged: Vec::new(),
            staged_rows: 0,
            chunks_in_group: 5,
            written_items: 0,
        })
    }

    pub(crate) fn drain(&mut self, source: &mut impl Source<C>) -> Result<(), Error> {
        while let Some(want) = self.chunker.pull(&self.storage.budget, source, false)? {
            self.write_open_chunk()?;
            self.chunker.open_blocking(&self.storage, want)?;
        }
        Ok(())
    }

    /// Returns the stream, the number of items and the number of bytes.
    pub(crate) fn finish(mut self) -> Result<(W, u64, u64), Error> {
        self.write_open_chunk()?;
        self.write_staged()?;
        self.wire.write_end().map_err(|cause| failed(&self.chunker.id, cause))?;
        Ok((self.wire.stream, self.chunker.items, self.wire.len))
    }

    fn write_open_chunk(&mut self) -> Result<(), Error> {
        let Some(unplaced) = self.chunker.take() else { return Ok(()) };
        let UnplacedData::Chunk { mut buffer, len, .. } = unplaced.data else {
            unreachable!("no objects were asked for")
        };
        buffer.truncate(len);
        let (storage, rule) = (&self.storage, self.storage.rule_for(&self.chunker.id));
        let Some(table) = self.table.as_ref().filter(|table| storage.may_pack(table, len)) else {
            self.write_staged()?;
            return self.write_chunk(&buffer);
        };
        let room = storage.with_room(rule, || storage.budget.cache_loan_keeping(len / 4 * 3, &buffer, 0)).ok();
        self.staged_rows += table.rows_in(&buffer);
        let bytes = len + self.staged.iter().map(|(chunk, _)| chunk.len()).sum::<usize>();
        let most_bytes = storage.group_bytes().min((self.chunks_in_group - 1) * storage.budget.chunk);
        let is_full = room.is_none() || self.staged_rows >= GROUP_ROWS || bytes >= most_bytes;
        let (buffer, _in_transit) = buffer.into_parts();
        self.staged.push((buffer, room.unwrap_or_default()));
        if is_full { self.write_staged() } else { Ok(()) }
    }

    fn write_staged(&mut self) -> Result<(), Error> {
        let mut staged: Vec<_> = self.staged.drain(..).map(|(chunk, _)| chunk).collect();
        self.staged_rows = 0;
        while let Some(table) = self.table.as_ref().filter(|_| !staged.is_empty()) {
            let (storage, id) = (&*self.storage, &self.chunker.id);
            // An importer holds a whole group, so one should ask no more of it than a chunk does.
            let longest_group = storage.budget.chunk;
            let packer =
                Packer { storage, table, rule: Some(storage.rule_for(id)), with_digests: false, longest_group };
            let chunks: Vec<&[u8]> = staged.iter().map(|chunk| &chunk[..]).collect();
            // SAFETY: there is a chunk, and the chunker wrote them all with the codec that the table is of.
            let run = unsafe { packer.pack(&chunks, self.written_items, false) };
            let mut plain = staged.drain(..run.chunks);
            match run.group {
                Some((group, packing)) => {
                    self.written_items += run.items as u64;
                    self.chunks_in_group = (packing.plain_len() / group.len()).max(1);
                    self.wire.write_chunk(&group, packing).map_err(|cause| failed(id, cause))
                }
                None => plain.try_for_each(|chunk| self.write_chunk(&chunk)),
            }?;
        }
        Ok(())
    }

    fn write_chunk(&mut self, plain: &[u8]) -> Result<(), Error> {
        self.written_items += table::item_count(plain) as u64;
        let (storage, id, len) = (&self.storage, &self.chunker.id, plain.len());
        let compression = storage.compression_for(storage.settings.disk_compression, len);
        // The format has each chunk in one piece, so a large one needs scratch room to match, or stays plain.
        let scratch = || {
            storage.allocate_if_possible(storage.rule_for(id), || storage.budget.transit_buffer(packed_bound(len))).ok()
        };
        let mut scratch = (compression != Compression::None).then(scratch).flatten();
        let (stored, packing) = compression.pack(plain, scratch.as_deref_mut().unwrap_or_default());
        self.wire.write_chunk(stored, packing).map_err(|cause| failed(id, cause))
    }
}

fn failed(block: &BlockId, cause: io::Error) -> Error {
    Error::Export { block: block.clone(), cause: Arc::new(cause) }
}
