//! Turns the kernel's events into what the record says: names for addresses, and reasons.

use std::net::IpAddr;

use fence_common::event::{Cause, Event, Tag};
use fence_common::table::PeerKey;

use super::fence::{Log, Rules};
use super::limits;
use super::reach::Reach;
use crate::kernel::Notice;
use crate::net::Protocol;
use crate::policy::{self, HostName, Refusal};
use crate::receipt::{Attempt, Endpoint, Kind, Reason};

/// On most hosts the kernel refuses ping its socket before any program sees that, so there is no
/// denial to say why it failed.
#[derive(PartialEq)]
pub enum Ping {
    Unseen,
    Started,
    Explained,
}

impl Log {
    pub(super) fn explain_ping(&mut self) {
        if self.ping == Ping::Started {
            self.ping = Ping::Explained;
            self.recorder.notice(
                "ping cannot work in here, since only TCP and UDP sockets can be fenced; test a host with curl or `nc -z HOST PORT`",
            );
        }
    }

    pub(super) fn take(&mut self, rules: &Rules, notice: &Notice) {
        let event = &notice.event;
        match event.tag {
            Tag::TRAFFIC => {}
            Tag::CLOSED => {
                let ((address, protocol, port), status) = (parts(&event.about), event.detail);
                let (pid, peer) = (event.who.pid, std::net::SocketAddr::new(address, port));
                tracing::debug!(target: "kernel", "pid {pid} closed a socket to {peer}/{protocol}, status {status}");
            }
            // The jail's first process is no command of the job's, and so no parent of one.
            Tag::EXEC if Some(event.who.pid) == self.init_pid => {}
            Tag::FORK => self.processes.forked(event.who, event.detail),
            Tag::EXEC => {
                let whole = notice.tail.get(..event.detail as usize);
                let arguments = whole.unwrap_or(notice.tail);
                self.processes
                    .executed(event.who, arguments, whole.is_none());
                if self.ping == Ping::Unseen && !rules.is_attached && is_ping(arguments) {
                    self.ping = Ping::Started;
                }
            }
            Tag::ALLOWED => {
                let endpoint = self
                    .traffic
                    .endpoint(&event.about)
                    .cloned()
                    .unwrap_or_else(|| {
                        let endpoint = rules.endpoint(&event.about);
                        if !self.traffic.follow(event.about, endpoint.clone()) {
                            self.recorder.limit(limits::details_lost());
                        }
                        endpoint
                    });
                self.recorder
                    .connected(endpoint, self.processes.actor(event.who));
            }
            _ => {
                let denial = self.denial(rules, event, notice.tail);
                self.recorder.deny(denial);
            }
        }
    }

    fn denial(&mut self, rules: &Rules, event: &Event, tail: &[u8]) -> Attempt {
        let (address, protocol, port) = parts(&event.about);
        let mut attempt = Attempt {
            kind: if protocol == Protocol::Tcp {
                Kind::Connect
            } else {
                Kind::Send
            },
            reason: Reason::NotListed,
            host: None,
            address: Some(address),
            port: Some(port),
            protocol: Some(protocol),
            detail: None,
            quiet: false,
            actor: self.processes.actor(event.who),
        };
        let name = rules.name_of(&event.about);
        match event.tag {
            Tag::DENIED_SOCKET => {
                if self.ping == Ping::Started {
                    self.ping = Ping::Explained;
                }
                let detail = Some(socket_type(event.detail, event.about.target.protocol));
                let (kind, reason) = (Kind::Socket, Reason::SocketType);
                return Attempt {
                    kind,
                    reason,
                    detail,
                    address: None,
                    port: None,
                    protocol: None,
                    ..attempt
                };
            }
            Tag::DENIED_INBOUND => {
                return Attempt {
                    kind: Kind::Inbound,
                    reason: Reason::Inbound,
                    quiet: true,
                    ..attempt
                };
            }
            Tag::DENIED_NAME => attempt.kind = Kind::ServerName,
            _ => {}
        }
        attempt.host = name.map(ToString::to_string);
        (attempt.reason, attempt.quiet) = match event.cause {
            _ if attempt.kind == Kind::Connect && rules.networks.is_barred(address, port) => {
                (Reason::UpstreamProxy, false)
            }
            Cause::UNLISTED if rules.is_open_by_proxy(&event.about) => (Reason::NotProxied, false),
            Cause::NAME_MISMATCH => {
                let asked = tail.split(|&byte| byte == 0).next().unwrap_or_default();
                attempt.host = Some(String::from_utf8_lossy(asked).into());
                (Reason::NameMismatch, false)
            }
            Cause::NAME_MISSING => (Reason::NameMissing, false),
            Cause::UNKNOWN_PROTOCOL => (Reason::UnknownProtocol, false),
            Cause::PASSED_SOCKET => (Reason::PassedSocket, false),
            Cause::IP_OPTIONS => (Reason::IpOptions, false),
            Cause::REVOKED => {
                attempt.host = self
                    .traffic
                    .endpoint(&event.about)
                    .and_then(|endpoint| endpoint.host.clone());
                (Reason::Revoked, false)
            }
            Cause::HOST_SERVICE => {
                attempt.host = None;
                (Reason::HostService, false)
            }
            Cause::DENIED_ADDRESS => {
                let refusal = rules.policy.address_refusal(address, protocol, port);
                (
                    Reason::DeniedAddress,
                    refusal.is_some_and(|refusal| refusal.quiet),
                )
            }
            _ => rules.why_unlisted(name, &event.about),
        };
        attempt
    }
}

