//! Changes the policy of a running fence, and revokes the connections that it no longer allows. An
//! attachment that takes over from another does the same.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fence_common::lists::ListId;
use fence_common::table::{NameId, PeerKey};

use super::lists::List;
use super::maps::{Maps, peer_of};
use super::pins::{Place, Resolution};
use super::state::{Firewall, ports_to_pin};
use crate::decision::{Destination, ListedName};
use crate::net::Protocol;
use crate::policy::{HostName, Policy, Rule, Statement, Target, Term};
use crate::receipt::Origin;

/// What the record knows of a destination in use.
#[derive(Default)]
pub struct PeerInUse {
    /// The name that its traffic is attributed to.
    pub host: Option<HostName>,
    /// As for [`Firewall::list_of`].
    pub origin: Option<Origin>,
}

/// Says what is known of a destination in use, or `None` if the fence no longer covers its clients.
pub trait Describe: FnMut(&PeerKey) -> Option<PeerInUse> {}

impl<F: FnMut(&PeerKey) -> Option<PeerInUse>> Describe for F {}

/// A destination in use, and the list that judges it.
struct Judged {
    key: PeerKey,
    list: ListId,
    name: Option<ListedName>,
}

impl<M: Maps> Firewall<M> {
    /// Replaces the policy.
    ///
    /// After a failure the maps may hold parts of both policies. Another call can still apply
    /// either.
    pub fn set_policy(
        &mut self,
        policy: Arc<Policy>,
        mut describe: impl Describe,
        now: Duration,
    ) -> Result<()> {
        let plan = self.plan(&policy)?;
        // Before the pins change, while they still record which names resolved to each address.
        let names: HashMap<_, _> = self
            .judged(&mut describe)
            .into_iter()
            .map(|peer| (Vec::from(bytemuck::bytes_of(&peer.key)), peer.name))
            .collect();
        let resolutions = self.pins.resolutions();

        self.policy = policy;
        self.add_planned(&plan)?;
        self.pins.decide_again(&mut self.tables, |pinned| {
            ports_to_pin(&self.lists, self.audit, pinned)
        })?;
        self.follow_moved_origins(&resolutions, &mut describe)?;
        self.pin_hosts_file(now)?;
        // Increment after updating the tables, so that any socket with the new generation was
        // checked against the new policy.
        self.control.generation += 1;
        self.tables.maps.set_control(self.control)?;
        self.remove_unplanned(&plan)?;

        // Listed again, since the job may have connected somewhere while the tables changed.
        for mut peer in self.judged(&mut describe) {
            if let Some(name) = names.get(bytemuck::bytes_of(&peer.key)) {
                peer.name.clone_from(name);
            }
            self.revoke_unless_allowed(&peer)?;
        }
        Ok(())
    }

    /// Opens the addresses that the last attachment had pinned, as far as this policy allows. Call it
    /// once the containers have their lists, and before the programs are attached.
    pub fn take_over(&mut self, mut describe: impl Describe) -> Result<()> {
        let mut inherited = std::mem::take(&mut self.inherited);
        // Traffic is attributed to the name pinned last.
        inherited.sort_by_key(|resolution| resolution.lease.since);
        for resolution in &inherited {
            self.pin(resolution)?;
        }
        self.follow_moved_origins(&inherited, &mut describe)
    }

    /// Revokes the connections from before the attachment that its policy does not allow.
    pub fn revoke_unlisted(&mut self, mut describe: impl Describe) -> Result<()> {
        let peers = self.judged(&mut describe);
        peers
            .iter()
            .try_for_each(|it| self.revoke_unless_allowed(it))
    }

    fn judged(&self, describe: &mut impl Describe) -> Vec<Judged> {
        let judge = |key: PeerKey| {
            let PeerInUse { host, origin } = describe(&key)?;
            let list = self.list(self.list_of(origin.as_ref()));
            let host = host.or_else(|| list.host_of(&key));
            let place = list.place(key.target.address.into());
            Some(Judged {
                key,
                list: list.id,
                name: host.map(|host| self.pins.listed_name(place, &host)),
            })
        };
        self.maps().peers().into_iter().filter_map(judge).collect()
    }

