//! Makes fence behave like the command, as the caller sees it: signals, stops, terminal ownership
//! and the exit status.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use fence_core::receipt::Exit;
use fence_sys::signal::{Inheritance, continue_on_input, deliver, deliver_after};
use fence_wire::channel::{Channel, Sender, readable};
use fence_wire::jail::monitor::{MonitorEvent, MonitorRequest, Placement, Start};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, Pid};
use rustix::fs::{FileType, OFlags, fcntl_setfl, fstat};
use tokio::time::{Instant, sleep_until};

use super::ending::Ending;
use super::group_probe::GroupProbe;
use crate::os::channel::AsyncChannel;
use crate::os::signals::Signals;
use crate::os::{privilege, service};
use crate::terminal::{self, Input, PtyRelay};

/// How long the command has to exit after SIGTERM, or SIGHUP on a terminal.
const GRACE: Duration = Duration::from_secs(10);
/// How often to look whether the caller's shell has brought a running job to the foreground. It sends no
/// signal for that.
const FOREGROUND_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// To `kill`, the sender's own process group.
const OWN_GROUP: Pid = Pid::from_raw(0);

/// The command's parent in the jail.
pub enum Parent<'a> {
    /// Init, with this pid.
    Init(i32),
    /// The monitor of a `fence exec`, which gets none of the signals of the caller's group.
    Monitor(&'a GroupProbe),
}

/// A running command, as seen from outside the jail.
pub struct Job<'a> {
    monitor: AsyncChannel<MonitorRequest, MonitorEvent>,
    parent: Parent<'a>,
    signals: Signals,
    inheritance: Inheritance,
    terminal: Option<File>,
    pty: Option<&'a PtyRelay>,
    /// Where the job is put before it tries to use the terminal. In a pipeline that is the background,
    /// since a pager may need the terminal.
    usual_placement: Placement,
    /// Whether the job would have the terminal if its caller had it.
    awaits_terminal: Cell<bool>,
    /// Whether the last request gave the job the terminal. A stop that was reported before it is outdated.
    has_given_terminal: Cell<bool>,
    /// When the grace period ends.
    kill_at: Option<Instant>,
    /// Why the command could not be executed.
    errno: Option<i32>,
}

impl<'a> Job<'a> {
    /// Has the monitor execute its command. `inheritance` is what the command starts with.
    pub fn start(
        start: Sender<Start>,
        control: Channel<MonitorRequest, MonitorEvent>,
        parent: Parent<'a>,
        inheritance: Inheritance,
        pty: Option<&'a PtyRelay>,
    ) -> Result<Self> {
        let job = Self {
            monitor: AsyncChannel::new(control)?,
            parent,
            signals: Signals::watch()?,
            inheritance,
            terminal: terminal::open(),
            pty,
            usual_placement: usual_placement(),
            awaits_terminal: Cell::new(false),
            has_given_terminal: Cell::new(false),
            kill_at: None,
            errno: None,
        };
        // This cannot block, since it is the only message on its socket.
        start.send(&Start(job.offer_terminal(job.usual_placement)))?;
        Ok(job)
    }

    /// Relays signals and events until the command exits. The jail exists until `self` is dropped.
    pub async fn wait(&mut self) -> Result<Ending> {
        loop {
            tokio::select! {
                signal = self.signals.next() => {
                    let (signal, is_from_terminal) = signal?;
                    self.handle_signal(signal, is_from_terminal);
                }
                () = sleep_if_set(self.kill_at) => {
                    self.kill_at = None;
                    self.send_request(&MonitorRequest::Kill);
                }
                () = tokio::time::sleep(FOREGROUND_POLL_INTERVAL), if self.awaits_terminal.get() => {
                    if self.caller_has_terminal() {
                        self.resume(self.usual_placement);
                    }
                }
                event = self.monitor.receive() => {
                    let event = event.ok().context(self.parent.cause_of_loss())?;
                    if let Some(ending) = self.handle_event(event)? {
                        return Ok(ending);
                    }
                }
            }
        }
    }

