//! What a jail is built for: the one command of `fence run`, or those of `fence exec`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fence_core::net::Protocol;
use fence_core::policy::Policy;
use fence_core::receipt::CommandLine;
use fence_core::warning::Warning;
use fence_sys::ip_socket::Transport;
use fence_wire::RunId;
use fence_wire::channel;
use fence_wire::jail::init::Role;
use fence_wire::jail::monitor::{self, Command, MonitorHandle, Program};
use nix::unistd::{Uid, User};

use super::environment::{self, CommandRewriter};
use super::started::{Shared, Sharing};
use crate::net::dns::trial;
use crate::os::identity::TargetUser;
use crate::os::{privilege, service};
use crate::record::Outputs;
use crate::sandbox::outside::{self, Caller, PassedSocket};
use crate::session::control::{Entrance, RunName};
use crate::session::helper::Helper;
use crate::session::live::control_server::EndsBy;
use crate::session::live::stop::StopRequests;
use crate::terminal::{Pty, PtyRelay};

pub enum Workload {
    Command(OneCommand),
    Shared(Sharing),
}

/// What `fence run` asks for.
#[derive(Default)]
pub struct OneCommand {
    /// Empty for `fence doctor` and `--preflight-only`.
    pub words: Vec<OsString>,
    pub name: Option<RunName>,
    pub timeout: Option<Duration>,
    pub stop_requests: Rc<StopRequests>,
}

/// A workload, with what it needs of this process as it was started.
pub(super) enum CapturedWorkload {
    Command {
        asked: OneCommand,
        /// Holds the name, if the run has one.
        entrance: Option<Entrance>,
        caller: Caller,
        /// Init, as the command's monitor.
        monitor: MonitorHandle,
    },
    Shared(Shared),
}

impl Workload {
    /// For a fence that runs no command of the user's.
    pub fn trial() -> Self {
        Self::Command(OneCommand::default())
    }

    /// Call it before fence changes anything that a command inherits. If running as root, also forks
    /// the helper and then switches to the job's user, before any file is used on that user's behalf.
    /// Also returns the role that init is to have for this workload.
    pub(super) fn capture(
        self,
        id: &RunId,
        named_user: Option<&str>,
    ) -> Result<(CapturedWorkload, Role, Option<Helper>)> {
        let target = TargetUser::find(named_user)?;
        // Under `--user` it is root who names and enters the run, so that comes before the switch.
        let enter_and_fork = |name: Option<&RunName>, is_needed: bool| {
            let bind = || is_needed.then(|| Entrance::bind(id, name)).transpose();
            if named_user.is_some() {
                let entrance = bind()?;
                anyhow::Ok((entrance, fork_helper_if_root(target)?))
            } else {
                let helper = fork_helper_if_root(target)?;
                Ok((bind()?, helper))
            }
        };
        match self {
            Self::Command(asked) => {
                let caller = Caller::this_process(service::passed_descriptors())?;
                let (entrance, helper) = enter_and_fork(asked.name.as_ref(), asked.name.is_some())?;
                let (monitor, channels) = monitor::channels()?;
                let workload = CapturedWorkload::Command {
                    asked,
                    entrance,
                    caller,
                    monitor,
                };
                Ok((workload, Role::Monitor(channels), helper))
            }
            Self::Shared(sharing) => {
                let (entrance, helper) = enter_and_fork(sharing.name.as_ref(), true)?;
                let entrance = entrance.context("a started fence has an entrance")?;
                let user = match named_user {
                    Some(_) => User::from_uid(Uid::current())?,
                    None => None,
                };
                let (workload, role) = CapturedWorkload::shared(sharing, entrance, user)?;
                Ok((workload, role, helper))
            }
        }
    }
}

impl CapturedWorkload {
    fn shared(sharing: Sharing, entrance: Entrance, user: Option<User>) -> Result<(Self, Role)> {
        let (spawner, requests) = channel::pair()?;
        let shared = Shared {
            sharing,
            entrance,
            user,
            spawner,
        };
        Ok((Self::Shared(shared), Role::Spawner(requests)))
    }

