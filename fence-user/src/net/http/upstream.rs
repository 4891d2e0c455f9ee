//! The upstream proxies, and which one to use for each destination.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use fence_core::policy::{Host, HostName};
use fence_core::printable::printable;
use hyper::header::{HeaderValue, PROXY_AUTHORIZATION};
use hyper::{HeaderMap, StatusCode};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::host_port::{HostPort, split_port};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// One plain HTTP request.
    Http,
    Tunnel,
}

/// One HTTP proxy. It is shown without its credentials.
#[derive(Clone)]
pub struct Upstream {
    pub at: HostPort,
    /// The value of `Proxy-Authorization`.
    credentials: Option<HeaderValue>,
}

#[derive(Clone, Default)]
pub struct Upstreams {
    pub(in crate::net) http: Option<Upstream>,
    pub(in crate::net) https: Option<Upstream>,
    pub(in crate::net) exemptions: Vec<Exemption>,
}

/// An entry of `NO_PROXY`.
#[derive(Clone)]
pub(in crate::net) struct Exemption {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone)]
enum Hosts {
    All,
    /// This name and its subdomains.
    Domain(HostName),
    Network(IpNet),
}

/// A proxy's URL as people write it: the scheme is optional, and a password may hold anything.
pub(in crate::net) struct ProxyUrl<'a> {
    scheme: Option<&'a str>,
    credentials: Option<&'a str>,
    rest: &'a str,
}

impl<'a> ProxyUrl<'a> {
    pub fn split(text: &'a str) -> Self {
        let text = text.trim();
        let is_scheme = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let (scheme, text) = match text.split_once("://") {
            Some((scheme, rest)) if is_scheme(scheme) => (Some(scheme), rest),
            _ => (None, text),
        };
        let (credentials, rest) = match text.rsplit_once('@') {
            Some((credentials, rest)) => (Some(credentials), rest),
            None => (None, text),
        };
        Self {
            scheme,
            credentials,
            rest,
        }
    }

    pub fn host_port(&self) -> Option<HostPort> {
        let port = match self.scheme.map(str::to_ascii_lowercase).as_deref() {
            None | Some("http") => 80,
            Some("https") => 443,
            Some(_) => 1080,
        };
        HostPort::parse(self.rest.split('/').next()?, Some(port))
    }

    pub fn without_credentials(&self) -> String {
        match self.scheme {
            Some(scheme) => format!("{scheme}://{}", self.rest),
            None => self.rest.to_owned(),
        }
    }
}

impl Upstream {
    /// Reads the URL that the variable or key `source` holds.
    pub(in crate::net) fn parse(source: &str, text: &str) -> Result<Self> {
        let url = ProxyUrl::split(text);
        let scheme = url.scheme.unwrap_or("http");
        let fix = "set it to http://[USER:PASSWORD@]HOST:PORT, or unset it";
        ensure!(
            scheme.eq_ignore_ascii_case("http"),
            "{source} names a {}:// proxy, and fence can chain only to an http:// one; {fix}",
            printable(scheme)
        );
        let at = url.host_port();
        let credentials = url.credentials.filter(|text| !text.is_empty());
        Ok(Self {
            at: at.with_context(|| format!("{source} is not a proxy's URL; {fix}"))?,
            credentials: credentials.map(basic_authorization).transpose()?,
        })
    }

    pub(in crate::net) fn has_credentials(&self) -> bool {
        self.credentials.is_some()
    }

