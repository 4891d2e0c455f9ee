//! Descriptors known only by number: those that a process inherits, and those that it passes on.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::check;

/// A close-on-exec copy of descriptor `number`, numbered `at_least` or higher.
pub fn copy(number: RawFd, at_least: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: copying a descriptor does not disturb its owner, and the copy is new.
    unsafe {
        let copy = check(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, at_least))?;
        Ok(OwnedFd::from_raw_fd(copy as RawFd))
    }
}

/// The descriptors that an exec would keep.
pub fn inheritable() -> io::Result<Vec<RawFd>> {
    let entries = std::fs::read_dir("/proc/self/fd")?;
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // SAFETY: reading a descriptor's flags has no effect.
    Ok(numbers
        .filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0)
        .collect())
}

/// Puts `fd` at `number`, which must be inherited, or else about to be lost to an exec.
pub fn place(fd: &OwnedFd, number: RawFd) -> io::Result<()> {
    // SAFETY: in either case, no value that owns `number` will use or close it.
    check(unsafe { libc::dup2(fd.as_raw_fd(), number) }).map(drop)
}

/// Closes every descriptor above the standard three but `kept`.
///
/// For a freshly forked process that leaves through [`super::process::exit`].
pub fn close_others(kept: &[RawFd]) {
    let mut kept = kept.iter().map(|&number| number as u32).collect::<Vec<_>>();
    kept.sort_unstable();
    let mut first = 3;
    for end in kept.into_iter().chain([u32::MAX]) {
        if end > first {
            // SAFETY: the owners of these are frames of the parent's stack, which never return here.
            unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) };
        }
        first = first.max(end.saturating_add(1));
    }
}

/// Points the standard streams at `/dev/null`, so that no pipe stays open on this process's account.
pub fn release_standard_streams() -> io::Result<()> {
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?
        .into();
    (0..3).try_for_each(|number| place(&null, number))
}
