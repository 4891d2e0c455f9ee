//! Connects the gateway to its servers, and records what it does.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use fence_core::decision::Route;
use fence_core::net::Protocol;
use fence_core::policy::{Host, Server};
use fence_core::reason::Refusal;
use fence_core::receipt::{Actor, Attempt, Endpoint, Kind, Push, limits};
use tokio::io::BufReader;

use super::connection::{PendingConnection, attempt, endpoint};
use super::routing::Router;
use crate::net::proxy::{self, Destination, Failure, ProxyPolicy, RequestKind};
use crate::net::routes::{Connected, GatewayPolicy, Link, LocalFuture, Refused};
use crate::session::live::fence::Fence;
use crate::session::live::policy::LivePolicy;

struct RouteLink {
    fence: Rc<Fence>,
    policy: Rc<LivePolicy>,
    route: Route,
    endpoint: Endpoint,
    is_declared: bool,
    /// The process that sent the last request.
    last_user: RefCell<Option<Arc<Actor>>>,
}

impl GatewayPolicy for Router {
    fn caller(&self, client: SocketAddr) -> Option<Arc<Actor>> {
        ProxyPolicy::caller(self, client)
    }

    fn connect<'a>(
        &'a self,
        caller: &'a Arc<Actor>,
        server: &'a Server,
        is_declared: bool,
    ) -> LocalFuture<'a, Result<Connected, Failure>> {
        Box::pin(async move {
            let to = Destination {
                host: server.host.clone(),
                port: server.port,
            };
            let via = self.upstream(&to, RequestKind::Tunnel);
            let routes = self.vetted(caller, &to, is_declared, via.is_some()).await?;
            let pending = PendingConnection::new(&self.fence, caller, &routes, to.port);
            let (mut stream, route) = self.dial(&to, via, &routes).await?;
            if let Some(via) = via {
                // In TLS and in HTTP the client speaks first, so nothing is left in the buffer.
                let mut tunnel = BufReader::new(stream);
                proxy::open_tunnel(via, &to, &mut tunnel).await?;
                stream = tunnel.into_inner();
            }
            pending.settle();
            let link: Rc<dyn Link> = Rc::new(RouteLink {
                fence: Rc::clone(&self.fence),
                policy: Rc::clone(&self.policy),
                endpoint: endpoint(&self.fence, &route, to.port),
                route,
                is_declared,
                last_user: RefCell::default(),
            });
            Ok((stream, link))
        })
    }

    fn refused(&self, caller: &Arc<Actor>, server: &Server, refused: Refused) {
        let (host, address) = match &server.host {
            Host::Name(name) => (name.to_string(), None),
            Host::Address(address) => (server.host.to_string(), Some(*address)),
        };
        self.fence.deny(Attempt {
            host: Some(host),
            address,
            port: Some(server.port),
            protocol: Some(Protocol::Tcp),
            path: Some(refused.path),
            detail: refused.detail,
            quiet: refused.quiet,
            ..Attempt::new(refused.kind, refused.reason, Arc::clone(caller))
        });
    }

    fn pushed(&self, push: Push) {
        self.fence.record(|log| log.recorder.pushed(push));
    }

    fn push_unconfirmed(&self, url: &str) {
        let limit = limits::push_unconfirmed(url);
        self.fence.record(|log| log.recorder.announce(limit));
    }

    fn warn(&self, text: &str) {
        ProxyPolicy::warn(self, text);
    }
}

impl Router {
    /// The routes to `to` that pass the deny rules and the check for unsafe addresses. These hold in
    /// an audit too, since a credential would be sent. If none passes, records the denial.
    async fn vetted(
        &self,
        caller: &Arc<Actor>,
        to: &Destination,
        is_declared: bool,
        is_chained: bool,
    ) -> Result<Vec<Route>, Failure> {
        let firewall = || self.fence.firewall();
        let decide = |route: &Route| {
            firewall()
                .ruleset()
                .decide_routed(route, to.port, is_declared)
        };
        let deny = |route: &Route, refusal: Refusal| {
            let failure = Failure::Refused(format!("denied {to}: {}", refusal.reason.why()));
            (self.fence).deny(attempt(route, to.port, Kind::Request, refusal, caller));
            failure
        };
        let asked = match &to.host {
            Host::Name(name) => firewall().ruleset().route_to_name(name),
            Host::Address(address) => Route::to_address(*address),
        };
        // Check the name first, so that a denied one is never looked up.
        decide(&asked).map_err(|refusal| deny(&asked, refusal))?;
        if is_chained {
            return Ok(vec![asked]);
        }
        let mut routes = firewall().known_routes(&asked);
        if routes.is_empty() {
            routes = self.resolved_routes(caller, &asked, to.port).await?;
        }
        if let Host::Name(name) = &to.host
            && is_declared
        {
            // The server may have moved since the start.
            let addresses = Vec::from_iter(routes.iter().filter_map(|route| route.address));
            let closed = (self.fence.firewall_mut()).add_route_addresses(name, &addresses);
            closed.map_err(|error| Failure::Upstream(format!("{error:#}")))?;
        }
        let unresolved = || Failure::Upstream(format!("cannot resolve {}", to.host));
        let first = routes.first().cloned().ok_or_else(unresolved)?;
        routes.retain(|route| decide(route).is_ok());
        match decide(&first) {
            Err(refusal) if routes.is_empty() => Err(deny(&first, refusal)),
            _ => Ok(routes),
        }
    }
}

impl Link for RouteLink {
    fn used_by(&self, caller: &Arc<Actor>) {
        let last = self.last_user.replace(Some(Arc::clone(caller)));
        if last.is_none_or(|last| last.pid != caller.pid) {
            let (endpoint, caller) = (self.endpoint.clone(), Arc::clone(caller));
            (self.fence).record(|log| log.recorder.connected(endpoint, caller));
        }
    }

    fn count(&self, sent: u64, received: u64) {
        let endpoint = self.endpoint.clone();
        (self.fence).record(|log| log.recorder.transferred(endpoint, sent, received));
    }

    fn revoked(&self) -> LocalFuture<'_, ()> {
        let is_allowed = || {
            let firewall = self.fence.firewall();
            let (route, port) = (&self.route, self.endpoint.port);
            firewall
                .ruleset()
                .decide_routed(route, port, self.is_declared)
                .is_ok()
        };
        Box::pin(async move {
            while is_allowed() {
                self.policy.changed().await;
            }
        })
    }
}
