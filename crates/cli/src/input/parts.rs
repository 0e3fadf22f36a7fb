//! The files that an input is made of: itself, or the parts that Spark or Hive wrote in a folder.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::args::Format;

use super::gzip::{is_gzip, open_text};

pub(super) struct Part {
    pub(super) path: PathBuf,
    /// Its path inside the folder, which is empty if the input is this file.
    pub(super) within: PathBuf,
}

impl Part {
    /// Its text, decompressed.
    pub(super) fn text(&self) -> io::Result<Box<dyn BufRead + Send>> {
        open_text(&self.path)
    }

    /// Names the part in an error about it.
    pub(super) fn blame<T>(&self, result: Result<T>) -> Result<T> {
        let is_alone = self.within.as_os_str().is_empty();
        result.map_err(|error| if is_alone { error } else { error.context(self.within.display().to_string()) })
    }
}

/// `format` is the one that the user named, if any.
pub(super) fn find(path: &Path, format: Option<Format>, notes: &mut Vec<String>) -> Result<(Format, Vec<Part>)> {
    let metadata = path.metadata()?;
    let (format, parts) = if metadata.is_dir() {
        in_folder(path, format, notes)?
    } else {
        ensure!(metadata.is_file(), "it is not a regular file, and partitions must be read more than once");
        ensure!(metadata.len() > 0, "the file is empty");
        (format.map_or_else(|| Format::of(path), Ok)?, vec![Part { path: path.to_owned(), within: PathBuf::new() }])
    };
    if parts.iter().any(|part| is_gzip(&part.path)) {
        ensure!(format.is_text(), "only CSV and JSON Lines are read from gzip; unpack it first");
        notes.push("a gzip file cannot be read from its middle, so none is cut into several partitions".to_owned());
    }
    Ok((format, parts))
}

/// Names that start with `_` or `.` are the writer's own records and unfinished work, which Spark and Hive pass over too.
fn in_folder(folder: &Path, named: Option<Format>, notes: &mut Vec<String>) -> Result<(Format, Vec<Part>)> {
    let is_data = |entry: &walkdir::DirEntry| match entry.file_name().as_encoded_bytes() {
        name @ [b'_', ..] if entry.depth() > 0 => entry.file_type().is_dir() && name.contains(&b'='),
        name => entry.depth() == 0 || !name.starts_with(b"."),
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_data)
    {
        let entry = entry?;
        if entry.file_type().is_file() && entry.metadata()?.len() > 0 {
            let within = entry.path().strip_prefix(folder)?.to_owned();
            files.push((Format::of(entry.path()).ok(), Part { path: entry.into_path(), within }));
        }
    }
    if folder.join("_delta_log").is_dir() {
        notes.push("its _delta_log is not read, so files that the table has removed count too".to_owned());
    }
    // Hive writes its files with no extension.
    let is_bare = |part: &Part| part.path.extension().is_none();
    let mut found: Vec<Format> = files.iter().filter_map(|(format, _)| *format).collect();
    found.dedup();
    let format = match (named, &found[..]) {
        (Some(format), _) => format,
        _ if found.contains(&Format::Parquet) || files.iter().any(|(_, part)| is_bare(part)) => Format::Parquet,
        (_, [only]) => *only,
        (_, []) => {
            bail!("the folder has no Parquet, CSV or JSON Lines files with anything in them; only gzip is unpacked")
        }
        _ => bail!("the folder has files of several formats; choose one with --format"),
    };
    ensure!(format != Format::Arrow, "Arrow IPC is not read from a folder; name one of its files");
    // A format that no file's extension gives is meant for all of them, such as CSV for Hive's `.txt`.
    let is_part =
        |(own, part): &(_, Part)| *own == Some(format) || is_bare(part) || named.is_some() && !found.contains(&format);
    let (parts, others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_part);
    if let Some((_, other)) = others.first() {
        notes.push(format!("files of other kinds are left out: {}, such as {}", others.len(), other.within.display()));
    }
    ensure!(!parts.is_empty(), "the folder has no files with anything in them");
    Ok((format, parts.into_iter().map(|(_, part)| part).collect()))
}
