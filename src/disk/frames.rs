//! Where a file's chunks lie, and their checksums.
//!
//! The list is in memory. A long one can be *folded*: each run of [`FANOUT`] entries is written to the file as an
//! index page, and one entry for that page takes their place. Pages are folded in turn, so the memory that a file
//! takes grows with the logarithm of its length. An entry has its page's checksum, so nothing is believed unchecked.

use super::Packing;

pub(super) const FANOUT: usize = 8;

/// An index page as it is written: the fields of each entry, a word for each.
pub(super) type Page = [[u64; 5]; FANOUT];

/// One chunk of a file, or one index page.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Frame {
    pub(super) offset: u64,
    /// For a group of packed columns, the digest of its values, which its blocks' checksums depend on.
    pub(super) checksum: u64,
    /// How many of the block's items lie in this frame and those before it.
    pub(crate) end: u64,
    pub(super) stored_len: u32,
    /// 0 for a chunk. An index page is one higher than its entries.
    pub(super) height: u8,
    pub(crate) packing: Packing,
}

impl Frame {
    pub(crate) fn stored_len(&self) -> usize {
        self.stored_len as usize
    }

    /// The digest of a group's values.
    pub(crate) fn digest(&self) -> u64 {
        self.checksum
    }

    pub(super) fn chunks(&self) -> usize {
        FANOUT.pow(self.height.into())
    }

    pub(super) fn to_words(self) -> [u64; 5] {
        let sizes = u64::from(self.stored_len) | u64::from(self.height) << 32;
        [self.offset, self.checksum, self.end, sizes, self.packing.to_word()]
    }

    pub(super) fn from_words([offset, checksum, end, sizes, packing]: [u64; 5]) -> Self {
        let (stored_len, height) = (sizes as u32, (sizes >> 32) as u8);
        Self { offset, checksum, end, stored_len, height, packing: Packing::from_word(packing) }
    }
}

/// The entry that holds item `position`.
pub(super) fn entry_at(entries: &[Frame], position: u64) -> Option<Frame> {
    entries.get(entries.partition_point(|entry| entry.end <= position)).copied()
}

/// Folds every run that is long enough. `write` stores a page, and returns its offset and checksum. If it fails, the
/// list still describes the whole file.
pub(super) fn fold<E>(
    entries: &mut Vec<Frame>,
    mut write: impl FnMut(&[u8]) -> Result<(u64, u64), E>,
) -> Result<(), E> {
    let (mut kept, mut outcome) = (0, Ok(()));
    for next in 0..entries.len() {
        (entries[kept], kept) = (entries[next], kept + 1);
        while outcome.is_ok()
            && let Some(run) = entries[..kept].last_chunk::<FANOUT>()
            && run.iter().all(|entry| entry.height == run[0].height)
        {
            let (page, last): (Page, _) = (run.map(Frame::to_words), run[FANOUT - 1]);
            outcome = write(bytemuck::bytes_of(&page)).map(|(offset, checksum)| {
                let (stored_len, height) = (size_of::<Page>() as u32, last.height + 1);
                kept -= FANOUT - 1;
                entries[kept - 1] = Frame { offset, checksum, stored_len, height, ..last };
            });
        }
    }
    entries.truncate(kept);
    entries.shrink_to(2 * kept);
    outcome
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn every_chunk_is_found_through_a_short_list_even_if_some_writes_fail() {
        let (mut random, mut entries, mut pages) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::<Page>::new());
        let mut fold_with = |entries: &mut Vec<Frame>, fails: &mut dyn FnMut() -> bool| {
            fold(entries, |page| {
                (!fails()).then(|| pages.push(bytemuck::pod_read_unaligned(page))).ok_or(())?;
                Ok::<_, ()>((pages.len() as u64 - 1, 0))
            })
        };
        for number in 0..5000 {
            let packing = Packing::plain(number as usize);
            entries.push(Frame { offset: number, checksum: 0, end: 3 * number + 3, stored_len: 1, height: 0, packing });
            if random.u8(..20) == 0 {
                let _ = fold_with(&mut entries, &mut || random.u8(..4) == 0);
            }
        }
        fold_with(&mut entries, &mut || false).unwrap();
        assert!(entries.len() < 4 * FANOUT && entries.iter().map(Frame::chunks).sum::<usize>() == 5000);
        for position in 0..15_000 {
            let mut frame = entry_at(&entries, position).unwrap();
            while frame.height > 0 {
                frame = entry_at(&pages[frame.offset as usize].map(Frame::from_words), position).unwrap();
            }
            assert_eq!((frame.offset, frame.packing.plain_len() as u64), (position / 3, position / 3));
        }
        assert!(entry_at(&entries, 15_000).is_none());
    }
}
