//! Making processes. What is only safe with one thread checks for that.

use std::ffi::{CStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Gid, Pid, Uid};
use rustix::thread::UnshareFlags;

use super::check;

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const PANICKED: i32 = 125;

/// Runs `child` in a new process, which exits with what it returns.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    ensure_one_thread()?;
    // SAFETY: with one thread, the child's copy of memory holds no lock.
    Ok(split(check(unsafe { libc::fork() })?, child))
}

/// Like [`fork`], but `child` starts in `cgroup`, as the first process of new PID and mount
/// namespaces. Moving a process into a cgroup afterwards would wait for an RCU grace period.
pub fn fork_into_jail(cgroup: BorrowedFd, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    ensure_one_thread()?;
    // `struct clone_args`: flags first, the exit signal fifth, the cgroup last.
    let mut arguments = [0_u64; 11];
    arguments[0] = (libc::CLONE_NEWPID | libc::CLONE_NEWNS) as u64 | CLONE_INTO_CGROUP;
    arguments[4] = libc::SIGCHLD as u64;
    arguments[10] = cgroup.as_raw_fd() as u64;
    // SAFETY: with no stack and no sharing flags this is a fork, of a process with one thread.
    let pid =
        check(unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) })?;
    Ok(split(pid, child))
}

fn split(pid: libc::c_long, child: impl FnOnce() -> i32) -> Pid {
    Pid::from_raw(pid as i32)
        .unwrap_or_else(|| exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(PANICKED)))
}

/// Executes the open file `program` with an empty environment. Returns only if that fails.
pub fn execute(program: BorrowedFd, [name, argument]: [&CStr; 2]) -> io::Error {
    let arguments = [name.as_ptr(), argument.as_ptr(), std::ptr::null()];
    let environment = [std::ptr::null()];
    // SAFETY: both lists end in a null pointer, and their strings outlive the call.
    unsafe {
        libc::fexecve(
            program.as_raw_fd(),
            arguments.as_ptr(),
            environment.as_ptr(),
        )
    };
    io::Error::last_os_error()
}

/// Gives the calling thread a root, a working directory and a copy of the mounts of its own.
pub fn unshare_mounts() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table could invalidate what other code holds.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) }?)
}

/// Makes the calling thread reach files as this user and group. It keeps its other capabilities.
pub fn set_filesystem_ids(uid: Uid, gid: Gid) {
    // SAFETY: both take plain integers.
    unsafe {
        libc::setfsgid(gid.as_raw());
        libc::setfsuid(uid.as_raw());
    }
}

/// Ends the process without running destructors or flushing what a parent had buffered.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Replaces this process's environment.
pub fn set_environment(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> io::Result<()> {
    ensure_one_thread()?;
    // SAFETY: no other thread exists to read the environment meanwhile.
    unsafe {
        libc::clearenv();
        variables
            .into_iter()
            .for_each(|(name, value)| std::env::set_var(name, value));
    }
    Ok(())
}

/// The session of process `pid`, or of this one. `None` if its leader is outside this PID namespace,
/// which rustix's `getsid` does not allow for.
pub fn session(pid: Option<Pid>) -> io::Result<Option<Pid>> {
    // SAFETY: takes a plain integer.
    check(unsafe { libc::getsid(Pid::as_raw(pid)) }).map(|id| Pid::from_raw(id as i32))
}

/// Likewise, the process group.
pub fn group(pid: Option<Pid>) -> io::Result<Option<Pid>> {
    // SAFETY: takes a plain integer.
    check(unsafe { libc::getpgid(Pid::as_raw(pid)) }).map(|id| Pid::from_raw(id as i32))
}

/// Whether this program gained privilege by being executed, as a set-user-ID one does.
pub fn gained_privilege() -> bool {
    // SAFETY: reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The supplementary groups of a Unix socket's peer, as the kernel recorded them.
pub fn peer_groups(socket: BorrowedFd) -> io::Result<Vec<u32>> {
    const MAX_GROUPS: usize = 65_536;
    let mut groups = vec![0_u32; MAX_GROUPS];
    let mut size = size_of_val(&groups[..]) as libc::socklen_t;
    let (fd, into) = (socket.as_raw_fd(), groups.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `size` bytes, which `groups` has.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERGROUPS, into, &mut size) })?;
    groups.truncate(size as usize / size_of::<u32>());
    Ok(groups)
}

/// The soft and hard limit of resource `number`.
pub fn set_limit(number: usize, soft: u64, hard: u64) -> io::Result<()> {
    // SAFETY: the call reads the two words, and is given nowhere to write.
    check(unsafe { libc::syscall(libc::SYS_prlimit64, 0, number, &[soft, hard], 0_usize) })
        .map(drop)
}

/// Fails in a process with more than one thread.
pub fn ensure_one_thread() -> io::Result<()> {
    // The directory has a link for each thread, and two of its own.
    match std::fs::metadata("/proc/self/task")?.nlink() {
        3 => Ok(()),
        _ => Err(io::Error::other("the process has more than one thread")),
    }
}
