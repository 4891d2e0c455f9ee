//! Screens the head of a request before any connection is made for it.
//!
//! hyper cannot be left to do this. It accepts both `Content-Length` and `Transfer-Encoding` and
//! then hides the first, and it answers an invalid host itself, where fence has to record a denial.
//! The head is parsed with httparse, as in hyper, so that both see the same headers.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::net::http::{Failure, MAX_HEADERS};

pub const MAX_BYTES: usize = 64 * 1024;
pub const UNKNOWN_PROTOCOL: &str = "this is neither HTTP/1 nor SOCKS5";

pub struct Head {
    /// `HOST[:PORT]`, as the client wrote it.
    pub authority: String,
    /// The head for hyper to read, with a path in place of the URL. `None` for `CONNECT`.
    pub plain: Option<Vec<u8>>,
}

impl Head {
    /// Reads up to the first empty line, and no further.
    pub async fn read(client: &mut (impl AsyncBufRead + Unpin)) -> Result<Self, Failure> {
        let mut bytes = Vec::new();
        let mut limited = client.take(MAX_BYTES as u64);
        while !bytes.ends_with(b"\n\r\n") && !bytes.ends_with(b"\n\n") {
            if limited.read_until(b'\n', &mut bytes).await? == 0 {
                return Err(match bytes.len() {
                    MAX_BYTES => Failure::TooLarge,
                    _ => io::Error::from(ErrorKind::UnexpectedEof).into(),
                });
            }
        }
        Self::parse(&bytes)
    }

    fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let (method, target) = match (request.parse(bytes), request.method, request.path) {
            (Ok(httparse::Status::Complete(_)), Some(method), Some(target)) => (method, target),
            (Err(httparse::Error::TooManyHeaders), ..) => return Err(Failure::TooLarge),
            _ => return Err(Failure::Malformed(UNKNOWN_PROTOCOL)),
        };
        if method.eq_ignore_ascii_case("CONNECT") {
            return Ok(Self {
                authority: target.into(),
                plain: None,
            });
        }
        let (authority, path) = split_url(target)?;
        if values_of(&request, "host").len() > 1 {
            return Err(Failure::Malformed("the request has two Host headers"));
        }
        if !has_one_length(&request) {
            return Err(Failure::Malformed("the body's length is ambiguous"));
        }
        // httparse allows exactly one space after the method.
        let after_target = &bytes[method.len() + 1 + target.len()..];
        let start = format!("{method} {}", escape(path));
        Ok(Self {
            authority: authority.into(),
            plain: Some([start.as_bytes(), after_target].concat()),
        })
    }
}

/// The authority of an `http://` URL, and all that follows it.
fn split_url(url: &str) -> Result<(&str, &str), Failure> {
    let (_, rest) = url
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http"))
        .ok_or(Failure::Malformed(
            "this is a proxy: ask for an http:// URL, or use CONNECT",
        ))?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.contains('@') {
        return Err(Failure::Malformed("the URL holds credentials"));
    }
    Ok((authority, path))
}

/// Whether every server would agree on where the body ends.
fn has_one_length(request: &httparse::Request) -> bool {
    let lengths = values_of(request, "content-length");
    let codings = values_of(request, "transfer-encoding");
    match (&lengths[..], &codings[..]) {
        ([], []) => true,
        ([length], []) => {
            length.iter().all(u8::is_ascii_digit)
                && String::from_utf8_lossy(length).parse::<i64>().is_ok()
        }
        ([], [coding]) => coding.eq_ignore_ascii_case(b"chunked") && request.version == Some(1),
        _ => false,
    }
}

fn values_of<'a>(request: &httparse::Request<'_, 'a>, name: &str) -> Vec<&'a [u8]> {
    let headers = request.headers.iter();
    let named = headers.filter(|header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| header.value.trim_ascii()).collect()
}

/// Starts `path` with a slash, and percent-encodes the characters that curl sends as they are but
/// that hyper refuses.
fn escape(path: &str) -> String {
    let path = path.strip_prefix('/').unwrap_or(path);
    let (path, query) = path.split_at(path.find('?').unwrap_or(path.len()));
    let target = format!("/{}{}", path.replace('`', "%60"), query.replace('"', "%22"));
    target.replace('<', "%3C").replace('>', "%3E")
}
