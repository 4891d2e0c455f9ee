//! The routes' connections to servers: TLS, and a pool for reuse.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fence_core::decision::NamedBy;
use fence_core::policy::{Host, Server};
use fence_core::receipt::Actor;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::SendRequest;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};

use super::meter::Metered;
use super::policy::{Link, RoutePolicy};
use crate::net::http::body::{self, Body};
use crate::net::http::{self, Failure};

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// An idle connection may be forgotten by a NAT on the way, and a request on it would hang.
const IDLE_TIME: Duration = Duration::from_secs(90);
/// Left to itself, rustls reads 4 KiB at a time.
const READ_BUFFER: usize = 64 * 1024;
/// The most that hyper buffers each way on one connection, which also limits a message's head.
pub const MAX_BUFFER: usize = 128 * 1024;
/// The most connections that are kept for reuse.
const MAX_POOLED: usize = 64;

/// One of the job's connections to a route.
#[derive(Clone)]
pub struct Caller {
    pub actor: Arc<Actor>,
    /// No other connection of the run has it.
    pub number: u64,
}

pub struct Client {
    policy: Rc<dyn RoutePolicy>,
    tls: TlsConnector,
    /// The idle connections, and those that will be once their reply has been read.
    pool: RefCell<Vec<Connection>>,
}

struct Connection {
    server: Server,
    sender: SendRequest<Body>,
    link: Rc<dyn Link>,
    used: Instant,
    /// The number of the job's connection that used it last.
    used_for: Option<u64>,
}

/// Which root certificates to load. Loading them is slow, and plain HTTP needs none.
#[derive(Clone, Copy, PartialEq)]
pub enum Roots {
    OfSystem,
    None,
}

/// Reads the system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub fn tls_config(roots_wanted: Roots) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if roots_wanted == Roots::OfSystem {
        let found = rustls_native_certs::load_native_certs();
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            let cause = found.errors.first().map(|error| format!(" ({error})"));
            bail!(
                "found no root certificate to verify a route's server with{}; install ca-certificates, or correct SSL_CERT_FILE",
                cause.unwrap_or_default()
            );
        }
    }
    #[expect(
        deprecated,
        reason = "the provider with post-quantum key exchange is a large C library"
    )]
    let provider = rustls::crypto::ring::default_provider();
    Ok(ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

impl Client {
    pub fn new(policy: Rc<dyn RoutePolicy>, tls: ClientConfig) -> Self {
        Self {
            policy,
            tls: Arc::new(tls).into(),
            pool: RefCell::default(),
        }
    }

    /// A server may close an idle connection just as a request arrives. So one that cannot be sent twice
    /// goes on no connection but the caller's own, where it would have met that risk without a route too.
    pub async fn send(
        &self,
        caller: &Caller,
        server: &Server,
        named_by: NamedBy,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Failure> {
        let spare = copy_if_repeatable(&request);
        let may_use = |it: &Connection| {
            it.server == *server && (spare.is_some() || it.used_for == Some(caller.number))
        };
        if let Some(connection) = self.take_idle(may_use) {
            let mut error = match self.send_on(connection, caller, request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            // The request comes back if none of it was sent.
            request = error.take_message().or(spare).ok_or(Failure::Closed)?;
        }
        let connection = self.connect(&caller.actor, server, named_by).await?;
        let sent = self.send_on(connection, caller, request).await;
        sent.map_err(|error| {
            Failure::Unreachable(format!("{server} did not answer: {}", error.error()))
        })
    }

    async fn send_on(
        &self,
        mut connection: Connection,
        caller: &Caller,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        if connection.used_for.replace(caller.number) != Some(caller.number) {
            connection.link.used_by(&caller.actor);
        }
        let response = connection.sender.try_send_request(request).await?;
        connection.used = Instant::now();
        let mut pool = self.pool.borrow_mut();
        if pool.len() == MAX_POOLED {
            pool.remove(0);
        }
        pool.push(connection);
        Ok(response)
    }

    fn take_idle(&self, may_use: impl Fn(&Connection) -> bool) -> Option<Connection> {
        let mut pool = self.pool.borrow_mut();
        pool.retain(|it| !it.sender.is_closed() && it.used.elapsed() < IDLE_TIME);
        let index = pool
            .iter()
            .rposition(|it| may_use(it) && it.sender.is_ready())?;
        Some(pool.remove(index))
    }

    async fn connect(
        &self,
        caller: &Arc<Actor>,
        server: &Server,
        named_by: NamedBy,
    ) -> Result<Connection, Failure> {
        let (stream, link) = match self.policy.connect(caller, server, named_by).await {
            // The user is warned of these, since no denial would show them.
            Err(Failure::Unreachable(text)) => return Err(Failure::Upstream(text)),
            connected => connected?,
        };
        let stream = Metered::new(stream, Rc::clone(&link))?;
        let sender = if server.is_tls {
            speak_http(self.secure(server, stream).await?).await?
        } else {
            speak_http(stream).await?
        };
        Ok(Connection {
            server: server.clone(),
            sender,
            link,
            used: Instant::now(),
            used_for: None,
        })
    }

    async fn secure(
        &self,
        server: &Server,
        stream: Metered,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>, Failure> {
        let name = match &server.host {
            Host::Name(name) => {
                ServerName::try_from(name.to_string()).map_err(std::io::Error::other)?
            }
            Host::Address(address) => (*address).into(),
        };
        let stream = BufReader::with_capacity(READ_BUFFER, stream);
        let handshake = timeout(HANDSHAKE_TIME, self.tls.connect(name, stream)).await;
        handshake
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(|error| {
                let fix = match error.get_ref().and_then(|it| it.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(
                        CertificateError::UnknownIssuer | CertificateError::BadSignature,
                    )) => "; if it has a private authority, set SSL_CERT_FILE to that certificate",
                    _ => "",
                };
                Failure::Upstream(format!("TLS with {server} failed: {error}{fix}"))
            })
    }
}

/// A second request like `request`, if that has no body and does no harm when it arrives twice.
fn copy_if_repeatable(request: &Request<Body>) -> Option<Request<Body>> {
    if !request.method().is_safe() || !request.body().is_end_stream() {
        return None;
    }
    let mut copy = Request::new(body::full(""));
    copy.method_mut().clone_from(request.method());
    copy.uri_mut().clone_from(request.uri());
    copy.headers_mut().clone_from(request.headers());
    Some(copy)
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> std::io::Result<SendRequest<Body>> {
    let mut settings = http::client_settings();
    let handshake = settings
        .max_buf_size(MAX_BUFFER)
        .handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(std::io::Error::other)?;
    spawn_local(connection.with_upgrades());
    Ok(sender)
}
