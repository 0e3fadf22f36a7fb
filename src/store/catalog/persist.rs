//! Keeping a persistent folder's index in step with the catalog.
//!
//! Each change is queued under the locks of the catalog's own change, so the index sees them in the same order. That
//! does no I/O. The caller commits the queue once it holds no lock.

use std::sync::Arc;

use crate::codec::Kind;
use crate::column::cursor::{Cursor, Decoded, require};
use crate::disk::{BlockEntry, IndexFile, KindEntry, Layout, Removal};
use crate::store::block::{Class, CopyView, Facts, NewEntry, RecordId};
use crate::store::types::{BlockId, DatasetId, Origin, StorageLevel};

use super::shared::{Catalog, Locked};

/// What a block's entry says besides where its bytes are.
pub(crate) struct Recorded {
    pub(crate) id: BlockId,
    pub(crate) level: StorageLevel,
    pub(crate) facts: Facts,
}

impl Recorded {
    /// The body of the entry.
    pub(crate) fn write(&self, origin: Origin, kind: &KindEntry, layout: Layout<'_>) -> Vec<u8> {
        let (mut body, is_irreplaceable) =
            (Vec::with_capacity(layout.bytes().len() + 48), origin == Origin::Irreplaceable);
        BlockEntry { is_irreplaceable, kind: kind.serial, layout, rest: &[self.level.to_byte()] }.write(&mut body);
        self.facts.write(layout, &mut body);
        self.id.write(&mut body);
        body
    }

    #[inline]
    pub(crate) fn read(entry: BlockEntry<'_>) -> Decoded<Self> {
        let input = &mut Cursor(entry.rest);
        let (level, facts) = (StorageLevel::on_disk_from_byte(input.byte()?)?, Facts::read(entry.layout, input)?);
        let id = BlockId::read(input)?;
        require(input.0.is_empty(), "an entry is too long").map(|()| Self { id, level, facts })
    }
}

/// Whether a block of this class that has no entry is noted in the index, so that its loss can be reported.
fn needs_note(class: &Class) -> bool {
    class.origin() == Origin::Irreplaceable
        && class.level.uses_disk()
        && class.dataset.as_ref().is_none_or(DatasetId::persists)
}

fn set_note(index: &IndexFile, copy: CopyView<'_>, is_set: bool) {
    if needs_note(copy.class) {
        index.set_note(copy.id().encoded(), is_set);
    }
}

fn rewrite_entry(index: &IndexFile, copy: CopyView<'_>) {
    if let Some(((file, slot), kind)) =
        copy.file().and_then(|file| Some((file, file.slot()?))).zip(copy.class.kind_entry.get())
    {
        let recorded = Recorded { id: copy.id(), level: copy.class.level, facts: copy.facts() };
        index.rewrite_block(slot, recorded.write(copy.class.origin(), kind, file.layout()));
    }
}

impl Catalog {
    /// The entry of a kind, if the last block that this thread's shard stored was of that kind.
    pub(crate) fn latest_kind_entry(&self, kind: &Kind<'_>) -> Option<Arc<KindEntry>> {
        let local = self.0.threads.local();
        let shard = self.0.lock_own(&local).read_only();
        let class = shard.queues.latest().filter(|class| class.kind.equals(kind));
        class?.kind_entry.get().cloned()
    }
}

impl Locked<'_> {
    /// For the first copy of a block, which has just been stored.
    #[inline]
    pub(super) fn record_new_block(&self, id: RecordId, entry: Option<NewEntry>) {
        match (&self.shared.index_file, entry) {
            (None, _) => {}
            (Some(index), None) => set_note(index, self.heap.view(id), true),
            (Some(index), Some(entry)) => self.add_entry(index, id, entry),
        }
    }

    /// For the file of a block that was only in memory.
    pub(super) fn record_spill(&self, id: RecordId, entry: Option<NewEntry>) {
        if let Some((index, entry)) = self.shared.index_file.as_ref().zip(entry) {
            self.add_entry(index, id, entry);
            set_note(index, self.heap.view(id), false);
        }
    }

    /// For a copy that has just been evicted.
    #[inline]
    pub(super) fn record_eviction(&self, id: RecordId) {
        let Some(index) = &self.shared.index_file else { return };
        let copy = self.heap.view(id);
        if let Some(slot) = copy.file().and_then(|file| file.slot()) {
            let is_recomputable = copy.class.origin() == Origin::Recomputable;
            index.remove_block(
                slot,
                if is_recomputable { Removal::Evicted(copy.record.hash()) } else { Removal::Irreplaceable },
            );
            // An irreplaceable block loses its file only to damage, and only if it is in memory too.
            set_note(index, copy, true);
        }
    }

    /// For the copies of a block that is about to be removed.
    #[inline]
    pub(super) fn record_removal(&self, id: RecordId, twin: Option<RecordId>) {
        let Some(index) = &self.shared.index_file else { return };
        let copy = self.heap.view(id);
        match [Some(id), twin].into_iter().flatten().find_map(|id| self.heap.view(id).file()?.slot()) {
            Some(slot) if copy.class.origin() == Origin::Recomputable => {
                index.remove_block(slot, Removal::Recomputable)
            }
            Some(slot) => index.remove_block(slot, Removal::Irreplaceable),
            None => set_note(index, copy, false),
        }
    }

    /// Calls `change`, which makes an irreplaceable class recomputable, and records that for each of its `records`.
    pub(super) fn record_change_of_origin(&self, records: &[RecordId], change: impl FnOnce()) {
        let copies = || records.iter().map(|&id| self.heap.view(id));
        let Some(index) = &self.shared.index_file else { return change() };
        copies().for_each(|copy| set_note(index, copy, false));
        change();
        copies().for_each(|copy| rewrite_entry(index, copy));
    }

    fn add_entry(&self, index: &IndexFile, id: RecordId, NewEntry { slot, body, is_irreplaceable, kind }: NewEntry) {
        let copy = self.heap.view(id);
        copy.class.kind_entry.get_or_init(|| kind);
        slot.fill(body);
        if is_irreplaceable && copy.class.origin() == Origin::Recomputable {
            rewrite_entry(index, copy);
        }
    }
}
