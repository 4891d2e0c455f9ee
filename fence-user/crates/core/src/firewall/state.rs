//! Keeps the kernel's maps in step with the policy and the host.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fence_common::table::{Access, Control};
use ipnet::IpNet;

use super::maps::Maps;
use super::pins::{Lease, NewPin, Pins};
use super::srv::ServiceTargets;
use super::tables::Tables;
use crate::decision::{
    Destination, Environment, HostsFile, ListedName, OpenPorts, Ruleset, SearchList,
};
use crate::policy::{HostName, Policy};

/// What is fixed for the whole run.
pub struct Settings {
    pub audit: bool,
    /// Whether direct connections that leave this host are refused.
    pub proxy_only: bool,
    /// Where fence's resolver listens. The other fields are filled in here.
    pub control: Control,
}

/// The state behind the kernel's maps. Every `now` is `CLOCK_MONOTONIC`, as in the eBPF programs.
pub struct Firewall<M> {
    pub(super) ruleset: Ruleset,
    pub(super) audit: bool,
    pub(super) tables: Tables<M>,
    pub(super) pins: Pins,
    pub(super) hosts: HostsFile,
    pub(super) control: Control,
    pub(super) service_targets: ServiceTargets,
}

impl<M: Maps> Firewall<M> {
    /// Fills `maps`.
    pub fn new(
        maps: M,
        ruleset: Ruleset,
        settings: Settings,
        hosts: HostsFile,
        now: Duration,
    ) -> Result<Self> {
        let mut tables = Tables::new(maps, settings.proxy_only);
        let control = Control {
            generation: 1,
            listen: tables.class(&[(ruleset.policy().listen(), Access::OPEN)])?,
            ..settings.control
        };
        tables.set_networks(&ruleset)?;
        tables.maps.set_control(control)?;
        let mut firewall = Self {
            ruleset,
            audit: settings.audit,
            tables,
            pins: Pins::default(),
            hosts,
            control,
            service_targets: ServiceTargets::new(),
        };
        firewall.pin_hosts_file(now)?;
        Ok(firewall)
    }

    pub fn ruleset(&self) -> &Ruleset {
        &self.ruleset
    }

    pub fn is_audit(&self) -> bool {
        self.audit
    }

    pub fn maps(&self) -> &M {
        &self.tables.maps
    }

    pub fn maps_mut(&mut self) -> &mut M {
        &mut self.tables.maps
    }

    /// A number that changes whenever the decision on a lookup may have changed.
    pub fn generation(&self) -> u32 {
        self.control
            .generation
            .wrapping_add(self.service_targets.version)
    }

    /// Applies a change to `resolv.conf`.
    pub fn set_resolvers(&mut self, servers: &[IpAddr], search: SearchList) -> Result<()> {
        self.ruleset.set_search_list(search);
        let slots = self.control.name_servers.iter_mut();
        for (slot, server) in slots.zip(servers.iter().cycle()) {
            *slot = (*server).into();
        }
        self.tables.maps.set_control(self.control)
    }

    /// Applies a change to the hosts file. Open connections stay open, as when a pin expires.
    pub fn set_hosts(&mut self, hosts: HostsFile, now: Duration) -> Result<()> {
        let is_listed = |address, name: &HostName| {
            hosts
                .0
                .get(&address)
                .is_some_and(|names| names.contains(name))
        };
        self.pins.retain_permanent(&mut self.tables, is_listed)?;
        self.hosts = hosts;
        self.pin_hosts_file(now)
    }

    /// Updates this host's addresses, and returns whether they changed.
    pub fn set_own_addresses(&mut self, own: Vec<IpNet>) -> Result<bool> {
        let has_changed = own != self.ruleset.environment().own;
        if has_changed {
            self.change_environment(|environment| environment.own = own)?;
        }
        Ok(has_changed)
    }

    /// Sets the addresses of the covered containers.
    pub fn set_containers(&mut self, containers: Vec<IpNet>) -> Result<()> {
        if containers == self.ruleset.environment().containers {
            return Ok(());
        }
        self.change_environment(|environment| environment.containers = containers)
    }

    /// If `name` is an upstream proxy's and has new `addresses`, blocks them before the job can use
    /// them.
    pub fn block_if_proxy(&mut self, name: &HostName, addresses: &[IpAddr]) -> Result<()> {
        let proxies = &self.ruleset.environment().proxies;
        if !proxies.has_moved(name, addresses) {
            return Ok(());
        }
        self.change_environment(|environment| environment.proxies.add_addresses(name, addresses))
    }

    /// Closes the `addresses` of a route's server `name` to the rules for networks.
    pub fn add_route_addresses(&mut self, name: &HostName, addresses: &[IpAddr]) -> Result<()> {
        let known = &self.ruleset.environment().route_addresses;
        let found = addresses.iter().map(|address| (name.clone(), *address));
        let new = Vec::from_iter(found.filter(|entry| !known.contains(entry)));
        if new.is_empty() {
            return Ok(());
        }
        self.change_environment(|environment| environment.route_addresses.extend(new))
    }

    pub fn expire_pins(&mut self, now: Duration) -> Result<()> {
        self.pins.expire(&mut self.tables, now)
    }

    /// Whether a pin was evicted from a full table since the last call.
    pub fn take_eviction(&mut self) -> bool {
        std::mem::take(&mut self.pins.has_evicted)
    }

    fn change_environment(&mut self, change: impl FnOnce(&mut Environment)) -> Result<()> {
        let mut environment = self.ruleset.environment().clone();
        change(&mut environment);
        self.set_ruleset(Arc::clone(self.ruleset.policy()), environment)
    }

    pub(super) fn set_ruleset(
        &mut self,
        policy: Arc<Policy>,
        environment: Environment,
    ) -> Result<()> {
        self.ruleset = Ruleset::new(policy, environment);
        self.tables.set_networks(&self.ruleset)
    }

    /// Pins the listed names of the hosts file, which the job resolves without a query.
    pub(super) fn pin_hosts_file(&mut self, now: Duration) -> Result<()> {
        let lease = Lease {
            since: now,
            ttl: Duration::MAX,
        };
        for (&address, names) in &self.hosts.0 {
            // Block lists put many thousands of names on loopback, which no pin opens.
            if self.ruleset.network(address).local {
                continue;
            }
            // Traffic is attributed to the name pinned last, so pin the first name of a line last.
            for host in names.iter().rev().filter(|name| !name.is_localhost()) {
                let name = ListedName::from(host.clone());
                if let Some(ports) = ports_to_pin(&self.ruleset, self.audit, address, &name) {
                    let pin = NewPin {
                        address,
                        server_name: host,
                        name: &name,
                        ports,
                        lease,
                    };
                    self.pins.pin(&mut self.tables, pin)?;
                }
            }
        }
        Ok(())
    }
}

/// The ports that `name` opens on an address that it resolved to, or `None` to leave it unpinned.
/// An audit pins a refused address with no ports, so that connections to it are reported by name.
pub(super) fn ports_to_pin(
    ruleset: &Ruleset,
    audit: bool,
    address: IpAddr,
    name: &ListedName,
) -> Option<OpenPorts> {
    // A name that resolves to loopback needs no pin: the rules for `localhost` apply.
    if ruleset.is_localhost(address) {
        return None;
    }
    let open = ruleset
        .decide(&Destination::resolved(name.clone(), address))
        .open;
    (audit || open != OpenPorts::default()).then_some(open)
}
