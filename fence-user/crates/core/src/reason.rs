//! Why something is refused.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why it was refused. An open set: later releases may add values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// No rule allows the target.
    NotListed,
    /// A deny rule matches the name.
    Denied,
    /// The target is listed, but for other ports or the other protocol.
    PortNotListed,
    /// The target is a service of this host.
    HostService,
    /// The server on that port of this machine is another fenced job's.
    OtherJob,
    /// The name is not on the list, and the command of `--ask` said no.
    Declined,
    /// Every address of a listed name failed vetting.
    UnsafeAddress,
    /// A name under a wildcard resolved to a private address.
    PrivateAddress,
    /// A deny rule matches the address.
    DeniedAddress,
    /// The name is not a host name.
    InvalidName,
    /// The socket is neither TCP nor UDP.
    SocketType,
    /// The packet had IP options or a routing header.
    IpOptions,
    /// The TLS or HTTP name, given as `host`, was not resolved to this address.
    NameMismatch,
    /// The TLS hello or HTTP request named no server.
    NameMissing,
    /// Port 80 or 443 was opened with neither TLS, HTTP nor ssh.
    UnknownProtocol,
    /// A reload took the target off the list.
    Revoked,
    /// The run allowed it, and a fence that is attached around the run refused it.
    OuterFence,
    /// The job may not answer clients from the network.
    Inbound,
    /// The target is listed, but the connection did not go through fence's proxy.
    NotProxied,
    /// The target is the upstream proxy.
    UpstreamProxy,
    /// fence's proxy was asked for port 53.
    DnsPort,
    /// fence's proxy had too many connections open to take another.
    ProxyFull,
    /// A socket of socket activation was used for more than answering its clients.
    PassedSocket,
    /// A request to a route did not carry the stand-in, or carried another key.
    WrongKey,
    /// A request named a host or a path that is not the route's.
    OutsideRoute,
    /// A request matched none of the secret's `requests`.
    RequestNotListed,
    /// The repository is not in `repos`.
    RepoNotListed,
    /// The repository has no `push`.
    FetchOnly,
    /// The branch matches none of `push`.
    BranchNotListed,
    /// The ref is a tag, or something else that is no branch.
    NotABranch,
    /// The push would delete the ref.
    RefDeletion,
    /// The push is signed, has push options, asks for no report, or is malformed.
    UnsupportedPush,
    /// The refs of one push take over 1 MiB.
    PushTooLong,
    /// The job tried to break someone else's Git LFS lock.
    ForcedUnlock,
    /// The forge's API was asked about a repository that has no `pull_requests`.
    PullRequestsOff,
    /// The call is not among those that `pull_requests` allows.
    ApiCallNotListed,
    /// A value from a later release.
    #[serde(untagged)]
    Other(String),
}

impl Reason {
    /// The reason in words.
    pub fn why(&self) -> String {
        match self {
            Reason::NotListed => "not on the list",
            Reason::Denied => "a deny rule matches the name",
            Reason::PortNotListed => "listed, but not for this port and protocol",
            Reason::OtherJob => "another fenced job has a server on that port",
            Reason::Declined => "not on the list, and declined through --ask",
            Reason::HostService => "a service of this machine, not on the list",
            Reason::UnsafeAddress => {
                "resolves only to loopback, link-local, metadata or this machine's addresses"
            }
            Reason::PrivateAddress => "resolves to a private address, and only a wildcard lists it",
            Reason::DeniedAddress => "a deny rule matches the address",
            Reason::InvalidName => "not a valid host name",
            Reason::SocketType => "only TCP and UDP sockets can be fenced",
            Reason::IpOptions => "its options, source or interface could lead elsewhere",
            Reason::NameMismatch => "asked of an address that fence did not resolve this name to",
            Reason::NameMissing => "the connection named no server",
            Reason::UnknownProtocol => "what it sent is not well-formed TLS, HTTP or ssh",
            Reason::Revoked => "a reload took it off the list",
            Reason::OuterFence => "the fence that is attached around this run refused it",
            Reason::Inbound => "the job may not answer clients from the network",
            Reason::NotProxied => {
                "a direct connection, and this run allows only those through its proxy"
            }
            Reason::UpstreamProxy => "the upstream proxy, which would lead anywhere",
            Reason::DnsPort => "lookups go to fence's resolver, not through its proxy",
            Reason::ProxyFull => "fence's proxy has no room for another connection",
            Reason::PassedSocket => "a socket from the service manager may only answer its clients",
            Reason::WrongKey => "the route takes only requests with its stand-in and no other key",
            Reason::OutsideRoute => "outside what the route leads to",
            Reason::RequestNotListed => "not among the secret's requests",
            Reason::RepoNotListed => "not a listed repository",
            Reason::FetchOnly => "the repository is listed for fetching only",
            Reason::BranchNotListed => "not a branch that the job may push to",
            Reason::NotABranch => "only branches may be pushed",
            Reason::RefDeletion => "the job may not delete a branch",
            Reason::UnsupportedPush => "a push may not be signed, have options or be malformed",
            Reason::PushTooLong => "the refs of one push may take at most 1 MiB",
            Reason::ForcedUnlock => "the job may not break a Git LFS lock",
            Reason::PullRequestsOff => "the repository is listed without `pull_requests`",
            Reason::ApiCallNotListed => "not among the API calls that `pull_requests` allows",
            Reason::Other(reason) => return reason.replace('_', " "),
        }
        .to_owned()
    }
}

/// As a receipt spells it, such as `not_listed`.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A reason, and whether to report it quietly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// Every deny rule that matches has `quiet: true`.
    pub quiet: bool,
}

impl Refusal {
    pub fn is_by_deny_rule(&self) -> bool {
        matches!(self.reason, Reason::Denied | Reason::DeniedAddress)
    }

    /// Whether this is enforced even in an audit. These refusals protect fence itself, and do not
    /// come from the policy.
    pub fn is_enforced_in_audit(&self) -> bool {
        matches!(self.reason, Reason::UpstreamProxy | Reason::DnsPort)
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            quiet: false,
        }
    }
}
