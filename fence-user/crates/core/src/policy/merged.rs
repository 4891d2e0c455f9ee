//! The effective policy: all accepted statements, merged.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::iter::successors;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::env::EnvPattern;
use super::files::{Files, PathAccess, SocketRule};
use super::host::Host;
use super::index::{MatchedPorts, NameAccess, NameIndex};
use super::name::HostName;
use super::ports::Ports;
use super::reserved::Reserved;
use super::routes::{Routes, Variable};
use super::rule::Rule;
use super::statement::{ProxyUrl, Statement, Term};
use super::target::Target;
use crate::reason::Refusal;

/// A network and the ports that a rule gives for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressRule {
    /// Never a mapped IPv6 network.
    pub net: IpNet,
    pub ports: Ports,
    pub quiet: bool,
}

/// What a job may reach. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    statements: Vec<Statement>,
    terms: HashSet<Term>,
    names: NameIndex,
    networks: HashMap<IpNet, MatchedPorts>,
    allowed_addresses: Vec<AddressRule>,
    denied_addresses: Vec<AddressRule>,
    listen: Ports,
    sockets: Vec<SocketRule>,
    files: Files,
    hidden_env: Vec<EnvPattern>,
    passed_env: Vec<EnvPattern>,
    routes: Routes,
    reserved: Reserved,
    upstream_proxy: Option<ProxyUrl>,
    start_directory: Option<PathBuf>,
}

impl Policy {
    /// Whether `name` may be looked up, and what its addresses may then be used for.
    pub fn name_access(&self, name: &HostName) -> Result<NameAccess, Refusal> {
        self.rules_on(name).access()
    }

    /// The rules on `listed`, plus the deny rules on `asked`, the name by which it was looked up.
    pub fn matches(&self, listed: &HostName, asked: &HostName) -> MatchedPorts {
        let mut matched = self.rules_on(listed);
        if asked != listed {
            matched.withdraw(&self.reserved.at_name(asked));
            let also = self.names.name(asked);
            matched.denied.add(&also.denied);
            matched.loud.add(&also.loud);
        }
        matched
    }

    /// Whether `name` may be looked up, and not only by way of a wildcard.
    pub fn lists_exactly(&self, name: &HostName) -> bool {
        self.names.has_exact_allow_rule(name) && self.name_access(name).is_ok()
    }

    pub fn allowed_addresses(&self) -> &[AddressRule] {
        &self.allowed_addresses
    }

    /// These beat every rule that allows, by name or by address.
    pub fn denied_addresses(&self) -> &[AddressRule] {
        &self.denied_addresses
    }

    /// The rules on `localhost`, plus the deny rules on 127.0.0.1.
    pub fn localhost(&self) -> MatchedPorts {
        let by_address = self.network(IpAddr::from(Ipv4Addr::LOCALHOST).into());
        let mut matched = self.names.localhost();
        matched.denied.add(&by_address.denied);
        matched.loud.add(&by_address.loud);
        matched.withdraw(&self.reserved.at_name(&HostName::localhost()));
        matched
    }

    /// The ports that `localhost` rules open.
    pub fn localhost_ports(&self) -> Ports {
        let matched = self.localhost();
        matched.allowed.minus(&matched.denied)
    }

    /// The ports on which the job accepts inbound traffic from the network.
    pub fn listen(&self) -> &Ports {
        &self.listen
    }

    pub fn sockets(&self) -> &[SocketRule] {
        &self.sockets
    }

    /// Whether every Unix socket of the host is open.
    pub fn all_sockets(&self) -> bool {
        self.has_term(&Term::AllSockets)
    }

