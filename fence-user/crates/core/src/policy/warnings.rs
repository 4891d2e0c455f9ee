//! Rules that open more than their author may think.

use std::path::Path;

use fence_common::engines::EngineFacts;

use super::context::Context;
use super::error::{PolicyError, policy_error};
use super::files::SocketRule;
use super::merged::Policy;
use super::name::HostName;
use super::rule::Rule;
use super::statement::Term;
use super::target::Target;
use crate::net::Protocol;

/// Shared-hosting domains that the public suffix list omits, or lists only at a deeper level.
const SHARED_HOSTING: &[&str] = &[
    "aliyuncs.com",
    "amazonaws.com",
    "azure.com",
    "backblazeb2.com",
    "cloudflarestorage.com",
    "core.windows.net",
    "digitaloceanspaces.com",
    "fastly.net",
    "googleusercontent.com",
    "linodeobjects.com",
    "nip.io",
    "oraclecloud.com",
    "sslip.io",
    "windows.net",
];

const DNS_OVER_HTTPS: &[&str] = &[
    "cloudflare-dns.com",
    "dns.adguard-dns.com",
    "dns.adguard.com",
    "dns.alidns.com",
    "dns.google",
    "dns.google.com",
    "dns.mullvad.net",
    "dns.nextdns.io",
    "dns.quad9.net",
    "dns10.quad9.net",
    "dns11.quad9.net",
    "dns9.quad9.net",
    "doh.cleanbrowsing.org",
    "doh.opendns.com",
    "doh.pub",
    "one.one.one.one",
];

const PUBLIC_RESOLVERS: &[&str] = &[
    "1.0.0.1",
    "1.1.1.1",
    "8.8.4.4",
    "8.8.8.8",
    "9.9.9.9",
    "149.112.112.112",
    "[2001:4860:4860::8844]",
    "[2001:4860:4860::8888]",
    "[2606:4700:4700::1001]",
    "[2606:4700:4700::1111]",
    "[2620:fe::fe]",
];

/// SOCKS, Squid, Privoxy and Tor. Other ports that proxies use are as often a web server's.
const PROXY_PORTS: [u16; 4] = [1080, 3128, 8118, 9050];

/// Words in a socket's path that mark a daemon which starts programs as root, and is no container
/// engine.
const ROOT_DAEMON_SOCKETS: &[&str] = &["libvirt", "snapd"];

/// Words in a socket's path that mark a service which starts programs or looks up names for its clients.
const ESCAPE_SOCKETS: &[&str] = &[
    "dbus",
    "/bus",
    "systemd",
    "nscd",
    "tmux",
    "/screen",
    ".x11-unix",
];

/// Refuses a wildcard over a registry's suffix, under which anyone can buy a name.
pub(super) fn check_allowed(target: &Target) -> Result<(), PolicyError> {
    if !matches!(target, Target::Below(_) | Target::Pattern(_)) {
        return Ok(());
    }
    match target.domain() {
        Some(name) if suffix_type(name) != Some(psl::Type::Icann) => Ok(()),
        domain => Err(policy_error!(
            "`{target}` covers a public suffix, under which anyone can register a name; name the \
             domain, as in *.example.{}",
            domain.map_or("com", HostName::as_str)
        )),
    }
}

/// What to tell the user when `term` is in force.
pub fn warning(term: &Term, context: &Context) -> Option<String> {
    match term {
        Term::Allow(rule) => host_warning(&rule.target).or_else(|| proxy_warning(rule)),
        Term::Socket(place) => {
            let Some(socket) = place.as_socket() else {
                return Some(format!("{place} is skipped: its variable is not set"));
            };
            let risk = socket_risk(&socket, context)?;
            Some(format!("DANGER: the socket {place} is {risk}"))
        }
        Term::AllSockets => Some(
            "DANGER: every Unix socket is open; Docker's is a way to root, and D-Bus a way out of the fence".into(),
        ),
        _ => {
            let place = term.place().filter(|place| place.path.is_none())?;
            Some(format!("{place} is skipped: its variable is not set"))
        }
    }
}

/// What to tell the user if a rule lists a route's server, which the rule cannot open.
pub fn overruled_by_routes(policy: &Policy) -> Option<String> {
    let reserved = policy.reserved().iter();
    let listed = reserved.filter(|(host, ports)| policy.listed_ports(host).overlaps(ports));
    let mut hosts = Vec::from_iter(listed.map(|(host, _)| host.to_string()));
    hosts.sort();
    (!hosts.is_empty()).then(|| overruled_by_route(&hosts.join(" and ")))
}

