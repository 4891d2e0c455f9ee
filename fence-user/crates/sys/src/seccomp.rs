//! seccomp user notification: a paused call continues unchanged, or is answered in its place.
//!
//! The crates that wrap this link the C library libseccomp, and seccompiler has no listener.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

use super::check;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// Receives the calls for which a filter returns `SECCOMP_RET_USER_NOTIF`. Once it is closed, they
/// fail with ENOSYS.
pub struct Listener(OwnedFd);

/// A system call that waits for [`Listener::resume`] or [`Listener::answer`].
pub struct Call {
    pub id: u64,
    /// The calling thread, in the receiver's PID namespace.
    pub thread: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

impl Listener {
    /// Adds `filter` to the calling thread. Fails with EBUSY if an earlier filter has a listener.
    pub fn install(filter: &[libc::sock_filter]) -> io::Result<Self> {
        let program = libc::sock_fprog {
            len: filter.len().try_into().map_err(io::Error::other)?,
            filter: filter.as_ptr().cast_mut(),
        };
        // Once a call has been received, only a fatal signal interrupts it.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: `program` points to `len` instructions, which the kernel only reads. On success
        // the call returns a new descriptor that nothing else owns.
        let listener = unsafe {
            let fd = check(libc::syscall(libc::SYS_seccomp, mode, flags, &program))?;
            OwnedFd::from_raw_fd(fd as RawFd)
        };
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // Switch straight between caller and receiver. Before Linux 6.6 this fails, and calls are
        // only slower.
        // SAFETY: this request takes an integer, not a pointer.
        unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) };
        Ok(Self(listener))
    }

    /// Waits for a call. Fails with ENOENT if its caller was interrupted first.
    pub fn receive(&self) -> io::Result<Call> {
        // SAFETY: all zeros is a valid `seccomp_notif`, and the kernel requires it. The request's
        // number encodes that struct's size, and the kernel writes no more.
        let call = unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
            check(libc::ioctl(self.0.as_raw_fd(), request, &mut call))?;
            call
        };
        Ok(Call {
            id: call.id,
            thread: call.pid,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }

    /// Whether the caller is still paused, and so still has its thread id.
    pub fn is_waiting(&self, call: &Call) -> bool {
        let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
        // SAFETY: the request reads one `u64`, which `id` is.
        unsafe { libc::ioctl(self.0.as_raw_fd(), request, &call.id) == 0 }
    }

    /// Lets `call` go ahead. Fails if its caller has been killed.
    pub fn resume(&self, call: Call) -> io::Result<()> {
        self.send(libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        })
    }

    /// Makes `call` return 0 or fail, without running it. Fails if its caller has been killed.
    pub fn answer(&self, call: Call, outcome: Result<(), Errno>) -> io::Result<()> {
        self.send(libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: outcome.err().map_or(0, |errno| -errno.raw_os_error()),
            flags: 0,
        })
    }

    fn send(&self, response: libc::seccomp_notif_resp) -> io::Result<()> {
        let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
        // SAFETY: the request reads one `seccomp_notif_resp`, which `response` is.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &response) }).map(drop)
    }
}

/// The kernel reserves these request numbers for seccomp, so on any other file each call just fails.
impl From<OwnedFd> for Listener {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