    /// Sends the command SIGTERM, and kills the job if it is still there after the grace period.
    pub fn terminate(&mut self) {
        self.kill_at.get_or_insert(Instant::now() + GRACE);
        self.send_request(&MonitorRequest::Signal(libc::SIGTERM));
    }

    fn handle_signal(&mut self, signal: Signal, is_from_terminal: bool) {
        match signal {
            Signal::SIGCONT => self.resume(self.usual_placement),
            // These go to the whole process group, so init gets them too.
            Signal::SIGTTIN | Signal::SIGTTOU => {}
            _ => {
                if self.kill_at.is_none() && self.starts_grace_period(signal) {
                    self.kill_at = Some(Instant::now() + GRACE);
                }
                self.forward(signal, is_from_terminal);
            }
        }
    }

    /// Returns the ending once the command has exited.
    fn handle_event(&mut self, event: MonitorEvent) -> Result<Option<Ending>> {
        match event {
            MonitorEvent::Exited {
                wait_status,
                placement,
                left_others,
            } => {
                if let Some(pty) = self.pty {
                    pty.end_input();
                } else if placement == Placement::Foreground {
                    self.take_terminal();
                }
                return Ok(Some(Ending {
                    exit: exit_of(wait_status),
                    left_others,
                    errno: self.errno,
                }));
            }
            MonitorEvent::CannotRun(errno) => self.errno = Some(errno),
            MonitorEvent::Stopped { signal, placement } => {
                self.stop_with_command(signal, placement)
            }
            // It only served to wake this process.
            MonitorEvent::Continued => {}
            MonitorEvent::JobWantsTerminal => {
                if self.caller_has_terminal() {
                    self.resume(Placement::Foreground);
                }
            }
            MonitorEvent::CallerWantsTerminal => {
                self.usual_placement = Placement::Background;
                self.take_terminal();
                let _ = kill(OWN_GROUP, Signal::SIGCONT);
            }
            MonitorEvent::TerminalSignal(number) => {
                let _ = kill(OWN_GROUP, Signal::try_from(number)?);
            }
        }
        Ok(None)
    }

    /// Whether `signal` starts the grace period after which the job is killed. SIGHUP without a
    /// terminal does not, since it asks a service to reload. Nor does SIGTERM to a systemd unit's
    /// main process, since systemd has its own stop timeout.
    fn starts_grace_period(&self, signal: Signal) -> bool {
        let is_final = match signal {
            Signal::SIGTERM => !service::is_main_process(),
            Signal::SIGHUP => self.terminal.is_some(),
            _ => false,
        };
        is_final && !self.inheritance.ignores(signal as i32)
    }

    /// Stops this process as the command was stopped, so that the caller's shell sees it. Resumes
    /// the job when this process is continued.
    fn stop_with_command(&self, signal: i32, placement: Placement) {
        let was_in_foreground = placement == Placement::Foreground;
        let wants_terminal = signal == libc::SIGTTIN || signal == libc::SIGTTOU;
        let is_in_foreground = was_in_foreground || self.has_given_terminal.get();
        if wants_terminal && (is_in_foreground || self.caller_has_terminal()) {
            return self.resume(Placement::Foreground);
        }
        if let Some(pty) = self.pty {
            pty.set_input(Input::ToShell);
        }
        // Without fence, a stop signal from the terminal would have gone to the caller's whole group.
        let is_from_terminal = wants_terminal || (was_in_foreground && signal == libc::SIGTSTP);
        let target = if is_from_terminal {
            OWN_GROUP
        } else {
            unistd::getpid()
        };
        if let Parent::Monitor(_) = self.parent {
            // A monitor cannot signal this process when the command goes on, so its message has to.
            let socket = self.monitor.as_fd();
            let _ = continue_on_input(socket);
            if readable([socket], Some(Duration::ZERO)) == [false] {
                deliver(target.as_raw(), signal);
            }
            let _ = fcntl_setfl(socket, OFlags::empty());
        } else if is_from_terminal && privilege::has_given_up_root() {
            // After dropping root, this process cannot signal root's processes in the group. Init
            // still can. This process's own signal is pending by then, so the SIGCONT of a quick `fg`
            // cancels it, and cannot arrive before it.
            deliver_after(target.as_raw(), signal, || {
                self.send_request(&MonitorRequest::SignalCaller(signal))
            });
        } else {
            deliver(target.as_raw(), signal);
        }
        // The SIGCONT that woke this process would resume the job a second time, and could undo
        // the user's next Ctrl-Z.
        let _ = Signals::discard(Signal::SIGCONT);
        self.resume(self.usual_placement);
    }

