//! What a jail is built for: the one command of `fence run`, or those of `fence exec`.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use fence_core::net::Protocol;
use fence_core::policy::Policy;
use fence_sys::identity::Identity;
use fence_sys::ip_socket::Transport;
use fence_wire::RunId;
use nix::unistd::{Uid, User};

use super::control::Entrance;
use super::environment::{self, Adapter};
use super::helper::Helper;
use super::shared::{Shared, Sharing};
use crate::os::identity::TargetUser;
use crate::os::service;
use crate::record::Outputs;
use crate::sandbox::jail::{Caller, PassedSocket, Spec};

pub enum Workload {
    /// Empty for `fence doctor` and `--preflight-only`.
    Command(Vec<OsString>),
    Shared(Sharing),
}

/// A workload that has taken what it needs from this process.
pub(super) enum Claimed {
    Command {
        words: Vec<OsString>,
        caller: Caller,
    },
    Shared(Shared),
}

impl Workload {
    /// Call it before fence changes anything that a command inherits. If running as root, also forks
    /// the helper and then switches to the job's user, before any file is used on that user's behalf.
    pub(super) fn claim(self, id: &RunId, user: Option<&str>) -> Result<(Claimed, Option<Helper>)> {
        match self {
            Self::Command(words) => {
                let caller = Caller::this_process(service::passed_descriptors())?;
                let helper = fork_helper_if_root(TargetUser::find(user)?)?;
                Ok((Claimed::Command { words, caller }, helper))
            }
            Self::Shared(sharing) => {
                let target = TargetUser::find(user)?;
                let bind = || Entrance::bind(id, sharing.name.as_ref());
                // Under `--user` it is root who enters. Under sudo it is the user.
                let roots = user.map(|_| bind()).transpose()?;
                let helper = fork_helper_if_root(target)?;
                let entrance = roots.map_or_else(bind, Ok)?;
                let user = user
                    .map(|_| User::from_uid(Uid::current()))
                    .transpose()?
                    .flatten();
                Ok((
                    Claimed::Shared(Shared {
                        sharing,
                        entrance,
                        user,
                    }),
                    helper,
                ))
            }
        }
    }
}

impl Claimed {
    pub fn caller(&self) -> Option<&Caller> {
        match self {
            Self::Command { caller, .. } => Some(caller),
            Self::Shared(_) => None,
        }
    }

    pub fn passed_sockets(&self) -> &[PassedSocket] {
        self.caller().map_or(&[], |caller| &caller.inherited.passed)
    }

    /// Under a locked policy, fails unless `listen` covers every passed IP socket. Such a socket
    /// accepts inbound traffic just as `listen` does, and only the locked policy may grant that.
    pub fn ensure_lock_allows(&self, policy: &Policy) -> Result<()> {
        for socket in self.passed_sockets().iter().filter(|_| policy.locked()) {
            if let PassedSocket::Ip(protocol, address) = socket {
                let protocol = match protocol {
                    Transport::Tcp => Protocol::Tcp,
                    Transport::Udp => Protocol::Udp,
                };
                ensure!(
                    policy.listen().contains(protocol, address.port()),
                    "the managed policy is locked, and has no `listen` for the passed socket {socket}: ask that file's owner"
                );
            }
        }
        Ok(())
    }

    /// Decides which descriptors and which terminal the workload gets. Call it once sudo can no longer
    /// ask for a password.
    pub fn settle_streams(&mut self, helper: &Helper, outputs: &Outputs) -> Result<()> {
        match self {
            Self::Command { caller, .. } => {
                caller.inherited.withhold(&outputs.inherited());
                (!helper.shares_session)
                    .then(|| caller.open_pty())
                    .transpose()?;
            }
            Self::Shared(_) => {
                ensure!(
                    outputs
                        .inherited()
                        .iter()
                        .all(|&number| number > libc::STDERR_FILENO),
                    "a started fence has no standard streams to write its record to: name a file or a FIFO"
                );
                rustix::process::setsid()?;
            }
        }
        Ok(())
    }

    /// The command that the jail is to start with, if any.
    pub fn spec(&mut self, adapter: &Adapter) -> Option<Spec> {
        let Self::Command { words, caller } = self else {
            return None;
        };
        *words = adapter.redact(std::mem::take(words));
        let (mut variables, _) = adapter.environment(std::env::vars_os().collect());
        if let Some(directory) = adapter.loaded.policy.start_directory() {
            environment::replace(&mut variables, "PWD", directory.as_ref());
        }
        Some(Spec {
            pid_variables: service::adapt_environment(&mut variables),
            ..caller.spec(adapter.command(words, &variables), variables)
        })
    }
}

fn fork_helper_if_root(target: Option<TargetUser>) -> Result<Option<Helper>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let identity =
        (target.as_ref()).map_or_else(Identity::current, |user| Ok(user.identity.clone()))?;
    let helper = Helper::fork(identity)?;
    target.map(TargetUser::assume).transpose()?;
    Ok(Some(helper))
}
