//! Has the kernel write down when a process dies, even by SIGKILL.
//!
//! When a thread ends while another shares its memory, the kernel clears a word for it
//! (`set_tid_address`). Here that word is in a mapped file, whose page nothing else touches, so the write
//! faults and sets the file's modification time. A robust futex would need no second thread, but the kernel
//! reads that one first, after which a tmpfs notices no write.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use rustix::thread::UnshareFlags;

const ALIVE: [u8; 4] = [1; 4];
const DEAD: [u8; 4] = [0; 4];
/// How long a reader waits for a process that may be about to die.
const PATIENCE: Duration = Duration::from_secs(2);

/// Makes `file`, which is open for reading and writing, record the end of this process. Call it on the
/// main thread. It starts a second one, which only sleeps, and does not share the root directory.
pub fn record_in(file: &File) -> io::Result<()> {
    // The mapping keeps the lock until the time is set.
    file.try_lock()?;
    file.write_all_at(&ALIVE, 0)?;
    file.set_modified(SystemTime::UNIX_EPOCH)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let anywhere = std::ptr::null_mut();
    let fd = file.as_raw_fd();
    // SAFETY: the kernel chooses an unused address, and no Rust code ever reads or writes there.
    let word = unsafe { libc::mmap(anywhere, ALIVE.len(), access, libc::MAP_SHARED, fd, 0) };
    if word == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let word = word as usize;
    // SAFETY: the word is never unmapped. The C library needs the address that this replaces only to join
    // a thread, and neither thread is joined.
    let register = move || unsafe { libc::syscall(libc::SYS_set_tid_address, word) };
    let (report, started) = mpsc::channel();
    // Either thread can be the first to end.
    std::thread::Builder::new().spawn(move || {
        register();
        // SAFETY: the table of descriptors stays shared, since `FILES` is not among the flags.
        let _ = report.send(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) });
        loop {
            std::thread::park();
        }
    })?;
    register();
    Ok(started.recv().map_err(io::Error::other)??)
}

/// When the process that called [`record_in`] died, by the clock that stamps files. `None` if it is alive,
/// or if the machine went down first.
pub fn read(file: &File) -> Option<SystemTime> {
    let deadline = Instant::now() + PATIENCE;
    while file.try_lock_shared().is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    let mut word = ALIVE;
    file.read_exact_at(&mut word, 0).ok()?;
    let modified = file.metadata().ok()?.modified().ok()?;
    (word == DEAD && modified != SystemTime::UNIX_EPOCH).then_some(modified)
}
