//! The order of last use among simulated blocks, in which one dataset can be passed over in one step.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

/// Blocks and datasets are numbered from 0. A use appends an entry, and the block's older ones are dropped when they
/// reach the front.
pub(super) struct Lru {
    /// Each dataset's uses, as stamps and blocks.
    uses: Vec<VecDeque<(u32, u32)>>,
    /// Each dataset that has uses, under a stamp that is no later than its oldest.
    fronts: BinaryHeap<Reverse<(u32, usize)>>,
    /// Each block's latest stamp, or 0 if it is not here.
    stamps: Vec<u32>,
    clock: u32,
}

impl Lru {
    pub(super) fn new(blocks: usize, datasets: usize) -> Self {
        Self { uses: vec![VecDeque::new(); datasets], fronts: BinaryHeap::new(), stamps: vec![0; blocks], clock: 0 }
    }

    pub(super) fn contains(&self, block: usize) -> bool {
        self.stamps[block] != 0
    }

    /// Adds the block, or makes it the newest.
    pub(super) fn touch(&mut self, block: usize, dataset: usize) {
        self.clock += 1;
        self.stamps[block] = self.clock;
        if self.uses[dataset].is_empty() {
            self.fronts.push(Reverse((self.clock, dataset)));
        }
        self.uses[dataset].push_back((self.clock, block as u32));
    }

    /// Says whether the block was here.
    pub(super) fn remove(&mut self, block: usize) -> bool {
        std::mem::take(&mut self.stamps[block]) != 0
    }

    pub(super) fn oldest(&mut self, spared: Option<usize>) -> Option<usize> {
        let mut set_aside = None;
        let oldest = loop {
            let Some(mut front) = self.fronts.peek_mut() else { break None };
            let Reverse((listed, dataset)) = *front;
            if Some(dataset) == spared {
                set_aside = Some(PeekMut::pop(front));
                continue;
            }
            let uses = &mut self.uses[dataset];
            while uses.pop_front_if(|&mut (stamp, block)| self.stamps[block as usize] != stamp).is_some() {}
            match uses.front() {
                None => _ = PeekMut::pop(front),
                Some(&(stamp, block)) if stamp == listed => break Some(block as usize),
                Some(&(stamp, _)) => *front = Reverse((stamp, dataset)),
            }
        };
        self.fronts.extend(set_aside);
        oldest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_that_is_searched() {
        let (mut lru, mut list, mut random) = (Lru::new(20, 3), Vec::new(), fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let block = random.usize(..20);
            list.retain(|&other| other != block);
            if random.bool() {
                lru.touch(block, block % 3);
                list.push(block);
            } else {
                lru.remove(block);
            }
            let spared = random.bool().then(|| random.usize(..3));
            assert_eq!(lru.oldest(spared), list.iter().copied().find(|block| Some(block % 3) != spared));
        }
    }
}
