//! Giving out extents of the regions.
//!
//! The lengths of all regions together stay within the quota, so the file system never gives more, however the free
//! bytes are scattered. A block that fits in no hole is cut into several extents, so none is ever moved, and the room
//! of any victim can be used at once.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::Loan;
use crate::disk::os::PAGE;

use super::extent::{Extent, GRANULE, REGIONS};
use super::holes::Holes;
use super::quota::Quota;

/// Free room goes back to the file system in aligned pieces of this length.
const TRIM_UNIT: u64 = 1 << 20;
/// An extent of this length costs little more to read than its share of a longer one would.
const LONG_EXTENT: u64 = 64 << 10;

pub(in crate::disk) struct Allocator {
    quota: Arc<Quota>,
    holes: Holes,
    /// Whole pages. A region's file is never longer.
    lens: Vec<u64>,
    total_len: u64,
    longest_region: u64,
    /// The regions before this one are those of the process that this one was forked from.
    first_own_region: usize,
    /// The addresses of the units that have become free since the last trim.
    untrimmed: BTreeSet<u64>,
    has_empty_region: bool,
    is_frozen: bool,
    holes_charge: Loan,
}

#[derive(Clone, Copy)]
pub(in crate::disk) struct Request {
    pub(in crate::disk) bytes: u64,
    /// What the block may yet need beyond that. It is given too if it costs nothing.
    pub(in crate::disk) extra: u64,
    /// The region to grow. File systems let one thread at a time write to a file, so each thread has its own.
    pub(in crate::disk) lane: usize,
    pub(in crate::disk) accepts_short_extents: bool,
}

/// How much of the quota the index may grow to take.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::disk) enum Reach {
    /// What is set aside for it.
    IndexShare,
    /// All that the regions have not taken.
    FreeRoom,
}

#[derive(Debug, PartialEq)]
pub(in crate::disk) enum Shortage {
    /// This many bytes must be freed first.
    Full(u64),
    /// There is room, but only in short extents.
    Fragmented,
}

/// What a region can give back to the file system.
pub(in crate::disk) struct Trim {
    pub(in crate::disk) new_len: Option<u64>,
    pub(in crate::disk) holes: Vec<Range<u64>>,
}

impl Allocator {
    pub(in crate::disk) fn new(quota: Arc<Quota>, file_size_limit: u64) -> Self {
        Self {
            quota,
            holes: Holes::default(),
            lens: Vec::new(),
            total_len: 0,
            // Under a limit of less than a page, writes fail and say why.
            longest_region: (file_size_limit.min(Extent::LONGEST_REGION) / PAGE * PAGE).max(PAGE),
            first_own_region: 0,
            untrimmed: BTreeSet::new(),
            has_empty_region: false,
            is_frozen: false,
            holes_charge: Loan::default(),
        }
    }

    /// Adds at least the bytes asked for to a block's `extents`, or none, and returns how many.
    pub(in crate::disk) fn allocate(&mut self, request: Request, extents: &mut Vec<Extent>) -> Result<u64, Shortage> {
        let (needed, free) = (request.bytes.next_multiple_of(GRANULE), self.holes.bytes() + self.room_to_grow());
        if needed > free {
            return Err(Shortage::Full(needed - free));
        }
        // Many writers may be open at once, and what they hold in advance must not fill the quota.
        let wanted = needed + request.extra.min((free - needed) / 64) / GRANULE * GRANULE;
        let in_place = extents.last().and_then(|last| self.at(last.end(), needed..wanted));
        let in_hole = || {
            // The rest of a region's last page is for the thread that grows it. Another would go on to grow it too.
            let is_usable = |hole: &Extent| hole.len >= PAGE || hole.offset() + hole.len < self.len_of(hole.region());
            let hole = self.holes.fitting(wanted).find(is_usable);
            let hole = hole.or_else(|| self.holes.longest().filter(|hole| hole.len >= needed && is_usable(hole)));
            hole.map(|hole| hole.split_at(wanted).0)
        };
        let at_end =
            || self.regions_from(request.lane).find_map(|region| self.at(self.tail(region, wanted), needed..wanted));
        if let Some(extent) = in_place.or_else(in_hole).or_else(at_end) {
            self.take(extent).append_to(extents);
            return Ok(extent.len);
        }
        let is_short = self.longest_free(request.lane).len < needed.min(LONG_EXTENT);
        if is_short && free - needed < self.quota.slack() && !request.accepts_short_extents {
            return Err(Shortage::Fragmented);
        }
        let mut left = needed;
        while left > 0 {
            let (extent, _) = self.longest_free(request.lane).split_at(left);
            self.take(extent).append_to(extents);
            left -= extent.len;
        }
        Ok(needed)
    }

