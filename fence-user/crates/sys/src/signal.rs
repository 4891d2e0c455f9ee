//! Signal state by number, real-time signals included, and as it was before Rust's runtime ran.

use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// The runtime ignores SIGPIPE before `main`. Constructors run earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = note_pipe;

extern "C" fn note_pipe() {
    PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
}

/// What a program inherits of signals: which are ignored and which blocked, a bit for each.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Inheritance {
    ignored: u64,
    blocked: u64,
}

impl Inheritance {
    /// What this program started with, provided that it has changed nothing yet.
    pub fn current() -> Self {
        let was_ignored = |&signal: &i32| match signal {
            libc::SIGPIPE => PIPE_WAS_IGNORED.load(Ordering::Relaxed),
            _ => is_ignored(signal),
        };
        Self {
            ignored: SIGNALS.filter(was_ignored).map(bit).sum(),
            blocked: mask(libc::SIG_BLOCK, 0),
        }
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored & bit(signal) != 0
    }

    /// Gives this process that state, ready for an exec.
    pub fn restore(&self) {
        SIGNALS.for_each(|signal| set_ignored(signal, self.ignores(signal)));
        mask(libc::SIG_SETMASK, self.blocked);
    }
}

pub fn block_all() {
    mask(libc::SIG_SETMASK, u64::MAX);
}

pub fn set_ignored(signal: i32, ignored: bool) {
    // SAFETY: neither disposition runs any code. Signals that cannot be changed are left alone.
    unsafe {
        libc::signal(
            signal,
            if ignored {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            },
        )
    };
}

/// Sends `signal` to `pid`, as `kill` reads it, and takes its default action here if that includes
/// this process. Returns unless that action is death.
pub fn deliver(pid: i32, signal: i32) {
    let ignored = is_ignored(signal);
    set_ignored(signal, false);
    // SAFETY: takes plain integers.
    unsafe { libc::kill(pid, signal) };
    let before = mask(libc::SIG_UNBLOCK, bit(signal));
    mask(libc::SIG_SETMASK, before);
    set_ignored(signal, ignored);
}

/// Has the kernel continue this process, if it is stopped, whenever `socket` gets input or is closed.
pub fn continue_on_input(socket: std::os::fd::BorrowedFd) -> std::io::Result<()> {
    const F_SETSIG: i32 = 10;
    let (fd, pid) = (
        std::os::fd::AsRawFd::as_raw_fd(&socket),
        std::process::id() as i32,
    );
    for (command, argument) in [
        (libc::F_SETOWN, pid),
        (F_SETSIG, libc::SIGCONT),
        (libc::F_SETFL, libc::O_ASYNC),
    ] {
        // SAFETY: each of these commands takes a plain integer.
        super::check(unsafe { libc::fcntl(fd, command, argument) })?;
    }
    Ok(())
}

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Changes the calling thread's mask, and returns the one before.
fn mask(how: i32, signals: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: both sets have the size that the call is told.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            how,
            &signals,
            &mut before,
            size_of::<u64>(),
        )
    };
    before
}
