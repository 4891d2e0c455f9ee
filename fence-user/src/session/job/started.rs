//! A fence that `fence start` has built, and that many commands share.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fence_core::receipt::{CommandLine, ExecId, Exit, Mode};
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

use super::environment::{CommandRewriter, Variables};
use super::trace::Trace;
use crate::os::channel::AsyncChannel;
use crate::os::identity::environment_for;
use crate::os::signals::Signals;
use crate::os::streams;
use crate::record::Message;
use crate::report;
use crate::session::control::{Entrance, ExecReply, ExecRequest, Gate, RunName};
use crate::session::live::fence::Fence;
use crate::session::live::stop::StopRequests;

/// What becomes of a command whose `fence exec` is killed, or that outlasts the grace period.
const KILLED: Exit = Exit::Signal(libc::SIGKILL);
/// How long a stop waits for each `fence exec` to report its command's status.
const REPORT_TIMEOUT: Duration = Duration::from_millis(500);

/// What `fence start` asks for.
pub struct Sharing {
    pub name: Option<RunName>,
    /// Whether `fence exec` prints no denials.
    pub quiet: bool,
    /// Gets the run's id when commands can enter.
    pub ready: Channel<RunId, ()>,
    pub stop_requests: Rc<StopRequests>,
}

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

type Caller = crate::os::readiness::AsyncChannel<ExecReply, ExecRequest>;

impl Shared {
    /// Takes commands until the fence is to stop.
    pub async fn serve(
        self,
        id: RunId,
        fence: &Rc<Fence>,
        gate: Rc<Gate>,
        (rewriter, trace): (CommandRewriter, Option<Rc<Trace>>),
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
        streams::release(&inherited)?;
        (self.sharing.ready.send(&executor.id)).context("`fence start` was interrupted")?;
        loop {
            tokio::select! {
                () = self.sharing.stop_requests.wait() => break,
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
        self.spawner.send(&SpawnerRequest::Terminate).await?;
        self.spawner.receive().await?;
        let running = || self.fence.peek(|log| log.recorder.running_commands());
        let reports = async {
            while !running().is_empty() {
                self.command_ended.notified().await;
            }
        };
        let _ = timeout(REPORT_TIMEOUT, reports).await;
        running().into_iter().for_each(|id| self.end(id, KILLED));
        Ok(())
    }

    async fn serve_caller(self: Rc<Self>, caller: Caller) -> Result<()> {
        let served = loop {
            match caller.next().await? {
                ExecRequest::Begin {
                    command,
                    environment,
                } => break self.execute(&caller, command, environment).await,
                _ => caller.channel.send(&ExecReply::Id(self.id.clone()))?,
            }
        };
        let reply = served.unwrap_or_else(|error| ExecReply::Failed(format!("{error:#}")));
        Ok(caller.channel.send(&reply)?)
    }

    async fn execute(
        &self,
        caller: &Caller,
        command: Vec<OsString>,
        mut environment: Variables,
    ) -> Result<ExecReply> {
        let monitor = self.spawn_monitor().await?;
        let pid = socket_peercred(&monitor.command)?.pid.as_raw_pid() as u32;
        if let Some(user) = &self.user {
            environment = environment_for(user, environment).into_iter().collect();
        }
        let (command, (environment, credentials)) = (
            self.rewriter.redact(command),
            self.rewriter.environment(environment),
        );
        let line = CommandLine::new(command.iter().map(|word| word.as_bytes()), false);
        // The monitor's own fork has to be read first, since that clears what is known of its pid.
        self.fence.drain_events();
        let (id, mut messages) = self.fence.record(|log| {
            let started = log.recorder.command_started(&line, credentials.clone());
            log.processes.follow(pid, started.0);
            started
        });
        let begun = ExecReply::Begun {
            command: self.rewriter.command(&command, &environment),
            environment,
            mode: Mode::of(self.fence.is_audit()),
            monitor,
        };
        let sent = caller.channel.send(&begun);
        // The monitor must see its channels close when `fence exec` is killed.
        drop(begun);
        let exit = match sent {
            Ok(()) => self.follow(caller, &mut messages).await,
            Err(_) => KILLED,
        };
        self.end(id, exit);
        while let Ok(message) = messages.try_recv() {
            self.tell(caller, message);
        }
        if let Some(advice) = report::advice_on_exec(exit, &credentials) {
            self.tell(caller, Message::Notice(advice));
        }
        Ok(ExecReply::Recorded)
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

    /// Passes messages on until the command has ended.
    async fn follow(&self, caller: &Caller, messages: &mut UnboundedReceiver<Message>) -> Exit {
        loop {
            tokio::select! {
                Some(message) = messages.recv() => self.tell(caller, message),
                request = caller.next() => return match request {
                    Ok(ExecRequest::End(exit)) => exit,
                    _ => KILLED,
                },
            }
        }
    }

    fn tell(&self, caller: &Caller, message: Message) {
        if !self.quiet {
            let _ = caller.channel.send(&ExecReply::Message(message));
        }
    }

    fn end(&self, id: ExecId, exit: Exit) {
        self.trace.iter().for_each(|trace| trace.drain(&self.fence));
        self.fence.drain_events();
        self.fence.record(|log| {
            log.read_counters(self.fence.firewall().maps());
            log.recorder.command_ended(id, exit);
            log.processes.unfollow(id);
        });
        self.command_ended.notify_one();
    }
}
