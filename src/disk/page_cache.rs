#![allow(unsafe_code)]

use std::fs::File;
use std::io;

/// Makes the next read of `file` go to the device.
#[cfg(target_os = "linux")]
pub(super) fn forget(file: &File) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    // The kernel keeps pages that it has not written yet.
    file.sync_data()?;
    // SAFETY: the descriptor is open, and the advice changes no data.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn forget(_file: &File) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux can drop one file from the page cache"))
}
