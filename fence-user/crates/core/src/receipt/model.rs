//! The receipt, as it is stored. A field that the first release did not require has a default.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::CommandLine;
use super::denial::Denial;
use super::held::HeldChange;
use super::limits::{Limit, LimitId};
use super::paths::RefusedPath;
use super::time::Time;
use super::types::{Dns, Endpoint, Mode, host_and_port};
use crate::net::Protocol;
use crate::origin::Origin;
use crate::policy::PolicySummary;

/// The format's version. Adding a field or a value of an open set does not change it.
pub const VERSION: u32 = 1;

/// What one fenced run reached and what it was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    #[schemars(extend("const" = VERSION))]
    pub version: u32,
    pub mode: Mode,
    pub run: Run,
    /// Under `fence start`, each `fence exec` in the order of their starts.
    #[serde(default)]
    pub commands: Vec<Command>,
    pub platform: Platform,
    /// The policy last in force.
    pub policy: PolicySummary,
    #[serde(default)]
    pub credentials: Credentials,
    /// One row for each target and command. Under `audit`, what would have been refused.
    pub denials: Vec<Denial>,
    pub allowed: Vec<Allowed>,
    /// Each ref that a forge accepted through `repos`, in order.
    #[serde(default)]
    pub pushes: Vec<Push>,
    /// Accepted refs that came after that list was full.
    #[serde(default)]
    pub pushes_omitted: u64,
    /// Each pull request that a forge opened for the job.
    #[serde(default)]
    pub pull_requests: Vec<PullRequest>,
    /// The pushes and new pull requests that were sent to a forge, with no answer on record.
    #[serde(default)]
    pub unconfirmed: Vec<Unconfirmed>,
    /// The names under a wildcard that went upstream. Under `audit`, the other listed names too.
    #[serde(default)]
    pub looked_up: Vec<Lookup>,
    /// Queries for further names under a wildcard, which went upstream after that list was full.
    #[serde(default)]
    pub lookups_omitted: u64,
    /// Events that the kernel could not deliver.
    pub events_lost: u64,
    /// Denials that have no row, because the rows were full.
    pub denials_omitted: u64,
    /// Allowed connections that have no row, likewise.
    #[serde(default)]
    pub allowed_omitted: u64,
    /// The bytes, both ways, of those connections.
    #[serde(default)]
    pub bytes_omitted: u64,
    /// Refused writes under `--trace-files`, and refused Unix sockets under that or `audit`.
    #[serde(default)]
    pub refused_paths: Vec<RefusedPath>,
    /// Such refusals that came after the rows were full.
    #[serde(default)]
    pub refused_paths_omitted: u64,
    /// The rules that `fence allow` and `--ask` added.
    #[serde(default)]
    pub grants: Vec<Grant>,
    #[serde(default)]
    pub reloads: Vec<Reload>,
    /// Under `fence attach`, when the fence was lifted. Absent if it was left in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detached: Option<Detached>,
    /// Processes that outlived the command and were ended.
    #[serde(default)]
    pub ended_processes: Vec<EndedProcess>,
    /// Protected paths that could not be blocked, and appeared or changed.
    #[serde(default)]
    pub protected_paths_changed: Vec<String>,
    /// What the job changed in its own copy, and the user had yet to apply when the run ended.
    #[serde(default)]
    pub held: Vec<HeldChange>,
    /// Entries left out of `commands`, `pull_requests`, `unconfirmed` and the last five lists because they were full.
    #[serde(default)]
    pub entries_omitted: u64,
    /// What this run left open or unwatched.
    pub limits: Vec<Limit>,
}

/// The command and how it went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: String,
    /// Its `--name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The user who started it. Under sudo, that is sudo's caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    /// The commit that the project's `HEAD` was at when the run started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    pub command: CommandLine,
    #[serde(default)]
    pub command_cut: bool,
    /// The root of the repository that it started in, or else its directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The targets of `fence attach`, separated by commas, or `the host`.
    pub attached_to: Option<String>,
    pub started: Time,
    /// Null while the run goes on, and for good if fence was killed.
    pub ended: Option<Time>,
    /// 128 plus the number, for a signal.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

/// One `fence exec`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Command {
    pub command: CommandLine,
    pub started: Time,
    /// Null while it runs, and for good if fence was killed.
    pub ended: Option<Time>,
    /// 128 plus the number, for a signal.
    pub exit_code: Option<i32>,
}

