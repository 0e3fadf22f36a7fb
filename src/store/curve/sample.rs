//! A bounded log of the accesses to some of the blocks, in their order.
//!
//! A block's hash decides whether it is sampled, so the log has all of its accesses or none. Its chance is its size
//! over the *spacing*. Every sampled block therefore stands for at least that many bytes, and a large block is never
//! left out. A full log raises the spacing, and when that would make it too coarse, forgets its older half.

use crate::store::types::{Origin, StorageLevel};

const MOST_EVENTS: usize = 1 << 17;
const MOST_BLOCKS: usize = 24 << 10;
const EVENTS_PER_SEGMENT: usize = 4096;
/// The spacing stops rising when a budget holds only this many sampled blocks.
const FEWEST_IN_A_BUDGET: usize = 256;
/// It also stops before it would leave fewer blocks than this in all.
const FEWEST_BLOCKS: usize = 64;
/// About what the budget is charged for a small block besides its value, or for one on disk.
pub(super) const OVERHEAD: usize = 110;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Access {
    MemoryHit,
    DiskHit,
    /// A read that missed, and the fill that followed it.
    Miss,
    /// A new version that no read asked for.
    Put,
    Removal,
}

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) hash: u32,
    /// From [`dataset_tag`].
    pub(crate) dataset: u32,
    /// Its size in memory, and the time that computing it takes.
    pub(crate) bytes: f32,
    pub(crate) nanos: f32,
    /// What the budget is charged for it besides its value, if it has been seen in memory.
    pub(crate) overhead: Option<f32>,
    /// As the store applies it.
    pub(crate) level: StorageLevel,
    pub(crate) origin: Origin,
    /// A block that was not kept was not packed either, so `bytes` is then its plain size.
    pub(crate) was_kept: bool,
}

/// Names a dataset by its hash, and the lack of one by 0. The lowest bit is cleared when the dataset is removed, so that
/// a later one with the same id does not inherit its reads.
pub(crate) fn dataset_tag(hash: Option<u64>) -> u32 {
    hash.map_or(0, |hash| hash as u32 | 3)
}

#[inline(always)]
pub(super) fn is_sampled(hash: u32, bytes: usize, spacing: u64) -> bool {
    (u128::from(hash) * u128::from(spacing)) >> 32 < bytes as u128 + OVERHEAD as u128
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    /// Its place in [`Sample::blocks`].
    pub(super) block: u16,
    pub(super) access: Access,
}

/// A stretch of the log, and how many hits the whole store had meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) end: usize,
    pub(super) hits: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Sample {
    pub(super) blocks: Vec<Block>,
    pub(super) events: Vec<Event>,
    pub(super) segments: Vec<Segment>,
    pub(super) spacing: u64,
    /// Whether the log begins in the middle of the store's life.
    pub(super) has_lost_its_start: bool,
    /// The places of the blocks that have not been removed, by their hashes.
    places: foldhash::HashMap<u32, u16>,
}

impl Sample {
    /// It has its full capacity, so that logging a hit allocates nothing. Pages become resident only as it fills.
    pub(super) fn new() -> Self {
        Self {
            blocks: Vec::with_capacity(MOST_BLOCKS),
            events: Vec::with_capacity(MOST_EVENTS),
            segments: Vec::with_capacity(MOST_EVENTS / EVENTS_PER_SEGMENT),
            places: foldhash::HashMap::with_capacity_and_hasher(MOST_BLOCKS, Default::default()),
            ..Self::default()
        }
    }

    /// Logs an access to a block that is in the sample already, and says whether it is.
    #[inline]
    pub(super) fn repeat(&mut self, hash: u32, access: Access) -> bool {
        self.places.get(&hash).map(|&block| self.events.push(Event { block, access })).is_some()
    }

    pub(super) fn add(&mut self, block: Block, access: Access) {
        let blocks = &mut self.blocks;
        let place = *self.places.entry(block.hash).or_insert_with(|| (blocks.push(block), blocks.len() as u16 - 1).1);
        let known = &mut blocks[usize::from(place)];
        if block.was_kept || !known.was_kept || access == Access::Put {
            *known = block;
        }
        self.events.push(Event { block: place, access });
    }

    pub(super) fn remove(&mut self, hash: u32) {
        self.events.extend(self.places.remove(&hash).map(|block| Event { block, access: Access::Removal }));
    }

    pub(super) fn remove_dataset(&mut self, dataset: u32) {
        for place in 0..self.blocks.len() {
            if self.blocks[place].dataset == dataset {
                self.blocks[place].dataset &= !1;
                self.remove(self.blocks[place].hash);
            }
        }
    }

    pub(super) fn has_full_segment(&self) -> bool {
        self.events.len() - self.segments.last().map_or(0, |segment| segment.end) >= EVENTS_PER_SEGMENT
    }

    pub(super) fn end_segment(&mut self, hits: u64) {
        self.segments.push(Segment { end: self.events.len(), hits });
    }

    pub(super) fn is_full(&self) -> bool {
        self.events.len() >= MOST_EVENTS - EVENTS_PER_SEGMENT || self.blocks.len() >= MOST_BLOCKS
    }

