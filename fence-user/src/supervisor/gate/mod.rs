//! What the proxy does for the job: match the name, look it up, vet the addresses, connect, record.

mod bars;
mod judge;
mod leave;

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::rr::RecordType;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub use bars::Bars;
use judge::{Objection, Way};
use leave::Leave;

use super::fence::Fence;
use super::lookups::LOOPBACK;
use crate::dns::{Answer, Answerer, wire_name};
use crate::net::Protocol;
use crate::policy::{Cause, HostName};
use crate::proxy::{self, Carrying, Company, Destination, Failure, Host, Link, Upstream};
use crate::receipt::{Actor, Attempt, Kind, Reason};

/// How long IPv4 addresses wait for IPv6 ones, which some resolvers never give.
const IPV6_GRACE: Duration = Duration::from_millis(250);
/// How long a lookup may hold up a connection that does not need it.
const SIDE_LOOKUP: Duration = Duration::from_secs(2);
const MAX_COMPLAINTS: usize = 8;

pub struct Gate {
    fence: Rc<Fence>,
    company: Company,
    complaints: RefCell<HashSet<String>>,
}

impl proxy::Gate for Gate {
    type Caller = Arc<Actor>;
    type Pass = Leave;

    fn caller(&self, client: SocketAddr) -> Option<Arc<Actor>> {
        self.fence.caller(client).map(|who| self.fence.actor(who))
    }

    fn refuse_invalid(&self, caller: &Arc<Actor>, host: String) -> Failure {
        let attempt = Attempt {
            host: Some(host.chars().take(255).collect()),
            ..Attempt::new(Kind::Proxy, Reason::InvalidName, Arc::clone(caller))
        };
        self.fence.record(|log| log.recorder.deny(attempt));
        Failure::Refused("that is not a host name".into())
    }

    fn refuse_busy(&self, caller: &Arc<Actor>, open: usize) {
        let attempt = Attempt {
            detail: Some(format!("a connection beyond {open}")),
            ..Attempt::new(Kind::Proxy, Reason::ProxyFull, Arc::clone(caller))
        };
        self.fence.record(|log| log.recorder.deny(attempt));
    }

    async fn open(
        &self,
        caller: &Arc<Actor>,
        to: &Destination,
        carrying: Carrying,
    ) -> Result<Link<Leave>, Failure> {
        let via = self
            .company
            .route(to, carrying)
            .filter(|_| !self.is_local(&to.host));
        let ways = self.admit(caller, to, via.is_some()).await?;
        let (stream, way) = match via {
            Some(via) => (self.call(via).await?, ways.first()),
            None => {
                let unreachable =
                    |error| Failure::Unreachable(format!("cannot connect to {to}: {error}"));
                let addresses: Vec<_> = ways.iter().filter_map(Way::socket).collect();
                let stream = proxy::connect(&addresses).await.map_err(unreachable)?;
                let peer = stream.peer_addr().map_err(unreachable)?;
                (stream, ways.iter().find(|way| way.socket() == Some(peer)))
            }
        };
        let way = way.ok_or_else(|| Failure::Unreachable(format!("{to} led elsewhere")))?;
        Ok(Link {
            stream,
            via: via.cloned(),
            pass: Leave::new(&self.fence, caller, to, way.clone()),
        })
    }

    fn complain(&self, text: &str) {
        let mut said = self.complaints.borrow_mut();
        if said.len() < MAX_COMPLAINTS && said.insert(text.into()) {
            self.fence.record(|log| log.recorder.notice(text));
        }
    }
}

impl Gate {
    pub fn new(fence: &Rc<Fence>, company: Company) -> Self {
        Self {
            fence: Rc::clone(fence),
            company,
            complaints: RefCell::default(),
        }
    }

