//! Accepts the job's proxy connections, reads their requests and relays their traffic.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fence_core::policy::Host;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout, timeout_at};

use super::flow::Flow;
use super::head::{Head, UNKNOWN_PROTOCOL};
use super::plain::Exchange;
use super::policy::{Outbound, ProxyPolicy};
use super::socks;
use crate::net::http::{self, Failure, HostPort, MAX_CONNECTIONS, RequestKind, split_port};
use crate::os::accept::accept;

const BUFFER: usize = 32 * 1024;
/// How long a client has for its request.
const REQUEST_TIME: Duration = Duration::from_secs(30);
/// How long a side that is being closed may go on sending.
const LINGER: Duration = Duration::from_secs(2);
const TUNNEL_OPENED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

pub struct Proxy<P> {
    policy: P,
    permits: Arc<Semaphore>,
    /// Has a receiver for each connection whose client may have bytes still to send.
    sending: watch::Sender<()>,
}

/// What a client asks for. Nothing in it has been checked.
struct Request {
    host: String,
    port: Option<u16>,
    service: Service,
}

enum Service {
    /// `opened` is the answer that tells the client, in its protocol, that the tunnel is open.
    Tunnel {
        opened: &'static [u8],
    },
    Plain {
        head: Vec<u8>,
    },
}

impl<P: ProxyPolicy> Proxy<P> {
    /// Serves on tasks of the current runtime.
    pub fn serve(listeners: Vec<std::net::TcpListener>, policy: P) -> io::Result<Rc<Self>> {
        let proxy = Rc::new(Self {
            policy,
            permits: Semaphore::new(MAX_CONNECTIONS).into(),
            sending: watch::Sender::new(()),
        });
        for listener in listeners {
            // Accepted connections inherit this size. Over loopback a larger buffer would gain
            // nothing.
            rustix::net::sockopt::set_socket_recv_buffer_size(&listener, http::BACKLOG as usize)?;
            spawn_local(Rc::clone(&proxy).accept(http::listen(listener)?));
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
                let _ = rustix::io::write(&stream, &error_response(&Failure::Busy));
                continue;
            };
            let proxy = Rc::clone(&self);
            spawn_local(async move {
                proxy.serve_connection(stream, caller).await;
                drop(permit);
            });
        }
    }

    async fn serve_connection(&self, stream: TcpStream, caller: P::Caller) {
        let _ = stream.set_nodelay(true);
        http::limit_backlog(&stream);
        let mut client = BufReader::new(stream);
        let deadline = Instant::now() + REQUEST_TIME;
        let Ok(Ok(&[first, ..])) = timeout_at(deadline, client.fill_buf()).await else {
            return;
        };
        let served = match timeout_at(deadline, Request::read(first, &mut client)).await {
            Ok(Ok(request)) => self.serve_request(request, &mut client, &caller).await,
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::TooSlow),
        };
        if let Err(Failure::Upstream(text)) = &served {
            self.policy.warn(text);
        }
        let last_words = match served {
            Ok(()) => Vec::new(),
            Err(Failure::Broken(_)) => return reset(client.get_ref()),
            Err(failure) if first == socks::VERSION => socks::failure_reply(&failure).into(),
            Err(failure) => error_response(&failure),
        };
        // Drain the client's data: closing with unread bytes sends a reset, which could make the
        // client lose the response.
        let close = async {
            client.write_all(&last_words).await?;
            client.shutdown().await?;
            tokio::io::copy_buf(&mut client, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, close).await;
    }

    async fn serve_request(
        &self,
        request: Request,
        client: &mut BufReader<TcpStream>,
        caller: &P::Caller,
    ) -> Result<(), Failure> {
        let Some(host) = Host::parse(&request.host) else {
            return Err(self.policy.refuse_invalid(caller, request.host));
        };
        let Some(port @ 1..) = request.port else {
            return Err(Failure::Malformed("the request names no port"));
        };
        let to = HostPort { host, port };
        let kind = match request.service {
            Service::Tunnel { .. } => RequestKind::Tunnel,
            Service::Plain { .. } => RequestKind::Http,
        };
        let Outbound {
            stream: mut server,
            early,
            via,
            connection,
        } = self.policy.open(caller, &to, kind).await?;
        http::limit_backlog(&server);
        let flow = Flow::new(&connection, port);
        let relayed = match request.service {
            Service::Tunnel { opened } => {
                let relay = self.relay_tunnel(opened, &flow, client, &early, &mut server);
                flow.guard(relay).await
            }
            Service::Plain { head } => {
                let exchange = Exchange {
                    to: &to,
                    via: via.as_ref(),
                    flow: &flow,
                    client: client.get_ref(),
                    server: &server,
                };
                let unread = [&head, client.buffer()].concat();
                let sending = self.sending.subscribe();
                // Boxed, so that a tunnel's task does not carry hyper's state.
                let relay = Box::pin(exchange.relay(&unread, || drop(sending)));
                flow.guard(relay).await
            }
        };
        if relayed.is_err() {
            reset(&server);
        }
        relayed
    }

    /// `early` is what has been read from `server` already.
    async fn relay_tunnel(
        &self,
        opened: &[u8],
        flow: &Flow<'_, P::Connection>,
        client: &mut BufReader<TcpStream>,
        early: &[u8],
        server: &mut TcpStream,
    ) -> Result<(), Failure> {
        let sending = self.sending.subscribe();
        client.write_all(opened).await?;
        let (from_client, mut to_client) = tokio::io::split(client);
        let (from_server, mut to_server) = server.split();
        let mut from_client = BufReader::with_capacity(BUFFER, from_client);
        let mut from_server = BufReader::with_capacity(BUFFER, early.chain(from_server));
        let up = async {
            let sent = flow.send_all(&mut from_client, &mut to_server).await;
            drop(sending);
            sent
        };
        tokio::try_join!(up, flow.deliver_all(&mut from_server, &mut to_client))?;
        Ok(())
    }
}

impl Request {
    /// `first` is the first byte, which is still in `client`'s buffer.
    async fn read(first: u8, client: &mut BufReader<TcpStream>) -> Result<Self, Failure> {
        if first == socks::VERSION {
            let (host, port) = socks::request(client).await?;
            return Ok(Self {
                host,
                port: Some(port),
                service: Service::Tunnel {
                    opened: &socks::OPENED,
                },
            });
        }
        if !first.is_ascii_alphabetic() {
            return Err(Failure::Malformed(UNKNOWN_PROTOCOL));
        }
        let Head { authority, plain } = Head::read(client).await?;
        let (host, port) = split_port(&authority);
        Ok(match plain {
            None => Self {
                host: host.into(),
                port,
                service: Service::Tunnel {
                    opened: TUNNEL_OPENED,
                },
            },
            Some(head) => Self {
                host: host.into(),
                port: port.or(Some(80)),
                service: Service::Plain { head },
            },
        })
    }
}

fn error_response(failure: &Failure) -> Vec<u8> {
    let status = failure.status();
    let body = failure.page();
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\
         Connection: close\r\n\r\n{body}"
    )
    .into_bytes()
}

/// Makes closing `stream` send a reset, so that its peer does not mistake partial data for all of
/// it.
fn reset(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}
