//! Starts the warden and the jail's first process, each as the first of a PID namespace, one inside the other.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use fence_sys::process::{fork, fork_into_jail, in_new_pid_namespace};
use fence_wire::channel::{self, Fd, Receiver, Sender};
use fence_wire::outcome::{self, Outcome};
use fence_wire::warden::ToKeeper;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::jail::{self, Entrance};
use crate::warden;

const NO_NAMESPACES: &str = "cannot make PID and mount namespaces: start the container with \
     --privileged, or remove RestrictNamespaces= from the systemd unit";

/// A jail's first process that is being forked.
pub struct PendingInit {
    pub warden: Pid,
    starter: Pid,
    greeting: Receiver<Outcome<Greeting>>,
}

/// The jail's first process, a child of this one.
pub struct Init {
    pub pid: Pid,
    /// A socket that was made in the job's cgroup.
    pub job_socket: Fd,
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    job_socket: Fd,
    /// One of a pair that init has made. Its peer's credentials have init's pid as the helper sees it.
    own_socket: Fd,
}

pub fn start(
    caller: &Caller,
    cgroup: &Path,
    jail_socket: Fd,
    keeper: ToKeeper,
) -> Result<PendingInit> {
    let cgroup = File::open(cgroup)?;
    let (to_helper, greeting) = channel::one_way()?;
    let (to_warden, from_init) = channel::one_way()?;
    let started = in_new_pid_namespace(|| {
        let warden =
            fork(|| i32::from(warden::serve(keeper, from_init, &caller.identity).is_err()))?;
        // Only a process of that namespace can make one inside it, and its first cannot give a child away.
        // Init must be the helper's child, so that its pid is not reused while the helper acts on it.
        let starter = fork(|| {
            let init = || become_init(caller, jail_socket, &to_helper, &to_warden);
            if let Err(error) = fork_into_jail(cgroup.as_fd(), init).context(NO_NAMESPACES) {
                let _ = to_helper.send(&outcome::of(Err(error)));
            }
            0
        })?;
        Ok(PendingInit {
            warden,
            starter,
            greeting,
        })
    });
    started.context(NO_NAMESPACES)
}

impl PendingInit {
    /// After this, whatever it returns, no further process starts in the cgroup from outside.
    pub fn wait(self) -> Result<Init> {
        waitpid(Some(self.starter), WaitOptions::empty())?;
        let greeting = self.greeting.receive();
        let greeting = greeting
            .context("the jail's first process was killed")?
            .map_err(|why| anyhow!(why))?;
        Ok(Init {
            pid: socket_peercred(&greeting.own_socket)?.pid,
            job_socket: greeting.job_socket,
        })
    }
}

/// Returns an exit status only if it fails.
fn become_init(
    caller: &Caller,
    Fd(jail_socket): Fd,
    to_helper: &Sender<Outcome<Greeting>>,
    to_warden: &Sender<Entrance>,
) -> i32 {
    let greet = || {
        let kept = [
            jail_socket.as_raw_fd(),
            to_helper.as_raw_fd(),
            to_warden.as_raw_fd(),
        ];
        fence_sys::fd::keep_only(&kept)?;
        to_helper.send(&Ok(Greeting {
            job_socket: Fd(UnixDatagram::unbound()?.into()),
            own_socket: Fd(UnixStream::pair()?.0.into()),
        }))?;
        fence_sys::fd::keep_only(&[jail_socket.as_raw_fd(), to_warden.as_raw_fd()])
    };
    // If that fails, the helper finds the channel closed.
    if greet().is_err() {
        return 1;
    }
    jail::init(UnixStream::from(jail_socket).into(), to_warden, caller)
}
