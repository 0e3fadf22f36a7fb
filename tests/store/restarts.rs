//! The steps of the model that end its store and start another on the same folder. `machine.rs` includes this file.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use offheap::{BlockId, Builder, Error, Origin};

use super::power::{Device, Image};
use super::{Items, Machine, Version};

#[derive(Clone, Copy, PartialEq, Debug)]
enum Ending {
    Close,
    Drop,
    Kill,
    PowerCut,
}

/// The machine that a persistent store runs on.
pub struct Host {
    boots: u32,
    pub device: Device,
    /// How the store ends, and after how many more I/O calls.
    plan: Option<(Ending, u8)>,
    crashes: u64,
    /// The folder as that left it and, if the kernel is still running, the device too.
    wreck: Option<(Image, Option<Device>)>,
}

impl Host {
    pub fn new(folder: &Path) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { boots: 0, device: Device::under(folder), plan: None, crashes: 0, wreck: None }))
    }

    /// Has a store's I/O go through the host. Each call shifts a bit out of `faults`, and fails if that is set.
    pub fn connect(host: &Arc<Mutex<Self>>, builder: Builder, faults: &Arc<AtomicU32>) -> Builder {
        let (boots, host, faults) = (host.lock().unwrap().boots, Arc::clone(host), Arc::clone(faults));
        builder.on_machine(Some(boots.to_string()), move |call, path| {
            let mut host = host.lock().unwrap();
            match &mut host.plan {
                Some((_, 0)) => host.crash(),
                Some((_, calls)) => *calls -= 1,
                None => {}
            }
            // A folder whose index can be neither written nor deleted has no way to forget a block.
            let may_fail = !(matches!(call, "sync directory" | "unlock") || call == "remove" && is_index(path));
            if may_fail && faults.swap(faults.load(SeqCst) >> 1, SeqCst) & 1 != 0 {
                return Err(io::ErrorKind::StorageFull.into());
            }
            host.device.note(call, path);
            Ok(())
        })
    }

    fn crash(&mut self) {
        self.crashes += 1;
        match self.plan.take() {
            Some((Ending::PowerCut, _)) => self.wreck = Some((self.device.after_power_cut(self.crashes), None)),
            Some(_) => self.wreck = Some((Image::of(&self.device.folder), Some(self.device.clone()))),
            None => {}
        }
    }
}

pub fn is_index(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "index")
}

/// What the model and the store held at one time.
struct Moment {
    blocks: HashMap<BlockId, Version>,
    on_disk: HashSet<BlockId>,
    at_disk_levels: HashSet<BlockId>,
}

