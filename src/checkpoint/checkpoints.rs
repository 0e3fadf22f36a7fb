//! Lists, opens, deletes and cleans up checkpoints, in the same way on any `Target`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::row::Schema;

use super::directory::Directory;
use super::manifest::{MAX_MANIFEST_BYTES, Manifest};
#[cfg(feature = "object-store")]
use super::remote::{self, Settings};
use super::target::Target;
use super::{CheckpointError, Generation, PartitionSize};

const MANIFEST: &str = "manifest";
/// A commit is a few requests. One that has not ended after this long belongs to a process that died.
const LONGEST_COMMIT: Duration = Duration::from_secs(24 * 3600);

/// A place that keeps checkpoints by name. Give it to [`Builder::checkpoints`](crate::Builder::checkpoints).
///
/// ```
/// use offheap::checkpoint::Checkpoints;
/// use offheap::{BlockManager, Dataset};
///
/// let folder = tempfile::tempdir()?;
/// let checkpoints = Checkpoints::directory(folder.path());
/// let store = BlockManager::builder().memory(8 << 20).checkpoints(checkpoints.clone()).build()?;
/// Dataset::from_collection(&store, 2, 0..10_i64).checkpoint("numbers")?;
///
/// assert_eq!(checkpoints.list()?, ["numbers"]);
/// assert_eq!(checkpoints.open("numbers")?.partitions()[0].rows, 5);
/// assert!(checkpoints.delete("numbers")?);
/// # Ok::<(), offheap::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Checkpoints {
    pub(super) target: Arc<dyn Target>,
}

impl Checkpoints {
    /// Checkpoints in a directory, which the first write creates.
    pub fn directory(path: impl Into<PathBuf>) -> Self {
        Self { target: Arc::new(Directory::at(&path.into())) }
    }

    /// Checkpoints under a URL of the `object_store` crate, such as `s3://`, `az://`, or `https://` for WebDAV. Calls
    /// block, on any thread.
    ///
    /// Its settings come from the `AWS_`, `AZURE_` or `GOOGLE_` variables, whichever the URL is for, and then from
    /// `options`. Those are that crate's, such as `aws_endpoint` or `timeout`, in any letter case. Only S3, Azure and
    /// WebDAV are tested.
    ///
    /// ```
    /// use offheap::checkpoint::Checkpoints;
    ///
    /// let misspelt = Checkpoints::from_env("s3://bucket/prefix", &[("aws_regoin", "eu-west-1")]);
    /// assert!(misspelt.unwrap_err().to_string().contains("`aws_regoin` is not an option"));
    /// ```
    ///
    /// # Errors
    /// The URL or a setting is not valid, or an option is unknown. Nothing is contacted yet.
    #[cfg(feature = "object-store")]
    pub fn from_env(url: &str, options: &[(&str, &str)]) -> Result<Self, CheckpointError> {
        Self::remote(Settings::strict(url, options))
    }

    /// The same as [`Checkpoints::from_env`], except that it takes no settings from the environment and ignores unknown
    /// options. Do not pass it [`std::env::vars`]: a variable called `ENDPOINT` or `TOKEN` would be taken for a setting.
    ///
    /// # Errors
    /// The URL or an option is not valid. Nothing is contacted yet.
    #[cfg(feature = "object-store")]
    pub fn url(
        url: &str,
        options: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Result<Self, CheckpointError> {
        Self::remote(Settings::lenient(url, options))
    }

    #[cfg(feature = "object-store")]
    fn remote(settings: Result<Settings, Box<dyn std::error::Error>>) -> Result<Self, CheckpointError> {
        let target = settings.and_then(remote::open);
        Ok(Self { target: target.map_err(|error| CheckpointError::Target { reason: error.to_string() })? })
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
            // Until this process holds the generation, a replacement may delete its files. So take hold of it, and
            // then check that the manifest still names it.
            let generation = Generation::of(self, name, manifest.generation);
            manifest = self.read_manifest(name)?;
            if manifest.generation == generation.number {
                return Ok(Checkpoint { generation, manifest: Arc::new(manifest) });
            }
        }
    }