    /// An origin that has another list now may still have the addresses that it looked up under the
    /// old one. So its new list gets the pins of each name that it has used.
    fn follow_moved_origins(
        &mut self,
        resolutions: &[Resolution],
        describe: &mut impl Describe,
    ) -> Result<()> {
        let mut lacking: HashMap<HostName, HashSet<ListId>> = HashMap::new();
        for Judged { key, list, name } in self.judged(describe) {
            let address = key.target.address.into();
            if let Some(name) = name
                && !self.pins.contains(Place { list, address })
            {
                lacking.entry(name.listed_as).or_default().insert(list);
            }
        }
        for resolution in resolutions {
            for &list in lacking
                .get(&resolution.name.listed_as)
                .into_iter()
                .flatten()
            {
                let mut copy = resolution.clone();
                copy.place.list = list;
                self.pin(&copy)?;
            }
        }
        Ok(())
    }

    /// A connection that gave no server name is attributed to the latest name of its address, but
    /// may have been meant for another. It stays open if a name that is still allowed opens its port
    /// on that address.
    fn revoke_unless_allowed(&mut self, peer: &Judged) -> Result<()> {
        let list = self.list(peer.list);
        if list.audit || list.allows_open_connection(&peer.key, peer.name.clone()) {
            return Ok(());
        }
        let Some(mut stats) = self.maps().peer_stats(&peer.key) else {
            return Ok(());
        };
        let (address, protocol, port) = peer_of(&peer.key);
        match self
            .pins
            .name_that_opens(list.place(address), protocol, port)
        {
            Some(_) => stats.named_valid_from = self.control.generation,
            None => stats.valid_from = self.control.generation,
        }
        self.tables.maps.set_peer_stats(peer.key, stats)
    }
}

impl List<'_> {
    /// Whether this list allows a destination in use. Checks the name's rules, not its pin, because a
    /// pin's expiry must not end a connection.
    pub fn allows_open_connection(&self, key: &PeerKey, name: Option<ListedName>) -> bool {
        let (address, protocol, port) = peer_of(key);
        let opens = |destination| {
            self.ruleset
                .decide(&destination)
                .open
                .contains(protocol, port)
        };
        let is_unseen = key.name == NameId::UNSEEN && name.is_none();
        opens(Destination::by_address(address))
            || name.is_some_and(|name| opens(Destination::resolved(name, address)))
            || is_unseen && self.has_wildcard_for(key)
    }

    /// The names that rules spell out for this port. A connection whose lookup nobody saw may be to one.
    pub fn exact_names(&self, protocol: Protocol, port: u16) -> impl Iterator<Item = &HostName> {
        self.rules_for(protocol, port)
            .filter_map(|rule| match &rule.target {
                Target::Name(name) if !name.is_localhost() => Some(name),
                _ => None,
            })
    }

    /// Whether some name under a wildcard would open `key`, if it resolved to that address.
    pub fn has_wildcard_for(&self, key: &PeerKey) -> bool {
        let (address, protocol, port) = peer_of(key);
        let is_wildcard =
            |rule: &&Rule| !matches!(rule.target, Target::Name(_) | Target::Network(_));
        self.rules_for(protocol, port)
            .filter(is_wildcard)
            .any(|rule| {
                self.ruleset
                    .could_open(rule, address)
                    .contains(protocol, port)
            })
    }

    fn rules_for(&self, protocol: Protocol, port: u16) -> impl Iterator<Item = &Rule> {
        let statements = self.ruleset.policy().statements().iter();
        statements.filter_map(move |Statement { term, .. }| match term {
            Term::Allow(rule) if rule.opens().contains(protocol, port) => Some(rule),
            _ => None,
        })
    }
}