    /// Ignores every later [`Allocator::free`], because the blocks are to outlive the store.
    pub(in crate::disk) fn freeze(&mut self) {
        self.is_frozen = true;
    }

    pub(in crate::disk) fn free(&mut self, extent: Extent) {
        if self.is_frozen {
            return;
        }
        self.quota.in_extents.fetch_sub(extent.len, Relaxed);
        if extent.region() < self.first_own_region {
            self.total_len -= extent.len;
            return;
        }
        let hole = self.holes.insert(extent);
        let first = hole.address.next_multiple_of(TRIM_UNIT).max(extent.address / TRIM_UNIT * TRIM_UNIT);
        let units = (first..extent.end()).step_by(TRIM_UNIT as usize);
        self.untrimmed.extend(units.filter(|unit| unit + TRIM_UNIT <= hole.end()));
        self.has_empty_region |= hole.offset() == 0 && hole.len == self.lens[extent.region()];
    }

    /// Takes back bytes that were never written, and so need no trim.
    pub(in crate::disk) fn free_unwritten(&mut self, extent: Extent) {
        if extent.region() < self.first_own_region {
            return self.free(extent);
        }
        self.quota.in_extents.fetch_sub(extent.len, Relaxed);
        self.holes.insert(extent);
    }

    /// Keeps as much of the budget as the free list takes, out of what it has and `offered`. Freeing cannot fail, so
    /// a new hole is paid for by the description of the block that left it.
    pub(in crate::disk) fn pay_for_holes(&mut self, offered: Loan) {
        self.holes_charge.merge(offered);
        // The hole at the end of each region is part of the store's fixed size.
        let holes = if self.holes.bytes() == self.total_len { 0 } else { self.holes.count() };
        let owed = holes.saturating_sub(self.lens.len()) * Holes::BYTES_PER_HOLE;
        drop(self.holes_charge.split(self.holes_charge.bytes().saturating_sub(owed)));
    }

    /// Whether to give room back now. Holes that are under an eighth of the files are kept, since at the quota they
    /// are about to be filled again.
    pub(in crate::disk) fn wants_trim(&mut self) -> bool {
        if self.holes.bytes() <= self.total_len / 8 {
            self.untrimmed.clear();
            return false;
        }
        std::mem::take(&mut self.has_empty_region) || !self.untrimmed.is_empty() || self.holes.bytes() == self.total_len
    }

    pub(in crate::disk) fn regions_to_trim(&self) -> Vec<usize> {
        let has_work = |&region: &usize| {
            let all = Extent::new(region, 0, Extent::LONGEST_REGION);
            self.shorter_len(region).is_some() || self.untrimmed.range(all.address..all.end()).next().is_some()
        };
        (self.first_own_region..self.lens.len()).filter(has_work).collect()
    }

    /// What is free may be given out meanwhile, so nothing must be written to the region until the trim is done.
    pub(in crate::disk) fn start_trim(&mut self, region: usize) -> Trim {
        let (new_len, all) = (self.shorter_len(region), Extent::new(region, 0, Extent::LONGEST_REGION));
        let mut runs = Vec::new();
        for address in self.untrimmed.extract_if(all.address..all.end(), |_| true) {
            let unit = Extent { address, len: TRIM_UNIT };
            if self.holes.free_from(address, TRIM_UNIT) >= TRIM_UNIT && new_len.is_none_or(|len| unit.offset() < len) {
                unit.append_to(&mut runs);
            }
        }
        Trim { new_len, holes: runs.into_iter().map(|run| run.offset()..run.offset() + run.len).collect() }
    }

