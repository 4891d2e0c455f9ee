//! The route to one URL of `secrets`: exchanges the job's stand-in for the key.

use std::rc::Rc;

use anyhow::Result;
use fence_core::credentials::Redactions;
use fence_core::decision::NamedBy;
use fence_core::policy::{RequestPath, RouteUrl, Secret, Server};
use fence_core::reason::Reason;
use fence_core::receipt::Kind;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method};
use subtle::ConstantTimeEq;
use url::{Url, form_urlencoded};

use super::credential::Credential;
use super::exchange::{JobConnection, Outgoing, Reply};
use super::headers::{self, METHOD_OVERRIDES};
use super::json;
use super::policy::Refused;
use super::websocket::Handshake;
use crate::net::http::Failure;
use crate::net::http::body::{self, Body};
use crate::net::http::headers::{lower_case_value, retain};

/// Where APIs commonly look for a key. One that finds two keys may prefer the job's to the user's.
const KEY_HEADERS: [&str; 7] = [
    "api-key",
    "apikey",
    "authorization",
    "private-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
];
const KEY_PARAMETERS: [&str; 5] = [
    "access_token",
    "api-key",
    "api_key",
    "apikey",
    "private_token",
];
/// Google's APIs look in these too. Elsewhere, `key` is an ordinary name.
const GOOGLE_PARAMETERS: [&str; 4] = ["key", "$key", "bearer_token", "oauth_token"];
/// Some servers take a request's method from these, as from [`METHOD_OVERRIDES`].
const METHOD_PARAMETERS: [&str; 5] = [
    "$httpmethod",
    "_httpmethod",
    "_method",
    "x-http-method",
    "x-http-method-override",
];
/// Where Google's APIs say to send the rest of an upload.
const UPLOAD_URLS: [&str; 2] = ["x-goog-upload-url", "x-goog-upload-control-url"];
/// The longest reply in which a link is looked for.
const MAX_LINKING_REPLY: usize = 4 << 20;

pub struct Api {
    pub url: RouteUrl,
    keys: Vec<Key>,
    redactions: Rc<Redactions>,
}

pub struct Key {
    pub secret: Secret,
    pub stand_in: String,
    header_name: HeaderName,
    /// It holds the real key.
    header_value: HeaderValue,
}

/// A request that may be sent on.
pub struct Allowed {
    target: String,
    headers: HeaderMap,
    stand_in: String,
    /// The key under which the reply has a URL that the client will follow.
    link: Option<&'static str>,
}

impl Key {
    pub fn new(secret: &Secret, value: &Credential, stand_in: String) -> Result<Self> {
        let template = &secret.header;
        let value = value.in_header(&template.before, &template.after)?;
        Ok(Self {
            secret: secret.clone(),
            stand_in,
            header_name: template.name.parse()?,
            header_value: value,
        })
    }

    fn is_in(&self, value: &[u8]) -> bool {
        let mut windows = value.windows(self.stand_in.len());
        windows.any(|window| window.ct_eq(self.stand_in.as_bytes()).into())
    }
}

