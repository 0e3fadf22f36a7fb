//! What a folder holds after its process is killed, or its machine loses power. `machine.rs` includes this file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// A device writes this much or none of it.
const SECTOR: usize = 512;

/// The files of a folder.
#[derive(Clone, Default)]
pub struct Image(pub BTreeMap<OsString, Vec<u8>>);

impl Image {
    pub fn of(folder: &Path) -> Self {
        let entries = std::fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
        Self(entries.map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap())).collect())
    }

    /// Makes these the folder's only files.
    pub fn write_to(&self, folder: &Path) {
        std::fs::read_dir(folder).unwrap().for_each(|entry| std::fs::remove_file(entry.unwrap().path()).unwrap());
        self.0.iter().for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
    }
}

/// The device under a folder. It is shown each I/O call, and so knows what has been synced.
#[derive(Clone, Default)]
pub struct Device {
    pub folder: PathBuf,
    /// For each file, its bytes at its last sync, and then as the kernel may have written them back since.
    versions: BTreeMap<OsString, Vec<Vec<u8>>>,
    /// The names as of the folder's last sync.
    names: Vec<OsString>,
}

impl Device {
    /// All that is in the folder now is on the device.
    pub fn under(folder: &Path) -> Self {
        let files = Image::of(folder).0;
        let names = files.keys().cloned().collect();
        Self {
            folder: folder.into(),
            versions: files.into_iter().map(|(name, bytes)| (name, vec![bytes])).collect(),
            names,
        }
    }

    /// For a call that is about to be made.
    pub fn note(&mut self, call: &str, path: &Path) {
        let name = path.file_name().unwrap().to_owned();
        match call {
            "sync" => _ = self.versions.insert(name, vec![std::fs::read(path).unwrap_or_default()]),
            "sync directory" if path == self.folder => self.names = Image::of(path).0.into_keys().collect(),
            "rename" => {
                let (target, versions) = (path.file_stem().unwrap().to_owned(), self.versions.remove(&name));
                self.versions.extend(versions.map(|versions| (target, versions)));
            }
            _ => {}
        }
    }

    /// Lets the kernel write back any of what it has now, whenever it likes.
    pub fn allow_write_back(&mut self) {
        for (name, bytes) in Image::of(&self.folder).0 {
            let versions = self.versions.entry(name).or_insert_with(|| vec![Vec::new()]);
            versions.truncate(3);
            versions.push(bytes);
        }
    }

    /// Each file's length, each of its sectors, and whether it exists, are as they were at some time since a sync.
    pub fn after_power_cut(&self, seed: u64) -> Image {
        let (mut random, now, mut image) =
            (fastrand::Rng::with_seed(seed), Image::of(&self.folder).0, Image::default());
        // Sometimes all that was not synced is lost, and sometimes little of it.
        let share_lost = [0.1, 0.5, 1.0][random.usize(..3)];
        for name in now.keys().chain(self.names.iter().filter(|name| !now.contains_key(*name))) {
            let mut versions: Vec<_> = self.versions.get(name).into_iter().flatten().map(Vec::as_slice).collect();
            versions.extend(versions.is_empty().then_some(&[][..]));
            versions.extend(now.get(name).map(Vec::as_slice));
            if !(now.contains_key(name) && self.names.contains(name)) && random.bool() {
                continue;
            }
            let mut choose = || versions[if random.f64() < share_lost { 0 } else { random.usize(..versions.len()) }];
            let mut bytes = vec![0; choose().len()];
            for (number, sector) in bytes.chunks_mut(SECTOR).enumerate() {
                let chosen = choose().chunks(SECTOR).nth(number).unwrap_or_default();
                sector.iter_mut().zip(chosen).for_each(|(byte, chosen)| *byte = *chosen);
            }
            image.0.insert(name.clone(), bytes);
        }
        image
    }
}
