//! What all of a store's blocks on disk share: the regions, their free space, and the key.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;

use crate::arena::Loan;
use crate::sync::thread_number;

use super::directory::Directory;
use super::folder::IndexFile;
use super::format::{EncryptionKey, Layout, Seal, random};
use super::os::{Access, DiskFile, Io, IoFailure, file_size_limit, process_id};
use super::regions::{Home, Regions};
use super::space::{Allocator, Extent, Quota, Request, Shortage};

/// How many regions are grown at once, by different threads.
const LANES: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct DiskSettings {
    pub(crate) directory: PathBuf,
    pub(crate) quota: u64,
    pub(crate) is_direct: bool,
    pub(crate) key: Option<EncryptionKey>,
    pub(crate) io: Arc<dyn Io>,
    /// How many removals a second a persistent folder syncs one by one.
    pub(crate) syncs_a_second: u32,
}

pub(crate) enum DiskError {
    /// This many bytes of the quota must be freed first.
    Quota(u64),
    /// There is room for this many bytes, but only in short extents. Freeing as many again would help.
    Fragmented(u64),
    Io(IoFailure),
}

impl From<IoFailure> for DiskError {
    fn from(failure: IoFailure) -> Self {
        Self::Io(failure)
    }
}

/// Aligned, so that its reference count, which every writer changes, is not on a cache line with its fields.
#[repr(align(128))]
pub(crate) struct Disk {
    pub(crate) quota: Arc<Quota>,
    /// Only a persistent folder has one.
    pub(crate) index: Option<Arc<IndexFile>>,
    pub(super) regions: Regions,
    pub(super) seal: Arc<Seal>,
    pub(super) allocator: Arc<Mutex<Allocator>>,
    pub(super) next_serial: CachePadded<AtomicU64>,
    /// While a folder is being reopened, the extents of the blocks that have not been seen yet look free.
    pub(super) may_trim: AtomicBool,
    trims_in_background: AtomicBool,
    /// The process that the regions being written belong to.
    process: AtomicU32,
    /// The extents of irreplaceable blocks that the index still names, and the number of the change that ends that.
    held_back: Mutex<Vec<(u64, Vec<Extent>, Loan)>>,
}

impl Disk {
    pub(crate) fn private(settings: &DiskSettings) -> Result<Arc<Self>, IoFailure> {
        let parent = absolute(&settings.directory)?;
        let directory = Directory::create(&settings.io, &parent)?;
        check_direct_io(settings, &directory.marker)?;
        let home = Home::Private(parent, Mutex::new(Arc::new(directory)));
        Ok(Arc::new(Self::new(settings, home, Arc::new(Seal::new(&random(), settings.key.as_ref())))))
    }

    pub(super) fn new(settings: &DiskSettings, home: Home, seal: Arc<Seal>) -> Self {
        let is_persistent = matches!(home, Home::Persistent(_));
        let quota = Arc::new(Quota::new(settings.quota, is_persistent));
        Self {
            allocator: Arc::new(Mutex::new(Allocator::new(Arc::clone(&quota), file_size_limit()))),
            quota,
            index: None,
            regions: Regions::new(&settings.io, home, settings.is_direct),
            seal,
            next_serial: Default::default(),
            may_trim: AtomicBool::new(!is_persistent),
            trims_in_background: AtomicBool::new(false),
            process: process_id().into(),
            held_back: Mutex::default(),
        }
    }

    /// The file that a block starts in.
    pub(crate) fn path_of(&self, layout: Layout<'_>) -> PathBuf {
        self.regions.path(layout.extents().next().map_or(0, Extent::region))
    }

