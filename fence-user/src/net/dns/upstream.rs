//! Sends one query to the host's resolvers, or to a container's.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use fence_core::net::DNS_PORT;
use fence_sys::ip_socket::{SocketKind, Transport};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::config::Servers;
use super::message::{Answer, FLAGS, IS_TRUNCATED, Question, edns};
use crate::os::inspector::NetworkNamespace;

/// How long to wait for a server before also asking the next.
const HEAD_START: Duration = Duration::from_millis(700);
/// Less than the five seconds after which clients ask again.
const TIMEOUT: Duration = Duration::from_millis(4500);
const ROUNDS: usize = 2;

/// Asks `server` the job's `question`, from `namespace`.
pub async fn ask_from(
    namespace: &Rc<NetworkNamespace>,
    server: IpAddr,
    question: &Question,
) -> Option<Answer> {
    let servers = Servers {
        addresses: vec![SocketAddr::new(server, DNS_PORT)],
        tcp_only: false,
    };
    let query = Query::query(question.name().clone(), question.kind());
    ask_through(Some(namespace), &servers, &query).await
}

/// Asks each server in turn until one answers. The query is built afresh, so that only the name and
/// type of the job's query go upstream.
pub(super) async fn ask(servers: &Servers, query: &Query) -> Option<Answer> {
    ask_through(None, servers, query).await
}

async fn ask_through(
    namespace: Option<&Rc<NetworkNamespace>>,
    servers: &Servers,
    query: &Query,
) -> Option<Answer> {
    let mut remaining = servers
        .addresses
        .iter()
        .cycle()
        .take(servers.addresses.len() * ROUNDS);
    let mut in_flight = JoinSet::new();
    let race = async {
        loop {
            if let Some(&address) = remaining.next() {
                let server = Server {
                    address,
                    tcp_only: servers.tcp_only,
                    namespace: namespace.cloned(),
                };
                in_flight.spawn_local(ask_one(server, query.clone()));
            }
            if let Ok(outcome) = timeout(HEAD_START, in_flight.join_next()).await
                && let Ok(Ok(reply)) = outcome?
                && matches!(
                    reply.metadata.response_code,
                    ResponseCode::NoError | ResponseCode::NXDomain
                )
            {
                return Some(Answer::from_reply(query, &reply));
            }
        }
    };
    timeout(TIMEOUT, race).await.ok()?
}

struct Server {
    address: SocketAddr,
    tcp_only: bool,
    /// `None` for this process's own namespace.
    namespace: Option<Rc<NetworkNamespace>>,
}

impl Server {
    async fn socket(&self, transport: Transport) -> io::Result<OwnedFd> {
        let kind = SocketKind {
            transport,
            is_v6: self.address.is_ipv6(),
        };
        match &self.namespace {
            Some(namespace) => namespace.socket(kind).await.map_err(io::Error::other),
            None => kind.open(),
        }
    }
}

async fn ask_one(server: Server, query: Query) -> io::Result<Message> {
    let mut id = [0; 2];
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())?;
    let mut request = Message::new(u16::from_ne_bytes(id), MessageType::Query, OpCode::Query);
    request.metadata.recursion_desired = true;
    request.queries.push(query);
    if !server.tcp_only {
        request.edns = Some(edns());
        let mut reply = over_udp(&server, &request).await?;
        if reply.metadata.response_code == ResponseCode::FormErr {
            request.edns = None;
            reply = over_udp(&server, &request).await?;
        }
        if !reply.metadata.truncation {
            return Ok(reply);
        }
    }
    over_tcp(&server, &request).await
}

async fn over_udp(server: &Server, request: &Message) -> io::Result<Message> {
    let socket = UdpSocket::from_std(server.socket(Transport::Udp).await?.into())?;
    socket.connect(server.address).await?;
    socket
        .send(&request.to_vec().map_err(io::Error::other)?)
        .await?;
    // Larger than the advertised EDNS size, for servers that ignore it.
    let mut buffer = vec![0; 4096];
    loop {
        let len = socket.recv(&mut buffer).await?;
        if let Some(reply) = reply_to(request, &buffer[..len]) {
            return Ok(reply);
        }
        // A reply truncated inside a record cannot be parsed, but still means: retry over TCP.
        let truncated = len == buffer.len() || len > FLAGS && buffer[FLAGS] & IS_TRUNCATED != 0;
        if truncated && buffer.starts_with(&request.metadata.id.to_be_bytes()) {
            return Ok(request.truncate());
        }
    }
}

async fn over_tcp(server: &Server, request: &Message) -> io::Result<Message> {
    let socket = TcpSocket::from_std_stream(server.socket(Transport::Tcp).await?.into());
    let mut stream = socket.connect(server.address).await?;
    stream
        .write_all(&framed(&request.to_vec().map_err(io::Error::other)?))
        .await?;
    reply_to(request, &read_frame(&mut stream).await?).ok_or(io::ErrorKind::InvalidData.into())
}

fn reply_to(request: &Message, bytes: &[u8]) -> Option<Message> {
    let reply = Message::from_vec(bytes).ok()?;
    // An error reply may lack the question, if the server could not parse the query.
    let is_error = !matches!(
        reply.metadata.response_code,
        ResponseCode::NoError | ResponseCode::NXDomain
    );
    let matches = reply.metadata.id == request.metadata.id
        && reply.metadata.message_type == MessageType::Response
        && (reply.queries == request.queries || is_error && reply.queries.is_empty());
    matches.then_some(reply)
}

/// A message as it goes over TCP.
pub(super) fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes()[..], message].concat()
}

pub(super) async fn read_frame(stream: &mut (impl AsyncReadExt + Unpin)) -> io::Result<Vec<u8>> {
    let len = stream.read_u16().await?;
    // Do not preallocate, so that a peer cannot use up memory by sending only a length.
    let mut message = Vec::new();
    stream.take(len.into()).read_to_end(&mut message).await?;
    if message.len() == usize::from(len) {
        Ok(message)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
