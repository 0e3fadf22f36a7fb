//! Packing runs of a table's chunks into groups, in memory that is charged.

#![allow(unsafe_code)]

use std::time::Instant;

use crate::arena::{Buffer, Loan, Shortfall};
use crate::codec::packed::{self, Declined, GROUP_ROWS, Group, Limits, Table};
use crate::disk::{Compression, Packing, packed_bound};
use crate::memory::InTransit;
use crate::row::table;
use crate::store::block::{Data, Part};
use crate::store::catalog::Rule;

use super::storage::Storage;

/// The most plain bytes in a group, if the budget is large.
const GROUP_BYTES: usize = 16 << 20;
/// LZ4 is tried on this many stretches of a group's chunks, of this length.
const LZ4_SAMPLES: usize = 6;
const LZ4_SAMPLE: usize = 8 << 10;

pub(crate) struct Packer<'a> {
    pub(crate) storage: &'a Storage,
    pub(crate) table: &'a Table,
    /// What may be evicted for its memory. An eviction itself has `None`, and makes do with what is free.
    pub(crate) rule: Option<Rule<'a>>,
    pub(crate) with_digests: bool,
    /// A longer group is packed again from fewer chunks.
    pub(crate) longest_group: usize,
}

/// What became of the first chunks of those that a [`Packer`] was given.
pub(crate) struct Run {
    pub(crate) chunks: usize,
    pub(crate) items: usize,
    /// `None` if the chunks are better left to LZ4, or there is no room to pack them.
    pub(crate) group: Option<(InTransit<Buffer>, Packing)>,
}

impl Storage {
    /// The most plain bytes that are gathered for one group.
    pub(crate) fn group_bytes(&self) -> usize {
        (self.budget.largest_buffer() / 16).min(GROUP_BYTES)
    }

    /// Whether a plain chunk of this length may be part of a group. A row that needs a chunk of its own may not.
    pub(crate) fn may_pack(&self, table: &Table, len: usize) -> bool {
        len <= if table.has_row_items() { self.budget.chunk } else { self.group_bytes() }
    }
}

