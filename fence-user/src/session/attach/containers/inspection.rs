//! What an engine says about one container.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use fence_common::engines::EngineFacts;
use fence_core::receipt::Origin;
use fence_wire::inspector::ContainerId;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::os::inspector::Inspector;

/// An engine answers only once the container has started.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
pub(super) struct Inspection {
    name: String,
    image: String,
    networks: Option<BTreeMap<String, Membership>>,
}

/// A container's addresses and names on one network.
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
        let mut output = Receiver::from_owned_fd(inspector.inspect(id).await?)?.take(MAX_BYTES);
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
        let mut addresses = Vec::new();
        for (network, membership) in self.networks() {
            let mut names = self.names_on(network, membership);
            if asker.is_on(network) && names.any(|known| is_form_of(name, known, network)) {
                addresses.extend(membership.addresses());
            }
        }
        addresses
    }

    /// A container that shares another's namespace lists no networks, and may be on any.
    fn is_on(&self, network: &str) -> bool {
        self.networks().next().is_none() || self.networks().any(|(own, _)| own == network)
    }

    fn names_on<'a>(
        &'a self,
        network: &str,
        membership: &'a Membership,
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let is_default = EngineFacts::all().any(|engine| engine.default_network == Some(network));
        let own = (!is_default).then(|| self.name());
        let given = membership.aliases.iter().chain(&membership.names).flatten();
        given.map(String::as_str).chain(own)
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

/// Whether `asked` is the name `known`, alone or under `network` or an engine's domain.
fn is_form_of(asked: &str, known: &str, network: &str) -> bool {
    let is_under = |domain| format!("{known}.{domain}").eq_ignore_ascii_case(asked);
    known.eq_ignore_ascii_case(asked)
        || is_under(network)
        || EngineFacts::all()
            .filter_map(|engine| engine.domain)
            .any(is_under)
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