    pub fn caller(&self) -> Option<&Caller> {
        match self {
            Self::Command { caller, .. } => Some(caller),
            Self::Shared(_) => None,
        }
    }

    pub fn pty(&self) -> Option<&Pty> {
        self.caller()?.pty.as_ref()
    }

    pub fn passed_sockets(&self) -> &[PassedSocket] {
        self.caller().map_or(&[], |caller| &caller.inherited.passed)
    }

    /// What to tell the user of the descriptors that the command does not get.
    pub fn warnings(&self) -> &[Warning] {
        self.caller()
            .map_or(&[], |caller| &caller.inherited.warnings)
    }

    pub fn name(&self) -> Option<String> {
        match self {
            Self::Command { asked, .. } => asked.name.as_ref().map(ToString::to_string),
            Self::Shared(shared) => shared.sharing.name.as_ref().map(ToString::to_string),
        }
    }

    /// The command, as the record and the closing lines name it.
    pub fn command(&self) -> Vec<OsString> {
        if let Self::Command { asked, .. } = self {
            return asked.words.clone();
        }
        let mut words = vec!["fence".into(), "start".into()];
        if let Some(name) = self.name() {
            words.extend(["--name".into(), name.into()]);
        }
        words
    }

    pub fn command_line(&self) -> CommandLine {
        CommandLine::whole(self.command().iter().map(|word| word.as_bytes()))
    }

    pub fn ends_by(&self) -> EndsBy {
        match self {
            Self::Command { asked, .. } => EndsBy::Stop(Rc::clone(&asked.stop_requests)),
            Self::Shared(shared) => EndsBy::Stop(Rc::clone(&shared.sharing.stop_requests)),
        }
    }

    /// Under a locked policy, fails unless `listen` covers every passed IP socket. Such a socket
    /// accepts inbound traffic just as `listen` does, and only the locked policy may grant that.
    pub fn ensure_lock_allows(&self, policy: &Policy) -> Result<()> {
        if !policy.locked() {
            return Ok(());
        }
        for socket in self.passed_sockets() {
            if let PassedSocket::Ip(transport, address) = socket {
                let protocol = match transport {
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
                if !helper.shares_session {
                    caller.open_pty()?;
                }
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

    /// Joins the command's own pty, if it has one, to the caller's terminal.
    pub fn relay_pty(&mut self) -> Result<Option<PtyRelay>> {
        let Self::Command { caller, .. } = self else {
            return Ok(None);
        };
        caller.pty.take().map(PtyRelay::start).transpose()
    }

    /// Sends init the command that the jail is to start with, if there is one.
    pub fn send_command(&mut self, rewriter: &CommandRewriter) -> Result<()> {
        let Self::Command {
            asked: OneCommand { words, .. },
            caller,
            monitor,
            ..
        } = self
        else {
            return Ok(());
        };
        *words = rewriter.redact(std::mem::take(words));
        let (mut variables, _) = rewriter.environment(std::env::vars_os().collect());
        if let Some(directory) = rewriter.loaded.policy.start_directory() {
            environment::replace(&mut variables, "PWD", directory.as_ref());
        }
        let pid_variables = service::adapt_environment(&mut variables);
        let program = if words.is_empty() {
            Program::TrialLookup(trial::server_for_job())
        } else {
            Program::Execute(rewriter.command(words, &variables))
        };
        let command = Command {
            pid_variables,
            ..caller.take_command(program, variables)?
        };
        outside::send_unless_gone(&monitor.command, command)
    }

    /// Waits for init's answer to [`Self::send_command`].
    pub fn wait_until_confined(&self) -> Result<()> {
        match self {
            Self::Command { monitor, .. } => outside::wait_until_confined(monitor),
            Self::Shared(_) => Ok(()),
        }
    }
}

fn fork_helper_if_root(target: Option<TargetUser>) -> Result<Option<Helper>> {
    if !privilege::is_root() {
        return Ok(None);
    }
    let Some(target) = target else {
        return Helper::fork(privilege::identity_of_roots_job()?).map(Some);
    };
    let helper = Helper::fork(target.identity.clone())?;
    target.assume()?;
    Ok(Some(helper))
}
