//! One connection through the proxy: its server-name check, its record, and its end at a reload.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use fence_common::event::Cause;

use super::judge::{Access, Way};
use crate::net::Protocol;
use crate::policy::HostName;
use crate::proxy::{Destination, Pass};
use crate::receipt::{Actor, Attempt, Endpoint, Kind, Reason};
use crate::supervisor::fence::Fence;

pub struct Leave {
    fence: Rc<Fence>,
    actor: Arc<Actor>,
    /// The name that the client gave the proxy.
    asked: Option<HostName>,
    way: Way,
    stage: Cell<Stage>,
}

/// As in the kernel, a connection that the server-name check refuses does not count as allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Opening,
    Open,
    Recorded,
    Refused,
}

impl Leave {
    pub(super) fn new(fence: &Rc<Fence>, actor: &Arc<Actor>, to: &Destination, way: Way) -> Self {
        Self {
            fence: Rc::clone(fence),
            actor: Arc::clone(actor),
            asked: to.host.name().cloned(),
            way,
            stage: Stage::Opening.into(),
        }
    }

    /// Records a denial, and says whether the connection goes on regardless.
    fn deny(&self, attempt: Attempt) -> bool {
        self.fence.record(|log| log.recorder.deny(attempt));
        let audit = self.fence.rules.borrow().audit;
        if !audit {
            self.stage.set(Stage::Refused);
        }
        audit
    }

    fn attempt(&self, kind: Kind, reason: Reason) -> Attempt {
        self.way.attempt(kind, reason.into(), &self.actor)
    }

    fn record(&self, sent: usize, received: usize) {
        let rules = self.fence.rules.borrow();
        let is_local = |address| rules.networks.at(address).local;
        let endpoint = Endpoint {
            host: match self.way.address.is_some_and(is_local) {
                true => Some("localhost".into()),
                false => self.way.name.as_ref().map(ToString::to_string),
            },
            address: self.way.address,
            port: self.way.port,
            protocol: Protocol::Tcp,
        };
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

impl Pass for Leave {
    fn is_checked(&self) -> bool {
        match self.fence.rules.borrow().judge(&self.way) {
            Ok(access) => access == Access::Checked,
            // An audit also learns whether the connection would pass once its name is listed.
            Err(objection) => self.way.name.is_some() && objection.reason != Reason::HostService,
        }
    }

    fn allows_name(&self, name: &[u8]) -> bool {
        let is_own = |own: &HostName| own.as_str().as_bytes() == name;
        let text = String::from_utf8_lossy(name);
        let is_tenant = |address| {
            let pins = &self.fence.rules.borrow().pins;
            pins.opens(address, &text, Protocol::Tcp, self.way.port)
        };
        self.asked.iter().chain(&self.way.name).any(is_own)
            || self.way.address.is_some_and(is_tenant)
            || self.deny(Attempt {
                host: Some(text.to_string()),
                ..self.attempt(Kind::ServerName, Reason::NameMismatch)
            })
    }

    fn on_protocol_error(&self, fault: Cause) -> bool {
        let reason = match fault {
            Cause::NAME_MISSING => Reason::NameMissing,
            _ => Reason::UnknownProtocol,
        };
        self.deny(self.attempt(Kind::ServerName, reason))
    }

    fn opened(&self) {
        self.stage.set(Stage::Open);
    }

    fn count(&self, sent: usize, received: usize) {
        self.record(sent, received);
    }

    async fn revoked(&self) {
        let is_allowed = || {
            let rules = self.fence.rules.borrow();
            rules.audit || rules.judge(&self.way).is_ok()
        };
        while is_allowed() {
            self.fence.reloaded.notified().await;
        }
        self.deny(self.attempt(Kind::Proxy, Reason::Revoked));
    }
}

impl Drop for Leave {
    fn drop(&mut self) {
        if self.stage.get() == Stage::Open {
            self.record(0, 0);
        }
    }
}
