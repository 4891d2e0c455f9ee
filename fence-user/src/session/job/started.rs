//! A fence that `fence start` has built, and that many commands share.

use std::cell::Cell;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fence_core::receipt::{CommandLine, Credentials, ExecId, Exit, Mode};
use fence_wire::RunId;
use fence_wire::channel::{self, Channel};
use fence_wire::jail::init::{SpawnerRequest, Terminated};
use fence_wire::jail::monitor::MonitorHandle;
use nix::sys::signal::Signal;
use nix::unistd::User;
use rustix::net::sockopt::socket_peercred;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::environment::CommandRewriter;
use super::trace::Trace;
use crate::os::channel::AsyncChannel;
use crate::os::identity::environment_for;
use crate::os::signals::Signals;
use crate::record::Message;
use crate::report;
use crate::session::control::{Begun, Entrance, ExecRequest, Gate, Invocation, RunName, reply};
use crate::session::live::fence::Fence;
use crate::session::live::stop::StopRequests;

/// What becomes of a command whose `fence exec` is killed, or that outlasts the grace period.
const KILLED: Exit = Exit::Signal(libc::SIGKILL);
/// How long a stop waits for init, which may itself be stopped. That is well past the grace period.
const TERMINATE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stop waits for each `fence exec` to report its command's status.
const REPORT_TIMEOUT: Duration = Duration::from_millis(500);

/// What `fence start` asks for.
pub struct Sharing {
    pub name: Option<RunName>,
    /// Whether `fence exec` prints no denials.
    pub quiet: bool,
    /// Gets the run's id when commands can enter.
    pub ready: Channel<RunId, Printed>,
    pub stop_requests: Rc<StopRequests>,
}

/// `fence start` has printed the id. Without this, nobody knows of the fence, so it stops.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Printed;

/// A started fence, before it takes commands.
pub(super) struct Shared {
    pub sharing: Sharing,
    pub entrance: Entrance,
    /// The user of `--user`, whose commands come from root.
    pub user: Option<User>,
    /// Init, which forks the monitors.
    pub spawner: Channel<SpawnerRequest, Terminated>,
}

/// What serves `fence exec`.
pub(super) struct Executor {
    id: RunId,
    fence: Rc<Fence>,
    rewriter: CommandRewriter,
    trace: Option<Rc<Trace>>,
    spawner: AsyncChannel<SpawnerRequest, Terminated>,
    user: Option<User>,
    quiet: bool,
    is_stopping: Cell<bool>,
    command_ended: Notify,
}

/// A command of `fence exec`, from its start to its end.
struct RunningCommand {
    id: ExecId,
    /// The well-known credentials in its caller's environment.
    credentials: Credentials,
    /// Lines for its standard error.
    messages: UnboundedReceiver<Message>,
    caller: AsyncChannel<Message, Exit>,
}

impl Shared {
    /// Takes commands until the fence is to stop.
    pub async fn serve(
        self,
        id: RunId,
        fence: &Rc<Fence>,
        gate: Rc<Gate>,
        rewriter: CommandRewriter,
        trace: Option<Rc<Trace>>,
    ) -> Result<Rc<Executor>> {
        let executor = Rc::new(Executor {
            id,
            fence: Rc::clone(fence),
            rewriter,
            trace,
            spawner: AsyncChannel::new(self.spawner)?,
            user: self.user,
            quiet: self.sharing.quiet,
            is_stopping: Cell::new(false),
            command_ended: Notify::new(),
        });
        let shared = Rc::clone(&executor);
        self.entrance.accept_all(gate, move |caller| {
            tokio::task::spawn_local(Rc::clone(&shared).serve_caller(caller));
        })?;
        let signals = Signals::watch()?;
        let mut inherited = fence_sys::fd::inheritable()?;
        inherited.retain(|&number| number != libc::STDERR_FILENO);
        fence_sys::fd::release(&inherited)?;
        let starter = AsyncChannel::new(self.sharing.ready)?;
        let sent = starter.send(&executor.id).await;
        sent.context("`fence start` was interrupted")?;
        let mut is_known = false;
        loop {
            tokio::select! {
                () = self.sharing.stop_requests.wait() => break,
                printed = starter.receive(), if !is_known => match printed {
                    Ok(Printed) => is_known = true,
                    Err(_) => break,
                },
                signal = signals.next() => if matches!(signal?.0, Signal::SIGTERM | Signal::SIGINT) { break },
                _ = executor.spawner.receive() => return Err(anyhow!("the jail's first process was killed")),
            }
        }
        executor.is_stopping.set(true);
        Ok(executor)
    }
}

