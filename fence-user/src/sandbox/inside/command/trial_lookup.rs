//! What the job of `fence doctor` does in place of a command.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Asks `server` for `localhost`, over UDP and over TCP. The eBPF programs redirect both to fence's
/// resolver, which answers without going upstream. Returns 0, or the `errno` of the failure.
pub fn run(server: Option<SocketAddr>) -> i32 {
    match look_up(server) {
        Ok(()) => 0,
        Err(error) => error.raw_os_error().unwrap_or(libc::EPROTO),
    }
}

fn look_up(server: Option<SocketAddr>) -> io::Result<()> {
    let server = server.ok_or(io::ErrorKind::NotFound)?;
    let name = Name::from_ascii("localhost.").map_err(io::Error::other)?;
    let mut query = Message::query();
    query.add_query(Query::query(name, RecordType::A));
    let query = query.to_vec().map_err(io::Error::other)?;
    check(&ask_over_udp(server, &query)?)?;
    check(&ask_over_tcp(server, &query)?)
}

fn ask_over_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(server)?;
    socket.send(query)?;
    let mut reply = [0; 512];
    let length = socket.recv(&mut reply)?;
    Ok(reply[..length].to_vec())
}

/// Over TCP, each message follows its length in two bytes.
fn ask_over_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let query_length = (query.len() as u16).to_be_bytes();
    stream.write_all(&[&query_length, query].concat())?;
    let mut reply_length = [0; 2];
    stream.read_exact(&mut reply_length)?;
    let mut reply = vec![0; u16::from_be_bytes(reply_length).into()];
    stream.read_exact(&mut reply)?;
    Ok(reply)
}

fn check(reply: &[u8]) -> io::Result<()> {
    let reply = Message::from_vec(reply).map_err(io::Error::other)?;
    let mut addresses = reply
        .answers
        .iter()
        .filter_map(|record| record.data.ip_addr());
    if addresses.any(|address| address.is_loopback()) {
        Ok(())
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}
