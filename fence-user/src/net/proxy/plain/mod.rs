//! Relays one plain HTTP request and its response. Each connection carries only one, so that every
//! request is checked. hyper frames the body anew, so nothing can be smuggled to the next hop in it.

mod socket;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::Shutdown;

use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use self::socket::{Outgoing, Peer, Socket};
use super::flow::Flow;
use super::head;
use super::policy::ConnectionPolicy;
use crate::net::http::{self, Failure, HostPort, Upstream, headers};

/// The most that hyper buffers in one direction. It has to hold a whole head.
const BUFFER: usize = 2 * head::MAX_BYTES;
/// Interim responses beyond this many are dropped while the client does not read.
const MAX_QUEUED_INTERIM: usize = 16;
const CLOSE: HeaderValue = HeaderValue::from_static("close");

pub struct Exchange<'a, P> {
    pub to: &'a HostPort,
    /// The upstream proxy, if `server` is connected to one.
    pub via: Option<&'a Upstream>,
    pub flow: &'a Flow<'a, P>,
    pub client: &'a TcpStream,
    pub server: &'a TcpStream,
}

impl<P: ConnectionPolicy> Exchange<'_, P> {
    /// `unread` is the screened head, and what has been read from the client after it. `on_sent` is
    /// called once the whole request is on its way.
    pub async fn relay(&self, unread: &[u8], on_sent: impl FnOnce()) -> Result<(), Failure> {
        let count = |traffic| self.flow.count(traffic);
        let client = Socket::new(self.client, Peer::Client);
        let server = Socket::new(self.server, Peer::Server { count: &count });
        let (sender, server_connection) = http::lenient_client_settings()
            .preserve_header_case(true)
            .max_buf_size(BUFFER)
            .handshake(TokioIo::new(&server))
            .await
            .map_err(io::Error::other)?;
        let sender = RefCell::new(sender);

        // A failure goes round hyper to the caller, which answers it as it does any other.
        let (failures, mut failed) = mpsc::unbounded_channel();
        let answer = service_fn(|request| async {
            match self.forward(request, &sender, &client, &server).await {
                Ok(response) => Ok::<_, Infallible>(response),
                Err(failure) => {
                    let _ = failures.send(failure);
                    pending().await
                }
            }
        });
        let from_client = tokio::io::join(unread.chain(&client), &client);
        let client_connection = http::server_settings()
            .keep_alive(false)
            .auto_date_header(false)
            .preserve_header_case(true)
            .max_headers(http::MAX_HEADERS)
            .max_buf_size(BUFFER)
            .serve_connection(TokioIo::new(from_client), answer);

        let drive_server = async {
            // Its errors come out in the response or its body.
            let _ = server_connection.await;
            pending().await
        };
        let pass_on_eof = async {
            server.message_written().await;
            on_sent();
            // Whatever follows the request is discarded.
            tokio::io::copy(&mut &client, &mut tokio::io::sink()).await?;
            let _ = SockRef::from(self.server).shutdown(Shutdown::Write);
            pending().await
        };
        tokio::select! {
            biased;
            ended = client_connection => ended.map_err(|error| io::Error::other(error).into()),
            // hyper would also wait for the end of a request that the server has answered early.
            () = client.message_written() => Ok(()),
            Some(failure) = failed.recv() => Err(failure),
            never = drive_server => never,
            broken = pass_on_eof => broken,
        }
    }

    /// Sends `request` on, and returns the final response.
    async fn forward(
        &self,
        request: Request<Incoming>,
        sender: &RefCell<SendRequest<Outgoing>>,
        mut client: &Socket<'_>,
        server: &Socket<'_>,
    ) -> Result<Response<Outgoing>, Failure> {
        let (mut head, body) = request.into_parts();
        self.rewrite_request(&mut head)?;
        let mut request = Request::from_parts(head, server.outgoing(body));

        // hyper's server cannot send an interim response, so they are written to the client here.
        let (queue, mut interim) = mpsc::channel(MAX_QUEUED_INTERIM);
        hyper::ext::on_informational(&mut request, move |response| {
            let _ = queue.try_send(interim_head(response.status(), response.headers()));
        });
        let mut response = std::pin::pin!(sender.borrow_mut().send_request(request));
        let response = loop {
            tokio::select! {
                biased;
                Some(head) = interim.recv() => client.write_all(&head).await?,
                response = &mut response => break response,
            }
        };
        let mut response = match response {
            Ok(response) => response,
            // The client's body was malformed or cut short.
            Err(error) if error.is_user() => return Err(io::Error::other(error).into()),
            Err(_) => {
                let to = self.to;
                return Err(Failure::Unreachable(format!("{to} sent no HTTP response")));
            }
        };
        self.rewrite_response(&mut response)?;
        Ok(response.map(|body| client.outgoing(body)))
    }

    /// Checks the Host header, and makes `head` that of the request to the next hop.
    fn rewrite_request(&self, head: &mut Parts) -> Result<(), Failure> {
        let to = self.to;
        if self.via.is_some() && head.method.as_str().eq_ignore_ascii_case("TRACE") {
            // A TRACE response would echo the upstream proxy's credentials to the job.
            return Err(Failure::Malformed("TRACE is not passed to another proxy"));
        }
        let authority = match to.port {
            80 => to.host.to_string(),
            _ => to.to_string(),
        };
        let host = match head.headers.get(header::HOST) {
            Some(host) => host.clone(),
            None => HeaderValue::try_from(&authority).map_err(io::Error::other)?,
        };
        let line = format!("{} {} {:?}\r\n", head.method, head.uri, head.version);
        let checked = [line.as_bytes(), b"Host: ", host.as_bytes(), b"\r\n\r\n"].concat();
        if self.flow.check(&checked).is_err() {
            return Err(Failure::Refused(format!(
                "the Host header does not name {to}"
            )));
        }

        let mut own = std::mem::take(&mut head.headers);
        remove_hop_by_hop(&mut own);
        head.headers.insert(header::HOST, host);
        head.headers.extend(own);
        if let Some(via) = self.via {
            let url = format!("http://{authority}{}", head.uri);
            head.uri = url.parse().map_err(io::Error::other)?;
            via.authorize(&mut head.headers);
        }
        head.headers.insert(header::CONNECTION, CLOSE);
        Ok(())
    }

    fn rewrite_response(&self, response: &mut Response<Incoming>) -> Result<(), Failure> {
        if let Some(via) = self.via {
            // Squid's error pages quote the request, credentials included.
            let may_quote =
                via.has_credentials() && response.headers().contains_key("x-squid-error");
            if may_quote || response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
                return Err(Failure::Upstream(via.refusal(response.status(), self.to)));
            }
        }
        if response.headers().contains_key(header::TRANSFER_ENCODING) {
            response.headers_mut().remove(header::CONTENT_LENGTH);
        } else if response.body().size_hint().exact().is_none() {
            // The body ends where the connection does, and hyper sends that only in HTTP/1.0.
            *response.version_mut() = Version::HTTP_10;
        }
        let headers = response.headers_mut();
        remove_hop_by_hop(headers);
        headers.insert(header::CONNECTION, CLOSE);
        headers.insert("proxy-connection", CLOSE);
        Ok(())
    }
}

fn interim_head(status: StatusCode, headers: &HeaderMap) -> Vec<u8> {
    let reason = status.canonical_reason().unwrap_or_default();
    let mut head = format!("HTTP/1.1 {} {reason}\r\n", status.as_u16()).into_bytes();
    for (name, value) in headers {
        if !headers::is_hop_by_hop(name.as_str()) {
            head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
    }
    head.extend(b"\r\n");
    head
}

/// Leaves `Transfer-Encoding`, which tells hyper to frame the body as it was framed.
fn remove_hop_by_hop(all: &mut HeaderMap) {
    headers::retain(all, |name| {
        name == header::TRANSFER_ENCODING || !headers::is_hop_by_hop(name.as_str())
    });
}