    /// Notes that the region's file has been cut to `file_len`.
    pub(in crate::disk) fn finish_trim(&mut self, region: usize, file_len: u64) {
        let in_use = Extent { address: self.tail(region, u64::MAX), len: 0 }.offset().next_multiple_of(PAGE);
        let len = in_use.max(file_len);
        let cut = Extent::new(region, len, self.lens[region] - len);
        self.holes.take(cut);
        (self.lens[region], self.total_len) = (len, self.total_len - cut.len);
    }

    /// Adds a region that an earlier process left, as free.
    pub(in crate::disk) fn add_region(&mut self, region: usize, file_len: u64) {
        self.grow(region, file_len.min(Extent::LONGEST_REGION).next_multiple_of(PAGE));
    }

    /// Takes the extents of a block that an earlier process stored, unless some are in use or lie past their region.
    /// None may be empty.
    pub(in crate::disk) fn claim(&mut self, extents: impl Iterator<Item = Extent> + Clone) -> bool {
        for (count, extent) in extents.clone().enumerate() {
            if self.holes.free_from(extent.address, extent.len) < extent.len {
                extents.take(count).for_each(|taken| self.free_unwritten(taken));
                return false;
            }
            self.take(extent);
        }
        true
    }

    /// Lets the index be from `lens.start` to `lens.end` long, header included, and returns the most that fits.
    pub(in crate::disk) fn grow_index(&mut self, lens: Range<u64>, reach: Reach) -> Option<u64> {
        let share = if reach == Reach::IndexShare { self.quota.index_share } else { u64::MAX };
        let len = lens.end.min(share).min(self.quota.limit.saturating_sub(self.total_len) / PAGE * PAGE);
        (len >= lens.start).then(|| self.set_index_len(len)).map(|()| len)
    }

    pub(in crate::disk) fn set_index_len(&mut self, len: u64) {
        self.quota.in_index.store(len, Relaxed);
    }

    /// Gives out no more of the regions that exist, because they are the parent process's.
    pub(in crate::disk) fn disown_regions(&mut self) {
        (self.holes, self.untrimmed) = Default::default();
        self.first_own_region = self.lens.len();
        self.total_len = self.quota.in_extents.load(Relaxed);
    }

    pub(in crate::disk) fn is_own(&self, region: usize) -> bool {
        region >= self.first_own_region
    }

    /// The longest extent at `address` whose length is in `lens`, both ends included. It may reach past the region.
    fn at(&self, address: u64, lens: Range<u64>) -> Option<Extent> {
        let mut extent = Extent { address, len: self.holes.free_from(address, lens.end) };
        let region = Some(extent.region()).filter(|&region| self.is_own(region))?;
        if extent.offset() + extent.len == self.len_of(region) {
            extent.len += self.room_in(region);
        }
        (extent.len >= lens.start).then(|| extent.split_at(lens.end).0)
    }

    /// A long run of free bytes. It is empty only if there are none.
    fn longest_free(&self, lane: usize) -> Extent {
        let ends = self.regions_from(lane).map(|region| Extent::new(region, self.len_of(region), self.room_in(region)));
        ends.chain(self.holes.longest()).min_by_key(|extent| u64::MAX - extent.len).unwrap_or(Extent::between(0, 0))
    }

    /// Where the free bytes at the end of a region start, or at least `enough` of them.
    fn tail(&self, region: usize, enough: u64) -> u64 {
        let end = Extent::new(region, 0, self.len_of(region)).end();
        end - self.holes.free_before(end, enough)
    }

    /// The length that a region can be cut to, if that is worth a call.
    fn shorter_len(&self, region: usize) -> Option<u64> {
        let len = Extent { address: self.tail(region, u64::MAX), len: 0 }.offset().next_multiple_of(PAGE);
        (self.lens[region] - len >= if len == 0 { PAGE } else { TRIM_UNIT }).then_some(len)
    }

