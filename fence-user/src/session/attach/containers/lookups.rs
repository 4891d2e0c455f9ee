//! Handles the DNS queries of a network namespace other than fence's own.
//!
//! An engine's server passes on any name that it does not know, so an enforcing fence never asks it.
//! fence answers for containers itself, and handles other names as it does the host's. An audit must
//! change no answer, so it asks the server that the query was addressed to.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use fence_common::table::ProcessStamp;
use fence_core::policy::HostName;
use hickory_proto::op::ResponseCode;

use super::directory::Directory;
use crate::net::dns::{self, Answer, Handler, Outcome, Question, Sockets, Subject};
use crate::session::live::lookups::Lookups;

/// How long an audit may delay an answer to learn whether the name is a container's.
const AUDIT_WAIT: Duration = Duration::from_secs(2);

pub(super) struct NamespaceLookups {
    pub directory: Rc<Directory>,
    pub lookups: Rc<Lookups>,
    pub sockets: Sockets,
}

#[derive(Clone, Copy)]
pub(super) struct Asker {
    who: ProcessStamp,
    /// Known only in an audit.
    server: Option<IpAddr>,
}

impl Handler for NamespaceLookups {
    type Asker = Asker;

    fn process(asker: Asker) -> ProcessStamp {
        asker.who
    }

    fn sender(&self, client: SocketAddr, id: u16) -> Option<Asker> {
        Some(self.asker(self.lookups.sender(client, id)?, client, Some(id)))
    }

    fn caller(&self, client: SocketAddr) -> Option<Asker> {
        Some(self.asker(self.lookups.caller(client)?, client, None))
    }

    fn generation(&self) -> u32 {
        self.lookups.generation()
    }

    fn answer_now(&self, question: &Question, Asker { who, server }: Asker) -> Outcome {
        if server.is_some() && question.is_forwarded_for_service() {
            return Outcome::Later;
        }
        if !self.directory.fence.is_audit() && self.must_wait(question, who) {
            return Outcome::Held;
        }
        let addresses = self.containers_named(question, who);
        if !addresses.is_empty() {
            return Outcome::Now(question.answer_with(&addresses));
        }
        self.lookups.answer_now(question, who)
    }

    async fn answer_later(&self, question: &Question, Asker { who, server }: Asker) -> Answer {
        let lookups = &self.lookups;
        let Some(server) = server else {
            return lookups.answer_later(question, who).await;
        };
        let name = host_name(question);
        let forwarding = (name.clone())
            .filter(|_| lookups.fence.container_of(who).is_some())
            .map(|name| Forwarding::start(lookups, name));
        lookups.record_query(question, who);
        let answer = dns::ask_from(&self.sockets, server, question).await;
        drop(forwarding);
        let answer = answer.unwrap_or(Answer::empty(ResponseCode::ServFail));
        let is_short = name.as_ref().is_some_and(HostName::is_short);
        let settled = async {
            while is_short && self.must_wait(question, who) {
                self.directory.inspected.notified().await;
            }
        };
        let _ = tokio::time::timeout(AUDIT_WAIT, settled).await;
        if !self.containers_named(question, who).is_empty() {
            return answer;
        }
        // Only for the record.
        lookups.answer_now(question, who);
        match name {
            Some(name) => {
                lookups.filter_and_pin(question, &lookups.decide(&name, None), answer, who)
            }
            None => answer,
        }
    }

    async fn hold(&self, _: &Question, _: Asker) {
        if self.directory.is_waiting() {
            self.directory.inspected.notified().await;
        }
    }
}

impl NamespaceLookups {
    fn asker(&self, who: ProcessStamp, client: SocketAddr, id: Option<u16>) -> Asker {
        let server = self
            .directory
            .fence
            .firewall()
            .maps()
            .addressed_server(client, id);
        Asker { who, server }
    }

    fn containers_named(&self, question: &Question, who: ProcessStamp) -> Vec<IpAddr> {
        self.directory.catch_up();
        let known = host_name(question).zip(self.directory.fence.container_of(who));
        known.map_or(Vec::new(), |(name, asker)| {
            self.directory.addresses(name.as_str(), &asker)
        })
    }

    /// Asks the engines for any details that this lookup needs, and returns whether some have yet to come.
    fn must_wait(&self, question: &Question, who: ProcessStamp) -> bool {
        self.directory.catch_up();
        if !self.may_name_container(question, who) {
            return false;
        }
        self.directory.refresh(Duration::from_nanos(who.time));
        self.directory.is_waiting()
    }

    /// Whether a lookup is worth delaying until the engines have answered. That of a listed host is not.
    fn may_name_container(&self, question: &Question, who: ProcessStamp) -> bool {
        let is_host =
            |name: &HostName| !name.is_short() && self.lookups.decide(name, None).access.is_ok();
        self.directory.fence.container_of(who).is_some()
            && host_name(question).is_some_and(|name| !is_host(&name))
    }
}

fn host_name(question: &Question) -> Option<HostName> {
    match question.subject() {
        Subject::Host(name) | Subject::Service(name) => Some(name),
        _ => None,
    }
}

/// Keeps a name in [`Lookups::forwarded`] until its lookup ends or is cancelled.
struct Forwarding<'a>(&'a Lookups, HostName);

impl<'a> Forwarding<'a> {
    fn start(lookups: &'a Lookups, name: HostName) -> Self {
        lookups.forwarded.borrow_mut().push(name.clone());
        Self(lookups, name)
    }
}

impl Drop for Forwarding<'_> {
    fn drop(&mut self) {
        let mut names = self.0.forwarded.borrow_mut();
        if let Some(index) = names.iter().position(|name| *name == self.1) {
            names.swap_remove(index);
        }
    }
}
