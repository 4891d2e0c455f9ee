//! Descriptors known only by number: those that a process inherits, and those that it passes on.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::check;

/// A close-on-exec copy of descriptor `number`, numbered `at_least` or higher.
pub fn copy(number: RawFd, at_least: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `F_DUPFD_CLOEXEC` accesses no memory and leaves `number` as it is. On success it
    // returns a new descriptor that nothing else owns.
    unsafe {
        let copy = check(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, at_least))?;
        Ok(OwnedFd::from_raw_fd(copy as RawFd))
    }
}

/// The descriptors that an exec would keep.
pub fn inheritable() -> io::Result<Vec<RawFd>> {
    let entries = std::fs::read_dir("/proc/self/fd")?;
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // SAFETY: `F_GETFD` accesses no memory and changes nothing. On a closed number it just fails.
    Ok(numbers
        .filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0)
        .collect())
}

/// Duplicates `fd` onto `number`, closing what was there. `number` must be an inherited descriptor
/// that no Rust value owns, or the process must be about to exec.
pub fn place(fd: &OwnedFd, number: RawFd) -> io::Result<()> {
    // SAFETY: `dup2` accesses no memory. By the rule above, no `OwnedFd` for `number` is used or
    // dropped afterwards.
    check(unsafe { libc::dup2(fd.as_raw_fd(), number) }).map(drop)
}

/// Closes every descriptor above the standard three but `kept`.
///
/// Call this only in a process that has just started and opened nothing, or in a freshly forked one
/// that ends with [`super::process::exit`].
pub fn close_others(kept: &[RawFd]) {
    let mut kept = kept.iter().map(|&number| number as u32).collect::<Vec<_>>();
    kept.sort_unstable();
    let mut first = 3;
    for end in kept.into_iter().chain([u32::MAX]) {
        if end > first {
            // SAFETY: by the rule above, any value that owns one of these descriptors is in a stack
            // frame from before the fork. The child never returns there, so none is used or
            // dropped.
            unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) };
        }
        first = first.max(end.saturating_add(1));
    }
}

/// Points the standard streams at `/dev/null`, so that this process does not keep its caller's
/// pipes open.
pub fn release_standard_streams() -> io::Result<()> {
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?
        .into();
    (0..3).try_for_each(|number| place(&null, number))
}
