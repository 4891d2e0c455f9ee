//! As little HTTP as will do, so that what is timed is the path and not the client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::Url;

const BUFFER: usize = 256 << 10;
static ZEROS: [u8; BUFFER] = [0; BUFFER];

/// One request, ready to be sent any number of times.
pub struct Request {
    /// The server, or the proxy if `http_proxy` names one.
    pub peer: SocketAddr,
    head: String,
    body_bytes: u64,
    buffer: Vec<u8>,
}

impl Request {
    /// A GET, or a PUT if it has a body.
    pub fn new(host: &str, path: &str, body_bytes: u64) -> Result<Self> {
        let mut headers = format!("Host: {host}\r\nAccept: */*\r\nConnection: close\r\n");
        let method = if body_bytes > 0 {
            headers += &format!("Content-Length: {body_bytes}\r\n");
            "PUT"
        } else {
            "GET"
        };
        let (peers, target) = match std::env::var("http_proxy") {
            Ok(proxy) => {
                let proxy = Url::parse(&proxy)?;
                if let Some(password) = proxy.password() {
                    let login = format!("{}:{password}", proxy.username());
                    let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
                    headers += &format!("Proxy-Authorization: Basic {login}\r\n");
                }
                (proxy.socket_addrs(|| None)?, format!("http://{host}{path}"))
            }
            Err(_) => ((host, 80).to_socket_addrs()?.collect(), path.to_owned()),
        };
        let peer = peers.into_iter().find(SocketAddr::is_ipv4);
        Ok(Self {
            peer: peer.with_context(|| format!("no IPv4 address leads to {host}"))?,
            head: format!("{method} {target} HTTP/1.1\r\n{headers}\r\n"),
            body_bytes,
            buffer: vec![0; BUFFER],
        })
    }

    /// Sends it on a new connection, and reads the whole answer, which must be a 200.
    pub fn send(&mut self) -> Result<()> {
        let mut stream = TcpStream::connect(self.peer)?;
        stream.write_all(self.head.as_bytes())?;
        for sent in (0..self.body_bytes).step_by(BUFFER) {
            stream.write_all(&ZEROS[..BUFFER.min((self.body_bytes - sent) as usize)])?;
        }
        let first_line = receive(&stream, &mut self.buffer)?;
        ensure!(
            first_line.starts_with("HTTP/1.1 200"),
            "the answer was {first_line:?}"
        );
        Ok(())
    }
}

/// Answers each request once it has read and dropped the body. nginx would store the body or answer early.
pub fn sink(listener: &TcpListener) {
    let mut buffer = vec![0; BUFFER];
    for mut stream in listener.incoming().flatten() {
        // A broken connection is the client's to report.
        if receive(&stream, &mut buffer).is_ok() {
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        }
    }
}

/// Reads one message to the end of its body, and returns its first line.
fn receive(stream: &TcpStream, buffer: &mut [u8]) -> Result<String> {
    let mut reader = BufReader::new(stream);
    let mut first_line = String::new();
    reader.read_line(&mut first_line)?;
    let mut left = 0_usize;
    for line in (&mut reader).lines() {
        let line = line?;
        let Some((name, value)) = line.split_once(':') else {
            break;
        };
        if name.eq_ignore_ascii_case("content-length") {
            left = value.trim().parse()?;
        }
    }
    while left > 0 {
        match reader.read(buffer)? {
            0 => bail!("the body ended {left} bytes early"),
            length => left = left.saturating_sub(length),
        }
    }
    Ok(first_line)
}
