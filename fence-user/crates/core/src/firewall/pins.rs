//! The addresses that listed names resolved to, and for how long they stay open.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use fence_common::table::{MAX_PINS, NameId, Pin};

use super::maps::Maps;
use super::tables::Tables;
use crate::decision::{ListedName, OpenPorts};
use crate::net::Protocol;
use crate::policy::{HostName, Policy, Statement, Target, Term};
use crate::receipt::Mode;

/// Clients cache addresses past their TTL, so a pin holds this long after its last use.
pub const IDLE_LIFE: Duration = Duration::from_secs(3600);
/// When the table is full, the least recently used pins are evicted: one in so many.
const EVICTED_SHARE: usize = 16;

/// The size for the tables of pins. Their memory, and the time to make them, go by this size.
pub fn pins_needed(policy: &Policy, mode: Mode) -> u32 {
    /// Room for the rules that are added during the run.
    const SPARE: u32 = 4000;
    const PER_NAME: u32 = 64;
    let needed = |statement: &Statement| match &statement.term {
        Term::Allow(rule) => match rule.target {
            Target::Name(_) => PER_NAME,
            Target::Network(_) => 0,
            Target::Below(_) | Target::Pattern(_) | Target::Everything => MAX_PINS,
        },
        _ => 0,
    };
    let spare = if mode == Mode::Audit { MAX_PINS } else { SPARE };
    (policy.statements().iter().map(needed))
        .fold(spare, u32::saturating_add)
        .min(MAX_PINS)
}

/// When a name last resolved to an address, and the TTL of that answer.
#[derive(Clone, Copy)]
pub struct Lease {
    pub since: Duration,
    pub ttl: Duration,
}

impl Lease {
    /// Whether this comes from the hosts file. Those have a TTL longer than any in DNS.
    fn is_permanent(&self) -> bool {
        self.ttl > Duration::from_secs(u32::MAX.into())
    }

    fn has_expired(&self, last_used: Duration, now: Duration) -> bool {
        now > self
            .since
            .saturating_add(self.ttl)
            .max(self.since.max(last_used) + IDLE_LIFE)
    }
}

/// One name of one address.
struct Tenant {
    /// The name that the policy lists, which for a single-label name may be its expansion.
    listed_as: NameId,
    /// The name that was looked up, if it differs from `listed_as`.
    expansion: Option<HostName>,
    ports: OpenPorts,
    lease: Lease,
}

impl Tenant {
    fn name(&self, listed_as: &HostName) -> ListedName {
        ListedName {
            asked: self.expansion.as_ref().unwrap_or(listed_as).clone(),
            listed_as: listed_as.clone(),
        }
    }
}

#[derive(Default)]
struct Address {
    tenants: HashMap<HostName, Tenant>,
    ports: OpenPorts,
    pin: Pin,
}

#[derive(Default)]
pub struct Pins {
    addresses: HashMap<IpAddr, Address>,
    ids: HashMap<HostName, NameId>,
    names: HashMap<NameId, HostName>,
    last_id: u32,
    tenants: usize,
    /// Whether a pin was evicted from a full table since this flag was last cleared.
    pub has_evicted: bool,
}

impl Pins {
    /// Whether `host` resolved to `address`, and opens this port there.
    pub fn opens(&self, address: IpAddr, host: &str, protocol: Protocol, port: u16) -> bool {
        let tenant = self
            .addresses
            .get(&address)
            .and_then(|entry| entry.tenants.get(host));
        tenant.is_some_and(|tenant| tenant.ports.contains(protocol, port))
    }

    pub fn name(&self, id: NameId) -> Option<&HostName> {
        self.names.get(&id)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.addresses.contains_key(&address)
    }

    /// A name that opens this port of `address`.
    pub fn name_that_opens(
        &self,
        address: IpAddr,
        protocol: Protocol,
        port: u16,
    ) -> Option<&HostName> {
        let mut tenants = self.addresses.get(&address)?.tenants.values();
        self.name(
            tenants
                .find(|tenant| tenant.ports.contains(protocol, port))?
                .listed_as,
        )
    }

    /// Pairs `listed_as` with the name whose lookup returned `address`.
    pub fn listed_name(&self, address: IpAddr, listed_as: &HostName) -> ListedName {
        let tenant = (self.addresses.get(&address)).and_then(|entry| entry.tenants.get(listed_as));
        tenant.map_or_else(|| listed_as.clone().into(), |tenant| tenant.name(listed_as))
    }

    /// Allows `ports` of `address` to connections whose TLS SNI or `Host` is `host`. Their traffic
    /// is attributed to `name`.
    pub fn pin(
        &mut self,
        tables: &mut Tables<impl Maps>,
        address: IpAddr,
        (host, name): (&HostName, &ListedName),
        ports: OpenPorts,
        lease: Lease,
    ) -> Result<()> {
        if self.tenants >= tables.maps.pin_capacity() {
            self.evict(tables)?;
        }
        let id = self.id(&name.listed_as);
        let entry = self.addresses.entry(address).or_default();
        let mut pin = Pin {
            name: id,
            last_used: lease.since.as_nanos() as u64,
            ..entry.pin
        };
        match entry.tenants.get_mut(host) {
            Some(tenant) if tenant.listed_as == id && tenant.ports == ports => {
                // Never shorten a lease, so that a pin from the hosts file stays permanent.
                tenant.lease = Lease {
                    ttl: lease.ttl.max(
                        tenant
                            .lease
                            .ttl
                            .saturating_sub(lease.since - tenant.lease.since),
                    ),
                    ..lease
                };
            }
            _ => {
                tables.set_tenant(address, host, &ports, id)?;
                entry.ports.add(&ports);
                pin.class = tables.pin_class(&entry.ports)?;
                let replaced = entry.tenants.insert(
                    host.clone(),
                    Tenant {
                        listed_as: id,
                        expansion: (name.asked != name.listed_as).then(|| name.asked.clone()),
                        ports,
                        lease,
                    },
                );
                self.tenants += usize::from(replaced.is_none());
            }
        }
        if (pin.class, pin.name) != (entry.pin.class, entry.pin.name) {
            tables.maps.set_pin(address.into(), pin)?;
            entry.pin = pin;
        }
        Ok(())
    }

