//! An entry of `secrets`: a key that fence holds, and the requests that it adds the key to.

use std::fmt;

use super::known::{self, Known};
use super::request::{RequestPath, RequestPattern};
use super::url::RouteUrl;
use super::variable::Variable;
use crate::policy::context::Context;
use crate::policy::document::{Node, Value};
use crate::policy::error::{PolicyError, choices, policy_error};
use crate::policy::table::{At, FromNode, Many, Table};
use crate::printable::shown;
use crate::reason::Reason;

/// Headers that frame or direct a request, and so cannot carry a key.
const RESERVED: [&str; 5] = [
    "connection",
    "content-length",
    "host",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Secret {
    pub env: Variable,
    pub url: RouteUrl,
    /// The variables in which the job gets the route's address. Never empty.
    pub url_env: Vec<Variable>,
    pub header: HeaderTemplate,
    /// If empty, every request under `url`.
    requests: Vec<RequestPattern>,
}

/// A header, with the text on each side of the key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HeaderTemplate {
    /// In lower case.
    pub name: String,
    pub before: String,
    pub after: String,
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
pub enum SecretEntry {
    /// A well-known variable, such as ANTHROPIC_API_KEY, which brings its own route.
    Name(String),
    Detailed(DetailedSecret),
}

#[derive(Default)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
pub struct DetailedSecret {
    /// The variable that holds the key. The job gets a stand-in there.
    env: String,
    /// The only URL that the key is sent to.
    url: Option<String>,
    /// The variable in which the job gets a loopback URL that leads to `url`.
    url_env: Option<String>,
    /// The header that carries the key. The default is `Authorization: Bearer {}`.
    header: Option<String>,
    /// The requests to allow, such as `POST /v1/*`. The default is every request under `url`.
    requests: Option<Many<String>>,
}

impl Secret {
    /// Whether the key may be added to this request.
    pub fn decide(&self, method: &str, path: &RequestPath) -> Result<(), Reason> {
        // TRACE asks the server to echo the key, and CONNECT for a tunnel.
        let is_listed = !matches!(method, "CONNECT" | "TRACE")
            && (self.requests.is_empty()
                || self.requests.iter().any(|it| it.matches(method, path)));
        match self.url.below(path.as_str()) {
            None => Err(Reason::OutsideRoute),
            Some(_) if !is_listed => Err(Reason::RequestNotListed),
            Some(_) => Ok(()),
        }
    }

    /// The path that a client means by `path`, if that is another.
    pub fn alias(&self, path: &str) -> Option<String> {
        let base = self.url.base();
        let rest = self.url.below(path)?;
        let (sent, meant) = self.known()?.aliases.iter().find(|it| it.0 == rest)?;
        let has_prefix = base.ends_with(meant.strip_suffix(sent)?);
        (!has_prefix).then(|| format!("{base}{meant}"))
    }

    /// Whether the vendor's clients request `path` without the key.
    pub fn is_probe(&self, path: &str) -> bool {
        let rest = self
            .url
            .below(path)
            .map(|rest| format!("/{}", rest.trim_matches('/')));
        self.known()
            .zip(rest)
            .is_some_and(|(known, rest)| known.probes.contains(&&*rest))
    }

    /// The key under which the JSON reply to `path` has a URL for the client to follow.
    pub fn link_in_reply(&self, path: &str) -> Option<&'static str> {
        let rest = self.url.below(path)?;
        let mut links = self.known()?.links.iter();
        links.find_map(|(start, key)| rest.starts_with(start).then_some(*key))
    }

    /// Variables that the vendor's agent needs in order to use a route.
    pub fn defaults(&self) -> &'static [(&'static str, &'static str)] {
        self.known().map_or(&[], |known| known.defaults)
    }

    pub(in crate::policy) fn known(&self) -> Option<&'static Known> {
        known::find(self.env.as_str())
    }

    pub(in crate::policy) fn conflict_with(&self, other: &Self) -> Option<String> {
        let shared = self
            .url_env
            .iter()
            .find(|name| other.url_env.contains(name));
        match shared {
            _ if self.env == other.env => Some(format!(
                "the secret {} is given twice, with different settings; keep one",
                self.env
            )),
            Some(name) if self.url != other.url => Some(format!(
                "{name} would lead to both {} and {}; give one of them another `url_env`",
                self.url, other.url
            )),
            _ if self.url_env.contains(&other.env) || other.url_env.contains(&self.env) => {
                Some("one secret's `env` is the other's `url_env`; rename one".into())
            }
            _ => None,
        }
    }
}

