//! What an engine says about one container.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use fence_core::receipt::Origin;
use fence_helper::inspector::{ContainerId, Inspector};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// An engine answers only once the container has started.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 1 << 20;
/// On these, an engine resolves no names.
const DEFAULT_NETWORKS: [&str; 2] = ["bridge", "podman"];
const PODMAN_DOMAIN: &str = "dns.podman";

#[derive(Deserialize)]
pub(super) struct Inspection {
    name: String,
    image: String,
    networks: Option<BTreeMap<String, Membership>>,
}

#[derive(Deserialize)]
struct Membership {
    #[serde(rename = "IPAddress", default)]
    v4: String,
    #[serde(rename = "GlobalIPv6Address", default)]
    v6: String,
    #[serde(rename = "Aliases")]
    aliases: Option<Vec<String>>,
    #[serde(rename = "DNSNames")]
    names: Option<Vec<String>>,
}

impl Inspection {
    pub async fn of(id: &ContainerId, inspector: &Inspector) -> Result<Self> {
        let mut output = Receiver::from_owned_fd(inspector.inspect(id)?)?.take(MAX_BYTES);
        let mut json = Vec::new();
        tokio::time::timeout(TIMEOUT, output.read_to_end(&mut json)).await??;
        Ok(serde_json::from_slice(&json)?)
    }

    pub fn origin(&self) -> Origin {
        Origin {
            container: Some(self.name().into()),
            image: Some(self.image.clone()),
            ..Origin::default()
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.networks().flat_map(|(_, it)| it.addresses())
    }

    /// This container's addresses, if `asker` knows it as `name`.
    pub fn addresses_for(&self, name: &str, asker: &Self) -> Vec<IpAddr> {
        // One that shares another container's namespace lists no networks of its own.
        let is_shared = |network: &String| {
            asker.networks().next().is_none() || asker.networks().any(|it| it.0 == network)
        };
        let is_named = |(network, it): &(&String, &Membership)| {
            let own = (!DEFAULT_NETWORKS.contains(&network.as_str())).then(|| self.name());
            let names = it.aliases.iter().chain(&it.names).flatten();
            let is_it = |known: &str| {
                [
                    known.into(),
                    format!("{known}.{network}"),
                    format!("{known}.{PODMAN_DOMAIN}"),
                ]
                .iter()
                .any(|full| full.eq_ignore_ascii_case(name))
            };
            is_shared(network) && names.map(String::as_str).chain(own).any(is_it)
        };
        let named = self.networks().filter(is_named);
        named.flat_map(|(_, it)| it.addresses()).collect()
    }

    fn name(&self) -> &str {
        self.name.trim_start_matches('/')
    }

    fn networks(&self) -> impl Iterator<Item = (&String, &Membership)> {
        self.networks.iter().flatten()
    }
}

impl Membership {
    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        [&self.v4, &self.v6].into_iter().flat_map(|it| it.parse())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn on(network: &str) -> Inspection {
        let networks =
            json!({ network: { "IPAddress": "10.0.0.2", "Aliases": ["db"], "DNSNames": null } });
        serde_json::from_value(json!({ "name": "/App_db_1", "image": "pg", "networks": networks }))
            .unwrap()
    }

    #[test]
    fn a_container_is_known_by_its_names_only_on_a_shared_network() {
        let finds = |name, asker| !on("back").addresses_for(name, &on(asker)).is_empty();
        for name in ["db", "app_db_1", "db.back", "db.dns.podman"] {
            assert!(finds(name, "back") && !finds(name, "front"), "{name}");
        }
        assert!(!finds("db.example.com", "back") && !finds("x.db", "back"));
    }
}
