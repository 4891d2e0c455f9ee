//! Handles the job's DNS queries: check the name, ask upstream, filter and pin the addresses,
//! answer, record.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use fence_common::table::ProcessStamp;
use fence_core::decision::NameDecision;
use fence_core::net::LOOPBACK;
use fence_core::policy::HostName;
use fence_core::reason::{Reason, Refusal};
use fence_core::receipt::{Attempt, Kind, limits};
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;

use super::asking::Asking;
use super::fence::{Covered, Fence};
use super::host::HostNetwork;
use crate::net::dns::{Answer, Handler, Outcome, Question, Subject, own_name, wire_name};
use crate::os::clock;

pub struct Lookups {
    pub fence: Rc<Fence>,
    pub host: Rc<HostNetwork>,
    pub asking: Rc<Asking>,
    /// The names that an audit is asking a container's own server for.
    pub forwarded: RefCell<Vec<HostName>>,
    covered: Covered,
    own_name: Option<HostName>,
    decided: Cell<u64>,
}

impl Handler for Lookups {
    type Asker = ProcessStamp;

    fn process(who: ProcessStamp) -> ProcessStamp {
        who
    }

    fn sender(&self, client: SocketAddr, id: u16) -> Option<ProcessStamp> {
        let who = self.fence.firewall().maps().datagram_flow(client, id)?;
        self.fence.peek(|log| log.queries += 1);
        Some(who)
    }

    fn caller(&self, client: SocketAddr) -> Option<ProcessStamp> {
        self.fence
            .firewall_mut()
            .maps_mut()
            .take_stream_flow(client)
    }

    fn generation(&self) -> u32 {
        (self.fence.firewall().generation()).wrapping_add(self.host.resolver.epoch())
    }

    fn answer_now(&self, question: &Question, who: ProcessStamp) -> Outcome {
        self.decided.update(|count| count + 1);
        let is_own = |name: &HostName| {
            Some(name) == self.own_name.as_ref() && self.decide(name, None).access.is_err()
        };
        match question.subject() {
            Subject::Host(name) if name.is_localhost() => {
                Outcome::Now(question.answer_with(&LOOPBACK))
            }
            Subject::Host(name) if is_own(&name) => {
                let listed = self.fence.firewall().hosts().addresses(&name);
                Outcome::Now(question.answer_with(if listed.is_empty() {
                    &LOOPBACK
                } else {
                    &listed
                }))
            }
            Subject::Host(name) | Subject::Service(name) => {
                self.answer_for_name(question, &name, who)
            }
            Subject::Reverse(address) => self.answer_reverse(question, address, who),
            Subject::Invalid(text) => {
                self.fence
                    .deny(self.attempt(text, Reason::InvalidName.into(), who));
                forward_if(self.audits_a_service())
            }
        }
    }

    async fn answer_later(&self, question: &Question, who: ProcessStamp) -> Answer {
        self.host.follow_files();
        let name = match question.subject() {
            Subject::Host(name) | Subject::Service(name) => Some(name),
            _ => None,
        };
        let mut base_name = None;
        if let Some(name) = &name {
            base_name = self.nonexistent_base_name(name, question.kind()).await;
            if self.decide(name, base_name.as_ref()).access.is_err() && !self.fence.is_audit() {
                return no_such_name();
            }
        }
        self.record_query(question, who);
        // An error comes up again when the answer is pinned.
        let _ = self.fence.firewall_mut().maps_mut().name_check.prepare();
        let answer = self
            .host
            .resolver
            .resolve(question.name(), question.kind())
            .await;
        let code = answer.as_ref().map(|answer| answer.code);
        tracing::debug!("{} {}: {code:?}", question.name(), question.kind());
        match (answer, name) {
            (Some(answer), Some(name)) => {
                // The policy may have been reloaded meanwhile.
                let decision = self.decide(&name, base_name.as_ref());
                if let Err(refusal) = &decision.access
                    && !self.fence.is_audit()
                {
                    self.refuse(&decision.name.listed_as, refusal, who);
                    return no_such_name();
                }
                self.filter_and_pin(question, &decision, answer, who)
            }
            (Some(answer), None) => answer,
            (None, _) => Answer::empty(ResponseCode::ServFail),
        }
    }

    async fn hold(&self, question: &Question, who: ProcessStamp) {
        if let Subject::Host(name) | Subject::Service(name) = question.subject()
            && let Some(subject) = self.question_for(&name)
        {
            self.asking
                .ask_about(&subject, &self.fence.actor(who).command)
                .await;
        }
    }
}