impl Api {
    pub fn new(url: RouteUrl, keys: Vec<Key>, redactions: Redactions) -> Self {
        Self {
            url,
            keys,
            redactions: redactions.into(),
        }
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn check(&self, job: &JobConnection, head: &Parts) -> Result<Allowed, Refused> {
        let is_probe = |key: &Key| key.secret.is_probe(head.uri.path());
        self.allowed(job, head).map_err(|reason| Refused {
            kind: Kind::Request,
            quiet: matches!(head.method, Method::GET | Method::HEAD)
                && !head.headers.keys().any(|name| self.holds_a_key(name))
                && head.uri.query().is_none()
                && reason == Reason::WrongKey
                && self.keys.iter().any(is_probe),
            reason,
            path: head.uri.path().into(),
            detail: Some(head.method.to_string()),
        })
    }

    pub async fn forward(
        &self,
        job: &JobConnection,
        mut allowed: Allowed,
        mut head: Parts,
        body: Body,
    ) -> Result<Reply, Failure> {
        let handshake = Handshake::begin(&mut head, &mut allowed.headers);
        let outgoing = Outgoing {
            server: &self.url.server,
            named_by: NamedBy::Policy,
            method: head.method,
            target: allowed.target,
            headers: allowed.headers,
            body,
        };
        let mut reply = job.send(outgoing, &self.redactions).await?;
        job.keep_redirect_on_route(&mut reply, &self.url.server);
        Handshake::complete(handshake, &mut reply, &self.redactions)?;
        self.keep_upload_on_route(job, &mut reply, &allowed.stand_in);
        let is_json =
            lower_case_value(reply.headers(), CONTENT_TYPE).starts_with("application/json");
        match allowed.link {
            Some(key) if is_json => self.keep_links_on_route(job, reply, key).await,
            _ => Ok(reply),
        }
    }

    /// `url`, as the job can reach it, if it is on this route's server.
    fn on_route(&self, job: &JobConnection, url: &str) -> Option<String> {
        let (server, target) = Server::split(url).filter(|(it, _)| *it == self.url.server)?;
        Some(job.own_url(&server) + &target)
    }

    /// Clients send no key to such a URL, so it gets the stand-in.
    fn keep_upload_on_route(&self, job: &JobConnection, reply: &mut Reply, stand_in: &str) {
        for name in UPLOAD_URLS {
            if let Some(value) = reply.headers_mut().get_mut(name)
                && let Some(url) = value.to_str().ok().and_then(|it| self.on_route(job, it))
                && let Ok(mut url) = Url::parse(&url)
            {
                url.query_pairs_mut().append_pair("api_key", stand_in);
                if let Ok(url) = url.as_str().parse() {
                    *value = url;
                }
            }
        }
    }

    async fn keep_links_on_route(
        &self,
        job: &JobConnection,
        reply: Reply,
        key: &str,
    ) -> Result<Reply, Failure> {
        let (mut head, body) = reply.into_parts();
        let mut text = job.memory.collect_reply(body, MAX_LINKING_REPLY).await?;
        if let Ok(mut answer) = serde_json::from_slice(&text) {
            json::each_object(&mut answer, &mut |object| {
                if let Some(link) = object.get_mut(key)
                    && let Some(url) = link.as_str().and_then(|it| self.on_route(job, it))
                {
                    *link = url.into();
                }
            });
            text = job.memory.hold(answer.to_string().into())?;
            head.headers.remove(CONTENT_LENGTH);
        }
        Ok(Reply::from_parts(head, body::full(text)))
    }

    fn allowed(&self, job: &JobConnection, head: &Parts) -> Result<Allowed, Reason> {
        let path = job.path_of(head)?.as_str();
        let (query, in_query) = self.split_query(head.uri.query().unwrap_or_default());
        let in_headers = head
            .headers
            .iter()
            .filter(|(name, _)| self.holds_a_key(name));
        let offered = in_headers.map(|(_, value)| value.as_bytes());
        let keys = self.keys_for(offered.chain(in_query.iter().map(String::as_bytes)))?;

        let alias = keys[0].secret.alias(path);
        let path =
            RequestPath::new(alias.as_deref().unwrap_or(path)).ok_or(Reason::OutsideRoute)?;
        let overrides = head
            .headers
            .iter()
            .filter(|(name, _)| METHOD_OVERRIDES.contains(&&*headers::canonical(name)))
            .map(|(_, method)| method.to_str().unwrap_or_default());
        let in_query = parameters(&query).filter(|(name, _)| METHOD_PARAMETERS.contains(&&**name));
        let in_query = Vec::from_iter(in_query.map(|(_, method)| method.to_uppercase()));
        let overrides = overrides.chain(in_query.iter().map(String::as_str));
        for method in overrides.chain([head.method.as_str()]) {
            for key in &keys {
                key.secret.decide(method, &path)?;
            }
        }

        let mut headers = head.headers.clone();
        headers::clean_request(&mut headers);
        retain(&mut headers, |name| !self.holds_a_key(name));
        for key in &keys {
            headers.insert(key.header_name.clone(), key.header_value.clone());
        }
        let mark = if query.is_empty() { "" } else { "?" };
        Ok(Allowed {
            target: [path.as_str(), mark, &query].concat(),
            headers,
            stand_in: keys[0].stand_in.clone(),
            link: keys[0].secret.link_in_reply(path.as_str()),
        })
    }

    /// The keys whose stand-ins are `offered`. There must be one, and nothing else.
    fn keys_for<'a>(&self, offered: impl Iterator<Item = &'a [u8]>) -> Result<Vec<&Key>, Reason> {
        // SDKs send these for a second kind of key that is not set.
        let is_empty = |value: &&[u8]| matches!(value.trim_ascii(), b"" | b"Bearer");
        let key = |value| self.keys.iter().find(|key| key.is_in(value));
        let keys: Option<Vec<_>> = offered.filter(|it| !is_empty(it)).map(key).collect();
        keys.filter(|keys| !keys.is_empty()).ok_or(Reason::WrongKey)
    }

    fn holds_a_key(&self, name: &HeaderName) -> bool {
        let name = headers::canonical(name);
        KEY_HEADERS.contains(&&*name)
            || self
                .keys
                .iter()
                .any(|key| headers::canonical(&key.header_name) == name)
    }

    /// The query without the parameters that hold a key, and the values of those.
    fn split_query(&self, query: &str) -> (String, Vec<String>) {
        let is_google = self
            .keys
            .iter()
            .any(|key| key.header_name == "x-goog-api-key");
        let key_in = |pair: &str| {
            let (_, value) = parameters(pair).find(|(name, _)| {
                let name = name.as_str();
                KEY_PARAMETERS.contains(&name) || is_google && GOOGLE_PARAMETERS.contains(&name)
            })?;
            Some(value)
        };
        let kept = query.split('&').filter(|pair| key_in(pair).is_none());
        (
            Vec::from_iter(kept).join("&"),
            query.split('&').filter_map(key_in).collect(),
        )
    }
}

/// Each name, in lower case, with its value. Some servers split at `;` too.
fn parameters(query: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = query
        .split(';')
        .flat_map(|it| form_urlencoded::parse(it.as_bytes()));
    pairs.map(|(name, value)| (name.to_lowercase(), value.into_owned()))
}
