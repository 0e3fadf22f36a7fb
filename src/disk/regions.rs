//! The region files. Each is open for as long as it exists, however many blocks it holds.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard};

use super::directory::Directory;
use super::os::{Access, DiskFile, Io, IoFailure, PAGE};
use super::space::{Extent, REGIONS};

/// With direct I/O, written pages are sent to the device each time that this many bytes of them have gathered, and the
/// lot before is dropped from the page cache. So small blocks share a write, and a writer need not wait for its own.
const WRITE_BEHIND: u64 = 4 << 20;

/// Where region files are created.
pub(super) enum Home {
    /// The directory that the user named, and the store's own in it.
    Private(PathBuf, Mutex<Arc<Directory>>),
    /// The start of each file's path.
    Persistent(PathBuf),
}

pub(super) struct Regions {
    io: Arc<dyn Io>,
    regions: Box<[Region]>,
    home: Home,
    is_direct: bool,
    cached_bytes: AtomicU64,
    /// The folder may be another store's by now.
    is_shut: AtomicBool,
}

#[derive(Default)]
#[repr(align(64))]
struct Region {
    files: RwLock<Option<Arc<Files>>>,
    /// Writes share it, and whatever cuts the file has it alone. Reads do not take it, since their bytes are in use.
    gate: RwLock<()>,
}

struct Files {
    file: DiskFile,
    direct: Option<DiskFile>,
    /// A directory is deleted once the store has moved on from it and it has no region left.
    _directory: Option<Arc<Directory>>,
}

impl Home {
    pub(super) const EXTENSION: &str = "region";

    fn path(&self, region: usize) -> (PathBuf, Option<Arc<Directory>>) {
        match self {
            Self::Private(_, directory) => {
                let directory = Arc::clone(&directory.lock().unwrap_or_else(PoisonError::into_inner));
                (directory.region_path(region), Some(directory))
            }
            Self::Persistent(start) => (start.with_added_extension(format!("{region}.{}", Self::EXTENSION)), None),
        }
    }
}

impl Regions {
    pub(super) fn new(io: &Arc<dyn Io>, home: Home, is_direct: bool) -> Self {
        let regions = std::iter::repeat_with(Region::default).take(REGIONS).collect();
        Self { io: Arc::clone(io), regions, home, is_direct, cached_bytes: 0.into(), is_shut: false.into() }
    }

    /// Opens the regions that an earlier process left among these files, and returns their numbers and lengths.
    pub(super) fn open_existing(&self, paths: &[PathBuf]) -> Result<Vec<(usize, u64)>, IoFailure> {
        let number =
            |path: &Path| Path::new(path.file_stem()?).extension()?.to_str()?.parse::<u8>().ok().map(usize::from);
        let found = paths.iter().filter_map(|path| number(path).filter(|&region| self.home.path(region).0 == *path));
        found.map(|region| Ok((region, self.open(region, Access::Existing)?.file.len()?))).collect()
    }

    pub(super) fn path(&self, region: usize) -> PathBuf {
        self.files(region).map_or_else(|| self.home.path(region).0, |files| files.file.path().to_owned())
    }

    /// Fills `bytes` from the start of `extents`.
    pub(super) fn read(
        &self,
        mut extents: impl Iterator<Item = Extent>,
        mut bytes: &mut [u8],
    ) -> Result<(), IoFailure> {
        let missing = |region| IoFailure(self.home.path(region).0, io::ErrorKind::NotFound.into());
        while !bytes.is_empty() {
            let extent = extents.next().ok_or_else(|| missing(0))?;
            // Holding the lock delays nobody, since a region that is being read is neither created nor deleted.
            let files = self.regions[extent.region()].files.read().unwrap_or_else(PoisonError::into_inner);
            let files = files.as_ref().ok_or_else(|| missing(extent.region()))?;
            let part = bytes.split_off_mut(..bytes.len().min(extent.len as usize)).expect("it is no longer");
            files.direct.as_ref().unwrap_or(&files.file).read(part, extent.offset())?;
        }
        Ok(())
    }