impl Lookups {
    pub fn new(
        fence: &Rc<Fence>,
        host: &Rc<HostNetwork>,
        asking: &Rc<Asking>,
        covered: Covered,
    ) -> Self {
        Self {
            fence: Rc::clone(fence),
            host: Rc::clone(host),
            asking: Rc::clone(asking),
            forwarded: RefCell::default(),
            covered,
            own_name: own_name(),
            decided: Cell::new(0),
        }
    }

    /// How many queries have been decided.
    pub fn decided(&self) -> u64 {
        self.decided.get()
    }

    fn answer_for_name(&self, question: &Question, name: &HostName, who: ProcessStamp) -> Outcome {
        let mut decision = self.decide(name, None);
        if decision.access.is_err() {
            // The job may have seen a new search list before this process has.
            self.host.follow_files();
            decision = self.decide(name, None);
        }
        match &decision.access {
            Err(_) if question.is_forwarded() && self.listed_base_name(&decision).is_some() => {
                return Outcome::Later;
            }
            Err(_) if decision.is_unlisted() && self.question_for(name).is_some() => {
                return Outcome::Held;
            }
            Ok(_) => self.fence.peek(|log| log.expansions.allowed(who.pid, name)),
            Err(refusal) => {
                self.refuse(&decision.name.listed_as, refusal, who);
                if !self.fence.is_audit() {
                    return Outcome::Now(no_such_name());
                }
            }
        }
        if !(question.is_forwarded()
            || self.audits_a_service() && question.is_forwarded_for_service())
        {
            return Outcome::Now(Answer::empty(ResponseCode::NoError));
        }
        let Some(cached) = self.host.resolver.cached(question.name(), question.kind()) else {
            return Outcome::Later;
        };
        let whole = (cached.code, cached.records.len());
        let answer = self.filter_and_pin(question, &decision, cached, who);
        // Cache only an answer from which nothing was filtered, so that every denial is recorded.
        // Audit mode filters nothing out, so there even a complete answer may involve a denial.
        match !self.fence.is_audit() && (answer.code, answer.records.len()) == whole {
            true => Outcome::Cacheable(answer),
            false => Outcome::Now(answer),
        }
    }

    /// The name that `--ask` must decide on before a lookup of `name` is answered, if any.
    fn question_for(&self, name: &HostName) -> Option<HostName> {
        let (firewall, questions) = (self.fence.firewall(), self.asking.questions());
        let ruleset = firewall.ruleset();
        let subject = questions.subject(name, ruleset, self.host.resolver.ndots());
        (questions.must_wait(&subject, ruleset)
            && !ruleset.is_expected_expansion(name, self.own_name.as_ref()))
        .then_some(subject)
    }

    fn answer_reverse(&self, question: &Question, address: IpAddr, who: ProcessStamp) -> Outcome {
        let Some(name) = HostName::from_labels(question.name().iter()) else {
            return Outcome::Now(no_such_name());
        };
        let firewall = self.fence.firewall();
        let is_listed = firewall.ruleset().decide_alias(&name, &name).access.is_ok();
        if !is_listed && !firewall.is_reachable(address) {
            self.fence
                .deny(self.attempt(name.to_string(), Reason::NotListed.into(), who));
        }
        forward_if(is_listed || self.fence.is_audit())
    }

    pub fn decide(
        &self,
        name: &HostName,
        nonexistent_base_name: Option<&HostName>,
    ) -> NameDecision {
        (self.fence.firewall()).decide_lookup(name, nonexistent_base_name, clock::monotonic())
    }

    fn listed_base_name(&self, decision: &NameDecision) -> Option<HostName> {
        self.fence.firewall().ruleset().listed_base_name(decision)
    }

    /// The listed name that `name` extends with a search domain, if that listed name does not exist
    /// by itself, as with `db.namespace` in Kubernetes.
    async fn nonexistent_base_name(&self, name: &HostName, kind: RecordType) -> Option<HostName> {
        let base_name = self.listed_base_name(&self.decide(name, None))?;
        let answer = self
            .host
            .resolver
            .resolve(&wire_name(&base_name)?, kind)
            .await?;
        (answer.code == ResponseCode::NXDomain).then_some(base_name)
    }

    /// Whether this is `attach --audit`.
    fn audits_a_service(&self) -> bool {
        self.fence.is_audit() && self.covered == Covered::Targets
    }

