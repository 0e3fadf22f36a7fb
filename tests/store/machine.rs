//! One store, driven step by step from a string of bytes, against a model of what it must hold.
//! A refusal for lack of memory is a failure whenever `room.rs` finds that the request fits.
//! The `store_model` fuzz target includes this file.

#[path = "power.rs"]
pub mod power;
#[path = "restarts.rs"]
pub mod restarts;
#[path = "room.rs"]
mod room;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use offheap::codec::Records;
use offheap::row::Layout;
use offheap::{
    BlockEvent, BlockId, BlockManager, Blocks, Builder, Compression, Costs, DatasetId, Error, Eviction, Origin,
    Placement, Reader, Reservation, StorageLevel, Stored, Writer,
};

use restarts::Host;
use room::{DATASETS, Held, HeldBlock, Limits, Request, Room, Size};

type Item = (i64, Vec<u8>);
type Items = Records<Item>;
type Destination = (BlockId, StorageLevel);

const BUDGET: usize = 256 << 10;
/// The budget of a run with batches. A value of 4,000 bytes fits in a cell of such a store.
const BUDGET_FOR_BATCHES: usize = 2 << 20;
/// How many blocks of each dataset the batches choose from.
const BATCH_IDS: u32 = 2048;
const LEVELS: [StorageLevel; 8] = [
    StorageLevel::OFF_HEAP,
    StorageLevel::MEMORY_AND_DISK,
    StorageLevel::MEMORY_AND_DISK_SER,
    StorageLevel::DISK_ONLY,
    StorageLevel::OFF_HEAP_ONLY,
    StorageLevel::MEMORY_ONLY,
    StorageLevel::MEMORY_ONLY_SER,
    StorageLevel::NONE,
];

/// What one put or computation wrote. No two have the same items, unless they have none.
#[derive(Clone, Copy)]
struct Version {
    number: i64,
    count: u8,
    item_len: usize,
    origin: Origin,
}

impl Version {
    fn size(self) -> Size {
        Size { items: self.count.into(), longest_item: self.item_len + 4 }
    }

    fn items(self) -> impl Iterator<Item = Item> + Send {
        (0..self.count).map(move |index| {
            let mut bytes = vec![index; self.item_len + usize::from(index % 5)];
            fastrand::Rng::with_seed(self.number as u64).fill(&mut bytes[..self.item_len / 2]);
            (self.number, bytes)
        })
    }
}

/// How often one kind of request was made, and how often the model would not have accepted a refusal.
#[derive(Clone, Copy, Default, Debug)]
pub struct Verdicts {
    pub requests: usize,
    pub must_succeed: usize,
    /// Of those, the ones in a step that began with three quarters of the budget in use.
    pub must_succeed_when_full: usize,
}

/// What some runs have tested.
#[derive(Default, Debug)]
pub struct Coverage {
    pub puts: Verdicts,
    pub reads: Verdicts,
    pub reservations: Verdicts,
    pub most_blocks_in_memory: usize,
    pub most_blocks_on_disk: usize,
    pub restarts: usize,
    pub restored_blocks: usize,
}

/// Whether the store may refuse a request for lack of memory.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    MustSucceed,
    MayBeRefused,
}

struct Machine<'a> {
    /// Whether some steps put, read or remove hundreds of small blocks.
    has_batches: bool,
    room: Room,
    is_full: bool,
    coverage: &'a mut Coverage,
    input: std::slice::Iter<'a, u8>,
    store: BlockManager,
    builder: Builder,
    folder: tempfile::TempDir,
    /// Only a persistent folder has one.
    host: Option<Arc<Mutex<Host>>>,
    /// Each I/O call shifts a bit out, and fails if that is set.
    faults: Arc<AtomicU32>,
    /// Until a fault or damage, no read may find any.
    is_harmed: bool,
    versions: i64,
    blocks: HashMap<BlockId, Version>,
    readers: Vec<(Reader<'static, Items>, Version)>,
    /// The flag is whether nothing has removed or replaced the block since.
    writer: Option<(Writer<Items>, Destination, Version, bool)>,
    reservation: Reservation,
    events: mpsc::Receiver<BlockEvent>,
    announced: HashMap<BlockId, Placement>,
}

