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
/// When the table is full, the least recently used sixteenth of it is evicted.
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
    policy
        .statements()
        .iter()
        .map(needed)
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
        let end_of_ttl = self.since.saturating_add(self.ttl);
        let end_of_idle_life = self.since.max(last_used) + IDLE_LIFE;
        now > end_of_ttl && now > end_of_idle_life
    }

    /// Takes on `newer`, but never ends sooner, so that a pin from the hosts file stays permanent.
    fn renew(&mut self, newer: Lease) {
        let left = self.ttl.saturating_sub(newer.since - self.since);
        self.ttl = newer.ttl.max(left);
        self.since = newer.since;
    }
}

/// Allows `ports` of `address` to connections whose TLS SNI or `Host` is `server_name`.
pub struct NewPin<'a> {
    pub address: IpAddr,
    pub server_name: &'a HostName,
    /// What their traffic is attributed to.
    pub name: &'a ListedName,
    pub ports: OpenPorts,
    pub lease: Lease,
}

/// A server name that clients may ask one address for.
struct PinnedName {
    /// The name that the policy lists, which for a single-label name may be its expansion.
    listed_as: NameId,
    /// The name that was looked up, if it differs from `listed_as`.
    expansion: Option<HostName>,
    ports: OpenPorts,
    lease: Lease,
}

impl PinnedName {
    fn name(&self, listed_as: &HostName) -> ListedName {
        ListedName {
            asked: self.expansion.as_ref().unwrap_or(listed_as).clone(),
            listed_as: listed_as.clone(),
        }
    }
}

#[derive(Default)]
struct PinnedAddress {
    server_names: HashMap<HostName, PinnedName>,
    /// The ports of all its server names.
    ports: OpenPorts,
    /// What the kernel has for it.
    pin: Pin,
}

#[derive(Default)]
pub struct Pins {
    addresses: HashMap<IpAddr, PinnedAddress>,
    ids: HashMap<HostName, NameId>,
    names: HashMap<NameId, HostName>,
    last_id: u32,
    /// The number of server names, over all addresses.
    count: usize,
    /// Whether a pin was evicted from a full table since this flag was last cleared.
    pub has_evicted: bool,
}

impl Pins {
    /// Whether `host` resolved to `address`, and opens this port there.
    pub fn opens(&self, address: IpAddr, host: &str, protocol: Protocol, port: u16) -> bool {
        let pinned = self
            .addresses
            .get(&address)
            .and_then(|entry| entry.server_names.get(host));
        pinned.is_some_and(|pinned| pinned.ports.contains(protocol, port))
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
        let mut pinned = self.addresses.get(&address)?.server_names.values();
        let opener = pinned.find(|pinned| pinned.ports.contains(protocol, port))?;
        self.name(opener.listed_as)
    }

    /// Pairs `listed_as` with the name whose lookup returned `address`.
    pub fn listed_name(&self, address: IpAddr, listed_as: &HostName) -> ListedName {
        let pinned = self
            .addresses
            .get(&address)
            .and_then(|entry| entry.server_names.get(listed_as));
        pinned.map_or_else(|| listed_as.clone().into(), |pinned| pinned.name(listed_as))
    }

    /// Writes `new` to the kernel, unless the kernel has it already.
    pub fn pin(&mut self, tables: &mut Tables<impl Maps>, new: NewPin) -> Result<()> {
        let NewPin {
            address,
            server_name,
            name,
            ports,
            lease,
        } = new;
        if self.count >= tables.maps.pin_capacity() {
            self.evict(tables)?;
        }
        let id = self.id(&name.listed_as);
        let entry = self.addresses.entry(address).or_default();
        let mut pin = Pin {
            name: id,
            last_used: lease.since.as_nanos() as u64,
            ..entry.pin
        };
        match entry.server_names.get_mut(server_name) {
            Some(pinned) if pinned.listed_as == id && pinned.ports == ports => {
                pinned.lease.renew(lease);
            }
            _ => {
                tables.set_server_name(address, server_name, &ports, id)?;
                entry.ports.add(&ports);
                pin.class = tables.pin_class(&entry.ports)?;
                let pinned = PinnedName {
                    listed_as: id,
                    expansion: (name.asked != name.listed_as).then(|| name.asked.clone()),
                    ports,
                    lease,
                };
                if entry
                    .server_names
                    .insert(server_name.clone(), pinned)
                    .is_none()
                {
                    self.count += 1;
                }
            }
        }
        if (pin.class, pin.name) != (entry.pin.class, entry.pin.name) {
            tables.maps.set_pin(address.into(), pin)?;
            entry.pin = pin;
        }
        Ok(())
    }

