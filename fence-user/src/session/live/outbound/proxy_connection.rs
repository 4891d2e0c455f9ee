//! One connection through the proxy: checks the names that it sends, records it, and ends it if a
//! reload revokes it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use fence_common::event::Cause;
use fence_core::decision::{Access, Destination, Relay};
use fence_core::policy::HostName;
use fence_core::reason::{Reason, Refusal};
use fence_core::receipt::{Actor, DeniedAttempt, Kind};

use super::dialer::{Dialer, Request};
use super::record::{PendingConnection, attempt, endpoint, is_local};
use crate::net::http::Traffic;
use crate::net::proxy::ConnectionPolicy;
use crate::session::live::fence::Fence;
use crate::session::live::policy::LivePolicy;

pub struct ProxyConnection {
    fence: Rc<Fence>,
    policy: Rc<LivePolicy>,
    actor: Arc<Actor>,
    /// The name that the client gave the proxy.
    asked: Option<HostName>,
    destination: Destination,
    port: u16,
    stage: Cell<Stage>,
    /// The latest name that the client sent, if that is another listed name of the same address.
    sibling: RefCell<Option<String>>,
    pending: PendingConnection,
}

/// A connection is recorded with its first bytes, or else when it closes. So, as in the eBPF
/// programs, one that fails the name check is not recorded as allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unrecorded,
    Recorded,
    Refused,
}

impl ProxyConnection {
    pub(super) fn new(
        dialer: &Dialer,
        request: &Request,
        destination: Destination,
        pending: PendingConnection,
    ) -> Self {
        Self {
            fence: Rc::clone(&dialer.fence),
            policy: Rc::clone(&dialer.policy),
            actor: Arc::clone(request.caller),
            asked: request.to.host.name().cloned(),
            destination,
            port: request.to.port,
            stage: Stage::Unrecorded.into(),
            sibling: RefCell::default(),
            pending,
        }
    }
}

impl ConnectionPolicy for ProxyConnection {
    fn is_checked(&self) -> bool {
        match self.decide() {
            Ok(access) => access == Access::Checked,
            // An audit checks denied connections too, to learn whether they would pass once listed.
            Err(_) => self.destination.name.is_some() && !is_local(&self.fence, &self.destination),
        }
    }

    fn allows_name(&self, name: &[u8]) -> bool {
        let mut own_names = self.asked.iter().chain(self.destination.host());
        if own_names.any(|own| own.as_str().as_bytes() == name) {
            self.record_under(None);
            return true;
        }
        let name = String::from_utf8_lossy(name).into_owned();
        if let Some(address) = self.destination.address
            && self
                .fence
                .firewall()
                .shared()
                .allows_server_name(address, &name, self.port)
        {
            self.record_under(Some(name));
            return true;
        }
        let mut denied = self.attempt(Kind::ServerName, Reason::NameMismatch);
        denied.attempt.host = Some(name);
        self.deny(denied)
    }

    fn on_protocol_error(&self, fault: Cause) -> bool {
        let reason = match fault {
            Cause::NAME_MISSING => Reason::NameMissing,
            _ => Reason::UnknownProtocol,
        };
        self.deny(self.attempt(Kind::ServerName, reason))
    }

    fn count(&self, traffic: Traffic) {
        self.pending.settle();
        let mut endpoint = endpoint(&self.fence, &self.destination, self.port);
        endpoint.host = self.sibling.borrow().clone().or(endpoint.host);
        self.fence.record(|recorder| {
            if self.stage.replace(Stage::Recorded) != Stage::Recorded {
                recorder.connected(endpoint.clone(), Arc::clone(&self.actor));
            }
            recorder.transferred(endpoint, traffic.sent, traffic.received);
        });
    }

    async fn revoked(&self) {
        while self.fence.is_audit() || self.decide().is_ok() {
            self.policy.changed().await;
        }
        self.deny(self.attempt(Kind::Proxy, Reason::Revoked));
    }
}

impl ProxyConnection {
    fn decide(&self) -> Result<Access, Refusal> {
        let firewall = self.fence.firewall();
        firewall
            .ruleset()
            .decide_dial(Relay::Proxy, &self.destination, self.port)
    }

    /// From here on, the traffic is recorded as a connection to `sibling`, or else to its own host.
    fn record_under(&self, sibling: Option<String>) {
        let has_changed = self.sibling.replace(sibling.clone()) != sibling;
        if has_changed && self.stage.get() == Stage::Recorded {
            self.stage.set(Stage::Unrecorded);
        }
    }

    /// Records a denial. Returns whether the connection continues anyway, as it does in an audit.
    fn deny(&self, attempt: DeniedAttempt) -> bool {
        self.fence.deny(attempt);
        let is_audit = self.fence.is_audit();
        if !is_audit {
            self.pending.settle();
            self.stage.set(Stage::Refused);
        }
        is_audit
    }

    fn attempt(&self, kind: Kind, reason: Reason) -> DeniedAttempt {
        attempt(
            &self.destination,
            self.port,
            kind,
            reason.into(),
            &self.actor,
        )
    }
}

impl Drop for ProxyConnection {
    fn drop(&mut self) {
        if self.stage.get() == Stage::Unrecorded && self.pending.is_settled() {
            self.count(Traffic::default());
        }
    }
}
