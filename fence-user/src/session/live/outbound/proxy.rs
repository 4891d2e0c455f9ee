//! Makes the proxy's connections, and records the requests that it refuses.

use std::net::SocketAddr;
use std::sync::Arc;

use fence_core::decision::Relay;
use fence_core::reason::Reason;
use fence_core::receipt::{Actor, DeniedAttempt, Kind};

use super::dialer::{Dialer, Request};
use super::proxy_connection::ProxyConnection;
use crate::net::http::{Failure, HostPort, RequestKind};
use crate::net::proxy::{Outbound, ProxyPolicy};

/// As long as a DNS name can be.
const MAX_RECORDED_HOST: usize = 255;

impl ProxyPolicy for Dialer {
    type Caller = Arc<Actor>;
    type Connection = ProxyConnection;

    fn caller(&self, client: SocketAddr) -> Option<Arc<Actor>> {
        self.fenced_caller(client)
    }

    fn refuse_invalid(&self, caller: &Arc<Actor>, host: String) -> Failure {
        let mut denied = DeniedAttempt::new(Kind::Proxy, Reason::InvalidName, Arc::clone(caller));
        denied.attempt.host = Some(host.chars().take(MAX_RECORDED_HOST).collect());
        self.fence.deny(denied);
        Failure::Refused("that is not a host name".into())
    }

    fn refuse_busy(&self, caller: &Arc<Actor>, open: usize) {
        let mut denied = DeniedAttempt::new(Kind::Proxy, Reason::ProxyFull, Arc::clone(caller));
        denied.attempt.detail = Some(format!("a connection beyond {open}"));
        self.fence.deny(denied);
    }

    async fn open(
        &self,
        caller: &Arc<Actor>,
        to: &HostPort,
        kind: RequestKind,
    ) -> Result<Outbound<ProxyConnection>, Failure> {
        let request = Request {
            caller,
            relay: Relay::Proxy,
            to,
            kind,
        };
        let dialed = self.connect(&request).await?;
        Ok(Outbound {
            connection: ProxyConnection::new(self, &request, dialed.destination, dialed.pending),
            stream: dialed.stream,
            early: dialed.early,
            via: dialed.via,
        })
    }

    fn warn(&self, text: &str) {
        self.warn_once(text);
    }
}
