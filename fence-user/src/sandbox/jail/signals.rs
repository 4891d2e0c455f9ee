//! Makes the job behave as if it were in the caller's process group.
//!
//! It cannot really be in that group, or `kill(0, …)` would reach outside the jail. So the jail's
//! first process stays in the caller's group, and forwards that group's signals to the job's group.
//! A signal watcher process joins the job's group, and reports what the terminal sends there.
//!
//! Where the job has a pty of its own, the first process leads that pty's session instead, and the
//! supervisor carries the terminal's signals between the two groups. The same goes for the monitor of a
//! `fence exec`, which is never in the caller's session.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use fence_wire::channel::{self, Channel, readable};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{self, Pid};
use rustix::process::{WaitOptions, wait};

use super::children::{self, EVERYONE};
use super::protocol::{InitEvent, InitRequest};
use crate::terminal;

/// To `kill`, 0 means the sender's own group. That group has no id in this pid namespace.
const CALLERS_GROUP: Pid = Pid::from_raw(0);
/// How long processes such as `>(tee log)` get to finish after the command.
const LINGER: Duration = Duration::from_millis(250);

/// A signal to the caller's group arrives twice: directly, and forwarded by the supervisor. The
/// second is dropped as a duplicate only within this time. Pending signals merge, so it may never
/// come, and a later one is then a new signal.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);

pub struct Relay<'a> {
    supervisor: &'a Channel<InitEvent, InitRequest>,
    signals: SignalFd,
    terminal: Option<File>,
    /// Whether `terminal` is the job's own pty, and not the caller's terminal.
    has_pty: bool,
    watcher: Option<(Pid, Channel<(), i32>)>,
    command: Pid,
    group: Pid,
    /// Signals already sent to the job's group, whose duplicate from the supervisor is still
    /// expected.
    delivered: HashMap<Signal, Instant>,
    stopped: bool,
    /// The signals that the caller has passed on.
    forwarded: SigSet,
}

impl<'a> Relay<'a> {
    pub fn new(supervisor: &'a Channel<InitEvent, InitRequest>, has_pty: bool) -> Result<Self> {
        Ok(Self {
            supervisor,
            signals: all_signals()?,
            terminal: terminal::open(),
            has_pty,
            watcher: None,
            command: CALLERS_GROUP,
            group: CALLERS_GROUP,
            delivered: HashMap::new(),
            stopped: false,
            forwarded: SigSet::empty(),
        })
    }

    /// Puts `command` in a process group of the job's own.
    pub fn adopt(&mut self, command: Pid, leads_group: bool) -> Result<()> {
        (self.command, self.group) = (command, command);
        if self.terminal.is_none() && !leads_group && !is_first_process() {
            // A monitor can found the group and then leave it, which saves forking a watcher to lead it.
            let (own, before) = (unistd::getpid(), unistd::getpgrp());
            self.group = own;
            let moves = [(own, own), (command, own), (own, before)];
            return Ok(moves
                .into_iter()
                .try_for_each(|(pid, group)| unistd::setpgid(pid, group))?);
        }
        if self.terminal.is_some() || !leads_group {
            let (near, far) = channel::pair()?;
            let pid = fence_sys::process::fork(|| watch_signals(&far).is_err().into())?;
            let pid = Pid::from_raw(pid.as_raw_pid());
            self.watcher = Some((pid, near));
            self.group = if leads_group { command } else { pid };
        }
        unistd::setpgid(self.group, self.group)?;
        let members = self
            .watcher
            .iter()
            .map(|watcher| watcher.0)
            .chain([command]);
        Ok(members
            .into_iter()
            .try_for_each(|member| unistd::setpgid(member, self.group))?)
    }

    /// Puts the job in the terminal's foreground, or in the background of its pty. On the caller's
    /// terminal, moving it to the background is left to the caller's shell.
    pub fn set_foreground(&self, foreground: bool) {
        let group = match foreground {
            true if !self.has_terminal() => self.group,
            false if self.has_pty => unistd::getpid(),
            _ => return,
        };
        if let Some(terminal) = &self.terminal {
            // This fails if the terminal has hung up, which is harmless.
            let _ = unistd::tcsetpgrp(terminal, group);
        }
    }

