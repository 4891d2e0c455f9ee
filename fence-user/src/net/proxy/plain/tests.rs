//! Plain requests from a client to a server, both on loopback.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::Exchange;
use crate::net::http::{Failure, HostPort};
use crate::net::proxy::flow::Flow;
use crate::net::proxy::flow::tests::Unchecked;
use crate::net::proxy::head::Head;

const PATIENCE: Duration = Duration::from_secs(60);
const NO_CONTENT: &str = "HTTP/1.1 204 No Content\r\n\r\n";

struct Seen {
    by_server: String,
    by_client: String,
}

async fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let connected = TcpStream::connect(listener.local_addr().unwrap()).await;
    (connected.unwrap(), listener.accept().await.unwrap().0)
}

async fn read_all(stream: &mut TcpStream) -> String {
    let mut text = String::new();
    let _ = stream.read_to_string(&mut text).await;
    text
}

/// Serves the one request of `client` with `server`, and closes both.
async fn proxy(client: TcpStream, server: TcpStream) -> Result<(), Failure> {
    let mut client = BufReader::new(client);
    let head = Head::read(&mut client).await?;
    let exchange = Exchange {
        to: &HostPort::parse(&head.authority, Some(80)).unwrap(),
        via: None,
        flow: &Flow::new(&Unchecked, 80),
        client: client.get_ref(),
        server: &server,
    };
    let unread = [&head.plain.unwrap(), client.buffer()].concat();
    let relayed = timeout(PATIENCE, exchange.relay(&unread, || {})).await;
    relayed.expect("the exchange ends")
}

/// The client sends `request` and closes its half. The server then sends `response`, and closes.
async fn exchange(request: &str, response: &str) -> Result<Seen, Failure> {
    let (mut client, from_client) = socket_pair().await;
    let (to_server, mut server) = socket_pair().await;
    client.write_all(request.as_bytes()).await.unwrap();
    client.shutdown().await.unwrap();
    let serve = async move {
        let request = read_all(&mut server).await;
        let _ = server.write_all(response.as_bytes()).await;
        request
    };
    let (relayed, by_server, by_client) =
        tokio::join!(proxy(from_client, to_server), serve, read_all(&mut client));
    relayed.map(|()| Seen {
        by_server,
        by_client,
    })
}

/// The body that the server gets of a POST whose first line is followed by `rest`.
async fn passed_on(rest: &str) -> Option<String> {
    let request = format!("POST http://a.test/ HTTP/1.1\r\n{rest}");
    let seen = exchange(&request, NO_CONTENT).await.ok()?;
    Some(seen.by_server.split_once("\r\n\r\n").unwrap().1.into())
}

#[tokio::test]
async fn nothing_past_the_body_is_passed_on() {
    for (rest, expected) in [
        ("\r\nGET /", ""),
        ("Content-Length: 2\r\n\r\nabGET /", "ab"),
        (
            "Transfer-Encoding: Chunked\r\n\r\n02;x=y\r\nab\r\n0\r\nHost: b.test\r\n\r\nGET /",
            "2\r\nab\r\n0\r\n\r\n",
        ),
    ] {
        assert_eq!(passed_on(rest).await.as_deref(), Some(expected));
    }
}

#[tokio::test]
async fn ambiguous_framing_is_refused() {
    for rest in [
        "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "Content-Length: +2\r\n\r\nab",
        "Content-Length : 2\r\n\r\nab",
        "Content-Length: 3\r\n\r\nab",
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
    ] {
        assert_eq!(passed_on(rest).await, None, "{rest:?}");
    }
}

#[tokio::test]
async fn headers_keep_their_case_and_order_and_any_path_is_served() {
    let request = "GET http://a.test/<`{\"é?q=\"x\">`1 HTTP/1.1\r\n\
                   SOAPAction: x\r\nKeep-Alive: 1\r\nx-b: 1\r\nX-A: 2\r\n\r\n";
    let response = "HTTP/1.1 200 Fine\r\nETag: 1\r\nKeep-Alive: 1\r\ncontent-length: 2\r\n\r\nab";
    let seen = exchange(request, response).await.unwrap();
    assert_eq!(
        seen.by_server,
        "GET /%3C%60{\"é?q=%22x%22%3E`1 HTTP/1.1\r\nHost: a.test\r\n\
         SOAPAction: x\r\nx-b: 1\r\nX-A: 2\r\nConnection: close\r\n\r\n"
    );
    assert_eq!(
        seen.by_client,
        "HTTP/1.1 200 Fine\r\nETag: 1\r\ncontent-length: 2\r\n\
         Connection: close\r\nProxy-Connection: close\r\n\r\nab"
    );
}

#[tokio::test]
async fn a_client_that_waits_to_send_its_body_is_told_to_go_on() {
    let (mut client, from_client) = socket_pair().await;
    let (to_server, mut server) = socket_pair().await;
    let upload = async {
        let head =
            "PUT http://a.test/ HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
        client.write_all(head.as_bytes()).await.unwrap();
        let mut interim = [0; 25];
        client.read_exact(&mut interim).await.unwrap();
        assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
        client.write_all(b"ab").await.unwrap();
        client.shutdown().await.unwrap();
        assert!(read_all(&mut server).await.ends_with("\r\n\r\nab"));
        server.write_all(NO_CONTENT.as_bytes()).await.unwrap();
        read_all(&mut client).await
    };
    let (relayed, seen) = tokio::join!(proxy(from_client, to_server), upload);
    assert!(
        relayed.is_ok() && seen.starts_with("HTTP/1.1 204 "),
        "{seen}"
    );
}

#[tokio::test]
async fn a_response_keeps_its_framing() {
    for (method, header, body) in [
        ("GET", "Transfer-Encoding: chunked", "2\r\nab\r\n0\r\n\r\n"),
        ("GET", "Server: ends-at-close", "ab"),
        ("GET", "Content-Length: 0", ""),
        ("HEAD", "Content-Length: 7", ""),
    ] {
        let request = format!("{method} http://a.test/ HTTP/1.1\r\n\r\n");
        let response = format!("HTTP/1.1 200 OK\r\n{header}\r\n\r\n{body}");
        let seen = exchange(&request, &response).await.unwrap().by_client;
        let (seen_head, seen_body) = seen.split_once("\r\n\r\n").unwrap();
        assert!(seen_head.contains(header), "{seen}");
        assert_eq!(seen_body, body);
    }
}

#[tokio::test]
async fn a_response_that_is_cut_short_breaks_the_connection() {
    for rest in [
        "Content-Length: 3\r\n\r\nab",
        "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n",
    ] {
        let response = format!("HTTP/1.1 200 OK\r\n{rest}");
        let relayed = exchange("GET http://a.test/ HTTP/1.1\r\n\r\n", &response).await;
        assert!(matches!(relayed, Err(Failure::Broken(_))), "{rest:?}");
    }
}

#[tokio::test]
async fn an_early_answer_arrives_though_the_upload_never_ends() {
    let (mut client, from_client) = socket_pair().await;
    let (to_server, mut server) = socket_pair().await;
    let response = "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno";
    server.write_all(response.as_bytes()).await.unwrap();
    drop(server);
    to_server.readable().await.unwrap();
    let request = "PUT http://a.test/ HTTP/1.1\r\nContent-Length: 99999\r\n\r\nstart";
    client.write_all(request.as_bytes()).await.unwrap();

    proxy(from_client, to_server).await.unwrap();
    let seen = read_all(&mut client).await;
    assert!(
        seen.starts_with("HTTP/1.1 413 ") && seen.ends_with("\r\n\r\nno"),
        "{seen}"
    );
}
