//! The process that answers the job's paused mount calls, one at a time.
//!
//! It has no capability, and executes nothing. The job cannot trace or signal it, since it is outside
//! the job's Landlock domain.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use anyhow::{Context, Result};
use fence_sys::seccomp::{Call, Listener};
use fence_wire::channel::{Fd, Receiver, Sender};
use fence_wire::child::Fork;
use fence_wire::jail::restrictions::Mounting;
use libc::c_long;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use serde::{Deserialize, Serialize};

use super::call::{MountCall, OwnDirectory};
use super::deputy::Deputy;
use super::inner_landlock;
use crate::sandbox::inside::confinement::seccomp;

/// The calls that Landlock would refuse, and the one with which a process adds Landlock rules of its own.
pub const PAUSED_CALLS: [c_long; 5] = [
    libc::SYS_mount,
    libc::SYS_move_mount,
    libc::SYS_pivot_root,
    libc::SYS_umount2,
    libc::SYS_landlock_restrict_self,
];

/// Lets serde write a [`Call`].
#[derive(Serialize, Deserialize)]
#[serde(remote = "Call")]
struct CallFields {
    id: u64,
    thread: u32,
    number: c_long,
    arguments: [u64; 6],
}

#[derive(Serialize, Deserialize)]
struct Request {
    #[serde(with = "CallFields")]
    call: Call,
    /// The seccomp listener on which to answer it.
    listener: Fd,
}

/// The end that the monitors hold. They share one socket, on which a message this short arrives whole.
pub struct MountServer(Sender<Request>);

impl MountServer {
    /// Call it before this process is confined, and while it has one thread.
    pub fn start() -> Result<Self> {
        // It lives as long as the jail, and must not count as something that the job left running.
        let requests = Fork::named(c"fence-mounter")
            .start_unwaited(|monitors| serve(&monitors))
            .context("cannot start the process that mounts for the agent's sandbox")?;
        Ok(Self(requests))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Has the server answer `call`, without waiting for it.
    pub fn submit(&self, call: Call, listener: &Listener) {
        let sent = Fd::copy_of(listener).and_then(|listener| {
            let call = Call { ..call };
            self.0.send(&Request { call, listener })
        });
        if sent.is_err() {
            let _ = listener.answer(call, Err(Errno::PERM));
        }
    }
}

impl AsRawFd for MountServer {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn serve(requests: &Receiver<Request>) -> Result<()> {
    setsid()?;
    seccomp::enforce(Mounting::Served)?;
    // A deputy holds up to three copies of each of its caller's descriptors.
    let files = getrlimit(Resource::Nofile);
    let most = Rlimit {
        current: files.maximum,
        ..files
    };
    setrlimit(Resource::Nofile, most)?;
    let own_directory = OwnDirectory::find()?;
    loop {
        let Request { call, listener } = requests.receive()?;
        let listener = Listener::from(listener.0);
        // An answer fails only if the caller has been killed.
        let _ = if call.number == libc::SYS_landlock_restrict_self {
            match inner_landlock::mark(&call) {
                Ok(()) => listener.resume(call),
                Err(errno) => listener.answer(call, Err(errno)),
            }
        } else {
            let outcome = make(&call, &listener, own_directory);
            listener.answer(call, outcome)
        };
    }
}

fn make(call: &Call, listener: &Listener, own_directory: OwnDirectory) -> Result<(), Errno> {
    let deputy = Deputy::for_thread(call.thread).map_err(|_| Errno::PERM)?;
    let mount_call = MountCall::read(call)?;
    // All of that was found by the thread's id, which is the caller's only while the call is waiting.
    if inner_landlock::is_marked(call) || !listener.is_waiting(call) {
        return Err(Errno::PERM);
    }
    deputy.run(|| mount_call.make(own_directory))
}
