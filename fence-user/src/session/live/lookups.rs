//! Carries out the firewall's verdict on each DNS query: asks the host's resolvers, pins the
//! addresses, answers and records.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::Duration;

use fence_common::lists::ListId;
use fence_common::table::ProcessStamp;
use fence_core::decision::NameDecision;
use fence_core::firewall::{
    Action, BaseName, Circumstances, Grounds, List, Lookup, LookupVerdict, Subject,
};
use fence_core::policy::HostName;
use fence_core::reason::{Reason, Refusal};
use fence_core::receipt::{DeniedAttempt, Kind, limits};
use fence_core::warning::Warning;
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use lru::LruCache;

use super::asking::Asking;
use super::fence::{Covered, Fence};
use super::host::HostNetwork;
use crate::net::dns::{Answer, Handler, Handling, Question, own_name, wire_name};
use crate::os::clock;
use crate::record::dual_stack::{DualStack, Family};

const MAX_ASKERS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub struct Lookups {
    pub fence: Rc<Fence>,
    pub host: Rc<HostNetwork>,
    pub asking: Rc<Asking>,
    /// The names that an audit is asking a container's own server for.
    forwarded: RefCell<Vec<HostName>>,
    covered: Covered,
    own_name: Option<HostName>,
    decided: Cell<u64>,
    /// Who last asked for each listed name that the host's resolvers said does not exist. That is how
    /// an outer fence refuses it.
    askers: RefCell<LruCache<String, ProcessStamp>>,
    refused: RefCell<DualStack<HostName>>,
    /// A clone is held for each query that waits for the host's resolvers.
    waiting: Rc<()>,
    is_closed: Cell<bool>,
}

/// While this lives, a lookup of its name from outside a container is taken to be an engine's, which
/// is passing on the container's query, and is not reported again.
pub struct Forwarding<'a> {
    lookups: &'a Lookups,
    name: HostName,
}

impl Handler for Lookups {
    type Asker = ProcessStamp;

    fn process(who: ProcessStamp) -> ProcessStamp {
        who
    }

    fn sender(&self, client: SocketAddr, id: u16) -> Option<ProcessStamp> {
        let who = self
            .fence
            .firewall_mut()
            .maps_mut()
            .flows
            .sender(client, id)?;
        self.fence.peek_decoder(|decoder| decoder.queries += 1);
        Some(who)
    }

    fn caller(&self, client: SocketAddr) -> Option<ProcessStamp> {
        self.fence.firewall_mut().maps_mut().flows.caller(client)
    }

    fn generation(&self) -> u32 {
        let of_firewall = self.fence.firewall().generation();
        of_firewall.wrapping_add(self.host.resolver.epoch())
    }

    fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    fn answer_now(&self, question: &Question, who: ProcessStamp) -> Handling {
        if !self.fence.is_audit() && self.fence.awaits_name(who) {
            return Handling::Held;
        }
        self.decided.update(|count| count + 1);
        let lookup = question.lookup();
        let awaits_user = |name: &HostName| self.question_for(name).is_some();
        let mut verdict = self.decide(who, lookup, &BaseName::NotChecked, &awaits_user);
        if lookup.subject.host().is_some()
            && !matches!(verdict.grounds, Grounds::Listed | Grounds::ThisHost)
        {
            // The job may have seen a new search list before this process has.
            self.host.follow_files();
            verdict = self.decide(who, lookup, &BaseName::NotChecked, &awaits_user);
        }
        self.record_grounds(question, verdict.grounds, who);
        match verdict.action {
            Action::Answer(addresses) => Handling::Now(question.answer_with(&addresses)),
            Action::NoSuchName => Handling::Now(no_such_name()),
            Action::NoRecords => Handling::Now(Answer::empty(ResponseCode::NoError)),
            Action::Resolve(decision) => self.answer_from_cache(question, &decision, who),
            Action::PassThrough | Action::CheckBaseName(_) => Handling::Later,
            Action::AwaitUser => Handling::Held,
        }
    }

