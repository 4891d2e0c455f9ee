//! Accepts a listener's next connection.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::time::sleep;

pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    patiently(|| listener.accept()).await
}

pub async fn accept_unix(listener: &UnixListener) -> UnixStream {
    patiently(|| listener.accept()).await.0
}

/// After an error, such as a lack of descriptors, it waits briefly and tries again.
async fn patiently<T, F: Future<Output = std::io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(_) => sleep(Duration::from_millis(10)).await,
        }
    }
}
