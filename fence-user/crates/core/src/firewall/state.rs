//! Keeps the kernel's maps in step with the policy and the host.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fence_common::coverage::CgroupId;
use fence_common::lists::{ListId, StepKey};
use fence_common::table::{Access, Control};
use ipnet::IpNet;
use lru::LruCache;

use super::inherited::Inherited;
use super::lease::Lease;
use super::maps::Maps;
use super::names::Names;
use super::pins::{Pins, Place, Resolution};
use super::srv::ServiceTargets;
use super::tables::Tables;
use crate::decision::{Destination, Environment, HostsFile, OpenPorts, Ruleset, SearchList};
use crate::policy::{HostName, Policy};
use crate::receipt::Origin;

const CACHED_ORIGINS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// What is fixed for the whole run.
pub struct Settings {
    pub audit: bool,
    /// Whether direct connections that leave this host are refused.
    pub proxy_only: bool,
    /// Whether `origins` applies, as it does under `fence attach`.
    pub follows_origins: bool,
    /// Where fence's resolver listens. The other fields are filled in here.
    pub control: Control,
}

/// The state behind the kernel's maps. Every `now` is `CLOCK_MONOTONIC`, as in the eBPF programs.
pub struct Firewall<M> {
    pub(super) policy: Arc<Policy>,
    pub(super) environment: Environment,
    pub(super) audit: bool,
    pub(super) follows_origins: bool,
    pub(super) lists: HashMap<ListId, ListState>,
    /// A cache, since matching an origin takes every pattern.
    pub(super) lists_by_origin: RefCell<LruCache<Origin, ListId>>,
    pub(super) needs_container_names: bool,
    /// The keys of the matcher that the kernel has.
    pub(super) steps: HashSet<StepKey>,
    /// By the cgroup that the engine made.
    pub(super) containers: HashMap<CgroupId, Option<Origin>>,
    pub(super) tables: Tables<M>,
    pub(super) pins: Pins,
    /// The pins of the last attachment, until [`Self::take_over`].
    pub(super) inherited: Vec<Resolution>,
    pub(super) hosts: HostsFile,
    pub(super) control: Control,
    /// Goes up when an SRV record names a new target.
    pub(super) service_version: u32,
}

/// What a [`Firewall`] keeps for one list.
pub(super) struct ListState {
    pub ruleset: Ruleset,
    pub service_targets: ServiceTargets,
}

impl<M: Maps> Firewall<M> {
    /// Fills `maps`.
    pub fn new(
        maps: M,
        ruleset: &Ruleset,
        settings: Settings,
        hosts: HostsFile,
        inherited: Inherited,
        now: Duration,
    ) -> Result<Self> {
        let policy = ruleset.policy();
        let mut tables = Tables::new(maps, settings.proxy_only);
        let control = Control {
            generation: inherited.generation + 1,
            listen: tables.class(&[(policy.listen(), Access::OPEN)])?,
            ..settings.control
        };
        let mut pins = Pins::default();
        pins.names = Names::inherited(&inherited.names);
        let mut firewall = Self {
            policy: Arc::clone(policy),
            environment: ruleset.environment().clone(),
            audit: settings.audit,
            follows_origins: settings.follows_origins,
            lists: HashMap::new(),
            lists_by_origin: LruCache::sparse(CACHED_ORIGINS).into(),
            needs_container_names: false,
            steps: HashSet::new(),
            containers: HashMap::new(),
            tables,
            pins,
            inherited: inherited.resolutions,
            hosts,
            control,
            service_version: 0,
        };
        firewall.add_planned(&firewall.plan(policy)?)?;
        firewall.tables.maps.set_control(firewall.control)?;
        firewall.pin_hosts_file(now)?;
        Ok(firewall)
    }

    /// The whole policy, with its `origins`.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// That of the shared list.
    pub fn ruleset(&self) -> &Ruleset {
        self.shared().ruleset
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
        self.control.generation.wrapping_add(self.service_version)
    }