    async fn answer_later(&self, question: &Question, who: ProcessStamp) -> Answer {
        let _waiting = Rc::clone(&self.waiting);
        self.host.follow_files();
        let base_name = self.check_base_name(question, who).await;
        if let Err(answer) = self.decide_again(question, &base_name, who) {
            return answer;
        }
        self.record_query(question, who);
        let answer = self
            .host
            .resolver
            .resolve(question.name(), question.kind())
            .await;
        let code = answer.as_ref().map(|answer| answer.code);
        tracing::debug!("{} {}: {code:?}", question.name(), question.kind());
        let Some(answer) = answer else {
            return Answer::empty(ResponseCode::ServFail);
        };
        // The policy may have been reloaded meanwhile.
        match self.decide_again(question, &base_name, who) {
            Ok(Some(decision)) => self.filter_and_pin(question, &decision, answer, who),
            Ok(None) => answer,
            Err(instead) => instead,
        }
    }

    async fn hold(&self, question: &Question, who: ProcessStamp) {
        self.fence.wait_for_name(who).await;
        if let Some(name) = question.subject().host()
            && let Some(subject) = self.question_for(name)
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
            askers: LruCache::sparse(MAX_ASKERS).into(),
            refused: RefCell::default(),
            waiting: Rc::default(),
            is_closed: Cell::new(false),
        }
    }

    /// How many queries have been decided.
    pub fn decided(&self) -> u64 {
        self.decided.get()
    }

    pub fn last_asker(&self, host: &str) -> Option<ProcessStamp> {
        self.askers.borrow().peek(host).copied()
    }

    /// Reads no more queries. They stay in their sockets, for the run that takes over.
    pub fn close(&self) {
        self.is_closed.set(true);
    }

    /// Whether a query has been read, and waits for the host's resolvers.
    pub fn is_busy(&self) -> bool {
        Rc::strong_count(&self.waiting) > 1
    }

    /// Notes that an audit is about to ask a container's own server for `name`.
    pub fn forwarding(&self, name: &HostName) -> Forwarding<'_> {
        self.forwarded.borrow_mut().push(name.clone());
        Forwarding {
            lookups: self,
            name: name.clone(),
        }
    }

    /// Records the verdict on a query that an audit has had a container's own server answer, and
    /// pins the addresses of that `answer`.
    pub fn audit_answer(&self, question: &Question, answer: Answer, who: ProcessStamp) -> Answer {
        let _only_for_the_record = self.answer_now(question, who);
        match question.subject().host() {
            Some(name) => self.filter_and_pin(
                question,
                &self.decide_name(self.fence.list_of(who), name),
                answer,
                who,
            ),
            None => answer,
        }
    }

    /// Records a name under a wildcard before its query goes upstream, since no answer may come.
    pub fn record_query(&self, question: &Question, who: ProcessStamp) {
        let list = self.fence.list_of(who);
        let decision = match question.subject() {
            Subject::Host(name) | Subject::Service(name) | Subject::Reverse { name, .. } => {
                self.decide_name(list, name)
            }
            Subject::Invalid(_) => return,
        };
        if self.with_list(list, |list| list.ruleset().is_under_wildcard(&decision)) {
            let actor = self.fence.actor(who);
            let host = decision.name.listed_as.as_str();
            self.fence
                .record(|recorder| recorder.sent_upstream(host, &actor));
        }
    }

    /// Whether `name` is allowed, but no rule spells it out.
    pub fn is_under_wildcard(&self, name: &HostName) -> bool {
        self.fence
            .firewall()
            .ruleset()
            .is_under_wildcard(&self.decide_name(ListId::SHARED, name))
    }

    fn with_list<T>(&self, list: ListId, read: impl FnOnce(List) -> T) -> T {
        read(self.fence.firewall().list(list))
    }

    fn decide(
        &self,
        who: ProcessStamp,
        lookup: &Lookup,
        base_name: &BaseName,
        awaits_user: &dyn Fn(&HostName) -> bool,
    ) -> LookupVerdict {
        let circumstances = Circumstances {
            now: clock::monotonic(),
            own_name: self.own_name.as_ref(),
            is_attached: self.covered == Covered::Targets,
            base_name,
            awaits_user,
        };
        self.with_list(self.fence.list_of(who), |list| {
            list.decide_lookup(lookup, &circumstances)
        })
    }

    fn decide_name(&self, list: ListId, name: &HostName) -> NameDecision {
        self.with_list(list, |list| {
            list.decide_name(name, None, clock::monotonic())
        })
    }

    /// Carries out [`Action::CheckBaseName`], if that is the verdict.
    async fn check_base_name(&self, question: &Question, who: ProcessStamp) -> BaseName {
        let verdict = self.decide(who, question.lookup(), &BaseName::NotChecked, &never);
        if let Action::CheckBaseName(base_name) = verdict.action
            && let Some(name) = wire_name(&base_name)
            && let Some(answer) = self.host.resolver.resolve(&name, question.kind()).await
            && answer.code == ResponseCode::NXDomain
        {
            return BaseName::Nonexistent(base_name);
        }
        BaseName::MayExist
    }

    /// Decides on a query that has had to wait. If the host's resolvers may answer it, returns the
    /// decision by which to pin their addresses, if any. Otherwise returns the answer to give.
    fn decide_again(
        &self,
        question: &Question,
        base_name: &BaseName,
        who: ProcessStamp,
    ) -> Result<Option<NameDecision>, Answer> {
        let verdict = self.decide(who, question.lookup(), base_name, &never);
        match verdict.action {
            Action::Resolve(decision) => Ok(Some(decision)),
            Action::PassThrough => Ok(None),
            Action::Answer(addresses) => Err(question.answer_with(&addresses)),
            Action::NoRecords => Err(Answer::empty(ResponseCode::NoError)),
            Action::NoSuchName | Action::CheckBaseName(_) | Action::AwaitUser => {
                self.record_grounds(question, verdict.grounds, who);
                Err(no_such_name())
            }
        }
    }

    /// The name that `--ask` must decide on before a lookup of `name` is answered, if any.
    fn question_for(&self, name: &HostName) -> Option<HostName> {
        let firewall = self.fence.firewall();
        let ruleset = firewall.ruleset();
        let questions = self.asking.questions();
        let subject = questions.subject(name, ruleset, self.host.resolver.ndots());
        questions.must_wait(&subject, ruleset).then_some(subject)
    }

    fn answer_from_cache(
        &self,
        question: &Question,
        decision: &NameDecision,
        who: ProcessStamp,
    ) -> Handling {
        let Some(cached) = self.host.resolver.cached(question.name(), question.kind()) else {
            return Handling::Later;
        };
        let code = cached.code;
        let count = cached.records.len();
        let answer = self.filter_and_pin(question, decision, cached, who);
        // Repeat only a reply that involves no denial, so that every denial is recorded. An audit
        // filters nothing out, so there even a complete answer may involve one.
        let is_audit = self.with_list(self.fence.list_of(who), |list| list.is_audit());
        if answer.code == code && answer.records.len() == count && !is_audit {
            Handling::Cacheable(answer)
        } else {
            Handling::Now(answer)
        }
    }

    /// Removes the addresses that are not allowed, and pins the rest before the job sees the
    /// answer.
    fn filter_and_pin(
        &self,
        question: &Question,
        decision: &NameDecision,
        mut answer: Answer,
        who: ProcessStamp,
    ) -> Answer {
        let list = self.fence.list_of(who);
        self.record_answer(list, decision, &answer, who);
        let host = &decision.name.listed_as;
        if answer.code == ResponseCode::NXDomain {
            self.askers
                .borrow_mut()
                .put(decision.name.asked.to_string(), who);
        }
        let addresses = Vec::from_iter(answer.addresses());
        let ttl = Duration::from_secs(answer.ttl.into());
        let now = clock::monotonic();
        if let Subject::Service(_) = question.subject() {
            for target in answer.service_targets() {
                self.fence
                    .firewall_mut()
                    .add_service_target(list, host, target, ttl, now);
            }
        }
        let pinned = self
            .fence
            .firewall_mut()
            .pin_answer(list, decision, &addresses, ttl, now);
        if self.fence.firewall_mut().take_eviction() {
            self.fence.warn(Warning::Limit(limits::pins_evicted()));
        }
        let pinned = match pinned {
            Ok(pinned) => pinned,
            Err(error) => {
                let text = format!("cannot open the addresses of {host}: {error:#}");
                self.fence.warn(Warning::Notice(text));
                return Answer::empty(ResponseCode::ServFail);
            }
        };
        if let Some((address, refusal)) = pinned.denial {
            let mut denied = self.attempt(host.to_string(), refusal, who);
            denied.attempt.address = Some(address);
            self.fence.deny(denied);
        }
        let is_withheld = |address: IpAddr| pinned.withheld.contains(&address.to_canonical());
        answer
            .records
            .retain(|record| !record.data.ip_addr().is_some_and(is_withheld));
        answer
    }

    /// Records that a name under a wildcard exists. An audit records every listed name, since a
    /// policy that is made from it must list the name even if nothing connects to it.
    fn record_answer(
        &self,
        list: ListId,
        decision: &NameDecision,
        answer: &Answer,
        who: ProcessStamp,
    ) {
        let is_under_wildcard =
            self.with_list(list, |list| list.ruleset().is_under_wildcard(decision));
        let is_wanted = if is_under_wildcard {
            answer.code == ResponseCode::NoError
        } else {
            self.fence.is_audit() && decision.access.is_ok()
        };
        let host = decision.name.listed_as.as_str();
        if is_wanted && self.fence.peek(|recorder| !recorder.has_resolved(host)) {
            let actor = self.fence.actor(who);
            self.fence.record(|recorder| {
                // Under a wildcard, the query has been counted as omitted.
                if !recorder.resolved(host, &actor) && !is_under_wildcard {
                    recorder.limit(limits::details_lost());
                }
            });
        }
    }

    fn record_grounds(&self, question: &Question, grounds: Grounds, who: ProcessStamp) {
        match grounds {
            Grounds::ThisHost | Grounds::Undecided | Grounds::Routine => {}
            Grounds::Listed => {
                if let Some(name) = question.subject().host() {
                    self.fence
                        .peek_decoder(|decoder| decoder.expansions.allowed(who.pid, name));
                }
            }
            Grounds::DeniedName(name, mut refusal) => {
                if refusal.reason == Reason::NotListed && self.asking.has_declined(&name) {
                    refusal.reason = Reason::Declined;
                }
                if !self.is_counterpart(question, &name, who) {
                    self.record_denied_name(&name, refusal, who);
                }
            }
            Grounds::DeniedQuery(text, reason) => {
                self.fence.deny(self.attempt(text, reason.into(), who))
            }
        }
    }

    /// Whether the query asks for the other half of the addresses of a name that was just refused.
    fn is_counterpart(&self, question: &Question, name: &HostName, who: ProcessStamp) -> bool {
        let family = match question.kind() {
            RecordType::A => Family::V4,
            RecordType::AAAA => Family::V6,
            _ => return false,
        };
        self.refused
            .borrow_mut()
            .is_counterpart(who.pid, name.clone(), family)
    }

    /// Records a denial, unless `name` is only another name with a search domain appended.
    fn record_denied_name(&self, name: &HostName, refusal: Refusal, who: ProcessStamp) {
        // A container's engine is passing on a query that is recorded as the container's.
        if self.forwarded.borrow().contains(name) && self.fence.container_of(who).is_none() {
            return;
        }
        let attempt = self.attempt(name.to_string(), refusal, who);
        let now = clock::monotonic();
        let due = self
            .fence
            .record_with_decoder(|decoder| decoder.expansions.refused(who.pid, name, attempt, now));
        if let Some(attempt) = due {
            self.fence.deny(attempt);
        }
    }

    fn attempt(&self, host: String, refusal: Refusal, who: ProcessStamp) -> DeniedAttempt {
        let mut denied = DeniedAttempt::new(Kind::Dns, refusal, self.fence.actor(who));
        denied.attempt.host = Some(host);
        denied.attempt.audited = self.fence.list_of(who).is_audited();
        denied
    }
}

impl Drop for Forwarding<'_> {
    fn drop(&mut self) {
        let mut names = self.lookups.forwarded.borrow_mut();
        if let Some(index) = names.iter().position(|name| *name == self.name) {
            names.swap_remove(index);
        }
    }
}

/// For [`Circumstances::awaits_user`], once a query has passed the point at which the user is asked.
fn never(_: &HostName) -> bool {
    false
}

/// Denied names get NXDOMAIN, since REFUSED makes musl and c-ares abandon the search list.
fn no_such_name() -> Answer {
    Answer::empty(ResponseCode::NXDomain)
}
