//! Giving back the room that freed small blocks leave among those that stay, by moving those together.
//!
//! Without it a large block could have that room only by evicting every block on a page.

use super::shared::Locked;

/// The usual pass gives up after this many spans in a row that it could not shorten.
const MAX_FRUITLESS_SPANS: usize = 4;

impl Locked<'_> {
    /// The holes among small values that compacting has not already failed to close.
    #[inline]
    pub(super) fn loose_bytes(&mut self) -> usize {
        let free = self.heap.cells().free_bytes();
        self.stuck.cell_bytes = self.stuck.cell_bytes.min(free);
        free - self.stuck.cell_bytes
    }

    /// Gives the arena about `bytes`, if there is a span's worth of holes, and returns how much it gave.
    pub(super) fn compact(&mut self, bytes: usize) -> usize {
        let (mut released, mut fruitless) = (self.compact_records(self.blocks / 1024), 0);
        while released < bytes && self.loose_bytes() >= self.shared.sizes.span {
            let gain = self.heap.compact_next_span().map_or(0, |compacted| compacted.released_bytes);
            (released, fruitless) = (released + gain, if gain == 0 { fruitless + 1 } else { 0 });
            if fruitless == MAX_FRUITLESS_SPANS {
                self.stuck.cell_bytes = self.heap.cells().free_bytes();
            }
        }
        released
    }

    /// The same, but it tries every span, however few the holes are.
    pub(super) fn compact_thoroughly(&mut self, bytes: usize) -> usize {
        self.stuck.record_pages = 0;
        let (mut released, mut met_pin, free) = (self.compact_records(0), false, self.heap.cells().free_bytes());
        self.stuck.cell_bytes_after_full_pass = self.stuck.cell_bytes_after_full_pass.min(free);
        if free - self.stuck.cell_bytes_after_full_pass < self.shared.records.page_bytes() {
            return released;
        }
        for _ in 0..self.heap.cells().span_count() {
            let Some(compacted) = self.heap.compact_next_span().filter(|_| released < bytes) else { return released };
            (released, met_pin) = (released + compacted.released_bytes, met_pin || compacted.met_cell_in_use);
        }
        // What a pin held in place may be free to move the next time.
        if !met_pin {
            self.stuck.cell_bytes_after_full_pass = self.heap.cells().free_bytes();
        }
        released
    }

    /// Moves records from the highest pages to the lowest, if that would empty more than `slack` pages and one more.
    fn compact_records(&mut self, slack: usize) -> usize {
        self.heap.settle();
        let (shared, spare) = (self.shared, self.heap.spare_record_pages());
        self.stuck.record_pages = self.stuck.record_pages.min(spare);
        if spare < self.stuck.record_pages + slack + 2 {
            return 0;
        }
        for page in self.heap.sparse_record_pages() {
            for old in self.heap.neighbours(page).collect::<Vec<_>>() {
                if self.heap.has_free_record_below(old) {
                    let (hash, class, shard) = (self.heap.record(old).hash(), self.class_of(old), &mut **self);
                    // It is locked first, since a lookup that holds this lock would wait for the move to end.
                    let mut partition = shared.index.lock(hash);
                    shard.heap.move_record(old, |records, new| {
                        shard.queues.renumber(records, class, old, new);
                        partition.renumber(hash, old, new);
                    });
                }
            }
        }
        self.stuck.record_pages = self.heap.spare_record_pages();
        (spare - self.stuck.record_pages) * shared.records.page_bytes()
    }
}
