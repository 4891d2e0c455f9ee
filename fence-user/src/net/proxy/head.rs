//! The start line and headers of HTTP/1 messages.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::failure::Failure;

const MAX_BYTES: usize = 64 * 1024;
const MAX_FIELDS: usize = 256;
/// Headers that apply to a single connection, and so are not forwarded.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

pub struct Fields(Vec<(String, Vec<u8>)>);

pub struct Request {
    pub method: String,
    pub target: String,
    /// The digit after `HTTP/1.`.
    pub version: u8,
    pub fields: Fields,
}

pub struct Response {
    pub status: u16,
    pub phrase: String,
    pub version: u8,
    pub fields: Fields,
}

impl Request {
    pub async fn read(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<Self, Failure> {
        let bytes = read_head(stream).await?;
        let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
        let mut head = httparse::Request::new(&mut fields);
        match (head.parse(&bytes), head.method, head.path, head.version) {
            (Ok(httparse::Status::Complete(_)), Some(method), Some(target), Some(version)) => {
                Ok(Self {
                    method: method.into(),
                    target: target.into(),
                    version,
                    fields: Fields::new(head.headers),
                })
            }
            (Err(httparse::Error::TooManyHeaders), ..) => Err(Failure::TooLarge),
            _ => Err(Failure::Malformed("this is neither HTTP/1 nor SOCKS5")),
        }
    }
}

impl Response {
    /// `None` if the data is not an HTTP response.
    pub async fn read(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<Self> {
        let bytes = read_head(stream).await.ok()?;
        let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
        let mut head = httparse::Response::new(&mut fields);
        httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .parse_response(&mut head, &bytes)
            .ok()
            .filter(httparse::Status::is_complete)?;
        Some(Self {
            status: head.code?,
            phrase: head.reason?.into(),
            version: head.version?,
            fields: Fields::new(head.headers),
        })
    }

    pub fn is_interim(&self) -> bool {
        self.status < 200
    }
}

impl Fields {
    fn new(parsed: &[httparse::Header]) -> Self {
        let own = |field: &httparse::Header| (field.name.into(), field.value.into());
        Self(parsed.iter().map(own).collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self
            .0
            .iter()
            .filter(move |field| field.0.eq_ignore_ascii_case(name));
        named.map(|field| field.1.trim_ascii())
    }

    /// Appends the end-to-end headers to `head`, except those in `except`.
    pub fn pass_on(&self, except: &[&str], head: &mut Vec<u8>) {
        for (name, value) in &self.0 {
            let mut dropped = HOP_BY_HOP.iter().chain(except);
            if !dropped.any(|dropped| name.eq_ignore_ascii_case(dropped)) {
                head.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
            }
        }
    }
}

/// Reads up to the first empty line, and no further.
async fn read_head(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<u8>, Failure> {
    let (mut head, mut limited) = (Vec::new(), stream.take(MAX_BYTES as u64));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if limited.read_until(b'\n', &mut head).await? == 0 {
            return Err(match head.len() {
                MAX_BYTES => Failure::TooLarge,
                _ => io::Error::from(ErrorKind::UnexpectedEof).into(),
            });
        }
    }
    Ok(head)
}

/// The response that tells a client of `failure`.
pub fn error_response(failure: &Failure) -> String {
    let status = match failure {
        Failure::Malformed(_) | Failure::Broken(_) => "400 Bad Request",
        Failure::Refused(_) => "403 Forbidden",
        Failure::TooSlow => "408 Request Timeout",
        Failure::TooLarge => "431 Request Header Fields Too Large",
        Failure::Unreachable(_) | Failure::Upstream(_) => "502 Bad Gateway",
        Failure::Busy => "503 Service Unavailable",
    };
    let body = format!("fence: {failure}\n");
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    )
}
