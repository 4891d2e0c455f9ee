//! Descriptors known only by number: those that a process inherits, and those that it passes on.
//!
//! Some Rust value may own any open number, so no function here frees one. To let go of a file, it
//! points the number at another. The owner can then still use and close the number, and can never
//! reach a file that is opened later.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use rustix::process::{geteuid, getuid};

use super::check;
use super::process::{ensure_one_thread, gained_privilege};

const OWN_DESCRIPTORS: &str = "/proc/self/fd";

// A user who runs a set-user-ID program chooses its descriptors, and could fill its table to make a
// later step fail. Only a constructor, which runs before `main`, can soundly free their numbers.
#[used]
#[unsafe(link_section = ".init_array")]
static CLOSE_USERS_DESCRIPTORS: extern "C" fn() = close_users_descriptors;

extern "C" fn close_users_descriptors() {
    if gained_privilege() && geteuid().is_root() && !getuid().is_root() {
        // SAFETY: `close_range` accesses no memory. No Rust code has opened a descriptor yet, so no
        // value owns one of these.
        unsafe { libc::syscall(libc::SYS_close_range, libc::STDERR_FILENO + 1, u32::MAX, 0) };
    }
}

/// A close-on-exec copy of descriptor `number`, numbered `at_least` or higher.
pub fn copy(number: RawFd, at_least: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `F_DUPFD_CLOEXEC` accesses no memory and leaves `number` as it is. On success it
    // returns a new descriptor that nothing else owns.
    unsafe {
        let copy = check(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, at_least))?;
        Ok(OwnedFd::from_raw_fd(copy as RawFd))
    }
}

/// The link in `/proc` to the file that descriptor `number` has open. Opening it reaches that file,
/// whatever has become of its name.
pub fn proc_link(number: RawFd) -> PathBuf {
    Path::new(OWN_DESCRIPTORS).join(number.to_string())
}

/// Where the file that descriptor `number` has open is now. For a file with no path, it is the
/// kernel's description, such as `pipe:[7]`.
pub fn current_path(number: RawFd) -> io::Result<PathBuf> {
    std::fs::read_link(proc_link(number))
}

/// The descriptors that an exec would keep.
pub fn inheritable() -> io::Result<Vec<RawFd>> {
    let mut numbers = open_numbers()?;
    numbers.retain(|&number| flags(number) == Some(0));
    Ok(numbers)
}

/// Lets go of every file but the standard streams and `kept`, as a child does after a fork.
///
/// Each other number becomes a pipe that is at its end, cannot be written, and closes at an exec.
pub fn keep_only(kept: &[RawFd]) -> io::Result<()> {
    ensure_one_thread()?;
    let numbers = open_numbers()?;
    let (ended_pipe, _) = io::pipe()?;
    for number in numbers {
        if number > libc::STDERR_FILENO && !kept.contains(&number) {
            point(number, ended_pipe.as_fd(), libc::O_CLOEXEC)?;
        }
    }
    Ok(())
}

/// Gives each file its number, for a program that is about to be executed. The numbers stay open
/// across the exec. One that was open before now refers to the new file.
pub fn renumber(files: &[(RawFd, BorrowedFd)]) -> io::Result<()> {
    // One file may be at the number that another is to get, so first copy them all out of the way.
    let highest = files.iter().map(|&(number, _)| number).max();
    let out_of_the_way = highest.unwrap_or(0).saturating_add(1);
    let mut copies = Vec::new();
    for &(number, file) in files {
        copies.push((number, copy(file.as_raw_fd(), out_of_the_way)?));
    }
    for (number, file) in copies {
        point(number, file.as_fd(), 0)?;
    }
    Ok(())
}

/// Points these inherited descriptors at `/dev/null`, so that this process keeps no pipe of its caller
/// open.
pub fn release(numbers: &[RawFd]) -> io::Result<()> {
    let null = open_null()?;
    for &number in numbers {
        point(number, null.as_fd(), 0)?;
    }
    Ok(())
}

/// Standard input, output or error. No Rust value owns these, so any code may redirect them.
#[derive(Clone, Copy)]
pub enum Stream {
    Input = 0,
    Output = 1,
    Error = 2,
}

/// Points `stream` at `file`.
pub fn redirect(stream: Stream, file: BorrowedFd) -> io::Result<()> {
    point(stream as RawFd, file, 0)
}

/// Points `streams` at `/dev/null`, so that this process does not keep its caller's pipes open.
pub fn release_streams(streams: &[Stream]) -> io::Result<()> {
    let null = open_null()?;
    for &stream in streams {
        redirect(stream, null.as_fd())?;
    }
    Ok(())
}

/// [`release_streams`] for all three.
pub fn release_standard_streams() -> io::Result<()> {
    release_streams(&[Stream::Input, Stream::Output, Stream::Error])
}

/// Makes `number` refer to `file`. `flags` is zero or `O_CLOEXEC`.
fn point(number: RawFd, file: BorrowedFd, flags: libc::c_int) -> io::Result<()> {
    if number != file.as_raw_fd() {
        // SAFETY: `dup3` accesses no memory. It replaces the file in one step, so `number` is never
        // free, and a value that owns it still holds an open descriptor that it alone will close.
        check(unsafe { libc::dup3(file.as_raw_fd(), number, flags) })?;
    }
    Ok(())
}

fn open_null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

fn open_numbers() -> io::Result<Vec<RawFd>> {
    let mut numbers = Vec::new();
    for entry in std::fs::read_dir(OWN_DESCRIPTORS)? {
        if let Ok(number) = entry?.file_name().to_string_lossy().parse() {
            numbers.push(number);
        }
    }
    // The listing includes the directory's own descriptor, which is closed by now.
    numbers.retain(|&number| flags(number).is_some());
    Ok(numbers)
}

/// `None` if `number` is not open.
fn flags(number: RawFd) -> Option<libc::c_long> {
    // SAFETY: `F_GETFD` accesses no memory and changes nothing. On a closed number it just fails.
    check(unsafe { libc::fcntl(number, libc::F_GETFD) }).ok()
}
