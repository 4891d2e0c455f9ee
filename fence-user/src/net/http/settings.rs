//! How the proxy and the routes listen, and how they set hyper up.

use std::io;

use hyper::client::conn::http1 as client;
use hyper::server::conn::http1 as server;
use tokio::net::{TcpListener, TcpStream};

/// How many connections the job may have open to the proxy, and to all the routes together.
pub const MAX_CONNECTIONS: usize = 1024;
/// How many headers a message through the proxy may have.
pub const MAX_HEADERS: usize = 256;
/// The most unsent bytes that the kernel holds for one direction of a connection.
pub const BACKLOG: u32 = 128 * 1024;

/// Hands a bound socket to the current runtime.
pub fn listen(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    rustix::net::listen(&listener, MAX_CONNECTIONS as i32)?;
    TcpListener::from_std(listener)
}

/// Limits the unsent data that the kernel queues. Otherwise it accepts megabytes for a peer that
/// does not read. fence then looks like a fast reader, and the kernel grows the receive buffer
/// on the other side to match.
pub fn limit_backlog(stream: &TcpStream) {
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(BACKLOG);
}

/// For a connection from the job.
pub fn server_settings() -> server::Builder {
    let mut settings = server::Builder::new();
    // A client may close its sending side once the request is out, as `nc` does.
    settings.half_close(true);
    settings.title_case_headers(true);
    settings
}

/// For a connection to a server.
pub fn client_settings() -> client::Builder {
    let mut settings = client::Builder::new();
    settings.title_case_headers(true);
    settings
}

/// Also accepts the sloppy response headers that curl and browsers do. The proxy uses this, since
/// the job's client would have accepted them on a direct connection.
pub fn lenient_client_settings() -> client::Builder {
    let mut settings = client_settings();
    settings.allow_spaces_after_header_name_in_responses(true);
    settings.allow_obsolete_multiline_headers_in_responses(true);
    settings.ignore_invalid_headers_in_responses(true);
    settings.max_headers(MAX_HEADERS);
    settings
}
