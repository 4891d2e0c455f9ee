//! One request of the job, sent on to a server, and the reply made safe to return.

use std::rc::Rc;

use fence_core::credentials::Redactions;
use fence_core::decision::NamedBy;
use fence_core::policy::{RequestPath, Server};
use fence_core::reason::Reason;
use hyper::body::Body as _;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};

use super::client::{Caller, Client};
use super::headers;
use super::memory::Memory;
use super::pending::UnderWay;
use super::policy::{Refused, RoutePolicy};
use super::redact::Redactor;
use crate::net::http::Failure;
use crate::net::http::body::{self, Body};
use crate::net::http::headers::{lower_case_value, retain};

const MAX_REDIRECTS: usize = 3;

pub type Reply = Response<Body>;

/// What the requests on one of the job's connections share.
#[derive(Clone)]
pub struct JobConnection {
    pub policy: Rc<dyn RoutePolicy>,
    pub client: Rc<Client>,
    pub memory: Memory,
    pub under_way: Rc<UnderWay>,
    pub caller: Caller,
    /// The route's port. `None` for gh's socket, where each request has its server's own name.
    pub port: Option<u16>,
}

/// A request that has been checked.
pub struct Outgoing<'a> {
    pub server: &'a Server,
    pub named_by: NamedBy,
    pub method: Method,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Body,
}

/// The start of the URL at which the job finds the route on `port`.
pub fn local_url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

impl JobConnection {
    /// The start of the URLs that bring the job's requests for `server` here.
    pub fn own_url(&self, server: &Server) -> String {
        self.port.map_or_else(|| server.to_string(), local_url)
    }

    /// Records a denial.
    pub fn refuse(&self, server: &Server, refused: Refused) {
        self.policy.refused(&self.caller.actor, server, refused);
    }