    fn read_manifest(&self, name: &str) -> Result<Manifest, CheckpointError> {
        let (key, mut bytes) = (Self::manifest_key(valid_name(name)?), Vec::new());
        let read = self.target.open(&key).and_then(|file| file.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes));
        read.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => CheckpointError::NotFound { location: self.target.locate(name) },
            _ => self.target.failure(&key, cause),
        })?;
        let damaged = |reason| CheckpointError::Damaged { location: self.target.locate(&key), reason };
        Manifest::parse(&bytes).map_err(damaged)
    }

    /// Deletes a checkpoint, and returns whether there was one. Datasets of this process that read it keep working,
    /// and its files are deleted when the last of them is dropped. If its manifest is damaged, its files are left
    /// for [`Checkpoints::clean_up`].
    ///
    /// # Errors
    /// The target fails, or refuses access.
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
    /// Another process's write in progress looks like an interrupted one, so a write is deleted only if none of its
    /// files has changed for `older_than`. Committed checkpoints, damaged ones, this process's own writes and
    /// unrelated files are never touched.
    ///
    /// A live write that is mistaken for an interrupted one fails, and the previous checkpoint stays intact. In an
    /// object store, a write that has begun to commit is left alone for at least a day. If it wakes after that and
    /// has lost its files, it fails too, but has replaced the manifest.
    ///
    /// # Errors
    /// The target fails, or refuses access.
    pub fn clean_up(&self, older_than: Duration) -> Result<usize, CheckpointError> {
        let mut deleted = 0;
        for name in self.names()? {
            let (mut writes, is_in_use) =
                (self.writes(&name)?, |number| Generation::is_in_use(self.target.identify(&name), number));
            let is_idle = |(key, written): &(String, SystemTime)| {
                let least = if Generation::is_committing(key) { LONGEST_COMMIT } else { Duration::ZERO };
                written.elapsed().unwrap_or_default() >= older_than.max(least)
            };
            writes.retain(|&number, files| files.iter().all(is_idle) && !is_in_use(number));
            let markers =
                writes.values_mut().flat_map(|files| files.extract_if(.., |(key, _)| Generation::is_marker(key)));
            deleted += self.delete_files(&name, markers)?;
            if !self.target.commits_by_renaming() {
                let latest = self.writes(&name)?;
                let is_committing =
                    |number| latest.get(&number).into_iter().flatten().any(|(key, _)| Generation::is_committing(key));
                writes.retain(|&number, _| !is_committing(number));
            }
            // None of these writes can commit any more, so the manifest shows for good which of them did.
            match self.read_manifest(&name) {
                Ok(current) => _ = writes.remove(&current.generation),
                Err(CheckpointError::NotFound { .. }) => {}
                Err(CheckpointError::Damaged { .. }) => continue,
                Err(other) => return Err(other),
            }
            // A reader may have opened one just before it was replaced.
            writes.retain(|&number, _| !is_in_use(number));
            deleted += self.delete_files(&name, writes.into_values().flatten())?;
        }
        Ok(deleted)
    }

    /// The keys of each generation's files, and when they were written.
    fn writes(&self, name: &str) -> Result<BTreeMap<u64, Vec<(String, SystemTime)>>, CheckpointError> {
        let mut writes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (file, written) in self.files(name)? {
            if let Some(number) = Generation::number_of(&file) {
                writes.entry(number).or_default().push((format!("{name}/{file}"), written));
            }
        }
        Ok(writes)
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
        Generation::start(self, valid_name(name)?)
    }

    pub(crate) fn locate(&self, name: &str) -> String {
        self.target.locate(name)
    }

    pub(super) fn manifest_key(name: &str) -> String {
        format!("{name}/{MANIFEST}")
    }

    fn names(&self) -> Result<Vec<String>, CheckpointError> {
        let mut names = self.target.names().map_err(|cause| self.target.failure("", cause))?;
        names.retain(|name| valid_name(name).is_ok());
        names.sort();
        Ok(names)
    }

    fn files(&self, name: &str) -> Result<Vec<(String, SystemTime)>, CheckpointError> {
        self.target.files(name).map_err(|cause| self.target.failure(name, cause))
    }
}

fn valid_name(name: &str) -> Result<&str, CheckpointError> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let is_valid = is_plain && (1..=200).contains(&name.len()) && !name.starts_with('.');
    if is_valid { Ok(name) } else { Err(CheckpointError::Name { name: name.to_owned() }) }
}

/// A committed checkpoint. [`BlockManager::read_checkpoint`](crate::BlockManager::read_checkpoint)
/// reads its rows without their Rust type.
///
/// Its files are kept while this value lives, even if this process replaces or deletes the checkpoint.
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
