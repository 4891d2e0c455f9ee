//! The one routine that checks a name, resolves it, vets its addresses and connects.

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fence_core::decision::{Destination, NamedBy, Relay};
use fence_core::firewall::Vetted;
use fence_core::policy::{Host, HostName};
use fence_core::reason::{Reason, Refusal};
use fence_core::receipt::{Actor, Kind};
use fence_core::warning::Warning;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::record::{PendingConnection, attempt};
use crate::net::dns::Handler;
use crate::net::http::{self, Failure, HostPort, RequestKind, Upstream, Upstreams};
use crate::session::live::fence::Fence;
use crate::session::live::lookups::Lookups;
use crate::session::live::policy::LivePolicy;

/// The timeout for a lookup that only serves a check, and is not needed to connect.
const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_WARNINGS: usize = 8;

pub struct Dialer {
    pub(super) fence: Rc<Fence>,
    pub(super) policy: Rc<LivePolicy>,
    lookups: Rc<Lookups>,
    upstreams: Upstreams,
    warnings: RefCell<HashSet<String>>,
}

/// A connection that the job wants.
pub(super) struct Request<'a> {
    pub caller: &'a Arc<Actor>,
    pub relay: Relay,
    pub to: &'a HostPort,
    pub kind: RequestKind,
}

pub(super) struct Dialed {
    pub stream: TcpStream,
    /// What the server has sent that has been read from `stream` already.
    pub early: Bytes,
    /// The upstream proxy, if `stream` leads only as far as that.
    pub via: Option<Upstream>,
    pub destination: Destination,
    /// It is settled already, unless `stream` leads only to an upstream proxy.
    pub pending: PendingConnection,
}

impl Dialer {
    pub fn new(lookups: &Rc<Lookups>, policy: &Rc<LivePolicy>, upstreams: Upstreams) -> Self {
        Self {
            fence: Rc::clone(&lookups.fence),
            policy: Rc::clone(policy),
            lookups: Rc::clone(lookups),
            upstreams,
            warnings: RefCell::default(),
        }
    }

    /// Connects as far as the policy allows, and records a denial where it does not.
    pub(super) async fn connect(&self, request: &Request<'_>) -> Result<Dialed, Failure> {
        let to = request.to;
        let via = self.upstream_for(request);

        // 1. Check the name before anything is resolved, so that a denied one is never looked up.
        self.ask_user(request).await;
        let asked = self.destination_of(request);
        let known = self.fence.firewall().shared().known_destinations(&asked);
        let mut is_denial_recorded = false;
        if let Some(refusal) = self.refusal_of(request, &asked)
            // An address rule may open an address that the name has in the hosts file.
            && (known.is_empty() || request.relay.is_enforced_in_audit(&refusal))
        {
            self.deny(request, &asked, refusal)?;
            is_denial_recorded = true;
        }

        // 2. Resolve it, unless an upstream proxy will.
        let candidates = if via.is_some() {
            self.refuse_upstream_proxies(request, &asked, known).await?;
            vec![asked]
        } else {
            let candidates = self.candidates(request, &asked, known).await?;
            self.reserve_for_route(request, &candidates)?;
            candidates
        };

        // 3. Vet the addresses. An audit goes on with the refused ones if none is open.
        let Vetted { mut open, refused } =
            self.fence
                .firewall()
                .shared()
                .vet(request.relay, candidates, to.port);
        if open.is_empty() {
            let Some((first, refusal)) = refused.first() else {
                return Err(Failure::Unreachable(format!("cannot resolve {}", to.host)));
            };
            if !is_denial_recorded || request.relay.is_enforced_in_audit(refusal) {
                self.deny(request, first, refusal.clone())?;
            }
            open = refused
                .into_iter()
                .map(|(destination, _)| destination)
                .collect();
        }

        // 4. Dial.
        let pending = PendingConnection::new(&self.fence, request.caller, &open[0], to.port);
        let (mut stream, destination) = match via {
            Some(via) => (self.dial_upstream(via).await?, open.swap_remove(0)),
            None => dial_directly(to, open).await?,
        };
        let mut early = Bytes::new();
        let mut via = via.cloned();
        if let Some(via) = via.take_if(|_| request.kind == RequestKind::Tunnel) {
            early = http::open_tunnel(&via, to, &mut stream).await?;
        }
        if via.is_none() {
            pending.settle();
        }
        Ok(Dialed {
            stream,
            early,
            via,
            destination,
            pending,
        })
    }