    pub fn expire(&mut self, tables: &mut Tables<impl Maps>, now: Duration) -> Result<()> {
        self.revise(tables, |_, _, pinned, last_used| {
            (!pinned.lease.has_expired(last_used, now)).then(|| pinned.ports.clone())
        })
    }

    /// Removes the pins from the hosts file for which `keep` does not hold.
    pub fn retain_permanent(
        &mut self,
        tables: &mut Tables<impl Maps>,
        keep: impl Fn(IpAddr, &HostName) -> bool,
    ) -> Result<()> {
        self.revise(tables, |address, name, pinned, _| {
            (!pinned.lease.is_permanent() || keep(address, name)).then(|| pinned.ports.clone())
        })
    }

    /// Sets each pin's ports to what `decide` returns, and removes the pin if that is `None`.
    pub fn decide_again(
        &mut self,
        tables: &mut Tables<impl Maps>,
        decide: impl Fn(IpAddr, ListedName) -> Option<OpenPorts>,
    ) -> Result<()> {
        self.revise(tables, |address, listed_as, pinned, _| {
            decide(address, pinned.name(listed_as))
        })
    }

    /// Removes the least recently used pins, but none from the hosts file.
    fn evict(&mut self, tables: &mut Tables<impl Maps>) -> Result<()> {
        let recency = |pinned: &PinnedName, last_used: Duration| {
            (last_used.max(pinned.lease.since), pinned.lease.since)
        };
        let mut all = Vec::with_capacity(self.count);
        for (address, entry) in &self.addresses {
            let last_used = tables.last_used(*address);
            all.extend(
                entry
                    .server_names
                    .values()
                    .map(|pinned| recency(pinned, last_used)),
            );
        }
        let threshold = *all.select_nth_unstable(self.count / EVICTED_SHARE).1;
        self.has_evicted = true;
        self.revise(tables, |_, _, pinned, last_used| {
            (pinned.lease.is_permanent() || recency(pinned, last_used) > threshold)
                .then(|| pinned.ports.clone())
        })
    }

    /// Gives each server name the ports that `decide` returns, or removes it on `None`. `decide`
    /// gets the address, the listed name, the entry, and when the job last used the address.
    fn revise(
        &mut self,
        tables: &mut Tables<impl Maps>,
        decide: impl Fn(IpAddr, &HostName, &PinnedName, Duration) -> Option<OpenPorts>,
    ) -> Result<()> {
        for (&address, entry) in &mut self.addresses {
            let last_used = tables.last_used(address);
            let mut gone = Vec::new();
            entry.ports = OpenPorts::default();
            for (host, pinned) in &mut entry.server_names {
                let name = self.names.get(&pinned.listed_as).unwrap_or(host);
                let Some(ports) = decide(address, name, pinned, last_used) else {
                    gone.push(host.clone());
                    continue;
                };
                if ports != pinned.ports {
                    tables.set_server_name(address, host, &ports, pinned.listed_as)?;
                    pinned.ports = ports;
                }
                entry.ports.add(&pinned.ports);
            }
            for host in &gone {
                tables.remove_server_name(address, host)?;
                entry.server_names.remove(host);
                self.count -= 1;
            }
            let class = tables.pin_class(&entry.ports)?;
            match entry
                .server_names
                .values()
                .max_by_key(|pinned| pinned.lease.since)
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
        self.addresses
            .retain(|_, entry| !entry.server_names.is_empty());
        let server_names = self
            .addresses
            .values()
            .flat_map(|entry| entry.server_names.values());
        let in_use: HashSet<_> = server_names.map(|pinned| pinned.listed_as).collect();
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
