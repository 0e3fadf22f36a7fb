//! A shard's share of the counts of the datasets that it has lately worked on. Writers of one dataset would
//! otherwise queue on the lock of its tally.

use crate::store::policy::{Averages, Tallies, Tally};
use crate::store::types::DatasetId;
use crate::sync::Lock;

const CAPACITY: usize = 32;

struct Entry {
    dataset: Option<DatasetId>,
    tally: Tally,
    /// What the store's tally had when this entry was made.
    earlier: Averages,
}

/// Its calls take the store's tallies, which they lock only to add or drop an entry.
#[derive(Default)]
pub(super) struct RecentTallies {
    /// The 64-bit hash of each entry's dataset, which is all that a search compares.
    hashes: Vec<u64>,
    entries: Vec<Entry>,
}

impl RecentTallies {
    #[inline]
    pub(super) fn tally(&mut self, all: &Lock<Tallies>, dataset: &Option<DatasetId>, hash: u64) -> &mut Tally {
        &mut self.entry(all, dataset, hash).tally
    }

    #[inline]
    pub(super) fn averages(&mut self, all: &Lock<Tallies>, dataset: &Option<DatasetId>, hash: u64) -> Averages {
        let entry = self.entry(all, dataset, hash);
        entry.earlier.plus(entry.tally.averages)
    }

    /// Hands all that it has counted to the store's tallies.
    pub(super) fn flush(&mut self, all: &Lock<Tallies>) {
        let mut all = all.lock();
        self.hashes.clear();
        self.entries.drain(..).for_each(|entry| all.merge(entry.dataset, &entry.tally));
    }

    #[inline]
    fn entry(&mut self, all: &Lock<Tallies>, dataset: &Option<DatasetId>, hash: u64) -> &mut Entry {
        let place =
            self.hashes.iter().rposition(|&other| other == hash).unwrap_or_else(|| self.add(all, dataset, hash));
        &mut self.entries[place]
    }

    #[cold]
    fn add(&mut self, all: &Lock<Tallies>, dataset: &Option<DatasetId>, hash: u64) -> usize {
        if self.entries.len() == CAPACITY {
            self.flush(all);
        }
        self.hashes.push(hash);
        self.entries.push(Entry {
            dataset: dataset.clone(),
            tally: Tally::default(),
            earlier: all.lock().averages(dataset),
        });
        self.entries.len() - 1
    }
}