/// Whether the run has batches of small blocks. The input's second byte says so.
pub fn has_batches(input: &[u8]) -> bool {
    input.get(1).is_some_and(|&scale| scale < 8)
}

/// The first byte chooses the store's settings, and the second also the kind of its folder.
pub fn run(input: &[u8], coverage: &mut Coverage) {
    let has_batches = has_batches(input);
    let &[settings, scale, ref input @ ..] = input else { return };
    let (folder, faults) = (tempfile::tempdir().unwrap(), Arc::new(AtomicU32::new(0)));
    let (plan, settings) = (Arc::clone(&faults), usize::from(settings));
    let compression =
        |choice: usize| [Compression::Lz4, Compression::None, Compression::Columns, Compression::Zstd][choice % 4];
    // Stated, so that an input always does the same. Dataset 0 is cheap, and the codec is fast or slow.
    let costs = Costs::measured()
        .recompute(|id| Duration::from_micros(if id.dataset() == Some(&DatasetId::rdd(0)) { 1 } else { 10_000 }))
        .disk_speed(1 << 28, 1 << 29)
        .codec_speed(1 << [36, 20][input.len() % 2], 1 << 36);
    let (unit, quota) = if has_batches { (BUDGET_FOR_BATCHES, 8 << 20) } else { (BUDGET, 200_000) };
    let (budget, arena_limit) = (unit + unit * (settings & 1), [usize::MAX, unit][settings >> 1 & 1]);
    let (quota, spares_own_dataset) = ([u64::MAX, quota][settings >> 2 & 1], settings >> 3 & 1 == 0);
    let builder = BlockManager::builder()
        .costs(costs)
        .memory(budget)
        .arena_limit(arena_limit)
        .storage_fraction(0.5)
        .disk(folder.path(), quota)
        .eviction(if spares_own_dataset { Eviction::LruOfOtherDatasets } else { Eviction::Lru })
        .memory_compression(compression(settings >> 4))
        .disk_compression(compression(settings >> 6))
        .memory_wait(Duration::ZERO)
        .before_io(move |_| match plan.swap(plan.load(SeqCst) >> 1, SeqCst) & 1 {
            0 => Ok(()),
            _ => Err(io::ErrorKind::StorageFull.into()),
        });
    let mut builder = if scale & 4 == 0 { builder } else { builder.encryption_key([scale; 32]) };
    let host = (scale & 2 != 0).then(|| Host::new(folder.path()));
    if host.is_some() {
        builder =
            builder.persistent_disk(folder.path(), quota).syncs_a_second(if scale & 1 == 0 { 0 } else { u32::MAX });
    }
    let store =
        host.iter().fold(builder.clone(), |builder, host| Host::connect(host, builder, &faults)).build().unwrap();
    let (empty_bytes, reservation, events) = (store.stats().arena_bytes, store.task().reservation(), store.events());
    let mut machine = Machine {
        has_batches,
        room: Room::new(Limits { budget, arena_limit, quota, spares_own_dataset, empty_bytes }),
        is_full: false,
        coverage,
        input: input.iter(),
        store,
        builder,
        folder,
        host,
        faults,
        is_harmed: false,
        versions: 0,
        blocks: HashMap::new(),
        readers: Vec::new(),
        writer: None,
        reservation,
        events,
        announced: HashMap::new(),
    };
    while machine.input.len() > 0 {
        machine.step(true);
        machine.check();
    }
    machine.finish(empty_bytes);
}

