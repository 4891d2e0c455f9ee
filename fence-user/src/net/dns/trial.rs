//! The lookups of `fence doctor`.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};

use super::config::HostFiles;
use super::upstream::{self, framed};

const TIMEOUT: Duration = Duration::from_secs(5);
pub const OUTSIDE_NAME: &str = "example.com";

/// From inside a fence, asks the host's first name server for `localhost`, over UDP and over TCP.
/// The eBPF programs redirect both to fence's resolver, which answers without going upstream.
pub fn through_fence() -> io::Result<()> {
    let servers = HostFiles::of_host().resolv_conf().servers().addresses;
    // A host may list an IPv6 server and have IPv6 switched off.
    let server = servers.iter().min_by_key(|server| server.is_ipv6());
    let server: SocketAddr = *server.ok_or(io::ErrorKind::NotFound)?;
    let mut query = Message::query();
    query.add_query(question("localhost")?);
    let query = query.to_vec().map_err(io::Error::other)?;
    let mut reply = [0; 512];

    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(server)?;
    socket.send(&query)?;
    let length = socket.recv(&mut reply)?;
    check(&reply[..length])?;

    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(&framed(&query))?;
    let mut framed_reply = vec![0; 2 + length];
    stream.read_exact(&mut framed_reply)?;
    check(&framed_reply[2..])
}

/// Whether the host's resolvers answer a query like the one fence sends for a listed name.
pub async fn upstream_answers() -> io::Result<bool> {
    let servers = HostFiles::of_host().resolv_conf().servers();
    Ok(upstream::ask(&servers, &question(OUTSIDE_NAME)?)
        .await
        .is_some())
}

fn question(host: &str) -> io::Result<Query> {
    let name = Name::from_ascii(format!("{host}.")).map_err(io::Error::other)?;
    Ok(Query::query(name, RecordType::A))
}

fn check(reply: &[u8]) -> io::Result<()> {
    let reply = Message::from_vec(reply).map_err(io::Error::other)?;
    let mut addresses = reply
        .answers
        .iter()
        .filter_map(|record| record.data.ip_addr());
    match addresses.any(|address| address.is_loopback()) {
        true => Ok(()),
        false => Err(io::ErrorKind::InvalidData.into()),
    }
}
