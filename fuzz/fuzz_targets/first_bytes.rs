//! The first-bytes parser gives one outcome however the bytes are split, and lets no name by
//! unchecked that rustls or httparse would give a server.

#![no_main]

use std::net::{IpAddr, Ipv4Addr};

use fence_common::address::{TCP, Target};
use fence_common::first_bytes::{self, Step};
use rustls::server::Acceptor;

/// One port where a name is required, and one where any protocol may open a connection.
const PORTS: [u16; 2] = [443, 8443];

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let expected = server_name(stream).or_else(|| host_header(stream));
    let varying = stream.last().map_or(0, |&byte| usize::from(byte)) + 2;
    for port in PORTS {
        let whole = read(port, stream, usize::MAX);
        for chunk in [1, varying] {
            assert_eq!(read(port, stream, chunk), whole, "in chunks of {chunk}");
        }
        let (names, end) = whole;
        if let Some(name) = &expected {
            let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
            assert!(
                names.contains(&name) || matches!(end, Step::Refuse(_)),
                "on port {port} a server sees {name:?}, and the parser gave {names:?}, {end:?}"
            );
        }
    }
});

fn read(port: u16, stream: &[u8], chunk: usize) -> (Vec<String>, Step) {
    let address = IpAddr::from(Ipv4Addr::new(192, 0, 2, 1));
    let target = Target::new(address.into(), port, TCP);
    let mut names = Vec::new();
    let end = first_bytes::read(&target, stream, chunk, |name| {
        names.push(String::from_utf8_lossy(name).into());
    });
    (names, end)
}

fn server_name(mut stream: &[u8]) -> Option<String> {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut stream).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            return accepted.client_hello().server_name().map(Into::into);
        }
    }
    None
}

/// The first `Host` of a whole request, if it has the form `NAME[:PORT]`.
fn host_header(stream: &[u8]) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    if request.parse(stream).ok()?.is_partial() {
        return None;
    }
    let mut headers = request.headers.iter();
    let host = headers.find(|header| header.name.eq_ignore_ascii_case("host"))?;
    let host = str::from_utf8(host.value).ok()?;
    let (name, port) = host.split_once(':').unwrap_or((host, ""));
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_plain = (1..=253).contains(&name.len())
        && name.bytes().all(in_name)
        && port.bytes().all(|byte| byte.is_ascii_digit());
    is_plain.then(|| name.into())
}