    fn resume(&self, wanted: Placement) {
        self.send_request(&MonitorRequest::Continue(self.offer_terminal(wanted)));
    }

    /// Returns where the job is to be. If it has a pty, starts or stops forwarding input to match.
    fn offer_terminal(&self, wanted: Placement) -> Placement {
        let has_input = self.pty.is_some_and(|pty| pty.input() == Input::ToJob);
        let gets_terminal =
            (wanted == Placement::Foreground || has_input) && self.caller_has_terminal();
        let wants_terminal = wanted == Placement::Foreground && self.terminal.is_some();
        self.awaits_terminal.set(wants_terminal && !gets_terminal);
        self.has_given_terminal.set(gets_terminal);
        if let Some(pty) = self.pty {
            pty.set_input(if gets_terminal {
                Input::ToJob
            } else {
                Input::ToShell
            });
        }
        if gets_terminal {
            Placement::Foreground
        } else {
            Placement::Background
        }
    }

    fn forward(&self, signal: Signal, is_from_terminal: bool) {
        let mut is_for_group = match self.parent {
            Parent::Monitor(probe) => probe.has_received(signal),
            Parent::Init(_) => false,
        };
        if is_from_terminal && let Some(pty) = self.pty {
            if signal == Signal::SIGWINCH {
                // Resizing the pty makes it send its own SIGWINCH.
                return pty.resize();
            }
            // An inherited timer's signal comes from the kernel too, but is for one process.
            is_for_group |= signal != Signal::SIGALRM;
        }
        if is_for_group {
            self.send_request(&MonitorRequest::SignalGroup(signal as i32));
        } else {
            self.send_request(&MonitorRequest::Signal(signal as i32));
        }
    }

    /// Never waits for the monitor. Ignores errors: if the jail has exited, the next read reports it.
    fn send_request(&self, request: &MonitorRequest) {
        // Continue init in case something outside stopped it. It would otherwise never read the
        // request, even one to kill the job.
        if let Parent::Init(init) = self.parent {
            let _ = kill(Pid::from_raw(init), Signal::SIGCONT);
        }
        let _ = self.monitor.post(request);
    }

    fn caller_has_terminal(&self) -> bool {
        self.terminal
            .as_ref()
            .is_some_and(|terminal| unistd::tcgetpgrp(terminal) == Ok(unistd::getpgrp()))
    }

    fn take_terminal(&self) {
        if let Some(terminal) = &self.terminal {
            let _ = unistd::tcsetpgrp(terminal, unistd::getpgrp());
        }
    }
}

impl Parent<'_> {
    fn cause_of_loss(&self) -> &'static str {
        match self {
            Self::Init(_) => "the jail's first process was killed",
            Self::Monitor(_) => "the run has ended, or the command's parent in it was killed",
        }
    }
}

fn usual_placement() -> Placement {
    let reads_terminal = unistd::tcgetpgrp(std::io::stdin()).is_ok();
    let output = fstat(std::io::stdout()).map(|file| FileType::from_raw_mode(file.st_mode));
    let is_piped = matches!(output, Ok(FileType::Fifo | FileType::Socket));
    if reads_terminal && !is_piped {
        Placement::Foreground
    } else {
        Placement::Background
    }
}

fn exit_of(wait_status: i32) -> Exit {
    let status = ExitStatus::from_raw(wait_status);
    match status.signal() {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(status.code().unwrap_or(0) as u8),
    }
}

/// With no deadline, it never returns.
async fn sleep_if_set(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