    /// The allowed ways to `to`. Where there is none, the denial is recorded.
    async fn admit(
        &self,
        caller: &Arc<Actor>,
        to: &Destination,
        is_chained: bool,
    ) -> Result<Vec<Way>, Failure> {
        let audit = self.fence.rules.borrow().audit;
        let deny = |way: &Way, objection: Objection| {
            let failure = Failure::Refused(format!("denied {to}: {}", objection.reason.why()));
            let is_lifted = audit && !objection.is_firm();
            let attempt = way.attempt(Kind::Proxy, objection, caller);
            self.fence.record(|log| log.recorder.deny(attempt));
            if is_lifted { Ok(()) } else { Err(failure) }
        };
        let asked = match &to.host {
            Host::Name(name) => Way::to_name(self.listed_as(name), to.port),
            Host::Address(address) => self.fence.rules.borrow().way_to(*address, to.port),
        };

        // An unlisted name is never looked up.
        let first = self.fence.rules.borrow().judge(&asked).err();
        let mut ways = self.known_ways(&asked);
        let mut is_denied = false;
        if let Some(objection) = first.filter(|first| ways.is_empty() || first.is_firm()) {
            deny(&asked, objection)?;
            is_denied = true;
        }
        if is_chained {
            // The company's proxy resolves, but it is not to be led back to itself.
            let is_suspect = self.fence.rules.borrow().networks.bars.has_port(to.port);
            if is_suspect
                && ways.is_empty()
                && let Ok(resolved) = timeout(SIDE_LOOKUP, self.resolved_ways(&asked)).await
            {
                ways = resolved?;
            }
            let is_barred = |way: &Way| self.fence.rules.borrow().is_barred(way);
            if let Some(way) = ways.iter().find(|way| is_barred(way)) {
                deny(way, Reason::UpstreamProxy.into())?;
            }
            ways = vec![asked];
        } else if ways.is_empty() {
            ways = self.resolved_ways(&asked).await?;
        }

        let verdicts = {
            let rules = self.fence.rules.borrow();
            let judge = |way: Way| (rules.judge(&way).err(), way);
            ways.into_iter().map(judge).collect::<Vec<_>>()
        };
        let (mut allowed, mut refused) = (Vec::new(), Vec::new());
        for (objection, way) in verdicts {
            match objection {
                None => allowed.push(way),
                Some(objection) => refused.push((way, objection)),
            }
        }
        if !allowed.is_empty() {
            return Ok(allowed);
        }
        refused.sort_by_key(|(_, objection)| !objection.is_firm());
        let (way, objection) = refused
            .first()
            .ok_or_else(|| Failure::Unreachable(format!("cannot resolve {}", to.host)))?;
        if !is_denied || objection.is_firm() {
            deny(way, objection.clone())?;
        }
        Ok(refused.into_iter().map(|(way, _)| way).collect())
    }

    /// The ways to `asked` that take no lookup.
    fn known_ways(&self, asked: &Way) -> Vec<Way> {
        let (Some(name), None) = (&asked.name, asked.address) else {
            return vec![asked.clone()];
        };
        let addresses = self.known_addresses(name);
        let way = |address| Way {
            address: Some(address),
            is_resolved: false,
            ..asked.clone()
        };
        addresses.into_iter().map(way).collect()
    }

    async fn resolved_ways(&self, asked: &Way) -> Result<Vec<Way>, Failure> {
        let Some(name) = &asked.name else {
            return Ok(Vec::new());
        };
        let way = |address| Way {
            address: Some(address),
            ..asked.clone()
        };
        Ok(self
            .resolve(name, Some(asked.port))
            .await?
            .into_iter()
            .map(way)
            .collect())
    }

