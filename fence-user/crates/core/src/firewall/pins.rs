//! The addresses that listed names resolved to, each for the list whose process looked the name up.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use fence_common::lists::ListId;
use fence_common::table::{
    AddressKey, AllowedServerName, MAX_PINS, NameId, Pin, ServerNameKey, padded,
};

use super::lease::Lease;
use super::maps::Maps;
use super::names::Names;
use super::tables::Tables;
use crate::decision::{ListedName, OpenPorts};
use crate::net::Protocol;
use crate::policy::{HostName, Policy, Statement, Target, Term};
use crate::receipt::Mode;

/// When the table is full, the least recently used sixteenth of it is evicted.
const EVICTED_SHARE: usize = 16;
/// A lease that is renewed is written to the kernel no more often than this.
const LEASE_PRECISION: Duration = Duration::from_secs(60);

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

/// An address, for one list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub list: ListId,
    pub address: IpAddr,
}

/// Says that a name resolved to an address. The list's rules say which ports that opens.
#[derive(Clone)]
pub(super) struct Resolution {
    pub place: Place,
    /// What a connection's TLS SNI or `Host` may be.
    pub server_name: HostName,
    /// What its traffic is attributed to.
    pub name: ListedName,
    pub lease: Lease,
}

/// A server name that clients may ask one address for.
struct PinnedName {
    /// The name that the policy lists, which for a single-label name may be its expansion.
    listed_as: NameId,
    /// The name that was looked up, if it differs from `listed_as`.
    expansion: NameId,
    ports: OpenPorts,
    lease: Lease,
    /// The start of the lease that the kernel has.
    stored_since: Duration,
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
pub(super) struct Pins {
    addresses: HashMap<Place, PinnedAddress>,
    pub names: Names,
    /// The number of server names, over all addresses.
    count: usize,
    /// Whether a pin was evicted from a full table since this flag was last cleared.
    pub has_evicted: bool,
}

impl Pins {
    /// Whether `host` resolved to `place`, and opens this port there.
    pub fn opens(&self, place: Place, host: &str, protocol: Protocol, port: u16) -> bool {
        let pinned = self.pinned(place, host);
        pinned.is_some_and(|pinned| pinned.ports.contains(protocol, port))
    }

    pub fn contains(&self, place: Place) -> bool {
        self.addresses.contains_key(&place)
    }

    /// A name that opens this port of `place`.
    pub fn name_that_opens(
        &self,
        place: Place,
        protocol: Protocol,
        port: u16,
    ) -> Option<&HostName> {
        let mut pinned = self.addresses.get(&place)?.server_names.values();
        let opener = pinned.find(|pinned| pinned.ports.contains(protocol, port))?;
        self.names.get(opener.listed_as)
    }

    /// Pairs `listed_as` with the name whose lookup returned `place`.
    pub fn listed_name(&self, place: Place, listed_as: &HostName) -> ListedName {
        match self.pinned(place, listed_as.as_str()) {
            Some(pinned) => pinned.name(listed_as, &self.names),
            None => listed_as.clone().into(),
        }
    }

    fn pinned(&self, place: Place, host: &str) -> Option<&PinnedName> {
        self.addresses.get(&place)?.server_names.get(host)
    }

    /// All that has been looked up, as opposed to read from the hosts file.
    pub fn resolutions(&self) -> Vec<Resolution> {
        let mut all = Vec::new();
        for (&place, entry) in &self.addresses {
            for (host, pinned) in &entry.server_names {
                if !pinned.lease.is_permanent() {
                    all.push(pinned.resolution(place, host, &self.names));
                }
            }
        }
        all
    }

