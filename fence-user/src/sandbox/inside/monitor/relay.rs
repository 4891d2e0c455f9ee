//! Makes the job behave as if it were in the caller's process group.
//!
//! It cannot really be in that group, or `kill(0, …)` would reach outside the jail. So init stays in the
//! caller's group, and forwards that group's signals to the job's group. The signal watcher joins the
//! job's group, and reports what the terminal sends there.
//!
//! Where the job has a pty of its own, init leads that pty's session instead, and the caller carries the
//! terminal's signals between the two groups. The same goes for the monitor of a `fence exec`, which is
//! never in the caller's session.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use fence_wire::channel::{Channel, readable};
use fence_wire::jail::monitor::{Command, MonitorEvent, MonitorRequest, Placement};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{self, Pid, setpgid};
use rustix::process::{WaitOptions, wait};

use crate::sandbox::inside::processes::{self, EVERYONE};
use crate::sandbox::inside::signal_watcher::SignalWatcher;
use crate::sandbox::inside::signals;
use crate::terminal;

/// To `kill`, 0 means the sender's own group. That group has no id in this pid namespace.
const CALLERS_GROUP: Pid = Pid::from_raw(0);
/// How long processes such as `>(tee log)` get to finish after the command.
const LINGER: Duration = Duration::from_millis(250);

/// A signal to the caller's group arrives twice: directly, and forwarded by the caller. The second is
/// dropped as a duplicate only within this time. Pending signals merge, so it may never come, and a
/// later one is then a new signal.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);

pub struct Relay {
    caller: Channel<MonitorEvent, MonitorRequest>,
    signals: SignalFd,
    terminal: Option<File>,
    /// Whether `terminal` is the job's own pty, and not the caller's terminal.
    has_pty: bool,
    /// Only while there is a terminal.
    watcher: Option<SignalWatcher>,
    command: Pid,
    job_group: Pid,
    /// Signals already sent to the job's group, whose duplicate from the caller is still expected.
    delivered: HashMap<Signal, Instant>,
    /// Whether the caller has been told that the command is stopped, and so has stopped itself.
    caller_is_stopped: bool,
    /// The signals that the caller has passed on.
    forwarded: SigSet,
}

impl Relay {
    /// Puts `pid`, the process of `command`, in a process group of the job's own.
    pub fn new(
        caller: Channel<MonitorEvent, MonitorRequest>,
        command: &Command,
        pid: Pid,
    ) -> Result<Self> {
        let mut relay = Self {
            caller,
            signals: signals::watch_all()?,
            terminal: terminal::open(),
            has_pty: command.pty.is_some(),
            watcher: None,
            command: pid,
            job_group: pid,
            delivered: HashMap::new(),
            caller_is_stopped: false,
            forwarded: SigSet::empty(),
        };
        if command.leads_group {
            relay.make_group_led_by_command()?;
        } else if relay.terminal.is_none() && !is_init() {
            relay.make_group_and_leave_it()?;
        } else {
            relay.make_group_led_by_watcher()?;
        }
        Ok(relay)
    }

    fn make_group_led_by_command(&mut self) -> Result<()> {
        setpgid(self.command, self.job_group)?;
        if self.terminal.is_some() {
            let watcher = SignalWatcher::start()?;
            setpgid(watcher.pid(), self.job_group)?;
            self.watcher = Some(watcher);
        }
        Ok(())
    }

    /// This saves forking a watcher only to found the group. Init cannot do it, since the group that it
    /// would return to has no id in the jail.
    fn make_group_and_leave_it(&mut self) -> Result<()> {
        let monitor = unistd::getpid();
        let original_group = unistd::getpgrp();
        self.job_group = monitor;
        setpgid(monitor, self.job_group)?;
        setpgid(self.command, self.job_group)?;
        Ok(setpgid(monitor, original_group)?)
    }

    fn make_group_led_by_watcher(&mut self) -> Result<()> {
        let watcher = SignalWatcher::start()?;
        self.job_group = watcher.pid();
        setpgid(watcher.pid(), self.job_group)?;
        setpgid(self.command, self.job_group)?;
        // With no terminal there is nothing to watch, and the group outlives its leader.
        if self.terminal.is_some() {
            self.watcher = Some(watcher);
        }
        Ok(())
    }

    /// Relays until the command has exited, and in init until the supervisor has closed the channel.
    /// Fails if the caller dies.
    pub fn run(mut self) -> Result<()> {
        let wait_status = self.relay_until_exit()?;
        let placement = self.placement();
        self.stop_watcher()?;
        self.wake_caller();
        if !is_init() {
            self.release_background_processes(wait_status);
        }
        self.tell_caller(MonitorEvent::Exited {
            wait_status,
            placement,
            left_others: is_init() && self.others_linger(),
        })?;
        if is_init() {
            // The supervisor lists the processes that are left, and init's exit would end them.
            while self.caller.receive().is_ok() {}
        }
        Ok(())
    }

