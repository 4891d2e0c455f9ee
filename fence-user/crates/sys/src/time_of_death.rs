//! Has the kernel write down when a process dies, even by SIGKILL.
//!
//! The process maps a file, and registers its first word as a robust futex that it owns. When the
//! process dies, the kernel sets a bit in that word. That is the first write through the mapping, so it
//! sets the file's modification time.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use super::check;

const WORD_BYTES: usize = size_of::<u32>();

/// `struct robust_list_head`
#[repr(C)]
struct ListHead {
    first: *const ListHead,
    futex_offset: libc::c_long,
    pending: *const libc::c_void,
}

/// Makes `file`, which is open for reading and writing, record the end of the calling thread. An exec
/// counts as its end, and a child does not inherit this. The thread must use no robust mutex.
pub fn record_in(file: &File) -> io::Result<()> {
    let owner = rustix::thread::gettid().as_raw_pid() as u32;
    file.write_all_at(&owner.to_ne_bytes(), 0)?;
    // So that the reader can tell whether the death has set the time.
    file.set_modified(SystemTime::UNIX_EPOCH)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let anywhere = std::ptr::null_mut();
    let fd = file.as_raw_fd();
    // SAFETY: the kernel chooses an unused address, and no Rust code ever reads or writes there.
    let word = unsafe { libc::mmap(anywhere, WORD_BYTES, access, libc::MAP_SHARED, fd, 0) };
    if word == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: this affects only the mapping that was just made.
    check(unsafe { libc::madvise(word, WORD_BYTES, libc::MADV_DONTFORK) })?;
    // The list is empty. The kernel also releases the futex of a pending operation, and reads no entry
    // for that one.
    let head = Box::leak(Box::new(ListHead {
        first: std::ptr::null(),
        futex_offset: 0,
        pending: word,
    }));
    head.first = &raw const *head;
    let head = &raw const *head;
    // SAFETY: `head` and the mapping are never freed. The kernel reads the first and writes the second,
    // and only when this thread ends.
    check(unsafe { libc::syscall(libc::SYS_set_robust_list, head, size_of::<ListHead>()) })
        .map(drop)
}

/// When the process that called [`record_in`] died, by the clock that stamps files. `None` if it is alive,
/// if the machine went down first, or if `file` is on a tmpfs, which does not note such a write.
pub fn read(file: &File) -> Option<SystemTime> {
    let mut word = [0; WORD_BYTES];
    file.read_exact_at(&mut word, 0).ok()?;
    let has_died = u32::from_ne_bytes(word) & libc::FUTEX_OWNER_DIED != 0;
    let modified = file.metadata().ok()?.modified().ok()?;
    (has_died && modified != SystemTime::UNIX_EPOCH).then_some(modified)
}