    /// Opens `ports` for `new` in the kernel, unless the kernel has that already.
    pub fn pin(
        &mut self,
        tables: &mut Tables<impl Maps>,
        new: &Resolution,
        ports: OpenPorts,
    ) -> Result<()> {
        let Resolution {
            place,
            server_name,
            name,
            lease,
        } = new;
        if self.count >= tables.maps.pin_capacity() {
            self.evict(tables)?;
        }
        let id = self.names.id(&name.listed_as, &mut tables.maps)?;
        let mut expansion = NameId::NONE;
        if name.asked != name.listed_as {
            expansion = self.names.id(&name.asked, &mut tables.maps)?;
        }
        let entry = self.addresses.entry(*place).or_default();
        let mut pin = Pin {
            name: id,
            last_used: lease.since.as_nanos() as u64,
            ..entry.pin
        };
        match entry.server_names.get_mut(server_name) {
            Some(pinned) if pinned.listed_as == id && pinned.ports == ports => {
                pinned.lease.renew(*lease);
                if pinned.lease.since > pinned.stored_since + LEASE_PRECISION {
                    pinned.store(tables, *place, server_name)?;
                }
            }
            _ => {
                let mut pinned = PinnedName {
                    listed_as: id,
                    expansion,
                    ports,
                    lease: *lease,
                    stored_since: lease.since,
                };
                pinned.store(tables, *place, server_name)?;
                entry.ports.add(&pinned.ports);
                pin.class = tables.pin_class(&entry.ports)?;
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
            tables.maps.set_pin(place.key(), pin)?;
            entry.pin = pin;
        }
        Ok(())
    }

    pub fn expire(&mut self, tables: &mut Tables<impl Maps>, now: Duration) -> Result<()> {
        self.retain(tables, |pinned, last_used| {
            !pinned.lease.has_expired(last_used, now)
        })
    }

    /// Removes the pins from the hosts file for which `keep` does not hold.
    pub fn retain_permanent(
        &mut self,
        tables: &mut Tables<impl Maps>,
        keep: impl Fn(IpAddr, &HostName) -> bool,
    ) -> Result<()> {
        self.retain(tables, |pinned, _| {
            !pinned.lease.is_permanent() || keep(pinned.place.address, &pinned.name.listed_as)
        })
    }

    pub fn retain_lists(
        &mut self,
        tables: &mut Tables<impl Maps>,
        keep: impl Fn(ListId) -> bool,
    ) -> Result<()> {
        if self.addresses.keys().all(|place| keep(place.list)) {
            return Ok(());
        }
        self.retain(tables, |pinned, _| keep(pinned.place.list))
    }

    /// Sets each pin's ports to what `decide` returns, and removes the pin if that is `None`.
    pub fn decide_again(
        &mut self,
        tables: &mut Tables<impl Maps>,
        decide: impl Fn(&Resolution) -> Option<OpenPorts>,
    ) -> Result<()> {
        self.revise(tables, |pinned, _, _| decide(pinned))
    }

    /// Removes the least recently used pins, but none from the hosts file.
    fn evict(&mut self, tables: &mut Tables<impl Maps>) -> Result<()> {
        let recency = |lease: Lease, last_used: Duration| (last_used.max(lease.since), lease.since);
        let mut all = Vec::with_capacity(self.count);
        for (place, entry) in &self.addresses {
            let last_used = place.last_used(&tables.maps);
            let names = entry.server_names.values();
            all.extend(names.map(|pinned| recency(pinned.lease, last_used)));
        }
        let threshold = *all.select_nth_unstable(self.count / EVICTED_SHARE).1;
        self.has_evicted = true;
        self.retain(tables, |pinned, last_used| {
            pinned.lease.is_permanent() || recency(pinned.lease, last_used) > threshold
        })
    }

    fn retain(
        &mut self,
        tables: &mut Tables<impl Maps>,
        keep: impl Fn(&Resolution, Duration) -> bool,
    ) -> Result<()> {
        self.revise(tables, |pinned, ports, last_used| {
            keep(pinned, last_used).then(|| ports.clone())
        })
    }

    /// Gives each server name the ports that `decide` returns, or removes it on `None`. `decide`
    /// gets the pin, its ports, and when the job last used the address.
    fn revise(
        &mut self,
        tables: &mut Tables<impl Maps>,
        decide: impl Fn(&Resolution, &OpenPorts, Duration) -> Option<OpenPorts>,
    ) -> Result<()> {
        for (&place, entry) in &mut self.addresses {
            let last_used = place.last_used(&tables.maps);
            let mut gone = Vec::new();
            entry.ports = OpenPorts::default();
            for (host, pinned) in &mut entry.server_names {
                let resolution = pinned.resolution(place, host, &self.names);
                let Some(ports) = decide(&resolution, &pinned.ports, last_used) else {
                    gone.push(host.clone());
                    continue;
                };
                if ports != pinned.ports {
                    let before = std::mem::replace(&mut pinned.ports, ports);
                    let stored = pinned.store(tables, place, host);
                    stored.inspect_err(|_| pinned.ports = before)?;
                }
                entry.ports.add(&pinned.ports);
            }
            for host in &gone {
                tables.maps.remove_server_name(place.server_name(host))?;
                entry.server_names.remove(host);
                self.count -= 1;
            }
            let class = tables.pin_class(&entry.ports)?;
            match entry
                .server_names
                .values()
                .max_by_key(|pinned| pinned.lease.since)
            {
                None => tables.maps.remove_pin(place.key())?,
                Some(latest) if class != entry.pin.class || !gone.is_empty() => {
                    entry.pin = Pin {
                        class,
                        name: latest.listed_as,
                        last_used: last_used.as_nanos() as u64,
                    };
                    tables.maps.set_pin(place.key(), entry.pin)?;
                }
                Some(_) => {}
            }
        }
        self.addresses
            .retain(|_, entry| !entry.server_names.is_empty());
        self.forget_unused_names(&mut tables.maps)
    }

    /// A connection can outlive its pin, and a reload judges it by its name.
    fn forget_unused_names(&mut self, maps: &mut impl Maps) -> Result<()> {
        let mut in_use: HashSet<_> = maps.peers().iter().map(|peer| peer.name).collect();
        for entry in self.addresses.values() {
            let names = entry.server_names.values();
            in_use.extend(names.flat_map(|pinned| [pinned.listed_as, pinned.expansion]));
        }
        self.names.retain(&in_use, maps)
    }
}

impl PinnedName {
    fn name(&self, listed_as: &HostName, names: &Names) -> ListedName {
        ListedName {
            asked: names.get(self.expansion).unwrap_or(listed_as).clone(),
            listed_as: listed_as.clone(),
        }
    }

