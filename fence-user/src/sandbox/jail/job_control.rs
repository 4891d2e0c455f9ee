//! Makes fence behave like the command, as the caller sees it: signals, stops, terminal ownership
//! and the exit status.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use fence_core::printable::printable;
use fence_core::receipt::Exit;
use fence_sys::signal::{Inheritance, continue_on_input, deliver, deliver_after};
use fence_wire::channel::{Channel, readable};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, Pid};
use rustix::fs::{FileType, OFlags, fcntl_setfl, fstat};
use tokio::time::{Instant, sleep_until};

use super::group_probe::GroupProbe;
use super::protocol::{InitEvent, InitRequest};
use crate::os::readiness::AsyncChannel;
use crate::os::signals::Signals;
use crate::os::streams::warn;
use crate::os::{privilege, service};
use crate::terminal::{self, PtyRelay};

/// How long the command has to exit after SIGTERM, or SIGHUP on a terminal.
const GRACE: Duration = Duration::from_secs(10);
const OWN_GROUP: i32 = 0;

/// How the command ended.
pub struct Ending {
    pub exit: Exit,
    pub left_others: bool,
    /// Why it could not be executed.
    pub errno: Option<i32>,
}

/// The command's parent in the jail.
pub enum Parent<'a> {
    /// The jail's first process, with this pid.
    Init(Option<i32>),
    /// The monitor of a `fence exec`, which gets none of the signals of the caller's group.
    Monitor(&'a GroupProbe),
}

pub struct Job<'a> {
    init: AsyncChannel<InitRequest, InitEvent>,
    parent: Parent<'a>,
    signals: Signals,
    inheritance: Inheritance,
    terminal: Option<File>,
    pty: Option<&'a PtyRelay>,
    /// Whether the job is put in the terminal's foreground before it tries to use the terminal. Not
    /// in a pipeline, where a pager may need it.
    owns_terminal: bool,
}

impl Ending {
    /// That of a started fence, which has no command of its own.
    pub const STOPPED: Self = Self {
        exit: Exit::Code(0),
        left_others: false,
        errno: None,
    };

