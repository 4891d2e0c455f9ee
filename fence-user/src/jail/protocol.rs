//! What the supervisor and the jail's first process say to each other.

use std::ffi::OsString;
use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

use super::Landlock;
use super::plan::Plan;
use crate::sys::signal::Inheritance;

/// The jail to build, and the command to run in it.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub plan: Plan,
    pub landlock: Landlock,
    /// Whether the job may mount, in namespaces of its own.
    pub nested: bool,
    /// If it is empty, the job is `fence doctor`'s, and makes one lookup.
    pub command: Vec<OsString>,
    /// `NAME=value` entries.
    pub environment: Vec<OsString>,
    /// Variables to add, with the command's own pid as their value.
    pub pid_variables: Vec<OsString>,
    /// Whether the job gets a socket for notifications to a service manager.
    pub notify: bool,
    /// How many listed sockets may need remounting.
    pub socket_slots: usize,
    pub directory: OsString,
    pub umask: u32,
    pub signals: Inheritance,
    /// Where the descriptors that come along are to stand.
    pub descriptors: Vec<RawFd>,
    /// Whether the command is to lead its process group, as it would have without fence.
    pub leads_group: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Build(Box<Spec>),
    /// Run the command, with the terminal if `foreground`.
    Start {
        foreground: bool,
    },
    /// The supervisor got this signal.
    Signal(i32),
    Continue {
        foreground: bool,
    },
    /// The grace period is over.
    Kill,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The jail stands, and the command is confined. These come along: the job's copy of its record,
    /// each other copy that the plan has, and the socket for notifications.
    Built,
    Failed(String),
    /// The command could not be executed, with this `errno`.
    CannotRun(i32),
    Stopped {
        signal: i32,
        has_terminal: bool,
    },
    /// The job tried to use the terminal from the background.
    JobWantsTerminal,
    /// Another process of the caller's group tried to, while the job had it.
    CallerWantsTerminal,
    Exited {
        wait_status: i32,
        has_terminal: bool,
        left_others: bool,
    },
}
