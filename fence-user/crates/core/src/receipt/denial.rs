//! A denial, from one refused attempt to its row in the receipt.
//!
//! Whatever refuses something makes a [`DeniedAttempt`]. The ledger gives it a [`DenialKey`], and the
//! first attempt with each key becomes a [`Denial`]. All three hold the same [`Attempt`], so a field
//! that is added there is recorded, and tells rows apart, with no other change.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caps;
use super::command::{Actor, CommandLine};
use super::time::Time;
use super::types::{Mode, host_and_port};
use crate::net::Protocol;
use crate::origin::Origin;
use crate::printable::{Length, printable, shorten};
use crate::reason::{Reason, Refusal};

// What was attempted, and why it was refused. (A doc comment here would replace that of `Denial` in
// the JSON Schemas.)
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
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
    /// It was let through by an enforcing run, since its origin has `audit: true`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub audited: bool,
}

impl Attempt {
    /// An attempt with no target yet.
    pub fn new(kind: Kind, reason: Reason) -> Self {
        Self {
            kind,
            host: None,
            address: None,
            port: None,
            protocol: None,
            path: None,
            reason,
            detail: None,
            audited: false,
        }
    }

    /// Shortens the text that the job chose.
    fn capped(mut self) -> Self {
        for text in [&mut self.host, &mut self.path, &mut self.detail]
            .into_iter()
            .flatten()
        {
            *text = shorten(text, caps::NAME).into_owned();
        }
        self
    }
}

/// What was attempted. An open set: later releases may add values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A name lookup.
    Dns,
    /// A TCP connection.
    Connect,
    /// A datagram.
    Send,
    /// Creating a socket of a refused type.
    Socket,
    /// A ClientHello or a cleartext request to an allowed address.
    ServerName,
    /// A caller from the network.
    Inbound,
    /// A request to fence's own proxy.
    Proxy,
    /// A request to the route of a secret.
    Request,
    /// A repository, a ref or a request on the route to a forge.
    Git,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

impl Kind {
    /// Whether a route refused it. A route refuses in an audit too.
    pub fn is_of_a_route(&self) -> bool {
        matches!(self, Self::Request | Self::Git)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One refused attempt, and the process that made it.
#[derive(Clone, Debug)]
pub struct DeniedAttempt {
    pub attempt: Attempt,
    /// Recorded, but with no message and no effect on `--fail-on-deny`.
    pub quiet: bool,
    pub actor: Arc<Actor>,
}

impl DeniedAttempt {
    /// The caller fills in the target fields of `attempt`.
    pub fn new(kind: Kind, refusal: impl Into<Refusal>, actor: Arc<Actor>) -> Self {
        let Refusal { reason, quiet } = refusal.into();
        Self {
            attempt: Attempt::new(kind, reason),
            quiet,
            actor,
        }
    }
}

/// Attempts with equal keys are counted in one row.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct DenialKey {
    attempt: Attempt,
    pub quiet: bool,
    pub command: CommandLine,
    origin: Option<Origin>,
}

impl DenialKey {
    pub fn new(denied: DeniedAttempt, origin: Option<Origin>) -> Self {
        Self {
            attempt: denied.attempt.capped(),
            quiet: denied.quiet,
            command: denied.actor.command.clone(),
            origin,
        }
    }
}

/// The attempts of one command on one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    #[serde(flatten)]
    pub attempt: Attempt,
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

impl Denial {
    /// The row for the first attempt with this key. [`Self::explain`] fills in `why` and `fix`.
    pub(super) fn first(key: DenialKey, actor: &Actor, now: Time) -> Self {
        let abridged = |parent: &CommandLine| parent.abridged(caps::OTHER_COMMAND_BYTES);
        Self {
            attempt: key.attempt,
            why: String::new(),
            fix: None,
            quiet: key.quiet,
            command_cut: key.command.is_truncated(),
            command: key.command,
            parents: actor.parents.iter().map(abridged).collect(),
            origin: key.origin,
            pid: actor.pid,
            count: 1,
            first_seen: now,
            last_seen: now,
        }
    }

    pub(super) fn key(&self) -> DenialKey {
        DenialKey {
            attempt: self.attempt.clone(),
            quiet: self.quiet,
            command: self.command.clone(),
            origin: self.origin.clone(),
        }
    }

    /// Whether one of a CI machine's own services tried it.
    pub fn is_background(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.background)
    }

    /// Whether it looks like a try at HTTP/3, after which a client falls back to TCP.
    pub fn is_http3_attempt(&self) -> bool {
        self.quiet
            && self.attempt.protocol == Some(Protocol::Udp)
            && self.attempt.reason == Reason::PortNotListed
    }

    /// The printable line that fence shows for it: what, who, why, and what would allow it.
    pub fn line(&self, mode: Mode) -> String {
        let verb = match mode {
            Mode::Audit if !self.attempt.kind.is_of_a_route() => "would deny",
            _ if self.attempt.audited => "would deny",
            _ => "denied",
        };
        let mut line = format!(
            "{verb} {} ({})",
            shorten(&self.target(), Length::Chars(270)),
            shorten(&self.command.to_string(), Length::Chars(80)),
        );
        if let Some(origin) = &self.origin {
            line += " in ";
            line += &shorten(&printable(&origin.to_string()), Length::Chars(120));
        }
        line += &format!(": {}", printable(&self.why));
        if let Some(fix) = &self.fix {
            line += &format!("; to allow: {}", printable(fix));
        }
        line
    }

    /// What was asked for, in printable form.
    pub fn target(&self) -> String {
        let attempt = &self.attempt;
        let path = printable(attempt.path.as_deref().unwrap_or_default());
        let place = host_and_port(
            attempt.host.as_deref(),
            attempt.address,
            attempt.port,
            attempt.protocol,
        );
        match (place, attempt.detail.as_deref().map(printable)) {
            (Some(place), Some(detail)) => format!("{place}{path} ({detail})"),
            (Some(place), None) => format!("{place}{path}"),
            (None, Some(detail)) => detail.into_owned(),
            (None, None) => printable(&attempt.kind.to_string()).into_owned(),
        }
    }
}
