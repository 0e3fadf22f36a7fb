//! Telling the sampler of the budget curve about reads and fills.
//!
//! A record at a named level carries a mark while its block may be sampled, so a hit on any other does nothing more.

use crate::store::block::{CopyView, Flag, Key, Pin, RecordId};
use crate::store::curve::{Access, Block, Conditions, Estimator, Totals, dataset_tag};
use crate::store::policy::Cost;
use crate::store::types::{DatasetId, Origin};

use super::run::Run;
use super::shared::{Catalog, Locked, Shared};

impl Catalog {
    pub(crate) fn estimator(&self, conditions: Conditions) -> Estimator {
        Estimator::new(self.0.sampler.snapshot(&*self.0), conditions)
    }

    /// What the sample calls a dataset.
    pub(crate) fn dataset_tag(&self, dataset: Option<&DatasetId>) -> u32 {
        dataset_tag(dataset.map(|_| self.0.dataset_hash(dataset)))
    }

    /// The cost is that of the whole block, even if its run did not reach the end.
    pub(crate) fn sample_not_kept(&self, key: &Key<'_>, run: Run, Cost { nanos, bytes }: Cost) {
        let (shared, hash) = (&*self.0, key.short_hash());
        if (run.level.uses_memory() || run.level.uses_disk()) && shared.sampler.samples(hash, bytes as usize) {
            let block = Block {
                hash,
                dataset: self.dataset_tag(key.id.dataset()),
                bytes: bytes as f32,
                nanos: nanos as f32,
                level: run.level.in_store(shared.disk.is_some()),
                origin: Origin::Recomputable,
                overhead: None,
                was_kept: false,
            };
            shared.sampler.note_fill(block, run.is_for_read, shared);
        }
    }
}

impl Shared {
    /// Logs a hit on a block that may be sampled. If it turns out not to be, its mark is cleared.
    #[inline(never)]
    pub(super) fn sample_hit(&self, pin: &Pin) {
        let (record, state) = (pin.record(), pin.record().state());
        let access = if state.has(Flag::OnDisk) { Access::DiskHit } else { Access::MemoryHit };
        let describe_or_unmark =
            |copy: CopyView<'_>| self.describe_if_sampled(copy).or_else(|| (record.mark_sampled(false), None).1);
        let describe = || {
            if !state.has(Flag::Small) || state.has(Flag::Borrowed) {
                return describe_or_unmark(pin.view());
            }
            // A look through the pin would keep compaction from moving the cell for as long as the reader holds it.
            describe_or_unmark(self.try_peek(pin.class().shard)?.heap.view(self.id_of(record)))
        };
        self.sampler.note_hit((record.hash(), access), describe, self);
    }

    #[inline]
    fn describe_if_sampled(&self, copy: CopyView<'_>) -> Option<Block> {
        let (hash, facts, class) = (copy.record.hash(), copy.facts(), copy.class);
        self.sampler.samples(hash, facts.memory_bytes).then(|| Block {
            hash,
            dataset: dataset_tag(class.dataset.as_ref().map(|_| class.dataset_hash)),
            bytes: facts.memory_bytes as f32,
            nanos: Cost::new(facts.compute_time, 0).nanos as f32,
            level: class.level,
            origin: class.origin(),
            overhead: copy.file().is_none().then(|| (copy.charged_bytes() - copy.memory_bytes()) as f32),
            was_kept: true,
        })
    }
}

impl Locked<'_> {
    #[inline]
    pub(super) fn sample_fill(&self, id: RecordId, run: Run) {
        if let Some(block) = self.shared.describe_if_sampled(self.heap.view(id)) {
            self.heap.record(id).mark_sampled(true);
            self.shared.sampler.note_fill(block, run.is_for_read, self.shared);
        }
    }
}

impl Totals for Shared {
    fn hits(&self) -> u64 {
        let stats = self.threads.stats();
        stats.memory_hits + stats.disk_hits
    }

    fn budget(&self) -> usize {
        self.budget.limit()
    }
}