impl Rules {
    /// The host that an allowed connection is credited to. Unless the connection named one, that is
    /// the latest name of its address, provided that this name opens the port.
    pub(super) fn endpoint(&self, key: &PeerKey) -> Endpoint {
        let (address, protocol, port) = parts(key);
        let latest = self.name_of(key);
        let host = if self.networks.at(address).local {
            Some("localhost".to_owned())
        } else {
            let listed = latest.filter(|name| {
                self.audit || self.policy.name_verdict(name, protocol, port).is_ok()
            });
            listed
                .or_else(|| self.pins.opener(address, protocol, port))
                .map(ToString::to_string)
        };
        Endpoint {
            host,
            address: Some(address),
            port,
            protocol,
        }
    }

    /// Whether the policy allows `key`, and only `--proxy` is in the way.
    fn is_open_by_proxy(&self, key: &PeerKey) -> bool {
        let (address, protocol, port) = parts(key);
        self.networks.bars.strict
            && (self.networks.at(address).open.contains(protocol, port)
                || self.pins.opener(address, protocol, port).is_some())
    }

    fn name_of(&self, key: &PeerKey) -> Option<&HostName> {
        self.pins
            .name(key.name)
            .or_else(|| self.hosts.0.get(&key.target.address.into())?.first())
    }

    fn why_unlisted(&self, name: Option<&HostName>, key: &PeerKey) -> (Reason, bool) {
        let (address, protocol, port) = parts(key);
        let Some(name) = name else {
            let other_ports = !self.networks.at(address).open.is_empty();
            return (
                if other_ports {
                    Reason::PortNotListed
                } else {
                    Reason::NotListed
                },
                false,
            );
        };
        match (
            self.policy.name_verdict(name, protocol, port),
            self.policy.name_access(name),
        ) {
            (Err(refusal), access) if refusal.cause == policy::Cause::Denied || access.is_err() => {
                explain(&refusal)
            }
            (Ok(()), Ok(access)) => (
                Reach::vet(&access, address, &self.networks)
                    .err()
                    .unwrap_or(Reason::PrivateAddress),
                false,
            ),
            _ => (Reason::PortNotListed, false),
        }
    }
}

/// A refusal's reason, and whether it is a quiet one.
pub fn explain(refusal: &Refusal) -> (Reason, bool) {
    let reason = match refusal.cause {
        policy::Cause::NotListed => Reason::NotListed,
        policy::Cause::Denied => Reason::Denied,
    };
    (reason, refusal.quiet)
}

pub fn parts(key: &PeerKey) -> (IpAddr, Protocol, u16) {
    let protocol = if key.target.is_tcp() {
        Protocol::Tcp
    } else {
        Protocol::Udp
    };
    (key.target.address.into(), protocol, key.target.port)
}

/// `arguments` each end in a NUL.
fn is_ping(arguments: &[u8]) -> bool {
    let words = arguments.split(|&byte| byte == 0).take(2);
    let mut names = words.filter_map(|word| word.rsplit(|&byte| byte == b'/').next());
    let program = names.find(|name| *name != b"busybox");
    matches!(program, Some(b"ping" | b"ping4" | b"ping6"))
}

fn socket_type(kind: u32, protocol: u16) -> String {
    match (kind as i32, i32::from(protocol)) {
        (libc::SOCK_RAW, _) => "raw socket".into(),
        (_, libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6) => "ping socket".into(),
        (_, libc::IPPROTO_UDPLITE) => "UDP-Lite socket".into(),
        (_, libc::IPPROTO_SCTP) => "SCTP socket".into(),
        _ => format!("socket of IP protocol {protocol}"),
    }
}
