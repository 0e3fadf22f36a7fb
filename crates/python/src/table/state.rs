//! One table: which partitions it has, and who is loading which.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use offheap::{BlockId, BlockManager, DatasetId, Origin, StorageLevel};
use parking_lot::{Condvar, Mutex};
use pyo3::PyResult;

use crate::base::engine::Engine;
use crate::base::errors::{ClosedError, ProducerError};
use crate::base::interrupts::{Interrupts, PERIOD};
use crate::columns::layout::Layout;

use super::partition::{Block, Partition};
use super::records::{self, Identity, Record};

/// The datasets of tables in a persistent folder start with this, and no others do.
pub(super) const PREFIX: &str = "table: ";

pub(crate) struct Table {
    pub(crate) engine: Arc<Engine>,
    pub(crate) level: StorageLevel,
    /// How many partitions it has, if it is lazy. Otherwise it is irreplaceable.
    pub(crate) lazy_count: Option<usize>,
    /// A lazy table has none until its first partition is loaded.
    pub(crate) layout: OnceLock<Arc<Layout>>,
    pub(super) dataset: DatasetId,
    /// Set if it outlives the process.
    pub(super) identity: Option<Identity>,
    state: Mutex<State>,
    load_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// A lazy partition stays here after its blocks are dropped, so that its rows can still be counted.
    partitions: BTreeMap<usize, Arc<Partition>>,
    loaders: HashMap<usize, ThreadId>,
    /// Why it can no longer be read.
    end: Option<&'static str>,
}

/// The right to load one partition.
pub(super) struct Load<'a> {
    table: &'a Table,
    index: usize,
}

impl Table {
    pub(super) fn new(
        engine: &Arc<Engine>,
        name: Option<&str>,
        number: Option<u64>,
        level: StorageLevel,
        lazy_count: Option<usize>,
    ) -> Arc<Self> {
        let identity = name.zip(number).map(|(name, number)| Identity { name: name.to_owned(), number });
        let dataset = match &identity {
            Some(Identity { name, number }) => DatasetId::named(format!("{PREFIX}{name}#{number}")),
            None => DatasetId::temporary(name.unwrap_or("table")),
        };
        let (engine, layout, state, load_ended) =
            (Arc::clone(engine), OnceLock::new(), Mutex::default(), Condvar::new());
        Arc::new(Self { engine, level, lazy_count, layout, dataset, identity, state, load_ended })
    }

    pub(super) fn origin(&self) -> Origin {
        if self.lazy_count.is_some() { Origin::Recomputable } else { Origin::Irreplaceable }
    }

    pub(super) fn id(&self, Block(partition, number): Block) -> BlockId {
        self.dataset.key(format!("{partition}.{number}"))
    }

    /// The store, unless it or the table has ended.
    pub(crate) fn manager(&self) -> PyResult<BlockManager> {
        let manager = self.engine.manager()?;
        self.state.lock().end.map_or(Ok(manager), |end| Err(ClosedError::new_err(format!("the table was {end}"))))
    }

    pub(crate) fn count(&self) -> usize {
        self.lazy_count.unwrap_or_else(|| self.state.lock().partitions.len())
    }

    pub(crate) fn known_rows(&self) -> usize {
        self.state.lock().partitions.values().map(|partition| partition.rows).sum()
    }

    /// `None` while it is being loaded, since its blocks may then be of either version.
    pub(super) fn partition(&self, index: usize) -> Option<Arc<Partition>> {
        let state = self.state.lock();
        state.partitions.get(&index).filter(|_| !state.loaders.contains_key(&index)).cloned()
    }

    pub(super) fn is_stored(&self, manager: &BlockManager, partition: &Partition) -> bool {
        partition.blocks().all(|block| manager.status(&self.id(block)).is_some())
    }

    pub(super) fn add(&self, partitions: BTreeMap<usize, Arc<Partition>>) {
        self.state.lock().partitions.extend(partitions);
    }

    /// Records partitions whose blocks are on disk, if the table outlives the process.
    pub(super) fn record(&self, layout: &Layout, partitions: &BTreeMap<usize, Arc<Partition>>) -> PyResult<()> {
        let Some(identity) = self.identity.clone() else { return Ok(()) };
        let (level, partitions) = (self.level.to_string(), partitions.clone());
        Record { identity, level, lazy_count: self.lazy_count, partitions }.write(&self.manager()?, &layout.schema)
    }

    /// Waits for its turn to load a partition that was `seen` to be missing. `None` if another has loaded it since.
    pub(super) fn claim(
        &self,
        index: usize,
        seen: Option<&Arc<Partition>>,
        interrupts: &mut Interrupts,
    ) -> PyResult<Option<Load<'_>>> {
        let this_thread = thread::current().id();
        loop {
            let mut state = self.state.lock();
            match state.loaders.get(&index) {
                Some(&loader) if loader == this_thread => {
                    return Err(ProducerError::new_err(format!("partition {index} is needed to compute itself")));
                }
                Some(_) => _ = self.load_ended.wait_for(&mut state, PERIOD),
                None if state.partitions.get(&index).map(Arc::as_ptr) != seen.map(Arc::as_ptr) => return Ok(None),
                None => {
                    state.loaders.insert(index, this_thread);
                    return Ok(Some(Load { table: self, index }));
                }
            }
            drop(state);
            interrupts.check()?;
        }
    }

    /// The record goes first, so that none ever describes blocks of another version.
    pub(super) fn remove_partition(&self, manager: &BlockManager, index: usize, partition: &Partition) {
        self.identity.iter().for_each(|table| _ = manager.remove(&records::id(table, index)));
        // Removing a block that was dropped would make the store forget it, and not count its recompute.
        let stored = partition.blocks().map(|block| self.id(block)).filter(|id| manager.status(id).is_some());
        stored.for_each(|id| _ = manager.remove(&id));
    }

    /// A table of a closed store is gone already, unless it is in a persistent folder.
    pub(crate) fn unpersist(&self) -> PyResult<()> {
        if self.identity.is_some() {
            self.engine.manager()?;
        }
        self.end("unpersisted");
        Ok(())
    }

    /// Removes all that it has stored. Later reads say that it was `why`.
    pub(super) fn end(&self, why: &'static str) {
        let recorded: Vec<usize> = {
            let mut state = self.state.lock();
            state.end.get_or_insert(why);
            if self.lazy_count.is_some() { state.partitions.keys().copied().collect() } else { vec![0] }
        };
        let Ok(manager) = self.engine.manager() else { return };
        if let Some(table) = &self.identity {
            recorded.into_iter().for_each(|index| _ = manager.remove(&records::id(table, index)));
        }
        manager.remove_dataset(&self.dataset);
        offheap::internals::release_idle_pages(&manager);
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if self.identity.is_none() {
            self.end("dropped");
        }
    }
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        let end = {
            let mut state = self.table.state.lock();
            state.loaders.remove(&self.index);
            state.end
        };
        self.table.load_ended.notify_all();
        // The load may have stored blocks after the table's others were removed.
        end.into_iter().for_each(|why| self.table.end(why));
    }
}
