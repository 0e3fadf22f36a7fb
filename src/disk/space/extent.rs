//! A run of bytes in one file.

/// Extents start and end at multiples of this.
pub(in crate::disk) const GRANULE: u64 = 32;
/// The most region files that a store has.
pub(in crate::disk) const REGIONS: usize = 256;
/// An address is a region's number, and below it this many bits of offset.
pub(super) const OFFSET_BITS: u32 = 39;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Extent {
    pub(in crate::disk) address: u64,
    pub(in crate::disk) len: u64,
}

impl Extent {
    /// No region is longer. It is short of the next region's addresses, so extents of two regions never touch.
    pub(in crate::disk) const LONGEST_REGION: u64 = (1 << OFFSET_BITS) - (1 << 30);

    pub(in crate::disk) fn new(region: usize, offset: u64, len: u64) -> Self {
        Self { address: ((region as u64) << OFFSET_BITS) + offset, len }
    }

    pub(in crate::disk) fn between(address: u64, end: u64) -> Self {
        Self { address, len: end - address }
    }

    pub(in crate::disk) fn region(self) -> usize {
        (self.address >> OFFSET_BITS) as usize
    }

    pub(in crate::disk) fn offset(self) -> u64 {
        self.address & ((1 << OFFSET_BITS) - 1)
    }

    /// The address after its last byte.
    pub(in crate::disk) fn end(self) -> u64 {
        self.address + self.len
    }

    /// Its first `len` bytes, or all of them, and the rest.
    pub(in crate::disk) fn split_at(self, len: u64) -> (Self, Self) {
        let len = len.min(self.len);
        (Self { len, ..self }, Self::between(self.address + len, self.end()))
    }

    /// Adds it to the end of a list, as part of the last extent there if it follows that.
    pub(in crate::disk) fn append_to(self, extents: &mut Vec<Self>) {
        match extents.last_mut() {
            Some(last) if last.end() == self.address => last.len += self.len,
            _ if self.len == 0 => {}
            _ => extents.push(self),
        }
    }

    /// Its start and length in granules, for a store that keeps it in its own bytes.
    pub(crate) fn in_granules(self) -> (u64, u64) {
        (self.address / GRANULE, self.len / GRANULE)
    }

    pub(crate) fn of_granules(address: u64, len: u64) -> Self {
        Self { address: address * GRANULE, len: len * GRANULE }
    }
}