    /// Adds the credentials, if there are any, to a request's `headers`.
    pub(in crate::net) fn authorize(&self, headers: &mut HeaderMap) {
        if let Some(credentials) = &self.credentials {
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
    }

    /// A message for an error status from this proxy. The proxy's own response is not used, since
    /// it could quote the credentials.
    pub(in crate::net) fn refusal(&self, status: StatusCode, to: &HostPort) -> String {
        let status = status.as_u16();
        let problem = match status {
            407 if self.has_credentials() => {
                "rejected the credentials (407); correct those in its URL"
            }
            407 => "wants credentials (407); put USER:PASSWORD@ in its URL",
            _ => &format!("answered {status} for {to}"),
        };
        format!("the upstream proxy {self} {problem}")
    }
}

/// `credentials` are `USER[:PASSWORD]`, percent-encoded.
fn basic_authorization(credentials: &str) -> Result<HeaderValue> {
    let mut plain: Vec<u8> = percent_decode_str(credentials).collect();
    if !credentials.contains(':') {
        plain.push(b':');
    }
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(plain)))?;
    value.set_sensitive(true);
    Ok(value)
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.at.fmt(f)
    }
}

impl Upstreams {
    pub fn iter(&self) -> impl Iterator<Item = &Upstream> {
        self.http.iter().chain(&self.https)
    }

    /// The proxy that a program outside the fence would use for `to`.
    pub fn choose(&self, to: &HostPort, kind: RequestKind) -> Option<&Upstream> {
        let upstream = if kind == RequestKind::Http || to.port == 80 {
            &self.http
        } else {
            &self.https
        };
        let is_exempt = self.exemptions.iter().any(|entry| entry.covers(to));
        upstream.as_ref().filter(|_| !is_exempt)
    }
}

impl Exemption {
    /// Parses `NO_PROXY`. As in other programs, an invalid entry is ignored.
    pub fn list(text: &str) -> Vec<Self> {
        text.split([',', ' ', '\t', '\n'])
            .filter_map(Self::parse)
            .collect()
    }

    fn parse(entry: &str) -> Option<Self> {
        let (hosts, port) = split_port(entry);
        let hosts = match hosts.parse() {
            Ok(network) => Hosts::Network(network),
            Err(_) if hosts == "*" => Hosts::All,
            Err(_) => match Host::parse(hosts.trim_start_matches(['*', '.']))? {
                Host::Name(name) => Hosts::Domain(name),
                Host::Address(address) => Hosts::Network(IpAddr::into(address)),
            },
        };
        Some(Self { hosts, port })
    }

    fn covers(&self, to: &HostPort) -> bool {
        self.port.is_none_or(|port| port == to.port)
            && match (&self.hosts, &to.host) {
                (Hosts::All, _) => true,
                (Hosts::Domain(domain), Host::Name(name)) => name
                    .as_str()
                    .strip_suffix(domain.as_str())
                    .is_some_and(|head| head.is_empty() || head.ends_with('.')),
                (Hosts::Network(network), Host::Address(address)) => network.contains(address),
                _ => false,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_each_entry_and_not_its_neighbour() {
        let list = Exemption::list("a.test, .b.test,*.c.test d.test:8080,10.0.0.0/8,2001:db8::1,,");
        let is_exempt = |text| {
            let to = HostPort::parse(text, Some(443)).unwrap();
            list.iter().any(|entry| entry.covers(&to))
        };
        for text in "a.test x.A.test b.test x.c.test d.test:8080 10.9.9.9 [2001:db8::1]".split(' ')
        {
            assert!(is_exempt(text), "{text}");
        }
        for text in "xa.test a.test.evil.test d.test 11.0.0.1 [2001:db8::2]".split(' ') {
            assert!(!is_exempt(text), "{text}");
        }
    }

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let upstream = Upstream::parse("x", "me:p%40/s@s@proxy.test:3128/").unwrap();
        assert_eq!(upstream.to_string(), "proxy.test:3128");
        assert_eq!(
            upstream.credentials.unwrap(),
            format!("Basic {}", BASE64_STANDARD.encode("me:p@/s@s"))
        );
        for url in ["socks5://me:secret@proxy.test", "http://me:secret"] {
            let error = Upstream::parse("x", url).err().unwrap();
            assert!(!format!("{error:#}").contains("secret"));
        }
    }
}