/// Where the run took place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Platform {
    /// The machine's host name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// The release of fence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fence: Option<String>,
    pub os: String,
    pub kernel: String,
    pub dns: Dns,
}

/// The names of the well-known credential files and variables that were there. Never a value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Credentials {
    /// Those that were kept from the job.
    pub hidden: Vec<String>,
    /// Those that the job could read.
    pub visible: Vec<String>,
}

impl Credentials {
    /// Adds the names that it does not have yet.
    pub fn extend(&mut self, more: Self) {
        fn add_new(names: &mut Vec<String>, mut more: Vec<String>) {
            more.retain(|name| !names.contains(name));
            names.append(&mut more);
        }
        add_new(&mut self.hidden, more.hidden);
        add_new(&mut self.visible, more.visible);
    }
}

/// The traffic with one address and port of a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allowed {
    pub host: Option<String>,
    pub address: Option<IpAddr>,
    pub port: u16,
    pub protocol: Protocol,
    /// Connections.
    pub count: u64,
    /// How many of them the host never accepted. Always 0 for UDP, where silence proves nothing.
    #[serde(default)]
    pub unanswered: u64,
    #[serde(default)]
    pub bytes_sent: u64,
    #[serde(default)]
    pub bytes_received: u64,
    /// The first few commands that connected.
    #[serde(default)]
    pub commands: Vec<CommandLine>,
    /// Others connected too.
    #[serde(default)]
    pub more_commands: bool,
    /// Under `fence attach`, the first few units and containers that connected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
    pub first_seen: Option<Time>,
    pub last_seen: Option<Time>,
}

/// One ref of a push, as the forge reported it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Push {
    pub url: String,
    /// In full, such as `refs/heads/agent/fix`.
    #[serde(rename = "ref")]
    pub name: String,
    /// All zeros for a new branch.
    pub old: String,
    pub new: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    /// Its page, as the forge gave it.
    pub url: String,
    /// The branch with the changes.
    pub head: String,
    /// The branch that they are meant for.
    pub base: String,
}

/// Something that a forge may have done for the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unconfirmed {
    /// Counts from 0 in each run.
    pub number: u64,
    /// The repository.
    pub url: String,
    /// In words, such as `a push to agent/fix`.
    pub what: String,
}

/// A listed name, and the first command that looked it up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lookup {
    pub host: String,
    pub command: CommandLine,
    /// It is under a wildcard, and no answer has said that it exists.
    #[serde(default)]
    pub unresolved: bool,
}

/// An allow rule that was added during the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub granted: Time,
    pub rule: String,
    pub by: GrantedBy,
    /// Under `--ask`, the command that wanted the name.
    pub command: Option<CommandLine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<Requester>,
}

/// The process that asked a running fence for a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Requester {
    pub uid: u32,
    /// The user who logged in, which sudo and su do not change. Null for a service.
    pub login_uid: Option<u32>,
    pub pid: u32,
    /// Empty if it could not be read.
    pub command: CommandLine,
}

/// The lifting of an attached fence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Detached {
    pub time: Time,
    /// Null if no process asked, as for Ctrl-C or the end of a CI job.
    pub requested_by: Option<Requester>,
}

/// How a rule was granted. An open set: later releases may add values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GrantedBy {
    /// `fence allow`
    Allow,
    /// The command of `--ask`.
    Ask,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

/// A change of policy during the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reload {
    pub time: Time,
    pub widened: Vec<String>,
    pub narrowed: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<Requester>,
}

/// A process that outlived the command and was ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EndedProcess {
    pub pid: u32,
    pub command: CommandLine,
}

impl Receipt {
    /// How many names and bare addresses were reached.
    pub fn hosts_reached(&self) -> usize {
        let reached = self.allowed.iter().filter(|row| row.is_reached());
        let hosts = reached.map(|row| match &row.host {
            Some(name) => (Some(name), None),
            None => (None, row.address),
        });
        hosts.collect::<HashSet<_>>().len()
    }

    /// Whether there were no denials other than quiet ones, none were omitted or lost, and the
    /// fence was not removed.
    pub fn is_clean(&self) -> bool {
        self.denials.iter().all(|denial| denial.quiet)
            && self.denials_omitted == 0
            && self.events_lost == 0
            && self.limit(LimitId::FenceRemoved).is_none()
    }