pub fn overruled_by_route(server: &str) -> String {
    format!(
        "a rule lists {server}, but the route of `secrets` or `repos` wins: direct connections there are refused"
    )
}

fn host_warning(target: &Target) -> Option<String> {
    let is_below = |name: &str, parent: &str| {
        name.strip_suffix(parent)
            .is_some_and(|head| head.ends_with('.'))
    };
    let is_shared =
        |name: &HostName| suffix_type(name).is_some() || SHARED_HOSTING.contains(&name.as_str());
    let is_resolver = match target {
        Target::Below(_) | Target::Pattern(_) if target.domain().is_some_and(is_shared) => {
            return Some(format!(
                "{target} is shared hosting: anyone can get a name under it and receive data; \
                 list the names that you need"
            ));
        }
        Target::Below(name) => DNS_OVER_HTTPS
            .iter()
            .any(|host| *host == name.as_str() || is_below(host, name.as_str())),
        Target::Name(name) => DNS_OVER_HTTPS
            .iter()
            .any(|host| *host == name.as_str() || is_below(name.as_str(), host)),
        Target::Network(_) => PUBLIC_RESOLVERS.contains(&target.to_string().as_str()),
        Target::Pattern(_) => DNS_OVER_HTTPS
            .iter()
            .flat_map(|host| host.parse::<HostName>())
            .flat_map(|host| [Target::Name(host.clone()), Target::Below(host)])
            .any(|resolver| target.overlaps(&resolver)),
        Target::Everything => {
            return Some("every host name is allowed unless a rule denies it, so the job can send data anywhere; to prevent that, list the hosts".into());
        }
    };
    is_resolver.then(|| {
        format!("{target} opens a DNS-over-HTTPS resolver, through which the job can look up any name and so send data out")
    })
}

fn proxy_warning(rule: &Rule) -> Option<String> {
    let ports = rule.ports.as_ref()?;
    let is_listed_alone = |port: &u16| {
        ports
            .ranges()
            .any(|range| range == (Protocol::Tcp, *port..=*port))
    };
    let port = PROXY_PORTS.into_iter().find(is_listed_alone)?;
    Some(format!(
        "port {port} of {} is usually a proxy's, which would lead to any host; if it is one, name it in `upstream_proxy` instead",
        rule.target
    ))
}

/// The section of the public suffix list under which `name`'s subdomains have unrelated owners.
fn suffix_type(name: &HostName) -> Option<psl::Type> {
    // Reserved for home networks, though listed.
    if name.as_str() == "home.arpa" {
        return None;
    }
    let child = format!("any-child.{name}");
    let suffix = psl::suffix(child.as_bytes())?;
    suffix
        .typ()
        .filter(|_| suffix.as_bytes().len() >= name.as_str().len())
}

/// Whether a job that may connect to `socket` can start containers.
pub fn is_container_engine(socket: &SocketRule, context: &Context) -> bool {
    mentions_an_engine(&socket_name(socket, context))
}

fn socket_risk(socket: &SocketRule, context: &Context) -> Option<&'static str> {
    let name = socket_name(socket, context);
    if mentions_an_engine(&name) || mentions(&name, ROOT_DAEMON_SOCKETS) {
        Some("a way to root on this host, and so out of the fence")
    } else if mentions(&name, ESCAPE_SOCKETS) {
        Some("a way out of the fence: the service behind it acts for the job, unfenced")
    } else {
        None
    }
}

fn mentions_an_engine(name: &str) -> bool {
    EngineFacts::all().any(|engine| name.contains(engine.socket_word))
}

fn mentions(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.contains(word))
}

/// The text in which to look for a daemon's name, in lower case.
fn socket_name(socket: &SocketRule, context: &Context) -> String {
    // Match the last two components of both the given path and the path with symlinks resolved.
    let tail = |path: &Path| {
        let parts: Vec<_> = path
            .iter()
            .rev()
            .take(2)
            .map(|part| part.to_string_lossy())
            .collect();
        parts
            .iter()
            .rev()
            .map(|part| format!("/{part}"))
            .collect::<String>()
    };
    let name = match socket {
        SocketRule::Path(path) => {
            tail(path)
                + &context
                    .files
                    .canonicalize(path)
                    .map(|real| tail(&real))
                    .unwrap_or_default()
        }
        SocketRule::Abstract(name) => String::from_utf8_lossy(name).into_owned(),
    };
    name.to_lowercase()
}
