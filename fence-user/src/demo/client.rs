//! The command that the demo runs, first without a fence and then in one. It runs as the user.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Asks each of `hosts` for its front page, and prints how that went.
pub fn fetch(hosts: &[String]) {
    for host in hosts {
        let outcome = status_line(host).unwrap_or_else(|error| error.to_string());
        println!("  http://{host}/: {outcome}");
    }
}

fn status_line(host: &str) -> io::Result<String> {
    let mut addresses = (host, 80).to_socket_addrs()?;
    let address = addresses.next().ok_or(io::ErrorKind::NotFound)?;
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response.lines().next().unwrap_or("no response").to_owned())
}
