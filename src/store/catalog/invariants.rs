//! A check that the index, the queues and the counts agree, for this project's tests and fuzz targets.

use std::sync::atomic::Ordering::Relaxed;

use crate::store::block::{Flag, RECORD_BYTES};

use super::order::queue_for;
use super::shared::Catalog;

impl Catalog {
    /// Panics if they do not. It returns what the blocks take in memory, their records aside, and on disk.
    pub(crate) fn check_invariants(&self) -> (usize, u64) {
        let (shared, local) = (&*self.0, self.0.threads.local());
        let (mut records, mut in_memory, mut on_disk, mut file_bookkeeping) = (0, 0, 0, 0);
        let shards = shared.lock_all(&local).read_only();
        for shard in &shards.0 {
            let (mut blocks, mut parked, mut window) = (0, 0, 0);
            for (record, queue) in
                shard.queues.classes().flat_map(|class| shard.queues.records_of(&shared.records, class.number))
            {
                let copy = shard.heap.view(record);
                let (id, has) = (copy.id(), |flag| copy.state.has(flag));
                let (key, level) = (self.key(&id), copy.class.level);
                let mut partition = shared.index.lock(key.short_hash());
                let indexed = partition.find(key.short_hash(), |indexed| (indexed == record).then_some(()));
                assert!(indexed.and(partition.pin_either(&key)).is_some(), "the index is wrong about {id}");
                assert!(!partition.fills().contains(key.hash, &id), "{id} is both stored and being filled");
                assert_eq!(queue, queue_for(copy) as usize, "{id} is in the wrong queue");
                assert!(
                    if has(Flag::OnDisk) { level.uses_disk() } else { level.uses_memory() },
                    "{id} is placed against its level"
                );
                assert_eq!(has(Flag::Auto), level.is_auto(), "{id} has a history against its level");
                let twin_items = shard.twin_of(&partition, record).map(|twin| shard.heap.view(twin).items());
                assert_eq!(twin_items, has(Flag::HasTwin).then(|| copy.items()), "the copies of {id} differ");
                (records, blocks) = (records + 1, blocks + usize::from(copy.is_first_copy()));
                parked += usize::from(has(Flag::Parked));
                window += if has(Flag::InWindow) { copy.facts().memory_bytes } else { 0 };
                file_bookkeeping += if has(Flag::OnDisk) { copy.charged_bytes() } else { 0 };
                in_memory += copy.charged_bytes() - RECORD_BYTES;
                on_disk += copy.disk_bytes();
            }
            assert_eq!((blocks, parked, window), (shard.blocks, shard.parked, shard.window.bytes));
        }
        assert_eq!(records, shared.index.partitions().map(|partition| partition.len()).sum::<usize>());
        assert_eq!(file_bookkeeping, shared.system_heap.file_bytes.load(Relaxed));
        (in_memory, on_disk)
    }
}
