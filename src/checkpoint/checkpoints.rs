use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::row::Schema;

use super::directory::Directory;
use super::manifest::{MAX_MANIFEST_BYTES, Manifest};
use super::target::Target;
use super::{CheckpointError, Generation, PartitionSize};

const MANIFEST: &str = "manifest";

/// A place that keeps checkpoints by name. Give it to [`Builder::checkpoints`](crate::Builder::checkpoints).
#[derive(Clone)]
pub struct Checkpoints {
    pub(super) target: Arc<dyn Target>,
}

impl Checkpoints {
    /// Checkpoints in a directory, which the first write creates.
    pub fn directory(path: impl Into<PathBuf>) -> Self {
        Self { target: Arc::new(Directory::at(&path.into())) }
    }

    /// Checkpoints under any URL that the `object_store` crate knows: `s3://`, `gs://`, `az://`,
    /// `https://`, `file://` or `memory://`.
    ///
    /// `options` are that crate's, such as `aws_endpoint`, in any letter case; pass
    /// [`std::env::vars`] to take them from the environment. Calls block, on any thread.
    ///
    /// # Errors
    /// The URL or an option is not valid. Nothing is contacted yet.
    #[cfg(feature = "object-store")]
    pub fn url(
        url: &str,
        options: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Result<Self, CheckpointError> {
        super::remote::open(url, options).map_err(|error| CheckpointError::Target { reason: error.to_string() })
    }

    /// The names of the committed checkpoints, in order.
    ///
    /// # Errors
    /// The target cannot be read.
    pub fn list(&self) -> Result<Vec<String>, CheckpointError> {
        let mut committed = Vec::new();
        for name in self.names()? {
            if self.files(&name)?.iter().any(|(file, _)| file == MANIFEST) {
                committed.push(name);
            }
        }
        Ok(committed)
    }

    /// Reads a checkpoint's manifest.
    ///
    /// # Errors
    /// There is no such checkpoint, or its manifest is damaged or cannot be read.
    pub fn open(&self, name: &str) -> Result<Checkpoint, CheckpointError> {
        let mut manifest = self.read_manifest(name)?;
        loop {
            // A replacement may delete the files until they are held, so the manifest must name them after that.
            let generation = Generation::of(self, name, manifest.generation);
            manifest = self.read_manifest(name)?;
            if manifest.generation == generation.number {
                return Ok(Checkpoint { generation, manifest: Arc::new(manifest) });
            }
        }
    }

    fn read_manifest(&self, name: &str) -> Result<Manifest, CheckpointError> {
        let (key, mut bytes) = (Self::manifest_key(checked(name)?), Vec::new());
        let read = self.target.open(&key).and_then(|file| file.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes));
        read.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => CheckpointError::NotFound { location: self.target.locate(name) },
            _ => self.target.failure(&key, cause),
        })?;
        let damaged = |reason| CheckpointError::Damaged { location: self.target.locate(&key), reason };
        Manifest::parse(&bytes).map_err(damaged)
    }

    /// Deletes a checkpoint, and says whether there was one. Datasets of this process that read it go
    /// on working, and its files go when they do. If its manifest is damaged, its files are left for
    /// [`Checkpoints::clean_up`].
    ///
    /// # Errors
    /// The target refused.
    pub fn delete(&self, name: &str) -> Result<bool, CheckpointError> {
        let checkpoint = match self.open(name) {
            Err(CheckpointError::NotFound { .. }) => return Ok(false),
            Err(CheckpointError::Damaged { .. }) => None,
            other => Some(other?),
        };
        self.target.delete(&[Self::manifest_key(name)]).map_err(|cause| self.target.failure(name, cause))?;
        checkpoint.iter().for_each(|checkpoint| checkpoint.generation.orphan());
        Ok(true)
    }

    /// Deletes what interrupted writes left, and returns the number of files.
    ///
    /// Another process's write in progress looks the same, so only writes that have been still for
    /// `older_than` go. Committed checkpoints, damaged ones, this process's own writes and foreign
    /// files are never touched.
    ///
    /// In a directory, a live write that is taken for dead fails, and leaves the checkpoint before it
    /// whole. An object store has no such guard, so there `older_than` must exceed a writer's longest pause.
    ///
    /// # Errors
    /// The target refused.
    pub fn clean_up(&self, older_than: Duration) -> Result<usize, CheckpointError> {
        let mut deleted = 0;
        for name in self.names()? {
            let mut writes: BTreeMap<u64, Vec<(String, SystemTime)>> = BTreeMap::new();
            for (file, written) in self.files(&name)? {
                Generation::number_of(&file)
                    .into_iter()
                    .for_each(|number| writes.entry(number).or_default().push((format!("{name}/{file}"), written)));
            }
            writes.retain(|&number, files| {
                let is_still = files.iter().all(|(_, written)| written.elapsed().unwrap_or_default() >= older_than);
                is_still && !Generation::is_in_use(self.target.locate(&name), number)
            });
            // Without its marker a write cannot commit, so the manifest that is read next is its last word.
            let markers =
                writes.values_mut().flat_map(|files| files.extract_if(.., |(key, _)| Generation::is_marker(key)));
            deleted += self.delete_files(&name, markers)?;
            match self.read_manifest(&name) {
                Ok(current) => _ = writes.remove(&current.generation),
                Err(CheckpointError::NotFound { .. }) => {}
                Err(CheckpointError::Damaged { .. }) => continue,
                Err(other) => return Err(other),
            }
            // A reader may have opened one just before it was replaced.
            writes.retain(|&number, _| !Generation::is_in_use(self.target.locate(&name), number));
            deleted += self.delete_files(&name, writes.into_values().flatten())?;
        }
        Ok(deleted)
    }

    fn delete_files(
        &self,
        name: &str,
        files: impl Iterator<Item = (String, SystemTime)>,
    ) -> Result<usize, CheckpointError> {
        let keys: Vec<String> = files.map(|(key, _)| key).collect();
        self.target.delete(&keys).map_err(|cause| self.target.failure(name, cause))?;
        Ok(keys.len())
    }

    pub(crate) fn start(&self, name: &str) -> Result<Arc<Generation>, CheckpointError> {
        Generation::start(self, checked(name)?)
    }

    pub(crate) fn locate(&self, name: &str) -> String {
        self.target.locate(name)
    }

    pub(super) fn manifest_key(name: &str) -> String {
        format!("{name}/{MANIFEST}")
    }

    fn names(&self) -> Result<Vec<String>, CheckpointError> {
        let mut names = self.target.names().map_err(|cause| self.target.failure("", cause))?;
        names.retain(|name| checked(name).is_ok());
        names.sort();
        Ok(names)
    }

    fn files(&self, name: &str) -> Result<Vec<(String, SystemTime)>, CheckpointError> {
        self.target.files(name).map_err(|cause| self.target.failure(name, cause))
    }
}

fn checked(name: &str) -> Result<&str, CheckpointError> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let is_valid = is_plain && (1..=200).contains(&name.len()) && !name.starts_with('.');
    if is_valid { Ok(name) } else { Err(CheckpointError::Name { name: name.to_owned() }) }
}

/// A committed checkpoint. [`BlockManager::read_checkpoint`](crate::BlockManager::read_checkpoint)
/// reads its rows without their Rust type.
///
/// While it lives its files stay, even if this process replaces or deletes the checkpoint.
#[derive(Clone)]
pub struct Checkpoint {
    pub(crate) generation: Arc<Generation>,
    pub(super) manifest: Arc<Manifest>,
}

impl Checkpoint {
    /// Its columns.
    pub fn schema(&self) -> &Schema {
        &self.manifest.schema
    }

    /// Its partitions, in order.
    pub fn partitions(&self) -> &[PartitionSize] {
        &self.manifest.partitions
    }
}

impl fmt::Debug for Checkpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpoints").field(&self.target.locate("")).finish()
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpoint").field(&self.generation.name).field(&self.manifest).finish()
    }
}
