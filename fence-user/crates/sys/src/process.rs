//! Process creation and attributes. Functions that are safe only in a single-threaded process check
//! for that first.

use std::ffi::{CStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Gid, Pid, Uid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::check;

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const PANICKED: i32 = 125;

/// Runs `child` in a new process, which exits with what it returns.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    ensure_one_thread()?;
    // SAFETY: the process has one thread (checked above), so no other thread can hold a lock or be
    // halfway through changing memory that the child inherits.
    Ok(run_if_child(check(unsafe { libc::fork() })?, child))
}

/// Like [`fork`], but `wait` does not see the child, and its exit sends no signal.
pub fn fork_unwaited(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    ensure_one_thread()?;
    // SAFETY: with no flags, no exit signal and no stack this acts as `fork`, and the process has one
    // thread (checked above).
    let pid = check(unsafe {
        libc::syscall(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize)
    })?;
    Ok(run_if_child(pid, child))
}

/// Calls `work`, whose children start in one new PID namespace. The first of them is its first process.
pub fn in_new_pid_namespace<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let own = std::fs::File::open("/proc/self/ns/pid")?;
    // SAFETY: the table of descriptors stays shared, since `FILES` is not among the flags.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWPID) }?;
    let result = work();
    // Until then this process could start no thread.
    move_into_link_name_space(own.as_fd(), Some(LinkNameSpaceType::ProcessID))?;
    result
}

/// Like [`fork`], but `child` becomes a child of this process's parent. It starts in `cgroup`, as the
/// first process of new PID and mount namespaces. Moving a process into a cgroup afterwards would wait for
/// an RCU grace period.
pub fn fork_into_jail(cgroup: BorrowedFd, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    ensure_one_thread()?;
    // `struct clone_args`: flags first, the cgroup last. The exit signal is this process's own.
    let mut arguments = [0_u64; 11];
    arguments[0] =
        (libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_PARENT) as u64 | CLONE_INTO_CGROUP;
    arguments[10] = cgroup.as_raw_fd() as u64;
    // SAFETY: `arguments` is a valid `clone_args` of the size given. With no stack and no sharing
    // flags this acts as `fork`, and the process has one thread (checked above).
    let pid =
        check(unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) })?;
    Ok(run_if_child(pid, child))
}

fn run_if_child(pid: libc::c_long, child: impl FnOnce() -> i32) -> Pid {
    match Pid::from_raw(pid as i32) {
        Some(pid) => pid,
        None => exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(PANICKED)),
    }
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

/// Gives the calling thread its own mount namespace, root directory and working directory.
pub fn unshare_mounts() -> io::Result<()> {
    // SAFETY: the flags exclude `FILES`, so descriptors stay valid across all threads.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) }?)
}

/// Moves a process with one thread into a new user namespace, which maps no id yet.
pub fn enter_new_user_namespace() -> io::Result<()> {
    // SAFETY: the table of descriptors stays shared, since `FILES` is not among the flags.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }?)
}

/// Sets the calling thread's filesystem user and group ids. It keeps the capabilities that do not
/// concern file access.
pub fn set_filesystem_ids(uid: Uid, gid: Gid) {
    // SAFETY: both calls take only integers, access no memory, and affect only this thread.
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
        for (name, value) in variables {
            std::env::set_var(name, value);
        }
    }
    Ok(())
}

/// The value of the variable `name` in the environment that process `pid` started with.
pub fn variable_of(pid: i32, name: &str) -> Option<String> {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    let value =
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into())
}

/// The session of process `pid`, or of this one. `None` if its leader is outside this PID namespace,
/// which rustix's `getsid` does not allow for.
pub fn session(pid: Option<Pid>) -> io::Result<Option<Pid>> {
    // SAFETY: `getsid` accesses no memory, and fails cleanly for an invalid pid.
    check(unsafe { libc::getsid(Pid::as_raw(pid)) }).map(|id| Pid::from_raw(id as i32))
}

/// The process group of `pid`, or of this process. `None` if its leader is outside this PID
/// namespace.
pub fn group(pid: Option<Pid>) -> io::Result<Option<Pid>> {
    // SAFETY: `getpgid` accesses no memory, and fails cleanly for an invalid pid.
    check(unsafe { libc::getpgid(Pid::as_raw(pid)) }).map(|id| Pid::from_raw(id as i32))
}

/// Whether this program gained privilege by being executed, as a set-user-ID one does.
pub fn gained_privilege() -> bool {
    // SAFETY: `getauxval` only reads the auxiliary vector, which does not change after start-up.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Sets this process's soft and hard limit for resource `number`.
pub fn set_limit(number: usize, soft: u64, hard: u64) -> io::Result<()> {
    // SAFETY: two `u64`s have the layout of `struct rlimit64`, which the call only reads. The
    // pointer for the old limit is null, so it writes nothing.
    check(unsafe { libc::syscall(libc::SYS_prlimit64, 0, number, &[soft, hard], 0_usize) })
        .map(drop)
}

/// Fails in a process with more than one thread.
pub fn ensure_one_thread() -> io::Result<()> {
    // The directory's link count is two plus the number of threads.
    match std::fs::metadata("/proc/self/task")?.nlink() {
        3 => Ok(()),
        _ => Err(io::Error::other("the process has more than one thread")),
    }
}