    /// Connects to the company's proxy.
    async fn call(&self, via: &Upstream) -> Result<tokio::net::TcpStream, Failure> {
        let mut addresses = match &via.at.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => match self.known_addresses(name) {
                known if known.is_empty() => self.resolve(name, None).await?,
                known => known,
            },
        };
        if addresses.is_empty() {
            // Only the system's resolver knows it.
            addresses = self.fence.rules.borrow().networks.bars.of(&via.at);
        }
        let socket = |address| SocketAddr::new(address, via.at.port);
        let sockets: Vec<_> = addresses.into_iter().map(socket).collect();
        proxy::connect(&sockets).await.map_err(|error| {
            Failure::Upstream(format!("cannot reach the upstream proxy {via}: {error}"))
        })
    }

    fn is_local(&self, host: &Host) -> bool {
        match host {
            Host::Name(name) => name.is_localhost(),
            Host::Address(address) => self.fence.rules.borrow().networks.at(*address).local,
        }
    }

    /// The name that the rules are about: `name`, or the listed name that it is short for.
    fn listed_as(&self, name: &HostName) -> HostName {
        let policy = &self.fence.rules.borrow().policy;
        let is_unknown = policy
            .name_access(name)
            .is_err_and(|refusal| refusal.cause == Cause::NotListed);
        self.expansions(name)
            .find(|long| is_unknown && policy.name_access(long).is_ok())
            .unwrap_or_else(|| name.clone())
    }

    fn expansions(&self, name: &HostName) -> impl Iterator<Item = HostName> {
        let is_short = name.is_short() && !name.is_localhost();
        let domains = is_short.then(|| self.fence.peek(|log| log.search.domains().to_vec()));
        domains
            .into_iter()
            .flatten()
            .filter_map(move |domain| format!("{name}.{domain}").parse().ok())
    }

    fn known_addresses(&self, name: &HostName) -> Vec<IpAddr> {
        if name.is_localhost() {
            return LOOPBACK.into();
        }
        let mut addresses = self.fence.rules.borrow().hosts.addresses(name);
        addresses.sort();
        addresses
    }

    /// The addresses that the host's resolvers give, with the tables made ready to judge them.
    /// `port` is the one that the job asked for.
    async fn resolve(&self, name: &HostName, port: Option<u16>) -> Result<Vec<IpAddr>, Failure> {
        let is_denied = |long: &HostName| {
            let policy = &self.fence.rules.borrow().policy;
            let on_port =
                port.and_then(|port| policy.name_verdict(long, Protocol::Tcp, port).err());
            let mut refusals = policy.name_access(long).err().into_iter().chain(on_port);
            refusals.any(|refusal| refusal.cause == Cause::Denied)
        };
        let expansions = self.expansions(name).filter(|long| !is_denied(long));
        let mut addresses = Vec::new();
        for candidate in expansions.chain([name.clone()]) {
            addresses = self.look_up(&candidate).await;
            if !addresses.is_empty() {
                break;
            }
        }
        let mut rules = self.fence.rules.borrow_mut();
        rules
            .bar_if_proxy(name, addresses.iter().copied())
            .map_err(|error| Failure::Unreachable(format!("cannot vet {name}: {error:#}")))?;
        Ok(addresses)
    }

    async fn look_up(&self, name: &HostName) -> Vec<IpAddr> {
        let Some(name) = wire_name(name) else {
            return Vec::new();
        };
        let ask = async |kind| -> Vec<IpAddr> {
            let answer = self.fence.resolver.resolve(&name, kind).await;
            answer.iter().flat_map(Answer::addresses).collect()
        };
        let found = Notify::new();
        let v4 = async {
            let addresses = ask(RecordType::A).await;
            if !addresses.is_empty() {
                found.notify_one();
            }
            addresses
        };
        let v6 = async {
            tokio::select! {
                addresses = ask(RecordType::AAAA) => addresses,
                () = async { found.notified().await; sleep(IPV6_GRACE).await } => Vec::new(),
            }
        };
        let (mut addresses, v6) = tokio::join!(v4, v6);
        // One of the second family comes early, in case the first has no route.
        let second = addresses.len().min(1);
        let (early, late) = v6.split_at(v6.len().min(1));
        addresses.splice(second..second, early.iter().copied());
        addresses.extend(late);
        addresses
    }
}

impl Way {
    fn attempt(&self, kind: Kind, objection: Objection, actor: &Arc<Actor>) -> Attempt {
        Attempt {
            kind,
            reason: objection.reason,
            host: self.name.as_ref().map(ToString::to_string),
            address: self.address,
            port: Some(self.port),
            protocol: Some(Protocol::Tcp),
            detail: None,
            quiet: objection.quiet,
            actor: Arc::clone(actor),
        }
    }
}
