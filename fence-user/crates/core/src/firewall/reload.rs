//! Changes the policy of a running fence, and revokes the connections that it no longer allows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fence_common::table::PeerKey;

use super::maps::{Maps, peer_of};
use super::state::{Firewall, ports_to_pin};
use crate::decision::Destination;
use crate::policy::Policy;
use crate::receipt::Endpoint;

impl<M: Maps> Firewall<M> {
    /// Replaces the policy. `recorded` returns the host that a destination in use was attributed
    /// to.
    ///
    /// After a failure the maps may hold parts of both policies. Another call can still apply
    /// either.
    pub fn set_policy(
        &mut self,
        policy: Arc<Policy>,
        recorded: impl Fn(&PeerKey) -> Option<Endpoint>,
        now: Duration,
    ) -> Result<()> {
        let attributed = |firewall: &Self, key: &PeerKey| {
            recorded(key).unwrap_or_else(|| firewall.endpoint(key))
        };
        let peers = self.maps().peers().into_iter();
        let in_use: Vec<_> = peers.map(|key| (key, attributed(self, &key))).collect();

        self.set_ruleset(policy, self.ruleset.environment().clone())?;
        // Decide before updating the pins, while they still record which names resolved to each
        // address.
        let allowed: HashMap<_, _> = in_use
            .iter()
            .map(|(key, endpoint)| (bytemuck::bytes_of(key), self.still_allows(key, endpoint)))
            .collect();
        self.pins.decide_again(&mut self.tables, |address, name| {
            ports_to_pin(&self.ruleset, self.audit, address, &name)
        })?;
        self.pin_hosts_file(now)?;
        // Increment after updating the tables, so that any socket with the new generation was
        // checked against the new policy.
        self.control.generation += 1;
        self.tables.maps.set_control(self.control)?;
        if self.audit {
            return Ok(());
        }
        // Listed again, since the job may have connected somewhere while the tables changed.
        for key in self.maps().peers() {
            let known = allowed.get(bytemuck::bytes_of(&key)).copied();
            if !known.unwrap_or_else(|| self.still_allows(&key, &attributed(self, &key))) {
                self.revoke(key)?;
            }
        }
        Ok(())
    }

    /// Revokes the connections to `key`. One that gave no server name is attributed to the latest
    /// name of its address, but may have been meant for another. It stays open if a name that is
    /// still allowed opens its port on that address.
    fn revoke(&mut self, key: PeerKey) -> Result<()> {
        let Some(mut stats) = self.maps().peer_stats(&key) else {
            return Ok(());
        };
        let (address, protocol, port) = peer_of(&key);
        match self.pins.name_that_opens(address, protocol, port) {
            Some(_) => stats.named_valid_from = self.control.generation,
            None => stats.valid_from = self.control.generation,
        }
        self.tables.maps.set_peer_stats(key, stats)
    }

    /// Whether the new policy allows a destination in use. Checks the name's rules, not its pin,
    /// because a pin's expiry must not end a connection.
    fn still_allows(&self, key: &PeerKey, endpoint: &Endpoint) -> bool {
        let (address, protocol, port) = peer_of(key);
        let name = endpoint.host.as_ref().and_then(|host| host.parse().ok());
        let by_name =
            name.map(|name| Destination::resolved(self.pins.listed_name(address, &name), address));
        let mut destinations = by_name
            .into_iter()
            .chain([Destination::by_address(address)]);
        destinations.any(|destination| {
            self.ruleset
                .decide(&destination)
                .open
                .contains(protocol, port)
        })
    }
}
