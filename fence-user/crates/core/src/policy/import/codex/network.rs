//! The network settings of Codex's permission profiles and of its proxy.

use crate::policy::document::{Node, Value};
use crate::policy::error::{PolicyError, policy_error, quoted};
use crate::policy::import::importer::{Import, NEEDS_PLAIN_TEXT, parse_portless, refuse};
use crate::policy::rule::List;
use crate::policy::statement::Term;
use crate::policy::table::{At, FromNode, Many, Table};

/// Settings of Codex's own proxy.
const IGNORED: &[&str] = &[
    "admin_url",
    "allow_local_binding",
    "allow_upstream_proxy",
    "dangerously_allow_non_loopback_admin",
    "dangerously_allow_non_loopback_proxy",
    "enable_socks5",
    "enable_socks5_udp",
    "proxy_url",
    "socks_url",
];

#[derive(Default)]
pub(super) struct Network {
    pub enabled: Option<At<bool>>,
    domains: Vec<(At<String>, Permission)>,
    sockets: Vec<(At<String>, Permission)>,
    all_sockets: Option<At<bool>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Permission {
    Allow,
    Deny,
}

impl Network {
    /// Adds a table's settings, which replace earlier ones of the same name.
    pub fn merge(&mut self, mut table: Table, import: &mut Import) -> Result<(), PolicyError> {
        self.enabled = table.take("enabled")?.or(self.enabled.take());
        self.all_sockets = table
            .take("dangerously_allow_all_unix_sockets")?
            .or(self.all_sockets.take());
        for (key, list) in [
            ("domains", &mut self.domains),
            ("unix_sockets", &mut self.sockets),
        ] {
            for entry in table.entries(key)? {
                list.retain(|(name, _)| name.value != entry.0.value);
                list.push(entry);
            }
        }
        for (key, permission) in [
            ("allowed_domains", Permission::Allow),
            ("denied_domains", Permission::Deny),
        ] {
            self.domains
                .extend(table.list(key)?.into_iter().map(|host| (host, permission)));
        }
        let sockets = table.list("allow_unix_sockets")?.into_iter();
        self.sockets
            .extend(sockets.map(|path| (path, Permission::Allow)));
        if let Some(mode) = table
            .take::<At<String>>("mode")?
            .filter(|mode| mode.value != "full")
        {
            return Err(policy_error!(
                "fence cannot enforce the network mode {}: {NEEDS_PLAIN_TEXT}; remove the key to run without it",
                quoted(&mode.value)
            )
            .at(mode.line));
        }
        refuse(&mut table, &["mitm"], NEEDS_PLAIN_TEXT)?;
        import.ignore(&mut table, IGNORED);
        import.finish(table)
    }
}

impl Import<'_, '_> {
    /// `proxy` is `features.network_proxy`: a switch, or a table of more settings.
    pub(super) fn codex_network(
        &mut self,
        mut network: Network,
        proxy: Option<&Node>,
    ) -> Result<(), PolicyError> {
        let is_filtered = match proxy {
            Some(node) if matches!(node.value, Value::Map(_)) => {
                let mut table: Table = node.read()?;
                let is_enabled = table.take("enabled")?.unwrap_or(false);
                network.merge(table, self)?;
                is_enabled
            }
            Some(switch) => switch.read()?,
            None => false,
        };
        let enabled = network.enabled.filter(|switch| switch.value);
        let mut lists_hosts = false;
        for (At { line, value }, permission) in network.domains {
            let list = match permission {
                Permission::Deny => List::Deny,
                Permission::Allow if enabled.is_some() => List::Allow,
                Permission::Allow => {
                    self.ignored
                        .push((line, format!("{value} (the network is not enabled)")));
                    continue;
                }
            };
            lists_hosts |= list == List::Allow;
            // `**.example.com` is the domain and the names below it.
            let hosts = match value.strip_prefix("**.") {
                Some(domain) => vec![format!("*.{domain}"), domain.into()],
                None => vec![value],
            };
            for host in hosts {
                let rule = parse_portless(&host, list).map_err(|error| error.at(line))?;
                self.host(line, list, rule)?;
            }
        }
        let Some(enabled) = enabled else {
            return Ok(());
        };
        if !is_filtered && !lists_hosts {
            self.reader.allow_every_name(enabled.line, None);
        }
        self.reader.add_if_on(network.all_sockets, Term::AllSockets);
        let allowed = network
            .sockets
            .into_iter()
            .filter_map(|(path, permission)| (permission == Permission::Allow).then_some(path));
        self.paths(Many(allowed.collect()), self.project, Term::Socket)
    }
}

impl FromNode for Permission {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        match node.read::<String>()?.as_str() {
            "allow" => Ok(Self::Allow),
            "deny" | "none" => Ok(Self::Deny),
            other => Err(policy_error!(
                "unknown permission {}; write \"allow\" or \"deny\"",
                quoted(other)
            )),
        }
    }
}
