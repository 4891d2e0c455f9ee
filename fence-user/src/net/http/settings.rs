//! How the proxy and the routes listen, and how they set hyper up.

use std::io;

use hyper::client::conn::http1 as client;
use hyper::server::conn::http1 as server;
use tokio::net::TcpListener;

/// How many connections the job may have open to the proxy, and to all the routes together.
pub const MAX_CONNECTIONS: usize = 1024;
/// How many headers a message through the proxy may have.
pub const MAX_HEADERS: usize = 256;

/// Hands a bound socket to the current runtime.
pub fn listen(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    rustix::net::listen(&listener, MAX_CONNECTIONS as i32)?;
    TcpListener::from_std(listener)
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