    fn take(&mut self, extent: Extent) -> Extent {
        let (region, end) = (extent.region(), extent.offset() + extent.len);
        if end > self.len_of(region) {
            self.grow(region, end.next_multiple_of(PAGE));
        }
        self.holes.take(extent);
        self.quota.in_extents.fetch_add(extent.len, Relaxed);
        extent
    }

    fn grow(&mut self, region: usize, len: u64) {
        self.lens.resize(self.lens.len().max(region + 1), 0);
        let added = Extent::new(region, self.lens[region], len - self.lens[region]);
        self.holes.insert(added);
        (self.lens[region], self.total_len) = (len, self.total_len + added.len);
    }

    fn regions_from(&self, lane: usize) -> impl Iterator<Item = usize> + use<> {
        let first = (self.first_own_region + lane).min(REGIONS);
        (first..REGIONS).chain(self.first_own_region..first)
    }

    fn len_of(&self, region: usize) -> u64 {
        self.lens.get(region).copied().unwrap_or(0)
    }

    fn room_in(&self, region: usize) -> u64 {
        self.room_in_quota().min(self.longest_region.saturating_sub(self.len_of(region)))
    }

    fn room_in_quota(&self) -> u64 {
        self.quota.for_regions().saturating_sub(self.total_len) / PAGE * PAGE
    }

    fn room_to_grow(&self) -> u64 {
        let unused = (REGIONS - self.lens.len()) as u64 * self.longest_region;
        let lens = &self.lens[self.first_own_region..];
        self.room_in_quota().min(unused + lens.iter().map(|&len| self.longest_region.saturating_sub(len)).sum::<u64>())
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn each_lane_grows_its_own_region() {
        let mut allocator = Allocator::new(Arc::new(Quota::new(u64::MAX, false)), u64::MAX);
        for lane in [0, 1, 1, 0, 1, 0] {
            let mut extents = Vec::new();
            for bytes in [64, 100_000] {
                allocator
                    .allocate(Request { bytes, extra: 0, lane, accepts_short_extents: false }, &mut extents)
                    .unwrap();
            }
            assert!(extents.iter().map(|extent| extent.region()).eq([lane]));
        }
    }

    #[test]
    fn blocks_never_overlap_and_are_refused_only_when_too_little_is_free() {
        for (limit, file_size_limit) in [(20_000, u64::MAX), (3 << 20, u64::MAX), (3 << 20, 100_000)] {
            let quota = Arc::new(Quota::new(limit, false));
            let mut allocator = Allocator::new(Arc::clone(&quota), file_size_limit);
            let (mut random, mut blocks) = (fastrand::Rng::with_seed(limit), vec![Vec::new(); 40]);
            for _ in 0..4000 {
                let (block, bytes) =
                    (&mut blocks[random.usize(..40)], 1 + (random.u64(..limit / 2) >> random.u8(..12)));
                let request = Request { bytes, extra: bytes, lane: random.usize(..3), accepts_short_extents: true };
                let free = quota.for_regions() - quota.used();
                if random.u8(..3) == 0 {
                    block.drain(..).for_each(|extent| allocator.free(extent));
                    for region in allocator.regions_to_trim() {
                        allocator
                            .start_trim(region)
                            .new_len
                            .into_iter()
                            .for_each(|len| allocator.finish_trim(region, len));
                    }
                } else {
                    assert_eq!(allocator.allocate(request, block).is_ok_and(|given| given >= bytes), bytes <= free);
                }
                let mut all = blocks.concat();
                all.sort();
                assert!(all.windows(2).all(|pair| pair[0].end() <= pair[1].address));
                assert!(all.iter().all(|extent| extent.offset() + extent.len <= allocator.lens[extent.region()]));
                assert_eq!(all.iter().map(|extent| extent.len).sum::<u64>(), quota.used());
                assert_eq!(allocator.lens.iter().sum::<u64>(), quota.used() + allocator.holes.bytes());
                assert!(allocator.total_len <= limit && allocator.lens.iter().all(|&len| len <= file_size_limit));
            }
        }
    }
}
