//! The decision on a DNS query: how fence's resolver answers it, and why.

use std::net::IpAddr;
use std::time::Duration;

use super::lists::List;
use crate::decision::NameDecision;
use crate::net::LOOPBACK;
use crate::policy::HostName;
use crate::reason::{Reason, Refusal};

/// A DNS query, as far as the decision depends on it.
pub struct Lookup {
    pub subject: Subject,
    pub kind: RecordKind,
}

/// What a query is about.
pub enum Subject {
    Host(HostName),
    /// The services of this host, as in `_https._tcp.example.com`.
    Service(HostName),
    /// A reverse (PTR) lookup of `address`. `name` is its name under `arpa`.
    Reverse {
        address: IpAddr,
        name: HostName,
    },
    /// A name that no rule can match, in zone file notation.
    Invalid(String),
}

/// The types of record, by whether a query for one may go to the host's resolvers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
    /// One of a fixed list, such as A, MX or TXT.
    Common,
    /// Any other type. Its number could carry data out, so only `attach --audit` asks for it,
    /// which must not break a running service.
    Rare,
    /// HTTPS and SVCB, and every class but IN. Clients work without those two types, and with them
    /// would connect to addresses that fence cannot match to a name, or encrypt the name.
    Withheld,
}

/// What a verdict depends on besides the query and the firewall.
pub struct Circumstances<'a> {
    pub now: Duration,
    /// This host's own name.
    pub own_name: Option<&'a HostName>,
    /// Whether this is `fence attach`.
    pub is_attached: bool,
    pub base_name: &'a BaseName,
    /// Whether `--ask` has yet to get the user's answer about an unlisted name.
    pub awaits_user: &'a dyn Fn(&HostName) -> bool,
}

/// What [`Action::CheckBaseName`] found out.
pub enum BaseName {
    NotChecked,
    /// It resolves by itself, or no server answered.
    MayExist,
    Nonexistent(HostName),
}

pub struct LookupVerdict {
    pub action: Action,
    pub grounds: Grounds,
}

/// What the resolver does with a query.
pub enum Action {
    /// Answer with these addresses, and ask nobody.
    Answer(Vec<IpAddr>),
    /// Answer that the name does not exist.
    NoSuchName,
    /// Answer that the name has no record of this type.
    NoRecords,
    /// Ask the host's resolvers, and give their addresses to [`Firewall::pin_answer`](super::Firewall::pin_answer).
    Resolve(NameDecision),
    /// Ask the host's resolvers, and pass their answer on. It opens no address.
    PassThrough,
    /// The name is this listed name with a search domain appended, as with `db.namespace` in
    /// Kubernetes. Find out whether the listed name exists by itself, and decide again.
    CheckBaseName(HostName),
    /// Wait for the user's answer, and decide again.
    AwaitUser,
}

/// Why the resolver does it.
#[derive(Debug, PartialEq, Eq)]
pub enum Grounds {
    /// The name is `localhost`, or this host's own.
    ThisHost,
    /// A rule allows the name.
    Listed,
    /// The action has to be carried out before there is a decision.
    Undecided,
    /// No rule allows it, but programs make such lookups unasked, so it is not reported.
    Routine,
    /// To be reported as a denial of this name, unless it turns out to be another denied name with
    /// a search domain appended.
    DeniedName(HostName, Refusal),
    /// To be reported as a denial of this text, which is a reverse lookup's or an invalid name.
    DeniedQuery(String, Reason),
}

impl Subject {
    /// The host that the query is about, if it is about one.
    pub fn host(&self) -> Option<&HostName> {
        match self {
            Self::Host(name) | Self::Service(name) => Some(name),
            Self::Reverse { .. } | Self::Invalid(_) => None,
        }
    }
}

