//! What the resolver says to the job: match the name, ask upstream, vet the addresses, pin, answer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fence_common::event::ProcessStamp;
use hickory_proto::op::ResponseCode;

use super::fence::{Fence, Rules};
use super::limits;
use super::networks::Networks;
use super::notices::explain;
use super::pins::{self, Lease};
use super::reach::{Names, Reach, reach};
use super::standing::Standing;
use crate::dns::{self, Answer, Answerer, HostsFile, Outcome, Question, Subject};
use crate::policy::{HostName, Refusal};
use crate::receipt::{Attempt, Kind, Reason};

pub const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

impl Answerer for Fence {
    fn sender(&self, client: SocketAddr, id: u16) -> Option<ProcessStamp> {
        let who = self.rules.borrow().tables.datagram_flow(client, id)?;
        self.peek(|log| log.queries += 1);
        Some(who)
    }

    fn caller(&self, client: SocketAddr) -> Option<ProcessStamp> {
        self.rules.borrow_mut().tables.take_stream_flow(client)
    }

    fn generation(&self) -> u32 {
        let policy = self.rules.borrow().control.generation;
        let targets = self.service_targets.borrow().version;
        policy
            .wrapping_add(targets)
            .wrapping_add(self.resolver.epoch())
    }

    fn answer_now(&self, question: &Question, who: ProcessStamp) -> Outcome {
        self.lookups.update(|count| count + 1);
        // REFUSED would end the search list in musl and c-ares.
        let no_such_name = Outcome::Now(Answer::empty(ResponseCode::NXDomain));
        let standing = match question.subject() {
            Subject::Host(name) if name.is_localhost() => {
                return Outcome::Now(question.answer_with(&LOOPBACK));
            }
            Subject::Host(name)
                if Some(&name) == self.own_name.as_ref()
                    && self.standing(&name).access.is_err() =>
            {
                let listed = self.rules.borrow().hosts.addresses(&name);
                return Outcome::Now(question.answer_with(if listed.is_empty() {
                    &LOOPBACK
                } else {
                    &listed
                }));
            }
            Subject::Host(name) | Subject::Service(name) => match self.standing(&name) {
                listed if listed.access.is_ok() => listed,
                // The job may have seen a new search list before this process has.
                _ => {
                    self.follow_files();
                    self.standing(&name)
                }
            },
            Subject::Reverse(address) => {
                let name = HostName::from_labels(question.name().iter());
                let Some(name) = name else {
                    return no_such_name;
                };
                let rules = self.rules.borrow();
                let (is_listed, audit) = (rules.policy.name_access(&name).is_ok(), rules.audit);
                if !is_listed && !rules.knows(address) {
                    self.deny_lookup(self.attempt(name.to_string(), Reason::NotListed, who));
                }
                return if is_listed || audit {
                    Outcome::Later
                } else {
                    no_such_name
                };
            }
            Subject::Invalid(text) => {
                self.deny_lookup(self.attempt(text, Reason::InvalidName, who));
                return if self.audits_a_service() {
                    Outcome::Later
                } else {
                    no_such_name
                };
            }
        };
        match &standing.access {
            Err(_) if question.is_forwarded() && self.listed_stem(&standing).is_some() => {
                return Outcome::Later;
            }
            Ok(_) => self.peek(|log| log.search.allowed(who.pid, &standing.asked)),
            Err(refusal) => {
                self.refuse(&standing.listed_as, refusal, who);
                if !self.rules.borrow().audit {
                    return no_such_name;
                }
            }
        }
        if !(question.is_forwarded()
            || self.audits_a_service() && question.is_forwarded_for_service())
        {
            return Outcome::Now(Answer::empty(ResponseCode::NoError));
        }
        let Some(cached) = self.resolver.cached(question.name(), question.kind()) else {
            return Outcome::Later;
        };
        self.note_service_targets(question, &standing, &cached);
        let whole = (cached.code, cached.records.len());
        let answer = self.vet_and_pin(&standing, cached, who);
        // An audit keeps the addresses that fail vetting.
        if !self.rules.borrow().audit && (answer.code, answer.records.len()) == whole {
            Outcome::Settled(answer)
        } else {
            Outcome::Now(answer)
        }
    }

