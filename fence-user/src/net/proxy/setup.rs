//! Whether a run has a proxy, and what that does to the command's environment.

use std::ffi::OsString;
use std::net::{IpAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use fence_core::decision::BlockedProxies;
use fence_core::net::LOOPBACK;
use fence_core::policy::{Host, Policy};

use crate::net::http::{Exemption, HostPort, ProxyUrl, Upstream, Upstreams};

/// In each list, the first that is set counts.
const FOR_HTTP: [&str; 4] = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
const FOR_HTTPS: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const NO_PROXY: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// `ALL_PROXY` is among these because httpx refuses to start with a SOCKS URL in it.
const SET_TO_HTTP: [&str; 7] = [
    "ALL_PROXY",
    "all_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "http_proxy",
    "https_proxy",
    "GIT_HTTP_PROXY",
];
const SET_TO_SOCKS: [&str; 1] = ["socks5_proxy"];
/// Loopback bypasses the proxy, since only the eBPF programs can tell the job's own servers from
/// the host's.
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1,.localhost,127.0.0.0/8,0.0.0.0";
const RESTORE: &str = "FENCE_ENV_RESTORE";

type Variables = Vec<(OsString, OsString)>;

pub struct Setup {
    /// Whether direct connections are refused.
    pub strict: bool,
    pub upstreams: Upstreams,
    /// A variable that names a proxy, which a locked policy leaves unused.
    pub ignored: Option<&'static str>,
    variables: Variables,
}

impl Setup {
    /// `variables` are fence's own environment.
    pub fn new(policy: &Policy, variables: Variables) -> Result<Self> {
        let from_variables = |names: &[&'static str]| {
            first_set(&variables, names)
                .map(|(name, url)| Upstream::parse(name, &url))
                .transpose()
        };
        let mut upstreams = Upstreams::default();
        let mut ignored = None;
        if let Some(url) = policy.upstream_proxy() {
            upstreams.http = Some(Upstream::parse("`upstream_proxy`", url)?);
            upstreams.https = upstreams.http.clone();
        } else if policy.locked() {
            ignored = first_set(&variables, &[FOR_HTTPS, FOR_HTTP].concat()).map(|(name, _)| name);
        } else {
            upstreams.http = from_variables(&FOR_HTTP)?;
            upstreams.https = from_variables(&FOR_HTTPS)?;
        }
        // A locked policy ignores `NO_PROXY` too, so that the environment cannot bypass its proxy.
        if !policy.locked()
            && let Some((_, list)) = first_set(&variables, &NO_PROXY)
        {
            upstreams.exemptions = Exemption::list(&list);
        }
        Ok(Self {
            strict: policy.proxy(),
            upstreams,
            ignored,
            variables,
        })
    }

    /// Whether there is an upstream proxy.
    pub fn is_chained(&self) -> bool {
        self.upstreams.iter().next().is_some()
    }

    /// Whether fence's own proxy runs.
    pub fn is_served(&self) -> bool {
        self.strict || self.is_chained()
    }

    /// The proxies that the job must not connect to directly. Blocks while it resolves them. Fails
    /// if one that is in use does not resolve: without its addresses, the job could connect to it
    /// directly.
    pub fn blocked(&self) -> Result<BlockedProxies> {
        let mut blocked = BlockedProxies::default();
        let used = Vec::from_iter(self.upstreams.iter().map(|upstream| upstream.at.clone()));
        let mut proxies = used.clone();
        if self.is_chained() || self.ignored.is_some() {
            proxies.extend(self.named());
        }
        let mut seen = Vec::new();
        for proxy in proxies {
            if seen.contains(&proxy) {
                continue;
            }
            let addresses = match addresses_of(&proxy) {
                Err(_) if !used.contains(&proxy) => Vec::new(),
                found => found.with_context(|| {
                    format!(
                        "cannot resolve the upstream proxy {proxy}; correct or remove \
                         `upstream_proxy` or the proxy variable that names it"
                    )
                })?,
            };
            blocked.add(proxy.host.name().cloned(), proxy.port, addresses);
            seen.push(proxy);
        }
        Ok(blocked)
    }

    /// The proxies that the environment names, whether fence uses them or not.
    fn named(&self) -> Vec<HostPort> {
        let names = SET_TO_HTTP.iter().chain(&SET_TO_SOCKS);
        names
            .filter_map(|&name| first_set(&self.variables, &[name]))
            .filter_map(|(_, url)| ProxyUrl::split(&url).host_port())
            .collect()
    }

    /// Turns a caller's environment into its command's, with fence's proxy on `port`.
    pub fn environment(&self, mut variables: Variables, port: u16) -> Variables {
        if !self.is_served() && self.ignored.is_none() {
            return variables;
        }
        let http = format!("http://127.0.0.1:{port}");
        let socks = format!("socks5h://127.0.0.1:{port}");
        let mut changes: Vec<(String, &str)> = Vec::new();
        changes.extend(SET_TO_HTTP.map(|name| (name.into(), &*http)));
        changes.extend(SET_TO_SOCKS.map(|name| (name.into(), &*socks)));
        changes.extend(NO_PROXY.map(|name| (name.into(), NOT_PROXIED)));
        for name in self.copies(&variables) {
            if changes.iter().all(|change| change.0 != name) {
                changes.push((name, &http));
            }
        }

        let mut restore = Vec::new();
        for (name, value) in changes {
            let original = variables.iter().find(|variable| variable.0 == *name);
            restore.push(match original {
                Some((_, original)) => {
                    let bare = ProxyUrl::split(&original.to_string_lossy()).without_credentials();
                    format!("export {name}='{}'", bare.replace('\'', r"'\''"))
                }
                None => format!("unset {name}"),
            });
            variables.retain(|variable| variable.0 != *name);
            if self.is_served() {
                variables.push((name.into(), value.into()));
            }
        }
        variables.retain(|variable| variable.0 != RESTORE);
        variables.push((RESTORE.into(), restore.join("; ").into()));
        variables
    }

    /// Variables such as `npm_config_proxy` and `ftp_proxy` that hold the URL of one of the proxies.
    fn copies(&self, variables: &Variables) -> Vec<String> {
        let mut proxies = self.named();
        proxies.extend(self.upstreams.iter().map(|upstream| upstream.at.clone()));
        let copy = |(name, value): &(OsString, OsString)| {
            let name = name.to_str()?;
            let value = value.to_str()?;
            let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let is_url = value.contains("://") || value.contains('@');
            let is_about_proxy = name.to_ascii_lowercase().contains("proxy") || value.contains('@');
            let at = ProxyUrl::split(value).host_port()?;
            (is_word && is_url && is_about_proxy && proxies.contains(&at)).then(|| name.to_owned())
        };
        variables.iter().filter_map(copy).collect()
    }
}

fn addresses_of(proxy: &HostPort) -> std::io::Result<Vec<IpAddr>> {
    Ok(match &proxy.host {
        Host::Address(address) => vec![*address],
        Host::Name(name) if name.is_localhost() => LOOPBACK.into(),
        Host::Name(name) => (name.as_str(), proxy.port)
            .to_socket_addrs()?
            .filter_map(|socket| Host::from(socket.ip()).address())
            .collect(),
    })
}

fn first_set(variables: &Variables, names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|&name| {
        let (_, value) = variables.iter().find(|variable| variable.0 == name)?;
        let value = value.to_string_lossy();
        (!value.trim().is_empty()).then(|| (name, value.into_owned()))
    })
}
