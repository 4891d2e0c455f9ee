//! What the supervisor asks the tracer for, and what it hears back.

use std::ffi::OsString;

use fence_core::receipt::RefusedPath;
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
    pub pins: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub struct SocketRules {
    pub listed_paths: Vec<OsString>,
    /// Without their leading NUL.
    pub listed_names: Vec<Vec<u8>>,
    /// Whether this kernel refuses a pathname socket that no mount hides.
    pub refuses_paths: bool,
    pub refuses_names: bool,
}

#[derive(Serialize, Deserialize)]
pub enum TraceEvent {
    Refused(RefusedPath),
    /// A program asked for a seccomp listener, and the kernel allows a process only one.
    ListenerRefused,
}