impl SecretEntry {
    /// A base URL in `context`'s environment, or in the agent's settings, replaces that of a well-known secret.
    pub fn into_secret(self, context: Option<&Context>) -> Result<Secret, PolicyError> {
        let entry = match self {
            Self::Detailed(entry) => entry,
            Self::Name(env) => DetailedSecret {
                env,
                ..DetailedSecret::default()
            },
        };
        let env = Variable::parse("a secret", entry.env.trim())?;
        let known = known::find(env.as_str());
        let url_env = match (entry.url_env, known) {
            (Some(name), _) => vec![Variable::parse("`url_env`", &name)?],
            (None, Some(known)) => known
                .url_env
                .iter()
                .map(|name| Variable::parse("`url_env`", name))
                .collect::<Result<_, _>>()?,
            (None, None) if entry.url.is_some() => return Err(lacks_url_env(&env)),
            (None, None) => return Err(lacks_url(&env)),
        };
        if url_env.contains(&env) {
            return Err(policy_error!(
                "`env` and `url_env` are both {env}; name another variable for the URL"
            ));
        }
        let in_environment = url_env.iter().find_map(|name| {
            let url = context?.variable(name.as_str())?;
            Some((name.to_string(), url.to_string_lossy().into_owned()))
        });
        let users_own = in_environment.or_else(|| {
            let name = url_env.first()?;
            let (file, url) = known?.in_settings(name.as_str(), context?)?;
            Some((format!("{name} in {}", shown(&file)), url))
        });
        let url = match (entry.url, users_own, known) {
            (Some(url), ..) => RouteUrl::parse("`url`", &url)?,
            (None, _, None) => return Err(lacks_url(&env)),
            (None, Some((source, url)), _) => RouteUrl::parse(&source, &url)?,
            (None, None, Some(it)) => RouteUrl::parse("`url`", &[it.host, it.path].concat())?,
        };
        let header = known.map_or(known::DEFAULT_HEADER, |known| known.header);
        let pattern = |At { line, value }: At<String>| {
            RequestPattern::parse(&value, &url).map_err(|error| error.at(line))
        };
        Ok(Secret {
            header: HeaderTemplate::parse(entry.header.as_deref().unwrap_or(header))?,
            requests: entry
                .requests
                .into_iter()
                .flatten()
                .map(pattern)
                .collect::<Result<_, _>>()?,
            env,
            url,
            url_env,
        })
    }
}

fn lacks_url_env(env: &Variable) -> PolicyError {
    policy_error!(
        "the secret {env} has no `url_env`; name the variable from which the program reads its base URL"
    )
}

fn lacks_url(env: &Variable) -> PolicyError {
    let names = Vec::from_iter(known::ALL.iter().map(|known| known.env.to_lowercase()));
    let mut hint = choices(env.as_str(), &Vec::from_iter(names.iter().map(|it| &**it)));
    for name in &names {
        hint = hint.replace(name, &name.to_uppercase());
    }
    policy_error!(
        "fence does not know where {env} goes; write {{ env: {env}, url: \"https://HOST\", url_env: NAME }}, or {hint}"
    )
}

impl HeaderTemplate {
    fn parse(text: &str) -> Result<Self, PolicyError> {
        // A bare name means that the key is the whole value.
        let (name, value) = text.split_once(':').unwrap_or((text, "{}"));
        let name = name.trim().to_ascii_lowercase();
        let value = value.trim();
        let is_name = !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
            && !RESERVED.contains(&&*name);
        let is_text = value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        match value.split_once("{}") {
            Some((before, after)) if is_name && is_text && !after.contains("{}") => Ok(Self {
                name,
                before: before.into(),
                after: after.into(),
            }),
            _ => Err(policy_error!(
                "`header` takes a header in plain ASCII with one {{}} for the key, as in \"Authorization: Bearer {{}}\""
            )),
        }
    }
}

impl FromNode for SecretEntry {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        if !matches!(node.value, Value::Map(_)) {
            return node.read().map(Self::Name);
        }
        let mut table = Table::any_case(node)?;
        let env = table.take("env")?;
        let url = table.take("url")?;
        let url_env = table.take("url_env")?;
        let header = table.take("header")?;
        let requests = match table.take_node("requests") {
            Some(requests) if requests.is_empty() => {
                return Err(policy_error!(
                    "`requests` is empty; list a request, or remove the key to mean every request"
                )
                .at(requests.line));
            }
            requests => requests.map(|requests| requests.read()).transpose()?,
        };
        table.finish()?;
        Ok(Self::Detailed(DetailedSecret {
            env: env.ok_or_else(|| policy_error!("the secret has no `env`; add one"))?,
            url,
            url_env,
            header,
            requests,
        }))
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.env, self.url)?;
        match Vec::from_iter(self.requests.iter().map(ToString::to_string)).join(", ") {
            requests if requests.is_empty() => Ok(()),
            requests => write!(f, " ({requests})"),
        }
    }
}