impl List<'_> {
    /// The one decision on a query of a job, a service or a container.
    pub fn decide_lookup(&self, lookup: &Lookup, circumstances: &Circumstances) -> LookupVerdict {
        if let Subject::Host(name) = &lookup.subject
            && let Some(addresses) = self.addresses_of_this_host(name, circumstances)
        {
            return LookupVerdict {
                action: Action::Answer(addresses),
                grounds: Grounds::ThisHost,
            };
        }
        match &lookup.subject {
            Subject::Host(name) | Subject::Service(name) => {
                self.decide_host_lookup(name, lookup.kind, circumstances)
            }
            Subject::Reverse { address, name } => self.decide_reverse_lookup(*address, name),
            Subject::Invalid(text) => LookupVerdict {
                action: pass_through_if(self.audit && circumstances.is_attached),
                grounds: Grounds::DeniedQuery(text.clone(), Reason::InvalidName),
            },
        }
    }

    /// Whether a container's lookup of `name` may be for another container, and so is worth
    /// delaying until the engines have said what they run. That of a listed host is not.
    pub fn may_name_container(&self, name: &HostName, now: Duration) -> bool {
        name.is_short() || self.decide_name(name, None, now).access.is_err()
    }

    /// The addresses of `name` if it is `localhost`, or this host's name and not a listed one.
    fn addresses_of_this_host(
        &self,
        name: &HostName,
        circumstances: &Circumstances,
    ) -> Option<Vec<IpAddr>> {
        if name.is_localhost() {
            return Some(LOOPBACK.into());
        }
        if Some(name) != circumstances.own_name
            || self
                .decide_name(name, None, circumstances.now)
                .access
                .is_ok()
        {
            return None;
        }
        let in_hosts_file = self.hosts.addresses(name);
        if in_hosts_file.is_empty() {
            return Some(LOOPBACK.into());
        }
        Some(in_hosts_file)
    }

    fn decide_host_lookup(
        &self,
        name: &HostName,
        kind: RecordKind,
        circumstances: &Circumstances,
    ) -> LookupVerdict {
        let nonexistent_base_name = match circumstances.base_name {
            BaseName::Nonexistent(base_name) => Some(base_name),
            BaseName::NotChecked | BaseName::MayExist => None,
        };
        let decision = self.decide_name(name, nonexistent_base_name, circumstances.now);
        if let Some(action) = self.step_before_denying(&decision, kind, circumstances) {
            return LookupVerdict {
                action,
                grounds: Grounds::Undecided,
            };
        }

        let host = &decision.name.listed_as;
        let grounds = match &decision.access {
            Ok(_) => Grounds::Listed,
            Err(_)
                if self
                    .ruleset
                    .is_expected_expansion(host, circumstances.own_name) =>
            {
                Grounds::Routine
            }
            Err(refusal) => Grounds::DeniedName(host.clone(), refusal.clone()),
        };
        let is_forwarded = match kind {
            RecordKind::Common => true,
            RecordKind::Rare => self.audit && circumstances.is_attached,
            RecordKind::Withheld => false,
        };
        let action = if decision.access.is_err() && !self.audit {
            Action::NoSuchName
        } else if is_forwarded {
            Action::Resolve(decision)
        } else {
            Action::NoRecords
        };
        LookupVerdict { action, grounds }
    }

    /// The step that may yet allow a name that no rule matches, if there is one.
    fn step_before_denying(
        &self,
        decision: &NameDecision,
        kind: RecordKind,
        circumstances: &Circumstances,
    ) -> Option<Action> {
        if !decision.is_unlisted() {
            return None;
        }
        let name = &decision.name.asked;
        if kind == RecordKind::Common
            && matches!(circumstances.base_name, BaseName::NotChecked)
            && let Some(base_name) = self.ruleset.listed_base_name(name)
        {
            return Some(Action::CheckBaseName(base_name));
        }
        let must_wait = (circumstances.awaits_user)(name)
            && !self
                .ruleset
                .is_expected_expansion(name, circumstances.own_name);
        must_wait.then_some(Action::AwaitUser)
    }

    fn decide_reverse_lookup(&self, address: IpAddr, name: &HostName) -> LookupVerdict {
        let is_listed = self.ruleset.decide_alias(name, name).access.is_ok();
        let grounds = if is_listed {
            Grounds::Listed
        } else if self.is_reachable(address) {
            // Programs look up the names of their peers.
            Grounds::Routine
        } else {
            Grounds::DeniedQuery(name.to_string(), Reason::NotListed)
        };
        LookupVerdict {
            action: pass_through_if(is_listed || self.audit),
            grounds,
        }
    }

    /// Whether the job could reach `address`.
    fn is_reachable(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let network = self.ruleset.network(address);
        address.is_unspecified()
            || network.local
            || !network.open.is_empty()
            || self.pins.contains(self.place(address))
    }

    /// Like [`Ruleset::decide_name`](crate::decision::Ruleset::decide_name), and also by the SRV
    /// records seen so far.
    pub fn decide_name(
        &self,
        name: &HostName,
        nonexistent_base_name: Option<&HostName>,
        now: Duration,
    ) -> NameDecision {
        let own = self.ruleset.decide_name(name, nonexistent_base_name);
        if !own.is_unlisted() {
            return own;
        }
        // An audit also allows the SRV target of an unlisted host, and attributes it to that host.
        let served = self.decide_service_target(name, now).into_iter();
        served
            .filter(|served| self.audit || served.access.is_ok())
            .min_by_key(|served| served.access.is_err())
            .unwrap_or(own)
    }

    /// The decision on `name` for each host whose SRV record has named it.
    pub(super) fn decide_service_target(
        &self,
        name: &HostName,
        now: Duration,
    ) -> Vec<NameDecision> {
        let hosts = self.service_targets.hosts_of(name, now);
        hosts
            .map(|host| self.ruleset.decide_alias(host, name))
            .collect()
    }
}

fn pass_through_if(is_allowed: bool) -> Action {
    if is_allowed {
        Action::PassThrough
    } else {
        Action::NoSuchName
    }
}