    /// The agents whose presets are in force.
    pub fn agents(&self) -> impl Iterator<Item = &'static str> {
        self.statements
            .iter()
            .filter_map(|statement| match statement.term {
                Term::Agent(name) => Some(name),
                _ => None,
            })
    }

    pub fn nested(&self) -> bool {
        self.has_term(&Term::Nested)
    }

    pub fn proxy(&self) -> bool {
        self.has_term(&Term::Proxy)
    }

    /// An `http://` URL, with its credentials if it has any.
    pub fn upstream_proxy(&self) -> Option<&str> {
        self.upstream_proxy.as_ref().map(ProxyUrl::as_str)
    }

    pub fn locked(&self) -> bool {
        self.has_term(&Term::Locked)
    }

    /// Where the command starts, if not in the current directory.
    pub fn start_directory(&self) -> Option<&Path> {
        self.start_directory.as_deref()
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// The patterns for the environment variables that the job does not get.
    pub fn hidden_env(&self) -> &[EnvPattern] {
        &self.hidden_env
    }

    pub fn hides_variable(&self, name: &OsStr) -> bool {
        self.hidden_env.iter().any(|pattern| pattern.matches(name))
    }

    /// The patterns for the variables that the job gets even if they hold a well-known credential.
    pub fn passed_env(&self) -> &[EnvPattern] {
        &self.passed_env
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    pub(super) fn skip_secrets(&mut self, unset: Vec<Variable>) {
        self.routes.unset = unset;
    }

    /// The ports of the routes' servers, which no rule opens.
    pub fn reserved(&self) -> &Reserved {
        &self.reserved
    }

    /// Those of [`Self::listed_ports`] on which `name` may have a private address.
    pub fn listed_private_ports(&self, name: &HostName) -> Ports {
        self.names.name(name).private
    }

    /// The ports that the rules would open on `host` if no route led there.
    pub fn listed_ports(&self, host: &Host) -> Ports {
        let matched = match host {
            _ if host.is_loopback() => self.names.localhost(),
            Host::Name(name) => self.names.name(name),
            Host::Address(address) => self.network((*address).into()),
        };
        matched.allowed.minus(&matched.denied)
    }

    /// Whether names are allowed without being listed.
    pub fn allows_every_name(&self) -> bool {
        self.statements
            .iter()
            .any(|it| matches!(&it.term, Term::Allow(rule) if rule.target == Target::Everything))
    }

    /// The allow rules on names and addresses, each in its canonical text.
    pub fn allow_rules(&self) -> Vec<String> {
        self.rule_texts(|term| match term {
            Term::Allow(rule) => Some(rule),
            _ => None,
        })
    }

    /// The deny rules on names and addresses, each in its canonical text.
    pub fn deny_rules(&self) -> Vec<String> {
        self.rule_texts(|term| match term {
            Term::Deny(rule) => Some(rule),
            _ => None,
        })
    }

    /// Everything in force, in the order of the layers.
    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    pub(super) fn has_term(&self, term: &Term) -> bool {
        self.terms.contains(term)
    }

    /// The sum of the rules that match all of `target`.
    pub fn sum(&self, target: &Target) -> MatchedPorts {
        match target {
            Target::Name(name) => self.rules_on(name),
            Target::Below(_) | Target::Pattern(_) => self.names.wildcard(target),
            Target::Network(net) => self.network(*net),
            Target::Everything => MatchedPorts::default(),
        }
    }

    /// The sum of the rules written for just this network.
    pub(super) fn exactly(&self, net: IpNet) -> MatchedPorts {
        self.networks.get(&net).cloned().unwrap_or_default()
    }

    /// Puts a statement in force. Of settings that hold one value, the last wins.
    pub(super) fn add(&mut self, statement: Statement) {
        let term = &statement.term;
        // A preset's mode is a minimum, and does not loosen one that the user chose.
        if statement.origin.preset.is_some()
            && matches!(term, Term::FileMode(mode) if *mode < self.files.mode)
        {
            return;
        }
        let replaces = matches!(
            term,
            Term::FileMode(_) | Term::UpstreamProxy(_) | Term::StartIn(_)
        );
        if replaces {
            let is_other_kind =
                |old: &Term| std::mem::discriminant(old) != std::mem::discriminant(term);
            self.statements.retain(|old| is_other_kind(&old.term));
            self.terms.retain(is_other_kind);
        }
        if !self.terms.insert(term.clone()) {
            return;
        }
        match term {
            Term::Allow(rule) => self.allow(rule),
            Term::Deny(rule) => self.deny(rule),
            Term::Listen(ports) => self.listen.add(ports),
            Term::Socket(place) => {
                if let Some(socket) = place.as_socket() {
                    self.sockets.push(socket);
                }
            }
            Term::FileMode(mode) => self.files.mode = *mode,
            Term::Write(place) => self.files.add(PathAccess::Write, place),
            Term::ReadOnly(place) => self.files.add(PathAccess::ReadOnly, place),
            Term::Hide(place) => self.files.add(PathAccess::Hide, place),
            Term::Unhide(place) => self.files.add(PathAccess::Unhide, place),
            Term::Reveal(place) => self.files.add(PathAccess::Reveal, place),
            Term::NoTmpWrite => self.files.tmp_write = false,
            Term::GitWrites => self.files.protect_git = false,
            Term::StartIn(place) => self.start_directory.clone_from(&place.path),
            Term::UpstreamProxy(url) => self.upstream_proxy = Some(url.clone()),
            Term::HideEnv(pattern) => self.hidden_env.push(pattern.clone()),
            Term::PassEnv(pattern) => self.passed_env.push(pattern.clone()),
            Term::Secret(secret) => self.routes.secrets.push(secret.clone()),
            Term::Repo(repo) => self.routes.add_repo(repo),
            Term::ForOrigin(..)
            | Term::Agent(_)
            | Term::AllSockets
            | Term::Nested
            | Term::Proxy
            | Term::Locked => {}
        }
        self.statements.push(statement);
    }

    /// Completes the merge, with what depends on several statements.
    pub(super) fn finish(mut self) -> Self {
        self.reserved = Reserved::of(&self.routes, &self.statements);
        // Denying the loopback network for `deny: localhost` would cut the job off from its own
        // servers. So its ports come out of the allow rules for loopback addresses.
        let denied = self.names.localhost().denied;
        self.allowed_addresses.retain_mut(|rule| {
            if is_loopback(rule.net) {
                rule.ports = rule.ports.minus(&denied);
            }
            !rule.ports.is_empty()
        });
        self
    }

    fn rules_on(&self, name: &HostName) -> MatchedPorts {
        let mut matched = self.names.name(name);
        matched.withdraw(&self.reserved.at_name(name));
        matched
    }

    fn allow(&mut self, rule: &Rule) {
        if let Target::Network(net) = rule.target {
            self.networks.entry(net).or_default().allow(rule);
            self.allowed_addresses.push(AddressRule {
                net,
                ports: rule.opens(),
                quiet: false,
            });
        } else if let Some(sum) = self.names.entry(&rule.target) {
            sum.allow(rule);
        }
    }

    fn deny(&mut self, rule: &Rule) {
        if let Some(sum) = self.names.entry(&rule.target) {
            sum.deny(rule);
        }
        let networks = match rule.target {
            Target::Network(net) => vec![net],
            Target::Everything => vec![Ipv4Net::default().into(), Ipv6Net::default().into()],
            Target::Name(_) | Target::Below(_) | Target::Pattern(_) => Vec::new(),
        };
        for net in networks {
            self.networks.entry(net).or_default().deny(rule);
            self.denied_addresses.push(AddressRule {
                net,
                ports: rule.closes(),
                quiet: rule.quiet,
            });
        }
    }

    fn network(&self, net: IpNet) -> MatchedPorts {
        successors(Some(net), IpNet::supernet)
            .filter_map(|net| self.networks.get(&net))
            .fold(MatchedPorts::default(), MatchedPorts::plus)
    }

    fn rule_texts(&self, pick: fn(&Term) -> Option<&Rule>) -> Vec<String> {
        let rules = self
            .statements
            .iter()
            .filter_map(|statement| pick(&statement.term));
        rules.map(Rule::to_string).collect()
    }
}

impl FromIterator<Statement> for Policy {
    fn from_iter<I: IntoIterator<Item = Statement>>(statements: I) -> Self {
        let mut policy = Self::default();
        for statement in statements {
            policy.add(statement);
        }
        policy.finish()
    }
}

/// Whether `net` lies wholly inside loopback.
pub fn is_loopback(net: IpNet) -> bool {
    match net {
        IpNet::V4(net) => net.addr().is_loopback() && net.prefix_len() >= 8,
        IpNet::V6(net) => net == Ipv6Addr::LOCALHOST.into(),
    }
}
