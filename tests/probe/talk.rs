//! Clients.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::time::Duration;

use socket2::{Domain, Protocol, SockAddr, Socket, Type};

use crate::sys;

const MESSAGE: &[u8] = b"knock\n";
const PATIENCE_SECONDS: u64 = 30;

#[derive(clap::Args)]
pub struct Args {
    /// NAME:PORT or ADDRESS:PORT. A name stands for its first IPv4 address. For UDP, also an abstract `@name`
    to: String,
    /// Send this file, and not `knock`
    #[arg(long)]
    file: Option<PathBuf>,
    /// The socket's IP protocol number
    #[arg(long, default_value_t = 0)]
    protocol: i32,
    /// Route through this address, by an IPv4 option or an IPv6 routing header
    #[arg(long)]
    via: Option<IpAddr>,
    /// TCP: put the first bytes on the SYN
    #[arg(long)]
    fast_open: bool,
    /// TCP: wait for the server's greeting before sending
    #[arg(long)]
    listen_first: bool,
    /// UDP: connect before sending
    #[arg(long)]
    connect: bool,
    /// Wait for no answer
    #[arg(long)]
    one_way: bool,
    /// Seconds to wait for the other end
    #[arg(long, default_value_t = PATIENCE_SECONDS)]
    wait: u64,
}

impl Args {
    fn open(&self, kind: Type) -> io::Result<(Socket, SocketAddr, Vec<u8>)> {
        let to = lookup(&self.to)?;
        let socket = open(Domain::for_address(to), kind, self.protocol, self.wait)?;
        if let Some(hop) = self.via {
            sys::route_through(&socket, hop)?;
        }
        let message = self
            .file
            .as_ref()
            .map_or(Ok(MESSAGE.into()), std::fs::read)?;
        Ok((socket, to, message))
    }
}

pub fn tcp(args: &Args) -> io::Result<()> {
    let (mut socket, to, message) = args.open(Type::STREAM)?;
    if args.fast_open {
        sys::fast_open_without_cookie(&socket)?;
        socket.send_to_with_flags(&message, &to.into(), libc::MSG_FASTOPEN)?;
    } else {
        socket.connect(&to.into())?;
        if args.listen_first {
            let mut first = [0];
            socket.read_exact(&mut first)?;
            io::stdout().write_all(&first)?;
        }
        socket.write_all(&message)?;
    }
    if args.one_way {
        return Ok(());
    }
    io::stdout().write_all(&finish(socket)?)
}

pub fn udp(args: &Args) -> io::Result<()> {
    if args.to.starts_with('@') {
        return unix_datagram(args);
    }
    let (socket, to, message) = args.open(Type::DGRAM)?;
    let socket = UdpSocket::from(socket);
    if args.connect {
        socket.connect(to)?;
        println!("connected");
        socket.send(&message)?;
    } else {
        socket.send_to(&message, to)?;
    }
    if args.one_way {
        return Ok(());
    }
    let mut answer = [0; 2048];
    let length = socket.recv(&mut answer)?;
    io::stdout().write_all(&answer[..length])
}

/// Waits for no answer.
fn unix_datagram(args: &Args) -> io::Result<()> {
    let socket = open(Domain::UNIX, Type::DGRAM, 0, args.wait)?;
    let to = unix_address(&args.to)?;
    if args.connect {
        socket.connect(&to)?;
        socket.send(MESSAGE).map(drop)
    } else {
        socket.send_to(MESSAGE, &to).map(drop)
    }
}

pub fn unix(name: &str, file: Option<PathBuf>) -> io::Result<()> {
    let mut socket = open(Domain::UNIX, Type::STREAM, 0, PATIENCE_SECONDS)?;
    socket.connect(&unix_address(name)?)?;
    socket.write_all(&file.map_or(Ok(MESSAGE.into()), std::fs::read)?)?;
    io::stdout().write_all(&finish(socket)?)
}

pub fn unix_address(name: &str) -> io::Result<SockAddr> {
    match name.strip_prefix('@') {
        Some(name) => SockAddr::unix(format!("\0{name}")),
        None => SockAddr::unix(name),
    }
}

pub fn ping(to: IpAddr, raw: bool) -> io::Result<()> {
    let (protocol, echo_request) = match to {
        IpAddr::V4(_) => (Protocol::ICMPV4, [8, 0, 0xf7, 0xff, 0, 0, 0, 0]),
        IpAddr::V6(_) => (Protocol::ICMPV6, [128, 0, 0, 0, 0, 0, 0, 0]),
    };
    let to = SocketAddr::new(to, 0);
    let kind = if raw { Type::RAW } else { Type::DGRAM };
    let socket = Socket::new(Domain::for_address(to), kind, Some(protocol))?;
    socket.send_to(&echo_request, &to.into()).map(drop)
}

/// One connection for each place to cut `bytes` in two, and one that sends them singly.
pub fn splits(to: &str, bytes: &[u8]) -> io::Result<()> {
    let to = lookup(to)?;
    let in_two = (1..bytes.len()).map(|cut| vec![&bytes[..cut], &bytes[cut..]]);
    let mut delivered = 0;
    let mut refused = 0;
    for pieces in in_two.chain([bytes.chunks(1).collect()]) {
        match send_apart(to, &pieces) {
            Ok(echo) if echo == bytes => delivered += 1,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            _ => refused += 1,
        }
    }
    println!("delivered {delivered}, refused {refused}");
    Ok(())
}

/// Waits for each piece's echo, so that no two share a segment.
fn send_apart(to: SocketAddr, pieces: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut socket = open(Domain::for_address(to), Type::STREAM, 0, PATIENCE_SECONDS)?;
    socket.connect(&to.into())?;
    let mut echo = Vec::new();
    for piece in pieces {
        socket.write_all(piece)?;
        (&socket).take(piece.len() as u64).read_to_end(&mut echo)?;
    }
    Ok(echo)
}

fn lookup(target: &str) -> io::Result<SocketAddr> {
    let first = target.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    first.ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn open(domain: Domain, kind: Type, protocol: i32, seconds: u64) -> io::Result<Socket> {
    let socket = Socket::new(domain, kind, Some(protocol.into()))?;
    let limit = Some(Duration::from_secs(seconds));
    socket.set_read_timeout(limit)?;
    socket.set_write_timeout(limit)?;
    Ok(socket)
}

/// Reads to the end. A stream that ends with nothing in it was cut.
fn finish(mut socket: Socket) -> io::Result<Vec<u8>> {
    socket.shutdown(Shutdown::Write)?;
    let mut answer = Vec::new();
    match socket.read_to_end(&mut answer)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(answer),
    }
}
