//! Opens a tunnel through an upstream proxy, with `CONNECT`.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::body;
use super::failure::Failure;
use super::host_port::HostPort;
use super::settings::lenient_client_settings;
use super::upstream::Upstream;

/// How long the upstream proxy has to answer.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Asks `via`, to which `stream` is connected, for a tunnel to `to`. Returns the bytes that followed
/// its answer, which are the start of what a server that speaks first has sent.
pub async fn open_tunnel(
    via: &Upstream,
    to: &HostPort,
    stream: &mut TcpStream,
) -> Result<Bytes, Failure> {
    match timeout(TIMEOUT, send_connect(via, to, stream)).await {
        Ok(Ok((status, early))) if status.is_success() => Ok(early),
        Ok(Ok((status, _))) => Err(Failure::Upstream(via.refusal(status, to))),
        Ok(Err(_)) | Err(_) => Err(Failure::Upstream(format!(
            "the upstream proxy {via} sent no HTTP response for {to}"
        ))),
    }
}

async fn send_connect(
    via: &Upstream,
    to: &HostPort,
    stream: &mut TcpStream,
) -> anyhow::Result<(StatusCode, Bytes)> {
    let mut request = Request::connect(to.to_string())
        .header(header::HOST, to.to_string())
        .body(body::full(""))?;
    via.authorize(request.headers_mut());

    let (mut sender, mut connection) = lenient_client_settings()
        .handshake(TokioIo::new(stream))
        .await?;
    let mut response = pin!(sender.send_request(request));
    let arrived = tokio::select! {
        response = &mut response => Some(response),
        _ = poll_fn(|context| connection.poll_without_shutdown(context)) => None,
    };
    // Once the connection is taken apart, a response that has not arrived fails at once.
    let early = connection.into_parts().read_buf;
    let response = match arrived {
        Some(response) => response?,
        None => response.await?,
    };
    Ok((response.status(), early))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// What comes of asking a proxy that sends `answer` and hangs up.
    async fn tunnel(answer: &str) -> Result<Bytes, String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let (mut accepted, _) = listener.accept().await.unwrap();
        let proxy = async move {
            let expected = "CONNECT a.test:25 HTTP/1.1\r\nHost: a.test:25\r\n\
                            Proxy-Authorization: Basic bWU6cHc=\r\n\r\n";
            let mut request = vec![0; expected.len()];
            accepted.read_exact(&mut request).await.unwrap();
            assert_eq!(String::from_utf8_lossy(&request), expected);
            accepted.write_all(answer.as_bytes()).await.unwrap();
        };
        let via = Upstream::parse("x", "me:pw@proxy.test").unwrap();
        let to = HostPort::parse("a.test:25", None).unwrap();
        let ((), opened) = tokio::join!(proxy, open_tunnel(&via, &to, &mut stream));
        opened.map_err(|failure| failure.to_string())
    }

    #[tokio::test]
    async fn a_greeting_that_comes_with_the_answer_is_kept() {
        let answer =
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\n220 ready";
        assert_eq!(tunnel(answer).await.unwrap(), "220 ready");
    }

    #[tokio::test]
    async fn any_other_answer_is_a_failure() {
        for (answer, expected) in [
            (
                "HTTP/1.1 403 No\r\nContent-Length: 9\r\n\r\n",
                "answered 403",
            ),
            ("HTTP/1.1 407 Who\r\n\r\n", "rejected the credentials"),
            ("220 ready\r\n\r\n", "sent no HTTP response"),
            ("", "sent no HTTP response"),
        ] {
            let failure = tunnel(answer).await.unwrap_err();
            assert!(failure.contains(expected), "{failure}");
        }
    }
}
