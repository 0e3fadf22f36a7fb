mod checkpoints;
mod concurrency;
mod depth;
mod persistence;
#[cfg(feature = "object-store")]
mod proxy;
#[cfg(feature = "object-store")]
mod remote;
mod steps;

use std::sync::{Arc, Mutex};

use offheap::checkpoint::Checkpoints;
use offheap::{BlockManager, Dataset};
use tempfile::TempDir;

const MIB: usize = 1 << 20;

/// A store that spills to the folder and keeps its checkpoints there too.
fn store(memory: usize) -> (BlockManager, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let builder = BlockManager::builder().memory(memory).disk(folder.path().join("spill"), u64::MAX);
    (builder.checkpoints(Checkpoints::directory(folder.path().join("saved"))).build().unwrap(), folder)
}

/// The partitions that a source has computed.
#[derive(Clone, Default)]
struct Computed(Arc<Mutex<Vec<u32>>>);

impl Computed {
    fn note(&self, partition: u32) -> usize {
        let mut all = self.0.lock().unwrap();
        all.push(partition);
        all.iter().filter(|&&earlier| earlier == partition).count()
    }

    fn take(&self) -> Vec<u32> {
        let mut all = std::mem::take(&mut *self.0.lock().unwrap());
        all.sort();
        all
    }
}

/// The numbers below `partitions * len`, in order.
fn numbers(store: &BlockManager, partitions: u32, len: i64) -> (Dataset<i64>, Computed) {
    let computed = Computed::default();
    let noted = computed.clone();
    let produce = move |partition| {
        noted.note(partition);
        i64::from(partition) * len..i64::from(partition + 1) * len
    };
    (Dataset::from_fn(store, partitions, produce), computed)
}

fn pool(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}
