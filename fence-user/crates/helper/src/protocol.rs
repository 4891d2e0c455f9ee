//! What the supervisor and the helper say to each other.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The start of the name of the abstract socket on which a supervisor waits for its helper.
pub const SOCKET_PREFIX: &str = "fence/helper/";
/// A helper and a supervisor work together only if they agree on this.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_ID_LEN: usize = 32;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Make a cgroup and a jail. These come along: the descriptor on which the jail's first process
    /// will talk, `passed_sockets` IP sockets that the job is to have, and the resolver's sockets.
    Jail {
        id: RunId,
        options: Options,
        passed_sockets: usize,
    },
    /// Load programs for an existing cgroup. Only real root may ask.
    Load {
        id: RunId,
        options: Options,
        cgroup: OsString,
    },
    /// The tables are filled: attach what [`Request::Load`] loaded.
    Attach,
    /// End the connections that a reload has revoked.
    ResetRevoked,
    /// The listed Unix socket at `path` has been made anew: give the job the one sent along.
    Remount { slot: usize, path: OsString },
    /// End the job and remove its cgroup, or detach.
    Finish,
    /// Like [`Request::Finish`], but an attachment stays.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The helper is ready for a request.
    Hello(Hello),
    /// The maps' descriptors come along.
    Loaded(Loaded),
    Attached,
    /// A line for `--verbose`.
    Log(String),
    /// Something to tell the user, which does not end the run.
    Warning(String),
    /// A refused connection could not be ended, and its client will hang.
    CannotReset,
    Finished,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub pid: i32,
    /// False where sudo has put the helper on a pty of its own. The job then cannot have the caller's
    /// controlling terminal.
    pub shares_session: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub audit: bool,
    pub verbose: bool,
    /// Whether to try filtering Unix sockets, which not every kernel can.
    pub filter_unix_sockets: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub cgroup: OsString,
    /// The jail's first process.
    pub init: Option<i32>,
    pub unix_guard: UnixGuard,
}

/// Whether programs judge Unix sockets.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum UnixGuard {
    Active,
    /// They were not asked for, or this kernel has no means.
    Absent,
    /// The kernel seems to have the means, and refused.
    Failed(String),
}

/// A run's name. It is safe as the name of a file and of a cgroup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RunId(String);

impl TryFrom<String> for RunId {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let is_legal = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'-');
        anyhow::ensure!(
            (1..=MAX_ID_LEN).contains(&text.len()) && text.bytes().all(is_legal),
            "a run id is up to {MAX_ID_LEN} digits, lower-case letters and hyphens; `fence ps` lists them"
        );
        Ok(Self(text))
    }
}

impl FromStr for RunId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_never_a_path() {
        for text in ["", "..", "a/b", "A", "a\n", &"a".repeat(33)] {
            assert!(text.parse::<RunId>().is_err(), "{text:?}");
            assert!(serde_json::from_value::<RunId>(text.into()).is_err());
        }
    }
}
