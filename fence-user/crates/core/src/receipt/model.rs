//! The receipt, as it is stored. A field that the first release did not require has a default.

use std::collections::HashSet;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::CommandLine;
use super::limits::{Limit, LimitId};
use super::origin::Origin;
use super::paths::RefusedPath;
use super::time::Time;
use super::types::{Dns, Kind, Mode};
use crate::net::Protocol;
use crate::policy::PolicySummary;
use crate::printable::printable;
use crate::reason::Reason;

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
    /// Processes that outlived the command and were ended.
    #[serde(default)]
    pub ended_processes: Vec<EndedProcess>,
    /// Protected paths that could not be blocked, and appeared or changed.
    #[serde(default)]
    pub protected_paths_changed: Vec<String>,
    /// Entries left out of `commands`, `pushes` and the last four lists because they were full.
    #[serde(default)]
    pub entries_omitted: u64,
    /// What this run left open or unwatched.
    pub limits: Vec<Limit>,
}

/// The command and how it went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: String,
    /// The `--name` of `fence start`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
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
        for (names, mut more) in [
            (&mut self.hidden, more.hidden),
            (&mut self.visible, more.visible),
        ] {
            more.retain(|name| !names.contains(name));
            names.append(&mut more);
        }
    }
}

/// The attempts of one command on one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    pub kind: Kind,
    pub host: Option<String>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub protocol: Option<Protocol>,
    /// For the kinds `request` and `git`, the path of the request or the repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub reason: Reason,
    /// What the other fields cannot say, such as the type of a socket, a method or a ref.
    pub detail: Option<String>,
    /// The reason in words.
    #[serde(default)]
    pub why: String,
    /// The flag or change that would allow it; null if nothing would.
    pub fix: Option<String>,
    /// No message was printed, and `--fail-on-deny` ignores it.
    #[serde(default)]
    pub quiet: bool,
    pub command: CommandLine,
    #[serde(default)]
    pub command_cut: bool,
    /// The commands that led to the first attempt, outermost first.
    #[serde(default)]
    pub parents: Vec<CommandLine>,
    /// Under `fence attach`, the unit or container that tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The process of the first attempt, as the supervisor sees it.
    pub pid: u32,
    pub count: u64,
    pub first_seen: Time,
    pub last_seen: Time,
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
}

/// A process that outlived the command and was ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EndedProcess {
    pub pid: u32,
    pub command: CommandLine,
}

impl Receipt {
    /// The refused attempts, less the quiet ones.
    pub fn loud_attempts(&self) -> u64 {
        let loud = self.denials.iter().filter(|denial| !denial.quiet);
        loud.fold(self.denials_omitted, |sum, it| sum.saturating_add(it.count))
    }

    /// How many names and bare addresses were reached.
    pub fn hosts_reached(&self) -> usize {
        let hosts = (self.allowed.iter())
            .filter(|row| row.is_reached())
            .map(|row| (&row.host, row.address.filter(|_| row.host.is_none())));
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

impl Denial {
    /// Whether it looks like a try at HTTP/3, after which a client falls back to TCP.
    pub fn is_http3_attempt(&self) -> bool {
        self.quiet && self.protocol == Some(Protocol::Udp) && self.reason == Reason::PortNotListed
    }

    /// What was asked for, in printable form.
    pub fn target(&self) -> String {
        let place = place(self.host.as_deref(), self.address, self.port, self.protocol);
        let place = place.map(|place| place + &printable(self.path.as_deref().unwrap_or_default()));
        match (place, self.detail.as_deref().map(printable)) {
            (Some(place), Some(detail)) => format!("{place} ({detail})"),
            (Some(place), None) => place,
            (None, Some(detail)) => detail.into_owned(),
            (None, None) => printable(&self.kind.to_string()).into_owned(),
        }
    }
}

impl Allowed {
    /// Whether the host accepted any of the connections.
    pub fn is_reached(&self) -> bool {
        self.unanswered == 0 || self.unanswered < self.count || self.bytes_received > 0
    }

    /// What was reached, in printable form.
    pub fn target(&self) -> String {
        let (port, protocol) = (Some(self.port), Some(self.protocol));
        place(self.host.as_deref(), self.address, port, protocol).unwrap_or_default()
    }
}

/// A host, or else an address, with its port, spelt as in a rule.
pub(super) fn place(
    host: Option<&str>,
    address: Option<IpAddr>,
    port: Option<u16>,
    protocol: Option<Protocol>,
) -> Option<String> {
    let target = match (host, address) {
        (Some(host), _) => printable(host).into_owned(),
        (None, Some(IpAddr::V4(address))) => address.to_string(),
        (None, Some(IpAddr::V6(address))) => format!("[{address}]"),
        (None, None) => port.map(|_| "*".to_owned())?,
    };
    Some(match (port, protocol) {
        (Some(port), Some(Protocol::Udp)) => format!("{target}:{port}/udp"),
        (Some(port), _) => format!("{target}:{port}"),
        (None, _) => target,
    })
}