    /// Returns the command's wait status.
    fn relay_until_exit(&mut self) -> Result<i32> {
        loop {
            let [has_request, has_report] = self.wait_for_input();
            // Handle signals first, so that the caller's forwarded copy is seen as a duplicate.
            self.pass_group_signals()?;
            if has_report {
                self.read_watcher()?;
            }
            if has_request {
                let request = self.caller.receive()?;
                // This fails only when the signal's target has already gone.
                let _ = self.handle_request(&request);
            }
            if let Some(wait_status) = self.reap()? {
                return Ok(wait_status);
            }
        }
    }

    /// Waits for a signal, a request or a report. Returns whether the caller and the watcher have
    /// sent something.
    fn wait_for_input(&self) -> [bool; 2] {
        let signals = self.signals.as_fd();
        let Some(watcher) = &self.watcher else {
            let [has_request, _] = readable([self.caller.as_fd(), signals], None);
            return [has_request, false];
        };
        let [has_request, has_report, _] =
            readable([self.caller.as_fd(), watcher.as_fd(), signals], None);
        [has_request, has_report]
    }

    /// Passes on the signals that were sent to the caller's group, and so to this process.
    fn pass_group_signals(&mut self) -> Result<()> {
        while let Some(info) = self.signals.read_signal()? {
            // A sender outside the pid namespace shows as pid 0. One inside can forge that pid, but
            // its `si_code` is then negative.
            let is_from_outside = info.ssi_pid == 0 && info.ssi_code >= 0;
            if !is_from_outside {
                continue;
            }
            match Signal::try_from(info.ssi_signo as i32) {
                Ok(Signal::SIGCHLD | Signal::SIGCONT) | Err(_) => {}
                Ok(Signal::SIGTTIN | Signal::SIGTTOU)
                    if self.placement() == Placement::Foreground =>
                {
                    self.tell_caller(MonitorEvent::CallerWantsTerminal)?;
                }
                Ok(signal) => {
                    self.delivered.insert(signal, Instant::now());
                    let _ = killpg(self.job_group, signal);
                }
            }
        }
        Ok(())
    }

    /// Acts on one signal that the terminal has sent to the job's group.
    fn read_watcher(&mut self) -> Result<()> {
        match self.watcher.as_ref().and_then(SignalWatcher::next_signal) {
            // Any message wakes a stopped `fence exec`, which could then stop anew just after the
            // user's `fg`. The job asks again when it is continued.
            Some(Signal::SIGTTIN | Signal::SIGTTOU) if !self.caller_is_stopped => {
                self.tell_caller(MonitorEvent::JobWantsTerminal)?;
            }
            // A script that runs fence must see Ctrl-C too.
            Some(signal @ (Signal::SIGINT | Signal::SIGQUIT | Signal::SIGWINCH)) => {
                self.delivered.insert(signal, Instant::now());
                if !self.has_pty {
                    let _ = kill(CALLERS_GROUP, signal);
                } else if signal != Signal::SIGWINCH {
                    self.tell_caller(MonitorEvent::TerminalSignal(signal as i32))?;
                }
            }
            Some(_) => {}
            None => self.watcher = None,
        }
        Ok(())
    }

    fn handle_request(&mut self, request: &MonitorRequest) -> nix::Result<()> {
        match *request {
            MonitorRequest::Signal(number) => self.forward(self.command, number),
            MonitorRequest::SignalGroup(number) => {
                // To `kill`, a negative pid is a process group.
                self.forward(Pid::from_raw(-self.job_group.as_raw()), number)
            }
            MonitorRequest::SignalCaller(number) => kill(CALLERS_GROUP, Signal::try_from(number)?),
            MonitorRequest::Continue(placement) => {
                self.place_job(placement);
                self.caller_is_stopped = false;
                self.delivered.remove(&Signal::SIGTSTP);
                self.continue_job()
            }
            MonitorRequest::Kill => {
                self.forwarded.add(Signal::SIGKILL);
                let target = if is_init() { EVERYONE } else { self.command };
                kill(target, Signal::SIGKILL)
            }
        }
    }

    /// Sends each process one SIGCONT. A second could arrive after the user's next Ctrl-Z, and undo it.
    fn continue_job(&self) -> nix::Result<()> {
        let has_left_group = unistd::getpgid(Some(self.command)) != Ok(self.job_group);
        if has_left_group {
            let _ = kill(self.command, Signal::SIGCONT);
        }
        killpg(self.job_group, Signal::SIGCONT)
    }