impl Executor {
    /// Asks every process to end, and records the commands as ended. The caller kills what is left.
    pub async fn terminate(&self) -> Result<()> {
        self.spawner.post(&SpawnerRequest::Terminate)?;
        if let Ok(terminated) = timeout(TERMINATE_TIMEOUT, self.spawner.receive()).await {
            terminated?;
        }
        let running = || self.fence.peek(|recorder| recorder.running_commands());
        let reports = async {
            while !running().is_empty() {
                self.command_ended.notified().await;
            }
        };
        let _ = timeout(REPORT_TIMEOUT, reports).await;
        for id in running() {
            self.end(id, KILLED);
        }
        Ok(())
    }

    async fn serve_caller(self: Rc<Self>, caller: AsyncChannel<RunId, ExecRequest>) -> Result<()> {
        loop {
            match caller.receive().await? {
                ExecRequest::Identify => caller.send(&self.id).await?,
                ExecRequest::Begin(invocation, to) => match self.begin(invocation).await {
                    Ok((begun, command)) => {
                        // If `fence exec` is killed, its ends close, and the command counts as killed.
                        reply(to, Ok(begun)).await;
                        self.follow(command).await;
                    }
                    Err(error) => reply(to, Err(error)).await,
                },
            }
        }
    }

    /// Gets a monitor for a command, and records the command as started.
    async fn begin(&self, asked: Invocation) -> Result<(Begun, RunningCommand)> {
        let monitor = self.spawn_monitor().await?;
        let pid = socket_peercred(&monitor.command)?.pid.as_raw_pid() as u32;
        let (to_caller, progress) = channel::pair()?;
        let caller = AsyncChannel::new(to_caller)?;
        let environment = match &self.user {
            Some(user) => environment_for(user, asked.environment)
                .into_iter()
                .collect(),
            None => asked.environment,
        };
        let (environment, credentials) = self.rewriter.environment(environment);
        let command = self.rewriter.redact(asked.command);

        let line = CommandLine::whole(command.iter().map(|word| word.as_bytes()));
        // The monitor's own fork has to be read first, since that clears what is known of its pid.
        self.fence.drain_events();
        let (id, messages) = self.fence.record_with_decoder(|decoder| {
            let (id, messages) = decoder.recorder.command_started(&line, credentials.clone());
            decoder.processes.follow(pid, id);
            (id, messages)
        });
        let begun = Begun {
            invocation: Invocation {
                command: self.rewriter.command(&command, &environment),
                environment,
            },
            mode: Mode::of(self.fence.is_audit()),
            monitor,
            progress,
        };
        Ok((
            begun,
            RunningCommand {
                id,
                credentials,
                messages,
                caller,
            },
        ))
    }

    /// Passes messages on until the command has ended, and records its end.
    async fn follow(&self, mut command: RunningCommand) {
        let caller = &command.caller;
        let exit = loop {
            tokio::select! {
                // A caller that does not read loses lines, which the record still has.
                Some(message) = command.messages.recv() => if !self.quiet { let _ = caller.post(&message); },
                exit = caller.receive() => break exit.unwrap_or(KILLED),
            }
        };
        self.end(command.id, exit);
        if self.quiet {
            return;
        }
        let mut last = Vec::new();
        while let Ok(message) = command.messages.try_recv() {
            last.push(message);
        }
        if let Some(advice) = report::advice_on_exec(exit, &command.credentials) {
            last.push(Message::Notice(advice));
        }
        let _ = caller.flush().await;
        for message in last {
            let _ = caller.send(&message).await;
        }
    }

    /// Has init fork a monitor, which then waits for its command.
    async fn spawn_monitor(&self) -> Result<MonitorHandle> {
        self.ensure_running()?;
        let (reply, from_monitor) = channel::one_way()?;
        let (events, from_tracer) = channel::one_way()?;
        self.spawner
            .post(&SpawnerRequest::Spawn { reply, events })?;
        let outcome = AsyncChannel::new(from_monitor)?.receive().await;
        let monitor = outcome
            .context("the command's parent was killed")?
            .map_err(|why| anyhow!("cannot start a process in the jail: {why}"))?;
        self.ensure_running()?;
        if let Some(trace) = &self.trace {
            trace.add(from_tracer, &self.fence)?;
        }
        Ok(monitor)
    }

    fn ensure_running(&self) -> Result<()> {
        ensure!(
            !self.is_stopping.get(),
            "run {} is stopping: start another with `fence start`",
            self.id
        );
        Ok(())
    }

    fn end(&self, id: ExecId, exit: Exit) {
        if let Some(trace) = &self.trace {
            trace.drain(&self.fence);
        }
        self.fence.drain_events();
        self.fence.record_with_decoder(|decoder| {
            decoder.read_counters(&mut self.fence.firewall_mut());
            decoder.recorder.command_ended(id, exit);
            decoder.processes.unfollow(id);
        });
        self.command_ended.notify_one();
    }
}