impl Packer<'_> {
    /// Packs as many of `chunks` as make a group, or fewer if memory is short. They start at the block's item
    /// `first_item`. If more are to come, a group that could end with a whole Arrow batch does so.
    ///
    /// # Safety
    /// There is at least one chunk. They are plain, and were written or validated for the table.
    pub(crate) unsafe fn pack(&self, chunks: &[&[u8]], first_item: u64, more_to_come: bool) -> Run {
        let (mut count, started) = (self.group_len(chunks), Instant::now());
        let lz4_share = lz4_share(&chunks[..count]);
        let plain_len = |count: usize| chunks[..count].iter().map(|chunk| chunk.len()).sum::<usize>();
        let is_small_enough = |len: usize, count| {
            let (share, least_of_lz4) = (len as f64 / plain_len(count) as f64, len * 10 / 11);
            share <= 0.875 && (share <= 1.1 * lz4_share || self.lz4_leaves_at_least(least_of_lz4, &chunks[..count]))
        };
        // SAFETY: the caller's promise.
        let attempt = |count: usize| unsafe { self.attempt(&chunks[..count], first_item) };
        // If LZ4 gains nothing, one chunk shows cheaply whether the others are worth trying.
        let is_noise = lz4_share > 0.9
            && count > 2
            && self.table.has_row_items()
            && attempt(1).is_ok_and(|(group, _)| !is_small_enough(group.len(), 1));
        let group = loop {
            if more_to_come || count < chunks.len() {
                count = self.at_end_of_unit(&chunks[..count], first_item);
            }
            let attempted = if is_noise { Err(Declined::Unsuitable) } else { attempt(count) };
            match attempted {
                Ok((group, _)) if !is_small_enough(group.len(), count) => break None,
                Ok((group, _)) if group.len() > self.longest_group && count > 1 => {}
                Ok((group, _charge)) => {
                    if let Ok(mut buffer) = self.with_room(|| self.storage.budget.transit_buffer(group.len())) {
                        group.copy_to(&mut buffer);
                        self.storage.meters.pack.record(plain_len(count), started);
                        break Some((buffer, Packing::whole(Compression::Columns, plain_len(count))));
                    }
                }
                Err(Declined::Unsuitable) => break None,
                Err(Declined::TooMany) => {}
            }
            if count == 1 {
                break None;
            }
            count /= 2;
        };
        Run { chunks: count, items: chunks[..count].iter().map(|chunk| table::item_count(chunk)).sum(), group }
    }

    /// The same for the plain chunks of at most `longest` bytes that `parts` start with. `None` if there are none.
    ///
    /// # Safety
    /// The parts were written for the table.
    pub(crate) unsafe fn pack_parts<'p>(&self, parts: impl Iterator<Item = &'p Part>, longest: usize) -> Option<Run> {
        let mut parts = parts.peekable();
        let (first_item, mut bytes) = (parts.peek().map(|part| part.end - part.items as u64)?, 0);
        let chunks = parts.map_while(|part| match &part.data {
            Data::Chunk(chunk, packing) if !packing.is_final() && bytes <= 2 * self.storage.group_bytes() => {
                bytes += chunk.len();
                (chunk.len() <= longest && self.storage.may_pack(self.table, chunk.len())).then_some(&chunk[..])
            }
            _ => None,
        });
        let chunks: Vec<_> = chunks.collect();
        // SAFETY: the caller's promise, and the chunks are plain.
        (!chunks.is_empty()).then(|| unsafe { self.pack(&chunks, first_item, false) })
    }

    /// A few chunks that would be left over join the group before them.
    fn group_len(&self, chunks: &[&[u8]]) -> usize {
        let (mut rows, mut bytes, most_bytes) = (0, 0, self.storage.group_bytes());
        let mut full_at = None;
        for (index, chunk) in chunks.iter().enumerate() {
            (rows, bytes) = (rows + self.table.rows_in(chunk), bytes + chunk.len());
            match full_at {
                None if rows >= GROUP_ROWS || bytes >= most_bytes => full_at = Some(index + 1),
                Some(count) if rows > GROUP_ROWS / 4 * 5 || bytes > most_bytes / 4 * 5 => return count,
                _ => {}
            }
        }
        chunks.len()
    }

    /// The most chunks that end with a whole unit, unless that leaves out more than half.
    fn at_end_of_unit(&self, chunks: &[&[u8]], first_item: u64) -> usize {
        let ends = chunks.iter().scan(first_item, |end, chunk| {
            *end += table::item_count(chunk) as u64;
            Some(*end)
        });
        let whole = (1..).zip(ends).skip(chunks.len() / 2).filter(|&(_, end)| self.table.ends_unit(end));
        whole.last().map_or(chunks.len(), |(count, _)| count)
    }

    /// The group, and the charge for it.
    ///
    /// # Safety
    /// As for [`Packer::pack`].
    unsafe fn attempt(&self, chunks: &[&[u8]], first_item: u64) -> Result<(Group, InTransit<Loan>), Declined> {
        let budget = &self.storage.budget;
        // A reader holds the tables, a window of pages, and a unit both as columns and as rows. That is two and a half
        // chunks, so the reserve has room for it however full the store is.
        let limits = Limits {
            unit_bytes: budget.chunk / 2,
            table_bytes: budget.chunk,
            array_bytes: 2 * self.storage.group_bytes(),
            with_digests: self.with_digests,
        };
        let mut charge = budget.transit_loan(0).map_err(|_| Declined::TooMany)?;
        let mut cover = |bytes: usize| match bytes.saturating_sub(charge.bytes()) {
            0 => true,
            more => self.with_room(|| budget.transit_loan(more)).map(|loan| charge.merge(loan)).is_ok(),
        };
        // SAFETY: the caller's promise.
        let group = unsafe { packed::pack(self.table, chunks, first_item, limits, &mut cover) }?;
        charge.shrink_to(group.len());
        Ok((group, charge))
    }

    /// A sample can miss the columns that LZ4 does badly on, so it is not trusted to turn a group down.
    fn lz4_leaves_at_least(&self, bytes: usize, chunks: &[&[u8]]) -> bool {
        // A spill may hold the store's workspace while it packs, so this has a small one of its own.
        let piece_len = (self.storage.budget.chunk / 8).max(LZ4_SAMPLE);
        let (mut scratch, mut sum) = (vec![0; packed_bound(piece_len)], 0);
        chunks.iter().flat_map(|chunk| chunk.chunks(piece_len)).any(|piece| {
            sum += Compression::Lz4.pack(piece, &mut scratch).0.len();
            sum >= bytes
        })
    }

    fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T, Shortfall>) -> Result<T, Shortfall> {
        attempt().or_else(|shortfall| match self.rule {
            Some(rule) => self.storage.with_room(Rule { is_needed: false, ..rule }, attempt),
            None => Err(shortfall),
        })
    }
}

/// About what share of the chunks LZ4 leaves. A chunk of rows has their strings at its end, so the stretches are spread
/// within the chunks as well as over them.
fn lz4_share(chunks: &[&[u8]]) -> f64 {
    let (samples, mut scratch) = (LZ4_SAMPLES.min(2 * chunks.len()), vec![0; packed_bound(LZ4_SAMPLE)]);
    let shares = (0..samples).map(|index| {
        let chunk = chunks[index * chunks.len() / samples];
        let len = chunk.len().min(LZ4_SAMPLE);
        let start = (chunk.len() - len) * index / (samples - 1);
        Compression::Lz4.pack(&chunk[start..start + len], &mut scratch).0.len() as f64 / len as f64
    });
    shares.sum::<f64>() / samples as f64
}
