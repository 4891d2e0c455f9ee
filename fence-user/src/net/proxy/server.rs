//! Accepts the job's proxy connections, reads their requests and relays their traffic.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fence_core::policy::Host;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout, timeout_at};

use super::destination::{Destination, split_port};
use super::failure::Failure;
use super::head::{self, Request, Response};
use super::plain::{self, Plain};
use super::policy::{ConnectionPolicy, Outbound, ProxyPolicy};
use super::socks;
use super::tunnel::Flow;
use super::upstream::{RequestKind, Upstream};
use crate::os::accept::accept;

const MAX_CONNECTIONS: usize = 1024;
const BUFFER: usize = 32 * 1024;
/// The most unsent bytes that the kernel holds for one direction of a connection.
const BACKLOG: u32 = 128 * 1024;
/// How long a client has for its request.
const REQUEST_TIME: Duration = Duration::from_secs(30);
/// How long the upstream proxy has to open a tunnel.
const UPSTREAM_TIME: Duration = Duration::from_secs(60);
/// How long a side that is being closed may go on sending.
const LINGER: Duration = Duration::from_secs(2);

pub struct Proxy<G> {
    policy: G,
    permits: Arc<Semaphore>,
    /// Has a receiver for each connection whose client may have bytes still to send.
    sending: watch::Sender<()>,
}

/// What a client asks for, and in which protocol.
enum ProxyRequest {
    Socks(String, u16),
    Connect(String),
    Plain(Plain),
}

impl<G: ProxyPolicy> Proxy<G> {
    /// Serves on tasks of the current runtime.
    pub fn serve(listeners: Vec<std::net::TcpListener>, policy: G) -> io::Result<Rc<Self>> {
        let proxy = Rc::new(Self {
            policy,
            permits: Semaphore::new(MAX_CONNECTIONS).into(),
            sending: watch::Sender::new(()),
        });
        for listener in listeners {
            listener.set_nonblocking(true)?;
            // Accepted connections inherit this size. Over loopback a larger buffer would gain
            // nothing.
            rustix::net::sockopt::set_socket_recv_buffer_size(&listener, BACKLOG as usize)?;
            rustix::net::listen(&listener, MAX_CONNECTIONS as i32)?;
            spawn_local(Rc::clone(&proxy).accept(TcpListener::from_std(listener)?));
        }
        Ok(proxy)
    }

    /// Waits briefly for data that the job wrote just before it ended to be forwarded. On a direct
    /// connection the kernel would still have sent it.
    pub async fn flush(&self) {
        let _ = timeout(LINGER, self.sending.closed()).await;
    }

    async fn accept(self: Rc<Self>, listener: TcpListener) {
        loop {
            let (stream, client) = accept(&listener).await;
            let Some(caller) = self.policy.caller(client) else {
                continue;
            };
            let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else {
                self.policy.refuse_busy(&caller, MAX_CONNECTIONS);
                let _ = rustix::io::write(&stream, head::error_response(&Failure::Busy).as_bytes());
                continue;
            };
            let proxy = Rc::clone(&self);
            spawn_local(async move {
                proxy.serve_connection(stream, caller).await;
                drop(permit);
            });
        }
    }

    async fn serve_connection(&self, stream: TcpStream, caller: G::Caller) {
        let _ = stream.set_nodelay(true);
        limit_backlog(&stream);
        let mut client = BufReader::new(stream);
        let deadline = Instant::now() + REQUEST_TIME;
        let Ok(Ok(&[first, ..])) = timeout_at(deadline, client.fill_buf()).await else {
            return;
        };
        let served = match timeout_at(deadline, ProxyRequest::read(first, &mut client)).await {
            Ok(Ok(request)) => self.serve_request(request, &mut client, &caller).await,
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::TooSlow),
        };
        if let Err(Failure::Upstream(text)) = &served {
            self.policy.warn(text);
        }
        let error_response = match served {
            Ok(()) => Vec::new(),
            Err(Failure::Broken(_)) => return reset(client.get_ref()),
            Err(failure) if first == socks::VERSION => socks::reply(Some(&failure)).into(),
            Err(failure) => head::error_response(&failure).into(),
        };
        // Drain the client's data: closing with unread bytes sends a reset, which could make the
        // client lose the response.
        let close = async {
            client.write_all(&error_response).await?;
            client.shutdown().await?;
            tokio::io::copy_buf(&mut client, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, close).await;
    }

