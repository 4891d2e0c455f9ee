//! A destination, and whether the job reached it by name or by address.

use std::net::IpAddr;

use crate::policy::HostName;

/// A name as it was looked up, and as the policy lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedName {
    pub asked: HostName,
    /// `asked` itself, its base name before a search domain was added, or the host whose SRV record
    /// names it.
    pub listed_as: HostName,
}

impl From<HostName> for ListedName {
    fn from(name: HostName) -> Self {
        Self {
            asked: name.clone(),
            listed_as: name,
        }
    }
}

/// What a decision is about: a name, an address, or both.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    pub name: Option<ListedName>,
    /// `None` before the lookup, and always where an upstream proxy does the lookup.
    pub address: Option<IpAddr>,
    /// Whether the address came from DNS. Address rules do not allow such an address, because
    /// whoever runs the name's zone chose it.
    pub is_resolved: bool,
}

impl Destination {
    pub fn by_name(name: ListedName) -> Self {
        Self {
            name: Some(name),
            address: None,
            is_resolved: false,
        }
    }

    pub fn by_address(address: IpAddr) -> Self {
        Self {
            name: None,
            address: Some(address),
            is_resolved: false,
        }
    }

    pub fn resolved(name: ListedName, address: IpAddr) -> Self {
        Self {
            name: Some(name),
            address: Some(address),
            is_resolved: true,
        }
    }

    /// The name that the receipt attributes the traffic to.
    pub fn host(&self) -> Option<&HostName> {
        self.name.as_ref().map(|name| &name.listed_as)
    }
}
