//! The first-bytes parser gives one outcome however the bytes are split, and lets no name by
//! unchecked that rustls or httparse would give a server, in whichever request.

#![no_main]

use std::net::{IpAddr, Ipv4Addr};

use fence_common::address::{TCP, Target};
use fence_common::first_bytes::{self, Step};
use httparse::Header;
use httparse::Status::Complete;
use rustls::server::Acceptor;

/// One port where a name is required, and one where any protocol may open a connection.
const PORTS: [u16; 2] = [443, 8443];

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let expected = server_name(stream).map_or_else(|| host_headers(stream), |name| vec![name]);
    let varying = stream.last().map_or(0, |&byte| usize::from(byte)) + 2;
    for port in PORTS {
        let whole = read(port, stream, usize::MAX);
        for chunk in [1, varying] {
            assert_eq!(read(port, stream, chunk), whole, "in chunks of {chunk}");
        }
        let (names, end) = whole;
        for name in &expected {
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

/// The host of each whole request, for as long as a server would go on reading.
fn host_headers(mut stream: &[u8]) -> Vec<String> {
    let mut hosts = Vec::new();
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let Ok(Complete(length)) = request.parse(stream) else {
            return hosts;
        };
        hosts.extend(host(request.headers));
        let Some(rest) = after_body(request.headers, &stream[length..]) else {
            return hosts;
        };
        stream = rest;
    }
}

fn after_body<'a>(headers: &[Header], mut stream: &'a [u8]) -> Option<&'a [u8]> {
    if field(headers, "transfer-encoding").is_none() {
        let length = field(headers, "content-length").unwrap_or(b"0");
        return stream.get(str::from_utf8(length).ok()?.parse().ok()?..);
    }
    loop {
        let Complete((line, size)) = httparse::parse_chunk_size(stream).ok()? else {
            return None;
        };
        stream = &stream[line..];
        if size == 0 {
            break;
        }
        stream = stream.get(size.try_into().ok()?..)?.strip_prefix(b"\r\n")?;
    }
    match httparse::parse_headers(stream, &mut [httparse::EMPTY_HEADER; 64]).ok()? {
        Complete((trailers, _)) => Some(&stream[trailers..]),
        _ => None,
    }
}

fn field<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    let found = headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    found.map(|header| header.value)
}

/// The first `Host`, if it has the form `NAME[:PORT]`.
fn host(headers: &[Header]) -> Option<String> {
    let host = str::from_utf8(field(headers, "host")?).ok()?;
    let (name, port) = host.split_once(':').unwrap_or((host, ""));
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_plain = (1..=253).contains(&name.len())
        && name.bytes().all(in_name)
        && port.bytes().all(|byte| byte.is_ascii_digit());
    is_plain.then(|| name.into())
}
