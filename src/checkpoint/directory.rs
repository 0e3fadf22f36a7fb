//! Checkpoints in a directory: one folder for each name.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::disk::check_file_size;

use super::target::{Target, Upload};

pub(super) struct Directory(PathBuf);

impl Directory {
    /// Symbolic links are resolved, so that the generations in use are tracked under one path however the folder is
    /// named.
    pub(super) fn at(path: &Path) -> Self {
        // The working directory may change. Only an empty path has no absolute form.
        let path = std::path::absolute(Path::new(".").join(path)).unwrap_or_default();
        let resolve = |existing: &Path| Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?));
        Self(path.ancestors().find_map(resolve).unwrap_or_default().components().collect())
    }

    fn folder_of(&self, key: &str) -> PathBuf {
        self.0.join(key.split('/').next().unwrap_or(key))
    }
}

impl Target for Directory {
    fn locate(&self, key: &str) -> String {
        self.0.join(key).display().to_string()
    }

    fn create(&self, key: &str) -> io::Result<Box<dyn Upload>> {
        let create = || create_folder(&self.folder_of(key)).and_then(|()| File::create(self.0.join(key)));
        // A concurrent `clean_up` may remove the folder while it is still empty.
        let file = create().or_else(|error| if error.kind() == ErrorKind::NotFound { create() } else { Err(error) })?;
        Ok(Box::new(BufWriter::new(LimitedFile { file, len: 0 })))
    }

    fn commits_by_renaming(&self) -> bool {
        true
    }

    fn commit(&self, key: &str, markers: &[String], bytes: &[u8]) -> io::Result<()> {
        let temporary = &markers[0];
        // The marker is opened, not created: if `clean_up` has deleted it, this commit must fail.
        let mut marker = LimitedFile { file: File::options().write(true).open(self.0.join(temporary))?, len: 0 };
        marker.write_all(bytes)?;
        marker.file.sync_all()?;
        sync_folder(&self.folder_of(key))?;
        // The process that created the checkpoint's folder may have died before syncing its parent.
        sync_folder(&self.0)?;
        fs::rename(self.0.join(temporary), self.0.join(key))?;
        sync_folder(&self.folder_of(key))
    }

    fn open(&self, key: &str) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(BufReader::new(File::open(self.0.join(key))?)))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        Ok(entries(&self.0)?.into_iter().filter(|(_, metadata)| metadata.is_dir()).map(|(name, _)| name).collect())
    }

    fn files(&self, name: &str) -> io::Result<Vec<(String, SystemTime)>> {
        let files = entries(&self.0.join(name))?.into_iter().filter(|(_, metadata)| metadata.is_file());
        files.map(|(file, metadata)| Ok((file, metadata.modified()?))).collect()
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        let Some(folder) = keys.first().map(|key| self.folder_of(key)) else { return Ok(()) };
        keys.iter().try_for_each(|key| unless_missing(fs::remove_file(self.0.join(key))).map(drop))?;
        unless_missing(sync_folder(&folder))?;
        // It fails, as it should, while the folder has other files.
        let _ = fs::remove_dir(folder);
        Ok(())
    }
}

/// A file whose writes fail at the process's limit on file sizes, where the kernel would kill the process.
struct LimitedFile {
    file: File,
    len: u64,
}

impl Write for LimitedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_file_size(self.len + bytes.len() as u64)?;
        self.file.write(bytes).inspect(|&written| self.len += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Upload for BufWriter<LimitedFile> {
    fn finish(self: Box<Self>) -> io::Result<()> {
        self.into_inner()?.file.sync_all()
    }
}

/// Like `create_dir_all`, but syncs the parent of each new folder.
fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder(parent),
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A folder's entries, without those that are deleted during the listing, and without names that are not UTF-8,
/// which no checkpoint has.
fn entries(folder: &Path) -> io::Result<Vec<(String, fs::Metadata)>> {
    let mut found = Vec::new();
    for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        found.extend(entry.file_name().into_string().ok().zip(unless_missing(entry.metadata())?));
    }
    Ok(found)
}
