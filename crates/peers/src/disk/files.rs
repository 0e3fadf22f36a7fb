//! Plain files, with no checksums, index or quota, and what the kernel knows of any side's files.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{Advice, OFlags};

const PAGE: usize = 4096;

/// Values of one length, each in a file of its own or all in one.
pub struct PlainFiles<'a> {
    folder: &'a Path,
    flags: OFlags,
    only_file: Option<File>,
    /// Direct I/O needs the part of it that starts at a page.
    buffer: Vec<u8>,
}

impl<'a> PlainFiles<'a> {
    pub fn new(folder: &'a Path, is_one_file: bool, is_direct: bool, value: &[u8]) -> Result<Self> {
        let flags = if is_direct { OFlags::DIRECT } else { OFlags::empty() };
        let mut files = Self { folder, flags, only_file: None, buffer: vec![0; value.len() + PAGE] };
        files.only_file = is_one_file.then(|| files.open(0)).transpose()?;
        aligned(&mut files.buffer).copy_from_slice(value);
        Ok(files)
    }

    /// Writes the value that was given to [`PlainFiles::new`], or read last.
    pub fn write(&mut self, number: u64) -> Result<()> {
        self.with_place(number, |file, bytes, offset| file.write_all_at(bytes, offset))
    }

    pub fn read(&mut self, number: u64) -> Result<&[u8]> {
        self.with_place(number, File::read_exact_at)?;
        Ok(aligned(&mut self.buffer))
    }

    fn with_place(&mut self, number: u64, call: impl Fn(&File, &mut [u8], u64) -> std::io::Result<()>) -> Result<()> {
        let len = (self.buffer.len() - PAGE) as u64;
        Ok(match &self.only_file {
            Some(file) => call(file, aligned(&mut self.buffer), number * len),
            None => call(&self.open(number)?, aligned(&mut self.buffer), 0),
        }?)
    }

    fn open(&self, number: u64) -> Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).custom_flags(self.flags.bits() as i32);
        Ok(options.open(self.folder.join(number.to_string()))?)
    }
}

fn aligned(buffer: &mut [u8]) -> &mut [u8] {
    let (start, len) = (buffer.as_ptr().align_offset(PAGE), buffer.len() - PAGE);
    &mut buffer[start..start + len]
}

/// With direct I/O, waits until all that is under `path` is on the device, and drops it from the page cache. Every side
/// ends its timed writes with this, so that none gains by leaving work for later.
pub fn settle(path: &Path, is_direct: bool) -> Result<()> {
    if is_direct && path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| settle(&entry?.path(), true))?;
    } else if is_direct {
        let file = File::open(path)?;
        file.sync_data()?;
        rustix::fs::fadvise(file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

/// The bytes that this process has passed to write calls or, with direct I/O, has had sent to a device.
pub fn bytes_written(is_direct: bool) -> Result<u64> {
    let (counters, name) = (fs::read_to_string("/proc/self/io")?, if is_direct { "write_bytes: " } else { "wchar: " });
    Ok(counters.lines().find_map(|line| line.strip_prefix(name)).context("/proc/self/io has no count")?.parse()?)
}