    pub fn expire(&mut self, tables: &mut Tables<impl Maps>, now: Duration) -> Result<()> {
        self.revise(tables, |_, _, tenant, last_used| {
            (!tenant.lease.has_expired(last_used, now)).then(|| tenant.ports.clone())
        })
    }

    /// Removes the pins from the hosts file for which `keep` does not hold.
    pub fn retain_permanent(
        &mut self,
        tables: &mut Tables<impl Maps>,
        keep: impl Fn(IpAddr, &HostName) -> bool,
    ) -> Result<()> {
        self.revise(tables, |address, name, tenant, _| {
            (!tenant.lease.is_permanent() || keep(address, name)).then(|| tenant.ports.clone())
        })
    }

    /// Sets each pin's ports to what `decide` returns, and removes the pin if that is `None`.
    pub fn decide_again(
        &mut self,
        tables: &mut Tables<impl Maps>,
        decide: impl Fn(IpAddr, ListedName) -> Option<OpenPorts>,
    ) -> Result<()> {
        self.revise(tables, |address, listed_as, tenant, _| {
            decide(address, tenant.name(listed_as))
        })
    }

    fn evict(&mut self, tables: &mut Tables<impl Maps>) -> Result<()> {
        let idleness = |tenant: &Tenant, last_used: Duration| {
            (last_used.max(tenant.lease.since), tenant.lease.since)
        };
        let mut all = Vec::with_capacity(self.tenants);
        for (address, entry) in &self.addresses {
            let last_used = tables.last_used(*address);
            all.extend(
                entry
                    .tenants
                    .values()
                    .map(|tenant| idleness(tenant, last_used)),
            );
        }
        let threshold = *all.select_nth_unstable(self.tenants / EVICTED_SHARE).1;
        self.has_evicted = true;
        self.revise(tables, |_, _, tenant, last_used| {
            (tenant.lease.is_permanent() || idleness(tenant, last_used) > threshold)
                .then(|| tenant.ports.clone())
        })
    }

    fn revise(
        &mut self,
        tables: &mut Tables<impl Maps>,
        decide: impl Fn(IpAddr, &HostName, &Tenant, Duration) -> Option<OpenPorts>,
    ) -> Result<()> {
        for (&address, entry) in &mut self.addresses {
            let last_used = tables.last_used(address);
            let mut gone = Vec::new();
            entry.ports = OpenPorts::default();
            for (host, tenant) in &mut entry.tenants {
                let name = self.names.get(&tenant.listed_as).unwrap_or(host);
                let Some(ports) = decide(address, name, tenant, last_used) else {
                    gone.push(host.clone());
                    continue;
                };
                if ports != tenant.ports {
                    tables.set_tenant(address, host, &ports, tenant.listed_as)?;
                    tenant.ports = ports;
                }
                entry.ports.add(&tenant.ports);
            }
            for host in &gone {
                tables.remove_tenant(address, host)?;
                entry.tenants.remove(host);
                self.tenants -= 1;
            }
            let class = tables.pin_class(&entry.ports)?;
            match entry
                .tenants
                .values()
                .max_by_key(|tenant| tenant.lease.since)
            {
                None => tables.maps.remove_pin(address.into())?,
                Some(latest) if class != entry.pin.class || !gone.is_empty() => {
                    entry.pin = Pin {
                        class,
                        name: latest.listed_as,
                        last_used: last_used.as_nanos() as u64,
                    };
                    tables.maps.set_pin(address.into(), entry.pin)?;
                }
                Some(_) => {}
            }
        }
        self.addresses.retain(|_, entry| !entry.tenants.is_empty());
        let tenants = self
            .addresses
            .values()
            .flat_map(|entry| entry.tenants.values());
        let in_use: HashSet<_> = tenants.map(|tenant| tenant.listed_as).collect();
        self.names.retain(|id, _| in_use.contains(id));
        self.ids.retain(|_, id| in_use.contains(id));
        Ok(())
    }

    fn id(&mut self, name: &HostName) -> NameId {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        let id = NameId(self.last_id);
        self.ids.insert(name.clone(), id);
        self.names.insert(id, name.clone());
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_holds_for_its_ttl_or_an_hour_past_its_last_use() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        let expired = |ttl, used, now| {
            Lease {
                since: minutes(0),
                ttl: minutes(ttl),
            }
            .has_expired(minutes(used), minutes(now))
        };
        assert!(!expired(1, 0, 59) && expired(1, 0, 61));
        assert!(!expired(1, 50, 109) && expired(1, 50, 111));
        assert!(!expired(300, 50, 299) && expired(300, 50, 301));
    }
}
