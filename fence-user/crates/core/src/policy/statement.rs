//! A single rule or setting of a policy, and its origin.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::env::EnvPattern;
use super::error::{PolicyError, policy_error, printable};
use super::files::FileMode;
use super::policy_path::PolicyPath;
use super::ports::Ports;
use super::routes::{Repo, Secret};
use super::rule::Rule;
use super::selector::{OriginTerm, Selector};
use super::target::Target;
use crate::printable::shown;

/// The kind of source that a statement came from, which determines whether it may widen the policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// What holds unless a policy says otherwise.
    Default,
    Managed,
    User,
    CommandLine,
    Project,
    /// The record of a run, which does not say where each rule came from.
    Run,
}

/// A term and its origin.
#[derive(Clone, Debug)]
pub struct Statement {
    pub term: Term,
    pub origin: Origin,
}

/// Where a term was written.
#[derive(Clone, Debug)]
pub struct Origin {
    pub layer: Layer,
    /// The file and line; none for a flag.
    pub position: Option<(Arc<Path>, usize)>,
    /// The preset that was named there, if the term comes from one.
    pub preset: Option<&'static str>,
}

/// One rule or setting.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Allow(Rule),
    Deny(Rule),
    /// A term of an entry of `origins`.
    ForOrigin(Selector, OriginTerm),
    Listen(Ports),
    Socket(PolicyPath),
    AllSockets,
    FileMode(FileMode),
    Write(PolicyPath),
    ReadOnly(PolicyPath),
    Hide(PolicyPath),
    /// An exception to [`Term::Hide`].
    Unhide(PolicyPath),
    /// The credentials at this path are not hidden by default.
    Reveal(PolicyPath),
    HideEnv(EnvPattern),
    /// The credentials in these variables are not hidden by default.
    PassEnv(EnvPattern),
    Secret(Secret),
    Repo(Repo),
    NoTmpWrite,
    GitWrites,
    StartIn(PolicyPath),
    /// The job gets the state that this agent's preset needs in the home.
    Agent(&'static str),
    Nested,
    Proxy,
    UpstreamProxy(ProxyUrl),
    Locked,
}

/// A proxy's URL. It is shown without its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProxyUrl(String);

impl Term {
    /// Whether this can only restrict a job. False for a file mode, whose effect depends on the
    /// mode that it replaces.
    pub fn restricts(&self) -> bool {
        matches!(
            self,
            Self::Deny(_)
                | Self::ForOrigin(_, OriginTerm::Deny(_))
                | Self::ReadOnly(_)
                | Self::Hide(_)
                | Self::HideEnv(_)
                | Self::NoTmpWrite
                | Self::Proxy
                | Self::Locked
        )
    }

    /// Whether it has no effect, because its path has a variable that is not set.
    pub fn is_skipped(&self) -> bool {
        self.place().is_some_and(|place| place.path.is_none())
    }

    pub(super) fn place(&self) -> Option<&PolicyPath> {
        match self {
            Self::Socket(place)
            | Self::Write(place)
            | Self::ReadOnly(place)
            | Self::Hide(place)
            | Self::Unhide(place)
            | Self::Reveal(place)
            | Self::StartIn(place) => Some(place),
            _ => None,
        }
    }
}

impl ProxyUrl {
    pub(super) fn parse(text: String) -> Result<Self, PolicyError> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", &text));
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (credentials, host) = rest.rsplit_once('@').unwrap_or(("", rest));
        let is_host = Rule::parse(host, None)
            .is_ok_and(|rule| matches!(rule.target, Target::Name(_) | Target::Network(_)));
        // With one of these, a URL parser would find another host than the one that is shown.
        let is_ambiguous = credentials.contains(['/', '\\', '?', '#']) || host.contains('/');
        if scheme.eq_ignore_ascii_case("http") && is_host && !is_ambiguous {
            Ok(Self(format!("http://{rest}")))
        } else {
            Err(policy_error!(
                "`upstream_proxy` is not an HTTP proxy's URL; write http://[USER:PASSWORD@]HOST:PORT"
            ))
        }
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// Its `USER:PASSWORD`.
    pub(super) fn login(&self) -> Option<&str> {
        let (login, _) = self.0.strip_prefix("http://")?.rsplit_once('@')?;
        Some(login)
    }
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&match self.0.rsplit_once('@') {
            Some((_, host)) => format!("http://***@{host}"),
            None => self.0.clone(),
        }))
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allow(rule) => write!(f, "allow {rule}"),
            Self::Deny(rule) => write!(f, "deny {rule}"),
            Self::ForOrigin(selector, term) => write!(f, "{term} for {selector}"),
            Self::Listen(ports) => write!(f, "listen {ports}"),
            Self::Socket(place) => write!(f, "allow socket {place}"),
            Self::AllSockets => f.write_str("allow every Unix socket"),
            Self::FileMode(mode) => write!(f, "files {mode}"),
            Self::Write(place) => write!(f, "write {place}"),
            Self::ReadOnly(place) => write!(f, "read-only {place}"),
            Self::Hide(place) => write!(f, "hide {place}"),
            Self::Unhide(place) => write!(f, "unhide {place}"),
            Self::Reveal(place) => write!(f, "reveal {place}"),
            Self::PassEnv(pattern) => write!(f, "pass env {pattern}"),
            Self::HideEnv(pattern) => write!(f, "hide env {pattern}"),
            Self::Secret(secret) => write!(f, "secret {secret}"),
            Self::Repo(repo) => write!(f, "repo {repo}"),
            Self::NoTmpWrite => f.write_str("no writes in the temporary directory"),
            Self::GitWrites => f.write_str("write git's hooks and configuration"),
            Self::StartIn(place) => write!(f, "start in {place}"),
            Self::Agent(name) => write!(f, "sessions and sign-in of {name}"),
            Self::Nested => f.write_str("nested"),
            Self::Proxy => f.write_str("proxy"),
            Self::UpstreamProxy(url) => write!(f, "upstream_proxy {url}"),
            Self::Locked => f.write_str("locked"),
        }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::Managed => "managed",
            Self::User => "user",
            Self::CommandLine => "command line",
            Self::Project => "project",
            Self::Run => "this run",
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.position {
            Some((file, line)) => write!(f, "{}:{line}", shown(file))?,
            None => write!(f, "{}", self.layer)?,
        }
        match self.preset {
            Some(name) => write!(f, ", preset {name}"),
            None => Ok(()),
        }
    }
}
