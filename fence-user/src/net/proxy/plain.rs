//! A plain HTTP request. Each connection carries only one, so that every request is checked.

use std::io;

use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt};

use super::body::Body;
use super::destination::Destination;
use super::failure::Failure;
use super::head::{Request, Response};
use super::policy::ConnectionPolicy;
use super::tunnel::Flow;
use super::upstream::Upstream;

pub struct Plain {
    request: Request,
    body: Body,
    pub authority: String,
    path: String,
}

impl Plain {
    pub fn new(request: Request) -> Result<Self, Failure> {
        let (_, rest) = request
            .target
            .split_once("://")
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http"))
            .ok_or(Failure::Malformed(
                "this is a proxy: ask for an http:// URL, or use CONNECT",
            ))?;
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(Failure::Malformed("the URL holds credentials"));
        }
        if request.fields.all("host").count() > 1 {
            return Err(Failure::Malformed("the request has two Host headers"));
        }
        Ok(Self {
            body: Body::of(&request)?,
            authority: authority.into(),
            path: format!("/{}", path.strip_prefix('/').unwrap_or(path)),
            request,
        })
    }

    /// Checks the Host header, and returns the request line and headers for the next hop.
    pub fn head(
        &self,
        to: &Destination,
        via: Option<&Upstream>,
        flow: &Flow<'_, impl ConnectionPolicy>,
    ) -> Result<Vec<u8>, Failure> {
        let Request {
            method,
            version,
            fields,
            ..
        } = &self.request;
        if via.is_some() && method.eq_ignore_ascii_case("TRACE") {
            // A TRACE response would echo the upstream proxy's credentials to the job.
            return Err(Failure::Malformed("TRACE is not passed to another proxy"));
        }
        let authority = match to.port {
            80 => to.host.to_string(),
            _ => to.to_string(),
        };
        let host = fields.all("host").next().unwrap_or(authority.as_bytes());
        let start = |origin: &str| {
            let line = format!("{method} {origin}{} HTTP/1.{version}\r\n", self.path);
            [line.as_bytes(), b"Host: ", host, b"\r\n"].concat()
        };
        flow.check(&[&start(""), &b"\r\n"[..]].concat())
            .map_err(|_| Failure::Refused(format!("the Host header does not name {to}")))?;

        let mut head = start(&via.map_or(String::new(), |_| format!("http://{authority}")));
        let own = ["host", "content-length", "transfer-encoding", "trailer"];
        fields.pass_on(&own, &mut head);
        head.extend(self.body.field().bytes());
        head.extend(via.map(Upstream::authorization).unwrap_or_default().bytes());
        head.extend(b"Connection: close\r\n\r\n");
        Ok(head)
    }

    /// Sends `head` and the body.
    pub async fn send(
        mut self,
        head: &[u8],
        flow: &Flow<'_, impl ConnectionPolicy>,
        client: &mut (impl AsyncBufRead + Unpin),
        server: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        flow.send(head, server).await?;
        while let Some(bytes) = self.body.next(client).await? {
            if flow.send(&bytes, server).await.is_err() {
                // A server may answer and hang up without reading it all.
                break;
            }
        }
        Ok(())
    }
}

/// Discards whatever follows the request, and forwards the client's EOF to the server.
pub async fn discard(
    client: &mut (impl AsyncBufRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    tokio::io::copy_buf(client, &mut tokio::io::sink()).await?;
    let _ = server.shutdown().await;
    Ok(())
}

/// Forwards the response to the client, with `Connection: close`.
pub async fn deliver(
    to: &Destination,
    via: Option<&Upstream>,
    flow: &Flow<'_, impl ConnectionPolicy>,
    server: &mut (impl AsyncBufRead + Unpin),
    client: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Failure> {
    loop {
        let response = Response::read(server)
            .await
            .ok_or_else(|| Failure::Unreachable(format!("{to} sent no HTTP response")))?;
        let Response {
            status,
            phrase,
            version,
            fields,
        } = &response;
        // Squid's error pages quote the request, credentials included.
        let may_quote =
            |via: &Upstream| via.has_credentials() && fields.all("x-squid-error").next().is_some();
        if let Some(via) = via.filter(|via| *status == 407 || may_quote(via)) {
            return Err(Failure::Upstream(via.refusal(*status, to)));
        }
        let mut head = format!("HTTP/1.{version} {status:03} {phrase}\r\n").into_bytes();
        fields.pass_on(&[], &mut head);
        if !response.is_interim() {
            head.extend(b"Connection: close\r\nProxy-Connection: close\r\n");
        }
        head.extend(b"\r\n");
        flow.deliver(&head, client).await?;
        if !response.is_interim() {
            return Ok(flow.deliver_all(server, client).await?);
        }
    }
}