impl Machine<'_> {
    fn moment(&mut self) -> Moment {
        self.follow_events();
        let statuses = || self.announced.keys().map(|id| (id.clone(), self.store.status(id).unwrap()));
        let is_on_disk =
            |status: &offheap::BlockStatus| status.disk_bytes > 0 || status.placement == offheap::Placement::Disk;
        Moment {
            blocks: self.blocks.clone(),
            on_disk: statuses().filter(|(_, status)| is_on_disk(status)).map(|(id, _)| id).collect(),
            at_disk_levels: statuses().filter(|(_, status)| status.level.uses_disk()).map(|(id, _)| id).collect(),
        }
    }

    /// A kill or a power cut comes in the middle of the next step, or of closing.
    pub(super) fn restart(&mut self, choice: u8) {
        let (host, before) = (self.host.clone().expect("the folder is persistent"), self.moment());
        let ending = [Ending::Close, Ending::Drop, Ending::Kill, Ending::PowerCut][usize::from(choice % 4)];
        let (is_crash, mut is_closed) = (matches!(ending, Ending::Kill | Ending::PowerCut), false);
        host.lock().unwrap().plan = is_crash.then_some((ending, choice / 8 % 12));
        if ending == Ending::Close || is_crash && choice & 4 != 0 {
            is_closed =
                self.store.close().inspect_err(|error| self.excuse(error, super::Verdict::MayBeRefused)).is_ok();
        } else if is_crash {
            self.step(false);
        }
        let was_interrupted = host.lock().unwrap().wreck.is_some();
        host.lock().unwrap().crash();
        // A store that has been closed has nothing to ask, and one that failed to may have lost recomputable files.
        let after = if ending == Ending::Close || is_crash && choice & 4 != 0 { None } else { Some(self.moment()) };
        self.replace_store(&host, ending);
        self.coverage.restarts += 1;
        self.compare(&before, after.as_ref(), (ending, is_closed && !was_interrupted, was_interrupted));
    }

    fn replace_store(&mut self, host: &Arc<Mutex<Host>>, ending: Ending) {
        let spare = offheap::BlockManager::builder().memory(256 << 10).build().unwrap();
        (self.writer, self.readers, self.reservation) = (None, Vec::new(), spare.task().reservation());
        self.faults.store(0, SeqCst);
        self.store = spare;
        let mut locked = host.lock().unwrap();
        if let Some((wreck, device)) = locked.wreck.take() {
            wreck.write_to(self.folder.path());
            locked.device = device.unwrap_or_else(|| Device::under(self.folder.path()));
        }
        locked.boots += u32::from(ending == Ending::PowerCut);
        drop(locked);
        self.store = Host::connect(host, self.builder.clone(), &self.faults).build().unwrap();
        self.room = self.room.emptied(self.store.stats().budget_bytes);
        (self.events, self.reservation) = (self.store.events(), self.store.task().reservation());
        self.announced.clear();
    }

    fn compare(
        &mut self,
        before: &Moment,
        after: Option<&Moment>,
        (ending, is_closed, was_interrupted): (Ending, bool, bool),
    ) {
        let (recovery, last) = (self.store.recovery().unwrap().clone(), after.unwrap_or(before));
        let is_same = |id: &BlockId| before.blocks.get(id).map(|v| v.number) == last.blocks.get(id).map(|v| v.number);
        let has_room = self.room.limits.quota == u64::MAX && !self.has_batches;
        let may_lose_writes = ending == Ending::PowerCut && !is_closed;
        for (id, version) in last.blocks.iter().filter(|(id, _)| !self.is_harmed && (is_same(id) || !was_interrupted)) {
            let (is_back, is_irreplaceable) =
                (self.store.status(id).is_some(), version.origin == Origin::Irreplaceable);
            let was_on_disk = last.on_disk.contains(id) && (before.on_disk.contains(id) || !was_interrupted);
            let is_kept = is_irreplaceable || has_room || after.is_some() && !was_interrupted;
            let must_be_back =
                is_kept && !may_lose_writes && (was_on_disk || is_closed && last.at_disk_levels.contains(id));
            assert!(is_back || !must_be_back, "{id} did not come back after {ending:?}: {recovery}");
            let must_be_named = is_irreplaceable && has_room && !may_lose_writes && last.at_disk_levels.contains(id);
            assert!(is_back || !must_be_named || recovery.lost_irreplaceable.contains(id), "{id} was lost silently");
        }
        // The name of a lost block takes a little of the budget until it is dealt with.
        assert!(recovery.lost_irreplaceable.iter().all(|id| !self.store.remove(id)));
        self.is_harmed |= may_lose_writes || was_interrupted;
        self.blocks.clear();
        for id in (0..super::DATASETS)
            .flat_map(|dataset| self.store.dataset_status(&offheap::DatasetId::rdd(dataset)))
            .map(|(id, _)| id)
            .collect::<Vec<_>>()
        {
            // Only the step that was cut short can leave the version from before it.
            let versions = [last.blocks.get(&id), before.blocks.get(&id).filter(|_| was_interrupted)];
            assert!(versions.iter().any(Option::is_some), "{id} was removed, and came back after {ending:?}");
            assert!(!recovery.lost_irreplaceable.contains(&id));
            self.coverage.restored_blocks += 1;
            if is_same(&id) && id.partition().unwrap() % 2 == 0 {
                self.blocks.insert(id.clone(), last.blocks[&id]);
                continue;
            }
            match self.items_of(&id) {
                Ok(items) => {
                    let status = self.store.status(&id).unwrap();
                    let is_it = |version: &&Version| {
                        version.origin == status.origin && version.items().eq(items.iter().cloned())
                    };
                    let version = versions.into_iter().flatten().find(is_it);
                    self.blocks.insert(
                        id.clone(),
                        *version.unwrap_or_else(|| panic!("an old {id} came back after {ending:?}")),
                    );
                }
                Err(error) => {
                    error.into_iter().for_each(|error| self.excuse(&error, super::Verdict::MayBeRefused));
                    self.store.remove(&id);
                }
            }
        }
    }

    /// `Err(None)` is a miss, which damage alone can cause.
    fn items_of(&self, id: &BlockId) -> Result<Vec<super::Item>, Option<Error>> {
        let (blocks, mut items) = (self.store.blocks(Items::new()).without_promotion(), Vec::new());
        let evictions = self.store.stats().disk_evictions;
        let reader =
            blocks.get(id)?.ok_or_else(|| (assert!(self.is_harmed || evictions > 0, "{id} is damaged"), None).1)?;
        reader.for_each(|(number, bytes)| items.push((number, bytes.to_vec())))?;
        Ok(items)
    }
}
