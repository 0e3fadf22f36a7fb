//! The free room in the index.

use std::sync::{Arc, Mutex, PoisonError};

use crate::disk::os::{DiskFile, IoFailure, PAGE, file_size_limit};
use crate::disk::space::{Allocator, Extent, Holes, Reach};

/// The index grows by a quarter, up to this much at a time.
const LARGEST_STEP: u64 = 256 << 10;
static ZEROS: [u8; 64 << 10] = [0; _];

pub(super) struct Slots {
    pub(super) holes: Holes,
    /// The folder has been handed on.
    pub(super) is_shut: bool,
    len: u64,
    /// The index shares the quota with the regions.
    allocator: Arc<Mutex<Allocator>>,
}

pub(super) fn write_zeros(index: &DiskFile, range: Extent) -> Result<(), IoFailure> {
    let mut starts = (range.address..range.end()).step_by(ZEROS.len());
    starts.try_for_each(|start| index.write(&ZEROS[..ZEROS.len().min((range.end() - start) as usize)], start))
}

impl Slots {
    pub(super) fn new(allocator: Arc<Mutex<Allocator>>) -> Self {
        Self { holes: Holes::default(), is_shut: false, len: 0, allocator }
    }

    /// The quota is also charged a page for the header.
    pub(super) fn set_len(&mut self, len: u64) {
        self.len = len;
        self.allocator.lock().unwrap_or_else(PoisonError::into_inner).set_index_len(PAGE + len);
    }

    /// `None` if the quota has no room. New slots are filled with zeros at once, so that a full disk shows here, and
    /// not when an entry is written or wiped.
    pub(super) fn allocate(&mut self, index: &DiskFile, len: u64, reach: Reach) -> Result<Option<Extent>, IoFailure> {
        let slot = match self.holes.best_fit(len) {
            Some(hole) => hole.split_at(len).0,
            None => {
                let slot = Extent { address: self.len - self.holes.free_before(self.len, len).min(len), len };
                if slot.end() > self.len && !self.grow(index, slot.end().next_multiple_of(PAGE), reach)? {
                    return Ok(None);
                }
                slot
            }
        };
        self.holes.take(slot);
        Ok(Some(slot))
    }

    /// Gives the quota back the end of the index, once that is free and half of it. If that fails, the room stays free.
    pub(super) fn trim(&mut self, index: &DiskFile) {
        let len = (self.len - self.holes.free_before(self.len, u64::MAX)).next_multiple_of(PAGE);
        if len <= self.len / 2 && index.truncate(len).is_ok() {
            self.holes.take(Extent::between(len, self.len));
            self.set_len(len);
        }
    }

    fn grow(&mut self, index: &DiskFile, least: u64, reach: Reach) -> Result<bool, IoFailure> {
        let most = (self.len + (self.len / 4).min(LARGEST_STEP)).max(least).min(file_size_limit()) / PAGE * PAGE;
        let granted =
            self.allocator.lock().unwrap_or_else(PoisonError::into_inner).grow_index(PAGE + least..PAGE + most, reach);
        let Some(added) = granted.map(|len| Extent::between(self.len, len - PAGE)) else { return Ok(false) };
        write_zeros(index, added)?;
        self.holes.insert(added);
        self.len = added.end();
        Ok(true)
    }
}