    /// The fenced process that has connected from `client`.
    pub(super) fn fenced_caller(&self, client: SocketAddr) -> Option<Arc<Actor>> {
        self.lookups.caller(client).map(|who| self.fence.actor(who))
    }

    pub(super) fn warn_once(&self, text: &str) {
        let mut given = self.warnings.borrow_mut();
        if given.len() < MAX_WARNINGS && given.insert(text.into()) {
            self.fence.warn(Warning::Notice(text.into()));
        }
    }

    /// The upstream proxy to go through, if any. This host is always reached directly.
    fn upstream_for(&self, request: &Request) -> Option<&Upstream> {
        let is_local = match &request.to.host {
            Host::Name(name) => name.is_localhost(),
            Host::Address(address) => self.fence.firewall().ruleset().network(*address).local,
        };
        if is_local {
            return None;
        }
        self.upstreams.choose(request.to, request.kind)
    }

    /// Under `--ask`, waits for the user's answer about a name that is not listed.
    async fn ask_user(&self, request: &Request<'_>) {
        if let Host::Name(name) = &request.to.host
            && let Some(refusal) = self.refusal_of(request, &self.destination_of(request))
            && refusal.reason == Reason::NotListed
        {
            self.lookups
                .asking
                .ask_about(name, &request.caller.command)
                .await;
        }
    }

    fn destination_of(&self, request: &Request) -> Destination {
        let HostPort { host, port } = request.to;
        self.fence
            .firewall()
            .shared()
            .destination_of(request.relay, host, *port)
    }

    fn refusal_of(&self, request: &Request, destination: &Destination) -> Option<Refusal> {
        let firewall = self.fence.firewall();
        firewall
            .ruleset()
            .decide_dial(request.relay, destination, request.to.port)
            .err()
    }

    /// Records a denial. Fails, unless an audit lets the connection go on.
    fn deny(
        &self,
        request: &Request,
        destination: &Destination,
        refusal: Refusal,
    ) -> Result<(), Failure> {
        let to = request.to;
        let why = refusal.reason.why();
        let is_enforced = !self.fence.is_audit() || request.relay.is_enforced_in_audit(&refusal);
        let kind = match request.relay {
            Relay::Proxy => Kind::Proxy,
            Relay::Route(_) => Kind::Request,
        };
        self.fence
            .deny(attempt(destination, to.port, kind, refusal, request.caller));
        if is_enforced {
            return Err(Failure::Refused(format!("denied {to}: {why}")));
        }
        Ok(())
    }

    /// Keeps the job from having an upstream proxy connect to itself, or to another. That proxy
    /// resolves the name, so it is resolved here too if the port is a proxy's.
    async fn refuse_upstream_proxies(
        &self,
        request: &Request<'_>,
        asked: &Destination,
        known: Vec<Destination>,
    ) -> Result<(), Failure> {
        let port = request.to.port;
        if !self
            .fence
            .firewall()
            .ruleset()
            .environment()
            .proxies
            .has_port(port)
        {
            return Ok(());
        }
        let lookup = timeout(
            OPTIONAL_LOOKUP_TIMEOUT,
            self.candidates(request, asked, known),
        );
        let Ok(candidates) = lookup.await else {
            return Ok(());
        };
        for candidate in candidates? {
            if let Some(refusal) = self.refusal_of(request, &candidate)
                && refusal.reason == Reason::UpstreamProxy
            {
                self.deny(request, &candidate, refusal)?;
            }
        }
        Ok(())
    }