    /// Writes `bytes` at the start of `extents`, which have room for them.
    pub(super) fn write(&self, mut extents: impl Iterator<Item = Extent>, mut bytes: &[u8]) -> Result<(), IoFailure> {
        while !bytes.is_empty() {
            let (extent, _) = extents.next().expect("there is room").split_at(bytes.len() as u64);
            let region = extent.region();
            let gate = self.regions[region].gate.read().unwrap_or_else(PoisonError::into_inner);
            if self.is_shut.load(Relaxed) {
                return Err(IoFailure(self.path(region), io::Error::other("the store is closed")));
            }
            let files = self.files(region).map_or_else(|| self.create(region), Ok)?;
            files.file.write(bytes.split_off(..extent.len as usize).expect("it is no longer"), extent.offset())?;
            drop(gate);
            let pages = extent.end().next_multiple_of(PAGE) - extent.address / PAGE * PAGE;
            if self.is_direct
                && self.cached_bytes.fetch_add(pages, Relaxed) + pages >= WRITE_BEHIND
                && self.cached_bytes.swap(0, Relaxed) >= WRITE_BEHIND
            {
                self.each_file(DiskFile::drop_cached_pages)?;
            }
        }
        Ok(())
    }

    /// Waits for the writes to a region, and holds up later ones.
    pub(super) fn stop_writes(&self, region: usize) -> Option<RwLockWriteGuard<'_, ()>> {
        let gate = self.regions[region].gate.write().unwrap_or_else(PoisonError::into_inner);
        (!self.is_shut.load(Relaxed)).then_some(gate)
    }

    /// Cuts a region's file, or at 0 deletes it. Writes to it must have been stopped.
    pub(super) fn truncate(&self, region: usize, len: u64) -> Result<(), IoFailure> {
        let Some(files) = self.files(region) else { return Ok(()) };
        if len > 0 {
            return files.file.truncate(len);
        }
        self.io.remove(files.file.path())?;
        *self.regions[region].files.write().unwrap_or_else(PoisonError::into_inner) = None;
        Ok(())
    }

    /// Writes to the region must have been stopped.
    pub(super) fn punch_hole(&self, region: usize, range: std::ops::Range<u64>) -> Result<(), IoFailure> {
        self.files(region).map_or(Ok(()), |files| files.file.punch_hole(range))
    }

    pub(super) fn sync(&self) -> Result<(), IoFailure> {
        self.each_file(DiskFile::sync)
    }

    /// Makes the next reads go to the device.
    pub(super) fn drop_cached_pages(&self) -> Result<(), IoFailure> {
        // The kernel keeps pages that it has not written yet.
        self.each_file(|file| file.sync().and_then(|()| file.drop_cached_pages()))
    }

    pub(super) fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// Once it returns, no file is changed again.
    pub(super) fn shut(&self) {
        self.is_shut.store(true, Relaxed);
        (0..REGIONS).for_each(|region| drop(self.stop_writes(region)));
    }

    pub(super) fn delete_private_directory(&self) {
        if let Home::Private(_, directory) = &self.home {
            directory.lock().unwrap_or_else(PoisonError::into_inner).delete();
        }
    }

    /// Has later regions created in a new private directory. A persistent folder has no other to move to,
    /// and fails with the `reason` for moving.
    pub(super) fn move_on(&self, reason: &'static str) -> Result<(), IoFailure> {
        match &self.home {
            Home::Private(parent, directory) => {
                let new = Arc::new(Directory::create(&self.io, parent)?);
                *directory.lock().unwrap_or_else(PoisonError::into_inner) = new;
                Ok(())
            }
            Home::Persistent(start) => {
                let cause = io::Error::other(reason);
                Err(IoFailure(start.parent().unwrap_or(start).to_owned(), cause))
            }
        }
    }

    fn create(&self, region: usize) -> Result<Arc<Files>, IoFailure> {
        match self.open(region, Access::Create) {
            Err(IoFailure(_, error)) if error.kind() == io::ErrorKind::NotFound => {
                self.move_on("the folder has been deleted").and_then(|()| self.open(region, Access::Create))
            }
            created => created,
        }
    }

    fn open(&self, region: usize, access: Access) -> Result<Arc<Files>, IoFailure> {
        let mut files = self.regions[region].files.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(files) = &*files {
            return Ok(Arc::clone(files));
        }
        let (path, _directory) = self.home.path(region);
        let file = DiskFile::open(&self.io, path.clone(), access)?;
        let direct = self.is_direct.then(|| DiskFile::open(&self.io, path, Access::Direct)).transpose()?;
        Ok(Arc::clone(files.insert(Arc::new(Files { file, direct, _directory }))))
    }

    fn files(&self, region: usize) -> Option<Arc<Files>> {
        self.regions[region].files.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn each_file(&self, call: impl Fn(&DiskFile) -> Result<(), IoFailure>) -> Result<(), IoFailure> {
        (0..REGIONS).filter_map(|region| self.files(region)).try_for_each(|files| call(&files.file))
    }
}
