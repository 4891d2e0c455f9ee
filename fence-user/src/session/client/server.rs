//! Who listens on a control socket that a client has connected to. A job could have taken its name.
//!
//! The kernel names only the pid that once listened. That process may have exited, and left the socket
//! to a child and the pid to a stranger. So the process that has the pid now must also send the first
//! reply.

use std::io::{self, ErrorKind, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use fence_sys::cgroup::{self, Hierarchy};
use fence_wire::RunId;
use fence_wire::channel::readable;
use nix::sys::socket::sockopt::{PassCred, PeerCredentials};
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, UnixCredentials, getsockopt, recvmsg, setsockopt,
};
use nix::unistd::Uid;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::session::control::protocol::TIMEOUT;

/// A process outside any job, which is yet to show that it is the one at the other end.
pub(super) struct Server {
    pub uid: Uid,
    pub pid: i32,
    pidfd: OwnedFd,
}

impl Server {
    /// Call this before anything is sent on `stream`.
    pub fn at(stream: &UnixStream) -> Option<Self> {
        let peer = getsockopt(stream, PeerCredentials).ok()?;
        let pidfd = pidfd_open(Pid::from_raw(peer.pid())?, PidfdFlags::empty()).ok()?;
        let cgroup = cgroup::of_process(Some(peer.pid()))
            .ok()
            .or_else(|| search_for(peer.pid()))?;
        // What is there already could be from an earlier owner of the pid.
        let has_spoken = rustix::io::ioctl_fionread(stream).ok()? != 0;
        setsockopt(stream, PassCred, &true).ok()?;
        if RunId::of_cgroup(&cgroup).is_some() || has_spoken {
            return None;
        }
        Some(Self {
            uid: Uid::from_raw(peer.uid()),
            pid: peer.pid(),
            pidfd,
        })
    }

    /// Waits for the first reply, without reading it. Fails unless this process sent it.
    pub fn confirm(self, stream: &UnixStream) -> io::Result<()> {
        // `recvmsg` would fail if this process were stopped and resumed during the wait.
        if readable([stream.as_fd()], Some(TIMEOUT)) == [false] {
            return Err(ErrorKind::TimedOut.into());
        }
        let mut byte = [0];
        let mut into = [IoSliceMut::new(&mut byte)];
        let mut space = nix::cmsg_space!(UnixCredentials);
        let flags = MsgFlags::MSG_PEEK;
        let reply = recvmsg::<()>(stream.as_raw_fd(), &mut into, Some(&mut space), flags)?;
        let is_its_own = reply.cmsgs()?.any(|message| {
            matches!(message, ControlMessageOwned::ScmCredentials(sender) if sender.pid() == self.pid)
        });
        let [has_exited] = readable([self.pidfd.as_fd()], Some(Duration::ZERO));
        if !is_its_own || has_exited {
            return Err(ErrorKind::ConnectionReset.into());
        }
        Ok(setsockopt(stream, PassCred, &false)?)
    }
}

/// Finds the cgroup directory of `pid` by scanning all cgroups, for when `hidepid` hides the
/// process in `/proc`.
fn search_for(pid: i32) -> Option<PathBuf> {
    let holds_it = |directory: &PathBuf| cgroup::members(directory).contains(&pid);
    let cgroups = cgroup::subtree(&Hierarchy::find().ok()?.mount_point);
    cgroups.into_iter().find(holds_it)
}