    /// Removes the addresses that are not allowed, and pins the rest before the job sees the
    /// answer.
    pub fn filter_and_pin(
        &self,
        question: &Question,
        decision: &NameDecision,
        mut answer: Answer,
        who: ProcessStamp,
    ) -> Answer {
        self.record_answer(decision, &answer, who);
        let (host, addresses) = (&decision.name.listed_as, Vec::from_iter(answer.addresses()));
        let (ttl, now) = (Duration::from_secs(answer.ttl.into()), clock::monotonic());
        let mut firewall = self.fence.firewall_mut();
        for target in answer.service_targets() {
            if matches!(question.subject(), Subject::Service(_)) {
                firewall.add_service_target(host, target, ttl, now);
            }
        }
        let (pinned, has_evicted) = (
            firewall.pin_answer(decision, &addresses, ttl, now),
            firewall.take_eviction(),
        );
        drop(firewall);
        if has_evicted {
            self.fence
                .record(|log| log.recorder.announce(limits::pins_evicted()));
        }
        let failed = match pinned {
            Ok(failed) => failed,
            Err(error) => {
                let text = format!("cannot open the addresses of {host}: {error:#}");
                self.fence.record(|log| log.recorder.notice(&text));
                return Answer::empty(ResponseCode::ServFail);
            }
        };
        if let Some((address, refusal)) = failed.first().filter(|_| failed.len() == addresses.len())
        {
            self.fence.deny(Attempt {
                address: Some(*address),
                quiet: failed.iter().all(|(_, refusal)| refusal.quiet),
                ..self.attempt(host.to_string(), refusal.clone(), who)
            });
        }
        if !self.fence.is_audit() {
            let has_failed =
                |address: IpAddr| failed.iter().any(|it| it.0 == address.to_canonical());
            (answer.records).retain(|record| !record.data.ip_addr().is_some_and(has_failed));
        }
        answer
    }

    /// Whether `decision` allows a name that no rule spells out. The job chose its labels, which can
    /// carry data to the domain's name servers.
    pub fn is_under_wildcard(&self, decision: &NameDecision) -> bool {
        let firewall = self.fence.firewall();
        let policy = firewall.ruleset().policy();
        decision.access.is_ok() && !policy.lists_exactly(&decision.name.listed_as)
    }

    /// Records a name under a wildcard before its query goes upstream, since no answer may come.
    pub fn record_query(&self, question: &Question, who: ProcessStamp) {
        let name = match question.subject() {
            Subject::Host(name) | Subject::Service(name) => Some(name),
            Subject::Reverse(_) => HostName::from_labels(question.name().iter()),
            Subject::Invalid(_) => None,
        };
        if let Some(decision) = name.map(|name| self.decide(&name, None))
            && self.is_under_wildcard(&decision)
        {
            let actor = self.fence.actor(who);
            let host = decision.name.listed_as.as_str();
            self.fence
                .record(|log| log.recorder.sent_upstream(host, &actor));
        }
    }

    /// Records that a name under a wildcard exists. An audit records every listed name, since a
    /// policy that is made from it must list the name even if nothing connects to it.
    fn record_answer(&self, decision: &NameDecision, answer: &Answer, who: ProcessStamp) {
        let is_under_wildcard = self.is_under_wildcard(decision);
        let is_wanted = if is_under_wildcard {
            answer.code == ResponseCode::NoError
        } else {
            self.fence.is_audit() && decision.access.is_ok()
        };
        let host = decision.name.listed_as.as_str();
        if is_wanted && self.fence.peek(|log| !log.recorder.has_resolved(host)) {
            let actor = self.fence.actor(who);
            self.fence.record(|log| {
                // Under a wildcard, the query has been counted as omitted.
                if !log.recorder.resolved(host, &actor) && !is_under_wildcard {
                    log.recorder.limit(limits::details_lost());
                }
            });
        }
    }

    /// Records a denied name, unless it is only another name with a search domain appended.
    fn refuse(&self, name: &HostName, refusal: &Refusal, who: ProcessStamp) {
        if (self.fence.firewall().ruleset()).is_expected_expansion(name, self.own_name.as_ref()) {
            return;
        }
        // A container's engine is passing on a query that is recorded as the container's.
        if self.forwarded.borrow().contains(name) && self.fence.container_of(who).is_none() {
            return;
        }
        let (attempt, now) = (
            self.attempt(name.to_string(), refusal.clone(), who),
            clock::monotonic(),
        );
        if let Some(attempt) = self
            .fence
            .record(|log| log.expansions.refused(who.pid, name, attempt, now))
        {
            self.fence.deny(attempt);
        }
    }

    fn attempt(&self, host: String, refusal: Refusal, who: ProcessStamp) -> Attempt {
        Attempt {
            host: Some(host),
            ..Attempt::new(Kind::Dns, refusal, self.fence.actor(who))
        }
    }
}

/// Denied names get NXDOMAIN, since REFUSED makes musl and c-ares abandon the search list.
fn no_such_name() -> Answer {
    Answer::empty(ResponseCode::NXDomain)
}

fn forward_if(is_allowed: bool) -> Outcome {
    match is_allowed {
        true => Outcome::Later,
        false => Outcome::Now(no_such_name()),
    }
}
