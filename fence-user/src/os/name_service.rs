//! The files that tell the C library how to look up a host's name.

pub const RESOLV_CONF: &str = "/etc/resolv.conf";
pub const HOSTS: &str = "/etc/hosts";
pub const NSSWITCH: &str = "/etc/nsswitch.conf";
/// The files that a running fence watches for changes.
pub const FOLLOWED: [&str; 2] = [RESOLV_CONF, HOSTS];

/// Whether the text of an `nsswitch.conf` sends lookups to systemd-resolved, and never to DNS.
pub fn relies_on_resolved(nsswitch: &str) -> bool {
    let line = nsswitch
        .lines()
        .find_map(|line| line.trim_start().strip_prefix("hosts:"));
    let sources = line.and_then(|line| line.split('#').next());
    let sources = Vec::from_iter(sources.unwrap_or_default().split_whitespace());
    sources.contains(&"resolve") && !sources.contains(&"dns")
}