    /// Whether some attempts or connections were only counted.
    pub fn has_unlisted_traffic(&self) -> bool {
        self.events_lost > 0 || self.denials_omitted > 0 || self.allowed_omitted > 0
    }

    pub fn limit(&self, id: LimitId) -> Option<&Limit> {
        self.limits.iter().find(|limit| limit.id == id)
    }

    /// Turns the later half of each long list into counts, for a disk that has no room for all.
    /// Returns false if there was nothing left to drop.
    pub fn drop_later_half(&mut self) -> bool {
        fn later_half<T>(rows: &mut Vec<T>) -> Vec<T> {
            rows.split_off(rows.len() / 2)
        }
        let denials = later_half(&mut self.denials);
        for row in &denials {
            add(&mut self.denials_omitted, row.count);
        }
        let allowed = later_half(&mut self.allowed);
        for row in &allowed {
            self.count_as_omitted(row);
        }
        let paths = later_half(&mut self.refused_paths);
        for row in &paths {
            add(&mut self.refused_paths_omitted, row.count);
        }
        let entries = later_half(&mut self.ended_processes).len()
            + later_half(&mut self.commands).len()
            + later_half(&mut self.held).len();
        add(&mut self.entries_omitted, entries as u64);
        denials.len() + allowed.len() + paths.len() + entries > 0
    }

    pub(super) fn count_as_omitted(&mut self, row: &Allowed) {
        add(&mut self.allowed_omitted, row.count);
        add(&mut self.bytes_omitted, row.bytes_sent);
        add(&mut self.bytes_omitted, row.bytes_received);
    }
}

impl fmt::Display for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "uid {}", self.uid)?;
        match self.login_uid {
            Some(login) if login != self.uid => write!(f, ", logged in as uid {login}"),
            _ => Ok(()),
        }
    }
}

impl Run {
    /// The command, or the targets of `fence attach`.
    pub fn subject(&self) -> String {
        match &self.attached_to {
            Some(target) => format!("attached to {target}"),
            None => self.command.to_string(),
        }
    }
}

impl Allowed {
    /// A row with no traffic yet.
    pub(super) fn empty(endpoint: Endpoint, now: Time) -> Self {
        Self {
            host: endpoint.host,
            address: endpoint.address,
            port: endpoint.port,
            protocol: endpoint.protocol,
            count: 0,
            unanswered: 0,
            bytes_sent: 0,
            bytes_received: 0,
            commands: Vec::new(),
            more_commands: false,
            origins: Vec::new(),
            first_seen: Some(now),
            last_seen: Some(now),
        }
    }

    /// Traffic with equal endpoints is summed in one row.
    pub(super) fn endpoint(&self) -> Endpoint {
        Endpoint {
            host: self.host.clone(),
            address: self.address,
            port: self.port,
            protocol: self.protocol,
        }
    }

    /// Adds `other`'s traffic to this row.
    pub(super) fn absorb(&mut self, other: Self) {
        add(&mut self.count, other.count);
        add(&mut self.unanswered, other.unanswered);
        add(&mut self.bytes_sent, other.bytes_sent);
        add(&mut self.bytes_received, other.bytes_received);
        self.more_commands |= other.more_commands;
        self.first_seen = self.first_seen.or(other.first_seen);
        self.last_seen = self.last_seen.max(other.last_seen);
        for command in other.commands {
            if !self.commands.contains(&command) {
                self.commands.push(command);
            }
        }
        for origin in other.origins {
            if !self.origins.contains(&origin) {
                self.origins.push(origin);
            }
        }
    }

    /// Whether only a CI machine's own services had this traffic.
    pub fn is_background(&self) -> bool {
        !self.origins.is_empty() && self.origins.iter().all(|origin| origin.background)
    }

    /// Whether the host accepted any of the connections.
    pub fn is_reached(&self) -> bool {
        self.unanswered == 0 || self.unanswered < self.count || self.bytes_received > 0
    }

    /// What was reached, in printable form.
    pub fn target(&self) -> String {
        host_and_port(
            self.host.as_deref(),
            self.address,
            Some(self.port),
            Some(self.protocol),
        )
        .unwrap_or_default()
    }
}

/// Saturates, because counts read from a file may have any value.
pub(super) fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}
