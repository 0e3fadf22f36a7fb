//! Decides when a store must not refuse a request for lack of memory. `machine.rs` includes this file.
//!
//! It adds up what the store cannot free, from what the model put and where events say that it is. It never asks the
//! store how much memory it uses. Every size is an upper bound, so a request that fits beside them clearly fits.

use std::collections::HashMap;

use offheap::{BlockId, BlockStatus, DatasetId, Origin, Placement, StorageLevel};

const PAGE: usize = if cfg!(all(target_os = "macos", target_arch = "aarch64")) { 16 << 10 } else { 4 << 10 };
/// What a block that fits in a cell takes beyond its value.
const PER_SMALL_BLOCK: usize = 128;
/// What describes a file, or a block in memory that does not fit in a cell.
const PER_DESCRIPTION: usize = 420;
const PER_CHUNK: usize = 64;
const PER_DATASET: usize = 800;
/// A row's header, offsets and padding, in the wider layout.
const PER_ITEM: usize = 48;
/// The datasets that the model uses.
pub const DATASETS: u32 = 3;

/// The size of a block's items.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub items: usize,
    pub longest_item: usize,
}

/// What is asked of the store.
#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Put {
        id: &'a BlockId,
        level: StorageLevel,
        origin: Origin,
        size: Size,
    },
    /// A block that is in memory is pinned there while it is read.
    Read {
        size: Size,
        is_in_memory: bool,
    },
    /// A read, which may bring the block back to memory, and a copy of one chunk that is held while the next is read.
    Export {
        size: Size,
    },
    Reserve {
        bytes: usize,
    },
}

/// The block of an open reader or writer.
#[derive(Debug)]
pub struct HeldBlock {
    pub size: Size,
    pub is_objects: bool,
}

/// What the model holds or has done to the store at the time of a request.
#[derive(Debug)]
pub struct Held {
    pub blocks: Vec<HeldBlock>,
    pub reserved_bytes: usize,
    pub has_pending_faults: bool,
}

/// The memory of some stored blocks, by what it takes to free it.
#[derive(Clone, Copy, Default, Debug)]
struct Usage {
    /// All that they take now, and the descriptions that they would leave if they were spilled.
    all: usize,
    /// What irreplaceable blocks keep whatever happens.
    fixed: usize,
    /// What irreplaceable blocks give up only if the disk takes them.
    spillable: usize,
    /// The descriptions of the files that recomputable blocks have, or would have if they were spilled.
    descriptions: usize,
    /// What the files of all these blocks would take of the quota.
    disk: usize,
}

impl Usage {
    fn combine(self, other: Self, with: fn(usize, usize) -> usize) -> Self {
        Self {
            all: with(self.all, other.all),
            fixed: with(self.fixed, other.fixed),
            spillable: with(self.spillable, other.spillable),
            descriptions: with(self.descriptions, other.descriptions),
            disk: with(self.disk, other.disk),
        }
    }

    fn plus(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b)
    }
}

/// A store's settings.
#[derive(Debug)]
pub struct Limits {
    pub budget: usize,
    pub arena_limit: usize,
    pub quota: u64,
    /// Whether a put at a named level may not evict blocks of its own dataset.
    pub spares_own_dataset: bool,
    /// What the store takes with no blocks.
    pub empty_bytes: usize,
}

pub struct Room {
    pub limits: Limits,
    /// It is fixed when the store is built.
    chunk: usize,
    blocks: HashMap<BlockId, Usage>,
    datasets: HashMap<Option<DatasetId>, Usage>,
}

impl Room {
    pub fn new(limits: Limits) -> Self {
        let chunk = 1 << (limits.budget.min(limits.arena_limit) / 128).ilog2();
        Self { limits, chunk, blocks: HashMap::new(), datasets: HashMap::new() }
    }

    /// For a new store with the same settings.
    pub fn emptied(&self, budget: usize) -> Self {
        Self::new(Limits { budget, ..self.limits })
    }

    /// Notes that a block was stored or moved or, with `None`, that it is gone.
    pub fn update(&mut self, id: &BlockId, block: Option<(&BlockStatus, Size)>) {
        let new = block.map(|(status, size)| self.usage(status, size));
        let old = match new {
            Some(usage) => self.blocks.insert(id.clone(), usage),
            None => self.blocks.remove(id),
        };
        let total = self.datasets.entry(id.dataset().cloned()).or_default();
        *total = total.plus(new.unwrap_or_default()).combine(old.unwrap_or_default(), |a, b| a - b);
    }

