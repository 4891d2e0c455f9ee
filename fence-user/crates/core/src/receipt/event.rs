//! One line of an events file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::CommandLine;
use super::denial::Denial;
use super::held::HeldChange;
use super::limits::Limit;
use super::model::{
    Allowed, Credentials, EndedProcess, Grant, Lookup, Platform, PullRequest, Push, Requester,
    Unconfirmed,
};
use super::paths::RefusedPath;
use super::time::Time;
use super::types::Mode;
use crate::policy::PolicySummary;

/// Something that happened in a fenced run. `type` is an open set: skip a type that you do not know.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub time: Time,
    #[serde(flatten)]
    pub body: Body,
    /// The host name of the machine that the run is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    pub run_id: String,
    /// Counts from 0 in each run, so a gap shows that events are missing.
    pub sequence: u64,
}

/// Every count is what this event adds, so a sum over events is the receipt's figure.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    /// The first event of a run.
    Started(Started),
    /// Repeats `started`, with its time and sequence, at the top of a file that began in mid-run.
    Resumed(Started),
    /// `fence exec` started a command. `index` is its place in the receipt's `commands`.
    CommandStarted {
        index: usize,
        command: CommandLine,
        /// The well-known variables in its environment.
        #[serde(default)]
        credentials: Credentials,
    },
    /// The command with this `index` ended.
    CommandEnded { index: usize, exit_code: i32 },
    /// Refused attempts: the first of a row, or the repeats since its last event.
    Denial(Denial),
    /// Allowed traffic since the row's last event. `commands` and `origins` say whose it was.
    Allowed(Allowed),
    /// A forge accepted a ref.
    Pushed(Push),
    /// A forge opened a pull request.
    PullRequest(PullRequest),
    /// A push or a new pull request is about to be sent to a forge.
    Sending(Unconfirmed),
    /// The forge has answered the one with this number, and the events before say what it did.
    Answered { number: u64 },
    /// A name was looked up for the first time, or one that was `unresolved` turned out to exist.
    LookedUp(Lookup),
    /// What has no row or entry of its own.
    Unrecorded(Unrecorded),
    /// Under `attach --host`, the receipt was full. The rows that were last seen no later than these
    /// times became part of `denials_omitted`, `allowed_omitted` and `bytes_omitted`.
    Summarised {
        denials_until: Option<Time>,
        allowed_until: Option<Time>,
    },
    /// Something found to be open or unwatched after the start.
    Limit(Limit),
    /// The policy changed.
    Reloaded {
        policy: PolicySummary,
        widened: Vec<String>,
        narrowed: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        requested_by: Option<Requester>,
    },
    /// An attached fence was lifted. If its run had left it in place, this comes after `ended`.
    Detached { requested_by: Option<Requester> },
    /// A rule was added to the policy.
    Granted(Grant),
    /// Refused writes or Unix sockets: the first of a row, or the repeats since its last event.
    RefusedPath(RefusedPath),
    /// A process outlived the command and was ended.
    ProcessEnded(EndedProcess),
    /// A protected path that could not be blocked appeared or changed.
    ProtectedPathChanged { path: String },
    /// The job left a change for review.
    Held(HeldChange),
    /// The last event of a run.
    Ended { exit_code: i32, signal: Option<i32> },
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    pub version: u32,
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    pub command: CommandLine,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub attached_to: Option<String>,
    pub platform: Platform,
    pub policy: PolicySummary,
    #[serde(default)]
    pub credentials: Credentials,
    pub limits: Vec<Limit>,
}

/// Additions to the receipt's counters of the same names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Unrecorded {
    pub events_lost: u64,
    pub denials_omitted: u64,
    pub allowed_omitted: u64,
    pub bytes_omitted: u64,
    pub entries_omitted: u64,
    pub lookups_omitted: u64,
    pub pushes_omitted: u64,
    pub refused_paths_omitted: u64,
}
