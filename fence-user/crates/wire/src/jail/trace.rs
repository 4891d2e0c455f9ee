//! What the supervisor asks the tracer for, and what it hears back.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// Which calls are paused.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// Only those that can be told from IP traffic by their arguments alone, for `--audit`.
    Sockets,
    SocketsAndWrites,
}

#[derive(Serialize, Deserialize)]
pub struct TraceSpec {
    pub scope: Scope,
    /// `None` if the policy opens every socket.
    pub sockets: Option<SocketRules>,
    /// The directories that can be neither renamed nor removed.
    pub unrenamable: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub struct SocketRules {
    pub listed_paths: Vec<OsString>,
    /// Without their leading NUL.
    pub listed_names: Vec<Vec<u8>>,
    /// Whether this kernel refuses a pathname socket that no mount hides.
    pub refuses_paths: bool,
    /// Whether it refuses an abstract socket.
    pub refuses_names: bool,
}

#[derive(Serialize, Deserialize)]
pub enum TraceEvent {
    Refused(Refusal),
    /// A program asked for a seccomp listener, and the kernel allows a process only one.
    ListenerRefused,
}

/// A call that the jail is about to refuse.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub attempt: Attempt,
    /// Absolute, or `@name` for an abstract socket.
    pub path: String,
    /// The arguments of the process that made the call, with credentials masked.
    pub command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Attempt {
    /// Connecting or sending to a Unix socket of the host.
    Socket,
    /// A write that would succeed if the path itself were writable.
    Write,
    /// A write that needs the directory above the path to be writable, as to remove it.
    WriteToDirectory,
}
