//! The system calls that the standard library does not have.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// What file systems allocate in, and what direct reads are aligned to.
pub(in crate::disk) const PAGE: u64 = 4096;

/// This process's id. Every write compares it with the id of the files' owner, so it is asked of the kernel only after
/// a fork.
#[inline]
pub(in crate::disk) fn process_id() -> u32 {
    static ID: AtomicU32 = AtomicU32::new(0);
    extern "C" fn note_id() {
        ID.store(std::process::id(), Relaxed);
    }
    static IS_WATCHED: LazyLock<bool> = LazyLock::new(|| {
        note_id();
        // SAFETY: the handler makes one system call and one store, which a forked child may do.
        unsafe { libc::pthread_atfork(None, None, Some(note_id)) == 0 }
    });
    if *IS_WATCHED { ID.load(Relaxed) } else { std::process::id() }
}

/// The longest file that this process may write: its `RLIMIT_FSIZE`.
pub(crate) fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a struct of the type that the call fills.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

/// Refuses a write that would end past the process's limit. The kernel would answer it with a fatal signal.
pub(crate) fn check_file_size(end: u64) -> io::Result<()> {
    if end <= file_size_limit() { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFBIG)) }
}

/// Fills `bytes` from a file that was opened for direct I/O, though neither they nor `offset` need be aligned. The
/// aligned part of `bytes` takes most of the pages, a few spare ones take the rest, and then all are moved into place.
#[inline(never)]
pub(super) fn read_direct(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    const ALIGNMENT: usize = PAGE as usize;
    #[repr(align(4096))]
    struct Spare([u8; 3 * ALIGNMENT]);

    let (skipped, len, mut spare) = ((offset % PAGE) as usize, bytes.len(), Spare([0; _]));
    let start = bytes.as_ptr().align_offset(ALIGNMENT).min(len);
    let in_place = (len - start) / ALIGNMENT * ALIGNMENT;
    let in_spare = (skipped + len).next_multiple_of(ALIGNMENT) - in_place;
    let mut slices = [&mut bytes[start..start + in_place], &mut spare.0[..in_spare]].map(IoSliceMut::new);
    let (mut slices, mut done) = (&mut slices[usize::from(in_place == 0)..], 0);
    while done < skipped + len {
        let at = (offset - skipped as u64 + done as u64) as libc::off_t;
        // SAFETY: an `IoSliceMut` is laid out as an `iovec`, and these borrow their memory mutably.
        match unsafe { libc::preadv(file.as_raw_fd(), slices.as_ptr().cast(), slices.len() as _, at) } {
            ..0 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            ..0 => return Err(io::Error::last_os_error()),
            // Only the file's last page can be read in part.
            count
                if done + (count as usize) < skipped + len
                    && (count == 0 || !(count as usize).is_multiple_of(ALIGNMENT)) =>
            {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            count => {
                done += count as usize;
                IoSliceMut::advance_slices(&mut slices, count as usize);
            }
        }
    }
    let moved = in_place.saturating_sub(skipped);
    bytes.copy_within(start + in_place - moved..start + in_place, 0);
    bytes[moved..].copy_from_slice(&spare.0[skipped.saturating_sub(in_place)..][..len - moved]);
    Ok(())
}

#[cfg(target_os = "linux")]
pub(super) fn direct_flag() -> io::Result<i32> {
    Ok(libc::O_DIRECT)
}

#[cfg(target_os = "linux")]
pub(super) fn punch_hole(file: &File, range: Range<u64>) -> io::Result<()> {
    let (mode, len) = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, range.end - range.start);
    // SAFETY: the call takes no pointer.
    match unsafe { libc::fallocate(file.as_raw_fd(), mode, range.start as _, len as _) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(target_os = "linux")]
pub(super) fn drop_cached_pages(file: &File) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WAIT_BEFORE) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the same, and the advice changes no data.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn direct_flag() -> io::Result<i32> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "direct I/O needs Linux"))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn punch_hole(_file: &File, _range: Range<u64>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn drop_cached_pages(_file: &File) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux can drop one file from the page cache"))
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn a_direct_read_gives_any_range_into_any_slice() {
        let (mut random, mut contents) = (fastrand::Rng::with_seed(1), vec![0; 50_001]);
        random.fill(&mut contents);
        let (mut file, mut buffer) = (tempfile::tempfile().unwrap(), vec![0; 60_000]);
        io::Write::write_all(&mut file, &contents).unwrap();
        for _ in 0..2000 {
            let (offset, start) = (random.usize(..50_000), random.usize(..5000));
            let len = random.usize(1..=contents.len() - offset) >> random.u8(..8);
            read_direct(&file, &mut buffer[start..start + len], offset as u64).unwrap();
            assert!(buffer[start..start + len] == contents[offset..offset + len]);
        }
        let past_the_end = read_direct(&file, &mut buffer[..9000], 41_002).unwrap_err();
        assert_eq!(past_the_end.kind(), io::ErrorKind::UnexpectedEof);
    }
}