    /// Relays until the command has exited, and in the jail's first process until the supervisor has
    /// closed the channel. Fails if the supervisor dies.
    pub fn run(mut self) -> Result<()> {
        let wait_status = loop {
            let watcher = self
                .watcher
                .as_ref()
                .map_or(self.signals.as_fd(), |watcher| watcher.1.as_fd());
            let [has_request, _, seen] = readable(
                [self.supervisor.as_fd(), self.signals.as_fd(), watcher],
                None,
            );
            // Handle signals first, so that the supervisor's forwarded copy is seen as a duplicate.
            self.pass_group_signals()?;
            if seen {
                self.read_watcher()?;
            }
            if has_request {
                let request = self.supervisor.receive()?;
                self.handle_request(&request);
            }
            if let Some(status) = self.reap()? {
                break status;
            }
        };
        let has_terminal = self.has_terminal();
        self.stop_watcher()?;
        self.wake_supervisor();
        if !is_first_process() {
            self.release_others(wait_status);
        }
        let left_others = is_first_process() && self.others_linger();
        self.supervisor.send(&InitEvent::Exited {
            wait_status,
            has_terminal,
            left_others,
        })?;
        while is_first_process() && self.supervisor.receive().is_ok() {}
        Ok(())
    }

    fn pass_group_signals(&mut self) -> Result<()> {
        while let Some(info) = self.signals.read_signal()? {
            let Ok(signal) = Signal::try_from(info.ssi_signo as i32) else {
                continue;
            };
            // A sender outside the pid namespace shows as pid 0. One inside can forge that pid, but
            // its `si_code` is then negative.
            let from_outside = info.ssi_pid == 0 && info.ssi_code >= 0;
            match signal {
                _ if !from_outside => {}
                Signal::SIGCHLD | Signal::SIGCONT => {}
                Signal::SIGTTIN | Signal::SIGTTOU if self.has_terminal() => {
                    self.supervisor.send(&InitEvent::CallerWantsTerminal)?;
                }
                _ => {
                    self.delivered.insert(signal, Instant::now());
                    let _ = killpg(self.group, signal);
                }
            }
        }
        Ok(())
    }

    fn read_watcher(&mut self) -> Result<()> {
        let Some((_, watcher)) = &self.watcher else {
            return Ok(());
        };
        match watcher
            .receive()
            .ok()
            .and_then(|number| Signal::try_from(number).ok())
        {
            Some(Signal::SIGTTIN | Signal::SIGTTOU) => {
                self.supervisor.send(&InitEvent::JobWantsTerminal)?
            }
            // A script that runs fence must see Ctrl-C too.
            Some(signal @ (Signal::SIGINT | Signal::SIGQUIT | Signal::SIGWINCH)) => {
                self.delivered.insert(signal, Instant::now());
                if !self.has_pty {
                    let _ = kill(CALLERS_GROUP, signal);
                } else if signal != Signal::SIGWINCH {
                    self.supervisor
                        .send(&InitEvent::TerminalSignal(signal as i32))?;
                }
            }
            Some(_) => {}
            None => self.watcher = None,
        }
        Ok(())
    }

    fn handle_request(&mut self, request: &InitRequest) {
        if let InitRequest::Signal(number) | InitRequest::SignalGroup(number) = *request {
            self.forwarded.extend(Signal::try_from(number));
        }
        // Each of these fails only when its target has already gone.
        let _ = match *request {
            InitRequest::Signal(number) | InitRequest::SignalGroup(number)
                if self.is_duplicate(number) =>
            {
                Ok(())
            }
            InitRequest::Signal(number) => {
                Signal::try_from(number).and_then(|signal| kill(self.command, signal))
            }
            InitRequest::SignalGroup(number) => {
                Signal::try_from(number).and_then(|signal| killpg(self.group, signal))
            }
            InitRequest::SignalCaller(number) => {
                Signal::try_from(number).and_then(|signal| kill(CALLERS_GROUP, signal))
            }
            InitRequest::Continue { foreground } => {
                self.set_foreground(foreground);
                self.stopped = false;
                self.delivered.remove(&Signal::SIGTSTP);
                let _ = kill(self.command, Signal::SIGCONT);
                killpg(self.group, Signal::SIGCONT)
            }
            InitRequest::Listen(_) => Ok(()),
            InitRequest::Kill | InitRequest::Start { .. } => {
                self.forwarded.add(Signal::SIGKILL);
                kill(
                    if is_first_process() {
                        EVERYONE
                    } else {
                        self.command
                    },
                    Signal::SIGKILL,
                )
            }
        };
    }

