//! Routes the job's proxy requests: check the name, resolve it, check the addresses, connect,
//! record.

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fence_core::decision::Route;
use fence_core::policy::{Host, HostName};
use fence_core::reason::{Reason, Refusal};
use fence_core::receipt::{Actor, Attempt, Kind};
use tokio::time::timeout;

use super::connection::{PendingConnection, ProxyConnection, attempt};
use crate::net::dns::Handler;
use crate::net::proxy::{
    self, ConnectionPolicy, Destination, Failure, Outbound, ProxyPolicy, RequestKind, Upstream,
    Upstreams,
};
use crate::session::live::fence::Fence;
use crate::session::live::lookups::Lookups;
use crate::session::live::policy::LivePolicy;

/// The timeout for a lookup that only serves a check, and is not needed to connect.
const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_WARNINGS: usize = 8;

pub struct Router {
    pub(super) fence: Rc<Fence>,
    pub(super) policy: Rc<LivePolicy>,
    lookups: Rc<Lookups>,
    upstreams: Upstreams,
    warnings: RefCell<HashSet<String>>,
}

/// Who asked the proxy for a name, and on which port.
#[derive(Clone, Copy)]
struct JobRequest<'a> {
    caller: &'a Actor,
    port: u16,
}

impl ProxyPolicy for Router {
    type Caller = Arc<Actor>;
    type Connection = ProxyConnection;

    fn caller(&self, client: SocketAddr) -> Option<Arc<Actor>> {
        self.lookups.caller(client).map(|who| self.fence.actor(who))
    }

    fn refuse_invalid(&self, caller: &Arc<Actor>, host: String) -> Failure {
        self.fence.deny(Attempt {
            host: Some(host.chars().take(255).collect()),
            ..Attempt::new(Kind::Proxy, Reason::InvalidName, Arc::clone(caller))
        });
        Failure::Refused("that is not a host name".into())
    }

    fn refuse_busy(&self, caller: &Arc<Actor>, open: usize) {
        self.fence.deny(Attempt {
            detail: Some(format!("a connection beyond {open}")),
            ..Attempt::new(Kind::Proxy, Reason::ProxyFull, Arc::clone(caller))
        });
    }

    async fn open(
        &self,
        caller: &Arc<Actor>,
        to: &Destination,
        kind: RequestKind,
    ) -> Result<Outbound<ProxyConnection>, Failure> {
        let via = self.upstream(to, kind);
        let routes = self.allowed_routes(caller, to, via.is_some()).await?;
        let pending = PendingConnection::new(&self.fence, caller, &routes, to.port);
        let (stream, route) = self.dial(to, via, &routes).await?;
        let connection =
            ProxyConnection::new(&self.fence, &self.policy, caller, to, route, pending);
        if via.is_none() {
            connection.opened();
        }
        Ok(Outbound {
            stream,
            via: via.cloned(),
            connection,
        })
    }

    fn warn(&self, text: &str) {
        let mut given = self.warnings.borrow_mut();
        if given.len() < MAX_WARNINGS && given.insert(text.into()) {
            self.fence.record(|log| log.recorder.notice(text));
        }
    }
}

impl Router {
    pub fn new(lookups: &Rc<Lookups>, policy: &Rc<LivePolicy>, upstreams: Upstreams) -> Self {
        Self {
            fence: Rc::clone(&lookups.fence),
            policy: Rc::clone(policy),
            lookups: Rc::clone(lookups),
            upstreams,
            warnings: RefCell::default(),
        }
    }

    /// The upstream proxy through which `to` is reached, if any.
    pub(super) fn upstream(&self, to: &Destination, kind: RequestKind) -> Option<&Upstream> {
        (self.upstreams.route(to, kind)).filter(|_| !self.is_local(&to.host))
    }

    /// Connects to `via`, or else by one of `routes`. Returns the route that was taken.
    pub(super) async fn dial(
        &self,
        to: &Destination,
        via: Option<&Upstream>,
        routes: &[Route],
    ) -> Result<(tokio::net::TcpStream, Route), Failure> {
        let (stream, route) = match via {
            Some(via) => (self.connect_upstream(via).await?, routes.first()),
            None => {
                let unreachable =
                    |error| Failure::Unreachable(format!("cannot connect to {to}: {error}"));
                let socket = |route: &Route| Some(SocketAddr::new(route.address?, to.port));
                let sockets = Vec::from_iter(routes.iter().filter_map(socket));
                let stream = proxy::connect(&sockets).await.map_err(unreachable)?;
                let peer = stream.peer_addr().map_err(unreachable)?;
                (
                    stream,
                    routes.iter().find(|route| socket(route) == Some(peer)),
                )
            }
        };
        let route = route.ok_or_else(|| Failure::Unreachable(format!("{to} led elsewhere")))?;
        Ok((stream, route.clone()))
    }

