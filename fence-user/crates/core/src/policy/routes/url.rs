//! Where a route leads.

use std::fmt;

use url::{Position, Url};

use crate::policy::error::{PolicyError, policy_error};
use crate::policy::host::Host;

/// The scheme, host and port of a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Server {
    pub is_tls: bool,
    pub host: Host,
    pub port: u16,
}

/// A server, and the path on it that a route is confined to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RouteUrl {
    pub server: Server,
    /// As it was written: empty, or starting with a slash.
    pub path: String,
}

impl Server {
    /// Splits an `http` or `https` URL into its server, and its path and query.
    pub fn split(text: &str) -> Option<(Self, String)> {
        let url = Url::parse(text).ok()?;
        Some((
            Self::of(&url)?,
            url[Position::BeforePath..Position::AfterQuery].into(),
        ))
    }

    fn of(url: &Url) -> Option<Self> {
        Some(Self {
            is_tls: match url.scheme() {
                "https" => true,
                "http" => false,
                _ => return None,
            },
            host: Host::parse(url.host_str()?)?,
            port: url.port_or_known_default().filter(|&port| port != 0)?,
        })
    }

    /// Where this forge has its API. GitHub's hosted service has it under another name.
    pub fn api(&self) -> Self {
        let name = self.host.to_string();
        let is_hosted = name == "github.com" || name.ends_with(".ghe.com");
        let host = Host::parse(&format!("api.{name}")).filter(|_| is_hosted);
        Self {
            host: host.unwrap_or_else(|| self.host.clone()),
            ..*self
        }
    }

    /// The host, and the port unless it is the scheme's own.
    pub fn authority(&self) -> String {
        let default_port = if self.is_tls { 443 } else { 80 };
        if self.port == default_port {
            self.host.to_string()
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }
}

impl RouteUrl {
    /// `source` is the key or variable that holds `text`. An error does not repeat the text, which
    /// may hold a password.
    pub(super) fn parse(source: &str, text: &str) -> Result<Self, PolicyError> {
        let text = text.trim();
        let url = if text.contains("://") {
            Url::parse(text)
        } else {
            Url::parse(&format!("https://{text}"))
        };
        let parsed = url.ok().and_then(|url| Some((Server::of(&url)?, url)));
        let Some((server, url)) = parsed else {
            return Err(policy_error!(
                "{source} is not a URL; write it as https://HOST[:PORT][/PATH]"
            ));
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(policy_error!(
                "{source} has a user or a password in it; remove that, and keep the credential in a variable"
            ));
        }
        if url.query().is_some() || url.fragment().is_some() || url.path().contains('*') {
            return Err(policy_error!(
                "{source} has a `?`, `#` or `*` in it; end the URL before that"
            ));
        }
        if !server.is_tls && !server.host.is_loopback() {
            return Err(policy_error!(
                "{source} is an http:// URL, so the credential would cross the network unencrypted; use https://{}",
                server.authority()
            ));
        }
        // The parser adds a slash to a bare host. Programs append to this text, so leave it as it was.
        let path = match url.path() {
            "/" if !text.ends_with('/') => "",
            path => path,
        };
        Ok(Self {
            server,
            path: path.into(),
        })
    }

    /// The path without a final slash.
    pub fn base(&self) -> &str {
        self.path.trim_end_matches('/')
    }

    /// What follows this URL's path in `path`, if `path` is at or below it.
    pub fn below<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(self.base())
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.authority())
    }
}

impl fmt::Display for RouteUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.server, self.path)
    }
}