    /// Notes how many of the denials that the kernel could not deliver are on record.
    pub fn set_losses_recorded(&mut self, count: u64) -> Result<()> {
        self.control.losses_recorded = count;
        self.tables.maps.set_control(self.control)
    }

    /// Applies a change to `resolv.conf`.
    pub fn set_resolvers(&mut self, servers: &[IpAddr], search: SearchList) -> Result<()> {
        for list in self.lists.values_mut() {
            list.ruleset.set_search_list(search.clone());
        }
        self.environment.search = search;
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
        let has_changed = own != self.environment.own;
        if has_changed {
            self.change_environment(|environment| environment.own = own)?;
        }
        Ok(has_changed)
    }

    /// Sets the addresses of the covered containers.
    pub fn set_containers(&mut self, containers: Vec<IpNet>) -> Result<()> {
        if containers == self.environment.containers {
            return Ok(());
        }
        self.change_environment(|environment| environment.containers = containers)
    }

    /// If `name` is an upstream proxy's and has new `addresses`, blocks them before the job can use
    /// them.
    pub fn block_if_proxy(&mut self, name: &HostName, addresses: &[IpAddr]) -> Result<()> {
        let proxies = &self.environment.proxies;
        if !proxies.has_moved(name, addresses) {
            return Ok(());
        }
        self.change_environment(|environment| environment.proxies.add_addresses(name, addresses))
    }

    /// Closes the `addresses` of a route's server `name` to the rules for networks.
    pub fn add_route_addresses(&mut self, name: &HostName, addresses: &[IpAddr]) -> Result<()> {
        let known = &self.environment.route_addresses;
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
        change(&mut self.environment);
        for id in Vec::from_iter(self.lists.keys().copied()) {
            self.set_list(id, Arc::clone(self.lists[&id].ruleset.policy()))?;
        }
        Ok(())
    }

    /// Pins the listed names of the hosts file, which the job resolves without a query.
    pub(super) fn pin_hosts_file(&mut self, now: Duration) -> Result<()> {
        let lease = Lease {
            since: now,
            ttl: Duration::MAX,
        };
        let mut resolutions = Vec::new();
        for (&address, names) in &self.hosts.0 {
            // Block lists put many thousands of names on loopback, which no pin opens.
            if self.ruleset().network(address).local {
                continue;
            }
            // Traffic is attributed to the name pinned last, so pin the first name of a line last.
            for host in names.iter().rev().filter(|name| !name.is_localhost()) {
                resolutions.extend(self.lists.keys().map(|&list| Resolution {
                    place: Place { list, address },
                    server_name: host.clone(),
                    name: host.clone().into(),
                    lease,
                }));
            }
        }
        resolutions.iter().try_for_each(|it| self.pin(it))
    }

    /// Opens as much for `resolution` as its list allows.
    pub(super) fn pin(&mut self, resolution: &Resolution) -> Result<()> {
        match ports_to_pin(&self.lists, self.audit, resolution) {
            Some(ports) => self.pins.pin(&mut self.tables, resolution, ports),
            None => Ok(()),
        }
    }
}

/// The ports that a name opens on an address that it resolved to, or `None` to leave it unpinned.
/// An audit pins a refused address with no ports, so that connections to it are reported by name.
pub(super) fn ports_to_pin(
    lists: &HashMap<ListId, ListState>,
    audit: bool,
    resolution: &Resolution,
) -> Option<OpenPorts> {
    let Place { list, address } = resolution.place;
    let ruleset = &lists.get(&list)?.ruleset;
    // A name that resolves to loopback needs no pin: the rules for `localhost` apply.
    if ruleset.is_localhost(address) {
        return None;
    }
    let destination = Destination::resolved(resolution.name.clone(), address);
    let open = ruleset.decide(&destination).open;
    (audit || list.is_audited() || open != OpenPorts::default()).then_some(open)
}