    /// Frees about half of the log, which must end with a segment. It returns how many of its oldest events it forgot.
    pub(super) fn make_room(&mut self, budget: usize) -> usize {
        self.spacing = self.next_spacing((budget / FEWEST_IN_A_BUDGET) as u64);
        self.retain(0);
        if self.events.len() <= MOST_EVENTS * 3 / 4 && self.blocks.len() <= MOST_BLOCKS * 3 / 4 {
            return 0;
        }
        let start = self.start_of_newer_half();
        self.has_lost_its_start = true;
        self.retain(start);
        start
    }

    /// The least that halves the log, or else the most that is allowed.
    fn next_spacing(&self, largest: u64) -> u64 {
        let (mut events, mut spacing) = (vec![0_u32; self.blocks.len()], self.spacing);
        self.events.iter().for_each(|event| events[usize::from(event.block)] += 1);
        while spacing < largest {
            let wider = (2 * spacing).max(OVERHEAD as u64).min(largest);
            let kept = self.blocks.iter().zip(&events).filter(|(block, _)| block.is_sampled(wider));
            let (blocks, events) = kept.fold((0, 0), |(blocks, sum), (_, &events)| (blocks + 1, sum + events as usize));
            if blocks < FEWEST_BLOCKS.min(self.blocks.len()) {
                break;
            }
            spacing = wider;
            if blocks <= MOST_BLOCKS / 2 && events <= MOST_EVENTS / 2 {
                break;
            }
        }
        spacing
    }

    /// The first end of a segment after which there are at most half as many events and blocks as the log may have.
    fn start_of_newer_half(&self) -> usize {
        let (mut is_seen, mut blocks) = (vec![false; self.blocks.len()], 0);
        let newer = self.events.iter().rev().take(MOST_EVENTS / 2).take_while(|event| {
            blocks += usize::from(!std::mem::replace(&mut is_seen[usize::from(event.block)], true));
            blocks <= MOST_BLOCKS / 2
        });
        let start = self.events.len() - newer.count();
        self.segments.iter().map(|segment| segment.end).find(|&end| end >= start).unwrap_or(self.events.len())
    }

    /// Keeps the events from `start` on whose blocks are sampled, and those blocks.
    fn retain(&mut self, start: usize) {
        let (old_blocks, mut kept, mut next) = (Vec::from_iter(self.blocks.drain(..)), 0, start);
        let mut new_places = vec![None; old_blocks.len()];
        self.segments.retain(|segment| segment.end > start);
        for segment in &mut self.segments {
            for position in std::mem::replace(&mut next, segment.end)..segment.end {
                let Event { block, access } = self.events[position];
                let (block, new_place) = (old_blocks[usize::from(block)], &mut new_places[usize::from(block)]);
                if block.is_sampled(self.spacing) {
                    let add = || (self.blocks.push(block), self.blocks.len() as u16 - 1).1;
                    self.events[kept] = Event { block: *new_place.get_or_insert_with(add), access };
                    kept += 1;
                }
            }
            segment.end = kept;
        }
        self.events.truncate(kept);
        // Removing entries one by one would leave marks in the table, and make it grow.
        let places =
            Vec::from_iter(self.places.drain().filter_map(|(hash, old)| Some((hash, new_places[usize::from(old)]?))));
        self.places.extend(places);
    }
}

impl Block {
    fn is_sampled(self, spacing: u64) -> bool {
        is_sampled(self.hash, self.bytes as usize, spacing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: usize = 64 << 20;

    fn block(number: u32, bytes: f32) -> Block {
        let (hash, level, origin) = (number.wrapping_mul(0x9e37_79b9), StorageLevel::AUTO, Origin::Recomputable);
        Block { hash, dataset: 3, bytes, nanos: number as f32, overhead: None, level, origin, was_kept: true }
    }

    fn read_all(blocks: impl Iterator<Item = Block>) -> Sample {
        let mut sample = Sample::new();
        for block in blocks {
            if block.is_sampled(sample.spacing) {
                sample.add(block, Access::Miss);
            }
            if sample.has_full_segment() || sample.is_full() {
                sample.end_segment(0);
            }
            if sample.is_full() {
                sample.make_room(BUDGET);
            }
            assert!(sample.events.len() < MOST_EVENTS && sample.blocks.len() < MOST_BLOCKS);
        }
        sample
    }

    #[test]
    fn thinning_keeps_every_access_to_the_blocks_that_stay_and_every_large_block() {
        let size = |number: u32| if number.is_multiple_of(10_000) { 1e6 } else { 500.0 };
        let sample = read_all((0..3).flat_map(|_| 0..100_000).map(|number| block(number, size(number))));
        assert!(!sample.has_lost_its_start && sample.events.len() == 3 * sample.blocks.len());
        assert_eq!(sample.blocks.iter().filter(|block| block.bytes == 1e6).count(), 10);
        let expected = 100_000.0 * (500 + OVERHEAD) as f64 / sample.spacing as f64;
        assert!((sample.blocks.len() as f64 / expected - 1.0).abs() < 0.05);
    }

    #[test]
    fn a_log_that_cannot_be_thinned_keeps_its_newest_accesses_in_order() {
        for (count, distinct) in [(300_000, 10), (100_000, 100_000)] {
            let sample = read_all((0..count).map(|number| block(number % distinct, 1e6)));
            let logged = sample.events.iter().map(|event| sample.blocks[usize::from(event.block)].nanos as u32);
            let first = count - sample.events.len() as u32;
            assert!(sample.has_lost_its_start && sample.events.len() > 8000);
            assert!(logged.eq((first..count).map(|number| number % distinct)));
        }
    }
}
