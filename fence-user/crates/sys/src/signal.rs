//! Signal dispositions and masks by number, including real-time signals, and their state before
//! Rust's runtime changed it.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// Rust's runtime ignores SIGPIPE before `main`, so record its inherited disposition in a
// constructor, which runs earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = note_pipe;

extern "C" fn note_pipe() {
    PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
}

/// The signal state that survives an exec: bit masks of the ignored and the blocked signals.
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

    /// Applies this state to the current process, in preparation for an exec.
    pub fn restore(&self) {
        for signal in SIGNALS {
            set_ignored(signal, self.ignores(signal));
        }
        mask(libc::SIG_SETMASK, self.blocked);
    }
}

pub fn block_all() {
    mask(libc::SIG_SETMASK, u64::MAX);
}

pub fn ignore(signal: i32) {
    set_ignored(signal, true);
}

/// Gives `signal` its default action, even if this process inherited it as ignored.
pub fn set_default(signal: i32) {
    set_ignored(signal, false);
}

fn set_ignored(signal: i32, ignored: bool) {
    let action = if ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: `SIG_IGN` and `SIG_DFL` install no handler, so no code runs in signal context. For a
    // signal that cannot be changed, the call fails with no effect.
    unsafe { libc::signal(signal, action) };
}

/// Calls `kill(pid, signal)`. If this process is among the targets, it takes the signal's default
/// action even if it had blocked or ignored it, and so may stop or die here.
pub fn deliver(pid: i32, signal: i32) {
    deliver_after(pid, signal, || {});
}

/// Like [`deliver`], but calls `first` while a signal that this process blocks is still pending.
pub fn deliver_after(pid: i32, signal: i32, first: impl FnOnce()) {
    let ignored = is_ignored(signal);
    set_default(signal);
    // SAFETY: `kill` accesses no memory, and no handler runs here: the disposition is the default.
    unsafe { libc::kill(pid, signal) };
    first();
    let before = mask(libc::SIG_UNBLOCK, bit(signal));
    mask(libc::SIG_SETMASK, before);
    set_ignored(signal, ignored);
}

/// Has the kernel continue this process, if it is stopped, whenever `socket` gets input or is closed.
pub fn continue_on_input(socket: BorrowedFd) -> std::io::Result<()> {
    const F_SETSIG: i32 = 10;
    let fd = socket.as_raw_fd();
    let pid = std::process::id() as i32;
    for (command, argument) in [
        (libc::F_SETOWN, pid),
        (F_SETSIG, libc::SIGCONT),
        (libc::F_SETFL, libc::O_ASYNC),
    ] {
        // SAFETY: `fd` is borrowed, so it is open, and each command takes an integer, not a
        // pointer.
        super::check(unsafe { libc::fcntl(fd, command, argument) })?;
    }
    Ok(())
}

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`. With a null new action, the call changes nothing
    // and writes only to `action`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Changes the calling thread's mask, and returns the one before.
fn mask(how: i32, signals: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: `signals` and `before` are live `u64`s, which is the set size passed to the call.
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