    /// Frees the extents of some blocks. `charge` is what their descriptions took of the budget.
    pub(crate) fn free<'a>(self: &Arc<Self>, layouts: impl IntoIterator<Item = Layout<'a>>, charge: Loan) {
        self.free_extents(layouts.into_iter().flat_map(Layout::extents), charge);
    }

    /// The same for irreplaceable blocks. Their bytes stay until their removal is recorded, since a crash before that
    /// brings the blocks back.
    pub(crate) fn free_once_recorded<'a>(
        self: &Arc<Self>,
        layouts: impl IntoIterator<Item = Layout<'a>>,
        charge: Loan,
    ) {
        let mut held_back = self.held_back.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(removal) = self.index.as_ref().and_then(|index| index.uncommitted_removal()) else {
            drop(held_back);
            return self.free(layouts, charge);
        };
        held_back.push((removal, layouts.into_iter().flat_map(Layout::extents).collect(), charge));
    }

    /// Whoever has committed a removal calls this.
    pub(crate) fn free_recorded(self: &Arc<Self>) {
        let Some(index) = self.index.as_ref().filter(|index| index.has_removed_irreplaceable()) else { return };
        let mut held_back = self.held_back.lock().unwrap_or_else(PoisonError::into_inner);
        // They are freed under this lock, so that a caller who finds its own gone can count on their room.
        let freed = held_back.extract_if(.., |(change, ..)| index.has_committed(*change));
        let wants_trim =
            freed.fold(false, |wants, (_, extents, charge)| self.release(extents.into_iter(), charge) || wants);
        drop(held_back);
        if wants_trim {
            self.start_trim();
        }
    }

    /// From now on, freeing a block makes no system call on the thread that frees it, which may be a runtime's.
    #[inline]
    pub(crate) fn trim_in_background(&self) {
        if !self.trims_in_background.load(Relaxed) {
            self.trims_in_background.store(true, Relaxed);
        }
    }

    pub(crate) fn drop_cached_pages(&self) -> Result<(), IoFailure> {
        self.regions.drop_cached_pages()
    }

    /// From now on a persistent folder keeps the blocks that the store forgets, and their extents. It does no I/O.
    pub(crate) fn stop_recording(&self) {
        if let Some(index) = &self.index {
            index.stop();
            self.allocator().freeze();
        }
    }

    /// Makes all that a persistent folder holds survive a power cut, and hands the folder on, even if that fails.
    /// A private one is deleted now, since a pin that is never dropped would keep it until after the process has ended.
    pub(crate) fn close(&self) -> Result<(), IoFailure> {
        self.regions.delete_private_directory();
        let Some(index) = &self.index else { return Ok(()) };
        self.regions.shut();
        index.close(|| if self.regions.is_direct() { self.regions.drop_cached_pages() } else { self.regions.sync() })
    }

    /// Hands a persistent folder on as it is.
    pub(crate) fn abandon(&self) {
        if let Some(index) = &self.index {
            self.regions.shut();
            index.abandon();
        }
    }

    pub(super) fn allocate(
        &self,
        (bytes, extra): (u64, u64),
        accepts_short_extents: bool,
        extents: &mut Vec<Extent>,
    ) -> Result<u64, DiskError> {
        let request = Request { bytes, extra, lane: thread_number() % LANES, accepts_short_extents };
        self.allocator().allocate(request, extents).map_err(|shortage| match shortage {
            Shortage::Full(needed) => DiskError::Quota(needed),
            Shortage::Fragmented => DiskError::Fragmented(bytes),
        })
    }

    /// Returns this process's id, once the extents that it is given are its own. The regions of a process that forked
    /// stay the parent's, so the child writes to new ones.
    pub(super) fn enter_process(&self) -> Result<u32, IoFailure> {
        let process = process_id();
        if self.process.load(Acquire) != process {
            let mut allocator = self.allocator();
            if self.process.load(Relaxed) != process {
                self.regions.move_on("a forked child cannot write to its parent's persistent folder")?;
                allocator.disown_regions();
                self.process.store(process, Release);
            }
        }
        Ok(process)
    }

    pub(super) fn free_extents(self: &Arc<Self>, extents: impl Iterator<Item = Extent>, charge: Loan) {
        if self.release(extents, charge) {
            self.start_trim();
        }
    }

    /// It says whether to trim.
    fn release(&self, extents: impl Iterator<Item = Extent>, charge: Loan) -> bool {
        let mut allocator = self.allocator();
        extents.for_each(|extent| allocator.free(extent));
        allocator.pay_for_holes(charge);
        self.may_trim.load(Relaxed) && allocator.wants_trim()
    }

    fn start_trim(self: &Arc<Self>) {
        if self.trims_in_background.load(Relaxed) {
            let disk = Arc::downgrade(self);
            blocking::unblock(move || disk.upgrade().into_iter().for_each(|disk| disk.trim())).detach();
        } else {
            self.trim();
        }
    }

    /// Gives free room back to the file system. What cannot be given back stays within the quota, and is used again.
    pub(super) fn trim(&self) {
        if self.process.load(Acquire) != process_id() {
            return;
        }
        let regions = self.allocator().regions_to_trim();
        for region in regions {
            let Some(_gate) = self.regions.stop_writes(region) else { return };
            let trim = self.allocator().start_trim(region);
            if let Some(len) = trim.new_len.filter(|&len| self.regions.truncate(region, len).is_ok()) {
                self.allocator().finish_trim(region, len);
            }
            let _ = trim.holes.into_iter().try_for_each(|hole| self.regions.punch_hole(region, hole));
        }
    }

    pub(super) fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The working directory may change while the store lives.
pub(super) fn absolute(directory: &Path) -> Result<PathBuf, IoFailure> {
    std::path::absolute(directory).map_err(|error| IoFailure(directory.to_owned(), error))
}

/// Fails if direct I/O is asked for, and the file system that `file` is on does not have it.
pub(super) fn check_direct_io(settings: &DiskSettings, file: &DiskFile) -> Result<(), IoFailure> {
    let opened = settings.is_direct.then(|| DiskFile::open(&settings.io, file.path().to_owned(), Access::Direct));
    opened.transpose().map(drop).map_err(|IoFailure(_, error)| {
        let cause = std::io::Error::new(error.kind(), format!("it cannot be opened for direct I/O: {error}"));
        IoFailure(settings.directory.clone(), cause)
    })
}
