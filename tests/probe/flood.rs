//! Many attempts, as fast as the kernel takes them.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

#[derive(clap::Args)]
pub struct Args {
    to: SocketAddr,
    count: u32,
    /// Connect by TCP, and not send by UDP
    #[arg(long)]
    tcp: bool,
    /// Count upwards from an IPv6 address, so that no target repeats
    #[arg(long)]
    distinct: bool,
    /// Microseconds between attempts
    #[arg(long, default_value_t = 0)]
    pause: u64,
}

pub fn run(args: &Args) -> io::Result<()> {
    let udp = UdpSocket::from(Socket::new(
        Domain::for_address(args.to),
        Type::DGRAM,
        None,
    )?);
    println!("flooding");
    let mut refused = 0;
    for number in 0..args.count {
        let mut to = args.to;
        if let (true, IpAddr::V6(first)) = (args.distinct, to.ip()) {
            to.set_ip(Ipv6Addr::from_bits(first.to_bits() + u128::from(number)).into());
        }
        let attempt = if args.tcp {
            TcpStream::connect_timeout(&to, Duration::from_secs(30)).map(drop)
        } else {
            udp.send_to(b"x", to).map(drop)
        };
        match attempt {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => refused += 1,
            other => other?,
        }
        std::thread::sleep(Duration::from_micros(args.pause));
    }
    println!("refused {refused} of {}", args.count);
    Ok(())
}
