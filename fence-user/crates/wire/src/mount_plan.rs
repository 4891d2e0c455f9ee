//! What the supervisor asks the jail's first process to mount.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// The job's view of the files. It is sent in a [`crate::jail::build::BuildRequest`].
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub plan: Plan,
    /// Where the command starts.
    pub directory: OsString,
    /// How many listed sockets may need remounting.
    pub socket_slots: u16,
    /// Whether the job gets a socket for notifications to a service manager.
    pub notify: bool,
    /// Whether the job gets a socket for gh.
    pub gh_socket: bool,
    pub terminal: Option<TerminalAlias>,
    /// Whether the job can mount and unmount, in namespaces of its own.
    pub job_mounts: bool,
}

/// Puts the job's pty at the path of the caller's terminal, which variables such as `GPG_TTY` hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct TerminalAlias {
    pub pty: OsString,
    pub path: OsString,
}

/// One mount.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    /// Make what is currently at the path read-only.
    ReadOnly,
    /// Mount the host's original at the path, undoing earlier steps there.
    Restore {
        read_only: bool,
    },
    /// Mount what the host has at another path, with all the mounts below it.
    Bind {
        source: OsString,
        read_only: bool,
    },
    /// Attach the detached mount with this number, which the caller made and sent with [`Setup`].
    Attach(usize),
    Hide,
    Private,
    Text(String),
    CopyOf(String),
}

impl Action {
    pub fn is_writable(&self) -> bool {
        match self {
            Self::Restore { read_only } | Self::Bind { read_only, .. } => !read_only,
            Self::Attach(_) | Self::Private => true,
            Self::ReadOnly | Self::Hide | Self::Text(_) | Self::CopyOf(_) => false,
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Whether everything starts read-only.
    pub closed: bool,
    /// Directories that can be neither renamed nor removed.
    pub unrenamable: Vec<OsString>,
    /// The same for directories that only the steps bring, such as those of a copy.
    pub unrenamable_after_steps: Vec<OsString>,
    /// Parents before their children.
    pub steps: Vec<(OsString, Action)>,
    /// Files in the job's own `/run/fence`, which is mounted after the steps.
    pub provided: Vec<(OsString, Action)>,
}
