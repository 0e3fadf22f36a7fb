//! The files of one write of a checkpoint.
//!
//! Each write has a random number, and its files start with it. So a write never touches the files
//! of the checkpoint that it will replace, and only the manifest says which are current.
//!
//! A write has a *pending* marker from its start, which a clean-up deletes before any part. Where a commit cannot
//! depend on that marker, the write first adds a *committing* one and then checks that it is still pending. The clean-up
//! looks for the second marker after it has deleted the first, so at least one of the two sees the other and gives way.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::row::Schema;

use super::manifest::Manifest;
use super::target::Upload;
use super::{Checkpoint, CheckpointError, Checkpoints, PartitionSize};

const PART: &str = ".part";
const PENDING: &str = "-pending";
const COMMITTING: &str = "-committing";

/// The generations that this process reads or writes, by the identity of their name and their number.
type InUse = BTreeMap<(String, u64), Weak<Generation>>;

static IN_USE: Mutex<InUse> = Mutex::new(BTreeMap::new());

fn in_use() -> MutexGuard<'static, InUse> {
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Generation {
    checkpoints: Checkpoints,
    pub(crate) name: String,
    pub(super) number: u64,
    /// No manifest names this generation, so its files are deleted when it is dropped.
    is_orphan: AtomicBool,
}

impl Generation {
    pub(super) fn of(checkpoints: &Checkpoints, name: &str, number: u64) -> Arc<Self> {
        let (key, mut in_use) = ((checkpoints.target.identify(name), number), in_use());
        in_use.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let generation = Arc::new(Self {
                checkpoints: checkpoints.clone(),
                name: name.to_owned(),
                number,
                is_orphan: false.into(),
            });
            in_use.insert(key, Arc::downgrade(&generation));
            generation
        })
    }

    /// Starts a write. It creates a file at once, so that a target that refuses does so before any work.
    pub(super) fn start(checkpoints: &Checkpoints, name: &str) -> Result<Arc<Self>, CheckpointError> {
        let generation = Self::of(checkpoints, name, RandomState::new().hash_one(()));
        generation.mark(PENDING)?;
        generation.is_orphan.store(true, Ordering::SeqCst);
        Ok(generation)
    }

    /// The generation number in a file's name, or `None` if it is not a checkpoint's file.
    pub(super) fn number_of(file: &str) -> Option<u64> {
        let (digits, rest) = file.split_at_checked(16)?;
        let partition = rest.strip_prefix('-').and_then(|rest| rest.strip_suffix(PART)?.parse::<u32>().ok());
        u64::from_str_radix(digits, 16).ok().filter(|_| partition.is_some() || [PENDING, COMMITTING].contains(&rest))
    }

    pub(super) fn is_marker(file: &str) -> bool {
        file.ends_with(PENDING) || Self::is_committing(file)
    }

    pub(super) fn is_committing(file: &str) -> bool {
        file.ends_with(COMMITTING)
    }

    pub(super) fn is_in_use(identity: String, number: u64) -> bool {
        in_use().contains_key(&(identity, number))
    }

    /// The seed of a partition's checksums. It differs from file to file, so a file that is swapped for another
    /// fails them.
    pub(crate) fn seed(&self, partition: u32) -> u64 {
        self.number.wrapping_add(partition.into())
    }

    pub(crate) fn create_part(&self, partition: u32) -> Result<Box<dyn Upload>, CheckpointError> {
        self.checkpoints.target.create(&self.part_key(partition)).map_err(|cause| self.failure(partition, cause.into()))
    }

    pub(crate) fn open_part(&self, partition: u32) -> Result<Box<dyn Read + Send>, CheckpointError> {
        self.checkpoints.target.open_immutable(&self.part_key(partition)).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => self.damage(partition, "it is missing; was the checkpoint replaced or deleted?"),
            _ => self.failure(partition, cause.into()),
        })
    }

    pub(crate) fn failure(&self, partition: u32, cause: Arc<io::Error>) -> CheckpointError {
        CheckpointError::Io { location: self.checkpoints.target.locate(&self.part_key(partition)), cause }
    }

    pub(crate) fn damage(&self, partition: u32, reason: impl ToString) -> CheckpointError {
        CheckpointError::Damaged {
            location: self.checkpoints.target.locate(&self.part_key(partition)),
            reason: reason.to_string(),
        }
    }

    /// Makes this generation the current checkpoint of its name, and marks the previous one for deletion.
    pub(crate) fn commit(
        self: Arc<Self>,
        schema: Schema,
        partitions: Vec<PartitionSize>,
    ) -> Result<Checkpoint, CheckpointError> {
        let (target, key) = (&self.checkpoints.target, Checkpoints::manifest_key(&self.name));
        let mut markers = vec![self.marker_key(PENDING)];
        if !target.commits_by_renaming() {
            markers.push(self.mark(COMMITTING)?);
        }
        if self.keys().map_err(|cause| target.failure(&self.name, cause))?.len() != partitions.len() + markers.len() {
            return Err(
                target.failure(&self.name, io::Error::other("files of this write were deleted before it could commit"))
            );
        }
        let (previous, manifest) =
            (self.checkpoints.open(&self.name), Manifest { generation: self.number, partitions, schema });
        // A commit that reports an error may still have taken effect, so from here on only `clean_up` may delete
        // the files.
        self.is_orphan.store(false, Ordering::SeqCst);
        target.commit(&key, &markers, manifest.to_text().as_bytes()).map_err(|cause| target.failure(&key, cause))?;
        previous.iter().for_each(|previous| previous.generation.orphan());
        Ok(Checkpoint { generation: self, manifest: Arc::new(manifest) })
    }

    pub(super) fn orphan(&self) {
        self.is_orphan.store(true, Ordering::SeqCst);
    }

    fn keys(&self) -> io::Result<Vec<String>> {
        let files = self.checkpoints.target.files(&self.name)?.into_iter();
        Ok(files
            .filter(|(file, _)| Self::number_of(file) == Some(self.number))
            .map(|(file, _)| format!("{}/{file}", self.name))
            .collect())
    }

    fn part_key(&self, partition: u32) -> String {
        format!("{}/{:016x}-{partition}{PART}", self.name, self.number)
    }

    /// Creates a marker, and returns its key.
    fn mark(&self, suffix: &str) -> Result<String, CheckpointError> {
        let (target, key) = (&self.checkpoints.target, self.marker_key(suffix));
        target.create(&key).and_then(|marker| marker.finish()).map_err(|cause| target.failure(&self.name, cause))?;
        Ok(key)
    }

    fn marker_key(&self, suffix: &str) -> String {
        format!("{}/{:016x}{suffix}", self.name, self.number)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if *self.is_orphan.get_mut() {
            // Files that cannot be deleted now are left for `clean_up`.
            let _ = self.keys().and_then(|keys| self.checkpoints.target.delete(&keys));
        }
        let (key, mut in_use) = ((self.checkpoints.target.identify(&self.name), self.number), in_use());
        if in_use.get(&key).is_some_and(|current| current.strong_count() == 0) {
            in_use.remove(&key);
        }
    }
}
