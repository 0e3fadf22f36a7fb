//! The operating system, behind a trait that tests use to make any call fail, stall or be the last before a crash.

mod file;
mod io;
mod system;

pub(super) use file::{Access, DiskFile};
pub(crate) use io::{Io, IoFailure, SystemIo};
pub(super) use system::PAGE;
pub(super) use system::process_id;
pub(crate) use system::{check_file_size, file_size_limit};