    /// The request's path, if the request is addressed to this route and to nowhere else.
    pub fn path_of<'a>(&self, head: &'a Parts) -> Result<RequestPath<'a>, Reason> {
        let is_own = |authority: &[u8]| {
            let Some(port) = self.port else {
                return true;
            };
            let own = ["127.0.0.1", "localhost", "[::1]"].map(|it| format!("{it}:{port}"));
            own.iter().any(|own| own.as_bytes() == authority)
        };
        let hosts = head.headers.get_all(header::HOST).into_iter();
        let in_url = head.uri.authority().map(|it| it.as_str().as_bytes());
        let is_addressed_here = hosts.map(HeaderValue::as_bytes).chain(in_url).all(is_own);
        if !is_addressed_here {
            return Err(Reason::OutsideRoute);
        }
        RequestPath::new(head.uri.path()).ok_or(Reason::OutsideRoute)
    }

    /// Sends the request, and never follows a redirect. In the reply's headers and body, each of
    /// `redactions` is replaced.
    pub async fn send(
        &self,
        outgoing: Outgoing<'_>,
        redactions: &Rc<Redactions>,
    ) -> Result<Reply, Failure> {
        let mut reply = self.send_unredacted(outgoing).await?;
        for value in reply.headers_mut().values_mut() {
            if redactions.occurs_in(value.as_bytes()) {
                let redacted = redactions.apply(value.as_bytes());
                *value = HeaderValue::try_from(redacted).map_err(std::io::Error::other)?;
            }
        }
        retain(reply.headers_mut(), |name| {
            !redactions.occurs_in(name.as_ref())
        });
        if reply.body().is_end_stream() {
            return Ok(reply);
        }
        if !redactions.keeps_length() {
            reply.headers_mut().remove(header::CONTENT_LENGTH);
        }
        Ok(reply.map(|body| body::filtered(body, Redactor::new(redactions))))
    }

    /// For a reply that the route reads itself. Its body is not compressed.
    pub async fn send_unredacted(&self, outgoing: Outgoing<'_>) -> Result<Reply, Failure> {
        let server = outgoing.server;
        let mut headers = outgoing.headers;
        let host = HeaderValue::try_from(server.authority()).map_err(std::io::Error::other)?;
        headers.insert(header::HOST, host);
        // A credential cannot be found in a compressed reply.
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        // The length is that of the body itself, whatever the job's headers said.
        let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
        match outgoing.body.size_hint().exact() {
            Some(0) if !had_length => {}
            Some(length) => {
                headers.insert(header::CONTENT_LENGTH, length.into());
            }
            None => {
                headers.insert(
                    header::TRANSFER_ENCODING,
                    HeaderValue::from_static("chunked"),
                );
            }
        }
        let mut request = Request::new(outgoing.body);
        *request.method_mut() = outgoing.method;
        *request.headers_mut() = headers;
        *request.uri_mut() = outgoing
            .target
            .parse()
            .map_err(|_| Failure::Malformed("the request's target is not a path"))?;

        let sent = self
            .client
            .send(&self.caller, server, outgoing.named_by, request);
        let mut reply = sent.await?.map(body::incoming);
        // The server chooses the reason phrase too, and it may echo a credential.
        reply.extensions_mut().remove::<ReasonPhrase>();
        *reply.version_mut() = hyper::Version::HTTP_11;
        let is_chunked = reply.headers().contains_key(header::TRANSFER_ENCODING);
        let coding = lower_case_value(reply.headers(), header::CONTENT_ENCODING);
        headers::clean_response(reply.headers_mut());
        if reply.body().is_end_stream() {
            return Ok(reply);
        }
        if is_chunked {
            reply.headers_mut().remove(header::CONTENT_LENGTH);
        } else if reply.body().size_hint().exact().is_none() {
            reply = reply.map(body::until_closed);
        }
        match &*coding {
            "" | "identity" => Ok(reply),
            "gzip" | "x-gzip" => {
                reply.headers_mut().remove(header::CONTENT_ENCODING);
                reply.headers_mut().remove(header::CONTENT_LENGTH);
                Ok(reply.map(body::gunzip))
            }
            _ => Err(Failure::Upstream(format!(
                "{server} compressed its reply unasked, and not with gzip, so fence cannot check it for the credential"
            ))),
        }
    }

    /// Follows the redirects of a download from `forge` to its storage, which the job cannot reach. No token
    /// goes along.
    pub async fn follow_to_storage(
        &self,
        mut reply: Reply,
        forge: &Server,
        range: Option<HeaderValue>,
        redactions: &Rc<Redactions>,
    ) -> Result<Reply, Failure> {
        for _ in 0..MAX_REDIRECTS {
            let Some((server, target)) = location(&reply) else {
                break;
            };
            let outgoing = Outgoing {
                named_by: named_by(&server, forge),
                server: &server,
                method: Method::GET,
                target,
                headers: range.iter().map(|it| (header::RANGE, it.clone())).collect(),
                body: body::full(""),
            };
            reply = self.send(outgoing, redactions).await?;
        }
        Ok(reply)
    }

    /// Makes a redirect to `server` lead back to this route, where its request is checked like any
    /// other. Returns the path and query that it leads to there.
    pub fn keep_redirect_on_route(&self, reply: &mut Reply, server: &Server) -> Option<String> {
        let location = reply.headers_mut().get_mut(header::LOCATION)?;
        let text = location.to_str().ok()?;
        if text.starts_with('/') && !text.starts_with("//") {
            return Some(text.into());
        }
        let (_, target) = Server::split(text).filter(|(found, _)| found == server)?;
        *location = format!("{}{target}", self.own_url(server)).parse().ok()?;
        Some(target)
    }

    /// The route's own reply to a request that it could not complete.
    pub fn failure(&self, failure: &Failure) -> Reply {
        if let Failure::Upstream(text) = failure {
            self.policy.warn(text);
        }
        reply(
            failure.status(),
            "text/plain; charset=utf-8",
            failure.page(),
        )
    }
}

pub fn reply(status: StatusCode, kind: &'static str, body: impl Into<bytes::Bytes>) -> Reply {
    let mut reply = Response::new(body::full(body));
    *reply.status_mut() = status;
    reply
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

pub fn named_by(server: &Server, forge: &Server) -> NamedBy {
    if server == forge {
        NamedBy::Policy
    } else {
        NamedBy::Forge
    }
}

/// Where a redirect leads, if that is an `https://` URL.
fn location(reply: &Reply) -> Option<(Server, String)> {
    let location = reply.headers().get(header::LOCATION)?.to_str().ok()?;
    Server::split(location).filter(|(server, _)| server.is_tls && reply.status().is_redirection())
}
