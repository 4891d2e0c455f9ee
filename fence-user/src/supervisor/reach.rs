//! What a listed name opens on an address that it resolved to.

use std::net::IpAddr;

use anyhow::Result;
use fence_common::table::{Access, ClassId};

use super::networks::{Networks, class};
use crate::dns::{Scope, embedded, scope};
use crate::kernel::Tables;
use crate::net::Protocol;
use crate::policy::{HostName, NameAccess, Policy, Ports};
use crate::receipt::Reason;

/// The ports that one name opens on one address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reach {
    open: Ports,
    checked: Ports,
}

impl Reach {
    /// Vets `address` for a name that has `access`.
    pub fn vet(access: &NameAccess, address: IpAddr, networks: &Networks) -> Result<Self, Reason> {
        let ports = match scope(address, &networks.own) {
            Scope::Unsafe => return Err(Reason::UnsafeAddress),
            Scope::Private if access.private.is_empty() => return Err(Reason::PrivateAddress),
            Scope::Private => &access.private,
            Scope::Public => &access.ports,
        };
        let mut ports = ports.minus(&networks.at(address).denied);
        if let IpAddr::V6(v6) = address
            && let Some(inner) = embedded(v6)
        {
            ports = ports.minus(&networks.at(inner.into()).denied);
        }
        if ports.is_empty() {
            return Err(Reason::DeniedAddress);
        }
        let checked = ports
            .intersection(&Ports::range(Protocol::Tcp, 1..=u16::MAX))
            .minus(&access.unchecked);
        Ok(Self {
            open: ports.minus(&checked),
            checked,
        })
    }

    pub fn contains(&self, protocol: Protocol, port: u16) -> bool {
        self.open.contains(protocol, port) || self.checked.contains(protocol, port)
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.open.add(&other.open);
        self.checked = self.checked.union(&other.checked).minus(&self.open);
    }

    pub(super) fn class(&self, tables: &mut Tables, is_strict: bool) -> Result<ClassId> {
        if is_strict {
            return Self::default().class(tables, false);
        }
        tables.class(class([
            (&self.open, Access::OPEN),
            (&self.checked, Access::CHECKED),
        ]))
    }
}

/// A name as the policy knows it, and as it was looked up. They differ if a search list expanded it.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub listed_as: &'a HostName,
    pub asked: &'a HostName,
}

impl<'a> From<&'a HostName> for Names<'a> {
    fn from(name: &'a HostName) -> Self {
        Self {
            listed_as: name,
            asked: name,
        }
    }
}

/// What `names` open on `address`, or `None` if that is not to be pinned.
pub fn reach(
    policy: &Policy,
    networks: &Networks,
    audit: bool,
    address: IpAddr,
    names: Names,
) -> Option<Reach> {
    let reach = policy
        .access_by_way_of(names.listed_as, names.asked)
        .ok()
        .and_then(|access| Reach::vet(&access, address, networks).ok());
    reach.or_else(|| audit.then(Reach::default))
}
