//! The allocator. It never touches the memory itself.
//!
//! It deals in positions: each region is given a range of them, whatever its address. Where the kernel maps a region
//! depends on the rest of the process, and must not decide which hole is filled, since that decides what is evicted.
//!
//! Each byte of a region is live, dirty (free, on a resident page) or clean (free, on a page that
//! the kernel has back). Clean ranges are whole pages. A page that is wholly dirty is idle: it is
//! kept for reuse, because faulting a page in costs several times more than filling it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::extents::Extents;
use super::region::{self, Region};

/// Every buffer starts at a multiple of this, and takes a multiple of it.
pub const ALIGNMENT: usize = 64;

const REGION_BYTES: usize = 64 << 20;

pub(super) struct Heap {
    page: usize,
    region_bytes: usize,
    /// By their first positions.
    regions: BTreeMap<usize, Region>,
    /// Each region's first position, by its first address.
    positions: BTreeMap<usize, usize>,
    /// Where the region that was mapped last ends, or 0.
    last_region_end: usize,
    dirty: Extents,
    clean: Extents,
    /// The idle pages of each dirty range that has some, as length and start.
    idle_runs: BTreeSet<(usize, usize)>,
    pub(super) idle: usize,
    pub(super) resident: usize,
    pub(super) live: usize,
}

/// Where a buffer would go.
pub(super) struct Plan {
    len: usize,
    site: Site,
    /// The bytes of the pages that it would be the first live buffer on.
    pub(super) cost: usize,
}

enum Site {
    Dirty(usize),
    /// From `start`, which may be in a dirty range just before, into `clean`.
    Clean {
        start: usize,
        clean: Range<usize>,
    },
    NewRegion,
}

impl Heap {
    pub(super) fn new(limit: usize) -> Self {
        let mut heap = Self {
            page: region::page_size(),
            region_bytes: 0,
            regions: BTreeMap::new(),
            positions: BTreeMap::new(),
            last_region_end: 0,
            dirty: Extents::default(),
            clean: Extents::default(),
            idle_runs: BTreeSet::new(),
            idle: 0,
            resident: 0,
            live: 0,
        };
        heap.size_regions_for(limit);
        heap
    }

    pub(super) fn size_regions_for(&mut self, limit: usize) {
        self.region_bytes = self.page_up(limit.min(REGION_BYTES));
    }

    /// The bytes of all pages that hold part of a live buffer.
    pub(super) fn held(&self) -> usize {
        self.resident - self.idle
    }

    /// Finds a place for `len` bytes, a multiple of [`ALIGNMENT`].
    pub(super) fn plan(&self, len: usize) -> Plan {
        if let Some(dirty) = self.dirty.best_fit(len) {
            let idle = self.whole_pages(&dirty);
            let cost = self.page_up(dirty.start + len).min(idle.end).saturating_sub(idle.start);
            return Plan { len, site: Site::Dirty(dirty.start), cost };
        }
        let Some(clean) = self.clean.best_fit(len) else {
            return Plan { len, site: Site::NewRegion, cost: self.page_up(len) };
        };
        let start = self.dirty.containing(clean.start - 1).map_or(clean.start, |dirty| dirty.start);
        Plan { len, site: Site::Clean { start, clean }, cost: self.page_up(start + len) - self.page_up(start) }
    }

    /// The length of the longest free range on resident pages that is shorter than `pages` pages.
    #[cfg(feature = "store")]
    pub(super) fn longest_hole(&self, pages: usize) -> Option<usize> {
        self.dirty.longest_below(pages * self.page)
    }

    pub(super) fn allocate(&mut self, Plan { len, site, .. }: Plan) -> io::Result<NonNull<u8>> {
        let start = match site {
            Site::Dirty(start) => start,
            Site::Clean { start, clean } => {
                self.clean.remove(&clean);
                self.make_resident(clean, start + len);
                start
            }
            Site::NewRegion => {
                self.trim_last_huge_page()?;
                // Huge pages fault in up to 2 MiB beyond what is counted, which a small limit cannot spare.
                let region = Region::map(self.page_up(len).max(self.region_bytes), self.region_bytes == REGION_BYTES)?;
                let range = self.unused_positions(region.range().len());
                self.positions.insert(region.range().start, range.start);
                self.regions.insert(range.start, region);
                self.last_region_end = range.end;
                self.make_resident(range.clone(), range.start + len);
                range.start
            }
        };
        self.take_dirty(start..start + len);
        self.live += len;
        let (region, addresses) = self.locate(&(start..start + len));
        Ok(region.pointer_to(addresses.start))
    }

    pub(super) fn free(&mut self, addresses: Range<usize>) {
        let (first_address, first) = self.positions.range(..=addresses.start).next_back().expect("it is in a region");
        let start = first + (addresses.start - first_address);
        self.live -= addresses.len();
        self.add_dirty(start..start + addresses.len());
    }

