//! Making tables, and finding those that have a name, in this process or from a persistent folder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use offheap::{BlockManager, DatasetId, StorageLevel};
use parking_lot::Mutex;
use pyo3::PyResult;
use pyo3::exceptions::PyValueError;

use crate::base::engine::Engine;
use crate::base::errors::raised;
use crate::columns::layout::Layout;

use super::fill::{Producer, fill};
use super::records::{self, Record};
use super::state::{PREFIX, Table};

pub(crate) struct Tables {
    pub(crate) engine: Arc<Engine>,
    named: Mutex<BTreeMap<String, Arc<Table>>>,
    /// The number of the next table that outlives the process. `None` unless the folder is persistent.
    next_number: Option<AtomicU64>,
}

impl Tables {
    /// Also gives a description of each irreplaceable thing that the folder has lost.
    pub(crate) fn open(engine: Arc<Engine>) -> PyResult<(Self, BTreeSet<String>)> {
        let manager = engine.manager()?;
        let mut tables = Self { engine, named: Mutex::default(), next_number: None };
        let lost = if manager.recovery().is_some() { tables.restore(&manager)? } else { BTreeSet::new() };
        Ok((tables, lost))
    }

    /// An earlier table of the name stays until this one is whole.
    pub(crate) fn cache(&self, name: Option<&str>, level: StorageLevel, producer: &Producer) -> PyResult<Arc<Table>> {
        let table = self.create(name, level, None)?;
        fill(&table, producer)?;
        name.into_iter().for_each(|name| self.publish(name, &table));
        Ok(table)
    }

    pub(crate) fn cache_lazily(&self, name: Option<&str>, level: StorageLevel, count: usize) -> PyResult<Arc<Table>> {
        let earlier = name.map(|name| self.get(name)).transpose()?.flatten();
        match earlier {
            Some(same) if same.lazy_count == Some(count) && same.level == level => return Ok(same),
            // A lazy table holds nothing yet, so it would be no replacement.
            Some(whole) if whole.lazy_count.is_none() => {
                return Err(PyValueError::new_err("an irreplaceable table has that name; unpersist it first"));
            }
            _ => {}
        }
        let table = self.create(name, level, Some(count))?;
        name.into_iter().for_each(|name| self.publish(name, &table));
        Ok(table)
    }

    pub(crate) fn get(&self, name: &str) -> PyResult<Option<Arc<Table>>> {
        self.engine.manager()?;
        let table = self.named.lock().get(name).cloned();
        Ok(table.filter(|table| table.manager().is_ok()))
    }

    pub(crate) fn names(&self) -> PyResult<Vec<String>> {
        self.engine.manager()?;
        let mut named = self.named.lock();
        named.retain(|_, table| table.manager().is_ok());
        Ok(named.keys().cloned().collect())
    }

    fn create(&self, name: Option<&str>, level: StorageLevel, lazy_count: Option<usize>) -> PyResult<Arc<Table>> {
        self.engine.manager()?.check_level(level).map_err(raised)?;
        let number = name.and(self.next_number.as_ref()).map(|next| next.fetch_add(1, Ordering::Relaxed));
        if number.is_some() && !level.uses_disk() {
            let reason = format!("a named table of a persistent store needs a level with disk, which {level} is not");
            return Err(PyValueError::new_err(reason));
        }
        if lazy_count.is_none() && level == StorageLevel::NONE {
            return Err(PyValueError::new_err("level NONE keeps nothing, and the source cannot be read again"));
        }
        Ok(Table::new(&self.engine, name, number, level, lazy_count))
    }

    fn publish(&self, name: &str, table: &Arc<Table>) {
        let earlier = self.named.lock().insert(name.to_owned(), Arc::clone(table));
        earlier.into_iter().for_each(|earlier| earlier.end("replaced by another of its name"));
    }

    fn restore(&mut self, manager: &BlockManager) -> PyResult<BTreeSet<String>> {
        // All records are read before anything is removed, so a folder that cannot be read is left as it was.
        let (mut by_number, mut damaged) = (BTreeMap::<u64, Arc<Table>>::new(), Vec::new());
        for (id, _) in manager.dataset_status(&records::dataset()) {
            let Some((Record { identity, level, lazy_count, partitions }, schema)) = Record::read(manager, &id)? else {
                damaged.push(id);
                continue;
            };
            let (level, layout) = (level.parse().map_err(raised)?, Arc::new(Layout::new(schema)?));
            let new = || Table::new(&self.engine, Some(&identity.name), Some(identity.number), level, lazy_count);
            let table = by_number.entry(identity.number).or_insert_with(new);
            table.layout.get_or_init(|| layout);
            table.add(partitions);
        }
        self.next_number = Some(by_number.keys().last().map_or(0, |last| last + 1).into());
        let mut lost = BTreeSet::new();
        // A process that was killed while it replaced a table may have left both, and the later one wins.
        for table in by_number.values() {
            let name = &table.identity.as_ref().expect("it has a record").name;
            self.publish(name, table);
            let is_whole = |index| table.partition(index).is_some_and(|partition| table.is_stored(manager, &partition));
            if table.lazy_count.is_none() && !(0..table.count()).all(is_whole) {
                table.end("lost");
                lost.insert(format!("table {name:?}"));
            }
        }
        let is_of_a_table = |dataset: &DatasetId| dataset.to_string().starts_with(PREFIX);
        let recovery = manager.recovery().expect("the folder is persistent");
        for id in recovery.lost_irreplaceable.iter().chain(&damaged) {
            match id.dataset() {
                None => lost.insert(format!("value {:?}", id.to_string())),
                Some(dataset) if *dataset == records::dataset() => lost.insert("the record of a table".to_owned()),
                // Its table has been named above, or else was never finished.
                Some(dataset) if is_of_a_table(dataset) => false,
                Some(_) => continue,
            };
            manager.remove(id);
        }
        // These are what a fill that was cut off had stored.
        let datasets = manager.datasets().into_iter().filter(is_of_a_table);
        let orphans = datasets.filter(|dataset| !by_number.values().any(|table| table.dataset == *dataset));
        orphans.for_each(|dataset| _ = manager.remove_dataset(&dataset));
        Ok(lost)
    }
}
