//! What the supervisor asks the jail's first process to mount.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// It comes with one descriptor: the program that the process is to go on as.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub plan: Plan,
    /// Where the command starts.
    pub directory: OsString,
    /// How many listed sockets may need remounting.
    pub socket_slots: u16,
    /// Whether the job gets a socket for notifications to a service manager.
    pub notify: bool,
    pub terminal: Option<TerminalAlias>,
}

/// Puts the job's pty at the path of the caller's terminal, which variables such as `GPG_TTY` hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct TerminalAlias {
    pub pty: OsString,
    pub path: OsString,
}

/// Success comes with descriptors: the job's copy of its record, a file for each [`Action::CopyOf`],
/// and the socket for notifications.
pub type Outcome = Result<(), String>;

/// One mount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// What is there now, read-only.
    ReadOnly,
    /// What the host has there.
    Restore {
        read_only: bool,
    },
    Hide,
    Private,
    Text(String),
    CopyOf(String),
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Whether everything starts read-only.
    pub closed: bool,
    /// Directories that can be neither renamed nor removed.
    pub pins: Vec<OsString>,
    /// Parents before their children.
    pub steps: Vec<(OsString, Action)>,
}
