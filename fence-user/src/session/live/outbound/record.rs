//! How a connection that fence makes for the job appears in the record.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use fence_core::decision::Destination;
use fence_core::net::Protocol;
use fence_core::reason::Refusal;
use fence_core::receipt::{Actor, DeniedAttempt, Endpoint, Kind};

use crate::session::live::fence::Fence;

/// A connection that is being made. Unless it is settled, dropping it records it as unanswered.
pub struct PendingConnection {
    fence: Rc<Fence>,
    actor: Arc<Actor>,
    /// `None` once settled.
    endpoint: RefCell<Option<Endpoint>>,
}

impl PendingConnection {
    /// It is recorded under `first`, however many addresses are tried after that.
    pub fn new(fence: &Rc<Fence>, actor: &Arc<Actor>, first: &Destination, port: u16) -> Self {
        Self {
            fence: Rc::clone(fence),
            actor: Arc::clone(actor),
            endpoint: RefCell::new(Some(endpoint(fence, first, port))),
        }
    }

    /// Call it once the connection is open, or is recorded in another way.
    pub fn settle(&self) {
        self.endpoint.take();
    }

    pub fn is_settled(&self) -> bool {
        self.endpoint.borrow().is_none()
    }
}

impl Drop for PendingConnection {
    fn drop(&mut self) {
        if let Some(endpoint) = self.endpoint.take() {
            self.fence.record(|recorder| {
                recorder.connected(endpoint.clone(), Arc::clone(&self.actor));
                recorder.unanswered(endpoint, Arc::clone(&self.actor));
            });
        }
    }
}

pub fn endpoint(fence: &Fence, destination: &Destination, port: u16) -> Endpoint {
    let host = if is_local(fence, destination) {
        Some("localhost".into())
    } else {
        destination.host().map(ToString::to_string)
    };
    Endpoint {
        host,
        address: destination.address,
        port,
        protocol: Protocol::Tcp,
    }
}

pub fn attempt(
    destination: &Destination,
    port: u16,
    kind: Kind,
    refusal: Refusal,
    actor: &Arc<Actor>,
) -> DeniedAttempt {
    let mut denied = DeniedAttempt::new(kind, refusal, Arc::clone(actor));
    denied.attempt.host = destination.host().map(ToString::to_string);
    denied.attempt.address = destination.address;
    denied.attempt.port = Some(port);
    denied.attempt.protocol = Some(Protocol::Tcp);
    denied
}

/// Whether `destination` has an address, and that is one of this host's.
pub fn is_local(fence: &Fence, destination: &Destination) -> bool {
    let firewall = fence.firewall();
    destination
        .address
        .is_some_and(|address| firewall.ruleset().network(address).local)
}
