//! One HTTPS request of fence's own, as opposed to one that it relays for the job. The keeper sends
//! these too, as the user.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fence_core::policy::Host;
use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::http::{HostPort, RequestKind, Upstreams, body, client_settings, dial, open_tunnel};
use super::routes::{Roots, tls_config};
use crate::os::runtime::run_tasks;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Longer, since the server may act on a request whose answer nobody waits for.
const ANSWER_TIME: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 1 << 20;

/// Blocks until the response is complete. Follows no redirect.
pub fn post_json(
    upstreams: &Upstreams,
    host: &str,
    path: &str,
    json: String,
) -> Result<Response<Vec<u8>>> {
    // The caller's thread may have a runtime already, and cannot have two.
    std::thread::scope(|scope| {
        let request = || run_tasks(send(upstreams, host, path, json));
        let thread = std::thread::Builder::new().spawn_scoped(scope, request)?;
        thread
            .join()
            .map_err(|_| anyhow!("the request's thread failed"))?
    })
}

async fn send(
    upstreams: &Upstreams,
    host: &str,
    path: &str,
    json: String,
) -> Result<Response<Vec<u8>>> {
    let request = Request::post(path)
        .header(header::HOST, host)
        .header(
            header::USER_AGENT,
            concat!("fence/", env!("CARGO_PKG_VERSION")),
        )
        .header(header::ACCEPT, "application/json")
        .header(header::CONTENT_TYPE, "application/json")
        .body(body::full(json))?;
    let server = HostPort::parse(host, Some(443)).context("it is not a host name")?;
    let name = ServerName::try_from(server.host.to_string())?;
    let tls = TlsConnector::from(Arc::new(tls_config(Roots::OfSystem)?));

    let secure = async {
        anyhow::Ok(
            tls.connect(name, connect(upstreams, &server).await?)
                .await?,
        )
    };
    let stream = timeout(CONNECT_TIME, secure)
        .await
        .context("no connection in time")??;
    let (mut sender, connection) = client_settings().handshake(TokioIo::new(stream)).await?;
    spawn_local(connection);

    let exchange = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await;
        let body = body.map_err(|error| anyhow!(error))?.to_bytes();
        anyhow::Ok(Response::from_parts(head, body.into()))
    };
    timeout(ANSWER_TIME, exchange)
        .await
        .context("no answer in time")?
}

/// Goes the way that the user's own programs would.
async fn connect(upstreams: &Upstreams, server: &HostPort) -> Result<TcpStream> {
    let Some(proxy) = upstreams.choose(server, RequestKind::Tunnel) else {
        return connect_directly(server).await;
    };
    let mut stream = connect_directly(&proxy.at).await?;
    // A TLS server waits for the client, so nothing follows the proxy's answer.
    let opened = open_tunnel(proxy, server, &mut stream).await;
    opened.map_err(|failure| anyhow!("{failure}"))?;
    Ok(stream)
}

async fn connect_directly(to: &HostPort) -> Result<TcpStream> {
    let addresses = match &to.host {
        Host::Address(address) => vec![*address],
        Host::Name(name) => {
            let found = lookup_host((name.as_str(), to.port)).await?;
            found.map(|address| address.ip()).collect()
        }
    };
    Ok(dial(&addresses, to.port).await?)
}
