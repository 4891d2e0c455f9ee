//! The verdict on a connection that the proxy makes: the kernel's, had the job made it itself.

use std::net::{IpAddr, SocketAddr};

use crate::net::DNS_PORT;
use crate::net::Protocol::Tcp;
use crate::policy::{Cause, HostName};
use crate::receipt::Reason;
use crate::supervisor::fence::Rules;
use crate::supervisor::notices::explain;
use crate::supervisor::reach::Reach;

/// One way to a destination. It has a name, an address or both.
#[derive(Clone)]
pub struct Way {
    pub name: Option<HostName>,
    /// `None` before the lookup, and for good where the company's proxy resolves.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// Whether the address comes from DNS, so that only its name can open it.
    pub is_resolved: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Open,
    /// Subject to the server-name check.
    Checked,
}

#[derive(Clone)]
pub struct Objection {
    pub reason: Reason,
    pub quiet: bool,
}

impl Way {
    pub fn to_name(name: HostName, port: u16) -> Self {
        Self {
            name: Some(name),
            address: None,
            port,
            is_resolved: true,
        }
    }

    pub fn socket(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.address?, self.port))
    }
}

impl Objection {
    /// Whether it holds in an audit too, being no rule of the policy's.
    pub fn is_firm(&self) -> bool {
        matches!(self.reason, Reason::UpstreamProxy | Reason::DnsPort)
    }
}

impl From<Reason> for Objection {
    fn from(reason: Reason) -> Self {
        (reason, false).into()
    }
}

impl From<(Reason, bool)> for Objection {
    fn from((reason, quiet): (Reason, bool)) -> Self {
        Self { reason, quiet }
    }
}

impl Rules {
    /// A client that asks for an address may have looked up a listed name itself.
    pub(super) fn way_to(&self, address: IpAddr, port: u16) -> Way {
        Way {
            name: self.pins.opener(address, Tcp, port).cloned(),
            address: Some(address),
            port,
            is_resolved: false,
        }
    }

    pub(super) fn is_barred(&self, way: &Way) -> bool {
        let by_name = |name| self.networks.bars.has_name(name, way.port);
        let by_address = |address| self.networks.is_barred(address, way.port);
        way.name.as_ref().is_some_and(by_name) || way.address.is_some_and(by_address)
    }

    pub(super) fn judge(&self, way: &Way) -> Result<Access, Objection> {
        if self.is_barred(way) {
            return Err(Reason::UpstreamProxy.into());
        }
        if way.port == DNS_PORT {
            // A name server would look up any name for the job.
            return Err(Reason::DnsPort.into());
        }
        let verdict = way
            .name
            .as_ref()
            .map(|name| self.policy.name_verdict(name, Tcp, way.port));
        if let Some(Err(refusal)) = verdict
            && refusal.cause == Cause::Denied
        {
            return Err(explain(&refusal).into());
        }
        let network = way.address.map(|address| self.networks.at(address));
        let is_open = network
            .as_ref()
            .is_some_and(|network| network.open.contains(Tcp, way.port));
        // A listed name that resolves to loopback reaches what `localhost` does.
        let is_localhost = way.address.is_some_and(|address| address.is_loopback())
            && self.networks.opens_loopback();
        if let Some(network) = network.filter(|_| !way.is_resolved || is_localhost) {
            if is_open {
                return Ok(Access::Open);
            }
            if network.local {
                return Err(Reason::HostService.into());
            }
        }
        let by_name = way.name.as_ref().map(|name| self.judge_name(name, way));
        match (by_name, way.address) {
            (Some(Err(objection)), _) if objection.reason != Reason::DeniedAddress => {
                Err(objection)
            }
            (Some(Ok(_)), _) if is_open => Ok(Access::Open),
            (Some(Ok(access)), _) => Ok(access),
            (_, Some(address)) => Err(self.why_closed(address, way.port)),
            (_, None) => Err(Reason::NotListed.into()),
        }
    }

    fn judge_name(&self, name: &HostName, way: &Way) -> Result<Access, Objection> {
        let access = self
            .policy
            .name_access(name)
            .map_err(|refusal| explain(&refusal))?;
        if !access.ports.contains(Tcp, way.port) {
            return Err(Reason::PortNotListed.into());
        }
        if let Some(address) = way.address {
            let reach = Reach::vet(&access, address, &self.networks)?;
            if self.networks.at(address).denied.contains(Tcp, way.port) {
                return Err(Reason::DeniedAddress.into());
            }
            if !reach.contains(Tcp, way.port) {
                return Err(Reason::PrivateAddress.into());
            }
        }
        Ok(match access.unchecked.contains(Tcp, way.port) {
            true => Access::Open,
            false => Access::Checked,
        })
    }

    fn why_closed(&self, address: IpAddr, port: u16) -> Objection {
        if let Some(refusal) = self.policy.address_refusal(address, Tcp, port) {
            (Reason::DeniedAddress, refusal.quiet).into()
        } else if self.networks.at(address).open.is_empty() {
            Reason::NotListed.into()
        } else {
            Reason::PortNotListed.into()
        }
    }
}