    /// Gives the kernel at least `bytes` of idle pages, or all there are. Short runs go first,
    /// since they are the least likely to be reused.
    pub(super) fn purge(&mut self, bytes: usize) -> io::Result<()> {
        let target = self.idle.saturating_sub(bytes);
        while let Some(&(len, start)) = self.idle_runs.first().filter(|_| self.idle > target) {
            let run = start + len - self.page_up(self.idle - target).min(len)..start + len;
            self.discard(&run)?;
            self.take_dirty(run.clone());
            self.resident -= run.len();
            let clean = self.clean.absorb_neighbours(run, |_| {});
            let (region, addresses) = self.locate(&clean);
            if region.range() == addresses {
                self.positions.remove(&addresses.start);
                self.regions.remove(&clean.start);
            } else {
                self.clean.insert(&clean);
            }
        }
        Ok(())
    }

    /// The huge page in which a region's used part ends is resident whole, but counted only in part. That is
    /// allowed for the newest region alone, so the rest of it is given back before another region is mapped.
    fn trim_last_huge_page(&mut self) -> io::Result<()> {
        match self.last_region_end.checked_sub(1).and_then(|last| self.clean.containing(last)) {
            Some(unused) => self.discard(&unused),
            None => Ok(()),
        }
    }

    /// Turns the start of a clean range, which is in no set, dirty as far as `end`.
    fn make_resident(&mut self, clean: Range<usize>, end: usize) {
        let end = self.page_up(end);
        self.clean.insert(&(end..clean.end));
        self.resident += end - clean.start;
        self.add_dirty(clean.start..end);
    }

    fn add_dirty(&mut self, range: Range<usize>) {
        let mut neighbours = [0..0, 0..0];
        let merged = self
            .dirty
            .absorb_neighbours(range.clone(), |old| neighbours[usize::from(old.start > range.start)] = old.clone());
        neighbours.iter().for_each(|old| self.forget_idle(old));
        self.insert_dirty(merged);
    }

    fn take_dirty(&mut self, range: Range<usize>) {
        let dirty = self.dirty.containing(range.start).expect("the range is dirty");
        self.dirty.remove(&dirty);
        self.forget_idle(&dirty);
        self.insert_dirty(dirty.start..range.start);
        self.insert_dirty(range.end..dirty.end);
    }

    fn insert_dirty(&mut self, range: Range<usize>) {
        self.dirty.insert(&range);
        let idle = self.whole_pages(&range);
        if !idle.is_empty() {
            self.idle += idle.len();
            self.idle_runs.insert((idle.len(), idle.start));
        }
    }

    fn forget_idle(&mut self, dirty: &Range<usize>) {
        let idle = self.whole_pages(dirty);
        if !idle.is_empty() {
            self.idle -= idle.len();
            self.idle_runs.remove(&(idle.len(), idle.start));
        }
    }

    /// The lowest range of this length that is at least a page away from every region, so that free ranges of two
    /// regions never merge.
    fn unused_positions(&self, len: usize) -> Range<usize> {
        let mut start = self.page;
        for (&first, region) in &self.regions {
            if start + len < first {
                break;
            }
            start = first + region.range().len() + self.page;
        }
        start..start + len
    }

    /// The region that holds these positions, and their addresses.
    fn locate(&mut self, range: &Range<usize>) -> (&mut Region, Range<usize>) {
        let (first, region) = self.regions.range_mut(..=range.start).next_back().expect("it is in a region");
        let start = region.range().start + (range.start - first);
        (region, start..start + range.len())
    }

    fn discard(&mut self, pages: &Range<usize>) -> io::Result<()> {
        let (region, addresses) = self.locate(pages);
        region.discard(&addresses)
    }

    fn whole_pages(&self, range: &Range<usize>) -> Range<usize> {
        self.page_up(range.start)..range.end & !(self.page - 1)
    }

    fn page_up(&self, position: usize) -> usize {
        (position + self.page - 1) & !(self.page - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_equal_holes_the_older_regions_is_filled_wherever_the_regions_lie() {
        const HALF: usize = 1 << 20;
        for is_second_above in [false, true] {
            let mut heap = Heap::new(2 * HALF);
            let allocate = |heap: &mut Heap| heap.allocate(heap.plan(HALF)).unwrap().addr().get();
            // Linux maps from the top down, so the second region goes where this one was if it is dropped.
            let mut placeholder = Some(Region::map(2 * HALF, false).unwrap());
            let first = [allocate(&mut heap), allocate(&mut heap)];
            placeholder.take_if(|_| is_second_above);
            let second = [allocate(&mut heap), allocate(&mut heap)];
            [first[0], second[0]].into_iter().for_each(|start| heap.free(start..start + HALF));
            assert_eq!(allocate(&mut heap), first[0]);
        }
    }
}