    /// `asked` at each of its addresses: those that are `known`, or else those from DNS.
    async fn candidates(
        &self,
        request: &Request<'_>,
        asked: &Destination,
        known: Vec<Destination>,
    ) -> Result<Vec<Destination>, Failure> {
        match &asked.name {
            Some(name) if known.is_empty() => {
                let addresses = self.resolve(&name.asked, Some(request)).await?;
                let at = |address| Destination::resolved(name.clone(), address);
                Ok(addresses.into_iter().map(at).collect())
            }
            _ => Ok(known),
        }
    }

    /// Closes the addresses of a route's own server to direct connections. The server may have
    /// moved since the start.
    fn reserve_for_route(&self, request: &Request, found: &[Destination]) -> Result<(), Failure> {
        let (Relay::Route(NamedBy::Policy), Host::Name(name)) = (request.relay, &request.to.host)
        else {
            return Ok(());
        };
        let addresses = Vec::from_iter(found.iter().filter_map(|found| found.address));
        let closed = self
            .fence
            .firewall_mut()
            .add_route_addresses(name, &addresses);
        closed.map_err(|error| Failure::Upstream(format!("{error:#}")))
    }

    /// The user has named this proxy, so its addresses are not vetted.
    async fn dial_upstream(&self, via: &Upstream) -> Result<TcpStream, Failure> {
        let addresses = match &via.at.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => self.addresses_of_upstream(name).await?,
        };
        http::dial(&addresses, via.at.port).await.map_err(|error| {
            Failure::Upstream(format!("cannot reach the upstream proxy {via}: {error}"))
        })
    }

    async fn addresses_of_upstream(&self, name: &HostName) -> Result<Vec<IpAddr>, Failure> {
        let mut addresses = self.fence.firewall().shared().known_addresses(name);
        if addresses.is_empty() {
            addresses = self.resolve(name, None).await?;
        }
        if addresses.is_empty() {
            // Fall back to the addresses that the C library resolved at the start.
            addresses = self
                .fence
                .firewall()
                .ruleset()
                .environment()
                .proxies
                .addresses_of(name);
        }
        Ok(addresses)
    }

    /// The addresses that the host's resolvers give. `request` is `None` for an upstream proxy's
    /// name, which the job did not choose.
    async fn resolve(
        &self,
        name: &HostName,
        request: Option<&Request<'_>>,
    ) -> Result<Vec<IpAddr>, Failure> {
        let port = request.map(|request| request.to.port);
        let names = self.fence.firewall().ruleset().lookup_order(name, port);
        let mut addresses = Vec::new();
        for tried in names {
            // The search list's names carry the job's labels too, whether or not a rule matches them.
            let is_recorded =
                self.lookups.is_under_wildcard(name) || self.lookups.is_under_wildcard(&tried);
            let caller = request
                .filter(|_| is_recorded)
                .map(|request| request.caller);
            if let Some(caller) = caller {
                self.fence
                    .record(|recorder| recorder.sent_upstream(tried.as_str(), caller));
            }
            addresses = self.lookups.host.resolver.addresses(&tried).await;
            if addresses.is_empty() {
                continue;
            }
            if let Some(caller) = caller {
                self.fence
                    .record(|recorder| recorder.resolved(tried.as_str(), caller));
            }
            break;
        }
        let blocked = self.fence.firewall_mut().block_if_proxy(name, &addresses);
        blocked.map_err(|error| Failure::Unreachable(format!("cannot vet {name}: {error:#}")))?;
        Ok(addresses)
    }
}

/// Connects to the first of `candidates` that answers, and says which that was.
async fn dial_directly(
    to: &HostPort,
    candidates: Vec<Destination>,
) -> Result<(TcpStream, Destination), Failure> {
    let unreachable = |error| Failure::Unreachable(format!("cannot connect to {to}: {error}"));
    let addresses = Vec::from_iter(candidates.iter().filter_map(|candidate| candidate.address));
    let stream = http::dial(&addresses, to.port).await.map_err(unreachable)?;
    let peer = stream.peer_addr().map_err(unreachable)?;
    let is_peer = |candidate: &Destination| candidate.address == Some(peer.ip());
    match candidates.into_iter().find(is_peer) {
        Some(destination) => Ok((stream, destination)),
        None => Err(Failure::Unreachable(format!("{to} led elsewhere"))),
    }
}