    /// Whether the request fits beside the reserve and all that it cannot, or may not, free.
    pub fn must_grant(&self, request: Request<'_>, held: &Held) -> bool {
        let Limits { budget, quota, spares_own_dataset, empty_bytes, .. } = self.limits;
        let stored = self.datasets.values().copied().fold(Usage::default(), Usage::plus);
        let own_size = if let Request::Put { size, .. } = request { Some(size) } else { None };
        let sizes = held.blocks.iter().map(|block| block.size).chain(own_size);
        let on_disk = stored.disk + sizes.map(|size| self.on_disk(size)).sum::<usize>();
        let can_spill = !held.has_pending_faults && on_disk as u64 <= quota;
        let pinned = held.blocks.iter().map(|&HeldBlock { size, is_objects }| {
            self.in_chunks(size) + self.in_transit(size) + if is_objects { self.spill_buffers(size) } else { 0 }
        });
        let stuck = stored.fixed + if can_spill { 0 } else { stored.spillable } + pinned.sum::<usize>();
        let (storage, more_reserved) = match request {
            Request::Read { size, is_in_memory } => {
                (stuck + self.in_transit(size) + if is_in_memory { self.in_chunks(size) } else { 0 }, 0)
            }
            Request::Export { size } => {
                (stuck + self.in_chunks(size) + self.spill_buffers(size) + self.in_transit(size) * 3 / 2, 0)
            }
            Request::Put { id, level, origin, size } => {
                let own = self.datasets.get(&id.dataset().cloned()).filter(|_| spares_own_dataset);
                let (own, is_optional) = (own.copied().unwrap_or_default(), origin == Origin::Recomputable);
                // Files are deleted for a block that may be dropped only while they take half of the budget.
                let files = if is_optional { stored.descriptions.min(budget / 2) } else { 0 };
                let needed = match level {
                    // Any block may outbid it.
                    StorageLevel::AUTO if is_optional => stored.all + self.in_chunks(size),
                    _ if level.uses_disk() => self.description(size) + if is_optional { own.descriptions } else { 0 },
                    _ => own.all + files + self.in_chunks(size),
                };
                (stuck + needed + self.in_transit(size), 0)
            }
            // A task evicts no further than the storage fraction, and leaves files a sixteenth of the budget.
            Request::Reserve { bytes } => {
                let protected = (stuck + stored.all).min(budget / 2);
                (protected.max(stuck + stored.descriptions.min(budget / 16)), bytes)
            }
        };
        let reserve = (6 * self.chunk).max(self.pages() / 128);
        // The last pages of records and cells are partly empty.
        let rounding = 2 * PAGE + self.span();
        let needed = storage + reserve + rounding + empty_bytes + DATASETS as usize * PER_DATASET;
        needed <= self.pages() && needed + held.reserved_bytes + more_reserved <= budget
    }

    fn usage(&self, status: &BlockStatus, size: Size) -> Usage {
        let (level, uses_disk) = (status.level, status.level.uses_disk());
        let description = if uses_disk { self.description(size) } else { 0 };
        let memory = match status.placement {
            Placement::Disk => 0,
            Placement::Deserialized => self.bytes(size) * 3 / 2 + self.spill_buffers(size) + 2 * self.description(size),
            _ if self.bytes(size) <= self.span() / 4 && !level.is_deserialized() => {
                // A span's end may be too short for the next cell.
                self.bytes(size) * 5 / 4 + PER_SMALL_BLOCK
            }
            _ => self.in_chunks(size),
        };
        let usage =
            Usage { all: memory + description, disk: usize::from(uses_disk) * self.on_disk(size), ..Usage::default() };
        match status.origin {
            Origin::Recomputable => Usage { descriptions: description, ..usage },
            // One that is smaller than its description stays in memory, which takes no more than this.
            _ if uses_disk => Usage { fixed: description, spillable: memory, ..usage },
            _ => Usage { fixed: memory, ..usage },
        }
    }

    fn pages(&self) -> usize {
        self.limits.budget.min(self.limits.arena_limit)
    }

    /// The length of the buffers that are cut into cells.
    fn span(&self) -> usize {
        self.chunk.max(4 << 10)
    }

    fn bytes(&self, size: Size) -> usize {
        size.items * (size.longest_item + PER_ITEM)
    }

    /// Any two chunks in a row hold more than one could.
    fn chunks(&self, size: Size) -> usize {
        size.items.min(2 * self.bytes(size) / self.chunk + 1)
    }

    fn description(&self, size: Size) -> usize {
        PER_DESCRIPTION + PER_CHUNK * self.chunks(size)
    }

    /// Chunks cannot be moved, so each may keep the rest of a page from being given back.
    fn in_chunks(&self, size: Size) -> usize {
        self.bytes(size) + self.chunks(size) * PAGE + 2 * self.description(size)
    }

    /// An object that is larger than a chunk pays beforehand for the buffer that spilling it takes.
    fn spill_buffers(&self, size: Size) -> usize {
        if size.longest_item + PER_ITEM > self.chunk { self.bytes(size) } else { 0 }
    }

    /// A chunk of the block beside its compressed form, as far as the reserve is not meant for them.
    fn in_transit(&self, size: Size) -> usize {
        if size.items > 0 && size.longest_item + PER_ITEM > self.chunk { 2 * (size.longest_item + PAGE) } else { 0 }
    }

    fn on_disk(&self, size: Size) -> usize {
        self.bytes(size) * 3 / 2 + 4096
    }
}
