//! One question to the host's resolvers.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::config::Servers;
use super::message::{Answer, edns};

/// How long a server has to itself before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(700);
/// Less than the five seconds after which clients ask again.
const PATIENCE: Duration = Duration::from_millis(4500);
const ROUNDS: usize = 2;

/// Asks each server in turn until one knows. Nothing of the job's own query goes on.
pub(super) async fn ask(servers: &Servers, query: &Query) -> Option<Answer> {
    let mut turns = servers
        .addresses
        .iter()
        .cycle()
        .take(servers.addresses.len() * ROUNDS);
    let mut asking = JoinSet::new();
    let race = async {
        loop {
            if let Some(&server) = turns.next() {
                asking.spawn(ask_one(server, query.clone(), servers.tcp_only));
            }
            if let Ok(outcome) = timeout(HEAD_START, asking.join_next()).await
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
    timeout(PATIENCE, race).await.ok()?
}

async fn ask_one(server: SocketAddr, query: Query, tcp_only: bool) -> io::Result<Message> {
    let mut id = [0; 2];
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())?;
    let mut request = Message::new(u16::from_ne_bytes(id), MessageType::Query, OpCode::Query);
    request.metadata.recursion_desired = true;
    request.queries.push(query);
    if !tcp_only {
        request.edns = Some(edns());
        let mut reply = over_udp(server, &request).await?;
        if reply.metadata.response_code == ResponseCode::FormErr {
            request.edns = None;
            reply = over_udp(server, &request).await?;
        }
        if !reply.metadata.truncation {
            return Ok(reply);
        }
    }
    over_tcp(server, &request).await
}

async fn over_udp(server: SocketAddr, request: &Message) -> io::Result<Message> {
    let any: std::net::IpAddr = if server.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(server).await?;
    socket
        .send(&request.to_vec().map_err(io::Error::other)?)
        .await?;
    // Larger than was offered, for servers that take no notice.
    let mut buffer = vec![0; 4096];
    loop {
        let len = socket.recv(&mut buffer).await?;
        if let Some(reply) = reply_to(request, &buffer[..len]) {
            return Ok(reply);
        }
        // A datagram cut in the middle of a record cannot be parsed, but says where to go.
        let truncated = len == buffer.len() || len >= 3 && buffer[2] & 0x02 != 0;
        if truncated && buffer.starts_with(&request.metadata.id.to_be_bytes()) {
            return Ok(request.truncate());
        }
    }
}

async fn over_tcp(server: SocketAddr, request: &Message) -> io::Result<Message> {
    let mut stream = TcpStream::connect(server).await?;
    stream
        .write_all(&framed(&request.to_vec().map_err(io::Error::other)?))
        .await?;
    reply_to(request, &read_frame(&mut stream).await?).ok_or(io::ErrorKind::InvalidData.into())
}

fn reply_to(request: &Message, bytes: &[u8]) -> Option<Message> {
    let reply = Message::from_vec(bytes).ok()?;
    // A server that cannot read a query cannot repeat its question.
    let is_complaint = !matches!(
        reply.metadata.response_code,
        ResponseCode::NoError | ResponseCode::NXDomain
    );
    let matches = reply.metadata.id == request.metadata.id
        && reply.metadata.message_type == MessageType::Response
        && (reply.queries == request.queries || is_complaint && reply.queries.is_empty());
    matches.then_some(reply)
}

/// A message as it goes over TCP.
pub(super) fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes()[..], message].concat()
}

pub(super) async fn read_frame(stream: &mut (impl AsyncReadExt + Unpin)) -> io::Result<Vec<u8>> {
    let len = stream.read_u16().await?;
    // Grows with what arrives, so that a length alone takes no memory.
    let mut message = Vec::new();
    stream.take(len.into()).read_to_end(&mut message).await?;
    if message.len() == usize::from(len) {
        Ok(message)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