    fn resolution(&self, place: Place, host: &HostName, names: &Names) -> Resolution {
        Resolution {
            place,
            server_name: host.clone(),
            name: self.name(names.get(self.listed_as).unwrap_or(host), names),
            lease: self.lease,
        }
    }

    /// Lets connections to `place` whose TLS SNI or `Host` is `host` use its ports.
    fn store(
        &mut self,
        tables: &mut Tables<impl Maps>,
        place: Place,
        host: &HostName,
    ) -> Result<()> {
        let allowed = AllowedServerName {
            class: tables.pin_class(&self.ports)?,
            name: self.listed_as,
            asked: self.expansion,
            ttl: self.lease.ttl.as_secs().try_into().unwrap_or(u32::MAX),
            since: self.lease.since.as_nanos() as u64,
        };
        self.stored_since = self.lease.since;
        tables
            .maps
            .set_server_name(place.server_name(host), allowed)
    }
}

impl Place {
    fn key(self) -> AddressKey {
        AddressKey::new(self.list, &self.address.into())
    }

    fn server_name(self, host: &HostName) -> ServerNameKey {
        ServerNameKey {
            address: self.address.into(),
            name: padded(host.as_str().as_bytes()),
            list: self.list,
            zero: 0,
        }
    }

    /// When the job last connected or sent there.
    fn last_used(self, maps: &impl Maps) -> Duration {
        Duration::from_nanos(maps.pin(self.key()).map_or(0, |pin| pin.last_used))
    }
}
