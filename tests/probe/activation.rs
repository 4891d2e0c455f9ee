//! Both sides of socket activation.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};

use crate::sys;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Activate {
    at: SocketAddr,
    #[arg(long)]
    udp: bool,
    /// Wait for no caller
    #[arg(long)]
    at_once: bool,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct Passed {
    /// Where to try to get to
    to: SocketAddr,
    /// TCP: listen again on the caller's socket, print the port, and take a caller there
    #[arg(long)]
    listen: bool,
}

pub fn activate(args: &Activate) -> io::Result<()> {
    let kind = if args.udp { Type::DGRAM } else { Type::STREAM };
    let socket = Socket::new(Domain::for_address(args.at), kind, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&args.at.into())?;
    if !args.udp {
        socket.listen(16)?;
    }
    println!("bound");
    if !args.at_once {
        poll(&mut [PollFd::new(&socket, PollFlags::IN)], None)?;
    }
    sys::pass(socket)?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).env("LISTEN_FDS", "1");
    Err(command
        .env("LISTEN_PID", std::process::id().to_string())
        .exec())
}

pub fn passed(args: &Passed) -> io::Result<()> {
    if std::env::var("LISTEN_PID") != Ok(std::process::id().to_string()) {
        return Err(io::Error::other("LISTEN_PID is another process's"));
    }
    let socket = sys::take_passed();
    let mut buffer = [0; 512];
    if socket.r#type()? == Type::DGRAM {
        let socket = UdpSocket::from(socket);
        let (length, caller) = socket.recv_from(&mut buffer)?;
        socket.send_to(&buffer[..length], caller)?;
        report("send", socket.send_to(b"out", args.to));
        report(
            "connect",
            socket.connect(args.to).and_then(|()| socket.send(b"out")),
        );
        return Ok(());
    }
    let (mut stream, _) = socket.accept()?;
    let length = stream.read(&mut buffer)?;
    stream.write_all(&buffer[..length])?;
    stream.shutdown(std::net::Shutdown::Write)?;
    // The caller closes its side once it has the answer.
    stream.read_to_end(&mut Vec::new())?;
    std::io::stdin().read_line(&mut String::new())?;
    rustix::net::connect_unspec(&stream)?;
    if args.listen {
        stream.listen(1)?;
        println!(
            "{}",
            stream
                .local_addr()?
                .as_socket()
                .map_or(0, |local| local.port())
        );
        return stream.accept().map(drop);
    }
    report(
        "accepted",
        stream.connect_timeout(&args.to.into(), PATIENCE),
    );
    rustix::net::connect_unspec(&socket)?;
    report(
        "listener",
        socket.connect_timeout(&args.to.into(), PATIENCE),
    );
    Ok(())
}

fn report<T>(what: &str, outcome: io::Result<T>) {
    match outcome {
        Ok(_) => println!("{what}: got out"),
        Err(error) => println!("{what}: {:?}", error.kind()),
    }
}
