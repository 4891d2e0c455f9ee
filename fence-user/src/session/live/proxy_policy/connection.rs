//! One connection through the proxy: checks the names that it sends, records it, and ends it if a
//! reload revokes it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use fence_common::event::Cause;
use fence_core::decision::{Access, Route};
use fence_core::net::Protocol;
use fence_core::policy::HostName;
use fence_core::reason::{Reason, Refusal};
use fence_core::receipt::{Actor, Attempt, Endpoint, Kind};

use crate::net::proxy::{ConnectionPolicy, Destination};
use crate::session::live::fence::Fence;
use crate::session::live::policy::LivePolicy;

pub struct ProxyConnection {
    policy: Rc<LivePolicy>,
    fence: Rc<Fence>,
    actor: Arc<Actor>,
    /// The name that the client gave the proxy.
    asked: Option<HostName>,
    route: Route,
    port: u16,
    stage: Cell<Stage>,
    /// The latest name that the client sent, if that is another listed name of the same address.
    sibling: RefCell<Option<String>>,
    pending: PendingConnection,
}

/// A connection that is being made. Unless it is settled, dropping it records it as unanswered.
pub(super) struct PendingConnection {
    fence: Rc<Fence>,
    actor: Arc<Actor>,
    /// `None` once settled.
    endpoint: Cell<Option<Endpoint>>,
}

impl PendingConnection {
    /// It is recorded under the first of `routes`, however many are tried.
    pub fn new(fence: &Rc<Fence>, actor: &Arc<Actor>, routes: &[Route], port: u16) -> Self {
        let endpoint = routes.first().map(|route| endpoint(fence, route, port));
        Self {
            fence: Rc::clone(fence),
            actor: Arc::clone(actor),
            endpoint: endpoint.into(),
        }
    }

    /// Call it once the connection is open, or is recorded in another way.
    pub fn settle(&self) {
        self.endpoint.take();
    }
}

impl Drop for PendingConnection {
    fn drop(&mut self) {
        if let Some(endpoint) = self.endpoint.take() {
            self.fence.record(|log| {
                (log.recorder).connected(endpoint.clone(), Arc::clone(&self.actor));
                log.recorder.unanswered(endpoint, Arc::clone(&self.actor));
            });
        }
    }
}

/// As in the eBPF programs, a connection that fails the SNI check is not recorded as allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Opening,
    Open,
    Recorded,
    Refused,
}

impl ProxyConnection {
    pub(super) fn new(
        fence: &Rc<Fence>,
        policy: &Rc<LivePolicy>,
        actor: &Arc<Actor>,
        to: &Destination,
        route: Route,
        pending: PendingConnection,
    ) -> Self {
        Self {
            fence: Rc::clone(fence),
            policy: Rc::clone(policy),
            actor: Arc::clone(actor),
            asked: to.host.name().cloned(),
            route,
            port: to.port,
            stage: Stage::Opening.into(),
            sibling: RefCell::default(),
            pending,
        }
    }

    /// Records a denial. Returns whether the connection continues anyway, as it does in audit mode.
    fn deny(&self, attempt: Attempt) -> bool {
        self.fence.deny(attempt);
        let audit = self.fence.is_audit();
        if !audit {
            self.pending.settle();
            self.stage.set(Stage::Refused);
        }
        audit
    }

    fn attempt(&self, kind: Kind, reason: Reason) -> Attempt {
        attempt(&self.route, self.port, kind, reason.into(), &self.actor)
    }

    fn decide(&self) -> Result<Access, Refusal> {
        (self.fence.firewall().ruleset()).decide_proxied(&self.route, self.port)
    }

    /// From here on, the traffic is recorded as a connection to `sibling`, or else to its own host.
    fn record_under(&self, sibling: Option<String>) {
        let has_changed = self.sibling.replace(sibling.clone()) != sibling;
        if has_changed && self.stage.get() == Stage::Recorded {
            self.stage.set(Stage::Open);
        }
    }

    fn record(&self, sent: usize, received: usize) {
        self.pending.settle();
        let mut endpoint = endpoint(&self.fence, &self.route, self.port);
        endpoint.host = self.sibling.borrow().clone().or(endpoint.host);
        self.fence.record(|log| {
            if self.stage.replace(Stage::Recorded) != Stage::Recorded {
                log.recorder
                    .connected(endpoint.clone(), Arc::clone(&self.actor));
            }
            log.recorder
                .transferred(endpoint, sent as u64, received as u64);
        });
    }
}

impl ConnectionPolicy for ProxyConnection {
    fn is_checked(&self) -> bool {
        match self.decide() {
            Ok(access) => access == Access::Checked,
            // Audit mode checks denied connections too, to learn whether they would pass once
            // listed.
            Err(_) => self.route.name.is_some() && !is_local(&self.fence, &self.route),
        }
    }

    fn allows_name(&self, name: &[u8]) -> bool {
        let is_own = |own: &HostName| own.as_str().as_bytes() == name;
        let text = String::from_utf8_lossy(name);
        let is_tenant = |address| self.fence.firewall().is_tenant(address, &text, self.port);
        if self.asked.iter().chain(self.route.host()).any(is_own) {
            self.record_under(None);
        } else if self.route.address.is_some_and(is_tenant) {
            self.record_under(Some(text.into_owned()));
        } else {
            return self.deny(Attempt {
                host: Some(text.into_owned()),
                ..self.attempt(Kind::ServerName, Reason::NameMismatch)
            });
        }
        true
    }

    fn on_protocol_error(&self, fault: Cause) -> bool {
        let reason = match fault {
            Cause::NAME_MISSING => Reason::NameMissing,
            _ => Reason::UnknownProtocol,
        };
        self.deny(self.attempt(Kind::ServerName, reason))
    }

    fn opened(&self) {
        self.pending.settle();
        self.stage.set(Stage::Open);
    }

    fn count(&self, sent: usize, received: usize) {
        self.record(sent, received);
    }

    async fn revoked(&self) {
        while self.fence.is_audit() || self.decide().is_ok() {
            self.policy.changed().await;
        }
        self.deny(self.attempt(Kind::Proxy, Reason::Revoked));
    }
}

impl Drop for ProxyConnection {
    fn drop(&mut self) {
        if self.stage.get() == Stage::Open {
            self.record(0, 0);
        }
    }
}

fn is_local(fence: &Fence, route: &Route) -> bool {
    let firewall = fence.firewall();
    (route.address).is_some_and(|address| firewall.ruleset().network(address).local)
}

pub(super) fn endpoint(fence: &Fence, route: &Route, port: u16) -> Endpoint {
    Endpoint {
        host: match is_local(fence, route) {
            true => Some("localhost".into()),
            false => route.host().map(ToString::to_string),
        },
        address: route.address,
        port,
        protocol: Protocol::Tcp,
    }
}

pub(super) fn attempt(
    route: &Route,
    port: u16,
    kind: Kind,
    refusal: Refusal,
    actor: &Arc<Actor>,
) -> Attempt {
    Attempt {
        host: route.host().map(ToString::to_string),
        address: route.address,
        port: Some(port),
        protocol: Some(Protocol::Tcp),
        ..Attempt::new(kind, refusal, Arc::clone(actor))
    }
}