    /// Says so if `command` could not be executed.
    pub fn explain(&self, command: &[OsString]) {
        let cause = match self.errno {
            None => return,
            Some(libc::ENOENT) => "command not found",
            Some(errno) => nix::errno::Errno::from_raw(errno).desc(),
        };
        warn(&format!(
            "{}: {cause}",
            printable(&command[0].to_string_lossy())
        ));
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

impl<'a> Job<'a> {
    pub fn start(
        init: Channel<InitRequest, InitEvent>,
        parent: Parent<'a>,
        inheritance: Inheritance,
        pty: Option<&'a PtyRelay>,
    ) -> Result<Self> {
        let is_piped = fstat(std::io::stdout()).is_ok_and(|file| {
            matches!(
                FileType::from_raw_mode(file.st_mode),
                FileType::Fifo | FileType::Socket
            )
        });
        let job = Self {
            init: AsyncChannel::new(init)?,
            parent,
            signals: Signals::watch()?,
            inheritance,
            terminal: terminal::open(),
            pty,
            owns_terminal: unistd::tcgetpgrp(std::io::stdin()).is_ok() && !is_piped,
        };
        job.init.channel.send(&InitRequest::Start {
            foreground: job.offer_terminal(job.owns_terminal),
        })?;
        Ok(job)
    }

    /// Relays signals and events until the command exits. The jail exists until `self` is dropped.
    pub async fn wait(&mut self) -> Result<Ending> {
        let (mut deadline, mut errno) = (None, None);
        loop {
            tokio::select! {
                signal = self.signals.next() => match signal? {
                    (Signal::SIGCONT, _) => self.resume(self.owns_terminal),
                    // These go to the whole process group, so the jail's first process gets them
                    // too.
                    (Signal::SIGTTIN | Signal::SIGTTOU, _) => {}
                    (signal, is_from_terminal) => {
                        if self.starts_grace_period(signal) {
                            deadline.get_or_insert(Instant::now() + GRACE);
                        }
                        self.forward(signal, is_from_terminal);
                    }
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    deadline = None;
                    self.send_request(&InitRequest::Kill);
                }
                report = self.init.next() => match report.ok().context(self.parent.cause_of_loss())? {
                    InitEvent::Exited { wait_status, has_terminal, left_others } => {
                        if let Some(pty) = self.pty {
                            pty.set_input(false);
                        } else if has_terminal {
                            self.take_terminal();
                        }
                        let status = ExitStatus::from_raw(wait_status);
                        let exit = status.signal().map_or(Exit::Code(status.code().unwrap_or(0) as u8), Exit::Signal);
                        return Ok(Ending { exit, left_others, errno });
                    }
                    InitEvent::CannotRun(cause) => errno = Some(cause),
                    InitEvent::Stopped { signal, has_terminal } => self.stopped(signal, has_terminal),
                    InitEvent::JobWantsTerminal if self.caller_has_terminal() => self.resume(true),
                    InitEvent::CallerWantsTerminal => {
                        self.owns_terminal = false;
                        self.take_terminal();
                        let _ = kill(Pid::from_raw(OWN_GROUP), Signal::SIGCONT);
                    }
                    InitEvent::TerminalSignal(number) => {
                        let _ = kill(Pid::from_raw(OWN_GROUP), Signal::try_from(number)?);
                    }
                    InitEvent::JobWantsTerminal | InitEvent::Continued | InitEvent::Listening(_) => {}
                },
            }
        }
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
    fn stopped(&self, signal: i32, has_terminal: bool) {
        let wants_terminal = signal == libc::SIGTTIN || signal == libc::SIGTTOU;
        if wants_terminal && (has_terminal || self.caller_has_terminal()) {
            return self.resume(true);
        }
        if let Some(pty) = self.pty {
            pty.set_input(false);
        }
        // Without fence, a stop signal from the terminal would have gone to the caller's whole
        // group.
        let from_terminal = wants_terminal || has_terminal && signal == libc::SIGTSTP;
        if let Parent::Monitor(_) = self.parent {
            // A monitor cannot signal this process when the command goes on, so its message has to.
            let target = if from_terminal {
                OWN_GROUP
            } else {
                unistd::getpid().as_raw()
            };
            let socket = self.init.channel.as_fd();
            let _ = continue_on_input(socket);
            if readable([socket], Some(Duration::ZERO)) == [false] {
                deliver(target, signal);
            }
            let _ = fcntl_setfl(socket, OFlags::empty());
        } else if from_terminal && privilege::has_given_up_root() {
            // After dropping root, this process cannot signal root's processes in the group. The
            // jail's first process still can. This process's own signal is pending by then, so the
            // SIGCONT of a quick `fg` cancels it, and cannot arrive before it.
            deliver_after(OWN_GROUP, signal, || {
                self.send_request(&InitRequest::SignalCaller(signal))
            });
        } else if from_terminal {
            deliver(OWN_GROUP, signal);
        } else {
            deliver(unistd::getpid().as_raw(), signal);
        }
        self.resume(self.owns_terminal);
    }

    fn resume(&self, with_terminal: bool) {
        self.send_request(&InitRequest::Continue {
            foreground: self.offer_terminal(with_terminal),
        });
    }

    /// Returns whether the job should be in the foreground. If it has a pty, starts or stops
    /// forwarding input to match.
    fn offer_terminal(&self, is_wanted: bool) -> bool {
        let has_it = self.pty.is_some_and(PtyRelay::has_input);
        let foreground = (is_wanted || has_it) && self.caller_has_terminal();
        if let Some(pty) = self.pty {
            pty.set_input(foreground);
        }
        foreground
    }

    fn forward(&self, signal: Signal, is_from_terminal: bool) {
        let is_for_group =
            matches!(self.parent, Parent::Monitor(probe) if probe.has_received(signal));
        match self.pty.filter(|_| is_from_terminal) {
            // Resizing the pty makes it send its own SIGWINCH.
            Some(pty) if signal == Signal::SIGWINCH => pty.resize(),
            Some(_) if signal != Signal::SIGALRM => {
                self.send_request(&InitRequest::SignalGroup(signal as i32))
            }
            _ if is_for_group => self.send_request(&InitRequest::SignalGroup(signal as i32)),
            _ => self.send_request(&InitRequest::Signal(signal as i32)),
        }
    }

    /// Ignores errors: if the jail has exited, the next read reports it.
    fn send_request(&self, request: &InitRequest) {
        // Continue the first process in case something outside stopped it. It would otherwise never
        // read the request, even one to kill the job.
        if let Parent::Init(Some(init)) = self.parent {
            let _ = kill(Pid::from_raw(init), Signal::SIGCONT);
        }
        let _ = self.init.channel.send(request);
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
