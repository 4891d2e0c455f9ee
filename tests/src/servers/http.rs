//! An HTTP/1.1 server, plain or over TLS, that answers one request a connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::{ServerConnection, StreamOwned};

use super::Log;
use crate::Lab;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self
            .headers
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self {
            status: 200,
            headers: vec![("Content-Type", "text/html".into())],
            body: body.into(),
        }
    }

    pub fn redirect(location: &str) -> Self {
        Self {
            status: 302,
            headers: vec![("Location", location.into())],
            body: Vec::new(),
        }
    }
}

/// A handler that serves the files below `top`, and `index.html` for a directory.
pub fn files(top: &str) -> impl Fn(&Request) -> Response + Send + Sync + use<> {
    let top = PathBuf::from(top);
    move |request| {
        let path = request.path.split('?').next().unwrap_or_default();
        let path = top.join(path.trim_start_matches('/'));
        match std::fs::read(&path).or_else(|_| std::fs::read(path.join("index.html"))) {
            // As registries serve packages, so that clients keep them.
            Ok(content) => {
                let mut response = Response::ok(content);
                response
                    .headers
                    .push(("Cache-Control", "max-age=3600".into()));
                response.headers.push(("Date", date()));
                response
            }
            Err(_) => Response {
                status: 404,
                ..Response::ok("")
            },
        }
    }
}

fn date() -> String {
    jiff::Timestamp::now()
        .strftime("%a, %d %b %Y %H:%M:%S GMT")
        .to_string()
}

fn hello(request: &Request) -> Response {
    let host = request.header("Host").unwrap_or_default();
    Response::ok(format!("hello from {host}\n"))
}

impl Lab {
    /// Answers `hello from HOST`, after the request's Host header.
    pub fn http(&self, address: impl Into<SocketAddr>) -> Log<Request> {
        self.http_with(address, hello)
    }

    /// As [`Lab::http`], with a certificate for `names` from the authority in [`CA_FILE`](super::CA_FILE).
    pub fn https(&self, address: impl Into<SocketAddr>, names: &[&str]) -> Log<Request> {
        self.https_with(address, names, hello)
    }

    pub fn http_with(
        &self,
        address: impl Into<SocketAddr>,
        handler: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Log<Request> {
        let site = Site::new(handler);
        let log = site.log.clone();
        self.serve_streams(&address.into().into(), move |mut stream| {
            let site = Arc::clone(&site);
            move || site.answer(&mut stream)
        });
        log
    }

    pub fn https_with(
        &self,
        address: impl Into<SocketAddr>,
        names: &[&str],
        handler: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Log<Request> {
        let config = self.tls_config(names);
        let site = Site::new(handler);
        let log = site.log.clone();
        self.serve_streams(&address.into().into(), move |stream| {
            let site = Arc::clone(&site);
            let config = Arc::clone(&config);
            move || {
                let session = ServerConnection::new(config).map_err(io::Error::other)?;
                let mut stream = StreamOwned::new(session, stream);
                site.answer(&mut stream)?;
                stream.conn.send_close_notify();
                stream.flush()
            }
        });
        log
    }
}

struct Site<Handler> {
    handler: Handler,
    log: Log<Request>,
}

impl<Handler: Fn(&Request) -> Response> Site<Handler> {
    fn new(handler: Handler) -> Arc<Self> {
        let log = Log::default();
        Arc::new(Self { handler, log })
    }

    fn answer(&self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        let request = read_request(BufReader::new(&mut *stream))?;
        let response = (self.handler)(&request);
        self.log.push(request);

        let mut head = format!("HTTP/1.1 {} Lab\r\nConnection: close\r\n", response.status);
        let length = ("Content-Length", response.body.len().to_string());
        for (name, value) in response.headers.into_iter().chain([length]) {
            head += &format!("{name}: {value}\r\n");
        }
        stream.write_all(&[head.as_bytes(), b"\r\n", &response.body].concat())
    }
}

fn read_request(mut stream: impl BufRead) -> io::Result<Request> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).map_err(io::Error::other)?;
    let mut request = Request {
        method: parsed.method.unwrap_or_default().into(),
        path: parsed.path.unwrap_or_default().into(),
        headers: parsed
            .headers
            .iter()
            .map(|header| {
                (
                    header.name.into(),
                    String::from_utf8_lossy(header.value).into(),
                )
            })
            .collect(),
        body: Vec::new(),
    };
    let length = request.header("Content-Length").map_or(Ok(0), str::parse);
    stream
        .take(length.map_err(io::Error::other)?)
        .read_to_end(&mut request.body)?;
    Ok(request)
}
