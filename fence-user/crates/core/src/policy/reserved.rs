//! The ports that belong to a route. No rule opens them, since over a direct connection the job
//! could use a credential of its own, which the route would not restrict.

use std::collections::HashMap;

use super::host::Host;
use super::name::HostName;
use super::ports::Ports;
use super::routes::{Routes, Server};
use super::statement::{Statement, Term};
use super::target::Target;
use crate::net::Protocol;

/// Where ssh servers usually listen.
pub const SSH_PORTS: [u16; 2] = [22, 2222];
/// HTTP, HTTPS and git's own protocol.
const OTHER_GIT_PORTS: [u16; 3] = [80, 443, 9418];
/// Forges that also serve ssh under a second name.
const SSH_NAMES: [(&str, &str); 3] = [
    ("bitbucket.org", "altssh.bitbucket.org"),
    ("github.com", "ssh.github.com"),
    ("gitlab.com", "altssh.gitlab.com"),
];

/// The reserved ports of each host. Every form of loopback counts as `localhost`.
#[derive(Clone, Debug, Default)]
pub struct Reserved(HashMap<Host, Ports>);

impl Reserved {
    pub(super) fn of(routes: &Routes, statements: &[Statement]) -> Self {
        let mut reserved = Self::default();
        for server in routes.servers() {
            reserved.add(&server.host, &Ports::one(Protocol::Tcp, server.port));
        }
        for forge in routes.forges() {
            if forge.host.is_loopback() {
                continue;
            }
            // A forge may serve git on any port.
            let others = other_services(forge, statements);
            reserved.add(&forge.host, &Ports::all().minus(&others));
            if let Some(second) = ssh_name(forge) {
                reserved.add(&second, &Ports::all());
            }
        }
        reserved
    }

    pub fn at_name(&self, name: &HostName) -> Ports {
        if self.0.is_empty() {
            return Ports::default();
        }
        self.at(&Host::Name(name.clone()))
    }

    pub fn at(&self, host: &Host) -> Ports {
        self.0.get(&key(host)).cloned().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Host, &Ports)> {
        self.0.iter()
    }

    fn add(&mut self, host: &Host, ports: &Ports) {
        self.0.entry(key(host)).or_default().add(ports);
    }
}

fn key(host: &Host) -> Host {
    if host.is_loopback() {
        Host::Name(HostName::localhost())
    } else {
        host.clone()
    }
}

fn ssh_name(forge: &Server) -> Option<Host> {
    let name = forge.host.name()?;
    let (_, second) = SSH_NAMES
        .iter()
        .find(|(first, _)| *first == name.as_str())?;
    Host::parse(second)
}

/// The ports that a rule singles out on the forge's name or on one address, as for a registry or a
/// database on the same machine. Those that usually serve git are not among them.
fn other_services(forge: &Server, statements: &[Statement]) -> Ports {
    let mut ports = Ports::default();
    for statement in statements {
        let Term::Allow(rule) = &statement.term else {
            continue;
        };
        let is_one_machine = match &rule.target {
            Target::Name(name) => forge.host.name() == Some(name),
            Target::Network(net) => net.prefix_len() == net.max_prefix_len(),
            _ => false,
        };
        if !is_one_machine {
            continue;
        }
        for (protocol, range) in rule.opens().ranges() {
            let port = *range.start();
            let serves_git = SSH_PORTS.contains(&port) || OTHER_GIT_PORTS.contains(&port);
            if port == *range.end() && !serves_git {
                ports.add(&Ports::one(protocol, port));
            }
        }
    }
    ports
}
