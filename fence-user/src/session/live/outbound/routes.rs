//! Connects the routes to their servers, and records what they do.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use fence_common::table::ProcessStamp;
use fence_core::decision::{Destination, NamedBy, Relay};
use fence_core::net::Protocol;
use fence_core::policy::Server;
use fence_core::receipt::{Actor, DeniedAttempt, Endpoint, limits};
use fence_core::warning::Warning;

use super::dialer::{Dialer, Request};
use super::record::endpoint;
use crate::net::http::{Failure, HostPort, RequestKind, Traffic};
use crate::net::routes::{Connected, ForgeNews, Link, LocalFuture, Refused, RoutePolicy};
use crate::os::clock;
use crate::session::live::fence::Fence;
use crate::session::live::policy::LivePolicy;

/// A route's connection to its server, which the requests of several processes may share.
struct RouteLink {
    fence: Rc<Fence>,
    policy: Rc<LivePolicy>,
    relay: Relay,
    destination: Destination,
    endpoint: Endpoint,
}

impl RoutePolicy for Dialer {
    fn caller(&self, client: SocketAddr) -> Option<Arc<Actor>> {
        self.fenced_caller(client)
    }

    fn process(&self, pid: u32) -> Arc<Actor> {
        self.fence.actor(ProcessStamp {
            time: clock::monotonic().as_nanos() as u64,
            pid,
            cgroup: Default::default(),
        })
    }

    fn connect<'a>(
        &'a self,
        caller: &'a Arc<Actor>,
        server: &'a Server,
        named_by: NamedBy,
    ) -> LocalFuture<'a, Result<Connected, Failure>> {
        Box::pin(async move {
            let request = Request {
                caller,
                relay: Relay::Route(named_by),
                to: &HostPort {
                    host: server.host.clone(),
                    port: server.port,
                },
                kind: RequestKind::Tunnel,
            };
            // In TLS and in HTTP the client speaks first, so the server has sent nothing early.
            let dialed = Dialer::connect(self, &request).await?;
            let link: Rc<dyn Link> = Rc::new(RouteLink {
                fence: Rc::clone(&self.fence),
                policy: Rc::clone(&self.policy),
                relay: request.relay,
                endpoint: endpoint(&self.fence, &dialed.destination, server.port),
                destination: dialed.destination,
            });
            Ok((dialed.stream, link))
        })
    }

    fn refused(&self, caller: &Arc<Actor>, server: &Server, refused: Refused) {
        let mut denied = DeniedAttempt::new(refused.kind, refused.reason, Arc::clone(caller));
        denied.attempt.host = Some(server.host.to_string());
        denied.attempt.address = server.host.address();
        denied.attempt.port = Some(server.port);
        denied.attempt.protocol = Some(Protocol::Tcp);
        denied.attempt.path = Some(refused.path);
        denied.attempt.detail = refused.detail;
        denied.quiet = refused.quiet;
        self.fence.deny(denied);
    }

    fn record(&self, news: ForgeNews) {
        match news {
            ForgeNews::Sending(sent) => self.fence.record(|it| it.sending(sent)),
            ForgeNews::Pushed(push) => self.fence.record(|it| it.pushed(push)),
            ForgeNews::Opened(opened) => self.fence.record(|it| it.pull_request(opened)),
            ForgeNews::Answered(number) => self.fence.record(|it| it.answered(number)),
            ForgeNews::PushUnconfirmed(url) => {
                self.fence
                    .warn(Warning::Limit(limits::push_unconfirmed(&url)));
            }
        }
    }

    fn warn(&self, text: &str) {
        self.warn_once(text);
    }
}

impl Link for RouteLink {
    fn used_by(&self, caller: &Arc<Actor>) {
        let endpoint = self.endpoint.clone();
        self.fence
            .record(|recorder| recorder.connected(endpoint, Arc::clone(caller)));
    }

    fn count(&self, traffic: Traffic) {
        let endpoint = self.endpoint.clone();
        self.fence
            .record(|recorder| recorder.transferred(endpoint, traffic.sent, traffic.received));
    }

    fn revoked(&self) -> LocalFuture<'_, ()> {
        Box::pin(async move {
            while self.is_allowed() {
                self.policy.changed().await;
            }
        })
    }
}

impl RouteLink {
    fn is_allowed(&self) -> bool {
        let firewall = self.fence.firewall();
        let ruleset = firewall.ruleset();
        ruleset
            .decide_dial(self.relay, &self.destination, self.endpoint.port)
            .is_ok()
    }
}