    fn is_duplicate(&mut self, number: i32) -> bool {
        let signal = Signal::try_from(number).ok();
        let delivered = signal.and_then(|signal| self.delivered.remove(&signal));
        delivered.is_some_and(|at| at.elapsed() < DUPLICATE_WINDOW)
    }

    /// Lets what a command of `fence exec` has started in the background run on, unless its caller ended it.
    fn release_others(&mut self, wait_status: i32) {
        let fatal = ExitStatus::from_raw(wait_status)
            .signal()
            .and_then(|it| Signal::try_from(it).ok());
        let mut endings = fatal.into_iter().chain([Signal::SIGTERM]);
        if endings.any(|signal| self.forwarded.contains(signal)) && self.others_linger() {
            children::end_all();
        }
        // When this process exits, the kernel sends SIGHUP to the pty's foreground.
        self.set_foreground(false);
        self.terminal = None;
    }

    /// Collects children, and returns the command's wait status once it has exited.
    fn reap(&mut self) -> Result<Option<i32>> {
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Some((pid, status)) = wait(changes)? {
            if pid.as_raw_pid() != self.command.as_raw() {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                self.stopped = true;
                self.supervisor.send(&InitEvent::Stopped {
                    signal,
                    has_terminal: self.has_terminal(),
                })?;
            } else if status.continued() {
                self.wake_supervisor();
            } else {
                return Ok(Some(status.as_raw()));
            }
        }
        Ok(None)
    }

    /// Continues the supervisor. It stops when the command stops, and would not notice that a
    /// process inside the jail has continued the command.
    fn wake_supervisor(&mut self) {
        if std::mem::take(&mut self.stopped) {
            let _ = kill(CALLERS_GROUP, Signal::SIGCONT);
            let _ = self.supervisor.send(&InitEvent::Continued);
        }
    }

    /// Whether one of the job's process groups is in the foreground. A group outside the pid
    /// namespace shows as 0, and on a pty this process leads a group of its own.
    fn has_terminal(&self) -> bool {
        let foreground = self
            .terminal
            .as_ref()
            .and_then(|terminal| unistd::tcgetpgrp(terminal).ok());
        foreground.is_some_and(|group| group.as_raw() > 0 && group != unistd::getpid())
    }

    /// Stops the watcher after reading its last reports, since the Ctrl-C that ended the command
    /// may not have been reported yet.
    fn stop_watcher(&mut self) -> Result<()> {
        let Some((pid, channel)) = &self.watcher else {
            return Ok(());
        };
        let pid = *pid;
        let _ = channel.send(&());
        // With no terminal it only leads the group, and has nothing to report.
        while self.terminal.is_some()
            && self
                .watcher
                .as_ref()
                .is_some_and(|watcher| readable([watcher.1.as_fd()], Some(LINGER))[0])
        {
            self.read_watcher()?;
        }
        if self.watcher.is_some() {
            let _ = kill(pid, Signal::SIGKILL);
        }
        Ok(())
    }

    fn others_linger(&mut self) -> bool {
        let deadline = Instant::now() + LINGER;
        loop {
            while let Ok(Some(_)) = self.signals.read_signal() {}
            match (
                wait(WaitOptions::NOHANG),
                deadline.checked_duration_since(Instant::now()),
            ) {
                (Err(_), _) => return false,
                (Ok(Some(_)), Some(_)) => {}
                (Ok(None), Some(left)) => drop(readable([self.signals.as_fd()], Some(left))),
                (Ok(_), None) => return true,
            }
        }
    }
}

fn is_first_process() -> bool {
    std::process::id() == 1
}

pub(super) fn all_signals() -> nix::Result<SignalFd> {
    SignalFd::with_flags(
        &SigSet::all(),
        SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
    )
}

/// Reports each signal that the terminal sends to this process's group, until told to stop.
fn watch_signals(init: &Channel<i32, ()>) -> Result<()> {
    fence_sys::fd::close_others(&[init.as_raw_fd()]);
    let signals = all_signals()?;
    let from_terminal = |info: &siginfo| info.ssi_code == libc::SI_KERNEL;
    loop {
        let [should_stop, _] = readable([init.as_fd(), signals.as_fd()], None);
        while let Some(info) = signals.read_signal()? {
            if from_terminal(&info) {
                init.send(&(info.ssi_signo as i32))?;
            }
        }
        if should_stop {
            return Ok(());
        }
    }
}
