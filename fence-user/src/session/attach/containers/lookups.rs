//! Handles the DNS queries of a network namespace other than fence's own.
//!
//! An engine's server passes on any name that it does not know, so an enforcing fence never asks it.
//! fence answers for containers itself, and leaves every other name to [`Lookups`]. An audit must
//! change no answer, so it asks the server that the query was addressed to.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use fence_common::table::ProcessStamp;
use fence_core::firewall::RecordKind;
use fence_core::policy::HostName;
use hickory_proto::op::ResponseCode;

use super::directory::Directory;
use crate::net::dns::{self, Answer, Handler, Handling, Question};
use crate::os::clock;
use crate::os::inspector::NetworkNamespace;
use crate::session::live::lookups::Lookups;

/// How long an audit may delay an answer to learn whether the name is a container's.
const AUDIT_WAIT: Duration = Duration::from_secs(2);

pub(super) struct NamespaceLookups {
    pub directory: Rc<Directory>,
    pub lookups: Rc<Lookups>,
    pub namespace: Rc<NetworkNamespace>,
}

#[derive(Clone, Copy)]
pub(super) struct Asker {
    who: ProcessStamp,
    /// The server that the query was addressed to. It is known only in an audit.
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

    fn is_closed(&self) -> bool {
        self.lookups.is_closed()
    }

    fn answer_now(&self, question: &Question, Asker { who, server }: Asker) -> Handling {
        if server.is_some() && question.lookup().kind != RecordKind::Withheld {
            return Handling::Later;
        }
        if !self.directory.fence.is_audit() && self.must_wait(question, who) {
            return Handling::Held;
        }
        let addresses = self.containers_named(question, who);
        if !addresses.is_empty() {
            return Handling::Now(question.answer_with(&addresses));
        }
        self.lookups.answer_now(question, who)
    }

    async fn answer_later(&self, question: &Question, Asker { who, server }: Asker) -> Answer {
        let lookups = &self.lookups;
        let Some(server) = server else {
            return lookups.answer_later(question, who).await;
        };
        let name = question.subject().host();
        let forwarding = match name {
            Some(name) if lookups.fence.container_of(who).is_some() => {
                Some(lookups.forwarding(name))
            }
            _ => None,
        };
        lookups.record_query(question, who);
        let answer = dns::ask_from(&self.namespace, server, question).await;
        drop(forwarding);
        let answer = answer.unwrap_or(Answer::empty(ResponseCode::ServFail));
        let is_short = name.is_some_and(HostName::is_short);
        let settled = async {
            lookups.fence.wait_for_name(who).await;
            while is_short && self.must_wait(question, who) {
                self.directory.fence.inspected.notified().await;
            }
        };
        let _ = tokio::time::timeout(AUDIT_WAIT, settled).await;
        if !self.containers_named(question, who).is_empty() {
            return answer;
        }
        lookups.audit_answer(question, answer, who)
    }

    async fn hold(&self, _: &Question, asker: Asker) {
        self.directory.fence.wait_for_name(asker.who).await;
        if self.directory.is_waiting() {
            self.directory.fence.inspected.notified().await;
        }
    }
}

impl NamespaceLookups {
    /// `id` is that of a query over UDP.
    fn asker(&self, who: ProcessStamp, client: SocketAddr, id: Option<u16>) -> Asker {
        let server = self
            .directory
            .fence
            .firewall()
            .maps()
            .addressed_server(client, id);
        Asker { who, server }
    }

    /// The addresses of the containers that the container of `who` knows by the name in `question`.
    fn containers_named(&self, question: &Question, who: ProcessStamp) -> Vec<IpAddr> {
        self.directory.catch_up();
        match (
            question.subject().host(),
            self.directory.fence.container_of(who),
        ) {
            (Some(name), Some(asker)) => self.directory.addresses(name.as_str(), &asker),
            _ => Vec::new(),
        }
    }

    /// Asks the engines for any details that this lookup needs, and returns whether some have yet
    /// to come.
    fn must_wait(&self, question: &Question, who: ProcessStamp) -> bool {
        self.directory.catch_up();
        let fence = &self.directory.fence;
        let may_name_container = |name| {
            let list = fence.list_of(who);
            fence
                .firewall()
                .list(list)
                .may_name_container(name, clock::monotonic())
        };
        if fence.container_of(who).is_none()
            || !question.subject().host().is_some_and(may_name_container)
        {
            return false;
        }
        self.directory.refresh(Duration::from_nanos(who.time));
        self.directory.is_waiting()
    }
}