    /// Sends a signal that the caller got, unless the job has just had it from elsewhere.
    fn forward(&mut self, target: Pid, number: i32) -> nix::Result<()> {
        let signal = Signal::try_from(number)?;
        self.forwarded.add(signal);
        let delivered = self.delivered.remove(&signal);
        if delivered.is_some_and(|at| at.elapsed() < DUPLICATE_WINDOW) {
            return Ok(());
        }
        kill(target, signal)
    }

    /// Reaps children, and returns the command's wait status once it has exited.
    fn reap(&mut self) -> Result<Option<i32>> {
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Some((pid, status)) = wait(changes)? {
            if pid.as_raw_pid() != self.command.as_raw() {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                self.caller_is_stopped = true;
                self.tell_caller(MonitorEvent::Stopped {
                    signal,
                    placement: self.placement(),
                })?;
            } else if status.continued() {
                self.wake_caller();
            } else {
                return Ok(Some(status.as_raw()));
            }
        }
        Ok(None)
    }

    /// Ends the watcher after reading its last reports, since the Ctrl-C that ended the command may
    /// not have been reported yet.
    fn stop_watcher(&mut self) -> Result<()> {
        if let Some(watcher) = &self.watcher {
            watcher.finish();
        }
        while let Some(watcher) = &self.watcher
            && readable([watcher.as_fd()], Some(LINGER)) == [true]
        {
            self.read_watcher()?;
        }
        self.watcher = None;
        Ok(())
    }

    /// Continues the caller. It stops when the command stops, and would not notice that a process
    /// inside the jail has continued the command.
    fn wake_caller(&mut self) {
        if self.caller_is_stopped {
            self.caller_is_stopped = false;
            let _ = kill(CALLERS_GROUP, Signal::SIGCONT);
            let _ = self.tell_caller(MonitorEvent::Continued);
        }
    }

    /// Lets what a command of `fence exec` has started in the background run on, unless the caller
    /// ended the command.
    fn release_background_processes(&mut self, wait_status: i32) {
        if self.was_ended_by_caller(wait_status) && self.others_linger() {
            processes::end_descendants();
        }
        // When this process exits, the kernel sends SIGHUP to the pty's foreground.
        self.place_job(Placement::Background);
        self.terminal = None;
    }

    /// Whether the caller has passed on SIGTERM, or the signal that killed the command.
    fn was_ended_by_caller(&self, wait_status: i32) -> bool {
        let fatal_signal = ExitStatus::from_raw(wait_status)
            .signal()
            .and_then(|number| Signal::try_from(number).ok());
        self.forwarded.contains(Signal::SIGTERM)
            || fatal_signal.is_some_and(|signal| self.forwarded.contains(signal))
    }

    /// Waits up to [`LINGER`] for the remaining children to exit. Returns whether any has not.
    fn others_linger(&self) -> bool {
        let deadline = Instant::now() + LINGER;
        loop {
            signals::discard_pending(&self.signals);
            let Ok(reaped) = wait(WaitOptions::NOHANG) else {
                return false;
            };
            let Some(time_left) = deadline.checked_duration_since(Instant::now()) else {
                return true;
            };
            if reaped.is_none() {
                readable([self.signals.as_fd()], Some(time_left));
            }
        }
    }

    /// Puts the job in the terminal's foreground, or in the background of its pty. On the caller's
    /// terminal, moving it to the background is left to the caller's shell.
    pub fn place_job(&self, wanted: Placement) {
        let foreground_group = match wanted {
            Placement::Foreground if self.placement() != wanted => self.job_group,
            Placement::Background if self.has_pty => unistd::getpid(),
            _ => return,
        };
        if let Some(terminal) = &self.terminal {
            // This fails if the terminal has hung up, which is harmless.
            let _ = unistd::tcsetpgrp(terminal, foreground_group);
        }
    }

    /// The job is in the foreground if any of its process groups is. A group outside the pid namespace
    /// shows as 0, and on a pty this process leads a group of its own.
    fn placement(&self) -> Placement {
        if let Some(terminal) = &self.terminal
            && let Ok(group) = unistd::tcgetpgrp(terminal)
            && group.as_raw() > 0
            && group != unistd::getpid()
        {
            Placement::Foreground
        } else {
            Placement::Background
        }
    }

    pub fn tell_caller(&self, event: MonitorEvent) -> Result<()> {
        Ok(self.caller.send(&event)?)
    }
}

fn is_init() -> bool {
    std::process::id() == 1
}
