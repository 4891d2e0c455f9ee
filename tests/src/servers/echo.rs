//! Servers that send back what they get. The log has the bytes of each connection or datagram.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use socket2::SockAddr;

use super::Log;
use crate::Lab;

impl Lab {
    pub fn tcp(&self, address: impl Into<SocketAddr>) -> Log<Vec<u8>> {
        self.tcp_with_greeting(address, "")
    }

    /// A server that speaks first, as those of mail and databases do.
    pub fn tcp_with_greeting(
        &self,
        address: impl Into<SocketAddr>,
        greeting: &'static str,
    ) -> Log<Vec<u8>> {
        self.echo(&address.into().into(), greeting)
    }

    pub fn udp(&self, address: impl Into<SocketAddr>) -> Log<Vec<u8>> {
        self.log_datagrams(address.into(), |datagram| Some(datagram.to_vec()))
    }

    /// A server that never answers.
    pub fn udp_sink(&self, address: impl Into<SocketAddr>) -> Log<Vec<u8>> {
        self.log_datagrams(address.into(), |_| None)
    }

    fn log_datagrams(
        &self,
        address: SocketAddr,
        answer: fn(&[u8]) -> Option<Vec<u8>>,
    ) -> Log<Vec<u8>> {
        let log = Log::default();
        let record = log.clone();
        self.serve_datagrams(address, move |datagram| {
            record.push(datagram.to_vec());
            answer(datagram)
        });
        log
    }

    /// A Unix socket that every user may open. `@name` is an abstract one.
    pub fn unix(&self, name: &str) -> Log<Vec<u8>> {
        let address = |path: &str| SockAddr::unix(path).expect("a short enough name");
        if let Some(name) = name.strip_prefix('@') {
            return self.echo(&address(&format!("\0{name}")), "");
        }
        let directory = Path::new(name).parent().expect("a socket has a parent");
        fs::create_dir_all(directory).expect("create the socket's directory");
        let log = self.echo(&address(name), "");
        fs::set_permissions(name, Permissions::from_mode(0o666)).expect("open the socket to all");
        log
    }

    fn echo(&self, address: &SockAddr, greeting: &'static str) -> Log<Vec<u8>> {
        let log = Log::default();
        let record = log.clone();
        self.serve_streams(address, move |mut stream| {
            let record = record.clone();
            let entry = record.push(Vec::new());
            move || {
                stream.write_all(greeting.as_bytes())?;
                let mut buffer = [0; 8192];
                while let length @ 1.. = stream.read(&mut buffer)? {
                    record.0.lock().unwrap()[entry].extend(&buffer[..length]);
                    stream.write_all(&buffer[..length])?;
                }
                Ok(())
            }
        });
        log
    }
}