    /// The allowed routes to `to`. If there are none, records the denial.
    async fn allowed_routes(
        &self,
        caller: &Arc<Actor>,
        to: &Destination,
        is_chained: bool,
    ) -> Result<Vec<Route>, Failure> {
        let firewall = || self.fence.firewall();
        let refusal_of = |route: &Route| firewall().ruleset().decide_proxied(route, to.port).err();
        let deny = |route: &Route, refusal: Refusal| {
            let failure = Failure::Refused(format!("denied {to}: {}", refusal.reason.why()));
            let continues = self.fence.is_audit() && !refusal.is_enforced_in_audit();
            self.fence
                .deny(attempt(route, to.port, Kind::Proxy, refusal, caller));
            if continues { Ok(()) } else { Err(failure) }
        };
        if let Host::Name(name) = &to.host {
            let route = firewall().ruleset().route_to_name(name);
            if refusal_of(&route).is_some_and(|refusal| refusal.reason == Reason::NotListed) {
                self.lookups.asking.ask_about(name, &caller.command).await;
            }
        }
        let asked = match &to.host {
            Host::Name(name) => firewall().ruleset().route_to_name(name),
            Host::Address(address) => firewall().route_to_address(*address, to.port),
        };

        // Check the name first, so that an unlisted name is never looked up.
        let mut routes = firewall().known_routes(&asked);
        let early = refusal_of(&asked)
            .filter(|refusal| routes.is_empty() || refusal.is_enforced_in_audit());
        let is_recorded = early
            .map(|refusal| deny(&asked, refusal))
            .transpose()?
            .is_some();
        if is_chained {
            // The upstream proxy resolves the name. If the port is a proxy's, resolve it here too,
            // so that the job cannot have the upstream proxy connect to itself.
            let is_proxy_port = firewall().ruleset().environment().proxies.has_port(to.port);
            if is_proxy_port
                && routes.is_empty()
                && let Ok(resolved) = timeout(
                    OPTIONAL_LOOKUP_TIMEOUT,
                    self.resolved_routes(caller, &asked, to.port),
                )
                .await
            {
                routes = resolved?;
            }
            for route in &routes {
                refusal_of(route)
                    .filter(Refusal::is_enforced_in_audit)
                    .map(|refusal| deny(route, refusal))
                    .transpose()?;
            }
            routes = vec![asked];
        } else if routes.is_empty() {
            routes = self.resolved_routes(caller, &asked, to.port).await?;
        }

        let decided = firewall().open_routes(routes, to.port);
        decided.or_else(|refused| {
            let unresolved = || Failure::Unreachable(format!("cannot resolve {}", to.host));
            let (route, refusal) = refused.first().ok_or_else(unresolved)?;
            if !is_recorded || refusal.is_enforced_in_audit() {
                deny(route, refusal.clone())?;
            }
            Ok(refused.into_iter().map(|(route, _)| route).collect())
        })
    }

    pub(super) async fn resolved_routes(
        &self,
        caller: &Actor,
        asked: &Route,
        port: u16,
    ) -> Result<Vec<Route>, Failure> {
        let Some(name) = &asked.name else {
            return Ok(Vec::new());
        };
        let addresses = self
            .resolve(&name.asked, Some(JobRequest { caller, port }))
            .await?;
        Ok(addresses
            .into_iter()
            .map(|address| Route::resolved(name.clone(), address))
            .collect())
    }

    async fn connect_upstream(&self, via: &Upstream) -> Result<tokio::net::TcpStream, Failure> {
        let addresses = match &via.at.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => {
                let mut addresses = self.fence.firewall().known_addresses(name);
                if addresses.is_empty() {
                    addresses = self.resolve(name, None).await?;
                }
                if addresses.is_empty() {
                    // Fall back to the addresses that the C library resolved at the start.
                    addresses =
                        (self.fence.firewall().ruleset().environment().proxies).addresses_of(name);
                }
                addresses
            }
        };
        let socket = |address| SocketAddr::new(address, via.at.port);
        let sockets: Vec<_> = addresses.into_iter().map(socket).collect();
        proxy::connect(&sockets).await.map_err(|error| {
            Failure::Upstream(format!("cannot reach the upstream proxy {via}: {error}"))
        })
    }

    fn is_local(&self, host: &Host) -> bool {
        match host {
            Host::Name(name) => name.is_localhost(),
            Host::Address(address) => self.fence.firewall().ruleset().network(*address).local,
        }
    }

    /// The addresses that the host's resolvers give. `request` is `None` for an upstream proxy's name.
    async fn resolve(
        &self,
        name: &HostName,
        request: Option<JobRequest<'_>>,
    ) -> Result<Vec<IpAddr>, Failure> {
        let candidates = self
            .fence
            .firewall()
            .ruleset()
            .lookup_order(name, request.map(|request| request.port));
        // The search list's names carry the job's labels too, whether or not a rule matches them.
        let is_under_wildcard = self
            .lookups
            .is_under_wildcard(&self.lookups.decide(name, None));
        let mut addresses = Vec::new();
        for candidate in candidates {
            let host = candidate.as_str();
            let is_recorded = is_under_wildcard
                || self
                    .lookups
                    .is_under_wildcard(&self.lookups.decide(&candidate, None));
            let caller = request
                .filter(|_| is_recorded)
                .map(|request| request.caller);
            if let Some(caller) = caller {
                (self.fence).record(|log| log.recorder.sent_upstream(host, caller));
            }
            addresses = self.lookups.host.resolver.addresses(&candidate).await;
            if !addresses.is_empty() {
                if let Some(caller) = caller {
                    (self.fence).record(|log| log.recorder.resolved(host, caller));
                }
                break;
            }
        }
        let blocked = self.fence.firewall_mut().block_if_proxy(name, &addresses);
        blocked.map_err(|error| Failure::Unreachable(format!("cannot vet {name}: {error:#}")))?;
        Ok(addresses)
    }
}