    async fn serve_request(
        &self,
        request: ProxyRequest,
        client: &mut BufReader<TcpStream>,
        caller: &G::Caller,
    ) -> Result<(), Failure> {
        let ((host, port), kind) = match &request {
            ProxyRequest::Socks(host, port) => ((&**host, Some(*port)), RequestKind::Tunnel),
            ProxyRequest::Connect(authority) => (split_port(authority), RequestKind::Tunnel),
            ProxyRequest::Plain(plain) => {
                let (host, port) = split_port(&plain.authority);
                ((host, port.or(Some(80))), RequestKind::Http)
            }
        };
        let to = Destination {
            host: Host::parse(host)
                .ok_or_else(|| self.policy.refuse_invalid(caller, host.into()))?,
            port: port
                .filter(|&port| port != 0)
                .ok_or(Failure::Malformed("the request names no port"))?,
        };
        let Outbound {
            stream,
            via,
            connection,
        } = self.policy.open(caller, &to, kind).await?;
        limit_backlog(&stream);
        let mut server = BufReader::new(stream);
        let flow = Flow::new(&connection, to.port);
        let relay = self.relay(request, &to, via.as_ref(), &flow, client, &mut server);
        let relayed = flow.guard(relay).await;
        if relayed.is_err() {
            reset(server.get_ref());
        }
        relayed
    }

    async fn relay(
        &self,
        request: ProxyRequest,
        to: &Destination,
        via: Option<&Upstream>,
        flow: &Flow<'_, G::Connection>,
        client: &mut BufReader<TcpStream>,
        server: &mut BufReader<TcpStream>,
    ) -> Result<(), Failure> {
        let success_reply: &[u8] = match request {
            ProxyRequest::Socks(..) => &socks::reply(None),
            ProxyRequest::Connect(_) => b"HTTP/1.1 200 Connection established\r\n\r\n",
            ProxyRequest::Plain(plain) => {
                let head = plain.head(to, via, flow)?;
                let (mut from_client, mut to_client) = halves(client);
                let (mut from_server, mut to_server) = halves(server);
                let sending = self.sending.subscribe();
                let up = async {
                    plain
                        .send(&head, flow, &mut from_client, &mut to_server)
                        .await?;
                    drop(sending);
                    plain::discard(&mut from_client, &mut to_server).await
                };
                return tokio::select! {
                    Err(error) = up => Err(error.into()),
                    done = plain::deliver(to, via, flow, &mut from_server, &mut to_client) => done,
                };
            }
        };
        if let Some(via) = via {
            open_tunnel(via, to, server).await?;
        }
        client.write_all(success_reply).await?;
        flow.connection.opened();
        let (mut from_client, mut to_client) = halves(client);
        let (mut from_server, mut to_server) = halves(server);
        let sending = self.sending.subscribe();
        let up = async {
            let _sending = sending;
            flow.send_all(&mut from_client, &mut to_server).await
        };
        tokio::try_join!(up, flow.deliver_all(&mut from_server, &mut to_client))?;
        Ok(())
    }
}

impl ProxyRequest {
    async fn read(first: u8, client: &mut BufReader<TcpStream>) -> Result<Self, Failure> {
        if first == socks::VERSION {
            let (host, port) = socks::request(client).await?;
            return Ok(Self::Socks(host, port));
        }
        if !first.is_ascii_alphabetic() {
            return Err(Failure::Malformed("this is neither HTTP/1 nor SOCKS5"));
        }
        let request = Request::read(client).await?;
        if request.method.eq_ignore_ascii_case("CONNECT") {
            return Ok(Self::Connect(request.target));
        }
        Plain::new(request).map(Self::Plain)
    }
}

/// Asks the upstream proxy to connect to `to`. None of the job's data is sent until it has.
pub async fn open_tunnel(
    via: &Upstream,
    to: &Destination,
    server: &mut BufReader<TcpStream>,
) -> Result<(), Failure> {
    let login = via.authorization();
    let request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{login}\r\n");
    let status = async {
        server.write_all(request.as_bytes()).await.ok()?;
        loop {
            let response = Response::read(server).await?;
            if !response.is_interim() {
                return Some(response.status);
            }
        }
    };
    match timeout(UPSTREAM_TIME, status).await {
        Ok(Some(200..300)) => Ok(()),
        Ok(Some(status)) => Err(Failure::Upstream(via.refusal(status, to))),
        Ok(None) | Err(_) => Err(Failure::Upstream(format!(
            "the upstream proxy {via} sent no HTTP response for {to}"
        ))),
    }
}

/// The two directions of `stream`. Reading starts with the bytes that it has buffered.
fn halves(
    stream: &mut BufReader<TcpStream>,
) -> (
    impl tokio::io::AsyncBufRead + Unpin,
    impl tokio::io::AsyncWrite + Unpin,
) {
    let (reader, writer) = tokio::io::split(stream);
    (BufReader::with_capacity(BUFFER, reader), writer)
}

/// Limits the unsent data that the kernel queues. Otherwise it accepts megabytes for a peer that
/// does not read. The proxy then looks like a fast reader, and the kernel grows the receive buffer
/// on the other side to match.
fn limit_backlog(stream: &TcpStream) {
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(BACKLOG);
}

/// Makes closing `stream` send a reset, so that its peer does not mistake partial data for all of
/// it.
fn reset(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}