    async fn answer_later(&self, question: &Question, who: ProcessStamp) -> Answer {
        self.follow_files();
        let name = match question.subject() {
            Subject::Host(name) | Subject::Service(name) => Some(name),
            _ => None,
        };
        let mut dead_stem = None;
        if let Some(name) = &name {
            dead_stem = self.dead_stem(name, question.kind()).await;
            let is_listed = self.standing_by(name, dead_stem.as_ref()).access.is_ok();
            if !is_listed && !self.rules.borrow().audit {
                return Answer::empty(ResponseCode::NXDomain);
            }
        }
        let answer = self
            .resolver
            .resolve(question.name(), question.kind())
            .await;
        tracing::debug!(
            "{} {}: {:?}",
            question.name(),
            question.kind(),
            answer.as_ref().map(|answer| answer.code)
        );
        match (answer, name) {
            (Some(answer), Some(name)) => {
                // The policy may have been reloaded meanwhile.
                let standing = self.standing_by(&name, dead_stem.as_ref());
                if let Err(refusal) = &standing.access
                    && !self.rules.borrow().audit
                {
                    self.refuse(&standing.listed_as, refusal, who);
                    return Answer::empty(ResponseCode::NXDomain);
                }
                self.note_service_targets(question, &standing, &answer);
                self.vet_and_pin(&standing, answer, who)
            }
            (Some(answer), None) => answer,
            (None, _) => Answer::empty(ResponseCode::ServFail),
        }
    }
}

impl Fence {
    /// Records a refused name, unless it is a resolver's expansion of another.
    fn refuse(&self, name: &HostName, refusal: &Refusal, who: ProcessStamp) {
        let is_welcome = |stem: &HostName| {
            stem.is_localhost()
                || Some(stem) == self.own_name.as_ref()
                || self.rules.borrow().policy.name_access(stem).is_ok()
        };
        if self.stems(name).iter().any(is_welcome) {
            return;
        }
        let (reason, quiet) = explain(refusal);
        let attempt = Attempt {
            quiet,
            ..self.attempt(name.to_string(), reason, who)
        };
        if let Some(attempt) =
            self.record(|log| log.search.refused(who.pid, name, attempt, Instant::now()))
        {
            self.deny_lookup(attempt);
        }
    }

    /// Whether this is `attach --audit`.
    fn audits_a_service(&self) -> bool {
        let rules = self.rules.borrow();
        rules.audit && rules.is_attached
    }

    fn note_service_targets(&self, question: &Question, standing: &Standing, answer: &Answer) {
        if answer.service_targets().next().is_some()
            && matches!(question.subject(), Subject::Service(_))
        {
            let (mut targets, ttl) = (self.service_targets.borrow_mut(), answer.ttl.into());
            for target in answer.service_targets() {
                targets.add(
                    target,
                    &standing.listed_as,
                    Duration::from_secs(ttl),
                    Instant::now(),
                );
            }
        }
    }

    /// Drops the addresses that fail vetting, and pins the rest before the job can learn of them.
    fn vet_and_pin(&self, standing: &Standing, mut answer: Answer, who: ProcessStamp) -> Answer {
        self.note_lookup(standing, &answer, who);
        let failed = match self.pin_under_every_name(standing, &answer) {
            Ok(failed) => failed,
            Err(error) => {
                tracing::warn!("cannot pin the addresses of {}: {error:#}", standing.asked);
                return Answer::empty(ResponseCode::ServFail);
            }
        };
        if std::mem::take(&mut self.rules.borrow_mut().pins.has_evicted) {
            self.record(|log| log.recorder.announce(limits::pins_evicted()));
        }
        let is_bad = |address: IpAddr| failed.iter().any(|bad| bad.0 == address.to_canonical());
        if let (Some((address, reason)), Ok(access)) = (failed.first(), &standing.access)
            && answer.addresses().all(is_bad)
        {
            let policy = Rc::clone(&self.rules.borrow().policy);
            let is_quiet = |address| policy.is_quietly_denied(address, &access.ports);
            self.deny_lookup(Attempt {
                address: Some(*address),
                quiet: answer.addresses().all(is_quiet),
                ..self.attempt(standing.listed_as.to_string(), reason.clone(), who)
            });
        }
        if !self.rules.borrow().audit {
            answer
                .records
                .retain(|record| !record.data.ip_addr().is_some_and(is_bad));
        }
        answer
    }

    /// Returns the addresses that fail vetting for `standing`, each with the reason.
    fn pin_under_every_name(
        &self,
        standing: &Standing,
        answer: &Answer,
    ) -> Result<Vec<(IpAddr, Reason)>> {
        let (hosts, served) = (
            self.server_names(standing),
            self.as_service_target(&standing.asked),
        );
        let mut rules = self.rules.borrow_mut();
        rules.bar_if_proxy(&standing.asked, answer.addresses())?;
        for other in served
            .iter()
            .filter(|other| other.listed_as != standing.listed_as)
        {
            rules.pin_answer(other, std::slice::from_ref(&other.listed_as), answer)?;
        }
        rules.pin_answer(standing, &hosts, answer)
    }

