//! Connects to whichever of a host's addresses answers first.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// How long to wait for one address before also trying the next, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_AT_ONCE: usize = 16;

pub async fn dial(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let race = async {
        let mut waiting = addresses.iter();
        let mut attempts = JoinSet::new();
        let mut failure = None;
        loop {
            if attempts.len() < MAX_AT_ONCE
                && let Some(&address) = waiting.next()
            {
                attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
            }
            tokio::select! {
                ended = attempts.join_next() => match ended.transpose()? {
                    Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                    Some(Err(error)) => failure = failure.or(Some(error)),
                    None => return Err(failure.unwrap_or(ErrorKind::AddrNotAvailable.into())),
                },
                () = sleep(HEAD_START), if waiting.len() > 0 => {}
            }
        }
    };
    timeout(CONNECT_TIMEOUT, race).await?
}
