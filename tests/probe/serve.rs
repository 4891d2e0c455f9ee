//! An echo server, to run inside a fence or beside it.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use socket2::{Socket, Type};

use crate::talk::unix_address;

#[derive(clap::Args)]
pub struct Args {
    /// ADDRESS:PORT, or the name of a Unix socket
    at: String,
    #[arg(long)]
    udp: bool,
    #[arg(long)]
    reuse_port: bool,
    /// Bind to this interface too
    #[arg(long)]
    interface: Option<String>,
}

pub fn run(args: &Args) -> io::Result<()> {
    let address = match args.at.parse::<SocketAddr>() {
        Ok(address) => address.into(),
        Err(_) => unix_address(&args.at)?,
    };
    let kind = if args.udp { Type::DGRAM } else { Type::STREAM };
    let socket = Socket::new(address.domain(), kind, None)?;
    if args.reuse_port {
        socket.set_reuse_port(true)?;
    }
    if let Some(interface) = &args.interface {
        socket.bind_device(Some(interface.as_bytes()))?;
    }
    socket.bind(&address)?;
    if args.udp {
        println!("listening");
        return echo_datagrams(&socket.into());
    }
    socket.listen(128)?;
    println!("listening");
    loop {
        let (stream, _) = socket.accept()?;
        report(io::copy(&mut &stream, &mut &stream));
    }
}

fn echo_datagrams(socket: &UdpSocket) -> io::Result<()> {
    let mut buffer = [0; 2048];
    loop {
        let (length, client) = socket.recv_from(&mut buffer)?;
        report(socket.send_to(&buffer[..length], client));
    }
}

fn report<T>(echo: io::Result<T>) {
    match echo {
        Ok(_) => println!("served"),
        Err(error) => println!("could not answer: {error}"),
    }
}