    /// A policy that is learned from an audit must list a name even if nothing connects to it.
    fn note_lookup(&self, standing: &Standing, answer: &Answer, who: ProcessStamp) {
        // What a wildcard covers and does not exist is the search list at work.
        let is_meant = standing.is_exact() || answer.code == ResponseCode::NoError;
        let host = standing.listed_as.as_str();
        let is_new = || self.peek(|log| !log.recorder.has_looked_up(host));
        if self.rules.borrow().audit && standing.access.is_ok() && is_meant && is_new() {
            let actor = self.actor(who);
            self.record(|log| {
                if !log.recorder.looked_up(host, &actor) {
                    log.recorder.limit(limits::details_lost());
                }
            });
        }
    }

    fn attempt(&self, host: String, reason: Reason, who: ProcessStamp) -> Attempt {
        Attempt {
            host: Some(host),
            ..Attempt::new(Kind::Dns, reason, self.actor(who))
        }
    }

    fn deny_lookup(&self, attempt: Attempt) {
        self.record(|log| log.recorder.deny(attempt));
    }
}

impl Rules {
    /// Pins the addresses of `answer` for connections that ask for one of `hosts`. Returns those that
    /// fail vetting.
    fn pin_answer(
        &mut self,
        standing: &Standing,
        hosts: &[HostName],
        answer: &Answer,
    ) -> Result<Vec<(IpAddr, Reason)>> {
        let lease = Lease {
            since: pins::now(),
            ttl: Duration::from_secs(answer.ttl.into()),
        };
        let mut failed = Vec::new();
        for address in answer.addresses() {
            // It needs no pin, and reaches only what `localhost` does.
            if address.is_loopback() && self.networks.opens_loopback() {
                continue;
            }
            let vetted = standing.access.as_ref().ok().and_then(|access| {
                let vetted = Reach::vet(access, address, &self.networks);
                vetted.map_err(|reason| failed.push((address, reason))).ok()
            });
            // An audit pins the rest to no port, so that connections to them have a name.
            let Some(reach) = vetted.or_else(|| self.audit.then(Reach::default)) else {
                continue;
            };
            for host in hosts {
                let names = (host, standing.names());
                self.pins
                    .pin(&mut self.tables, address, names, reach.clone(), lease)?;
            }
        }
        Ok(failed)
    }

    /// Open connections go on, as they do when a pin expires.
    pub(super) fn replace_hosts(&mut self, hosts: HostsFile) -> Result<()> {
        let is_listed = |address, name: &HostName| {
            hosts
                .0
                .get(&address)
                .is_some_and(|names| names.contains(name))
        };
        self.pins.retain_endless(&mut self.tables, is_listed)?;
        self.hosts = hosts;
        self.pin_hosts_file()
    }

    /// Pins the listed names of the hosts file, which the job resolves without a query.
    pub(super) fn pin_hosts_file(&mut self) -> Result<()> {
        let lease = Lease {
            since: pins::now(),
            ttl: Duration::MAX,
        };
        for (&address, names) in &self.hosts.0 {
            // Block lists put many thousands of names on loopback, which no pin opens.
            if self.networks.at(address).local {
                continue;
            }
            // The first name of a line is the one to credit, so it goes last.
            for name in names.iter().rev().filter(|name| !name.is_localhost()) {
                if let Some(reach) = self.reach(address, name.into()) {
                    self.pins
                        .pin(&mut self.tables, address, (name, name.into()), reach, lease)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn reach(&self, address: IpAddr, names: Names) -> Option<Reach> {
        reach(&self.policy, &self.networks, self.audit, address, names)
    }

    /// Whether the job could reach `address`. Programs ask for the names of their peers unbidden.
    fn knows(&self, address: IpAddr) -> bool {
        let network = self.networks.at(address.to_canonical());
        address.is_unspecified()
            || network.local
            || !network.open.is_empty()
            || self.pins.contains(address.to_canonical())
    }

    /// Says whether they have changed.
    pub(super) fn refresh_own_addresses(&mut self) -> Result<bool> {
        let own = dns::own_networks()?;
        let has_changed = own != self.networks.own;
        if has_changed {
            self.networks = Networks::new(&self.policy, own, self.networks.bars.clone());
            self.networks.install(&mut self.tables)?;
        }
        Ok(has_changed)
    }
}
