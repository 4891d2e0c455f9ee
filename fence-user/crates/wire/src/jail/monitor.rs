//! The messages between a command's monitor, which is its parent in the jail, and its caller. The
//! caller is the supervisor under `fence run`, and `fence exec` under `fence start`.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;

use fence_sys::signal::Inheritance;
use rustix::process::Resource;
use serde::{Deserialize, Serialize};

use crate::channel::{self, Channel, Fd, Receiver, Sender};
use crate::outcome::Outcome;

/// The caller's ends of a monitor's channels, in the order in which they are used.
#[derive(Serialize, Deserialize)]
pub struct MonitorHandle {
    /// The reply comes when the command's process is confined, and waits for [`Start`].
    pub command: Channel<Command, Outcome>,
    pub start: Sender<Start>,
    pub control: Channel<MonitorRequest, MonitorEvent>,
}

/// The monitor's own ends.
#[derive(Serialize, Deserialize)]
pub struct MonitorChannels {
    pub command: Channel<Outcome, Command>,
    pub start: Receiver<Start>,
    pub control: Channel<MonitorEvent, MonitorRequest>,
}

pub fn channels() -> io::Result<(MonitorHandle, MonitorChannels)> {
    let (send_command, receive_command) = channel::pair()?;
    let (send_start, receive_start) = channel::one_way()?;
    let (send_requests, receive_requests) = channel::pair()?;
    let handle = MonitorHandle {
        command: send_command,
        start: send_start,
        control: send_requests,
    };
    let channels = MonitorChannels {
        command: receive_command,
        start: receive_start,
        control: receive_requests,
    };
    Ok((handle, channels))
}

/// A command, with all that it would have inherited from its caller.
#[derive(Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    /// `NAME=value` entries.
    pub environment: Vec<OsString>,
    /// Variables to add, with the command's own pid as their value.
    pub pid_variables: Vec<OsString>,
    pub umask: u32,
    pub signals: Inheritance,
    pub descriptors: Vec<NumberedFd>,
    /// Whether the command is to lead its process group, as it would have without fence.
    pub leads_group: bool,
    pub pty: Option<CommandPty>,
    /// For `fence exec`. The command of `fence run` inherits all this from init.
    pub attributes: Option<Attributes>,
}

#[derive(Serialize, Deserialize)]
pub enum Program {
    /// The program's name, and then its arguments.
    Execute(Vec<OsString>),
    /// For `fence doctor`: ask this name server for `localhost`, and exit with 0 or the `errno`.
    TrialLookup(Option<SocketAddr>),
}

/// An open file, and the number that it has in the command.
#[derive(Serialize, Deserialize)]
pub struct NumberedFd {
    pub number: RawFd,
    pub fd: Fd,
}

/// The command's own terminal, used when it cannot share the caller's.
#[derive(Serialize, Deserialize)]
pub struct CommandPty {
    pub slave: Fd,
    /// The path of the caller's terminal, on which the pty is mounted.
    pub path: Option<OsString>,
    /// The descriptors that refer to the caller's terminal, and are to refer to the pty.
    pub replaces: Vec<RawFd>,
}

/// What a command of `fence exec` takes over from its caller, since it cannot inherit it.
#[derive(Serialize, Deserialize)]
pub struct Attributes {
    pub directory: OsString,
    /// One for each of [`RESOURCES`].
    pub limits: [ResourceLimit; RESOURCES.len()],
    pub nice: i32,
    /// The processors that it may run on.
    pub affinity: Vec<usize>,
}

pub const RESOURCES: [Resource; 10] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Memlock,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Sigpending,
    Resource::Stack,
];

/// `None` is unlimited.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ResourceLimit {
    pub soft: Option<u64>,
    pub hard: Option<u64>,
}

/// Execute the command.
#[derive(Serialize, Deserialize)]
pub struct Start(pub Placement);

/// Whether the job's process group is to have the terminal.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Placement {
    Foreground,
    Background,
}

#[derive(Serialize, Deserialize)]
pub enum MonitorRequest {
    /// Send this signal to the command. The caller got it.
    Signal(i32),
    /// Send this signal to the job's process group. It went to the caller's group, which the monitor
    /// is not in.
    SignalGroup(i32),
    /// Send this signal to the caller's process group.
    SignalCaller(i32),
    Continue(Placement),
    /// The grace period is over.
    Kill,
}

#[derive(Serialize, Deserialize)]
pub enum MonitorEvent {
    /// The command could not be executed, with this `errno`.
    CannotRun(i32),
    Stopped {
        signal: i32,
        /// Where the job was when it stopped.
        placement: Placement,
    },
    /// Another process has continued the command.
    Continued,
    /// The job tried to use the terminal from the background.
    JobWantsTerminal,
    /// Another process in the caller's group tried to use the terminal while the job had it.
    CallerWantsTerminal,
    /// The job's pty sent this signal, which the caller's process group should get too.
    TerminalSignal(i32),
    Exited {
        wait_status: i32,
        /// Where the job was when the command exited.
        placement: Placement,
        /// Whether other processes of the job are still running.
        left_others: bool,
    },
}