impl Machine<'_> {
    fn byte(&mut self) -> u8 {
        self.input.next().copied().unwrap_or(0)
    }

    fn version(&mut self, origin: Origin) -> Version {
        self.versions += 1;
        let (count, item_len) = match self.byte() {
            size @ 240.. => (size % 3, usize::from(size - 239) * 16_000),
            size => (size % 48, [0, 40, 700, 1500, 3000][usize::from(size / 48)]),
        };
        Version { number: self.versions, count, item_len, origin }
    }

    fn step(&mut self, may_restart: bool) {
        let (step, choice) = (self.byte(), self.byte());
        if let Some(host) = self.host.as_ref().filter(|_| may_restart) {
            if step % 32 == 22 || step % 64 == 12 {
                return self.restart(choice);
            }
            (step % 4 == 0).then(|| host.lock().unwrap().device.allow_write_back());
        }
        let store = self.store.clone();
        let id = BlockId::rdd(u32::from(choice % 3), u32::from(choice / 3 % 3));
        let level = if choice % 32 < 23 { LEVELS[usize::from(choice >> 5)] } else { StorageLevel::AUTO };
        let blocks = store.blocks(Items::new()).layout([Layout::Compact, Layout::Spark][usize::from(step >> 7)]);
        let origin = if step & 0x60 == 0 { Origin::Irreplaceable } else { Origin::Recomputable };
        let scale = if self.has_batches { BUDGET_FOR_BATCHES / BUDGET } else { 1 };
        match step % 32 {
            0..6 if self.has_batches => {
                let longest = [16, 64, 250, 350, 1000, 4000][usize::from(self.byte() % 6)];
                for id in self.batch(choice) {
                    self.versions += 1;
                    let item_len = fastrand::Rng::with_seed(self.versions as u64).usize(16..=longest);
                    self.put(&blocks, id, level, Version { number: self.versions, count: 1, item_len, origin });
                }
            }
            8..11 if self.has_batches => self.batch(choice).for_each(|id| self.get(&blocks, &id, false)),
            18 if self.has_batches => self.batch(choice).for_each(|id| self.remove(&id)),
            // The largest block that must be kept, so that nearly all that can be freed has to be.
            7 => {
                let (version, count) = (self.version(origin), 1 + choice % 4);
                let with_len = |item_len| Version { count, item_len, ..version };
                let request = |len| Request::Put { id: &id, level, origin, size: with_len(len).size() };
                let version = with_len(self.largest_that_must_succeed(request));
                self.put(&blocks, id, level, version);
            }
            0..7 => {
                let version = self.version(origin);
                self.put(&blocks, id, level, version);
            }
            8..13 => {
                let holds = self.byte() % 4 == 1;
                let id = if self.has_batches && step % 32 == 11 { self.batch(choice).next().unwrap() } else { id };
                self.get(&blocks, &id, holds);
            }
            13..18 => {
                let (fresh, holds) = (self.version(Origin::Recomputable), self.byte() % 4 == 1);
                let version = *self.blocks.entry(id.clone()).or_insert(fresh);
                let verdict = self.judge_read(&id, version);
                match blocks.get_or_compute(id, level, move || version.items()) {
                    Ok(reader) => self.read_or_hold(reader, version, holds),
                    Err(error) => self.excuse(&error, verdict),
                }
            }
            // The same for a task, which then gives the memory back.
            19 if step >= 64 => {
                let (before, bytes) =
                    (self.reservation.bytes(), self.largest_that_must_succeed(|bytes| Request::Reserve { bytes }));
                self.reserve(bytes);
                self.reservation.shrink(self.reservation.bytes() - before);
            }
            18 | 19 => self.remove(&id),
            20 => {
                self.blocks.retain(|other, _| other.dataset() != id.dataset());
                self.supersede_writer(|other| other.dataset() == id.dataset());
                store.remove_dataset(id.dataset().unwrap());
            }
            21 | 22 => self.readers.pop().into_iter().for_each(|(reader, version)| self.read(reader, version)),
            23 | 24 => match self.writer.take() {
                Some((writer, (id, level), version, true)) if writer.is_keeping() => {
                    let verdict = self.judge_put(&id, level, version);
                    self.note(id, version, writer.finish(), verdict);
                }
                Some((writer, ..)) => assert!(!matches!(writer.finish(), Ok(Stored::Kept(_)))),
                None => {
                    self.forget(&id);
                    let version = self.version(origin);
                    let verdict = self.judge_put(&id, level, version);
                    let mut writer = blocks.writer(id.clone(), level, origin).unwrap();
                    writer.extend(version.items()).unwrap_or_else(|error| self.excuse(&error, verdict));
                    if verdict == Verdict::MustSucceed && !writer.is_keeping() {
                        return self.note(id, version, writer.finish(), verdict);
                    }
                    self.writer = Some((writer, (id, level), version, true));
                }
            },
            25 => {
                self.is_harmed = true;
                self.faults.store(u32::from(choice) << (self.input.len() % 24), SeqCst);
            }
            26 => self.damage(choice),
            27 => self.reserve(scale * (usize::from(choice) << (8 + step / 32 % 3))),
            28 if choice < 16 => _ = self.reservation.overdraw(scale * (usize::from(choice) << 14)),
            28 => self.reservation.shrink(scale * (usize::from(choice) << 11)),
            29 => _ = store.reclaim(scale * (usize::from(choice) << 10)),
            30 => {
                let resized = store.set_memory(scale * (BUDGET + (usize::from(choice) << 10))).unwrap();
                self.room.limits.budget = resized.budget_bytes;
            }
            _ => {
                let (copy, mut bytes) = (BlockId::rdd(2, 2), Vec::new());
                let verdict =
                    self.blocks.get(&id).map(|version| self.verdict(Request::Export { size: version.size() }));
                match blocks.export(&id, &mut bytes) {
                    Ok(true) => {
                        let version = Version { origin, ..self.blocks[&id] };
                        self.forget(&copy);
                        let verdict = self.judge_put(&copy, level, version);
                        self.note(copy.clone(), version, blocks.import(copy, level, origin, &bytes[..]), verdict);
                    }
                    Ok(false) => {}
                    Err(error) => self.excuse(&error, verdict.expect("a removed block came back")),
                }
            }
        }
    }

    /// Up to 1,021 blocks of one dataset: neighbours, or every second or third, so that removing them leaves holes.
    fn batch(&mut self, choice: u8) -> impl Iterator<Item = BlockId> + use<> {
        let (start, count) = (u32::from(self.byte()), 1 + 4 * u32::from(self.byte()));
        let stride = 1 + start % 3;
        (0..count)
            .map(move |index| BlockId::rdd(u32::from(choice) % DATASETS, (8 * start + stride * index) % BATCH_IDS))
    }

    fn put(&mut self, blocks: &Blocks<'_, Items>, id: BlockId, level: StorageLevel, version: Version) {
        self.forget(&id);
        let verdict = self.judge_put(&id, level, version);
        self.note(id.clone(), version, blocks.put(id, level, version.origin, version.items()), verdict);
    }

    fn get(&mut self, blocks: &Blocks<'_, Items>, id: &BlockId, holds: bool) {
        let version = self.blocks.get(id).copied();
        let verdict = version.map_or(Verdict::MustSucceed, |version| self.judge_read(id, version));
        match blocks.get(id) {
            Ok(Some(reader)) => self.read_or_hold(reader, version.expect("a removed block came back"), holds),
            Ok(None) => assert!(version.is_none_or(|version| version.origin == Origin::Recomputable)),
            Err(error) => self.excuse(&error, verdict),
        }
    }

    fn reserve(&mut self, bytes: usize) {
        let verdict = self.judge(Request::Reserve { bytes });
        self.reservation.try_grow(bytes).unwrap_or_else(|error| self.excuse(&error, verdict));
    }

    fn remove(&mut self, id: &BlockId) {
        self.forget(id);
        self.store.remove(id);
    }

    fn forget(&mut self, id: &BlockId) {
        self.follow_events();
        self.blocks.remove(id);
        self.supersede_writer(|other| other == id);
    }

    fn supersede_writer(&mut self, is_gone: impl Fn(&BlockId) -> bool) {
        self.writer.iter_mut().for_each(|(_, (id, _), _, is_current)| *is_current &= !is_gone(id));
    }

    fn judge_put(&mut self, id: &BlockId, level: StorageLevel, version: Version) -> Verdict {
        if level == StorageLevel::NONE {
            return Verdict::MayBeRefused;
        }
        self.judge(Request::Put { id, level, origin: version.origin, size: version.size() })
    }

    /// The verdict on opening a block. It is not counted, because reading its items has one of its own.
    fn judge_read(&mut self, id: &BlockId, version: Version) -> Verdict {
        self.follow_events();
        let is_in_memory = self.announced.get(id).is_some_and(|placement| *placement != Placement::Disk);
        self.verdict(Request::Read { size: version.size(), is_in_memory })
    }

    /// The verdict on a request that is about to be made, which is counted in the coverage.
    fn judge(&mut self, request: Request<'_>) -> Verdict {
        self.follow_events();
        let verdict = self.verdict(request);
        let verdicts = match request {
            Request::Put { .. } => &mut self.coverage.puts,
            Request::Read { .. } | Request::Export { .. } => &mut self.coverage.reads,
            Request::Reserve { .. } => &mut self.coverage.reservations,
        };
        verdicts.requests += 1;
        verdicts.must_succeed += usize::from(verdict == Verdict::MustSucceed);
        verdicts.must_succeed_when_full += usize::from(verdict == Verdict::MustSucceed && self.is_full);
        verdict
    }

    fn verdict(&self, request: Request<'_>) -> Verdict {
        if self.room.must_grant(request, &self.held()) { Verdict::MustSucceed } else { Verdict::MayBeRefused }
    }

    /// A binary search over the sizes up to the budget. It gives 0 if no size must succeed.
    fn largest_that_must_succeed<'r>(&self, request: impl Fn(usize) -> Request<'r>) -> usize {
        let sizes = (0..=self.room.limits.budget.ilog2()).rev().map(|bit| 1 << bit);
        sizes.fold(0, |found, more| match self.verdict(request(found + more)) {
            Verdict::MustSucceed => found + more,
            Verdict::MayBeRefused => found,
        })
    }

    fn held(&self) -> Held {
        let read = self
            .readers
            .iter()
            .map(|(reader, version)| (version.size(), reader.placement() == Some(Placement::Deserialized)));
        let written = self.writer.iter().map(|(_, (_, level), version, _)| (version.size(), level.is_deserialized()));
        Held {
            blocks: read.chain(written).map(|(size, is_objects)| HeldBlock { size, is_objects }).collect(),
            reserved_bytes: self.reservation.bytes(),
            has_pending_faults: self.faults.load(SeqCst) != 0,
        }
    }

    fn note(&mut self, id: BlockId, version: Version, outcome: Result<Stored, Error>, verdict: Verdict) {
        match outcome {
            Ok(Stored::Kept(_)) => _ = self.blocks.insert(id, version),
            Ok(Stored::NotKept(reason)) => {
                assert!(version.origin == Origin::Recomputable && self.store.status(&id).is_none());
                self.excuse(&reason, verdict);
            }
            Ok(other) => panic!("{other:?}"),
            Err(error) => self.excuse(&error, verdict),
        }
    }

    fn read_or_hold(&mut self, reader: Reader<'static, Items>, version: Version, holds: bool) {
        if holds && self.readers.len() < 4 { self.readers.push((reader, version)) } else { self.read(reader, version) }
    }

    /// What is read before an error must be right too.
    fn read(&mut self, reader: Reader<'_, Items>, version: Version) {
        let is_in_memory = reader.placement().is_some_and(|placement| placement != Placement::Disk);
        let (verdict, mut expected) =
            (self.judge(Request::Read { size: version.size(), is_in_memory }), version.items());
        match reader
            .for_each(|(number, bytes)| assert!(Some((number, bytes.to_vec())) == expected.next(), "wrong item"))
        {
            Ok(()) => assert!(expected.next().is_none(), "items are missing"),
            Err(error) => self.excuse(&error, verdict),
        }
    }

    /// Panics unless the model knows a cause for the error.
    #[track_caller]
    fn excuse(&self, error: &Error, verdict: Verdict) {
        match error {
            Error::Io { .. } | Error::Damaged { .. } if self.is_harmed => {}
            Error::DiskQuota { .. } if self.room.limits.quota != u64::MAX => {}
            Error::Level { level: StorageLevel::NONE, .. } => {}
            Error::OutOfMemory { .. }
            | Error::ItemTooLarge { .. }
            | Error::NotWorthKeeping { .. }
            | Error::ExecutionMemory { .. } => assert!(
                verdict == Verdict::MayBeRefused,
                "a request that fits was refused, {} bytes before the input's end: {error}\n{:?}\n{:?}\n{:?}",
                self.input.len(),
                self.room.limits,
                self.held(),
                self.store.stats(),
            ),
            other => panic!("{other}"),
        }
    }

    fn files(&self) -> Vec<std::path::PathBuf> {
        let list = |path| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        let paths = list(self.folder.path().to_owned())
            .flat_map(|path| if path.is_dir() { list(path).collect() } else { vec![path] });
        let mut files: Vec<_> =
            paths.filter(|path| !path.ends_with("owner.lock") && !path.ends_with("offheap.folder")).collect();
        files.sort();
        files
    }

    fn damage(&mut self, choice: u8) {
        let (files, place) = (self.files(), usize::from(self.byte()));
        let Some(file) = usize::from(choice / 4).checked_rem(files.len()).map(|index| &files[index]) else { return };
        let mut bytes = std::fs::read(file).unwrap();
        let position = bytes.len() * place / 256;
        self.is_harmed = true;
        match choice % 4 {
            // After a power cut, a folder's file that was deleted behind the store's back could be there again.
            0 if self.host.is_none() => return std::fs::remove_file(file).unwrap(),
            1 => bytes.truncate(position),
            2 => bytes = std::fs::read(&files[place % files.len()]).unwrap(),
            _ => bytes.iter_mut().skip(position).take(1).for_each(|byte| *byte ^= 1),
        }
        std::fs::write(file, bytes).unwrap();
    }

    fn follow_events(&mut self) {
        for event in self.events.try_iter() {
            match event {
                BlockEvent::Stored(id, status) | BlockEvent::Moved(id, status) => {
                    // The model lacks a block only if a later event drops it, as `check` makes sure.
                    self.room.update(&id, self.blocks.get(&id).map(|version| (&status, version.size())));
                    self.announced.insert(id, status.placement)
                }
                BlockEvent::Dropped(id) => {
                    self.room.update(&id, None);
                    self.announced.remove(&id)
                }
                other => panic!("{other:?}"),
            };
        }
    }

    fn check(&mut self) {
        self.store.check_invariants();
        self.follow_events();
        let (stats, coverage) = (self.store.stats(), &mut *self.coverage);
        assert_eq!((self.announced.len(), self.room.limits.budget), (stats.blocks, stats.budget_bytes));
        self.is_full = stats.used_bytes > stats.budget_bytes / 4 * 3;
        let on_disk = self.announced.values().filter(|placement| **placement == Placement::Disk).count();
        coverage.most_blocks_on_disk = coverage.most_blocks_on_disk.max(on_disk);
        coverage.most_blocks_in_memory = coverage.most_blocks_in_memory.max(stats.blocks - on_disk);
        for (id, placement) in &self.announced {
            let status = self.store.status(id).unwrap();
            assert_eq!((status.placement, status.items), (*placement, self.blocks[id].count.into()));
        }
        for (id, version) in &self.blocks {
            assert!(version.origin == Origin::Recomputable || self.announced.contains_key(id), "{id} was dropped");
        }
    }

    /// With the disk well again, the store works and then holds nothing.
    fn finish(mut self, empty_bytes: usize) {
        self.faults.store(0, SeqCst);
        self.writer = None;
        self.readers.clear();
        self.reservation.shrink(usize::MAX);
        (0..DATASETS).for_each(|dataset| _ = self.store.remove_dataset(&DatasetId::rdd(dataset)));
        let stored = self.store.put(BlockId::rdd(0, 0), StorageLevel::DISK_ONLY, Origin::Irreplaceable, [1]).unwrap();
        assert_eq!(stored.placement(), Some(Placement::Disk));
        self.store.remove(&BlockId::rdd(0, 0));
        let stats = self.store.stats();
        let (indexes, others): (Vec<_>, Vec<_>) = self.files().into_iter().partition(|path| restarts::is_index(path));
        assert_eq!((stats.arena_bytes, stats.execution_bytes, others.len()), (empty_bytes, 0, 0));
        // The quota is charged a page for the header.
        let index_bytes = indexes.iter().map(|index| index.metadata().unwrap().len() + 4096).sum::<u64>();
        assert!(stats.disk_bytes == index_bytes || self.host.is_some() && self.is_harmed, "{stats:?}");
        // Index nodes may wait for a lookup that another test's thread is making.
        for waited in (0..).take_while(|_| self.store.stats().used_bytes != empty_bytes) {
            assert!(waited < 1000, "{stats:?}");
            std::thread::sleep(Duration::from_millis(1));
            self.store.reclaim(usize::MAX);
        }
    }
}
